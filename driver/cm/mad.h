/* SPDX-License-Identifier: MIT */
/*
 * The management datagrams (MADs) of the connection manager, as volume 1 of the InfiniBand
 * specification lays them out in 12.6, 12.11 and annex A11.
 */
#ifndef CM_MAD_H
#define CM_MAD_H

#include <endian.h>
#include <string.h>

#include "prm/administration.h"
#include "util/base.h"

struct mad {
	union {
		uint8_t bytes[MAD_SIZE];
		struct mad_header header;
		struct sa_mad sa;
	};
};

/* A field starts at a bit of a byte, counted from the most significant, and has a width in bits. */
#define CM_FIELD(byte, bit, width) \
	(((sizeof(struct mad_header) + (byte)) * 8 + (bit)) << 16 | (width))

enum mad_field {
	/* Each end's number for the connection. A REQ, SIDR_REQ or SIDR_REP has only the first. */
	CM_SENDER_ID = CM_FIELD(0, 0, 32),
	CM_RECEIVER_ID = CM_FIELD(4, 0, 32),

	REQ_SERVICE = CM_FIELD(8, 0, 64),
	REQ_GUID = CM_FIELD(16, 0, 64),
	REQ_QPN = CM_FIELD(32, 0, 24),
	REQ_RESPONDER_RESOURCES = CM_FIELD(35, 0, 8),
	REQ_INITIATOR_DEPTH = CM_FIELD(39, 0, 8),
	REQ_RECEIVER_TIMEOUT = CM_FIELD(43, 0, 5),
	REQ_TRANSPORT = CM_FIELD(43, 5, 2),
	REQ_FLOW_CONTROL = CM_FIELD(43, 7, 1),
	REQ_PSN = CM_FIELD(44, 0, 24),
	REQ_SENDER_TIMEOUT = CM_FIELD(47, 0, 5),
	REQ_RETRY_COUNT = CM_FIELD(47, 5, 3),
	REQ_PKEY = CM_FIELD(48, 0, 16),
	REQ_MTU = CM_FIELD(50, 0, 4),
	REQ_RNR_RETRY_COUNT = CM_FIELD(50, 5, 3),
	REQ_CM_RETRIES = CM_FIELD(51, 0, 4),
	REQ_SRQ = CM_FIELD(51, 4, 1),
	REQ_EXTENDED_TRANSPORT = CM_FIELD(51, 5, 3),
	REQ_SENDER_LID = CM_FIELD(52, 0, 16),
	REQ_RECEIVER_LID = CM_FIELD(54, 0, 16),
	REQ_SENDER_GID = CM_FIELD(56, 0, 128),
	REQ_RECEIVER_GID = CM_FIELD(72, 0, 128),
	REQ_FLOW_LABEL = CM_FIELD(88, 0, 20),
	REQ_RATE = CM_FIELD(91, 2, 6),
	REQ_TRAFFIC_CLASS = CM_FIELD(92, 0, 8),
	REQ_HOP_LIMIT = CM_FIELD(93, 0, 8),
	REQ_SL = CM_FIELD(94, 0, 4),
	REQ_SUBNET_LOCAL = CM_FIELD(94, 4, 1),
	REQ_ACK_TIMEOUT = CM_FIELD(95, 0, 5),
	REQ_IP_HEADER = CM_FIELD(140, 0, 36 * 8),
	REQ_DATA = CM_FIELD(176, 0, 56 * 8),

	MRA_SUBJECT = CM_FIELD(8, 0, 2),
	MRA_TIMEOUT = CM_FIELD(9, 0, 5),

	REJ_SUBJECT = CM_FIELD(8, 0, 2),
	REJ_DETAIL_LENGTH = CM_FIELD(9, 0, 7),
	REJ_REASON = CM_FIELD(10, 0, 16),
	REJ_GUID = CM_FIELD(12, 0, 64), /* the detail of REJ_TIMEOUT */
	REJ_DATA = CM_FIELD(84, 0, 148 * 8),

	REP_QPN = CM_FIELD(12, 0, 24),
	REP_XRC_QPN = CM_FIELD(16, 0, 24),
	REP_PSN = CM_FIELD(20, 0, 24),
	REP_RESPONDER_RESOURCES = CM_FIELD(24, 0, 8),
	REP_INITIATOR_DEPTH = CM_FIELD(25, 0, 8),
	REP_ACK_DELAY = CM_FIELD(26, 0, 5),
	REP_FAILOVER = CM_FIELD(26, 5, 2),
	REP_FLOW_CONTROL = CM_FIELD(26, 7, 1),
	REP_RNR_RETRY_COUNT = CM_FIELD(27, 0, 3),
	REP_SRQ = CM_FIELD(27, 3, 1),
	REP_GUID = CM_FIELD(28, 0, 64),
	REP_DATA = CM_FIELD(36, 0, 196 * 8),

	DREQ_RECEIVER_QPN = CM_FIELD(8, 0, 24),

	SIDR_REQ_PKEY = CM_FIELD(4, 0, 16),
	SIDR_REQ_SERVICE = CM_FIELD(8, 0, 64),
	SIDR_REQ_IP_HEADER = CM_FIELD(16, 0, 36 * 8),
	SIDR_REQ_DATA = CM_FIELD(52, 0, 180 * 8),

	SIDR_REP_STATUS = CM_FIELD(4, 0, 8),
	SIDR_REP_QPN = CM_FIELD(8, 0, 24),
	SIDR_REP_SERVICE = CM_FIELD(12, 0, 64),
	SIDR_REP_QKEY = CM_FIELD(20, 0, 32),
	SIDR_REP_DATA = CM_FIELD(96, 0, 136 * 8),
};

enum { CM_CLASS = 0x07, CM_CLASS_VERSION = 2, CM_METHOD_SEND = 0x03 };

enum mad_attribute {
	CM_REQ = 0x10, /* request */
	CM_MRA = 0x11, /* message receipt acknowledgement: "wait, the program is slow" */
	CM_REJ = 0x12, /* reject */
	CM_REP = 0x13, /* reply */
	CM_RTU = 0x14, /* ready to use */
	CM_DREQ = 0x15, /* disconnection request, and its reply */
	CM_DREP = 0x16,
	CM_SIDR_REQ = 0x17, /* service ID resolution: "which datagram QP has this port?" */
	CM_SIDR_REP = 0x18,
};

/* What an MRA or a REJ answers. */
enum cm_subject { CM_ABOUT_REQ, CM_ABOUT_REP, CM_ABOUT_OTHER };

enum cm_reason {
	REJ_TIMEOUT = 4,
	REJ_UNKNOWN_CONNECTION = 6,
	REJ_NO_LISTENER = 8,
	REJ_TRANSPORT = 9,
	REJ_STALE = 10,
	REJ_MTU = 26,
	REJ_BY_PROGRAM = 28,
	REJ_VENDOR_OPTION = 35,
};

enum cm_sidr_status { SIDR_SUCCESS, SIDR_NO_LISTENER, SIDR_REJECTED };

enum { CM_TRANSPORT_RC = 0, CM_TRANSPORT_UC = 1, CM_TRANSPORT_EXTENDED = 3, CM_EXTENDED_XRC = 1 };

/* What leads the private data of a request to an IP address. */
struct cm_ip_header {
	uint8_t version; /* 0 */
	uint8_t ip_version; /* in the high half */
	uint8_t source_port[2];
	uint8_t source[16], destination[16]; /* IPv4 is in the last four bytes, after zeros */
};

/* For the fields that are whole bytes. */
#define mad_bytes(mad, field) (&(mad)->bytes[((field) >> 16) / 8])
#define mad_length(field) ((size_t)((field)&0xffff) / 8)

/* For those of up to 64 bits. */
uint64_t mad_get(const struct mad *mad, enum mad_field field);
void mad_set(struct mad *mad, enum mad_field field, uint64_t value);

/* Clears @mad, and fills in its header. */
void mad_start(struct mad *mad, enum mad_attribute attribute, __be64 transaction);

static inline unsigned int mad_attribute(const struct mad *mad)
{
	return be16toh(mad->header.attribute);
}

#endif
