/* SPDX-License-Identifier: MIT */
/*
 * Queues of Ethernet frames. To the card, none of these is a QP:
 *
 *   a raw-packet QP  is an SQ with its TIS, and an RQ with its TIR
 *   a work queue     is an RQ
 *   an RSS QP        is a TIR, whose hash picks a work queue from an indirection table
 *
 * Each is a struct qp all the same, so that rings, posting and polling are those of other QPs.
 */
#ifndef VERBS_RAW_H
#define VERBS_RAW_H

#include "net/net.h"
#include "verbs/qp.h"

/* A received frame's CQE has a flow tag for a queue number, so an RQ is known by its user index. */
#define RAW_FIRST_INDEX 0xf00000

struct indirection_table {
	struct ibv_rwq_ind_table ibv;
	struct object object;
	uint32_t count;
	struct qp *queues[];
};

/* A number is NO_QUEUE where the card has no such object. The SQ's is the QP's own. */
struct raw {
	uint32_t header_size; /* how much of each frame the card needs inside the WQE */
	uint32_t max_tso_header;
	bool checksums;

	uint32_t tisn, rqn, tirn, index;
	bool in_domain;
	struct indirection_table *table;
	struct qp *qp;
	struct ibv_wq wq;
};

static inline struct qp *wq_qp(const struct ibv_wq *wq)
{
	return container_of(wq, struct raw, wq)->qp;
}

/* The queue whose receive @cqe completes, if that is one of frames. */
static always_inline struct qp *raw_receiver(const struct cq *cq, const struct prm_cqe *cqe)
{
	const struct table *receivers = atomic_load_explicit(&cq->receivers, memory_order_relaxed);

	return unlikely(receivers) ? table_get(receivers, prm_get(cqe, cqe, srqn_uidx)) : NULL;
}

static always_inline const struct prm_eth_cqe *frame_cqe(const struct prm_cqe *cqe)
{
	return (const struct prm_eth_cqe *)cqe;
}

/* As libmlx5's get_csum_ok(), which vouches only for IPv4. */
static always_inline unsigned int frame_flags(const struct prm_cqe *cqe)
{
	const uint32_t both = prm_bits(eth_cqe, l3_ok, 1) | prm_bits(eth_cqe, l4_ok, 1);
	const uint32_t word = load_be32(prm_bytes(eth_cqe, frame_cqe(cqe), l3_ok));

	return (word & (both | prm_bits(eth_cqe, l3_hdr_type, UINT32_MAX))) ==
			       (both | prm_bits(eth_cqe, l3_hdr_type, PRM_CQE_L3_HDR_TYPE_IPV4))
		       ? IBV_WC_IP_CSUM_OK
		       : 0;
}

/* -EOPNOTSUPP unless the port carries frames. */
int raw_port(const struct adapter *adapter, struct net **net);

#define offload_cap(net, name) prm_get(per_protocol_networking_offload_caps, &(net)->offloads, name)

unsigned int raw_device_flags(const struct adapter *adapter);
void raw_query_device(const struct adapter *adapter, struct ibv_device_attr_ex *attr);

/* The steps of qp_create(), before the rings are sized and after they are allocated. */
int raw_prepare(struct qp *qp, const struct ibv_qp_init_attr_ex *attr);
int raw_create(struct qp *qp, const struct ibv_qp_init_attr_ex *attr, uint32_t dv_flags);

/* After a failure it may be called again. */
int raw_destroy(struct qp *qp);

int raw_modify(struct qp *qp, enum qp_transition transition);

/* Fills in the state and the port, as QUERY_QP would. */
int raw_query_context(struct qp *qp, struct prm_qpc *qpc);

/* With the adapter's lock held: the owner of an RQ, or NULL. */
struct qp *raw_find_rq(const struct adapter *adapter, uint32_t rqn);

/* raw_send.c. The room between the control segment and the data, with @header bytes inline. */
uint32_t raw_segment_size(uint32_t header);
int raw_put_request(struct qp *qp, struct prm_wqe_ctrl *wqe, const struct ibv_send_wr *wr);
void raw_set_extended_ops(struct qp *qp);

/* rss.c */
int wq_create(struct context *context, struct ibv_wq_init_attr *attr, struct ibv_wq **wq);
int wq_modify(struct ibv_wq *wq, const struct ibv_wq_attr *attr);
int indirection_table_create(struct context *context,
			     const struct ibv_rwq_ind_table_init_attr *attr,
			     struct indirection_table **table);
int rss_describe(const struct context *context, const struct ibv_qp_init_attr_ex *attr,
		 struct prm_tirc *tirc);

#define RSS_FIELDS_IPV4 (IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4)
#define RSS_FIELDS_IPV6 (IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6)
#define RSS_FIELDS_TCP (IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP)
#define RSS_FIELDS_UDP (IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP)
#define RSS_FIELDS                                                             \
	(RSS_FIELDS_IPV4 | RSS_FIELDS_IPV6 | RSS_FIELDS_TCP | RSS_FIELDS_UDP | \
	 IBV_RX_HASH_IPSEC_SPI)

#endif
