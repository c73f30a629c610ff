/* SPDX-License-Identifier: MIT */
/*
 * Firmware pages. They are cut from blocks, each of which serves one PCI function. Firmware hands
 * them back in any order, and is believed only about pages that it really has.
 */
#include "hca/pages.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "hca/command.h"
#include "hca/health.h"
#include "util/heap.h"
#include "util/list.h"
#include "util/log.h"

#define SMALLEST_BLOCK 32
#define LARGEST_BLOCK 512 /* a huge page */
#define WORD_BITS 64

#define RECLAIM_PATIENCE (5 * NS_PER_S)
#define RECLAIM_PAUSE_US 1000

struct block {
	struct range iova;
	struct list link; /* among those with a page to give */
	struct dma_buffer buffer;
	struct page_demand owner;
	unsigned int pages, lent;
	uint64_t is_lent[LARGEST_BLOCK / WORD_BITS];
};

struct pages {
	struct tree blocks;
	struct list unfilled;
	atomic_size_t lent;
	size_t limit;

	/* One batch. Its address list follows the command of a give, and the reply of a take. */
	struct {
		union {
			struct prm_manage_pages_in in;
			struct prm_manage_pages_out out;
		};
		uint8_t address[PAGES_BATCH][sizeof(be64)];
	} batch;
};

size_t pages_lent(const struct hca *hca)
{
	return atomic_load(&hca->pages->lent);
}

/* A block with a page to give. A new one is as large as what is @wanted. */
static int find_block(struct hca *hca, const struct page_demand *demand, uint64_t wanted,
		      struct block **result)
{
	struct pages *pages = hca->pages;
	struct block *block;
	int error;

	list_for_each(unfilled, &pages->unfilled, struct block, link) {
		if (same_function(&unfilled->owner, demand)) {
			*result = unfilled;
			return 0;
		}
	}
	block = heap_alloc(sizeof(*block));
	if (!block)
		return refuse(ENOMEM, "out of memory");
	block->owner = *demand;
	block->pages = min_u64(align_up(wanted, SMALLEST_BLOCK), LARGEST_BLOCK);
	error = dma_alloc(hca->bus, block->pages * PRM_ADAPTER_PAGE_SIZE, &block->buffer);
	if (error) {
		heap_free(block);
		return error;
	}
	block->iova.start = block->buffer.iova;
	block->iova.end = block->buffer.iova + block->buffer.size;
	tree_insert(&pages->blocks, &block->iova);
	list_append(&pages->unfilled, &block->link);
	*result = block;
	return 0;
}

static void forget_block(struct pages *pages, struct block *block)
{
	tree_remove(&pages->blocks, &block->iova);
	list_remove(&block->link);
	heap_free(block);
}

static uint64_t lend_page(struct block *block)
{
	unsigned int word = 0, bit;

	while (block->is_lent[word] == UINT64_MAX)
		word++;
	bit = __builtin_ctzll(~block->is_lent[word]);
	block->is_lent[word] |= UINT64_C(1) << bit;
	if (++block->lent == block->pages)
		list_remove(&block->link);
	return block->iova.start + (word * WORD_BITS + bit) * PRM_ADAPTER_PAGE_SIZE;
}

/* False if @address is no page that was lent to this function. */
static bool recall_page(struct hca *hca, const struct page_demand *demand, uint64_t address)
{
	struct pages *pages = hca->pages;
	struct range *range = tree_first_disjoint(&pages->blocks, address, address + 1);
	struct block *block;
	uint64_t index, bit;

	if (!range || address % PRM_ADAPTER_PAGE_SIZE)
		return false;
	block = container_of(range, struct block, iova);
	index = (address - range->start) / PRM_ADAPTER_PAGE_SIZE;
	bit = UINT64_C(1) << index % WORD_BITS;
	if (!same_function(&block->owner, demand) || !(block->is_lent[index / WORD_BITS] & bit))
		return false;

	block->is_lent[index / WORD_BITS] &= ~bit;
	if (block->lent-- == block->pages)
		list_append(&pages->unfilled, &block->link);
	if (!block->lent) {
		dma_free(hca->bus, &block->buffer);
		forget_block(pages, block);
	}
	return true;
}

static void prepare(struct prm_manage_pages_in *in, uint16_t op_mod,
		    const struct page_demand *demand, uint32_t count)
{
	memset(in, 0, sizeof(*in));
	hca_set_op_mod(in, op_mod);
	prm_set(manage_pages_in, in, function_id, demand->function);
	prm_set(manage_pages_in, in, embedded_cpu_function, demand->embedded_cpu);
	prm_set(manage_pages_in, in, input_num_entries, count);
}

/* Firmware waits for an answer, even if it is no. The cause of @error is kept. */
static int decline(struct hca *hca, const struct page_demand *demand, int error)
{
	struct prm_manage_pages_in in;
	char reason[256];

	snprintf(reason, sizeof(reason), "%s", log_reason());
	prepare(&in, PRM_PAGES_CANT_GIVE, demand, 0);
	command_exec_urgent(hca, PRM_CMD_OP_MANAGE_PAGES, &in, sizeof(in), NULL, 0);
	return refuse(-error, "cannot give firmware the %" PRId64 " pages that it wants: %s",
		      demand->count, reason);
}

static void take_back_batch(struct hca *hca, const struct page_demand *demand, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		recall_page(hca, demand, load_be64(hca->pages->batch.address[i]));
}

static int gather(struct hca *hca, const struct page_demand *demand, uint32_t count)
{
	struct pages *pages = hca->pages;

	if ((uint64_t)demand->count > pages->limit - pages_lent(hca))
		return refuse(ENOMEM, "it may have %zu in all", pages->limit);
	for (uint32_t done = 0; done < count;) {
		struct block *block;
		int error = find_block(hca, demand, demand->count - done, &block);

		if (error) {
			take_back_batch(hca, demand, done);
			return error;
		}
		while (done < count && block->lent < block->pages)
			store_be64(pages->batch.address[done++], lend_page(block));
	}
	return 0;
}

static int give(struct hca *hca, struct page_demand *demand)
{
	struct pages *pages = hca->pages;
	uint32_t count = min_u64(demand->count, PAGES_BATCH);
	struct prm_mbox_out out = { 0 };
	int error = gather(hca, demand, count);

	if (error)
		return decline(hca, demand, error);
	prepare(&pages->batch.in, PRM_PAGES_GIVE, demand, count);
	error = command_exec_urgent(hca, PRM_CMD_OP_MANAGE_PAGES, &pages->batch,
				    sizeof(pages->batch.in) + count * sizeof(be64), &out,
				    sizeof(out));

	/* Firmware may yet accept a batch that it is late to answer for. */
	if (!error || error == -ETIMEDOUT) {
		atomic_fetch_add(&pages->lent, count);
		demand->count -= count;
		return error;
	}
	take_back_batch(hca, demand, count);

	/* Unless it refused the batch itself, firmware has heard nothing yet. */
	return prm_get(mbox_out, &out, status) || hca_dead(hca) ? error
								: decline(hca, demand, error);
}

static int accept_batch(struct hca *hca, const struct page_demand *demand, uint32_t asked,
			uint32_t count)
{
	if (count > asked) {
		health_fail(hca, "firmware returned %u pages when asked for %u", count, asked);
		return health_refuse(hca);
	}
	for (uint32_t i = 0; i < count; i++) {
		uint64_t address = load_be64(hca->pages->batch.address[i]);

		if (!recall_page(hca, demand, address)) {
			health_fail(hca, "firmware returned page 0x%" PRIx64 ", which it never had",
				    address);
			return health_refuse(hca);
		}
	}
	atomic_fetch_sub(&hca->pages->lent, count);
	return 0;
}

/* Firmware may return fewer than asked; none ends the demand. */
static int take(struct hca *hca, struct page_demand *demand)
{
	struct pages *pages = hca->pages;
	uint32_t asked = min_u64(-demand->count, PAGES_BATCH), count;
	struct prm_manage_pages_in in;
	int error;

	prepare(&in, PRM_PAGES_TAKE, demand, asked);
	error = command_exec_urgent(hca, PRM_CMD_OP_MANAGE_PAGES, &in, sizeof(in), &pages->batch,
				    sizeof(pages->batch.out) + asked * sizeof(be64));
	if (error)
		return error;
	count = prm_get(manage_pages_out, &pages->batch.out, output_num_entries);
	demand->count = count ? demand->count + count : 0;
	return accept_batch(hca, demand, asked, count);
}

int pages_serve(struct hca *hca, struct page_demand *demand)
{
	int error = 0;

	if (hca_dead(hca))
		error = health_refuse(hca);
	else if (demand->count)
		error = demand->count > 0 ? give(hca, demand) : take(hca, demand);
	if (error)
		demand->count = 0;
	return error;
}

static int give_for_startup(struct hca *hca, uint16_t stage)
{
	struct prm_query_pages_in in = { 0 };
	struct prm_query_pages_out out;
	struct page_demand demand;
	int error;

	hca_set_op_mod(&in, stage);
	prm_set(query_pages_in, &in, embedded_cpu_function, hca->embedded_cpu);
	error = hca_run(hca, QUERY_PAGES, &in, &out);
	if (error)
		return error;
	demand = (struct page_demand){
		.function = prm_get(query_pages_out, &out, function_id),
		.embedded_cpu = hca->embedded_cpu,
		.count = (int32_t)prm_get(query_pages_out, &out, num_pages),
	};
	while (demand.count)
		error = pages_serve(hca, &demand);
	return error;
}

int pages_give_for_boot(struct hca *hca)
{
	return give_for_startup(hca, PRM_BOOT_PAGES);
}

int pages_give_for_init(struct hca *hca)
{
	return give_for_startup(hca, PRM_INIT_PAGES);
}

static struct block *any_block(const struct pages *pages)
{
	return pages->blocks.root ? container_of(pages->blocks.root, struct block, iova) : NULL;
}

/* Firmware may need a moment to part with its pages, so only a long stall is a failure. */
static int reclaim(struct hca *hca)
{
	uint64_t patience = min_u64(RECLAIM_PATIENCE, hca->timeout);
	uint64_t deadline = clock_now() + patience;

	while (any_block(hca->pages) && !hca_dead(hca)) {
		struct page_demand demand = any_block(hca->pages)->owner;
		size_t before = pages_lent(hca);
		int error;

		demand.count = -(int64_t)before;
		error = pages_serve(hca, &demand);
		if (error)
			return error;
		if (pages_lent(hca) < before)
			deadline = clock_now() + patience;
		else if (clock_now() < deadline)
			usleep(RECLAIM_PAUSE_US);
		else
			return refuse(ETIMEDOUT, "firmware keeps %zu pages", before);
	}
	return 0;
}

int pages_create(struct hca *hca)
{
	uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);

	hca->pages = heap_alloc(sizeof(*hca->pages));
	if (!hca->pages)
		return refuse(ENOMEM, "out of memory");
	list_init(&hca->pages->unfilled);
	hca->pages->limit = min_u64(PAGES_LIMIT, memory / 2 / PRM_ADAPTER_PAGE_SIZE);
	return 0;
}

int pages_destroy(struct hca *hca)
{
	int error = reclaim(hca);

	while (any_block(hca->pages))
		forget_block(hca->pages, any_block(hca->pages));
	heap_free(hca->pages);
	hca->pages = NULL;
	return error;
}
