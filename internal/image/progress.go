package image

import (
	"fmt"
	"sync"
	"time"
)

// progress puts a pull into words, a few times a second.
type progress struct {
	show    func(line string)
	subject string

	mu          sync.Mutex
	done, total int64
	shown       time.Time
}

func (p *progress) wait() { p.say("waiting for another pull of %s", p.subject) }

func (p *progress) begin() { p.say("pulling %s", p.subject) }

// add counts bytes of the layers, as they are stored.
func (p *progress) add(n int64) {
	const mebibyte = 1 << 20
	p.mu.Lock()
	p.done += n
	done := p.done
	p.mu.Unlock()
	p.say("pulled %.1f of %.1f MiB of %s", float64(done)/mebibyte, float64(p.total)/mebibyte, p.subject)
}

func (p *progress) say(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.show != nil && time.Since(p.shown) > 100*time.Millisecond {
		p.show(fmt.Sprintf(format, args...))
		p.shown = time.Now()
	}
}

func (p *progress) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.shown.IsZero() {
		p.show("")
	}
	p.show = nil
}
