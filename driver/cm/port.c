/* SPDX-License-Identifier: MIT */
/* Opening a port, its thread, and the three ways in which it ends: death, exit and fork. */
#include "cm/port.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "cm/connection.h"
#include "cm/id.h"
#include "cm/query.h"
#include "hca/cancel.h"
#include "util/fd.h"
#include "util/heap.h"
#include "util/thread.h"
#include "verbs/qp.h"

/* Timers run between batches of messages, so that a flood cannot starve them. */
#define RECEIVE_BATCH GSI_RECEIVES

/* A signal handler may call exit() in the very thread that holds the lock. */
#define EXIT_PATIENCE NS_PER_S

pthread_mutex_t cm_lock = PTHREAD_MUTEX_INITIALIZER;

static struct card {
	struct device *device;
	__be64 listed_guid;
	struct cm_port *port;
} cards[BUS_MAX_CARDS];
static unsigned int card_count;
static bool owns_shared_card;
static pthread_cond_t port_closed = PTHREAD_COND_INITIALIZER;

static struct card *card_of(const struct device *device)
{
	for (unsigned int i = 0; i < card_count; i++)
		if (cards[i].device == device)
			return &cards[i];
	return NULL;
}

int cm_cards_learn(void)
{
	static struct device *devices[BUS_MAX_CARDS]; /* too large for a small stack */
	const int count = card_count ? 0 : device_list(0, devices);

	for (int i = 0; i < count; i++)
		cards[card_count++] = (struct card){ devices[i], devices[i]->guid, NULL };
	return count < 0 ? count : 0;
}

unsigned int cm_card_count(void)
{
	return card_count;
}

struct device *cm_card_device(unsigned int index)
{
	return cards[index].device;
}

void cm_cards_own(struct device *device)
{
	cards[0] = (struct card){ device, device->guid, NULL };
	card_count = 1;
	owns_shared_card = true;
}

__be64 cm_port_listed_guid(const struct cm_port *port)
{
	return card_of(port->device)->listed_guid ?: htobe64(port->self.guid);
}

static void set_alarm(struct cm_port *port, uint64_t when)
{
	/* A time of 0 would disarm it. */
	const struct itimerspec setting = { .it_value = clock_timespec(
						    when == TIME_NEVER ? 0 : max_u64(when, 1)) };

	port->alarm = when;
	timerfd_settime(port->alarm_fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

void cm_port_wake(struct cm_port *port, uint64_t when)
{
	if (when < port->alarm)
		set_alarm(port, when);
}

static void port_free(struct cm_port *port)
{
	if (port->directory)
		port->directory->leave(port->bus);
	if (port->context)
		context_close(port->context);
	fd_close(port->alarm_fd);
	pthread_cond_destroy(&port->resolved);
	heap_free(port->neighbors);
	heap_free(port);
}

/* Without the lock. False if more may be waiting. */
static bool receive_messages(struct cm_port *port)
{
	for (unsigned int count = 0; count < RECEIVE_BATCH; count++) {
		struct gsi_route sender;
		struct mad mad;
		const int found = gsi_receive(&port->gsi, &mad, &sender.address);

		if (!found)
			return true;
		if (found < 0 || (mad.header.class != CM_CLASS && mad.header.class != SA_CLASS) ||
		    gsi_resolve(&port->gsi, &sender))
			continue;
		pthread_mutex_lock(&cm_lock);
		if (mad.header.class == CM_CLASS)
			cm_receive(port, &mad, &sender);
		else
			cm_query_receive(port, &mad, &sender);
		pthread_mutex_unlock(&cm_lock);
	}
	return false;
}

static bool port_changed(struct cm_port *port)
{
	struct event event;
	bool changed = false;

	while (!event_queue_get(port->context->adapter, &port->context->async, &event)) {
		if (!event.element)
			changed = true;
		else if (event.type == IBV_EVENT_CQ_ERR)
			events_acknowledge(event_acks_of((struct ibv_cq *)event.element,
							 async_events_completed),
					   1);
		else
			events_acknowledge(event_acks_of(&port->gsi.qp->ibv, events_completed), 1);
	}
	return changed;
}

static void *resolve(void *argument)
{
	struct cm_port *port = argument;

	pthread_mutex_lock(&cm_lock);
	cm_routes_resolve(port);
	port->resolving = false;
	pthread_cond_signal(&port->resolved);
	pthread_mutex_unlock(&cm_lock);
	return NULL;
}

/* Each address that nobody has takes seconds, and the port's other connections must not wait. */
static void start_resolving(struct cm_port *port)
{
	pthread_t thread;

	if (port->resolving || list_empty(&port->unresolved))
		return;
	port->resolving = !thread_start(&thread, "bareverbs-arp", resolve, port);
	if (port->resolving)
		pthread_detach(thread);
	else
		cm_routes_resolve(port);
}

/* Returns an error once the port is of no more use. */
static int do_due_work(struct cm_port *port, bool has_events)
{
	const uint64_t now = clock_now();
	uint64_t due;

	if (has_events && port_changed(port))
		cm_port_describe(port);
	if (port->closing || hca_dead(port->context->hca))
		return -EIO;

	/* An oversized datagram is enough to stop a QP. */
	if (port->gsi.failed && gsi_restart(&port->gsi)) {
		log_line("%s takes no more connections: %s", port->device->ibv.name, log_reason());
		return -EIO;
	}
	start_resolving(port);
	cm_peers_probe(port, now);
	cm_exchanges_run(port, now);
	due = min_u64(cm_exchanges_due(port), port->peers.root ? port->next_probe : TIME_NEVER);
	if (port->alarm <= now || due < port->alarm)
		set_alarm(port, due);
	return 0;
}

static void *serve(void *argument)
{
	struct cm_port *port = argument;
	struct pollfd waits[] = {
		{ .fd = port->context->async.fd, .events = POLLIN },
		{ .fd = gsi_descriptor(&port->gsi), .events = POLLIN },
		{ .fd = port->alarm_fd, .events = POLLIN },
	};

	for (;;) {
		bool idle;

		idle = receive_messages(port) && !port->gsi.failed;
		pthread_mutex_lock(&cm_lock);
		if (do_due_work(port, waits[0].revents))
			break;
		pthread_mutex_unlock(&cm_lock);
		if (idle)
			gsi_arm(&port->gsi);
		poll(waits, ARRAY_SIZE(waits), idle ? -1 : 0);

		/* The program has closed our descriptors, by a call that no hook sees. */
		if ((waits[0].revents | waits[1].revents | waits[2].revents) & POLLNVAL) {
			pthread_mutex_lock(&cm_lock);
			break;
		}
	}

	while (port->resolving)
		pthread_cond_wait(&port->resolved, &cm_lock);

	/* The context is closed before anybody hears, so that the card can be opened again. */
	card_of(port->device)->port = NULL;
	cm_ids_remove(port);
	cm_groups_discard(port);
	cm_connections_discard(port);
	port_free(port);
	pthread_cond_broadcast(&port_closed);
	pthread_mutex_unlock(&cm_lock);
	return NULL;
}

static int join_directory(struct cm_port *port)
{
	const struct bus_directory_ops *directory = port->bus->ops->directory;
	const int error = directory ? directory->join(port->bus) : -EOPNOTSUPP;

	if (!error)
		port->directory = directory;
	return error == -EOPNOTSUPP ? 0 : error;
}

static int port_start(struct cm_port *port)
{
	pthread_t thread;
	int error;

	port->alarm = TIME_NEVER;
	port->alarm_fd = fd_keep(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
	if (port->alarm_fd < 0) {
		error = errno;
		return refuse(error, "cannot make a timerfd: %s", strerror(error));
	}
	error = context_open(port->device, &port->context);
	if (error)
		return error;
	port->bus = port->context->hca->bus;
	if (port->bus->owner[0] && !owns_shared_card)
		return refuse(ENODEV, "it has been shared since the channel got its ids; "
				      "destroy those, or make another channel");
	fcntl(port->context->async.fd, F_SETFL, O_NONBLOCK);
	error = cm_port_describe(port) ?: cm_port_read_addresses(port);
	if (!error)
		error = gsi_open(&port->gsi, port->context) ?: join_directory(port);
	if (!error)
		error = thread_start(&thread, "bareverbs-cm", serve, port);
	if (!error)
		pthread_detach(thread);
	return error;
}

static int port_open(struct card *card)
{
	struct cm_port *port = heap_alloc(sizeof(*port));
	int error;

	if (!port)
		return out_of_memory();
	port->device = card->device;
	list_init(&port->deferred);
	list_init(&port->orphans);
	list_init(&port->unresolved);
	pthread_cond_init(&port->resolved, NULL);

	/* A peer must not take our connections for those of the card's last process. */
	port->rng.state = clock_now();
	if (getrandom(&port->salt, sizeof(port->salt), GRND_NONBLOCK) > 0)
		port->rng.state ^= index_key(port->salt, 0, 0);
	port->last_id = rng_next(&port->rng);

	error = port_start(port);
	if (error) {
		log_line("cannot make connections on %s: %s", card->device->ibv.name, log_reason());
		port_free(port);
		return error;
	}
	card->port = port;
	return 0;
}

int cm_port_get(unsigned int index, struct cm_port **port)
{
	const int error = cards[index].port ? 0 : port_open(&cards[index]);

	*port = cards[index].port;
	return error;
}

static void tell_peers(struct cm_port *port)
{
	cm_groups_leave_all(port);
	cm_connections_end_all(port);
	cm_exchanges_flush(port);
}

void cm_ports_close(void)
{
	for (struct card *card = cards; card < cards + card_count; card++) {
		struct cm_port *port = card->port;

		if (!port)
			continue;
		tell_peers(port);
		port->closing = true;
		cm_port_wake(port, 0);
		while (card->port)
			pthread_cond_wait(&port_closed, &cm_lock);
	}
}

/* Peers hear of an exit as they would from Linux, which ends the connections of a closed file. */
static void say_goodbye(int status, void *unused)
{
	struct timespec deadline;
	hold_cancellation();

	/* A program's ThreadSanitizer may not know pthread_mutex_clocklock(), and would complain.
	 */
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline = clock_timespec(deadline.tv_sec * NS_PER_S + deadline.tv_nsec + EXIT_PATIENCE);
	if (pthread_mutex_timedlock(&cm_lock, &deadline))
		return;
	for (unsigned int i = 0; i < card_count; i++) {
		struct cm_port *port = cards[i].port;

		if (!port)
			continue;
		tell_peers(port);
		if (port->directory)
			port->directory->leave(port->bus);
		port->directory = NULL;
	}
	pthread_mutex_unlock(&cm_lock);
}

/*
 * Other libraries may still use their connections in their destructors. A handler that the last of
 * our destructors adds comes after all those, and before any that a modelled card has added.
 */
__attribute__((destructor(101))) static void say_goodbye_last(void)
{
	if (card_count && on_exit(say_goodbye, NULL))
		say_goodbye(0, NULL);
}

/* The child has no thread and no card. It forgets the rest, which may have been half changed. */
static void forget_in_child(void)
{
	pthread_mutex_init(&cm_lock, NULL);
	for (unsigned int i = 0; i < card_count; i++)
		cards[i].port = NULL;
	cm_ids_forget();
	cm_bindings_forget();
}

__attribute__((constructor)) static void survive_fork(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}
