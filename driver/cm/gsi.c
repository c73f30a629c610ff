/* SPDX-License-Identifier: MIT */
/* Setting up QP1, and moving MADs through it. They are sent inline, so a send needs no buffer. */
#include "cm/gsi.h"

#include <fcntl.h>

#include "util/clock.h"
#include "verbs/ah.h"
#include "verbs/buffer.h"
#include "verbs/mr.h"
#include "verbs/qp.h"

#define SENDS 256
#define FLUSH_PATIENCE (100 * NS_PER_MS)

struct gsi_buffer {
	struct ibv_grh grh;
	struct mad mad;
};

static int post_buffer(struct gsi *gsi, uint64_t index)
{
	struct ibv_sge segment = { .addr = (uintptr_t)&gsi->buffers[index],
				   .length = sizeof(*gsi->buffers),
				   .lkey = gsi->mr->ibv.lkey };
	struct ibv_recv_wr request = { .wr_id = index, .sg_list = &segment, .num_sge = 1 }, *bad;

	return -ibv_post_recv(&gsi->qp->ibv, &request, &bad);
}

static int enter(struct gsi *gsi, enum ibv_qp_state state, unsigned int mask)
{
	const struct ibv_qp_attr attr = { .qp_state = state,
					  .port_num = PORT_NUMBER,
					  .qkey = MAD_QKEY };

	return qp_modify(gsi->qp, &attr, IBV_QP_STATE | mask);
}

/* The buffers come last: until there is one, no datagram can stop the QP between two states. */
static int start(struct gsi *gsi)
{
	int error = enter(gsi, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

	if (!error)
		error = enter(gsi, IBV_QPS_RTR, 0) ?: enter(gsi, IBV_QPS_RTS, IBV_QP_SQ_PSN);
	for (unsigned int i = 0; i < GSI_RECEIVES && !error; i++)
		error = post_buffer(gsi, i);
	return error;
}

int gsi_restart(struct gsi *gsi)
{
	gsi->failed = false;
	gsi->sending = 0;
	return enter(gsi, IBV_QPS_RESET, 0) ?: start(gsi);
}

static int create_queues(struct gsi *gsi)
{
	const struct ibv_cq_init_attr_ex sends = { .cqe = SENDS };
	const struct ibv_cq_init_attr_ex receives = { .cqe = GSI_RECEIVES,
						      .channel = &gsi->channel->ibv };
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_UD,
		.cap = { .max_send_wr = SENDS,
			 .max_recv_wr = GSI_RECEIVES,
			 .max_send_sge = 1,
			 .max_recv_sge = 1,
			 .max_inline_data = MAD_SIZE },
		.sq_sig_all = true,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = &gsi->pd->ibv,
	};
	int error = cq_create(gsi->context, &sends, &gsi->send_cq)
			    ?: cq_create(gsi->context, &receives, &gsi->receive_cq);

	if (error)
		return error;
	attr.send_cq = &gsi->send_cq->ibv;
	attr.recv_cq = &gsi->receive_cq->ibv;
	return qp_create_internal(gsi->context, &transport_gsi, &attr, &gsi->qp);
}

int gsi_open(struct gsi *gsi, struct context *context)
{
	const size_t size = GSI_RECEIVES * sizeof(*gsi->buffers);
	struct buffer *buffer;
	int error;

	gsi->context = context;
	error = pd_create(context, &gsi->pd) ?: channel_create(context, &gsi->channel);
	if (!error)
		error = buffer_create(gsi->pd, size, &buffer);
	if (error)
		return error;
	gsi->buffers = buffer->memory;
	fcntl(gsi_descriptor(gsi), F_SETFL, O_NONBLOCK);
	error = mr_create(gsi->pd, gsi->buffers, size, (uintptr_t)gsi->buffers,
			  IBV_ACCESS_LOCAL_WRITE, &gsi->mr);
	return error ?: create_queues(gsi) ?: start(gsi);
}

int gsi_resolve(struct gsi *gsi, struct gsi_route *route)
{
	struct ah *ah;
	int error = ah_create(gsi->pd, &route->address, &ah);

	if (error)
		return error;
	route->vector = ah->av;
	return object_destroy(&ah->object);
}

static void reap_sends(struct gsi *gsi)
{
	struct ibv_wc done[16];
	int count;

	while (gsi->sending &&
	       (count = ibv_poll_cq(&gsi->send_cq->ibv, ARRAY_SIZE(done), done)) > 0) {
		gsi->sending -= count;
		if (done[count - 1].status != IBV_WC_SUCCESS)
			gsi->failed = true;
	}
}

void gsi_send(struct gsi *gsi, const struct gsi_route *route, const struct mad *mad)
{
	/* A post copies the vector, so the handle need not outlast it. */
	struct ah ah = { .ibv = { .context = gsi->pd->ibv.context, .pd = &gsi->pd->ibv },
			 .av = route->vector };
	struct ibv_sge segment = { .addr = (uintptr_t)mad, .length = sizeof(*mad) };
	struct ibv_send_wr *bad, request = {
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_INLINE,
		.sg_list = &segment,
		.num_sge = 1,
		.wr.ud = { .ah = &ah.ibv, .remote_qpn = MAD_QPN, .remote_qkey = MAD_QKEY },
	};

	reap_sends(gsi);
	if (gsi->sending < SENDS && !ibv_post_send(&gsi->qp->ibv, &request, &bad))
		gsi->sending++;
}

void gsi_flush(struct gsi *gsi)
{
	const uint64_t deadline = clock_now() + FLUSH_PATIENCE;

	while (gsi->sending && clock_now() < deadline)
		reap_sends(gsi);
}

int gsi_descriptor(const struct gsi *gsi)
{
	return gsi->channel->queue.fd;
}

void gsi_arm(struct gsi *gsi)
{
	struct cq *cq;

	if (!channel_get_event(gsi->channel, &cq))
		events_acknowledge(event_acks_of(&cq->ibv, comp_events_completed), 1);
	if (!gsi->receive_cq->armed)
		cq_arm(&gsi->receive_cq->ibv, false);
}

int gsi_receive(struct gsi *gsi, struct mad *mad, struct ibv_ah_attr *sender)
{
	const struct gsi_buffer *buffer;
	struct ibv_wc done;
	bool valid;

	if (ibv_poll_cq(&gsi->receive_cq->ibv, 1, &done) <= 0)
		return 0;
	if (done.status != IBV_WC_SUCCESS) {
		gsi->failed = true;
		return 0;
	}
	buffer = &gsi->buffers[done.wr_id];
	*mad = buffer->mad;
	valid = done.byte_len == sizeof(*buffer) && mad->header.base_version == MAD_BASE_VERSION &&
		!ah_attr_from_wc(gsi->context->adapter, PORT_NUMBER, &done, &buffer->grh, sender);
	post_buffer(gsi, done.wr_id);
	return valid ? 1 : -EBADMSG;
}
