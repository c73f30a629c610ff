/* SPDX-License-Identifier: MIT */
/* ibv_wc_read_*(): the fields of the completion that the extended interface has come to. */
#include "verbs/completion.h"

#include "util/clock.h"
#include "verbs/raw.h"

static uint32_t qp_num_of(const struct cq *cq)
{
	const struct qp *qp = raw_receiver(cq, cq->current);

	return qp ? qp->ibv.qp_num : prm_get(cqe, cq->current, qpn);
}

/* NULL unless the completion is that of a frame that was received. */
static const struct prm_eth_cqe *frame_of(const struct cq *cq)
{
	return raw_receiver(cq, cq->current) && is_receive(cq->current) ? frame_cqe(cq->current)
									: NULL;
}

static unsigned int flags_of(const struct cq *cq)
{
	if (!is_receive(cq->current))
		return 0;
	return frame_of(cq) ? frame_flags(cq->current) : receive_flags_of(cq->current);
}

#define READER(type, name, value)                     \
	static type read_##name(struct ibv_cq_ex *ex) \
	{                                             \
		const struct cq *cq = ex_cq(ex);      \
		return (value);                       \
	}

READER(enum ibv_wc_opcode, opcode, cq->current_mark.wc_opcode)
READER(uint32_t, vendor_err, ex->status ? prm_get(cqe, cq->current, vendor_err_synd) : 0)
READER(uint32_t, byte_len, byte_len_of(cq->current, cq->current_mark.wc_opcode))
READER(__be32, imm_data, immediate_of(cq->current))
READER(uint32_t, qp_num, qp_num_of(cq))
READER(uint32_t, src_qp, prm_get(cqe, cq->current, rqpn))
READER(unsigned int, wc_flags, flags_of(cq))
READER(uint32_t, slid, prm_get(cqe, cq->current, slid))
READER(uint8_t, sl, prm_get(cqe, cq->current, sl))
READER(uint8_t, dlid_path_bits, prm_get(cqe, cq->current, ml_path))
READER(uint16_t, cvlan, frame_of(cq) ? prm_get(eth_cqe, frame_cqe(cq->current), vlan_info) : 0)
READER(uint32_t, flow_tag, frame_of(cq) ? prm_get(eth_cqe, frame_cqe(cq->current), flow_tag) : 0)
READER(uint64_t, completion_ts, prm_get64(cqe, cq->current, timestamp))

void cq_set_wall_clock(struct cq *cq, struct hca *hca)
{
	struct timespec now;

	cq->wall_ticks = hca_read_clock(hca);
	clock_gettime(CLOCK_REALTIME, &now);
	cq->wall_ns = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* The clocks drift apart, so they are read again once a completion is a second later. */
static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *ex)
{
	struct cq *cq = container_of(ex, struct cq, ex);
	struct hca *hca = cq->object.context->hca;
	const int64_t per_ms = (int64_t)max_u64(hca_cap(hca, device_frequency_khz), 1);
	const uint64_t stamp = read_completion_ts(ex);
	int64_t ticks;

	if ((int64_t)(stamp - cq->wall_ticks) / per_ms > (int64_t)(NS_PER_S / NS_PER_MS) &&
	    !cq->card_dead)
		cq_set_wall_clock(cq, hca);
	ticks = (int64_t)(stamp - cq->wall_ticks);
	return cq->wall_ns + (uint64_t)(ticks / per_ms) * NS_PER_MS +
	       (uint64_t)(ticks % per_ms * (int64_t)NS_PER_MS / per_ms);
}

/* Only tag matching would fill this in. */
static void read_tm_info(struct ibv_cq_ex *ex, struct ibv_wc_tm_info *info)
{
	*info = (struct ibv_wc_tm_info){ 0 };
}

void cq_set_readers(struct cq *cq)
{
	struct ibv_cq_ex *ex = &cq->ex;

	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_byte_len = read_byte_len;
	ex->read_imm_data = read_imm_data;
	ex->read_qp_num = read_qp_num;
	ex->read_src_qp = read_src_qp;
	ex->read_wc_flags = read_wc_flags;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	ex->read_completion_ts = read_completion_ts;
	ex->read_completion_wallclock_ns = read_completion_wallclock_ns;
	ex->read_cvlan = read_cvlan;
	ex->read_flow_tag = read_flow_tag;
	ex->read_tm_info = read_tm_info;
}
