/* SPDX-License-Identifier: MIT */
/* The check's view of the program's memory: its regions, and the buffers that the card has. */
#ifndef VERBS_CHECK_MEMORY_H
#define VERBS_CHECK_MEMORY_H

#include "prm/prm.h"
#include "util/table.h"
#include "util/tree.h"

enum buffer_use {
	BUFFER_SOURCE,
	BUFFER_RESULT, /* of a read or an atomic */
	BUFFER_RECEIVE,
	BUFFER_USES,
};

/* Where a request stands in the order of a send queue. */
struct queue_place {
	uint32_t qpn;
	uint64_t fences; /* so far, with its own */
	const uint64_t *fences_now; /* the queue's own count, which outlives its requests */
};

/* One segment of a request, by its address in the process. */
struct busy_buffer {
	struct range range;
	struct busy_buffer *next; /* of the same request */
	struct tree *tree; /* NULL once its region is gone */
	struct queue_place from;
	uint32_t key;
	bool poisoned;
	bool arrived; /* a result that has been seen to change */
	uint64_t digest; /* of a result, at its post */
};

/* It has no lock of its own. */
struct memory_view {
	struct table regions; /* by the index in their key */
	struct tree buffers[BUFFER_USES];

	/* AddressSanitizer's, if the program has it. */
	void (*poison)(const volatile void *memory, size_t length);
	void (*unpoison)(const volatile void *memory, size_t length);
	bool poisons_sources;
};

void view_init(struct memory_view *view);
void view_release(struct memory_view *view);

/* The key's address @start is the process's @memory. */
void view_add_region(struct memory_view *view, uint32_t key, uint64_t start, void *memory,
		     uint64_t length);
void view_remove_region(struct memory_view *view, uint32_t key);

/* Where @data lies in the process. False unless a region of host memory holds all of it. */
bool view_locate(const struct memory_view *view, const struct prm_wqe_data *data,
		 struct range *place);

/* The card has @place until view_return() of the list at *@buffers, to which it may be added. */
void view_lend(struct memory_view *view, enum buffer_use use, const struct range *place,
	       uint32_t key, struct queue_place from, struct busy_buffer **buffers);
void view_return(struct memory_view *view, struct busy_buffer **buffers);

/* A result in @place that the program cannot know to have been written. */
const struct busy_buffer *view_find_missing_result(struct memory_view *view,
						   const struct range *place);

#endif
