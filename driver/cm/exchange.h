/* SPDX-License-Identifier: MIT */
/* A message that is sent again until it is answered, and the timer that does so. */
#ifndef CM_EXCHANGE_H
#define CM_EXCHANGE_H

#include "cm/port.h"

struct cm_exchange {
	struct cm_port *port;
	const struct gsi_route *route;
	struct mad mad; /* the latest that was sent */

	/* Called when the time is up. It may free the exchange. */
	void (*expire)(struct cm_exchange *exchange);

	struct range timer;
	struct list deferred;
	uint64_t interval; /* until the next repeat; 0 if there is none to make */
	uint64_t deadline;
	bool unanswered; /* it counts against the port's window */
};

void cm_exchange_init(struct cm_exchange *exchange, struct cm_port *port,
		      const struct gsi_route *route, void (*expire)(struct cm_exchange *exchange));

/* Sends the message once, and leaves the timer alone. */
void cm_exchange_send(struct cm_exchange *exchange);

/* Each of these three takes the place of whatever the exchange was doing. */
void cm_exchange_request(struct cm_exchange *exchange, uint64_t patience);
void cm_exchange_wait(struct cm_exchange *exchange, uint64_t duration);
void cm_exchange_stop(struct cm_exchange *exchange);

/* The peer has the request, and asks for that long to answer it. */
void cm_exchange_extend(struct cm_exchange *exchange, uint64_t patience);

void cm_exchanges_run(struct cm_port *port, uint64_t now);
uint64_t cm_exchanges_due(const struct cm_port *port);

/* At exit: sends what was deferred, and waits briefly for the card to take it all. */
void cm_exchanges_flush(struct cm_port *port);

#endif
