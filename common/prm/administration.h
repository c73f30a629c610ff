/* SPDX-License-Identifier: MIT */
/*
 * Questions to an InfiniBand subnet's administrator (SA), and its answers. They travel between
 * QP 1 of a port and QP 1 of the port's sm_lid. InfiniBand specification, volume 1, chapter 15.
 */
#ifndef PRM_ADMINISTRATION_H
#define PRM_ADMINISTRATION_H

#include <infiniband/sa.h>

/* What all management datagrams on QP 1 have in common. */
#define MAD_QKEY 0x80010000U
enum {
	MAD_QPN = 1,
	MAD_SIZE = 256,
	MAD_BASE_VERSION = 1,

	MAD_METHOD_GET = 0x01,
	MAD_METHOD_SET = 0x02,
	MAD_METHOD_RESPONSE = 0x80, /* a bit; Get and Set are both answered by Get with it */

	MAD_STATUS_BAD_VERSION = 1 << 2,
	MAD_STATUS_BAD_METHOD = 2 << 2,
	MAD_STATUS_BAD_ATTRIBUTE = 3 << 2,
};

struct __attribute__((packed)) mad_header {
	uint8_t base_version, class, class_version, method;
	__be16 status, class_specific;
	__be64 transaction;
	__be16 attribute, reserved;
	__be32 modifier;
};

/* A multicast packet goes to one of these LIDs, and to this QP. */
enum { MULTICAST_LID_FIRST = 0xc000, MULTICAST_LID_LAST = 0xfffe, MULTICAST_QPN = 0xffffff };

enum {
	SA_CLASS = 0x03,
	SA_CLASS_VERSION = 2,
	SA_METHOD_DELETE = 0x15,

	SA_CLASS_PORT_INFO = 0x01,
	SA_PATH_RECORD = 0x35,
	SA_MEMBER_RECORD = 0x38,

	SA_STATUS_INVALID_REQUEST = 2 << 8,
	SA_STATUS_NO_RECORDS = 3 << 8,
	SA_STATUS_INVALID_GID = 5 << 8,
	SA_STATUS_TOO_FEW_COMPONENTS = 6 << 8,
};

/* The bits of sa_mad.components: the fields of the record that a question fills in. */
enum {
	SA_PATH_SERVICE_ID = 3 << 0,
	SA_PATH_DGID = 1 << 2,
	SA_PATH_SGID = 1 << 3,
	SA_PATH_DLID = 1 << 4,
	SA_PATH_SLID = 1 << 5,
	SA_PATH_TRAFFIC_CLASS = 1 << 10,
	SA_PATH_REVERSIBLE = 1 << 11,
	SA_PATH_COUNT = 1 << 12,
	SA_PATH_PKEY = 1 << 13,
	SA_PATH_SL = 1 << 15,
	SA_PATH_MTU = 3 << 16, /* with its selector, as are the others of two bits */

	SA_MEMBER_MGID = 1 << 0,
	SA_MEMBER_PORT_GID = 1 << 1,
	SA_MEMBER_QKEY = 1 << 2,
	SA_MEMBER_MTU = 3 << 4,
	SA_MEMBER_TRAFFIC_CLASS = 1 << 6,
	SA_MEMBER_PKEY = 1 << 7,
	SA_MEMBER_RATE = 3 << 8,
	SA_MEMBER_SL = 1 << 12,
	SA_MEMBER_FLOW_LABEL = 1 << 13,
	SA_MEMBER_HOP_LIMIT = 1 << 14,
	SA_MEMBER_JOIN_STATE = 1 << 16,
};

/* An MTU, a rate or a lifetime shares its byte with a selector, which says how it is meant. */
enum {
	SA_VALUE_MASK = 0x3f,
	SA_GREATER_THAN = 0 << 6,
	SA_LESS_THAN = 1 << 6,
	SA_EXACTLY = 2 << 6,
	SA_BEST = 3 << 6,
};

enum { SA_JOIN_FULL = 1 << 0, SA_JOIN_SEND_ONLY_FULL = 1 << 3, SA_JOIN_MASK = 0x0f };

struct __attribute__((packed)) sa_member_record {
	uint8_t mgid[16], port_gid[16];
	__be32 qkey;
	__be16 mlid;
	uint8_t mtu, traffic_class;
	__be16 pkey;
	uint8_t rate, lifetime;
	__be32 sl_flow_and_hops; /* 4 bits, 20 and 8 */
	uint8_t scope_and_state; /* 4 bits each */
	uint8_t proxy, reserved[2];
};

/* The start of ClassPortInfo. The rest says where to redirect questions and send traps. */
struct __attribute__((packed)) sa_class_port_info {
	uint8_t base_version, class_version;
	__be16 capabilities;
	__be32 capabilities2_and_response_time; /* 27 bits and 5 */
};

enum { SA_CAN_MULTICAST = 1 << 9, SA_CAN2_SEND_ONLY_FULL = 1 << 12 };

struct sa_mad {
	struct mad_header header;
	uint8_t segmentation[12]; /* for answers of more than one packet */
	uint8_t sm_key[8];
	__be16 record_size, reserved; /* in words of 8 bytes */
	__be64 components;
	union {
		uint8_t bytes[200];
		struct sa_class_port_info info;
		struct ibv_path_record path;
		struct sa_member_record member;
	};
};

_Static_assert(sizeof(struct sa_mad) == MAD_SIZE, "a MAD is 256 bytes");

#endif
