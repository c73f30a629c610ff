/* SPDX-License-Identifier: MIT */
/*
 * Finds whether a real card has carried a packet, from its vport's counters. Completions would not
 * do: the target of a write has none, and a program that drives its own queues shows us none. A
 * thread reads the counters until they move, so the data path is as in any other run.
 */
#include "verbs/traffic.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "hca/cancel.h"
#include "hca/untraced.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/list.h"
#include "util/log.h"
#include "util/tally.h"
#include "util/thread.h"

/* A process that is killed this soon after its first packet goes uncounted. */
#define PERIOD (5 * NS_PER_MS)

#define EXIT_PATIENCE NS_PER_S

struct reading {
	uint64_t packets, frames;
};

struct watch {
	struct list link;
	struct hca *hca;
	struct reading first; /* the card may be shared, or keep its counters over a reset */
	bool counts_frames;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the watches, over commands */
static struct list watches = LIST_INITIALIZER(watches);
static _Atomic pid_t watching_process; /* 0 while there is no thread */
static atomic_uint rounds; /* in which the thread has looked at every card */

/* The "ib" counters have RoCE too: Linux's mlx5e shows them as rx_vport_rdma_unicast_packets. */
static int read_counters(struct hca *hca, struct reading *reading)
{
	struct prm_query_vport_counter_in in = { 0 };
	struct prm_query_vport_counter_out out = { 0 };
	int error;

#define GET(counter) \
	prm_get64(traffic_counter, prm_child(query_vport_counter_out, &out, counter), packets)
#define BOTH_WAYS(kind) (GET(transmitted_##kind) + GET(received_##kind))

	hca_untraced = true;
	error = hca_run(hca, QUERY_VPORT_COUNTER, &in, &out);
	hca_untraced = false;
	reading->packets = BOTH_WAYS(ib_unicast) + BOTH_WAYS(ib_multicast);
	reading->frames = BOTH_WAYS(eth_unicast);
	return error;
}

static bool is_awaited(void)
{
	return tally_awaits(TALLY_BUSY_REAL_CARDS);
}

static void look(const struct watch *watch)
{
	struct reading now;

	if (!is_awaited() || hca_dead(watch->hca) || read_counters(watch->hca, &now))
		return;
	if (now.packets > watch->first.packets ||
	    (watch->counts_frames && now.frames > watch->first.frames))
		tally_add(TALLY_BUSY_REAL_CARDS);
}

/* It is no cancellation point. */
static void pause_for(uint64_t time)
{
	const struct timespec pause = clock_timespec(time);

	syscall(SYS_nanosleep, &pause, NULL);
}

static void *keep_looking(void *unused)
{
	for (bool more = true; more;) {
		pause_for(PERIOD);
		pthread_mutex_lock(&lock);
		list_for_each(watch, &watches, struct watch, link)
			look(watch);
		rounds++;
		more = !list_empty(&watches) && is_awaited();
		if (!more)
			watching_process = 0;
		pthread_mutex_unlock(&lock);
	}
	return NULL;
}

/*
 * The caller may be a signal handler, so the thread does the looking. The round that it is in may
 * have begun before the last packet.
 */
__attribute__((destructor)) static void await_last_look(void)
{
	const unsigned int before = rounds;
	uint64_t deadline;

	if (!watching_process)
		return;
	deadline = clock_now() + EXIT_PATIENCE;
	while (watching_process == getpid() && rounds - before < 2 && clock_now() < deadline)
		pause_for(NS_PER_MS);
}

/* The cards stay the parent's. */
static void forget_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	list_init(&watches);
	watching_process = 0;
}

static void prepare_process(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
	tally_last_look = await_last_look;
}

static int start_thread(void)
{
	pthread_t thread;
	const int error = thread_start(&thread, "bareverbs-count", keep_looking, NULL);

	if (error)
		return error;
	pthread_detach(thread);
	watching_process = getpid();
	return 0;
}

static struct watch *find(const struct hca *hca)
{
	list_for_each(watch, &watches, struct watch, link)
		if (watch->hca == hca)
			return watch;
	return NULL;
}

static int add(struct hca *hca)
{
	struct reading first;
	struct watch *watch;
	int error = hca_cap(hca, vport_counters) ? read_counters(hca, &first)
						 : refuse(EOPNOTSUPP, "it has no vport counters");

	if (error)
		return error;
	watch = heap_alloc(sizeof(*watch));
	if (!watch)
		return refuse(ENOMEM, "out of memory");
	*watch = (struct watch){ .hca = hca, .first = first };
	list_append(&watches, &watch->link);
	return watching_process ? 0 : start_thread();
}

/* A card on the embedded bus counts for itself. */
void traffic_watch(struct hca *hca)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	hold_cancellation();

	if (hca->card.ops == &bus_embedded || !is_awaited())
		return;
	pthread_once(&once, prepare_process);
	pthread_mutex_lock(&lock);
	if (!find(hca) && add(hca))
		log_line("--require-traffic cannot watch %s: %s", hca->card.name, log_reason());
	pthread_mutex_unlock(&lock);
}

void traffic_watch_frames(struct hca *hca)
{
	struct reading now;
	struct watch *watch;

	if (!watching_process)
		return;
	pthread_mutex_lock(&lock);
	watch = find(hca);
	if (watch && !watch->counts_frames && !read_counters(hca, &now)) {
		watch->first.frames = now.frames;
		watch->counts_frames = true;
	}
	pthread_mutex_unlock(&lock);
}

void traffic_unwatch(struct hca *hca)
{
	struct watch *watch;

	pthread_mutex_lock(&lock);
	watch = find(hca);
	if (watch) {
		look(watch);
		list_remove(&watch->link);
		heap_free(watch);
	}
	pthread_mutex_unlock(&lock);
}
