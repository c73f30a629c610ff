/* SPDX-License-Identifier: MIT */
/*
 * Any work requests, doorbell records and state changes, on QPs that loop back. The card may refuse
 * or report them, but must not crash, spin or leak.
 */
#include "fuzz.h"
#include "util/heap.h"

#define LENGTH 3000
#define MOST_STEPS 40

struct scene {
	struct rig_qp *qps[5];
	struct rig_srq *srq;
	struct mmu_segment memory[5];
};

static struct mmu_segment take_segment(const struct scene *scene, struct input *input)
{
	struct mmu_segment segment = scene->memory[take(input) % ARRAY_SIZE(scene->memory)];

	segment.address += 8 * take(input);
	segment.length = 4 * take(input);
	return segment;
}

static void post_work(struct scene *scene, struct rig_qp *qp, struct input *input)
{
	struct work work = { .opcode = take(input) };
	struct prm_wqe_ctrl *control, doorbell;

	work.flags = take(input);
	work.immediate = take_segment(scene, input).key;
	if (qp->options.service == PRM_QP_ST_UD)
		work.to = qp;
	else if (work.opcode != PRM_OPCODE_SEND && work.opcode != PRM_OPCODE_SEND_INVAL)
		work.remote = take_segment(scene, input);
	for (int i = take(input) % RIG_SEGMENTS; i >= 0; i--)
		work.local[i] = take_segment(scene, input);
	control = rig_write_work(qp, &work);
	doorbell = *control;
	if (work.flags & 1)
		((uint8_t *)control)[take(input) % PRM_SEND_WQE_BB] ^= work.immediate + take(input);
	rig_record(qp);
	rig_ring(rig.a, rig.a->uar, &doorbell);
}

static void post_umr(struct scene *scene, struct rig_qp *qp, struct input *input)
{
	struct prm_wqe_data list[8] = {};
	struct umr umr = { take_segment(scene, input).key, .list = list };
	uint8_t shape = take(input);
	uint32_t mask;

	take_bytes(input, &mask, sizeof(mask));
	umr.mask = mask;
	umr.flags = take(input);
	umr.octwords = shape % 3 * 4;
	umr.offset = shape & 4;
	if (shape & 8)
		take_bytes(input, &umr.context, sizeof(umr.context));
	else
		prm_set64(mkc, &umr.context, len, 16 * take(input));
	for (int i = 0; i < 3; i++)
		put_segment(&list[i], take_segment(scene, input));
	if (shape & 0x10) {
		prm_set(wqe_data, list, lkey, PRM_STRIDE_BLOCK_OP);
		prm_set64(wqe_data, list, addr, UINT64_C(100) << 32 | take(input));
	}
	if (shape & 0x20) {
		umr.list = NULL;
		umr.pointer = take_segment(scene, input);
	}
	rig_post_umr(qp, &umr);
}

static void post_raw(struct rig_qp *qp, struct input *input)
{
	struct prm_wqe_ctrl wqe[PRM_WQE_CTRL_DS_MASK + 1] = {};
	size_t size = (1 + take(input) % PRM_WQE_CTRL_DS_MASK) * sizeof(wqe[0]);
	const struct prm_wqe_ctrl *control;

	take_bytes(input, wqe, min_u64(size, take(input)));
	control = rig_write_wqe(qp, wqe, size);
	rig_record(qp);
	rig_ring(rig.a, rig.a->uar, control);
}

static void restart(struct rig_qp *qp)
{
	rig_must(board_do(rig.a->board, 2RST_QP, qp->number));
	qp->sent = 0;
	qp->received = 0;
	*qp->record = (struct prm_qp_record){};
	rig_connect(qp, qp);
}

static void step(struct scene *scene, struct input *input)
{
	uint8_t choice = take(input);
	struct rig_qp *qp = scene->qps[take(input) % ARRAY_SIZE(scene->qps)];

	if (choice < 0x50)
		post_work(scene, qp, input);
	else if (choice < 0x80)
		post_umr(scene, qp, input);
	else if (choice < 0x90)
		post_raw(qp, input);
	else if (choice < 0xb0 && qp->options.srq)
		rig_post_shared(scene->srq, take_segment(scene, input));
	else if (choice < 0xb0)
		rig_receive(qp, take_segment(scene, input));
	else if (choice < 0xd0)
		rig_run(choice & 1 ? NS_PER_MS : 0);
	else if (choice < 0xe0)
		resume_faults(rig.a, choice & 1);
	else if (choice < 0xe8)
		restart(qp);
	else if (choice < 0xec)
		board_do(rig.a->board, 2ERR_QP, qp->number);
	else if (choice < 0xf0)
		rig_modify(qp, PRM_CMD_OP_SQERR2RTS_QP, 0, &(struct prm_qpc){});
	else if (choice < 0xf4)
		board_do(rig.a->board, DESTROY_MKEY, take_segment(scene, input).key >> 8);
	else
		take_bytes(input, choice & 1 ? (void *)qp->record : scene->srq->ring,
			   sizeof(*qp->record));
}

static struct mmu_segment spare_key(enum prm_access_mode mode)
{
	struct key_options options = { mode,
				       ALL_RIGHTS,
				       PRM_ADAPTER_PAGE_SHIFT,
				       .free = true,
				       .remote_invalidate = true,
				       .octwords = 8 };

	return (struct mmu_segment){ .key = rig_key(rig.a, &options) };
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const enum prm_qp_service services[] = { PRM_QP_ST_RC, PRM_QP_ST_RC, PRM_QP_ST_UC,
							PRM_QP_ST_UD, PRM_QP_ST_REG_UMR };
	struct input input = { data, size };
	uint8_t mode = take(&input);
	struct scene scene;
	struct rig_cq *cq;

	rig_open(mode & 1 ? MODEL_LINK_ROCE : MODEL_LINK_IB,
		 mode & 2 ? "loss=0.1,duplicate=0.1,reorder=0.1" : "");
	scene.srq = rig_srq(rig.a);
	scene.memory[0] = whole(rig_region(rig.a, LENGTH, ALL_RIGHTS));
	scene.memory[1] = whole(rig_absent_region(rig.a, LENGTH));
	scene.memory[2] = spare_key(PRM_MKC_ACCESS_MODE_KLMS);
	scene.memory[3] = spare_key(PRM_MKC_ACCESS_MODE_KLMS);
	scene.memory[4] = spare_key(PRM_MKC_ACCESS_MODE_KSM);
	cq = rig_cq(rig.a, mode & 4 ? 2 : 8, sizeof(struct prm_cqe) << !!(mode & 8));
	for (size_t i = 0; i < ARRAY_SIZE(scene.qps); i++) {
		scene.qps[i] =
			rig_qp(rig.a, &(struct qp_options){ services[i], cq, i ? NULL : scene.srq,
							    .mtu = 1, .scatter = mode & 0x10 });
		rig_connect(scene.qps[i], scene.qps[i]);
	}

	for (int i = 0; input.left && i < MOST_STEPS; i++)
		step(&scene, &input);
	rig_run(NS_PER_MS);
	rig_close();
	rig_must(heap_blocks() != 0);
	return 0;
}
