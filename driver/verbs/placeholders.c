/* SPDX-License-Identifier: MIT */
/* The adapter's unused XRC domain and SRQ. */
#include "verbs/placeholders.h"

#include "util/heap.h"
#include "verbs/srq.h"

/* Two entries of two segments, as Linux's has, with the doorbell record after them. */
#define LOG_ENTRIES 1
#define LOG_STRIDE 5
#define RECORD_OFFSET 64

struct placeholders {
	uint32_t xrcd, pd, srq; /* NO_QUEUE until each is made */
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
			made->xrcd = made->pd = made->srq = NO_QUEUE;
	}
	error = made ? complete(adapter->hca, made) : out_of_memory();
	pthread_mutex_unlock(&adapter->setup_lock);
	if (error)
		return error;
	prm_set(qpc, qpc, xrcd, made->xrcd == NO_QUEUE ? 0 : made->xrcd);
	prm_set(qpc, qpc, srqn_rmpn_xrqn, made->srq);
	return 0;
}

/* The card is about to be torn down, which frees whatever fails to go here. */
void placeholders_destroy(struct adapter *adapter)
{
	struct placeholders *made = adapter->placeholders;
	struct hca *hca = adapter->hca;

	if (!made)
		return;
	if (made->srq == NO_QUEUE || !hca_destroy(hca, PRM_CMD_OP_DESTROY_RMP, made->srq))
		dma_free(hca->bus, &made->ring);
	if (made->pd != NO_QUEUE)
		hca_destroy(hca, PRM_CMD_OP_DEALLOC_PD, made->pd);
	if (made->xrcd != NO_QUEUE)
		hca_destroy(hca, PRM_CMD_OP_DEALLOC_XRCD, made->xrcd);
	heap_free(made);
}
