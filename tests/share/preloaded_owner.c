/* SPDX-License-Identifier: MIT */
/*
 * Makes any program a client: a library with a second copy of the driver, which shares the card
 * behind the emulated /dev/vfio from before main(). See as-client.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cm/cm.h"
#include "tests/share/owner_thread.h"

static struct owner_thread owner;
static struct service *connections;
static pid_t process;

__attribute__((constructor)) static void start(void)
{
	/* The variable names the program. Those before it, and those that it starts, are left
	 * alone. */
	if (strcmp(getenv("BAREVERBS_TEST_OWNER") ?: "", program_invocation_short_name) != 0)
		return;
	unsetenv("BAREVERBS_TEST_OWNER");
	if (owner_thread_start(&owner) || cm_serve(owner.device, owner.socket.name, &connections)) {
		log_line("the test's owner did not start: %s", log_reason());
		_exit(EXIT_FAILURE);
	}
	process = getpid();
}

/* A program that never attached has tested nothing. */
__attribute__((destructor)) static void stop(void)
{
	if (process != getpid())
		return;
	cm_stop_serving(connections);
	owner_thread_stop(&owner);
	if (!owner.departures) {
		log_line("the program was never a client");
		_exit(EXIT_FAILURE);
	}
}
