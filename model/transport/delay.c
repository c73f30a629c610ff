/* SPDX-License-Identifier: MIT */
/* A queue of copies, in the order of their sending, which is also that of their arrival. */
#include "model/transport/delay.h"

#include <string.h>

#include "model/fw/firmware.h"
#include "model/headers.h"
#include "model/transport/qp.h"
#include "util/guard.h"
#include "util/heap.h"

/* 64 MiB of the largest packets. A sender that has filled the cable waits. */
#define CABLE_PACKETS 16384

#define RELEASE_BATCH 64
#define CONGESTION_RETRY (200 * NS_PER_US)

struct delayed {
	struct list link;
	uint64_t due;
	struct path path;
	struct packet packet; /* of a frame, only the payload and its length */
	uint8_t payload[];
};

static struct delayed *make(struct model *model, const struct path *path,
			    const struct packet *packet)
{
	struct delayed *entry = NULL;

	if (model->delayed_count < CABLE_PACKETS)
		entry = heap_alloc(sizeof(*entry) + packet->length);
	if (!entry)
		return NULL;
	entry->due = model->now + model->config.faults.delay_us * NS_PER_US;
	entry->path = *path;
	entry->packet = *packet;
	entry->packet.payload = entry->payload;
	list_append(&model->delayed, &entry->link);
	model->delayed_count++;
	firmware_wake(model, entry->due);
	return entry;
}

static void discard(struct model *model, struct delayed *entry)
{
	list_remove(&entry->link);
	heap_free(entry);
	if (!--model->delayed_count)
		link_review_faults(model);
}

enum link_result delay_packet(struct engine *engine, const struct path *path,
			      const struct packet *packet)
{
	struct delayed *entry = make(engine->model, path, packet);

	if (!entry)
		return LINK_CONGESTED;
	if (!packet->length || guard_copy(entry->payload, packet->payload, packet->length))
		return LINK_SENT;
	discard(engine->model, entry);
	return LINK_UNREADABLE;
}

bool delay_frame(struct model *model, const uint8_t *frame, uint32_t length)
{
	struct path path = { .route = { .global = true, .ethernet = true } };
	struct delayed *entry;

	memcpy(path.route.dmac, frame, ETH_ALEN);
	memcpy(path.route.smac, frame + ETH_ALEN, ETH_ALEN);
	entry = make(model, &path, &(struct packet){ .length = length });
	if (entry)
		memcpy(entry->payload, frame, length);
	return entry;
}

/* False if the wire has no room. */
static bool release(struct model *model, const struct delayed *entry)
{
	const uint32_t length = entry->packet.length;
	void *room;

	if (!entry->path.route.ethernet)
		return link_carry(model->engine, &entry->path, &entry->packet) != LINK_CONGESTED;
	room = model->ops->reserve(model->opaque, &entry->path.route, length);
	if (!room)
		return false;
	memcpy(room, entry->payload, length);
	model->ops->transmit(model->opaque, length);
	return true;
}

/* One bit, which several destinations may share. */
static uint64_t destination_of(const struct delayed *entry)
{
	return UINT64_C(1) << (entry->path.route.dlid + entry->path.route.dmac[5]) % 64;
}

/* A peer that takes nothing holds up only the packets that are for it. */
void delay_progress(struct model *model)
{
	unsigned int released = 0;
	uint64_t congested = 0;

	list_for_each(entry, &model->delayed, struct delayed, link) {
		if (entry->due > model->now || released == RELEASE_BATCH) {
			firmware_wake(model, entry->due);
			break;
		}
		if (congested & destination_of(entry))
			continue;
		if (release(model, entry)) {
			discard(model, entry);
			released++;
		} else {
			congested |= destination_of(entry);
			firmware_wake(model, model->now + CONGESTION_RETRY);
		}
	}
}

void delay_shorten(struct model *model)
{
	const uint64_t latest = model->now + model->config.faults.delay_us * NS_PER_US;

	list_for_each(entry, &model->delayed, struct delayed, link)
		entry->due = min_u64(entry->due, latest);
}

void delay_halt(struct model *model)
{
	list_for_each(entry, &model->delayed, struct delayed, link) {
		if (!entry->path.own && entry->path.kind != PATH_TO_ADMINISTRATOR) {
			entry->path.kind = PATH_TO_PORT; /* no copies for a group's members here */
			release(model, entry);
		}
		discard(model, entry);
	}
}
