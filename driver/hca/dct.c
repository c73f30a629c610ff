/* SPDX-License-Identifier: MIT */
/*
 * Draining a DC target, as in Linux's _mlx5_core_destroy_dct(). Linux waits for an event. The
 * target's state says the same, and any thread can ask for it.
 */
#include "hca/dct.h"

#include <time.h>

#include "util/clock.h"
#include "util/log.h"

#define FIRST_PAUSE (50 * NS_PER_US)
#define LONGEST_PAUSE (10 * NS_PER_MS)

static int query_state(struct hca *hca, uint32_t number, uint16_t uid, uint32_t *state)
{
	struct prm_query_dct_in in = { 0 };
	struct prm_query_dct_out out = { 0 };
	int error;

	prm_set(mbox_in, (struct prm_mbox_in *)&in, uid, uid);
	prm_set(query_dct_in, &in, dctn, number);
	error = hca_run(hca, QUERY_DCT, &in, &out);
	*state = prm_get(dctc, prm_child(query_dct_out, &out, dct_context_entry), state);
	return error;
}

static int start_draining(struct hca *hca, uint32_t number, uint16_t uid)
{
	struct prm_drain_dct_in in = { 0 };

	prm_set(mbox_in, (struct prm_mbox_in *)&in, uid, uid);
	prm_set(drain_dct_in, &in, dctn, number);
	return hca_exec(hca, PRM_CMD_OP_DRAIN_DCT, &in, sizeof(in), NULL, 0);
}

static int drain(struct hca *hca, uint32_t number, uint16_t uid)
{
	const uint64_t deadline = clock_now() + hca->timeout;
	uint32_t state;
	int error = query_state(hca, number, uid, &state);

	if (!error && state == PRM_DCTC_STATE_ACTIVE)
		error = start_draining(hca, number, uid);
	for (uint64_t pause = FIRST_PAUSE; !error && state != PRM_DCTC_STATE_DRAINED;
	     pause = min_u64(2 * pause, LONGEST_PAUSE)) {
		const struct timespec time = clock_timespec(pause);
		const bool last = clock_now() > deadline;

		nanosleep(&time, NULL);
		error = query_state(hca, number, uid, &state);
		if (!error && last && state != PRM_DCTC_STATE_DRAINED)
			return refuse(ETIMEDOUT, "DC target %#x does not finish draining", number);
	}
	return error;
}

int dct_drain(struct hca *hca, uint32_t number, uint16_t uid)
{
	int error = hca_dead(hca) ? 0 : drain(hca, number, uid);

	return hca_dead(hca) ? 0 : error;
}

int dct_drain_before(struct hca *hca, const void *destroy)
{
	const struct prm_mbox_in *header = destroy;
	const struct prm_destroy_dct_in *in = destroy;

	if (prm_get(mbox_in, header, opcode) != PRM_CMD_OP_DESTROY_DCT)
		return 0;
	return dct_drain(hca, prm_get(destroy_dct_in, in, dctn), prm_get(mbox_in, header, uid));
}
