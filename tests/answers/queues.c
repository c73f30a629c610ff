/* SPDX-License-Identifier: MIT */
/* Questions about making, changing and destroying CQs, SRQs and QPs. */
#include "tests/answers/answers.h"

/* Of a ConnectX's send ring, in blocks, and of its receive rings. */
#define RING 32768

static int destroy_cq_ex(struct ibv_cq_ex *cq)
{
	return ibv_destroy_cq(ibv_cq_ex_to_cq(cq));
}

#define ask_cq_ex(field, mask, ...)                                                  \
	for_each(uint64_t, value, __VA_ARGS__) {                                     \
		struct ibv_cq_init_attr_ex attr = { .cqe = 1, .comp_mask = (mask) }; \
                                                                                     \
		attr.field = value;                                                  \
		ask_new(ibv_create_cq_ex(rig->context, &attr), destroy_cq_ex,        \
			"create_cq_ex " #field "=%#lx", value);                      \
	}

#define ask_cq_dv(field, mask, ...)                                                \
	for_each(uint32_t, value, __VA_ARGS__) {                                   \
		struct mlx5dv_cq_init_attr dv = { .comp_mask = (mask) };           \
		struct ibv_cq_init_attr_ex attr = { .cqe = 1 };                    \
                                                                                   \
		dv.field = value;                                                  \
		ask_new(mlx5dv_create_cq(rig->context, &attr, &dv), destroy_cq_ex, \
			"mlx5dv_create_cq " #field "=%u", value);                  \
	}

static void ask_new_cqs(void)
{
	struct ibv_cq_init_attr_ex plain_domain = { .cqe = 1,
						    .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
						    .parent_domain = rig->pd };
	struct ibv_cq *cq;

	for_each(int, entries, INT_MIN, -2, 0, 1, 2, 255, 256, 1 << 24, INT_MAX) {
		if (made(cq = ibv_create_cq(rig->context, entries, NULL, NULL, 0))) {
			note("cqe=%d", cq->cqe);
			must(ibv_destroy_cq(cq));
		}
		answer("create_cq cqe=%d", entries);
	}
	for_each(int, beyond, -1, 0)
		ask_new(ibv_create_cq(rig->context, 1, NULL, NULL,
				      rig->context->num_comp_vectors + beyond),
			ibv_destroy_cq, "create_cq comp_vector=%s",
			beyond ? "last" : "past the last");
	ask_new(ibv_create_cq(rig->context, 1, NULL, NULL, -1), ibv_destroy_cq,
		"create_cq comp_vector=-1");
	ask_cq_ex(comp_mask, 0, 1, 4);
	ask_cq_ex(flags, IBV_CQ_INIT_ATTR_MASK_FLAGS, 1, 2, 4);
	ask_cq_ex(wc_flags, 0, IBV_WC_STANDARD_FLAGS, 0x80, 0x100, 0x200, 0x400, 0x800, 0x1000);
	ask_new(ibv_create_cq_ex(rig->context, &plain_domain), destroy_cq_ex,
		"create_cq_ex with a plain domain as its parent");
	ask_cq_dv(comp_mask, 0, 1, 1 << 10);
	ask_cq_dv(cqe_size, MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, 0, 32, 64, 128);
	ask_cq_dv(flags, MLX5DV_CQ_INIT_ATTR_MASK_FLAGS, 0, 1, 2);
}

static void ask_cq_changes(void)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 8 };
	struct ibv_cq_ex *ex = must_make(ibv_create_cq_ex(rig->context, &attr));
	struct ibv_cq *cq = ibv_cq_ex_to_cq(ex);
	struct ibv_wc wc;

	for_each(int, entries, -1, 0, 1, 100, INT_MAX) {
		must(ibv_resize_cq(cq, 8));
		if (returned(ibv_resize_cq(cq, entries)))
			note("%s", cq->cqe >= entries ? "enough" : "too few");
		answer("resize_cq cqe=%d", entries);
	}
	for_each(uint32_t, mask, 0, 1, 2, 3)
		for_each(uint16_t, amount, 0, 4095, 4096, 65535) {
			struct ibv_modify_cq_attr change = { mask, { amount, amount } };

			ask(ibv_modify_cq(cq, &change),
			    "modify_cq attr_mask=%u count and period=%u", mask, amount);
		}
	for_each(int, entries, -1, 0, 1)
		ask(ibv_poll_cq(cq, entries, &wc), "poll_cq num_entries=%d", entries);
	for_each(uint32_t, mask, 0, 1)
		ask(ibv_start_poll(ex, &(struct ibv_poll_cq_attr){ mask }),
		    "start_poll comp_mask=%u", mask);
	must(ibv_destroy_cq(cq));
}

static void ask_srq(uint32_t entries, uint32_t segments, uint32_t limit)
{
	struct ibv_srq_init_attr init = { .attr = { entries, segments, limit } };
	struct ibv_srq_attr attr;
	struct ibv_srq *srq;

	if (made(srq = ibv_create_srq(rig->pd, &init))) {
		must(ibv_query_srq(srq, &attr));
		note("%s srq_limit=%u",
		     init.attr.max_wr >= entries && init.attr.max_sge >= segments ? "enough"
										  : "too few",
		     attr.srq_limit);
		must(ibv_destroy_srq(srq));
	}
	answer("create_srq max_wr=%u max_sge=%u srq_limit=%u", entries, segments, limit);
}

static void ask_srqs(void)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 16, .max_sge = 1 } };
	struct ibv_srq *srq = must_make(ibv_create_srq(rig->pd, &init));

	for_each(uint32_t, entries, 0, 1, RING - 1, RING, UINT32_MAX)
		ask_srq(entries, 1, 0);
	for_each(uint32_t, segments, 0, 31, 32, 33, UINT32_MAX)
		ask_srq(1, segments, 0);
	for_each(uint32_t, limit, 1, 1000)
		ask_srq(16, 1, limit);
	for_each(uint32_t, mask, IBV_SRQ_INIT_ATTR_PD, IBV_SRQ_INIT_ATTR_PD | 1U << 20) {
		struct ibv_srq_init_attr_ex attr = { .attr = init.attr,
						     .comp_mask = mask,
						     .pd = rig->pd };

		ask_new(ibv_create_srq_ex(rig->context, &attr), ibv_destroy_srq,
			"create_srq_ex comp_mask=%#x", mask);
	}
	for_each(int, mask, 0, IBV_SRQ_MAX_WR, IBV_SRQ_LIMIT, 4, 4 | IBV_SRQ_LIMIT)
		for_each(uint32_t, limit, 0, 16, 1000) {
			struct ibv_srq_attr attr = { .max_wr = 16, .srq_limit = limit };

			ask(ibv_modify_srq(srq, &attr, mask), "modify_srq mask=%d srq_limit=%u",
			    mask, limit);
		}
	must(ibv_destroy_srq(srq));
}

static struct ibv_qp_init_attr_ex small_qp(enum ibv_qp_type type, struct ibv_cq *cq)
{
	return (struct ibv_qp_init_attr_ex){ .send_cq = cq,
					     .recv_cq = cq,
					     .cap = { 1, 1, 1, 1, 0 },
					     .qp_type = type,
					     .comp_mask = IBV_QP_INIT_ATTR_PD,
					     .pd = rig->pd };
}

static void note_qp(struct ibv_qp_init_attr_ex attr, struct mlx5dv_qp_init_attr *dv)
{
	const struct ibv_qp_cap asked = attr.cap, *got = &attr.cap;
	struct ibv_qp *qp;

	if (!made(qp = mlx5dv_create_qp(rig->context, &attr, dv)))
		return;
	if (got->max_send_wr < asked.max_send_wr ||
	    (asked.max_send_wr && (got->max_inline_data < asked.max_inline_data ||
				   got->max_send_sge < asked.max_send_sge)) ||
	    (!attr.srq && got->max_recv_wr < asked.max_recv_wr))
		note("too few");
	must(ibv_destroy_qp(qp));
}

/* Asks for a QP as @base is, but with each of the values in @field. */
#define ask_qp(what, base, field, format, ...)                                                    \
	for_each(uint64_t, value, __VA_ARGS__) {                                                  \
		struct ibv_qp_init_attr_ex changed = base;                                        \
                                                                                                  \
		changed.field = value;                                                            \
		note_qp(changed, NULL);                                                           \
		answer("create_qp %s%s " #field "=" format, transport_name((base).qp_type), what, \
		       value);                                                                    \
	}

static void ask_qp_sizes(enum ibv_qp_type type, struct ibv_cq *cq, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr_ex attr = small_qp(type, cq);

	ask_qp("", attr, cap.max_send_wr, "%lu", 0, 8192, 10922, 15000, 16385, RING, RING + 1,
	       UINT32_MAX);
	ask_qp("", attr, cap.max_recv_wr, "%lu", 0, RING, RING + 1, UINT32_MAX);
	ask_qp("", attr, cap.max_send_sge, "%lu", 0, 30, 31, 51, 59, 63, 1000);
	ask_qp("", attr, cap.max_recv_sge, "%lu", 0, 32, 33, 1000);
	ask_qp("", attr, cap.max_inline_data, "%lu", 1, 828, 829, 924, 956, 957, 988, 989, 1 << 20);

	attr.cap.max_send_wr = attr.cap.max_recv_wr = 0;
	ask_qp(" with no queues", attr, cap.max_send_sge, "%lu", 1000);
	ask_qp(" with no queues", attr, cap.max_recv_sge, "%lu", 1000);
	ask_qp(" with no queues", attr, cap.max_inline_data, "%lu", 1 << 20);

	attr = small_qp(type, cq);
	attr.srq = srq;
	ask_qp(" with an SRQ", attr, cap.max_recv_wr, "%lu", 1, RING + 1);
	ask_qp(" with an SRQ", attr, cap.max_recv_sge, "%lu", 1000);

	attr = small_qp(type, cq);
	attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	ask_qp("", attr, send_ops_flags, "%#lx", 0, 1, 2, 4, 8, 0x10, 0x20, 0x40, 0x80, 0x100,
	       0x200, 0x400, 0x800, 0x1000, UINT64_C(1) << 40);
	attr.send_ops_flags = type == IBV_QPT_UD ? IBV_QP_EX_WITH_SEND : IBV_QP_EX_WITH_RDMA_WRITE;
	ask_qp(" for one operation", attr, cap.max_send_wr, "%lu", 15000, RING, RING + 1);
	ask_qp(" for one operation", attr, cap.max_send_sge, "%lu", 59, 61, 62);
}

#define ask_qp_dv(base, field, mask, ...)                                \
	for_each(uint64_t, value, __VA_ARGS__) {                         \
		struct mlx5dv_qp_init_attr dv = { .comp_mask = (mask) }; \
                                                                         \
		dv.field = value;                                        \
		note_qp(base, &dv);                                      \
		answer("mlx5dv_create_qp " #field "=%#lx", value);       \
	}

static void ask_qp_features(struct ibv_cq *cq)
{
	const uint32_t pd = IBV_QP_INIT_ATTR_PD;
	struct ibv_qp_init_attr_ex attr = small_qp(IBV_QPT_RC, cq);

	ask_qp("", attr, qp_type, "%lu", 0, 1, 5, 7, 0xfe);
	ask_qp("", attr, sq_sig_all, "%lu", 2);
	ask_qp("", attr, comp_mask, "%#lx", pd | IBV_QP_INIT_ATTR_MAX_TSO_HEADER, pd | 1U << 20);
	attr.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
	ask_qp("", attr, create_flags, "%#lx", 0, 1, IBV_QP_CREATE_SCATTER_FCS,
	       IBV_QP_CREATE_CVLAN_STRIPPING, IBV_QP_CREATE_SOURCE_QPN,
	       IBV_QP_CREATE_PCI_WRITE_END_PADDING, 1U << 20);
	attr = small_qp(IBV_QPT_RC, cq);
	ask_qp_dv(attr, comp_mask, 0, 1U << 20);
	ask_qp_dv(attr, create_flags, MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, 0, 1, 2, 4, 8, 0x10,
		  0x18, 0x20, 1U << 20);
}

static void ask_qps(void)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_srq *srq = must_make(ibv_create_srq(rig->pd, &init));
	struct end end = end_make(rig, &(struct qp_options){ .srq = srq });
	struct ibv_recv_wr receive = { 0 }, *bad;

	for_each_transport(type)
		ask_qp_sizes(type, end.send_cq, srq);
	ask_qp_features(end.send_cq);
	ask(ibv_destroy_cq(end.send_cq), "destroy_cq under a QP");
	ask(ibv_destroy_srq(srq), "destroy_srq under a QP");
	note("%s", ibv_qp_to_qp_ex(end.qp) ? "ok" : "NULL");
	answer("qp_to_qp_ex of a plain QP");
	end_reach(&end, IBV_QPS_RTS);
	ask(ibv_post_recv(end.qp, &receive, &bad), "post_recv to a QP with an SRQ");
	end_free(&end);
	must(ibv_destroy_srq(srq));
}

void ask_queues(void)
{
	ask_new_cqs();
	ask_cq_changes();
	ask_srqs();
	ask_qps();
}
