/* SPDX-License-Identifier: MIT */
/* Tens of thousands of objects work at once. */
#include <stdlib.h>

#include "tests/verbs/scene.h"

#define SLOT ((size_t)64)

/* Two regions for each of 25,000 slots; each slot is written by one of 5,000 pairs. */
static void ten_thousand_queue_pairs_use_fifty_thousand_regions(void **state)
{
	struct rig *rig = *state;
	const size_t pair_count = scaled(5000), slots = 5 * pair_count;
	struct ibv_cq *cq = must_make(ibv_create_cq(rig->context, (int)slots, NULL, NULL, 0));
	const struct qp_options options = { .send_cq = cq, .recv_cq = cq, .depth = 8, .sges = 1 };
	struct pair *pairs = must_make(calloc(pair_count, sizeof(*pairs)));
	struct ibv_mr **mrs = must_make(calloc(2 * slots, sizeof(*mrs)));
	uint8_t *memory = pages_make(2 * slots * SLOT);

	pattern_fill(memory, slots * SLOT, LOCAL_SEED);
	for (size_t i = 0; i < pair_count; i++)
		pairs[i] = pair_make(rig, &options);
	for (size_t i = 0; i < 2 * slots; i++)
		mrs[i] = must_make(ibv_reg_mr(rig->pd, memory + i * SLOT, SLOT, ACCESS_ALL));

	for (size_t i = 0; i < slots; i++) {
		struct pair *pair = &pairs[i % pair_count];

		post_work(i % 2 ? &pair->a : &pair->b,
			  (struct work){ .opcode = IBV_WR_RDMA_WRITE,
					 .id = i,
					 .local = { (uintptr_t)mrs[i]->addr, SLOT, mrs[i]->lkey },
					 .remote = (uintptr_t)mrs[slots + i]->addr,
					 .rkey = mrs[slots + i]->rkey });
	}
	for (size_t i = 0; i < slots; i++) {
		struct ibv_wc wc = wait_completion(cq);
		const struct pair *pair = &pairs[wc.wr_id % pair_count];

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_int_equal(wc.qp_num, (wc.wr_id % 2 ? pair->a.qp : pair->b.qp)->qp_num);
	}
	pattern_check(memory + slots * SLOT, slots * SLOT, LOCAL_SEED);

	for (size_t i = 0; i < 2 * slots; i++)
		must(ibv_dereg_mr(mrs[i]));
	for (size_t i = 0; i < pair_count; i++)
		pair_free(&pairs[i]);
	must(ibv_destroy_cq(cq));
	pages_free(memory, 2 * slots * SLOT);
	free(mrs);
	free(pairs);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ten_thousand_queue_pairs_use_fifty_thousand_regions),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
