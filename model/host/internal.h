/* SPDX-License-Identifier: MIT */
/* What the files of the host share. */
#ifndef MODEL_HOST_INTERNAL_H
#define MODEL_HOST_INTERNAL_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "model/host/host.h"
#include "model/host/iommu.h"
#include "model/host/stats.h"
#include "model/wire/wire.h"
#include "prm/prm.h"
#include "util/barrier.h"
#include "util/guard.h"
#include "util/list.h"
#include "util/thread.h"

#define LONGEST_LOCK_PAUSE 256 /* in cpu_relax(), which takes about 20 ns */

/* See host_set_handler(). */
struct host_handler {
	unsigned int vector;
	bool (*function)(void *argument);
	void *argument;
	bool allowed, due; /* in this round of work, and after it */
	unsigned int calls; /* that have not returned */
};

/* How many chances to linger are passed over after a wait in vain, and how many of them remain. */
struct host_backoff {
	unsigned int length, left;
};

struct host {
	/*
	 * Guards all below that changes, with the model and the wire. Its holder never calls
	 * malloc or free, and passes no cancellation point.
	 */
	pthread_mutex_t lock;
	atomic_uint waiters; /* those who come back for the lock in a loop give way to these */

	struct model *model;
	struct wire *wire;
	struct identity *identity;
	bool on_fabric;
	bool checking, beside_driver; /* under --check; which our driver does too, across VFIO */
	struct capture *capture; /* NULL for none */
	struct model_route reserved_route; /* of the packet being sent, for the capture */
	void *reserved_packet;
	uint64_t now; /* as of this round of work */
	uint64_t due; /* when the model next has work */
	bool congested; /* the wire has turned a packet away, or holds one back */
	bool reporting; /* another process follows the counters: see host_report() */
	size_t shadowed; /* bytes of the BAR */
	bool shadow_changed; /* the thread takes that for work, and so scans at its fastest */

	/* What the program and the background thread know of each other. */
	_Atomic uint64_t polled_at; /* also written by those who find the lock taken */
	uint64_t wake_time; /* when the thread will wake by itself; 0 if it is awake */
	bool on_standby; /* it takes the program to be polling, and will check again soon */
	bool stopping;
	atomic_uint uncounted_polls; /* how many more do not show that the program polls */
	unsigned int doorbells; /* in quick succession, since the last poll */
	unsigned int untimed_polls; /* how many more may go without the clock if they are idle */

	/* When the program's thread lingers: see linger.c. */
	unsigned int arms_before_sleep; /* not 0 if its latest event came while it did */
	bool events_are_prompt;
	unsigned int expected_writes; /* how many more polls may wait for one */
	unsigned int slow_writes; /* that they have waited for, in a row */
	uint64_t writes_at_post; /* model_writes_taken() at the latest doorbell */
	struct host_backoff event_backoff, write_backoff;

	struct iommu iommu;
	int eventfds[MODEL_VECTORS];
	bool local_driver;
	struct host_handler handler;

	char name[16];
	struct model_config config;
	struct model_ops model_ops;
	pthread_t thread;
	int stats_fd, keeper_fd;
	struct stats_record *record; /* shared with the keeper; NULL without one */
	bool awaits_traffic; /* for the run's tally */
	pid_t pid;
	struct list link; /* among the hosts of the process, under their own lock */
};

/*
 * Most turns are shorter than the two system calls that a sleep on the lock costs. The pauses grow,
 * since each change of holder moves the model's state to another core's cache.
 */
static inline void host_take_lock(struct host *host)
{
	for (int pause = 1; pause <= LONGEST_LOCK_PAUSE; pause *= 2) {
		if (!pthread_mutex_trylock(&host->lock))
			return;
		for (int i = 0; i < pause; i++)
			cpu_relax();
	}
	pthread_mutex_lock(&host->lock);
}

/* For a caller that does not run the model. */
static inline void host_lock_plainly(struct host *host)
{
	if (likely(!pthread_mutex_trylock(&host->lock)))
		return;
	atomic_fetch_add_explicit(&host->waiters, 1, memory_order_relaxed);
	host_take_lock(host);
	atomic_fetch_sub_explicit(&host->waiters, 1, memory_order_relaxed);
}

static inline void host_lock(struct host *host)
{
	guard_enter();
	host_lock_plainly(host);
}

/* For a caller that comes back for the lock in a loop. */
static inline void host_lock_after_others(struct host *host)
{
	while (atomic_load_explicit(&host->waiters, memory_order_relaxed))
		thread_give_way();
	host_take_lock(host);
}

static inline void host_unlock(struct host *host)
{
	pthread_mutex_unlock(&host->lock);
}

/* progress.c. The first, under the lock, runs the model and leaves the rest to the thread. */
void host_advance(struct host *host);
void host_advance_after_doorbell(struct host *host); /* the same, after a send doorbell */
void host_drain(struct host *host, uint64_t deadline); /* until it has nothing left to send */
int host_start_thread(struct host *host);
void host_stop_thread(struct host *host);

/* One round of everything. Gives the number of packets received, or 1 for any other work. */
unsigned int host_work(struct host *host);

/* The halves of host_poll(): under the lock, with @work for the round; and after it. */
bool host_poll_locked(struct host *host, unsigned int (*work)(struct host *host));
bool host_yield_if_idle(bool worked); /* true if it did */

/* The program may be about to sleep, so the thread must listen for packets. */
void host_expect_sleep(struct host *host);

/* interrupts.c. The second is host_work() for a caller that holds none of the driver's locks. */
void host_interrupt(void *opaque, unsigned int vector);
unsigned int host_work_and_handle(struct host *host); /* it may let go of the lock meanwhile */

/* linger.c. There is a sign that the program watches memory for writes after it polls. */
void host_expect_writes(struct host *host);

/* Follows a write to the BAR, which may show how the program is going to wait. */
static inline void host_note_write(struct host *host, uint64_t offset)
{
	if (unlikely(host->expected_writes))
		host->writes_at_post = model_writes_taken(host->model);
	if (likely(offset % PRM_ADAPTER_PAGE_SIZE != prm_offset(uar, cq_arm)))
		return;
	if (host->arms_before_sleep)
		host->arms_before_sleep--;
	else
		host_expect_sleep(host);
}

/* For a poll that has made a completion. It lets go of the lock meanwhile. */
void host_linger_for_write(struct host *host);

/* pins.c. Without the lock, before the first mapping that must keep its pages. */
int host_start_pinning(struct host *host);

/* observer.c. The last two are for a host that is checking, and take its lock. */
int host_start_check(struct host *host, const struct host_settings *settings);
void host_checked_write(struct host *host, uint64_t offset, const void *data, size_t length);
void host_checked_poll(struct host *host);

/* addresses.c. Gives the model the operations that concern addresses. */
void host_connect_addresses(struct host *host);

/* panel.c. As in struct wire. */
void host_attend(void *opaque, struct panel *panel);

/* host.c */
wire_sink host_deliver;

/* stats.c. @path may be NULL. */
int host_open_stats(struct host *host, const char *path);

/* Under the lock, after each round of work, if the host is reporting. */
void host_report(struct host *host);

/* Also in the child of a fork. */
void host_close_stats(struct host *host);

/* Between these two, the host's counters are written if the process exits. */
void host_enrol(struct host *host);
void host_retire(struct host *host);

#endif
