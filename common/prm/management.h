/* SPDX-License-Identifier: MIT */
/* Management of the port: its speeds, and the subnet packets that MAD_IFC carries. */
#ifndef PRM_MANAGEMENT_H
#define PRM_MANAGEMENT_H

#include <linux/types.h>
#include <stdint.h>

/* ptys_reg.proto_mask, one width, and one speed of each protocol. */
enum {
	PRM_PTYS_IB = 1 << 0,
	PRM_PTYS_EN = 1 << 2,
	PRM_PTYS_WIDTH_4X = 1 << 2,
	PTYS_IB_EDR = 1 << 5,
	PTYS_100GBASE_CR4 = 1 << 20,
};

/* What follows is InfiniBand's own, the same on every card. */
enum {
	SMP_VERSION = 1,
	SMP_DATA_SIZE = 64,

	SMP_CLASS_LID_ROUTED = 0x01,
	SMP_CLASS_DIRECTED_ROUTE = 0x81,

	SMP_METHOD_GET = 0x01,
	SMP_METHOD_GET_RESPONSE = 0x81,

	SMP_STATUS_BAD_VERSION = 1 << 2,
	SMP_STATUS_BAD_ATTRIBUTE = 3 << 2,
	SMP_STATUS_BAD_VALUE = 7 << 2,

	SMP_NODE_DESCRIPTION = 0x10,
	SMP_NODE_INFO = 0x11,
	SMP_GUID_INFO = 0x14,
	SMP_PORT_INFO = 0x15,
	SMP_PKEY_TABLE = 0x16,
};

struct __attribute__((packed)) smp_node_info {
	uint8_t base_version, class_version, node_type, ports;
	__be64 system_image_guid, node_guid, port_guid;
	__be16 partitions, device_id;
	__be32 revision;
	__be32 port_and_vendor; /* 8 bits and 24 */
};

/* A member named for two things has the first in its high half. */
struct __attribute__((packed)) smp_port_info {
	__be64 m_key, subnet_prefix;
	__be16 lid, sm_lid;
	__be32 capabilities;
	__be16 diagnostic_code, m_key_lease;
	uint8_t port, width_enabled, width_supported, width_active;
	uint8_t speed_supported_and_state, physical_state_and_default;
	uint8_t lmc, speed_active_and_enabled;
	uint8_t mtu_and_sm_sl, lanes_and_init_type;
	uint8_t arbitration[3];
	uint8_t init_reply_and_max_mtu, stall, operational_lanes_and_filters;
	__be16 m_key_violations, p_key_violations, q_key_violations;
	uint8_t guids, subnet_timeout;
	uint8_t timing_and_errors[10];
	uint8_t extended_speed_active_and_supported, extended_speed_enabled;
};

struct __attribute__((packed, may_alias)) smp {
	uint8_t base_version, class, class_version, method;
	__be16 status, hops;
	__be64 transaction;
	__be16 attribute, reserved;
	__be32 modifier;
	uint8_t key_and_route[40];
	union __attribute__((packed)) {
		char description[SMP_DATA_SIZE];
		struct smp_node_info node;
		struct smp_port_info port;
		__be64 guids[SMP_DATA_SIZE / 8];
		__be16 pkeys[SMP_DATA_SIZE / 2];
	} data;
	uint8_t paths[128];
};

_Static_assert(sizeof(struct smp_port_info) == SMP_DATA_SIZE, "PortInfo fills the data");
_Static_assert(sizeof(struct smp) == 256, "a MAD is 256 bytes");

#endif
