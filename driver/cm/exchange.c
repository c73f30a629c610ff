/* SPDX-License-Identifier: MIT */
/* When messages are sent, and sent again. */
#include "cm/exchange.h"

/*
 * Linux repeats a message every 4.3 s. Starting sooner costs a slow peer a few duplicates, which
 * the protocol provides for, and makes a lost packet cheap.
 */
#define FIRST_INTERVAL (64 * NS_PER_MS)
#define ACKNOWLEDGED_INTERVAL (1024 * NS_PER_MS)
#define LONGEST_INTERVAL (4096 * NS_PER_MS)

/*
 * Datagrams have no flow control, so a burst of requests would overrun the peer's QP1, which on
 * Linux has 512 buffers. Only so many are under way that are neither answered nor overdue.
 */
#define WINDOW 128

void cm_exchange_init(struct cm_exchange *exchange, struct cm_port *port,
		      const struct gsi_route *route, void (*expire)(struct cm_exchange *exchange))
{
	exchange->port = port;
	exchange->route = route;
	exchange->expire = expire;
	list_init(&exchange->deferred);
}

void cm_exchange_send(struct cm_exchange *exchange)
{
	gsi_send(&exchange->port->gsi, exchange->route, &exchange->mad);
}

static void schedule(struct cm_exchange *exchange, uint64_t when)
{
	when = min_u64(when, exchange->deadline);
	index_add(&exchange->port->timers, &exchange->timer, when);
	cm_port_wake(exchange->port, when);
}

static void send_first(struct cm_exchange *exchange)
{
	list_remove(&exchange->deferred);
	exchange->unanswered = true;
	exchange->port->unanswered++;
	cm_exchange_send(exchange);
	schedule(exchange, clock_now() + exchange->interval);
}

static void leave_window(struct cm_exchange *exchange)
{
	struct cm_port *port = exchange->port;

	list_remove(&exchange->deferred);
	if (!exchange->unanswered)
		return;
	exchange->unanswered = false;
	port->unanswered--;
	if (!list_empty(&port->deferred))
		send_first(list_first(&port->deferred, struct cm_exchange, deferred));
}

void cm_exchange_stop(struct cm_exchange *exchange)
{
	index_remove(&exchange->port->timers, &exchange->timer);
	exchange->interval = 0;
	leave_window(exchange);
}

void cm_exchange_request(struct cm_exchange *exchange, uint64_t patience)
{
	cm_exchange_stop(exchange);
	exchange->interval = FIRST_INTERVAL;
	exchange->deadline = clock_now() + patience;
	if (exchange->port->unanswered < WINDOW)
		send_first(exchange);
	else
		list_append(&exchange->port->deferred, &exchange->deferred);
}

void cm_exchange_wait(struct cm_exchange *exchange, uint64_t duration)
{
	cm_exchange_stop(exchange);
	exchange->deadline = clock_now() + duration;
	schedule(exchange, exchange->deadline);
}

/* It is still repeated, since a rejection that is lost would otherwise never be heard of. */
void cm_exchange_extend(struct cm_exchange *exchange, uint64_t patience)
{
	const uint64_t now = clock_now();

	leave_window(exchange);
	exchange->deadline = max_u64(exchange->deadline, now + patience);
	exchange->interval = max_u64(exchange->interval, ACKNOWLEDGED_INTERVAL);
	schedule(exchange, now + exchange->interval);
}

uint64_t cm_exchanges_due(const struct cm_port *port)
{
	const struct cm_exchange *first = index_first(&port->timers, struct cm_exchange, timer);

	return first ? first->timer.start : TIME_NEVER;
}

void cm_exchanges_run(struct cm_port *port, uint64_t now)
{
	while (cm_exchanges_due(port) <= now) {
		struct cm_exchange *exchange =
			index_first(&port->timers, struct cm_exchange, timer);

		if (now >= exchange->deadline) {
			cm_exchange_stop(exchange);
			exchange->expire(exchange);
			continue;
		}
		cm_exchange_send(exchange);
		exchange->interval = min_u64(2 * exchange->interval, LONGEST_INTERVAL);
		schedule(exchange, now + exchange->interval);
		leave_window(exchange);
	}
}

void cm_exchanges_flush(struct cm_port *port)
{
	gsi_flush(&port->gsi);
	list_for_each(exchange, &port->deferred, struct cm_exchange, deferred) {
		if (port->gsi.sending >= WINDOW)
			gsi_flush(&port->gsi);
		if (port->gsi.sending >= WINDOW)
			return;
		send_first(exchange);
	}
	gsi_flush(&port->gsi);
}
