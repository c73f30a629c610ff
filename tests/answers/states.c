/* SPDX-License-Identifier: MIT */
/* Questions about a QP's states: each transition, each attribute of each, and their values. */
#include <stddef.h>

#include "tests/answers/answers.h"

#define for_each_state(name)                                                                     \
	for_each(enum ibv_qp_state, name, IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, \
		 IBV_QPS_ERR)

/* By their bit in enum ibv_qp_attr_mask. */
static const char *const attributes[] = {
	"STATE",
	"CUR_STATE",
	"EN_SQD_ASYNC_NOTIFY",
	"ACCESS_FLAGS",
	"PKEY_INDEX",
	"PORT",
	"QKEY",
	"AV",
	"PATH_MTU",
	"TIMEOUT",
	"RETRY_CNT",
	"RNR_RETRY",
	"RQ_PSN",
	"MAX_QP_RD_ATOMIC",
	"ALT_PATH",
	"MIN_RNR_TIMER",
	"SQ_PSN",
	"MAX_DEST_RD_ATOMIC",
	"PATH_MIG_STATE",
	"CAP",
	"DEST_QPN",
	"bit 21",
	[25] = "RATE_LIMIT",
	[30] = "bit 30",
};

/* Whether the QP is still as end_reach() left it, which saves a slow machine many commands. */
static enum ibv_qp_state reached = IBV_QPS_UNKNOWN;

/* Puts @end into @from, and fills in a valid value for every attribute. Gives the usual mask. */
static int prepare(struct end *end, enum ibv_qp_state from, enum ibv_qp_state to,
		   struct ibv_qp_attr *attr)
{
	int mask;

	if (reached != from)
		end_reach(end, from);
	reached = from;
	mask = end_transition(end, to, attr);
	attr->cur_qp_state = from;
	attr->alt_ah_attr = attr->ah_attr;
	attr->alt_port_num = PORT;
	return to == from ? IBV_QP_STATE : mask;
}

static bool modify(struct end *end, struct ibv_qp_attr *attr, int mask)
{
	bool done = returned(ibv_modify_qp(end->qp, attr, mask));

	if (done)
		reached = IBV_QPS_UNKNOWN;
	return done;
}

static void ask_transitions(struct end *end)
{
	struct ibv_qp_attr attr;

	for_each_state(from)
		for (enum ibv_qp_state to = IBV_QPS_RESET; to <= IBV_QPS_UNKNOWN; to++) {
			modify(end, &attr, prepare(end, from, to, &attr));
			answer("modify_qp %s %s to %s", transport_name(end->options.type),
			       state_name(from), state_name(to));
		}
}

/* Leaves out each attribute that the transition needs, and adds each of the others. */
static void ask_attributes(struct end *end, enum ibv_qp_state from, enum ibv_qp_state to)
{
	for (unsigned int bit = 0; bit < ARRAY_SIZE(attributes); bit++) {
		struct ibv_qp_attr attr;
		int mask;

		if (!attributes[bit])
			continue;
		mask = prepare(end, from, to, &attr);
		modify(end, &attr, mask ^ 1 << bit);
		answer("modify_qp %s %s to %s %s %s", transport_name(end->options.type),
		       state_name(from), state_name(to), mask >> bit & 1 ? "without" : "with",
		       attributes[bit]);
	}
}

static struct ibv_qp_attr query(const struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	must(ibv_query_qp(end->qp, &attr, ~IBV_QP_RATE_LIMIT & (IBV_QP_DEST_QPN * 2 - 1), &init));
	return attr;
}

/* Tries each value in the step up to @to, and shows what the QP then says that it has. */
#define ask_values(end, to, extra, field, ...)                                                     \
	for_each(uint32_t, value, __VA_ARGS__) {                                                   \
		struct ibv_qp_attr attr;                                                           \
		int mask = prepare(end, (to)-1, to, &attr) | (extra);                              \
                                                                                                   \
		attr.field = value;                                                                \
		if (modify(end, &attr, mask))                                                      \
			note("%#x", query(end).field);                                             \
		answer("modify_qp %s " #field "=%#x", transport_name((end)->options.type), value); \
	}

static void ask_path_values(struct end *end)
{
	ask_values(end, IBV_QPS_RTR, 0, path_mtu, 0, 1, 5, 6);
	ask_values(end, IBV_QPS_RTR, 0, dest_qp_num, 0, 0xffffff, 0x1000005);
	ask_values(end, IBV_QPS_RTR, 0, ah_attr.port_num, 0, 2);
	ask_values(end, IBV_QPS_RTR, 0, ah_attr.is_global, 0, 2);
	ask_values(end, IBV_QPS_RTR, 0, ah_attr.dlid, 0, 0xc000, 0xffff);
	ask_values(end, IBV_QPS_RTR, 0, ah_attr.sl, 15, 16, 255);
	ask_values(end, IBV_QPS_RTR, 0, ah_attr.src_path_bits, 127, 255);
	ask_values(end, IBV_QPS_RTR, 0, ah_attr.static_rate, 1, 2, 3, 16, 22, 23, 25, 255);
	ask_values(end, IBV_QPS_RTR, 0, ah_attr.grh.sgid_index, 7, 255);
	ask_values(end, IBV_QPS_RTR, 0, ah_attr.grh.flow_label, 0xfffff, 0xffffffff);
	ask_values(end, IBV_QPS_RTR, 0, ah_attr.grh.hop_limit, 0, 255);
	ask_values(end, IBV_QPS_RTR, 0, ah_attr.grh.traffic_class, 255);
}

static void ask_reliable_values(struct end *end)
{
	ask_values(end, IBV_QPS_INIT, 0, port_num, 0, 2);
	ask_values(end, IBV_QPS_INIT, 0, pkey_index, 0, 0xffff);
	ask_values(end, IBV_QPS_RTR, 0, rq_psn, 0xffffff, 0x1000005);
	ask_values(end, IBV_QPS_RTR, 0, max_dest_rd_atomic, 0, 1, 3, 16, 17, 255);
	ask_values(end, IBV_QPS_RTR, 0, min_rnr_timer, 31, 32, 255);
	ask_values(end, IBV_QPS_RTR, IBV_QP_ACCESS_FLAGS, qp_access_flags, 0, 1, 2, 0xf, 0xffff);
	ask_values(end, IBV_QPS_RTS, 0, sq_psn, 0xffffff, 0x1000005);
	ask_values(end, IBV_QPS_RTS, 0, max_rd_atomic, 0, 1, 3, 16, 17, 255);
	ask_values(end, IBV_QPS_RTS, 0, timeout, 0, 31, 32, 255);
	ask_values(end, IBV_QPS_RTS, 0, retry_cnt, 0, 7, 8, 15, 255);
	ask_values(end, IBV_QPS_RTS, 0, rnr_retry, 0, 7, 8, 15, 255);
	ask_values(end, IBV_QPS_RTS, IBV_QP_PATH_MIG_STATE, path_mig_state, 0, 1, 2, 3);
	ask_values(end, IBV_QPS_RTS, IBV_QP_CUR_STATE, cur_qp_state, 0, 1, 2, 3, 7);
}

static void ask_posting(struct end *end)
{
	const char *transport = transport_name(end->options.type);
	struct ibv_ah_attr path = end_path(end);
	struct ibv_ah *ah = must_make(ibv_create_ah(rig->pd, &path));
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND, .wr.ud.ah = ah }, *bad_send;
	struct ibv_recv_wr receive = { 0 }, *bad_receive;

	for_each_state(state) {
		end_reach(end, state);
		ask(ibv_post_recv(end->qp, &receive, &bad_receive), "post_recv %s in %s", transport,
		    state_name(state));
		ask(ibv_post_send(end->qp, &send, &bad_send), "post_send %s in %s", transport,
		    state_name(state));
		ask(ibv_post_send(end->qp, NULL, &bad_send), "post_send %s of nothing in %s",
		    transport, state_name(state));
	}
	must(ibv_destroy_ah(ah));
}

/* The state changes between ibv_wr_start() and ibv_wr_complete(). */
static void ask_batches(void)
{
	struct end end =
		end_make(rig, &(struct qp_options){ .send_ops = IBV_QP_EX_WITH_RDMA_WRITE });

	for_each_state(from)
		for_each_state(to) {
			if (to != from && to != from + 1 && to != IBV_QPS_RESET &&
			    (to != IBV_QPS_ERR || from == IBV_QPS_RESET))
				continue;
			end_reach(&end, from);
			end.qpx->wr_flags = IBV_SEND_SIGNALED;
			ibv_wr_start(end.qpx);
			ibv_wr_rdma_write(end.qpx, 0, 0);
			ibv_wr_set_sge_list(end.qpx, 0, NULL);
			if (to != from)
				end_move(&end, to);
			if (returned(ibv_wr_complete(end.qpx)))
				note("%s", ibv_wc_status_str(wait_completion(end.send_cq).status));
			answer("wr_start in %s and wr_complete in %s", state_name(from),
			       state_name(to));
		}
	end_free(&end);
}

void ask_states(void)
{
	for_each_transport(type) {
		struct end end =
			end_make(rig, &(struct qp_options){ .type = type, .global = true });

		reached = IBV_QPS_UNKNOWN;
		ask_transitions(&end);
		for_each(enum ibv_qp_state, to, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS)
			ask_attributes(&end, to - 1, to);
		ask_attributes(&end, IBV_QPS_INIT, IBV_QPS_INIT);
		ask_attributes(&end, IBV_QPS_RTS, IBV_QPS_RTS);
		if (type == IBV_QPT_RC) {
			ask_attributes(&end, IBV_QPS_RTS, IBV_QPS_ERR);
			ask_path_values(&end);
			ask_reliable_values(&end);
		} else if (type == IBV_QPT_UC) {
			ask_values(&end, IBV_QPS_INIT, 0, qp_access_flags, 0xf);
		} else {
			ask_values(&end, IBV_QPS_INIT, 0, qkey, 0, 0x7fffffff, 0x80010000);
		}
		ask_posting(&end);
		end_free(&end);
	}
	ask_batches();
}
