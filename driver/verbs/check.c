/* SPDX-License-Identifier: MIT */
/* Keeps a record of each request beside the queues, and reports the mistakes that those show. */
#include "verbs/check.h"

#include "check/finding.h"
#include "check/stack.h"
#include "util/guard.h"
#include "util/heap.h"
#include "verbs/check_memory.h"
#include "verbs/raw.h"
#include "verbs/wqe.h"

struct checked_cq {
	uint32_t stack; /* of its creation */
	uint32_t signaled; /* sends that are posted, and not yet polled */
	bool may_overrun;
};

struct record {
	struct busy_buffer *buffers;
	struct checked_cq *cq; /* which counts it as signaled, if any does */
	uint32_t stack;
	bool had_regions; /* each of its keys was that of a region, at the post */
};

/* One for each block of a send queue, or entry of a receive queue. */
struct records {
	uint32_t count;
	uint64_t fences; /* how many of its requests have had one */
	struct record at[];
};

/* If memory is short, a request goes unchecked. */
struct checker {
	pthread_mutex_t lock; /* guards the rest */
	struct memory_view memory;
	struct table cqs; /* struct checked_cq, by number */
	struct table sends, receives, srqs; /* struct records, by number */
};

/* The data segments of a request. In a send queue they may run over the end of the ring. */
struct segments {
	const struct prm_wqe_data *base;
	uint32_t first, count, mask;
};

static const struct queue_place nowhere = { .qpn = NO_QUEUE };

static const struct prm_wqe_data *segment_at(struct segments list, uint32_t i)
{
	return list.base + ((list.first + i) & list.mask);
}

static struct segments segments_of_send(const struct send_queue *sq, uint16_t block)
{
	const struct prm_wqe_ctrl *wqe = sq_entry(sq, block);
	const uint32_t headers = prm_wqe_parts_of(sq->address_size, wqe).data / PRM_SEND_WQE_DS;
	struct segments list = { (const void *)sq->ring, block * SEGMENTS_PER_BLOCK + headers, 0,
				 (sq->block_mask + 1) * SEGMENTS_PER_BLOCK - 1 };
	const uint32_t size = prm_get(wqe_ctrl, wqe, ds);

	if (size > headers && prm_get(wqe_ctrl, wqe, opcode) != PRM_OPCODE_UMR &&
	    !prm_get(wqe_inline, (const struct prm_wqe_inline *)segment_at(list, 0), is_inline))
		list.count = size - headers;
	return list;
}

static struct segments segments_of_receive(const void *data, uint32_t most)
{
	struct segments list = { data, 0, 0, UINT32_MAX };

	while (list.count < most &&
	       prm_get(wqe_data, segment_at(list, list.count), lkey) != PRM_INVALID_LKEY)
		list.count++;
	return list;
}

static struct checker *lock_checker(const struct ibv_context *context)
{
	struct checker *checker = to_context(context)->checker;

	pthread_mutex_lock(&checker->lock);
	return checker;
}

static void unlock_checker(struct checker *const *checker)
{
	pthread_mutex_unlock(&(*checker)->lock);
}

/* Declares "checker", and holds its lock until the block ends. */
#define hold_checker(context)                                                    \
	struct checker *const checker __attribute__((cleanup(unlock_checker))) = \
		lock_checker(context)

int check_open(struct context *context)
{
	int error;

	if (!checking())
		return 0;
	error = findings_start() ?: guard_install();
	if (error)
		return error;
	context->checker = heap_alloc(sizeof(*context->checker));
	if (!context->checker)
		return out_of_memory();
	pthread_mutex_init(&context->checker->lock, NULL);
	view_init(&context->checker->memory);
	return 0;
}

void check_close(struct context *context)
{
	struct checker *checker = context->checker;

	if (!checker)
		return;
	view_release(&checker->memory);
	table_release(&checker->cqs);
	table_release(&checker->sends);
	table_release(&checker->receives);
	table_release(&checker->srqs);
	pthread_mutex_destroy(&checker->lock);
	heap_free(checker);
}

void check_region_added(const struct mr *mr)
{
	const struct mr_backing *backing = &mr->backing;
	hold_checker(mr->ibv.context);

	if (backing->kind == MR_PINNED || backing->kind == MR_ON_DEMAND)
		view_add_region(&checker->memory, backing->key, backing->span.start,
				backing->span.memory, backing->span.length);
}

void check_region_removed(struct context *context, uint32_t key)
{
	hold_checker(&context->verbs.context);

	view_remove_region(&checker->memory, key);
}

void check_cq_added(const struct cq *cq, bool may_overrun)
{
	const uint32_t stack = stack_capture();
	struct checked_cq *checked = heap_alloc(sizeof(*checked));
	hold_checker(cq->ibv.context);

	if (checked)
		*checked = (struct checked_cq){ .stack = stack, .may_overrun = may_overrun };
	if (!checked || table_insert(&checker->cqs, cq->ibv.handle, checked))
		heap_free(checked);
}

void check_cq_removed(const struct cq *cq)
{
	hold_checker(cq->ibv.context);
	struct checked_cq *checked = table_get(&checker->cqs, cq->ibv.handle);

	if (checked)
		table_remove(&checker->cqs, cq->ibv.handle);
	heap_free(checked);
}

void check_cq_failed(const struct cq *cq, unsigned int syndrome)
{
	hold_checker(cq->ibv.context);
	const struct checked_cq *checked = table_get(&checker->cqs, cq->ibv.handle);

	if (checked && syndrome == PRM_CQ_ERROR_SYNDROME_CQ_OVERRUN)
		finding_report(FINDING_CQ_OVERRUN, checked->stack,
			       "CQ %#x overran, with all its %u entries unpolled", cq->ibv.handle,
			       cq->ibv.cqe + 1);
}

static void close_record(struct checker *checker, struct record *record)
{
	view_return(&checker->memory, &record->buffers);
	if (record->cq)
		record->cq->signaled--;
	*record = (struct record){ 0 };
}

/* Makes a queue's records when it is first used. */
static struct records *records_of(struct table *table, uint32_t number, uint32_t count)
{
	struct records *records = table_get(table, number);

	if (records)
		return records;
	records = heap_alloc(sizeof(*records) + count * sizeof(records->at[0]));
	if (!records || table_insert(table, number, records)) {
		heap_free(records);
		return NULL;
	}
	records->count = count;
	return records;
}

static struct record *record_at(struct records *records, uint32_t index)
{
	return &records->at[index & (records->count - 1)];
}

static void drop_records(struct checker *checker, struct table *table, uint32_t number)
{
	struct records *records = table_get(table, number);

	if (!records)
		return;
	for (uint32_t i = 0; i < records->count; i++)
		close_record(checker, &records->at[i]);
	table_remove(table, number);
	heap_free(records);
}

static void open_record(struct checker *checker, struct record *record, uint32_t stack,
			enum buffer_use use, struct segments list, struct queue_place from)
{
	close_record(checker, record);
	record->stack = stack;
	record->had_regions = true;
	for (uint32_t i = 0; i < list.count; i++) {
		const struct prm_wqe_data *data = segment_at(list, i);
		struct range place;

		if (view_locate(&checker->memory, data, &place))
			view_lend(&checker->memory, use, &place, prm_get(wqe_data, data, lkey),
				  from, &record->buffers);
		else
			record->had_regions = false;
	}
}

static void report_unfinished_read(const struct qp *qp, uint32_t reader, uint32_t stack)
{
	finding_report(FINDING_UNFINISHED_READ, stack,
		       "a request on QP %#x takes its data from a buffer that a read or an "
		       "atomic on QP %#x has yet to fill",
		       qp->ibv.qp_num, reader);
}

static void check_source(struct checker *checker, const struct qp *qp, const struct range *place,
			 uint32_t stack)
{
	const struct busy_buffer *result = view_find_missing_result(&checker->memory, place);

	if (result)
		report_unfinished_read(qp, result->from.qpn, stack);
}

/* The card may finish all of them before the program next runs, so no luck is involved. */
static void count_signaled(struct checker *checker, const struct cq *cq, struct record *record)
{
	record->cq = table_get(&checker->cqs, cq->ibv.handle);
	if (record->cq && ++record->cq->signaled > cq->ibv.cqe + 1U && !record->cq->may_overrun)
		finding_report(FINDING_CQ_TOO_SMALL, record->stack,
			       "CQ %#x has %u entries, and %u signaled requests are not yet polled",
			       cq->ibv.handle, cq->ibv.cqe + 1, record->cq->signaled);
}

static bool is_signaled(const struct prm_wqe_ctrl *wqe)
{
	return prm_get(wqe_ctrl, wqe, fm_ce_se) & PRM_WQE_CTRL_CQ_UPDATE;
}

static bool is_fetch(const struct prm_wqe_ctrl *wqe)
{
	const unsigned int opcode = prm_get(wqe_ctrl, wqe, opcode);

	return opcode == PRM_OPCODE_RDMA_READ || prm_wqe_parts(0, opcode).atomic;
}

static void check_send(struct checker *checker, const struct qp *qp, struct records *records,
		       uint16_t block, uint32_t stack)
{
	const struct prm_wqe_ctrl *wqe = sq_entry(&qp->sq, block);
	const bool fetches = is_fetch(wqe);
	const struct segments list = segments_of_send(&qp->sq, block);
	struct queue_place from = { .qpn = qp->ibv.qp_num, .fences_now = &records->fences };
	struct range place;

	records->fences += prm_get(wqe_ctrl, wqe, fm_ce_se) >= PRM_FENCE_MODE_FENCE;
	from.fences = records->fences;
	for (uint32_t i = 0; !fetches && i < list.count; i++)
		if (view_locate(&checker->memory, segment_at(list, i), &place))
			check_source(checker, qp, &place, stack);
	open_record(checker, record_at(records, block), stack,
		    fetches ? BUFFER_RESULT : BUFFER_SOURCE, list, from);
	if (is_signaled(wqe))
		count_signaled(checker, to_cq(qp->ibv.send_cq), record_at(records, block));
}

static uint16_t next_block(const struct send_queue *sq, uint16_t block)
{
	return sq->slots[block & sq->block_mask].end.block;
}

static uint16_t oldest_block(const struct send_queue *sq)
{
	return (union send_mark){ .word = __atomic_load_n(&sq->tail.word, __ATOMIC_ACQUIRE) }.block;
}

/* No completion is seen here if the program reads the CQ's ring itself. */
static bool is_followed(const struct qp *qp, const struct ibv_cq *cq)
{
	return !qp->raw && !to_cq(cq)->direct;
}

void check_sends(const struct qp *qp)
{
	const struct send_queue *sq = &qp->sq;
	const uint32_t stack = stack_capture();
	hold_checker(qp->ibv.context);
	struct records *records =
		is_followed(qp, qp->ibv.send_cq)
			? records_of(&checker->sends, qp->ibv.qp_num, sq->block_mask + 1)
			: NULL;

	for (uint16_t block = prm_get(qp_record, qp->record, send_counter);
	     records && block != (uint16_t)sq->block; block = next_block(sq, block))
		check_send(checker, qp, records, block, stack);
}

static struct range range_of(uint64_t address, uint64_t length)
{
	return (struct range){ .start = address, .end = address + length };
}

/* A read that goes to the card together with the inline request has no record yet. */
static void check_unposted_result(struct checker *checker, const struct qp *qp,
				  const struct prm_wqe_data *data, const struct range *source,
				  uint32_t stack)
{
	struct range result;

	if (view_locate(&checker->memory, data, &result) &&
	    max_u64(result.start, source->start) < min_u64(result.end, source->end))
		report_unfinished_read(qp, qp->ibv.qp_num, stack);
}

void check_inline_data(const struct qp *qp, const void *bytes, size_t length)
{
	if (!length || qp->raw || qp->object.context->adapter->inherited)
		return;

	const struct range place = range_of((uintptr_t)bytes, length);
	const struct send_queue *sq = &qp->sq;
	const uint32_t stack = stack_capture();
	hold_checker(qp->ibv.context);

	check_source(checker, qp, &place, stack);
	for (uint16_t block = prm_get(qp_record, qp->record, send_counter);
	     block != (uint16_t)sq->block && next_block(sq, block) != (uint16_t)sq->block;
	     block = next_block(sq, block)) {
		const struct segments list = segments_of_send(sq, block);

		for (uint32_t i = 0; is_fetch(sq_entry(sq, block)) && i < list.count; i++)
			check_unposted_result(checker, qp, segment_at(list, i), &place, stack);
	}
}

static bool asks_to_fetch(const struct ibv_send_wr *wr)
{
	return wr->opcode == IBV_WR_RDMA_READ || wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
	       wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* @earlier is the list's first read or atomic, or else @wr itself. */
static void check_inline_segment(const struct qp *qp, const struct ibv_send_wr *earlier,
				 const struct ibv_send_wr *wr, const struct ibv_sge *sge)
{
	const struct range place = range_of(sge->addr, sge->length);
	const uint32_t stack = stack_capture();
	hold_checker(qp->ibv.context);

	check_source(checker, qp, &place, stack);
	for (; earlier != wr; earlier = earlier->next) {
		for (int i = 0; asks_to_fetch(earlier) && i < earlier->num_sge; i++) {
			struct prm_wqe_data data = { 0 };

			prm_set(wqe_data, &data, byte_count, earlier->sg_list[i].length);
			prm_set(wqe_data, &data, lkey, earlier->sg_list[i].lkey);
			prm_set64(wqe_data, &data, addr, earlier->sg_list[i].addr);
			if (earlier->sg_list[i].length)
				check_unposted_result(checker, qp, &data, &place, stack);
		}
	}
}

void check_inline_requests(const struct qp *qp, const struct ibv_send_wr *wr)
{
	for (const struct ibv_send_wr *first_fetch = NULL; wr; wr = wr->next) {
		const bool sends =
			wr->opcode < IBV_WR_RDMA_READ || wr->opcode == IBV_WR_SEND_WITH_INV;

		if (!first_fetch && asks_to_fetch(wr))
			first_fetch = wr;
		for (int i = 0; wr->send_flags & IBV_SEND_INLINE && sends && i < wr->num_sge; i++)
			if (wr->sg_list[i].length)
				check_inline_segment(qp, first_fetch ?: wr, wr, &wr->sg_list[i]);
	}
}

void check_receive(const struct qp *qp, uint32_t index)
{
	const uint32_t stack = stack_capture();
	hold_checker(qp->ibv.context);
	struct records *records =
		is_followed(qp, qp->ibv.recv_cq)
			? records_of(&checker->receives, qp->ibv.qp_num, qp->rq.entries)
			: NULL;

	if (records)
		open_record(checker, record_at(records, index), stack, BUFFER_RECEIVE,
			    segments_of_receive(rq_entry(&qp->rq, index), qp->rq.max_sge), nowhere);
}

static struct segments segments_of_srq(const struct srq *srq, uint32_t index)
{
	return segments_of_receive(srq_entry(srq, index & (srq->entries - 1)) + 1, srq->max_sge);
}

void check_srq_receive(const struct srq *srq, uint32_t index)
{
	const uint32_t stack = stack_capture();
	hold_checker(srq->ibv.context);
	struct records *records = records_of(&checker->srqs, srq->ibv.handle, srq->entries);

	if (records)
		open_record(checker, record_at(records, index), stack, BUFFER_RECEIVE,
			    segments_of_srq(srq, index), nowhere);
}

static void finish(struct checker *checker, const struct prm_cqe *cqe, struct record *record,
		   struct segments list, const char *what)
{
	const bool denied = prm_get(cqe, cqe, opcode) >= PRM_CQE_REQ_ERR &&
			    prm_get(cqe, cqe, syndrome) == PRM_CQE_SYNDROME_LOCAL_PROT_ERR;
	struct range place;

	for (uint32_t i = 0; denied && record->had_regions && i < list.count; i++)
		if (!view_locate(&checker->memory, segment_at(list, i), &place))
			finding_report(FINDING_DEREGISTERED, record->stack,
				       "a region was deregistered under a %s on QP %#x, which then "
				       "failed",
				       what, prm_get(cqe, cqe, qpn));
	close_record(checker, record);
}

/* A completion also stands for the unsignaled requests before it. */
static void finish_sends(struct checker *checker, const struct qp *qp, const struct prm_cqe *cqe)
{
	struct records *records = table_get(&checker->sends, qp->ibv.qp_num);
	const uint16_t last = prm_get(cqe, cqe, wqe_counter);
	const struct segments none = { 0 };

	if (!records)
		return;
	for (uint16_t block = oldest_block(&qp->sq);
	     block != last && (uint16_t)(last - block) < records->count; block++)
		close_record(checker, record_at(records, block));
	finish(checker, cqe, record_at(records, last),
	       prm_get(cqe, cqe, opcode) == PRM_CQE_REQ ? none : segments_of_send(&qp->sq, last),
	       "request");
}

void check_completion(struct cq *cq, const struct prm_cqe *cqe)
{
	const uint32_t opcode = prm_get(cqe, cqe, opcode), index = prm_get(cqe, cqe, wqe_counter);
	const struct qp *qp = table_get(cq->qps, prm_get(cqe, cqe, qpn));
	hold_checker(cq->ibv.context);
	const struct srq *srq;
	struct records *records;

	if (opcode == PRM_CQE_REQ || opcode == PRM_CQE_REQ_ERR) {
		if (qp && !qp->raw)
			finish_sends(checker, qp, cqe);
		return;
	}
	if (raw_receiver(cq, cqe))
		return;
	srq = srq_of_xrc_completion(cq, cqe) ?: qp ? qp->srq : NULL;
	if (srq && (records = table_get(&checker->srqs, srq->ibv.handle)))
		finish(checker, cqe, record_at(records, index), segments_of_srq(srq, index),
		       "receive");
	else if (!srq && qp && (records = table_get(&checker->receives, qp->ibv.qp_num)))
		finish(checker, cqe, record_at(records, qp->rq.tail),
		       segments_of_receive(rq_entry(&qp->rq, qp->rq.tail), qp->rq.max_sge),
		       "receive");
}

void check_full_send_queue(const struct qp *qp)
{
	const struct send_queue *sq = &qp->sq;

	/* Another thread may have polled since. */
	if (!sq->max_wr || sq_outstanding(sq) < sq->max_wr)
		return;
	for (uint16_t block = oldest_block(sq); block != (uint16_t)sq->block;
	     block = next_block(sq, block))
		if (is_signaled(sq_entry(sq, block)))
			return;
	if (sq_outstanding(sq) >= sq->max_wr)
		finding_report(FINDING_UNSIGNALED, stack_capture(),
			       "the send queue of QP %#x is full for good: none of its %u requests "
			       "is signaled",
			       qp->ibv.qp_num, sq->max_wr);
}

void check_qp_emptied(const struct qp *qp)
{
	hold_checker(qp->ibv.context);

	if (qp->raw || qp->xrcd)
		return;
	drop_records(checker, &checker->sends, qp->ibv.qp_num);
	drop_records(checker, &checker->receives, qp->ibv.qp_num);
}

void check_srq_removed(const struct srq *srq)
{
	hold_checker(srq->ibv.context);

	drop_records(checker, &checker->srqs, srq->ibv.handle);
}
