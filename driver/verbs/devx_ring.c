/* SPDX-License-Identifier: MIT */
/*
 * The memory of a DEVX program's queues and keys: telling firmware that it lies in a umem, and
 * telling the pager where the rings are, and polls where the keys lead.
 */
#include "prm/ethernet.h"
#include "verbs/destination.h"
#include "verbs/devx.h"

#define LOG_SEGMENT_SIZE 4

/* Where a command says that something is in a umem: the position of a bit, and of the number. */
struct umem_fields {
	unsigned int valid, id;
};

#define FIELD_IN(offset, layout, name)                                             \
	((unsigned int)prm_field_##layout##__##name + PRM_POSITION(offset, 0, 0) - \
	 PRM_POSITION(0, 0, 0))
#define UMEM(offset, layout, stem)                               \
	{                                                        \
		FIELD_IN(offset, layout, stem##_umem_valid),     \
			FIELD_IN(offset, layout, stem##_umem_id) \
	}
#define WQ(command, context) (prm_offset_##command##__ctx + prm_offset_##context##__wq)

static const struct placement {
	uint16_t opcode, size; /* up to the list of pages */
	struct umem_fields ring, record;
} placements[] = {
	{ PRM_CMD_OP_CREATE_MKEY,
	  sizeof(struct prm_create_mkey_in),
	  UMEM(0, create_mkey_in, mkey),
	  { 0 } },
	{ PRM_CMD_OP_CREATE_CQ, sizeof(struct prm_create_cq_in), UMEM(0, create_cq_in, cq),
	  UMEM(prm_offset_create_cq_in__cq_context, cqc, dbr) },
	{ PRM_CMD_OP_MODIFY_CQ, sizeof(struct prm_modify_cq_in), UMEM(0, create_cq_in, cq), { 0 } },
	{ PRM_CMD_OP_CREATE_QP, sizeof(struct prm_create_qp_in), UMEM(0, create_qp_in, wq),
	  UMEM(prm_offset_create_qp_in__qpc, qpc, dbr) },
	{ PRM_CMD_OP_CREATE_RMP, sizeof(struct prm_create_rmp_in),
	  UMEM(WQ(create_rmp_in, rmpc), wq, wq), UMEM(WQ(create_rmp_in, rmpc), wq, dbr) },
	{ PRM_CMD_OP_CREATE_RQ, sizeof(struct prm_create_rq_in),
	  UMEM(WQ(create_rq_in, rqc), wq, wq), UMEM(WQ(create_rq_in, rqc), wq, dbr) },
	{ PRM_CMD_OP_CREATE_SQ, sizeof(struct prm_create_sq_in),
	  UMEM(WQ(create_sq_in, sqc), wq, wq), UMEM(WQ(create_sq_in, sqc), wq, dbr) },
};

static bool is_key_without_pages(const struct prm_create_mkey_in *in)
{
	const struct prm_mkc *mkc = prm_child(create_mkey_in, in, memory_key_mkey_entry);

	return prm_get(mkc, mkc, access_mode_4_2) ||
	       prm_get(mkc, mkc, access_mode_1_0) != PRM_MKC_ACCESS_MODE_MTT;
}

/* No public header says where this command names its umems, so only the lack of pages can tell. */
static void mark_xrc_srq(struct prm_create_xrc_srq_in *in)
{
	prm_set(create_xrc_srq_in, in, xrc_srq_umem_valid, 1);
	prm_set(xrc_srqc, prm_child(create_xrc_srq_in, in, xrc_srq_context_entry), dbr_umem_valid,
		1);
}

/*
 * Linux sets these bits whatever the command holds, in devx_set_umem_valid(), so its programs leave
 * them out. Programs for VFIO may list pages instead. A bit is therefore set only where the command
 * names a umem that exists; and where its number is 0, only if no pages are listed.
 */
void devx_mark_umems(struct adapter *adapter, void *in, size_t inlen)
{
	const unsigned int opcode = prm_get(mbox_in, (struct prm_mbox_in *)in, opcode);

	if (opcode == PRM_CMD_OP_CREATE_XRC_SRQ && inlen == sizeof(struct prm_create_xrc_srq_in))
		mark_xrc_srq(in);
	for (const struct placement *it = placements; it < placements + ARRAY_SIZE(placements);
	     it++) {
		const struct umem_fields both[] = { it->ring, it->record };

		if (it->opcode != opcode || inlen < it->size ||
		    (opcode == PRM_CMD_OP_CREATE_MKEY && is_key_without_pages(in)))
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(both) && both[i].valid; i++) {
			const uint32_t id = prm_read(in, both[i].id);

			if ((id || inlen == it->size) && devx_umem_at(adapter, id, 0, 0))
				prm_write(in, both[i].valid, 1);
		}
	}
}

static uint32_t address_size_of(unsigned int service)
{
	if (service == PRM_QP_ST_UD || service == PRM_QP_ST_DCI)
		return sizeof(struct prm_av);
	return service == PRM_QP_ST_XRC ? sizeof(struct prm_wqe_xrc) : 0;
}

/* One buffer holds the receive ring, and then the send ring. */
static bool describe_qp(struct adapter *adapter, const struct prm_create_qp_in *in,
			struct odp_queue *rings)
{
	const struct prm_qpc *qpc = prm_child(create_qp_in, in, qpc);
	const uint8_t *memory;
	size_t send_offset;

	rings->address_size = address_size_of(prm_get(qpc, qpc, st));
	rings->log_recv_stride = prm_get(qpc, qpc, log_rq_stride) + LOG_SEGMENT_SIZE;
	if (prm_get(qpc, qpc, rq_type) == PRM_NON_ZERO_RQ)
		rings->recv_entries = 1U << prm_get(qpc, qpc, log_rq_size);
	if (!prm_get(qpc, qpc, no_sq))
		rings->send_blocks = 1U << prm_get(qpc, qpc, log_sq_size);
	send_offset =
		align_up((size_t)rings->recv_entries << rings->log_recv_stride, PRM_SEND_WQE_BB);
	memory = devx_umem_at(adapter, prm_get(create_qp_in, in, wq_umem_id),
			      prm_get64(create_qp_in, in, wq_umem_offset),
			      send_offset + (size_t)rings->send_blocks * PRM_SEND_WQE_BB);
	if (!memory || !prm_get(create_qp_in, in, wq_umem_valid))
		return false;
	rings->recv_ring = memory;
	rings->send_ring = memory + send_offset;
	return true;
}

static bool describe_rmp(struct adapter *adapter, const struct prm_create_rmp_in *in,
			 struct odp_queue *rings)
{
	const struct prm_rmpc *rmpc = prm_child(create_rmp_in, in, ctx);
	const struct prm_wq *wq = prm_child(rmpc, rmpc, wq);

	rings->shared = true;
	rings->no_links = prm_get(wq, wq, wq_type) == PRM_WQ_TYPE_CYCLIC &&
			  prm_get(rmpc, rmpc, basic_cyclic_rcv_wqe);
	rings->recv_entries = 1U << prm_get(wq, wq, log_wq_sz);
	rings->log_recv_stride = prm_get(wq, wq, log_wq_stride);
	rings->recv_ring = devx_umem_at(adapter, prm_get(wq, wq, wq_umem_id),
					prm_get64(wq, wq, wq_umem_offset),
					(uint64_t)rings->recv_entries << rings->log_recv_stride);
	return rings->recv_ring && prm_get(wq, wq, wq_umem_valid);
}

static bool describe_xrc_srq(struct adapter *adapter, const struct prm_create_xrc_srq_in *in,
			     struct odp_queue *rings)
{
	const struct prm_xrc_srqc *srqc = prm_child(create_xrc_srq_in, in, xrc_srq_context_entry);

	rings->shared = true;
	rings->recv_entries = 1U << prm_get(xrc_srqc, srqc, log_xrc_srq_size);
	rings->log_recv_stride = prm_get(xrc_srqc, srqc, log_rq_stride) + LOG_SEGMENT_SIZE;
	rings->recv_ring = devx_umem_at(adapter, prm_get(create_xrc_srq_in, in, xrc_srq_umem_id),
					prm_get64(create_xrc_srq_in, in, xrc_srq_umem_offset),
					(uint64_t)rings->recv_entries << rings->log_recv_stride);
	return rings->recv_ring && prm_get(create_xrc_srq_in, in, xrc_srq_umem_valid);
}

/* A key on a umem may be named in a request of a verbs QP, whose poll must then write there. */
static int register_key(struct mlx5dv_devx_obj *object, const struct prm_create_mkey_in *in)
{
	struct adapter *adapter = object->handle.object.context->adapter;
	const struct prm_mkc *mkc = prm_child(create_mkey_in, in, memory_key_mkey_entry);
	const struct destination destination = {
		.key = object->number << MKEY_TAG_BITS | prm_get(mkc, mkc, mkey_7_0),
		.start = prm_get64(mkc, mkc, start_addr),
		.length = prm_get64(mkc, mkc, len),
		.address = (uintptr_t)devx_umem_at(
			adapter, prm_get(create_mkey_in, in, mkey_umem_id),
			prm_get64(create_mkey_in, in, mkey_umem_offset), prm_get64(mkc, mkc, len)),
	};

	if (!destination.address || !prm_get(create_mkey_in, in, mkey_umem_valid) ||
	    !prm_get(mkc, mkc, lw))
		return 0;
	object->key = destination.key;
	return destination_add(object->handle.object.context, &destination);
}

int devx_memory_register(struct mlx5dv_devx_obj *object, const void *in, size_t inlen)
{
	struct adapter *adapter = object->handle.object.context->adapter;
	struct odp_queue *rings = &object->rings;
	bool found = false;

	*rings = (struct odp_queue){ .number = NO_QUEUE, .borrowed = true };
	if (object->opcode == PRM_CMD_OP_CREATE_QP && inlen >= sizeof(struct prm_create_qp_in))
		found = describe_qp(adapter, in, rings);
	if (object->opcode == PRM_CMD_OP_CREATE_RMP && inlen >= sizeof(struct prm_create_rmp_in))
		found = describe_rmp(adapter, in, rings);
	if (object->opcode == PRM_CMD_OP_CREATE_XRC_SRQ &&
	    inlen >= sizeof(struct prm_create_xrc_srq_in))
		found = describe_xrc_srq(adapter, in, rings);
	if (object->opcode == PRM_CMD_OP_CREATE_MKEY && inlen >= sizeof(struct prm_create_mkey_in))
		return register_key(object, in);
	return found ? rings_register(adapter, rings, object->number) : 0;
}

void devx_note_rnr_timer(struct adapter *adapter, struct odp_queue *rings, const void *in,
			 size_t inlen)
{
	const unsigned int opcode = prm_get(mbox_in, (const struct prm_mbox_in *)in, opcode);
	const struct prm_init2rtr_qp_in *change = in;

	if (rings->number == NO_QUEUE || inlen < sizeof(*change))
		return;
	if (opcode == PRM_CMD_OP_INIT2RTR_QP ||
	    ((opcode == PRM_CMD_OP_RTR2RTS_QP || opcode == PRM_CMD_OP_RTS2RTS_QP) &&
	     prm_get(init2rtr_qp_in, change, opt_param_mask) & PRM_QP_OPTPAR_RNR_TIMEOUT))
		odp_queue_set_rnr_timer(
			adapter->odp, rings,
			prm_get(qpc, prm_child(init2rtr_qp_in, change, qpc), min_rnr_nak));
}
