package relay

import (
	"encoding/binary"
	"math"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// watcher receives the epoll events of one descriptor.
type watcher interface{ notify(events uint32) }

// loop serves every TCP flow from one goroutine. Goroutines for each flow, on the
// runtime's poller, make a sixth fewer connections a second.
type loop struct {
	epoll int
	// wakeup is an eventfd that interrupts epoll_wait.
	wakeup int

	// mu guards every flow.
	mu sync.Mutex
	// watchers are not keyed by descriptor, as an event may outlive one.
	watchers map[int32]watcher
	lastKey  int32
	// unfinished is the run queue: the watchers that have used up their turn and have more to do.
	unfinished []int32
	// alarm is when to call onAlarm, or zero.
	alarm   time.Time
	stopped bool
}

func (l *loop) open() (err error) {
	if l.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return os.NewSyscallError("epoll_create", err)
	}
	if l.wakeup, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		_ = unix.Close(l.epoll)
		return os.NewSyscallError("eventfd", err)
	}
	l.watchers = map[int32]watcher{}
	if _, err = l.watch(l.wakeup, unix.EPOLLIN|unix.EPOLLET, nil); err != nil {
		l.close()
	}
	return err
}

func (l *loop) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = unix.Close(l.epoll), unix.Close(l.wakeup)
	l.epoll, l.wakeup = -1, -1
}

func (l *loop) watch(fd int, events uint32, w watcher) (key int32, err error) {
	for taken := true; taken; _, taken = l.watchers[l.lastKey] {
		l.lastKey = l.lastKey%math.MaxInt32 + 1
	}
	if err := unix.EpollCtl(l.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: l.lastKey}); err != nil {
		return 0, os.NewSyscallError("epoll_ctl", err)
	}
	l.watchers[l.lastKey] = w
	return l.lastKey, nil
}

// forget closes a descriptor, which also takes it out of epoll.
func (l *loop) forget(key int32, fd int) {
	delete(l.watchers, key)
	closeDirect(fd)
}

// unwatch takes a descriptor out of epoll, and leaves it open.
func (l *loop) unwatch(key int32, fd int) {
	delete(l.watchers, key)
	_ = unix.EpollCtl(l.epoll, unix.EPOLL_CTL_DEL, fd, nil) // It fails only for one that is not there.
}

// wakeBy brings the alarm forward, if need be.
func (l *loop) wakeBy(when time.Time) {
	if l.alarm.IsZero() || when.Before(l.alarm) {
		l.alarm = when
	}
}

// do runs work under the loop's lock, for another goroutine, and wakes the loop.
func (l *loop) do(work func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	work()
	_, _ = unix.Write(l.wakeup, binary.NativeEndian.AppendUint64(nil, 1)) // The alarm may have moved.
}

// run returns once stopped is set.
func (l *loop) run(onAlarm func(now time.Time)) {
	// Otherwise each preemption moves the loop to another thread, and it makes a tenth fewer connections a second.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var events [128]unix.EpollEvent
	for {
		unfinished, waitMs, stopped := l.plan(onAlarm)
		if stopped {
			return
		}
		n, _ := unix.EpollWait(l.epoll, events[:], waitMs) // Only a signal makes it fail.
		for _, event := range events[:max(n, 0)] {
			l.dispatch(event.Fd, event.Events)
		}
		for _, key := range unfinished {
			l.dispatch(key, 0)
		}
	}
}

// plan calls onAlarm if that is due, and returns the run queue and the timeout for epoll_wait.
func (l *loop) plan(onAlarm func(now time.Time)) (unfinished []int32, waitMs int, stopped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if !l.alarm.IsZero() && !l.alarm.After(now) {
		l.alarm = time.Time{}
		onAlarm(now)
	}
	unfinished, l.unfinished = l.unfinished, nil
	switch {
	case len(unfinished) > 0:
	case l.alarm.IsZero():
		waitMs = -1
	default:
		waitMs = int(max(l.alarm.Sub(now), 0).Milliseconds()) + 1
	}
	return unfinished, waitMs, l.stopped
}

func (l *loop) dispatch(key int32, events uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w := l.watchers[key]; w != nil && !l.stopped {
		w.notify(events)
	}
}
