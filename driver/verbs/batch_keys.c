/* SPDX-License-Identifier: MIT */
/* The builders and setters of mlx5dv_wr_post(3), for indirect keys, DC addresses and raw WQEs. */
#include "verbs/batch.h"
#include "verbs/mr.h"
#include "verbs/window.h"

static struct qp *dv_qp(struct mlx5dv_qp_ex *dv)
{
	return container_of(dv, struct qp, dv);
}

static void refuse_feature(struct mlx5dv_qp_ex *dv, const char *what)
{
	batch_reject(dv_qp(dv), EOPNOTSUPP, "%s is not supported", what);
}

static void wr_mkey_configure(struct mlx5dv_qp_ex *dv, struct mlx5dv_mkey *mkey, uint8_t setters,
			      struct mlx5dv_mkey_conf_attr *attr)
{
	struct window *key = container_of(mkey, struct window, mkey);
	struct qp *qp = dv_qp(dv);
	struct umr_wqe *wqe;

	if (!(qp->ex.wr_flags & IBV_SEND_INLINE))
		refuse_feature(dv, "configuring a key without IBV_SEND_INLINE");
	if (attr && (attr->comp_mask || attr->conf_flags & ~MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR))
		refuse_feature(dv, "that attribute of a key");
	if (qp->batch.setters_due)
		batch_reject(qp, EINVAL, "the key before this one lacks some of its setters");
	wqe = (struct umr_wqe *)batch_open(qp, IBV_WR_DRIVER1, IBV_WR_BIND_MW, mkey->lkey);
	qp->batch.headers = 0;
	if (!wqe || qp->batch.failure)
		return;

	if (key->update_tag)
		mkey->lkey = mkey->rkey = ibv_inc_rkey(mkey->lkey);
	umr_wqe_start(wqe, mkey->lkey);
	umr_wqe_select(wqe, PRM_MKEY_MASK_FREE | (key->update_tag ? PRM_MKEY_MASK_KEY : 0));
	wqe_close(&qp->sq, &wqe->ctrl, umr_wqe_segments(wqe));
	qp->batch.key = key;
	qp->batch.setters_due = setters;
}

/* The UMR that a setter of @field adds to; NULL if the batch has failed, or now does. */
static struct umr_wqe *take_setter(struct qp *qp, uint64_t field)
{
	struct umr_wqe *wqe = (struct umr_wqe *)qp->batch.wqe;

	if (qp->batch.failure)
		return NULL;
	if (!qp->batch.setters_due || !qp->batch.key ||
	    prm_get(wqe_ctrl, &wqe->ctrl, opcode) != PRM_OPCODE_UMR ||
	    prm_get64(wqe_umr, &wqe->umr, mkey_mask) & field) {
		batch_reject(qp, EINVAL,
			     "a key's setter is repeated, or is more than was announced");
		return NULL;
	}
	qp->batch.setters_due--;
	return wqe;
}

static void wr_set_mkey_access_flags(struct mlx5dv_qp_ex *dv, uint32_t access)
{
	struct qp *qp = dv_qp(dv);
	struct umr_wqe *wqe = take_setter(qp, PRM_MKEY_MASK_LW);

	if (!wqe)
		return;
	if (access & ~(IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE)) {
		batch_reject(qp, EINVAL, "an indirect key cannot have the access flags %#x",
			     access);
		return;
	}
	umr_wqe_set_access(wqe, access);
	wqe_close(&qp->sq, &wqe->ctrl, umr_wqe_segments(wqe));
}

/* As take_setter(), for a layout of @count entries. */
static struct umr_wqe *take_layout(struct qp *qp, uint32_t count)
{
	struct umr_wqe *wqe = take_setter(qp, PRM_MKEY_MASK_LEN);
	uint32_t room = (min_u64(qp->sq.wqe_size, MAX_UMR_WQE_SIZE) - sizeof(*wqe)) /
			sizeof(wqe->entries[0]);

	if (!wqe || (count <= room && count <= qp->batch.key->entries))
		return wqe;
	batch_reject(qp, ENOMEM,
		     "the layout has %u entries; the key holds %u, and the QP's "
		     "max_inline_data %u",
		     count, qp->batch.key->entries, room);
	return NULL;
}

static void wr_set_mkey_layout_list(struct mlx5dv_qp_ex *dv, uint16_t count,
				    const struct ibv_sge *list)
{
	struct qp *qp = dv_qp(dv);
	struct umr_wqe *wqe = take_layout(qp, count);
	uint32_t entries = 0;
	uint64_t length = 0;

	if (!wqe)
		return;
	for (size_t i = 0; i < count; i++) {
		if (list[i].length)
			wqe_put_data(&wqe->entries[entries++], list[i].lkey, list[i].addr,
				     list[i].length);
		length += list[i].length;
	}
	umr_wqe_set_entries(wqe, entries, length);
	wqe_close(&qp->sq, &wqe->ctrl, umr_wqe_segments(wqe));
}

static void wr_set_mkey_layout_interleaved(struct mlx5dv_qp_ex *dv, uint32_t repeats,
					   uint16_t count,
					   const struct mlx5dv_mr_interleaved *pattern)
{
	struct qp *qp = dv_qp(dv);
	struct umr_wqe *wqe = take_layout(qp, count + 1);
	struct prm_repeat_block *block;
	uint32_t cycle = 0;

	if (!wqe)
		return;
	memset(wqe->entries, 0, (count + 1) * sizeof(wqe->entries[0]));
	for (size_t i = 0; i < count; i++) {
		struct prm_repeat_entry *entry = (struct prm_repeat_entry *)&wqe->entries[i + 1];
		uint64_t stride = (uint64_t)pattern[i].bytes_count + pattern[i].bytes_skip;

		if (stride > prm_max(repeat_entry, stride))
			batch_reject(qp, EINVAL, "bytes_count and bytes_skip come to at most %u",
				     prm_max(repeat_entry, stride));
		prm_set(repeat_entry, entry, stride, stride);
		prm_set(repeat_entry, entry, bcount, pattern[i].bytes_count);
		prm_set(repeat_entry, entry, key, pattern[i].lkey);
		prm_set64(repeat_entry, entry, va, pattern[i].addr);
		cycle += pattern[i].bytes_count;
	}
	block = (struct prm_repeat_block *)&wqe->entries[0];
	prm_set(repeat_block, block, bcount_per_cycle, cycle);
	prm_set(repeat_block, block, op, PRM_STRIDE_BLOCK_OP);
	prm_set(repeat_block, block, repeat_count, repeats);
	prm_set(repeat_block, block, num_entries, count);
	umr_wqe_set_entries(wqe, count + 1, (uint64_t)cycle * repeats);
	wqe_close(&qp->sq, &wqe->ctrl, umr_wqe_segments(wqe));
}

static void wr_mr_list(struct mlx5dv_qp_ex *dv, struct mlx5dv_mkey *mkey, uint32_t access,
		       uint16_t count, struct ibv_sge *list)
{
	wr_mkey_configure(dv, mkey, 2, NULL);
	wr_set_mkey_access_flags(dv, access);
	wr_set_mkey_layout_list(dv, count, list);
}

static void wr_mr_interleaved(struct mlx5dv_qp_ex *dv, struct mlx5dv_mkey *mkey, uint32_t access,
			      uint32_t repeats, uint16_t count,
			      struct mlx5dv_mr_interleaved *pattern)
{
	wr_mkey_configure(dv, mkey, 2, NULL);
	wr_set_mkey_access_flags(dv, access);
	wr_set_mkey_layout_interleaved(dv, repeats, count, pattern);
}

static void wr_set_mkey_sig_block(struct mlx5dv_qp_ex *dv, const struct mlx5dv_sig_block_attr *attr)
{
	refuse_feature(dv, "a signature layout");
}

static void wr_set_mkey_crypto(struct mlx5dv_qp_ex *dv, const struct mlx5dv_crypto_attr *attr)
{
	refuse_feature(dv, "a crypto layout");
}

static void wr_set_dc_addr(struct mlx5dv_qp_ex *dv, struct ibv_ah *ah, uint32_t dctn, uint64_t key)
{
	struct prm_av *av = batch_take_address(dv_qp(dv), ADDRESS_DC);

	if (unlikely(!ah)) {
		batch_reject(dv_qp(dv), EINVAL, "a DC request needs an address handle");
	} else if (av) {
		wqe_put_destination(av, ah, dctn, 0);
		prm_set64(dc_av, (struct prm_dc_av *)av, dc_key, key);
	}
}

/* An initiator without streams takes any number for its only one, and perftest gives any. */
static void wr_set_dc_addr_stream(struct mlx5dv_qp_ex *dv, struct ibv_ah *ah, uint32_t dctn,
				  uint64_t key, uint16_t stream)
{
	wr_set_dc_addr(dv, ah, dctn, key);
}

/* Only its index is ours. The program answers for the rest, fences included. */
static void wr_raw_wqe(struct mlx5dv_qp_ex *dv, const void *bytes)
{
	struct qp *qp = dv_qp(dv);
	struct send_queue *sq = &qp->sq;
	struct prm_wqe_ctrl control, *wqe;
	uint32_t segments;

	memcpy(&control, bytes, sizeof(control));
	segments = prm_get(wqe_ctrl, &control, ds);
	qp->batch.headers = 0;
	if (!segments || segments * PRM_SEND_WQE_DS > sq->wqe_size) {
		batch_reject(qp, segments ? ENOMEM : EINVAL,
			     "a WQE of this QP has from 1 to %u segments, not %u",
			     sq->wqe_size / PRM_SEND_WQE_DS, segments);
		return;
	}
	if (sq_outstanding(sq) >= sq->max_wr) {
		batch_refuse(qp, IBV_WR_SEND);
		return;
	}
	wqe = qp->batch.wqe = sq_entry(sq, sq->block);
	prm_set(wqe_ctrl, &control, index, sq->block);
	wqe_open(sq, wqe,
		 (struct operation){ prm_get(wqe_ctrl, &control, opcode), MLX5DV_WC_RAW_WQE },
		 qp->ex.wr_id, 0, 0);
	memcpy(wqe, bytes, (size_t)segments * PRM_SEND_WQE_DS);
	*wqe = control;
	wqe_close(sq, wqe, segments);
}

static void wr_memcpy(struct mlx5dv_qp_ex *dv, uint32_t to_key, uint64_t to, uint32_t from_key,
		      uint64_t from, size_t length)
{
	refuse_feature(dv, "memcpy by the card");
}

void qp_set_key_ops(struct qp *qp)
{
	qp->dv = (struct mlx5dv_qp_ex){
		.wr_mkey_configure = wr_mkey_configure,
		.wr_set_mkey_access_flags = wr_set_mkey_access_flags,
		.wr_set_mkey_layout_list = wr_set_mkey_layout_list,
		.wr_set_mkey_layout_interleaved = wr_set_mkey_layout_interleaved,
		.wr_mr_list = wr_mr_list,
		.wr_mr_interleaved = wr_mr_interleaved,
		.wr_set_mkey_sig_block = wr_set_mkey_sig_block,
		.wr_set_mkey_crypto = wr_set_mkey_crypto,
		.wr_set_dc_addr = wr_set_dc_addr,
		.wr_set_dc_addr_stream = wr_set_dc_addr_stream,
		.wr_raw_wqe = wr_raw_wqe,
		.wr_memcpy = wr_memcpy,
	};
}

bool qp_owns_key_ops(const struct mlx5dv_qp_ex *dv)
{
	return dv->wr_mkey_configure == wr_mkey_configure;
}
