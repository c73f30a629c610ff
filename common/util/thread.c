/* SPDX-License-Identifier: MIT */
/* Starting a thread with signals blocked from its first instruction, and yielding. */
#include "util/thread.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/log.h"

#define STACK_LEAST (256 * KIB)
#define REAL_TIME_NAP (30 * NS_PER_US)

int thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument)
{
	sigset_t blocked, previous;
	pthread_attr_t attributes;
	size_t stack = 0;
	int error;

	/* The program, or `ulimit -s`, may have made the default too small. */
	error = pthread_attr_init(&attributes) ?: pthread_attr_getstacksize(&attributes, &stack);
	if (!error && stack < STACK_LEAST)
		error = pthread_attr_setstacksize(&attributes, STACK_LEAST);

	/* A memory fault that is blocked kills the process, whatever handler it has. */
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);

	pthread_sigmask(SIG_SETMASK, &blocked, &previous);
	error = error ?: pthread_create(thread, &attributes, body, argument);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	pthread_attr_destroy(&attributes);
	if (error)
		return refuse(error, "cannot start thread %s: %s", name, strerror(error));
	pthread_setname_np(*thread, name);
	return 0;
}

void thread_give_way(void)
{
	const struct timespec nap = clock_timespec(REAL_TIME_NAP);
	const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;

	if (policy == SCHED_FIFO || policy == SCHED_RR)
		syscall(SYS_nanosleep, &nap, NULL);
	else
		sched_yield();
}
