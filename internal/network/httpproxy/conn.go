package httpproxy

import (
	"errors"
	"io"
	"net"
	"sync"
)

// peeked is a connection whose first bytes have been read already.
type peeked struct {
	net.Conn
	first []byte
}

// peek returns the next byte, which Read gives again.
func (c *peeked) peek() (_ byte, err error) {
	if len(c.first) == 0 {
		c.first = make([]byte, 1)
		_, err = io.ReadFull(c.Conn, c.first)
	}
	return c.first[0], err
}

func (c *peeked) Read(p []byte) (int, error) {
	if len(c.first) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.first)
	c.first = c.first[n:]
	return n, nil
}

func (c *peeked) CloseWrite() error { return closeWrite(c.Conn) }

// closeWrite ends what conn sends. net/http looks for the method, which embedding a net.Conn hides.
func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// listener gives an http.Server one connection, and then blocks until it is closed.
type listener struct {
	conns chan net.Conn
	addr  net.Addr
	once  sync.Once
}

func newListener(conn net.Conn) *listener {
	l := &listener{conns: make(chan net.Conn, 1), addr: conn.LocalAddr()}
	l.conns <- conn
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	if conn, ok := <-l.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.conns) })
	return nil
}

func (l *listener) Addr() net.Addr { return l.addr }
