package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/postern/postern/integration/internal/lab"
)

// The servers do as little as they can, since their time would flatter a ratio.
const (
	server    = "web.example"
	bulkPort  = 5201 // answers a request with bytes that never end
	briefPort = 5202 // answers a request with briefAnswer, and closes

	briefAnswer = "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n"
	blockSize   = 128 << 10

	trafficRounds = 7
)

func clientPath(l *lab.Lab) string { return filepath.Join(l.Dir, "client") }

// prepareTraffic starts the servers, and puts this program where sandboxes can run it.
func prepareTraffic(l *lab.Lab) error {
	if _, err := output("install", "-m", "0755", fmt.Sprintf("/proc/%d/exe", os.Getpid()), clientPath(l)); err != nil {
		return err
	}
	block := make([]byte, blockSize)
	for port, answer := range map[int]func(net.Conn){
		bulkPort: func(c net.Conn) {
			for err := error(nil); err == nil; {
				_, err = c.Write(block)
			}
		},
		briefPort: func(c net.Conn) { fmt.Fprint(c, briefAnswer) },
	} {
		if err := lab.InInternet(func() error {
			listener, err := net.Listen("tcp", fmt.Sprint(":", port))
			if err == nil {
				go lab.Accept(listener, func(c net.Conn) {
					if _, err := c.Read(make([]byte, 256)); err == nil {
						answer(c)
					}
				})
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// traffic runs one of the clients outside, in postern, in pasta, and in any more.
func traffic(l *lab.Lab, client, unit string, more ...sandbox) (table, error) {
	sandboxes := append([]sandbox{noSandbox(), postern(l, "--read", clientPath(l)), pasta()}, more...)
	values, err := takeTurns(trafficRounds, printed, []string{clientPath(l), "client", client}, sandboxes...)
	return tabulate(unit, sandboxes, values), err
}

func bulk(l *lab.Lab) (table, error) {
	t, err := traffic(l, "bulk", "Gbit/s", sandboxRuntime(l))
	if err != nil {
		return nil, err
	}
	return append(t, t.ratio(1, 0).atLeast(0.6)), nil
}

func connections(l *lab.Lab) (table, error) {
	t, err := traffic(l, "connections", "thousand/s", sandboxRuntime(l))
	if err != nil {
		return nil, err
	}
	return append(t, t.ratio(1, 0).atLeast(0.35)), nil
}

// lookups leaves out sandbox-runtime, which has no DNS inside.
func lookups(l *lab.Lab) (table, error) {
	t, err := traffic(l, "lookups", "µs")
	if err != nil {
		return nil, err
	}
	return append(t, t.ratio(1, 0).atMost(1.5)), nil
}
