/* SPDX-License-Identifier: MIT */
/*
 * A board to plug the model into: memory, a clock that moves only when told, and the few steps of
 * a driver, each of which a test can replace with a wrong one. It touches only the model's pins.
 */
#ifndef TESTS_FIRMWARE_BOARD_H
#define TESTS_FIRMWARE_BOARD_H

#include "model/model.h"
#include "prm/prm.h"
#include "util/clock.h"

#define BOARD_IOVA UINT64_C(0x500000000)
#define BOARD_MEMORY (256 * MIB)
#define BOARD_LID 0x1234
#define BOARD_GUID UINT64_C(0x0002c90300abcdef)
#define PAGE PRM_ADAPTER_PAGE_SIZE

/* What board_finish() gives in place of firmware's status. */
enum { BOARD_PENDING = -1, BOARD_UNDELIVERED = 0x100 /* plus the delivery status */ };

struct board {
	struct model *model;
	uint64_t now;
	uint8_t *memory;
	uint64_t used, queue;
	uint64_t unmapped_page; /* the IOMMU refuses this one */
	uint8_t token;
	unsigned int interrupts[MODEL_VECTORS];
	unsigned int violations;
	char violation[512]; /* the latest */
};

struct board_eq {
	uint32_t number, uar, size, consumed;
	uint64_t ring;
};

/* Aborts if the faults do not parse. */
struct board *board_new(enum model_link link, const char *faults);
void board_free(struct board *board);

/* Zeroed, aligned to a page, and never reused. */
uint64_t board_alloc(struct board *board, size_t size);
void *board_at(const struct board *board, uint64_t iova);

/* Moves the clock, and lets the model do all that is due. Gives its next deadline. */
uint64_t board_run(struct board *board, uint64_t nanoseconds);

uint32_t board_read(struct board *board, uint64_t offset);
void board_write(struct board *board, uint64_t offset, uint32_t value);
uint32_t board_config_read(struct board *board, uint32_t offset, size_t size);
void board_config_write(struct board *board, uint32_t offset, size_t size, uint32_t value);
uint32_t board_capability(struct board *board, unsigned int id);
#define board_get(board, name) \
	prm_from(init_seg, board_read(board, prm_offset(init_seg, name)), name)

/* A command in steps. board_post() writes its entry and mailboxes, and gives the entry. */
void board_header(void *in, uint16_t opcode, uint16_t op_mod);
struct prm_cmd_entry *board_entry(const struct board *board, unsigned int slot);
struct prm_cmd_entry *board_post(struct board *board, unsigned int slot, const void *in,
				 size_t inlen, size_t outlen);
void board_ring(struct board *board, uint32_t slots);
int board_finish(struct board *board, unsigned int slot, void *out);

/* All the steps, in slot 0. @out may be NULL. */
int board_exec(struct board *board, uint16_t opcode, uint16_t op_mod, void *in, size_t inlen,
	       void *out, size_t outlen);
#define board_call(board, name, op_mod, in, out) \
	board_exec(board, PRM_CMD_OP_##name, op_mod, in, sizeof(*(in)), out, sizeof(*(out)))

/* For the many commands with one number at most each way, in their third dword. */
int board_simple(struct board *board, uint16_t opcode, uint32_t argument, uint32_t *result);
#define board_do(board, name, argument) board_simple(board, PRM_CMD_OP_##name, argument, NULL)
#define board_make(board, name, result) board_simple(board, PRM_CMD_OP_##name, 0, result)

/* Bring-up, in three parts and as a whole. Each gives the first status that is not success. */
void board_place_queue(struct board *board);
int board_enable(struct board *board);
int board_init(struct board *board);
int board_start(struct board *board);

/* MANAGE_PAGES, in the last slot. The pages that board_give() gives start at *@first. */
int board_give_list(struct board *board, const uint64_t *pages, uint32_t count);
int board_give(struct board *board, uint32_t count, uint64_t *first);
int board_take(struct board *board, uint32_t room, uint64_t *pages, uint32_t *count);

int board_query_caps(struct board *board, enum prm_cap_group group, bool current, void *page);
int board_set_caps(struct board *board, enum prm_cap_group group, const void *page);

/* An EQ on vector 1, unarmed, on a UAR of its own unless @eq names one. Zero members get defaults.
 */
int board_create_eq(struct board *board, struct board_eq *eq, uint64_t events);
void board_ring_eq(struct board *board, const struct board_eq *eq, bool arm);

/* Takes the next event, and does not tell the card. NULL if there is none. */
const struct prm_eqe *board_next_event(struct board *board, struct board_eq *eq);

#endif
