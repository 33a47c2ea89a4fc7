// The protocol between the runner and PID 1, over the stream socket at CHANNEL.
#include <stdint.h>

#define PID1_VARIABLE "_POSTERN_PID1"
// With this value of the variable, PID 1 starts in the boot root, which has the sandbox's at SANDBOX_ROOT.
#define IN_BOOT_ROOT "boot"
#define SANDBOX_ROOT "/sandbox"
enum { CHANNEL = 3, MAX_FILES = 16 };

// The runner sends a launch, with descriptors attached: one for each bit of
// streams, then the cgroup files. The filter and the strings follow it.
struct launch {
	uint32_t streams;  // bit N: stream N is attached; without it, N stays as it is
	uint32_t terminal; // PID 1 has a controlling terminal, for the command to take over
	uint32_t remap;    // become uid and gid, in a user namespace of our own
	uint32_t uid, gid;
	uint32_t listener; // one of the values below
	uint32_t ahead;    // only confine PID 1 and fork, report READY again, and wait for a launch whose filter is empty
	uint32_t filter_size;
	uint32_t argc, envc;
	uint32_t strings_size; // the working folder, the arguments, the environment; each ends in NUL
};

// Whether the filter has a listener. One that is only wanted may be missing.
enum { NO_LISTENER, WANT_LISTENER, NEED_LISTENER };

// After that it sends only requests to send a signal.
enum { TO_COMMAND, TO_GROUP, TO_ALL };
struct request {
	uint8_t whom, signal;
};

// PID 1 sends reports: READY once it is in the sandbox's root, LISTENING with the filter's listener
// attached if there is one, then the changes of the command's
// state, and EMPTY once no other process is left. For the failures, value is an
// errno; for EXITED and EMPTY, the command's wait status.
enum {
	READY, LISTENING, STARTED, STOPPED, EXITED, EMPTY,
	FAILED_SETUP, FAILED_USER, FAILED_SECCOMP, FAILED_LISTENER, FAILED_FORK, FAILED_LIMITS, FAILED_WORKDIR, FAILED_EXEC,
	FAILED_ROOT
};
struct report {
	int32_t kind, value;
	int64_t cpu_microseconds, peak_kilobytes;
};
