/* SPDX-License-Identifier: MIT */
/*
 * The switch between the cards of one machine. No process runs it: a sender finds the inbox that
 * an address names, claims a ring there, and writes packets straight into it.
 */
#include <string.h>

#include "model/wire/inbox.h"
#include "model/wire/wire.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/list.h"
#include "util/log.h"
#include "util/table.h"

#define RECEIVE_BATCH 16 /* from each ring, in one call */

/* A card that was polling is woken if it leaves packets lying for this long. */
#define REMINDER_PERIOD (50 * NS_PER_US)

/* How often a full ring makes a sender ask whether its card lives. */
#define PROBE_PERIOD (20 * NS_PER_MS)

/* As in a real switch, packets for a port that has taken none for this long are discarded. */
#define STALL_LIMIT (2 * NS_PER_S)

/* A locally administered address, which ends in the LID. */
static const uint8_t mac_prefix[4] = { 0x02, 0xba, 0x5e, 0x00 };

/* The way to one card. */
struct outlet {
	struct inbox box;
	struct ring_writer writer;
	struct list written, unread; /* in the fabric's lists of those names */

	uint64_t reminded_of; /* the reader's position when it was last woken, plus 1 */
	uint64_t last_consumed, last_written; /* at the last look for unread packets */
	uint64_t stalled_on, stalled_since, next_probe;
};

/* The way from one card. */
struct inlet {
	struct ring_end reader; /* its key is the sender's identity */
	struct inbox sender; /* not mapped if it had gone before it was noticed */
	struct list link;
	bool broken;
};

struct fabric {
	struct wire wire;
	struct inbox_prefix prefix;
	struct inbox box;
	enum model_link link;
	uint64_t now;

	struct outlet *reserved; /* NULL if the packet goes nowhere */
	struct list written; /* since the last flush */
	struct list unread; /* as far as is known */
	uint64_t next_reminder;
	bool complained;

	struct list inlets;
	unsigned int changes_seen, bell_seen;
	bool input_waits;

	struct inlet *inlet_at[INBOX_RINGS];
	struct table outlets; /* by LID */
	uint8_t nowhere[MODEL_PACKET_MAX];
};

static struct fabric *fabric_of(struct wire *wire)
{
	return container_of(wire, struct fabric, wire);
}

static cold_path void complain(struct fabric *fabric, uint16_t lid, int error)
{
	if (!fabric->complained)
		log_line("model: packets to or from LID %u are being lost: %s", lid,
			 error == -EUSERS   ? "too many cards send to it"
			 : error == -ENOSPC ? "/dev/shm is full"
					    : strerrordesc_np(-error));
	fabric->complained = true;
}

static void wake(struct fabric *fabric, struct inbox *box)
{
	fabric->wire.counters.wire_wakeups++;
	inbox_ring_bell(box);
}

/*
 * A full barrier stands between the caller's news and this look at the flag, as one does between
 * the sleeper's setting the flag and its last look for news. One of the two sees the other.
 */
static bool wake_if_listening(struct fabric *fabric, struct inbox *box)
{
	if (!atomic_load(&box->head->listening) || !atomic_exchange(&box->head->listening, false))
		return false;
	wake(fabric, box);
	return true;
}

static void outlet_close(struct fabric *fabric, struct outlet *outlet)
{
	table_remove(&fabric->outlets, inbox_lid(outlet->box.identity));
	list_remove(&outlet->written);
	list_remove(&outlet->unread);
	inbox_unmap_ring(outlet->writer.end.ring);
	inbox_close(&outlet->box);
	heap_free(outlet);
}

static int claim_ring(struct fabric *fabric, struct outlet *outlet)
{
	struct inbox_head *head = outlet->box.head;

	for (unsigned int i = 0; i < INBOX_RINGS; i++) {
		uint64_t nobody = 0;
		struct ring *ring;
		int error;

		if (atomic_load(&head->senders[i]))
			continue;
		ring = inbox_map_ring(&outlet->box, i);
		if (!ring)
			return -ENOMEM;
		error = ring_start(&outlet->writer, ring, fabric->box.identity);
		if (error)
			return error;
		if (atomic_compare_exchange_strong(&head->senders[i], &nobody,
						   fabric->box.identity)) {
			atomic_fetch_add(&head->changes, 1);
			return 0;
		}
		inbox_unmap_ring(ring);
		outlet->writer.end.ring = NULL;
	}
	return -EUSERS;
}

static void close_outlets(struct fabric *fabric, bool all)
{
	struct outlet *outlet;

	for (uint32_t lid = 0; (outlet = table_next(&fabric->outlets, &lid)); lid++) {
		if (all) {
			atomic_fetch_add(&outlet->box.head->changes, 1);
			wake_if_listening(fabric, &outlet->box);
		}
		if (all || inbox_gone(&outlet->box))
			outlet_close(fabric, outlet);
	}
}

static cold_path struct outlet *outlet_open(struct fabric *fabric, uint16_t lid)
{
	struct outlet *outlet;
	struct inbox box;
	int error = inbox_open(&fabric->prefix, lid, fabric->link, &box);

	if (error) {
		if (error != -ENOENT)
			complain(fabric, lid, error);
		return NULL;
	}
	close_outlets(fabric, false);
	outlet = heap_alloc(sizeof(*outlet));
	if (!outlet) {
		inbox_close(&box);
		return NULL;
	}
	outlet->box = box;
	list_init(&outlet->written);
	list_init(&outlet->unread);
	error = table_insert(&fabric->outlets, lid, outlet);
	if (!error)
		error = claim_ring(fabric, outlet);
	if (error) {
		complain(fabric, lid, error);
		outlet_close(fabric, outlet);
		return NULL;
	}
	inbox_close_file(&outlet->box);
	return outlet;
}

static struct outlet *outlet_for(struct fabric *fabric, const struct model_route *route)
{
	uint16_t lid = route->dlid;
	struct outlet *outlet;

	if (fabric->link == MODEL_LINK_ROCE) {
		if (memcmp(route->dmac, mac_prefix, sizeof(mac_prefix)) != 0)
			return NULL;
		lid = route->dmac[4] << 8 | route->dmac[5];
	}
	outlet = table_get(&fabric->outlets, lid);
	if (likely(outlet && !inbox_gone(&outlet->box)))
		return outlet;
	if (outlet)
		outlet_close(fabric, outlet);
	if (!lid || lid > INBOX_LID_MAX || lid == inbox_lid(fabric->box.identity))
		return NULL;
	return outlet_open(fabric, lid);
}

/* The ring is full. True while there is hope that its card will make room. */
static bool worth_waiting(struct fabric *fabric, struct outlet *outlet)
{
	if (!outlet->stalled_since || outlet->stalled_on != outlet->writer.consumed) {
		outlet->stalled_on = outlet->writer.consumed;
		outlet->stalled_since = clock_now();
		outlet->next_probe = outlet->stalled_since + PROBE_PERIOD;
	}
	if (fabric->now >= outlet->next_probe) {
		outlet->next_probe = fabric->now + PROBE_PERIOD;
		inbox_reap(&fabric->prefix, inbox_lid(outlet->box.identity));
	}
	return fabric->now < outlet->stalled_since + STALL_LIMIT;
}

static void *fabric_reserve(struct wire *wire, const struct model_route *route, size_t length)
{
	struct fabric *fabric = fabric_of(wire);
	struct outlet *outlet = outlet_for(fabric, route);
	void *packet;
	int error;

	fabric->reserved = NULL;
	if (!outlet)
		return fabric->nowhere;
	error = ring_reserve(&outlet->writer, route, length, &packet);
	if (likely(!error)) {
		fabric->reserved = outlet;
		return packet;
	}
	if (error != -EAGAIN)
		complain(fabric, inbox_lid(outlet->box.identity), error);
	return error == -EAGAIN && worth_waiting(fabric, outlet) ? NULL : fabric->nowhere;
}

static void fabric_transmit(struct wire *wire, size_t length)
{
	struct fabric *fabric = fabric_of(wire);
	struct outlet *outlet = fabric->reserved;

	if (unlikely(!outlet)) {
		wire->counters.wire_dropped++;
		return;
	}
	ring_commit(&outlet->writer, length);
	if (list_empty(&outlet->written))
		list_append(&fabric->written, &outlet->written);
}

/*
 * A card whose program polls does not listen, and its thread notices only after a while that the
 * program has stopped. A sender that is waiting for it knows sooner.
 */
static void remind(struct fabric *fabric)
{
	list_for_each(outlet, &fabric->unread, struct outlet, unread) {
		const uint64_t consumed = atomic_load_explicit(&outlet->writer.end.ring->consumed,
							       memory_order_relaxed);

		if (consumed == outlet->writer.end.position) {
			list_remove(&outlet->unread);
		} else if (consumed == outlet->last_consumed && consumed < outlet->last_written) {
			if (outlet->reminded_of != consumed + 1)
				wake(fabric, &outlet->box);
			outlet->reminded_of = consumed + 1;
			list_remove(&outlet->unread);
		}
		outlet->last_consumed = consumed;
		outlet->last_written = outlet->writer.end.position;
	}
}

static bool fabric_flush(struct wire *wire, uint64_t now)
{
	struct fabric *fabric = fabric_of(wire);

	fabric->now = now;
	list_for_each(outlet, &fabric->written, struct outlet, written)
		ring_publish(&outlet->writer);
	if (!list_empty(&fabric->written))
		__sync_synchronize();
	list_for_each(outlet, &fabric->written, struct outlet, written) {
		list_remove(&outlet->written);
		if (!wake_if_listening(fabric, &outlet->box) && list_empty(&outlet->unread))
			list_append(&fabric->unread, &outlet->unread);
	}
	if (now >= fabric->next_reminder) {
		fabric->next_reminder = now + REMINDER_PERIOD;
		remind(fabric);
	}
	return true;
}

static void inlet_open(struct fabric *fabric, unsigned int index, uint64_t identity)
{
	struct inlet *inlet = heap_alloc(sizeof(*inlet));
	int error = -ENOMEM;

	if (inlet && (inlet->reader.ring = inbox_map_ring(&fabric->box, index)))
		error = inbox_open(&fabric->prefix, inbox_lid(identity), fabric->link,
				   &inlet->sender);
	if (error && error != -ENOENT) {
		complain(fabric, inbox_lid(identity), error);
		inbox_unmap_ring(inlet ? inlet->reader.ring : NULL);
		heap_free(inlet);
		fabric->changes_seen--; /* to try again */
		return;
	}
	inbox_close_file(&inlet->sender);
	inlet->sender.identity = identity;
	inlet->reader.key = identity;
	list_append(&fabric->inlets, &inlet->link);
	fabric->inlet_at[index] = inlet;
}

static void inlet_close(struct fabric *fabric, unsigned int index)
{
	struct inlet *inlet = fabric->inlet_at[index];

	fabric->inlet_at[index] = NULL;
	list_remove(&inlet->link);
	inbox_unmap_ring(inlet->reader.ring);
	inbox_close(&inlet->sender);
	heap_free(inlet);
}

static bool inlet_ready(const struct inlet *inlet)
{
	return !inlet->broken && ring_ready(&inlet->reader);
}

/* Opens the rings of new senders, and frees those of the departed once they have been read. */
static cold_path void review_senders(struct fabric *fabric)
{
	struct inbox_head *head = fabric->box.head;
	bool again = false;

	fabric->changes_seen = atomic_load(&head->changes);
	for (unsigned int i = 0; i < INBOX_RINGS; i++) {
		const uint64_t identity = atomic_load(&head->senders[i]);
		struct inlet *inlet;

		if (identity && !fabric->inlet_at[i])
			inlet_open(fabric, i, identity);
		inlet = fabric->inlet_at[i];
		if (!inlet || (inlet->sender.head && !inbox_gone(&inlet->sender)))
			continue;
		if (inlet_ready(inlet)) {
			again = true;
			continue;
		}
		inlet_close(fabric, i);
		inbox_free_ring(&fabric->box, i);
	}
	fabric->changes_seen -= again;
	close_outlets(fabric, false);
}

static bool senders_changed(const struct fabric *fabric)
{
	return atomic_load(&fabric->box.head->changes) != fabric->changes_seen;
}

static unsigned int inlet_receive(struct fabric *fabric, struct inlet *inlet, wire_sink *sink,
				  void *opaque)
{
	struct ring_packet packet;
	unsigned int count = 0;
	int found = 0;

	while (count < RECEIVE_BATCH && (found = ring_take(&inlet->reader, &packet)) > 0) {
		if (fabric->link == MODEL_LINK_IB) {
			packet.route.slid = inbox_lid(inlet->reader.key);
			packet.route.dlid = inbox_lid(fabric->box.identity);
		}
		sink(opaque, &packet.route, packet.data, packet.length);
		count++;
	}
	if (unlikely(found < 0)) {
		fabric->wire.counters.wire_malformed++;
		inlet->broken = true;
	}
	if (ring_release(&inlet->reader) && inlet->sender.head)
		wake_if_listening(fabric, &inlet->sender);
	return count;
}

static unsigned int fabric_receive(struct wire *wire, wire_sink *sink, void *opaque)
{
	struct fabric *fabric = fabric_of(wire);
	unsigned int count = 0;

	if (unlikely(senders_changed(fabric)))
		review_senders(fabric);
	list_for_each(inlet, &fabric->inlets, struct inlet, link)
		if (inlet_ready(inlet))
			count += inlet_receive(fabric, inlet, sink, opaque);
	return count;
}

static void fabric_listen(struct wire *wire, bool for_input)
{
	struct fabric *fabric = fabric_of(wire);
	struct inbox_head *head = fabric->box.head;

	fabric->bell_seen = atomic_load(&head->bell);
	fabric->input_waits = false;
	if (for_input != atomic_load(&head->listening))
		atomic_store(&head->listening, for_input);
	if (!for_input)
		return;
	__sync_synchronize();
	if (senders_changed(fabric))
		review_senders(fabric);
	list_for_each(inlet, &fabric->inlets, struct inlet, link)
		fabric->input_waits |= inlet_ready(inlet);
}

static void fabric_sleep(struct wire *wire, uint64_t until)
{
	struct fabric *fabric = fabric_of(wire);
	struct inbox_head *head = fabric->box.head;

	if (!fabric->input_waits)
		inbox_wait(&fabric->box, fabric->bell_seen, until);
	if (atomic_load(&head->listening))
		atomic_store(&head->listening, false);
}

static void fabric_wake(struct wire *wire)
{
	wake(fabric_of(wire), &fabric_of(wire)->box);
}

static void fabric_unplug(struct wire *wire)
{
	inbox_remove(&fabric_of(wire)->prefix, &fabric_of(wire)->box);
}

static void fabric_abandon(struct wire *wire)
{
	inbox_close_file(&fabric_of(wire)->box);
}

static void fabric_close(struct wire *wire)
{
	struct fabric *fabric = fabric_of(wire);

	fabric_unplug(wire);
	close_outlets(fabric, true);
	table_release(&fabric->outlets);
	for (unsigned int i = 0; i < INBOX_RINGS; i++)
		if (fabric->inlet_at[i])
			inlet_close(fabric, i);
	inbox_close(&fabric->box);
	heap_free(fabric);
	inbox_reap_all();
}

static const struct wire_ops fabric_ops = {
	.reserve = fabric_reserve,
	.transmit = fabric_transmit,
	.flush = fabric_flush,
	.receive = fabric_receive,
	.listen = fabric_listen,
	.sleep = fabric_sleep,
	.wake = fabric_wake,
	.unplug = fabric_unplug,
	.abandon = fabric_abandon,
	.close = fabric_close,
};

int fabric_open(const char *name, struct model_config *config, struct wire **wire)
{
	struct fabric *fabric = heap_alloc(sizeof(*fabric));
	int error;

	if (!fabric)
		return refuse(ENOMEM, "no memory to join the fabric");
	inbox_reap_all();
	error = inbox_prefix(name, &fabric->prefix);
	if (!error)
		error = inbox_create(&fabric->prefix, config->link, &fabric->box);
	if (error) {
		heap_free(fabric);
		return error;
	}
	fabric->wire.ops = &fabric_ops;
	fabric->link = config->link;
	list_init(&fabric->written);
	list_init(&fabric->unread);
	list_init(&fabric->inlets);

	config->lid = inbox_lid(fabric->box.identity);
	memcpy(config->mac, mac_prefix, sizeof(mac_prefix));
	config->mac[4] = config->lid >> 8;
	config->mac[5] = config->lid & 0xff;
	config->guid = wire_guid(config->mac);
	config->mtu = 4096;
	*wire = &fabric->wire;
	return 0;
}
