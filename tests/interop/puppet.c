/* SPDX-License-Identifier: MIT */
/*
 * A verbs program that does as it is told, by words in its argument or else on standard input. It
 * answers each order with one line. Usage: puppet ['ORDER...']
 */
#include <err.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/support.h"

#define LENGTH (64 * KIB)
#define NOBODY 65534

/* What a peer needs. It travels as hexadecimal. */
struct card {
	struct address address;
	uint64_t memory;
	uint32_t rkey;
};

static FILE *orders;
static struct rig *rig;
static struct buffer memory;
static struct end end;
static struct card own, peer;
static uint64_t seed;

static char *next_word(void)
{
	static char word[128];

	return fscanf(orders, "%127s", word) == 1 ? word : NULL;
}

static const char *argument(void)
{
	return must_make(next_word());
}

static long number(void)
{
	return strtol(argument(), NULL, 10);
}

static void open_named(const char *name)
{
	rig = rig_open_named(name, -1);
	memory = buffer_make(rig->pd, 3 * LENGTH, ACCESS_ALL);
	end = end_make(rig, NULL);
	own = (struct card){ end_address(&end), (uintptr_t)memory.data, memory.mr->rkey };
	for (size_t i = 0; i < sizeof(own); i++)
		printf("%02x", ((const uint8_t *)&own)[i]);
}

static void open_first(void)
{
	open_named(NULL);
}

static void open_other(void)
{
	open_named(argument());
}

static void close_card(void)
{
	end_free(&end);
	buffer_free(&memory);
	rig_close(rig);
}

static void connect_to_peer(void)
{
	const char *text = argument();

	for (size_t i = 0; i < sizeof(peer); i++, text += 2)
		((uint8_t *)&peer)[i] = strtoul((const char[]){ text[0], text[1], 0 }, NULL, 16);
	end_connect(&end, peer.address);
}

/* For the connections that follow: they give up after about half a second. */
static void lose_patience(void)
{
	end.options.timeout = 14;
	end.options.retries = 1;
}

static void connect_to_self(void)
{
	peer = own;
	end_connect(&end, peer.address);
}

/* Opens a second card, and connects it to the first. */
static void join(void)
{
	struct end first = end;

	peer = own;
	open_other();
	end_connect(&first, own.address);
	end_connect(&end, peer.address);
}

static uint64_t microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
}

static struct work transfer(enum ibv_wr_opcode opcode, size_t offset)
{
	return (struct work){ .opcode = opcode,
			      .local = buffer_sge(&memory, offset, LENGTH),
			      .remote = peer.memory + 2 * LENGTH,
			      .rkey = peer.rkey };
}

static void post(void)
{
	pattern_fill(memory.data, LENGTH, ++seed);
	post_work(&end, transfer(IBV_WR_RDMA_WRITE, 0));
}

/* Waits for the write, and reads it back. */
static void finish(void)
{
	enum ibv_wc_status status = wait_completion(end.send_cq).status;

	if (!status)
		status = run_work(&end, transfer(IBV_WR_RDMA_READ, LENGTH));
	if (!status)
		pattern_check(memory.data + LENGTH, LENGTH, seed);
	printf("%s", ibv_wc_status_str(status));
}

static void write_and_read(void)
{
	post();
	finish();
}

static void time_a_write(void)
{
	const uint64_t start = microseconds();

	must(run_work(&end, transfer(IBV_WR_RDMA_WRITE, 0)));
	printf("%" PRIu64, microseconds() - start);
}

static void show_event(void)
{
	struct ibv_async_event event;

	if (!readable_within(rig->context->async_fd, (int)support_patience_s * 1000))
		errx(1, "no event came");
	must(ibv_get_async_event(rig->context, &event));
	printf("%s", ibv_event_type_str(event.event_type));
	ibv_ack_async_event(&event);
}

static void show_port(void)
{
	must(ibv_query_port(rig->context, PORT, &rig->port));
	printf("%s", ibv_port_state_str(rig->port.state));
}

static void make_domain(void)
{
	struct ibv_pd *pd = ibv_alloc_pd(rig->context);

	printf(pd && !ibv_dealloc_pd(pd) ? "made" : "failed");
}

/* To a unicast address that nobody has. */
static void send_frame(void)
{
	static const uint8_t frame[64] = { 2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb5 };
	struct ibv_qp_init_attr init = { .send_cq = end.send_cq,
					 .recv_cq = end.send_cq,
					 .cap = { .max_send_wr = 1, .max_send_sge = 1 },
					 .qp_type = IBV_QPT_RAW_PACKET,
					 .sq_sig_all = 1 };
	struct ibv_sge sge = buffer_sge(&memory, 0, sizeof(frame));
	struct ibv_send_wr request = { .opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1 }, *bad;
	struct ibv_qp *qp = must_make(ibv_create_qp(rig->pd, &init));

	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		must(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state, .port_num = PORT },
				   IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0)));
	memcpy(memory.data, frame, sizeof(frame));
	must(ibv_post_send(qp, &request, &bad));
	printf("%s", ibv_wc_status_str(wait_completion(end.send_cq).status));
	must(ibv_destroy_qp(qp));
}

static void exit_abruptly(void)
{
	_exit((int)number());
}

static void raise_signal(void)
{
	raise((int)number());
}

static void become_true(void)
{
	must(execlp("true", "true", NULL));
}

static void become_nobody(void)
{
	must(setuid(NOBODY));
}

static const struct {
	const char *name;
	void (*obey)(void);
} known[] = {
	{ "open", open_first },
	{ "open-named", open_other },
	{ "close", close_card },
	{ "connect", connect_to_peer },
	{ "loop", connect_to_self },
	{ "join", join },
	{ "post", post },
	{ "finish", finish },
	{ "write", write_and_read },
	{ "time", time_a_write },
	{ "event", show_event },
	{ "port", show_port },
	{ "domain", make_domain },
	{ "frame", send_frame },
	{ "_exit", exit_abruptly },
	{ "raise", raise_signal },
	{ "exec", become_true },
	{ "setuid", become_nobody },
	{ "impatient", lose_patience },
};

int main(int argc, char **argv)
{
	orders = argc > 1 ? must_make(fmemopen(argv[1], strlen(argv[1]), "r")) : stdin;
	for (const char *word; (word = next_word());) {
		size_t i = 0;

		while (i < ARRAY_SIZE(known) && strcmp(word, known[i].name) != 0)
			i++;
		if (i == ARRAY_SIZE(known))
			errx(2, "no such order: %s", word);
		known[i].obey();
		putchar('\n');
		fflush(stdout);
	}
	return 0;
}
