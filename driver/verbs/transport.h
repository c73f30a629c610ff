/* SPDX-License-Identifier: MIT */
/* All that differs between the types of QP. Other files ask a QP's row, and never test its type. */
#ifndef VERBS_TRANSPORT_H
#define VERBS_TRANSPORT_H

#include <infiniband/verbs.h>

#include "hca/hca.h"
#include "verbs/mlx5dv.h"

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
	bool refused; /* the transport lacks this transition */
};

/* How each request names its destination, in the segments that follow the control segment. */
enum addressing {
	ADDRESS_NONE, /* the QP's context names the peer */
	ADDRESS_DATAGRAM, /* an address handle, a QP number and a Q_Key */
	ADDRESS_XRC, /* the number of an SRQ at the peer */
	ADDRESS_DC, /* an address handle, and a target's number and key */
};

struct transport {
	const char *name;
	enum ibv_qp_type type;
	enum mlx5dv_dc_type dc_type; /* which of IBV_QPT_DRIVER it is; otherwise 0 */
	enum prm_qp_service service;
	unsigned int capability; /* the field of cmd_hca_cap that says the card has it, or 0 */

	/* A bit for each enum ibv_wr_opcode; the same as in enum ibv_qp_create_send_ops_flags. */
	uint32_t opcodes;
	enum addressing addressing;
	uint32_t address_size; /* in bytes */

	bool sends, receives; /* which work queues it has */
	bool connected; /* its context holds the path to one peer */
	bool reliable; /* it acknowledges and retries, and so can serve reads and atomics */
	bool xrc; /* its context names an XRC SRQ and a receive CQ that it does not use */
	bool in_xrc_domain; /* and in no protection domain; it can have many handles */
	bool frames; /* it carries Ethernet frames, and is no QP to the card: see raw.h */
	bool dc_target; /* it is no QP to the card: see dc.h */

	/* Where a message is one packet, and no path MTU is set: the size of that packet. */
	enum ibv_mtu fixed_mtu;

	/* The attributes, flags and mlx5dv flags that it can be made with, beyond those of any QP.
	 */
	uint32_t init_attributes, create_flags, dv_flags;

	const struct transition_masks *masks; /* one for each enum qp_transition */
	unsigned int ignored; /* attributes that any transition takes, to no effect */
};

/* QP1, which carries management datagrams. Only the driver itself may make one. */
extern const struct transport transport_gsi;

/* A raw-packet QP that is given a hash, and a work queue. */
extern const struct transport transport_rss, transport_work_queue;

/* The row for a type that a program asks for. @dv may be NULL. */
int transport_find(const struct hca *hca, enum ibv_qp_type type,
		   const struct mlx5dv_qp_init_attr *dv, const struct transport **transport);

/* Those of its opcodes that this card has. */
uint32_t transport_opcodes(const struct transport *transport, const struct hca *hca);

/* Whether its send queue takes UMRs, to bind windows and to configure indirect keys. */
static inline bool transport_changes_keys(const struct transport *transport)
{
	return transport->opcodes >> IBV_WR_BIND_MW & 1;
}

#endif
