// What is left of the helper while its container runs: the parent of PID 1. It is a
// constructor, so that it runs in place of the Go runtime.
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "reaper.h"

__attribute__((constructor)) static void reaper(void)
{
	const char *value = getenv(REAPER_VARIABLE);
	if (value == NULL || strcmp(program_invocation_name, "postern-helper") != 0)
		return;
	const pid_t child = atoi(value);
	prctl(PR_SET_NAME, program_invocation_name);
	// The helper's copy of the host's mounts would keep their devices busy. This fails only if the child has exited.
	setns(syscall(SYS_pidfd_open, child, 0), CLONE_NEWNS);
	while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
		;
	_exit(0);
}
