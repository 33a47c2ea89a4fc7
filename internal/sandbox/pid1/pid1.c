// PID 1 of a sandbox. It is a constructor, so that it runs in place of the Go
// runtime: that saves starting Go a third time, and leaves one small thread per run.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pid1.h"

struct command {
	struct launch launch;
	int files[MAX_FILES], file_count;
	struct sock_fprog filter;
	char *workdir, **argv, **envp;
};

// Where reports go: to the runner, or from the forked child through a pipe to PID 1.
static int report_to = CHANNEL;

static void send_report(struct report report)
{
	if (write(report_to, &report, sizeof report) != sizeof report)
		_exit(125);
}

static void require(int ok, int failure)
{
	if (ok)
		return;
	send_report((struct report){ .kind = failure, .value = errno });
	_exit(125);
}

// Returns 0 after an error. Exits when the runner has closed its end: the kernel then kills the whole PID namespace.
static int receive(void *into, size_t size)
{
	for (char *at = into; size > 0;) {
		ssize_t n = read(CHANNEL, at, size);
		if (n == 0)
			_exit(125);
		if (n < 0)
			return 0;
		at += n, size -= n;
	}
	return 1;
}

static void *receive_new(size_t size)
{
	void *data = malloc(size);
	require(data != NULL && receive(data, size), FAILED_SETUP);
	return data;
}

static char **take_strings(char **next, uint32_t count)
{
	char **list = calloc(count + 1, sizeof *list);
	require(list != NULL, FAILED_SETUP);
	for (uint32_t i = 0; i < count; i++, *next += strlen(*next) + 1)
		list[i] = *next;
	return list;
}

static void receive_command(struct command *c)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof c->files)];
	struct iovec data = { &c->launch, sizeof c->launch };
	struct msghdr message = { .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control };
	ssize_t n = recvmsg(CHANNEL, &message, MSG_WAITALL | MSG_CMSG_CLOEXEC);
	// A child that was forked ahead has to report an error, or its exit would be taken for the command's.
	require(n >= 0, FAILED_SETUP);
	if (n != sizeof c->launch)
		_exit(125);
	errno = EMFILE;
	require(!(message.msg_flags & MSG_CTRUNC), FAILED_SETUP);
	struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
	if (rights) {
		c->file_count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(c->files, CMSG_DATA(rights), c->file_count * sizeof(int));
	}
	c->filter.len = c->launch.filter_size / sizeof(struct sock_filter);
	c->filter.filter = receive_new(c->launch.filter_size);
	char *next = receive_new(c->launch.strings_size);
	c->workdir = take_strings(&next, 1)[0];
	c->argv = take_strings(&next, c->launch.argc);
	c->envp = take_strings(&next, c->launch.envc);
}

static void empty_bounding_set(void)
{
	for (int cap = 0; prctl(PR_CAPBSET_DROP, cap) == 0; cap++)
		;
	require(errno == EINVAL, FAILED_USER); // There is no such capability.
}

// Enters an image. Every library is loaded by now, and nothing in this file makes the C
// library open another, or any file of settings. move_mount follows no link of the image.
static void leave_boot_root(void)
{
	require(chdir(SANDBOX_ROOT) == 0, FAILED_ROOT);
	require(syscall(SYS_move_mount, AT_FDCWD, "/dev", AT_FDCWD, "dev", 0) == 0, FAILED_ROOT);
	require(syscall(SYS_move_mount, AT_FDCWD, "/proc", AT_FDCWD, "proc", 0) == 0, FAILED_ROOT);
	// This leaves the boot root on top of the new one, from where it is unmounted.
	require(syscall(SYS_pivot_root, ".", ".") == 0, FAILED_ROOT);
	require(umount2(".", MNT_DETACH) == 0, FAILED_ROOT);
	empty_bounding_set();

	// What remap needs stays until confine.
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[2];
	require(syscall(SYS_capget, &header, held) == 0, FAILED_ROOT);
	const uint32_t setfcap = held[0].permitted & CAP_TO_MASK(CAP_SETFCAP);
	struct __user_cap_data_struct kept[2] = { { .effective = setfcap, .permitted = setfcap } };
	require(syscall(SYS_capset, &header, kept) == 0, FAILED_ROOT);
}

static void map_id(const char *file, uint32_t id)
{
	int fd = open(file, O_WRONLY | O_CLOEXEC);
	require(fd >= 0 && dprintf(fd, "%u 0 1\n", id) > 0, FAILED_USER);
	close(fd);
}

// Without root only one id can be mapped, and libcontainer needs it to be 0.
// A second user namespace gives the command its user's own id back.
static void remap(uint32_t uid, uint32_t gid)
{
	require(unshare(CLONE_NEWUSER) == 0, FAILED_USER);
	map_id("/proc/self/uid_map", uid);
	map_id("/proc/self/gid_map", gid);
	empty_bounding_set();
}

// The runner gets the only copy, so the command can never answer its own notifications.
static void send_listener(int listener)
{
	struct report report = { .kind = LISTENING };
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof listener)] = { 0 };
	struct iovec data = { &report, sizeof report };
	struct msghdr message = { .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control };
	struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
	*rights = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof listener), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), &listener, sizeof listener);
	require(sendmsg(CHANNEL, &message, 0) == sizeof report, FAILED_SETUP);
	require(close(listener) == 0, FAILED_SETUP);
}

static void load_filter(const struct command *c)
{
	// Once the runner has a notification, only a fatal signal interrupts the call.
	const unsigned wait_killable = 1 << 5; // SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, which older headers lack
	if (c->launch.listener != NO_LISTENER) {
		int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER | wait_killable, &c->filter);
		if (listener >= 0) {
			send_listener(listener);
			return;
		}
		// A process can have one listener, and whatever runs postern may have taken it.
		require(c->launch.listener != NEED_LISTENER, FAILED_LISTENER);
	}
	for (struct sock_filter *op = c->filter.filter; op < c->filter.filter + c->filter.len; op++)
		if (op->code == (BPF_RET | BPF_K) && op->k == SECCOMP_RET_USER_NOTIF)
			op->k = SECCOMP_RET_ERRNO | EPERM;
	require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &c->filter) == 0, FAILED_SECCOMP);
}

// exec resets the dumpable flag; the command inherits the rest.
static void confine(const struct command *c)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[2] = { 0 };
	require(prctl(PR_SET_DUMPABLE, 0) == 0, FAILED_SETUP);
	require(syscall(SYS_capset, &header, none) == 0, FAILED_SETUP);
	require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, FAILED_SETUP);
	load_filter(c);
}

static void exec_command(const struct command *c)
{
	// A process group of its own is what a shell would give it, and lets Ctrl-Z stop it.
	require(setpgid(0, 0) == 0, FAILED_SETUP);
	require(!c->launch.terminal || tcsetpgrp(STDIN_FILENO, getpid()) == 0, FAILED_SETUP);
	int next = 0;
	for (int stream = 0; stream < 3; stream++)
		if (c->launch.streams & 1 << stream)
			require(dup2(c->files[next++], stream) == stream, FAILED_SETUP);
	// Only the command joins the cgroups, so PID 1 is never the OOM killer's victim.
	while (next < c->file_count)
		require(write(c->files[next++], "0", 1) == 1, FAILED_LIMITS);
	require(chdir(c->workdir) == 0, FAILED_WORKDIR);

	sigset_t none;
	sigemptyset(&none);
	// glibc's sigaction refuses the two signals that it reserves, so this is the raw call.
	const uint64_t default_action[4] = { 0 };
	for (int sig = 1; sig < NSIG; sig++)
		syscall(SYS_rt_sigaction, sig, default_action, NULL, sizeof(uint64_t));
	sigprocmask(SIG_SETMASK, &none, NULL);
	environ = c->envp;
	execvp(c->argv[0], c->argv);
	require(0, FAILED_EXEC);
}

// Exits on an error, which ends the sandbox: to try again could be to spin for ever.
static void await(struct pollfd ready[2], int milliseconds)
{
	while (poll(ready, 2, milliseconds) < 0)
		if (errno != EINTR)
			_exit(125);
}

// If PID 1 was confined ahead, so is the fork: the child then receives the command itself.
static pid_t start(struct command *c)
{
	int outcome[2];
	require(pipe2(outcome, O_CLOEXEC) == 0, FAILED_SETUP);
	pid_t pid = fork();
	require(pid >= 0, FAILED_FORK);
	if (pid == 0) {
		if (c->launch.ahead) {
			prctl(PR_SET_NAME, "postern-command");
			send_report((struct report){ .kind = READY });
			receive_command(c);
		}
		report_to = outcome[1];
		exec_command(c);
	}
	close(outcome[1]);
	for (int i = 0; i < c->file_count; i++)
		close(c->files[i]);
	// The exec can block on a hung mount, and the runner can give up meanwhile.
	struct pollfd ready[] = { { .fd = outcome[0], .events = POLLIN }, { .fd = CHANNEL, .events = POLLRDHUP } };
	await(ready, -1);
	if (!ready[0].revents)
		_exit(125);
	// A successful exec closes the pipe, and leaves the report as it is.
	struct report report = { .kind = STARTED };
	require(read(outcome[0], &report, sizeof report) >= 0, FAILED_SETUP);
	close(outcome[0]);
	send_report(report);
	if (report.kind != STARTED)
		_exit(125);
	return pid;
}

static void report_usage(int kind, int status)
{
	struct rusage used;
	getrusage(RUSAGE_CHILDREN, &used);
	send_report((struct report){
		.kind = kind,
		.value = status,
		.cpu_microseconds = (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000LL + used.ru_utime.tv_usec + used.ru_stime.tv_usec,
		.peak_kilobytes = used.ru_maxrss,
	});
}

// Kills what the command left running. If that takes a wait, the command's status is
// reported first, as a process that cannot be killed makes the wait endless.
static void finish(int status)
{
	kill(-1, SIGKILL);
	for (int reported = 0;;) {
		pid_t pid = waitpid(-1, NULL, __WALL | (reported ? 0 : WNOHANG));
		if (pid < 0)
			break;
		if (pid == 0) {
			report_usage(EXITED, status);
			reported = 1;
		}
	}
	report_usage(EMPTY, status);
	_exit(0);
}

// Takes one change at a time, so that a flood of them cannot keep the runner's
// requests waiting. Returns whether there was one.
static int reap(pid_t command)
{
	int status;
	pid_t pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL);
	if (pid < 0) // The command's end would go unnoticed.
		_exit(125);
	if (pid == command && WIFSTOPPED(status))
		send_report((struct report){ .kind = STOPPED, .value = WSTOPSIG(status) });
	else if (pid == command)
		finish(status);
	return pid != 0;
}

static void forward_signal(pid_t command)
{
	struct request request;
	if (!receive(&request, sizeof request))
		_exit(125);
	pid_t group = getpgid(command);
	if (request.whom == TO_ALL)
		kill(-1, request.signal);
	else if (request.whom == TO_GROUP && group > 1)
		kill(-group, request.signal);
	else
		kill(command, request.signal);
}

static void supervise(pid_t command, int children)
{
	struct pollfd ready[] = { { .fd = children, .events = POLLIN }, { .fd = CHANNEL, .events = POLLIN } };
	struct signalfd_siginfo info;
	for (int more = 0;;) {
		await(ready, more ? 0 : -1);
		if (ready[0].revents && read(children, &info, sizeof info) > 0)
			more = 1;
		more = more && reap(command);
		if (ready[1].revents)
			forward_signal(command);
	}
}

__attribute__((constructor)) static void pid1(void)
{
	const char *where = getenv(PID1_VARIABLE);
	if (where == NULL || getpid() != 1)
		return;
	prctl(PR_SET_NAME, "postern-init");
	prctl(PR_SET_TIMERSLACK, 50000); // the kernel's default, in nanoseconds
	require(syscall(SYS_close_range, CHANNEL + 1, ~0U, 0) == 0, FAILED_SETUP);
	require(fcntl(CHANNEL, F_SETFD, FD_CLOEXEC) == 0, FAILED_SETUP);
	if (strcmp(where, IN_BOOT_ROOT) == 0)
		leave_boot_root();

	// SIGTTOU would stop the command while it takes over the terminal.
	sigset_t blocked;
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGCHLD);
	signal(SIGCHLD, SIG_DFL);
	int children = signalfd(-1, &blocked, SFD_CLOEXEC);
	sigaddset(&blocked, SIGTTOU);
	require(children >= 0 && sigprocmask(SIG_SETMASK, &blocked, NULL) == 0, FAILED_SETUP);

	struct command command = { 0 };
	send_report((struct report){ .kind = READY });
	receive_command(&command);
	if (command.launch.remap)
		remap(command.launch.uid, command.launch.gid);
	confine(&command);
	supervise(start(&command), children);
}
