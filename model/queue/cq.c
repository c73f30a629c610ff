/* SPDX-License-Identifier: MIT */
/* Completion queues: their entries, their events and their commands. */
#include "model/queue/cq.h"

#include "model/check/hooks.h"
#include "util/heap.h"
#include "util/log.h"

#define LOG_CQE_SIZE 6
#define INDEX_MASK prm_max(cq_record, consumer_index)
#define SEQUENCE_MASK prm_max(cq_record, arm_sn)

/* cqc.status */
#define STATUS_OVERFLOW 0x9
#define STATUS_WRITE_FAILED 0xa

static cold_path bool enter_error(struct model_cq *cq, unsigned int syndrome)
{
	bool overrun = syndrome == PRM_CQ_ERROR_SYNDROME_CQ_OVERRUN;
	struct prm_eqe eqe = { 0 };
	struct prm_eqe_cq_err *data = prm_bytes(eqe, &eqe, data);

	if (overrun)
		mmu_explain(&cq->engine->mmu, "all %u entries were unpolled", 1U << cq->log_size);
	log_trace("model: CQ %#x fails: %s", cq->number, cq->engine->mmu.why);
	if (overrun && cq->engine->check)
		check_cq_overran(cq);
	cq->broken = true;
	prm_set(cqc, &cq->context, status, overrun ? STATUS_OVERFLOW : STATUS_WRITE_FAILED);
	prm_set(eqe, &eqe, type, PRM_EVENT_TYPE_CQ_ERROR);
	prm_set(eqe_cq_err, data, cqn, cq->number);
	prm_set(eqe_cq_err, data, syndrome, syndrome);
	card_post_event(cq->engine->model, &eqe);
	return false;
}

static uint32_t unpolled(const struct model_cq *cq)
{
	return (cq->produced - cq->consumed) & INDEX_MASK;
}

static bool read_consumed(struct model_cq *cq)
{
	return mmu_buffer_observe(&cq->engine->mmu, &cq->record,
				  prm_offset(cq_record, consumer_index), &cq->consumed);
}

static always_inline bool make_room(struct model_cq *cq)
{
	if (likely(!(unpolled(cq) >> cq->log_size)) || prm_get(cqc, &cq->context, oi))
		return true;
	if (!read_consumed(cq))
		return enter_error(cq, PRM_CQ_ERROR_SYNDROME_CQ_ACCESS_VIOLATION_ERROR);
	return !(unpolled(cq) >> cq->log_size) || enter_error(cq, PRM_CQ_ERROR_SYNDROME_CQ_OVERRUN);
}

/* The last word holds the ownership bit, and goes last. */
static always_inline bool write_entry(struct model_cq *cq, struct prm_cqe *cqe, const void *data,
				      uint32_t length)
{
	static const uint8_t padding[CQE_LARGE_DATA];
	struct mmu *mmu = &cq->engine->mmu;
	uint64_t slot = cq->produced & ((1U << cq->log_size) - 1);
	uint64_t at = ((slot + 1) << cq->log_stride) - sizeof(*cqe);
	uint32_t last = load_be32(prm_bytes(cqe, cqe, owner)) |
			prm_bits(cqe, owner, cq->produced >> cq->log_size);

	if (unlikely(prm_get(cqc, &cq->context, cqe_sz) == PRM_CQE_STRIDE_128_PAD) &&
	    !mmu_buffer_write(mmu, &cq->ring, at - CQE_LARGE_DATA, padding, sizeof(padding)))
		return false;
	if (length > CQE_SMALL_DATA) {
		last |= prm_bits(cqe, format, PRM_INLINE_DATA64_SEG);
		if (!mmu_buffer_write(mmu, &cq->ring, at - CQE_LARGE_DATA, data, length))
			return false;
	} else if (length) {
		last |= prm_bits(cqe, format, PRM_INLINE_DATA32_SEG);
		guard_copy(prm_bytes(cqe, cqe, scattered_data), data, length);
	}
	return mmu_buffer_write(mmu, &cq->ring, at, cqe, prm_offset(cqe, owner)) &&
	       mmu_buffer_publish(mmu, &cq->ring, at + prm_offset(cqe, owner), last);
}

static always_inline bool produce(struct model_cq *cq, struct prm_cqe *cqe, const void *data,
				  uint32_t length)
{
	if (unlikely(cq->broken || !make_room(cq)))
		return false;
	if (unlikely(!write_entry(cq, cqe, data, length)))
		return enter_error(cq, PRM_CQ_ERROR_SYNDROME_CQ_ACCESS_VIOLATION_ERROR);
	cq->produced++;
	cq->engine->model->counters.cqes++;
	return true;
}

void model_cq_raise_event(struct model_cq *cq)
{
	cq->arming = CQ_UNARMED;
	cq->notified = cq->produced;
	cq->fired_sequence = (cq->fired_sequence + 1) & SEQUENCE_MASK;
	cq->held_back = 0;
	timer_stop(&cq->moderation);
	card_post_completion(cq->engine->model, prm_get(cqc, &cq->context, c_eqn_or_apu_element),
			     cq->number);
}

uint32_t model_cq_unpolled(struct model_cq *cq)
{
	return read_consumed(cq) ? unpolled(cq) : 0;
}

static void end_moderation(struct engine *engine, struct timer *timer)
{
	model_cq_raise_event(container_of(timer, struct model_cq, moderation));
}

/* Raises the event that @entries have earned, at once or when moderation lets it. */
static void notify(struct model_cq *cq, uint32_t entries)
{
	uint64_t period = prm_get(cqc, &cq->context, cq_period) * NS_PER_US;

	cq->held_back += entries;
	if (!period || cq->held_back >= prm_get(cqc, &cq->context, cq_max_count))
		model_cq_raise_event(cq);
	else if (!timer_running(&cq->moderation))
		timer_start(&cq->engine->timers, &cq->moderation, cq->engine->model->now + period);
}

bool model_cq_post(struct model_cq *cq, struct prm_cqe *cqe, const void *data, uint32_t length)
{
	bool failed = prm_get(cqe, cqe, opcode) >= PRM_CQE_REQ_ERR;
	bool solicited = failed || prm_get(cqe, cqe, solicited);

	if (!failed)
		prm_set64(cqe, cqe, timestamp, cq->engine->model->now);
	if (!produce(cq, cqe, data, length))
		return false;
	if (solicited)
		cq->after_solicited = cq->produced;
	if (cq->arming == CQ_ARMED || (cq->arming == CQ_ARMED_SOLICITED && solicited))
		notify(cq, 1);
	return true;
}

/* Unpolled entries count even if they came before the request, but not for a second event. */
static bool arm(struct model_cq *cq, uint32_t word)
{
	uint8_t arming = prm_from(cq_record, word, arm_solicited) ? CQ_ARMED_SOLICITED : CQ_ARMED;
	uint32_t waiting = (cq->produced - prm_from(cq_record, word, arm_index)) & INDEX_MASK;

	waiting = (uint32_t)min_u64(waiting, cq->produced - cq->notified);
	if (arming <= cq->arming)
		return false;
	cq->arming = arming;
	cq->fired_sequence = (prm_from(cq_record, word, arm_sn) - 1) & SEQUENCE_MASK;
	if (waiting && (arming == CQ_ARMED || cq->produced - cq->after_solicited < waiting) &&
	    !(unlikely(cq->engine->check) && check_withholds_event(cq)))
		notify(cq, waiting);
	return true;
}

static bool read_arm_record(struct model_cq *cq, uint32_t *word)
{
	return mmu_buffer_observe(&cq->engine->mmu, &cq->record, prm_offset(cq_record, arm_sn),
				  word);
}

void engine_arm(struct model *model, uint32_t uar, const struct prm_cq_doorbell *doorbell)
{
	uint32_t number = prm_get(cq_doorbell, doorbell, cqn);
	uint32_t sequence = prm_get(cq_doorbell, doorbell, arm_sn), record;
	struct model_cq *cq = cq_find(model->engine, number);

	if (card_traces(model))
		log_line("model: doorbell ARM cqn=%#x request=%#x", number, load_be32(doorbell));
	if (!cq) {
		card_violation(model, "a doorbell arms CQ %#x, which does not exist", number);
	} else if (uar != prm_get(cqc, &cq->context, uar_page)) {
		card_violation(model, "CQ %#x is armed on UAR %#x, but belongs to UAR %#x", number,
			       uar, prm_get(cqc, &cq->context, uar_page));
	} else if (sequence == cq->fired_sequence || !read_arm_record(cq, &record)) {
		/* Its event is on the way, and software has yet to count it. */
	} else if (prm_from(cq_record, record, arm_sn) != sequence) {
		card_violation(model, "CQ %#x is armed with sequence %u before its record says so",
			       number, sequence);
	} else if (unlikely(model->engine->check)) {
		check_before_arming(cq);
		arm(cq, load_be32(doorbell));
		check_after_arming(cq);
	} else {
		arm(cq, load_be32(doorbell));
	}
}

bool model_cq_scan(struct model_cq *cq)
{
	uint32_t record;

	return cq->arming != CQ_ARMED && !cq->broken && read_arm_record(cq, &record) &&
	       prm_from(cq_record, record, arm_sn) == ((cq->fired_sequence + 1U) & SEQUENCE_MASK) &&
	       arm(cq, record);
}

int model_cq_hold(struct engine *engine, uint32_t number, struct model_cq **cq)
{
	*cq = cq_find(engine, number);
	if (!*cq)
		return card_refuse(engine->model, PRM_CMD_STAT_BAD_RES_ERR, "there is no CQ %#x",
				   number);
	(*cq)->users++;
	return PRM_CMD_STAT_OK;
}

void model_cq_release(struct model_cq *cq)
{
	if (cq)
		cq->users--;
}

/* CREATE_CQ and MODIFY_CQ place the context and the pages alike. */
static int open_ring(struct model *model, struct mmu_buffer *ring, const struct command *command)
{
	const struct prm_create_cq_in *in = command->in;
	const struct prm_cqc *context = prm_child(create_cq_in, in, cq_context);
	unsigned int log_size = prm_get(cqc, context, log_cq_size);
	unsigned int stride = prm_get(cqc, context, cqe_sz);
	struct mmu_buffer_place place = { .in_umem = prm_get(create_cq_in, in, cq_umem_valid),
					  .umem = prm_get(create_cq_in, in, cq_umem_id),
					  .umem_offset =
						  prm_get64(create_cq_in, in, cq_umem_offset),
					  .list = prm_bytes(create_cq_in, in, pas),
					  .log_page_size = prm_get(cqc, context, log_page_size),
					  .page_offset = prm_get(cqc, context, page_offset) };

	if (log_size > LOG_MAX_CQ_SIZE || stride > PRM_CQE_STRIDE_128_PAD)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "a CQ has at most 2^%u entries of 64 or 128 bytes",
				   LOG_MAX_CQ_SIZE);
	return mmu_buffer_open_ring(model, ring, command, &place,
				    UINT64_C(1) << (log_size + LOG_CQE_SIZE + !!stride));
}

static void take_geometry(struct model_cq *cq, const struct prm_cqc *context)
{
	cq->log_size = prm_get(cqc, context, log_cq_size);
	cq->log_stride = LOG_CQE_SIZE + !!prm_get(cqc, context, cqe_sz);
	prm_set(cqc, &cq->context, log_cq_size, cq->log_size);
	prm_set(cqc, &cq->context, cqe_sz, prm_get(cqc, context, cqe_sz));
	prm_set(cqc, &cq->context, log_page_size, prm_get(cqc, context, log_page_size));
	prm_set(cqc, &cq->context, page_offset, prm_get(cqc, context, page_offset));
}

static int build(struct model *model, struct model_cq *cq, const struct command *command)
{
	const struct prm_cqc *context = &cq->context;
	int status;

	if (prm_get(cqc, context, cc))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "this card collapses no CQs");
	status = open_ring(model, &cq->ring, command);
	if (status)
		return status;
	status = mmu_buffer_open_record(model, &cq->record, prm_get(cqc, context, dbr_umem_valid),
					prm_get(cqc, context, dbr_umem_id),
					prm_get64(cqc, context, dbr_addr));
	if (status)
		return status;
	status = doorbell_page_join(cq->engine, prm_get(cqc, context, uar_page), ENGINE_CQ,
				    &cq->on_page);
	if (status)
		return status;
	if (!registry_add(&cq->engine->cqs, cq, &cq->number))
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR, "all %u CQs are in use",
				   cq->engine->cqs.count);
	return PRM_CMD_STAT_OK;
}

static void dismantle(struct model *model, struct model_cq *cq)
{
	timer_cancel(&cq->engine->timers, &cq->moderation);
	doorbell_page_leave(cq->engine, prm_get(cqc, &cq->context, uar_page), &cq->on_page);
	mmu_buffer_close(model, &cq->record);
	mmu_buffer_close(model, &cq->ring);
	card_release(model, CARD_EQ, prm_get(cqc, &cq->context, c_eqn_or_apu_element));
	heap_free(cq);
}

void model_cq_forget(void *object)
{
	struct model_cq *cq = object;

	mmu_buffer_forget(&cq->ring);
	heap_free(cq);
}

int handle_create_cq(struct model *model, struct command *command)
{
	const struct prm_create_cq_in *in = command->in;
	struct prm_create_cq_out *out = command->out;
	const struct prm_cqc *context = prm_child(create_cq_in, in, cq_context);
	uint32_t eqn = prm_get(cqc, context, c_eqn_or_apu_element);
	struct model_cq *cq = heap_alloc(sizeof(*cq));
	int status;

	if (!cq)
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR, "no memory for a CQ");
	if (!card_hold(model, CARD_EQ, eqn)) {
		heap_free(cq);
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no EQ %#x", eqn);
	}
	cq->engine = model->engine;
	cq->context = *context;
	cq->fired_sequence = SEQUENCE_MASK;
	take_geometry(cq, context);
	timer_init(&cq->moderation, end_moderation);
	list_init(&cq->on_page);

	status = build(model, cq, command);
	if (status) {
		dismantle(model, cq);
		return status;
	}
	card_account(model, sizeof(*context));
	if (model->engine->check)
		check_cq_created(cq);
	prm_set(create_cq_out, out, cqn, cq->number);
	return PRM_CMD_STAT_OK;
}

/* Each command on a CQ has its number in the same place. */
static struct model_cq *named_cq(struct model *model, const struct command *command)
{
	const struct prm_destroy_cq_in *in = command->in;
	uint32_t number = prm_get(destroy_cq_in, in, cqn);
	struct model_cq *cq = cq_find(model->engine, number);

	if (!cq)
		card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no CQ %#x", number);
	return cq;
}

int handle_destroy_cq(struct model *model, struct command *command)
{
	struct model_cq *cq = named_cq(model, command);

	if (!cq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (cq->users)
		return card_refuse(model, PRM_CMD_STAT_RES_BUSY, "%u queues still use CQ %#x",
				   cq->users, cq->number);
	if (model->engine->check)
		check_cq_destroyed(cq);
	registry_remove(&model->engine->cqs, cq->number);
	card_account(model, -(int64_t)sizeof(cq->context));
	dismantle(model, cq);
	return PRM_CMD_STAT_OK;
}

int handle_query_cq(struct model *model, struct command *command)
{
	struct prm_query_cq_out *out = command->out;
	struct prm_cqc *context = prm_child(query_cq_out, out, cq_context);
	struct model_cq *cq = named_cq(model, command);

	if (!cq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	read_consumed(cq);
	*context = cq->context;
	prm_set(cqc, context, producer_counter, cq->produced);
	prm_set(cqc, context, consumer_counter, cq->consumed);
	return PRM_CMD_STAT_OK;
}

/* A last entry in the old ring tells software to move the unpolled ones, each one slot on. */
static int resize(struct model *model, struct model_cq *cq, const struct command *command)
{
	const struct prm_modify_cq_in *in = command->in;
	const struct prm_cqc *context = prm_child(modify_cq_in, in, cq_context);
	unsigned int log_size = prm_get(cqc, context, log_cq_size);
	struct prm_cqe cqe = { 0 };
	struct mmu_buffer ring;
	int status;

	if (cq->broken || !read_consumed(cq))
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_STATE_ERR, "CQ %#x has failed",
				   cq->number);
	if (unpolled(cq) >> min_u64(log_size, cq->log_size))
		return card_refuse(model, PRM_CMD_STAT_BAD_SIZE_OUTS_CQES_ERR,
				   "CQ %#x has %u unpolled entries, and no room to move them",
				   cq->number, unpolled(cq));
	status = open_ring(model, &ring, command);
	if (status)
		return status;

	prm_set(cqe, &cqe, opcode, PRM_CQE_RESIZE_CQ);
	produce(cq, &cqe, NULL, 0);
	mmu_buffer_close(model, &cq->ring);
	cq->ring = ring;
	take_geometry(cq, context);
	return PRM_CMD_STAT_OK;
}

int handle_modify_cq(struct model *model, struct command *command)
{
	const struct prm_modify_cq_in *in = command->in;
	const struct prm_cqc *context = prm_child(modify_cq_in, in, cq_context);
	uint32_t fields = prm_get(modify_cq_in, in, modify_field_select_resize_field_select);
	struct model_cq *cq = named_cq(model, command);

	if (!cq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (command->op_mod == PRM_CQ_OPMOD_RESIZE &&
	    fields == (PRM_MODIFY_CQ_MASK_LOG_SIZE | PRM_MODIFY_CQ_MASK_PG_OFFSET |
		       PRM_MODIFY_CQ_MASK_PG_SIZE))
		return resize(model, cq, command);
	if (command->op_mod != PRM_CQ_OPMOD_MODIFY ||
	    (fields & ~(PRM_CQ_MODIFY_PERIOD | PRM_CQ_MODIFY_COUNT)))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "op_mod %u cannot change fields %#x of a CQ", command->op_mod,
				   fields);
	if (fields & PRM_CQ_MODIFY_PERIOD)
		prm_set(cqc, &cq->context, cq_period, prm_get(cqc, context, cq_period));
	if (fields & PRM_CQ_MODIFY_COUNT)
		prm_set(cqc, &cq->context, cq_max_count, prm_get(cqc, context, cq_max_count));
	return PRM_CMD_STAT_OK;
}
