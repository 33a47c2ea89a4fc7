// Prints the body of http://HOST/, found through the C library's resolver.
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

int main(int argc, char **argv) {
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *at;
	if (argc != 2 || getaddrinfo(argv[1], "80", &hints, &at) != 0)
		return 1;
	for (; at; at = at->ai_next) {
		int fd = socket(at->ai_family, SOCK_STREAM, 0);
		if (connect(fd, at->ai_addr, at->ai_addrlen) != 0)
			continue;
		dprintf(fd, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", argv[1]);
		char reply[4096] = "";
		recv(fd, reply, sizeof reply - 1, MSG_WAITALL);
		char *gap = strstr(reply, "\r\n\r\n");
		return !gap || fputs(gap + 4, stdout) < 0;
	}
	return 1;
}
