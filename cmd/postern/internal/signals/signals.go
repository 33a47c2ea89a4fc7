// Package signals is how `postern run` treats its own signals.
package signals

import (
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Catching the signals takes about a millisecond. This package has few imports and so is
// initialised early, which lets that work overlap the initialisation of the other packages.
func init() {
	if len(os.Args) > 1 && os.Args[1] == "run" {
		go Forwarded()
	}
}

// Forwarded catches the signals to pass to the command. It leaves out those
// that postern was started with ignored, as by nohup.
var Forwarded = sync.OnceValue(func() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, slices.DeleteFunc([]os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM,
		unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGTSTP, unix.SIGWINCH,
	}, signal.Ignored)...)
	// If stdout is closed, the command gets SIGPIPE. postern must live to clean up.
	signal.Ignore(unix.SIGPIPE)
	return signals
})

// ExitOnOne is for after the run, when only the delivery of its result is
// left. That can block, so a signal must still end postern.
func ExitOnOne(status int) {
	const delivery = 2 * time.Second
	for sig := range Forwarded() {
		if sig == unix.SIGINT || sig == unix.SIGTERM || sig == unix.SIGHUP || sig == unix.SIGQUIT {
			time.Sleep(delivery)
			os.Exit(status)
		}
	}
}

// ReraiseInterrupt ends postern by SIGINT if Ctrl-C ended its command at a shell. The
// shell shows 130 either way, but only this makes it abandon a loop or a script.
// A program that captures the output, or created the terminal, gets the exit status instead.
func ReraiseInterrupt(interrupt <-chan os.Signal) {
	const delivery = 100 * time.Millisecond
	foreground, err := unix.IoctlGetUint32(unix.Stdout, unix.TIOCGPGRP)
	session, _ := unix.Getsid(0)
	if err != nil || int(foreground) != unix.Getpgrp() || session == os.Getpid() {
		return
	}
	select {
	case <-interrupt:
		signal.Reset(unix.SIGINT)
		_ = unix.Kill(os.Getpid(), unix.SIGINT)
		time.Sleep(delivery)
	case <-time.After(delivery):
	}
}
