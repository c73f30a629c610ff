/* SPDX-License-Identifier: MIT */
/* A worker of the soak test: its connections to the others of its group, and the work on them. */
#include <bareverbs.h>
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/interop/soak/soak.h"
#include "util/barrier.h"
#include "util/rng.h"

#define SMALL_MESSAGE (12 * KIB)
#define LARGE_MESSAGE (128 * KIB)
#define ODP_BUDGET "1M"
#define RNR_TIMER 14 /* 1.28 ms */
#define POLL_BATCH 64
#define RECEIVE_BIT (UINT64_C(1) << 32)

/* A lane's memory is three areas of its message size, and then the word of its atomics. */
enum area { AREA_LOCAL, AREA_TARGET, AREA_INBOX, AREA_COUNTER };

struct lane {
	struct end end;
	struct buffer memory;
	struct lane_address far;
	size_t size;
	bool on_demand, failed;

	/* The one request that is under way, if @posted_at is not 0. */
	uint64_t posted_at, seed;
	enum ibv_wr_opcode opcode;
	size_t length;

	uint32_t sent, received;
	uint64_t counter;
};

enum connection_state { UNMADE, OFFERED, CONNECTED, RUNNING };

struct connection {
	enum connection_state state;
	unsigned int rank, life; /* the peer's */
	uint64_t since;
	unsigned int busy; /* lanes */
	struct lane lanes[LANES];
};

static struct {
	struct group *group;
	struct post *post;
	unsigned int rank, life;
	struct rng rng;
	struct rig *rig;
	struct ibv_comp_channel *channel; /* NULL for a worker that only polls */
	struct ibv_cq *cq;
	struct connection connections[GROUP_MOST];
} self;

static uint64_t key_of(unsigned int from, unsigned int to)
{
	return (uint64_t)from << 32 | to;
}

static struct offer *our_offer(const struct connection *connection)
{
	return &self.post->offers[connection->rank];
}

static struct offer *their_offer(const struct connection *connection)
{
	return &self.group->posts[connection->rank].offers[self.rank];
}

static bool peer_has_ended(const struct connection *connection)
{
	return self.group->posts[connection->rank].ended >= connection->life;
}

static uint64_t id_of(const struct connection *connection, const struct lane *lane)
{
	return (uint64_t)connection->rank * LANES + (lane - connection->lanes);
}

static uint8_t *area(const struct lane *lane, enum area which)
{
	return lane->memory.data + which * lane->size;
}

/* Sender and receiver both work out a message, from the receiver's QP and its number. */
static uint64_t message_seed(uint32_t qpn, uint32_t number)
{
	return self.group->seed ^ ((uint64_t)qpn << 32 | number);
}

/* Each power of two is as likely as the next. */
static size_t length_from(const struct lane *lane, uint64_t seed)
{
	struct rng rng = { seed };
	const size_t most = lane->size >> rng_below(&rng, log2_down(lane->size));

	return 1 + rng_below(&rng, rng_chance(&rng, 0.25) ? lane->size : most);
}

static void expect_message(struct connection *connection, struct lane *lane)
{
	post_receive(&lane->end, id_of(connection, lane) | RECEIVE_BIT,
		     buffer_sge(&lane->memory, AREA_INBOX * lane->size, lane->size));
}

static void make_offer(struct connection *connection, unsigned int life)
{
	/* The fabric loses nothing, so there it should never take a second try. */
	const struct qp_options options = { .send_cq = self.cq,
					    .recv_cq = self.cq,
					    .depth = 2,
					    .sges = 1,
					    .psn = (life + self.life) * 0x3ffff1 & 0xffffff,
					    .timeout = self.group->over_udp ? 17 : 14,
					    .retries = self.group->over_udp ? 7 : 1 };
	struct offer *offer = our_offer(connection);

	offer->key = 0;
	for (unsigned int i = 0; i < LANES; i++) {
		struct lane *lane = &connection->lanes[i];

		*lane = (struct lane){ .end = end_make(self.rig, &options),
				       .size = i % 16 ? SMALL_MESSAGE : LARGE_MESSAGE,
				       .on_demand = i && i % 8 != 1 };
		lane->memory =
			buffer_make(self.rig->pd, AREA_COUNTER * lane->size + sizeof(uint64_t),
				    IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE |
					    (lane->on_demand ? IBV_ACCESS_ON_DEMAND : 0));
		offer->lanes[i] = (struct lane_address){ end_address(&lane->end),
							 (uintptr_t)area(lane, AREA_TARGET),
							 lane->memory.mr->rkey };
		offer->received[i] = 0;
	}
	offer->key = key_of(self.life, life);
	connection->life = life;
	connection->state = OFFERED;
	connection->since = clock_now();
}

static void accept_offer(struct connection *connection)
{
	const uint64_t key = key_of(connection->life, self.life);
	const struct offer *offer = their_offer(connection);

	if (offer->key != key)
		return;
	for (unsigned int i = 0; i < LANES; i++)
		connection->lanes[i].far = offer->lanes[i];
	dma_rmb();
	if (offer->key != key)
		return;
	for (struct lane *lane = connection->lanes; lane < connection->lanes + LANES; lane++) {
		end_connect(&lane->end, lane->far.address);
		must(ibv_modify_qp(lane->end.qp,
				   &(struct ibv_qp_attr){ .min_rnr_timer = RNR_TIMER },
				   IBV_QP_MIN_RNR_TIMER));
		expect_message(connection, lane);
	}
	our_offer(connection)->connected = key_of(self.life, connection->life);
	connection->state = CONNECTED;
}

static void disconnect(struct connection *connection)
{
	for (struct lane *lane = connection->lanes; lane < connection->lanes + LANES; lane++) {
		end_free(&lane->end);
		buffer_free(&lane->memory);
	}
	connection->state = UNMADE;
}

static void post(struct connection *connection, struct lane *lane, enum ibv_wr_opcode opcode)
{
	struct work work = { .opcode = opcode,
			     .id = id_of(connection, lane),
			     .local = buffer_sge(&lane->memory, 0, lane->length),
			     .remote = lane->far.target,
			     .rkey = lane->far.rkey,
			     .immediate = lane->sent,
			     .compare_add = lane->seed };

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		work.remote += (AREA_COUNTER - AREA_TARGET) * lane->size;
	post_work(&lane->end, work);
	lane->opcode = opcode;
	lane->posted_at = clock_now();
	connection->busy++;
}

static void start_request(struct connection *connection, struct lane *lane)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_SEND_WITH_IMM,
						      IBV_WR_SEND_WITH_IMM,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	const enum ibv_wr_opcode opcode = opcodes[rng_below(&self.rng, ARRAY_SIZE(opcodes))];

	if (lane->on_demand && rng_chance(&self.rng, 0.05))
		must(madvise(area(lane, AREA_LOCAL), align_down(lane->size, getpagesize()),
			     MADV_DONTNEED));
	lane->seed = opcode == IBV_WR_SEND_WITH_IMM
			     ? message_seed(lane->far.address.qpn, lane->sent)
			     : rng_next(&self.rng);
	lane->length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? sizeof(uint64_t)
							     : length_from(lane, lane->seed);
	pattern_fill(area(lane, AREA_LOCAL), lane->length, lane->seed);
	post(connection, lane, opcode);
}

/* Each write is read back. */
static void finish_request(struct connection *connection, struct lane *lane)
{
	uint8_t *local = area(lane, AREA_LOCAL);
	uint64_t fetched;

	self.group->requests++;
	self.group->bytes += lane->length;
	if (lane->opcode == IBV_WR_RDMA_WRITE) {
		memset(local, 0, lane->length);
		post(connection, lane, IBV_WR_RDMA_READ);
	} else if (lane->opcode == IBV_WR_RDMA_READ) {
		pattern_check(local, lane->length, lane->seed);
	} else if (lane->opcode == IBV_WR_SEND_WITH_IMM) {
		lane->sent++;
	} else {
		memcpy(&fetched, local, sizeof(fetched));
		if (fetched != lane->counter)
			support_fail("an atomic fetched %#" PRIx64 ", not %#" PRIx64, fetched,
				     lane->counter);
		lane->counter += lane->seed;
	}
}

static void take_message(struct connection *connection, struct lane *lane, const struct ibv_wc *wc)
{
	const uint64_t seed = message_seed(wc->qp_num, lane->received);

	if (be32toh(wc->imm_data) != lane->received || wc->byte_len != length_from(lane, seed))
		support_fail("message %u of %u bytes came in place of message %u",
			     be32toh(wc->imm_data), wc->byte_len, lane->received);
	our_offer(connection)->received[lane - connection->lanes] = ++lane->received;
	pattern_check(area(lane, AREA_INBOX), wc->byte_len, seed);
	expect_message(connection, lane);
}

static void take_error(struct connection *connection, struct lane *lane, const struct ibv_wc *wc)
{
	const bool is_send = !(wc->wr_id & RECEIVE_BIT) && lane->opcode == IBV_WR_SEND_WITH_IMM;

	if (!peer_has_ended(connection) ||
	    wc->status != (lane->failed ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR))
		support_fail("opcode %d on lane %td to worker %u: %s", lane->opcode,
			     lane - connection->lanes, connection->rank,
			     ibv_wc_status_str(wc->status));

	/* Over UDP, the last acknowledgement may have been lost to a full socket. */
	if (is_send && !self.group->over_udp &&
	    their_offer(connection)->received[lane - connection->lanes] > lane->sent)
		support_fail("a send to worker %u failed, though that had seen it",
			     connection->rank);
	lane->failed = true;
	self.group->explained_errors++;
}

static int poll_once(void)
{
	struct ibv_wc wcs[POLL_BATCH];
	const int count = ibv_poll_cq(self.cq, POLL_BATCH, wcs);

	must(count < 0 ? EIO : 0);
	for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		struct connection *connection = &self.connections[(uint32_t)wc->wr_id / LANES];
		struct lane *lane = &connection->lanes[wc->wr_id % LANES];

		if (!(wc->wr_id & RECEIVE_BIT)) {
			const uint64_t took = clock_now() - lane->posted_at;

			if (!wc->status && took > self.group->slowest)
				self.group->slowest = took;
			lane->posted_at = 0;
			connection->busy--;
		}
		if (wc->status)
			take_error(connection, lane, wc);
		else if (wc->wr_id & RECEIVE_BIT)
			take_message(connection, lane, wc);
		else
			finish_request(connection, lane);
	}
	return count;
}

static void drive(struct connection *connection, bool working)
{
	const uint64_t now = clock_now();

	for (struct lane *lane = connection->lanes; lane < connection->lanes + LANES; lane++) {
		if (lane->posted_at && now > lane->posted_at + STALL_LIMIT)
			support_fail("opcode %d of %zu bytes has stalled, on lane %td to worker %u",
				     lane->opcode, lane->length, lane - connection->lanes,
				     connection->rank);
		if (working && !lane->posted_at && !lane->failed)
			start_request(connection, lane);
	}
}

/* A connection to a peer that has gone is kept until each request on it has had its completion. */
static void tend(struct connection *connection, bool working)
{
	const struct post *peer = &self.group->posts[connection->rank];
	const unsigned int life = peer->life;

	if (connection->state == UNMADE) {
		if (life > peer->ended)
			make_offer(connection, life);
	} else if (life != connection->life && !connection->busy) {
		disconnect(connection);
	} else if (connection->state == RUNNING) {
		drive(connection, working && life == connection->life);
	} else if (clock_now() > connection->since + STALL_LIMIT) {
		support_fail("worker %u does not connect", connection->rank);
	} else if (connection->state == OFFERED) {
		accept_offer(connection);
	} else if (their_offer(connection)->connected == key_of(connection->life, self.life)) {
		connection->state = RUNNING;
		self.group->connections++;
	}
}

static void wait_for_completions(void)
{
	struct ibv_cq *cq;
	void *context;

	if (poll_once() || !self.channel)
		return;
	must(ibv_req_notify_cq(self.cq, 0));
	if (poll_once() || !readable_within(self.channel->fd, 10))
		return;
	must(ibv_get_cq_event(self.channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
}

static void open_card(void)
{
	char address[32];

	snprintf(address, sizeof(address), "127.0.0.%u", 1 + self.rank);
	must(setenv("BAREVERBS_LINK", self.group->link, 1));
	must(setenv("BAREVERBS_NETDEV", self.group->over_udp ? address : "", 1));
	must(setenv("BAREVERBS_ODP_BUDGET", ODP_BUDGET, 0));
	self.rig = rig_open();
	if (self.rank % 2)
		self.channel = must_make(ibv_create_comp_channel(self.rig->context));
	self.cq = must_make(
		ibv_create_cq(self.rig->context, 2 * GROUP_MOST * LANES, NULL, self.channel, 0));
}

static void close_card(void)
{
	struct bareverbs_odp_counters paging = { 0 };

	must(bareverbs_odp_query(self.rig->context, &paging, sizeof(paging)));
	self.group->page_faults += paging.faults;
	for (unsigned int i = 0; i < self.group->size; i++)
		if (self.connections[i].state != UNMADE)
			disconnect(&self.connections[i]);
	must(bareverbs_odp_query(self.rig->context, &paging, sizeof(paging)));
	if (paging.resident_bytes)
		support_fail("%" PRIu64 " bytes stay pinned for no region", paging.resident_bytes);
	must(ibv_destroy_cq(self.cq));
	if (self.channel)
		must(ibv_destroy_comp_channel(self.channel));
	rig_close(self.rig);
}

void worker_run(struct group *group, unsigned int rank)
{
	const unsigned int descriptors = count_entries("/proc/self/fd");
	unsigned int order;

	self.group = group;
	self.post = &group->posts[rank];
	self.rank = rank;
	self.life = self.post->life;
	self.rng.state = group->seed ^ key_of(rank, self.life);
	open_card();

	while ((order = self.post->order) <= ORDER_REST) {
		bool resting = order == ORDER_REST;

		for (unsigned int i = 0; i < group->size; i++) {
			struct connection *connection = &self.connections[i];

			if (i == rank)
				continue;
			connection->rank = i;
			tend(connection, order == ORDER_WORK);
			resting &= connection->state == RUNNING && !connection->busy &&
				   !peer_has_ended(connection);
		}
		self.post->resting = resting;
		wait_for_completions();
	}
	if (order == ORDER_CLOSE) {
		close_card();
		if (count_entries("/proc/self/fd") > descriptors)
			support_fail("%u descriptors have leaked",
				     count_entries("/proc/self/fd") - descriptors);
	}
	exit(EXIT_SUCCESS);
}
