/* SPDX-License-Identifier: MIT */
/* The life of a host, and what it passes between a front end, the model and the wire. */
#include <string.h>

#include "check/stack.h"
#include "model/host/identity.h"
#include "model/host/internal.h"
#include "model/wire/capture.h"
#include "model/wire/sys.h"
#include "util/clock.h"
#include "util/guard.h"
#include "util/heap.h"
#include "util/log.h"

/* The pages of so small a mapping are made present before it is checked, to take the lock once. */
#define PIN_UNCHECKED_MOST (256 * KIB)

static void *on_dma(void *opaque, uint64_t iova, size_t *length, bool write)
{
	struct host *host = opaque;

	return iommu_translate(&host->iommu, iova, length, write);
}

static void *on_reserve(void *opaque, const struct model_route *route, size_t length)
{
	struct host *host = opaque;
	void *packet = host->wire->ops->reserve(host->wire, route, length);

	host->congested |= !packet;
	if (unlikely(host->capture)) {
		host->reserved_route = *route;
		host->reserved_packet = packet;
	}
	return packet;
}

static void on_transmit(void *opaque, size_t length)
{
	struct host *host = opaque;

	if (unlikely(host->capture))
		capture_sent(host->capture, &host->reserved_route, host->reserved_packet, length);
	host->wire->ops->transmit(host->wire, length);
}

static _Atomic uint64_t *on_note(void *opaque, uint32_t qpn)
{
	struct host *host = opaque;

	return host->wire->ops->note(host->wire, qpn);
}

static bool on_in_transit(void *opaque, const struct model_route *route, uint32_t qpn,
			  struct model_inquiry *inquiry)
{
	struct host *host = opaque;

	return host->wire->ops->in_transit(host->wire, route, qpn, inquiry);
}

static void on_flush(void *opaque)
{
	struct host *host = opaque;

	host->wire->ops->flush(host->wire, host->now);
}

static void on_departed(void *opaque, uint16_t lid, const _Atomic uint64_t *notes, size_t count)
{
	struct host *host = opaque;

	model_peer_departed(host->model, host->now, lid, notes, count);
	host->due = 0;
}

static bool roce_enabled(void *opaque)
{
	const struct host *host = opaque;

	return model_roce_enabled(host->model);
}

static void on_looped(void *opaque, const struct model_route *route, const void *packet,
		      size_t length)
{
	struct host *host = opaque;

	capture_sent(host->capture, route, packet, length);
}

static void on_violation(void *opaque, const char *words)
{
	log_line("model: violation: %s", words);
}

static const struct model_ops model_ops = {
	.dma = on_dma,
	.interrupt = host_interrupt,
	.reserve = on_reserve,
	.transmit = on_transmit,
	.violation = on_violation,
};

static never_inline void capture_train(struct host *host, const struct model_route *route,
				       const void *train, size_t length)
{
	uint8_t packet[MODEL_PACKET_MAX];
	size_t size;

	for (uint32_t i = 0; (size = model_packet_of_train(route, train, length, i, packet)); i++)
		capture_received(host->capture, route, packet, size);
}

void host_deliver(void *opaque, const struct model_route *route, const void *packet, size_t length)
{
	struct host *host = opaque;

	if (unlikely(host->capture) && route->train)
		capture_train(host, route, packet, length);
	else if (unlikely(host->capture))
		capture_received(host->capture, route, packet, length);
	model_receive(host->model, host->now, route, packet, length);
}

static void disconnect_interrupts(struct host *host)
{
	for (unsigned int i = 0; i < MODEL_VECTORS; i++) {
		sys_close(host->eventfds[i]);
		host->eventfds[i] = -1;
	}
}

static void unmap_all(struct host *host)
{
	uint64_t unmapped;

	iommu_unmap(&host->iommu, 0, UINT64_MAX, &unmapped);
}

/* Also for a host that is only partly made. */
static void destroy(struct host *host)
{
	pin_owner_leave(host->iommu.pins);
	if (host->model)
		model_destroy(host->model);
	if (host->wire)
		host->wire->ops->close(host->wire);
	identity_put(host->identity);
	capture_close(host->capture);
	host_close_stats(host);
	disconnect_interrupts(host);
	unmap_all(host);
	pin_owner_destroy(host->iommu.pins);
	pthread_mutex_destroy(&host->lock);
	heap_free(host);
}

static int create_model(struct host *host)
{
	host->model_ops = model_ops;
	if (host->capture)
		host->model_ops.looped = on_looped;
	if (host->wire->ops->note) {
		host->model_ops.note = on_note;
		host->model_ops.in_transit = on_in_transit;
	} else {
		host->model_ops.flush = on_flush;
	}
	host->wire->departed = on_departed;
	host->wire->roce_enabled = roce_enabled;
	host->wire->attend = host_attend;
	host->wire->opaque = host;
	host_connect_addresses(host);
	host->model = model_create(&host->config, &host->model_ops, host);
	return host->model ? 0 : refuse(ENOMEM, "no memory for the model");
}

int host_open(const struct host_settings *settings, struct host **result)
{
	struct host *host = heap_alloc(sizeof(*host));
	int error;

	if (!host)
		return refuse(ENOMEM, "no memory for the model");
	pthread_mutex_init(&host->lock, NULL);
	iommu_init(&host->iommu, &settings->faults);
	memset(host->eventfds, -1, sizeof(host->eventfds));
	host->stats_fd = host->keeper_fd = -1;
	host->local_driver = settings->local_driver;
	host->on_fabric = host_uses_fabric(settings);
	host->config.link = host->on_fabric ? settings->link : MODEL_LINK_ROCE;
	memcpy(host->name, settings->name, sizeof(host->name));
	host->config.quiet = settings->quiet;
	host->config.faults = settings->faults;

	error = guard_install();
	if (!error)
		error = host_open_stats(host, settings->stats);
	if (!error && settings->pcap)
		error = capture_open(settings->pcap, host->config.link, &host->capture);
	if (!error)
		error = identity_plug(settings, &host->config, &host->wire, &host->identity);
	if (!error)
		error = create_model(host);
	if (!error)
		error = host_start_check(host, settings);
	if (!error)
		error = host_start_thread(host);
	if (error) {
		destroy(host);
		return error;
	}
	host_enrol(host);
	*result = host;
	return 0;
}

void host_close(struct host *host)
{
	host_stop_thread(host);
	host_retire(host);
	destroy(host);
}

void host_reset(struct host *host)
{
	host_lock(host);
	model_reset(host->model);
	host_advance(host);
	host_unlock(host);
}

/* Another thread may have been at work when the process forked, so the model cannot be freed. */
void host_abandon(struct host *host)
{
	host->wire->ops->abandon(host->wire);
	disconnect_interrupts(host);
	host_close_stats(host);
	capture_close(host->capture);
	host->capture = NULL;
	host->pid = 0;
}

void host_bar_read(struct host *host, uint64_t offset, void *data, size_t length)
{
	host_lock(host);
	host_advance(host);
	model_bar_read(host->model, offset, data, length);
	host_unlock(host);
}

void host_bar_write(struct host *host, uint64_t offset, const void *data, size_t length)
{
	if (unlikely(host->checking)) {
		host_checked_write(host, offset, data, length);
		return;
	}
	host_lock(host);
	model_bar_write(host->model, offset, data, length);
	if (likely(offset % PRM_ADAPTER_PAGE_SIZE >= prm_offset(uar, blueflame)))
		host_advance_after_doorbell(host);
	else
		host_advance(host);
	host_note_write(host, offset);
	host_unlock(host);
}

void host_config_read(struct host *host, uint32_t offset, void *data, size_t length)
{
	host_lock(host);
	host_advance(host);
	model_config_read(host->model, offset, data, length);
	host_unlock(host);
}

void host_config_write(struct host *host, uint32_t offset, const void *data, size_t length)
{
	host_lock(host);
	model_config_write(host->model, offset, data, length);
	host_advance(host);
	host_unlock(host);
}

int host_shadow(struct host *host, uint64_t offset, size_t length, void *memory)
{
	int error;

	host_lock(host);
	host_advance(host);
	error = model_shadow(host->model, offset, length, memory);
	if (!error && memory)
		host->shadowed += length;
	else if (!error)
		host->shadowed -= min_u64(length, host->shadowed);

	host->shadow_changed = true;
	host->wire->ops->wake(host->wire);
	host_unlock(host);
	return error;
}

int host_dma_map(struct host *host, uint64_t iova, void *memory, uint64_t length,
		 unsigned int flags)
{
	const struct iommu_request request = {
		.iova = iova,
		.length = length,
		.memory = memory,
		.flags = flags,
		.stack = host->checking ? stack_capture() : 0,
	};
	const bool present = length <= PIN_UNCHECKED_MOST && !iommu_pin(&request);
	int error;

	host_lock(host);
	error = iommu_admit(&host->iommu, &request);
	if (!error && flags & HOST_DMA_TYPE1 && !(present && host->iommu.pins)) {
		const bool first = !host->iommu.pins;

		host_unlock(host);
		error = (first ? host_start_pinning(host) : 0) ?: iommu_pin(&request);
		host_lock(host);
	}
	if (!error)
		error = iommu_map(&host->iommu, &request);
	host_unlock(host);
	return error;
}

int host_dma_unmap(struct host *host, uint64_t iova, uint64_t length, uint64_t *unmapped)
{
	uint64_t bytes;
	int error;

	host_lock(host);
	error = iommu_unmap(&host->iommu, iova, length, &bytes);
	if (bytes)
		model_dma_changed(host->model);
	host_unlock(host);
	if (unmapped)
		*unmapped = bytes;
	return error;
}

bool host_dma_find(struct host *host, uint64_t iova, uint64_t *start, uint64_t *end)
{
	const struct range *range;

	host_lock(host);
	range = iova < UINT64_MAX ? tree_first_disjoint(&host->iommu.mappings, iova, iova + 1)
				  : NULL;
	if (range) {
		*start = range->start;
		*end = range->end;
	}
	host_unlock(host);
	return range;
}

void host_iommu_info(struct host *host, struct host_iommu_info *info)
{
	host_lock(host);
	*info = host->iommu.info;
	host_unlock(host);
}

size_t host_addresses(struct host *host, uint8_t (*gids)[16], size_t most)
{
	const size_t count = min_u64(host->wire->address_count, most);

	for (size_t i = 0; i < count; i++)
		memcpy(gids[i], host->wire->addresses[i], sizeof(gids[i]));
	return count;
}

void host_counters(struct host *host, struct model_counters *counters)
{
	host_lock(host);
	*counters = *model_counters(host->model);
	host_unlock(host);
}
