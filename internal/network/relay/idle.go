package relay

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// sweepTime is how often open flows are checked for what epoll does not report.
	sweepTime = time.Second
	// keepAliveSeconds is below the idle time of common NAT devices.
	keepAliveSeconds = 60
	// For a client with a keep-alive of its own, unanswered probes are repeated
	// at least this often, and as many times as the kernel allows.
	maxProbeSeconds = 5
	maxProbes       = 127
)

// keepAlive makes a client's keep-alive test the server. Left alone, the
// gateway's kernel would answer every probe, even for a dead server. So once the
// client is seen to probe, the server is probed as often, and while the server is
// silent the client's probes are dropped. Its own settings then decide when it gives up.
type keepAlive struct {
	// segmentsIn and segmentsOut are the client's counts at the last sweep, or zero.
	segmentsIn, segmentsOut uint32
	// mirrored is set once the server is probed at the client's rate.
	mirrored bool
	// muted is set while the client's probes are dropped.
	muted bool
}

// sweepSoon keeps the sweep going. A run without connections has none.
func (r *Relay) sweepSoon() {
	if r.nextSweep.IsZero() {
		r.nextSweep = time.Now().Add(sweepTime)
	}
	r.loop.wakeBy(r.nextSweep)
}

func (r *Relay) sweep() {
	for f := range r.flows {
		switch {
		case f.state != relaying || f.teardown != nil:
		case f.client.seen&unix.EPOLLERR != 0 && f.undelivered() > 0:
			f.endIfStalled()
		case f.client.drained:
			f.endIfClosed()
		default:
			f.followKeepAlive()
		}
	}
	r.pipes.close() // Idle pipes count against the user's allowance too.
	r.nextSweep = time.Time{}
}

// endIfClosed ends a flow whose client has closed its socket, once the server has
// all its bytes. On the wire that looks like a half-close, after which a client may
// wait for an answer as long as it likes, so the sandbox's kernel is asked.
func (f *flow) endIfClosed() {
	if f.state != relaying || !f.client.drained || f.client.cut {
		return
	}
	closed := f.relay.config.Closed
	f.halfOpen = f.client.seen&unix.EPOLLERR == 0 && (closed == nil || !closed(f.Src, f.Dst))
	if f.halfOpen {
		f.followKeepAlive()
	} else if f.unacknowledged() == 0 {
		f.finish(false)
	}
}

func (f *flow) followKeepAlive() {
	k := &f.keepAlive
	if k.mirrored {
		server, err := unix.GetsockoptTCPInfo(f.server.fd, unix.SOL_TCP, unix.TCP_INFO)
		// The latest probe may be on its way. Bytes for the client need its acknowledgements.
		// While data is unacknowledged there are no probes, and as outside, only its timeout counts.
		silent := err == nil && server.Probes >= 2
		f.mute(silent && queued(f.client.fd, unix.SIOCOUTQ) == 0)
		return
	}
	client, err := unix.GetsockoptTCPInfo(f.client.fd, unix.SOL_TCP, unix.TCP_INFO)
	if err != nil {
		return
	}
	// Only a probe and its answer add a segment each way when no data has moved.
	idle := time.Duration(min(client.Last_data_recv, client.Last_data_sent)) * time.Millisecond
	if k.segmentsIn != 0 && client.Segs_in != k.segmentsIn && client.Segs_out != k.segmentsOut && idle > sweepTime {
		k.mirrored = true
		seconds := min(int(idle.Seconds()), keepAliveSeconds)
		_ = unix.SetsockoptInt(f.server.fd, unix.SOL_TCP, unix.TCP_KEEPCNT, maxProbes)
		_ = unix.SetsockoptInt(f.server.fd, unix.SOL_TCP, unix.TCP_KEEPINTVL, min(1+seconds/4, maxProbeSeconds))
		_ = unix.SetsockoptInt(f.server.fd, unix.SOL_TCP, unix.TCP_KEEPIDLE, seconds)
	}
	k.segmentsIn, k.segmentsOut = client.Segs_in, client.Segs_out
}

// mute starts or stops dropping the client's probes.
func (f *flow) mute(wanted bool) {
	if wanted == f.keepAlive.muted {
		return
	}
	f.keepAlive.muted = wanted
	if !wanted {
		_ = unix.SetsockoptInt(f.client.fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0)
		return
	}
	// The filter sees a segment from its TCP header on, and passes it if it has data, FIN or RST.
	const dataOffset, flags, finOrReset = 12, 13, 0x05
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: dataOffset},
		{Code: unix.BPF_ALU | unix.BPF_RSH | unix.BPF_K, K: 4},
		{Code: unix.BPF_ALU | unix.BPF_MUL | unix.BPF_K, K: 4},
		{Code: unix.BPF_MISC | unix.BPF_TAX},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_LEN},
		{Code: unix.BPF_JMP | unix.BPF_JGT | unix.BPF_X, Jt: 3},
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: flags},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: finOrReset, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: ^uint32(0)},
	}
	// If this fails, the flow ends when the probes of the server run out.
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_ = unix.SetsockoptSockFprog(f.client.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, program)
}
