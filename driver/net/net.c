/* SPDX-License-Identifier: MIT */
/* An Ethernet port's identity, and when each part of it comes to life. */
#include <net/ethernet.h>
#include <netinet/in.h>
#include <sys/random.h>
#include <unistd.h>

#include "hca/cancel.h"
#include "net/shared.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/log.h"

#define GROUP_BIT 0x01
#define LOCAL_BIT 0x02
#define LINK_LOCAL_PREFIX 64
#define SPARE_PREFIX (8 * INET_IPV4_OFFSET + 16)

static int query_capabilities(struct hca *hca, enum prm_cap_group group,
			      struct prm_query_hca_cap_out *out)
{
	struct prm_query_hca_cap_in in = { 0 };

	hca_set_op_mod(&in, group << 1 | 1);
	return hca_run(hca, QUERY_HCA_CAP, &in, out);
}

static int read_capabilities(struct net *net)
{
	struct prm_query_hca_cap_out *out = heap_alloc(sizeof(*out));
	const struct prm_flow_table_nic_cap *tables;
	int error = 0;

	if (!out)
		return refuse(ENOMEM, "out of memory");
	tables = prm_bytes(query_hca_cap_out, out, capability);
	if (hca_cap(net->hca, eth_net_offloads)) {
		error = query_capabilities(net->hca, PRM_CAP_ETHERNET_OFFLOADS, out);
		memcpy(&net->offloads, prm_bytes(query_hca_cap_out, out, capability),
		       sizeof(net->offloads));
	}
	if (!error && hca_cap(net->hca, nic_flow_table)) {
		error = query_capabilities(net->hca, PRM_CAP_FLOW_TABLE, out);
		net->receive_tables =
			*prm_child(flow_table_nic_cap, tables, flow_table_properties_nic_receive);
		net->transmit_tables =
			*prm_child(flow_table_nic_cap, tables, flow_table_properties_nic_transmit);
	}
	heap_free(out);
	return error;
}

/* As Linux's mlx5_query_min_inline(). */
static unsigned int least_inline_mode(const struct net *net,
				      const struct prm_nic_vport_context *vport)
{
	switch (prm_get(per_protocol_networking_offload_caps, &net->offloads, wqe_inline_mode)) {
	case PRM_CAP_INLINE_MODE_NOT_REQUIRED:
		return PRM_INLINE_MODE_NONE;
	case PRM_CAP_INLINE_MODE_VPORT_CONTEXT:
		return prm_get(nic_vport_context, vport, min_wqe_inline_mode);
	default:
		return PRM_INLINE_MODE_L2;
	}
}

static uint64_t process_secret;

static void draw_secret(void)
{
	if (getrandom(&process_secret, sizeof(process_secret), GRND_NONBLOCK) < 0)
		process_secret = clock_now();
}

/*
 * Random, as in mlx5e_set_netdev_dev_addr(), but the same each time that this process opens the
 * card. A platform that keeps an address for the card has a MAC for it too.
 */
static void invent_mac(struct bus *bus, uint8_t mac[6])
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct rng rng;
	uint64_t bits;

	if (inet_is_ipv4(bus->spare_address) &&
	    bus->ops->find_neighbor(bus, bus->spare_address, mac))
		return;
	pthread_once(&once, draw_secret);
	rng.state = process_secret + getpid();
	for (const char *letter = bus->card.pci.text; *letter; letter++)
		rng.state = rng_next(&rng) + *letter;
	bits = rng_next(&rng);
	memcpy(mac, &bits, 6);
	mac[0] = (mac[0] & ~GROUP_BIT) | LOCAL_BIT;
}

static void choose_mac(struct net *net, const struct prm_nic_vport_context *vport)
{
	const struct prm_mac_address_layout *address =
		prm_child(nic_vport_context, vport, permanent_address);

	mac_join(net->mac, prm_get(mac_address_layout, address, mac_addr_47_32),
		 prm_get(mac_address_layout, address, mac_addr_31_0));
	if (mac_is_unicast(net->settings.mac))
		memcpy(net->mac, net->settings.mac, sizeof(net->mac));
	net->invented_mac = !mac_is_unicast(net->mac);
	if (net->invented_mac)
		invent_mac(net->hca->bus, net->mac);
}

static void describe_host(const struct net *net, struct net_host *host)
{
	struct inet_prefix *next = &host->addresses[net->settings.address_count];

	memcpy(host->mac, net->mac, sizeof(host->mac));
	host->vlan = net->settings.vlan;
	memcpy(host->addresses, net->settings.addresses, sizeof(net->settings.addresses));
	inet_link_local(net->mac, next->gid);
	next++->bits = LINK_LOCAL_PREFIX;
	next += net_spare_address(net, next);
	host->address_count = next - host->addresses;
}

/* The platform gives it the card's own MAC, so it is of no use with another. */
bool net_spare_address(const struct net *net, struct inet_prefix *prefix)
{
	for (unsigned int i = 0; i < net->settings.address_count; i++)
		if (inet_is_ipv4(net->settings.addresses[i].gid))
			return false;
	memcpy(prefix->gid, net->hca->bus->spare_address, sizeof(prefix->gid));
	prefix->bits = SPARE_PREFIX;
	return inet_is_ipv4(prefix->gid) && !mac_is_unicast(net->settings.mac);
}

int net_create(struct hca *hca, const struct prm_nic_vport_context *vport, struct net **result)
{
	struct net_state *state = heap_alloc(sizeof(*state));
	struct net *net;
	int error;

	if (!state)
		return refuse(ENOMEM, "out of memory");
	net = &state->net;
	net->hca = hca;
	net->client = hca->bus->loan;
	state->owner = -1;
	pthread_mutex_init(&state->lock, NULL);
	error = net_settings_read(&hca->card, &net->settings) ?: read_capabilities(net);
	if (!error && net->client)
		error = client_attach(state);
	if (error) {
		net_destroy(net);
		return error;
	}
	net->inline_mode = least_inline_mode(net, vport);
	if (!net->client)
		choose_mac(net, vport);
	describe_host(net, &state->host);
	*result = net;
	return 0;
}

void net_stop(struct net *net)
{
	hold_cancellation();
	struct net_state *state = state_of(net);

	if (bus_inherited(net->hca->bus))
		return;
	if (state->responder)
		responder_stop(state->responder);
	state->responder = NULL;
	tables_destroy(state);
}

void net_destroy(struct net *net)
{
	struct net_state *state = state_of(net);

	for (size_t i = 0; i < ARRAY_SIZE(state->lists); i++)
		heap_free(state->lists[i].places);
	net_abandon(net);
	heap_free(state->reply);
	heap_free(state);
}

static int listen_locked(struct net_state *state)
{
	int error = 0;

	if (state->listening)
		return 0;
	if (state->net.settings.vlan)
		error = vport_add_vlan(state);
	error = error ?: vport_add_mac(state, state->net.mac);
	state->listening = !error;
	return error;
}

static int respond_locked(struct net_state *state)
{
	if (state->responder)
		return 0;
	if (!hca_cap(state->net.hca, eth_net_offloads))
		return refuse(EOPNOTSUPP, "the card has no Ethernet queues");
	return listen_locked(state) ?: responder_start(state);
}

/* RoCE works without it, given static neighbors, so a failure is reported once and not fatal. */
static void try_to_respond(struct net_state *state)
{
	struct hca *hca = state->net.hca;

	if (hca->bus->addresses || state->devx_has_root || state->responder_failed)
		return;
	state->responder_failed = respond_locked(state);
	if (state->responder_failed && !hca_dead(hca))
		log_line("%s will not answer ARP or neighbor discovery: %s", hca->card.name,
			 log_reason());
}

int net_open(struct net *net)
{
	hold_cancellation();
	struct net_state *state = state_of(net);
	int error = 0;

	if (net->client)
		return 0;
	pthread_mutex_lock(&state->lock);
	if (!state->opened && net->settings.mtu)
		error = vport_set_mtu(state);
	state->opened = !error;
	if (!error && (net->settings.address_count || mac_is_unicast(net->settings.mac)))
		try_to_respond(state);
	pthread_mutex_unlock(&state->lock);
	return error;
}

/*
 * A port with no address from the user waits until now, since a program that uses only DEVX sets
 * everything up itself. On a platform that knows every card's addresses nobody needs an answer.
 */
int net_listen(struct net *net)
{
	hold_cancellation();
	struct net_state *state = state_of(net);
	int error;

	if (net->client) {
		error = state->listening ? 0 : client_ask(state, NET_LISTEN, NULL, 0, NULL, 0);
		state->listening = !error;
		return error;
	}
	pthread_mutex_lock(&state->lock);
	error = listen_locked(state);
	if (!error && !net->hca->bus->ops->find_neighbor)
		try_to_respond(state);
	pthread_mutex_unlock(&state->lock);
	return error;
}

int net_add_mac(struct net *net, const uint8_t mac[6])
{
	struct net_state *state = state_of(net);
	int error;

	if (net->client)
		return client_ask(state, NET_ADD_MAC, mac, ETH_ALEN, NULL, 0);
	pthread_mutex_lock(&state->lock);
	error = listen_locked(state) ?: vport_add_mac(state, mac);
	pthread_mutex_unlock(&state->lock);
	return error;
}

void net_remove_mac(struct net *net, const uint8_t mac[6])
{
	struct net_state *state = state_of(net);

	if (hca_dead(net->hca))
		return;
	if (net->client) {
		client_ask(state, NET_REMOVE_MAC, mac, ETH_ALEN, NULL, 0);
		return;
	}
	pthread_mutex_lock(&state->lock);
	vport_remove_mac(state, mac);
	pthread_mutex_unlock(&state->lock);
}

static int get_responder(struct net *net, struct responder **responder)
{
	struct net_state *state = state_of(net);
	int error;

	if (hca_dead(net->hca))
		return refuse(EIO, "%s has failed, or is another process's", net->hca->card.name);
	pthread_mutex_lock(&state->lock);
	error = tables_create(state) ?: respond_locked(state);
	*responder = state->responder;
	pthread_mutex_unlock(&state->lock);
	return error;
}

int net_announce(struct net *net)
{
	hold_cancellation();
	struct responder *responder;
	int error;

	if (net->client)
		return client_ask(state_of(net), NET_ANNOUNCE, NULL, 0, NULL, 0);
	error = get_responder(net, &responder);
	if (!error && !responder_announce(responder))
		return refuse(ETIMEDOUT, "the card did not report that it had sent the frames");
	return error;
}

int net_resolve(struct net *net, const uint8_t ip[16], uint8_t mac[6])
{
	hold_cancellation();
	struct responder *responder;
	int error;

	if (net->client)
		return client_ask(state_of(net), NET_RESOLVE, ip, sizeof(struct in6_addr), mac,
				  ETH_ALEN);
	error = get_responder(net, &responder);
	if (error == -EIO)
		return error;
	if (error)
		return refuse(EHOSTUNREACH, "the port cannot ask, since %s", log_reason());
	if (!responder_resolve(responder, ip, mac))
		return refuse(EHOSTUNREACH, "nobody answers %s for it",
			      inet_is_ipv4(ip) ? "ARP" : "neighbor discovery");
	return 0;
}

void net_link_up(struct net *net)
{
	atomic_store(&state_of(net)->link_came_up, true);
}
