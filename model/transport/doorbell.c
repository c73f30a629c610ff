/* SPDX-License-Identifier: MIT */
/* Send doorbells, and the search for work on pages whose doorbells cannot be trusted to arrive. */
#include "model/transport/qp.h"
#include "util/heap.h"

/* A register of 512 bytes is used by halves. */
#define BLUEFLAME_HALF 256

/* Of each kind, so that a scan costs the same however many queues share a page. */
#define QUEUES_PER_SCAN 32

/* The queues whose doorbells lie in one UAR. */
struct doorbell_page {
	struct list qps, cqs;
	uint32_t queues;
	uint32_t unscanned; /* since the latest sign of work */
};

static struct doorbell_page *make_page(struct engine *engine, uint32_t uar)
{
	struct doorbell_page *page = heap_alloc(sizeof(*page));

	if (!page || table_insert(&engine->pages, uar, page)) {
		heap_free(page);
		return NULL;
	}
	list_init(&page->qps);
	list_init(&page->cqs);
	return page;
}

int doorbell_page_join(struct engine *engine, uint32_t uar, enum engine_queue kind,
		       struct list *link)
{
	struct doorbell_page *page = table_get(&engine->pages, uar);
	struct model *model = engine->model;

	if (!card_hold(model, CARD_UAR, uar))
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no UAR %#x", uar);
	if (!page)
		page = make_page(engine, uar);
	if (!page) {
		card_release(model, CARD_UAR, uar);
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR, "no memory for a UAR's queues");
	}
	list_append(kind == ENGINE_QP ? &page->qps : &page->cqs, link);
	page->queues++;
	return PRM_CMD_STAT_OK;
}

void doorbell_page_leave(struct engine *engine, uint32_t uar, struct list *link)
{
	struct doorbell_page *page = table_get(&engine->pages, uar);

	if (list_empty(link))
		return;
	list_remove(link);
	card_release(engine->model, CARD_UAR, uar);
	if (!--page->queues) {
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

static bool scan_qp_link(struct list *link)
{
	return scan_qp(container_of(link, struct qp, on_page));
}

static bool scan_cq_link(struct list *link)
{
	return cq_scan(container_of(link, struct cq, on_page));
}

/* Looks at the first few of @queues, and moves them to the end. */
static bool scan_some(struct list *queues, bool (*scan)(struct list *link))
{
	const struct list *last = queues->prev;
	bool found = false;

	for (unsigned int i = 0; i < QUEUES_PER_SCAN && !list_empty(queues); i++) {
		struct list *link = queues->next;

		list_remove(link);
		list_append(queues, link);
		found |= scan(link);
		if (link == last)
			break;
	}
	return found;
}

bool engine_scan(struct model *model, uint32_t uar)
{
	struct doorbell_page *page = table_get(&model->engine->pages, uar);
	bool found;

	if (!page || !model->running)
		return false;
	found = scan_some(&page->qps, scan_qp_link);
	found |= scan_some(&page->cqs, scan_cq_link);
	if (found)
		page->unscanned = page->queues;
	page->unscanned -= min_u64(page->unscanned, QUEUES_PER_SCAN);
	return found || page->unscanned;
}

bool engine_hint(struct model *model, uint32_t uar, enum engine_queue kind, uint32_t number)
{
	struct doorbell_page *page = table_get(&model->engine->pages, uar);
	struct qp *qp = kind == ENGINE_QP ? qp_find(model->engine, number) : NULL;
	struct cq *cq = kind == ENGINE_CQ ? cq_find(model->engine, number) : NULL;

	if (!page || !model->running)
		return false;

	/* This doorbell may have covered that of any other queue. */
	page->unscanned = page->queues;
	if (qp && qp->send_cq && prm_get(qpc, &qp->context, uar_page) == uar)
		return scan_qp(qp);
	return cq && prm_get(cqc, &cq->context, uar_page) == uar && cq_scan(cq);
}
