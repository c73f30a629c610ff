/* SPDX-License-Identifier: MIT */
/* An InfiniBand port on a card without virtual ports, which answers only management packets. */
#include <bareverbs.h>

#include "tests/verbs/scene.h"

/* Each model has a LID and GUIDs of its own, so these are kept relative to the port's GUID. */
struct answers {
	struct ibv_port_attr port;
	uint64_t node_guid, system_guid;
	union ibv_gid gids[8];
	__be16 pkeys[64];
};

static struct answers ask_port(const char *faults)
{
	struct rig *rig = rig_open_with("ib", faults);
	const uint64_t port_guid = be64toh(rig->gid.global.interface_id);
	struct answers answers = { .node_guid = be64toh(rig->device.node_guid) - port_guid,
				   .system_guid = be64toh(rig->device.sys_image_guid) - port_guid };

	memcpy(&answers.port, &rig->port, sizeof(answers.port));
	answers.port.lid = 0;
	for (int i = 0; i < (int)ARRAY_SIZE(answers.gids); i++)
		must(ibv_query_gid(rig->context, PORT, i, &answers.gids[i]));
	answers.gids[0].global.interface_id = 0;
	for (int i = 0; i < (int)ARRAY_SIZE(answers.pkeys); i++)
		must(ibv_query_pkey(rig->context, PORT, i, &answers.pkeys[i]));
	rig_close(rig);
	return answers;
}

static void it_gives_the_answers_of_a_virtual_port(void **state)
{
	struct answers usual = ask_port(""), asked = ask_port("no-ib-virt");

	assert_memory_equal(&asked.port, &usual.port, sizeof(usual.port));
	assert_int_equal(asked.node_guid, usual.node_guid);
	assert_int_equal(asked.system_guid, usual.system_guid);
	assert_memory_equal(asked.gids, usual.gids, sizeof(usual.gids));
	assert_memory_equal(asked.pkeys, usual.pkeys, sizeof(usual.pkeys));
}

static void its_lid_and_gid_carry_traffic(void **state)
{
	struct rig *rig = rig_open_with("ib", "no-ib-virt");
	struct scene s = scene_make(rig, &(struct qp_options){ .global = true }, PAGE);

	scene_check_alive(&s);
	scene_free(&s);
	rig_close(rig);
}

static void a_packet_that_fails_fails_only_its_query(void **state)
{
	enum { FAILING = 1000 };
	struct rig *rig = rig_open_with("ib", "no-ib-virt,cmd-fail=MAD_IFC:1000");
	struct ibv_port_attr port;

	for (int tries = 0; !ibv_query_port(rig->context, PORT, &port); tries++)
		assert_true(tries < FAILING);
	assert_non_null(strstr(bareverbs_last_error(), "MAD_IFC"));
	must(ibv_query_port(rig->context, PORT, &port));
	assert_int_equal(port.state, IBV_PORT_ACTIVE);
	rig_close(rig);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_gives_the_answers_of_a_virtual_port),
		cmocka_unit_test(its_lid_and_gid_carry_traffic),
		cmocka_unit_test(a_packet_that_fails_fails_only_its_query),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
