/* SPDX-License-Identifier: MIT */
/* Posts work, and waits for what comes of it. */
#include <endian.h>
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#include "tests/support/support.h"
#include "util/clock.h"

#define SPIN_NS (2 * NS_PER_MS)
#define QUIET_POLLS 10
#define NAP_US 200

unsigned int support_patience_s = 60;

struct work work_between(enum ibv_wr_opcode opcode, const struct buffer *local,
			 const struct buffer *remote, size_t offset, size_t length)
{
	return (struct work){ .opcode = opcode,
			      .local = buffer_sge(local, offset, length),
			      .remote = remote ? (uintptr_t)remote->data + offset : 0,
			      .rkey = remote ? remote->mr->rkey : 0 };
}

struct ibv_send_wr work_request(const struct end *end, struct work *work)
{
	struct ibv_send_wr wr = { .wr_id = work->id,
				  .sg_list = &work->local,
				  .num_sge = work->local.length != 0,
				  .opcode = work->opcode,
				  .send_flags = work->flags | IBV_SEND_SIGNALED };

	if (work->opcode == IBV_WR_SEND_WITH_INV || work->opcode == IBV_WR_LOCAL_INV)
		wr.invalidate_rkey = work->immediate;
	else
		wr.imm_data = htobe32(work->immediate);

	if (end->options.type == IBV_QPT_UD) {
		wr.wr.ud.ah = end->ah;
		wr.wr.ud.remote_qpn = end->peer.qpn;
		wr.wr.ud.remote_qkey = QKEY;
	} else if (work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
		   work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = work->remote;
		wr.wr.atomic.rkey = work->rkey;
		wr.wr.atomic.compare_add = work->compare_add;
		wr.wr.atomic.swap = work->swap;
	} else {
		wr.wr.rdma.remote_addr = work->remote;
		wr.wr.rdma.rkey = work->rkey;
	}
	return wr;
}

void post_work(struct end *end, struct work work)
{
	struct ibv_send_wr wr = work_request(end, &work), *bad;

	must(ibv_post_send(end->qp, &wr, &bad));
}

void post_receive(struct end *end, uint64_t id, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = sge.length != 0 }, *bad;

	if (end->options.srq)
		must(ibv_post_srq_recv(end->options.srq, &wr, &bad));
	else
		must(ibv_post_recv(end->qp, &wr, &bad));
}

enum ibv_wc_status run_work(struct end *end, struct work work)
{
	struct ibv_wc wc;

	post_work(end, work);
	wc = wait_completion(end->send_cq);
	if (wc.wr_id != work.id)
		support_fail("request %" PRIu64 " completed, not %" PRIu64, wc.wr_id, work.id);
	return wc.status;
}

/* Spins at first; then naps, as what is awaited may need this core. */
void keep_waiting(struct wait *wait, const char *what)
{
	uint64_t now = clock_now();

	if (!wait->start)
		wait->start = now;
	if (now - wait->start > support_patience_s * NS_PER_S)
		support_fail("waited %u s in vain for %s", support_patience_s, what);
	if (now - wait->start > SPIN_NS)
		usleep(NAP_US);
}

static bool poll_one(struct ibv_cq *cq, struct ibv_wc *wc)
{
	int polled = ibv_poll_cq(cq, 1, wc);

	if (polled < 0)
		support_fail("ibv_poll_cq gave %d", polled);
	return polled;
}

struct ibv_wc wait_completion(struct ibv_cq *cq)
{
	struct wait wait = { 0 };
	struct ibv_wc wc;

	while (!poll_one(cq, &wc))
		keep_waiting(&wait, "a completion");
	return wc;
}

struct ibv_wc expect_completion(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc = wait_completion(cq);

	if (wc.wr_id != id || wc.status != status)
		support_fail("request %" PRIu64 " completed with \"%s\"; expected %" PRIu64
			     " with \"%s\"",
			     wc.wr_id, ibv_wc_status_str(wc.status), id, ibv_wc_status_str(status));
	return wc;
}

void expect_no_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	for (int i = 0; i < QUIET_POLLS; i++) {
		usleep(NAP_US);
		if (poll_one(cq, &wc))
			support_fail("request %" PRIu64 " completed with \"%s\"; expected nothing",
				     wc.wr_id, ibv_wc_status_str(wc.status));
	}
}

bool readable_within(int fd, int milliseconds)
{
	struct pollfd watch = { .fd = fd, .events = POLLIN };

	return TEMP_FAILURE_RETRY(poll(&watch, 1, milliseconds)) > 0;
}

static void wait_readable(int fd, const char *what)
{
	if (!readable_within(fd, (int)support_patience_s * 1000))
		support_fail("waited %u s in vain for %s", support_patience_s, what);
}

struct ibv_cq *wait_cq_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *context;

	wait_readable(channel->fd, "a completion event");
	must(ibv_get_cq_event(channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	if (context != cq->cq_context)
		support_fail("a completion event came with another CQ's context");
	return cq;
}

struct ibv_async_event wait_async_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;

	do {
		wait_readable(context->async_fd, ibv_event_type_str(type));
		must(ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
	return event;
}
