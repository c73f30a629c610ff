/* SPDX-License-Identifier: MIT */
/* Starting a thread with signals blocked from its first instruction, and yielding. */
#include "util/thread.h"

#include <dlfcn.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/log.h"

#define STACK_LEAST (256 * KIB)
#define REAL_TIME_NAP (30 * NS_PER_US)

/*
 * When a program's last thread ends, glibc calls exit(0). If ours counted, the process would live
 * on, with every signal blocked. From 2.34 on glibc exports the count, for debuggers.
 */
static atomic_uint *libc_threads;

__attribute__((constructor)) static void find_libc_threads(void)
{
	libc_threads = dlsym(RTLD_DEFAULT, "__nptl_nthreads");
}

struct launch {
	const char *name;
	void *(*body)(void *);
	void *argument;
	atomic_uint *count;
	sem_t taken;
};

static void *run_uncounted(void *given)
{
	struct launch *launch = given;
	void *(*const body)(void *) = launch->body;
	void *const argument = launch->argument;
	atomic_uint *const count = launch->count;
	unsigned int others = 0;
	void *result;

	prctl(PR_SET_NAME, launch->name);
	sem_post(&launch->taken);
	result = body(argument);

	/* glibc is about to subtract one. At 0 exit() is running, and must not be called again. */
	while (count && !atomic_compare_exchange_weak(count, &others, others ? others + 1 : 2))
		continue;
	return result;
}

static int create_uncounted(pthread_t *thread, const pthread_attr_t *attributes, const char *name,
			    void *(*body)(void *), void *argument)
{
	struct launch launch = {
		.name = name, .body = body, .argument = argument, .count = libc_threads
	};
	int error, cancellation;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	sem_init(&launch.taken, 0, 0);
	error = pthread_create(thread, attributes, run_uncounted, &launch);
	if (!error && launch.count)
		atomic_fetch_sub(launch.count, 1);
	while (!error && sem_wait(&launch.taken))
		continue;
	sem_destroy(&launch.taken);
	pthread_setcancelstate(cancellation, NULL);
	return error;
}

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
	error = error ?: create_uncounted(thread, &attributes, name, body, argument);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	pthread_attr_destroy(&attributes);
	return error ? refuse(error, "cannot start thread %s: %s", name, strerror(error)) : 0;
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
