package httpproxy

import "time"

// The proxy runs outside the command's limits, so these bound its memory. The manual states them.
// The relay bounds the number of connections, on both sides.
const (
	maxForwarded   = 256 // requests under way, for the run
	maxWaiting     = 768 // requests that wait for one of those to end
	maxIdleServers = 6   // idle connections that one session keeps to its server
	maxPushes      = 16  // git pushes under way whose refs are checked, for the run

	// A stream holds its request until the client has read the answer, also if that is a refusal, and net/http
	// refuses some requests without calling the handler. So only a limit on streams bounds their memory.
	maxStreams   = 100 // HTTP/2 streams of one connection
	maxBusyConns = 8   // connections that get so many, for the run
	fewStreams   = 4   // streams of each further connection

	maxRequestHeader  = 32 << 10
	maxRequestFields  = 256
	maxResponseHeader = 128 << 10

	// The windows are what HTTP/2 peers may send ahead. The server is far away, and so needs the larger one.
	uploadWindow   = 128 << 10
	downloadWindow = 1 << 20
	maxFrame       = 16 << 10
	copyBuffer     = 64 << 10
)

// No time limit applies to a request's body, to the wait for an answer, or to the answer.
const (
	handshakeTimeout = 30 * time.Second
	headerTimeout    = time.Minute
	idleTimeout      = 5 * time.Minute
	// slotTimeout is how long a request waits while maxForwarded others, or maxPushes, are under way.
	slotTimeout = 30 * time.Second
	// serverIdleTimeout closes a kept connection before a NAT on the way forgets it.
	serverIdleTimeout = 90 * time.Second
	// firstConnLife is how long the first connection to the server may stay unused. net/http does
	// not retry a request that fails on a new connection, so it must not get one that has timed out.
	firstConnLife = 2 * time.Second
	// pinTime tells a client that checks the certificate after the handshake from one that connects ahead of need.
	pinTime = time.Second
)
