/* SPDX-License-Identifier: MIT */
/* The table that turns the card's addresses into the process's. It takes no lock of its own. */
#ifndef MODEL_HOST_IOMMU_H
#define MODEL_HOST_IOMMU_H

#include "model/host/host.h"
#include "model/host/pins.h"
#include "util/tree.h"

struct iommu {
	struct tree mappings;
	struct pin_owner *pins; /* NULL if mappings only follow their addresses */
	struct host_iommu_info info;
	uint64_t bytes, most_bytes;
	uint64_t attempts, failing_attempt;
	bool absent;
	bool loose; /* it has been used without HOST_DMA_TYPE1 */
};

struct iommu_request {
	uint64_t iova, length;
	char *memory;
	unsigned int flags; /* enum host_dma_flags */
	uint32_t stack; /* of the registration, under --check */
};

void iommu_init(struct iommu *iommu, const struct faults *faults);

/* A mapping takes three steps, since pinning is slow and needs no lock. */
int iommu_admit(struct iommu *iommu, const struct iommu_request *request);
int iommu_pin(const struct iommu_request *request);
int iommu_map(struct iommu *iommu, const struct iommu_request *request);

/* From 0 for UINT64_MAX means all. */
int iommu_unmap(struct iommu *iommu, uint64_t iova, uint64_t length, uint64_t *unmapped);

/* As dma() in struct model_ops. */
void *iommu_translate(const struct iommu *iommu, uint64_t iova, size_t *length, bool write);

#endif
