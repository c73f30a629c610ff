/* SPDX-License-Identifier: MIT */
/* The rare changes to a CQ's ring: resizing, purging a QP, and flushing for a dead card. */
#include <string.h>

#include "hca/health.h"
#include "verbs/cq.h"
#include "verbs/raw.h"
#include "verbs/srq.h"

/* How many completions wait to be polled, up to the RESIZE_CQ entry if there is one. */
static uint32_t count_waiting(const struct cq *cq, bool *marked)
{
	uint32_t count = 0;

	for (*marked = false; count < cq->entries; count++) {
		uint32_t last_dword = cqe_observe(cq_entry(cq, cq->consumed + count));

		if (!cq_written(cq, cq->consumed + count, last_dword))
			break;
		if (prm_from(cqe, last_dword, opcode) == PRM_CQE_RESIZE_CQ) {
			*marked = true;
			break;
		}
	}
	return count;
}

/* Makes @from, with any payload ahead of it, the completion with @index in a ring of @entries. */
static void place(const struct cq *cq, const struct queue_memory *ring, uint32_t entries,
		  uint32_t index, const struct prm_cqe *from)
{
	struct prm_cqe *to = cq_entry_in(cq, ring, entries, index);

	memcpy((uint8_t *)(to + 1) - cq->stride, (const uint8_t *)(from + 1) - cq->stride,
	       cq->stride);
	prm_set(cqe, to, owner, (index & entries) != 0);
}

static int resize_in_card(struct cq *cq, uint32_t entries, const struct dma_buffer *ring)
{
	struct prm_modify_cq_in in = { 0 };
	struct prm_cqc *cqc = prm_child(modify_cq_in, &in, cq_context);

	hca_set_op_mod(&in, PRM_CQ_OPMOD_RESIZE);
	prm_set(modify_cq_in, &in, cqn, cq->number);
	prm_set(modify_cq_in, &in, modify_field_select_resize_field_select,
		PRM_MODIFY_CQ_MASK_LOG_SIZE | PRM_MODIFY_CQ_MASK_PG_OFFSET |
			PRM_MODIFY_CQ_MASK_PG_SIZE);
	prm_set(cqc, cqc, cqe_sz, cq_entry_format(cq));
	prm_set(cqc, cqc, log_cq_size, log2_up(entries));
	prm_set(cqc, cqc, log_page_size, hca_ring_log_page_size(ring));
	return hca_exec_ring(cq->object.context->hca, PRM_CMD_OP_MODIFY_CQ, &in, sizeof(in), ring,
			     NULL, 0);
}

/*
 * The card ends the old ring with a RESIZE_CQ entry, and goes on in the new one at the next index.
 * Unpolled completions move up by one, into that entry's place, as in libmlx5's
 * mlx5_cq_resize_copy_cqes(). Leaves in @spare the ring that is not in use.
 */
static int resize_locked(struct cq *cq, uint32_t least, struct queue_memory *spare)
{
	struct hca *hca = cq->object.context->hca;
	uint32_t entries = 1U << log2_up(least + 1);
	struct queue_memory old = cq->ring_memory;
	bool marked;
	uint32_t waiting = count_waiting(cq, &marked);
	int error;

	if (cq->direct && cq_released(cq) != (cq->consumed & prm_max(cq_record, consumer_index)))
		return refuse(EBUSY, "the program polls the CQ's ring itself");
	if (waiting > least)
		return refuse(EINVAL, "the CQ holds %u completions, more than %u", waiting, least);
	if (entries == cq->entries)
		return 0;
	error = cq_ring_alloc(cq, entries, cq->consumed + 1, spare);
	if (!error)
		error = resize_in_card(cq, entries, &spare->dma);
	if (!error)
		waiting = count_waiting(cq, &marked);
	if (error == -ETIMEDOUT || (!error && (!marked || waiting > entries))) {
		/* There is no telling which ring the card writes to, and one must be freed. */
		health_fail(hca, "the resize of CQ %#x did not finish", cq->number);
		return health_refuse(hca);
	}
	if (error)
		return error;

	for (uint32_t i = 0; i < waiting; i++)
		place(cq, spare, entries, cq->consumed + i + 1, cq_entry(cq, cq->consumed + i));
	cq->ring_memory = *spare;
	*spare = old;
	cq->first = (uint8_t *)cq_entry_in(cq, &cq->ring_memory, entries, 0);
	cq->entries = entries;
	cq->index_mask = entries - 1;
	cq->ibv.cqe = (int)entries - 1;
	cq->consumed++;
	cq_release_entries(cq);
	return 0;
}

int cq_resize(struct cq *cq, int entries)
{
	struct context *context = cq->object.context;
	struct queue_memory spare = { 0 };
	int error;

	if (!hca_cap(context->hca, cq_resize))
		return refuse(EOPNOTSUPP, "the card cannot resize a CQ");
	if (entries < 1 || (uint32_t)entries > cq_max_entries(context->hca))
		return refuse(EINVAL, "a CQ has from 1 to %u entries, not %d",
			      cq_max_entries(context->hca), entries);
	queue_lock(&cq->lock);
	error = resize_locked(cq, entries, &spare);
	queue_unlock(&cq->lock);
	queue_memory_free(context, &spare);
	return error;
}

static bool from_responder(const struct prm_cqe *cqe)
{
	uint32_t opcode = prm_get(cqe, cqe, opcode);

	return opcode != PRM_CQE_REQ && opcode != PRM_CQE_REQ_ERR;
}

/* Whether @cqe is @qp's. If so, any SRQ entry that it names is freed. */
static bool take_from_qp(struct cq *cq, const struct prm_cqe *cqe, const struct qp *qp)
{
	const struct qp *receiver = raw_receiver(cq, cqe);

	if (receiver)
		return receiver == qp;
	if (prm_get(cqe, cqe, qpn) != qp->ibv.qp_num ||
	    (from_responder(cqe) && srq_of_xrc_completion(cq, cqe)))
		return false;
	if (qp->srq && from_responder(cqe))
		srq_complete(qp->srq, prm_get(cqe, cqe, wqe_counter));
	return true;
}

/* Drops the completions of @qp or, if that is NULL, of the SRQ with @srqn. */
static void purge(struct cq *cq, const struct qp *qp, uint32_t srqn)
{
	uint32_t dropped = 0;
	bool marked;

	if (cq->direct)
		return;

	/* From the newest back, so that the others close up towards the card's end of the ring. */
	for (uint32_t left = count_waiting(cq, &marked); left--;) {
		const struct prm_cqe *cqe = cq_entry(cq, cq->consumed + left);

		if (qp ? take_from_qp(cq, cqe, qp)
		       : from_responder(cqe) && prm_get(cqe, cqe, srqn_uidx) == srqn)
			dropped++;
		else if (dropped)
			place(cq, &cq->ring_memory, cq->entries, cq->consumed + left + dropped,
			      cqe);
	}
	cq->consumed += dropped;
	cq_release_entries(cq);
	cq_remember(cq, NO_QUEUE, NULL);
}

void cq_purge(struct cq *cq, struct qp *qp)
{
	queue_lock(&cq->lock);
	purge(cq, qp, NO_QUEUE);
	queue_unlock(&cq->lock);
}

void cq_purge_xrc_srq(struct cq *cq, uint32_t number)
{
	purge(cq, NULL, number);
}

/* Without the CQ's lock, which the caller holds if it is between ibv_start_poll() and its end. */
void cq_attach(struct cq *cq, struct cq_user *user)
{
	struct adapter *adapter = cq->object.context->adapter;

	object_get(&cq->object);
	pthread_mutex_lock(&adapter->lock);
	list_append(&cq->queues, &user->link);
	pthread_mutex_unlock(&adapter->lock);
}

void cq_detach(struct cq *cq, struct cq_user *user)
{
	struct adapter *adapter = cq->object.context->adapter;

	queue_lock(&cq->lock);
	pthread_mutex_lock(&adapter->lock);
	list_remove(&user->link);
	pthread_mutex_unlock(&adapter->lock);
	cq_remember(cq, NO_QUEUE, NULL);
	queue_unlock(&cq->lock);
	object_put(&cq->object);
}

static bool is_sender(const struct cq_user *user)
{
	return user == &user->qp->send_user;
}

/* How far the queue's requests have completed, as the card would count. */
static uint16_t completed(const struct cq_user *user)
{
	const struct qp *qp = user->qp;
	union send_mark tail = { .word = __atomic_load_n(&qp->sq.tail.word, __ATOMIC_RELAXED) };

	return is_sender(user) ? tail.block : __atomic_load_n(&qp->rq.tail, __ATOMIC_RELAXED);
}

/* The doorbell record tells how far the program has posted, as it would have told the card. */
static uint16_t posted(const struct cq_user *user)
{
	const struct prm_qp_record *record = user->qp->record;

	return dma_observe(is_sender(user) ? prm_bytes(qp_record, record, send_counter)
					   : prm_bytes(qp_record, record, recv_counter));
}

static struct cq_user *find_unfinished(struct cq *cq)
{
	list_for_each(user, &cq->queues, struct cq_user, link)
		if (completed(user) != posted(user))
			return user;
	return NULL;
}

bool cq_has_flushes(struct cq *cq)
{
	return find_unfinished(cq);
}

const struct prm_cqe *cq_next_flush(struct cq *cq)
{
	struct adapter *adapter = cq->object.context->adapter;
	struct prm_cqe *cqe = &cq->flush;
	struct cq_user *user;

	pthread_mutex_lock(&adapter->lock);
	user = find_unfinished(cq);
	if (user) {
		/* Rotate the list, so that the next search does not pass the idle queues again. */
		list_remove(&cq->queues);
		list_append(&user->link, &cq->queues);
	}
	pthread_mutex_unlock(&adapter->lock);
	if (!user)
		return NULL;

	cq_remember(cq, user->qp->ibv.qp_num, user->qp);
	*cqe = (struct prm_cqe){ 0 };
	prm_set(cqe, cqe, opcode, is_sender(user) ? PRM_CQE_REQ_ERR : PRM_CQE_RESP_ERR);
	prm_set(cqe, cqe, syndrome, PRM_CQE_SYNDROME_WR_FLUSH_ERR);
	prm_set(cqe, cqe, qpn, user->qp->ibv.qp_num);
	prm_set(cqe, cqe, wqe_counter, completed(user));
	return cqe;
}
