/* SPDX-License-Identifier: MIT */
/* Starting a thread with signals blocked from its first instruction. */
#include "util/thread.h"

#include <signal.h>
#include <string.h>

#include "util/log.h"

int thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument)
{
	sigset_t blocked, previous;
	int error;

	/* A memory fault that is blocked kills the process, whatever handler it has. */
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);

	pthread_sigmask(SIG_SETMASK, &blocked, &previous);
	error = pthread_create(thread, NULL, body, argument);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (error)
		return refuse(error, "cannot start thread %s: %s", name, strerror(error));
	pthread_setname_np(*thread, name);
	return 0;
}
