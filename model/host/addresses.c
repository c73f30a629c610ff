/* SPDX-License-Identifier: MIT */
/* Which card of the fabric has which IP address. */
#include "model/host/internal.h"
#include "util/inet.h"

static bool on_fabric(const struct host *host)
{
	return !host->wire->address_count;
}

/* 169.254.0.0/16 is for addresses that mean something on one link only (RFC 3927). */
static void spare_address(const uint8_t mac[6], uint8_t gid[16])
{
	inet_from_ipv4(gid, (const uint8_t[]){ 169, 254, mac[4], mac[5] });
}

void host_spare_address(struct host *host, uint8_t gid[16])
{
	memset(gid, 0, 16);
	if (on_fabric(host))
		spare_address(host->config.mac, gid);
}

/* The MACs of a fabric differ only in their last two bytes, which are the card's LID. */
bool host_find_neighbor(struct host *host, const uint8_t gid[16], uint8_t mac[6])
{
	uint8_t spare[16];

	memcpy(mac, host->config.mac, 4);
	memcpy(mac + 4, gid + 14, 2);
	spare_address(mac, spare);
	return on_fabric(host) && !memcmp(gid, spare, sizeof(spare));
}
