#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// libcontainer's init wants one processor, and passes on the caller's GOMAXPROCS,
// which is usually empty. Starting the Go runtime with one spares threads and a
// stop of the world. Go reads this very array, so setenv would not do.
__attribute__((constructor)) static void one_processor(void)
{
	if (getenv("_LIBCONTAINER_INITPIPE") == NULL)
		return;
	for (char **entry = environ; *entry != NULL; entry++)
		if (strncmp(*entry, "GOMAXPROCS=", strlen("GOMAXPROCS=")) == 0)
			*entry = "GOMAXPROCS=1";
}
