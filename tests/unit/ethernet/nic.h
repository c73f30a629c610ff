/* SPDX-License-Identifier: MIT */
/*
 * Enough of an Ethernet driver for the rig's cards, and frames to give them. The frames' checksums
 * are worked out here, byte by byte, and not by the model's code.
 */
#ifndef TESTS_ETHERNET_NIC_H
#define TESTS_ETHERNET_NIC_H

#include "prm/ethernet.h"
#include "tests/unit/transport/rig.h"

#define NIC_LOG_QUEUE 6
#define NIC_BUFFER 2048

/* Zero members get defaults: UDP over IPv4, between two unicast addresses, with no tag. */
struct packet_options {
	const uint8_t *dmac, *source, *destination;
	uint16_t tag, sport, dport, id;
	bool ipv6, tcp, no_checksums, svlan;
	uint8_t tcp_flags;
	uint32_t sequence, length;
	const uint8_t *payload;
};

struct sample {
	uint32_t length, headers;
	uint8_t bytes[MODEL_FRAME_MAX + 100];
};

extern const uint8_t nic_dmac[6], nic_broadcast[6];

const struct sample *nic_sample(const struct packet_options *options);
uint16_t nic_sum(uint32_t sum, const uint8_t *bytes, size_t length);

/* Gives @to a frame from the wire. */
void nic_inject(struct node *to, const struct sample *sample);

/* Runs a command that gives a number in its third dword, or none. Gives firmware's status. */
int nic_exec(struct node *node, uint16_t opcode, uint16_t op_mod, void *in, size_t inlen,
	     uint32_t *number);
#define nic_call(node, name, in, number) \
	nic_exec(node, PRM_CMD_OP_##name, 0, in, sizeof(*(in)), number)

uint32_t nic_domain(struct node *node);

struct nic_sq {
	struct rig_qp ring; /* only its send side */
	uint32_t tis;
};

/* @context may set more than the queue's place. It is ready on return. */
struct nic_sq *nic_sq(struct node *node, uint32_t domain, const struct prm_sqc *context);
int nic_modify_sq(struct nic_sq *sq, unsigned int from, unsigned int to);

struct send {
	const struct sample *sample;
	uint32_t inlined; /* the rest is gathered from two segments */
	const struct region *tail; /* follows the sample */
	uint8_t opcode, checksums; /* the opcode is SEND by default */
	uint16_t mss, tag;
	bool bad_key, svlan, no_doorbell;
};

void nic_send(struct nic_sq *sq, const struct send *send);

struct nic_rq {
	struct node *node;
	struct rig_cq *cq;
	struct region *buffers;
	struct prm_qp_record *record;
	uint8_t *ring;
	uint32_t number, rmp, buffer_size, header;
	uint16_t posted;
};

struct rq_options {
	uint8_t wq_type; /* NONE for a linked list; cyclic by default */
	uint32_t buffer_size, counter_set;
	int log_strides; /* less 9 */
	unsigned int log_stride_size; /* less 6 */
	bool keep_tags, shift, shared;
	const struct nic_rq *share_with;
};

/* Ready, and with no buffer posted. */
struct nic_rq *nic_rq(struct node *node, const struct rq_options *options);
int nic_modify_rq(struct nic_rq *rq, unsigned int from, unsigned int to);
void nic_post(struct nic_rq *rq, unsigned int count);

static inline uint8_t *nic_buffer(const struct nic_rq *rq, uint32_t index)
{
	return rq->buffers->bytes + index % (1U << NIC_LOG_QUEUE) * rq->buffer_size;
}

/* CREATE_RQT if *@number is 0, and else MODIFY_RQT. */
int nic_set_rqt(struct node *node, uint32_t *number, struct nic_rq *const *rqs, uint32_t count);
uint32_t nic_tir(struct node *node, uint32_t domain, const struct nic_rq *rq,
		 const struct prm_tirc *context);

struct nic_table {
	struct node *node;
	uint32_t type, number;
};

/* A miss leads to @miss unless that is NULL. */
int nic_try_table(struct nic_table *table, unsigned int level, const struct nic_table *miss);
struct nic_table nic_table(struct node *node, unsigned int level, const struct nic_table *miss);

/* For the commands that name a table, and then a group or an index. */
int nic_table_do(const struct nic_table *table, uint16_t opcode, uint32_t which);

typedef struct prm_fte_match_set_lyr_2_4 match;
#define match_set(where, name, value) prm_set(fte_match_set_lyr_2_4, where, name, value)

int nic_try_group(const struct nic_table *table, uint32_t first, uint32_t last, const match *mask,
		  uint32_t *group);
uint32_t nic_group(const struct nic_table *table, uint32_t first, uint32_t last, const match *mask);

struct entry {
	uint32_t group, index;
	const match *value;
	uint32_t action; /* by default, forward; counting and reformatting follow from the rest */
	uint32_t tirs[2], tag, counter, reformat;
	const struct nic_table *next;
	bool any_level;
	uint8_t changes; /* to an entry that exists */
};

int nic_entry(const struct nic_table *table, const struct entry *entry);

/* A new table that is made the root. */
struct nic_table nic_root(struct node *node);

/* The same, which gives every frame to @tir. */
struct nic_table nic_catch_all(struct node *node, uint32_t tir);

/* An RQ with all its buffers posted, which gets every frame. */
struct nic_rq *nic_listen(struct node *node, const struct rq_options *options);

int nic_set_mtu(struct node *node, uint32_t port, uint32_t vport);
int nic_set_list(struct node *node, enum prm_address_list type, const uint8_t *mac);

#endif
