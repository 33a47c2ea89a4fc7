package gateway

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"sync"
)

var errBookFull = errors.New("too many learned addresses")

type binding struct {
	addr netip.Addr
	name string
}

// addressBook holds what the resolver has told the sandbox. Nothing leaves it,
// since clients keep addresses past their TTL.
type addressBook struct {
	mu sync.RWMutex
	// names are in order of learning. A slice is only ever appended to.
	names map[netip.Addr][]string
	// opened holds the rules under which the ruleset last heard of a binding.
	opened   map[binding]*rules
	standIns map[string]netip.Addr
	// completions has the full name that the resolver's search made of a binding's.
	completions map[binding]string
}

func (b *addressBook) completion(addr netip.Addr, name string) string {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.completions[binding{addr, name}]
}

// complete notes that name got its addresses as full, so that deny entries for full can apply.
func (b *addressBook) complete(name, full string, addrs []netip.Addr) error {
	if full == "" || full == name {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.completions == nil {
		b.completions = map[binding]string{}
	}
	for _, addr := range addrs {
		if _, known := b.completions[binding{addr, name}]; !known && len(b.completions) >= maxLearned {
			return errBookFull
		}
		b.completions[binding{addr, name}] = full
	}
	return nil
}

func (b *addressBook) of(addr netip.Addr) []string {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.names[addr]
}

func (b *addressBook) has(addr netip.Addr, name string) bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	_, ok := b.opened[binding{addr, name}]
	return ok
}

// learn enters a name's addresses, and passes to open those that the ruleset
// has not heard of under these rules.
func (b *addressBook) learn(current *rules, name string, addrs []netip.Addr, open func(string, []netip.Addr) error) error {
	b.mu.RLock()
	fresh := slices.DeleteFunc(slices.Clone(addrs), func(addr netip.Addr) bool { return b.opened[binding{addr, name}] == current })
	b.mu.RUnlock()
	if len(fresh) == 0 {
		return nil
	}
	if err := b.enter(nil, name, fresh); err != nil {
		return err
	}
	if err := open(name, fresh); err != nil {
		return err
	}
	return b.enter(current, name, fresh)
}

func (b *addressBook) enter(opened *rules, name string, addrs []netip.Addr) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.names == nil {
		b.names, b.opened = map[netip.Addr][]string{}, map[binding]*rules{}
	}
	for _, addr := range addrs {
		if _, known := b.opened[binding{addr, name}]; !known {
			if len(b.opened) >= maxLearned {
				return errBookFull
			}
			b.names[addr] = append(b.names[addr], name)
		}
		b.opened[binding{addr, name}] = opened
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
	if len(b.standIns) >= maxLearned {
		return netip.Addr{}, errBookFull
	}
	if b.standIns == nil {
		b.standIns = map[string]netip.Addr{}
	}
	next := StandInRange().Addr().As4()
	binary.BigEndian.PutUint32(next[:], binary.BigEndian.Uint32(next[:])+uint32(len(b.standIns))+1)
	b.standIns[name] = netip.AddrFrom4(next)
	return b.standIns[name], nil
}
