/* SPDX-License-Identifier: MIT */
/* DMA mappings, with the rules and the errors of VFIO's type1v2 for those who ask for them. */
#include "model/host/iommu.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check/finding.h"
#include "util/guard_inline.h"
#include "util/heap.h"
#include "util/intercept.h"
#include "util/log.h"

#define DEFAULT_PAGE_KIB 4
#define DEFAULT_BITS 48
#define DEFAULT_MAPPINGS 65535

/* On x86, a write here is an interrupt. The model keeps the hole on every machine. */
#define MSI_FIRST UINT64_C(0xfee00000)
#define MSI_LAST UINT64_C(0xfeefffff)

struct mapping {
	struct range range;
	char *memory;
	unsigned int flags;
	uint32_t stack;
	struct pin pin; /* if it has an owner, that knows where the memory is */
};

static struct mapping *first_in(const struct iommu *iommu, uint64_t start, uint64_t end)
{
	struct range *range = tree_first_disjoint(&iommu->mappings, start, end);

	return range ? container_of(range, struct mapping, range) : NULL;
}

void iommu_init(struct iommu *iommu, const struct faults *faults)
{
	const uint64_t bits = faults->iommu_bits ?: DEFAULT_BITS;
	const uint64_t last = bits >= 64 ? UINT64_MAX : (UINT64_C(1) << bits) - 1;
	const uint64_t page = (faults->iommu_page_kib ?: DEFAULT_PAGE_KIB) * KIB;

	*iommu = (struct iommu){
		.info = {
			.page_size = page,
			.ranges = last > MSI_LAST ? 2 : 1,
			.range = { { 0, min_u64(last, MSI_FIRST - 1) }, { MSI_LAST + 1, last } },
			.mappings_left =
				min_u64(faults->dma_map_limit ?: DEFAULT_MAPPINGS, UINT32_MAX),
		},
		.most_bytes = faults->memlock_kib ? faults->memlock_kib * KIB : UINT64_MAX,
		.failing_attempt = faults->dma_map_fail,
		.absent = faults->no_iommu,
	};
}

static bool addressable(const struct iommu *iommu, uint64_t first, uint64_t last)
{
	for (unsigned int i = 0; i < iommu->info.ranges; i++)
		if (first >= iommu->info.range[i].first && last <= iommu->info.range[i].last)
			return true;
	return false;
}

#define refuse_mapping(error, request, words)                                       \
	refuse(error, "cannot map %#" PRIx64 " bytes at IOVA %#" PRIx64 ": " words, \
	       (request)->length, (request)->iova)

/* In the kernel's order, since a request can be wrong in several ways. */
static int check(const struct iommu *iommu, const struct iommu_request *request)
{
	const uint64_t iova = request->iova, length = request->length;
	const uintptr_t address = (uintptr_t)request->memory;
	const bool type1 = request->flags & HOST_DMA_TYPE1;

	if (type1 && iommu->absent)
		return refuse_mapping(ENODEV, request, "the machine has no IOMMU");
	if (!length || iova + length < iova || address + length < address)
		return refuse_mapping(EINVAL, request, "the range is empty, or wraps");
	if (type1 && !(request->flags & (HOST_DMA_READ | HOST_DMA_WRITE)))
		return refuse_mapping(EINVAL, request, "it is neither readable nor writable");
	if (type1 && (iova | length | address) % iommu->info.page_size)
		return refuse_mapping(EINVAL, request, "it is not aligned to the IOMMU's pages");
	if (first_in(iommu, iova, iova + length))
		return refuse_mapping(EEXIST, request, "it overlaps a mapping");
	if (!type1)
		return 0;
	if (!iommu->info.mappings_left)
		return refuse_mapping(ENOSPC, request, "the IOMMU takes no more mappings");
	if (!addressable(iommu, iova, iova + length - 1))
		return refuse_mapping(EINVAL, request, "it is outside the IOMMU's ranges");
	if (iommu->bytes + length > iommu->most_bytes)
		return refuse_mapping(ENOMEM, request, "it is over the limit on locked memory");
	return 0;
}

int iommu_admit(struct iommu *iommu, const struct iommu_request *request)
{
	if (++iommu->attempts == iommu->failing_attempt)
		return refuse_mapping(ENOMEM, request, "the fault dma-map-fail says so");
	return check(iommu, request);
}

/* For kernels before 5.14. An exchange of equal values is a write that changes nothing. */
static bool touch(char *memory, size_t length, size_t page, bool write)
{
	guard_enter();
	for (size_t at = 0; at < length; at += page) {
		uint64_t expected = 0;
		uint32_t word;

		if (write ? !guard_compare_exchange64(memory + at, &expected, 0)
			  : !guard_load32(memory + at, &word))
			return false;
	}
	return true;
}

int iommu_pin(const struct iommu_request *request)
{
	const bool write = request->flags & HOST_DMA_WRITE;
	const int advice = write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	const size_t page = (size_t)getpagesize();
	char *start = (char *)align_down((uintptr_t)request->memory, page);
	const size_t length = request->length + (size_t)(request->memory - start);

	if (!(request->flags & HOST_DMA_TYPE1) || !direct_call(SYS_madvise, start, length, advice))
		return 0;
	if (madvise(start, 0, advice) && touch(start, length, page, write))
		return 0;
	return refuse(EFAULT, "cannot pin %#" PRIx64 " bytes at %p: not all of it is %s memory",
		      request->length, (void *)request->memory, write ? "writable" : "readable");
}

static void insert(struct iommu *iommu, struct mapping *mapping)
{
	tree_insert(&iommu->mappings, &mapping->range);
	iommu->bytes += mapping->range.end - mapping->range.start;
	iommu->info.mappings++;
	iommu->info.mappings_left -= !!(mapping->flags & HOST_DMA_TYPE1);
}

static void withdraw(struct iommu *iommu, struct mapping *mapping)
{
	tree_remove(&iommu->mappings, &mapping->range);
	iommu->bytes -= mapping->range.end - mapping->range.start;
	iommu->info.mappings--;
	iommu->info.mappings_left += !!(mapping->flags & HOST_DMA_TYPE1);
}

int iommu_map(struct iommu *iommu, const struct iommu_request *request)
{
	struct mapping *mapping;
	int error = check(iommu, request);

	if (error)
		return error;
	mapping = heap_alloc(sizeof(*mapping));
	if (!mapping || (iommu->pins && request->flags & HOST_DMA_TYPE1 &&
			 !pin_take(&mapping->pin, iommu->pins, request->memory, request->length))) {
		heap_free(mapping);
		return refuse_mapping(ENOMEM, request, "out of memory");
	}
	mapping->range.start = request->iova;
	mapping->range.end = request->iova + request->length;
	mapping->memory = request->memory;
	mapping->flags = request->flags;
	mapping->stack = request->stack;
	insert(iommu, mapping);
	iommu->loose |= !(request->flags & HOST_DMA_TYPE1);
	return 0;
}

/* The mapping that has bytes on both sides of @iova, if any. */
static struct mapping *straddling(const struct iommu *iommu, uint64_t iova)
{
	struct mapping *mapping = iova < UINT64_MAX ? first_in(iommu, iova, iova + 1) : NULL;

	return mapping && mapping->range.start < iova ? mapping : NULL;
}

static int split_at(struct iommu *iommu, uint64_t iova)
{
	struct mapping *lower = straddling(iommu, iova), *upper;

	if (!lower)
		return 0;
	if (lower->flags & HOST_DMA_TYPE1)
		return refuse(EINVAL,
			      "cannot unmap up to or from IOVA %#" PRIx64
			      ": that would split a mapping",
			      iova);
	upper = heap_alloc(sizeof(*upper));
	if (!upper)
		return refuse(ENOMEM, "no memory to split a mapping");
	withdraw(iommu, lower);
	*upper = *lower;
	upper->memory += iova - lower->range.start;
	upper->range.start = iova;
	lower->range.end = iova;
	insert(iommu, lower);
	insert(iommu, upper);
	return 0;
}

static void forget(struct iommu *iommu, struct mapping *mapping)
{
	withdraw(iommu, mapping);
	if (mapping->pin.owner)
		pin_drop(&mapping->pin);
	heap_free(mapping);
}

static int forget_range(struct iommu *iommu, uint64_t start, uint64_t end)
{
	const int error = split_at(iommu, start) ?: split_at(iommu, end);
	struct mapping *mapping;

	while (!error && (mapping = first_in(iommu, start, end)))
		forget(iommu, mapping);
	return error;
}

int iommu_unmap(struct iommu *iommu, uint64_t iova, uint64_t length, uint64_t *unmapped)
{
	const bool all = !iova && length == UINT64_MAX;
	const uint64_t before = iommu->bytes;
	const uint64_t end = iova + length < iova ? UINT64_MAX : iova + length;
	struct mapping *mapping;
	int error = 0;

	*unmapped = 0;
	if (!all && !iommu->loose &&
	    (!length || iova + length - 1 < iova || (iova | length) % iommu->info.page_size))
		return refuse(EINVAL,
			      "cannot unmap %#" PRIx64 " bytes at IOVA %#" PRIx64
			      ": the range is empty, wraps or is not aligned",
			      length, iova);
	mapping = end > iova ? first_in(iommu, iova, end) : NULL;
	if (mapping && mapping->range.start == iova && mapping->range.end == end)
		forget(iommu, mapping);
	else if (mapping)
		error = forget_range(iommu, iova, end);
	*unmapped = before - iommu->bytes;
	return error;
}

static void *translate_pinned(const struct mapping *mapping, uint64_t iova, size_t *length,
			      bool write)
{
	const uint64_t offset = iova - mapping->range.start;
	const char *lost_to =
		unlikely(log_tracing() || checking()) ? pin_lost_to(&mapping->pin, offset) : NULL;

	if (lost_to && checking())
		finding_report(FINDING_UNMAPPED, mapping->stack,
			       "a key was used to %s pages that were at %p until %s",
			       write ? "write" : "read", (void *)(mapping->memory + offset),
			       lost_to);
	if (lost_to)
		log_trace("model: the card %s pages that were at %p until %s",
			  write ? "writes" : "reads", (void *)(mapping->memory + offset), lost_to);
	return pin_translate(&mapping->pin, offset, length, write);
}

void *iommu_translate(const struct iommu *iommu, uint64_t iova, size_t *length, bool write)
{
	const struct mapping *mapping = iova < UINT64_MAX ? first_in(iommu, iova, iova + 1) : NULL;

	if (!mapping || !(mapping->flags & (write ? HOST_DMA_WRITE : HOST_DMA_READ)))
		return NULL;
	if (mapping->pin.owner)
		return translate_pinned(mapping, iova, length, write);
	*length = min_u64(*length, mapping->range.end - iova);
	return mapping->memory + (iova - mapping->range.start);
}
