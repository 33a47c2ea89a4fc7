package server

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/service"
)

const (
	maxHeader  = 16 << 10
	maxRequest = 8 << 20
	// maxCapture bounds each stream of a run that is not streamed.
	maxCapture = 8 << 20

	// stallLimit is how long a client may take to send a request, or to take a piece of a finished answer.
	stallLimit = 30 * time.Second
	idleLimit  = 5 * time.Minute

	usualCalls = 64
	// A call can need a connection each for its answer, its input and a request about it.
	connectionsPerCall, spareConnections = 3, 64
	// ownDescriptors are for the store and the runtime.
	ownDescriptors = 128
	// preparedDescriptors are held by each prepared sandbox.
	preparedDescriptors = 32
	// runDescriptors are for a run's sandbox, its resolver and its relay's pipes.
	runDescriptors = 256
	// Each run gets usualForTraffic more, or down to fewestForTraffic if --max-calls asks for that.
	usualForTraffic, fewestForTraffic = 512, 64
)

// limits divides the process's descriptors.
type limits struct {
	calls, connections int
	// descriptors is what each run may spend on its traffic.
	descriptors int
}

func processLimits(calls, prepared int) (limits, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return limits{}, os.NewSyscallError("getrlimit", err)
	}
	return divide(int(min(limit.Cur, 1<<30)), calls, prepared)
}

// divide picks the number of calls if that is zero.
func divide(descriptors, calls, prepared int) (limits, error) {
	const perCall = connectionsPerCall + runDescriptors
	fixed := ownDescriptors + spareConnections + prepared*preparedDescriptors
	most := max(descriptors-fixed, 0) / (perCall + fewestForTraffic)
	calls = cmp.Or(calls, max(min(usualCalls, (descriptors-fixed)/(perCall+usualForTraffic)), 1))
	if calls > most {
		return limits{}, service.Usagef("a limit of %d open files is enough for %d calls at once, not %d, beside %d prepared sandboxes: "+
			"raise it with `ulimit -n` or LimitNOFILE=", descriptors, most, calls, prepared)
	}
	return limits{calls, calls*connectionsPerCall + spareConnections, (descriptors-fixed)/calls - perCall}, nil
}

// calls counts the runs in progress.
type calls struct {
	slots chan struct{}

	mu       sync.Mutex
	draining bool
	running  sync.WaitGroup
}

func newCalls(limit int) *calls { return &calls{slots: make(chan struct{}, limit)} }

// begin takes a slot, which end gives back.
func (c *calls) begin() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.draining {
		return errDraining()
	}
	select {
	case c.slots <- struct{}{}:
		c.running.Add(1)
		return nil
	default:
		return failure(http.StatusTooManyRequests, code.Busy,
			fmt.Sprintf("the server already has %d calls", cap(c.slots)), "try again, or start it with a higher --max-calls")
	}
}

func (c *calls) end() {
	<-c.slots
	c.running.Done()
}

// drain refuses new calls, and waits for the others.
func (c *calls) drain() {
	c.mu.Lock()
	c.draining = true
	c.mu.Unlock()
	c.running.Wait()
}

func (c *calls) isDraining() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.draining
}

func errDraining() error {
	return failure(http.StatusServiceUnavailable, code.Busy, "the server is shutting down", "try again once it has restarted")
}
