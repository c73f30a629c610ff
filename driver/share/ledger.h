/* SPDX-License-Identifier: MIT */
/*
 * Which client holds which of firmware's objects, each with the command that destroys it. The
 * caller lets one thread in at a time. A zeroed ledger is empty.
 */
#ifndef SHARE_LEDGER_H
#define SHARE_LEDGER_H

#include "prm/undo.h"
#include "share/share.h"
#include "util/list.h"
#include "util/tree.h"

struct peer;

/* One client's hold on one object. Only an object with a name has more than one. */
struct holding {
	struct range key; /* in the ledger's objects */
	struct list link; /* for the holder's own list */
	struct peer *holder;
	struct undo undo;

	bool named;
	struct share_name name;
	struct range name_key; /* in the ledger's names */

	uint64_t window_start, window_end; /* of device memory: the part of the BAR kept for it */
};

struct ledger {
	struct tree objects, names;
};

/* As undo_prepare() and undo_identify(), but they know device memory too. */
int ledger_describe(struct holding *holding, const void *in, size_t inlen, const void *out,
		    size_t outlen);
int ledger_identify(const void *in, size_t inlen, struct undo *undo);

static inline unsigned int holding_opcode(const struct holding *holding)
{
	return prm_read(holding->undo.in, prm_field_mbox_in__opcode);
}

/* For an object that is known by a number alone. */
static inline uint32_t holding_number(const struct holding *holding)
{
	return (uint32_t)holding->key.start;
}

void ledger_insert(struct ledger *ledger, struct holding *holding);
void ledger_remove(struct ledger *ledger, struct holding *holding);

/* The holdings of the object with that @number, in turn. */
struct holding *ledger_first(const struct ledger *ledger, unsigned int destroy, uint32_t number);
struct holding *ledger_next(struct holding *holding);

/* These give NULL if there is none. */
struct holding *ledger_find(const struct ledger *ledger, const struct peer *holder,
			    const struct undo *undo);
struct holding *ledger_find_name(const struct ledger *ledger, unsigned int destroy,
				 const struct share_name *name);

/* How many objects the command @destroy applies to. It visits them all. */
unsigned int ledger_count(const struct ledger *ledger, unsigned int destroy);

/* Whether any device memory has a part of the BAR from @start to @end. */
bool ledger_has_window(const struct ledger *ledger, uint64_t start, uint64_t end);

#endif
