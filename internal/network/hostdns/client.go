package hostdns

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	maxQueries = 64
	// queueTime lets a burst of look-ups wait its turn before it is refused.
	queueTime = time.Second

	maxCached = 512
	// maxCachedRecords keeps huge answers from filling memory.
	maxCachedRecords = 128
	maxTTL           = 5 * time.Minute
	// negativeTTL is short, for a job that waits for a name to appear.
	negativeTTL = time.Second
)

// ErrBusy means that too many queries are under way.
var ErrBusy = errors.New("too many DNS queries at once")

// Question is all that is ever sent upstream. Name is in lower case, without a
// trailing dot.
type Question struct {
	Name string
	Type dnsmessage.Type
}

// Answer holds the records of the type asked for, with any CNAME chain
// followed. It is shared, and must not be changed.
type Answer struct {
	Code    dnsmessage.RCode
	Records []dnsmessage.ResourceBody
	// Canonical is the name that has the records, if that is not the one asked for.
	Canonical string
	Expires   time.Time
}

// Address returns the address in an A or AAAA record.
func Address(record dnsmessage.ResourceBody) (netip.Addr, bool) {
	switch record := record.(type) {
	case *dnsmessage.AResource:
		return netip.AddrFrom4(record.A), true
	case *dnsmessage.AAAAResource:
		return netip.AddrFrom16(record.AAAA), true
	}
	return netip.Addr{}, false
}

// Fixed returns the answer for a name that has just these addresses.
func Fixed(kind dnsmessage.Type, addrs ...netip.Addr) Answer {
	answer := Answer{Expires: time.Now().Add(time.Minute)}
	for _, addr := range addrs {
		switch {
		case kind == dnsmessage.TypeA && addr.Is4():
			answer.Records = append(answer.Records, &dnsmessage.AResource{A: addr.As4()})
		case kind == dnsmessage.TypeAAAA && addr.Is6():
			answer.Records = append(answer.Records, &dnsmessage.AAAAResource{AAAA: addr.As16()})
		}
	}
	return answer
}

// Client is a caching stub resolver, safe for concurrent use.
type Client struct {
	servers []server
	timeout time.Duration
	onlyTCP bool
	hosts   func() map[string][]netip.Addr
	slots   chan struct{}
	// answered and failed say whether any query has ended that way.
	answered, failed atomic.Bool

	mu      sync.Mutex
	cache   map[Question]Answer
	flights map[Question]func() (Answer, error)
}

// NewClient returns a client. It reads and sends nothing until it is asked.
func NewClient(config *Config) *Client {
	servers := make([]server, len(config.Servers))
	for i, addr := range config.Servers {
		servers[i].addr = addr
	}
	return &Client{
		servers: servers, timeout: cmp.Or(config.Timeout, maxWait), onlyTCP: config.OnlyTCP,
		hosts: sync.OnceValue(func() map[string][]netip.Addr {
			text, _ := os.ReadFile(config.HostsFile) // A host need not have one.
			return parseHosts(string(text))
		}),
		slots:   make(chan struct{}, maxQueries),
		cache:   map[Question]Answer{},
		flights: map[Question]func() (Answer, error){},
	}
}

// InHostsFile reports whether the hosts file has name.
func (c *Client) InHostsFile(name string) bool { return c.hosts()[name] != nil }

// Unreachable reports whether the servers have been asked, and have never answered.
func (c *Client) Unreachable() bool { return c.failed.Load() && !c.answered.Load() }

// Cached returns the answer if it is known without asking a server.
func (c *Client) Cached(q Question) (Answer, bool) {
	if addrs := c.hosts()[q.Name]; addrs != nil && (q.Type == dnsmessage.TypeA || q.Type == dnsmessage.TypeAAAA) {
		return Fixed(q.Type, addrs...), true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	answer, ok := c.cache[q]
	return answer, ok && time.Now().Before(answer.Expires)
}

// Lookup answers a question. Callers with the same question share one query,
// under the first one's context.
func (c *Client) Lookup(ctx context.Context, q Question) (Answer, error) {
	if answer, ok := c.Cached(q); ok {
		return answer, nil
	}
	c.mu.Lock()
	if answer, ok := c.cache[q]; ok && time.Now().Before(answer.Expires) { // A query has just ended.
		c.mu.Unlock()
		return answer, nil
	}
	flight := c.flights[q]
	if flight == nil {
		flight = sync.OnceValues(func() (Answer, error) { return c.fetch(ctx, q) })
		c.flights[q] = flight
	}
	c.mu.Unlock()
	return flight()
}

func (c *Client) fetch(ctx context.Context, q Question) (answer Answer, err error) {
	select {
	case c.slots <- struct{}{}:
		answer, err = c.askInOrder(ctx, q)
		<-c.slots
		if err == nil {
			c.answered.Store(true)
		} else {
			c.failed.Store(true)
		}
	case <-time.After(queueTime):
		err = ErrBusy
	case <-ctx.Done():
		err = ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.flights, q)
	if err == nil && len(answer.Records) <= maxCachedRecords {
		if len(c.cache) >= maxCached {
			clear(c.cache)
		}
		c.cache[q] = answer
	}
	return answer, err
}
