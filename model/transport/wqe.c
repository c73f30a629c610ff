/* SPDX-License-Identifier: MIT */
/* Reads a send WQE, and checks everything about it that does not depend on keys. */
#include <inttypes.h>

#include "model/transport/qp.h"

#define RC (1 << PRM_QP_ST_RC)
#define UC (1 << PRM_QP_ST_UC)
#define UD (1 << PRM_QP_ST_UD)

#define OPERATION(code, words, its_kind, its_services, ...) \
	[PRM_OPCODE_##code] = { words, PRM_OPCODE_##code, its_kind, its_services, { __VA_ARGS__ } }

static const struct operation operations[] = {
	OPERATION(NOP, "no-op", 0, RC | UC | UD, 0),
	OPERATION(UMR, "key update", 0, RC | UC | UD, 0),
	OPERATION(SEND, "send", IS_SEND, RC | UC | UD, OP_SEND_MIDDLE, OP_SEND_FIRST, OP_SEND_LAST,
		  OP_SEND_ONLY),
	OPERATION(SEND_IMM, "send", IS_SEND, RC | UC | UD, OP_SEND_MIDDLE, OP_SEND_FIRST,
		  OP_SEND_LAST_IMM, OP_SEND_ONLY_IMM),
	OPERATION(SEND_INVAL, "send with invalidate", IS_SEND, RC, OP_SEND_MIDDLE, OP_SEND_FIRST,
		  OP_SEND_LAST_INVALIDATE, OP_SEND_ONLY_INVALIDATE),
	OPERATION(RDMA_WRITE, "write", IS_WRITE, RC | UC, OP_WRITE_MIDDLE, OP_WRITE_FIRST,
		  OP_WRITE_LAST, OP_WRITE_ONLY),
	OPERATION(RDMA_WRITE_IMM, "write", IS_WRITE, RC | UC, OP_WRITE_MIDDLE, OP_WRITE_FIRST,
		  OP_WRITE_LAST_IMM, OP_WRITE_ONLY_IMM),
	OPERATION(RDMA_READ, "read", IS_READ, RC, [3] = OP_READ_REQUEST),
	OPERATION(ATOMIC_CS, "compare and swap", IS_ATOMIC, RC, [3] = OP_COMPARE_SWAP),
	OPERATION(ATOMIC_FA, "fetch and add", IS_ATOMIC, RC, [3] = OP_FETCH_ADD),
};

static const struct operation unknown_operation = { .name = "work request" };

static bool read_block(struct qp *qp, uint16_t index, uint8_t *block)
{
	uint32_t slot = index & ((1U << qp->log_sq_size) - 1);

	return buffer_read(&qp->engine->mmu, &qp->ring, qp->sq_offset + slot * PRM_SEND_WQE_BB,
			   block, PRM_SEND_WQE_BB);
}

bool wqe_fetch_control(struct qp *qp, uint16_t index, struct wqe *wqe)
{
	unsigned int opcode;

	wqe->operation = &unknown_operation;
	if (unlikely(!read_block(qp, index, wqe->bytes))) {
		wqe->control = (struct prm_wqe_ctrl){ 0 };
		return false;
	}
	opcode = prm_get(wqe_ctrl, &wqe->control, opcode);
	if (likely(opcode < ARRAY_SIZE(operations) && operations[opcode].name))
		wqe->operation = &operations[opcode];
	return true;
}

static bool check_control(struct qp *qp, uint16_t index, const struct wqe *wqe)
{
	const struct prm_wqe_ctrl *control = &wqe->control;
	unsigned int service = qp->service == SERVICE_UD ? UD : qp->service == SERVICE_UC ? UC : RC;
	uint16_t posted = qp->requester.posted - index;

	if (unlikely(prm_get(wqe_ctrl, control, index) != index ||
		     prm_get(wqe_ctrl, control, qpn) != qp->number))
		return violation(qp->engine, "WQE %u of QP %#x calls itself WQE %u of QP %#x",
				 index, qp->number, prm_get(wqe_ctrl, control, index),
				 prm_get(wqe_ctrl, control, qpn));
	if (unlikely(!wqe->size || wqe_blocks(control) > posted))
		return violation(qp->engine, "WQE %u of QP %#x has %u bytes, in %u posted blocks",
				 index, qp->number, wqe->size, posted);
	if (unlikely(!(wqe->operation->services & service) ||
		     (qp->client.any_pd && wqe->operation->kind)))
		return explain(qp->engine, "this kind of QP has no opcode %#x",
			       prm_get(wqe_ctrl, control, opcode));
	return true;
}

/* Gives the size of the segments that come before the data. */
static uint32_t find_headers(const struct qp *qp, struct wqe *wqe)
{
	uint32_t at = sizeof(wqe->control);

	if (qp->service == SERVICE_UD) {
		wqe->av = (const void *)&wqe->bytes[at];
		at += sizeof(*wqe->av);
	}
	if (wqe->operation->kind != IS_SEND) {
		wqe->remote = (const void *)&wqe->bytes[at];
		at += sizeof(*wqe->remote);
	}
	if (wqe->operation->kind == IS_ATOMIC) {
		wqe->atomic = (const void *)&wqe->bytes[at];
		at += sizeof(*wqe->atomic);
	}
	return at;
}

static bool find_data(struct qp *qp, struct wqe *wqe, uint64_t *length)
{
	struct mmu_segment *segment = wqe->segments;
	uint32_t at = find_headers(qp, wqe);

	for (*length = 0; at < wqe->size; *length += segment++->length) {
		const struct prm_wqe_inline *header = (const void *)&wqe->bytes[at];

		if (!prm_get(wqe_inline, header, is_inline)) {
			*segment = wqe_segment((const void *)header);
			at += sizeof(struct prm_wqe_data);
			continue;
		}
		if (operation_fetches(wqe->operation))
			return explain(qp->engine, "a %s cannot be inline", wqe->operation->name);
		*segment = (struct mmu_segment){ .length = prm_get(wqe_inline, header, byte_count),
						 .bytes = prm_bytes(wqe_inline, header, data) };
		at += align_up(sizeof(*header) + segment->length, PRM_SEND_WQE_DS);
	}
	if (unlikely(at > wqe->size))
		return violation(qp->engine,
				 "a WQE of QP %#x claims %u bytes, but its segments take %u",
				 qp->number, wqe->size, at);
	if (unlikely(qp->service == SERVICE_UD && !prm_get(av, wqe->av, extended)))
		return violation(qp->engine,
				 "QP %#x has a compact address vector; the card has none",
				 qp->number);
	return true;
}

static bool check_length(struct qp *qp, const struct wqe *wqe, uint64_t length)
{
	if (unlikely(length > qp->max_message))
		return explain(qp->engine,
			       "its %" PRIu64 " bytes are more than the QP's limit of %u", length,
			       qp->max_message);
	if (unlikely(wqe->operation->kind == IS_ATOMIC && length != sizeof(uint64_t)))
		return explain(qp->engine, "an atomic takes 8 bytes, not %" PRIu64, length);
	return true;
}

uint8_t wqe_fetch(struct qp *qp, uint16_t index, struct wqe *wqe)
{
	uint64_t length;

	wqe->length = 0;
	if (unlikely(!wqe_fetch_control(qp, index, wqe)))
		return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	wqe->size = prm_get(wqe_ctrl, &wqe->control, ds) * PRM_SEND_WQE_DS;
	if (unlikely(!check_control(qp, index, wqe)))
		return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	for (uint32_t at = PRM_SEND_WQE_BB; at < wqe->size; at += PRM_SEND_WQE_BB) {
		if (unlikely(!read_block(qp, ++index, &wqe->bytes[at])))
			return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	}

	if (!wqe->operation->kind)
		return 0;
	if (unlikely(!find_data(qp, wqe, &length)))
		return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	if (unlikely(!check_length(qp, wqe, length)))
		return PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR;
	wqe->length = length;
	return 0;
}
