package gateway

import (
	"encoding/binary"
	"math"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// watcher is told what epoll says about its descriptor.
type watcher interface{ notify(events uint32) }

// loop serves every TCP flow from one goroutine. Goroutines for each flow, on the
// runtime's poller, make a sixth fewer connections a second.
type loop struct {
	epoll, bell int

	// mu is held whenever a flow is looked at.
	mu sync.Mutex
	// watchers are not keyed by descriptor, as an event may outlive one.
	watchers map[int32]watcher
	lastKey  int32
	// unfinished holds those that have had their turn, and want another.
	unfinished []int32
	// alarm is when to call onAlarm, or zero.
	alarm   time.Time
	stopped bool
}

func (l *loop) open() (err error) {
	if l.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return os.NewSyscallError("epoll_create", err)
	}
	if l.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		_ = unix.Close(l.epoll)
		return os.NewSyscallError("eventfd", err)
	}
	l.watchers = map[int32]watcher{}
	if _, err = l.watch(l.bell, unix.EPOLLIN|unix.EPOLLET, nil); err != nil {
		l.close()
	}
	return err
}

func (l *loop) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = unix.Close(l.epoll), unix.Close(l.bell)
	l.epoll, l.bell = -1, -1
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

// wakeBy brings the alarm forward, if need be.
func (l *loop) wakeBy(when time.Time) {
	if l.alarm.IsZero() || when.Before(l.alarm) {
		l.alarm = when
	}
}

// do is how other goroutines touch flows.
func (l *loop) do(work func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	work()
	_, _ = unix.Write(l.bell, binary.NativeEndian.AppendUint64(nil, 1)) // The alarm may have moved.
}

// run returns once stopped is set.
func (l *loop) run(onAlarm func(now time.Time)) {
	var events [128]unix.EpollEvent
	for {
		unfinished, waitMs, stopped := l.plan(onAlarm)
		if stopped {
			return
		}
		n, _ := unix.EpollWait(l.epoll, events[:], waitMs) // Only a signal makes it fail.
		for _, event := range events[:max(n, 0)] {
			l.tell(event.Fd, event.Events)
		}
		for _, key := range unfinished {
			l.tell(key, 0)
		}
	}
}

// plan sounds the alarm if it is due, and says how long the next round may wait.
func (l *loop) plan(onAlarm func(now time.Time)) (unfinished []int32, waitMs int, stopped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if !l.alarm.IsZero() && !l.alarm.After(now) {
		l.alarm = time.Time{}
		onAlarm(now)
	}
	switch unfinished, l.unfinished = l.unfinished, nil; {
	case len(unfinished) > 0:
	case l.alarm.IsZero():
		waitMs = -1
	default:
		waitMs = int(max(l.alarm.Sub(now), 0).Milliseconds()) + 1
	}
	return unfinished, waitMs, l.stopped
}

func (l *loop) tell(key int32, events uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w := l.watchers[key]; w != nil && !l.stopped {
		w.notify(events)
	}
}
