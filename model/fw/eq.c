/* SPDX-License-Identifier: MIT */
/*
 * Event queues. An armed EQ interrupts once, as soon as it holds an entry that the driver has not
 * consumed. One whose UAR is shadowed is always armed, and its overrun cannot be told.
 */
#include "model/fw/firmware.h"
#include "model/pci/pci.h"
#include "prm/print.h"
#include "util/log.h"

#define COUNTER_MASK prm_max(eq_doorbell, consumer_index)
#define MASK_WORDS (prm_length(create_eq_in, event_bitmask) / sizeof(be64))

/* eqc.page_offset counts in this many parts of a page. */
#define PAGE_QUANTA 64

/* eqc.st */
enum { EQ_ARMED = 0x9, EQ_FIRED = 0xa, EQ_ALWAYS_ARMED = 0xb };

struct model_eq {
	struct prm_eqc context; /* as it was created */
	uint32_t number, size, uar, vector;
	uint32_t producer, consumer;
	bool armed;
	uint64_t mask[MASK_WORDS];
	unsigned int log_page_size;
	uint64_t offset;
	uint64_t pages[];
};

#define for_each_eq(object, model) \
	list_for_each(object, &(model)->firmware->pools[CARD_EQ].live, struct fw_object, link)

static struct model_eq *find_eq(struct model *model, uint32_t number)
{
	const struct fw_object *object = pool_find(model, CARD_EQ, number);

	return object ? object->data : NULL;
}

static bool takes(const struct model_eq *eq, unsigned int type)
{
	return eq->mask[type / 64] >> type % 64 & 1;
}

static bool shadowed(const struct model *model, const struct model_eq *eq)
{
	return shadow_covers(model, uar_bar_page(model, eq->uar));
}

static uint32_t backlog(const struct model_eq *eq)
{
	return (eq->producer - eq->consumer) & COUNTER_MASK;
}

static uint64_t entry_address(const struct model_eq *eq, uint32_t index)
{
	uint64_t offset = eq->offset + (uint64_t)(index & (eq->size - 1)) * sizeof(struct prm_eqe);

	return eq->pages[offset >> eq->log_page_size] +
	       (offset & ((UINT64_C(1) << eq->log_page_size) - 1));
}

static void post(struct model *model, struct model_eq *eq, struct prm_eqe eqe)
{
	bool hinted = shadowed(model, eq);

	if (fw_health_dead(model) || !model->pci->bus_master)
		return;
	if (!hinted && backlog(eq) >= eq->size) {
		card_violation(model,
			       "EQ %#x overran its %u entries; update its consumer index "
			       "while polling, and keep 128 entries spare",
			       eq->number, eq->size);
		fw_health_crash(model, PRM_INITIAL_SEG_HEALTH_SYNDROME_ASYNCHRONOUS_EQ_BUF_OVERRUN);
		return;
	}
	prm_set(eqe, &eqe, owner, !!(eq->producer & eq->size));
	if (card_traces(model))
		prm_trace_event("model", &eqe);
	if (!card_dma_publish(model, entry_address(eq, eq->producer), &eqe, sizeof(eqe))) {
		card_violation(model, "the buffer of EQ %#x is not mapped for writing", eq->number);
		fw_health_crash(model, PRM_INITIAL_SEG_HEALTH_SYNDROME_EQ_IN_ERR);
		return;
	}
	eq->producer++;
	if (eq->armed || hinted) {
		eq->armed = false;
		msix_raise(model, eq->vector);
	}
}

/* Caladan makes a second EQ for commands, and from then on expects their events there alone. */
bool card_post_event(struct model *model, const struct prm_eqe *eqe)
{
	const unsigned int type = prm_get(eqe, eqe, type);
	struct model_eq *newest = NULL;

	for_each_eq(object, model) {
		if (!takes(object->data, type))
			continue;
		newest = object->data;
		if (type != PRM_EVENT_TYPE_CMD)
			post(model, newest, *eqe);
	}
	if (newest && type == PRM_EVENT_TYPE_CMD)
		post(model, newest, *eqe);
	return newest;
}

void card_post_completion(struct model *model, uint32_t eqn, uint32_t cqn)
{
	struct model_eq *eq = find_eq(model, eqn);
	struct prm_eqe eqe = {};
	struct prm_eqe_comp *data = prm_bytes(eqe, &eqe, data);

	prm_set(eqe, &eqe, type, PRM_EVENT_TYPE_COMP);
	prm_set(eqe_comp, data, cqn, cqn);
	if (eq)
		post(model, eq, eqe);
}

bool fw_eq_subscribed(struct model *model, enum prm_event type)
{
	for_each_eq(object, model) {
		if (takes(object->data, type))
			return true;
	}
	return false;
}

/* A long ring is for the events of many objects, and is no reason to let more others pile up. */
#define CROWD 512

bool fw_eq_crowded(struct model *model, enum prm_event type)
{
	for_each_eq(object, model) {
		const struct model_eq *eq = object->data;

		if (takes(eq, type) && backlog(eq) >= min_u64(div_round_up(eq->size, 4), CROWD))
			return true;
	}
	return false;
}

/* False if the driver claims to have consumed entries that were never written. */
static bool consume(struct model_eq *eq, const struct prm_eq_doorbell *doorbell)
{
	uint32_t index = prm_get(eq_doorbell, doorbell, consumer_index);

	if (((index - eq->consumer) & COUNTER_MASK) > backlog(eq))
		return false;
	eq->consumer = index;
	return true;
}

void fw_eq_ring(struct model *model, uint32_t uar, const struct prm_eq_doorbell *doorbell, bool arm)
{
	uint32_t number = prm_get(eq_doorbell, doorbell, eqn);
	struct model_eq *eq = find_eq(model, number);

	if (!eq) {
		card_violation(model, "doorbell for EQ %#x, which does not exist", number);
	} else if (eq->uar != uar) {
		card_violation(model, "doorbell for EQ %#x on UAR %u; it was created on UAR %u",
			       number, uar, eq->uar);
	} else if (!consume(eq, doorbell)) {
		card_violation(model,
			       "doorbell moves the consumer of EQ %#x from %u to %u, but its "
			       "producer is at %u",
			       number, eq->consumer, prm_get(eq_doorbell, doorbell, consumer_index),
			       eq->producer & COUNTER_MASK);
	} else if (arm) {
		eq->armed = !backlog(eq);
		if (!eq->armed)
			msix_raise(model, eq->vector);
	}
}

void fw_eq_hint(struct model *model, uint32_t uar, const struct prm_eq_doorbell *doorbell)
{
	struct model_eq *eq = find_eq(model, prm_get(eq_doorbell, doorbell, eqn));

	if (eq && eq->uar == uar)
		consume(eq, doorbell);
}

static uint64_t page_count(const struct model_eq *eq)
{
	return div_round_up(eq->offset + (uint64_t)eq->size * sizeof(struct prm_eqe),
			    UINT64_C(1) << eq->log_page_size);
}

static void read_context(const struct prm_create_eq_in *in, struct model_eq *eq)
{
	const struct prm_eqc *context = prm_child(create_eq_in, in, eq_context_entry);
	const be64 *mask = prm_bytes(create_eq_in, in, event_bitmask);

	*eq = (struct model_eq){
		.context = *context,
		.size = 1U << prm_get(eqc, context, log_eq_size),
		.uar = prm_get(eqc, context, uar_page),
		.vector = prm_get(eqc, context, intr),
		.log_page_size = prm_get(eqc, context, log_page_size) + PRM_ADAPTER_PAGE_SHIFT,
	};
	eq->offset =
		((uint64_t)prm_get(eqc, context, page_offset) << eq->log_page_size) / PAGE_QUANTA;
	for (size_t i = 0; i < MASK_WORDS; i++)
		eq->mask[i] = load_be64(&mask[i]);
}

static int check_eq(struct model *model, const struct command *command, const struct model_eq *eq)
{
	const struct prm_create_eq_in *in = command->in;
	const be64 *pages = prm_bytes(create_eq_in, in, pas);

	if (eq->size > 1U << FW_LOG_MAX_EQ_SIZE)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "an EQ of %u entries is too long", eq->size);
	if (eq->vector >= MODEL_VECTORS)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "there is no vector %u",
				   eq->vector);
	if (prm_get(eqc, &eq->context, ec) || prm_get(eqc, &eq->context, oi))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "an EQ can neither collapse its entries nor ignore overrun");
	if (page_count(eq) > (command->inlen - sizeof(*in)) / sizeof(be64))
		return card_refuse(model, PRM_CMD_STAT_BAD_INP_LEN_ERR,
				   "the command is too short for the EQ's list of pages");
	for (uint64_t i = 0; i < page_count(eq); i++) {
		if (load_be64(&pages[i]) % PRM_ADAPTER_PAGE_SIZE)
			return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
					   "a page of the EQ is not aligned");
	}
	for (unsigned int type = PRM_EVENT_TYPE_PAGE_REQUEST; type <= PRM_EVENT_TYPE_PAGE_FAULT;
	     type++) {
		if (takes(eq, type) && fw_eq_subscribed(model, type))
			return card_refuse(model, PRM_CMD_STAT_RES_BUSY,
					   "another EQ takes the %s events", prm_event_name(type));
	}
	return PRM_CMD_STAT_OK;
}

/* DEVX programs, whose pages are the shadowed ones, get the buffer only after this command. */
static void check_ownership(struct model *model, const struct model_eq *eq)
{
	for (uint32_t i = 0; i < eq->size && !shadowed(model, eq); i++) {
		struct prm_eqe eqe;

		/* Later entries need memory only by the time that post() writes them. */
		if (i >= PRM_NUM_SPARE_EQE &&
		    !card_dma_map(model, entry_address(eq, i), sizeof(eqe), false))
			return;
		if (!card_dma_read(model, entry_address(eq, i), &eqe, sizeof(eqe))) {
			card_violation(model, "the buffer of EQ %#x is not mapped for DMA",
				       eq->number);
			return;
		}
		if (!prm_get(eqe, &eqe, owner)) {
			card_violation(model,
				       "entry %u of the new EQ %#x looks like an event; every "
				       "owner bit must start at 1",
				       i, eq->number);
			return;
		}
	}
}

static int create_eq(struct model *model, struct command *command)
{
	const struct prm_create_eq_in *in = command->in;
	struct prm_create_eq_out *out = command->out;
	const be64 *pages = prm_bytes(create_eq_in, in, pas);
	struct fw_object *object;
	struct model_eq wanted, *eq;
	int status;

	read_context(in, &wanted);
	status = check_eq(model, command, &wanted);
	if (status)
		return status;
	if (!card_hold(model, CARD_UAR, wanted.uar))
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no UAR %u",
				   wanted.uar);
	status = pool_create(model, CARD_EQ, sizeof(*eq) + page_count(&wanted) * sizeof(uint64_t),
			     &object);
	if (status) {
		card_release(model, CARD_UAR, wanted.uar);
		return status;
	}

	eq = object->data;
	*eq = wanted;
	eq->number = object->id;
	for (uint64_t i = 0; i < page_count(eq); i++)
		eq->pages[i] = load_be64(&pages[i]);
	check_ownership(model, eq);
	if (takes(eq, PRM_EVENT_TYPE_CMD) && fw_queue_has_others(model))
		card_violation(model, "the EQ for command completions was created while another "
				      "command was outstanding");
	prm_set(create_eq_out, out, eq_number, eq->number);
	return PRM_CMD_STAT_OK;
}

static int destroy_eq(struct model *model, struct command *command)
{
	const struct prm_destroy_eq_in *in = command->in;
	uint32_t number = prm_get(destroy_eq_in, in, eq_number);
	const struct model_eq *eq = find_eq(model, number);
	uint32_t uar = eq ? eq->uar : 0;
	int status = pool_destroy(model, CARD_EQ, number);

	if (!status)
		card_release(model, CARD_UAR, uar);
	return status;
}

static int query_eq(struct model *model, struct command *command)
{
	const struct prm_query_eq_in *in = command->in;
	struct prm_query_eq_out *out = command->out;
	struct prm_eqc *context = prm_child(query_eq_out, out, eq_context_entry);
	const struct model_eq *eq = find_eq(model, prm_get(query_eq_in, in, eq_number));
	uint64_t room = (command->outlen - sizeof(*out)) / sizeof(be64);
	be64 *pages = prm_bytes(query_eq_out, out, pas);

	if (!eq)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no EQ %#x",
				   prm_get(query_eq_in, in, eq_number));
	*context = eq->context;
	prm_set(eqc, context, st, eq->armed ? EQ_ARMED : EQ_FIRED);
	if (shadowed(model, eq))
		prm_set(eqc, context, st, EQ_ALWAYS_ARMED);
	prm_set(eqc, context, consumer_counter, eq->consumer);
	prm_set(eqc, context, producer_counter, eq->producer);
	prm_set64(query_eq_out, out, event_bitmask, eq->mask[0]);
	for (uint64_t i = 0; i < min_u64(room, page_count(eq)); i++)
		store_be64(&pages[i], eq->pages[i]);
	return PRM_CMD_STAT_OK;
}

const struct firmware_command fw_eq_commands[] = {
	FW_COMMAND(CREATE_EQ, create_eq, FW_RUNNING),
	FW_COMMAND(DESTROY_EQ, destroy_eq, FW_RUNNING),
	FW_COMMAND(QUERY_EQ, query_eq, FW_RUNNING),
	{},
};
