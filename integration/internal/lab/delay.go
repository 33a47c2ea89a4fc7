package lab

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Distant4 is the address of the internet that [Delay] puts far away.
const Distant4 = "203.0.113.50"

const (
	delayLink = "delay"
	// delayQueue is how many packets can be on their way.
	delayQueue = 1 << 13
)

// Delay holds back each packet from the host to Distant4, until stop is called.
// Not every kernel has netem, so the packets are routed into a tun device, and
// later sent on through a raw socket.
func Delay(delay time.Duration) (stop func(), err error) {
	tun, err := openTun()
	if err != nil {
		return nil, fmt.Errorf("create a tun device: %w", err)
	}
	raw, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return nil, errors.Join(err, tun.Close())
	}
	setup := fmt.Sprintf("link set %[1]s txqueuelen %[2]d up\nroute add %[3]s dev %[1]s src %[4]s\n",
		delayLink, delayQueue, Distant4, Host4)
	if err := errors.Join(unix.BindToDevice(raw, "uplink"), run(setup, "ip", "-batch", "-")); err != nil {
		return nil, errors.Join(err, tun.Close(), unix.Close(raw))
	}

	type delayed struct {
		data []byte
		due  time.Time
	}
	queue, done := make(chan delayed, delayQueue), make(chan struct{})
	go func() {
		defer close(queue)
		for {
			data := make([]byte, 1500)
			n, err := tun.Read(data)
			if err != nil {
				return
			}
			if data[0]>>4 == 4 { // The kernel also sends IPv6 router solicitations.
				queue <- delayed{data[:n], time.Now().Add(delay)}
			}
		}
	}()
	go func() {
		defer close(done)
		for p := range queue {
			time.Sleep(time.Until(p.due))
			_ = unix.Sendto(raw, p.data, 0, &unix.SockaddrInet4{Addr: [4]byte(p.data[16:])}) // a lost packet is ordinary
		}
	}()
	return func() {
		_ = tun.Close() // This removes the device and its route.
		<-done
		_ = unix.Close(raw)
	}, nil
}

func openTun() (*os.File, error) {
	request, err := unix.NewIfreq(delayLink)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), delayLink), nil
}
