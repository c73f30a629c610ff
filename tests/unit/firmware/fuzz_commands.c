/* SPDX-License-Identifier: MIT */
/*
 * Any commands, register writes and stores to memory, on a card that is up. A command is sparse: a
 * few dwords are set, each to a free value or to one that means something, such as an address that
 * is mapped or a number that an earlier reply held. Nothing may crash, hang or leak.
 */
#include <stdlib.h>
#include <string.h>

#include "board.h"
#include "util/heap.h"

#define COMMAND_DWORDS 0x500
#define SCRATCH (16 * PAGE)

struct run {
	const uint8_t *next, *end;
	struct board *board;
	uint64_t scratch;
	uint32_t numbers[16];
	unsigned int numbered;
};

static const struct shape {
	uint16_t opcode, inlen, outlen;
} shapes[] = {
#define COMMAND(name, opcode, stem) \
	{ opcode, sizeof(struct prm_##stem##_in), sizeof(struct prm_##stem##_out) },
#include "prm/commands.def"
};

static uint32_t take(struct run *run, unsigned int bytes)
{
	uint32_t value = 0;

	while (bytes--)
		value = value << 8 | (run->next < run->end ? *run->next++ : 0);
	return value;
}

static void remember(struct run *run, uint32_t number)
{
	run->numbers[run->numbered++ % ARRAY_SIZE(run->numbers)] = number;
}

static uint32_t take_number(struct run *run)
{
	return run->numbers[take(run, 1) % ARRAY_SIZE(run->numbers)];
}

/* Sets a few of @count dwords, which have room for one more after them. */
static void scribble(struct run *run, be32 *dwords, size_t count)
{
	for (uint32_t edits = take(run, 1) % 32; edits; edits--) {
		be32 *dword = &dwords[take(run, 2) % count];
		uint32_t kind = take(run, 1);

		if (kind % 4 == 0)
			store_be32(dword, take(run, 4));
		else if (kind % 4 == 1)
			store_be32(dword, load_be32(dword) | take(run, 1) << kind / 4 % 32);
		else if (kind % 4 == 2)
			store_be32(dword, load_be32(dword) | take_number(run));
		else
			store_be64(dword, run->scratch + kind / 4 % 16 * PAGE);
	}
}

static void command(struct run *run)
{
	static be32 in[COMMAND_DWORDS + 1];
	const struct shape *shape = &shapes[take(run, 1) % ARRAY_SIZE(shapes)];
	uint32_t slot = take(run, 1) % 4, op_mod = take(run, 1) % 16;
	int inlen = shape->inlen + (int8_t)take(run, 1) * 4,
	    outlen = shape->outlen + (int8_t)take(run, 1) * 4;
	const struct prm_cmd_entry *entry;
	const struct prm_alloc_pd_out *out;

	inlen = inlen < 8 ? 8 : inlen;
	memset(in, 0, sizeof(in));

	/* What follows a command's fixed part is nearly always a list of pages. */
	for (int at = shape->inlen; at + 8 <= inlen; at += 8)
		store_be64((uint8_t *)in + at, run->scratch + (at - shape->inlen) / 8 % 16 * PAGE);
	scribble(run, in, inlen / sizeof(be32));
	board_header(in, shape->opcode, op_mod);
	entry = board_post(run->board, slot, in, inlen, outlen < 8 ? 8 : outlen);
	board_ring(run->board, 1U << slot);
	out = prm_bytes(cmd_entry, entry, out);
	if (prm_get(alloc_pd_out, out, pd))
		remember(run, prm_get(alloc_pd_out, out, pd));
}

static void raw_entry(struct run *run)
{
	struct prm_mbox_in in = {};

	board_header(&in, PRM_CMD_OP_QUERY_ADAPTER, 0);
	scribble(run, board_post(run->board, 5, &in, sizeof(in), KIB)->dword,
		 sizeof(struct prm_cmd_entry) / sizeof(be32));
	board_ring(run->board, 1 << 5);
}

static void write_bar(struct run *run)
{
	uint64_t offset = take_number(run) * (uint64_t)PAGE + take(run, 2);
	uint32_t length = take(run, 1) % 17;
	be32 data[5] = {};

	scribble(run, data, 4);
	model_bar_write(run->board->model, offset, data, length);
	model_bar_read(run->board->model, offset, data, length);
}

static void write_config(struct run *run)
{
	uint32_t offset = take(run, 2), size = take(run, 1) % 5;

	board_config_write(run->board, offset, size, take(run, 4));
	board_config_read(run->board, offset, size);
}

static void write_memory(struct run *run)
{
	scribble(run, board_at(run->board, run->scratch), SCRATCH / sizeof(be32) - 1);
}

static void wait(struct run *run)
{
	board_run(run->board, take(run, 1) * NS_PER_MS);
	model_scan(run->board->model);
}

static void bring_up(struct run *run, uint32_t setup)
{
	struct board_eq eq = {};
	uint32_t pd;

	board_place_queue(run->board);
	run->scratch = board_alloc(run->board, SCRATCH);
	if (board_enable(run->board))
		abort();
	if (setup & 1)
		return;
	if (board_init(run->board) || board_make(run->board, ALLOC_PD, &pd) ||
	    board_create_eq(run->board, &eq, setup & 2 ? UINT64_MAX : 0))
		abort();
	remember(run, pd);
	remember(run, eq.uar);
	remember(run, eq.number);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const steps[])(struct run *) = {
		command,   command,   command,	    command,	  command,
		raw_entry, write_bar, write_config, write_memory, wait,
	};
	static const char *const faults[] = { "", "page-storm=3,page-bogus", "page-cycle=2",
					      "cmd-late=12,cmd-late-ms=9,link-down=20" };
	struct run run = { .next = data, .end = data + size };
	uint32_t setup = take(&run, 1);

	run.board = board_new(setup & 4 ? MODEL_LINK_ROCE : MODEL_LINK_IB,
			      faults[setup / 8 % ARRAY_SIZE(faults)]);
	bring_up(&run, setup);
	for (int step = 0; step < 256 && run.next < run.end; step++)
		steps[take(&run, 1) % ARRAY_SIZE(steps)](&run);
	board_free(run.board);
	if (heap_blocks())
		abort();
	return 0;
}
