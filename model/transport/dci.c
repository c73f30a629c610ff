/* SPDX-License-Identifier: MIT */
/* What a DC initiator adds to RC's requester: turning from one target to the next. */
#include <string.h>

#include "model/transport/dc.h"

/* A later card may have this one's address and QP numbers, but it starts at another time. */
static void start_session(struct model_qp *qp)
{
	struct engine *engine = qp->engine;

	if (!engine->dc_sessions)
		engine->dc_epoch = (uint32_t)(engine->model->now ^ engine->model->now >> 32);
	qp->dc.session = ++engine->dc_sessions;
}

bool dci_aim(struct model_qp *qp, struct flight *flight, const struct model_wqe *wqe)
{
	const struct prm_av *address = wqe->address;
	struct path path;

	if (likely(qp->dc.session && !memcmp(address, &qp->dc.address, sizeof(*address))))
		return true;
	if (flight != qp_flight(qp, qp->requester.oldest))
		return false;
	if (unlikely(!link_path_from_vector(qp->engine, &path, address))) {
		requester_mark_failed(qp, flight, PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR);
		return false;
	}
	qp->path = path;
	qp->path.route.reliable = true;
	qp->remote_qpn = prm_get(av, address, dqp);
	qp->dc.address = *address;
	start_session(qp);
	completer_fit_path(qp);
	return true;
}

void dci_add_headers(const struct model_qp *qp, const struct model_wqe *wqe, struct packet *packet)
{
	packet->dc_key = prm_get64(dc_av, (const struct prm_dc_av *)wqe->address, dc_key);
	packet->source_qpn = qp->owner.number;
	packet->epoch = qp->engine->dc_epoch;
	packet->session = qp->dc.session;
	packet->oldest_psn = qp->requester.acked;
}

struct model_qp *dci_addressee(struct engine *engine, const struct packet *response)
{
	struct model_qp *qp = qp_find(engine, response->qpn);

	if (!qp || qp->transport->type != PRM_QP_ST_DCI || !qp->dc.session)
		return NULL;
	return response->session == qp->dc.session && response->epoch == engine->dc_epoch ? qp
											  : NULL;
}
