/* SPDX-License-Identifier: MIT */
/* WQEs that change a key: binding a window, invalidating a key, filling in an indirect one. */
#include "verbs/window.h"
#include "verbs/wqe.h"

void umr_wqe_start(struct umr_wqe *wqe, uint32_t key)
{
	wqe->umr = (struct prm_wqe_umr){ 0 };
	wqe->mkc = (struct prm_mkc){ 0 };
	prm_set(wqe_umr, &wqe->umr, flags, PRM_UMR_INLINE);
	prm_set(mkc, &wqe->mkc, qpn, prm_max(mkc, qpn));
	prm_set(mkc, &wqe->mkc, mkey_7_0, key);
}

static void add_flags(struct umr_wqe *wqe, uint32_t flags)
{
	prm_set(wqe_umr, &wqe->umr, flags, prm_get(wqe_umr, &wqe->umr, flags) | flags);
}

void umr_wqe_select(struct umr_wqe *wqe, uint64_t fields)
{
	prm_set64(wqe_umr, &wqe->umr, mkey_mask, prm_get64(wqe_umr, &wqe->umr, mkey_mask) | fields);
}

void umr_wqe_set_access(struct umr_wqe *wqe, unsigned int access)
{
	prm_set(mkc, &wqe->mkc, lr, 1);
	prm_set(mkc, &wqe->mkc, lw, !!(access & IBV_ACCESS_LOCAL_WRITE));
	prm_set(mkc, &wqe->mkc, rr, !!(access & IBV_ACCESS_REMOTE_READ));
	prm_set(mkc, &wqe->mkc, rw, !!(access & IBV_ACCESS_REMOTE_WRITE));
	prm_set(mkc, &wqe->mkc, a, !!(access & IBV_ACCESS_REMOTE_ATOMIC));
	umr_wqe_select(wqe,
		       PRM_MKEY_MASK_LW | PRM_MKEY_MASK_RR | PRM_MKEY_MASK_RW | PRM_MKEY_MASK_A);
}

void umr_wqe_set_entries(struct umr_wqe *wqe, uint32_t count, uint64_t length)
{
	uint32_t padded = align_up(count, KLMS_PER_BLOCK);

	memset(&wqe->entries[count], 0, (padded - count) * sizeof(wqe->entries[0]));
	prm_set(wqe_umr, &wqe->umr, xlt_octowords, padded);
	prm_set64(mkc, &wqe->mkc, len, length);
	umr_wqe_select(wqe, PRM_MKEY_MASK_LEN);
}

uint32_t umr_wqe_segments(const struct umr_wqe *wqe)
{
	return SEGMENTS_OF(*wqe) + prm_get(wqe_umr, &wqe->umr, xlt_octowords);
}

/* Frees the key. With @owned, only the QP that bound it may. */
static int put_release(struct umr_wqe *wqe, uint32_t key, bool owned)
{
	umr_wqe_start(wqe, key);
	add_flags(wqe, PRM_UMR_TRANSLATION_OFFSET_EN | (owned ? PRM_UMR_CHECK_QPN : 0));
	umr_wqe_select(wqe,
		       PRM_MKEY_MASK_FREE | PRM_MKEY_MASK_KEY | (owned ? PRM_MKEY_MASK_QPN : 0));
	prm_set(mkc, &wqe->mkc, free, 1);
	return (int)umr_wqe_segments(wqe);
}

int wqe_put_invalidate(void *wqe, uint32_t key)
{
	return put_release(wqe, key, true);
}

/*
 * As in libmlx5's set_bind_wr(), the rest is left to the card. Each access through the window must
 * also pass the key of its region.
 */
static int check_bind(const struct ibv_mw *mw, const struct ibv_mw_bind_info *info)
{
	if (!info->mr)
		return refuse(EINVAL, "a window of some length needs a region");
	if (info->mw_access_flags & IBV_ACCESS_ZERO_BASED && mw->type == IBV_MW_TYPE_1)
		return refuse(EINVAL, "a window of type 1 cannot be zero-based");
	if (info->length > MAX_SEGMENT_LENGTH)
		return refuse(EOPNOTSUPP, "a window is at most 2 GiB long");
	return 0;
}

int wqe_put_bind(const struct qp *qp, void *at, const struct ibv_mw *mw, uint32_t rkey,
		 const struct ibv_mw_bind_info *info)
{
	struct umr_wqe *wqe = at;
	int error;

	if (!mw)
		return refuse(EINVAL, "a bind needs a window");
	if (!info->length)
		return put_release(wqe, rkey, mw->type == IBV_MW_TYPE_2);
	error = check_bind(mw, info);
	if (error)
		return error;
	umr_wqe_start(wqe, rkey);
	add_flags(wqe, PRM_UMR_TRANSLATION_OFFSET_EN);
	umr_wqe_select(wqe, PRM_MKEY_MASK_FREE | PRM_MKEY_MASK_KEY | PRM_MKEY_MASK_START_ADDR);
	umr_wqe_set_access(wqe, info->mw_access_flags);
	prm_set64(mkc, &wqe->mkc, start_addr,
		  info->mw_access_flags & IBV_ACCESS_ZERO_BASED ? 0 : info->addr);
	wqe_put_data(&wqe->entries[0], info->mr->lkey, info->addr, info->length);
	umr_wqe_set_entries(wqe, 1, info->length);

	/* A window of type 2 belongs to the QP that binds it, until it is invalidated. */
	if (mw->type == IBV_MW_TYPE_2) {
		add_flags(wqe, PRM_UMR_CHECK_NOT_FREE);
		umr_wqe_select(wqe, PRM_MKEY_MASK_QPN);
		prm_set(mkc, &wqe->mkc, qpn, qp->ibv.qp_num);
	}
	return (int)umr_wqe_segments(wqe);
}
