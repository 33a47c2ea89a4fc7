package main

/*
#include <sys/mman.h>
#include <sys/prctl.h>

extern char __executable_start[], __init_array_start[];

// These two settings shorten a start, and have to precede the Go runtime. Neither is needed, so failures are ignored.
__attribute__((constructor)) static void tune(void)
{
	// A start maps much of this executable three times, which is faster if the page cache has it in large pages.
	madvise(__executable_start, __init_array_start - __executable_start, MADV_HUGEPAGE);
	// Go's monitor thread would wake every 70 microseconds, and in a virtual machine each timer is
	// slow to set. PID 1 restores the usual slack for the command.
	prctl(PR_SET_TIMERSLACK, 400000);
}
*/
import "C"
