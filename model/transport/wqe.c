/* SPDX-License-Identifier: MIT */
/* Reads a send WQE, and checks everything about it that does not depend on keys. */
#include <inttypes.h>

#include "model/transport/qp.h"

#define OPERATION(code, words, its_kind, ...) \
	[PRM_OPCODE_##code] = { words, PRM_OPCODE_##code, its_kind, { __VA_ARGS__ } }

static const struct wqe_operation operations[] = {
	OPERATION(NOP, "no-op", 0, 0),
	OPERATION(UMR, "key update", 0, 0),
	OPERATION(SEND, "send", IS_SEND, OP_SEND_MIDDLE, OP_SEND_FIRST, OP_SEND_LAST, OP_SEND_ONLY),
	OPERATION(SEND_IMM, "send", IS_SEND, OP_SEND_MIDDLE, OP_SEND_FIRST, OP_SEND_LAST_IMM,
		  OP_SEND_ONLY_IMM),
	OPERATION(SEND_INVAL, "send with invalidate", IS_SEND, OP_SEND_MIDDLE, OP_SEND_FIRST,
		  OP_SEND_LAST_INVALIDATE, OP_SEND_ONLY_INVALIDATE),
	OPERATION(RDMA_WRITE, "write", IS_WRITE, OP_WRITE_MIDDLE, OP_WRITE_FIRST, OP_WRITE_LAST,
		  OP_WRITE_ONLY),
	OPERATION(RDMA_WRITE_IMM, "write", IS_WRITE, OP_WRITE_MIDDLE, OP_WRITE_FIRST,
		  OP_WRITE_LAST_IMM, OP_WRITE_ONLY_IMM),
	OPERATION(RDMA_READ, "read", IS_READ, [3] = OP_READ_REQUEST),
	OPERATION(ATOMIC_CS, "compare and swap", IS_ATOMIC, [3] = OP_COMPARE_SWAP),
	OPERATION(ATOMIC_FA, "fetch and add", IS_ATOMIC, [3] = OP_FETCH_ADD),
	OPERATION(ATOMIC_MASKED_CS, "masked compare and swap",
		  IS_ATOMIC, [3] = OP_MASKED_COMPARE_SWAP),
	OPERATION(ATOMIC_MASKED_FA, "masked fetch and add", IS_ATOMIC, [3] = OP_MASKED_FETCH_ADD),
};

static const struct wqe_operation unknown_operation = { .name = "work request" };

static always_inline bool fetch_control(struct model_qp *qp, uint16_t index, struct model_wqe *wqe)
{
	unsigned int opcode;

	wqe->operation = &unknown_operation;
	if (unlikely(!send_ring_read(&qp->sq, index, wqe->bytes))) {
		wqe->control = (struct prm_wqe_ctrl){ 0 };
		return false;
	}
	opcode = prm_get(wqe_ctrl, &wqe->control, opcode);
	if (likely(opcode < ARRAY_SIZE(operations) && operations[opcode].name))
		wqe->operation = &operations[opcode];
	return true;
}

bool model_wqe_fetch_control(struct model_qp *qp, uint16_t index, struct model_wqe *wqe)
{
	return fetch_control(qp, index, wqe);
}

static bool check_control(struct model_qp *qp, uint16_t index, const struct model_wqe *wqe)
{
	const struct prm_wqe_ctrl *control = &wqe->control;

	if (unlikely(!send_ring_check(&qp->sq, index, control)))
		return false;
	if (unlikely(wqe->operation == &unknown_operation ||
		     !(qp->transport->opcodes >> wqe->operation->opcode & 1)))
		return explain(qp->engine, "this kind of QP has no opcode %#x",
			       prm_get(wqe_ctrl, control, opcode));
	if (unlikely(wqe->operation->packets[3] >= OP_MASKED_COMPARE_SWAP) &&
	    prm_get(wqe_ctrl, control, opmod) - PRM_OPMOD_EXT_ATOMIC > 1)
		return explain(qp->engine,
			       "a masked atomic has 4 or 8 bytes, which opmod %#x does not say",
			       prm_get(wqe_ctrl, control, opmod));
	return true;
}

/*
 * Finds the segments that come before the data, and gives their size. The model knows their order
 * here alone, and does not share it with the driver, so that each checks the other.
 */
static uint32_t find_headers(const struct model_qp *qp, struct model_wqe *wqe)
{
	uint32_t at = sizeof(wqe->control) + qp->transport->address_size;

	wqe->address = &wqe->bytes[sizeof(wqe->control)];
	if (wqe->operation->kind != IS_SEND) {
		wqe->remote = (const void *)&wqe->bytes[at];
		at += sizeof(*wqe->remote);
	}
	if (wqe->operation->kind == IS_ATOMIC) {
		const unsigned int operands = masked_operands(wqe->operation->packets[3]);

		wqe->atomic = (const void *)&wqe->bytes[at];
		wqe->word_size =
			operands && prm_get(wqe_ctrl, &wqe->control, opmod) == PRM_OPMOD_EXT_ATOMIC
				? sizeof(uint32_t)
				: sizeof(uint64_t);
		at += max_u64(sizeof(*wqe->atomic), (uint64_t)operands * wqe->word_size);
	}
	return at;
}

static bool find_data(struct model_qp *qp, struct model_wqe *wqe, uint64_t *length)
{
	struct mmu_segment *segment = wqe->segments;
	uint32_t at = find_headers(qp, wqe);

	for (*length = 0; at < wqe->size; *length += segment++->length) {
		at += wqe_take_segment(&wqe->bytes[at], segment);
		if (segment->bytes && operation_fetches(wqe->operation))
			return explain(qp->engine, "a %s cannot be inline", wqe->operation->name);
	}
	if (unlikely(at > wqe->size))
		return violation(qp->engine,
				 "a WQE of QP %#x claims %u bytes, but its segments take %u",
				 qp->owner.number, wqe->size, at);
	if (unlikely(!qp->transport->connected &&
		     !prm_get(av, (const struct prm_av *)wqe->address, extended)))
		return violation(qp->engine,
				 "QP %#x has a compact address vector; the card has none",
				 qp->owner.number);
	return true;
}

static bool check_length(struct model_qp *qp, const struct model_wqe *wqe, uint64_t length)
{
	if (unlikely(length > qp->max_message))
		return explain(qp->engine,
			       "its %" PRIu64 " bytes are more than the QP's limit of %u", length,
			       qp->max_message);
	if (unlikely(wqe->operation->kind == IS_ATOMIC && length != wqe->word_size))
		return explain(qp->engine, "an atomic takes %u bytes, not %" PRIu64, wqe->word_size,
			       length);
	return true;
}

uint8_t model_wqe_fetch(struct model_qp *qp, uint16_t index, struct model_wqe *wqe)
{
	uint64_t length;

	wqe->length = 0;
	if (unlikely(!fetch_control(qp, index, wqe)))
		return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	wqe->size = wqe_size(&wqe->control);
	if (unlikely(!check_control(qp, index, wqe) ||
		     !send_ring_read_rest(&qp->sq, index, wqe->bytes, wqe->size)))
		return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;

	if (!wqe->operation->kind)
		return 0;
	if (unlikely(!find_data(qp, wqe, &length)))
		return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	if (unlikely(!check_length(qp, wqe, length)))
		return PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR;
	wqe->length = length;
	return 0;
}
