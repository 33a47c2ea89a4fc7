package relay

import (
	"cmp"
	"fmt"
	"net"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// maxClosingBytes is the most that a client sends on closing, such as TLS's
// close_notify. Servers often hang up without reading it.
const maxClosingBytes = 128

// cutCause is why an upload did not arrive whole, with the remedy.
type cutCause struct{ reason, hint string }

const awaitTheAnswer = "have the command wait for the server's answer before it closes the connection or exits"

func serverStalled() cutCause {
	reason := fmt.Sprintf("the server took nothing for %.0f s after the client had gone", stallTime.Seconds())
	return cutCause{reason, awaitTheAnswer}
}

func serverBroke() cutCause {
	return cutCause{"the connection to the server broke after the client had finished", awaitTheAnswer}
}

func runCutShort() cutCause {
	return cutCause{"the run was stopped or timed out first", "let the run finish, or raise --timeout"}
}

// unacknowledged returns how many of the bytes that were written to the server
// it has not acknowledged. The kernel keeps the count after a reset.
func (f *flow) unacknowledged() int {
	if f.client.passed == 0 {
		return 0
	}
	n, _ := unix.IoctlGetInt(f.server.fd, unix.SIOCOUTQ)
	if f.server.shut {
		n-- // The FIN counts as a byte.
	}
	return max(n, 0)
}

// undelivered returns how many bytes the client has sent that the server does not have yet.
func (f *flow) undelivered() int {
	return queued(f.client.fd, unix.SIOCINQ) + f.client.held.size + f.client.dropped + f.unacknowledged()
}

// complete ends a flow of which both directions have ended, once the server has
// acknowledged the upload. A short request that was answered is taken to have
// arrived, which spares most connections a system call.
func (f *flow) complete() {
	switch {
	case f.answered && f.client.passed <= bufferSize, f.unacknowledged() == 0:
		f.finish(false)
	case f.server.seen&unix.EPOLLERR != 0:
		f.uncountLost()
		f.finish(false) // A reset would discard the rest of the server's answer.
	default:
		f.server.closeWrite() // epoll reports when the server has acknowledged this.
	}
}

// endIfStalled ends the flow of a client that has reset it, if its last bytes stand still.
func (f *flow) endIfStalled() {
	if f.lastBytes == nil {
		f.lastBytes = newProgress()
	}
	_, position := f.upload()
	if f.lastBytes.stalled(position) > stallTime {
		f.warnIfCut(serverStalled())
		f.abort()
	}
}

// warnIfCut warns if the flow, which is about to end, has bytes left for the server.
// cause is for a server that is still there. The client has gone, so cannot be told.
func (f *flow) warnIfCut(cause cutCause) {
	if f.state != relaying {
		return
	}
	left := f.undelivered()
	switch {
	case left > 0 && !f.server.dead && f.server.seen&unix.EPOLLERR == 0:
		f.warnOfCut(cause)
	case left > maxClosingBytes && f.server.cut:
		f.warnOfCut(serverBroke())
	}
}

func (f *flow) warnOfCut(cause cutCause) {
	to := net.JoinHostPort(cmp.Or(f.verdict.Host, f.Dst.Addr().String()), strconv.Itoa(int(f.Dst.Port())))
	f.relay.config.Warnings.Add(policy.Problem{
		Code:    code.UploadCut,
		Message: fmt.Sprintf("%s did not receive all that the command sent: %s", to, cause.reason),
		Hint:    cause.hint,
	})
}

// uncountLost takes the bytes that the server has not acknowledged off the flow's count.
func (f *flow) uncountLost() {
	if f.meter != nil {
		f.meter.Sent.Add(-int64(f.unacknowledged()))
	}
}

// queued returns the length of one of the kernel's queues, named by its ioctl.
// A connection that has died has nothing left to send.
func queued(fd int, queue uint) (n int) {
	if _, err := unix.Getpeername(fd); err == nil {
		n, _ = unix.IoctlGetInt(fd, queue)
	}
	return n
}
