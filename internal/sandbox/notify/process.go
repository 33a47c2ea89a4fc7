package notify

import (
	"bytes"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// This file reads the calling thread's memory and folders. The command can change
// both meanwhile, so what is read here must never decide whether a call continues.

// none stands for an argument that a call does not have.
const none = -1

func (c *Call) proc(file string) string { return "/proc/" + strconv.Itoa(c.pid) + "/" + file }

// read returns up to size bytes. It stops at memory that is not mapped.
func (c *Call) read(address uint64, size int) ([]byte, error) {
	data := make([]byte, size)
	local := []unix.Iovec{{Base: &data[0]}}
	local[0].SetLen(size)
	n, err := unix.ProcessVMReadv(c.pid, local, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
	return data[:max(n, 0)], err
}

// text returns the path that an argument points to.
func (c *Call) text(arg int) (string, error) {
	for _, size := range []int{256, unix.PathMax} {
		data, err := c.read(c.Args[arg], size)
		if err != nil {
			return "", err
		}
		if end := bytes.IndexByte(data, 0); end >= 0 {
			return string(data[:end]), nil
		}
	}
	return "", unix.ENAMETOOLONG
}

// descriptor returns the link in /proc for the descriptor in an argument.
func (c *Call) descriptor(arg int) string {
	if arg == none || int32(c.Args[arg]) == unix.AT_FDCWD {
		return c.proc("cwd")
	}
	return c.proc("fd/" + strconv.Itoa(int(int32(c.Args[arg]))))
}

// absolute puts the folder in argument dir before a relative name.
func (c *Call) absolute(dir int, name string) (string, error) {
	if strings.HasPrefix(name, "/") {
		return name, nil
	}
	folder, err := os.Readlink(c.descriptor(dir))
	return folder + "/" + name, err
}

func openPath(name string) (int, error) { return unix.Open(name, unix.O_PATH|unix.O_CLOEXEC, 0) }
