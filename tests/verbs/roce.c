/* SPDX-License-Identifier: MIT */
/* A RoCE port: its GID table, and how it finds a peer's MAC address. No packet leaves the model. */
#include <arpa/inet.h>
#include <bareverbs.h>
#include <infiniband/mlx5dv.h>
#include <stdlib.h>

#include "prm/ethernet.h"
#include "tests/verbs/scene.h"

#define MAC_SIZE 6

static struct rig *open_roce(const char *addresses, const char *neighbors)
{
	must(setenv("BAREVERBS_ADDRESS", addresses, 1));
	must(setenv("BAREVERBS_NEIGHBOR", neighbors, 1));
	return rig_open_with("roce", "");
}

static union ibv_gid gid_of(const char *text)
{
	union ibv_gid gid;

	assert_int_equal(inet_pton(AF_INET6, text, gid.raw), 1);
	return gid;
}

static void assert_entry(const struct ibv_gid_entry *entry, uint32_t index, enum ibv_gid_type type,
			 union ibv_gid gid)
{
	assert_int_equal(entry->gid_index, index);
	assert_int_equal(entry->port_num, PORT);
	assert_int_equal(entry->gid_type, type);
	assert_memory_equal(&entry->gid, &gid, sizeof(gid));
}

static void the_table_lists_given_addresses_and_then_the_link_local_one(void **state)
{
	struct rig *rig = open_roce("192.0.2.1/24, 2001:db8::1/64", "");
	struct ibv_gid_entry entries[8];

	assert_true(rig->roce);
	assert_true(rig->port.flags & IBV_QPF_GRH_REQUIRED);
	assert_int_equal(ibv_query_gid_table(rig->context, entries, ARRAY_SIZE(entries), 0), 5);
	assert_entry(&entries[0], 0, IBV_GID_TYPE_ROCE_V2, gid_of("::ffff:192.0.2.1"));
	assert_entry(&entries[1], 1, IBV_GID_TYPE_ROCE_V2, gid_of("2001:db8::1"));
	assert_entry(&entries[2], 2, IBV_GID_TYPE_ROCE_V2, entries[4].gid);
	assert_entry(&entries[3], 3, IBV_GID_TYPE_ROCE_V2, entries[0].gid);
	assert_entry(&entries[4], 4, IBV_GID_TYPE_ROCE_V1, entries[2].gid);
	assert_true(IN6_IS_ADDR_LINKLOCAL((struct in6_addr *)entries[2].gid.raw));
	assert_int_equal(ibv_query_gid_table(rig->context, entries, 3, 0), -EINVAL);
	rig_close(rig);
}

static void index_3_is_ipv4_and_roce_v2_unless_four_addresses_are_given(void **state)
{
	static const char *const cases[][2] = {
		{ "", "::ffff:169.254." },
		{ "2001:db8::1", "::ffff:169.254." },
		{ "192.0.2.1", "::ffff:192.0.2.1" },
		{ "2001:db8::1 192.0.2.1 192.0.2.2", "::ffff:192.0.2.1" },
		{ "192.0.2.1 192.0.2.2 192.0.2.3 2001:db8::1", "2001:db8::1" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct rig *rig = open_roce(cases[i][0], "");
		char text[INET6_ADDRSTRLEN];
		struct ibv_gid_entry entry;

		for (uint32_t index = 0; index <= 3; index++)
			must(ibv_query_gid_ex(rig->context, PORT, index, &entry, 0));
		assert_int_equal(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
		inet_ntop(AF_INET6, entry.gid.raw, text, sizeof(text));
		assert_memory_equal(text, cases[i][1], strlen(cases[i][1]));
		rig_close(rig);
	}
}

static void every_entry_carries_traffic_and_replies(void **state)
{
	rig_close(open_roce("192.0.2.1 2001:db8::1", ""));
	for (int index = 0; index < 5; index++) {
		struct rig *rig = rig_open_named(NULL, index);
		struct scene rc = scene_make(rig, NULL, PAGE);
		struct scene ud = scene_make(rig, &(struct qp_options){ .type = IBV_QPT_UD }, PAGE);
		struct ibv_wc wc = scene_send(&ud, scene_work(&ud, IBV_WR_SEND, 0, 9),
					      buffer_sge(&ud.remote, 0, PAGE));
		struct ibv_ah_attr reply;

		must(ibv_init_ah_from_wc(rig->context, PORT, &wc, (struct ibv_grh *)ud.remote.data,
					 &reply));
		assert_int_equal(reply.grh.sgid_index, index == 3 ? 0 : index); /* the same GID */
		assert_memory_equal(&reply.grh.dgid, &rig->gid, sizeof(rig->gid));
		scene_check_alive(&rc);
		scene_free(&rc);
		scene_free(&ud);
		rig_close(rig);
	}
}

static struct ibv_ah *handle_to(struct rig *rig, const char *peer)
{
	struct end end = { .rig = rig, .peer.gid = gid_of(peer) };
	struct ibv_ah_attr path = end_path(&end);

	return ibv_create_ah(rig->pd, &path);
}

/* Checks the address vector that the card would be given. */
static void assert_reached_at(struct rig *rig, const char *peer, const uint8_t mac[MAC_SIZE])
{
	struct ibv_ah *ah = must_make(handle_to(rig, peer));
	struct mlx5dv_ah out = { 0 };

	must(mlx5dv_init_obj(&(struct mlx5dv_obj){ .ah = { ah, &out } }, MLX5DV_OBJ_AH));
	assert_memory_equal(out.av->rmac, mac, MAC_SIZE);
	assert_in_range(be16toh(out.av->rlid), 0xc000, 0xffff); /* the UDP source port */
	must(ibv_destroy_ah(ah));
}

static void peers_are_reached_directly_or_through_the_router(void **state)
{
	struct rig *rig =
		open_roce("192.0.2.1/24", "192.0.2.7=02:00:00:00:00:07,0.0.0.0=02-00-00-00-00-FE");

	assert_reached_at(rig, "::ffff:192.0.2.7", (uint8_t[]){ 2, 0, 0, 0, 0, 0x07 });
	assert_reached_at(rig, "::ffff:198.51.100.9", (uint8_t[]){ 2, 0, 0, 0, 0, 0xfe });
	assert_refused(handle_to(rig, "::ffff:192.0.2.8"), EHOSTUNREACH);
	rig_close(rig);
}

static void a_link_local_peer_needs_no_entry(void **state)
{
	struct rig *rig;

	rig_close(open_roce("", ""));
	rig = rig_open_named(NULL, 0);
	assert_reached_at(rig, "fe80::11:22ff:fe33:4455",
			  (uint8_t[]){ 2, 0x11, 0x22, 0x33, 0x44, 0x55 });
	rig_close(rig);
}

static void a_multicast_gid_has_a_group_mac_and_never_the_routers(void **state)
{
	struct rig *rig = open_roce("192.0.2.1/24", "0.0.0.0=02:00:00:00:00:fe");

	assert_reached_at(rig, "::ffff:239.129.2.3", (uint8_t[]){ 0x01, 0x00, 0x5e, 1, 2, 3 });
	assert_reached_at(rig, "ff0e::a0b:c0d", (uint8_t[]){ 0x33, 0x33, 10, 11, 12, 13 });
	rig_close(rig);
}

static void an_unknown_peer_is_named_with_the_cure(void **state)
{
	struct rig *rig = open_roce("192.0.2.1/24", "");
	struct end end = end_make(rig, NULL);
	struct ibv_qp_attr attr;

	end.peer.gid = gid_of("::ffff:192.0.2.99");
	end_move(&end, IBV_QPS_INIT);
	assert_int_equal(ibv_modify_qp(end.qp, &attr, end_transition(&end, IBV_QPS_RTR, &attr)),
			 EHOSTUNREACH);
	assert_non_null(strstr(bareverbs_last_error(), "192.0.2.99"));
	assert_non_null(strstr(bareverbs_last_error(), "--neighbor"));
	assert_int_equal(end_state(&end), IBV_QPS_INIT);
	end_free(&end);
	rig_close(rig);
}

static void a_path_needs_a_grh_and_a_gid_of_its_own_family(void **state)
{
	struct rig *rig = open_roce("192.0.2.1/24", "");
	struct end end = { .rig = rig, .peer.gid = rig->gid };
	struct ibv_ah_attr path = end_path(&end);

	path.is_global = 0;
	assert_refused(ibv_create_ah(rig->pd, &path), EINVAL);
	path = end_path(&end);
	path.grh.sgid_index = (uint8_t)(rig->port.gid_tbl_len - 1);
	assert_null(ibv_create_ah(rig->pd, &path));
	assert_refused(handle_to(rig, "fe80::11:22ff:fe33:4455"), EINVAL);
	rig_close(rig);
}

static void a_mistyped_setting_fails_the_open_and_is_quoted(void **state)
{
	static const char *const settings[][3] = {
		{ "192.0.2.300", "", "192.0.2.300" },
		{ "192.0.2.1/33", "", "192.0.2.1/33" },
		{ "192.0.2.1", "192.0.2.2=02:00", "02:00" },
	};
	struct ibv_device **list;

	rig_close(open_roce("", ""));
	list = must_make(ibv_get_device_list(NULL));
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		must(setenv("BAREVERBS_ADDRESS", settings[i][0], 1));
		must(setenv("BAREVERBS_NEIGHBOR", settings[i][1], 1));
		assert_refused(ibv_open_device(list[0]), EINVAL);
		assert_non_null(strstr(bareverbs_last_error(), settings[i][2]));
	}
	ibv_free_device_list(list);
}

/* Linux takes it from the route, so programs get away with 0 or 1. */
static void a_connection_crosses_routers_whatever_its_hop_limit(void **state)
{
	static const uint8_t limits[][2] = { { 0, 64 }, { 1, 64 }, { 255, 255 } };
	struct rig *rig = open_roce("192.0.2.1/24", "");

	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		struct end end = end_make(rig, NULL);
		struct ibv_qp_init_attr init;
		struct ibv_qp_attr attr;
		int mask;

		end.peer = end_address(&end);
		end_move(&end, IBV_QPS_INIT);
		mask = end_transition(&end, IBV_QPS_RTR, &attr);
		attr.ah_attr.grh.hop_limit = limits[i][0];
		must(ibv_modify_qp(end.qp, &attr, mask));
		must(ibv_query_qp(end.qp, &attr, IBV_QP_AV, &init));
		assert_int_equal(attr.ah_attr.grh.hop_limit, limits[i][1]);
		end_free(&end);
	}
	rig_close(rig);
}

static void an_address_vector_is_as_libmlx5_writes_it(void **state)
{
	struct rig *rig = open_roce("192.0.2.1/24 192.0.2.2/24", "");
	struct ibv_ah_attr path = {
		.grh = { rig->gid, .flow_label = 0x12345, .sgid_index = 1, .hop_limit = 3,
			 .traffic_class = 0x68 },
		.sl = 5,
		.is_global = 1,
		.port_num = PORT,
	};
	struct ibv_ah *ah = must_make(ibv_create_ah(rig->pd, &path));
	struct mlx5dv_ah out = { 0 };

	must(mlx5dv_init_obj(&(struct mlx5dv_obj){ .ah = { ah, &out } }, MLX5DV_OBJ_AH));
	assert_int_equal(be32toh(out.av->grh_gid_fl), 1 << 20 | 0x12345);
	assert_int_equal(out.av->tclass, 0x68);
	assert_int_equal(out.av->hop_limit, 3);
	assert_int_equal(out.av->stat_rate_sl, 5 << 1);
	assert_int_equal(be16toh(out.av->rlid), ibv_flow_label_to_udp_sport(0x12345));
	must(ibv_destroy_ah(ah));
	rig_close(rig);
}

/* The card takes only one table of level 0, and the driver's was there first. */
static void a_devx_program_gets_the_root_flow_table(void **state)
{
	struct rig *rig = open_roce("192.0.2.1/24", "");
	struct prm_create_flow_table_in in = { 0 };
	struct prm_create_flow_table_out out;
	struct mlx5dv_devx_obj *table;

	prm_set(mbox_in, (struct prm_mbox_in *)&in, opcode, PRM_CMD_OP_CREATE_FLOW_TABLE);
	table = must_make(mlx5dv_devx_obj_create(rig->context, &in, sizeof(in), &out, sizeof(out)));
	assert_refused(handle_to(rig, "::ffff:192.0.2.8"), EHOSTUNREACH);
	assert_non_null(strstr(bareverbs_last_error(), "root flow table of its own"));
	must(mlx5dv_devx_obj_destroy(table));
	rig_close(rig);
}

static void an_open_that_keeps_the_link_down_does_not_wait_for_it(void **state)
{
	struct mlx5dv_vfio_context_attr attr = { .pci_name = "0000:ff:00.0",
						 .flags = MLX5DV_VFIO_CTX_FLAGS_INIT_LINK_DOWN };
	struct ibv_context *context;
	struct ibv_device **list;
	struct ibv_port_attr port;

	rig_close(open_roce("", ""));
	must(setenv("BAREVERBS_LINK_WAIT_MS", "86400000", 1));
	list = must_make(mlx5dv_get_vfio_device_list(&attr));
	context = must_make(ibv_open_device(list[0]));
	must(ibv_query_port(context, PORT, &port));
	assert_int_equal(port.state, IBV_PORT_DOWN);
	must(ibv_close_device(context));
	ibv_free_device_list(list);
	must(unsetenv("BAREVERBS_LINK_WAIT_MS"));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_table_lists_given_addresses_and_then_the_link_local_one),
		cmocka_unit_test(index_3_is_ipv4_and_roce_v2_unless_four_addresses_are_given),
		cmocka_unit_test(a_multicast_gid_has_a_group_mac_and_never_the_routers),
		cmocka_unit_test(every_entry_carries_traffic_and_replies),
		cmocka_unit_test(peers_are_reached_directly_or_through_the_router),
		cmocka_unit_test(a_link_local_peer_needs_no_entry),
		cmocka_unit_test(an_unknown_peer_is_named_with_the_cure),
		cmocka_unit_test(a_path_needs_a_grh_and_a_gid_of_its_own_family),
		cmocka_unit_test(a_mistyped_setting_fails_the_open_and_is_quoted),
		cmocka_unit_test(a_connection_crosses_routers_whatever_its_hop_limit),
		cmocka_unit_test(a_devx_program_gets_the_root_flow_table),
		cmocka_unit_test(an_open_that_keeps_the_link_down_does_not_wait_for_it),
		cmocka_unit_test(an_address_vector_is_as_libmlx5_writes_it),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
