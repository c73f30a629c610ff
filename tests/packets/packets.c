/* SPDX-License-Identifier: MIT */
/* Packet I/O through verbs, from one context of a card to another. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "port.h"
#include "tests/support/check.h"
#include "verbs/context.h"
#include "verbs/roce.h"

#define FRAME(...) frame_make((struct frame_options){ __VA_ARGS__ })
#define FLOW(port, udp_port, action, ...) \
	flow_make((port).qp, (struct ibv_flow_attr){ __VA_ARGS__ }, udp_port, action)

static struct rig *near, *far;
static struct port sender, a, b;
static struct ibv_flow *flows[1200];
static size_t flow_count;

static void keep(struct ibv_flow *flow)
{
	flows[flow_count++] = must_make(flow);
}

static void drop_flows(void)
{
	while (flow_count)
		must(ibv_destroy_flow(flows[--flow_count]));
}

static int open_ports(void **state)
{
	near = rig_open();
	far = rig_open();
	sender = port_make(near, NULL, NULL);
	a = port_make(far, NULL, NULL);
	b = port_make(far, NULL, NULL);
	return 0;
}

static int close_ports(void **state)
{
	drop_flows();
	port_free(&sender);
	port_free(&a);
	port_free(&b);
	rig_close(near);
	rig_close(far);
	return 0;
}

static void remake(struct port *port, struct rig *rig, struct ibv_qp_init_attr_ex attr)
{
	port_free(port);
	*port = port_make(rig, &attr, NULL);
}

static void expect_nothing(struct port *port)
{
	expect_no_completion(ibv_cq_ex_to_cq(port->cq));
}

/* Sends to a UDP port, and sees that just these of the two get the frame. */
static void deliver(uint16_t udp_port, bool to_a, bool to_b)
{
	const struct frame *frame = FRAME(.port = udp_port);

	port_send(&sender, frame, 0);
	if (to_a)
		assert_int_equal(port_expect(&a, frame).qp_num, a.qp->qp_num);
	if (to_b)
		assert_int_equal(port_expect(&b, frame).qp_num, b.qp->qp_num);
	expect_nothing(&a);
	expect_nothing(&b);
}

static void start_poll(struct ibv_cq_ex *cq)
{
	struct wait wait = { 0 };

	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }))
		keep_waiting(&wait, "a frame");
	assert_int_equal(cq->status, IBV_WC_SUCCESS);
}

static void frames_go_where_their_flows_say(void **state)
{
	deliver(1, false, false);
	keep(FLOW(a, 1, NULL, .priority = 3));
	keep(FLOW(b, 2, NULL, .priority = 3));
	deliver(1, true, false);
	deliver(2, false, true);
	deliver(3, false, false);

	keep(FLOW(b, 1, NULL, .priority = 3));
	deliver(1, true, true);
	must(ibv_destroy_flow(flows[--flow_count]));
	deliver(1, true, false);
	assert_int_equal(ibv_destroy_qp(a.qp), EBUSY);
	drop_flows();
	deliver(1, false, false);
}

static void the_lowest_priority_wins_unless_it_does_not_trap(void **state)
{
	keep(FLOW(a, 1, NULL, .priority = 15));
	keep(FLOW(b, 1, NULL, .priority = 0));
	deliver(1, false, true);
	keep(FLOW(a, 2, NULL, .priority = 9));
	keep(FLOW(b, 2, NULL, .priority = 7, .flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP));
	deliver(2, true, true);
	keep(FLOW(a, 0, NULL, .type = IBV_FLOW_ATTR_ALL_DEFAULT));
	keep(FLOW(b, 0, NULL, .type = IBV_FLOW_ATTR_MC_DEFAULT));
	deliver(3, true, false);
	deliver(1, false, true);
	keep(FLOW(b, 0, NULL, .type = IBV_FLOW_ATTR_SNIFFER));
	deliver(3, true, true);
}

static void many_flows_of_one_mask_each_keep_their_place(void **state)
{
	for (uint16_t port = 1; port <= 600; port++)
		keep(FLOW(port % 2 ? a : b, port, NULL, 0));
	for (uint16_t port = 1; port <= 300; port++) {
		must(ibv_destroy_flow(flows[port - 1]));
		flows[port - 1] = must_make(FLOW(port % 2 ? b : a, port, NULL, 0));
	}
	for (uint16_t port = 1; port <= 600; port += 37)
		deliver(port, port % 2 == (port > 300), port % 2 != (port > 300));
}

static void a_context_hears_itself_only_if_it_asks(void **state)
{
	struct port port =
		port_make(near, NULL,
			  &(struct mlx5dv_qp_init_attr){
				  .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
				  .create_flags = MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC });

	keep(FLOW(sender, 1, NULL, 0));
	keep(FLOW(port, 1, NULL, 0));
	port_send(&sender, FRAME(.port = 1), 0);
	port_expect(&port, FRAME(.port = 1));
	expect_nothing(&sender);
	drop_flows();
	port_free(&port);
}

/* A tag stands where other completions have a QP's number, so one that is such is the hard case. */
static void a_completion_has_its_tag_its_vlan_and_its_time(void **state)
{
	const struct ibv_flow_spec_action_tag tag = { IBV_FLOW_SPEC_ACTION_TAG, sizeof(tag),
						      b.qp->qp_num };
	struct ibv_values_ex before = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK }, after = before;
	uint64_t stamp;

	remake(&a, far,
	       (struct ibv_qp_init_attr_ex){ .comp_mask = IBV_QP_INIT_ATTR_CREATE_FLAGS,
					     .create_flags = IBV_QP_CREATE_CVLAN_STRIPPING });
	keep(FLOW(a, 1, &tag, 0));
	must(ibv_query_rt_values_ex(far->context, &before));
	port_send(&sender, FRAME(.port = 1, .vlan = 0x2345), 0);
	start_poll(a.cq);
	assert_int_equal(ibv_wc_read_flow_tag(a.cq), b.qp->qp_num);
	assert_int_equal(ibv_wc_read_qp_num(a.cq), a.qp->qp_num);
	assert_int_equal(ibv_wc_read_cvlan(a.cq), 0x2345);
	assert_int_equal(ibv_wc_read_wc_flags(a.cq), IBV_WC_IP_CSUM_OK);
	stamp = ibv_wc_read_completion_ts(a.cq);
	ibv_end_poll(a.cq);
	must(ibv_query_rt_values_ex(far->context, &after));
	assert_in_range(stamp, before.raw_clock.tv_nsec, after.raw_clock.tv_nsec);
	assert_memory_equal(a.slots.data, FRAME(.port = 1)->bytes, UDP_HEADERS + 100);
	deliver(1, true, false);

	keep(FLOW(b, 2, NULL, 0));
	port_send(&sender, FRAME(.port = 2, .vlan = 5), 0);
	port_expect(&b, FRAME(.port = 2, .vlan = 5));
	assert_refused(FLOW(b, 1, NULL, 0), EEXIST);
}

static void the_card_fills_in_checksums_and_checks_them(void **state)
{
	keep(FLOW(a, 0, NULL, 0));
	port_send(&sender, FRAME(.source = 9, .no_checksums = true), IBV_SEND_IP_CSUM);
	assert_int_equal(port_expect(&a, FRAME(.source = 9)).wc_flags, IBV_WC_IP_CSUM_OK);
	port_send(&sender, FRAME(.no_checksums = true), 0);
	assert_int_equal(port_expect(&a, FRAME(.no_checksums = true)).wc_flags, 0);
}

static void flows_count_and_drop_in_both_directions(void **state)
{
	struct ibv_counters *counters =
		must_make(ibv_create_counters(far->context, &(struct ibv_counters_init_attr){ 0 }));
	const struct ibv_flow_spec_counter_action count = { IBV_FLOW_SPEC_ACTION_COUNT,
							    sizeof(count), counters };
	const struct ibv_flow_spec_action_drop drop = { IBV_FLOW_SPEC_ACTION_DROP, sizeof(drop) };
	struct ibv_counter_attach_attr point = { IBV_COUNTER_PACKETS, 2, 0 };
	uint64_t values[3];

	must(ibv_attach_counters_point_flow(counters, &point, NULL));
	point = (struct ibv_counter_attach_attr){ IBV_COUNTER_BYTES, 0, 0 };
	must(ibv_attach_counters_point_flow(counters, &point, NULL));
	keep(FLOW(a, 0, &count, .priority = 1));
	keep(FLOW(a, 2, &drop, 0));
	keep(FLOW(sender, 3, &drop, .flags = IBV_FLOW_ATTR_FLAGS_EGRESS));
	for (uint16_t port = 1; port <= 4; port++)
		deliver(port, port == 1 || port == 4, false);
	must(ibv_read_counters(counters, values, 3, 0));
	assert_int_equal(values[2], 2);
	assert_int_equal(values[1], 0);
	assert_in_range(values[0], 2 * (UDP_HEADERS + 100), 2 * (UDP_HEADERS + 104));
	assert_int_equal(ibv_read_counters(counters, values, 2, 0), EINVAL);
	assert_int_equal(ibv_attach_counters_point_flow(counters, &point, NULL), EBUSY);
	assert_int_equal(ibv_destroy_counters(counters), EBUSY);
	drop_flows();
	must(ibv_destroy_counters(counters));
}

/* In three pieces, the first of which ends at @split. */
static void send_in_pieces(const struct frame *frame, size_t split, bool copied, bool batch)
{
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(sender.qp);
	struct ibv_sge sges[] = { buffer_sge(&sender.out, 0, split),
				  buffer_sge(&sender.out, split, 7),
				  buffer_sge(&sender.out, split + 7, frame->length - split - 7) };
	struct ibv_data_buf buffers[3];
	struct ibv_send_wr *bad, wr = { .sg_list = sges,
					.num_sge = 3,
					.opcode = IBV_WR_SEND,
					.send_flags = copied ? IBV_SEND_INLINE : 0 };

	memcpy(sender.out.data, frame->bytes, frame->length);
	for (int i = 0; i < 3; i++)
		buffers[i] =
			(struct ibv_data_buf){ (void *)(uintptr_t)sges[i].addr, sges[i].length };
	if (!batch) {
		must(ibv_post_send(sender.qp, &wr, &bad));
		return;
	}
	ibv_wr_start(ex);
	ibv_wr_send(ex);
	if (copied)
		ibv_wr_set_inline_data_list(ex, 3, buffers);
	else
		ibv_wr_set_sge_list(ex, 3, sges);
	must(ibv_wr_complete(ex));
}

static void send_segmented(bool batch)
{
	const struct frame *frame = FRAME(.tcp = true, .payload = 2500, .no_checksums = true);
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(sender.qp);
	struct ibv_sge sge = buffer_sge(&sender.out, TCP_HEADERS, 2500);
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_TSO,
					.send_flags = IBV_SEND_IP_CSUM,
					.tso = { sender.out.data, TCP_HEADERS, 1000 } };

	memcpy(sender.out.data, frame->bytes, frame->length);
	if (batch) {
		ibv_wr_start(ex);
		ex->wr_flags = IBV_SEND_IP_CSUM;
		ibv_wr_send_tso(ex, sender.out.data, TCP_HEADERS, 1000);
		ibv_wr_set_sge(ex, sge.lkey, sge.addr, sge.length);
		must(ibv_wr_complete(ex));
	} else {
		must(ibv_post_send(sender.qp, &wr, &bad));
	}
	assert_int_equal(expect_completion(sender.send_cq, 0, IBV_WC_SUCCESS).opcode, IBV_WC_TSO);
	for (size_t at = 0; at < 2500; at += 1000) {
		const struct ibv_wc wc = wait_completion(ibv_cq_ex_to_cq(a.cq));
		const uint8_t *got = a.slots.data + wc.wr_id * SLOT_SIZE;

		assert_int_equal(wc.byte_len, TCP_HEADERS + min_u64(1000, 2500 - at));
		assert_int_equal(wc.wc_flags, IBV_WC_IP_CSUM_OK);
		assert_int_equal(got[40] << 8 | got[41], at);
		assert_memory_equal(got + TCP_HEADERS, frame->bytes + TCP_HEADERS + at,
				    wc.byte_len - TCP_HEADERS);
		port_post(&a, wc.wr_id);
	}
	wr.tso.hdr_sz = TCP_HEADERS + 1;
	assert_int_equal(ibv_post_send(sender.qp, &wr, &bad), EINVAL);
}

/* The second round is as on a card that needs headers inline, which the SQ then insists on. */
static void any_split_of_a_frame_arrives_whole_and_tso_cuts_one_up(void **state)
{
	keep(FLOW(a, 0, NULL, 0));
	for (unsigned int mode = PRM_INLINE_MODE_NONE; mode <= PRM_INLINE_MODE_L2; mode++) {
		roce_net(to_context(near->context)->adapter->roce)->inline_mode = mode;
		remake(&sender, near,
		       (struct ibv_qp_init_attr_ex){
			       .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS |
					    IBV_QP_INIT_ATTR_MAX_TSO_HEADER,
			       .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_TSO,
			       .max_tso_header = TCP_HEADERS,
			       .sq_sig_all = 1,
			       .cap = { .max_send_sge = 3, .max_inline_data = 200 } });
		for (unsigned int i = 0; i < 4 * 30; i++) {
			const struct frame *frame = FRAME(.port = i, .payload = 30 + i);

			send_in_pieces(frame, i / 4, i & 1, i & 2);
			expect_completion(sender.send_cq, 0, IBV_WC_SUCCESS);
			port_expect(&a, frame);
		}
		send_segmented(false);
		send_segmented(true);
	}
}

static void a_failed_qp_says_so_flushes_and_starts_again(void **state)
{
	struct ibv_sge sge = { .addr = 64, .length = 100, .lkey = 0x7777 };
	struct ibv_send_wr *bad, wr = { .wr_id = 5, .sg_list = &sge, .num_sge = 1 };
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	keep(FLOW(a, 1, NULL, 0));
	assert_int_equal(ibv_post_send(a.qp, &wr, &bad), EINVAL); /* an RDMA write */
	wr.opcode = IBV_WR_SEND;
	must(ibv_post_send(a.qp, &wr, &bad));
	expect_completion(a.send_cq, 5, IBV_WC_LOC_PROT_ERR);
	must(ibv_query_qp(a.qp, &attr, IBV_QP_STATE, &init));
	assert_int_equal(attr.qp_state, IBV_QPS_ERR);
	must(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE));
	for (int slot = 0; slot < PORT_DEPTH / 2; slot++)
		assert_int_equal(
			expect_completion(ibv_cq_ex_to_cq(a.cq), slot, IBV_WC_WR_FLUSH_ERR).qp_num,
			a.qp->qp_num);
	must(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE));
	expect_nothing(&a);
	port_start(&a);
	deliver(1, true, false);
	port_send(&a, FRAME(.port = 2), 0);
}

/* The key and the hashes are those of Microsoft's "Verifying the RSS Hash Calculation". */
static void rss_picks_the_queue_that_the_published_hash_names(void **state)
{
	static uint8_t key[] = "\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\x8f\xb0"
			       "\xd0\xca\x2b\xcb\xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c"
			       "\x6a\x42\xb7\x3b\xbe\xac\x01\xfa";
	static const struct {
		struct frame_options frame;
		uint32_t hash;
	} vectors[] = {
		{ { 0x420995bb, 0xa18e6450, 2794, 1766, .tcp = true }, 0x51ccc178 },
		{ { 0xc75c6f02, 0x41458c53, 14230, 4739, .tcp = true }, 0xc626b0ea },
		{ { 0x1813c65f, 0x0c16cfb8, 12898, 38024, .tcp = true }, 0x5c2b394a },
		{ { 0x261bcd1e, 0xd18ea306, 48228, 2217, .tcp = true }, 0xafc7327f },
	};
	struct ibv_cq *cq = ibv_cq_ex_to_cq(a.cq);
	struct ibv_wq_init_attr init = { .max_wr = 2, .max_sge = 1, .pd = far->pd, .cq = cq };
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.pd = far->pd,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, 40, key,
				  IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 |
					  IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP },
	};
	struct ibv_wq *wqs[16];
	struct port rss;

	for (size_t i = 0; i < ARRAY_SIZE(wqs); i++) {
		struct ibv_sge sge = buffer_sge(&a.slots, i * SLOT_SIZE, SLOT_SIZE);
		struct ibv_recv_wr *bad, wr = { .wr_id = i, .sg_list = &sge, .num_sge = 1 };

		wqs[i] = must_make(ibv_create_wq(far->context, &init));
		must(ibv_post_wq_recv(wqs[i], &wr, &bad));
		must(ibv_modify_wq(
			wqs[i],
			&(struct ibv_wq_attr){ IBV_WQ_ATTR_STATE | IBV_WQ_ATTR_FLAGS, IBV_WQS_RDY,
					       .flags = IBV_WQ_FLAGS_CVLAN_STRIPPING,
					       .flags_mask = IBV_WQ_FLAGS_CVLAN_STRIPPING }));
		must(ibv_post_wq_recv(wqs[i], &wr, &bad));
	}
	attr.rwq_ind_tbl = must_make(ibv_create_rwq_ind_table(
		far->context, &(struct ibv_rwq_ind_table_init_attr){ 4, wqs, 0 }));
	rss.qp = must_make(ibv_create_qp_ex(far->context, &attr));
	keep(FLOW(rss, 0, NULL, 0));
	for (size_t i = 0; i < ARRAY_SIZE(vectors); i++) {
		const uint32_t queue = vectors[i].hash % ARRAY_SIZE(wqs);
		struct frame_options tagged = vectors[i].frame;

		tagged.vlan = 7;
		port_send(&sender, frame_make(tagged), 0);
		assert_int_equal(expect_completion(cq, queue, IBV_WC_SUCCESS).qp_num,
				 wqs[queue]->wq_num);
		assert_memory_equal(a.slots.data + (size_t)queue * SLOT_SIZE,
				    frame_make(vectors[i].frame)->bytes, TCP_HEADERS + 100);
	}
	attr.rx_hash_conf.rx_hash_fields_mask |= IBV_RX_HASH_SRC_IPV6;
	assert_refused(ibv_create_qp_ex(far->context, &attr), EINVAL);
	assert_int_equal(ibv_destroy_wq(wqs[0]), EBUSY);
	assert_int_equal(ibv_destroy_rwq_ind_table(attr.rwq_ind_tbl), EBUSY);
	drop_flows();
	must(ibv_destroy_qp(rss.qp));
	must(ibv_destroy_rwq_ind_table(attr.rwq_ind_tbl));
	for (size_t i = 0; i < ARRAY_SIZE(wqs); i++)
		must(ibv_destroy_wq(wqs[i]));
}

static void bad_flows_are_refused_and_a_closing_context_takes_the_rest(void **state)
{
	const struct ibv_flow_spec_tunnel vxlan = { .type = IBV_FLOW_SPEC_VXLAN_TUNNEL,
						    .size = sizeof(vxlan) };
	const struct ibv_flow_spec_tcp_udp tcp = { .type = IBV_FLOW_SPEC_TCP, .size = sizeof(tcp) };
	const struct ibv_flow_spec_eth cut = { .type = IBV_FLOW_SPEC_ETH, .size = 8 };
	const struct ibv_flow_spec_action_tag tag = { IBV_FLOW_SPEC_ACTION_TAG, sizeof(tag),
						      1 << 24 };
	struct ibv_context *context = must_make(ibv_open_device(far->context->device));
	struct ibv_cq *cq = must_make(ibv_create_cq(context, 4, NULL, NULL, 0));
	struct ibv_qp_init_attr init = { .send_cq = cq,
					 .recv_cq = cq,
					 .cap = { 1, 1, 1, 1, 0 },
					 .qp_type = IBV_QPT_RAW_PACKET };
	const struct port left = { .qp = must_make(ibv_create_qp(must_make(ibv_alloc_pd(context)),
								 &init)) };

	assert_refused(FLOW(a, 1, &vxlan, 0), EOPNOTSUPP);
	assert_refused(FLOW(a, 1, &tcp, 0), EINVAL);
	assert_refused(FLOW(a, 1, &cut, 0), EINVAL);
	assert_refused(FLOW(a, 1, &tag, 0), EINVAL);
	assert_refused(FLOW(a, 1, NULL, .priority = 16), ENOMEM);
	assert_refused(FLOW(a, 1, NULL, .flags = 1 << 9), EINVAL);
	keep(FLOW(a, 1, NULL, .priority = 1));
	must_make(FLOW(left, 1, NULL, 0));
	deliver(1, false, false);
	must(ibv_close_device(context));
	deliver(1, true, false);
}

#define on_ports(test) cmocka_unit_test_setup_teardown(test, open_ports, close_ports)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		on_ports(frames_go_where_their_flows_say),
		on_ports(the_lowest_priority_wins_unless_it_does_not_trap),
		on_ports(many_flows_of_one_mask_each_keep_their_place),
		on_ports(a_context_hears_itself_only_if_it_asks),
		on_ports(a_completion_has_its_tag_its_vlan_and_its_time),
		on_ports(the_card_fills_in_checksums_and_checks_them),
		on_ports(flows_count_and_drop_in_both_directions),
		on_ports(any_split_of_a_frame_arrives_whole_and_tso_cuts_one_up),
		on_ports(a_failed_qp_says_so_flushes_and_starts_again),
		on_ports(rss_picks_the_queue_that_the_published_hash_names),
		on_ports(bad_flows_are_refused_and_a_closing_context_takes_the_rest),
	};

	setenv("BAREVERBS_LINK", "roce", 1);
	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
