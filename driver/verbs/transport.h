/* SPDX-License-Identifier: MIT */
/* All that differs between the types of QP. Other files ask a QP's row, and never test its type. */
#ifndef VERBS_TRANSPORT_H
#define VERBS_TRANSPORT_H

#include <infiniband/verbs.h>

#include "hca/hca.h"

/* The changes of state that ibv_modify_qp() can ask for. */
enum qp_transition {
	QP_TO_RESET,
	QP_TO_ERR,
	QP_RESET_TO_INIT,
	QP_INIT_TO_INIT,
	QP_INIT_TO_RTR,
	QP_RTR_TO_RTS,
	QP_RTS_TO_RTS,
	QP_SQE_TO_RTS,
	QP_TRANSITIONS,
};

/* The attributes that one transition takes, as bits of enum ibv_qp_attr_mask. */
struct transition_masks {
	unsigned int required, optional;
};

/* How each request names its destination, in the segments that follow the control segment. */
enum addressing {
	ADDRESS_NONE, /* the QP's context names the peer */
	ADDRESS_DATAGRAM, /* an address handle, a QP number and a Q_Key */
};

struct transport {
	const char *name;
	enum ibv_qp_type type;
	enum prm_qp_service service;

	/* A bit for each enum ibv_wr_opcode; the same as in enum ibv_qp_create_send_ops_flags. */
	uint32_t opcodes;
	enum addressing addressing;
	uint32_t address_size; /* in bytes */

	bool sends, receives; /* which work queues it has */
	bool connected; /* its context holds the path to one peer */
	bool reliable; /* it acknowledges and retries, and so can serve reads and atomics */

	/* Where a message is one packet, and no path MTU is set: the size of that packet. */
	enum ibv_mtu fixed_mtu;

	const struct transition_masks *masks; /* one for each enum qp_transition */
};

/* QP1, which carries management datagrams. Only the driver itself may make one. */
extern const struct transport transport_gsi;

/* The row for a type that a program asks for. */
int transport_find(enum ibv_qp_type type, const struct transport **transport);

/* Those of its opcodes that this card has. */
uint32_t transport_opcodes(const struct transport *transport, const struct hca *hca);

/* Whether its send queue takes UMRs, to bind windows and to configure indirect keys. */
static inline bool transport_changes_keys(const struct transport *transport)
{
	return transport->opcodes >> IBV_WR_BIND_MW & 1;
}

#endif
