/* SPDX-License-Identifier: MIT */
/* The port, on both links: its state, its events, its tables and its management agent. */
#include "expect.h"
#include "prm/management.h"

enum { DOWN = 1, INIT = 2, ACTIVE = 4 };

static struct prm_hca_vport_context vport(struct board *board)
{
	struct prm_query_hca_vport_context_in in = {};
	struct prm_query_hca_vport_context_out out;

	expect_ok(board_call(board, QUERY_HCA_VPORT_CONTEXT, 0, &in, &out));
	return *prm_child(query_hca_vport_context_out, &out, hca_vport_context);
}

static unsigned int port_state(struct board *board)
{
	struct prm_hca_vport_context context = vport(board);

	return prm_get(hca_vport_context, &context, vport_state);
}

static int access_register(struct board *board, uint16_t id, uint16_t op_mod, void *data,
			   size_t size)
{
	struct {
		struct prm_access_register_in header;
		uint8_t data[64];
	} command = {};
	int status;

	prm_set(access_register_in, &command.header, register_id, id);
	memcpy(command.data, data, size);
	status = board_call(board, ACCESS_REG, op_mod, &command, &command);
	memcpy(data, command.data, size);
	return status;
}

/* Gives the operational status. */
static unsigned int write_paos(struct board *board, unsigned int admin_status, bool ase)
{
	struct prm_paos_reg paos = {};

	prm_set(paos_reg, &paos, local_port, 1);
	prm_set(paos_reg, &paos, admin_status, admin_status);
	prm_set(paos_reg, &paos, ase, ase);
	expect_ok(access_register(board, PRM_REG_PAOS, PRM_ACCESS_REGISTER_IN_OP_MOD_WRITE, &paos,
				  sizeof(paos)));
	return prm_get(paos_reg, &paos, oper_status);
}

static void expect_port_event(struct board *board, struct board_eq *eq, unsigned int subtype)
{
	const struct prm_eqe *eqe = board_next_event(board, eq);

	assert_non_null(eqe);
	assert_int_equal(prm_get(eqe, eqe, type), PRM_EVENT_TYPE_PORT_CHANGE);
	assert_int_equal(prm_get(eqe, eqe, sub_type), subtype);
	assert_int_equal(prm_get(eqe_port_state,
				 (struct prm_eqe_port_state *)prm_bytes(eqe, eqe, data), port),
			 1);
	assert_null(board_next_event(board, eq));
}

static void the_port_follows_its_administrative_state(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct board_eq eq = {}, other = {};

	expect_ok(board_create_eq(board, &eq, EVENT(PORT_CHANGE)));
	expect_ok(board_create_eq(board, &other, EVENT(PORT_CHANGE)));
	assert_int_equal(write_paos(board, PRM_PORT_DOWN, false), PRM_PORT_UP);
	assert_null(board_next_event(board, &eq));
	assert_int_equal(write_paos(board, PRM_PORT_UP, true), PRM_PORT_UP);
	expect_port_event(board, &eq, PRM_PORT_CHANGE_SUBTYPE_ACTIVE);
	expect_port_event(board, &other, PRM_PORT_CHANGE_SUBTYPE_ACTIVE);
	assert_int_equal(write_paos(board, PRM_PORT_DOWN, true), PRM_PORT_DOWN);
	expect_port_event(board, &eq, PRM_PORT_CHANGE_SUBTYPE_DOWN);
	assert_int_equal(port_state(board), DOWN);
	finish(board);
}

static void the_link_can_be_held_down_through_init(void **state)
{
	struct board *board = enabled(MODEL_LINK_IB, "");
	struct prm_cmd_hca_cap caps;

	expect_ok(board_query_caps(board, PRM_CAP_GENERAL, true, &caps));
	prm_set(cmd_hca_cap, &caps, disable_link_up, 1);
	expect_ok(board_set_caps(board, PRM_CAP_GENERAL, &caps));
	expect_ok(board_init(board));
	assert_int_equal(port_state(board), DOWN);
	write_paos(board, PRM_PORT_UP, true);
	assert_int_equal(port_state(board), ACTIVE);
	finish(board);
}

static void faults_keep_the_port_down_or_in_init(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "link-down=50");
	uint64_t start = board->now;
	struct prm_hca_vport_context context;
	struct board_eq eq = {};

	expect_ok(board_create_eq(board, &eq, EVENT(PORT_CHANGE)));
	assert_int_equal(board_run(board, 49 * NS_PER_MS), start + 50 * NS_PER_MS);
	assert_int_equal(port_state(board), ACTIVE);
	board_run(board, NS_PER_MS);
	expect_port_event(board, &eq, PRM_PORT_CHANGE_SUBTYPE_DOWN);
	finish(board);

	board = started(MODEL_LINK_ROCE, "link-down");
	assert_int_equal(write_paos(board, PRM_PORT_UP, true), PRM_PORT_DOWN);
	finish(board);

	board = started(MODEL_LINK_IB, "port-init");
	context = vport(board);
	assert_int_equal(prm_get(hca_vport_context, &context, vport_state), INIT);
	assert_int_equal(prm_get(hca_vport_context, &context, lid), 0);
	finish(board);
}

/* The reply's data, which the caller reads at InfiniBand's own offsets; NULL on a bad status. */
static const uint8_t *ask_agent(struct board *board, uint16_t attribute, uint32_t modifier)
{
	static struct prm_mad_ifc_out out;
	const uint8_t *reply = prm_bytes(mad_ifc_out, &out, response_mad_packet);
	struct prm_mad_ifc_in in = {};
	uint8_t *request = prm_bytes(mad_ifc_in, &in, mad);

	prm_set(mad_ifc_in, &in, port, 1);
	store_be32(request, 0x01010101);
	store_be32(request + 16, (uint32_t)attribute << 16);
	store_be32(request + 20, modifier);
	expect_ok(board_call(board, MAD_IFC, 3, &in, &out));
	assert_int_equal(load_be32(reply), 0x01010181);
	return load_be32(reply + 4) ? NULL : reply + 64;
}

static void the_agent_and_the_virtual_port_agree(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct prm_hca_vport_context context = vport(board);
	const uint8_t *data = ask_agent(board, SMP_PORT_INFO, 1);
	char name[64] = "node 7";

	assert_int_equal(prm_get(hca_vport_context, &context, lid), BOARD_LID);
	assert_int_equal(prm_get64(hca_vport_context, &context, port_guid), BOARD_GUID);
	assert_int_equal(load_be32(data + 16) >> 16, BOARD_LID);
	assert_int_equal(load_be32(data + 20), prm_get(hca_vport_context, &context, cap_mask1));
	assert_int_equal(data[32] & 0xf, ACTIVE);
	assert_int_equal(data[36] >> 4, 5);
	assert_int_equal(data[50], 16);
	data = ask_agent(board, SMP_NODE_INFO, 0);
	assert_int_equal(load_be64(data + 12), BOARD_GUID);
	assert_int_equal(load_be32(data + 36), 0x010002c9);
	assert_int_equal(load_be64(ask_agent(board, SMP_GUID_INFO, 0)), BOARD_GUID);
	assert_int_equal(load_be32(ask_agent(board, SMP_PKEY_TABLE, 0)), 0xffff0000);
	assert_null(ask_agent(board, SMP_PKEY_TABLE, 4));
	assert_null(ask_agent(board, 0xff90, 0));
	expect_ok(access_register(board, PRM_REG_NODE_DESC, PRM_ACCESS_REGISTER_IN_OP_MOD_WRITE,
				  name, sizeof(name)));
	assert_string_equal((const char *)ask_agent(board, SMP_NODE_DESCRIPTION, 0), "node 7");
	finish(board);
}

static void a_port_that_is_not_virtualized_has_only_its_agent(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "no-ib-virt");
	struct prm_query_hca_vport_context_in in = {};
	struct prm_query_hca_vport_context_out out;

	expect_status(board_call(board, QUERY_HCA_VPORT_CONTEXT, 0, &in, &out), BAD_OP_ERR);
	assert_int_equal(ask_agent(board, SMP_PORT_INFO, 1)[32] & 0xf, ACTIVE);
	finish(board);
}

static void the_gid_table_is_read_within_its_bounds(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct prm_query_hca_vport_gid_in in = {};
	struct {
		struct prm_query_hca_vport_gid_out header;
		be64 prefix, guid;
	} out;

	expect_ok(board_call(board, QUERY_HCA_VPORT_GID, 0, &in, &out));
	assert_int_equal(load_be64(&out.prefix), UINT64_C(0xfe80) << 48);
	assert_int_equal(load_be64(&out.guid), BOARD_GUID);
	prm_set(query_hca_vport_gid_in, &in, gid_index, 16);
	expect_status(board_call(board, QUERY_HCA_VPORT_GID, 0, &in, &out), BAD_PARAM_ERR);
	prm_set(query_hca_vport_gid_in, &in, gid_index, 0xffff);
	expect_status(board_call(board, QUERY_HCA_VPORT_GID, 0, &in, &out), BAD_OUTP_LEN_ERR);
	finish(board);
}

static void a_roce_address_is_checked_and_kept(void **state)
{
	static const uint8_t gid[16] = { [10] = 0xff, 0xff, 192, 0, 2, 1 };
	struct board *board = started(MODEL_LINK_ROCE, "");
	struct prm_set_roce_address_in in = {};
	struct prm_query_roce_address_out out;
	struct prm_roce_addr_layout *address = prm_child(set_roce_address_in, &in, roce_address);

	memcpy(prm_bytes(roce_addr_layout, address, source_l3_address), gid, sizeof(gid));
	prm_set(roce_addr_layout, address, source_mac_47_32, 0x0204);
	prm_set(roce_addr_layout, address, source_mac_31_0, 0x06080a0c);
	prm_set(roce_addr_layout, address, roce_version, PRM_ROCE_VERSION_2);
	prm_set(roce_addr_layout, address, roce_l3_type, PRM_ROCE_L3_TYPE_IPV6);
	expect_status(board_call(board, SET_ROCE_ADDRESS, 0, &in, &out), BAD_PARAM_ERR);
	prm_set(roce_addr_layout, address, roce_l3_type, PRM_ROCE_L3_TYPE_IPV4);
	prm_set(set_roce_address_in, &in, roce_address_index, 16);
	expect_status(board_call(board, SET_ROCE_ADDRESS, 0, &in, &out), BAD_PARAM_ERR);
	prm_set(set_roce_address_in, &in, roce_address_index, 15);
	expect_ok(board_call(board, SET_ROCE_ADDRESS, 0, &in, &out));
	expect_ok(board_call(board, QUERY_ROCE_ADDRESS, 0, &in, &out));
	assert_memory_equal(prm_child(query_roce_address_out, &out, roce_address), address,
			    sizeof(*address));
	finish(board);

	board = started(MODEL_LINK_IB, "");
	expect_status(board_call(board, SET_ROCE_ADDRESS, 0, &in, &out), BAD_OP_ERR);
	finish(board);
}

static void only_selected_fields_of_the_virtual_port_change(void **state)
{
	struct board *board = started(MODEL_LINK_ROCE, "");
	struct prm_modify_nic_vport_context_in in = {};
	struct prm_modify_nic_vport_field_select *select =
		prm_child(modify_nic_vport_context_in, &in, field_select);
	struct prm_nic_vport_context *wanted =
		prm_child(modify_nic_vport_context_in, &in, nic_vport_context);
	struct prm_query_nic_vport_context_out out;
	const struct prm_nic_vport_context *got =
		prm_child(query_nic_vport_context_out, &out, nic_vport_context);

	prm_set(nic_vport_context, wanted, roce_en, 1);
	prm_set(nic_vport_context, wanted, disable_uc_local_lb, 1);
	prm_set(modify_nic_vport_field_select, select, roce_en, 1);
	expect_ok(board_call(board, MODIFY_NIC_VPORT_CONTEXT, 0, &in, &out));
	expect_ok(board_call(board, QUERY_NIC_VPORT_CONTEXT, 0, &(struct prm_mbox_in){}, &out));
	assert_true(prm_get(nic_vport_context, got, roce_en));
	assert_false(prm_get(nic_vport_context, got, disable_uc_local_lb));
	prm_set(modify_nic_vport_field_select, select, node_guid, 1);
	expect_status(board_call(board, MODIFY_NIC_VPORT_CONTEXT, 0, &in, &out), BAD_PARAM_ERR);
	finish(board);
}

static void a_register_must_exist_and_name_the_port(void **state)
{
	const uint16_t read = PRM_ACCESS_REGISTER_IN_OP_MOD_READ;
	struct board *board = started(MODEL_LINK_IB, "");
	struct prm_pmtu_reg pmtu = {};

	expect_status(access_register(board, PRM_REG_PMTU, read, &pmtu, sizeof(pmtu)),
		      BAD_PARAM_ERR);
	prm_set(pmtu_reg, &pmtu, local_port, 1);
	expect_ok(access_register(board, PRM_REG_PMTU, read, &pmtu, sizeof(pmtu)));
	assert_int_equal(prm_get(pmtu_reg, &pmtu, oper_mtu), 4096);
	expect_status(access_register(board, 0x5fff, read, &pmtu, sizeof(pmtu)), BAD_PARAM_ERR);
	finish(board);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_port_follows_its_administrative_state),
		cmocka_unit_test(the_link_can_be_held_down_through_init),
		cmocka_unit_test(faults_keep_the_port_down_or_in_init),
		cmocka_unit_test(the_agent_and_the_virtual_port_agree),
		cmocka_unit_test(a_port_that_is_not_virtualized_has_only_its_agent),
		cmocka_unit_test(the_gid_table_is_read_within_its_bounds),
		cmocka_unit_test(a_roce_address_is_checked_and_kept),
		cmocka_unit_test(only_selected_fields_of_the_virtual_port_change),
		cmocka_unit_test(a_register_must_exist_and_name_the_port),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
