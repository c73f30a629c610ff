/* SPDX-License-Identifier: MIT */
/* Cards that differ from the model, made by changing what the driver hears from it. */
#include <stdlib.h>

#include "hca/hca.h"
#include "tests/support/check.h"

static struct card {
	void (*change_caps)(struct prm_cmd_hca_cap *caps);
	bool grh_required;
	uint32_t address_port; /* in the latest SET_ROCE_ADDRESS */
} card;

typeof(hca_open) __real_hca_open, __wrap_hca_open;
typeof(hca_exec) __real_hca_exec, __wrap_hca_exec;

int __wrap_hca_open(const struct bus_card *which, unsigned int flags, struct hca_listener *listener,
		    struct hca **hca)
{
	int error = __real_hca_open(which, flags, listener, hca);

	if (!error && card.change_caps)
		card.change_caps(&(*hca)->caps.general);
	return error;
}

int __wrap_hca_exec(struct hca *hca, enum prm_command opcode, void *in, size_t inlen, void *out,
		    size_t outlen)
{
	int error = __real_hca_exec(hca, opcode, in, inlen, out, outlen);

	if (opcode == PRM_CMD_OP_QUERY_HCA_VPORT_CONTEXT) {
		struct prm_query_hca_vport_context_out *reply = out;

		prm_set(hca_vport_context,
			prm_child(query_hca_vport_context_out, reply, hca_vport_context),
			grh_required, card.grh_required);
	}
	if (opcode == PRM_CMD_OP_SET_ROCE_ADDRESS)
		card.address_port = prm_get(set_roce_address_in,
					    (struct prm_set_roce_address_in *)in, vhca_port_num);
	return error;
}

static struct rig *open_card(const char *link, struct card wanted)
{
	must(setenv("BAREVERBS_LINK", link, 1));
	card = wanted;
	return rig_open();
}

static void count_ports(struct prm_cmd_hca_cap *caps)
{
	prm_set(cmd_hca_cap, caps, num_vhca_ports, 2);
}

static void a_card_that_counts_its_ports_is_told_whose_address_it_is(void **state)
{
	rig_close(open_card("roce", (struct card){ .change_caps = count_ports }));
	assert_int_equal(card.address_port, PORT);
	rig_close(open_card("roce", (struct card){ 0 }));
	assert_int_equal(card.address_port, 0);
}

/* As an InfiniBand virtual function does, since it shares its LID. */
static void a_port_that_requires_a_grh_refuses_a_path_without_one(void **state)
{
	struct rig *rig = open_card("ib", (struct card){ .grh_required = true });
	struct end end = end_make(rig, NULL);
	struct ibv_qp_attr attr;
	int mask;

	assert_true(rig->port.flags & IBV_QPF_GRH_REQUIRED);
	end.peer = end_address(&end);
	end_move(&end, IBV_QPS_INIT);
	mask = end_transition(&end, IBV_QPS_RTR, &attr);
	assert_int_equal(ibv_modify_qp(end.qp, &attr, mask), EINVAL);
	assert_refused(ibv_create_ah(rig->pd, &attr.ah_attr), EINVAL);
	end.options.global = true;
	end_connect(&end, end.peer);
	end_free(&end);
	rig_close(rig);
}

static void disable_indirect_keys(struct prm_cmd_hca_cap *caps)
{
	prm_set(cmd_hca_cap, caps, umr_indirect_mkey_disabled, 1);
}

static void a_card_without_indirect_keys_reports_no_windows(void **state)
{
	struct rig *rig = open_card("ib", (struct card){ .change_caps = disable_indirect_keys });

	assert_refused(ibv_alloc_mw(rig->pd, IBV_MW_TYPE_1), EOPNOTSUPP);
	assert_int_equal(rig->device.max_mw, 0);
	assert_false(rig->device.device_cap_flags & IBV_DEVICE_MEM_WINDOW);
	rig_close(rig);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_card_that_counts_its_ports_is_told_whose_address_it_is),
		cmocka_unit_test(a_port_that_requires_a_grh_refuses_a_path_without_one),
		cmocka_unit_test(a_card_without_indirect_keys_reports_no_windows),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
