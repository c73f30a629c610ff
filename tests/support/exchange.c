/* SPDX-License-Identifier: MIT */
/*
 * Two of these move data both ways, by each operation that their transport has, and compare every
 * byte. It uses plain libibverbs, so the two may run on different providers.
 */
#include <endian.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tests/support/rendezvous.h"
#include "tests/support/support.h"

#define RELIABLE_SLOTS 128
#define UNRELIABLE_SLOTS 8 /* few enough that no socket on the way overflows */
#define BUFFER_BUDGET (32 * MIB)

static const char usage[] =
	"usage: exchange (--listen [HOST:]PORT | --connect [HOST:]PORT |\n"
	"                 --folder DIR --side server|client) [OPTION...]\n"
	"  --device NAME      the first device by default\n"
	"  --gid-index N      RoCE v2 over IPv4 by default, if the port has it\n"
	"  --transport T      rc (the default), uc or ud\n"
	"  --ops LIST         of send, write, read and atomic; all that the transport has by "
	"default\n"
	"  --size BYTES       of each message: 10000, or the MTU for ud\n"
	"  --count N          messages each way, for each operation: 16\n"
	"  --mtu BYTES        the lesser of the two ports' by default\n"
	"  --psn N            the first packet sequence number: 0\n"
	"  --ack-timeout N    the queue pair's timeout exponent: 18\n"
	"  --retries N        its retry count: 6\n"
	"  --timeout SECONDS  for each wait: 60\n";

/* The same on both sides. */
struct plan {
	uint64_t transport, operations, size, count, psn;
};

struct hello {
	struct plan plan;
	struct address address;
	uint64_t source, target;
	uint32_t source_key, target_key;
};

struct session {
	struct plan plan;
	struct rendezvous meeting;
	struct end end;
	struct buffer source, target;
	struct hello peer;
	size_t slots, stride;
};

/* A round handles @count messages at once. Each has a number, and a slot in both buffers. */
struct round {
	uint64_t first;
	size_t count;
};

static uint64_t seed_of(unsigned int side, struct round round, size_t slot)
{
	return (round.first + slot) * 2 + side;
}

static void fill_source(struct session *s, struct round round)
{
	memset(s->target.data, 0, s->target.length);
	for (size_t slot = 0; slot < round.count; slot++)
		pattern_fill(s->source.data + slot * s->stride, s->plan.size,
			     seed_of(s->meeting.side, round, slot));
}

static void check_target(struct session *s, struct round round, size_t skip)
{
	for (size_t slot = 0; slot < round.count; slot++) {
		const uint8_t *data = s->target.data + slot * s->stride + skip;

		pattern_check(data, s->plan.size, seed_of(!s->meeting.side, round, slot));
		bytes_check(data + s->plan.size, s->stride - skip - s->plan.size, 0);
	}
}

/* Posts a request for each slot, like @work but further into both buffers, and awaits them. */
static void run_slots(struct session *s, struct round round, struct work work)
{
	for (work.id = 0; work.id < round.count; work.id++) {
		work.immediate = (uint32_t)(round.first + work.id);
		post_work(&s->end, work);
		work.local.addr += s->stride;
		work.remote += s->stride;
	}
	for (size_t slot = 0; slot < round.count; slot++)
		expect_completion(s->end.send_cq, slot, IBV_WC_SUCCESS);
}

static void await_arrivals(struct session *s, struct round round, size_t length)
{
	for (size_t slot = 0; slot < round.count; slot++) {
		struct ibv_wc wc = expect_completion(s->end.recv_cq, slot, IBV_WC_SUCCESS);

		if (wc.byte_len != length)
			support_fail("%u bytes arrived, not %zu", wc.byte_len, length);
		if (!(wc.wc_flags & IBV_WC_WITH_IMM) ||
		    be32toh(wc.imm_data) != (uint32_t)(round.first + slot))
			support_fail("message %zu has the wrong immediate data", slot);
	}
}

static void round_of_sends(struct session *s, struct round round)
{
	size_t header = s->plan.transport == IBV_QPT_UD ? GRH_SIZE : 0;

	fill_source(s, round);
	for (size_t slot = 0; slot < round.count; slot++)
		post_receive(&s->end, slot, buffer_sge(&s->target, slot * s->stride, s->stride));
	rendezvous_barrier(&s->meeting);
	run_slots(s, round, work_between(IBV_WR_SEND_WITH_IMM, &s->source, NULL, 0, s->plan.size));
	await_arrivals(s, round, header + s->plan.size);
	check_target(s, round, header);
}

/* Without acknowledgements, only immediate data tells the target that a write has landed. */
static void round_of_writes(struct session *s, struct round round)
{
	bool reliable = s->plan.transport == IBV_QPT_RC;
	struct work work = { .opcode = reliable ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM,
			     .local = buffer_sge(&s->source, 0, s->plan.size),
			     .remote = s->peer.target,
			     .rkey = s->peer.target_key };

	fill_source(s, round);
	for (size_t slot = 0; !reliable && slot < round.count; slot++)
		post_receive(&s->end, slot, (struct ibv_sge){ 0 });
	rendezvous_barrier(&s->meeting);
	run_slots(s, round, work);
	if (reliable)
		rendezvous_barrier(&s->meeting);
	else
		await_arrivals(s, round, s->plan.size);
	check_target(s, round, 0);
}

static void round_of_reads(struct session *s, struct round round)
{
	fill_source(s, round);
	rendezvous_barrier(&s->meeting);
	run_slots(s, round,
		  (struct work){ .opcode = IBV_WR_RDMA_READ,
				 .local = buffer_sge(&s->target, 0, s->plan.size),
				 .remote = s->peer.source,
				 .rkey = s->peer.source_key });
	check_target(s, round, 0);
	rendezvous_barrier(&s->meeting);
}

static void check_words(const struct session *s, const struct buffer *buffer, struct round round,
			uint64_t wanted)
{
	for (size_t slot = 0; slot < round.count; slot++) {
		uint64_t word;

		memcpy(&word, buffer->data + slot * s->stride, sizeof(word));
		if (word != wanted)
			support_fail("atomic word %zu is %#" PRIx64 ", not %#" PRIx64, slot, word,
				     wanted);
	}
}

/* Adds to each of the peer's words, then swaps it. */
static void round_of_atomics(struct session *s, struct round round)
{
	const uint64_t start = 0x01020304fffffff0 + round.first, addend = 0x21, last = ~start;
	struct work work = { .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
			     .local = buffer_sge(&s->target, 0, sizeof(uint64_t)),
			     .remote = s->peer.source,
			     .rkey = s->peer.source_key,
			     .compare_add = addend };

	for (size_t slot = 0; slot < round.count; slot++)
		memcpy(s->source.data + slot * s->stride, &start, sizeof(start));
	rendezvous_barrier(&s->meeting);
	run_slots(s, round, work);
	check_words(s, &s->target, round, start);

	work.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
	work.compare_add = start + addend;
	work.swap = last;
	run_slots(s, round, work);
	check_words(s, &s->target, round, start + addend);
	rendezvous_barrier(&s->meeting);
	check_words(s, &s->source, round, last);
}

static const struct operation {
	const char *name;
	void (*run)(struct session *s, struct round round);
} operations[] = {
	{ "send", round_of_sends },
	{ "write", round_of_writes },
	{ "read", round_of_reads },
	{ "atomic", round_of_atomics },
};

static const struct transport {
	const char *name;
	enum ibv_qp_type type;
	unsigned int operations; /* it has this many, from the first on */
} transports[] = {
	{ "rc", IBV_QPT_RC, 4 },
	{ "uc", IBV_QPT_UC, 2 },
	{ "ud", IBV_QPT_UD, 1 },
};

static void run_operations(struct session *s)
{
	uint64_t number = 0;

	for (size_t i = 0; i < ARRAY_SIZE(operations); i++) {
		if (!(s->plan.operations & 1U << i))
			continue;
		for (uint64_t left = s->plan.count; left;) {
			struct round round = { .first = number, .count = min_u64(left, s->slots) };

			operations[i].run(s, round);
			number += round.count;
			left -= round.count;
		}
		printf("%s: %" PRIu64 " verified each way\n", operations[i].name, s->plan.count);
		fflush(stdout);
	}
}

enum setting {
	LISTEN,
	CONNECT,
	FOLDER,
	SIDE,
	DEVICE,
	GID_INDEX,
	TRANSPORT,
	OPS,
	SIZE,
	COUNT,
	MTU,
	PSN,
	ACK_TIMEOUT,
	RETRIES,
	TIMEOUT,
	SETTINGS
};

static const struct option options[] = {
	[LISTEN] = { "listen", required_argument, NULL, 0 },
	[CONNECT] = { "connect", required_argument, NULL, 0 },
	[FOLDER] = { "folder", required_argument, NULL, 0 },
	[SIDE] = { "side", required_argument, NULL, 0 },
	[DEVICE] = { "device", required_argument, NULL, 0 },
	[GID_INDEX] = { "gid-index", required_argument, NULL, 0 },
	[TRANSPORT] = { "transport", required_argument, NULL, 0 },
	[OPS] = { "ops", required_argument, NULL, 0 },
	[SIZE] = { "size", required_argument, NULL, 0 },
	[COUNT] = { "count", required_argument, NULL, 0 },
	[MTU] = { "mtu", required_argument, NULL, 0 },
	[PSN] = { "psn", required_argument, NULL, 0 },
	[ACK_TIMEOUT] = { "ack-timeout", required_argument, NULL, 0 },
	[RETRIES] = { "retries", required_argument, NULL, 0 },
	[TIMEOUT] = { "timeout", required_argument, NULL, 0 },
	[SETTINGS] = { 0 },
};

static char *settings[SETTINGS];

static _Noreturn void bad_usage(void)
{
	fputs(usage, stderr);
	exit(2);
}

static _Noreturn void bad_setting(enum setting which, const char *value)
{
	fprintf(stderr, "exchange: --%s cannot be \"%s\"\n", options[which].name, value);
	bad_usage();
}

static void read_settings(int argc, char **argv)
{
	int found, which;

	while ((found = getopt_long(argc, argv, "", options, &which)) != -1) {
		if (found)
			bad_usage();
		settings[which] = optarg;
	}
	if (optind != argc || !!settings[LISTEN] + !!settings[CONNECT] + !!settings[FOLDER] != 1 ||
	    !settings[FOLDER] != !settings[SIDE])
		bad_usage();
}

static int64_t number(enum setting which, int64_t otherwise, int64_t most)
{
	int64_t value;
	char *end;

	if (!settings[which])
		return otherwise;
	value = strtoll(settings[which], &end, 0);
	if (*end || end == settings[which] || value < 0 || value > most)
		bad_setting(which, settings[which]);
	return value;
}

static const struct transport *chosen_transport(void)
{
	const char *name = settings[TRANSPORT] ?: "rc";

	for (size_t i = 0; i < ARRAY_SIZE(transports); i++)
		if (!strcasecmp(name, transports[i].name))
			return &transports[i];
	bad_setting(TRANSPORT, name);
}

static unsigned int chosen_operations(const struct transport *transport)
{
	unsigned int chosen = 0;

	if (!settings[OPS])
		return (1U << transport->operations) - 1;
	for (const char *name; (name = strsep(&settings[OPS], ","));) {
		unsigned int i = 0;

		while (strcasecmp(name, operations[i].name) != 0)
			if (++i == transport->operations)
				bad_setting(OPS, name);
		chosen |= 1U << i;
	}
	return chosen;
}

static struct rendezvous meet(void)
{
	if (!settings[FOLDER])
		return rendezvous_tcp(settings[LISTEN] ?: settings[CONNECT], !settings[LISTEN]);
	if (strcmp(settings[SIDE], "server") != 0 && strcmp(settings[SIDE], "client") != 0)
		bad_setting(SIDE, settings[SIDE]);
	return rendezvous_folder(settings[FOLDER], !strcmp(settings[SIDE], "client"));
}

static uint32_t mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

static enum ibv_mtu agree_on_mtu(struct session *s, const struct rig *rig)
{
	uint32_t mine = (uint32_t)number(MTU, mtu_bytes(rig->port.active_mtu), 4096), theirs;
	enum ibv_mtu mtu = IBV_MTU_4096;

	rendezvous_swap(&s->meeting, &mine, &theirs, sizeof(mine));
	while (mtu > IBV_MTU_256 && mtu_bytes(mtu) > min_u64(mine, theirs))
		mtu--;
	return mtu;
}

static void make_resources(struct session *s, struct rig *rig, enum ibv_mtu mtu)
{
	const unsigned int access = IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE;
	size_t most = s->plan.transport == IBV_QPT_RC ? RELIABLE_SLOTS : UNRELIABLE_SLOTS;

	s->stride = align_up(s->plan.size + GRH_SIZE + 1, 64);
	s->slots = max_u64(1, min_u64(min_u64(most, s->plan.count), BUFFER_BUDGET / s->stride));
	s->source = buffer_make(rig->pd, s->slots * s->stride, access);
	s->target = buffer_make(rig->pd, s->slots * s->stride, access);
	s->end =
		end_make(rig, &(struct qp_options){ .type = s->plan.transport,
						    .depth = (uint32_t)s->slots,
						    .sges = 1,
						    .psn = (uint32_t)s->plan.psn,
						    .mtu = mtu,
						    .timeout = (uint8_t)number(ACK_TIMEOUT, 18, 31),
						    .retries = (uint8_t)number(RETRIES, 6, 7) });
}

static void connect_to_peer(struct session *s)
{
	struct hello hello = { .plan = s->plan,
			       .address = end_address(&s->end),
			       .source = (uintptr_t)s->source.data,
			       .target = (uintptr_t)s->target.data,
			       .source_key = s->source.mr->rkey,
			       .target_key = s->target.mr->rkey };

	rendezvous_swap(&s->meeting, &hello, &s->peer, sizeof(hello));
	if (memcmp(&s->plan, &s->peer.plan, sizeof(s->plan)) != 0)
		support_fail("the peer has another transport, operations, size, count or PSN");
	end_connect(&s->end, s->peer.address);
}

int main(int argc, char **argv)
{
	const struct transport *transport;
	struct session s = { 0 };
	enum ibv_mtu mtu;
	struct rig *rig;

	read_settings(argc, argv);
	support_patience_s = (unsigned int)number(TIMEOUT, support_patience_s, 86400);
	transport = chosen_transport();
	s.plan = (struct plan){ .transport = transport->type,
				.operations = chosen_operations(transport),
				.count = number(COUNT, 16, INT32_MAX),
				.psn = number(PSN, 0, 0xffffff) };

	rig = rig_open_named(settings[DEVICE], (int)number(GID_INDEX, -1, UINT8_MAX));
	s.meeting = meet();
	mtu = agree_on_mtu(&s, rig);
	s.plan.size = number(SIZE, transport->type == IBV_QPT_UD ? mtu_bytes(mtu) : 10000, GIB);
	make_resources(&s, rig, mtu);
	connect_to_peer(&s);
	run_operations(&s);

	/* The peer may yet need an acknowledgement to be sent again. */
	rendezvous_barrier(&s.meeting);
	end_free(&s.end);
	buffer_free(&s.source);
	buffer_free(&s.target);
	rig_close(rig);
	puts("exchange: ok");
	return EXIT_SUCCESS;
}
