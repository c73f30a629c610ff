/* SPDX-License-Identifier: MIT */
/* Sets the stage for the tests of on-demand paging. */
#include "tests/odp/stage.h"

#include <linux/vfio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#define HIGHEST_DESCRIPTOR 128

int stage_setup(void **state)
{
	struct stage *stage = must_make(calloc(1, sizeof(*stage)));

	stage->rig = *state;
	stage->pair = pair_make(stage->rig, NULL);
	stage->scratch = buffer_make(stage->rig->pd, SCRATCH_SIZE, ACCESS_ALL);
	stage_mark(stage);
	*state = stage;
	return 0;
}

int stage_teardown(void **state)
{
	struct stage *stage = *state;

	assert_int_equal(counters_now(stage).resident_runs, 0);
	assert_int_equal(counters_now(stage).resident_bytes, 0);
	pair_free(&stage->pair);
	buffer_free(&stage->scratch);
	free(stage);
	return 0;
}

static const char *changed_variable;

struct stage *stage_open(const char *name, const char *value)
{
	void *state;

	/* A test that failed has left its setting behind. */
	if (changed_variable)
		unsetenv(changed_variable);
	changed_variable = name;
	must(setenv(name, value, true));
	state = rig_open();
	stage_setup(&state);
	return state;
}

void stage_close(struct stage *stage)
{
	struct rig *rig = stage->rig;
	void *state = stage;

	stage_teardown(&state);
	rig_close(rig);
	unsetenv(changed_variable);
}

struct bareverbs_odp_counters counters_now(const struct stage *stage)
{
	struct bareverbs_odp_counters counters;

	must(bareverbs_odp_query(stage->rig->context, &counters, sizeof(counters)));
	return counters;
}

void stage_mark(struct stage *stage)
{
	stage->mark = counters_now(stage);
}

/* Only a container answers this request, and the driver's is among the process's descriptors. */
uint64_t vfio_mappings_left(void)
{
	for (int fd = STDERR_FILENO + 1; fd < HIGHEST_DESCRIPTOR; fd++) {
		union {
			struct vfio_iommu_type1_info info;
			uint8_t bytes[1024];
		} reply = { .info.argsz = sizeof(reply) };
		struct vfio_iommu_type1_info_dma_avail cap;

		if (ioctl(fd, VFIO_IOMMU_GET_INFO, &reply))
			continue;
		for (uint32_t at = reply.info.cap_offset; at; at = cap.header.next) {
			memcpy(&cap, reply.bytes + at, sizeof(cap));
			if (cap.header.id == VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL)
				return cap.avail;
		}
		fail_msg("VFIO does not say how many mappings are left");
	}
	return 0;
}

struct ibv_mr *implicit_make(struct ibv_pd *pd)
{
	return must_make(ibv_reg_mr(pd, NULL, SIZE_MAX, ACCESS_ODP));
}

enum ibv_wc_status rdma(struct stage *stage, enum ibv_wr_opcode opcode, uint32_t rkey,
			uint64_t address, size_t length)
{
	const struct work work = { .opcode = opcode,
				   .local = buffer_sge(&stage->scratch, 0, length),
				   .remote = address,
				   .rkey = rkey };
	enum ibv_wc_status status = run_work(&stage->pair.a, work);

	if (status != IBV_WC_SUCCESS)
		pair_connect(&stage->pair);
	return status;
}

void write_and_check(struct stage *stage, uint32_t rkey, void *memory, size_t length, uint64_t seed)
{
	pattern_fill(stage->scratch.data, length, seed);
	assert_int_equal(rdma(stage, IBV_WR_RDMA_WRITE, rkey, (uintptr_t)memory, length),
			 IBV_WC_SUCCESS);
	pattern_check(memory, length, seed);
}

void read_and_check(struct stage *stage, uint32_t rkey, const void *memory, size_t length)
{
	memset(stage->scratch.data, 0xa5, length);
	assert_int_equal(rdma(stage, IBV_WR_RDMA_READ, rkey, (uintptr_t)memory, length),
			 IBV_WC_SUCCESS);
	assert_memory_equal(stage->scratch.data, memory, length);
}

int advise(struct ibv_mr *mr, enum ibv_advise_mr_advice advice, uint32_t flags, uint64_t address,
	   size_t length)
{
	struct ibv_sge range = { .addr = address, .length = length, .lkey = mr->lkey };

	return ibv_advise_mr(mr->pd, advice, flags, &range, 1);
}
