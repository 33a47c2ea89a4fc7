package lab

import (
	"fmt"
	"io"
	"net"
	"strconv"
)

// Ports of the servers that are not HTTP.
const (
	EchoPort   = 7    // TCP and UDP: sends back what it gets
	BannerPort = 2525 // sends Banner before the client says anything, then echoes
	CountPort  = 7001 // after the client's half-close, sends the number of bytes received
	ClosedPort = 7002 // nothing listens
)

// Banner is the first line from BannerPort.
const Banner = "220 lab ready\n"

func serveStreams() error {
	for port, handle := range map[int]func(net.Conn){
		EchoPort: Echo,
		BannerPort: func(c net.Conn) {
			fmt.Fprint(c, Banner)
			Echo(c)
		},
		CountPort: func(c net.Conn) {
			n, _ := io.Copy(io.Discard, c)
			fmt.Fprintln(c, n)
		},
	} {
		listener, err := net.Listen("tcp", ":"+strconv.Itoa(port))
		if err != nil {
			return err
		}
		go Accept(listener, handle)
	}
	// One socket for each address, so that replies come from the address that was asked.
	addresses := []string{Web4, Other4, Private4, LinkLocal}
	if HasIPv6() {
		addresses = append(addresses, Web6, Other6)
	}
	for _, address := range addresses {
		conn, err := net.ListenPacket("udp", net.JoinHostPort(address, strconv.Itoa(EchoPort)))
		if err != nil {
			return err
		}
		background(func() error { return EchoPackets(conn) })
	}
	return nil
}

// Accept handles and then closes each connection, until the listener is closed.
func Accept(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			handle(conn)
		}()
	}
}

// Echo sends back what it gets. A client that leaves early is the test's business.
func Echo(c net.Conn) { _, _ = io.Copy(c, c) }

// EchoPackets sends back each datagram, until conn is closed.
func EchoPackets(conn net.PacketConn) error {
	buf := make([]byte, 1<<16)
	for {
		n, from, err := conn.ReadFrom(buf)
		if err != nil {
			return err
		}
		_, _ = conn.WriteTo(buf[:n], from) // a lost datagram is ordinary
	}
}

// background runs a server for the life of the lab. If it stopped in silence,
// tests of denials would pass for the wrong reason.
func background(serve func() error) {
	go func() { panic(fmt.Sprint("lab: a server stopped: ", serve())) }()
}
