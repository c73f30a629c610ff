/* SPDX-License-Identifier: MIT */
/* The adapter's unused domains and queues. Their rings are never touched, and share a page. */
#include "verbs/placeholders.h"

#include "share/share.h"
#include "util/heap.h"
#include "verbs/srq.h"

/* Two entries of two segments, as Linux's has, with the doorbell record after them. */
#define LOG_ENTRIES 1
#define LOG_STRIDE 5
#define RECORD_OFFSET 64
#define CQ_RECORD_OFFSET 128

struct placeholders {
	uint32_t xrcd, pd, srq, cq, xrc_srq; /* NO_QUEUE until each is made */
	struct dma_buffer ring;
};

/* Makes those that are still missing, since an earlier call may have failed half way. */
static int complete(struct hca *hca, struct placeholders *made)
{
	int error = 0;

	if (made->xrcd == NO_QUEUE && hca_cap(hca, xrc))
		error = hca_alloc(hca, PRM_CMD_OP_ALLOC_XRCD, &made->xrcd);
	if (!error && made->pd == NO_QUEUE)
		error = hca_alloc(hca, PRM_CMD_OP_ALLOC_PD, &made->pd);
	if (!error && !made->ring.memory)
		error = dma_alloc(hca->bus, PRM_ADAPTER_PAGE_SIZE, &made->ring);
	if (!error && made->srq == NO_QUEUE)
		error = srq_create_in_card(hca, made->pd, &made->ring,
					   made->ring.iova + RECORD_OFFSET, LOG_ENTRIES, LOG_STRIDE,
					   &made->srq);
	return error;
}

int placeholders_fill(struct adapter *adapter, struct prm_qpc *qpc)
{
	struct placeholders *made;
	int error;

	pthread_mutex_lock(&adapter->setup_lock);
	made = adapter->placeholders;
	if (!made) {
		made = adapter->placeholders = heap_alloc(sizeof(*made));
		if (made)
			made->xrcd = made->pd = made->srq = made->cq = made->xrc_srq = NO_QUEUE;
	}
	error = made ? complete(adapter->hca, made) : out_of_memory();
	pthread_mutex_unlock(&adapter->setup_lock);
	if (error)
		return error;
	prm_set(qpc, qpc, xrcd, made->xrcd == NO_QUEUE ? 0 : made->xrcd);
	prm_set(qpc, qpc, srqn_rmpn_xrqn, made->srq);
	return 0;
}

static int create_cq(struct adapter *adapter, struct placeholders *made)
{
	struct prm_create_cq_in in = { 0 };
	struct prm_create_cq_out out = { 0 };
	struct prm_cqc *cqc = prm_child(create_cq_in, &in, cq_context);
	uint32_t eqn;
	int error = hca_comp_eqn(adapter->hca, 0, &eqn);

	if (error)
		return error;
	prm_set(cqc, cqc, log_cq_size, LOG_ENTRIES);
	prm_set(cqc, cqc, uar_page, adapter->uar.index);
	prm_set(cqc, cqc, c_eqn_or_apu_element, eqn);
	prm_set64(cqc, cqc, dbr_addr, made->ring.iova + CQ_RECORD_OFFSET);
	error = hca_exec_ring(adapter->hca, PRM_CMD_OP_CREATE_CQ, &in, sizeof(in), &made->ring,
			      &out, sizeof(out));
	if (!error)
		made->cq = prm_get(create_cq_out, &out, cqn);
	return error;
}

/* As p0, c0 and s0 in Linux's create_xrc_tgt_qp(). */
int placeholders_fill_xrc(struct adapter *adapter, struct prm_qpc *qpc)
{
	struct placeholders *made = adapter->placeholders;
	int error = 0;

	pthread_mutex_lock(&adapter->setup_lock);
	if (made->cq == NO_QUEUE)
		error = create_cq(adapter, made);
	if (!error && made->xrc_srq == NO_QUEUE)
		error = srq_create_xrc_in_card(
			adapter->hca, &(struct xrc_srq_owners){ made->pd, made->xrcd, made->cq },
			&made->ring, made->ring.iova + RECORD_OFFSET, LOG_ENTRIES, LOG_STRIDE,
			&made->xrc_srq);
	pthread_mutex_unlock(&adapter->setup_lock);
	if (error)
		return error;
	prm_set(qpc, qpc, pd, made->pd);
	prm_set(qpc, qpc, cqn_snd, made->cq);
	prm_set(qpc, qpc, cqn_rcv, made->cq);
	prm_set(qpc, qpc, srqn_rmpn_xrqn, made->xrc_srq);
	return 0;
}

int placeholders_lend(struct adapter *adapter, struct prm_qpc *qpc)
{
	prm_set(qpc, qpc, uar_page, adapter->uar.index);
	return placeholders_fill(adapter, qpc) ?: placeholders_fill_xrc(adapter, qpc);
}

int placeholders_borrow(struct adapter *adapter, struct prm_qpc *qpc)
{
	static const unsigned int fields[] = {
		prm_field_qpc__pd,	 prm_field_qpc__cqn_snd,
		prm_field_qpc__cqn_rcv,	 prm_field_qpc__srqn_rmpn_xrqn,
		prm_field_qpc__uar_page,
	};
	struct prm_qpc owners;
	int error = share_xrc_context(adapter->hca, &owners);

	for (size_t i = 0; i < ARRAY_SIZE(fields) && !error; i++)
		prm_write(qpc, fields[i], prm_read(&owners, fields[i]));
	return error;
}

static bool is_gone(struct hca *hca, enum prm_command destroy, uint32_t number)
{
	return number == NO_QUEUE || !hca_destroy(hca, destroy, number);
}

/* The card is about to be torn down, which frees whatever fails to go here. */
void placeholders_destroy(struct adapter *adapter)
{
	struct placeholders *made = adapter->placeholders;
	struct hca *hca = adapter->hca;

	if (!made)
		return;
	if (is_gone(hca, PRM_CMD_OP_DESTROY_XRC_SRQ, made->xrc_srq) &&
	    is_gone(hca, PRM_CMD_OP_DESTROY_CQ, made->cq) &&
	    is_gone(hca, PRM_CMD_OP_DESTROY_RMP, made->srq))
		dma_free(hca->bus, &made->ring);
	if (made->pd != NO_QUEUE)
		hca_destroy(hca, PRM_CMD_OP_DEALLOC_PD, made->pd);
	if (made->xrcd != NO_QUEUE)
		hca_destroy(hca, PRM_CMD_OP_DEALLOC_XRCD, made->xrcd);
	heap_free(made);
}
