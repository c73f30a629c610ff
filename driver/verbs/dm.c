/* SPDX-License-Identifier: MIT */
/*
 * Allocating device memory, as Linux's mlx5_cmd_alloc_memic() does: the driver offers a free range
 * of the BAR's window, and firmware puts the memory somewhere in it or asks for another range.
 */
#include "verbs/dm.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "util/heap.h"
#include "verbs/mr.h"

#define UNIT (1U << PRM_MEMIC_BASE_ALIGN)

#define dm_cap(hca, name) prm_get(device_mem_cap, &(hca)->caps.device_memory, name)

static uint64_t window_start(const struct hca *hca)
{
	return prm_get64(device_mem_cap, &hca->caps.device_memory, memic_bar_start_addr);
}

uint64_t dm_max_size(const struct hca *hca)
{
	const size_t bar_size = hca->bus->bar_size;

	if (!dm_cap(hca, memic) || window_start(hca) > bar_size ||
	    dm_cap(hca, memic_bar_size) > bar_size - window_start(hca))
		return 0;
	return dm_cap(hca, max_memic_size);
}

static int free_in_card(struct hca *hca, const struct dm *dm)
{
	struct prm_dealloc_memic_in in = { 0 };
	int error;

	prm_set64(dealloc_memic_in, &in, memic_start_addr, dm->address);
	prm_set(dealloc_memic_in, &in, memic_size, align_up(dm->length, UNIT));
	error = hca_exec(hca, PRM_CMD_OP_DEALLOC_MEMIC, &in, sizeof(in), NULL, 0);
	return hca_dead(hca) ? 0 : error;
}

/* -EAGAIN if firmware wants another range. */
static int alloc_in_card(struct hca *hca, struct dm *dm, uint32_t log_alignment)
{
	const struct range *window = &dm->window;
	struct prm_alloc_memic_in in = { 0 };
	struct prm_alloc_memic_out out = { 0 };
	int error;

	prm_set64(alloc_memic_in, &in, range_start_addr, window->start);
	prm_set(alloc_memic_in, &in, range_size, window->end - window->start);
	prm_set(alloc_memic_in, &in, memic_size, align_up(dm->length, UNIT));
	prm_set(alloc_memic_in, &in, log_memic_addr_alignment, log_alignment);
	error = hca_run(hca, ALLOC_MEMIC, &in, &out);
	if (error)
		return error;
	dm->address = prm_get64(alloc_memic_out, &out, memic_start_addr);
	if (dm->address >= window->start && dm->address <= window->end - dm->length &&
	    !(dm->address % UNIT))
		return 0;
	free_in_card(hca, dm);
	return refuse(EPROTO,
		      "firmware put device memory at %#" PRIx64 ", outside the range offered",
		      dm->address);
}

static int place(struct adapter *adapter, struct dm *dm, uint32_t log_alignment)
{
	struct hca *hca = adapter->hca;
	const uint64_t page = getpagesize(), size = align_up(dm->length, page);
	const uint64_t end = window_start(hca) + dm_cap(hca, memic_bar_size);

	for (uint64_t start = window_start(hca); start + size <= end;) {
		const struct range *taken =
			tree_first(&adapter->device_memory, start, start + size);
		int error;

		if (taken) {
			start = taken->end;
			continue;
		}
		dm->window = (struct range){ .start = start, .end = start + size };
		error = alloc_in_card(hca, dm, log_alignment);
		if (!error)
			tree_insert(&adapter->device_memory, &dm->window);
		if (error != -EAGAIN)
			return error;
		start += page;
	}
	return refuse(ENOMEM, "the card's window for device memory has no room for %zu more bytes",
		      dm->length);
}

static void conceal(struct bus *bus, const struct dm *dm, uint64_t end)
{
	for (uint64_t page = dm->window.start; page < end; page += PRM_ADAPTER_PAGE_SIZE)
		bus_conceal(bus, page);
}

static int dm_destroy(struct object *object)
{
	struct dm *dm = container_of(object, struct dm, object);
	struct adapter *adapter = object->context->adapter;
	int error;

	pthread_mutex_lock(&adapter->setup_lock);
	error = free_in_card(adapter->hca, dm);
	if (!error && dm->exposed)
		conceal(adapter->hca->bus, dm, dm->window.end);
	if (!error)
		tree_remove(&adapter->device_memory, &dm->window);
	pthread_mutex_unlock(&adapter->setup_lock);
	if (!error)
		heap_free(dm);
	return error;
}

static const struct object_type dm_type = { .name = "device memory", .destroy = dm_destroy };

static int check_attr(const struct hca *hca, const struct ibv_alloc_dm_attr *attr)
{
	const uint32_t most_aligned =
		PRM_MEMIC_BASE_ALIGN + dm_cap(hca, log_max_memic_addr_alignment);

	if (!dm_max_size(hca))
		return refuse(EOPNOTSUPP, "the card has no device memory");
	if (attr->comp_mask)
		return refuse(EINVAL, "unknown attributes %#x of device memory", attr->comp_mask);
	if (!attr->length || attr->length > dm_max_size(hca))
		return refuse(EINVAL, "device memory has from 1 to %" PRIu64 " bytes, not %zu",
			      dm_max_size(hca), attr->length);
	if (attr->log_align_req > most_aligned)
		return refuse(EINVAL, "device memory is aligned to at most 2^%u bytes, not 2^%u",
			      most_aligned, attr->log_align_req);
	return 0;
}

int dm_create(struct context *context, const struct ibv_alloc_dm_attr *attr, struct dm **result)
{
	struct adapter *adapter = context->adapter;
	int error = check_attr(context->hca, attr);
	struct dm *dm;

	if (error)
		return error;
	dm = heap_alloc(sizeof(*dm));
	if (!dm)
		return out_of_memory();
	dm->length = attr->length;
	pthread_mutex_lock(&adapter->setup_lock);
	error = place(adapter, dm,
		      max_u64(attr->log_align_req, PRM_MEMIC_BASE_ALIGN) - PRM_MEMIC_BASE_ALIGN);
	pthread_mutex_unlock(&adapter->setup_lock);
	if (error) {
		heap_free(dm);
		return error;
	}
	dm->ibv.context = &context->verbs.context;
	dm->ibv.comp_mask = IBV_DM_MASK_HANDLE;
	dm->ibv.handle = (uint32_t)(dm->address / UNIT);
	object_add(&dm->object, context, &dm_type);
	*result = dm;
	return 0;
}

/* The card takes only aligned dwords. The errors are those of libmlx5's mlx5_access_dm(). */
static int check_copy(const struct dm *dm, uint64_t offset, size_t length)
{
	if (offset > dm->length || length > dm->length - offset)
		return refuse(EFAULT,
			      "%zu bytes at offset %" PRIu64 " do not lie in %zu of device memory",
			      length, offset, dm->length);
	if ((offset | length) % sizeof(uint32_t))
		return refuse(EINVAL,
			      "device memory is copied in multiples of 4 bytes, at such offsets");
	if (hca_dead(dm->object.context->hca))
		return refuse(EIO, "the card has failed");
	return 0;
}

int dm_write(struct dm *dm, uint64_t offset, const void *from, size_t length)
{
	int error = check_copy(dm, offset, length);

	if (!error)
		bus_write_dwords(dm->object.context->hca->bus, dm->address + offset, from, length);
	return error;
}

int dm_read(struct dm *dm, uint64_t offset, void *to, size_t length)
{
	int error = check_copy(dm, offset, length);

	if (!error)
		bus_read_dwords(dm->object.context->hca->bus, dm->address + offset, to, length);
	return error;
}

static int expose_locked(struct bus *bus, struct dm *dm)
{
	for (uint64_t at = dm->window.start; at < dm->window.end; at += PRM_ADAPTER_PAGE_SIZE) {
		void *page;
		int error = bus_expose(bus, at, &page);

		if (error) {
			conceal(bus, dm, at);
			dm->exposed = NULL;
			return error;
		}
		dm->exposed = dm->exposed ?: page;
	}
	return 0;
}

int dm_expose(struct dm *dm, void **memory)
{
	struct adapter *adapter = dm->object.context->adapter;
	int error;

	pthread_mutex_lock(&adapter->setup_lock);
	error = dm->exposed ? 0 : expose_locked(adapter->hca->bus, dm);
	pthread_mutex_unlock(&adapter->setup_lock);
	if (!error)
		*memory = (uint8_t *)dm->exposed + (dm->address - dm->window.start);
	return error;
}

/* The checks are those of Linux's uverbs, and the context is as in mlx5_ib_get_dm_mr(). */
int dm_create_key(struct dm *dm, const struct mkey_span *span, uint32_t *key)
{
	const unsigned int allowed = IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_ZERO_BASED;
	struct hca *hca = dm->object.context->hca;
	struct prm_mkc mkc = { 0 };

	if (span->access & ~allowed || !(span->access & IBV_ACCESS_ZERO_BASED))
		return refuse(EINVAL, "a region of device memory needs IBV_ACCESS_ZERO_BASED, and "
				      "beside it takes only local write and remote access");
	if (span->start > dm->length || span->length > dm->length - span->start)
		return refuse(EINVAL,
			      "%" PRIu64 " bytes at offset %" PRIu64
			      " do not lie in %zu of device memory",
			      span->length, span->start, dm->length);
	prm_set(mkc, &mkc, access_mode_1_0, PRM_MKC_ACCESS_MODE_MEMIC);
	prm_set(mkc, &mkc, access_mode_4_2, PRM_MKC_ACCESS_MODE_MEMIC >> 2);
	prm_set(mkc, &mkc, pd, span->pd);
	prm_set64(mkc, &mkc, start_addr, dm->address + span->start);
	prm_set64(mkc, &mkc, len, span->length);
	mkey_set_access(hca, &mkc, span->access);
	return mkey_create(hca, &mkc, NULL, 0, false, key);
}
