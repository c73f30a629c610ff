/* SPDX-License-Identifier: MIT */
/*
 * Where each writable key leads. libmlx5 takes the address in a request for a pointer, which is
 * wrong for a region with an iova of its own, for device memory and for an indirect key.
 *
 * A poll may read an entry while another thread deregisters its region. Entries are therefore used
 * again but never freed, and a reader trusts its copy only if the key is still there afterwards.
 */
#include "verbs/destination.h"

#include <inttypes.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "util/guard.h"
#include "util/heap.h"
#include "util/intercept.h"
#include "util/peek.h"
#include "verbs/context.h"

struct destination_entry {
	_Atomic uint32_t key; /* NO_QUEUE while the entry is spare */
	_Atomic uint32_t kind;
	_Atomic uint64_t start, length, address;
	struct destination_entry *next_spare;
};

/* Changed under the adapter's lock. */
struct destinations {
	struct table table; /* by the key's index */
	struct destination_entry *spare;
};

#define acquire(field) atomic_load_explicit(&(field), memory_order_acquire)
#define release(field, value) atomic_store_explicit(&(field), value, memory_order_release)

static always_inline struct destination_entry *entry_of(const struct context *context, uint32_t key)
{
	const struct destinations *all = context->destinations;

	return likely(all) ? table_get(&all->table, key >> MKEY_TAG_BITS) : NULL;
}

static void make_spare(struct context *context, struct destination_entry *entry)
{
	release(entry->key, NO_QUEUE);
	entry->next_spare = context->destinations->spare;
	context->destinations->spare = entry;
}

static struct destination_entry *claim_entry(struct context *context, uint32_t key)
{
	struct destination_entry *entry = entry_of(context, key);

	if (entry)
		return entry;
	if (!context->destinations)
		context->destinations = heap_alloc(sizeof(*context->destinations));
	if (!context->destinations)
		return NULL;
	entry = context->destinations->spare ?: heap_alloc(sizeof(*entry));
	if (!entry)
		return NULL;
	context->destinations->spare = entry->next_spare;
	release(entry->key, NO_QUEUE);
	if (!table_insert(&context->destinations->table, key >> MKEY_TAG_BITS, entry))
		return entry;
	make_spare(context, entry);
	return NULL;
}

int destination_add(struct context *context, const struct destination *destination)
{
	struct destination_entry *entry;

	pthread_mutex_lock(&context->adapter->lock);
	entry = claim_entry(context, destination->key);
	if (entry) {
		release(entry->key, NO_QUEUE);
		release(entry->kind, destination->kind);
		release(entry->start, destination->start);
		release(entry->length, destination->length);
		release(entry->address, destination->address);
		release(entry->key, destination->key);
	}
	pthread_mutex_unlock(&context->adapter->lock);
	return entry ? 0 : out_of_memory();
}

void destination_remove(struct context *context, uint32_t key)
{
	struct destination_entry *entry;

	pthread_mutex_lock(&context->adapter->lock);
	entry = entry_of(context, key);
	if (entry && entry->key == key) {
		table_remove(&context->destinations->table, key >> MKEY_TAG_BITS);
		make_spare(context, entry);
	}
	pthread_mutex_unlock(&context->adapter->lock);
}

void destinations_release(struct context *context)
{
	struct destination_entry *entry;

	if (!context->destinations)
		return;
	for (uint32_t index = 0; (entry = table_next(&context->destinations->table, &index));
	     index++)
		heap_free(entry);
	table_release(&context->destinations->table);
	while ((entry = context->destinations->spare)) {
		context->destinations->spare = entry->next_spare;
		heap_free(entry);
	}
	heap_free(context->destinations);
}

static always_inline bool find(const struct context *context, uint32_t key,
			       struct destination *found)
{
	struct destination_entry *entry = entry_of(context, key);

	if (unlikely(!entry || acquire(entry->key) != key))
		return false;
	*found = (struct destination){ key, acquire(entry->kind), acquire(entry->start),
				       acquire(entry->length), acquire(entry->address) };
	return acquire(entry->key) == key;
}

/* Nothing need be mapped there, which a card would report, so the kernel does the copy. */
static never_inline bool write_on_demand(uint64_t address, const void *data, size_t length)
{
	const struct iovec from = { (void *)data, length };
	const struct iovec to = { (void *)(uintptr_t)address, length };
	long done =
		direct_call(SYS_process_vm_writev, direct_call(SYS_gettid, 0), &from, 1, &to, 1, 0);

	/* A sandbox may forbid that call. */
	if (done < 0 && done != -EFAULT)
		done = peek(address, (void *)data, length, true);
	return done == (long)length;
}

/* The card takes only whole dwords. */
static never_inline void write_on_device(struct bus *bus, uint64_t address, const uint8_t *data,
					 size_t length)
{
	while (length) {
		uint8_t dword[sizeof(uint32_t)];
		const size_t skip = address % sizeof(dword);
		const size_t part = min_u64(length, sizeof(dword) - skip);

		if (part < sizeof(dword))
			bus_read_dwords(bus, address - skip, dword, sizeof(dword));
		memcpy(dword + skip, data, part);
		bus_write_dwords(bus, address - skip, dword, sizeof(dword));
		address += part;
		data += part;
		length -= part;
	}
}

static cold_path int refuse_range(const struct key_range *range)
{
	return refuse(EFAULT, "key %#x does not let %" PRIu64 " bytes be written at %#" PRIx64,
		      range->key, range->length, range->address);
}

static always_inline int write_to(struct context *context, const struct destination *destination,
				  const struct key_range *range, const void *data)
{
	const uint64_t offset = range->address - destination->start;
	const uint64_t address = destination->address + offset;
	bool written = true;

	if (unlikely(offset > destination->length || range->length > destination->length - offset))
		written = false;
	else if (likely(destination->kind == DESTINATION_PINNED))
		written = guard_copy((void *)(uintptr_t)address, data, range->length);
	else if (destination->kind == DESTINATION_ON_DEMAND)
		written = write_on_demand(address, data, range->length);
	else
		write_on_device(context->hca->bus, address, data, range->length);
	return likely(written) ? 0 : refuse_range(range);
}

int destination_null_key(struct context *context, uint32_t *key)
{
	struct prm_query_special_contexts_in in = { 0 };
	struct prm_query_special_contexts_out out = { 0 };
	int error;

	*key = context->adapter->null_key;
	if (*key)
		return 0;
	if (!hca_cap(context->hca, dump_fill_mkey))
		return refuse(EOPNOTSUPP, "the card has no key for the null region");
	error = hca_run(context->hca, QUERY_SPECIAL_CONTEXTS, &in, &out);
	if (!error)
		context->adapter->null_key = *key =
			prm_get(query_special_contexts_out, &out, dump_fill_mkey);
	return error;
}

/* Writes the whole of @range and moves *@data past it, or else has @walk go down into its key. */
static int visit(struct context *context, struct indirect_walk *walk, const struct key_range *range,
		 const uint8_t **data)
{
	struct destination destination;
	uint32_t null_key;
	int result = 0;

	if (find(context, range->key, &destination)) {
		result = write_to(context, &destination, range, *data);
	} else if (destination_null_key(context, &null_key) || range->key != null_key) {
		/* The message itself, or a later request, may have invalidated the key by now. */
		result = indirect_enter(context->hca, walk, range, false);
		return result == KEY_IS_DIRECT ? refuse_range(range) : result;
	}
	*data += range->length;
	return result;
}

static never_inline int write_indirectly(struct context *context, struct key_range range,
					 const uint8_t *data)
{
	struct indirect_walk walk = { 0 };
	int result;

	do
		result = visit(context, &walk, &range, &data) ?: indirect_next(&walk, &range);
	while (result > 0);
	indirect_end(&walk);
	return result;
}

int destination_write(struct context *context, const struct key_range *range, const void *data)
{
	struct destination destination;

	if (likely(find(context, range->key, &destination)))
		return write_to(context, &destination, range, data);
	return write_indirectly(context, *range, data);
}
