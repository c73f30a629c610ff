/* SPDX-License-Identifier: MIT */
/* The host memory of a queue's owner. */
#include "model/queue/owner.h"

int owner_open_buffers(struct model *model, struct queue_owner *owner,
		       const struct command *command, const struct prm_wq *wq)
{
	unsigned int log_bytes = prm_get(wq, wq, log_wq_sz) + prm_get(wq, wq, log_wq_stride);
	struct mmu_buffer_place place = { .in_umem = prm_get(wq, wq, wq_umem_valid),
					  .umem = prm_get(wq, wq, wq_umem_id),
					  .umem_offset = prm_get64(wq, wq, wq_umem_offset),
					  .list = prm_bytes(wq, wq, pas),
					  .log_page_size = prm_get(wq, wq, log_wq_pg_sz),
					  .page_offset = prm_get(wq, wq, page_offset) };
	int status = mmu_buffer_open_ring(model, &owner->ring, command, &place,
					  UINT64_C(1) << log_bytes);

	if (status)
		return status;
	return mmu_buffer_open_record(model, &owner->record, prm_get(wq, wq, dbr_umem_valid),
				      prm_get(wq, wq, dbr_umem_id), prm_get64(wq, wq, dbr_addr));
}

void owner_close_buffers(struct model *model, struct queue_owner *owner)
{
	mmu_buffer_close(model, &owner->record);
	mmu_buffer_close(model, &owner->ring);
}

void owner_forget(void *object)
{
	struct queue_owner *owner = object;

	mmu_buffer_forget(&owner->ring);
	owner->type->forget(owner);
}
