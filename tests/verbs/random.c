/* SPDX-License-Identifier: MIT */
/*
 * A seeded mix of every operation over every transport, checked against a simple reference:
 * each reliable request acts once and in order, and what arrives unreliably arrives whole.
 * BAREVERBS_TEST_SEED chooses another mix.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/transports/inbox.h"
#include "tests/verbs/scene.h"
#include "util/rng.h"

#define LANES 64
#define DEPTH 16
#define RECEIVES 4 /* for each lane: few enough that senders often find none */
#define LONGEST 6000
#define SLOT ((size_t)8192)
#define TARGET (4 * SLOT)
#define MOST_INLINE 100
#define MTU 512

/* The first RC has an SRQ. The last two are XRC and DC. */
static const enum ibv_qp_type types[] = {
	IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC,	  IBV_QPT_RC,
	IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND, IBV_QPT_DRIVER
};

struct request {
	enum ibv_wc_opcode opcode;
	bool signalled;
	size_t offset, fetched; /* what a read or an atomic takes from the target */
	uint8_t expected[LONGEST];
};

/* One direction of a connection. Lanes 2n and 2n + 1 are each other's peers. */
struct lane {
	struct end end;
	struct end xrc_receiver; /* for the peer's requests */
	struct inbox shared; /* an XRC SRQ or a DC target, which all lanes of its type send to */
	uint32_t aimed_at; /* the number of one of those */
	struct buffer slots, target, inbox; /* the target and the inbox are at the peer */
	uint8_t reference[TARGET];
	struct ibv_mw *window;
	uint32_t window_key;
	bool bound;
	struct request requests[DEPTH];
	uint64_t posted, retired, unsignalled;
	uint32_t sent, received; /* messages that consume a receive */
};

struct mix {
	struct rng rng;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	struct ibv_xrcd *xrcd;
	struct lane lanes[LANES];
};

static size_t below(struct mix *mix, size_t bound)
{
	return rng_below(&mix->rng, bound);
}

static struct lane *peer_of(struct mix *mix, const struct lane *lane)
{
	return &mix->lanes[(lane - mix->lanes) ^ 1];
}

static bool is_reliable(const struct lane *lane)
{
	return lane->end.options.type != IBV_QPT_UC && lane->end.options.type != IBV_QPT_UD;
}

/* Both ends can tell a message's contents and length from its lane and its number. */
static uint64_t message_seed(const struct mix *mix, const struct lane *lane, uint32_t number)
{
	return (uint64_t)number * LANES + (lane - mix->lanes);
}

static size_t length_from(const struct lane *lane, uint64_t seed)
{
	struct rng rng = { seed };
	size_t most = lane->end.options.type == IBV_QPT_UD ? MTU : LONGEST;

	return rng_below(&rng, 1 + (rng_below(&rng, 2) ? most : MOST_INLINE));
}

/* A write may overtake a read before it, unless it is fenced. */
static unsigned int fence_for(const struct lane *lane, size_t offset, size_t length)
{
	for (uint64_t n = lane->retired; n < lane->posted; n++) {
		const struct request *earlier = &lane->requests[n % DEPTH];

		if (earlier->offset < offset + length &&
		    offset < earlier->offset + earlier->fetched)
			return IBV_SEND_FENCE;
	}
	return 0;
}

/* A request in the making. Each plan_*() fills it in, and applies it to the reference. */
struct draft {
	struct mix *mix;
	struct lane *lane;
	struct request *request;
	uint8_t *slot;
	struct work work;
};

static void carry(struct draft *d, uint64_t seed)
{
	d->work.local.length = (uint32_t)length_from(d->lane, seed);
	pattern_fill(d->slot, d->work.local.length, seed);
	if (d->work.local.length <= MOST_INLINE && below(d->mix, 2))
		d->work.flags |= IBV_SEND_INLINE;
}

static void carry_message(struct draft *d)
{
	d->work.immediate = d->lane->sent++;
	carry(d, message_seed(d->mix, d->lane, d->work.immediate));
}

static size_t aim(struct draft *d, size_t alignment)
{
	size_t offset = align_down(below(d->mix, TARGET - d->work.local.length), alignment);

	d->work.remote = (uintptr_t)d->lane->target.data + offset;
	d->work.rkey = d->lane->target.mr->rkey;
	return offset;
}

static void plan_send(struct draft *d)
{
	d->work.opcode =
		is_reliable(d->lane) && below(d->mix, 2) ? IBV_WR_SEND : IBV_WR_SEND_WITH_IMM;
	d->request->opcode = IBV_WC_SEND;
	carry_message(d);
}

static void plan_write(struct draft *d)
{
	size_t offset;

	d->work.opcode = below(d->mix, 4) ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM;
	d->request->opcode = IBV_WC_RDMA_WRITE;
	if (d->work.opcode == IBV_WR_RDMA_WRITE)
		carry(d, rng_next(&d->mix->rng));
	else
		carry_message(d);
	offset = aim(d, 1);
	d->work.flags |= fence_for(d->lane, offset, d->work.local.length);
	memcpy(d->lane->reference + offset, d->slot, d->work.local.length);
}

static uint8_t *fetch(struct draft *d, size_t length, size_t alignment)
{
	d->work.local.length = (uint32_t)length;
	d->request->offset = aim(d, alignment);
	d->request->fetched = length;
	memcpy(d->request->expected, d->lane->reference + d->request->offset, length);
	return d->lane->reference + d->request->offset;
}

static void plan_read(struct draft *d)
{
	d->work.opcode = IBV_WR_RDMA_READ;
	d->request->opcode = IBV_WC_RDMA_READ;
	fetch(d, length_from(d->lane, rng_next(&d->mix->rng)), 1);
}

static void plan_atomic(struct draft *d)
{
	uint8_t *place = fetch(d, sizeof(uint64_t), sizeof(uint64_t));
	bool add = below(d->mix, 2);
	uint64_t word;

	memcpy(&word, place, sizeof(word));
	d->work.opcode = add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
	d->request->opcode = add ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP;
	d->work.flags |= fence_for(d->lane, d->request->offset, sizeof(word));
	d->work.compare_add = add || below(d->mix, 2) ? rng_next(&d->mix->rng) : word;
	d->work.swap = rng_next(&d->mix->rng);
	if (add)
		word += d->work.compare_add;
	else if (word == d->work.compare_add)
		word = d->work.swap;
	memcpy(place, &word, sizeof(word));
}

/* These send no packet, but must keep their place in the queue through every retransmission. */
static void plan_window(struct draft *d)
{
	struct lane *lane = d->lane;

	lane->bound = !lane->bound;
	d->work.opcode = lane->bound ? IBV_WR_BIND_MW : IBV_WR_LOCAL_INV;
	d->request->opcode = lane->bound ? IBV_WC_BIND_MW : IBV_WC_LOCAL_INV;
	if (lane->bound)
		lane->window_key = ibv_inc_rkey(lane->window_key);
	d->work.immediate = lane->window_key;
}

static void (*const plans[])(struct draft *d) = {
	plan_send, plan_send, plan_write,  plan_write,
	plan_read, plan_read, plan_atomic, plan_window,
};

/* It stays with one for a while, so that many requests are in flight. */
static uint32_t choose_inbox(struct mix *mix, struct lane *lane)
{
	const struct lane *other = &mix->lanes[below(mix, LANES)];

	if (other->end.options.type == lane->end.options.type)
		lane->aimed_at = other->shared.number;
	return lane->aimed_at;
}

static void post_draft(struct draft *d)
{
	struct lane *lane = d->lane;
	struct ibv_send_wr wr = work_request(&lane->end, &d->work), *bad;
	struct ibv_sge halves[] = { d->work.local, d->work.local };

	if (d->work.opcode == IBV_WR_BIND_MW) {
		wr.bind_mw.mw = lane->window;
		wr.bind_mw.rkey = lane->window_key;
		wr.bind_mw.bind_info =
			(struct ibv_mw_bind_info){ lane->slots.mr, (uintptr_t)d->slot, SLOT,
						   IBV_ACCESS_REMOTE_READ };
	} else if (d->work.local.length > sizeof(uint64_t) && below(d->mix, 2)) {
		halves[0].length = 1 + (uint32_t)below(d->mix, d->work.local.length - 1);
		halves[1].addr += halves[0].length;
		halves[1].length -= halves[0].length;
		wr.sg_list = halves;
		wr.num_sge = ARRAY_SIZE(halves);
	}
	if (!d->request->signalled)
		wr.send_flags &= ~IBV_SEND_SIGNALED;
	if (lane->shared.srq)
		wr.qp_type.xrc.remote_srqn = choose_inbox(d->mix, lane);
	if (lane->shared.dct || (lane->shared.srq && below(d->mix, 2)))
		must(post_built(&lane->end, lane->aimed_at, DC_KEY, &wr));
	else
		must(ibv_post_send(lane->end.qp, &wr, &bad));
}

static void post_random(struct mix *mix, struct lane *lane, bool last)
{
	size_t index = lane->posted % DEPTH;
	struct draft d = { .mix = mix,
			   .lane = lane,
			   .request = &lane->requests[index],
			   .slot = lane->slots.data + index * SLOT,
			   .work = { .id = lane->posted,
				     .local = buffer_sge(&lane->slots, index * SLOT, 0) } };

	d.request->offset = d.request->fetched = 0;
	d.request->signalled = last || lane->unsignalled == DEPTH / 2 || below(mix, 2);
	plans[is_reliable(lane) ? below(mix, ARRAY_SIZE(plans)) : 0](&d);
	post_draft(&d);
	lane->unsignalled = d.request->signalled ? 0 : lane->unsignalled + 1;
	lane->posted++;
}

static struct lane *lane_of(struct mix *mix, const struct ibv_wc *wc, uint32_t qpn)
{
	if (wc->status != IBV_WC_SUCCESS)
		support_fail("a request failed: %s", ibv_wc_status_str(wc->status));
	for (struct lane *lane = mix->lanes; lane < mix->lanes + LANES; lane++)
		if (lane->end.qp->qp_num == qpn ||
		    (lane->xrc_receiver.qp && lane->xrc_receiver.qp->qp_num == qpn))
			return lane;
	support_fail("a completion names an unknown queue pair");
}

/* A completion is for the oldest signalled request, and retires all before it. */
static void check_completion(struct mix *mix, const struct ibv_wc *wc)
{
	struct lane *lane = lane_of(mix, wc, wc->qp_num);
	const struct request *request;

	do {
		size_t index = lane->retired % DEPTH;

		assert_true(lane->retired++ < lane->posted);
		request = &lane->requests[index];
		assert_memory_equal(lane->slots.data + index * SLOT, request->expected,
				    request->fetched);
	} while (!request->signalled);
	assert_int_equal(wc->wr_id, lane->retired - 1);
	assert_int_equal(wc->opcode, request->opcode);
}

/* A receive's id is its place among all the lanes' inboxes. */
static struct ibv_sge inbox_slot(const struct mix *mix, uint64_t id)
{
	return buffer_sge(&mix->lanes[id / RECEIVES].inbox, id % RECEIVES * SLOT, SLOT);
}

static void check_arrival(struct mix *mix, const struct ibv_wc *wc)
{
	struct lane *receiver = &mix->lanes[wc->wr_id / RECEIVES];
	struct lane *lane = receiver->shared.dct ? lane_of(mix, wc, wc->src_qp)
						 : peer_of(mix, lane_of(mix, wc, wc->qp_num));
	uint32_t number = wc->wc_flags & IBV_WC_WITH_IMM ? be32toh(wc->imm_data) : lane->received;
	size_t header = lane->end.options.type == IBV_QPT_UD ? GRH_SIZE : 0;
	uint64_t seed = message_seed(mix, lane, number);
	struct ibv_sge slot = inbox_slot(mix, wc->wr_id);

	assert_true(number < lane->sent);
	if (is_reliable(lane))
		assert_int_equal(number, lane->received);
	lane->received = number + 1;
	assert_int_equal(wc->byte_len, header + length_from(lane, seed));
	if (wc->opcode == IBV_WC_RECV)
		pattern_check((uint8_t *)(uintptr_t)slot.addr + header, wc->byte_len - header,
			      seed);
	post_receive(&receiver->end, wc->wr_id, slot);
}

static bool poll_and_check(struct mix *mix, struct ibv_cq *cq,
			   void (*check)(struct mix *mix, const struct ibv_wc *wc))
{
	struct ibv_wc wcs[32];
	int polled = ibv_poll_cq(cq, 1 + (int)below(mix, ARRAY_SIZE(wcs)), wcs);

	assert_true(polled >= 0);
	for (int i = 0; i < polled; i++)
		check(mix, &wcs[i]);
	return polled;
}

static void make_progress(struct mix *mix, struct wait *wait)
{
	bool completed = poll_and_check(mix, mix->send_cq, check_completion);

	if (poll_and_check(mix, mix->recv_cq, check_arrival) || completed)
		wait->start = 0;
	else
		keep_waiting(wait, "any completion");
}

static void make_lane(struct mix *mix, struct rig *rig, size_t index, uint32_t psn, uint8_t timeout)
{
	size_t kind = index / 2 % ARRAY_SIZE(types);
	struct lane *lane = &mix->lanes[index];
	const bool xrc = types[kind] == IBV_QPT_XRC_SEND;
	struct qp_options options = { .type = types[kind],
				      .send_cq = mix->send_cq,
				      .recv_cq = mix->recv_cq,
				      .srq = kind ? NULL : mix->srq,
				      .depth = DEPTH,
				      .inline_size = MOST_INLINE,
				      .psn = psn,
				      .mtu = IBV_MTU_512,
				      .timeout = timeout };

	if (xrc || types[kind] == IBV_QPT_DRIVER) {
		lane->shared = inbox_make(rig, xrc ? mix->xrcd : NULL, &options);
		lane->aimed_at = lane->shared.number;
		options.srq = lane->shared.srq;
		lane->end = xrc ? xrc_sender_make(rig, &options) : dci_make(rig, &options);
	} else {
		lane->end = end_make(rig, &options);
	}
	if (xrc)
		lane->xrc_receiver = xrc_receiver_make(rig, mix->xrcd, &options);
	lane->slots = buffer_make(rig->pd, DEPTH * SLOT, ACCESS_ALL);
	lane->target = buffer_make(rig->pd, TARGET, ACCESS_ALL);
	lane->inbox = buffer_make(rig->pd, RECEIVES * SLOT, IBV_ACCESS_LOCAL_WRITE);
	lane->window = must_make(ibv_alloc_mw(rig->pd, IBV_MW_TYPE_2));
	lane->window_key = lane->window->rkey;
}

static struct mix *mix_make(struct rig *rig, uint64_t seed, uint8_t timeout)
{
	struct ibv_srq_init_attr shared = { .attr = { .max_wr = LANES * RECEIVES, .max_sge = 1 } };
	struct mix *mix = must_make(calloc(1, sizeof(*mix)));

	mix->rng.state = seed;
	mix->send_cq = must_make(ibv_create_cq(rig->context, LANES * DEPTH, NULL, NULL, 0));
	mix->recv_cq = must_make(ibv_create_cq(rig->context, LANES * RECEIVES, NULL, NULL, 0));
	mix->srq = must_make(ibv_create_srq(rig->pd, &shared));
	mix->xrcd = xrcd_make(rig);
	for (size_t i = 0; i < LANES; i += 2) {
		uint32_t psn = 0xffffff - (uint32_t)below(mix, 1000);

		make_lane(mix, rig, i, psn, timeout);
		make_lane(mix, rig, i + 1, psn, timeout);
	}
	for (struct lane *lane = mix->lanes; lane < mix->lanes + LANES; lane++) {
		struct lane *peer = peer_of(mix, lane);

		end_connect(&lane->end,
			    end_address(peer->xrc_receiver.qp ? &peer->xrc_receiver : &peer->end));
		if (lane->xrc_receiver.qp)
			end_connect(&lane->xrc_receiver, end_address(&peer->end));
	}
	for (uint64_t id = 0; id < LANES * RECEIVES; id++)
		post_receive(&mix->lanes[id / RECEIVES].end, id, inbox_slot(mix, id));
	return mix;
}

static void mix_free(struct mix *mix)
{
	for (struct lane *lane = mix->lanes; lane < mix->lanes + LANES; lane++) {
		end_free(&lane->end);
		if (lane->xrc_receiver.qp)
			end_free(&lane->xrc_receiver);
		if (lane->shared.srq)
			inbox_free(&lane->shared);
		must(ibv_dealloc_mw(lane->window));
	}
	for (struct lane *lane = mix->lanes; lane < mix->lanes + LANES; lane++) {
		buffer_free(&lane->slots);
		buffer_free(&lane->target);
		buffer_free(&lane->inbox);
	}
	must(ibv_close_xrcd(mix->xrcd));
	must(ibv_destroy_srq(mix->srq));
	must(ibv_destroy_cq(mix->send_cq));
	must(ibv_destroy_cq(mix->recv_cq));
	free(mix);
}

static void post_burst(struct mix *mix, struct lane *lane, size_t count, bool last)
{
	struct wait wait = { 0 };

	while (count--) {
		while (lane->posted - lane->retired == DEPTH)
			make_progress(mix, &wait);
		post_random(mix, lane, last);
	}
}

static uint64_t chosen_seed(void)
{
	return strtoull(getenv("BAREVERBS_TEST_SEED") ?: "1", NULL, 0);
}

static void run_mix(struct rig *rig, uint8_t timeout)
{
	struct mix *mix = mix_make(rig, chosen_seed(), timeout);
	struct wait wait = { 0 };

	for (size_t i = 0; i < scaled(8000); i++)
		post_burst(mix, &mix->lanes[below(mix, LANES)], 1 + below(mix, DEPTH / 2), false);
	for (struct lane *lane = mix->lanes; lane < mix->lanes + LANES; lane++)
		post_burst(mix, lane, 1, true);
	for (struct lane *lane = mix->lanes; lane < mix->lanes + LANES; lane++) {
		while (lane->retired < lane->posted ||
		       (is_reliable(lane) ? lane->received < lane->sent : !lane->received))
			make_progress(mix, &wait);
		assert_memory_equal(lane->target.data, lane->reference, TARGET);
	}
	mix_free(mix);
	rig_close(rig);
}

static void on_a_sound_link(void **state)
{
	run_mix(rig_open(), 0);
}

static void assert_counted(const char *stats, const char *counter)
{
	const char *value = must_make(strchr(must_make(strstr(stats, counter)), ':'));

	assert_true(strtoull(value + 1, NULL, 10) > 0);
}

/* The model's counters show that the faults did strike. */
static void run_with_faults(const char *link)
{
	char path[] = "/tmp/bareverbs-stats-XXXXXX", faults[128], stats[2048] = "";
	int fd = mkstemp(path);

	snprintf(faults, sizeof(faults), "loss=2%%,reorder=2%%,duplicate=2%%,seed=%llu",
		 (unsigned long long)chosen_seed());
	must(setenv("BAREVERBS_STATS", path, 1));
	run_mix(rig_open_with(link, faults), 10);
	assert_true(read(fd, stats, sizeof(stats) - 1) > 0);
	must(unlink(path));
	must(close(fd));
	assert_counted(stats, "retransmissions");
	assert_counted(stats, "rx_out_of_sequence");
	assert_counted(stats, "rx_duplicates");
	assert_counted(stats, "rnr_naks");
}

static void with_faults_on_infiniband(void **state)
{
	run_with_faults("ib");
}

static void with_faults_on_roce(void **state)
{
	run_with_faults("roce");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(on_a_sound_link),
		cmocka_unit_test(with_faults_on_infiniband),
		cmocka_unit_test(with_faults_on_roce),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
