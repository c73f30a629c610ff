/* SPDX-License-Identifier: MIT */
/* The engine as a whole: its life, its capabilities, its commands, and the round of its tasks. */
#include "model/check/hooks.h"
#include "model/eth/eth.h"
#include "model/transport/dc.h"
#include "model/transport/xrc.h"
#include "util/heap.h"

#define FIRST_QPN 0x48
#define FIRST_CQN 0x10
#define FIRST_SRQN 0x20

#define ROUNDS_PER_PROGRESS 16

#define ACK_DELAY_EXPONENT 16
#define ATOMIC_SIZES (sizeof(uint32_t) | sizeof(uint64_t))
#define UMR_FENCE_SMALL 1

static void start(struct engine *engine)
{
	list_init(&engine->urgent);
	list_init(&engine->answering);
	list_init(&engine->sending);
	congestion_init(engine);
	engine->timers = (struct timers){ .next = TIME_NEVER };
	engine->gsi = NULL;
	link_init(engine);
}

static unsigned int log_max_qps(const struct model_config *config)
{
	return config->shares_address ? MODEL_PLACE_SHIFT : LOG_MAX_QPS;
}

int engine_create(struct model *model)
{
	struct engine *engine = heap_alloc(sizeof(*engine));
	struct link *link = heap_alloc(sizeof(*link));

	if (!engine || !link) {
		heap_free(link);
		heap_free(engine);
		return -ENOMEM;
	}
	engine->link = link;
	engine->model = model;
	mmu_init(&engine->mmu, model);
	registry_init(&engine->owners, FIRST_QPN, log_max_qps(&model->config));
	registry_move(&engine->owners, model->config.place << MODEL_PLACE_SHIFT);
	registry_init(&engine->cqs, FIRST_CQN, LOG_MAX_CQS);
	registry_init(&engine->srqs, FIRST_SRQN, LOG_MAX_SRQS);
	start(engine);
	model->engine = engine;
	if (model->config.link == MODEL_LINK_ROCE && eth_create(engine)) {
		engine_destroy(model);
		return -ENOMEM;
	}
	return 0;
}

void engine_reset(struct model *model)
{
	struct engine *engine = model->engine;
	void *page;

	if (engine->check)
		check_reset(engine);
	groups_reset(model);
	registry_clear(&engine->owners, owner_forget);
	registry_clear(&engine->srqs, owner_forget);
	registry_clear(&engine->cqs, model_cq_forget);
	for (uint32_t uar = 0; (page = table_next(&engine->pages, &uar)); uar++)
		heap_free(page);
	table_release(&engine->pages);
	mmu_reset(&engine->mmu);
	if (engine->eth)
		eth_reset(engine);
	start(engine);
}

void engine_destroy(struct model *model)
{
	if (!model->engine)
		return;
	engine_reset(model);
	heap_free(model->engine->check);
	heap_free(model->engine->eth);
	heap_free(model->engine->link);
	heap_free(model->engine);
	model->engine = NULL;
}

static void describe_queues(const struct model_config *config, struct prm_cmd_hca_cap *caps)
{
	prm_set(cmd_hca_cap, caps, rc, 1);
	prm_set(cmd_hca_cap, caps, uc, 1);
	prm_set(cmd_hca_cap, caps, ud, 1);
	prm_set(cmd_hca_cap, caps, xrc, 1);
	prm_set(cmd_hca_cap, caps, dct, 1);
	prm_set(cmd_hca_cap, caps, log_max_qp, log_max_qps(config));
	prm_set(cmd_hca_cap, caps, log_max_qp_sz, LOG_MAX_QUEUE_SIZE);
	prm_set(cmd_hca_cap, caps, max_wqe_sz_sq, MAX_SEND_WQE);
	prm_set(cmd_hca_cap, caps, max_wqe_sz_sq_dc, MAX_SEND_WQE);
	prm_set(cmd_hca_cap, caps, max_wqe_sz_rq, MAX_RECEIVE_WQE);
	prm_set(cmd_hca_cap, caps, log_max_msg, LOG_MAX_MESSAGE);
	prm_set(cmd_hca_cap, caps, log_max_ra_req_qp, LOG_MAX_READS);
	prm_set(cmd_hca_cap, caps, log_max_ra_res_qp, LOG_MAX_READS);
	prm_set(cmd_hca_cap, caps, log_max_ra_req_dc, LOG_MAX_READS);
	prm_set(cmd_hca_cap, caps, log_max_ra_res_dc, LOG_MAX_READS);
	prm_set(cmd_hca_cap, caps, local_ca_ack_delay, ACK_DELAY_EXPONENT);
	prm_set(cmd_hca_cap, caps, umr_fence, UMR_FENCE_SMALL);
	prm_set(cmd_hca_cap, caps, qkv, 1);
	prm_set(cmd_hca_cap, caps, pkv, 1);
	prm_set(cmd_hca_cap, caps, log_max_mcg, LOG_MAX_GROUPS);
	prm_set(cmd_hca_cap, caps, max_qp_mcg, MAX_GROUP_MEMBERS);
	prm_set(cmd_hca_cap, caps, block_lb_mc, 1);

	prm_set(cmd_hca_cap, caps, log_max_srq, LOG_MAX_SRQS);
	prm_set(cmd_hca_cap, caps, log_max_rmp, LOG_MAX_SRQS);
	prm_set(cmd_hca_cap, caps, log_max_srq_sz, LOG_MAX_QUEUE_SIZE);
	prm_set(cmd_hca_cap, caps, log_max_wq_sz, LOG_MAX_QUEUE_SIZE);

	prm_set(cmd_hca_cap, caps, log_max_cq, LOG_MAX_CQS);
	prm_set(cmd_hca_cap, caps, log_max_cq_sz, LOG_MAX_CQ_SIZE);
	prm_set(cmd_hca_cap, caps, cqe_version, 1);
	prm_set(cmd_hca_cap, caps, sctr_data_cqe, 1);
	prm_set(cmd_hca_cap, caps, dc_req_scat_data_cqe, 1);
	prm_set(cmd_hca_cap, caps, cqe_128_always, 1);
	prm_set(cmd_hca_cap, caps, cq_oi, 1);
	prm_set(cmd_hca_cap, caps, cq_resize, 1);
	prm_set(cmd_hca_cap, caps, cq_moderation, 1);
}

void engine_describe(const struct model_config *config, struct prm_cmd_hca_cap *general,
		     struct prm_atomic_caps *atomic, struct prm_odp_cap *odp)
{
	mmu_describe(general);
	describe_queues(config, general);
	page_fault_describe(general, odp);

	prm_set(cmd_hca_cap, general, atomic, 1);
	prm_set(atomic_caps, atomic, atomic_operations,
		PRM_ATOMIC_OPS_CMP_SWAP | PRM_ATOMIC_OPS_FETCH_ADD |
			PRM_ATOMIC_OPS_EXTENDED_CMP_SWAP | PRM_ATOMIC_OPS_EXTENDED_FETCH_ADD);
	prm_set(atomic_caps, atomic, atomic_size_qp, ATOMIC_SIZES);
	prm_set(atomic_caps, atomic, atomic_size_dc, ATOMIC_SIZES);
	prm_set(atomic_caps, atomic, supported_atomic_req_8B_endianness_mode_1, 1);
	prm_set(atomic_caps, atomic, atomic_req_8B_endianness_mode, 1);
}

static int create_key(struct model *model, struct command *command)
{
	return mmu_create_key(&model->engine->mmu, command);
}

static int query_key(struct model *model, struct command *command)
{
	return mmu_query_key(&model->engine->mmu, command);
}

static int destroy_key(struct model *model, struct command *command)
{
	return mmu_destroy_key(&model->engine->mmu, command);
}

static int query_special_keys(struct model *model, struct command *command)
{
	return mmu_query_special_keys(&model->engine->mmu, command);
}

#define HANDLER(name, stem, run)                                   \
	{                                                          \
		PRM_CMD_OP_##name, sizeof(struct prm_##stem##_in), \
			sizeof(struct prm_##stem##_out), run       \
	}

static const struct command_handler handlers[] = {
	HANDLER(CREATE_MKEY, create_mkey, create_key),
	HANDLER(DESTROY_MKEY, destroy_mkey, destroy_key),
	{ PRM_CMD_OP_QUERY_MKEY, sizeof(struct prm_query_mkey_in),
	  prm_offset(query_mkey_out, bsf0_klm0_pas_mtt0_1), query_key },
	HANDLER(QUERY_SPECIAL_CONTEXTS, query_special_contexts, query_special_keys),
	HANDLER(PAGE_FAULT_RESUME, page_fault_resume, handle_page_fault_resume),
	HANDLER(CREATE_CQ, create_cq, handle_create_cq),
	HANDLER(DESTROY_CQ, destroy_cq, handle_destroy_cq),
	HANDLER(QUERY_CQ, query_cq, handle_query_cq),
	HANDLER(MODIFY_CQ, modify_cq, handle_modify_cq),
	HANDLER(CREATE_QP, create_qp, handle_create_qp),
	HANDLER(DESTROY_QP, destroy_qp, handle_destroy_qp),
	HANDLER(QUERY_QP, query_qp, handle_query_qp),
	HANDLER(RST2INIT_QP, rst2init_qp, handle_modify_qp),
	HANDLER(INIT2INIT_QP, init2init_qp, handle_modify_qp),
	HANDLER(INIT2RTR_QP, init2rtr_qp, handle_modify_qp),
	HANDLER(RTR2RTS_QP, rtr2rts_qp, handle_modify_qp),
	HANDLER(RTS2RTS_QP, rts2rts_qp, handle_modify_qp),
	HANDLER(SQERR2RTS_QP, sqerr2rts_qp, handle_modify_qp),
	HANDLER(2ERR_QP, qp_2err, handle_qp_to_error),
	HANDLER(2RST_QP, qp_2rst, handle_qp_to_reset),
	HANDLER(ATTACH_TO_MCG, attach_to_mcg, handle_attach_to_group),
	HANDLER(DETACH_FROM_MCG, detach_from_mcg, handle_detach_from_group),
	HANDLER(CREATE_RMP, create_rmp, handle_create_srq),
	HANDLER(MODIFY_RMP, modify_rmp, handle_modify_srq),
	HANDLER(QUERY_RMP, query_rmp, handle_query_srq),
	HANDLER(DESTROY_RMP, destroy_rmp, handle_destroy_srq),
	HANDLER(CREATE_XRC_SRQ, create_xrc_srq, handle_create_xrc_srq),
	HANDLER(DESTROY_XRC_SRQ, destroy_xrc_srq, handle_destroy_xrc_srq),
	HANDLER(QUERY_XRC_SRQ, query_xrc_srq, handle_query_xrc_srq),
	HANDLER(ARM_XRC_SRQ, arm_xrc_srq, handle_arm_xrc_srq),
	HANDLER(CREATE_DCT, create_dct, handle_create_dct),
	HANDLER(DRAIN_DCT, drain_dct, handle_drain_dct),
	HANDLER(DESTROY_DCT, destroy_dct, handle_destroy_dct),
	HANDLER(QUERY_DCT, query_dct, handle_query_dct),
	HANDLER(ARM_DCT_FOR_KEY_VIOLATION, arm_dct, handle_arm_dct),
};

const struct command_handler *engine_command(uint16_t opcode)
{
	for (size_t i = 0; i < ARRAY_SIZE(handlers); i++) {
		if (handlers[i].opcode == opcode)
			return &handlers[i];
	}
	return NULL;
}

void engine_post_event(struct engine *engine, enum prm_event type, uint32_t number)
{
	struct prm_eqe eqe = { 0 };
	struct prm_eqe_qp_srq *data = prm_bytes(eqe, &eqe, data);

	prm_set(eqe, &eqe, type, type);
	prm_set(eqe_qp_srq, data, qp_srq_n, number);
	card_post_event(engine->model, &eqe);
}

void engine_dma_changed(struct model *model)
{
	model->engine->mmu.epoch++;
}

/* Gives the first task of @queue, which must have one, its turn. */
static void take_turn(struct engine *engine, struct list *queue)
{
	task_take_turn(engine, container_of(queue->next, struct task, link));
}

static bool has_tasks(const struct engine *engine)
{
	return !list_empty(&engine->answering) || !list_empty(&engine->sending) ||
	       !list_empty(&engine->urgent);
}

uint64_t engine_progress(struct model *model)
{
	struct engine *engine = model->engine;
	unsigned int rounds = ROUNDS_PER_PROGRESS;
	uint64_t retry_due = TIME_NEVER;

	if (unlikely(!model->running))
		return TIME_NEVER;
	if (engine->congestion.occupied)
		retry_due = congestion_retry(engine);
	do {
		if (unlikely(engine->timers.next <= model->now))
			timers_run(engine, &engine->timers, model->now);

		/* Other QPs may all be retrying for pages that only a UMR can give them. */
		if (unlikely(!list_empty(&engine->urgent)))
			take_turn(engine, &engine->urgent);

		/* A program waits for what it sends, and only the peer's card for an answer. */
		if (!list_empty(&engine->sending))
			take_turn(engine, &engine->sending);
		if (!list_empty(&engine->answering))
			take_turn(engine, &engine->answering);
	} while (has_tasks(engine) && --rounds);

	if (has_tasks(engine))
		return model->now;
	return min_u64(engine->timers.next, retry_due);
}
