package httpproxy

import (
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAnIdleConnectionIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, client := net.Pipe()
		defer client.Close()
		w := newWatched(conn, time.Minute)
		for _, step := range []struct {
			state http.ConnState
			wait  time.Duration
			open  bool
		}{
			{http.StateActive, time.Hour, true},
			{http.StateIdle, 59 * time.Second, true},
			{http.StateHijacked, time.Hour, true},
			{http.StateIdle, 61 * time.Second, false},
		} {
			w.enter(step.state)
			time.Sleep(step.wait)
			if open := conn.SetDeadline(time.Time{}) == nil; open != step.open {
				t.Fatalf("%v for %v: open is %v", step.state, step.wait, open)
			}
		}
	})
}
