/* SPDX-License-Identifier: MIT */
/* What the engine's fuzzers share: their input, and memory that no key covers. */
#ifndef TESTS_TRANSPORT_FUZZ_H
#define TESTS_TRANSPORT_FUZZ_H

#include <string.h>

#include "rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct input {
	const uint8_t *at;
	size_t left;
};

/* Zeros follow the end of the input. */
static inline void take_bytes(struct input *input, void *bytes, size_t size)
{
	size_t some = min_u64(size, input->left);

	memset(bytes, 0, size);
	memcpy(bytes, input->at, some);
	input->at += some;
	input->left -= some;
}

static inline uint8_t take(struct input *input)
{
	uint8_t byte;

	take_bytes(input, &byte, sizeof(byte));
	return byte;
}

/* The rest of a region's first and last pages is within its translations, but not its range. */
static inline void check_margins(const struct node *node, const struct region *region)
{
	const uint8_t *first = board_at(node->board, region->iova);
	size_t before = region->bytes - first, after = -(before + region->length) % PAGE;
	static const uint8_t zeros[PAGE];

	rig_must(memcmp(first, zeros, before) != 0 ||
		 memcmp(region->bytes + region->length, zeros, after) != 0);
}

/* Answers each page fault, with or without an error, and maps nothing. */
static inline void resume_faults(struct node *node, bool error)
{
	for (int i = 0; i < 4; i++) {
		const struct prm_eqe *eqe = rig_next_event(node, &node->faults);
		struct prm_page_fault_resume_in in = {};
		struct prm_page_fault_resume_out out;
		const struct prm_eqe_wqe_fault *data;

		if (!eqe)
			return;
		data = prm_bytes(eqe, eqe, data);
		prm_set(page_fault_resume_in, &in, error, error);
		prm_set(page_fault_resume_in, &in, page_fault_type,
			prm_get(eqe_wqe_fault, data, type));
		prm_set(page_fault_resume_in, &in, wq_number,
			prm_get(eqe_wqe_fault, data, wq_number));
		prm_set(page_fault_resume_in, &in, token,
			prm_get(eqe, eqe, sub_type) == PRM_PFAULT_SUBTYPE_WQE
				? prm_get(eqe_wqe_fault, data, token)
				: prm_get(eqe_wqe_fault, data, wq_number));
		rig_must(board_call(node->board, PAGE_FAULT_RESUME, 0, &in, &out));
	}
}

#endif
