/* SPDX-License-Identifier: MIT */
/* Turns the card's events, and its death, into verbs events on the objects that they concern. */
#include "verbs/check.h"
#include "verbs/cq.h"
#include "verbs/devx.h"
#include "verbs/raw.h"
#include "verbs/roce.h"
#include "verbs/srq.h"

struct translation {
	uint8_t from;
	enum ibv_event_type to;
};

static const struct translation qp_events[] = {
	{ PRM_EVENT_TYPE_COMM_EST, IBV_EVENT_COMM_EST },
	{ PRM_EVENT_TYPE_WQ_CATAS_ERROR, IBV_EVENT_QP_FATAL },
	{ PRM_EVENT_TYPE_WQ_INVAL_REQ_ERROR, IBV_EVENT_QP_REQ_ERR },
	{ PRM_EVENT_TYPE_WQ_ACCESS_ERROR, IBV_EVENT_QP_ACCESS_ERR },
	{ PRM_EVENT_TYPE_SRQ_LAST_WQE, IBV_EVENT_QP_LAST_WQE_REACHED },
};

static const struct translation srq_events[] = {
	{ PRM_EVENT_TYPE_SRQ_CATAS_ERROR, IBV_EVENT_SRQ_ERR },
	{ PRM_EVENT_TYPE_SRQ_RQ_LIMIT, IBV_EVENT_SRQ_LIMIT_REACHED },
};

/* By sub-type. */
static const struct translation port_events[] = {
	{ PRM_PORT_CHANGE_SUBTYPE_ACTIVE, IBV_EVENT_PORT_ACTIVE },
	{ PRM_PORT_CHANGE_SUBTYPE_DOWN, IBV_EVENT_PORT_ERR },
	{ PRM_PORT_CHANGE_SUBTYPE_INITIALIZED, IBV_EVENT_PORT_ERR },
	{ PRM_PORT_CHANGE_SUBTYPE_LID, IBV_EVENT_LID_CHANGE },
	{ PRM_PORT_CHANGE_SUBTYPE_PKEY, IBV_EVENT_PKEY_CHANGE },
	{ PRM_PORT_CHANGE_SUBTYPE_GUID, IBV_EVENT_GID_CHANGE },
	{ PRM_PORT_CHANGE_SUBTYPE_CLIENT_REREG, IBV_EVENT_CLIENT_REREGISTER },
};

static const struct translation *find(const struct translation *table, size_t count, uint32_t from)
{
	for (size_t i = 0; i < count; i++)
		if (table[i].from == from)
			return &table[i];
	return NULL;
}

static void raise_everywhere(struct adapter *adapter, enum ibv_event_type type)
{
	list_for_each(context, &adapter->contexts, struct context, link)
		event_raise(events_find(context->events, ARRAY_SIZE(context->events), type));
}

static void on_completion(struct adapter *adapter, const struct prm_eqe_comp *data)
{
	struct cq *cq = table_get(&adapter->cqs, prm_get(eqe_comp, data, cqn));

	if (cq)
		cq_notify(cq);
}

static void on_cq_error(struct adapter *adapter, const struct prm_eqe_cq_err *data)
{
	struct cq *cq = table_get(&adapter->cqs, prm_get(eqe_cq_err, data, cqn));

	if (cq && to_context(cq->ibv.context)->checker)
		check_cq_failed(cq, prm_get(eqe_cq_err, data, syndrome));
	if (cq)
		event_raise(&cq->error_event);
}

/*
 * PORT_ACTIVE and PORT_ERR are two counters that are read in turn, so their order holds only while
 * they alternate. A state that is reported twice before it is read therefore counts once. Otherwise
 * the last event that the program reads could give the wrong state.
 */
static void raise_link_state(struct context *context, enum ibv_event_type type)
{
	struct event *event = events_find(context->events, ARRAY_SIZE(context->events), type);

	if (event != context->link_state || !event->pending)
		event_raise(event);
	context->link_state = event;
}

static void on_port_change(struct adapter *adapter, uint32_t sub_type)
{
	const struct translation *event = find(port_events, ARRAY_SIZE(port_events), sub_type);

	if (!event)
		return;
	if (event->to != IBV_EVENT_PORT_ACTIVE && event->to != IBV_EVENT_PORT_ERR) {
		raise_everywhere(adapter, event->to);
		return;
	}
	if (event->to == IBV_EVENT_PORT_ACTIVE && !list_empty(&adapter->contexts) && adapter->roce)
		net_link_up(roce_net(adapter->roce));
	list_for_each(context, &adapter->contexts, struct context, link)
		raise_link_state(context, event->to);
}

/* An XRC receive QP may have been opened more than once. */
static void raise_on_each_handle(struct qp *qp, enum ibv_event_type type)
{
	event_raise(events_find(qp->events, ARRAY_SIZE(qp->events), type));
	list_for_each(other, &qp->handles, struct qp, handles)
		event_raise(events_find(other->events, ARRAY_SIZE(other->events), type));
}

static void on_queue_event(struct adapter *adapter, uint32_t type,
			   const struct prm_eqe_qp_srq *data)
{
	const struct translation *qp_event = find(qp_events, ARRAY_SIZE(qp_events), type);
	const struct translation *srq_event = find(srq_events, ARRAY_SIZE(srq_events), type);
	uint32_t number = prm_get(eqe_qp_srq, data, qp_srq_n);
	struct srq *srq = table_get(&adapter->srqs, number);
	const uint32_t kind = prm_get(eqe_qp_srq, data, type);
	struct qp *qp = kind == PRM_EVENT_QUEUE_TYPE_RQ ? raw_find_rq(adapter, number)
							: table_get(&adapter->qps, number);

	/* A work queue has only one event, which stands in the place of a QP's first. */
	if (qp_event && qp && qp->transport == &transport_work_queue)
		event_raise(&qp->events[0]);
	else if (qp_event && qp && (kind == PRM_EVENT_QUEUE_TYPE_QP) == !qp->raw)
		raise_on_each_handle(qp, qp_event->to);
	if (srq_event && srq)
		event_raise(events_find(srq->events, ARRAY_SIZE(srq->events), srq_event->to));
}

void events_dispatch(struct hca_listener *listener, const struct prm_eqe *eqe)
{
	struct adapter *adapter = container_of(listener, struct adapter, listener);
	const void *data = prm_bytes(eqe, eqe, data);
	uint32_t type = prm_get(eqe, eqe, type);

	pthread_mutex_lock(&adapter->lock);
	if (type == PRM_EVENT_TYPE_COMP)
		on_completion(adapter, data);
	else if (type == PRM_EVENT_TYPE_CQ_ERROR)
		on_cq_error(adapter, data);
	else if (type == PRM_EVENT_TYPE_PORT_CHANGE)
		on_port_change(adapter, prm_get(eqe, eqe, sub_type));
	else
		on_queue_event(adapter, type, data);
	devx_events_dispatch(adapter, eqe);
	pthread_mutex_unlock(&adapter->lock);
}

void events_fatal(struct hca_listener *listener)
{
	struct adapter *adapter = container_of(listener, struct adapter, listener);
	struct cq *cq;

	pthread_mutex_lock(&adapter->lock);
	for (uint32_t number = 0; (cq = table_next(&adapter->cqs, &number)); number++)
		cq_card_died(cq);
	raise_everywhere(adapter, IBV_EVENT_DEVICE_FATAL);
	pthread_mutex_unlock(&adapter->lock);
}
