/* SPDX-License-Identifier: MIT */
/* The board's memory and wiring, and a driver that does one thing at a time. */
#include "board.h"

#include <linux/pci_regs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define INLINE_BYTES prm_length(cmd_entry, in)
#define BLOCK_BYTES prm_length(cmd_block, data)
#define CAPS_BYTES sizeof(struct prm_cmd_hca_cap)

static void *dma(void *opaque, uint64_t iova, size_t *length, bool write)
{
	const struct board *board = opaque;

	if (iova - BOARD_IOVA >= board->used || align_down(iova, PAGE) == board->unmapped_page)
		return NULL;
	*length = min_u64(*length, PAGE - iova % PAGE);
	return board_at(board, iova);
}

static void interrupt(void *opaque, unsigned int vector)
{
	((struct board *)opaque)->interrupts[vector]++;
}

static void *reserve(void *opaque, const struct model_route *route, size_t length)
{
	static uint8_t nowhere[MODEL_PACKET_MAX];

	return nowhere;
}

static void transmit(void *opaque, size_t length)
{
}

static void violation(void *opaque, const char *words)
{
	struct board *board = opaque;

	board->violations++;
	snprintf(board->violation, sizeof(board->violation), "%s", words);
}

struct board *board_new(enum model_link link, const char *faults)
{
	static const struct model_ops ops = {
		.dma = dma,
		.interrupt = interrupt,
		.reserve = reserve,
		.transmit = transmit,
		.violation = violation,
	};
	struct model_config config = {
		.link = link,
		.lid = BOARD_LID,
		.guid = BOARD_GUID,
		.mac = { 2, 4, 6, 8, 10, 12 },
		.mtu = 4096,
	};
	struct board *board = calloc(1, sizeof(*board));

	if (!board || faults_parse(faults, &config.faults))
		abort();
	board->memory = mmap(NULL, BOARD_MEMORY, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	board->model = model_create(&config, &ops, board);
	if (board->memory == MAP_FAILED || !board->model)
		abort();
	board->now = 5 * NS_PER_S;
	board_run(board, 0);
	return board;
}

void board_free(struct board *board)
{
	model_destroy(board->model);
	munmap(board->memory, BOARD_MEMORY);
	free(board);
}

uint64_t board_alloc(struct board *board, size_t size)
{
	uint64_t iova = BOARD_IOVA + board->used;

	board->used += align_up(size, PAGE);
	if (board->used > BOARD_MEMORY)
		abort();
	return iova;
}

void *board_at(const struct board *board, uint64_t iova)
{
	return board->memory + (iova - BOARD_IOVA);
}

uint64_t board_run(struct board *board, uint64_t nanoseconds)
{
	uint64_t due = 0;

	board->now += nanoseconds;
	for (int turn = 0; turn < 100 && due <= board->now; turn++)
		due = model_progress(board->model, board->now);
	return due;
}

uint32_t board_read(struct board *board, uint64_t offset)
{
	be32 word;

	model_bar_read(board->model, offset, &word, sizeof(word));
	return load_be32(&word);
}

void board_write(struct board *board, uint64_t offset, uint32_t value)
{
	be32 word;

	store_be32(&word, value);
	model_bar_write(board->model, offset, &word, sizeof(word));
}

uint32_t board_config_read(struct board *board, uint32_t offset, size_t size)
{
	uint32_t value = 0;

	model_config_read(board->model, offset, &value, size);
	return le32toh(value);
}

void board_config_write(struct board *board, uint32_t offset, size_t size, uint32_t value)
{
	value = htole32(value);
	model_config_write(board->model, offset, &value, size);
}

uint32_t board_capability(struct board *board, unsigned int id)
{
	uint32_t at = board_config_read(board, PCI_CAPABILITY_LIST, 1);

	while (at && board_config_read(board, at + PCI_CAP_LIST_ID, 1) != id)
		at = board_config_read(board, at + PCI_CAP_LIST_NEXT, 1);
	return at;
}

void board_header(void *in, uint16_t opcode, uint16_t op_mod)
{
	struct prm_mbox_in *header = in;

	prm_set(mbox_in, header, opcode, opcode);
	prm_set(mbox_in, header, op_mod, op_mod);
}

struct prm_cmd_entry *board_entry(const struct board *board, unsigned int slot)
{
	return (struct prm_cmd_entry *)board_at(board, board->queue) + slot;
}

static uint64_t make_chain(struct board *board, const uint8_t *data, size_t length)
{
	size_t blocks =
		length > INLINE_BYTES ? div_round_up(length - INLINE_BYTES, BLOCK_BYTES) : 0;
	uint64_t first = board_alloc(board, blocks * KIB);

	for (size_t i = 0; i < blocks; i++) {
		struct prm_cmd_block *block = board_at(board, first + i * KIB);
		size_t done = INLINE_BYTES + i * BLOCK_BYTES;

		if (data)
			memcpy(block, data + done, min_u64(length - done, BLOCK_BYTES));
		prm_set64(cmd_block, block, next, i + 1 < blocks ? first + (i + 1) * KIB : 0);
		prm_set(cmd_block, block, block_num, i);
		prm_set(cmd_block, block, token, board->token);
	}
	return blocks ? first : 0;
}

struct prm_cmd_entry *board_post(struct board *board, unsigned int slot, const void *in,
				 size_t inlen, size_t outlen)
{
	struct prm_cmd_entry *entry = board_entry(board, slot);

	board->token++;
	memset(entry, 0, sizeof(*entry));
	prm_set(cmd_entry, entry, type, PRM_PCI_CMD_XPORT);
	prm_set(cmd_entry, entry, inlen, inlen);
	prm_set(cmd_entry, entry, outlen, outlen);
	prm_set64(cmd_entry, entry, in_ptr, make_chain(board, in, inlen));
	prm_set64(cmd_entry, entry, out_ptr, make_chain(board, NULL, outlen));
	memcpy(prm_bytes(cmd_entry, entry, in), in, min_u64(inlen, INLINE_BYTES));
	prm_set(cmd_entry, entry, token, board->token);
	prm_set(cmd_entry, entry, own, 1);
	return entry;
}

void board_ring(struct board *board, uint32_t slots)
{
	board_write(board, prm_offset(init_seg, cmd_doorbell), slots);
	board_run(board, 0);
}

int board_finish(struct board *board, unsigned int slot, void *out)
{
	const struct prm_cmd_entry *entry = board_entry(board, slot);
	const struct prm_mbox_out *header = prm_bytes(cmd_entry, entry, out);
	size_t length = out ? prm_get(cmd_entry, entry, outlen) : 0;
	uint64_t block = prm_get64(cmd_entry, entry, out_ptr);

	if (prm_get(cmd_entry, entry, own))
		return BOARD_PENDING;
	if (prm_get(cmd_entry, entry, status))
		return BOARD_UNDELIVERED + (int)prm_get(cmd_entry, entry, status);
	if (out)
		memcpy(out, header, min_u64(length, INLINE_BYTES));
	for (size_t done = INLINE_BYTES; done < length; done += BLOCK_BYTES, block += KIB)
		memcpy((uint8_t *)out + done, board_at(board, block),
		       min_u64(length - done, BLOCK_BYTES));
	return (int)prm_get(mbox_out, header, status);
}

static int exec_in(struct board *board, unsigned int slot, const void *in, size_t inlen, void *out,
		   size_t outlen)
{
	board_post(board, slot, in, inlen, outlen);
	board_ring(board, 1U << slot);
	return board_finish(board, slot, out);
}

int board_exec(struct board *board, uint16_t opcode, uint16_t op_mod, void *in, size_t inlen,
	       void *out, size_t outlen)
{
	board_header(in, opcode, op_mod);
	return exec_in(board, 0, in, inlen, out, outlen);
}

int board_simple(struct board *board, uint16_t opcode, uint32_t argument, uint32_t *result)
{
	struct prm_dealloc_pd_in in = {};
	struct prm_alloc_pd_out out = {};
	int status;

	prm_set(dealloc_pd_in, &in, pd, argument);
	status = board_exec(board, opcode, 0, &in, sizeof(in), &out, sizeof(out));
	if (result)
		*result = prm_get(alloc_pd_out, &out, pd);
	return status;
}

void board_place_queue(struct board *board)
{
	board->queue = board_alloc(board, PAGE);
	board_config_write(board, PCI_COMMAND, 2, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
	board_write(board, prm_offset(init_seg, cmdq_addr_h), board->queue >> 32);
	board_write(board, prm_offset(init_seg, cmdq_addr_l), (uint32_t)board->queue);
	board_run(board, 0);
}

static int give_wanted(struct board *board, uint16_t stage)
{
	struct prm_query_pages_in in = {};
	struct prm_query_pages_out out = {};
	int status = board_call(board, QUERY_PAGES, stage, &in, &out);

	return status ? status : board_give(board, prm_get(query_pages_out, &out, num_pages), NULL);
}

int board_enable(struct board *board)
{
	int status = board_do(board, ENABLE_HCA, 0);

	if (!status)
		status = board_do(board, SET_ISSI, 1);
	return status ? status : give_wanted(board, PRM_BOOT_PAGES);
}

int board_init(struct board *board)
{
	int status = give_wanted(board, PRM_INIT_PAGES);

	return status ? status : board_do(board, INIT_HCA, 0);
}

int board_start(struct board *board)
{
	int status;

	board_place_queue(board);
	status = board_enable(board);
	return status ? status : board_init(board);
}

static unsigned int last_slot(struct board *board)
{
	return (1U << board_get(board, log_cmdq_size)) - 1;
}

static void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		abort();
	return memory;
}

int board_give_list(struct board *board, const uint64_t *pages, uint32_t count)
{
	size_t inlen = sizeof(struct prm_manage_pages_in) + count * sizeof(be64);
	struct prm_manage_pages_in *in = allocate(inlen);
	be64 *list = prm_bytes(manage_pages_in, in, pas);
	int status;

	board_header(in, PRM_CMD_OP_MANAGE_PAGES, PRM_PAGES_GIVE);
	prm_set(manage_pages_in, in, input_num_entries, count);
	for (uint32_t i = 0; i < count; i++)
		store_be64(&list[i], pages[i]);
	status = exec_in(board, last_slot(board), in, inlen, NULL,
			 sizeof(struct prm_manage_pages_out));
	free(in);
	return status;
}

int board_give(struct board *board, uint32_t count, uint64_t *first)
{
	uint64_t start = board_alloc(board, (size_t)count * PAGE);
	uint64_t *pages = allocate((count + 1) * sizeof(*pages));
	int status;

	for (uint32_t i = 0; i < count; i++)
		pages[i] = start + (uint64_t)i * PAGE;
	status = board_give_list(board, pages, count);
	free(pages);
	if (first)
		*first = start;
	return status;
}

int board_take(struct board *board, uint32_t room, uint64_t *pages, uint32_t *count)
{
	size_t outlen = sizeof(struct prm_manage_pages_out) + room * sizeof(be64);
	struct prm_manage_pages_out *out = allocate(outlen);
	const be64 *list = prm_bytes(manage_pages_out, out, pas);
	struct prm_manage_pages_in in = {};
	int status;

	board_header(&in, PRM_CMD_OP_MANAGE_PAGES, PRM_PAGES_TAKE);
	prm_set(manage_pages_in, &in, input_num_entries, room);
	status = exec_in(board, last_slot(board), &in, sizeof(in), out, outlen);
	*count = prm_get(manage_pages_out, out, output_num_entries);
	for (uint32_t i = 0; pages && i < *count; i++)
		pages[i] = load_be64(&list[i]);
	free(out);
	return status;
}

int board_query_caps(struct board *board, enum prm_cap_group group, bool current, void *page)
{
	struct prm_query_hca_cap_in in = {};
	struct prm_query_hca_cap_out out = {};
	int status = board_call(board, QUERY_HCA_CAP, group << 1 | current, &in, &out);

	memcpy(page, prm_bytes(query_hca_cap_out, &out, capability), CAPS_BYTES);
	return status;
}

int board_set_caps(struct board *board, enum prm_cap_group group, const void *page)
{
	struct prm_set_hca_cap_in in = {};
	struct prm_set_hca_cap_out out;

	memcpy(prm_bytes(set_hca_cap_in, &in, capability), page, CAPS_BYTES);
	return board_call(board, SET_HCA_CAP, group << 1, &in, &out);
}

int board_create_eq(struct board *board, struct board_eq *eq, uint64_t events)
{
	struct {
		struct prm_create_eq_in in;
		be64 pages[16];
	} command = {};
	struct prm_eqc *context = prm_child(create_eq_in, &command.in, eq_context_entry);
	struct prm_create_eq_out out = {};
	int status = eq->uar ? 0 : board_make(board, ALLOC_UAR, &eq->uar);

	eq->size = eq->size ? eq->size : 256;
	if (!eq->ring) {
		eq->ring = board_alloc(board, eq->size * sizeof(struct prm_eqe));
		for (uint32_t i = 0; i < eq->size; i++)
			prm_set(eqe, (struct prm_eqe *)board_at(board, eq->ring) + i, owner, 1);
	}
	for (size_t i = 0; i < ARRAY_SIZE(command.pages); i++)
		store_be64(&command.pages[i], eq->ring + i * PAGE);
	prm_set(eqc, context, log_eq_size, log2_down(eq->size));
	prm_set(eqc, context, uar_page, eq->uar);
	prm_set(eqc, context, intr, 1);
	store_be64(prm_bytes(create_eq_in, &command.in, event_bitmask), events);
	if (!status)
		status = board_call(board, CREATE_EQ, 0, &command, &out);
	eq->number = prm_get(create_eq_out, &out, eq_number);
	return status;
}

void board_ring_eq(struct board *board, const struct board_eq *eq, bool arm)
{
	board_write(board,
		    eq->uar * PAGE + (arm ? prm_offset(uar, eq_arm) : prm_offset(uar, eq_update)),
		    prm_bits(eq_doorbell, eqn, eq->number) |
			    prm_bits(eq_doorbell, consumer_index, eq->consumed));
}

const struct prm_eqe *board_next_event(struct board *board, struct board_eq *eq)
{
	const struct prm_eqe *ring = board_at(board, eq->ring);
	const struct prm_eqe *eqe = &ring[eq->consumed % eq->size];

	if (prm_get(eqe, eqe, owner) != eq->consumed / eq->size % 2)
		return NULL;
	eq->consumed++;
	return eqe;
}
