/* SPDX-License-Identifier: MIT */
/* Building send WQEs: the pieces that both posting interfaces share. All need the queue's lock. */
#ifndef VERBS_WQE_H
#define VERBS_WQE_H

#include <string.h>

#include "prm/send_wqe.h"
#include "verbs/ah.h"
#include "verbs/qp.h"

#define SEGMENTS_PER_BLOCK (PRM_SEND_WQE_BB / PRM_SEND_WQE_DS)
#define SEGMENTS_OF(type) ((uint32_t)(sizeof(type) / PRM_SEND_WQE_DS))

/* A WQE counts its segments in six bits, so the last of a 1024-byte WQE cannot be used. */
#define MAX_WQE_CONTENT (PRM_WQE_CTRL_DS_MASK * PRM_SEND_WQE_DS)

/* A byte count of 0 stands for this, the most that one data segment holds. */
#define MAX_SEGMENT_LENGTH (UINT32_C(1) << 31)

/* A request that changes a key. The new entries of its list follow, in whole blocks. */
struct umr_wqe {
	struct prm_wqe_ctrl ctrl;
	struct prm_wqe_umr umr;
	struct prm_mkc mkc;
	struct prm_wqe_data entries[];
};

#define BIND_WQE_SIZE (sizeof(struct umr_wqe) + PRM_SEND_WQE_BB)
#define MAX_UMR_WQE_SIZE (PRM_WQE_CTRL_DS_MASK / SEGMENTS_PER_BLOCK * PRM_SEND_WQE_BB)

/* What a request's opcode is to the card, and to the program when it completes. */
struct operation {
	uint8_t opcode, wc_opcode;
};

static const struct operation operations[] = {
	[IBV_WR_RDMA_WRITE] = { PRM_OPCODE_RDMA_WRITE, IBV_WC_RDMA_WRITE },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { PRM_OPCODE_RDMA_WRITE_IMM, IBV_WC_RDMA_WRITE },
	[IBV_WR_SEND] = { PRM_OPCODE_SEND, IBV_WC_SEND },
	[IBV_WR_SEND_WITH_IMM] = { PRM_OPCODE_SEND_IMM, IBV_WC_SEND },
	[IBV_WR_RDMA_READ] = { PRM_OPCODE_RDMA_READ, IBV_WC_RDMA_READ },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { PRM_OPCODE_ATOMIC_CS, IBV_WC_COMP_SWAP },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { PRM_OPCODE_ATOMIC_FA, IBV_WC_FETCH_ADD },
	[IBV_WR_LOCAL_INV] = { PRM_OPCODE_UMR, IBV_WC_LOCAL_INV },
	[IBV_WR_BIND_MW] = { PRM_OPCODE_UMR, IBV_WC_BIND_MW },
	[IBV_WR_SEND_WITH_INV] = { PRM_OPCODE_SEND_INVAL, IBV_WC_SEND },
	[IBV_WR_DRIVER1] = { PRM_OPCODE_UMR, MLX5DV_WC_UMR },
};

static always_inline uint32_t sq_retired(const struct send_queue *sq)
{
	return (union send_mark){ .word = __atomic_load_n(&sq->tail.word, __ATOMIC_ACQUIRE) }
		.requests;
}

static always_inline uint32_t sq_outstanding(const struct send_queue *sq)
{
	const uint32_t retired = sq_retired(sq);

	return sq->requests - retired;
}

static always_inline bool sq_has_opcode(const struct send_queue *sq, unsigned int opcode)
{
	return opcode < 32 && sq->opcodes >> opcode & 1;
}

/* The same, and the request needs no address. */
static always_inline bool sq_has_short_opcode(const struct send_queue *sq, unsigned int opcode)
{
	return opcode < 32 && sq->short_opcodes >> opcode & 1;
}

/* The same, and the QP can send, and the queue has room: the one test of the fast path. */
static always_inline bool sq_takes_short(const struct send_queue *sq, enum ibv_wr_opcode opcode)
{
	const uint32_t full = sq_retired(sq) + sq->shorts[opcode].limit;

	return (int32_t)(sq->requests - full) < 0;
}

/* How many requests may be outstanding: max_wr, or 0 while the QP cannot send. */
void sq_set_limit(struct send_queue *sq, uint32_t limit);

/* The error for a request that found no room, or whose opcode the transport lacks. */
int sq_refuse(const struct qp *qp, unsigned int opcode) __attribute__((cold));

static always_inline struct prm_wqe_ctrl *sq_entry(const struct send_queue *sq, uint32_t block)
{
	return (struct prm_wqe_ctrl *)(sq->ring +
				       (size_t)(block & sq->block_mask) * PRM_SEND_WQE_BB);
}

/* The first eight bytes of a WQE, but for its index. */
static always_inline be64 wqe_start(const struct send_queue *sq, uint8_t opcode, uint32_t segments)
{
	return (be64){ htobe64((uint64_t)prm_bits(wqe_ctrl, opcode, opcode) << 32 | sq->qpn |
			       prm_bits(wqe_ctrl, ds, segments)) };
}

/* Where a request has been put. */
struct send_place {
	struct prm_wqe_ctrl *wqe;
	struct send_slot *slot;
	uint32_t block;
};

/* Moves the head past a request, of one block for now. */
static always_inline struct send_place sq_advance(struct send_queue *sq, struct operation operation)
{
	const uint32_t block = sq->block;
	const struct send_place place = { sq_entry(sq, block), &sq->slots[block & sq->block_mask],
					  block };

	place.slot->end.requests = ++sq->requests;
	place.slot->end.block = sq->block = block + 1;
	place.slot->end.wc_opcode = operation.wc_opcode;
	return place;
}

/* Writes that request's control segment. @immediate is in host order. */
static always_inline void wqe_put_control(struct send_queue *sq, struct send_place place,
					  const be64 *start, unsigned int flags, uint32_t immediate)
{
	const uint16_t index = htobe16((uint16_t)place.block);

	*(be64 *)prm_bytes(wqe_ctrl, place.wqe, fm_ce_se) =
		sq->control[(flags & SEND_CONTROL_FLAGS) | sq->after_umr];
	if (immediate)
		prm_put(wqe_ctrl, place.wqe, imm, immediate);
	sq->after_umr = 0;

	/* The index is the two bytes between the opcode and its modifier. */
	*(be64 *)place.wqe = *start;
	memcpy((uint8_t *)prm_bytes(wqe_ctrl, place.wqe, index) + 1, &index, sizeof(index));
}

/* Both of those, for @wqe, which is at the head. wqe_close() must follow. */
static always_inline void wqe_open(struct send_queue *sq, struct prm_wqe_ctrl *wqe,
				   struct operation operation, uint64_t wr_id, unsigned int flags,
				   uint32_t immediate)
{
	const be64 start = wqe_start(sq, operation.opcode, 0);
	struct send_place place = sq_advance(sq, operation);

	place.wqe = wqe;
	place.slot->wr_id = wr_id;
	wqe_put_control(sq, place, &start, flags, immediate);
	if (operation.opcode == PRM_OPCODE_UMR)
		sq->after_umr = SEND_AFTER_UMR;
}

void wqe_extend(struct send_queue *sq, struct prm_wqe_ctrl *wqe, uint32_t segments);

/* Gives the latest request its size, once all of it is written. */
static always_inline void wqe_close(struct send_queue *sq, struct prm_wqe_ctrl *wqe,
				    uint32_t segments)
{
	prm_put_byte(wqe_ctrl, wqe, ds, segments);
	if (segments > SEGMENTS_PER_BLOCK)
		wqe_extend(sq, wqe, segments);
}

static always_inline struct prm_wqe_parts wqe_parts(uint32_t address_size,
						    enum ibv_wr_opcode opcode)
{
	return prm_wqe_parts(address_size, operations[opcode].opcode);
}

static always_inline void *wqe_at(struct prm_wqe_ctrl *wqe, uint32_t offset)
{
	return (uint8_t *)wqe + offset;
}

static always_inline void wqe_put_remote(struct prm_wqe_raddr *remote, uint64_t address,
					 uint32_t rkey)
{
	prm_set64(wqe_raddr, remote, raddr, address);
	prm_put(wqe_raddr, remote, rkey, rkey);
	prm_put(wqe_raddr, remote, reserved, 0);
}

static always_inline void wqe_put_atomic(struct prm_wqe_atomic *atomic, uint64_t swap_or_add,
					 uint64_t compare)
{
	prm_set64(wqe_atomic, atomic, swap_add, swap_or_add);
	prm_set64(wqe_atomic, atomic, compare, compare);
}

static always_inline void wqe_put_destination(struct prm_av *av, const struct ibv_ah *ah,
					      uint32_t qpn, uint32_t qkey)
{
	*av = to_ah(ah)->av;
	prm_put(av, av, qkey, qkey);
	prm_put(av, av, dqp, prm_bits(av, extended, 1) | prm_bits(av, dqp, qpn));
}

static always_inline void wqe_put_xrc_srq(struct prm_wqe_xrc *xrc, uint32_t number)
{
	*xrc = (struct prm_wqe_xrc){ 0 };
	prm_put(wqe_xrc, xrc, xrc_srqn, number);
}

static always_inline void wqe_put_data(struct prm_wqe_data *data, uint32_t lkey, uint64_t address,
				       uint32_t length)
{
	prm_put(wqe_data, data, byte_count, length);
	prm_put(wqe_data, data, lkey, lkey);
	prm_set64(wqe_data, data, addr, address);
}

/* Neither 0, which takes no segment, nor 2 GiB or more, which byte_count cannot hold. */
static always_inline bool length_is_plain(uint32_t length)
{
	return (int32_t)length > 0;
}

/* Each returns how many segments it wrote, or a negative errno. A negative count is taken as 0. */
int wqe_put_list(struct prm_wqe_data *data, uint32_t most, const struct ibv_sge *list,
		 size_t count);
int wqe_put_inline(void *at, uint32_t most, const struct ibv_data_buf *buffers, size_t count);
int wqe_put_inline_list(const struct send_queue *sq, void *at, const struct ibv_sge *list,
			int count);

/* These count the control segment too, which wqe_open() then fills in. */
int wqe_put_bind(const struct qp *qp, void *wqe, const struct ibv_mw *mw, uint32_t rkey,
		 const struct ibv_mw_bind_info *info);
int wqe_put_invalidate(void *wqe, uint32_t key);

/* Starts a UMR that changes nothing. The functions after it add changes. */
void umr_wqe_start(struct umr_wqe *wqe, uint32_t key);
void umr_wqe_select(struct umr_wqe *wqe, uint64_t fields);
void umr_wqe_set_access(struct umr_wqe *wqe, unsigned int access);

/* Pads the @count entries that were written, and makes them the key's. */
void umr_wqe_set_entries(struct umr_wqe *wqe, uint32_t count, uint64_t length);
uint32_t umr_wqe_segments(const struct umr_wqe *wqe);

void sq_ring_assisted(struct qp *qp, const struct prm_wqe_ctrl *last);

static always_inline void sq_publish(struct qp *qp)
{
	dma_publish(prm_bytes(qp_record, qp->record, send_counter),
		    prm_bits(qp_record, send_counter, qp->sq.block));
}

/* Hands the card everything up to the head. @last is the latest WQE. */
static always_inline void sq_ring(struct qp *qp, const struct prm_wqe_ctrl *last, bool assisted)
{
	struct send_queue *sq = &qp->sq;
	uintptr_t doorbell = sq->doorbell;

	if (assisted) {
		sq_ring_assisted(qp, last);
		return;
	}
	sq_publish(qp);

	/* The card reads the record when the doorbell rings, so it must be there first. */
	dma_wmb();

	/* One store, to an uncached page: QPs can share the register without a lock or a flush. */
	__atomic_store_n((uint64_t *)doorbell, ((const be64 *)last)->raw, __ATOMIC_RELAXED);
	sq->doorbell = doorbell ^ sq->doorbell_toggle;
}

#endif
