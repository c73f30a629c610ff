/* SPDX-License-Identifier: MIT */
/* Addresses, loopback, the injected faults of the link, and the checks on arrival. */
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <string.h>

#include "model/headers.h"
#include "model/transport/administrator.h"
#include "model/transport/dc.h"
#include "model/transport/delay.h"
#include "util/guard.h"
#include "util/inet.h"
#include "util/log.h"

#define GID_SIZE 16
#define LOWEST_UDP_SOURCE_PORT 0xc000
#define PKEY_FULL_MEMBER 0x8000
#define GSI_QPN 1
#define ICRC_SIZE 4

#define LOSS_MEMORY (10 * NS_PER_S)
#define LONGEST_HOLD (50 * NS_PER_US)

static bool is_roce(const struct model *model)
{
	return model->config.link == MODEL_LINK_ROCE;
}

static always_inline bool owns_address(const struct model *model, const struct model_route *route)
{
	if (!is_roce(model))
		return route->dlid == model->port.lid;
	for (size_t i = 0; i < CARD_GIDS; i++) {
		const struct card_gid *entry = &model->port.gids[i];

		if (entry->valid && !memcmp(entry->gid, route->dgid, GID_SIZE) &&
		    (entry->vlan_id == route->vlan_id || model->config.roce_only))
			return true;
	}
	return false;
}

static bool set_roce_source(struct engine *engine, struct model_route *route,
			    const struct card_gid *source)
{
	if (!engine->model->port.roce_enabled)
		return explain(engine, "RoCE is not enabled on the vport");
	if (source->roce_version != PRM_ROCE_VERSION_2)
		route->udp_sport = 0;
	else if (route->udp_sport < LOWEST_UDP_SOURCE_PORT)
		return explain(engine, "UDP source port %u is below the card's lowest, %u",
			       route->udp_sport, LOWEST_UDP_SOURCE_PORT);
	memcpy(route->smac, source->mac, sizeof(route->smac));
	route->vlan_id = source->vlan_id;
	return true;
}

/* Fills in our end of a path, and clears what its link does not carry. */
static bool finish_path(struct engine *engine, struct path *path, unsigned int gid_index)
{
	const struct model *model = engine->model;
	struct model_route *route = &path->route;

	if (path->forced) {
		*route = (struct model_route){ .global = is_roce(model) };
		route->dlid = is_roce(model) ? 0 : model->port.lid;
	} else if (!is_roce(model) && !route->global) {
		*route = (struct model_route){ .dlid = route->dlid, .sl = route->sl };
	} else if (gid_index >= CARD_GIDS || !model->port.gids[gid_index].valid) {
		return explain(engine, "the port has no GID with index %u", gid_index);
	} else {
		memcpy(route->sgid, model->port.gids[gid_index].gid, GID_SIZE);
		route->global = true;
	}

	if (!is_roce(model)) {
		route->slid = model->port.lid;
		route->udp_sport = 0;
	} else if (!path->forced) {
		route->dlid = 0;
		if (!set_roce_source(engine, route, &model->port.gids[gid_index]))
			return false;
	}
	path->own = path->forced || owns_address(model, route);
	return true;
}

void link_path_aim(const struct engine *engine, struct path *path, uint32_t qpn)
{
	const struct model_config *config = &engine->model->config;

	if (unlikely(config->shares_address) && model_place_of(qpn) != config->place)
		path->own = path->forced;
}

bool link_path_from_context(struct engine *engine, struct path *path, const struct prm_ads *ads)
{
	*path = (struct path){ .forced = prm_get(ads, ads, fl),
			       .route = { .dlid = prm_get(ads, ads, rlid),
					  .udp_sport = prm_get(ads, ads, udp_sport),
					  .sl = prm_get(ads, ads, sl),
					  .global = prm_get(ads, ads, grh),
					  .traffic_class = prm_get(ads, ads, tclass),
					  .hop_limit = prm_get(ads, ads, hop_limit),
					  .flow_label = prm_get(ads, ads, flow_label) } };
	memcpy(path->route.dgid, prm_bytes(ads, ads, rgid_rip), GID_SIZE);
	memcpy(path->route.dmac, (const uint8_t *)(ads + 1) - sizeof(path->route.dmac),
	       sizeof(path->route.dmac));
	return finish_path(engine, path, prm_get(ads, ads, src_addr_index));
}

bool link_path_from_vector(struct engine *engine, struct path *path, const struct prm_av *av)
{
	*path = (struct path){ .forced = prm_get(av, av, fl),
			       .route = { .dlid = prm_get(av, av, rlid),
					  .udp_sport = prm_get(av, av, rlid),
					  .sl = prm_get(av, av, sl),
					  .global = prm_get(av, av, grh),
					  .traffic_class = prm_get(av, av, tclass),
					  .hop_limit = prm_get(av, av, hop_limit),
					  .flow_label = prm_get(av, av, flow_label) } };
	memcpy(path->route.dgid, prm_bytes(av, av, rgid), GID_SIZE);
	memcpy(path->route.dmac, prm_bytes(av, av, rmac), sizeof(path->route.dmac));
	if (!finish_path(engine, path, prm_get(av, av, src_addr_index)))
		return false;
	link_path_aim(engine, path, prm_get(av, av, dqp));
	if (unlikely(route_is_multicast(engine->model, &path->route)))
		path->kind = PATH_TO_GROUP;
	else if (unlikely(path->route.dlid && path->route.dlid == engine->model->config.sm_lid))
		path->kind = PATH_TO_ADMINISTRATOR;
	return true;
}

void link_path_back(struct engine *engine, struct path *path, const struct model_route *route)
{
	struct model_route *back = &path->route;

	*path = (struct path){ .route = *route };
	back->train = 0;
	back->slid = route->dlid;
	back->dlid = route->slid;
	memcpy(back->smac, route->dmac, sizeof(back->smac));
	memcpy(back->dmac, route->smac, sizeof(back->dmac));
	memcpy(back->sgid, route->dgid, GID_SIZE);
	memcpy(back->dgid, route->sgid, GID_SIZE);
	path->own = owns_address(engine->model, back);
}

static bool comes_from_peer(const struct model *model, const struct model_qp *qp,
			    const struct model_route *route)
{
	if (!qp->transport->connected)
		return true;
	if (is_roce(model))
		return !memcmp(route->sgid, qp->path.route.dgid, GID_SIZE);
	return route->slid == qp->path.route.dlid;
}

static bool shares_partition(uint16_t ours, uint16_t theirs)
{
	return (ours & ~PKEY_FULL_MEMBER) && !((ours ^ theirs) & ~PKEY_FULL_MEMBER) &&
	       ((ours | theirs) & PKEY_FULL_MEMBER);
}

static always_inline struct model_qp *
addressee(struct engine *engine, const struct model_route *route, const struct packet *packet)
{
	struct model_qp *qp = packet->qpn == GSI_QPN ? engine->gsi : qp_find(engine, packet->qpn);

	if (unlikely((packet->opcode & SERVICE_MASK) == SERVICE_DC))
		return packet_traits[packet->opcode] & IS_RESPONSE
			       ? dci_addressee(engine, packet)
			       : dct_addressee(engine, route, packet);
	if (unlikely(!qp || !qp_receives(qp) ||
		     qp->transport->service != (packet->opcode & SERVICE_MASK)))
		return NULL;
	return comes_from_peer(engine->model, qp, route) ? qp : NULL;
}

static void deliver(struct engine *engine, const struct model_route *route,
		    const struct packet *packet)
{
	struct model *model = engine->model;
	struct model_qp *qp = addressee(engine, route, packet);

	if (unlikely(!qp)) {
		model->counters.rx_misaddressed++;
	} else if (unlikely(!shares_partition(qp_pkey(qp), packet->pkey))) {
		model->counters.rx_misaddressed++;
		model->port.pkey_violations++;
	} else if (packet_traits[packet->opcode] & IS_RESPONSE) {
		completer_receive(qp, packet);
	} else {
		qp->transport->receive(qp, route, packet);
	}
}

/* Gives each member a copy, but for @blocked. False if the port has none. */
static bool deliver_to_group(struct engine *engine, const struct model_route *route,
			     const struct packet *packet, const struct model_qp *blocked)
{
	struct range *cursor = NULL;
	struct model_qp *qp;
	bool taken = false;

	if (packet->qpn != MULTICAST_QPN || (packet->opcode & SERVICE_MASK) != SERVICE_UD)
		return false;
	while ((qp = group_next(&engine->link->groups, route->dgid, &cursor))) {
		if (qp == blocked || !qp_receives(qp))
			continue;
		if (shares_partition(qp_pkey(qp), packet->pkey))
			qp->transport->receive(qp, route, packet);
		else
			engine->model->port.pkey_violations++;
		taken = true;
	}
	return taken;
}

static void count(struct card_traffic *traffic, size_t size)
{
	traffic->packets++;
	traffic->bytes += size;
}

/* A packet that has none of the port's own addresses. */
static never_inline void receive_for_others(struct model *model, const struct model_route *route,
					    const struct packet *packet, size_t size)
{
	const bool multicast = route_is_multicast(model, route);

	if (multicast)
		count(&model->multicast_received, size);
	if (!multicast || !model->port.active ||
	    (is_roce(model) && !card_port_accepts(model, route->dmac)) ||
	    !deliver_to_group(model->engine, route, packet, NULL))
		model->counters.rx_misaddressed++;
}

static size_t frame_size(const struct model_route *route, size_t length)
{
	bool grh = !route->udp_sport, ipv4 = !grh && inet_is_ipv4(route->dgid);

	return length + ETH_HLEN + (route->vlan_id ? ETH_TAG_SIZE : 0) +
	       (ipv4 ? sizeof(struct iphdr) : sizeof(struct ip6_hdr)) +
	       (grh ? 0 : sizeof(struct udphdr)) + ICRC_SIZE + ETH_FCS_LEN;
}

bool link_fits_mtu(const struct model *model, const struct model_route *route, size_t length)
{
	return !is_roce(model) || frame_size(route, length) <= model->port.mtu;
}

/* An Ethernet port neither sends nor takes a packet whose frame is longer than its MTU. */
static bool exceeds_mtu(struct model *model, const struct model_route *route, size_t length)
{
	length = frame_size(route, length);
	if (likely(length <= model->port.mtu))
		return false;
	model->port.frames_too_long++;
	model->counters.frames_dropped++;
	log_trace("model: a RoCE frame of %zu bytes is dropped: the port's MTU is %u", length,
		  model->port.mtu);
	return true;
}

static always_inline bool port_accepts(const struct model *model, const struct model_route *route)
{
	const struct faults *faults = &model->config.faults;

	if (unlikely(faults->l2_table || faults->vf) && is_roce(model) &&
	    !card_port_accepts(model, route->dmac))
		return false;
	return model->running && model->port.active && owns_address(model, route);
}

bool link_accepts(const struct model *model, const struct model_route *route)
{
	return port_accepts(model, route);
}

void engine_receive(struct model *model, const struct model_route *route, const void *bytes,
		    size_t length)
{
	struct link *link = model->engine->link;
	struct packet packet;

	model->counters.rx_packets++;
	model->counters.rx_bytes += length;
	if (unlikely(link->receipt_count == LINK_RECEIPTS))
		engine_release_receipts(model);
	link->holding_receipts = model->ops->flush;
	if (unlikely(!packet_decode(&packet, bytes, length)))
		model->counters.rx_malformed++;
	else if (unlikely(!port_accepts(model, route)))
		receive_for_others(model, route, &packet, length);
	else if (!is_roce(model) || likely(!exceeds_mtu(model, route, length)))
		deliver(model->engine, route, &packet);
	link->holding_receipts = false;
}

/* A payload spans two pages at most. Trying both keeps the sender's fault from the receiver. */
static bool is_readable(const struct packet *packet)
{
	const uint8_t *payload = packet->payload;
	uint8_t byte;

	return !packet->length || (guard_copy(&byte, payload, 1) &&
				   guard_copy(&byte, payload + packet->length - 1, 1));
}

static never_inline void show_looped(struct model *model, const struct model_route *route,
				     const struct packet *packet)
{
	uint8_t bytes[MODEL_PACKET_MAX];

	if (packet_encode(packet, bytes))
		model->ops->looped(model->opaque, route, bytes, packet_size(packet));
}

/* The members on the sender's own card get their copies without the wire. */
static never_inline void loop_to_group(struct engine *engine, const struct model_route *route,
				       const struct packet *packet, size_t size)
{
	const struct model_qp *sender = qp_find(engine, packet->source_qpn);
	struct model *model = engine->model;

	count(&model->multicast_sent, size);
	if (sender && !prm_get(qpc, &sender->context, block_lb_mc))
		sender = NULL;
	if (!deliver_to_group(engine, route, packet, sender))
		return;
	count(&model->multicast_received, size);
	model->counters.rx_packets++;
	model->counters.rx_bytes += size;
}

static never_inline void ask_administrator(struct engine *engine, const struct model_route *route,
					   const struct packet *question)
{
	const struct model_route back = { .slid = route->dlid,
					  .dlid = route->slid,
					  .sl = route->sl };
	struct model *model = engine->model;
	struct packet answer;
	struct sa_mad mad;

	if (model->ops->looped)
		show_looped(model, route, question);
	if (!administrator_answer(model, question, &answer, &mad))
		return;
	if (model->ops->looped)
		show_looped(model, &back, &answer);
	model->counters.rx_packets++;
	model->counters.rx_bytes += packet_size(&answer);
	deliver(engine, &back, &answer);
}

static cold_path enum link_result unreadable(struct engine *engine)
{
	mmu_memory_gone(&engine->mmu);
	return LINK_UNREADABLE;
}

static enum link_result carry(struct engine *engine, const struct path *path,
			      const struct packet *packet)
{
	struct model *model = engine->model;
	size_t size = packet_size(packet);

	if (path->own) {
		if (unlikely(!is_readable(packet)))
			return unreadable(engine);
		if (model->ops->looped)
			show_looped(model, &path->route, packet);
		model->counters.rx_packets++;
		model->counters.rx_bytes += size;
		deliver(engine, &path->route, packet);
	} else if (unlikely(path->kind == PATH_TO_ADMINISTRATOR)) {
		if (!is_readable(packet))
			return unreadable(engine);
		ask_administrator(engine, &path->route, packet);
	} else if (unlikely(packet->length > model->config.mtu)) {
		/* A path's MTU may be above the port's. Its full packets then never arrive. */
		log_trace("model: a packet of %u bytes is lost, as the port's MTU is %u",
			  packet->length, model->config.mtu);
	} else if (!is_roce(model) || likely(!exceeds_mtu(model, &path->route, size))) {
		void *room = model->ops->reserve(model->opaque, &path->route, size);

		if (unlikely(!room)) {
			engine->congestion.destination = path->route.dlid + path->route.dmac[5];
			return LINK_CONGESTED;
		}
		if (unlikely(!packet_encode(packet, room)))
			return unreadable(engine);
		model->ops->transmit(model->opaque, size);
		if (unlikely(path->kind == PATH_TO_GROUP))
			loop_to_group(engine, &path->route, packet, size);
	}
	model->counters.tx_packets++;
	model->counters.tx_bytes += size;
	return LINK_SENT;
}

enum link_result link_carry(struct engine *engine, const struct path *path,
			    const struct packet *packet)
{
	return carry(engine, path, packet);
}

static enum link_result launch(struct engine *engine, const struct path *path,
			       const struct packet *packet)
{
	return (delay_applies(engine->model) ? delay_packet : link_carry)(engine, path, packet);
}

static void release_held(struct engine *engine, struct timer *timer)
{
	launch(engine, &engine->link->held_path, &engine->link->held);
}

static enum link_result hold(struct engine *engine, const struct path *path,
			     const struct packet *packet)
{
	struct link *link = engine->link;

	if (packet->length && !guard_copy(link->held_payload, packet->payload, packet->length))
		return unreadable(engine);
	link->held_path = *path;
	link->held = *packet;
	link->held.payload = link->held_payload;
	timer_start(&engine->timers, &link->release, engine->model->now + LONGEST_HOLD);
	return LINK_SENT;
}

static bool spoils_packets(const struct faults *faults)
{
	return faults->loss + faults->duplicate + faults->reorder > 0;
}

static never_inline enum link_result
carry_with_faults(struct engine *engine, const struct path *path, const struct packet *packet)
{
	const struct faults *faults = &engine->model->config.faults;
	struct link *link = engine->link;
	enum link_result result;

	if (spoils_packets(faults))
		link_note_loss(engine);
	if (rng_chance(&link->rng, faults->loss))
		return LINK_SENT;
	if (timer_running(&link->release))
		timer_start(&engine->timers, &link->release, engine->model->now);
	else if (rng_chance(&link->rng, faults->reorder))
		return hold(engine, path, packet);

	result = launch(engine, path, packet);
	if (result == LINK_SENT && rng_chance(&link->rng, faults->duplicate))
		launch(engine, path, packet);
	return result;
}

static bool is_open(const struct model *model, const struct path *path)
{
	return model->port.active || path->forced;
}

static bool has_faults(const struct model *model)
{
	return model->link_has_faults;
}

void link_review_faults(struct model *model)
{
	model->link_has_faults = spoils_packets(&model->config.faults) || delay_applies(model);
}

enum link_result link_send(struct engine *engine, const struct path *path,
			   const struct packet *packet)
{
	if (unlikely(!is_open(engine->model, path)))
		return LINK_SENT;
	if (unlikely(has_faults(engine->model)))
		return carry_with_faults(engine, path, packet);
	return carry(engine, path, packet);
}

bool link_is_undisturbed(const struct engine *engine, const struct path *path)
{
	const struct model *model = engine->model;

	return is_open(model, path) && !has_faults(model) && !model->ops->looped;
}

struct model_qp *link_addressee(struct engine *engine, const struct model_route *route,
				const struct packet *packet)
{
	struct model_qp *qp = addressee(engine, route, packet);

	return qp && qp_receives(qp) && shares_partition(qp_pkey(qp), packet->pkey) ? qp : NULL;
}

void link_note_loss(struct engine *engine)
{
	engine->link->lossy_until = engine->model->now + LOSS_MEMORY;
}

bool link_is_lossy(const struct engine *engine)
{
	return engine->model->now < engine->link->lossy_until;
}

void link_init(struct engine *engine)
{
	const struct model_config *config = &engine->model->config;

	engine->link->rng.state = config->faults.seed;
	engine->link->lossy_until = 0;
	link_review_faults(engine->model);
	timer_init(&engine->link->release, release_held);
	engine->link->receipt_count = 0;
	engine->model->holds_receipts = false;
	pacer_init(engine);
}
