/* SPDX-License-Identifier: MIT */
/* Send doorbells, and the search for work on pages whose doorbells cannot be trusted to arrive. */
#include "model/queue/send_ring.h"
#include "util/heap.h"

/* A register of 512 bytes is used by halves. */
#define BLUEFLAME_HALF 256

/* Of each kind, so that a scan costs the same however many queues share a page. */
#define QUEUES_PER_SCAN 32

/* The queues whose doorbells lie in one UAR. */
struct doorbell_page {
	struct list send_rings, cqs;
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
	list_init(&page->send_rings);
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
	list_append(kind == ENGINE_SEND_RING ? &page->send_rings : &page->cqs, link);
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

/* NULL if @number has none. */
static always_inline struct send_ring *find_send_ring(struct engine *engine, uint32_t number)
{
	const struct queue_owner *owner = registry_get(&engine->owners, number);

	return owner ? owner->send_ring : NULL;
}

void engine_ring(struct model *model, uint32_t uar, uint32_t offset, const void *doorbell)
{
	const struct prm_wqe_ctrl *control = doorbell;
	uint32_t number = prm_get(wqe_ctrl, control, qpn);
	struct send_ring *ring = find_send_ring(model->engine, number);

	if (card_traces(model))
		log_line("model: doorbell SEND offset=%#x qpn=%#x index=%u ds=%u opcode=%u", offset,
			 number, prm_get(wqe_ctrl, control, index), prm_get(wqe_ctrl, control, ds),
			 prm_get(wqe_ctrl, control, opcode));
	if (unlikely(!ring))
		card_violation(model, "a doorbell rings for QP %#x, which has no send queue",
			       number);
	else if (unlikely(uar != ring->uar))
		card_violation(model, "%s %#x is rung on UAR %#x, but belongs to UAR %#x",
			       ring->owner->type->name, number, uar, ring->uar);
	else if (unlikely(offset % BLUEFLAME_HALF))
		card_violation(model, "%s %#x is rung at %#x, where no register starts",
			       ring->owner->type->name, number, offset);
	else
		send_ring_doorbell(ring, control);
}

static bool scan_send_link(struct list *link)
{
	return send_ring_scan(container_of(link, struct send_ring, on_page));
}

static bool scan_cq_link(struct list *link)
{
	return model_cq_scan(container_of(link, struct model_cq, on_page));
}

/* Looks at the first few of @queues. If there are more, those come first the next time. */
static always_inline bool scan_some(struct list *queues, bool (*scan)(struct list *link))
{
	struct list *link = queues->next;
	bool found = false;

	for (unsigned int i = 0; i < QUEUES_PER_SCAN && link != queues; i++, link = link->next)
		found |= scan(link);
	if (link != queues) {
		list_remove(queues);
		list_append(link, queues);
	}
	return found;
}

bool engine_scan(struct model *model, uint32_t uar)
{
	struct doorbell_page *page = table_get(&model->engine->pages, uar);
	bool found;

	if (!page || !model->running)
		return false;
	found = scan_some(&page->send_rings, scan_send_link);
	found |= scan_some(&page->cqs, scan_cq_link);
	if (found)
		page->unscanned = page->queues;
	page->unscanned -= min_u64(page->unscanned, QUEUES_PER_SCAN);
	return found || page->unscanned;
}

bool engine_hint(struct model *model, uint32_t uar, enum engine_queue kind, uint32_t number)
{
	struct doorbell_page *page = table_get(&model->engine->pages, uar);
	struct send_ring *ring =
		kind == ENGINE_SEND_RING ? find_send_ring(model->engine, number) : NULL;
	struct model_cq *cq = kind == ENGINE_CQ ? cq_find(model->engine, number) : NULL;

	if (!page || !model->running)
		return false;

	/* This doorbell may have overwritten that of any other queue on the page. */
	page->unscanned = page->queues;
	if (ring && ring->uar == uar)
		return send_ring_scan(ring);
	return cq && prm_get(cqc, &cq->context, uar_page) == uar && model_cq_scan(cq);
}
