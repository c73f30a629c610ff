/* SPDX-License-Identifier: MIT */
/*
 * Moves a command in and its reply out. The first 16 bytes of each lie in the queue entry, and the
 * rest in a chain of mailbox blocks. A malformed entry or chain is never delivered to firmware.
 */
#include <string.h>

#include "model/fw/firmware.h"
#include "prm/print.h"
#include "util/heap.h"

#define INLINE_BYTES prm_length(cmd_entry, in)
#define BLOCK_BYTES prm_length(cmd_block, data)
#define BLOCK_ALIGN KIB
#define LENGTH_LEAST 8
#define LENGTH_MOST (256 * MIB)

/* cmd_hca_cap.cmdif_checksum */
enum { SIGN_OUTPUT = 1 << 0, SIGN_BOTH_WAYS = 3 };

enum pass { READ_INPUT, CHECK_OUTPUT, WRITE_OUTPUT };

static unsigned int checksum_mode(const struct model *model)
{
	return prm_get(cmd_hca_cap, &model->caps, cmdif_checksum);
}

/* A signature is the byte that makes this zero. */
static uint8_t imbalance(const void *start, size_t length)
{
	const uint8_t *bytes = start;
	uint64_t sum = 0xff, word;

	for (; length >= sizeof(word); bytes += sizeof(word), length -= sizeof(word)) {
		memcpy(&word, bytes, sizeof(word));
		sum ^= word;
	}
	while (length)
		sum ^= bytes[--length];
	for (unsigned int shift = 32; shift >= 8; shift /= 2)
		sum ^= sum >> shift;
	return (uint8_t)sum;
}

/* The control signature covers what follows the data, up to itself. */
static uint8_t control_imbalance(const struct prm_cmd_block *block)
{
	return imbalance((const uint8_t *)block + BLOCK_BYTES, sizeof(*block) - BLOCK_BYTES - 1);
}

static void sign_block(struct prm_cmd_block *block)
{
	prm_set(cmd_block, block, ctrl_sig, 0);
	prm_set(cmd_block, block, sig, 0);
	prm_set(cmd_block, block, ctrl_sig, control_imbalance(block));
	prm_set(cmd_block, block, sig, imbalance(block, sizeof(*block)));
}

void mailbox_sign_entry(const struct model *model, struct prm_cmd_entry *entry)
{
	if (!(checksum_mode(model) & SIGN_OUTPUT))
		return;
	prm_set(cmd_entry, entry, sig, 0);
	prm_set(cmd_entry, entry, sig, imbalance(entry, sizeof(*entry)));
}

static int undeliverable(struct model *model, const struct prm_cmd_entry *entry,
			 enum prm_delivery status, const char *why)
{
	const struct prm_mbox_in *in = prm_bytes(cmd_entry, entry, in);

	card_violation(model, "command %s cannot be delivered: %s",
		       prm_command_name(prm_get(mbox_in, in, opcode)), why);
	return status;
}

static bool reserved_bits_clear(const struct prm_cmd_entry *entry)
{
	uint32_t first = load_be32(prm_bytes(cmd_entry, entry, type));
	uint32_t last = load_be32(prm_bytes(cmd_entry, entry, own));

	return !(first & ~prm_bits(cmd_entry, type, UINT32_MAX)) &&
	       !(last &
		 ~(prm_bits(cmd_entry, token, UINT32_MAX) | prm_bits(cmd_entry, sig, UINT32_MAX) |
		   prm_bits(cmd_entry, status, UINT32_MAX) | prm_bits(cmd_entry, own, 1)));
}

static int check_entry(struct model *model, const struct prm_cmd_entry *entry)
{
	uint32_t inlen = prm_get(cmd_entry, entry, inlen),
		 outlen = prm_get(cmd_entry, entry, outlen);

	if (prm_get(cmd_entry, entry, type) != PRM_PCI_CMD_XPORT)
		return undeliverable(model, entry, PRM_CMD_DELIVERY_STAT_CMD_DESCR_ERR,
				     "its entry's type is not 7");
	if (!reserved_bits_clear(entry))
		return undeliverable(model, entry, PRM_CMD_DELIVERY_STAT_RES_FLD_NOT_CLR_ERR,
				     "its entry has reserved bits set");
	if (checksum_mode(model) == SIGN_BOTH_WAYS && imbalance(entry, sizeof(*entry)))
		return undeliverable(model, entry, PRM_CMD_DELIVERY_STAT_SIGNAT_ERR,
				     "its entry's signature is wrong");
	if (inlen < LENGTH_LEAST || inlen > LENGTH_MOST)
		return undeliverable(model, entry, PRM_CMD_DELIVERY_STAT_IN_LENGTH_ERR,
				     "its input is not from 8 bytes to 256 MiB long");
	if (outlen < LENGTH_LEAST || outlen > LENGTH_MOST)
		return undeliverable(model, entry, PRM_CMD_DELIVERY_STAT_OUT_LENGTH_ERR,
				     "its output is not from 8 bytes to 256 MiB long");
	return PRM_CMD_DELIVERY_STAT_OK;
}

static int fetch_block(struct model *model, const struct prm_cmd_entry *entry, enum pass pass,
		       uint64_t address, uint32_t number, struct prm_cmd_block *block)
{
	if (address % BLOCK_ALIGN)
		return undeliverable(model, entry,
				     pass == READ_INPUT ? PRM_CMD_DELIVERY_STAT_IN_PTR_ALIGN_ERR
							: PRM_CMD_DELIVERY_STAT_OUT_PTR_ALIGN_ERR,
				     "a mailbox is not aligned to 1 KiB");
	if (!card_dma_read(model, address, block, sizeof(*block)))
		return undeliverable(model, entry, PRM_CMD_DELIVERY_STAT_FW_ERR,
				     "a mailbox is not mapped for DMA, or the chain is too short");
	if (prm_get(cmd_block, block, block_num) != number)
		return undeliverable(model, entry, PRM_CMD_DELIVERY_STAT_BAD_BLK_NUM_ERR,
				     "its mailboxes are not numbered in order from 0");
	if (prm_get(cmd_block, block, token) != prm_get(cmd_entry, entry, token))
		return undeliverable(model, entry, PRM_CMD_DELIVERY_STAT_TOK_ERR,
				     "a mailbox's token is not the entry's");
	if (pass != WRITE_OUTPUT && checksum_mode(model) == SIGN_BOTH_WAYS &&
	    (control_imbalance(block) || (pass == READ_INPUT && imbalance(block, sizeof(*block)))))
		return undeliverable(model, entry, PRM_CMD_DELIVERY_STAT_SIGNAT_ERR,
				     "a mailbox's signature is wrong");
	return PRM_CMD_DELIVERY_STAT_OK;
}

static bool store_block(struct model *model, uint64_t address, struct prm_cmd_block *block,
			const void *data, size_t length)
{
	if (!(checksum_mode(model) & SIGN_OUTPUT))
		return card_dma_write(model, address, data, length);
	memcpy(block, data, length);
	sign_block(block);
	return card_dma_write(model, address, block, sizeof(*block));
}

static int walk_chain(struct model *model, const struct prm_cmd_entry *entry, enum pass pass,
		      uint8_t *buffer, size_t length)
{
	uint64_t address = pass == READ_INPUT ? prm_get64(cmd_entry, entry, in_ptr)
					      : prm_get64(cmd_entry, entry, out_ptr);
	uint32_t number = 0;

	for (size_t done = INLINE_BYTES; done < length; done += BLOCK_BYTES) {
		size_t part = min_u64(length - done, BLOCK_BYTES);
		struct prm_cmd_block block;
		int delivery = fetch_block(model, entry, pass, address, number++, &block);

		if (delivery)
			return delivery;
		if (pass == READ_INPUT)
			memcpy(buffer + done, &block, part);
		if (pass == WRITE_OUTPUT &&
		    !store_block(model, address, &block, buffer + done, part))
			return undeliverable(model, entry, PRM_CMD_DELIVERY_STAT_FW_ERR,
					     "an output mailbox is not mapped for writing");
		address = prm_get64(cmd_block, &block, next);
	}
	return PRM_CMD_DELIVERY_STAT_OK;
}

int mailbox_open(struct model *model, const struct prm_cmd_entry *entry, struct command *command)
{
	const struct prm_mbox_in *header = prm_bytes(cmd_entry, entry, in);
	int delivery = check_entry(model, entry);
	uint8_t *in;

	*command = (struct command){
		.inlen = prm_get(cmd_entry, entry, inlen),
		.outlen = prm_get(cmd_entry, entry, outlen),
		.opcode = prm_get(mbox_in, header, opcode),
		.op_mod = prm_get(mbox_in, header, op_mod),
		.uid = prm_get(mbox_in, header, uid),
	};
	if (!delivery)
		delivery = walk_chain(model, entry, CHECK_OUTPUT, NULL, command->outlen);
	if (delivery)
		return delivery;

	command->in = in = heap_alloc(max_u64(command->inlen, INLINE_BYTES));
	command->out = heap_alloc(max_u64(command->outlen, INLINE_BYTES));
	if (!in || !command->out)
		return PRM_CMD_DELIVERY_STAT_FW_ERR;
	memcpy(in, header, min_u64(command->inlen, INLINE_BYTES));
	return walk_chain(model, entry, READ_INPUT, in, command->inlen);
}

int mailbox_reply(struct model *model, struct prm_cmd_entry *entry, const struct command *command)
{
	memcpy(prm_bytes(cmd_entry, entry, out), command->out, INLINE_BYTES);
	return walk_chain(model, entry, WRITE_OUTPUT, command->out, command->outlen);
}

void mailbox_close(struct command *command)
{
	heap_free((void *)command->in);
	heap_free(command->out);
}
