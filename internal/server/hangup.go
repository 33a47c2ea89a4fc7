package server

import (
	"context"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// hangUpEvery is how often a call's connection is checked.
const hangUpEvery = 500 * time.Millisecond

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// untilHangUp returns a request's context, made to end whenever its client hangs up. net/http
// stops watching a connection at the first byte after the request, such as a final newline.
func untilHangUp(request context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(request)
	conn, ok := ctx.Value(connKey{}).(syscall.Conn)
	if !ok {
		return ctx, cancel
	}
	go func() {
		check := time.NewTicker(hangUpEvery)
		defer check.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-check.C:
				if hasHungUp(conn) {
					cancel()
				}
			}
		}
	}()
	return ctx, cancel
}

func hasHungUp(conn syscall.Conn) bool {
	var ready int
	raw, err := conn.SyscallConn()
	if err == nil {
		err = onDescriptor(raw, func(fd int) (err error) {
			ready, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
			return err
		})
	}
	return err == nil && ready > 0
}
