package firewall

import (
	"cmp"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"

	"github.com/postern/postern/policy"
)

const (
	// The library silently corrupts a list of elements over 64 KiB. With its
	// comment, an element takes at most 180 bytes.
	elementsPerMessage = 256
	// A transaction must fit the send buffer, which only root can raise past
	// net.core.wmem_max. These fit the kernel's default.
	elementsPerTransaction = 3 * elementsPerMessage
	maxTransaction         = 208 << 10
)

// batch queues changes to the table. Its first error sticks.
type batch struct {
	conn     *nftables.Conn
	table    *nftables.Table
	elements int
	err      error
}

func newBatch(s *socket) *batch {
	return &batch{conn: s.conn(), table: &nftables.Table{Family: nftables.TableFamilyINet, Name: tableName}}
}

// commit sends what is queued as one transaction.
func (b *batch) commit() error {
	if b.err == nil {
		b.err, b.elements = b.conn.Flush(), 0
	}
	return b.err
}

// addTable adds what no update changes. Until the rules follow, it drops everything.
func (b *batch) addTable() {
	b.conn.CreateTable(b.table)
	for _, name := range counterNames() {
		b.conn.AddObj(&nftables.CounterObj{Table: b.table, Name: name})
	}
	for _, c := range commonChains() {
		added := &nftables.Chain{Table: b.table, Name: c.name}
		if c.name == prerouting {
			added.Type, added.Policy = nftables.ChainTypeFilter, new(nftables.ChainPolicyDrop)
			added.Hooknum, added.Priority = nftables.ChainHookPrerouting, nftables.ChainPriorityMangle
		}
		b.conn.AddChain(added)
	}
}

// set describes the i-th set of r. Left without an id, the library would take
// one from a global that has no lock.
func (b *batch) set(r *Ruleset, i int) *nftables.Set {
	s := r.sets[i]
	return &nftables.Set{
		Table: b.table, ID: uint32(i + 1), Name: s.name(r.generation), KeyType: s.keyType(),
		Interval: s.hasRanges(), Concatenation: s.hasRanges() && s.hasPorts(),
	}
}

func (b *batch) addSets(r *Ruleset, resolved additions) {
	for i, s := range r.sets {
		b.err = cmp.Or(b.err, b.conn.AddSet(b.set(r, i), nil))
		b.addElements(r, i, s.with(resolved[i]).elements)
	}
}

// addElements commits whenever a transaction is full.
func (b *batch) addElements(r *Ruleset, i int, spans []policy.Span) {
	for part := range slices.Chunk(spans, elementsPerMessage) {
		if b.elements+len(part) > elementsPerTransaction && b.commit() != nil {
			return
		}
		b.err = cmp.Or(b.err, b.conn.SetAddElements(b.set(r, i), r.sets[i].encode(part)))
		b.elements += len(part)
	}
}

func (b *batch) addRules(chains ...chain) {
	for _, c := range chains {
		for _, rule := range c.rules {
			added := &nftables.Rule{
				Table: b.table, Chain: &nftables.Chain{Name: c.name},
				UserData: userdata.AppendString(nil, userdata.TypeComment, rule.comment),
			}
			for _, t := range rule.terms {
				added.Exprs = append(added.Exprs, t.exprs...)
			}
			b.conn.AddRule(added)
		}
	}
}
