/* SPDX-License-Identifier: MIT */
/* Two hosts on one link. */
#ifndef TESTS_UNIT_NET_HOSTS_H
#define TESTS_UNIT_NET_HOSTS_H

#include "net/packets.h"

enum { IPV4, IPV6 };

/* 02:00:00:00:00:N, with 192.0.2.N/24 and 2001:db8::N/64. */
static inline struct net_host host_numbered(uint8_t number, uint16_t vlan)
{
	return (struct net_host){
		.mac = { 2, 0, 0, 0, 0, number },
		.vlan = vlan,
		.address_count = 2,
		.addresses = { [IPV4] = { { [10] = 0xff, 0xff, 192, 0, 2, number }, 120 },
			       [IPV6] = { { 0x20, 0x01, 0x0d, 0xb8, [15] = number }, 64 } },
	};
}

#endif
