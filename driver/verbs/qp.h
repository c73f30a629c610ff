/* SPDX-License-Identifier: MIT */
/* Queue pairs. */
#ifndef VERBS_QP_H
#define VERBS_QP_H

#include "verbs/cq.h"
#include "verbs/mlx5dv.h"
#include "verbs/transport.h"

#define QP_EVENTS 5

/* What a completion needs to know of the request that starts in a block. */
struct send_slot {
	uint64_t wr_id;
	union send_mark end;
};

/* send_queue.control is indexed by these flags of a request, and by whether a UMR came before it.
 */
#define SEND_CONTROL_FLAGS (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED)
#define SEND_AFTER_UMR (SEND_CONTROL_FLAGS + 1)

/* What the fast path needs to know of one opcode. It has only requests that carry no address. */
struct short_request {
	be64 start; /* of the WQE, with no index, and with the size of its headers */
	uint32_t limit; /* the queue's; or 0, so that one test also finds an opcode that it lacks */
};

/*
 * The ring has room for max_wr of the largest WQE, so only requests need counting. One more WQE's
 * worth of memory follows it. A WQE is always built in one piece, and what ran over is then moved
 * to the start.
 */
struct send_queue {
	struct queue_lock lock;
	uint8_t *ring;
	struct send_slot *slots;
	uint32_t block_mask;
	uint32_t requests, block; /* the head */
	union send_mark tail; /* written under the CQ's lock */
	uint32_t limit; /* max_wr, or 0 while the QP cannot send */
	uint32_t short_opcodes; /* @opcodes if requests carry no address; or 0 */
	uint32_t after_umr; /* SEND_AFTER_UMR or 0 */
	uint32_t qpn; /* the dword of wqe_ctrl.qpn, in host order */
	uint32_t max_sge, max_inline;
	be64 control[2 * SEND_AFTER_UMR]; /* wqe_ctrl.fm_ce_se, and no immediate */
	uintptr_t doorbell; /* its address; or its offset, where the BAR is not mapped */
	uintptr_t doorbell_toggle;
	struct short_request shorts[IBV_WR_SEND_WITH_INV + 1];

	uint32_t opcodes; /* a bit for each enum ibv_wr_opcode that the transport has */
	uint32_t address_size; /* the transport's */
	uint32_t max_wr, wqe_size;
};

struct recv_queue {
	struct queue_lock lock;
	uint8_t *ring;
	uint64_t *wr_ids;
	uint32_t entries; /* a power of two, or 0 */
	unsigned int log_stride;
	uint32_t head;
	uint32_t tail; /* written under the CQ's lock */
	uint32_t limit; /* entries, or 0 in RESET */
	uint32_t max_sge;
};

/* Between ibv_wr_start() and ibv_wr_complete(). */
struct batch {
	struct prm_wqe_ctrl *wqe; /* the latest */
	union {
		struct {
			uint32_t
				headers; /* its segments ahead of the data; 0 if it takes no data */
			uint32_t thread; /* batch_thread() of its builder, or 0; read without the
					    lock */
		};
		uint64_t open; /* both, to clear them with one store */
	};
	int failure;
	uint32_t setters_due; /* how many must still be called */
	uint32_t first_request;
	struct window *key; /* being configured */
};

struct qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	struct send_queue sq;
	struct batch batch;
	struct recv_queue rq;
	struct srq *srq;
	struct prm_qp_record *record;
	struct mlx5dv_qp_ex dv;

	const struct transport *transport;
	uint32_t number; /* ibv.qp_num, until the card has destroyed it */
	bool signal_all, blocks_own_multicast;
	bool scatter_to_cqe, scatter_results; /* for receives; for reads and atomics */
	struct qp_peer {
		uint32_t qpn;
		uint16_t lid;
	} peer; /* of a connection; a payload in a completion takes the place of these */
	unsigned int access; /* as last set; what the card allows also depends on the next field */
	uint8_t max_dest_rd_atomic;
	uint32_t pdn; /* its protection domain's number, or a placeholder's */
	struct raw *raw; /* of a queue of frames */
	struct prm_dctc target; /* of a DC target: the context so far */

	/* Of an XRC receive QP. The ring is under the adapter's lock. */
	struct xrcd *xrcd;
	struct list handles; /* a ring of all that stand for it */

	struct object object;
	struct tree attachments; /* to multicast groups; under ibv.mutex */
	struct cq_user send_user, recv_user;
	struct queue_memory ring_memory, record_memory;
	struct odp_queue rings;
	struct event events[QP_EVENTS];
};

static inline struct qp *to_qp(const struct ibv_qp *ibv)
{
	return container_of(ibv, struct qp, ibv);
}

static always_inline struct prm_wqe_data *rq_entry(const struct recv_queue *rq, uint32_t index)
{
	return (struct prm_wqe_data *)(rq->ring +
				       ((size_t)(index & (rq->entries - 1)) << rq->log_stride));
}

struct qp_limits {
	uint32_t max_wr, max_sge;
};

/* The limits that hold for every transport. A QP may not reach both at once. */
struct qp_limits qp_limits(const struct hca *hca);

/* Works out the rings that @attr needs. They may hold more than it asks for. */
int qp_size(struct qp *qp, const struct hca *hca, const struct ibv_qp_init_attr_ex *attr,
	    bool indirect_keys);
struct ibv_qp_cap qp_capacity(const struct qp *qp);

/* @dv may be NULL. */
int qp_create(struct context *context, struct ibv_qp_init_attr_ex *attr,
	      const struct mlx5dv_qp_init_attr *dv, struct qp **qp);

/* The same for the driver's own QPs, such as transport_gsi. @attr->qp_type is ignored. */
int qp_create_internal(struct context *context, const struct transport *transport,
		       struct ibv_qp_init_attr_ex *attr, struct qp **qp);

/* Another handle on an XRC receive QP. */
int qp_open(struct context *context, const struct ibv_qp_open_attr *attr, struct qp **qp);

/* NULL if it is in none. */
struct td *qp_thread_domain(const struct qp *qp);
const struct hca_uar *qp_uar(const struct qp *qp);

/* Writes the fields that the card wants again in each transition. */
void qp_describe(const struct qp *qp, struct prm_qpc *qpc);

/* The second is for the holder of xrc_qp_lock(). */
int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned int mask);
int qp_modify_locked(struct qp *qp, const struct ibv_qp_attr *attr, unsigned int mask);

int qp_set_udp_port(struct qp *qp, uint16_t port);
int qp_query(struct qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init_attr);

/* Also updates ibv.state, since a failure or a DEVX command may have changed the card's. */
int qp_read_context(struct qp *qp, struct prm_qpc *qpc);

/* The data path. These return a positive errno, as verbs do. */
int post_send_plain(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int post_send_assisted(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int post_recv_plain(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int post_recv_assisted(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int post_bind(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
void qp_set_extended_ops(struct qp *qp);
void qp_set_key_ops(struct qp *qp);
bool qp_owns_key_ops(const struct mlx5dv_qp_ex *dv);
void qp_abandon(struct object *object);

#endif
