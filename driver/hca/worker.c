/* SPDX-License-Identifier: MIT */
/* The worker thread and its queue of page demands. */
#include "hca/worker.h"

#include <stdlib.h>

#include "hca/command.h"
#include "hca/slots.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/list.h"
#include "util/log.h"
#include "util/thread.h"

/* How often to look at commands that have missed their deadline. */
#define QUARANTINE_PERIOD (20 * NS_PER_MS)

/* What one function wants to be given, or offers back. */
struct job {
	struct list link;
	struct page_demand demand; /* the sum of the demands since the last batch began */
	int64_t left; /* what that batch left undone */
	bool giving;
};

struct worker {
	pthread_t thread;

	pthread_mutex_t lock; /* guards all below */
	pthread_cond_t changed;
	struct list jobs;
	struct job spare; /* for when memory is short, and firmware most needs an answer */
	uint64_t rounds; /* of work() that have ended */
	bool woken, busy, paused, stopping;
};

static void drop_job(struct worker *worker, struct job *job)
{
	list_remove(&job->link);
	if (job != &worker->spare)
		heap_free(job);
}

/* The one that waits for the same function, in the same direction. */
static struct job *find_job(struct worker *worker, const struct page_demand *demand)
{
	list_for_each(job, &worker->jobs, struct job, link)
		if (same_function(&job->demand, demand) && job->giving == (demand->count > 0))
			return job;
	return NULL;
}

/*
 * Firmware that is answered in part may ask for the rest. So what comes while a demand is being
 * served restates that one, and does not add to it.
 */
static struct page_demand begin_batch(struct job *job)
{
	struct page_demand demand = job->demand;

	if (llabs(job->left) > llabs(demand.count))
		demand.count = job->left;
	job->demand.count = 0;
	return demand;
}

/* Jobs take turns, a batch each. One whose demands never end would otherwise starve the rest. */
static void end_batch(struct worker *worker, struct job *job, int64_t left)
{
	job->left = left;
	if (!left && !job->demand.count) {
		drop_job(worker, job);
		return;
	}
	list_remove(&job->link);
	list_append(&worker->jobs, &job->link);
}

/* Drops the lock while it runs commands. True if there is a quarantine to come back to. */
static bool work(struct hca *hca)
{
	struct worker *worker = hca->worker;
	struct job *job = list_first(&worker->jobs, struct job, link);
	struct page_demand demand = job ? begin_batch(job) : (struct page_demand){ 0 };
	bool come_back;

	worker->woken = false;
	worker->busy = true;
	pthread_mutex_unlock(&worker->lock);
	command_recover_late(hca);
	if (job)
		pages_serve(hca, &demand);
	come_back = slots_in_quarantine(hca) && !hca_dead(hca);
	pthread_mutex_lock(&worker->lock);
	if (job)
		end_batch(worker, job, demand.count);
	worker->busy = false;
	worker->rounds++;
	pthread_cond_broadcast(&worker->changed);
	return come_back;
}

static void *run_worker(void *argument)
{
	struct hca *hca = argument;
	struct worker *worker = hca->worker;
	bool come_back = false;

	pthread_mutex_lock(&worker->lock);
	while (!worker->stopping) {
		struct timespec soon = clock_timespec(clock_now() + QUARANTINE_PERIOD);

		if (!worker->paused && (worker->woken || !list_empty(&worker->jobs)))
			come_back = work(hca);
		else if (!come_back)
			pthread_cond_wait(&worker->changed, &worker->lock);
		else if (pthread_cond_clockwait(&worker->changed, &worker->lock, CLOCK_MONOTONIC,
						&soon))
			worker->woken = true;
	}
	pthread_mutex_unlock(&worker->lock);
	return NULL;
}

static void append(struct worker *worker, const struct page_demand *demand)
{
	struct job *job = heap_alloc(sizeof(*job));

	if (!job && list_empty(&worker->spare.link))
		job = &worker->spare;
	if (job) {
		*job = (struct job){ .demand = *demand, .giving = demand->count > 0 };
		list_append(&worker->jobs, &job->link);
	}
}

/* The queue holds at most two jobs for each function, however fast the demands come. */
void worker_queue(struct hca *hca, const struct page_demand *demand)
{
	struct worker *worker = hca->worker;
	struct job *job;

	pthread_mutex_lock(&worker->lock);
	job = find_job(worker, demand);
	if (!job)
		append(worker, demand);
	else if (llabs(job->demand.count) <= PAGES_LIMIT)
		job->demand.count += demand->count;
	pthread_cond_broadcast(&worker->changed);
	pthread_mutex_unlock(&worker->lock);
}

static void set_flag(struct worker *worker, bool *flag, bool value)
{
	pthread_mutex_lock(&worker->lock);
	*flag = value;
	pthread_cond_broadcast(&worker->changed);
	pthread_mutex_unlock(&worker->lock);
}

void worker_wake(struct hca *hca)
{
	if (hca->worker)
		set_flag(hca->worker, &hca->worker->woken, true);
}

void worker_flush(struct hca *hca)
{
	struct worker *worker = hca->worker;

	pthread_mutex_lock(&worker->lock);
	for (const uint64_t rounds = worker->rounds; worker->busy && worker->rounds == rounds;)
		pthread_cond_wait(&worker->changed, &worker->lock);
	pthread_mutex_unlock(&worker->lock);
}

void worker_pause(struct hca *hca)
{
	struct worker *worker = hca->worker;

	pthread_mutex_lock(&worker->lock);
	worker->paused = true;
	while (worker->busy)
		pthread_cond_wait(&worker->changed, &worker->lock);
	pthread_mutex_unlock(&worker->lock);
}

void worker_resume(struct hca *hca)
{
	set_flag(hca->worker, &hca->worker->paused, false);
}

static void release(struct hca *hca)
{
	struct worker *worker = hca->worker;

	list_for_each(job, &worker->jobs, struct job, link)
		drop_job(worker, job);
	pthread_cond_destroy(&worker->changed);
	pthread_mutex_destroy(&worker->lock);
	heap_free(worker);
	hca->worker = NULL;
}

int worker_start(struct hca *hca)
{
	struct worker *worker = heap_alloc(sizeof(*worker));
	int error;

	if (!worker)
		return refuse(ENOMEM, "out of memory");
	pthread_mutex_init(&worker->lock, NULL);
	pthread_cond_init(&worker->changed, NULL);
	list_init(&worker->jobs);
	list_init(&worker->spare.link);
	hca->worker = worker;
	error = thread_start(&worker->thread, "bareverbs-work", run_worker, hca);
	if (error)
		release(hca);
	return error;
}

int worker_stop(struct hca *hca)
{
	set_flag(hca->worker, &hca->worker->stopping, true);
	pthread_join(hca->worker->thread, NULL);
	release(hca);
	return 0;
}
