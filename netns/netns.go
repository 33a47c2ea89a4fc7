// Package netns makes the two network namespaces of a run and the veth between
// them. The sandbox's only link ends in the gateway namespace, which has no
// other, so no packet can leave the pair.
//
// The namespaces have no name and are held by descriptors alone: the kernel
// removes them with the last one, however the process ends.
package netns

import (
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Pair holds the two namespaces. The caller closes both files; each namespace
// lives on while a process or a socket is in it.
type Pair struct {
	Sandbox, Gateway *os.File
}

// NewPair creates the sandbox's namespace, which is all that a container needs
// to start. [Pair.Connect] adds the rest. It needs CAP_SYS_ADMIN.
func NewPair() (*Pair, error) {
	var p Pair
	if err := create(&p.Sandbox); err != nil {
		return nil, err
	}
	return &p, nil
}

// Do calls f on a thread inside the namespace ns. The sockets that f opens
// stay there, and can be used from any thread afterwards. Goroutines that f
// starts are outside.
func Do(ns *os.File, f func() error) error {
	return onSpareThread(func() error {
		if err := netns.Set(netns.NsHandle(ns.Fd())); err != nil {
			return fmt.Errorf("enter a network namespace: %w", err)
		}
		return f()
	})
}

func create(ns **os.File) error {
	return onSpareThread(func() error {
		handle, err := netns.New()
		if err != nil {
			return fmt.Errorf("create a network namespace: %w", err)
		}
		*ns = os.NewFile(uintptr(handle), "network namespace")
		return nil
	})
}

// onSpareThread calls f on a thread whose network namespace f may change.
func onSpareThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// /proc/PID/net shows the main thread's namespace, so that one must
			// not move. While it is held here, the next try gets another.
			defer runtime.UnlockOSThread()
			done <- onSpareThread(f)
			return
		}
		original, err := netns.Get()
		if err != nil {
			runtime.UnlockOSThread()
			done <- fmt.Errorf("open this thread's network namespace: %w", err)
			return
		}
		err = f()
		// A thread that cannot return to its namespace stays locked, and Go ends it with this
		// goroutine. Ending every one would fire the parent-death signal of any
		// child that the thread once started.
		if netns.Set(original) == nil {
			runtime.UnlockOSThread()
		}
		_ = original.Close()
		done <- err
	}()
	return <-done
}
