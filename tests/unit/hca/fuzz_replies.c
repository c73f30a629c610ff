/* SPDX-License-Identifier: MIT */
/* Corrupts firmware's replies to the commands of a whole workload. */
#include <string.h>

#include "tests/unit/hca/fuzz.h"

#define MOST_EDITS 64

/* The input is a list of these. The last offset means the delivery status. */
struct edit {
	uint8_t command;
	uint8_t dword;
	uint8_t flip[4];
};

static struct edit edits[MOST_EDITS];
static size_t edit_count;
static atomic_uint commands;

static void corrupt(struct slot *slot, int opcode, int op_mod)
{
	unsigned int command = commands++;

	for (const struct edit *edit = edits; edit < edits + edit_count; edit++) {
		size_t dwords = prm_get(cmd_entry, slot->entry, outlen) / sizeof(be32);
		uint8_t *word = spy_reply_byte(slot, edit->dword % dwords * sizeof(be32));

		if (edit->command != command)
			continue;
		if (edit->dword != UINT8_MAX)
			store_be32(word, load_be32(word) ^ load_be32(edit->flip));
		else
			prm_set(cmd_entry, slot->entry, status, edit->flip[0]);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	edit_count = min_u64(size / sizeof(*edits), MOST_EDITS);
	if (edit_count)
		memcpy(edits, data, edit_count * sizeof(*edits));
	commands = 0;
	spy.forge_reply = corrupt;
	fuzz_workload(NULL);
	return 0;
}
