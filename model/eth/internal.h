/* SPDX-License-Identifier: MIT */
/* What the files of the Ethernet side share. */
#ifndef MODEL_ETH_INTERNAL_H
#define MODEL_ETH_INTERNAL_H

#include "model/eth/eth.h"
#include "model/headers.h"
#include "prm/ethernet.h"
#include "util/rng.h"

#define ETH_LOG_MAX_OBJECTS 20 /* of all the kinds in enum eth_kind together */
#define ETH_LOG_MAX_QUEUES 16
#define ETH_LOG_MAX_RQT_SIZE 11
#define ETH_LOG_MAX_LSO 18
#define ETH_LOG_MAX_TABLE_SIZE 24
#define ETH_LOG_MAX_DESTINATIONS 6
#define ETH_MAX_LEVEL 63
#define ETH_MAX_HOPS 128 /* tables that one frame may pass */
#define ETH_MAX_ENCAPSULATION 128
#define ETH_Q_COUNTERS 256
#define ETH_TABLE_TYPES (PRM_FLOW_TABLE_TYPE_NIC_TX + 1)

/* A frame on its way through the card. It has no FCS. */
struct eth_frame {
	uint32_t length;
	struct eth_headers headers;
	uint32_t flow_tag;
	uint32_t domain; /* the transport domain that sent it; 0 if it came from the wire */
	uint8_t bytes[MODEL_FRAME_MAX + ETH_TAG_SIZE];
};

struct eth_q_counter {
	bool allocated;
	uint32_t out_of_buffer;
};

struct eth {
	struct engine *engine;
	struct registry objects;
	struct flow_table *roots[ETH_TABLE_TYPES];
	struct flow_table *chosen_roots[ETH_TABLE_TYPES]; /* by SET_FLOW_TABLE_ROOT */
	bool has_level_0[ETH_TABLE_TYPES];
	struct eth_q_counter q_counters[ETH_Q_COUNTERS];

	struct rng rng; /* for the link's faults */
	unsigned int unsent; /* copies of @outgoing that the wire has had no room for */
	struct task drain; /* sends them */
	struct eth_frame outgoing, incoming;
};

/* All kinds share one space of numbers, so a number of the wrong kind names nothing. */
enum eth_kind {
	ETH_TIS,
	ETH_TIR,
	ETH_RQT,
	ETH_FLOW_TABLE,
	ETH_FLOW_GROUP,
	ETH_FLOW_COUNTER,
	ETH_REFORMAT,
};

/* The first member of each. */
struct eth_object {
	enum eth_kind kind;
	uint32_t number;
	uint32_t users; /* other objects that lead to it, and so keep it from being destroyed */
	uint32_t size;
};

struct eth_tis {
	struct eth_object object;
	struct prm_tisc context;
};

struct eth_tir {
	struct eth_object object;
	struct eth_rq *rq; /* either this */
	struct eth_rqt *rqt; /* or this */
	struct prm_tirc context;
};

struct eth_flow_counter {
	struct eth_object object;
	struct card_traffic traffic;
};

/* Headers to put in front of a frame. */
struct eth_reformat {
	struct eth_object object;
	uint32_t length;
	uint8_t bytes[ETH_MAX_ENCAPSULATION];
};

/* A row of a table of commands, which ends in a zeroed one. */
#define ETH_COMMAND(name, stem)                                    \
	{                                                          \
		PRM_CMD_OP_##name, sizeof(struct prm_##stem##_in), \
			sizeof(struct prm_##stem##_out), stem      \
	}

#define bad_parameter(model, ...) card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, __VA_ARGS__)

static inline struct eth *eth_of(const struct model *model)
{
	return model->engine->eth;
}

/* objects.c. A zeroed object of @size bytes; NULL, and refused with LIM_ERR, if there is no room.
 */
void *eth_object_create(struct model *model, enum eth_kind kind, size_t size);
void eth_object_free(struct model *model, struct eth_object *object);

/* NULL if there is none. The second has then refused the command, with BAD_RES_ERR. */
void *eth_object_get(struct model *model, enum eth_kind kind, uint32_t number);
void *eth_object_find(struct model *model, enum eth_kind kind, uint32_t number);

/* Whether @object, from eth_object_find(), may be destroyed. An enum prm_cmd_stat. */
int eth_object_check_unused(struct model *model, const struct eth_object *object);

/* What SQs and RQs share. The first two give an enum prm_cmd_stat. */
struct queue_owner;
int eth_queue_add(struct model *model, struct queue_owner *owner);
int eth_queue_check_transition(struct model *model, const struct queue_owner *owner,
			       unsigned int state, unsigned int from, unsigned int to);
void eth_queue_remove(struct model *model, const struct queue_owner *owner);

/* Traces the reason last given, and raises the event of a queue that has failed. */
void eth_queue_report(struct model *model, const struct queue_owner *owner, unsigned int type);

/* A frame has been sent, or has reached a queue. */
static inline void eth_note_carried(struct model *model, const struct eth_headers *headers)
{
	if (unlikely(!model->carried_frames))
		model->carried_frames = headers->ethertype != ETH_P_ARP &&
					headers->protocol != IPPROTO_ICMP &&
					headers->protocol != IPPROTO_ICMPV6;
}

/* port.c. False while an earlier frame waits for room on the wire. */
bool eth_port_ready(struct eth *eth);

/* Sends eth->outgoing, whose headers are parsed. The port must be ready. */
void eth_port_send(struct eth *eth);
enum task_result eth_port_drain(struct task *task);

/* Counts a frame that goes no further, and traces why. */
void eth_drop(struct eth *eth, const struct eth_frame *frame, const char *why) cold_path;

/* sq.c and rq.c */
extern const struct command_handler eth_sq_commands[], eth_rq_commands[];

/* NULL, and refused with BAD_RES_ERR, if there is none. */
struct eth_rq *eth_rq_find(struct model *model, uint32_t number);

/* interfaces.c */
extern const struct command_handler eth_interface_commands[];

struct eth_hash {
	uint32_t value;
	uint8_t ip_type, l4_type; /* what went into it, as a CQE tells */
};

void eth_tir_receive(struct eth *eth, const struct eth_tir *tir, const struct eth_frame *frame);

/* hash.c */
struct eth_hash eth_hash(const struct prm_tirc *context, const struct eth_frame *frame);

/* receive.c */
void eth_rq_receive(struct eth_rq *rq, const struct eth_frame *frame, struct eth_hash hash);

/* flow_table.c, flow_entry.c and counters.c */
extern const struct command_handler eth_table_commands[], eth_entry_commands[],
	eth_counter_commands[];
void eth_table_forget(struct eth_object *object);

/* steering.c. Gives the frame to the TIRs that it matches. False if an entry drops it. */
bool eth_steer(struct eth *eth, enum prm_flow_table_type type, struct eth_frame *frame);
void eth_describe_matches(struct prm_flow_table_fields_supported *fields);

#endif
