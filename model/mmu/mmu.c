/* SPDX-License-Identifier: MIT */
/* The memory unit's limits, its view of the IOMMU, and its explanations. */
#include "model/mmu/mmu.h"

#include <inttypes.h>
#include <stdarg.h>

#include "model/mmu/mkey.h"

void mmu_init(struct mmu *mmu, struct model *model)
{
	mmu->model = model;
	mmu->epoch = 1;
	registry_init(&mmu->keys, MKEY_FIRST_INDEX, MMU_LOG_MAX_KEYS);
}

void mmu_reset(struct mmu *mmu)
{
	registry_clear(&mmu->keys, mkey_forget);
}

void mmu_describe(struct prm_cmd_hca_cap *caps)
{
	prm_set(cmd_hca_cap, caps, log_max_mkey, MMU_LOG_MAX_KEYS);
	prm_set(cmd_hca_cap, caps, log_max_mrw_sz, 64);
	prm_set(cmd_hca_cap, caps, log_max_klm_list_size, MMU_LOG_MAX_KLMS);
	prm_set(cmd_hca_cap, caps, max_indirection, MMU_MAX_INDIRECTION);
	prm_set(cmd_hca_cap, caps, fixed_buffer_size, 1);
	prm_set(cmd_hca_cap, caps, null_mkey, 1);
	prm_set(cmd_hca_cap, caps, dump_fill_mkey, 1);
	prm_set(cmd_hca_cap, caps, umr_extended_translation_offset, 1);
	prm_set(cmd_hca_cap, caps, umr_ptr_rlky, 1);
	prm_set(cmd_hca_cap, caps, imaicl, 1);
	prm_set(cmd_hca_cap, caps, relaxed_ordering_write, 1);
	prm_set(cmd_hca_cap, caps, relaxed_ordering_read, 1);
}

bool mmu_explain(struct mmu *mmu, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(mmu->why, sizeof(mmu->why), format, arguments);
	va_end(arguments);
	mmu->denial = MMU_DENIAL_OTHER;
	return false;
}

bool mmu_ask_iommu(struct mmu *mmu, struct dma_cache *cache, uint64_t iova, bool write)
{
	struct model *model = mmu->model;
	size_t length = min_u64(UINT64_MAX - iova, SIZE_MAX / 2);
	uint8_t *memory = model->ops->dma(model->opaque, iova, &length, write);

	if (!memory || !length) {
		model->counters.dma_faults++;
		return mmu_explain(mmu, "the IOMMU refuses to %s I/O address %#" PRIx64,
				   write ? "write" : "read", iova);
	}
	*cache = (struct dma_cache){ mmu->epoch, iova, length, memory };
	return true;
}

bool mmu_memory_gone(struct mmu *mmu)
{
	mmu->model->counters.dma_faults++;
	return mmu_explain(mmu, "the memory was unmapped or protected while the card still had it");
}
