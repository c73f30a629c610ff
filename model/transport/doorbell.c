/* SPDX-License-Identifier: MIT */
/* Send doorbells, and the search for work on pages whose doorbells cannot be trusted to arrive. */
#include "model/transport/qp.h"
#include "util/heap.h"

/* A register of 512 bytes is used by halves. */
#define BLUEFLAME_HALF 256

int doorbell_page_get(struct engine *engine, uint32_t uar, struct doorbell_page **page)
{
	if (!card_hold(engine->model, CARD_UAR, uar))
		return card_refuse(engine->model, PRM_CMD_STAT_BAD_RES_ERR, "there is no UAR %#x",
				   uar);
	*page = table_get(&engine->pages, uar);
	if (*page)
		return PRM_CMD_STAT_OK;

	*page = heap_alloc(sizeof(**page));
	if (!*page || table_insert(&engine->pages, uar, *page)) {
		heap_free(*page);
		card_release(engine->model, CARD_UAR, uar);
		card_refuse(engine->model, PRM_CMD_STAT_NO_RES_ERR, "no memory for a UAR's queues");
		return PRM_CMD_STAT_NO_RES_ERR;
	}
	list_init(&(*page)->qps);
	list_init(&(*page)->cqs);
	return PRM_CMD_STAT_OK;
}

void doorbell_page_leave(struct engine *engine, uint32_t uar, struct list *link)
{
	struct doorbell_page *page = table_get(&engine->pages, uar);

	if (list_empty(link))
		return;
	list_remove(link);
	card_release(engine->model, CARD_UAR, uar);
	if (list_empty(&page->qps) && list_empty(&page->cqs)) {
		table_remove(&engine->pages, uar);
		heap_free(page);
	}
}

static bool read_record(struct qp *qp, uint16_t *posted)
{
	uint32_t word;

	if (unlikely(!buffer_observe(&qp->engine->mmu, &qp->record,
				     prm_offset(qp_record, send_counter), &word))) {
		qp_break(qp, PRM_EVENT_TYPE_WQ_CATAS_ERROR);
		return false;
	}
	*posted = prm_from(qp_record, word, send_counter);
	return true;
}

static bool take_work(struct qp *qp, uint16_t posted)
{
	struct requester *requester = &qp->requester;
	uint16_t oldest = requester->oldest == requester->newest
				  ? requester->fetched
				  : qp_flight(qp, requester->oldest)->index;
	uint16_t occupied = posted - oldest;

	if (unlikely(occupied > 1U << qp->log_sq_size ||
		     occupied < (uint16_t)(requester->posted - oldest))) {
		card_violation(
			qp->engine->model,
			"the record of QP %#x moves from %u to %u, in a ring of %u blocks that "
			"is busy from %u on",
			qp->number, requester->posted, posted, 1U << qp->log_sq_size, oldest);
		qp_break(qp, PRM_EVENT_TYPE_WQ_CATAS_ERROR);
		return false;
	}
	requester->posted = posted;
	task_wake(&qp->send_task);
	return true;
}

void engine_ring(struct model *model, uint32_t uar, uint32_t offset, const void *doorbell)
{
	const struct prm_wqe_ctrl *control = doorbell;
	uint32_t number = prm_get(wqe_ctrl, control, qpn);
	uint16_t end = prm_get(wqe_ctrl, control, index) + wqe_blocks(control), posted;
	struct qp *qp = qp_find(model->engine, number);

	if (unlikely(!qp || !qp->send_cq)) {
		card_violation(model, "a doorbell rings for QP %#x, which has no send queue",
			       number);
	} else if (unlikely(uar != prm_get(qpc, &qp->context, uar_page))) {
		card_violation(model, "QP %#x is rung on UAR %#x, but belongs to UAR %#x", number,
			       uar, prm_get(qpc, &qp->context, uar_page));
	} else if (unlikely(offset % BLUEFLAME_HALF)) {
		card_violation(model, "QP %#x is rung at %#x, where no register starts", number,
			       offset);
	} else if (unlikely(qp->state == PRM_QP_STATE_RST || !read_record(qp, &posted))) {
		/* There is no queue to look at. */
	} else if (unlikely((int16_t)(posted - end) < 0)) {
		card_violation(model,
			       "QP %#x is rung up to block %u while its record says %u; write the "
			       "record first",
			       number, end, posted);
	} else {
		take_work(qp, posted);
	}
}

/* A record that has once failed is left alone, or each scan would report it again. */
static bool scan_qp(struct qp *qp)
{
	uint16_t posted;

	if (qp->state == PRM_QP_STATE_RST || qp->requester.deaf)
		return false;
	if (read_record(qp, &posted)) {
		if (posted == qp->requester.posted)
			return false;
		if (take_work(qp, posted))
			return true;
	}
	qp->requester.deaf = true;
	return true;
}

bool engine_scan(struct model *model, uint32_t uar)
{
	struct doorbell_page *page = table_get(&model->engine->pages, uar);
	bool found = false;

	if (!page || !model->running)
		return false;
	list_for_each(qp, &page->qps, struct qp, on_page)
		found |= scan_qp(qp);
	list_for_each(cq, &page->cqs, struct cq, on_page)
		found |= cq_scan(cq);
	return found;
}
