/* SPDX-License-Identifier: MIT */
/* Loopback traffic of each kind, with the bytes compared afterwards. */
#include "cli/trials.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>

#include "hca/health.h"
#include "util/clock.h"
#include "util/log.h"

#define SIZE (256 * KIB)
#define WINDOW_SIZE (SIZE / 2)

/* Chance makes a few events early, and a busy machine many late. */
#define EVENT_ROUNDS 24
#define PROMPT_EVENTS 5

enum { SEED = 1, OTHER_SEED };

struct loop {
	struct endpoint *endpoint;
	struct ibv_qp *requester, *responder;
	struct ibv_mr *source; /* starts with SEED's pattern */
	struct ibv_mr *target; /* starts untouched */
	struct ibv_mw *window;
};

static int execute(struct loop *loop, struct ibv_qp *qp, const struct ibv_send_wr *wr,
		   const struct ibv_mr *mr, size_t length, enum ibv_wc_status expected)
{
	return endpoint_post(qp, wr, mr, 0, length) ?: endpoint_complete(loop->endpoint, expected);
}

static int write_with_key(struct loop *loop, uint32_t rkey, size_t length,
			  enum ibv_wc_status expected)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE,
				  .wr.rdma = { (uintptr_t)loop->target->addr, rkey } };

	return execute(loop, loop->requester, &wr, loop->source, length, expected);
}

static int try_write(struct loop *loop)
{
	return write_with_key(loop, loop->target->rkey, SIZE, IBV_WC_SUCCESS)
		       ?: pattern_verify(loop->target->addr, SIZE, SEED);
}

static int try_read(struct loop *loop)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_READ,
				  .wr.rdma = { (uintptr_t)loop->source->addr,
					       loop->source->rkey } };

	return execute(loop, loop->requester, &wr, loop->target, SIZE, IBV_WC_SUCCESS)
		       ?: pattern_verify(loop->target->addr, SIZE, SEED);
}

static int try_send(struct loop *loop)
{
	struct ibv_sge sge = { (uintptr_t)loop->target->addr, SIZE, loop->target->lkey };
	struct ibv_recv_wr receive = { .sg_list = &sge, .num_sge = 1 }, *bad;
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND };
	int err = ibv_post_recv(loop->responder, &receive, &bad);

	if (err)
		return endpoint_refuse("ibv_post_recv", err);
	return execute(loop, loop->requester, &send, loop->source, SIZE, IBV_WC_SUCCESS) ?:
	       endpoint_complete(loop->endpoint, IBV_WC_SUCCESS) ?:
	       pattern_verify(loop->target->addr, SIZE, SEED);
}

/* Both words read the same in either byte order, which cards differ on. */
static int try_atomic(struct loop *loop)
{
	const uint64_t before = 0x0102030404030201, after = 0x0a0b0c0d0d0c0b0a;
	uint64_t *fetched = loop->source->addr, *word = loop->target->addr;
	struct ibv_send_wr wr = { .opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
				  .wr.atomic = { (uintptr_t)word, before, after,
						 loop->target->rkey } };
	int err;

	*word = before;
	err = execute(loop, loop->requester, &wr, loop->source, sizeof(*word), IBV_WC_SUCCESS);
	if (!err && (*fetched != before || *word != after))
		return refuse(EIO, "compare-and-swap fetched %#" PRIx64 " and left %#" PRIx64,
			      *fetched, *word);
	return err;
}

static int await_event(struct loop *loop)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE };
	struct pollfd channel = { loop->endpoint->channel->fd, POLLIN, 0 };
	int err = ibv_req_notify_cq(loop->endpoint->cq, 0);
	struct ibv_cq *cq;
	void *context;

	if (err)
		return endpoint_refuse("ibv_req_notify_cq", err);
	wr.wr.rdma.remote_addr = (uintptr_t)loop->target->addr;
	wr.wr.rdma.rkey = loop->target->rkey;
	err = endpoint_post(loop->requester, &wr, loop->source, 0, sizeof(uint64_t));
	if (err)
		return err;
	if (poll(&channel, 1, ENDPOINT_TIMEOUT_S * 1000) != 1)
		return refuse(ETIMEDOUT, "no completion event came in %d s", ENDPOINT_TIMEOUT_S);
	if (ibv_get_cq_event(loop->endpoint->channel, &cq, &context))
		return endpoint_refuse("ibv_get_cq_event", errno);
	ibv_ack_cq_events(cq, 1);
	return endpoint_complete(loop->endpoint, IBV_WC_SUCCESS);
}

/*
 * The driver also looks for events once in each health period, so they come even if interrupts do
 * not. But then each comes a whole period after the one before.
 */
static int try_interrupt(struct loop *loop)
{
	int prompt = 0;

	for (int round = 0; round < EVENT_ROUNDS; round++) {
		uint64_t start = clock_now();
		int err = await_event(loop);

		if (err)
			return err;
		if (clock_now() - start < HEALTH_PERIOD / 2 && ++prompt == PROMPT_EVENTS)
			return 0;
	}
	return refuse(ETIMEDOUT, "events come only when the driver looks for them: the card's "
				 "MSI-X interrupts do not arrive");
}

static int expect_refusal(struct loop *loop, uint32_t rkey, size_t length)
{
	pattern_write(loop->target->addr, SIZE, OTHER_SEED);
	return write_with_key(loop, rkey, length, IBV_WC_REM_ACCESS_ERR)
		       ?: pattern_verify(loop->target->addr, SIZE, OTHER_SEED);
}

static int try_wrong_key(struct loop *loop)
{
	return expect_refusal(loop, ibv_inc_rkey(loop->target->rkey), SIZE);
}

static int try_window(struct loop *loop)
{
	struct ibv_send_wr bind = { .opcode = IBV_WR_BIND_MW };
	struct ibv_send_wr invalidate = { .opcode = IBV_WR_LOCAL_INV };
	uint32_t rkey;

	loop->window = ibv_alloc_mw(loop->endpoint->pd, IBV_MW_TYPE_2);
	if (!loop->window)
		return endpoint_refuse("ibv_alloc_mw", errno);
	rkey = ibv_inc_rkey(loop->window->rkey);
	bind.bind_mw.mw = loop->window;
	bind.bind_mw.rkey = invalidate.invalidate_rkey = rkey;
	bind.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ loop->target, (uintptr_t)loop->target->addr, WINDOW_SIZE,
					   IBV_ACCESS_REMOTE_WRITE };
	return execute(loop, loop->responder, &bind, loop->target, 0, IBV_WC_SUCCESS) ?:
	       write_with_key(loop, rkey, WINDOW_SIZE, IBV_WC_SUCCESS) ?:
	       pattern_verify(loop->target->addr, WINDOW_SIZE, SEED) ?:
	       execute(loop, loop->responder, &invalidate, loop->target, 0, IBV_WC_SUCCESS) ?:
	       expect_refusal(loop, rkey, WINDOW_SIZE);
}

/* If the card kept the old pages, the new ones would stay empty. */
static int try_remap(struct loop *loop)
{
	int err = try_write(loop);

	if (!err && mmap(loop->target->addr, SIZE, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
		return refuse(ENOMEM, "cannot replace the memory: %m");
	return err ?: try_write(loop);
}

const struct trial trials[] = {
	{ "send and receive", 0, try_send },
	{ "RDMA write", 0, try_write },
	{ "RDMA read", 0, try_read },
	{ "atomic", IBV_ACCESS_REMOTE_ATOMIC, try_atomic },
	{ "completion interrupt", 0, try_interrupt },
	{ "wrong key is refused", 0, try_wrong_key },
	{ "memory window", IBV_ACCESS_MW_BIND, try_window },
	{ "on-demand paging", IBV_ACCESS_ON_DEMAND, try_write },
	{ "on-demand paging after a remap", IBV_ACCESS_ON_DEMAND, try_remap },
	{ "window over on-demand memory", IBV_ACCESS_ON_DEMAND | IBV_ACCESS_MW_BIND, try_window },
	{ 0 },
};

bool trial_offered(const struct trial *trial, const struct endpoint *endpoint)
{
	const struct ibv_device_attr_ex *device = &endpoint->device;
	unsigned int offered = 0;

	if (device->orig_attr.atomic_cap != IBV_ATOMIC_NONE)
		offered |= IBV_ACCESS_REMOTE_ATOMIC;
	if (device->orig_attr.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B)
		offered |= IBV_ACCESS_MW_BIND;
	if (device->odp_caps.per_transport_caps.rc_odp_caps & IBV_ODP_SUPPORT_WRITE)
		offered |= IBV_ACCESS_ON_DEMAND;
	return !(trial->access & ~offered);
}

static int set_up(struct loop *loop, unsigned int access)
{
	struct endpoint *endpoint = loop->endpoint;
	struct qp_address requester, responder;
	int err = endpoint_map(endpoint, SIZE, access, &loop->source) ?:
		  endpoint_map(endpoint, SIZE, access, &loop->target) ?:
		  endpoint_create_qp(endpoint, &loop->requester, &requester) ?:
		  endpoint_create_qp(endpoint, &loop->responder, &responder) ?:
		  endpoint_connect(endpoint, loop->requester, &responder) ?:
		  endpoint_connect(endpoint, loop->responder, &requester);

	if (!err)
		pattern_write(loop->source->addr, SIZE, SEED);
	return err;
}

static int tear_down(struct loop *loop)
{
	int err = loop->window ? ibv_dealloc_mw(loop->window) : 0;

	if (!err && loop->requester)
		err = ibv_destroy_qp(loop->requester);
	if (!err && loop->responder)
		err = ibv_destroy_qp(loop->responder);
	if (err)
		return endpoint_refuse("destroying the window and the QPs", err);
	if (loop->source)
		err = endpoint_unmap(loop->source);
	return err ?: loop->target ? endpoint_unmap(loop->target) : 0;
}

int trial_run(const struct trial *trial, struct endpoint *endpoint)
{
	struct loop loop = { .endpoint = endpoint };
	int err = set_up(&loop, ENDPOINT_ACCESS | trial->access) ?: trial->run(&loop);
	char reason[LOG_LINE_MAX];

	if (!err)
		return tear_down(&loop);
	snprintf(reason, sizeof(reason), "%s", log_reason());
	tear_down(&loop);
	return refuse(-err, "%s", reason);
}
