/* SPDX-License-Identifier: MIT */
/* The kinds of QP. All that tells one from another is a row of the table in transport.c. */
#ifndef MODEL_TRANSPORT_TRANSPORT_H
#define MODEL_TRANSPORT_TRANSPORT_H

#include "model/card.h"
#include "model/transport/packet.h"

struct flight;
struct model_qp;
struct model_wqe;

/* The commands that take optional parameters, or could. */
enum qp_transition {
	RESET_TO_INIT,
	INIT_TO_INIT,
	INIT_TO_RTR,
	RTR_TO_RTS,
	RTS_TO_RTS,
	SQE_TO_RTS,
	QP_TRANSITIONS,
};

struct model_transport {
	const char *name;
	uint8_t type; /* qpc.st */
	uint8_t service; /* enum packet_service: the top bits of its packets' opcodes */
	uint8_t address_size; /* of the segment that follows the control segment of a message */
	uint8_t odp_caps; /* the offset of its word in the paging capabilities */
	bool has_send_queue, has_receive_queue; /* or may have */
	bool reliable; /* its requests are acknowledged, and sent again if lost */
	bool connected; /* to the one peer in its context; if not, each WQE has an address vector */
	bool single_packet; /* a message is no longer than the MTU */
	uint64_t opcodes; /* a bit for each WQE opcode that it executes */
	uint32_t options[QP_TRANSITIONS]; /* the optional parameters that each may change */

	/* Optional. Checks and holds what else a new QP names. Gives an enum prm_cmd_stat. */
	int (*open)(struct model_qp *qp);

	/* Optional. Sets the path for a WQE. False if the WQE must wait, or has failed. */
	bool (*aim)(struct model_qp *qp, struct flight *flight, const struct model_wqe *wqe);

	/* Optional. Fills in the service's own header, for each packet of a WQE. */
	void (*add_headers)(const struct model_qp *qp, const struct model_wqe *wqe,
			    struct packet *packet);

	/* Takes a request that is addressed to @qp. NULL if it takes no packet of any kind. */
	void (*receive)(struct model_qp *qp, const struct model_route *route,
			const struct packet *packet);
};

/* NULL if the card has no QPs of @type. */
const struct model_transport *model_transport_find(unsigned int type);

#endif
