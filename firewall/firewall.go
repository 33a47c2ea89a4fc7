package firewall

import (
	"fmt"
	"net/netip"
	"os"
	"sync"

	"github.com/google/nftables"

	"github.com/postern/postern/internal/network/wire"
)

// Firewall is a ruleset in force. It is safe for concurrent use.
type Firewall struct {
	// mu puts Learn and Update in one order, so that no element that was added
	// under an old policy outlives it.
	mu       sync.Mutex
	socket   socket
	ruleset  *Ruleset
	resolved *openings
	answers  map[answer]struct{}
	updates  int
}

// Snapshot is the state of a [Firewall] at one moment.
type Snapshot struct {
	// Ruleset is in nft's syntax, with the resolved addresses and the counters.
	Ruleset  string    `json:"ruleset"`
	Learned  []Learned `json:"learned"`
	Counters []Counter `json:"counters"`
}

// Learned is an address that the command was given, and the names that it asked for.
// Like [Firewall.Learn] and the sets learned_*, it is about DNS and not about the --learn flag.
type Learned struct {
	Address netip.Addr `json:"address"`
	Names   []string   `json:"names"`
}

// Counter is one of the ruleset's counters of what the command sent.
type Counter struct {
	Name    string `json:"name"`
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
}

// Apply puts r in force through a socket from [OpenSocket], in a namespace that
// does not have the table yet. The socket stays the caller's, to close after
// the Firewall's last use. Closing it leaves the rules in force.
func Apply(file *os.File, r *Ruleset) (*Firewall, error) {
	f, b := begin(file)
	return f.complete(b, r)
}

// Prepare is the part of [Apply] that is the same for every ruleset. It grants
// nothing. The function that it returns does the rest, and can be called once.
func Prepare(file *os.File) (apply func(*Ruleset) (*Firewall, error), _ error) {
	f, b := begin(file)
	if err := b.commit(); err != nil {
		return nil, fmt.Errorf("load the nftables ruleset: %w", err)
	}
	return func(r *Ruleset) (*Firewall, error) { return f.complete(b, r) }, nil
}

func begin(file *os.File) (*Firewall, *batch) {
	f := &Firewall{socket: socket{file: file}, resolved: newOpenings(), answers: map[answer]struct{}{}}
	b := newBatch(&f.socket)
	b.addTable()
	b.addRules(commonChains()...)
	return f, b
}

func (f *Firewall) complete(b *batch, r *Ruleset) (*Firewall, error) {
	f.ruleset = r
	b.addSets(r, nil)
	b.addRules(chain{prerouting, r.decisions()})
	if err := b.commit(); err != nil {
		return nil, fmt.Errorf("load the nftables ruleset: %w", err)
	}
	return f, nil
}

// Learn opens what the policy grants to name at each of addrs, until an update
// takes the grant away. own tells which addresses are the host's. What is
// already open costs no system call. Despite its name, it has nothing to do with --learn.
func (f *Firewall) Learn(name string, addrs []netip.Addr, own func(netip.Addr) bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	fresh := newOpenings()
	for _, addr := range addrs {
		if err := fresh.add(f.ruleset, f.resolved, answer{name, addr}, own(addr)); err != nil {
			return err
		}
	}
	if fresh.size > 0 {
		b := newBatch(&f.socket)
		for i, spans := range fresh.elements {
			b.addElements(f.ruleset, i, spans)
		}
		if err := b.commit(); err != nil {
			return fmt.Errorf("add the addresses of %s to the ruleset: %w", name, err)
		}
		f.resolved.merge(fresh)
	}
	// An answer that opened nothing may do so after an update, so it is kept too,
	// but it cannot crowd out those that did.
	room := wire.MaxResolved
	if fresh.size > 0 {
		room *= 2
	}
	for _, addr := range addrs {
		if len(f.answers) < room {
			f.answers[answer{name, addr}] = struct{}{}
		}
	}
	return nil
}

// Update replaces the ruleset in one transaction. Addresses that were resolved
// stay open as far as r grants their names, and the counters run on. After an
// error the old ruleset is still in force.
func (f *Firewall) Update(r *Ruleset) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.updates++
	next := *r
	next.generation = f.updates
	resolved, err := openAll(&next, f.answers)
	if err == nil {
		err = f.swap(&next, resolved)
	}
	if err != nil {
		return fmt.Errorf("update the nftables ruleset: %w", err)
	}
	f.ruleset, f.resolved = &next, resolved
	return nil
}

// swap fills the new sets first, while no rule uses them and they have no
// effect. That can take several transactions, so a policy of any size fits the
// send buffer, and no rule ever sees a set that is still filling.
func (f *Firewall) swap(next *Ruleset, resolved *openings) error {
	b := newBatch(&f.socket)
	b.addSets(next, resolved.elements)
	if b.commit() == nil {
		b.conn.FlushTable(b.table)
		for i := range f.ruleset.sets {
			b.conn.DelSet(b.set(f.ruleset, i))
		}
		b.addRules(next.chains()...)
	}
	err := b.commit()
	if err != nil {
		// One by one, since some were never made. A set that stays has no effect.
		for i := range next.sets {
			undo := newBatch(&f.socket)
			undo.conn.DelSet(undo.set(next, i))
			_ = undo.commit()
		}
	}
	return err
}

// Inspect returns the ruleset as it is now.
func (f *Firewall) Inspect() (Snapshot, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	b := newBatch(&f.socket)
	objects, err := b.conn.GetObjects(b.table)
	if err != nil {
		return Snapshot{}, fmt.Errorf("read the nftables counters: %w", err)
	}
	s := Snapshot{Learned: []Learned{}, Counters: []Counter{}}
	for _, object := range objects {
		if c, ok := object.(*nftables.CounterObj); ok {
			s.Counters = append(s.Counters, Counter{c.Name, c.Packets, c.Bytes})
		}
	}
	for _, a := range sorted(f.answers) {
		if n := len(s.Learned); n == 0 || s.Learned[n-1].Address != a.addr {
			s.Learned = append(s.Learned, Learned{Address: a.addr})
		}
		last := &s.Learned[len(s.Learned)-1]
		last.Names = append(last.Names, a.name)
	}
	s.Ruleset = f.ruleset.print(f.resolved.elements, s.Counters)
	return s, nil
}
