/* SPDX-License-Identifier: MIT */
/* Any frame may arrive. An input is tried as one, and as changes to frames that make sense. */
#include <net/ethernet.h>
#include <stdlib.h>

#include "net/neighbors.h"
#include "tests/unit/net/hosts.h"

#define IPV6_CHECKSUM_START 22 /* the addresses, which lead up to the message */
#define IPV6_MESSAGE 54

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_frame(const struct net_host *host, const uint8_t *data, size_t size)
{
	static struct neighbors cache;
	uint8_t *frame = malloc(size + !size), *reply = malloc(size + PACKET_ROOM);
	uint8_t mac[ETH_ALEN];
	struct packet_news news;
	size_t length;

	if (!frame || !reply)
		abort();
	memcpy(frame, data, size);
	length = packet_answer(host, frame, size, reply, &news);
	if (length && (length < ETH_ZLEN || memcmp(reply + ETH_ALEN, host->mac, ETH_ALEN) != 0))
		abort();
	if (news.kind != NEWS_NONE) {
		neighbors_learn(&cache, &news.neighbor, 0, true);
		if (!neighbors_find(&cache, news.neighbor.gid, 0, mac) || !mac_is_unicast(mac))
			abort();
	}
	free(frame);
	free(reply);
}

/* A fuzzer would never get past the checksum by itself. */
static void mend_icmp6(uint8_t *frame, size_t size)
{
	uint32_t sum = size - IPV6_MESSAGE + 58;

	frame[18] = (size - IPV6_MESSAGE) >> 8;
	frame[19] = size - IPV6_MESSAGE;
	frame[IPV6_MESSAGE + 2] = frame[IPV6_MESSAGE + 3] = 0;
	for (size_t i = IPV6_CHECKSUM_START; i < size; i++)
		sum += i % 2 ? frame[i] : frame[i] << 8;
	sum = ~(sum % 0xffff);
	frame[IPV6_MESSAGE + 2] = sum >> 8;
	frame[IPV6_MESSAGE + 3] = sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct net_host us = host_numbered(1, 0), peer = host_numbered(2, 0);
	const struct net_host tagged = host_numbered(1, 7);

	try_frame(&us, data, size);
	try_frame(&tagged, data, size);
	for (unsigned int family = IPV4; family <= IPV6; family++) {
		uint8_t frame[4 * PACKET_ROOM] = { 0 };
		size_t length = min_u64(size, sizeof(frame));

		packet_ask(&peer, us.addresses[family].gid, frame);
		for (size_t i = 0; i < length; i++)
			frame[length - 1 - i] ^= data[i];
		if (family == IPV6 && length >= IPV6_MESSAGE + 4)
			mend_icmp6(frame, length);
		try_frame(&us, frame, length);
	}
	return 0;
}
