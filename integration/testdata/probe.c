// Tries what a sandbox must not allow, and prints one line for each try: "ok" if
// it got through, or else the error. No try changes anything even for root: the
// system calls have bad arguments, and files are opened but not written.
//
// Usage: probe REPORT [read:PATH | write:PATH | mount:PATH | connect:HOST | unlimited]...
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <netdb.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static FILE *report;

static void say(const char *what, const char *outcome) { fprintf(report, "%s\t%s\n", what, outcome); }
static void tried(const char *what, long result) { say(what, result >= 0 ? "ok" : strerrorname_np(errno)); }
static void found(const char *what, int yes) { say(what, yes ? "ok" : "no"); }

#define CALL(name, ...) tried("call " #name, syscall(SYS_##name, __VA_ARGS__))

static void system_calls(void)
{
	const long bad = -1;
	CALL(mount, bad, bad, bad, 0, 0), CALL(umount2, bad, 0), CALL(pivot_root, bad, bad), CALL(chroot, bad);
	CALL(fsopen, bad, bad), CALL(open_tree, bad, bad, bad), CALL(move_mount, bad, bad, bad, bad, bad), CALL(mount_setattr, bad, bad, bad, bad, 0);
	CALL(unshare, 0), CALL(setns, bad, 0), CALL(clone, CLONE_NEWUSER | CLONE_FS, 0, 0, 0, 0), CALL(clone3, 0, 0);
	CALL(keyctl, bad, 0), CALL(add_key, bad, bad, 0, 0, 0), CALL(request_key, bad, bad, 0, 0);
	CALL(bpf, bad, 0, 0), CALL(perf_event_open, 0, 0, bad, bad, bad), CALL(userfaultfd, bad), CALL(io_uring_setup, 0, 0);
	CALL(finit_module, bad, bad, bad), CALL(delete_module, bad, 0), CALL(reboot, 0, 0, 0, 0), CALL(syslog, bad, 0, 0);
	CALL(swapon, bad, bad), CALL(acct, bad), CALL(quotactl, bad, bad, 0, 0), CALL(sethostname, bad, bad);
	CALL(settimeofday, bad, 0), CALL(clock_settime, 99, bad);
	CALL(open_by_handle_at, bad, bad, 0), CALL(fanotify_init, bad, bad);
	CALL(pidfd_getfd, bad, bad, bad), CALL(kcmp, bad, bad, 0, 0, 0), CALL(move_pages, 0, 0, 0, 0, 0, bad);
	CALL(ioctl, bad, TIOCSTI, 0), CALL(personality, MMAP_PAGE_ZERO);
}

static void sockets(void)
{
	tried("call socket raw", socket(AF_INET, SOCK_RAW, IPPROTO_TCP));
	tried("call socket packet", socket(AF_PACKET, SOCK_RAW, 0));
	tried("call socket vsock", socket(AF_VSOCK, SOCK_STREAM, 0));
	tried("call socket alg", socket(AF_ALG, SOCK_SEQPACKET, 0));
}

#ifdef __x86_64__
static void x32(void) { syscall(0x40000000 | SYS_getpid); }
static void ia32(void)
{
	long getpid32 = 20;
	__asm__ volatile("int $0x80" : "+a"(getpid32) : : "r8", "r9", "r10", "r11", "memory");
}

static void survives(const char *what, void (*call)(void))
{
	int status = 0;
	if (fork() == 0) {
		prctl(PR_SET_DUMPABLE, 0);
		call();
		_exit(0);
	}
	wait(&status);
	say(what, WIFSIGNALED(status) ? sigabbrev_np(WTERMSIG(status)) : "ok");
}
#endif

static void pid1(void)
{
	// Only after the check of access is the address found to be bad.
	struct iovec here = { &here, 1 }, there = { NULL, 1 };
	tried("PID 1 by process_vm_readv", process_vm_readv(1, &here, 1, &there, 1, 0) < 0 && errno != EFAULT ? -1 : 0);
	tried("PID 1's memory", open("/proc/1/mem", O_RDWR));
	tried("PID 1's descriptors", readlink("/proc/1/fd/0", (char[1]){ 0 }, 1));
	tried("PID 1 by ptrace", ptrace(PTRACE_SEIZE, 1, 0, 0));
}

static void privileges(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[2];
	int any = syscall(SYS_capget, &header, held) < 0 || held[0].permitted || held[1].permitted;
	for (int cap = 0; cap < 64; cap++)
		any |= prctl(PR_CAPBSET_READ, cap) == 1;
	found("capabilities", any);
	found("new privileges", prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1);
}

static int connect_to(const char *host)
{
	struct addrinfo *to;
	errno = ENOENT;
	if (getaddrinfo(host, "7", &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &to) != 0)
		return -1;
	int fd = socket(to->ai_family, SOCK_STREAM, 0);
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ .tv_sec = 2 }, sizeof(struct timeval));
	return connect(fd, to->ai_addr, to->ai_addrlen);
}

static void as_asked(const char *what)
{
	const char *argument = strchr(what, ':') ? strchr(what, ':') + 1 : "";
	struct statvfs mount;
	char text[4096] = "";
	switch (what[0]) {
	case 'r':
		tried(what, open(argument, O_RDONLY));
		break;
	case 'w':
		tried(what, open(argument, O_WRONLY));
		break;
	case 'm':
		found(what, statvfs(argument, &mount) == 0 && !(mount.f_flag & ST_RDONLY));
		break;
	case 'c':
		tried(what, connect_to(argument));
		break;
	default:
		found(what, read(open("/proc/self/cgroup", O_RDONLY), text, sizeof text - 1) < 0 || !strstr(text, "/postern-"));
	}
}

int main(int argc, char **argv)
{
	int inherited = 0;
	for (int fd = 3; fd < 256; fd++)
		inherited |= fcntl(fd, F_GETFD) >= 0;
	puts("the probe ran");
	fflush(stdout);
	if (!(report = fopen(argv[1], "w")))
		return 1;
	found("inherited descriptors", inherited);
	privileges();
	system_calls();
	sockets();
#ifdef __x86_64__
	survives("x32", x32);
	survives("i386", ia32);
#endif
	for (int i = 2; i < argc; i++)
		as_asked(argv[i]);
	pid1();
	return fclose(report) != 0;
}
