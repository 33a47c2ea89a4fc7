package hostdns

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// queryTime ends a query before the usual client gives up on it, at 5 s.
	queryTime = 4 * time.Second
	// maxWait is how much of queryTime goes to waiting before another server is asked.
	maxWait = 3 * time.Second
	// minWait is the timeout for a server once maxWait is used up, or while it is suspect.
	minWait = 250 * time.Millisecond
	// suspectTime is how long a server is suspect after a timeout, unless it answers.
	suspectTime = 10 * time.Second
)

// ErrNoAnswer means that no server could be reached, or that none is set.
var ErrNoAnswer = errors.New("no DNS server of the host answered")

type server struct {
	addr netip.AddrPort
	// timedOut is the time of its last timeout, or nil if it has answered since.
	timedOut atomic.Pointer[time.Time]
}

func (s *server) isSuspect() bool {
	at := s.timedOut.Load()
	return at != nil && time.Since(*at) < suspectTime
}

// askInOrder asks each server only once the one before has failed or timed out,
// since they need not know the same names. A late answer still counts.
func (c *Client) askInOrder(ctx context.Context, q Question) (Answer, error) {
	type outcome struct {
		from   *server
		answer Answer
		err    error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, queryTime)
	defer cancel()

	var (
		start    = time.Now()
		outcomes = make(chan outcome, len(c.servers))
		awaited  *server // The next is asked when this is nil.
		timeout  <-chan time.Time
	)
	answer, err := Answer{}, ErrNoAnswer
	for asked, heard := 0, 0; heard < len(c.servers); {
		if awaited == nil && asked < len(c.servers) {
			s := &c.servers[asked]
			asking.Go(func() {
				answer, err := ask(ctx, s.addr, q, c.onlyTCP)
				outcomes <- outcome{s, answer, err}
			})
			asked++
			awaited, timeout = s, time.After(c.waitFor(s, time.Since(start)))
		}
		select {
		case <-timeout:
			if awaited != nil && !awaited.isSuspect() {
				awaited.timedOut.Store(new(time.Now()))
			}
			awaited = nil
		case got := <-outcomes:
			heard++
			if got.from == awaited {
				awaited = nil
			}
			if got.err != nil {
				continue
			}
			got.from.timedOut.Store(nil)
			answer, err = got.answer, nil
			if answer.Code == dnsmessage.RCodeSuccess || answer.Code == dnsmessage.RCodeNameError {
				return answer, nil
			}
		}
	}
	return answer, err
}

// waitFor returns how long s has to answer a query that began elapsed ago.
func (c *Client) waitFor(s *server, elapsed time.Duration) time.Duration {
	if s.isSuspect() {
		return minWait
	}
	return max(minWait, min(c.timeout, maxWait-elapsed))
}
