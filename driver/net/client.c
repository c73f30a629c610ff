/* SPDX-License-Identifier: MIT */
/* A client of a shared card asks its owner about the port. */
#include "net/shared.h"
#include "util/fd.h"
#include "util/heap.h"
#include "util/log.h"

int client_ask(struct net_state *state, enum net_question question, const void *argument,
	       size_t size, void *reply, size_t reply_size)
{
	struct net_request request = { .question = question };
	struct service_call call = { .request = &request, .reply = state->reply };
	int error;

	if (hca_dead(state->net.hca))
		return refuse(EIO, "%s has failed, or is another process's",
			      state->net.hca->card.name);
	if (size)
		memcpy(request.ip, argument, size);
	pthread_mutex_lock(&state->lock);
	error = service_call(&net_service, state->owner, &call);
	local_fds_close(&call.reply_fds);
	if (!error && reply_size)
		memcpy(reply, state->reply, reply_size);
	pthread_mutex_unlock(&state->lock);
	return error == -ENOLINK ? -EIO : error;
}

static bool has_address(const struct net_settings *settings, const struct inet_prefix *address)
{
	for (unsigned int i = 0; i < settings->address_count; i++)
		if (!memcmp(settings->addresses[i].gid, address->gid, sizeof(address->gid)))
			return true;
	return false;
}

/* The option by which a client asks for what the port does not have, or NULL. */
static const char *disagreement(const struct net_settings *asked, const struct net_settings *port,
				const uint8_t mac[6])
{
	static const uint8_t none[16];

	for (unsigned int i = 0; i < asked->address_count; i++)
		if (!has_address(port, &asked->addresses[i]))
			return "--address";
	for (unsigned int i = 0; i < NET_FAMILIES; i++)
		if (memcmp(asked->gateways[i], none, sizeof(none)) != 0 &&
		    memcmp(asked->gateways[i], port->gateways[i], sizeof(none)) != 0)
			return "--gateway";
	if (mac_is_unicast(asked->mac) && memcmp(asked->mac, mac, sizeof(asked->mac)) != 0)
		return "--mac";
	if (asked->mtu && asked->mtu != port->mtu)
		return "--mtu";
	return asked->vlan && asked->vlan != port->vlan ? "--vlan" : NULL;
}

static int adopt_port(struct net *net, const union net_reply *reply)
{
	const uint32_t tos = net->settings.tos;
	const char *option;

	if (reply->port.settings.address_count > INET_MAX_PREFIXES)
		return refuse(EPROTO, "the card's owner describes a port that cannot be");
	option = disagreement(&net->settings, &reply->port.settings, reply->port.mac);
	if (option)
		return refuse(EINVAL,
			      "the card is shared, and its port does not have that %s; "
			      "give the option to `bareverbs share`",
			      option);
	net->settings = reply->port.settings;
	net->settings.tos = tos ?: net->settings.tos;
	memcpy(net->mac, reply->port.mac, sizeof(net->mac));
	net->invented_mac = reply->port.invented_mac;
	return 0;
}

int client_attach(struct net_state *state)
{
	state->reply = heap_alloc(sizeof(*state->reply));
	if (!state->reply)
		return refuse(ENOMEM, "out of memory");
	state->owner = service_connect(&net_service, state->net.hca->bus->owner);
	if (state->owner < 0)
		return state->owner;
	return client_ask(state, NET_DESCRIBE, NULL, 0, NULL, 0)
		       ?: adopt_port(&state->net, state->reply);
}

void net_abandon(struct net *net)
{
	fd_close(state_of(net)->owner);
	state_of(net)->owner = -1;
}
