package sniff

import (
	"bytes"
	"strconv"
	"strings"
)

// maxMethod is the length of the longest word that counts as an HTTP method.
const maxMethod = 1024

// scanHTTP is as lenient as the most lenient server, since whatever it takes
// for another protocol goes unchecked.
func scanHTTP(data []byte, ended bool) (hosts []string, state State) {
	line, headers, whole := bytes.Cut(bytes.TrimLeft(data, "\r\n \t"), []byte("\n"))
	n := 0
	for n < len(line) && n <= maxMethod && isToken(line[n]) {
		n++
	}
	switch {
	case n > maxMethod, n < len(line) && (n == 0 || !isSpace(rune(line[n]))):
		return nil, Complete
	case whole || ended:
	case n < len(line) && isUsualMethod(line[:n]):
		return nil, Incomplete
	default:
		return nil, Unclear
	}

	words := bytes.FieldsFunc(line[n:], isSpace)
	if len(words) == 0 {
		return nil, Complete
	}
	versioned := endsInVersion(words)
	if versioned && string(line[:n]) == "PRI" {
		return nil, Malformed // Some servers take an inexact preface for HTTP/2.
	}
	if versioned || string(line[:n]) == "GET" { // HTTP/0.9 has no version, and no headers.
		hosts = targetHost(string(line[:n]), words[0], versioned)
	}
	if !versioned {
		return hosts, Complete
	}
	return scanHeaders(hosts, headers, ended)
}

// endsInVersion reports whether the words after a request's method are a target and HTTP's version.
func endsInVersion(words [][]byte) bool {
	const prefix = "HTTP/"
	if len(words) < 2 {
		return false
	}
	last := words[len(words)-1]
	return len(last) >= len(prefix) && bytes.EqualFold(last[:len(prefix)], []byte(prefix))
}

// startsWithRequestLine reports whether the first line that is not blank has a method, a target and a version.
func startsWithRequestLine(data []byte) bool {
	line, _, _ := bytes.Cut(bytes.TrimLeft(data, "\r\n \t"), []byte("\n"))
	return len(line) > 0 && isToken(line[0]) && endsInVersion(bytes.FieldsFunc(line, isSpace)[1:])
}

// targetHost returns the host in a request's target, which overrides Host.
func targetHost(method string, target []byte, versioned bool) []string {
	if method == "CONNECT" {
		return appendHost(nil, string(target))
	}
	scheme, rest, absolute := bytes.Cut(target, []byte("://"))
	if !absolute || bytes.ContainsAny(scheme, "/?") || !versioned && !bytes.HasPrefix(bytes.ToLower(scheme), []byte("http")) {
		return nil
	}
	if end := bytes.IndexAny(rest, "/?#"); end >= 0 {
		rest = rest[:end]
	}
	return appendHost(nil, string(rest))
}

// TunnelPort returns the port that an HTTP/1 CONNECT request asks a proxy for,
// or 0 if data starts with anything else.
func TunnelPort(data []byte) uint16 {
	rest, ok := bytes.CutPrefix(data, []byte("CONNECT "))
	if !ok {
		return 0
	}
	target := rest[:max(bytes.IndexFunc(rest, isSpace), 0)]
	colon := bytes.LastIndexByte(target, ':')
	port, err := strconv.ParseUint(string(target[colon+1:]), 10, 16)
	if colon < 1 || err != nil {
		return 0
	}
	return uint16(port)
}

func scanHeaders(hosts []string, headers []byte, ended bool) ([]string, State) {
	afterHost := false
	for {
		line, rest, whole := bytes.Cut(headers, []byte("\n"))
		if !whole && !ended {
			return nil, Incomplete
		}
		line = bytes.TrimSuffix(line, []byte("\r"))
		if len(line) == 0 {
			return hosts, Complete
		}
		// Servers disagree on where such a line ends.
		if bytes.IndexByte(line, '\r') >= 0 || afterHost && isSpace(rune(line[0])) {
			return nil, Malformed
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		afterHost = bytes.EqualFold(bytes.TrimFunc(name, isSpace), []byte("host"))
		if afterHost {
			hosts = appendHost(hosts, string(bytes.TrimFunc(value, isSpace)))
		}
		headers = rest
	}
}

// appendHost strips a port and brackets. Anything else that is malformed stays in,
// so that the host matches no grant.
func appendHost(hosts []string, authority string) []string {
	if host, ok := strings.CutSuffix(strings.TrimRight(authority, "0123456789"), ":"); ok {
		authority = host
	}
	if strings.HasPrefix(authority, "[") && strings.HasSuffix(authority, "]") && strings.Contains(authority, ":") {
		authority = authority[1 : len(authority)-1]
	}
	if authority == "" {
		return hosts
	}
	return append(hosts, authority)
}

func isUsualMethod(method []byte) bool {
	switch string(method) {
	case "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH":
		return true
	}
	return false
}

func isToken(c byte) bool {
	return c > ' ' && c < 0x7f && strings.IndexByte(`"(),/:;<=>?@[\]{}`, c) < 0
}

func isSpace(c rune) bool { return c == ' ' || c >= '\t' && c <= '\r' }

// GiveUp gives a final state to bytes that are still Unclear when no more can be kept. Servers
// skip any number of blank lines or HTTP/2 frames, and some take very long
// targets, so such padding must not pass for another protocol.
func GiveUp(data []byte) State {
	if hasPreface(data) {
		return Malformed
	}
	if len(data) == 0 || !isToken(data[0]) && !isSpace(rune(data[0])) {
		return Complete
	}
	at := bytes.IndexFunc(data, isSpace)
	if at < 0 {
		return Complete
	}
	target := bytes.TrimLeftFunc(data[at:], isSpace)
	if at == 0 || len(target) == 0 || target[0] == '/' || bytes.HasPrefix(bytes.ToLower(target), []byte("http")) {
		return Malformed
	}
	return Complete
}
