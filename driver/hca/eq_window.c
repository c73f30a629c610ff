/* SPDX-License-Identifier: MIT */
/*
 * An event queue that overruns ends the card, and a process can be kept from reading one for any
 * length of time. So a queue needs room for all that its objects can raise. But no command resizes
 * a queue, and Linux never has two for one type of event, so none can be replaced without a gap.
 * And a ring for every object that a card can have would pin 128 MiB.
 *
 * The ring therefore has all those addresses, and the IOMMU has memory behind only a part of them.
 * A card touches no entry but the one that it is writing.
 *
 *            first     consumer      producer                  end
 *     . . . . |==========|#############|========================| . . . . . .
 *              <- chunk ->  <------------- at least wanted ----->
 */
#include "hca/eq_window.h"

#include "hca/cancel.h"
#include "hca/health.h"
#include "util/heap.h"
#include "util/log.h"

#define SMALLEST_CHUNK (64 * KIB)
#define FEWEST_CHUNKS 4

/* The card is given the ring as pages of this size. */
#define RING_ALIGNMENT (2 * MIB)

struct eq_window {
	uint32_t base, chunk_entries;

	pthread_mutex_t lock; /* guards all below; only the consumer changes the first chunk */
	uint32_t first, end; /* they count entries as the consumer does */
	uint32_t wanted;
	bool stuck; /* a chunk could not be unmapped */
	struct dma_buffer chunks[];
};

static uint32_t chunk_entries(const struct hca *hca)
{
	return max_u64(SMALLEST_CHUNK, hca->bus->page_size) / sizeof(struct prm_eqe);
}

bool eq_window_suits(const struct hca *hca, uint32_t entries)
{
	return entries / FEWEST_CHUNKS >= chunk_entries(hca);
}

static struct dma_buffer *chunk_at(const struct eq *eq, uint32_t index)
{
	return &eq->window->chunks[index % eq->entries >> log2_down(eq->window->chunk_entries)];
}

static struct prm_eqe *entry_at(const struct eq *eq, uint32_t index)
{
	return (struct prm_eqe *)chunk_at(eq, index)->memory +
	       (index & (eq->window->chunk_entries - 1));
}

static void free_chunk(struct eq *eq, uint32_t index)
{
	eq->window->stuck |= !dma_free_at(eq->hca->bus, chunk_at(eq, index));
}

/* The consumer may be anywhere in the first chunk. */
static bool holds(const struct eq_window *window, uint32_t end, uint32_t entries)
{
	return end - window->first >= entries + window->chunk_entries;
}

static int grow(struct eq *eq)
{
	struct eq_window *window = eq->window;

	for (; !holds(window, window->end, window->wanted); window->end += window->chunk_entries) {
		const uint64_t offset = window->end % eq->entries * sizeof(struct prm_eqe);
		int error = dma_alloc_at(eq->hca->bus, eq->ring.iova + offset,
					 window->chunk_entries * sizeof(struct prm_eqe),
					 chunk_at(eq, window->end));

		if (error)
			return error;
		for (uint32_t i = 0; i < window->chunk_entries; i++)
			prm_set(eqe, entry_at(eq, window->end + i), owner,
				!(window->end & eq->entries));
	}
	return 0;
}

/* One chunk too many stays, and so does room beyond any events that are still unread. */
static void shrink(struct eq *eq)
{
	struct eq_window *window = eq->window;

	while (holds(window, window->end, window->wanted + 2 * window->chunk_entries)) {
		const uint32_t end = window->end - window->chunk_entries;

		if (eq_is_written(eq, entry_at(eq, end - window->wanted), end - window->wanted))
			break;
		free_chunk(eq, end);
		window->end = end;
	}
}

int eq_window_resize(struct eq *eq, uint32_t entries)
{
	hold_cancellation();
	struct eq_window *window = eq->window;
	const uint32_t most = eq->entries - window->chunk_entries - window->base;
	uint32_t before;
	int error = 0;

	if (entries > most)
		return refuse(ENOMEM, "an event queue takes %u events at most", most);
	pthread_mutex_lock(&window->lock);
	before = window->wanted;
	window->wanted = window->base + entries;
	if (window->wanted > before)
		error = grow(eq);
	else
		shrink(eq);
	if (error)
		window->wanted = before;
	pthread_mutex_unlock(&window->lock);
	return error;
}

/* The chunk goes before the next comes, so that this needs no more locked memory than there was. */
static bool slide(struct eq *eq)
{
	hold_cancellation();
	struct eq_window *window = eq->window;
	bool has_memory;

	pthread_mutex_lock(&window->lock);
	if (window->first != window->end && window->first != eq->consumed) {
		free_chunk(eq, window->first);
		window->first += window->chunk_entries;
		grow(eq);
	}
	has_memory = window->first != window->end;
	pthread_mutex_unlock(&window->lock);
	return has_memory;
}

struct prm_eqe *eq_window_entry(struct eq *eq)
{
	if (eq->consumed % eq->window->chunk_entries || slide(eq))
		return entry_at(eq, eq->consumed);
	if (!hca_dead(eq->hca))
		health_fail(eq->hca, "an event queue cannot move on: %s", log_reason());
	return NULL;
}

int eq_window_create(struct eq *eq, uint32_t base)
{
	const uint32_t each = chunk_entries(eq->hca);
	const size_t size = eq->entries * sizeof(struct prm_eqe);
	struct eq_window *window =
		heap_alloc(sizeof(*window) + eq->entries / each * sizeof(window->chunks[0]));
	int error;

	if (!window)
		return refuse(ENOMEM, "out of memory");
	error = bus_iova_alloc(eq->hca->bus, size, max_u64(RING_ALIGNMENT, eq->hca->bus->page_size),
			       0, &eq->ring.iova);
	if (error) {
		heap_free(window);
		return error;
	}
	pthread_mutex_init(&window->lock, NULL);
	window->base = window->wanted = base;
	window->chunk_entries = each;
	eq->ring.size = size;
	eq->window = window;
	error = grow(eq);
	if (error)
		eq_window_destroy(eq, false);
	return error;
}

void eq_window_destroy(struct eq *eq, bool in_use)
{
	struct eq_window *window = eq->window;

	for (; !in_use && window->first != window->end; window->first += window->chunk_entries)
		free_chunk(eq, window->first);
	if (!in_use && !window->stuck)
		bus_iova_free(eq->hca->bus, eq->ring.iova, eq->ring.size);
	pthread_mutex_destroy(&window->lock);
	heap_free(window);
	eq->window = NULL;
	eq->ring = (struct dma_buffer){ 0 };
}
