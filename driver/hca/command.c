/* SPDX-License-Identifier: MIT */
/*
 * Firmware commands. The first 16 bytes of a command, and of its reply, lie in the queue entry;
 * the rest lie in chains of mailboxes, which one pooled buffer holds side by side.
 */
#include "hca/command.h"

#include <inttypes.h>
#include <string.h>

#include "hca/cancel.h"
#include "hca/dct.h"
#include "hca/health.h"
#include "hca/remote.h"
#include "hca/slots.h"
#include "hca/untraced.h"
#include "hca/worker.h"
#include "prm/print.h"
#include "util/log.h"

#define SHORTEST_MESSAGE 8
#define INLINE_BYTES prm_length(cmd_entry, in)
#define BLOCK_BYTES prm_length(cmd_block, data)
#define BLOCK_STRIDE KIB

struct request {
	const void *in;
	void *out;
	size_t inlen, outlen;
	unsigned int opcode;
	bool urgent;
};

/* Any other status gives EIO. */
static const uint8_t errno_of_status[UINT8_MAX + 1] = {
	[PRM_CMD_STAT_BAD_OP_ERR] = EINVAL,
	[PRM_CMD_STAT_BAD_PARAM_ERR] = EINVAL,
	[PRM_CMD_STAT_BAD_RES_ERR] = EINVAL,
	[PRM_CMD_STAT_RES_BUSY] = EBUSY,
	[PRM_CMD_STAT_LIM_ERR] = ENOMEM,
	[PRM_CMD_STAT_BAD_RES_STATE_ERR] = EINVAL,
	[PRM_CMD_STAT_IX_ERR] = EINVAL,
	[PRM_CMD_STAT_NO_RES_ERR] = EAGAIN,
	[PRM_CMD_STAT_BAD_QP_STATE_ERR] = EINVAL,
	[PRM_CMD_STAT_BAD_PKT_ERR] = EINVAL,
	[PRM_CMD_STAT_BAD_SIZE_OUTS_CQES_ERR] = EINVAL,
};

static size_t blocks_for(size_t length)
{
	return length > INLINE_BYTES ? div_round_up(length - INLINE_BYTES, BLOCK_BYTES) : 0;
}

static struct prm_cmd_block *block_at(const struct slot *slot, size_t index)
{
	return (void *)((uint8_t *)slot->mailboxes.memory + index * BLOCK_STRIDE);
}

/* Links @count mailboxes from @first, and returns the address of the chain. */
static uint64_t link_chain(const struct slot *slot, size_t first, size_t count)
{
	uint64_t iova = slot->mailboxes.iova + first * BLOCK_STRIDE;

	for (size_t i = 0; i < count; i++) {
		struct prm_cmd_block *block = block_at(slot, first + i);

		prm_set64(cmd_block, block, next,
			  i + 1 < count ? iova + (i + 1) * BLOCK_STRIDE : 0);
		prm_set(cmd_block, block, block_num, i);
		prm_set(cmd_block, block, token, slot->token);
	}
	return count ? iova : 0;
}

static uint8_t signature(const struct prm_cmd_entry *entry)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < ARRAY_SIZE(entry->dword); i++)
		sum ^= entry->dword[i].raw;
	sum ^= sum >> 16;
	return ~(sum ^ sum >> 8);
}

/* Fills the slot, and makes firmware its owner. */
static int load(struct hca *hca, struct slot *slot, const struct request *request)
{
	size_t in_blocks = blocks_for(request->inlen), out_blocks = blocks_for(request->outlen);
	const uint8_t *in = request->in;
	struct prm_cmd_entry entry = { 0 };

	if (in_blocks + out_blocks) {
		int error = dma_alloc(hca->bus, (in_blocks + out_blocks) * BLOCK_STRIDE,
				      &slot->mailboxes);

		if (error)
			return error;
	}
	memcpy(prm_bytes(cmd_entry, &entry, in), in, min_u64(request->inlen, INLINE_BYTES));
	for (size_t i = 0, done = INLINE_BYTES; i < in_blocks; i++, done += BLOCK_BYTES)
		memcpy(prm_bytes(cmd_block, block_at(slot, i), data), in + done,
		       min_u64(request->inlen - done, BLOCK_BYTES));

	slot->head = (struct command_head){ .inlen = request->inlen, .outlen = request->outlen };
	memcpy(slot->head.in, in, min_u64(request->inlen, sizeof(slot->head.in)));
	slot->token = slot->token % UINT8_MAX + 1;
	prm_set(cmd_entry, &entry, type, PRM_PCI_CMD_XPORT);
	prm_set(cmd_entry, &entry, inlen, request->inlen);
	prm_set64(cmd_entry, &entry, in_ptr, link_chain(slot, 0, in_blocks));
	prm_set(cmd_entry, &entry, outlen, request->outlen);
	prm_set64(cmd_entry, &entry, out_ptr, link_chain(slot, in_blocks, out_blocks));
	prm_set(cmd_entry, &entry, token, slot->token);
	prm_set(cmd_entry, &entry, own, 1);
	prm_set(cmd_entry, &entry, sig, signature(&entry));

	memcpy(slot->entry, &entry, prm_offset(cmd_entry, own));
	dma_publish(prm_bytes(cmd_entry, slot->entry, own),
		    load_be32(prm_bytes(cmd_entry, &entry, own)));
	return 0;
}

/* Nothing that the card could have written steers this copy. */
static int unload(const struct slot *slot, const struct request *request)
{
	unsigned int delivery = prm_get(cmd_entry, slot->entry, status);
	size_t block = blocks_for(request->inlen);
	uint8_t *out = request->out;

	if (delivery != PRM_CMD_DELIVERY_STAT_OK)
		return refuse(EIO, "%s did not reach firmware: %s (0x%x)",
			      prm_command_name(request->opcode), prm_delivery_name(delivery),
			      delivery);
	memcpy(out, prm_bytes(cmd_entry, slot->entry, out), min_u64(request->outlen, INLINE_BYTES));
	for (size_t done = INLINE_BYTES; done < request->outlen; done += BLOCK_BYTES)
		memcpy(out + done, prm_bytes(cmd_block, block_at(slot, block++), data),
		       min_u64(request->outlen - done, BLOCK_BYTES));
	return 0;
}

static int refuse_late(const struct hca *hca, const struct request *request, const char *what)
{
	return refuse(ETIMEDOUT, "%s %s within %" PRIu64 " ms (BAREVERBS_CMD_TIMEOUT_MS)",
		      prm_command_name(request->opcode), what, hca->timeout / NS_PER_MS);
}

static int exchange(struct hca *hca, const struct request *request)
{
	hold_cancellation();
	struct slot *slot;
	int error = slot_acquire(hca, request->urgent, clock_now() + hca->timeout, &slot);

	if (error)
		return error == -EIO ? health_refuse(hca)
				     : refuse_late(hca, request, "found no free command slot");
	error = load(hca, slot, request);
	if (!error) {
		error = slot_run(hca, slot, clock_now() + hca->timeout);
		if (error == -ETIMEDOUT) {
			worker_wake(hca);
			return refuse_late(hca, request, "got no answer from firmware");
		}
		error = error ? health_refuse(hca) : unload(slot, request);
	}
	slot_release(hca, slot);
	return error;
}

bool command_length_is_valid(size_t length)
{
	return length >= SHORTEST_MESSAGE && length <= COMMAND_MAX_LENGTH;
}

_Thread_local bool hca_untraced;

static int run(struct hca *hca, struct request *request)
{
	const bool traced = log_tracing() && !hca_untraced;
	const struct prm_mbox_out *out = request->out;
	unsigned int status;
	int error;

	if (!command_length_is_valid(request->inlen) || !command_length_is_valid(request->outlen))
		return refuse(EINVAL, "a command and its reply each take %d bytes to %zu MiB",
			      SHORTEST_MESSAGE, COMMAND_MAX_LENGTH / MIB);
	if (hca_dead(hca))
		return health_refuse(hca);
	request->opcode = prm_get(mbox_in, (const struct prm_mbox_in *)request->in, opcode);
	error = feed_admit(&hca->feed, request->opcode);
	if (error)
		return error;
	if (traced)
		prm_trace_command(hca->card.name, request->in, request->inlen);
	error = hca->remote ? hca->remote->ops->exec(hca->remote, request->in, request->inlen,
						     request->out, request->outlen)
			    : exchange(hca, request);
	if (error != -ETIMEDOUT && !hca_dead(hca))
		feed_settle(&hca->feed, request->opcode, !error && !prm_get(mbox_out, out, status));
	if (error)
		return error;
	if (traced)
		prm_trace_reply(hca->card.name, request->opcode, out, request->outlen);

	status = prm_get(mbox_out, out, status);
	if (status == PRM_CMD_STAT_OK)
		return 0;
	return refuse(EREMOTEIO, "firmware refused %s: %s (0x%x), syndrome 0x%x",
		      prm_command_name(request->opcode), prm_status_name(status), status,
		      prm_get(mbox_out, out, syndrome));
}

int hca_exec_raw(struct hca *hca, const void *in, size_t inlen, void *out, size_t outlen)
{
	struct request request = { .in = in, .inlen = inlen, .out = out, .outlen = outlen };

	return run(hca, &request);
}

static int exec(struct hca *hca, bool urgent, enum prm_command opcode, void *in, size_t inlen,
		void *out, size_t outlen)
{
	struct prm_mbox_out header = { 0 };
	struct request request = {
		.in = in,
		.inlen = inlen,
		.out = out ? out : &header,
		.outlen = out ? outlen : sizeof(header),
		.urgent = urgent,
	};
	int error;

	prm_set(mbox_in, (struct prm_mbox_in *)in, opcode, opcode);
	error = run(hca, &request);
	if (error != -EREMOTEIO)
		return error;
	error = errno_of_status[prm_get(mbox_out, (struct prm_mbox_out *)request.out, status)];
	return error ? -error : -EIO;
}

int hca_exec(struct hca *hca, enum prm_command opcode, void *in, size_t inlen, void *out,
	     size_t outlen)
{
	return exec(hca, false, opcode, in, inlen, out, outlen);
}

int command_exec_urgent(struct hca *hca, enum prm_command opcode, void *in, size_t inlen, void *out,
			size_t outlen)
{
	return exec(hca, true, opcode, in, inlen, out, outlen);
}

/*
 * The caller was told that the command failed. What it made can be destroyed; what it destroyed
 * still has an owner, who would go on to use a number that firmware may give to another object.
 */
static void settle_late(struct hca *hca, const struct request *late)
{
	struct undo undo = { 0 };
	struct prm_mbox_out reply = { 0 };
	struct request destroy = { .out = &reply, .outlen = sizeof(reply), .urgent = true };

	if (undo_frees_number(late->opcode))
		health_fail(hca, "firmware carried out %s after its deadline",
			    prm_command_name(late->opcode));
	if (undo_prepare(late->in, late->inlen, late->out, late->outlen, &undo))
		return;
	dct_drain_before(hca, undo.in);
	destroy.in = undo.in;
	destroy.inlen = undo.inlen;
	run(hca, &destroy);
}

void command_recover_late(struct hca *hca)
{
	struct slot *slot;

	while ((slot = slot_recover(hca))) {
		struct command_head head = slot->head;
		be32 reply[UNDO_MAX_BYTES / sizeof(be32)] = { 0 };
		struct request late = {
			.in = head.in,
			.inlen = head.inlen,
			.out = reply,
			.outlen = min_u64(head.outlen, sizeof(reply)),
			.opcode = prm_read(head.in, prm_field_mbox_in__opcode),
		};
		int error = unload(slot, &late);

		slot_release(hca, slot);
		if (!error && !prm_read(reply, prm_field_mbox_out__status))
			settle_late(hca, &late);
	}
}
