/* SPDX-License-Identifier: MIT */
/*
 * A receive queue. The card takes its WQEs in the order of the ring or, if it is linked, in the
 * order of a list that runs through them. It has no doorbell, only a record.
 */
#ifndef MODEL_QUEUE_RECEIVE_RING_H
#define MODEL_QUEUE_RECEIVE_RING_H

#include "model/queue/owner.h"

/* Ethernet can divide each WQE's buffer into strides, and give a frame as many as it needs. */
struct strides {
	uint32_t count, size; /* of each WQE; 0 if the ring is not striding */
	uint32_t shift; /* of a frame within its first stride */
	uint32_t left; /* in the open WQE; 0 if none is open */
	uint16_t wqe;
};

struct receive_ring {
	struct engine *engine;
	struct queue_owner *owner;
	uint16_t taken, posted; /* the second as last read from the record */
	uint16_t head; /* of the list, if linked */
	uint16_t limit; /* an event is raised when fewer WQEs are left; 0 if it is not armed */
	uint8_t log_size, log_stride;
	bool linked;
	bool has_header; /* each WQE starts with a segment for the link, whether used or not */
	struct strides strides;
};

/* A receive WQE, fetched. */
struct receive {
	struct mmu_client client; /* the ring leaves this to its user */
	uint64_t capacity;
	struct mmu_segment segments[MAX_RECEIVE_WQE / PRM_SEND_WQE_DS];
};

enum receive_result {
	RECEIVE_TAKEN,
	RECEIVE_EMPTY,
	RECEIVE_FAILED, /* with a reason */
};

static inline uint16_t receive_ring_available(const struct receive_ring *ring)
{
	return ring->posted - ring->taken;
}

/*
 * Makes @ring what @wq, a part of @command, describes, and opens @owner's buffers for it. The WQEs
 * of a plain cyclic ring have headers only if @cyclic_header. Gives an enum prm_cmd_stat.
 */
int receive_ring_open(struct receive_ring *ring, struct engine *engine, struct queue_owner *owner,
		      const struct command *command, const struct prm_wq *wq, bool cyclic_header);

/*
 * Receives have no doorbell, so a failed queue looks for more to flush, less and less often. Gives
 * the time until the next look, from the time before the last; that is 0 at first.
 */
uint64_t receive_flush_interval(uint64_t last);

/* Takes the next WQE, and gives the *@index that its CQE is to carry. */
enum receive_result receive_ring_take(struct receive_ring *ring, struct receive *receive,
				      uint16_t *index);

/* These are false, with a reason, if they fail. The first reads a taken WQE again. */
bool receive_ring_fetch(struct receive_ring *ring, uint16_t index, struct receive *receive);
bool receive_ring_read_record(struct receive_ring *ring);

static inline void receive_ring_reset(struct receive_ring *ring)
{
	ring->taken = 0;
	ring->posted = 0;
	ring->head = 0;
	ring->strides.left = 0;
}

#endif
