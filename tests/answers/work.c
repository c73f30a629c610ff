/* SPDX-License-Identifier: MIT */
/* Questions about work requests: what posting says, and what then completes at each end. */
#include <stdio.h>

#include "tests/answers/answers.h"

#define LENGTH LARGEST_PAGE
#define SEGMENTS 3
#define MOST_SEGMENTS 80
#define DEPTH 16

/* For one message. From 2 GiB on, libmlx5 writes a length into the flag that marks inline data. */
#define TOO_LONG INT32_MAX

/* Two connected ends, with a receive waiting at the second. */
static struct pair pair;
static struct buffer local, remote;

static void restart(void)
{
	pair_connect(&pair);
	post_receive(&pair.b, 0, buffer_sge(&remote, 0, LENGTH));
}

static void open_pair(enum ibv_qp_type type, uint64_t send_ops)
{
	pair = pair_make(rig, &(struct qp_options){ .type = type,
						    .depth = DEPTH,
						    .sges = SEGMENTS,
						    .inline_size = 64,
						    .send_ops = send_ops });
	restart();
}

static void note_completion(const struct ibv_wc *wc)
{
	if (wc->status)
		note("%s %#x", ibv_wc_status_str(wc->status), wc->vendor_err);
	else if (wc->opcode & IBV_WC_RECV)
		note("opcode=%d byte_len=%u wc_flags=%#x", wc->opcode, wc->byte_len,
		     wc->wc_flags & ~IBV_WC_GRH);
	else if (wc->opcode >= IBV_WC_RDMA_READ && wc->opcode <= IBV_WC_FETCH_ADD)
		note("opcode=%d byte_len=%u", wc->opcode, wc->byte_len);
	else
		note("opcode=%d", wc->opcode);
}

/* Notes what the request that was just posted leads to, and mends what it broke. */
static enum ibv_wc_status note_outcome(void)
{
	struct ibv_wc sent = wait_completion(pair.a.send_cq), received;
	bool broken = end_state(&pair.b) == IBV_QPS_ERR;

	note("then");
	note_completion(&sent);
	if (broken)
		received = wait_completion(pair.b.recv_cq);
	if (broken || ibv_poll_cq(pair.b.recv_cq, 1, &received) == 1) {
		note("and the peer");
		note_completion(&received);
		if (!broken)
			post_receive(&pair.b, 0, buffer_sge(&remote, 0, LENGTH));
	}
	if (broken || sent.status)
		restart();
	return sent.status;
}

static void note_post(struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad = NULL;

	if (returned(ibv_post_send(pair.a.qp, &wr, &bad)))
		note_outcome();
	else if (bad != &wr)
		note("without bad_wr");
}

static struct ibv_sge *segments_of(uint32_t length)
{
	static struct ibv_sge list[MOST_SEGMENTS];

	for (size_t i = 0; i < ARRAY_SIZE(list); i++)
		list[i] = buffer_sge(&local, 0, length);
	return list;
}

static struct ibv_send_wr request(enum ibv_wr_opcode opcode, int count, uint32_t length)
{
	struct work work = work_between(opcode, &local, &remote, 0, length);
	struct ibv_send_wr wr = work_request(&pair.a, &work);

	wr.sg_list = segments_of(length);
	wr.num_sge = count;
	return wr;
}

static void ask_shapes(enum ibv_wr_opcode opcode, const char *name)
{
	const char *transport = transport_name(pair.a.options.type);
	struct ibv_send_wr wr;

	for_each(int, count, -1, 0, 2, SEGMENTS, MOST_SEGMENTS) {
		note_post(request(opcode, count, 8));
		answer("post_send %s %s num_sge=%d", transport, name, count);
	}
	for_each(uint32_t, length, 0, 4, 16, TOO_LONG) {
		note_post(request(opcode, 1, length));
		answer("post_send %s %s length=%#x", transport, name, length);
	}
	for_each(int, count, 0, 1, 20) {
		wr = request(opcode, count, count > 1 ? 1 : 8);
		wr.send_flags |= IBV_SEND_INLINE;
		note_post(wr);
		answer("post_send %s %s inline num_sge=%d", transport, name, count);
	}
	wr = request(opcode, 1, 2000);
	wr.send_flags |= IBV_SEND_INLINE;
	note_post(wr);
	answer("post_send %s %s inline length=2000", transport, name);

	wr = request(opcode, 1, 8);
	wr.send_flags = ~IBV_SEND_INLINE;
	note_post(wr);
	answer("post_send %s %s with every other flag", transport, name);

	wr = request(opcode, 1, 8);
	wr.sg_list->lkey ^= 1;
	note_post(wr);
	answer("post_send %s %s with a wrong lkey", transport, name);
}

static void ask_opcodes(void)
{
	bool datagram = pair.a.options.type == IBV_QPT_UD;

	for_each(int, opcode, -1, 0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 12, 15, 16, 1000) {
		struct ibv_send_wr wr = request(datagram ? IBV_WR_SEND : opcode, 1, 8);

		/* libmlx5 would give the card an address where a key's context belongs. */
		if (datagram && opcode == IBV_WR_LOCAL_INV)
			continue;
		wr.opcode = opcode;
		wr.invalidate_rkey = remote.mr->rkey ^ 0x10000;
		note_post(wr);
		answer("post_send %s opcode=%d", transport_name(pair.a.options.type), opcode);
	}
}

static void ask_receives(void)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = DEPTH, .max_sge = SEGMENTS } };
	struct ibv_srq *srq = must_make(ibv_create_srq(rig->pd, &init));
	struct ibv_recv_wr wr = { .sg_list = segments_of(8) }, *bad;
	int error;

	for_each(int, count, -1, 0, SEGMENTS, MOST_SEGMENTS) {
		wr.num_sge = count;
		ask(ibv_post_recv(pair.a.qp, &wr, &bad), "post_recv num_sge=%d", count);
		ask(ibv_post_srq_recv(srq, &wr, &bad), "post_srq_recv num_sge=%d", count);
	}
	wr.num_sge = 1;
	for_each(uint32_t, length, 0, 1U << 31, UINT32_MAX) {
		wr.sg_list = segments_of(length);
		ask(ibv_post_recv(pair.a.qp, &wr, &bad), "post_recv length=%#x", length);
		ask(ibv_post_srq_recv(srq, &wr, &bad), "post_srq_recv length=%#x", length);
	}
	wr.sg_list = segments_of(8);
	while (!(error = ibv_post_recv(pair.a.qp, &wr, &bad)))
		continue;
	ask(error, "post_recv to a full queue");
	while (!(error = ibv_post_srq_recv(srq, &wr, &bad)))
		continue;
	ask(error, "post_srq_recv to a full queue");
	must(ibv_destroy_srq(srq));
	restart();
}

static void ask_full_queue(void)
{
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 0, 0), *bad;
	int error;

	wr.send_flags = 0;
	while (!(error = ibv_post_send(pair.a.qp, &wr, &bad)))
		continue;
	ask(error, "post_send to a full queue");
	restart();
}

/* Binds a new window, and then writes through it. */
static void ask_bind(enum ibv_mw_type type, bool by_post, const char *what,
		     struct ibv_mw_bind_info info)
{
	struct ibv_mw *mw = must_make(ibv_alloc_mw(rig->pd, type));
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED, .bind_info = info };
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_BIND_MW,
					.send_flags = IBV_SEND_SIGNALED,
					.bind_mw = { mw, ibv_inc_rkey(mw->rkey), info } };
	struct work write = work_between(IBV_WR_RDMA_WRITE, &local, &remote, 0, 8);

	write.rkey = wr.bind_mw.rkey;
	write.remote = info.mw_access_flags & IBV_ACCESS_ZERO_BASED ? 0 : info.addr;
	if (returned(by_post ? ibv_post_send(pair.a.qp, &wr, &bad)
			     : ibv_bind_mw(pair.a.qp, mw, &bind)) &&
	    !note_outcome()) {
		note("and a write has %s", ibv_wc_status_str(run_work(&pair.b, write)));
		restart();
	}
	answer("%s type %d %s", by_post ? "post_send bind" : "bind_mw", type, what);
	must(ibv_dealloc_mw(mw));
}

static void ask_binds(enum ibv_mw_type type, bool by_post)
{
	struct ibv_pd *pd = must_make(ibv_alloc_pd(rig->context));
	struct ibv_mw_bind_info info,
		sound = { remote.mr, (uintptr_t)remote.data, PAGE, IBV_ACCESS_REMOTE_WRITE };
	const struct {
		const char *what;
		struct ibv_mr *mr;
	} regions[] = {
		{ "on a region without MW_BIND",
		  must_make(ibv_reg_mr(rig->pd, remote.data, LENGTH, IBV_ACCESS_LOCAL_WRITE)) },
		{ "on a region without LOCAL_WRITE",
		  must_make(ibv_reg_mr(rig->pd, remote.data, LENGTH, IBV_ACCESS_MW_BIND)) },
		{ "on another domain's region",
		  must_make(ibv_reg_mr(pd, remote.data, LENGTH, ACCESS_ALL)) },
	};
	char what[32];

	for_each(unsigned int, flag, 0, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_MW_BIND,
		 IBV_ACCESS_ZERO_BASED, IBV_ACCESS_ON_DEMAND, 1U << 30) {
		info = sound;
		info.mw_access_flags |= flag;
		snprintf(what, sizeof(what), "access=%#x", info.mw_access_flags);
		ask_bind(type, by_post, what, info);
	}
	for_each(uint64_t, length, 0, LENGTH + 1, (UINT64_C(1) << 31) + 1) {
		info = sound;
		info.length = length;
		snprintf(what, sizeof(what), "length=%#lx", length);
		ask_bind(type, by_post, what, info);
	}
	info = sound;
	info.addr -= 8;
	ask_bind(type, by_post, "before its region", info);
	ask_bind(type, by_post, "with no region and no length", (struct ibv_mw_bind_info){ 0 });
	for (size_t i = 0; i < ARRAY_SIZE(regions); i++) {
		info = sound;
		info.mr = regions[i].mr;
		ask_bind(type, by_post, regions[i].what, info);
		must(ibv_dereg_mr(regions[i].mr));
	}
	must(ibv_dealloc_pd(pd));
}

static void ask_bound_region(void)
{
	struct ibv_mr *mr = must_make(ibv_reg_mr(rig->pd, remote.data, LENGTH, ACCESS_ALL));
	struct ibv_mw *mw = must_make(ibv_alloc_mw(rig->pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = { 0,
				    IBV_SEND_SIGNALED,
				    { mr, (uintptr_t)remote.data, PAGE, IBV_ACCESS_REMOTE_WRITE } };
	bool gone;

	must(ibv_bind_mw(pair.a.qp, mw, &bind));
	expect_completion(pair.a.send_cq, 0, IBV_WC_SUCCESS);
	gone = returned(ibv_dereg_mr(mr));
	answer("dereg_mr under a window");
	must(ibv_dealloc_mw(mw));
	must(gone ? 0 : ibv_dereg_mr(mr));
}

static struct ibv_qp_ex *start_batch(void)
{
	pair.a.qpx->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_start(pair.a.qpx);
	return pair.a.qpx;
}

static void note_batch(void)
{
	if (returned(ibv_wr_complete(pair.a.qpx)))
		note_outcome();
}

static void ask_batches(void)
{
	struct ibv_data_buf pieces[MOST_SEGMENTS];
	uint64_t address = (uintptr_t)remote.data;

	for (size_t i = 0; i < ARRAY_SIZE(pieces); i++)
		pieces[i] = (struct ibv_data_buf){ local.data, 1 };
	open_pair(IBV_QPT_RC, IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD);
	ask(ibv_wr_complete(start_batch()), "wr_complete of nothing");
	for_each(size_t, count, 0, SEGMENTS, MOST_SEGMENTS) {
		ibv_wr_send(start_batch());
		ibv_wr_set_sge_list(pair.a.qpx, count, segments_of(8));
		note_batch();
		answer("wr_set_sge_list num_sge=%zu", count);
	}
	for_each(uint32_t, length, 0, 4, 8, 16, TOO_LONG) {
		ibv_wr_send(start_batch());
		ibv_wr_set_sge(pair.a.qpx, local.mr->lkey, (uintptr_t)local.data, length);
		note_batch();
		answer("wr_set_sge send length=%#x", length);
		ibv_wr_atomic_fetch_add(start_batch(), remote.mr->rkey, address, 1);
		ibv_wr_set_sge(pair.a.qpx, local.mr->lkey, (uintptr_t)local.data, length);
		note_batch();
		answer("wr_set_sge atomic length=%#x", length);
	}
	for_each(size_t, length, 0, 64, 2000) {
		ibv_wr_send(start_batch());
		ibv_wr_set_inline_data(pair.a.qpx, local.data, length);
		note_batch();
		answer("wr_set_inline_data length=%zu", length);
	}
	for_each(size_t, count, 0, 64) {
		ibv_wr_send(start_batch());
		ibv_wr_set_inline_data_list(pair.a.qpx, count, pieces);
		note_batch();
		answer("wr_set_inline_data_list num_buf=%zu", count);
	}
	ibv_wr_rdma_write(start_batch(), remote.mr->rkey, address);
	ibv_wr_set_sge_list(pair.a.qpx, 1, segments_of(8));
	note_batch();
	answer("wr_rdma_write that send_ops_flags did not name");

	start_batch();
	for (int i = 0; i < 100 * DEPTH; i++) {
		ibv_wr_send(pair.a.qpx);
		ibv_wr_set_sge_list(pair.a.qpx, 0, NULL);
	}
	ask(ibv_wr_complete(pair.a.qpx), "wr_complete of more than the queue holds");
	pair_free(&pair);
}

void ask_work(void)
{
	local = buffer_make(rig->pd, LENGTH, ACCESS_ALL);
	remote = buffer_make(rig->pd, LENGTH, ACCESS_ALL);
	for_each_transport(type) {
		open_pair(type, 0);
		ask_opcodes();
		ask_shapes(IBV_WR_SEND, "send");
		if (type == IBV_QPT_RC) {
			ask_shapes(IBV_WR_RDMA_WRITE_WITH_IMM, "write");
			ask_shapes(IBV_WR_RDMA_READ, "read");
			ask_shapes(IBV_WR_ATOMIC_FETCH_AND_ADD, "atomic");
			ask_receives();
			ask_full_queue();
			ask_binds(IBV_MW_TYPE_1, false);
			ask_binds(IBV_MW_TYPE_2, true);
			ask_bind(IBV_MW_TYPE_2, false, "by the wrong verb",
				 (struct ibv_mw_bind_info){ 0 });
			ask_bind(IBV_MW_TYPE_1, true, "by the wrong verb",
				 (struct ibv_mw_bind_info){ 0 });
			ask_bound_region();
		}
		pair_free(&pair);
	}
	ask_batches();
	buffer_free(&local);
	buffer_free(&remote);
}
