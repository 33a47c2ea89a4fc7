package firewall

import (
	"encoding/binary"
	"fmt"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

// term is one match or action of a rule, in nft's syntax and in the kernel's.
// The two are made side by side so that they cannot drift apart.
type term struct {
	text  string
	exprs []expr.Any
}

func newTerm(text string, exprs ...expr.Any) term { return term{text, exprs} }

// after puts a match that nft's syntax implies before t.
func (t term) after(implied term) term { return term{t.text, append(implied.exprs, t.exprs...)} }

const register = unix.NFT_REG_1

func meta(key expr.MetaKey) expr.Any { return &expr.Meta{Key: key, Register: register} }

func header(offset, length uint32) *expr.Payload {
	return &expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: length, DestRegister: register}
}

func equals(data ...byte) *expr.Cmp {
	return &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: data}
}

func fromLoopback() term {
	const index = 1
	return newTerm(`iif "lo"`, meta(expr.MetaKeyIIF), equals(binary.NativeEndian.AppendUint32(nil, index)...))
}

func marked(mark uint32) term {
	return newTerm(fmt.Sprintf("meta mark %d", mark), meta(expr.MetaKeyMARK), equals(binary.NativeEndian.AppendUint32(nil, mark)...))
}

func family(ipv6 bool) term {
	if ipv6 {
		return newTerm("meta nfproto ipv6", meta(expr.MetaKeyNFPROTO), equals(unix.NFPROTO_IPV6))
	}
	return newTerm("meta nfproto ipv4", meta(expr.MetaKeyNFPROTO), equals(unix.NFPROTO_IPV4))
}

func protocol(p policy.Protocol) term { return protocolIn(p, false) }

func protocolIn(p policy.Protocol, ipv6 bool) term {
	number, name := transport(p, ipv6)
	return newTerm("meta l4proto "+name, meta(expr.MetaKeyL4PROTO), equals(number))
}

func toPort(p policy.Protocol, port uint16) term {
	text := fmt.Sprintf("%s dport %d", p, port)
	return newTerm(text, header(2, 2), equals(binary.BigEndian.AppendUint16(nil, port)...)).after(protocol(p))
}

func opensConnection() term {
	const syn, ack = 0x02, 0x10
	mask := &expr.Bitwise{SourceRegister: register, DestRegister: register, Len: 1, Mask: []byte{syn | ack}, Xor: []byte{0}}
	return newTerm("tcp flags & (syn | ack) == syn", header(13, 1), mask, equals(syn)).after(protocol(policy.TCP))
}

// echoRequest matches the ICMP messages that are, or are not, a ping.
func echoRequest(ipv6, is bool) term {
	compare, operator := equals(8), ""
	if ipv6 {
		compare = equals(128)
	}
	if !is {
		compare.Op, operator = expr.CmpOpNeq, "!= "
	}
	_, name := transport(policy.ICMP, ipv6)
	return newTerm(name+" type "+operator+"echo-request", header(0, 1), compare).after(protocolIn(policy.ICMP, ipv6)).after(family(ipv6))
}

// inSet looks up the destination.
func inSet(s set, name string) term {
	address := &expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: 16, Len: 4, DestRegister: register}
	t := newTerm("ip daddr", address)
	if s.ipv6 {
		t.text, address.Offset, address.Len = "ip6 daddr", 24, 16
	}
	if s.hasPorts() {
		port := header(2, 2)
		port.DestRegister = unix.NFT_REG32_00 + address.Len/4
		t.text += " . " + string(s.protocol) + " dport"
		t.exprs = append(t.exprs, port)
		t = t.after(protocol(s.protocol))
	}
	t.text += " @" + name
	t.exprs = append(t.exprs, &expr.Lookup{SourceRegister: register, SetName: name})
	if s.protocol == policy.ICMP {
		ping := echoRequest(s.ipv6, true) // It implies the family.
		t.text = ping.text + " " + t.text
		return t.after(ping)
	}
	return t.after(family(s.ipv6))
}

func count(counter string) term {
	return newTerm(fmt.Sprintf("counter name %q", counter), &expr.Objref{Type: unix.NFT_OBJECT_COUNTER, Name: counter})
}

// logTo passes the packet on at once. By default the kernel collects a hundred,
// or waits a second.
func logTo(group uint16) term {
	log := &expr.Log{Key: 1<<unix.NFTA_LOG_GROUP | 1<<unix.NFTA_LOG_QTHRESHOLD, Group: group, QThreshold: 1}
	return newTerm(fmt.Sprintf("log group %d queue-threshold 1", group), log)
}

func toRelay() term {
	return newTerm(fmt.Sprintf("tproxy to :%d", wire.RelayPort),
		&expr.Immediate{Register: register, Data: binary.BigEndian.AppendUint16(nil, wire.RelayPort)},
		&expr.TProxy{Family: unix.NFPROTO_UNSPEC, RegPort: register})
}

func rejectWithReset() term {
	return newTerm("reject with tcp reset", &expr.Reject{Type: unix.NFT_REJECT_TCP_RST})
}

func rejectAsUnreachable() term {
	return newTerm("reject with icmpx port-unreachable",
		&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH})
}

func accept() term { return newTerm("accept", &expr.Verdict{Kind: expr.VerdictAccept}) }

func drop() term { return newTerm("drop", &expr.Verdict{Kind: expr.VerdictDrop}) }

func goTo(chain string) term {
	return newTerm("goto "+chain, &expr.Verdict{Kind: expr.VerdictGoto, Chain: chain})
}
