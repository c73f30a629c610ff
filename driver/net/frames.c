/* SPDX-License-Identifier: MIT */
/*
 * An SQ and an RQ with a buffer for each entry, and one CQ for both. That has an EQ and an
 * interrupt of its own, so that frames are answered whatever the program is doing.
 */
#include "net/frames.h"

#include <string.h>
#include <sys/eventfd.h>

#include "hca/eq.h"
#include "hca/mkey.h"
#include "net/queues.h"
#include "util/heap.h"
#include "util/log.h"

#define LOG_SENDS 4
#define LOG_RECEIVES 5
#define LOG_CQ_ENTRIES 6
#define SENDS (1U << LOG_SENDS)
#define RECEIVES (1U << LOG_RECEIVES)
#define CQ_ENTRIES (1U << LOG_CQ_ENTRIES)
#define BUFFER_ALIGNMENT 64

/* Two blocks. All the headers are inline, which satisfies every inline mode. */
struct send_wqe {
	struct prm_wqe_ctrl control;
	struct prm_wqe_eth eth;
	uint8_t rest_of_headers[5 * PRM_SEND_WQE_DS];
	struct prm_wqe_data data;
};

#define BLOCKS_PER_SEND (sizeof(struct send_wqe) / PRM_SEND_WQE_BB)
#define INLINE_START (offsetof(struct send_wqe, eth) + prm_offset(wqe_eth, inline_start))
#define MOST_INLINE (offsetof(struct send_wqe, data) - INLINE_START)

/* In the order in which they are made. */
enum object { PD, DOMAIN, KEY, CQ, TIS, SQ, RQ, TIR, OBJECTS };
enum memory { SEND_RING, RECEIVE_RING, CQ_RING, QUEUE_RECORD, CQ_RECORD, BUFFERS, MEMORIES };

struct frames {
	const struct net *net;
	struct hca *hca;
	size_t buffer_size;
	struct dma_buffer memory[MEMORIES];
	struct hca_uar uar;
	struct eq eq;
	unsigned int vector;
	int interrupt;
	unsigned int made; /* how many of the objects */
	uint32_t number[OBJECTS];

	uint32_t sent, completed; /* in WQEs */
	uint64_t total_completed; /* which a restart leaves alone */
	uint32_t received, consumed, arm_sequence;
};

/* The receive buffers come first, and then those for sending. */
static uint8_t *buffer_at(const struct frames *frames, unsigned int index)
{
	return (uint8_t *)frames->memory[BUFFERS].memory + index * frames->buffer_size;
}

static void point(const struct frames *frames, struct prm_wqe_data *segment, unsigned int index,
		  size_t length)
{
	prm_set(wqe_data, segment, byte_count, length);
	prm_set(wqe_data, segment, lkey, frames->number[KEY]);
	prm_set64(wqe_data, segment, addr,
		  frames->memory[BUFFERS].iova + index * frames->buffer_size);
}

static struct prm_qp_record *queue_record(const struct frames *frames)
{
	return frames->memory[QUEUE_RECORD].memory;
}

static int make_pd(struct frames *frames, uint32_t *number)
{
	return hca_alloc(frames->hca, PRM_CMD_OP_ALLOC_PD, number);
}

static int make_domain(struct frames *frames, uint32_t *number)
{
	return hca_alloc(frames->hca, PRM_CMD_OP_ALLOC_TRANSPORT_DOMAIN, number);
}

/* Buffers go by their DMA address, as in Linux's mlx5e_create_mkey(). */
static int make_key(struct frames *frames, uint32_t *number)
{
	struct prm_mkc mkc = { 0 };

	prm_set(mkc, &mkc, access_mode_1_0, PRM_MKC_ACCESS_MODE_PA);
	prm_set(mkc, &mkc, lr, 1);
	prm_set(mkc, &mkc, lw, 1);
	prm_set(mkc, &mkc, length64, 1);
	prm_set(mkc, &mkc, pd, frames->number[PD]);
	return mkey_create(frames->hca, &mkc, NULL, 0, false, number);
}

static int make_cq(struct frames *frames, uint32_t *number)
{
	const struct dma_buffer *ring = &frames->memory[CQ_RING];
	struct prm_create_cq_in in = { 0 };
	struct prm_create_cq_out out = { 0 };
	struct prm_cqc *cqc = prm_child(create_cq_in, &in, cq_context);
	struct prm_cqe *cqes = ring->memory;
	int error;

	for (unsigned int i = 0; i < CQ_ENTRIES; i++)
		prm_set(cqe, &cqes[i], opcode, PRM_CQE_INVALID);
	prm_set(cqc, cqc, log_cq_size, LOG_CQ_ENTRIES);
	prm_set(cqc, cqc, uar_page, frames->uar.index);
	prm_set(cqc, cqc, c_eqn_or_apu_element, frames->eq.number);
	prm_set(cqc, cqc, log_page_size, hca_ring_log_page_size(ring));
	prm_set64(cqc, cqc, dbr_addr, frames->memory[CQ_RECORD].iova);
	error = hca_exec_ring(frames->hca, PRM_CMD_OP_CREATE_CQ, &in, sizeof(in), ring, &out,
			      sizeof(out));
	*number = prm_get(create_cq_out, &out, cqn);
	return error;
}

static int make_tis(struct frames *frames, uint32_t *number)
{
	return net_tis_create(frames->hca, frames->number[DOMAIN], number);
}

static struct net_ring ring_in(const struct frames *frames, enum memory memory, size_t entries)
{
	return (struct net_ring){ .buffer = &frames->memory[memory],
				  .record = frames->memory[QUEUE_RECORD].iova,
				  .pd = frames->number[PD],
				  .cqn = frames->number[CQ],
				  .log_size = log2_down(entries) };
}

static int make_sq(struct frames *frames, uint32_t *number)
{
	const struct net_ring ring = ring_in(frames, SEND_RING, SENDS * BLOCKS_PER_SEND);

	return net_sq_create(frames->hca, &ring, frames->uar.index, frames->number[TIS],
			     frames->net->inline_mode, number);
}

static int make_rq(struct frames *frames, uint32_t *number)
{
	const struct net_ring ring = ring_in(frames, RECEIVE_RING, RECEIVES);
	struct prm_wqe_data *entries = ring.buffer->memory;

	for (unsigned int i = 0; i < RECEIVES; i++)
		point(frames, &entries[i], i, frames->buffer_size);
	return net_rq_create(frames->hca, &ring, log2_down(sizeof(*entries)), false, number);
}

static int make_tir(struct frames *frames, uint32_t *number)
{
	return net_tir_create_direct(frames->hca, frames->number[DOMAIN], frames->number[RQ],
				     number);
}

static const struct {
	int (*make)(struct frames *frames, uint32_t *number);
	enum prm_command destroy;
} objects[OBJECTS] = {
	[PD] = { make_pd, PRM_CMD_OP_DEALLOC_PD },
	[DOMAIN] = { make_domain, PRM_CMD_OP_DEALLOC_TRANSPORT_DOMAIN },
	[KEY] = { make_key, PRM_CMD_OP_DESTROY_MKEY },
	[CQ] = { make_cq, PRM_CMD_OP_DESTROY_CQ },
	[TIS] = { make_tis, PRM_CMD_OP_DESTROY_TIS },
	[SQ] = { make_sq, PRM_CMD_OP_DESTROY_SQ },
	[RQ] = { make_rq, PRM_CMD_OP_DESTROY_RQ },
	[TIR] = { make_tir, PRM_CMD_OP_DESTROY_TIR },
};

static int alloc_memory(struct frames *frames)
{
	const size_t sizes[MEMORIES] = {
		[SEND_RING] = max_u64(SENDS * sizeof(struct send_wqe), PRM_ADAPTER_PAGE_SIZE),
		[RECEIVE_RING] = PRM_ADAPTER_PAGE_SIZE,
		[CQ_RING] = CQ_ENTRIES * sizeof(struct prm_cqe),
		[QUEUE_RECORD] = sizeof(struct prm_qp_record),
		[CQ_RECORD] = sizeof(struct prm_cq_record),
		[BUFFERS] = (RECEIVES + SENDS) * frames->buffer_size,
	};
	int error = 0;

	for (unsigned int i = 0; i < MEMORIES && !error; i++)
		error = dma_alloc(frames->hca->bus, sizes[i], &frames->memory[i]);
	return error;
}

/* Each receive entry keeps its buffer, so to post it again is only to count it. */
static void post_receives(struct frames *frames)
{
	dma_publish(prm_bytes(qp_record, queue_record(frames), recv_counter),
		    prm_bits(qp_record, recv_counter, frames->received + RECEIVES));
}

static void arm(struct frames *frames)
{
	struct prm_cq_record *record = frames->memory[CQ_RECORD].memory;
	const uint32_t request = prm_bits(cq_doorbell, arm_sn, frames->arm_sequence) |
				 prm_bits(cq_doorbell, arm_index, frames->consumed);

	dma_publish(prm_bytes(cq_record, record, arm_index), request);
	bus_write64(frames->hca->bus, frames->uar.offset + prm_offset(uar, cq_arm), request,
		    prm_bits(cq_doorbell, cqn, frames->number[CQ]));
}

static int start_sq(struct frames *frames)
{
	frames->sent = frames->completed = 0;
	dma_publish(prm_bytes(qp_record, queue_record(frames), send_counter), 0);
	return net_sq_modify(frames->hca, frames->number[SQ], PRM_SQC_STATE_RST, PRM_SQC_STATE_RDY);
}

static int start_rq(struct frames *frames)
{
	frames->received = 0;
	post_receives(frames);
	return net_rq_modify(frames->hca, frames->number[RQ], PRM_RQC_STATE_RST, PRM_RQC_STATE_RDY);
}

static int build(struct frames *frames)
{
	struct hca *hca = frames->hca;
	struct hca_uar uar;
	int error = alloc_memory(frames) ?: hca_uar_alloc(hca, &uar);

	if (error)
		return error;
	frames->uar = uar;
	error = hca_vector_alloc(hca, &frames->vector, &frames->interrupt);
	error = error ?: eq_create(hca, &frames->eq, frames->vector, 1, 0);
	while (!error && frames->made < OBJECTS) {
		error = objects[frames->made].make(frames, &frames->number[frames->made]);
		frames->made += !error;
	}
	return error ?: start_sq(frames) ?: start_rq(frames);
}

int frames_create(const struct net *net, size_t size, struct frames **result)
{
	struct frames *frames = heap_alloc(sizeof(*frames));
	int error;

	if (!frames)
		return refuse(ENOMEM, "out of memory");
	frames->net = net;
	frames->hca = net->hca;
	frames->buffer_size = align_up(size, BUFFER_ALIGNMENT);
	frames->interrupt = -1;
	error = build(frames);
	if (error) {
		/* A queue that comes to life late would use whatever then lies in its rings. */
		if (error == -ETIMEDOUT)
			memset(frames->memory, 0, sizeof(frames->memory));
		frames_destroy(frames);
		return error;
	}
	arm(frames);
	*result = frames;
	return 0;
}

void frames_destroy(struct frames *frames)
{
	struct hca *hca = frames->hca;
	int error = 0;

	while (!error && frames->made--)
		error = frames->made == KEY ? mkey_destroy(hca, frames->number[KEY])
					    : hca_destroy(hca, objects[frames->made].destroy,
							  frames->number[frames->made]);
	if (!error && frames->eq.ring.size)
		error = eq_destroy(&frames->eq);
	if (frames->interrupt >= 0)
		hca_vector_free(hca, frames->vector);
	if (!error && frames->uar.index)
		hca_uar_free(hca, &frames->uar);

	/* Memory that the card has not let go of stays until the card is stopped. */
	for (unsigned int i = 0; i < MEMORIES && !error; i++)
		dma_free(hca->bus, &frames->memory[i]);
	heap_free(frames);
}

uint32_t frames_tir(const struct frames *frames)
{
	return frames->number[TIR];
}

int frames_descriptor(const struct frames *frames)
{
	return frames->interrupt;
}

uint64_t frames_sent(const struct frames *frames)
{
	return frames->total_completed;
}

bool frames_send(struct frames *frames, const uint8_t *frame, size_t length)
{
	const unsigned int slot = frames->sent % SENDS;
	const size_t inlined = min_u64(length, MOST_INLINE);
	const size_t half = ((size_t)1 << hca_cap(frames->hca, log_bf_reg_size)) / 2 %
			    prm_length(uar, blueflame);
	struct send_wqe *wqe = (struct send_wqe *)frames->memory[SEND_RING].memory + slot;
	uint8_t *bytes = (uint8_t *)wqe;

	if (frames->sent - frames->completed >= SENDS || length > frames->buffer_size)
		return false;
	*wqe = (struct send_wqe){ 0 };
	prm_set(wqe_ctrl, &wqe->control, opcode, PRM_OPCODE_SEND);
	prm_set(wqe_ctrl, &wqe->control, index, frames->sent * BLOCKS_PER_SEND);
	prm_set(wqe_ctrl, &wqe->control, qpn, frames->number[SQ]);
	prm_set(wqe_ctrl, &wqe->control, fm_ce_se, PRM_WQE_CTRL_CQ_UPDATE);
	prm_set(wqe_ctrl, &wqe->control, ds,
		div_round_up(INLINE_START + inlined, PRM_SEND_WQE_DS) + (length > inlined));
	prm_set(wqe_eth, &wqe->eth, inline_size, inlined);
	memcpy(bytes + INLINE_START, frame, inlined);
	if (length > inlined) {
		memcpy(buffer_at(frames, RECEIVES + slot), frame + inlined, length - inlined);
		point(frames, &wqe->data, RECEIVES + slot, length - inlined);
	}
	dma_publish(prm_bytes(qp_record, queue_record(frames), send_counter),
		    prm_bits(qp_record, send_counter, ++frames->sent * BLOCKS_PER_SEND));
	bus_write64(frames->hca->bus,
		    frames->uar.offset + prm_offset(uar, blueflame) + (slot % 2) * half,
		    load_be32(bytes), load_be32(bytes + sizeof(be32)));
	return true;
}

/* Copies out the next completion, if there is one. */
static bool pop_completion(struct frames *frames, struct prm_cqe *copy)
{
	const struct prm_cqe *cqe =
		(struct prm_cqe *)frames->memory[CQ_RING].memory + frames->consumed % CQ_ENTRIES;
	const uint32_t word = dma_observe(prm_bytes(cqe, cqe, owner));

	if (prm_from(cqe, word, opcode) == PRM_CQE_INVALID ||
	    prm_from(cqe, word, owner) != (frames->consumed >> LOG_CQ_ENTRIES & 1))
		return false;
	*copy = *cqe;
	dma_publish(frames->memory[CQ_RECORD].memory,
		    prm_bits(cq_record, consumer_index, ++frames->consumed));
	return true;
}

/* Both queues go through the reset state, as in Linux's mlx5e_health_sq_to_ready(). */
static int restart(struct frames *frames)
{
	struct hca *hca = frames->hca;
	const uint32_t sqn = frames->number[SQ], rqn = frames->number[RQ];
	unsigned int sq_state, rq_state;
	struct prm_cqe late;
	int error = net_sq_state(hca, sqn, &sq_state) ?: net_rq_state(hca, rqn, &rq_state);

	error = error ?: net_sq_modify(hca, sqn, sq_state, PRM_SQC_STATE_RST);
	error = error ?: net_rq_modify(hca, rqn, rq_state, PRM_RQC_STATE_RST);
	for (unsigned int i = 0; i < CQ_ENTRIES && pop_completion(frames, &late); i++)
		;
	return error ?: start_sq(frames) ?: start_rq(frames);
}

void frames_poll(struct frames *frames, void (*receive)(void *, const uint8_t *, size_t),
		 void *argument)
{
	struct prm_eqe eqe;
	struct prm_cqe cqe;
	const uint32_t events = frames->eq.consumed, completions = frames->consumed;
	eventfd_t count;
	const bool interrupted = !eventfd_read(frames->interrupt, &count);

	for (uint32_t i = 0; i < frames->eq.entries && eq_pop(&frames->eq, &eqe); i++)
		frames->arm_sequence++;
	if (interrupted || frames->eq.consumed != events)
		eq_arm(&frames->eq);

	/* One lap at most. Arming a CQ that holds more raises the next event at once. */
	for (unsigned int i = 0; i < CQ_ENTRIES && pop_completion(frames, &cqe); i++) {
		const unsigned int opcode = prm_get(cqe, &cqe, opcode);

		if (opcode == PRM_CQE_REQ) {
			frames->completed++;
			frames->total_completed++;
		} else if (opcode == PRM_CQE_RESP_SEND) {
			receive(argument, buffer_at(frames, frames->received++ % RECEIVES),
				min_u64(prm_get(cqe, &cqe, byte_cnt), frames->buffer_size));
		} else if (opcode == PRM_CQE_RESP_ERR &&
			   prm_get(cqe, &cqe, syndrome) == PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR) {
			frames->received++;
		} else if (restart(frames)) {
			log_trace("%s: the driver's Ethernet queues have failed: %s",
				  frames->hca->card.name, log_reason());
		}
	}
	if (frames->eq.consumed == events && frames->consumed == completions)
		return;
	post_receives(frames);
	arm(frames);
}
