/* SPDX-License-Identifier: MIT */
/* The port: where a packet goes, what may happen to it on the way, and which QP gets it. */
#ifndef MODEL_TRANSPORT_LINK_H
#define MODEL_TRANSPORT_LINK_H

#include "model/queue/cq.h"
#include "model/transport/multicast.h"
#include "model/transport/pacer.h"
#include "model/transport/packet.h"
#include "util/rng.h"

struct path {
	struct model_route route;
	bool own; /* leads to this port, so that its packets stay inside the card */
	bool forced; /* and gets there even if the port is down */
	enum __attribute__((packed)) { PATH_TO_PORT, PATH_TO_GROUP, PATH_TO_ADMINISTRATOR } kind;
};

/* The completion of a receive, held back until the acknowledgement has left. See notes.c. */
struct receipt {
	struct model_qp *qp;
	struct model_cq *cq; /* an XRC QP may move on to another */
	struct prm_cqe cqe;
	uint32_t length;
	uint8_t data[CQE_LARGE_DATA];
};

#define LINK_RECEIPTS 256

struct link {
	struct rng rng;
	uint64_t lossy_until;
	struct groups groups;

	/* A packet that the reordering fault keeps back until another has passed it. */
	struct timer release;
	struct path held_path;
	struct packet held;
	uint8_t held_payload[MMU_MAX_COPY];

	struct pacer pacer;

	bool holding_receipts; /* while a packet from a wire without notes is being received */
	unsigned int receipt_count;
	struct receipt receipts[LINK_RECEIPTS];
};

enum link_result {
	LINK_SENT,
	LINK_CONGESTED,
	LINK_UNREADABLE, /* the payload's memory has gone */
};

void link_init(struct engine *engine);

/* False, with a reason, if the port cannot send that way. */
bool link_path_from_context(struct engine *engine, struct path *path, const struct prm_ads *ads);
bool link_path_from_vector(struct engine *engine, struct path *path, const struct prm_av *av);

/* The way back to the sender of a packet that came by @route. */
void link_path_back(struct engine *engine, struct path *path, const struct model_route *route);

/* @path leads to QP @qpn. That is beyond the wire if another card on the same address has it. */
void link_path_aim(const struct engine *engine, struct path *path, uint32_t qpn);

/* A packet that loops has been received when this returns. Receiving never sends. */
enum link_result link_send(struct engine *engine, const struct path *path,
			   const struct packet *packet);

/* For trains. Whether packets can take @path, with no fault to spoil them and no capture. */
bool link_is_undisturbed(const struct engine *engine, const struct path *path);

/* Whether the port takes what comes by @route, and whether its frames hold @length bytes. */
bool link_accepts(const struct model *model, const struct model_route *route);
bool link_fits_mtu(const struct model *model, const struct model_route *route, size_t length);

/* The QP that takes @packet; NULL if none does. */
struct model_qp *link_addressee(struct engine *engine, const struct model_route *route,
				const struct packet *packet);

/* On the fabric every peer is a model, which acknowledges each message even if it is not asked. */
static inline bool link_has_only_models(const struct engine *engine)
{
	return engine->model->ops->note;
}

/* As link_send(), past every fault. */
enum link_result link_carry(struct engine *engine, const struct path *path,
			    const struct packet *packet);

/* To be called when a fault of the link may have begun or ended. */
void link_review_faults(struct model *model);

/* A link that has lost packets lately is worth trying again before the time-out. */
void link_note_loss(struct engine *engine);
bool link_is_lossy(const struct engine *engine);

#endif
