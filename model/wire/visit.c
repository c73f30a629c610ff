/* SPDX-License-Identifier: MIT */
/* Finding a switch's cards, and writing to their panels. */
#include "model/wire/visit.h"

#include <string.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/log.h"

/* Another visitor holds the lock for microseconds, unless it has been stopped. */
#define LOCK_PATIENCE_S 5
#define LOCK_RETRY_US 1000

int visit_begin(struct visit *visit, const char *name, enum model_link link)
{
	int error = switch_open_beside(name, link, "", &visit->member);

	if (error)
		return error;
	error = seat_look_in(&visit->seat, &visit->member);
	if (error)
		switch_leave(&visit->member);
	return error;
}

void visit_end(struct visit *visit)
{
	seat_look_away(&visit->seat);
	switch_leave(&visit->member);
}

bool visit_find(struct visit *visit, unsigned int from, struct visited_card *card)
{
	for (unsigned int i = from; visit->seat.table && i < slots_used(&visit->seat); i++) {
		struct switch_slot *slot = &visit->seat.table->slots[i];

		*card = (struct visited_card){ visit, i, slot, atomic_load(&slot->identity), 0 };
		if (visit_is_there(card))
			return true;
	}
	return false;
}

bool visit_is_there(const struct visited_card *card)
{
	return slot_is_live(card->slot) && atomic_load(&card->slot->identity) == card->identity &&
	       slot_probe(&card->visit->seat, card->index);
}

static int lock_orders(struct switch_member *member)
{
	const uint64_t deadline = clock_now() + LOCK_PATIENCE_S * NS_PER_S;

	while (switch_lock(member, SWITCH_LOCK_ORDERS)) {
		if (clock_now() > deadline)
			return refuse(EBUSY, "another `bareverbs fabric` has held %s for %d s",
				      member->path, LOCK_PATIENCE_S);
		usleep(LOCK_RETRY_US);
	}
	return 0;
}

int visit_order(const struct visited_card *card, const char *orders)
{
	struct panel *panel = &card->slot->panel;
	const size_t size = strlen(orders) + 1;
	int error = lock_orders(&card->visit->member);
	unsigned int written;

	if (error)
		return error;
	written = atomic_load(&panel->written);
	if (written - atomic_load(&panel->obeyed) + size > sizeof(panel->orders)) {
		error = refuse(ENOSPC, "at most %zu bytes of faults can wait for a card",
			       sizeof(panel->orders));
	} else if (atomic_load(&card->slot->identity) == card->identity) {
		for (size_t i = 0; i < size; i++)
			panel->orders[written++ % sizeof(panel->orders)] =
				(char)(orders[i] == ',' ? '\0' : orders[i]);
		atomic_store(&panel->written, written);
	}
	switch_unlock(&card->visit->member, SWITCH_LOCK_ORDERS);
	return error;
}

void visit_ask(struct visited_card *card)
{
	card->question = atomic_fetch_add(&card->slot->panel.asked, 1) + 1;
	atomic_fetch_add(&card->slot->changes, 1);
	slot_ring_bell(card->slot);
}

bool visit_answered(const struct visited_card *card)
{
	return (int)(atomic_load(&card->slot->panel.answered) - card->question) >= 0;
}

#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

void visit_read(const struct visited_card *card, struct panel_report *report)
{
	*report = card->slot->panel.report;
	TERMINATE(report->program);
	TERMINATE(report->device);
	TERMINATE(report->condition);
	TERMINATE(report->faults);
}
