/* SPDX-License-Identifier: MIT */
/* The mistakes that the check puts into words. None of these programs notices its own. */
#include <pthread.h>
#include <sys/mman.h>

#include "tests/check/mistakes.h"

#define SIGNALED IBV_SEND_SIGNALED

/* The compiler must not leave it out, nor guess how often it goes round. */
static volatile int rounds = 20;

static void changed_buffer(struct stage *stage, bool wrong)
{
	for (int i = 0; i < rounds; i++) {
		post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->local, &stage->remote, SIGNALED);
		if (wrong)
			stage->local.data[MESSAGE - 1]++;
		succeed(stage->pair.a.send_cq);
		stage->local.data[0]++;
	}
}

static never_inline void post_and_change(struct stage *stage, bool wrong)
{
	post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->local, &stage->remote,
	     SIGNALED | (wrong ? 0 : IBV_SEND_INLINE));
	stage->local.data[0]++;
	succeed(stage->pair.a.send_cq);
}

static never_inline void first_caller(struct stage *stage, bool wrong)
{
	post_and_change(stage, wrong);
	stage->local.data[1]++;
}

static never_inline void second_caller(struct stage *stage, bool wrong)
{
	post_and_change(stage, wrong);
	stage->local.data[2]++;
}

/* The two stacks are equally deep, and differ only in the middle. */
static void changed_twice(struct stage *stage, bool wrong)
{
	for (int i = 0; i < rounds; i++) {
		first_caller(stage, wrong);
		second_caller(stage, wrong);
	}
}

static void *change_wrongly(void *stage)
{
	changed_buffer(stage, true);
	return NULL;
}

static void changed_on_small_stack(struct stage *stage, bool wrong)
{
	pthread_attr_t attr;
	pthread_t thread;

	must(pthread_attr_init(&attr));
	must(pthread_attr_setstacksize(&attr, max_u64(PTHREAD_STACK_MIN, 32 * KIB)));
	must(pthread_create(&thread, &attr, change_wrongly, stage));
	must(pthread_join(thread, NULL));
}

/* Reads are under way into the bytes on either side of it. */
static void changed_between_reads(struct stage *stage, bool wrong)
{
	const struct buffer all = buffer_make(stage->rig->pd, 3 * MESSAGE, ACCESS_ALL);
	struct buffer parts[3] = { all, all, all };

	parts[1].data += MESSAGE;
	parts[2].data += 2 * MESSAGE;
	post(&stage->pair.a, IBV_WR_RDMA_READ, &parts[0], &stage->remote, 0);
	post(&stage->pair.a, IBV_WR_RDMA_READ, &parts[2], &stage->remote, 0);
	post(&stage->pair.a, IBV_WR_RDMA_WRITE, &parts[1], &stage->spare, SIGNALED);
	if (wrong)
		parts[1].data[0]++;
	succeed(stage->pair.a.send_cq);
}

static void changed_batch(struct stage *stage, bool wrong)
{
	struct pair pair = pair_make(stage->rig,
				     &(struct qp_options){ .send_ops = IBV_QP_EX_WITH_RDMA_WRITE });
	struct ibv_qp_ex *qp = pair.a.qpx;

	ibv_wr_start(qp);
	qp->wr_flags = SIGNALED;
	ibv_wr_rdma_write(qp, stage->remote.mr->rkey, (uintptr_t)stage->remote.data);
	ibv_wr_set_sge(qp, stage->local.mr->lkey, (uintptr_t)stage->local.data, MESSAGE);
	stage->local.data[0]++;
	must(ibv_wr_complete(qp));
	if (wrong)
		stage->local.data[0]++;
	succeed(pair.a.send_cq);
}

static void deregistered(struct stage *stage, bool wrong)
{
	post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->local, &stage->remote, SIGNALED);
	if (!wrong)
		succeed(stage->pair.a.send_cq);
	must(ibv_dereg_mr(stage->local.mr));
	if (wrong)
		wait_completion(stage->pair.a.send_cq);
}

/* Receives that are never used may outlive their region. */
static void deregistered_receive(struct stage *stage, bool wrong)
{
	post_receive(&stage->pair.b, 0, buffer_sge(&stage->spare, 0, MESSAGE));
	must(ibv_dereg_mr(stage->spare.mr));
	if (wrong) {
		post(&stage->pair.a, IBV_WR_SEND, &stage->local, &stage->remote, SIGNALED);
		wait_completion(stage->pair.b.recv_cq);
	}
	pair_free(&stage->pair);
}

static void post_last_words(struct stage *stage, bool wrong)
{
	post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->local, &stage->remote, SIGNALED);
	if (!wrong)
		succeed(stage->pair.a.send_cq);
}

static void destroyed(struct stage *stage, bool wrong)
{
	post_last_words(stage, wrong);
	pair_free(&stage->pair);
}

static void unflushed(struct stage *stage, bool wrong)
{
	post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->local, &stage->remote, 0);
	if (!wrong)
		end_move(&stage->pair.a, IBV_QPS_ERR);
	pair_free(&stage->pair);
}

/* A registration cache that misses an unmapping. */
static void unmapped(struct stage *stage, bool wrong)
{
	struct buffer *target = &stage->remote;

	must(munmap(target->data, MESSAGE));
	must(mmap(target->data, MESSAGE, PROT_READ | PROT_WRITE,
		  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED);
	if (!wrong) {
		must(ibv_dereg_mr(target->mr));
		target->mr =
			must_make(ibv_reg_mr(stage->rig->pd, target->data, MESSAGE, ACCESS_ALL));
	}
	post_last_words(stage, false);
}

static void forward(struct stage *stage, struct end *end, unsigned int flags)
{
	post(end, IBV_WR_RDMA_WRITE, &stage->local, &stage->spare, SIGNALED | flags);
	succeed(end->send_cq);
}

/* Reads the same bytes as are there, so that a card which is quick changes nothing. */
static void start_read(struct stage *stage, unsigned int flags)
{
	pattern_fill(stage->local.data, MESSAGE, SEED);
	post(&stage->pair.a, IBV_WR_RDMA_READ, &stage->local, &stage->remote, flags);
}

static void unfenced(struct stage *stage, bool wrong)
{
	start_read(stage, 0);
	forward(stage, &stage->pair.a, wrong ? 0 : IBV_SEND_FENCE);
}

static void fenced_inline(struct stage *stage, bool wrong)
{
	start_read(stage, 0);
	forward(stage, &stage->pair.a, IBV_SEND_FENCE | (wrong ? IBV_SEND_INLINE : 0));
}

static void inline_in_list(struct stage *stage, bool wrong)
{
	struct work read =
		work_between(IBV_WR_RDMA_READ, &stage->local, &stage->remote, 0, MESSAGE);
	struct work write = work_between(IBV_WR_RDMA_WRITE, wrong ? &stage->local : &stage->remote,
					 &stage->spare, 0, MESSAGE);
	struct ibv_send_wr *bad, list[2] = { work_request(&stage->pair.a, &read),
					     work_request(&stage->pair.a, &write) };

	list[0].next = &list[1];
	list[0].send_flags = 0;
	list[1].send_flags = SIGNALED | IBV_SEND_FENCE | IBV_SEND_INLINE;
	must(ibv_post_send(stage->pair.a.qp, list, &bad));
	succeed(stage->pair.a.send_cq);
}

static void inline_in_batch(struct stage *stage, bool wrong)
{
	const struct qp_options options = { .send_ops = IBV_QP_EX_WITH_RDMA_WRITE |
							IBV_QP_EX_WITH_RDMA_READ,
					    .inline_size = MESSAGE };
	struct pair pair = pair_make(stage->rig, &options);
	struct ibv_qp_ex *qp = pair.a.qpx;

	ibv_wr_start(qp);
	qp->wr_flags = 0;
	ibv_wr_rdma_read(qp, stage->remote.mr->rkey, (uintptr_t)stage->remote.data);
	ibv_wr_set_sge(qp, stage->local.mr->lkey, (uintptr_t)stage->local.data, MESSAGE);
	qp->wr_flags = SIGNALED | IBV_SEND_FENCE;
	ibv_wr_rdma_write(qp, stage->spare.mr->rkey, (uintptr_t)stage->spare.data);
	ibv_wr_set_inline_data(qp, wrong ? stage->local.data : stage->remote.data, MESSAGE);
	must(ibv_wr_complete(qp));
	succeed(pair.a.send_cq);
}

static void fenced_elsewhere(struct stage *stage, bool wrong)
{
	start_read(stage, SIGNALED);
	if (!wrong)
		succeed(stage->pair.a.send_cq);
	forward(stage, &stage->pair.b, IBV_SEND_FENCE);
	if (wrong)
		succeed(stage->pair.a.send_cq);
}

/* A fenced message that has arrived shows that the read before it is done. */
static void told_of_read(struct stage *stage, bool wrong)
{
	post_receive(&stage->pair.b, 0, buffer_sge(&stage->spare, 0, MESSAGE));
	start_read(stage, 0);
	post(&stage->pair.a, IBV_WR_SEND, &stage->remote, &stage->remote,
	     wrong ? 0 : IBV_SEND_FENCE);
	succeed(stage->pair.b.recv_cq);
	forward(stage, &stage->pair.b, 0);
}

/* The read changes only a flag in its first byte, which the program spins on. */
static __attribute__((no_sanitize("thread"))) void flagged_read(struct stage *stage, bool wrong)
{
	const volatile uint8_t *flag = stage->local.data;
	struct wait wait = { 0 };

	pattern_fill(stage->local.data, MESSAGE, SEED);
	stage->local.data[0]++;
	post(&stage->pair.a, IBV_WR_RDMA_READ, &stage->local, &stage->remote, 0);
	while (!wrong && *flag != stage->remote.data[0])
		keep_waiting(&wait, "the flag");
	forward(stage, &stage->pair.a, 0);
}

static void empty_region(struct stage *stage, bool wrong)
{
	must_make(ibv_reg_mr(stage->rig->pd, stage->local.data, wrong ? 0 : 1, ACCESS_ALL));
}

static void small_send_cq(struct stage *stage, bool wrong)
{
	struct ibv_cq *cq = must_make(ibv_create_cq(stage->rig->context, 7, NULL, NULL, 0));
	struct pair pair = pair_make(stage->rig, &(struct qp_options){ .send_cq = cq });
	const int count = cq->cqe + (wrong ? 2 : 0);

	for (int i = 0; i < count; i++)
		post(&pair.a, IBV_WR_RDMA_WRITE, &stage->local, &stage->remote, SIGNALED);
	for (int i = 0; !wrong && i < count; i++)
		succeed(cq);
	end_move(&pair.a, IBV_QPS_ERR);
}

static void small_receive_cq(struct stage *stage, bool wrong)
{
	struct ibv_cq *cq = must_make(ibv_create_cq(stage->rig->context, 7, NULL, NULL, 0));
	struct pair pair = pair_make(stage->rig, &(struct qp_options){ .recv_cq = cq });

	for (int i = 0; i < cq->cqe + 2; i++) {
		post_receive(&pair.b, 0, buffer_sge(&stage->spare, 0, MESSAGE));
		post(&pair.a, IBV_WR_SEND, &stage->local, &stage->remote, SIGNALED);
		wait_completion(pair.a.send_cq);
		if (!wrong)
			succeed(cq);
	}
	if (wrong)
		wait_async_event(stage->rig->context, IBV_EVENT_CQ_ERR);
}

/* A queue that is full until the next poll is no mistake. */
static void unsignaled(struct stage *stage, bool wrong)
{
	struct end *end = &stage->pair.a;
	struct work work =
		work_between(IBV_WR_RDMA_WRITE, &stage->local, &stage->remote, 0, MESSAGE);
	struct ibv_send_wr *bad, request = work_request(end, &work);

	for (request.send_flags = wrong ? 0 : SIGNALED; !ibv_post_send(end->qp, &request, &bad);)
		request.send_flags = 0;
	end_move(end, IBV_QPS_ERR);
}

/* Only AddressSanitizer sees the next four. */
static void touch(const struct buffer *buffer, bool wrong)
{
	if (wrong)
		rounds = buffer->data[MESSAGE / 2];
}

static void touched_result(struct stage *stage, bool wrong)
{
	post(&stage->pair.a, IBV_WR_RDMA_READ, &stage->local, &stage->remote, 0);
	post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->spare, &stage->spare, SIGNALED);
	touch(&stage->local, wrong);
	succeed(stage->pair.a.send_cq);
	pattern_check(stage->local.data, MESSAGE, SEED);
}

static void touched_receive(struct stage *stage, bool wrong)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = 4, .max_sge = 1 } };
	struct ibv_srq *srq = must_make(ibv_create_srq(stage->rig->pd, &attr));
	struct pair pair = pair_make(stage->rig, &(struct qp_options){ .srq = srq });
	struct ibv_sge sge = buffer_sge(&stage->spare, 0, MESSAGE);
	struct ibv_recv_wr *bad, request = { .sg_list = &sge, .num_sge = 1 };

	must(ibv_post_srq_recv(srq, &request, &bad));
	post(&pair.a, IBV_WR_SEND, &stage->remote, &stage->remote, SIGNALED);
	succeed(pair.a.send_cq);
	touch(&stage->spare, wrong);
	succeed(pair.b.recv_cq);
	pattern_check(stage->spare.data, MESSAGE, SEED);
}

/* A buffer is the program's again once its QP or its region is gone. */
static void touched_leftover(struct stage *stage, bool wrong)
{
	post_receive(&stage->pair.a, 0, buffer_sge(&stage->local, 0, MESSAGE));
	post_receive(&stage->pair.b, 0, buffer_sge(&stage->spare, 0, MESSAGE));
	must(ibv_dereg_mr(stage->local.mr));
	touch(&stage->local, true);
	touch(&stage->spare, wrong);
	pair_free(&stage->pair);
	touch(&stage->spare, true);
}

static void touched_source(struct stage *stage, bool wrong)
{
	post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->local, &stage->remote, SIGNALED);
	touch(&stage->local, wrong);
	succeed(stage->pair.a.send_cq);
	touch(&stage->local, true);
}

const struct mistake findings[] = {
	{ "changed_buffer", changed_buffer },
	{ "changed_twice", changed_twice },
	{ "changed_on_small_stack", changed_on_small_stack },
	{ "changed_between_reads", changed_between_reads },
	{ "changed_batch", changed_batch },
	{ "deregistered", deregistered },
	{ "deregistered_receive", deregistered_receive },
	{ "destroyed", destroyed },
	{ "unflushed", unflushed },
	{ "post_last_words", post_last_words },
	{ "unmapped", unmapped },
	{ "unfenced", unfenced },
	{ "fenced_inline", fenced_inline },
	{ "inline_in_list", inline_in_list },
	{ "inline_in_batch", inline_in_batch },
	{ "fenced_elsewhere", fenced_elsewhere },
	{ "told_of_read", told_of_read },
	{ "flagged_read", flagged_read },
	{ "empty_region", empty_region },
	{ "small_send_cq", small_send_cq },
	{ "small_receive_cq", small_receive_cq },
	{ "unsignaled", unsignaled },
	{ "touched_result", touched_result },
	{ "touched_receive", touched_receive },
	{ "touched_leftover", touched_leftover },
	{ "touched_source", touched_source },
	{ NULL, NULL },
};
