package main

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern/integration/internal/lab"
)

// decrypted runs one of the HTTPS clients outside, in a postern that checks each request, and through mitmproxy.
func decrypted(l *lab.Lab, client, unit string, rounds int) (table, error) {
	mitm, stop, err := startMitmproxy(l)
	if err != nil {
		return nil, fmt.Errorf("mitmproxy: %w", err)
	}
	defer stop()
	sandboxes := []sandbox{noSandbox(), postern(l, "--read", clientPath(l), "--allow", "GET "+bytesURL+"*"), mitm}
	values, err := takeTurns(rounds, printed, []string{clientPath(l), "client", client}, sandboxes...)
	return tabulate(unit, sandboxes, values), err
}

func httpsDownload(l *lab.Lab) (table, error) {
	t, err := decrypted(l, "https-download", "Gbit/s", trafficRounds)
	if err != nil {
		return nil, err
	}
	return append(t, t.ratio(1, 0).atLeast(0.5), t.ratio(2, 0)), nil
}

func httpsRequests(l *lab.Lab) (table, error) {
	t, err := decrypted(l, "https-requests", "thousand/s", trafficRounds)
	if err != nil {
		return nil, err
	}
	return append(t, t.ratio(1, 0).atLeast(0.2), t.ratio(2, 0)), nil
}

func httpsFirst(l *lab.Lab) (table, error) {
	t, err := decrypted(l, "https-first", "ms", *rounds)
	if err != nil {
		return nil, err
	}
	return append(t, t.difference(1, 0).atMost(10), t.difference(2, 0)), nil
}

// startMitmproxy starts one explicit proxy for all rounds. It checks no rule and logs nothing.
func startMitmproxy(l *lab.Lab) (s sandbox, stop func(), err error) {
	const host, port = "127.0.0.1", "8118"
	dir := filepath.Join(l.Dir, "mitmproxy")
	var said strings.Builder
	cmd := exec.Command("mitmdump", "--quiet", "--listen-host", host, "--listen-port", port, "--set", "confdir="+dir,
		"--set", "stream_large_bodies=1m", "--set", "ssl_verify_upstream_trusted_ca="+lab.CABundle)
	cmd.Stdout, cmd.Stderr = &said, &said
	if err := cmd.Start(); err != nil {
		return sandbox{}, nil, err
	}
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	address := net.JoinHostPort(host, port)
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(apart) {
		if conn, err := net.Dial("tcp", address); err == nil {
			conn.Close()
			authority := filepath.Join(dir, "mitmproxy-ca-cert.pem")
			return prefixed("mitmproxy", "env", "HTTPS_PROXY=http://"+address, "SSL_CERT_FILE="+authority), stop, nil
		}
	}
	stop()
	return sandbox{}, nil, errors.New("it did not listen within a minute\n" + said.String())
}
