/* SPDX-License-Identifier: MIT */
/*
 * On-demand paging. An absent page raises an event and stops one stream of one QP: a requester
 * stalls, and a responder answers that it is not ready, until PAGE_FAULT_RESUME.
 */
#include "model/transport/qp.h"

/* A token leads back to its QP and stream. The bits above them tell it from earlier ones. */
#define TOKEN_STREAM_SHIFT LOG_MAX_QPS
#define TOKEN_QP_MASK ((1U << TOKEN_STREAM_SHIFT) - 1) /* a card's QPs differ in no higher bit */
#define TOKEN_COUNT_SHIFT (TOKEN_STREAM_SHIFT + 2)
#define TOKEN_MASK prm_max(page_fault_resume_in, token)

#define CAN(name) prm_field_odp_per_transport_service_cap__##name

void page_fault_describe(struct prm_cmd_hca_cap *general, struct prm_odp_cap *odp)
{
	static const uint32_t reliable[] = { CAN(send), CAN(receive), CAN(write),
					     CAN(read), CAN(atomic),  CAN(srq_receive) };

	prm_set(cmd_hca_cap, general, pg, 1);
	for (size_t i = 0; i < ARRAY_SIZE(reliable); i++) {
		prm_write(prm_child(odp_cap, odp, rc_odp_caps), reliable[i], 1);
		prm_write(prm_child(odp_cap, odp, xrc_odp_caps), reliable[i], 1);
		prm_write(prm_child(odp_cap, odp, dc_odp_caps), reliable[i], 1);
	}
	prm_write(prm_child(odp_cap, odp, ud_odp_caps), CAN(send), 1);
}

static bool can_fault(struct model_qp *qp, unsigned int capability)
{
	const struct prm_odp_cap *caps = &qp->engine->model->odp_caps;
	const void *service = (const uint8_t *)caps + qp->transport->odp_caps;

	return (qp->state != PRM_QP_STATE_ERR && prm_read(service, capability)) ||
	       explain(qp->engine,
		       "a page is absent, and the card's paging does not cover this use");
}

static struct page_fault *begin(struct model_qp *qp, enum fault_stream stream, unsigned int type,
				uint32_t psn)
{
	uint32_t token = ++qp->fault_count << TOKEN_COUNT_SHIFT | stream << TOKEN_STREAM_SHIFT |
			 (qp->owner.number & TOKEN_QP_MASK);

	qp->faults[stream] =
		(struct page_fault){ .type = type, .token = token & TOKEN_MASK, .psn = psn };
	return &qp->faults[stream];
}

static bool report(struct model_qp *qp, struct page_fault *fault, struct prm_eqe *eqe,
		   unsigned int subtype)
{
	struct model *model = qp->engine->model;

	prm_set(eqe, eqe, type, PRM_EVENT_TYPE_PAGE_FAULT);
	prm_set(eqe, eqe, sub_type, subtype);
	if (!card_post_event(model, eqe))
		return explain(qp->engine, "a page is absent, and no EQ takes page faults");
	model->counters.page_faults++;
	fault->state = FAULT_PENDING;
	return true;
}

static bool report_wqe(struct model_qp *qp, struct page_fault *fault, uint32_t queue,
		       uint16_t index, const struct mmu_access *access)
{
	struct prm_eqe eqe = { 0 };
	struct prm_eqe_wqe_fault *data = prm_bytes(eqe, &eqe, data);

	fault->queue = queue;
	prm_set(eqe_wqe_fault, data, bytes_committed, access->offset);
	prm_set(eqe_wqe_fault, data, wqe_index, index);
	prm_set(eqe_wqe_fault, data, packet_length, access->length);
	prm_set(eqe_wqe_fault, data, token, fault->token);
	prm_set(eqe_wqe_fault, data, type, fault->type);
	prm_set(eqe_wqe_fault, data, wq_number, queue);
	return report(qp, fault, &eqe, PRM_PFAULT_SUBTYPE_WQE);
}

bool page_fault_in_send(struct model_qp *qp, enum fault_stream stream, const struct flight *flight,
			uint32_t psn, const struct mmu_access *access)
{
	static const uint32_t capabilities[] = { CAN(send), CAN(write), CAN(read), CAN(atomic) };
	unsigned int type = stream == FAULT_GATHER ? PRM_WQE_PF_TYPE_REQ_SEND_OR_WRITE
						   : PRM_WQE_PF_TYPE_REQ_READ_OR_ATOMIC;

	return can_fault(qp, capabilities[log2_down(flight->operation->kind)]) &&
	       report_wqe(qp, begin(qp, stream, type, psn), qp->owner.number, flight->index,
			  access);
}

bool page_fault_in_receive(struct model_qp *qp, uint32_t psn, const struct mmu_access *access)
{
	unsigned int type = qp->srq ? PRM_WQE_PF_TYPE_RMP : PRM_WQE_PF_TYPE_RESP;

	return can_fault(qp, qp->srq ? CAN(srq_receive) : CAN(receive)) &&
	       report_wqe(qp, begin(qp, FAULT_PLACE, type, psn),
			  qp->srq ? qp->srq->owner.number : qp->owner.number, qp->responder.held,
			  access);
}

bool page_fault_in_rdma(struct model_qp *qp, uint32_t psn, const struct mmu_access *access)
{
	bool reads = access->right == MMU_REMOTE_READ;
	struct prm_eqe eqe = { 0 };
	struct prm_eqe_rdma_fault *data = prm_bytes(eqe, &eqe, data);
	struct page_fault *fault;

	if (!can_fault(qp, reads			 ? CAN(read)
			   : access->right == MMU_ATOMIC ? CAN(atomic)
							 : CAN(write)))
		return false;
	fault = begin(qp, reads ? FAULT_SERVE : FAULT_PLACE,
		      PRM_PFAULT_RDMA | (reads ? 0 : PRM_PFAULT_WRITE), psn);
	fault->queue = fault->token;
	prm_set(eqe_rdma_fault, data, bytes_committed, access->offset);
	prm_set(eqe_rdma_fault, data, r_key, access->segments->key);
	prm_set(eqe_rdma_fault, data, packet_length, access->length);
	prm_set(eqe_rdma_fault, data, rdma_op_len, access->segments->length);
	prm_set64(eqe_rdma_fault, data, rdma_va, access->segments->address);
	prm_set(eqe_rdma_fault, data, type, fault->type);
	prm_set(eqe_rdma_fault, data, token, fault->token);
	return report(qp, fault, &eqe, PRM_PFAULT_SUBTYPE_RDMA);
}

bool page_fault_give_up(struct model_qp *qp, struct page_fault *fault, uint32_t psn)
{
	if (psn_distance(psn, fault->psn))
		return false;
	fault->state = FAULT_NONE;
	mmu_explain(&qp->engine->mmu, "a page is absent, and the driver could not bring it in");
	return true;
}

int handle_page_fault_resume(struct model *model, struct command *command)
{
	const struct prm_page_fault_resume_in *in = command->in;
	uint32_t token = prm_get(page_fault_resume_in, in, token);
	uint32_t type = prm_get(page_fault_resume_in, in, page_fault_type);
	uint32_t queue = prm_get(page_fault_resume_in, in, wq_number);
	enum fault_stream stream = (token >> TOKEN_STREAM_SHIFT) % FAULT_STREAMS;
	const uint32_t high_bits = model->engine->owners.first & ~TOKEN_QP_MASK;
	struct model_qp *qp = qp_find(model->engine, high_bits | (token & TOKEN_QP_MASK));
	struct page_fault *fault = qp ? &qp->faults[stream] : NULL;

	/* The QP may have failed, or been reset or destroyed, while software was at work. */
	if (!fault || fault->state != FAULT_PENDING || fault->token != token)
		return PRM_CMD_STAT_OK;
	if (type != fault->type || queue != fault->queue) {
		card_violation(model,
			       "a page fault of type %u on queue %#x is resumed as type %u on %#x",
			       fault->type, fault->queue, type, queue);
		return PRM_CMD_STAT_BAD_PARAM_ERR;
	}

	fault->state = prm_get(page_fault_resume_in, in, error) ? FAULT_FAILED : FAULT_NONE;
	if (stream == FAULT_GATHER || stream == FAULT_RESULT)
		completer_resume(qp, stream);
	else if (type == PRM_WQE_PF_TYPE_RMP && fault->state == FAULT_NONE && !qp->responder.offset)
		receive_abort(qp);
	return PRM_CMD_STAT_OK;
}
