/* SPDX-License-Identifier: MIT */
/* Who has which address: LIDs for the subnet administrator, IP addresses and groups for RoCE. */
#include "model/host/internal.h"
#include "model/wire/udp.h"
#include "util/inet.h"

/* The fabric gives it to no card. */
#define ADMINISTRATOR_LID 1

static void on_address_set(void *opaque, unsigned int index, const uint8_t gid[16])
{
	fabric_announce(((struct host *)opaque)->wire, index, gid);
}

static bool on_has_port(void *opaque, uint16_t lid)
{
	return fabric_has_port(((struct host *)opaque)->wire, lid);
}

static int on_subscribe(void *opaque, const uint8_t gid[16], bool on)
{
	return udp_subscribe(((struct host *)opaque)->wire, gid, on);
}

void host_connect_addresses(struct host *host)
{
	if (host->wire->address_count)
		host->model_ops.subscribe = on_subscribe;
	if (!host->on_fabric)
		return;
	host->model_ops.address_set = on_address_set;
	host->model_ops.has_port = on_has_port;
	if (host->config.link == MODEL_LINK_IB)
		host->config.sm_lid = ADMINISTRATOR_LID;
}

const char *host_owner(struct host *host, int *fd)
{
	*fd = -1;
	return host->config.shares_address ? udp_owner(host->wire, fd) : "";
}

/* 169.254.0.0/16 is for addresses that mean something on one link only (RFC 3927). */
static void spare_address(const uint8_t mac[6], uint8_t gid[16])
{
	inet_from_ipv4(gid, (const uint8_t[]){ 169, 254, mac[4], mac[5] });
}

void host_spare_address(struct host *host, uint8_t gid[16])
{
	memset(gid, 0, 16);
	if (host->on_fabric)
		spare_address(host->config.mac, gid);
}

/* The MACs of a fabric differ only in their last two bytes, which are the card's LID. */
bool host_find_neighbor(struct host *host, const uint8_t gid[16], uint8_t mac[6])
{
	uint8_t spare[16];
	uint16_t lid;

	if (!host->on_fabric)
		return false;
	host_lock(host);
	lid = fabric_find_address(host->wire, gid);
	host_unlock(host);

	/* A spare address holds the LID, so it needs no card to be there yet. */
	mac_join(mac, mac_high(host->config.mac),
		 (mac_low(host->config.mac) & ~UINT16_MAX) | (lid ?: gid[14] << 8 | gid[15]));
	spare_address(mac, spare);
	return lid || !memcmp(gid, spare, sizeof(spare));
}
