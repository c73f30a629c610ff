/* SPDX-License-Identifier: MIT */
/* Completion channels, and arming a CQ so that it signals one. */
#include "util/heap.h"
#include "verbs/cq.h"

static int channel_destroy(struct object *object)
{
	struct channel *channel = container_of(object, struct channel, object);

	event_queue_release(&channel->queue);
	heap_free(channel);
	return 0;
}

static const struct object_type channel_type = { .name = "completion channel",
						 .destroy = channel_destroy };

int channel_create(struct context *context, struct channel **result)
{
	struct channel *channel = heap_alloc(sizeof(*channel));
	int error;

	if (!channel)
		return out_of_memory();
	error = event_queue_init(&channel->queue);
	if (error) {
		heap_free(channel);
		return error;
	}
	channel->ibv.context = &context->verbs.context;
	channel->ibv.fd = channel->queue.programs_fd;
	object_add(&channel->object, context, &channel_type);
	*result = channel;
	return 0;
}

/* A model in this process runs in its caller's thread, and so can use one that would sleep. */
static int lend_thread(struct channel *channel)
{
	struct bus *bus = channel->object.context->hca->bus;
	struct event_queue *queue = &channel->queue;

	if (!bus->ops->await || queue->count || bus_inherited(bus))
		return 0;
	return bus->ops->await(bus, &queue->count, queue->fd);
}

int channel_get_event(struct channel *channel, struct cq **cq)
{
	struct adapter *adapter = channel->object.context->adapter;
	struct bus *bus = channel->object.context->hca->bus;
	struct event event;
	int error = lend_thread(channel) ?: event_queue_get(adapter, &channel->queue, &event);

	if (error)
		return error;
	*cq = event.element;
	if (unlikely(channel->object.context->checker) && bus->ops->event_taken)
		bus->ops->event_taken(bus, (*cq)->number);
	return 0;
}

void cq_notify(struct cq *cq)
{
	cq->armed = false;
	cq->arm_sequence++;
	if (cq->ibv.channel)
		event_raise(&cq->completion_event);
}

void cq_card_died(struct cq *cq)
{
	cq->card_dead = true;
	if (cq->armed)
		cq_notify(cq);
}

/* No event will come from a dead card, so raise one now if there are flushes to poll. */
static void arm_on_dead_card(struct cq *cq)
{
	struct adapter *adapter = cq->object.context->adapter;

	pthread_mutex_lock(&adapter->lock);
	if (cq->armed && cq_has_flushes(cq))
		cq_notify(cq);
	pthread_mutex_unlock(&adapter->lock);
}

int cq_arm(struct ibv_cq *ibv, int solicited_only)
{
	struct cq *cq = to_cq(ibv);
	struct context *context = cq->object.context;
	uint32_t request = prm_bits(cq_doorbell, arm_sn, cq->arm_sequence) |
			   prm_bits(cq_doorbell, arm_solicited, solicited_only != 0) |
			   prm_bits(cq_doorbell, arm_index, cq_released(cq));

	cq->armed = true;
	if (unlikely(cq->card_dead)) {
		arm_on_dead_card(cq);
		return 0;
	}

	/* The record first: the card falls back on it if the doorbell is lost. */
	dma_publish(prm_bytes(cq_record, cq->record, arm_index), request);
	bus_write64(context->hca->bus, context->adapter->uar.offset + prm_offset(uar, cq_arm),
		    request, prm_bits(cq_doorbell, cqn, cq->number));
	return 0;
}
