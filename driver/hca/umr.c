/* SPDX-License-Identifier: MIT */
/*
 * The UMR queue pair. It has no peer and no receive queue, and carries one request at a time, so
 * an error flushes nobody else's work: the queue pair is restarted and the request tried again.
 *
 * A request that gets no answer ends the card, as does a restart that fails. The card could
 * otherwise keep translations to pages that have gone, or read a list that is by now another key's.
 */
#include "hca/umr.h"

#include <infiniband/verbs.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hca/health.h"
#include "prm/umr.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/log.h"

#define LOG_SEND_BLOCKS 6
#define LOG_CQ_ENTRIES 6
#define LOG_SRQ_ENTRIES 1
#define LOG_SRQ_STRIDE 5
#define LIST_SIZE (64 * KIB)
#define ATTEMPTS 2
#define SPIN_NS (5 * NS_PER_US)
#define YIELD_NS (100 * NS_PER_US)
#define NAP_NS (20 * NS_PER_US)

/* Without extended offsets, a list ends before this many entries. */
#define SHORT_LIST_LIMIT (1U << 16)

/* What Linux gives this kind of queue pair, which sends no packets. */
#define LOG_MESSAGE_SIZE 12
#define LOG_ACK_FREQUENCY 8

struct request {
	struct prm_wqe_ctrl ctrl;
	struct prm_wqe_umr umr;
	struct prm_mkc mkc;
	struct prm_wqe_data list;
};

enum { UAR, PD, XRCD, SRQ, LIST_KEY, CQ, QP };

struct umr {
	struct hca *hca;
	unsigned int made; /* a bit for each of the card's objects that exists */
	struct hca_uar uar;
	uint32_t pd, xrcd, srqn, list_key, cqn, qpn;
	struct dma_buffer send_ring, cq_ring, srq_ring, qp_record, cq_record;

	pthread_mutex_t lock; /* guards the rings, and all below */
	struct dma_buffer list;
	uint32_t posted; /* in blocks */
	uint32_t consumed, doorbells;
	bool running;
};

/* The card reads lists by their DMA address, through a key that translates nothing. */
static int create_list_key(struct umr *umr)
{
	struct prm_mkc mkc = { 0 };

	prm_set(mkc, &mkc, access_mode_1_0, PRM_MKC_ACCESS_MODE_PA);
	prm_set(mkc, &mkc, lr, 1);
	prm_set(mkc, &mkc, length64, 1);
	prm_set(mkc, &mkc, pd, umr->pd);
	return mkey_create(umr->hca, &mkc, NULL, 0, false, &umr->list_key);
}

static int create_cq(struct umr *umr)
{
	struct prm_create_cq_in in = { 0 };
	struct prm_create_cq_out out = { 0 };
	struct prm_cqc *cqc = prm_child(create_cq_in, &in, cq_context);
	struct prm_cqe *cqes = umr->cq_ring.memory;
	uint32_t eqn;
	int error = hca_comp_eqn(umr->hca, 0, &eqn);

	if (error)
		return error;
	for (unsigned int i = 0; i < 1U << LOG_CQ_ENTRIES; i++)
		prm_set(cqe, &cqes[i], opcode, PRM_CQE_INVALID);
	prm_set(cqc, cqc, log_cq_size, LOG_CQ_ENTRIES);
	prm_set(cqc, cqc, uar_page, umr->uar.index);
	prm_set(cqc, cqc, c_eqn_or_apu_element, eqn);
	prm_set(cqc, cqc, log_page_size, hca_ring_log_page_size(&umr->cq_ring));
	prm_set64(cqc, cqc, dbr_addr, umr->cq_record.iova);
	error = hca_exec_ring(umr->hca, PRM_CMD_OP_CREATE_CQ, &in, sizeof(in), &umr->cq_ring, &out,
			      sizeof(out));
	umr->cqn = prm_get(create_cq_out, &out, cqn);
	return error;
}

/* The context names an XRC domain and an SRQ that the QP never uses, as each of Linux's does. */
static int create_srq(struct umr *umr)
{
	struct prm_create_rmp_in in = { 0 };
	struct prm_create_rmp_out out = { 0 };
	struct prm_rmpc *rmpc = prm_child(create_rmp_in, &in, ctx);
	struct prm_wq *wq = prm_child(rmpc, rmpc, wq);
	int error;

	prm_set(rmpc, rmpc, state, PRM_RMPC_STATE_RDY);
	prm_set(wq, wq, wq_type, PRM_WQ_TYPE_LINKED_LIST);
	prm_set(wq, wq, pd, umr->pd);
	prm_set(wq, wq, log_wq_sz, LOG_SRQ_ENTRIES);
	prm_set(wq, wq, log_wq_stride, LOG_SRQ_STRIDE);
	prm_set64(wq, wq, dbr_addr,
		  umr->srq_ring.iova + (1U << (LOG_SRQ_ENTRIES + LOG_SRQ_STRIDE)));
	error = hca_exec_ring(umr->hca, PRM_CMD_OP_CREATE_RMP, &in, sizeof(in), &umr->srq_ring,
			      &out, sizeof(out));
	umr->srqn = prm_get(create_rmp_out, &out, rmpn);
	return error;
}

static void describe_qp(const struct umr *umr, struct prm_qpc *qpc)
{
	prm_set(qpc, qpc, st, PRM_QP_ST_REG_UMR);
	prm_set(qpc, qpc, pm_state, PRM_QP_PM_MIGRATED);
	prm_set(qpc, qpc, pd, umr->pd);
	prm_set(qpc, qpc, rlky, 1);
	prm_set(qpc, qpc, mtu, IBV_MTU_4096);
	prm_set(qpc, qpc, log_msg_max, LOG_MESSAGE_SIZE);
	prm_set(qpc, qpc, log_ack_req_freq, LOG_ACK_FREQUENCY);
	prm_set(qpc, qpc, cqn_snd, umr->cqn);
	prm_set(qpc, qpc, cqn_rcv, umr->cqn);
	prm_set64(qpc, qpc, dbr_addr, umr->qp_record.iova);
	prm_set(ads, prm_child(qpc, qpc, primary_address_path), vhca_port_num, 1);
}

static int create_qp(struct umr *umr)
{
	struct prm_create_qp_in in = { 0 };
	struct prm_create_qp_out out = { 0 };
	struct prm_qpc *qpc = prm_child(create_qp_in, &in, qpc);
	unsigned int clocks = hca_cap(umr->hca, roce)
				      ? prm_get(roce_cap, &umr->hca->caps.roce, qp_ts_format)
				      : hca_cap(umr->hca, sq_ts_format);
	int error;

	describe_qp(umr, qpc);
	prm_set(qpc, qpc, xrcd, umr->xrcd);
	prm_set(qpc, qpc, srqn_rmpn_xrqn, umr->srqn);
	prm_set(qpc, qpc, latency_sensitive, 1);
	prm_set(qpc, qpc, fre, 1);
	prm_set(qpc, qpc, rq_type, PRM_ZERO_LEN_RQ);
	prm_set(qpc, qpc, log_sq_size, LOG_SEND_BLOCKS);
	prm_set(qpc, qpc, uar_page, umr->uar.index);
	prm_set(qpc, qpc, log_page_size, hca_ring_log_page_size(&umr->send_ring));

	/* A card with a real-time clock may lack the free-running one. */
	prm_set(qpc, qpc, ts_format,
		clocks ? PRM_TIMESTAMP_FORMAT_DEFAULT : PRM_TIMESTAMP_FORMAT_FREE_RUNNING);
	error = hca_exec_ring(umr->hca, PRM_CMD_OP_CREATE_QP, &in, sizeof(in), &umr->send_ring,
			      &out, sizeof(out));
	umr->qpn = prm_get(create_qp_out, &out, qpn);
	return error;
}

/* From RESET to RTS. The three commands have one layout. */
static int start_qp(struct umr *umr)
{
	static const enum prm_command steps[] = { PRM_CMD_OP_RST2INIT_QP, PRM_CMD_OP_INIT2RTR_QP,
						  PRM_CMD_OP_RTR2RTS_QP };
	int error = 0;

	umr->posted = 0;
	dma_publish(
		prm_bytes(qp_record, (struct prm_qp_record *)umr->qp_record.memory, send_counter),
		0);
	for (size_t i = 0; !error && i < ARRAY_SIZE(steps); i++) {
		struct prm_rst2init_qp_in in = { 0 };
		struct prm_rst2init_qp_out out;

		prm_set(rst2init_qp_in, &in, qpn, umr->qpn);
		describe_qp(umr, prm_child(rst2init_qp_in, &in, qpc));
		error = hca_exec(umr->hca, steps[i], &in, sizeof(in), &out, sizeof(out));
	}
	umr->running = !error;
	return error;
}

static int alloc_buffers(struct umr *umr)
{
	struct bus *bus = umr->hca->bus;
	int error = dma_alloc(bus, PRM_SEND_WQE_BB << LOG_SEND_BLOCKS, &umr->send_ring);

	error = error ?: dma_alloc(bus, sizeof(struct prm_cqe) << LOG_CQ_ENTRIES, &umr->cq_ring);
	error = error ?: dma_alloc(bus, PRM_ADAPTER_PAGE_SIZE, &umr->srq_ring);
	error = error ?: dma_alloc(bus, sizeof(struct prm_qp_record), &umr->qp_record);
	error = error ?: dma_alloc(bus, sizeof(struct prm_cq_record), &umr->cq_record);
	return error ?: dma_alloc(bus, LIST_SIZE, &umr->list);
}

static int note(struct umr *umr, unsigned int object, int error)
{
	if (!error)
		umr->made |= 1U << object;
	return error;
}

int umr_create(struct hca *hca, struct umr **result)
{
	struct umr *umr = heap_alloc(sizeof(*umr));
	int error;

	if (!umr)
		return refuse(ENOMEM, "no memory for a UMR queue");
	umr->hca = hca;
	pthread_mutex_init(&umr->lock, NULL);

	error = alloc_buffers(umr);
	error = error ?: note(umr, UAR, hca_uar_alloc(hca, &umr->uar));
	error = error ?: note(umr, PD, hca_alloc(hca, PRM_CMD_OP_ALLOC_PD, &umr->pd));
	if (!error && hca_cap(hca, xrc))
		error = note(umr, XRCD, hca_alloc(hca, PRM_CMD_OP_ALLOC_XRCD, &umr->xrcd));
	error = error ?: note(umr, SRQ, create_srq(umr));
	error = error ?: note(umr, LIST_KEY, create_list_key(umr));
	error = error ?: note(umr, CQ, create_cq(umr));
	error = error ?: note(umr, QP, create_qp(umr));
	error = error ?: start_qp(umr);
	if (error)
		umr_destroy(umr);
	else
		*result = umr;
	return error;
}

void umr_destroy(struct umr *umr)
{
	struct hca *hca = umr->hca;
	int error = 0;

	if (umr->made & 1U << QP)
		error = hca_destroy(hca, PRM_CMD_OP_DESTROY_QP, umr->qpn);
	if (umr->made & 1U << CQ)
		error = error ?: hca_destroy(hca, PRM_CMD_OP_DESTROY_CQ, umr->cqn);
	if (umr->made & 1U << SRQ)
		error = error ?: hca_destroy(hca, PRM_CMD_OP_DESTROY_RMP, umr->srqn);
	if (umr->made & 1U << XRCD)
		hca_destroy(hca, PRM_CMD_OP_DEALLOC_XRCD, umr->xrcd);
	if (umr->made & 1U << LIST_KEY)
		mkey_destroy(hca, umr->list_key);
	if (umr->made & 1U << PD)
		hca_destroy(hca, PRM_CMD_OP_DEALLOC_PD, umr->pd);
	if (umr->made & 1U << UAR)
		hca_uar_free(hca, &umr->uar);

	/* Memory that the card has not let go of stays until the card is stopped. */
	if (!error) {
		dma_free(hca->bus, &umr->list);
		dma_free(hca->bus, &umr->cq_record);
		dma_free(hca->bus, &umr->qp_record);
		dma_free(hca->bus, &umr->srq_ring);
		dma_free(hca->bus, &umr->cq_ring);
		dma_free(hca->bus, &umr->send_ring);
	}
	heap_free(umr);
}

/* Copies out the next completion, if there is one. */
static bool pop_completion(struct umr *umr, struct prm_cqe *copy)
{
	struct prm_cqe *cqe = umr->cq_ring.memory;
	uint32_t word;

	cqe += umr->consumed % (1U << LOG_CQ_ENTRIES);
	word = dma_observe(prm_bytes(cqe, cqe, owner));
	if (prm_from(cqe, word, opcode) == PRM_CQE_INVALID ||
	    prm_from(cqe, word, owner) != (umr->consumed >> LOG_CQ_ENTRIES & 1))
		return false;
	*copy = *cqe;
	dma_publish(umr->cq_record.memory, prm_bits(cq_record, consumer_index, ++umr->consumed));
	return true;
}

static int restart_qp(struct umr *umr)
{
	struct prm_qp_2rst_in in = { 0 };
	struct prm_qp_2rst_out out;
	struct prm_cqe late;
	int error;

	prm_set(qp_2rst_in, &in, qpn, umr->qpn);
	error = hca_run(umr->hca, 2RST_QP, &in, &out);
	if (error)
		return error;
	while (pop_completion(umr, &late))
		;
	return start_qp(umr);
}

static void post(struct umr *umr, struct request *request)
{
	const bool has_list = prm_get(wqe_umr, &request->umr, xlt_octowords);
	const size_t size = has_list ? sizeof(*request) : offsetof(struct request, list);
	const size_t half =
		((size_t)1 << hca_cap(umr->hca, log_bf_reg_size)) / 2 % prm_length(uar, blueflame);
	struct prm_qp_record *record = umr->qp_record.memory;
	const uint8_t *bytes = (const uint8_t *)request;

	prm_set(wqe_ctrl, &request->ctrl, opcode, PRM_OPCODE_UMR);
	prm_set(wqe_ctrl, &request->ctrl, index, umr->posted);
	prm_set(wqe_ctrl, &request->ctrl, qpn, umr->qpn);
	prm_set(wqe_ctrl, &request->ctrl, ds, size / PRM_SEND_WQE_DS);
	prm_set(wqe_ctrl, &request->ctrl, fm_ce_se,
		PRM_WQE_CTRL_CQ_UPDATE | PRM_FENCE_MODE_INITIATOR_SMALL);
	for (size_t done = 0; done < size; done += PRM_SEND_WQE_BB) {
		size_t block = umr->posted++ % (1U << LOG_SEND_BLOCKS);

		memcpy((uint8_t *)umr->send_ring.memory + block * PRM_SEND_WQE_BB, bytes + done,
		       min_u64(PRM_SEND_WQE_BB, size - done));
	}
	dma_publish(prm_bytes(qp_record, record, send_counter),
		    prm_bits(qp_record, send_counter, umr->posted));
	bus_write64(umr->hca->bus,
		    umr->uar.offset + prm_offset(uar, blueflame) + umr->doorbells++ % 2 * half,
		    load_be32(bytes), load_be32(bytes + sizeof(be32)));
}

/*
 * A card answers within microseconds, which is sooner than an interrupt could wake a sleeper. One
 * that takes longer may be emulated, by a thread that needs this CPU.
 */
static int await_completion(struct umr *umr)
{
	const struct timespec nap = clock_timespec(NAP_NS);
	const uint64_t began = clock_now();
	struct prm_cqe cqe;

	for (uint64_t waited = 0; !pop_completion(umr, &cqe); waited = clock_now() - began) {
		if (waited > umr->hca->timeout)
			health_fail(umr->hca, "it did not answer a change to a memory key");
		if (hca_dead(umr->hca))
			return health_refuse(umr->hca);
		bus_idle(umr->hca->bus);

		/* Unlike nanosleep(), this is no cancellation point. */
		if (waited > YIELD_NS)
			syscall(SYS_nanosleep, &nap, NULL);
		else if (waited > SPIN_NS)
			sched_yield();
	}
	if (prm_get(cqe, &cqe, opcode) != PRM_CQE_REQ)
		return refuse(EIO, "the card refused a change to a memory key (syndrome %#x, %#x)",
			      prm_get(cqe, &cqe, syndrome), prm_get(cqe, &cqe, vendor_err_synd));
	return 0;
}

static int execute(struct umr *umr, struct request *request)
{
	int error = 0;

	for (unsigned int attempt = 0; attempt < ATTEMPTS; attempt++) {
		if (!umr->running && restart_qp(umr))
			health_fail(umr->hca, "%s", log_reason());
		if (hca_dead(umr->hca))
			return health_refuse(umr->hca);
		post(umr, request);
		error = await_completion(umr);
		if (!error)
			return 0;
		umr->running = false;
	}
	return error;
}

static void begin_request(struct request *request, uint32_t key, const struct prm_mkc *mkc)
{
	*request = (struct request){ 0 };
	if (mkc)
		request->mkc = *mkc;
	prm_set(wqe_ctrl, &request->ctrl, imm, key);
	prm_set(mkc, &request->mkc, free, 0);
	prm_set(mkc, &request->mkc, qpn, prm_max(mkc, qpn));
	prm_set(mkc, &request->mkc, mkey_7_0, key);
}

/* The rights that this card lets a request name. */
static uint64_t access_mask(const struct hca *hca)
{
	uint64_t mask = PRM_MKEY_MASK_PD | PRM_MKEY_MASK_LR | PRM_MKEY_MASK_LW | PRM_MKEY_MASK_RR |
			PRM_MKEY_MASK_RW;

	if (hca_cap(hca, atomic) && !hca_cap(hca, umr_modify_atomic_disabled))
		mask |= PRM_MKEY_MASK_A;
	if (hca_cap(hca, relaxed_ordering_write_umr))
		mask |= PRM_MKEY_MASK_RELAXED_ORDERING_WRITE;
	if (hca_cap(hca, relaxed_ordering_read_umr))
		mask |= PRM_MKEY_MASK_RELAXED_ORDERING_READ;
	return mask;
}

/* With @mkc, the key is free, and the last piece brings it to life. */
static int write_list(struct umr *umr, const struct umr_list *list, const struct prm_mkc *mkc)
{
	const uint64_t enabling = PRM_MKEY_MASK_FREE | PRM_MKEY_MASK_KEY | PRM_MKEY_MASK_LEN |
				  PRM_MKEY_MASK_START_ADDR | PRM_MKEY_MASK_PAGE_SIZE;
	const uint64_t end = align_up((list->first + list->count) * list->entry_size, UMR_BLOCK);
	uint64_t offset = align_down(list->first * list->entry_size, UMR_BLOCK);
	struct request request;
	int error = 0;

	begin_request(&request, list->key, mkc);
	prm_set(wqe_umr, &request.umr, flags,
		PRM_UMR_TRANSLATION_OFFSET_EN |
			(mkc ? PRM_UMR_CHECK_NOT_FREE : PRM_UMR_CHECK_FREE));
	prm_set(wqe_data, &request.list, lkey, umr->list_key);
	prm_set64(wqe_data, &request.list, addr, umr->list.iova);

	for (; !error && offset < end; offset += LIST_SIZE) {
		const uint64_t size = min_u64(end - offset, LIST_SIZE);

		prm_set(wqe_umr, &request.umr, xlt_octowords, size / UMR_OCTWORD);
		prm_set(wqe_umr, &request.umr, xlt_offset, offset / UMR_OCTWORD);
		prm_set(wqe_umr, &request.umr, xlt_offset_47_16, offset / UMR_OCTWORD >> 16);
		prm_set(wqe_data, &request.list, byte_count, size);
		if (mkc && offset + size == end)
			prm_set64(wqe_umr, &request.umr, mkey_mask,
				  enabling | access_mask(umr->hca));

		pthread_mutex_lock(&umr->lock);
		memset(umr->list.memory, 0, size);
		if (list->fill)
			list->fill(list->source, offset / list->entry_size, size / list->entry_size,
				   umr->list.memory);
		error = execute(umr, &request);
		pthread_mutex_unlock(&umr->lock);
	}
	return error;
}

bool umr_can_fill(const struct hca *hca, uint64_t entries)
{
	return !hca_cap(hca, umr_modify_entity_size_disabled) &&
	       (hca_cap(hca, umr_extended_translation_offset) || entries < SHORT_LIST_LIMIT);
}

int umr_write(struct umr *umr, const struct umr_list *list)
{
	return write_list(umr, list, NULL);
}

int umr_enable(struct umr *umr, const struct umr_list *list, const struct prm_mkc *mkc)
{
	return write_list(umr, list, mkc);
}

uint32_t umr_pd(const struct umr *umr)
{
	return umr->pd;
}

static int execute_alone(struct umr *umr, struct request *request)
{
	int error;

	pthread_mutex_lock(&umr->lock);
	error = execute(umr, request);
	pthread_mutex_unlock(&umr->lock);
	return error;
}

/* As Linux's mlx5r_umr_revoke_mr(). It asks nothing of the key, which a program may have freed. */
int umr_revoke(struct umr *umr, uint32_t key)
{
	struct request request;

	begin_request(&request, key, NULL);
	prm_set(mkc, &request.mkc, free, 1);
	prm_set(mkc, &request.mkc, pd, umr->pd);
	prm_set(wqe_umr, &request.umr, flags, PRM_UMR_INLINE);
	prm_set64(wqe_umr, &request.umr, mkey_mask, PRM_MKEY_MASK_FREE | PRM_MKEY_MASK_PD);
	return execute_alone(umr, &request);
}

/* As Linux's mlx5r_umr_can_reconfig(). */
bool umr_can_change_access(const struct hca *hca, unsigned int changed)
{
	if (changed & IBV_ACCESS_REMOTE_ATOMIC && hca_cap(hca, atomic) &&
	    hca_cap(hca, umr_modify_atomic_disabled))
		return false;
	return !(changed & IBV_ACCESS_RELAXED_ORDERING) ||
	       (hca_cap(hca, relaxed_ordering_write) <= hca_cap(hca, relaxed_ordering_write_umr) &&
		hca_cap(hca, relaxed_ordering_read) <= hca_cap(hca, relaxed_ordering_read_umr));
}

int umr_set_access(struct umr *umr, uint32_t key, uint32_t pd, unsigned int old_access,
		   unsigned int access)
{
	struct request request;

	if (!umr_can_change_access(umr->hca, old_access ^ access))
		return refuse(EOPNOTSUPP,
			      "the card cannot change atomic rights or ordering in place");
	begin_request(&request, key, NULL);
	mkey_set_access(umr->hca, &request.mkc, access);
	prm_set(mkc, &request.mkc, pd, pd);
	prm_set(wqe_umr, &request.umr, flags, PRM_UMR_CHECK_FREE | PRM_UMR_INLINE);
	prm_set64(wqe_umr, &request.umr, mkey_mask, access_mask(umr->hca));
	return execute_alone(umr, &request);
}
