/* SPDX-License-Identifier: MIT */
/* The Ethernet port: loopback, the MTU, VLANs, a virtual function, and a link that trains. */
#include <linux/pci_regs.h>

#include "expect.h"

static int set_loopback(struct node *node, bool unicast)
{
	struct prm_modify_nic_vport_context_in in = {};

	prm_set(modify_nic_vport_field_select,
		prm_child(modify_nic_vport_context_in, &in, field_select), disable_uc_local_lb, 1);
	prm_set(nic_vport_context, prm_child(modify_nic_vport_context_in, &in, nic_vport_context),
		disable_uc_local_lb, !unicast);
	return nic_call(node, MODIFY_NIC_VPORT_CONTEXT, &in, NULL);
}

static void a_frame_loops_back_to_its_own_domain_only_if_the_tir_asks(void **state)
{
	const struct sample *unicast = SAMPLE(.length = 30),
			    *group = SAMPLE(nic_broadcast, .length = 30);
	uint32_t domain = nic_domain(rig.a);
	struct nic_sq *sq = nic_sq(rig.a, domain, NULL);
	struct nic_rq *rq = nic_listen(rig.a, PLAIN_RQ);
	struct prm_tirc context = {};

	nic_send(sq, SEND(unicast));
	expect_frame(rq, unicast);

	prm_set(tirc, &context, self_lb_block, PRM_TIRC_SELF_LB_BLOCK_BLOCK_MULTICAST);
	nic_catch_all(rig.a, nic_tir(rig.a, domain, rq, &context));
	nic_send(sq, SEND(unicast));
	nic_send(sq, SEND(group));
	expect_frame(rq, group);
	expect_nothing(rq);
}

static void write_between(struct pair pair, uint32_t length, bool arrives)
{
	struct region *from = rig_region(pair.from->node, length, 0);
	struct region *to = rig_region(pair.to->node, length, ALL_RIGHTS);

	rig_post(pair.from, WORK(RDMA_WRITE, .local = { whole(from) }, .remote = whole(to)));
	rig_run(0);
	assert_int_equal(!memcmp(from->bytes, to->bytes, length), arrives);
}

static void the_virtual_ports_switch_stops_frames_from_looping_but_not_roce(void **state)
{
	struct nic_rq *rq = nic_listen(rig.a, PLAIN_RQ);

	expect_ok(set_loopback(rig.a, false));
	nic_send(nic_sq(rig.a, nic_domain(rig.a), NULL), SEND(SAMPLE(.length = 30)));
	expect_nothing(rq);
	assert_int_equal(counter(rig.b, rx_frames), 1);
	write_between(rig_pair(rig.a, USUAL), 100, true);
}

static void the_smaller_of_the_two_mtus_holds_at_both_ends(void **state)
{
	const struct sample *longest = SAMPLE(.length = 9000 - 28, .tag = 5);
	struct nic_rq *rq = nic_listen(rig.b, RQ(.buffer_size = 9100, .keep_tags = true));
	struct nic_sq *sq = nic_sq(rig.a, nic_domain(rig.a), NULL);

	expect_status(nic_set_mtu(rig.a, 9023, 9022), BAD_PARAM_ERR);
	expect_status(nic_set_mtu(rig.a, 9022, 9023), BAD_PARAM_ERR);
	expect_ok(nic_set_mtu(rig.a, 9022, 9021));
	expect_ok(nic_set_mtu(rig.b, 9021, 9022));
	nic_send(sq, SEND(longest));
	expect_sent(&sq->ring);
	assert_int_equal(counter(rig.a, frames_dropped), 1);

	expect_ok(nic_set_mtu(rig.a, 9022, 9022));
	nic_send(sq, SEND(longest));
	expect_nothing(rq);
	assert_int_equal(counter(rig.b, frames_dropped), 1);

	expect_ok(nic_set_mtu(rig.b, 9022, 9022));
	nic_send(sq, SEND(longest));
	expect_frame(rq, longest);
}

/* A write of 1,000 bytes takes 14 + 20 + 8 + 12 + 16 bytes before them, and 4 + 4 after. */
static void roce_keeps_to_the_mtu_too(void **state)
{
	expect_ok(nic_set_mtu(rig.b, 1078, 1078));
	write_between(rig_pair(rig.b, USUAL), 1000, true);
	expect_ok(nic_set_mtu(rig.b, 1077, 1078));
	write_between(rig_pair(rig.b, USUAL), 1000, false);
}

static void set_vlan(struct node *node, uint16_t vlan)
{
	struct prm_set_roce_address_in in = {};
	struct prm_roce_addr_layout *address = prm_child(set_roce_address_in, &in, roce_address);

	memcpy(prm_bytes(roce_addr_layout, address, source_l3_address), node->gid,
	       sizeof(node->gid));
	prm_set(roce_addr_layout, address, roce_version, PRM_ROCE_VERSION_2);
	prm_set(roce_addr_layout, address, vlan_valid, 1);
	prm_set(roce_addr_layout, address, vlan_id, vlan);
	expect_ok(nic_call(node, SET_ROCE_ADDRESS, &in, NULL));
}

static void roce_stays_within_its_vlan(void **state)
{
	set_vlan(rig.a, 100);
	write_between(rig_pair(rig.b, USUAL), 100, false);
	set_vlan(rig.b, 100);
	write_between(rig_pair(rig.b, USUAL), 100, true);
}

static void a_datagrams_cqe_tells_its_vlan(void **state)
{
	const struct prm_cqe *cqe;
	struct pair pair;

	set_vlan(rig.a, 100);
	set_vlan(rig.b, 100);
	pair = rig_pair(rig.b, OPTIONS(.service = PRM_QP_ST_UD));
	rig_receive(pair.to, whole(rig_region(rig.b, 200, ALL_RIGHTS)));
	rig_post(pair.from,
		 WORK(SEND, .local = { whole(rig_region(rig.a, 100, 0)) }, .to = pair.to));
	cqe = expect_received(pair.to, SEND);
	assert_true(eth_get(cqe, vlan_stripped));
	assert_int_equal(eth_get(cqe, vlan_info), 100);
}

static int access_port(struct node *node, uint16_t op_mod, unsigned int admin_status)
{
	struct {
		struct prm_access_register_in in;
		struct prm_paos_reg paos;
	} access = {}, reply;

	prm_set(access_register_in, &access.in, register_id, PRM_REG_PAOS);
	prm_set(paos_reg, &access.paos, local_port, 1);
	prm_set(paos_reg, &access.paos, ase, 1);
	prm_set(paos_reg, &access.paos, admin_status, admin_status);
	return board_call(node->board, ACCESS_REG, op_mod, &access, &reply);
}

static bool is_up(struct node *node)
{
	struct prm_query_vport_state_out out;

	expect_ok(board_call(node->board, QUERY_VPORT_STATE, 0, &(struct prm_mbox_in){}, &out));
	return prm_get(query_vport_state_out, &out, state) == PRM_VPORT_STATE_UP;
}

static void a_virtual_function_has_no_address_and_no_say_over_the_port(void **state)
{
	struct prm_query_nic_vport_context_out out;
	const struct prm_nic_vport_context *context =
		prm_child(query_nic_vport_context_out, &out, nic_vport_context);

	reopen(MODEL_LINK_ROCE, "vf");
	assert_int_equal(board_config_read(rig.a->board, PCI_DEVICE_ID, 2), 0x101e);
	expect_ok(board_call(rig.a->board, QUERY_NIC_VPORT_CONTEXT, 0, &(struct prm_mbox_in){},
			     &out));
	assert_int_equal(
		load_be32((uint8_t *)prm_child(nic_vport_context, context, permanent_address) + 4),
		0);
	assert_int_equal(prm_get64(nic_vport_context, context, node_guid), 0);

	expect_status(access_port(rig.a, PRM_ACCESS_REGISTER_IN_OP_MOD_READ, 0), BAD_OP_ERR);
	expect_ok(access_port(rig.a, PRM_ACCESS_REGISTER_IN_OP_MOD_WRITE, PRM_PORT_DOWN));
	assert_true(is_up(rig.a));
	expect_ok(nic_set_mtu(rig.a, 1000, 5000));
	assert_int_equal(rig.a->model->port.mtu, 5000);
}

static void a_virtual_function_hears_only_what_its_lists_name(void **state)
{
	static const uint8_t zeros[6];
	const struct sample *unicast, *broadcast;
	struct nic_rq *rq;

	reopen(MODEL_LINK_ROCE, "vf");
	unicast = SAMPLE(.length = 30);
	broadcast = SAMPLE(nic_broadcast, .length = 30);
	rq = nic_listen(rig.b, PLAIN_RQ);
	nic_inject(rig.b, unicast);
	nic_inject(rig.b, broadcast);
	expect_nothing(rq);

	expect_ok(nic_set_list(rig.b, PRM_NVPRT_LIST_TYPE_UC, nic_dmac));
	nic_inject(rig.b, broadcast);
	nic_inject(rig.b, unicast);
	expect_frame(rq, unicast);
	expect_ok(nic_set_list(rig.b, PRM_NVPRT_LIST_TYPE_MC, nic_broadcast));
	nic_inject(rig.b, broadcast);
	expect_frame(rq, broadcast);

	/* The rig's RoCE paths lead to a MAC of zeros. */
	write_between(rig_pair(rig.b, USUAL), 100, false);
	expect_ok(nic_set_list(rig.b, PRM_NVPRT_LIST_TYPE_UC, zeros));
	write_between(rig_pair(rig.b, USUAL), 100, true);
}

static void a_slow_link_carries_nothing_until_it_has_trained(void **state)
{
	struct board_eq changes = {};
	struct nic_rq *rq;

	reopen(MODEL_LINK_ROCE, "link-delay-ms=1500");
	expect_ok(board_create_eq(rig.b->board, &changes, EVENT(PORT_CHANGE)));
	rq = nic_listen(rig.b, PLAIN_RQ);
	for (int round = 0; round < 2; round++) {
		rig_run(1499 * NS_PER_MS);
		nic_inject(rig.b, SAMPLE(.length = 30));
		expect_nothing(rq);
		assert_false(is_up(rig.b));
		assert_null(rig_next_event(rig.b, &changes));

		rig_run(NS_PER_MS);
		expect_event(rig.b->board, &changes, PRM_EVENT_TYPE_PORT_CHANGE);
		assert_true(is_up(rig.b));
		nic_inject(rig.b, SAMPLE(.length = 30));
		expect_received(rq, SEND);

		expect_ok(access_port(rig.b, PRM_ACCESS_REGISTER_IN_OP_MOD_WRITE, PRM_PORT_DOWN));
		expect_event(rig.b->board, &changes, PRM_EVENT_TYPE_PORT_CHANGE);
		expect_ok(access_port(rig.b, PRM_ACCESS_REGISTER_IN_OP_MOD_WRITE, PRM_PORT_UP));
	}
}

static void the_links_faults_strike_frames(void **state)
{
	static const char *const faults[] = { "loss=1", "", "duplicate=1" };

	for (size_t copies = 0; copies < ARRAY_SIZE(faults); copies++) {
		reopen(MODEL_LINK_ROCE, faults[copies]);
		nic_send(nic_sq(rig.a, nic_domain(rig.a), NULL), SEND(SAMPLE(.length = 30)));
		rig_run(0);
		assert_int_equal(counter(rig.b, rx_frames), copies);
	}
}

/* As Caladan does it. */
static void the_newest_eq_for_commands_gets_their_events(void **state)
{
	struct board *board = rig.a->board;
	struct board_eq first = {}, second = {};

	expect_ok(board_create_eq(board, &first, EVENT(CMD)));
	expect_ok(board_create_eq(board, &second, EVENT(CMD)));
	while (rig_next_event(rig.a, &first) || rig_next_event(rig.a, &second))
		continue;
	expect_ok(board_do(board, NOP, 0));
	expect_completions(board, &second);
	assert_null(rig_next_event(rig.a, &first));
	expect_ok(board_do(board, DESTROY_EQ, second.number));
	expect_completions(board, &first);
}

static void an_infiniband_port_has_no_ethernet(void **state)
{
	struct prm_create_flow_table_in in = {};

	reopen(MODEL_LINK_IB, "");
	expect_status(nic_call(rig.a, CREATE_FLOW_TABLE, &in, NULL), BAD_OP_ERR);
	nic_inject(rig.a, SAMPLE(.length = 30));
	assert_int_equal(counter(rig.a, rx_malformed), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_frame_loops_back_to_its_own_domain_only_if_the_tir_asks),
		TEST(the_virtual_ports_switch_stops_frames_from_looping_but_not_roce),
		TEST(the_smaller_of_the_two_mtus_holds_at_both_ends),
		TEST(roce_keeps_to_the_mtu_too),
		TEST(roce_stays_within_its_vlan),
		TEST(a_datagrams_cqe_tells_its_vlan),
		TEST(a_virtual_function_has_no_address_and_no_say_over_the_port),
		TEST(a_virtual_function_hears_only_what_its_lists_name),
		TEST(a_slow_link_carries_nothing_until_it_has_trained),
		TEST(the_links_faults_strike_frames),
		TEST(the_newest_eq_for_commands_gets_their_events),
		TEST(an_infiniband_port_has_no_ethernet),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
