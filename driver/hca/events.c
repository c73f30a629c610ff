/* SPDX-License-Identifier: MIT */
/*
 * Events from the card. One thread takes them all, so the queues share one MSI-X vector and leave
 * the others to programs. The thread also looks each health period, in case an interrupt is lost.
 */
#include "hca/events.h"

#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "hca/cancel.h"
#include "hca/eq_window.h"
#include "hca/health.h"
#include "hca/remote.h"
#include "hca/worker.h"
#include "util/fd.h"
#include "util/heap.h"
#include "util/log.h"
#include "util/thread.h"

#define COMP_VECTORS 4

/* For the events of ports and firmware pages. Those of queues come on top: see feed.c. */
#define ASYNC_ENTRIES 512

/*
 * A vector has EQs of several sizes, each four times the last. A CQ gets the smallest that could
 * take every CQ of the card, so none ever has more CQs than entries. The margin is for CQs that
 * other threads are making at the same time.
 */
#define COMP_SIZES 6
#define SMALLEST_COMP 1024
#define ROOMY_COMP 4096
#define COMP_MARGIN 512
#define COMP_QUEUES (COMP_VECTORS * COMP_SIZES)

/* What it means when a bus asks for its card back. */
#define UNBINDING "it is being unbound from vfio-pci, which waits until the program closes it"
#define OWNER_ENDED "its owner, `bareverbs share`, has ended"

#define EVENT(name) (UINT64_C(1) << PRM_EVENT_TYPE_##name)
#define LISTENER_EVENTS                                                                \
	(EVENT(PATH_MIG) | EVENT(COMM_EST) | EVENT(SQ_DRAINED) | EVENT(CQ_ERROR) |     \
	 EVENT(WQ_CATAS_ERROR) | EVENT(PATH_MIG_FAILED) | EVENT(PORT_CHANGE) |         \
	 EVENT(WQ_INVAL_REQ_ERROR) | EVENT(WQ_ACCESS_ERROR) | EVENT(SRQ_CATAS_ERROR) | \
	 EVENT(SRQ_LAST_WQE) | EVENT(SRQ_RQ_LIMIT) | EVENT(DCT_DRAINED) |              \
	 EVENT(DCT_KEY_VIOLATION))

struct events {
	pthread_t thread;
	atomic_bool stopping;
	unsigned int vector;
	int interrupt; /* on a remote card, it only wakes the thread */
	int notice; /* behind hca_events_fd() */

	pthread_mutex_t create_lock; /* held while a completion queue is made */
	atomic_bool out_of_queues; /* a remote card has no EQ left for this process */
	pthread_mutex_t lock; /* the event lock: guards all below, and calls of the listener */
	struct eq async, comp[COMP_QUEUES];
	bool death_told;
};

static bool exists(const struct eq *eq)
{
	return eq->ring.size || eq->relay;
}

static void queue_page_demand(struct hca *hca, const struct prm_eqe *eqe)
{
	const struct prm_eqe_page_req *request = prm_bytes(eqe, eqe, data);
	struct page_demand demand = {
		.function = prm_get(eqe_page_req, request, func_id),
		.embedded_cpu = prm_get(eqe_page_req, request, ec_function),
		.count = (int32_t)prm_get(eqe_page_req, request, num_pages),
	};

	if (demand.count)
		worker_queue(hca, &demand);
}

bool hca_reports_event(unsigned int type)
{
	return type < 64 && (LISTENER_EVENTS | EVENT(COMP)) >> type & 1;
}

static void dispatch(struct hca *hca, const struct prm_eqe *eqe)
{
	unsigned int type = prm_get(eqe, eqe, type);

	if (type == PRM_EVENT_TYPE_PAGE_REQUEST && !hca->remote)
		queue_page_demand(hca, eqe);
	else if (hca_reports_event(type))
		hca->listener->event(hca->listener, eqe);
}

/*
 * At most one lap, so that a card that never stops cannot keep the lock. True if it found any.
 * An interrupt disarms its queue, even if the event was taken before it came.
 */
static bool drain(struct hca *hca, struct eq *eq, bool interrupted)
{
	struct prm_eqe eqe;
	uint32_t count = 0;

	if (!exists(eq))
		return false;
	for (; count < eq->entries && eq_pop(eq, &eqe); count++)
		dispatch(hca, &eqe);
	if (count || interrupted)
		eq_arm(eq);
	return count;
}

/* Unlocks the event lock. True if there was more than completions. */
static bool deliver_and_unlock(struct hca *hca, bool interrupted)
{
	struct events *events = hca->events;
	bool news;

	for (unsigned int i = 0; i < COMP_QUEUES; i++)
		drain(hca, &events->comp[i], interrupted);
	news = drain(hca, &events->async, interrupted);
	if (health_died(hca) && !events->death_told) {
		events->death_told = true;
		hca->listener->fatal(hca->listener);
		eventfd_write(events->notice, 1);
	}
	pthread_mutex_unlock(&events->lock);
	return news;
}

static bool deliver(struct hca *hca, bool interrupted)
{
	pthread_mutex_lock(&hca->events->lock);
	return deliver_and_unlock(hca, interrupted);
}

/* The thread's work, for a bus that can call it without waking the thread. */
static bool handle_interrupt(void *argument)
{
	hold_cancellation();
	struct hca *hca = argument;

	if (pthread_mutex_trylock(&hca->events->lock))
		return false;
	if (deliver_and_unlock(hca, true))
		eventfd_write(hca->events->notice, 1);
	return true;
}

static void *run_events(void *argument)
{
	enum { INTERRUPT, ALARM, PCI_ERROR, UNBIND, SHARED_INTERRUPT, RELAY, NOTICE };
	struct hca *hca = argument;
	struct events *events = hca->events;
	const struct hca_remote *remote = hca->remote;
	struct pollfd fds[] = {
		[INTERRUPT] = { .fd = events->interrupt, .events = POLLIN },
		[ALARM] = { .fd = health_alarm_fd(hca), .events = POLLIN },
		[PCI_ERROR] = { .fd = hca->bus->error_fd, .events = POLLIN },
		[UNBIND] = { .fd = hca->bus->request_fd, .events = POLLIN },
		[SHARED_INTERRUPT] = { .fd = remote ? remote->interrupt : -1, .events = POLLIN },
		[RELAY] = { .fd = remote ? remote->events : -1, .events = POLLIN },
		[NOTICE] = { .fd = remote ? remote->notices : -1, .events = POLLIN },
	};
	uint64_t next_check = clock_now() + HEALTH_PERIOD;
	eventfd_t count;

	while (!atomic_load(&events->stopping)) {
		poll(fds, ARRAY_SIZE(fds), HEALTH_PERIOD / NS_PER_MS);
		if (fds[INTERRUPT].revents)
			eventfd_read(events->interrupt, &count);
		if (fds[SHARED_INTERRUPT].revents)
			epoll_wait(fds[SHARED_INTERRUPT].fd, &(struct epoll_event){ 0 }, 1, 0);
		if (fds[PCI_ERROR].revents)
			health_fail(hca, "the kernel reports an uncorrectable PCI error");
		if (fds[UNBIND].revents)
			health_fail(hca, "%s", hca->bus->owner[0] ? OWNER_ENDED : UNBINDING);
		if (fds[NOTICE].revents || clock_now() >= next_check) {
			health_check(hca);
			next_check = clock_now() + HEALTH_PERIOD;
		}
		if (hca_dead(hca))
			break;
		if (deliver(hca, fds[INTERRUPT].revents || fds[SHARED_INTERRUPT].revents))
			eventfd_write(events->notice, 1);
	}
	deliver(hca, false);
	return NULL;
}

void hca_flush_events(struct hca *hca)
{
	hold_cancellation();

	if (!bus_inherited(hca->bus))
		deliver(hca, false);
}

void hca_replace_listener(struct hca *hca, struct hca_listener *listener,
			  struct hca_listener **previous)
{
	pthread_mutex_lock(&hca->events->lock);
	*previous = hca->listener;
	hca->listener = listener;
	pthread_mutex_unlock(&hca->events->lock);
}

int hca_events_fd(struct hca *hca)
{
	return hca->events->notice;
}

static int process_events(struct hca *hca)
{
	hold_cancellation();

	health_check(hca);
	deliver(hca, false);
	return hca_dead(hca) ? health_refuse(hca) : 0;
}

int hca_process_events(struct hca *hca)
{
	eventfd_t count;

	if (bus_inherited(hca->bus))
		return health_refuse(hca);

	/* Programs cancel the thread that loops on this, and here it holds nothing. */
	pthread_testcancel();
	eventfd_read(hca->events->notice, &count);
	return process_events(hca);
}

unsigned int hca_comp_vectors(const struct hca *hca)
{
	return COMP_VECTORS;
}

static int comp_eqn(struct hca *hca, unsigned int vector, uint32_t least, uint32_t *eqn)
{
	hold_cancellation();
	struct events *events = hca->events;
	uint32_t entries = SMALLEST_COMP, cqs;
	struct eq eq, *slot;
	int error = 0;

	if (vector >= COMP_VECTORS)
		return refuse(EINVAL, "completion vector %u is not below %d", vector, COMP_VECTORS);
	if (hca_dead(hca))
		return health_refuse(hca);

	cqs = feed_count(&hca->feed, FEED_COMPLETIONS);
	for (slot = &events->comp[vector]; max_u64(cqs + COMP_MARGIN, least) > entries;
	     entries *= 4) {
		if (entries == SMALLEST_COMP << 2 * (COMP_SIZES - 1))
			return refuse(ENOMEM, "a card takes %u CQs at most", cqs);
		slot += COMP_VECTORS;
	}

	/* The command may need pages, whose demand comes under the event lock. */
	pthread_mutex_lock(&events->create_lock);
	eq = (struct eq){ .number = slot->number };
	if (!exists(slot))
		error = events->out_of_queues ? -EAGAIN
					      : eq_create(hca, &eq, events->vector,
							  entries - PRM_NUM_SPARE_EQE, 0);
	if (exists(&eq)) {
		pthread_mutex_lock(&events->lock);
		*slot = eq;
		pthread_mutex_unlock(&events->lock);
	}
	pthread_mutex_unlock(&events->create_lock);
	if (error == -EAGAIN && hca->remote) {
		events->out_of_queues = true;
		return hca->remote->ops->comp_eqn(hca->remote, vector, eqn);
	}
	if (!error)
		*eqn = eq.number;
	return error;
}

int hca_comp_eqn(struct hca *hca, unsigned int vector, uint32_t *eqn)
{
	return comp_eqn(hca, vector, 0, eqn);
}

int hca_roomy_comp_eqn(struct hca *hca, unsigned int vector, uint32_t *eqn)
{
	return comp_eqn(hca, vector, ROOMY_COMP, eqn);
}

static int release(struct hca *hca)
{
	struct events *events = hca->events;
	int error = 0;

	for (unsigned int i = 0; i < COMP_QUEUES && !error; i++)
		if (exists(&events->comp[i]))
			error = eq_destroy(&events->comp[i]);
	feed_attach(&hca->feed, FEED_ASYNC, NULL);
	if (!error && exists(&events->async))
		error = eq_destroy(&events->async);
	else if (events->async.window)
		eq_window_destroy(&events->async, true);
	if (events->notice >= 0)
		fd_close(events->notice);
	if (hca->remote)
		fd_close(events->interrupt);
	pthread_mutex_destroy(&events->lock);
	pthread_mutex_destroy(&events->create_lock);
	heap_free(events);
	hca->events = NULL;
	return error;
}

static int create_async(struct hca *hca, struct events *events)
{
	return hca_vector_alloc(hca, &events->vector, &events->interrupt)
		       ?: eq_create(hca, &events->async, events->vector, ASYNC_ENTRIES,
				    LISTENER_EVENTS | EVENT(PAGE_REQUEST));
}

static int relay_async(struct hca *hca, struct events *events)
{
	events->vector = hca->remote->vector;
	events->interrupt = fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (events->interrupt < 0)
		return refuse(errno, "cannot make an eventfd: %s", strerror(errno));
	eq_create_relayed(hca, &events->async, &hca->remote->events);
	return 0;
}

static int set_up(struct hca *hca, struct events *events)
{
	int error;

	events->interrupt = -1;
	events->notice = fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (events->notice < 0)
		return refuse(errno, "cannot make an eventfd: %s", strerror(errno));
	error = hca->remote ? relay_async(hca, events) : create_async(hca, events);
	error = error ?: feed_attach(&hca->feed, FEED_ASYNC, &events->async);
	error = error ?: thread_start(&events->thread, "bareverbs-event", run_events, hca);
	if (!error && !hca->remote)
		bus_set_handler(hca->bus, events->vector, handle_interrupt, hca);
	return error;
}

int events_start(struct hca *hca)
{
	struct events *events = heap_alloc(sizeof(*events));
	int error;

	if (!events)
		return refuse(ENOMEM, "out of memory");
	pthread_mutex_init(&events->lock, NULL);
	pthread_mutex_init(&events->create_lock, NULL);
	pthread_mutex_init(&hca->feed.lock, NULL);
	hca->events = events;
	error = set_up(hca, events);
	if (error && release(hca))
		health_fail(hca, "%s", log_reason());
	return error;
}

int events_stop(struct hca *hca)
{
	struct events *events = hca->events;

	bus_set_handler(hca->bus, events->vector, NULL, NULL);
	atomic_store(&events->stopping, true);
	eventfd_write(events->interrupt, 1);
	pthread_join(events->thread, NULL);
	return release(hca);
}

void events_abandon(struct hca *hca)
{
	fd_close(hca->events->notice);
	hca->events->notice = -1;
	if (hca->remote)
		fd_close(hca->events->interrupt);
}
