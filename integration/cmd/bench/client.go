package main

import (
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
)

const (
	// clientTime is how long a client works for one sample.
	clientTime = time.Second
	// sandbox-runtime starts a command before its proxy listens.
	proxyStart = 200 * time.Millisecond
)

// beClient is this program inside a sandbox. It prints one figure and exits.
func beClient(name string) {
	value, err := map[string]func() (float64, error){
		"bulk": download, "connections": connect, "lookups": lookUp,
		"https-download": overHTTPS(downloadRate), "https-requests": overHTTPS(requestRate),
		"https-first": overHTTPS(firstAnswer),
	}[name]()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(value)
	os.Exit(0)
}

// requester returns a function that opens a connection and sends an HTTP request.
// The name is looked up once, or left to the proxy if the sandbox has set one.
func requester(port int) (func() (net.Conn, error), error) {
	target := fmt.Sprint(server, ":", port)
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "http", Host: target}})
	if err != nil {
		return nil, err
	}
	first := target
	if proxy != nil {
		first = proxy.Host
		time.Sleep(proxyStart)
	}
	address, err := net.ResolveTCPAddr("tcp4", first)
	dialer := net.Dialer{KeepAlive: -1}
	return func() (net.Conn, error) {
		conn, err := dialer.Dial("tcp", address.String())
		if err == nil && proxy != nil {
			err = tunnel(conn, proxy, target)
		}
		if err == nil {
			_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: "+target+"\r\n\r\n")
		}
		return conn, err
	}, err
}

func tunnel(conn net.Conn, proxy *url.URL, target string) error {
	password, _ := proxy.User.Password()
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\nProxy-Authorization: Basic %s\r\n\r\n",
		target, base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)))
	reply := make([]byte, 256)
	n, err := conn.Read(reply)
	if err == nil && !strings.Contains(string(reply[:n]), " 200 ") {
		err = fmt.Errorf("the proxy said %q", reply[:n])
	}
	return err
}

// download returns gigabits a second.
func download() (float64, error) {
	request, err := requester(bulkPort)
	if err != nil {
		return 0, err
	}
	conn, err := request()
	if err != nil {
		return 0, err
	}
	return readRate(conn)
}

// readRate returns the gigabits a second of a stream that does not end.
func readRate(stream io.Reader) (_ float64, err error) {
	block, total, start := make([]byte, blockSize), 0, time.Now()
	for err == nil && time.Since(start) < clientTime {
		var n int
		n, err = stream.Read(block)
		total += n
	}
	return float64(total) * 8 / 1e9 / time.Since(start).Seconds(), err
}

// connect returns thousands of whole exchanges a second, 16 at a time.
func connect() (float64, error) {
	request, err := requester(briefPort)
	if err != nil {
		return 0, err
	}
	var workers errgroup.Group
	var done atomic.Int64
	start := time.Now()
	for range 16 {
		workers.Go(func() error {
			for time.Since(start) < clientTime {
				conn, err := request()
				if err != nil {
					return err
				}
				answer, err := io.ReadAll(conn)
				conn.Close()
				if string(answer) != briefAnswer {
					return fmt.Errorf("the server's answer was %q: %w", answer, err)
				}
				done.Add(1)
			}
			return nil
		})
	}
	// Stragglers, which wait for a lost packet, would spoil the rate.
	time.Sleep(clientTime)
	return float64(done.Load()) / 1000 / time.Since(start).Seconds(), workers.Wait()
}

// lookUp returns the median microseconds of one query, from a new socket as a
// C library would send it, to the server that resolv.conf names.
func lookUp() (float64, error) {
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return 0, err
	}
	var samples []float64
	for start := time.Now(); time.Since(start) < clientTime/2; {
		asked := time.Now()
		reply, err := dns.Exchange(new(dns.Msg).SetQuestion(server+".", dns.TypeA), net.JoinHostPort(config.Servers[0], "53"))
		if err != nil {
			return 0, err
		} else if len(reply.Answer) != 1 {
			return 0, fmt.Errorf("the answer was %v", reply)
		}
		samples = append(samples, milliseconds(time.Since(asked))*1000)
	}
	return median(samples), nil
}
