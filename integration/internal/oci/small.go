package oci

import (
	"debug/elf"
	"fmt"
	"io"
	"os/exec"
	"strings"
)

const searchPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Static is busybox and its links in /bin, and nothing else: no C library, and no /etc.
func Static() (Image, error) {
	const busybox = "/bin/busybox"
	names, err := exec.Command(busybox, "--list").Output()
	if err != nil {
		return Image{}, fmt.Errorf("busybox-static is needed: %w", err)
	}
	layer := Layer{Folder("bin"), Copy("bin/busybox", busybox)}
	for name := range strings.FieldsSeq(string(names)) {
		if name != "busybox" {
			layer = append(layer, Symlink("bin/"+name, "busybox"))
		}
	}
	return Image{Config: Config{Env: []string{searchPath}, Cmd: []string{"sh"}}, Layers: []Layer{layer}}, nil
}

const fetchSource = `#include <netdb.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
	struct addrinfo *a, hints = {.ai_socktype = SOCK_STREAM};
	int failure = getaddrinfo(argv[1], "80", &hints, &a);
	if (failure) return fprintf(stderr, "%s\n", gai_strerror(failure)), 2;
	int s = socket(a->ai_family, SOCK_STREAM, 0);
	if (connect(s, a->ai_addr, a->ai_addrlen)) return perror("connect"), 3;
	dprintf(s, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", argv[1]);
	char data[512];
	for (int n; (n = read(s, data, sizeof data)) > 0;) fwrite(data, 1, n, stdout);
}`

// Musl is [Static] with musl's loader and a program that needs it: `fetch HOST` prints the
// answer of http://HOST/. The program is compiled in dir.
func Musl(dir string) (Image, error) {
	compile := exec.Command("musl-gcc", "-o", dir+"/fetch", "-xc", "-")
	compile.Stdin = strings.NewReader(fetchSource)
	if out, err := compile.CombinedOutput(); err != nil {
		return Image{}, fmt.Errorf("musl-gcc: %w\n%s", err, out)
	}
	program, err := elf.Open(dir + "/fetch")
	if err != nil {
		return Image{}, err
	}
	defer program.Close()
	name, err := io.ReadAll(program.Section(".interp").Open())
	if err != nil {
		return Image{}, err
	}
	loader := strings.TrimRight(string(name), "\x00")
	image, err := Static()
	return image.With(Folder("lib"), Copy(loader[1:], loader), Copy("bin/fetch", dir+"/fetch")), err
}
