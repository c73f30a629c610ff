/* SPDX-License-Identifier: MIT */
/*
 * The command queue. A doorbell makes firmware fetch a slot's entry; when the command is due it
 * runs, and the entry goes back to the driver. Commands that are due together finish from the last
 * slot to the first and share one event, so that no driver can rely on their order.
 */
#include <inttypes.h>
#include <string.h>

#include "model/fw/firmware.h"
#include "model/pci/pci.h"
#include "prm/print.h"
#include "util/clock.h"
#include "util/guard_inline.h"
#include "util/log.h"

#define DEFAULT_LATE_MS 1000

/* Beside the faults' own bits in slot.strikes. */
#define STRIKE_NO_PAGES FAULT_STRIKES

#define for_each_slot(index, mask)                                                      \
	for (uint32_t left_ = (mask), index; left_ && (index = log2_down(left_), true); \
	     left_ &= ~(1U << index))

static bool struck(const struct fw_slot *slot, unsigned int strike)
{
	return slot->strikes >> strike & 1;
}

static uint16_t opcode_of(const struct fw_slot *slot)
{
	const struct prm_mbox_in *in = prm_bytes(cmd_entry, &slot->entry, in);

	return prm_get(mbox_in, in, opcode);
}

static uint64_t entry_address(const struct fw_queue *queue, unsigned int index)
{
	return queue->address + index * sizeof(struct prm_cmd_entry);
}

static uint32_t all_slots(const struct fw_queue *queue)
{
	return (UINT64_C(1) << queue->size) - 1;
}

void fw_queue_reset(struct model *model)
{
	uint64_t slots = model->config.faults.cmd_slots;

	model->firmware->queue = (struct fw_queue){ .size = slots ? slots : PRM_MAX_COMMANDS };
}

void fw_queue_write_high(struct model *model, uint32_t word)
{
	model->firmware->queue.address_high = word;
	model->firmware->queue.high_written = true;
}

void fw_queue_place(struct model *model, uint32_t low)
{
	struct fw_queue *queue = &model->firmware->queue;
	uint32_t high = queue->address_high;

	if (!queue->high_written)
		card_violation(model, "the low word of the command queue's address came first; "
				      "write the high word before it");
	if (low % PRM_ADAPTER_PAGE_SIZE)
		card_violation(model, "the command queue's address is not aligned to 4 KiB");
	fw_queue_reset(model);
	queue->address_high = high;
	queue->address = (uint64_t)high << 32 | align_down(low, PRM_ADAPTER_PAGE_SIZE);
	queue->placed = true;
}

/* Why no doorbell may ring now, or NULL. */
static const char *why_closed(const struct model *model)
{
	const struct firmware *fw = model->firmware;

	if (fw->disable_requested)
		return "after the interface was told to disable itself";
	if (!fw->queue.placed)
		return "before the queue's address was written";
	if (fw->initializing)
		return "while firmware is initializing";
	if (!model->pci->bus_master)
		return "while bus mastering is off";
	return NULL;
}

void fw_queue_ring(struct model *model, uint32_t slots)
{
	struct fw_queue *queue = &model->firmware->queue;
	const char *closed = why_closed(model);
	uint32_t taken = slots & (queue->rung | queue->busy);

	if (fw_health_dead(model))
		return;
	if (closed) {
		card_violation(model, "command doorbell %s", closed);
		return;
	}
	if (slots & ~all_slots(queue))
		card_violation(model, "command doorbell for slot %u, but the queue has %u slots",
			       log2_down(slots), queue->size);
	if (taken)
		card_violation(model, "command doorbell for slot %u, which firmware still owns",
			       log2_down(taken));
	queue->rung |= slots & all_slots(queue) & ~taken;
	firmware_wake(model, 0);
}

static uint32_t handed_over(struct model *model, uint32_t candidates)
{
	struct fw_queue *queue = &model->firmware->queue;
	uint32_t found = 0;

	if (!queue->entries)
		queue->entries = card_dma_map(model, queue->address,
					      queue->size * sizeof(struct prm_cmd_entry), false);
	for_each_slot(index, queue->entries ? candidates : 0) {
		const uint8_t *entry = queue->entries + index * sizeof(struct prm_cmd_entry);
		uint32_t word;

		if (!guard_load32(entry + prm_offset(cmd_entry, own), &word))
			break;
		found |= prm_from(cmd_entry, be32toh(word), own) << index;
	}
	return found;
}

bool fw_queue_scan(struct model *model, uint32_t hinted)
{
	struct fw_queue *queue = &model->firmware->queue;
	uint32_t found, ready;

	if (fw_health_dead(model) || why_closed(model))
		return false;

	/*
	 * Nothing orders the ownership bit after the rest of an entry, so with no doorbell to vouch
	 * for it, an entry must wait for a second scan.
	 */
	found = handed_over(model, all_slots(queue) & ~(queue->rung | queue->busy));
	ready = found & (hinted | queue->seen_unrung);
	queue->seen_unrung = found & ~ready;
	queue->rung |= ready;
	if (ready)
		firmware_wake(model, 0);
	return found;
}

static unsigned int strikes_at(struct model *model, uint16_t opcode)
{
	struct injector *injector = &model->firmware->injector;
	unsigned int strikes = 0;

	for (unsigned int i = 0; i < FAULT_STRIKES; i++) {
		const struct fault_trigger *trigger = &model->config.faults.triggers[i];

		if ((!trigger->opcode || trigger->opcode == opcode) &&
		    ++injector->seen[i] == trigger->nth)
			strikes |= 1U << i;
	}
	injector->struck |= strikes;
	return strikes;
}

static uint64_t due_time(const struct model *model, const struct fw_slot *slot)
{
	const struct faults *faults = &model->config.faults;
	uint64_t due = model->now + faults->cmd_latency_us * NS_PER_US;

	if (struck(slot, FAULT_CMD_STUCK))
		return TIME_NEVER;
	if (struck(slot, FAULT_CMD_LATE))
		due += (faults->cmd_late_ms ? faults->cmd_late_ms : DEFAULT_LATE_MS) * NS_PER_MS;
	return due;
}

static bool read_entry(struct model *model, unsigned int index, struct prm_cmd_entry *entry)
{
	uint64_t address = entry_address(&model->firmware->queue, index);

	if (card_dma_read(model, address, entry, sizeof(*entry)))
		return true;
	card_violation(model, "command slot %u, at %#" PRIx64 ", is not mapped for DMA", index,
		       address);
	return false;
}

static void fetch(struct model *model, unsigned int index)
{
	struct fw_queue *queue = &model->firmware->queue;
	struct fw_slot *slot = &queue->slots[index];

	queue->rung &= ~(1U << index);
	if (fw_health_dead(model) || !read_entry(model, index, &slot->entry))
		return;
	if (!prm_get(cmd_entry, &slot->entry, own)) {
		card_violation(model, "command doorbell for slot %u, whose ownership bit is clear",
			       index);
		return;
	}
	model->counters.commands++;
	slot->strikes = strikes_at(model, opcode_of(slot));
	slot->due = due_time(model, slot);
	slot->wants_event = fw_eq_subscribed(model, PRM_EVENT_TYPE_CMD);
	queue->busy |= 1U << index;

	if (struck(slot, FAULT_FROZEN_HEALTH))
		fw_health_freeze(model);
	if (struck(slot, FAULT_CRASH))
		fw_health_crash(model, PRM_INITIAL_SEG_HEALTH_SYNDROME_FW_INTERNAL_ERR);
	if (struck(slot, FAULT_REMOVE))
		fw_health_remove(model);
}

static int run(struct model *model, const struct fw_slot *slot, struct command *command)
{
	if (struck(slot, FAULT_CMD_FAIL))
		return card_refuse(model, PRM_CMD_STAT_INT_ERR, "the cmd-fail fault struck");
	if (struck(slot, STRIKE_NO_PAGES))
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR,
				   "firmware is out of pages, and the driver gives no more");
	return dispatch(model, command);
}

static void answer(struct model *model, const struct fw_slot *slot, struct command *command)
{
	struct prm_mbox_out *out = command->out;
	bool tracing = card_traces(model);
	int status;

	if (tracing)
		prm_trace_command("model", command->in, command->inlen);
	model->firmware->syndrome = 0;
	status = run(model, slot, command);
	if (status) {
		memset(out, 0, command->outlen);
		prm_set(mbox_out, out, status, status);
		prm_set(mbox_out, out, syndrome, model->firmware->syndrome);
	}
	if (tracing)
		prm_trace_reply("model", command->opcode, out, command->outlen);
}

static int deliver(struct model *model, struct fw_slot *slot)
{
	struct command command;
	int delivery;

	if (struck(slot, FAULT_CMD_UNDELIVERED))
		return PRM_CMD_DELIVERY_STAT_FW_ERR;
	delivery = mailbox_open(model, &slot->entry, &command);
	if (!delivery) {
		answer(model, slot, &command);
		delivery = mailbox_reply(model, &slot->entry, &command);
	}
	mailbox_close(&command);
	return delivery;
}

static bool still_intact(struct model *model, unsigned int index)
{
	struct prm_cmd_entry now;

	if (!read_entry(model, index, &now))
		return false;
	if (memcmp(&now, &model->firmware->queue.slots[index].entry, sizeof(now)) != 0)
		card_violation(model, "command slot %u was rewritten while firmware owned it",
			       index);
	return true;
}

static bool must_wait_for_pages(struct model *model, struct fw_slot *slot)
{
	if (model->firmware->state != FW_RUNNING || struck(slot, STRIKE_NO_PAGES) ||
	    fw_pages_spare(model) >= 0 || !dispatch_needs_pages(opcode_of(slot)))
		return false;
	if (page_requests_demand(model))
		return true;
	slot->strikes |= 1U << STRIKE_NO_PAGES;
	return false;
}

/* True if the driver is now owed an event for the slot. */
static bool advance(struct model *model, unsigned int index, bool just_fetched)
{
	struct fw_queue *queue = &model->firmware->queue;
	struct fw_slot *slot = &queue->slots[index];

	if (slot->due > model->now) {
		firmware_wake(model, slot->due);
		return false;
	}
	if (must_wait_for_pages(model, slot)) {
		queue->starved |= 1U << index;
		return false;
	}
	queue->busy &= ~(1U << index);
	if (!just_fetched && !still_intact(model, index))
		return false;

	if (opcode_of(slot) != PRM_CMD_OP_MANAGE_PAGES)
		page_requests_count_command(model);
	prm_set(cmd_entry, &slot->entry, status, deliver(model, slot));
	prm_set(cmd_entry, &slot->entry, own, 0);
	mailbox_sign_entry(model, &slot->entry);
	if (card_dma_publish(model, entry_address(queue, index), &slot->entry, sizeof(slot->entry)))
		return slot->wants_event;
	card_violation(model, "command slot %u is not mapped for writing", index);
	return false;
}

static void announce(struct model *model, uint32_t slots)
{
	struct prm_eqe eqe = {};
	struct prm_eqe_cmd *data = prm_bytes(eqe, &eqe, data);

	prm_set(eqe, &eqe, type, PRM_EVENT_TYPE_CMD);
	prm_set(eqe_cmd, data, vector, slots);
	card_post_event(model, &eqe);
	if (rng_chance(&model->firmware->injector.rng, model->config.faults.cmd_duplicate))
		card_post_event(model, &eqe);
}

void fw_queue_progress(struct model *model)
{
	struct fw_queue *queue = &model->firmware->queue;
	uint32_t fresh = queue->rung, finished = 0;

	if (!model->pci->bus_master)
		return;

	/* Fetched from the first slot on, so that a fault's count follows the driver's. */
	for (uint32_t left = fresh; left; left &= left - 1)
		fetch(model, __builtin_ctz(left));
	queue->together = queue->busy;
	for_each_slot(index, queue->busy & ~queue->starved) {
		if (!fw_health_dead(model) && advance(model, index, fresh >> index & 1))
			finished |= 1U << index;
	}
	if (finished)
		announce(model, finished);
}

bool fw_queue_has_others(const struct model *model)
{
	const struct fw_queue *queue = &model->firmware->queue;

	/* The driver may have given up on a command that a fault holds. */
	for_each_slot(index, queue->together) {
		if (!queue->slots[index].strikes &&
		    opcode_of(&queue->slots[index]) != PRM_CMD_OP_CREATE_EQ)
			return true;
	}
	return false;
}

void fw_queue_wake_starved(struct model *model, bool hopeless)
{
	struct fw_queue *queue = &model->firmware->queue;

	if (!queue->starved)
		return;
	for_each_slot(index, hopeless ? queue->starved : 0)
		queue->slots[index].strikes |= 1U << STRIKE_NO_PAGES;
	queue->starved = 0;
	firmware_wake(model, 0);
}
