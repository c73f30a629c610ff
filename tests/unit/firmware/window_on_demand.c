/* SPDX-License-Identifier: MIT */
/*
 * Writes through memory windows onto an on-demand region whose pages are absent, and checks every
 * byte. It is for the guest, on Linux's own driver. Having said "verified" it waits for a signal,
 * so that the kernel can be asked about the region's faults.
 */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/support.h"

#define REGION (4 * MIB)
#define LENGTH (40 * KIB + 123)

static uint32_t bind_window(struct end *end, struct ibv_mw *window, struct ibv_mw_bind_info info)
{
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED, .bind_info = info };
	struct ibv_send_wr *bad, request = {
		.opcode = IBV_WR_BIND_MW,
		.send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { window, ibv_inc_rkey(window->rkey), info },
	};

	if (window->type == IBV_MW_TYPE_1)
		must(ibv_bind_mw(end->qp, window, &bind));
	else
		must(ibv_post_send(end->qp, &request, &bad));
	expect_completion(end->send_cq, 0, IBV_WC_SUCCESS);
	return window->type == IBV_MW_TYPE_1 ? window->rkey : request.bind_mw.rkey;
}

static void write_through(struct rig *rig, struct ibv_mr *region, enum ibv_mw_type type,
			  size_t offset)
{
	struct buffer source = buffer_make(rig->pd, LENGTH, 0);
	struct ibv_mw *window = must_make(ibv_alloc_mw(rig->pd, type));
	struct pair pair = pair_make(rig, NULL);
	uint8_t *target = (uint8_t *)region->addr + offset;
	struct work write = {
		.opcode = IBV_WR_RDMA_WRITE,
		.local = buffer_sge(&source, 0, LENGTH),
		.remote = (uintptr_t)target,
		.rkey = bind_window(&pair.b, window,
				    (struct ibv_mw_bind_info){ region, (uintptr_t)target - 100,
							       LENGTH + 200,
							       IBV_ACCESS_REMOTE_WRITE }),
	};

	/* The second round finds that the pages of the first have been taken away. */
	for (uint64_t round = 1; round <= 2; round++) {
		must(madvise(region->addr, REGION, MADV_DONTNEED));
		pattern_fill(source.data, LENGTH, round);
		must(run_work(&pair.a, write));
		bytes_check(region->addr, offset, 0);
		pattern_check(target, LENGTH, round);
		bytes_check(target + LENGTH, REGION - offset - LENGTH, 0);
	}
	must(ibv_dealloc_mw(window));
	pair_free(&pair);
	buffer_free(&source);
}

int main(void)
{
	struct rig *rig = rig_open();
	struct ibv_mr *region = must_make(
		ibv_reg_mr(rig->pd, pages_make(REGION), REGION,
			   IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));

	write_through(rig, region, IBV_MW_TYPE_1, MIB + 3000);
	write_through(rig, region, IBV_MW_TYPE_2, 3 * MIB - 5000);
	puts("verified");
	fflush(stdout);
	pause();
	return 0;
}
