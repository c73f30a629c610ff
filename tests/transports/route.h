/* SPDX-License-Identifier: MIT */
/* What the tests of XRC and DC start from: a sender that reaches an inbox, and a buffer for each.
 */
#ifndef TESTS_TRANSPORTS_ROUTE_H
#define TESTS_TRANSPORTS_ROUTE_H

#include "tests/transports/inbox.h"
#include "tests/verbs/scene.h"

#define LENGTH (5 * PAGE + 3)

struct route {
	struct rig *rig;
	struct ibv_xrcd *xrcd; /* NULL for DC, as is receiver.qp */
	struct end sender, receiver;
	struct inbox inbox;
	struct buffer local, remote; /* the first has the pattern LOCAL_SEED */
};

static inline void route_connect(struct route *r)
{
	end_connect(&r->sender, end_address(r->xrcd ? &r->receiver : &r->sender));
	if (r->xrcd)
		end_connect(&r->receiver, end_address(&r->sender));
}

static inline struct route route_make(struct rig *rig, bool xrc, const struct qp_options *options)
{
	struct route r = { .rig = rig, .xrcd = xrc ? xrcd_make(rig) : NULL };

	r.sender = xrc ? xrc_sender_make(rig, options) : dci_make(rig, options);
	if (xrc)
		r.receiver = xrc_receiver_make(rig, r.xrcd, options);
	r.inbox = inbox_make(rig, r.xrcd, options);
	r.local = buffer_make(rig->pd, LENGTH, ACCESS_ALL);
	r.remote = buffer_make(rig->pd, LENGTH, ACCESS_ALL);
	pattern_fill(r.local.data, LENGTH, LOCAL_SEED);
	route_connect(&r);
	return r;
}

static inline void route_free(struct route *r)
{
	end_free(&r->sender);
	if (r->receiver.qp)
		end_free(&r->receiver);
	inbox_free(&r->inbox);
	if (r->xrcd)
		must(ibv_close_xrcd(r->xrcd));
	buffer_free(&r->local);
	buffer_free(&r->remote);
}

static inline struct work route_work(const struct route *r, enum ibv_wr_opcode opcode,
				     size_t length)
{
	return work_between(opcode, &r->local, &r->remote, 0, length);
}

static inline enum ibv_wc_status route_run(struct route *r, enum ibv_wr_opcode opcode,
					   size_t length)
{
	return run_to(&r->sender, r->inbox.number, route_work(r, opcode, length));
}

/* Sends a fresh pattern from @sender to @inbox, checks that it arrives, and gives the completion.
 */
static inline struct ibv_wc route_check(struct route *r, struct end *sender,
					const struct inbox *inbox)
{
	static uint64_t seed = LOCAL_SEED;
	struct ibv_wc wc;

	pattern_fill(r->local.data, LENGTH, ++seed);
	inbox_post(inbox, seed, buffer_sge(&r->remote, 0, LENGTH));
	assert_int_equal(run_to(sender, inbox->number, route_work(r, IBV_WR_SEND, LENGTH)),
			 IBV_WC_SUCCESS);
	wc = expect_completion(inbox->cq, seed, IBV_WC_SUCCESS);
	assert_int_equal(wc.byte_len, LENGTH);
	pattern_check(r->remote.data, LENGTH, seed);
	return wc;
}

#endif
