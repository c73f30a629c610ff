/* SPDX-License-Identifier: MIT */
/* Posting receives, to a QP's own ring or to a shared one. The card reads the doorbell record. */
#include "prm/print.h"
#include "verbs/check.h"
#include "verbs/srq.h"
#include "verbs/wqe.h"

/* Unlike a send, a receive fails with EINVAL, and loses nothing if a segment is cut to 2 GiB. */
static never_inline int put_list(struct prm_wqe_data *data, uint32_t most,
				 const struct ibv_recv_wr *wr)
{
	int segments = 0;

	if (unlikely(wr->num_sge > (int)most))
		return refuse(EINVAL, "the request has %d segments, and the queue takes %u",
			      wr->num_sge, most);
	for (int i = 0; i < wr->num_sge; i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];

		if (likely(sge->length))
			wqe_put_data(&data[segments++], sge->lkey, sge->addr,
				     length_is_plain(sge->length) ? sge->length : 0);
	}
	return segments;
}

/* Fills an entry that has room for @most segments. */
static always_inline int put_receive(struct prm_wqe_data *data, uint32_t most,
				     const struct ibv_recv_wr *wr)
{
	const struct ibv_sge *sge = wr->sg_list;
	int segments = 1;

	if (likely(wr->num_sge == 1 && length_is_plain(sge->length)))
		wqe_put_data(data, sge->lkey, sge->addr, sge->length);
	else
		segments = put_list(data, most, wr);
	if (unlikely(segments < 0))
		return segments;

	/* The invalid key ends a list that is shorter than the entry. */
	if ((uint32_t)segments < most)
		wqe_put_data(&data[segments], PRM_INVALID_LKEY, 0, 0);
	return 0;
}

static cold_path int refuse_receive(const struct qp *qp)
{
	if (!qp->rq.entries)
		return refuse(ENOMEM, "QP %#x has no receive queue of its own", qp->ibv.qp_num);
	if (!qp->rq.limit)
		return refuse(EINVAL, "QP %#x is in RESET", qp->ibv.qp_num);
	return refuse(ENOMEM, "the receive queue of QP %#x already holds %u requests",
		      qp->ibv.qp_num, qp->rq.entries);
}

static always_inline void publish(struct prm_qp_record *record, uint32_t posted)
{
	dma_publish(prm_bytes(qp_record, record, recv_counter),
		    prm_bits(qp_record, recv_counter, posted));
}

static always_inline int post_recv(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad,
				   bool assisted)
{
	struct recv_queue *rq = &qp->rq;
	int error = 0;
	uint32_t head;

	queue_lock(&rq->lock);
	for (head = rq->head; wr; wr = wr->next, head++) {
		struct prm_wqe_data *data = rq_entry(rq, head);

		if (unlikely(head - __atomic_load_n(&rq->tail, __ATOMIC_ACQUIRE) >= rq->limit))
			error = refuse_receive(qp);
		else
			error = put_receive(data, rq->max_sge, wr);
		if (unlikely(error)) {
			*bad = wr;
			break;
		}
		rq->wr_ids[head & (rq->entries - 1)] = wr->wr_id;
		if (assisted && unlikely(qp->object.context->checker))
			check_receive(qp, head);
		if (assisted && log_tracing())
			prm_trace_recv(qp->ibv.context->device->name, qp->number, data,
				       rq->max_sge);
	}
	rq->head = head;
	publish(qp->record, head);
	queue_unlock(&rq->lock);
	return -error;
}

int post_recv_plain(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_recv(to_qp(qp), wr, bad, false);
}

int post_recv_assisted(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_recv(to_qp(qp), wr, bad, true);
}

static always_inline struct prm_wqe_data *srq_data(const struct srq *srq, uint32_t index)
{
	return (struct prm_wqe_data *)(srq_entry(srq, index) + 1);
}

/* Counts the entry at the head as posted. */
static always_inline void srq_advance(struct srq *srq, uint64_t wr_id)
{
	srq->wr_ids[srq->head] = wr_id;
	srq->head = prm_get(wqe_srq_next, srq_entry(srq, srq->head), next_wqe_index) &
		    (srq->entries - 1);
	srq->posted++;
}

static always_inline int post_srq_recv(struct srq *srq, struct ibv_recv_wr *wr,
				       struct ibv_recv_wr **bad, bool assisted)
{
	int error = 0;

	queue_lock(&srq->lock);
	for (; wr; wr = wr->next) {
		struct prm_wqe_data *data = srq_data(srq, srq->head);

		if (unlikely(srq->head == srq->tail))
			error = refuse(ENOMEM, "the SRQ already holds %u requests",
				       srq->entries - 1);
		else
			error = put_receive(data, srq->max_sge, wr);
		if (unlikely(error)) {
			*bad = wr;
			break;
		}
		if (assisted && unlikely(srq->object.context->checker))
			check_srq_receive(srq, srq->head);
		srq_advance(srq, wr->wr_id);
		if (assisted && log_tracing())
			prm_trace_recv(srq->ibv.context->device->name, srq->number, data,
				       srq->max_sge);
	}
	publish(srq->record, srq->posted);
	queue_unlock(&srq->lock);
	return -error;
}

int post_srq_recv_plain(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_srq_recv(to_srq(srq), wr, bad, false);
}

int post_srq_recv_assisted(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_srq_recv(to_srq(srq), wr, bad, true);
}

/* The entry goes to the end of the list, so it is the last to be written over. */
static void free_entry(struct srq *srq, uint32_t index)
{
	struct prm_wqe_srq_next *tail = srq_entry(srq, srq->tail);

	prm_put(wqe_srq_next, tail, next_wqe_index, prm_bits(wqe_srq_next, next_wqe_index, index));
	srq->tail = index;
}

uint64_t srq_complete(struct srq *srq, uint32_t index)
{
	uint64_t wr_id;

	index &= srq->entries - 1;
	queue_lock(&srq->lock);
	wr_id = srq->wr_ids[index];
	free_entry(srq, index);
	queue_unlock(&srq->lock);
	return wr_id;
}

void srq_repost(struct srq *srq, uint32_t index)
{
	index &= srq->entries - 1;
	queue_lock(&srq->lock);
	free_entry(srq, index);
	memmove(srq_data(srq, srq->head), srq_data(srq, index),
		srq->max_sge * sizeof(struct prm_wqe_data));
	srq_advance(srq, srq->wr_ids[index]);
	publish(srq->record, srq->posted);
	queue_unlock(&srq->lock);
}
