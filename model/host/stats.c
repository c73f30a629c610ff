/* SPDX-License-Identifier: MIT */
/* What a host does at close or at exit: it writes its counters, and disconnects its wire. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "model/host/internal.h"
#include "model/wire/sys.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/thread.h"

#define EXIT_PATIENCE (100 * NS_PER_MS)

static pthread_mutex_t hosts_lock = PTHREAD_MUTEX_INITIALIZER; /* taken before a host's */
static struct list hosts = LIST_INITIALIZER(hosts);

#define COUNTER_FORMAT(name) ", \"" #name "\": %" PRIu64
#define MODEL_VALUE(name) , model->name
#define WIRE_VALUE(name) , wire->name

/* One write to a file in append mode, so that the lines of several processes do not mix. */
static void write_stats(struct host *host)
{
	const struct model_counters *model = model_counters(host->model);
	const struct wire_counters *wire = &host->wire->counters;
	char line[4096];
	int length;

	if (host->stats_fd < 0)
		return;
	length = snprintf(line, sizeof(line),
			  "{\"pid\": %d, \"link\": \"%s\", \"lid\": %u" MODEL_COUNTERS(
				  COUNTER_FORMAT) WIRE_COUNTERS(COUNTER_FORMAT) "}\n",
			  host->pid, host->config.link == MODEL_LINK_IB ? "ib" : "roce",
			  host->config.lid MODEL_COUNTERS(MODEL_VALUE) WIRE_COUNTERS(WIRE_VALUE));
	if (sys_write(host->stats_fd, line, (size_t)length) != length)
		log_line("model: cannot write to the file of BAREVERBS_STATS");
	sys_close(host->stats_fd);
	host->stats_fd = -1;
}

static void lock_hosts(void)
{
	pthread_mutex_lock(&hosts_lock);
}

static void unlock_hosts(void)
{
	pthread_mutex_unlock(&hosts_lock);
}

void host_enrol(struct host *host)
{
	host->pid = getpid();
	lock_hosts();
	list_append(&hosts, &host->link);
	unlock_hosts();
}

void host_retire(struct host *host)
{
	lock_hosts();
	list_remove(&host->link);
	unlock_hosts();
	write_stats(host);
}

__attribute__((constructor)) static void survive_fork(void)
{
	pthread_atfork(lock_hosts, unlock_hosts, unlock_hosts);
}

/* A signal handler may call exit() in the very thread that holds the lock. */
static bool lock_at_exit(pthread_mutex_t *lock)
{
	const uint64_t deadline = clock_now() + EXIT_PATIENCE;

	while (pthread_mutex_trylock(lock)) {
		if (clock_now() > deadline)
			return false;
		thread_give_way();
	}
	return true;
}

/* The card goes on working, for other threads may still use it. */
static void wind_up(int status, void *unused)
{
	if (!lock_at_exit(&hosts_lock))
		return;
	list_for_each(host, &hosts, struct host, link) {
		bool locked;

		if (host->pid != getpid())
			continue;
		atomic_fetch_add(&host->waiters, 1);
		locked = lock_at_exit(&host->lock);
		atomic_fetch_sub(&host->waiters, 1);
		if (locked)
			host_drain(host, clock_now() + EXIT_PATIENCE);
		write_stats(host);
		if (host->wire->ops->unplug)
			host->wire->ops->unplug(host->wire);
		if (locked)
			host_unlock(host);
	}
	unlock_hosts();
}

/* A handler that is added while the destructors run comes after the last of them. */
__attribute__((destructor)) static void wind_up_last(void)
{
	if (on_exit(wind_up, NULL))
		wind_up(0, NULL);
}
