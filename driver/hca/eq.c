/* SPDX-License-Identifier: MIT */
/* Event queues: rings that the card fills, and whose ownership bit flips with each lap. */
#include "hca/eq.h"

#include <string.h>
#include <sys/socket.h>

#include "hca/eq_window.h"
#include "prm/print.h"
#include "util/log.h"

/* The card sees room only when it is told, so tell it well before the spare entries are used. */
#define REPORT_EVERY (PRM_NUM_SPARE_EQE / 2)

/* Of a queue with a window: enough for the faults of 2^19 QPs, or the errors of 2^19 with CQs. */
#define LOG_LONGEST 21

/* How many relayed events a reader takes at one go: more than a socket holds. */
#define RELAY_ENTRIES 4096

static struct prm_eqe *entry_at(const struct eq *eq, uint32_t index)
{
	return (struct prm_eqe *)eq->ring.memory + (index & (eq->entries - 1));
}

static void report(struct eq *eq, size_t doorbell)
{
	if (!eq->relay && !hca_dead(eq->hca))
		bus_write32(eq->hca->bus, eq->hca->eq_uar.offset + doorbell,
			    prm_bits(eq_doorbell, eqn, eq->number) |
				    prm_bits(eq_doorbell, consumer_index, eq->consumed));
	eq->reported = eq->consumed;
}

void eq_arm(struct eq *eq)
{
	report(eq, prm_offset(uar, eq_arm));
}

static bool pop_from_ring(struct eq *eq, struct prm_eqe *eqe)
{
	const struct prm_eqe *entry = eq->window ? eq_window_entry(eq) : entry_at(eq, eq->consumed);

	if (!entry || !eq_is_written(eq, entry, eq->consumed))
		return false;
	*eqe = *entry;
	if (++eq->consumed - eq->reported >= REPORT_EVERY)
		report(eq, prm_offset(uar, eq_update));
	return true;
}

bool eq_pop(struct eq *eq, struct prm_eqe *eqe)
{
	if (eq->relay ? recv(*eq->relay, eqe, sizeof(*eqe), MSG_DONTWAIT) != sizeof(*eqe)
		      : !pop_from_ring(eq, eqe))
		return false;
	if (log_tracing() && prm_get(eqe, eqe, type) != PRM_EVENT_TYPE_CMD)
		prm_trace_event(eq->hca->card.name, eqe);
	return true;
}

static int alloc_ring(struct eq *eq)
{
	int error = dma_alloc(eq->hca->bus, eq->entries * sizeof(struct prm_eqe), &eq->ring);

	for (uint32_t i = 0; !error && i < eq->entries; i++)
		prm_set(eqe, entry_at(eq, i), owner, 1);
	return error;
}

static void free_ring(struct eq *eq, bool in_use)
{
	if (eq->window)
		eq_window_destroy(eq, in_use);
	else if (!in_use)
		dma_free(eq->hca->bus, &eq->ring);
	eq->ring = (struct dma_buffer){ 0 };
}

int eq_create(struct hca *hca, struct eq *eq, unsigned int vector, uint32_t entries,
	      uint64_t events)
{
	const unsigned int log_most = min_u64(hca_cap(hca, log_max_eq_sz), LOG_LONGEST);
	const bool windowed = events & ~(UINT64_C(1) << PRM_EVENT_TYPE_CMD) &&
			      eq_window_suits(hca, 1U << log_most);
	const unsigned int log_size =
		windowed ? log_most
			 : min_u64(log2_up((uint64_t)entries + PRM_NUM_SPARE_EQE), log_most);
	struct prm_create_eq_in in = { 0 };
	struct prm_eqc *context = prm_child(create_eq_in, &in, eq_context_entry);
	struct prm_create_eq_out out;
	int error;

	if (log_size <= log2_up(PRM_NUM_SPARE_EQE))
		return refuse(EINVAL, "%s has no event queue of %u entries", hca->card.name,
			      entries);
	*eq = (struct eq){ .hca = hca, .entries = 1U << log_size };
	error = windowed ? eq_window_create(eq, entries + PRM_NUM_SPARE_EQE) : alloc_ring(eq);
	if (error)
		return error;

	prm_set(eqc, context, log_eq_size, log_size);
	prm_set(eqc, context, uar_page, hca->eq_uar.index);
	prm_set(eqc, context, intr, vector);
	prm_set(eqc, context, log_page_size, hca_ring_log_page_size(&eq->ring));
	store_be64(prm_bytes(create_eq_in, &in, event_bitmask), events);
	error = hca_exec_ring(hca, PRM_CMD_OP_CREATE_EQ, &in, sizeof(in), &eq->ring, &out,
			      sizeof(out));
	if (error) {
		/* A queue that comes to life late would write events into whatever lies there. */
		free_ring(eq, error == -ETIMEDOUT);
		return error;
	}
	eq->number = prm_get(create_eq_out, &out, eq_number);
	eq_arm(eq);
	return 0;
}

void eq_create_relayed(struct hca *hca, struct eq *eq, const int *relay)
{
	*eq = (struct eq){ .hca = hca, .entries = RELAY_ENTRIES, .relay = relay };
}

int eq_destroy(struct eq *eq)
{
	int error = eq->relay ? 0 : hca_destroy(eq->hca, PRM_CMD_OP_DESTROY_EQ, eq->number);

	free_ring(eq, error);
	return error;
}
