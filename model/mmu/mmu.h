/* SPDX-License-Identifier: MIT */
/*
 * The card's memory unit. An access names a key and an address. Indirect keys lead to other keys,
 * direct keys to I/O addresses, and the IOMMU to the host's memory.
 */
#ifndef MODEL_MMU_MMU_H
#define MODEL_MMU_MMU_H

#include "model/card.h"
#include "model/mmu/registry.h"

#define MMU_LOG_MAX_KEYS 20
#define MMU_LOG_MAX_KLMS 16
#define MMU_MAX_INDIRECTION 4

/* The most that one gather or scatter moves: a packet's payload. */
#define MMU_MAX_COPY 4096

/* The last translation made for one user: a run of its addresses, and the memory behind them. */
struct dma_cache {
	uint64_t epoch, start, length;
	uint8_t *memory;
};

/* What was wrong with the latest access that failed. */
enum mmu_denial { MMU_DENIAL_OTHER, MMU_DENIAL_KEY, MMU_DENIAL_RANGE };

struct mmu {
	struct model *model;
	uint64_t epoch; /* of the IOMMU's mappings; never 0 */
	char why[200]; /* the reason for the latest failure */
	enum mmu_denial denial;
	struct registry keys;
	uint8_t gathered[MMU_MAX_COPY], discarded[MMU_MAX_COPY];
};

enum mmu_right {
	MMU_LOCAL_READ = 1 << 0,
	MMU_LOCAL_WRITE = 1 << 1,
	MMU_REMOTE_READ = 1 << 2,
	MMU_REMOTE_WRITE = 1 << 3,
	MMU_ATOMIC = 1 << 4,
};

enum mmu_status {
	MMU_OK,
	MMU_ABSENT, /* a page fault */
	MMU_DENIED, /* mmu->why says why */
};

/* On whose behalf memory is touched. */
struct mmu_client {
	uint32_t pd, qpn;
	bool reserved_lkey; /* may use I/O addresses with no key of its own */
	bool fast_register; /* may write page addresses into keys */
	bool any_pd; /* may change the keys of every domain */
};

/* Bytes under a key or, if @bytes is set, bytes that came inline. */
struct mmu_segment {
	uint64_t address;
	uint32_t length, key;
	const uint8_t *bytes;
};

/* A run of bytes within a list of segments, which must be long enough to hold it. */
struct mmu_access {
	const struct mmu_client *client;
	enum mmu_right right;
	const struct mmu_segment *segments;
	uint32_t offset, length;
};

void mmu_init(struct mmu *mmu, struct model *model);
void mmu_reset(struct mmu *mmu);
void mmu_describe(struct prm_cmd_hca_cap *caps);

/* Keeps the reason in mmu->why, and gives false. To fail "with a reason" is to call this. */
bool mmu_explain(struct mmu *mmu, const char *format, ...) printf_like(2, 3) cold_path;

/* Whether the keys allow an access of any length. Its pages need not be present. */
bool mmu_allows(struct mmu *mmu, const struct mmu_access *access);

/* Points *@data at the bytes, where they lie if they are contiguous. Read them under guard. */
enum mmu_status mmu_gather(struct mmu *mmu, const struct mmu_access *access, const void **data);

/* Changes no byte unless every key allows it and every page is present. */
enum mmu_status mmu_scatter(struct mmu *mmu, const struct mmu_access *access, const void *data);

/* How many of the first bytes are allowed, present and contiguous; they lie at *@memory. */
uint32_t mmu_span(struct mmu *mmu, const struct mmu_access *access, void **memory);

/* On a word in the host's byte order. */
enum mmu_status mmu_compare_swap(struct mmu *mmu, const struct mmu_access *access, uint64_t compare,
				 uint64_t swap, uint64_t *original);
enum mmu_status mmu_fetch_add(struct mmu *mmu, const struct mmu_access *access, uint64_t add,
			      uint64_t *original);

struct mmu_masked {
	bool adds;
	uint64_t operand;
	union {
		uint64_t compare;
		uint64_t boundaries; /* of an addition: nothing is carried out of these bits */
	};
	uint64_t swap_mask, compare_mask;
};

/* The same on a word of 4 or 8 bytes, as long as the access. */
enum mmu_status mmu_masked_atomic(struct mmu *mmu, const struct mmu_access *access,
				  const struct mmu_masked *masked, uint64_t *original);

/* Runs a UMR work request of @size bytes. False, with a reason, if it changed nothing. */
bool mmu_run_umr(struct mmu *mmu, const struct mmu_client *client, const void *wqe, size_t size);

/* For send-with-invalidate: the check before the message is placed, and the change after. */
bool mmu_may_invalidate(struct mmu *mmu, const struct mmu_client *client, uint32_t key);
void mmu_invalidate(struct mmu *mmu, uint32_t key);

/* Commands. */
int mmu_create_key(struct mmu *mmu, struct command *command);
int mmu_query_key(struct mmu *mmu, struct command *command);
int mmu_destroy_key(struct mmu *mmu, struct command *command);
int mmu_query_special_keys(struct mmu *mmu, struct command *command);

bool mmu_ask_iommu(struct mmu *mmu, struct dma_cache *cache, uint64_t iova, bool write);

/* The memory at @address, if @cache holds all @length bytes from there on; else NULL. */
static always_inline uint8_t *mmu_cached(const struct mmu *mmu, const struct dma_cache *cache,
					 uint64_t address, uint32_t length)
{
	const uint64_t offset = address - cache->start;

	if (unlikely(cache->epoch != mmu->epoch || offset >= cache->length ||
		     length > cache->length - offset))
		return NULL;
	return not_null(cache->memory + offset);
}

/* Notes that @address leads to @iova, which @iommu holds, and so do up to @length bytes from it. */
static inline void mmu_remember(struct dma_cache *cache, uint64_t address, uint64_t length,
				const struct dma_cache *iommu, uint64_t iova)
{
	const uint64_t offset = iova - iommu->start;

	*cache = (struct dma_cache){ iommu->epoch, address, min_u64(length, iommu->length - offset),
				     iommu->memory + offset };
}

/* The memory at @iova, with *@length cut to what is contiguous; NULL if the IOMMU refuses. */
static always_inline uint8_t *mmu_dma(struct mmu *mmu, struct dma_cache *cache, uint64_t iova,
				      uint32_t *length, bool write)
{
	if (unlikely(cache->epoch != mmu->epoch || iova - cache->start >= cache->length) &&
	    !mmu_ask_iommu(mmu, cache, iova, write))
		return NULL;
	*length = min_u64(*length, cache->length - (iova - cache->start));
	return cache->memory + (iova - cache->start);
}

/* Counts and explains a guarded access that faulted. Gives false. */
bool mmu_memory_gone(struct mmu *mmu) cold_path;

#endif
