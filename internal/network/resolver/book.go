package resolver

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"sync"

	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/internal/network/wire"
)

var errBookFull = errors.New("too many resolved addresses")

type binding struct {
	addr netip.Addr
	name string
}

type bindingState struct {
	index int // in the address's names
	// addedUnder is the rules under which the binding was last added to the ruleset, or nil.
	addedUnder *verdict.Rules
}

// addressBook holds what the resolver has told the sandbox. Nothing is ever
// removed, since clients keep addresses past their TTL.
type addressBook struct {
	mu sync.RWMutex
	// names are in the order in which they were resolved. Readers keep these
	// slices without the lock, so no element is changed in place.
	names    map[netip.Addr][]verdict.Name
	bindings map[binding]bindingState
	standIns map[string]netip.Addr
}

func (b *addressBook) of(addr netip.Addr) []verdict.Name {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.names[addr]
}

// add records a name's addresses, and passes to addToRuleset those that it has not had under the current rules.
func (b *addressBook) add(
	current *verdict.Rules, name verdict.Name, addrs []netip.Addr, addToRuleset func(string, []netip.Addr) error,
) error {
	if name.Full == name.Asked {
		name.Full = ""
	}
	b.mu.RLock()
	fresh := slices.DeleteFunc(slices.Clone(addrs), func(addr netip.Addr) bool {
		state := b.bindings[binding{addr, name.Asked}]
		return state.addedUnder == current && (name.Full == "" || b.names[addr][state.index] == name)
	})
	b.mu.RUnlock()
	if len(fresh) == 0 {
		return nil
	}
	// The relay must know the name before the ruleset lets a packet through.
	if err := b.record(nil, name, fresh); err != nil {
		return err
	}
	if err := addToRuleset(name.Asked, fresh); err != nil {
		return err
	}
	return b.record(current, name, fresh)
}

func (b *addressBook) record(addedUnder *verdict.Rules, name verdict.Name, addrs []netip.Addr) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.names == nil {
		b.names, b.bindings = map[netip.Addr][]verdict.Name{}, map[binding]bindingState{}
	}
	for _, addr := range addrs {
		state, known := b.bindings[binding{addr, name.Asked}]
		switch {
		case !known && len(b.bindings) >= wire.MaxResolved:
			return errBookFull
		case !known:
			state.index = len(b.names[addr])
			b.names[addr] = append(b.names[addr], name)
		case name.Full != "" && b.names[addr][state.index] != name:
			b.names[addr] = slices.Clone(b.names[addr])
			b.names[addr][state.index] = name
		}
		state.addedUnder = addedUnder
		b.bindings[binding{addr, name.Asked}] = state
	}
	return nil
}

// standIn returns the address that stands for a name when a proxy resolves it.
func (b *addressBook) standIn(name string) (netip.Addr, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if addr, ok := b.standIns[name]; ok {
		return addr, nil
	}
	if len(b.standIns) >= wire.MaxResolved {
		return netip.Addr{}, errBookFull
	}
	if b.standIns == nil {
		b.standIns = map[string]netip.Addr{}
	}
	next := wire.StandInRange().Addr().As4()
	binary.BigEndian.PutUint32(next[:], binary.BigEndian.Uint32(next[:])+uint32(len(b.standIns))+1)
	b.standIns[name] = netip.AddrFrom4(next)
	return b.standIns[name], nil
}
