/* SPDX-License-Identifier: MIT */
/*
 * Posts and polls 8-byte writes on the first device, for callgrind to count the instructions
 * within the functions named counted_*. No poll is counted that finds its queue empty.
 *
 * usage: hotpath post_send|wr BATCH WRITES
 */
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

#define MOST_BATCH 32

/* Keeps the function whole, and under its own name. */
#define counted never_inline __attribute__((used))

struct path {
	struct pair pair;
	struct buffer source, target;
	struct ibv_cq_ex *cq;
	struct ibv_sge sge;
	struct ibv_send_wr wrs[MOST_BATCH];
	int batch;
};

static counted int counted_post_send(struct path *path)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(path->pair.a.qp, path->wrs, &bad);
}

static counted int counted_poll_cq(struct path *path)
{
	struct ibv_wc wcs[MOST_BATCH];

	return ibv_poll_cq(path->pair.a.send_cq, path->batch, wcs) != path->batch ||
	       wcs[path->batch - 1].status;
}

static counted int counted_wr(struct path *path)
{
	struct ibv_qp_ex *qpx = path->pair.a.qpx;

	ibv_wr_start(qpx);
	qpx->wr_flags = IBV_SEND_SIGNALED;
	for (int i = 0; i < path->batch; i++) {
		ibv_wr_rdma_write(qpx, path->wrs[0].wr.rdma.rkey, path->wrs[0].wr.rdma.remote_addr);
		ibv_wr_set_sge(qpx, path->sge.lkey, path->sge.addr, path->sge.length);
	}
	return ibv_wr_complete(qpx);
}

static counted int counted_start_poll(struct path *path)
{
	struct ibv_poll_cq_attr attr = { 0 };
	int error = ibv_start_poll(path->cq, &attr);

	if (error)
		return error;
	for (int i = 1; i < path->batch && !error; i++)
		error = ibv_next_poll(path->cq);
	error = error ?: (int)path->cq->status;
	ibv_end_poll(path->cq);
	return error;
}

static void prepare(struct path *path, struct rig *rig, bool extended)
{
	struct qp_options options = { .sges = 1,
				      .send_ops = extended ? IBV_QP_EX_WITH_RDMA_WRITE : 0 };
	struct work work;

	path->pair.b = end_make(rig, NULL);
	if (extended) {
		path->cq = must_make(
			ibv_create_cq_ex(rig->context, &(struct ibv_cq_init_attr_ex){ .cqe = 64 }));
		options.send_cq = ibv_cq_ex_to_cq(path->cq);
	}
	path->pair.a = end_make(rig, &options);
	pair_connect(&path->pair);
	path->source = buffer_make(rig->pd, 64, ACCESS_ALL);
	path->target = buffer_make(rig->pd, 64, ACCESS_ALL);

	work = work_between(IBV_WR_RDMA_WRITE, &path->source, &path->target, 0, 8);
	path->sge = work.local;
	for (int i = 0; i < path->batch; i++) {
		path->wrs[i] = work_request(&path->pair.a, &work);
		path->wrs[i].sg_list = &path->sge;
		path->wrs[i].next = i + 1 < path->batch ? &path->wrs[i + 1] : NULL;
	}
}

/* Round trips from the other end outlast the writes, and touch neither counted queue. */
static void let_writes_complete(struct path *path)
{
	for (int trip = 0; trip < 3; trip++)
		must(run_work(&path->pair.b,
			      work_between(IBV_WR_RDMA_READ, &path->target, &path->source, 8, 8)));
}

int main(int argc, char **argv)
{
	static struct path path;
	bool extended = argc > 1 && !strcmp(argv[1], "wr");
	long writes = argc == 4 ? strtol(argv[3], NULL, 10) : 0;

	path.batch = argc == 4 ? (int)strtol(argv[2], NULL, 10) : 0;
	if (path.batch < 1 || path.batch > MOST_BATCH || writes % path.batch)
		support_fail("usage: hotpath post_send|wr BATCH WRITES");
	prepare(&path, rig_open_named(NULL, -1), extended);
	for (; writes > 0; writes -= path.batch) {
		pattern_fill(path.source.data, 8, writes);
		must(extended ? counted_wr(&path) : counted_post_send(&path));
		let_writes_complete(&path);
		must(extended ? counted_start_poll(&path) : counted_poll_cq(&path));
		pattern_check(path.target.data, 8, writes);
	}
	must(ibv_close_device(path.pair.a.rig->context));
	return EXIT_SUCCESS;
}
