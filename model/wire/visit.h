/* SPDX-License-Identifier: MIT */
/* The visitor's side of the panels (panel.h): a look at a switch from outside, with no card. */
#ifndef MODEL_WIRE_VISIT_H
#define MODEL_WIRE_VISIT_H

#include "model/wire/slot.h"

struct visit {
	struct switch_member member;
	struct seat seat; /* has no slot, and no table if the switch has never had a card */
};

struct visited_card {
	struct visit *visit;
	unsigned int index;
	struct switch_slot *slot;
	uint64_t identity;
	unsigned int question; /* the latest */
};

/* Refuses with a message. */
int visit_begin(struct visit *visit, const char *name, enum model_link link);
void visit_end(struct visit *visit);

/* Finds the first live card from slot @from on. False if there is none. */
bool visit_find(struct visit *visit, unsigned int from, struct visited_card *card);

/* False once the card has left or died. */
bool visit_is_there(const struct visited_card *card);

/* Queues orders, which commas separate: all or none. Refuses with a message. */
int visit_order(const struct visited_card *card, const char *orders);

/* Has the card obey its orders, heed the sides of a partition, and report. */
void visit_ask(struct visited_card *card);
bool visit_answered(const struct visited_card *card);

/* The card's latest report. Its texts are terminated, but may hold any other bytes. */
void visit_read(const struct visited_card *card, struct panel_report *report);

#endif
