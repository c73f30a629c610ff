/* SPDX-License-Identifier: MIT */
/*
 * _exit() runs no exit handlers, so the preloaded libraries stand in front of it, for --stats and
 * --require-traffic.
 */
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hooks/export.h"
#include "model/host/stats.h"
#include "util/tally.h"

static void (*next_exit)(int status);

/* Ahead of time, since the caller may be a signal handler or the child of a vfork(). */
__attribute__((constructor)) static void find_next_exit(void)
{
	next_exit = dlsym(RTLD_NEXT, "_exit");
}

static _Noreturn void hook_exit(int status)
{
	void (*const look)(void) = tally_last_look;

	if (look)
		look();
	stats_write_all();
	if (next_exit)
		next_exit(status);
	for (;;)
		syscall(SYS_exit_group, status);
}
EXPORT(hook_exit, _exit);
EXPORT(hook_exit, _Exit);
