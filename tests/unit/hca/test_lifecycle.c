/* SPDX-License-Identifier: MIT */
/* Bring-up, the capabilities that come of it, and each kind of teardown. */
#include <stdio.h>
#include <stdlib.h>

#include "bus/sysfs.h"
#include "tests/unit/hca/lab.h"

static void assert_in_order(size_t from, const int *opcodes, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		from = spy_find(from, opcodes[i], ANY);
		if (from++ == SIZE_MAX)
			fail_msg("deed %zu, 0x%x, is missing or out of order", i, opcodes[i]);
	}
}

#define assert_deeds(from, ...) \
	assert_in_order(from, (int[]){ __VA_ARGS__ }, ARRAY_SIZE(((int[]){ __VA_ARGS__ })))

/* Gives the journal's length before the close. */
static size_t open_and_close(const char *faults)
{
	size_t from;

	lab_open(faults);
	from = spy_deeds();
	lab_close();
	return from;
}

static void bring_up_follows_the_order_that_firmware_requires(void **state)
{
	struct hca *hca = lab_open("");

	assert_deeds(0, PRM_CMD_OP_ENABLE_HCA, PRM_CMD_OP_QUERY_ISSI, PRM_CMD_OP_SET_ISSI,
		     PRM_CMD_OP_QUERY_PAGES, PRM_CMD_OP_MANAGE_PAGES, PRM_CMD_OP_ACCESS_REG,
		     PRM_CMD_OP_QUERY_HCA_CAP, PRM_CMD_OP_SET_HCA_CAP, PRM_CMD_OP_QUERY_PAGES,
		     PRM_CMD_OP_MANAGE_PAGES, PRM_CMD_OP_INIT_HCA, PRM_CMD_OP_SET_DRIVER_VERSION,
		     PRM_CMD_OP_QUERY_HCA_CAP, PRM_CMD_OP_ALLOC_UAR, PRM_CMD_OP_CREATE_EQ);
	assert_int_not_equal(hca->fw_major, 0);
	assert_int_equal(hca->bus->device_id, 0x101d);
}

static void capabilities_are_set_and_then_read_back(void **state)
{
	struct hca *hca;

	lab_use_roce();
	hca = lab_open("");
	assert_int_equal(hca_cap(hca, cmdif_checksum), 0);
	assert_int_equal(hca_cap(hca, mkey_by_name),
			 prm_get(cmd_hca_cap, &hca->max_caps.general, mkey_by_name));
	assert_true(prm_get(roce_cap, &hca->caps.roce, sw_r_roce_src_udp_port));
	assert_int_equal(prm_get(atomic_caps, &hca->caps.atomic, atomic_req_8B_endianness_mode), 1);
	assert_true(prm_get(odp_per_transport_service_cap,
			    prm_child(odp_cap, &hca->caps.odp, rc_odp_caps), srq_receive));
}

static void an_ethernet_port_gets_roce_and_self_loopback(void **state)
{
	struct prm_query_nic_vport_context_in in = { 0 };
	struct prm_query_nic_vport_context_out out;
	const struct prm_nic_vport_context *vport =
		prm_child(query_nic_vport_context_out, &out, nic_vport_context);

	lab_use_roce();
	must(hca_run(lab_open(""), QUERY_NIC_VPORT_CONTEXT, &in, &out));
	assert_true(prm_get(nic_vport_context, vport, roce_en));
	assert_false(prm_get(nic_vport_context, vport, disable_uc_local_lb));
}

static unsigned int link_state(unsigned int flags)
{
	struct prm_paos_reg port = { 0 };

	must(lab_try_open("", flags));
	prm_set(paos_reg, &port, local_port, 1);
	must(hca_access_register(spy.hca, PRM_REG_PAOS, false, &port, sizeof(port)));
	lab_close();
	return prm_get(paos_reg, &port, oper_status);
}

static void the_link_is_held_down_on_request(void **state)
{
	assert_int_equal(link_state(0), PRM_PORT_UP);
	assert_int_equal(link_state(HCA_OPEN_LINK_DOWN), PRM_PORT_DOWN);
}

static void a_card_without_user_memory_opens(void **state)
{
	assert_false(hca_cap(lab_open("no-umem"), umem_uid_0));
}

static void hide_small_doorbell_pages(struct slot *slot, int opcode, int op_mod)
{
	if (opcode == PRM_CMD_OP_QUERY_HCA_CAP && op_mod >> 1 == PRM_CAP_GENERAL) {
		void *caps = spy_reply_byte(slot, prm_offset(query_hca_cap_out, capability));

		prm_set(cmd_hca_cap, (struct prm_cmd_hca_cap *)caps, uar_4k, 0);
	}
}

/* The model reports a doorbell that lands on the wrong page, and the event queues ring some. */
static void check_large_host_pages(size_t doorbell_stride)
{
	struct hca *hca = lab_open("cmd-latency-us=300");
	struct hca_uar uar;

	assert_int_equal(hca_cap(hca, log_uar_page_sz), 4);
	must(hca_uar_alloc(hca, &uar));
	assert_int_equal(uar.offset, uar.index * doorbell_stride);
	for (size_t i = 0; (i = spy_find(i, DEED_MAP, ANY)) != SIZE_MAX; i++) {
		struct deed map = spy_deed(i);

		assert_int_equal((map.iova | map.length | (uintptr_t)map.memory) % (64 * KIB), 0);
	}
	lab_close();
}

static void a_host_with_64_kib_pages_finds_its_doorbells(void **state)
{
	spy.page_size = 64 * KIB;
	check_large_host_pages(4 * KIB);
	spy.forge_reply = hide_small_doorbell_pages;
	check_large_host_pages(64 * KIB);
}

static uint32_t be_a_bluefield(size_t offset, uint32_t value)
{
	if (offset == prm_offset(init_seg, embedded_cpu))
		value |= prm_bits(init_seg, embedded_cpu, 1);
	return value;
}

static bool names_a_function(int opcode)
{
	return opcode == PRM_CMD_OP_ENABLE_HCA || opcode == PRM_CMD_OP_DISABLE_HCA ||
	       opcode == PRM_CMD_OP_QUERY_PAGES || opcode == PRM_CMD_OP_MANAGE_PAGES;
}

/* The model has only the host's function. All four commands have the bit in one place. */
static void name_the_hosts_function(struct slot *slot, int opcode)
{
	struct prm_enable_hca_in *in = prm_bytes(cmd_entry, slot->entry, in);

	if (names_a_function(opcode))
		prm_set(enable_hca_in, in, embedded_cpu_function, 0);
}

static void a_bluefields_own_cores_name_their_function(void **state)
{
	spy.forge_register = be_a_bluefield;
	spy.forge_command = name_the_hosts_function;
	open_and_close("no-fast-teardown");
	assert_int_equal(spy_count(PRM_CMD_OP_DISABLE_HCA, ANY), 1);
	for (size_t i = 0; i < spy_deeds(); i++)
		if (names_a_function(spy_deed(i).opcode))
			assert_int_equal(spy_deed(i).argument,
					 prm_bits(enable_hca_in, embedded_cpu_function, 1));
}

static void a_slow_boot_is_waited_for(void **state)
{
	must(lab_ping(lab_open("boot-delay-ms=60")));
}

static void a_boot_that_never_ends_is_given_up(void **state)
{
	lab_set_timeout(20);
	assert_int_equal(lab_try_open("boot-fail", 0), -ETIMEDOUT);
	assert_contains(log_reason(), "not booted after 40 ms");
	assert_int_equal(spy_count(PRM_CMD_OP_ENABLE_HCA, ANY), 0);
}

static void a_senseless_deadline_is_refused_by_name(void **state)
{
	setenv("BAREVERBS_CMD_TIMEOUT_MS", "soon", true);
	assert_int_equal(lab_try_open("", 0), -EINVAL);
	assert_contains(log_reason(), "BAREVERBS_CMD_TIMEOUT_MS");
}

static void a_failed_step_undoes_those_before_it(void **state)
{
	assert_int_equal(lab_try_open("cmd-fail=CREATE_EQ:2", 0), -EIO);
	assert_contains(log_reason(), "firmware refused CREATE_EQ");
	assert_deeds(0, PRM_CMD_OP_DESTROY_EQ, PRM_CMD_OP_DEALLOC_UAR, PRM_CMD_OP_TEARDOWN_HCA,
		     PRM_CMD_OP_MANAGE_PAGES, PRM_CMD_OP_DISABLE_HCA);
	assert_int_equal(spy_firmware_pages(), 0);
	assert_int_equal(spy_count(DEED_RESET, ANY), 0);
}

static void fast_teardown_is_one_command(void **state)
{
	size_t from = open_and_close("");
	struct deed teardown = spy_deed(spy_find(from, PRM_CMD_OP_TEARDOWN_HCA, ANY));

	assert_int_equal(teardown.argument, PRM_TEARDOWN_HCA_IN_PROFILE_PREPARE_FAST_TEARDOWN);
	assert_int_equal(spy_count(PRM_CMD_OP_TEARDOWN_HCA, ANY), 1);
	assert_int_equal(spy_count(PRM_CMD_OP_DESTROY_EQ, ANY) + spy_count(DEED_RESET, ANY), 0);
	lab_assert_stopped_before_unmapping(from);
}

static void fast_teardown_is_looked_for_at_the_bit_where_cards_report_it(void **state)
{
	const uint8_t *caps = (const uint8_t *)&lab_open("")->caps.general;

	assert_true(caps[0xfb / 8] & 0x80 >> 0xfb % 8);
	lab_close();
	caps = (const uint8_t *)&lab_open("no-fast-teardown")->caps.general;
	assert_false(caps[0xfb / 8] & 0x80 >> 0xfb % 8);
}

static void check_regular_teardown(const char *faults, size_t teardown_commands)
{
	assert_deeds(open_and_close(faults), PRM_CMD_OP_DESTROY_EQ, PRM_CMD_OP_DESTROY_EQ,
		     PRM_CMD_OP_DEALLOC_UAR, PRM_CMD_OP_TEARDOWN_HCA, PRM_CMD_OP_MANAGE_PAGES,
		     PRM_CMD_OP_DISABLE_HCA, DEED_STOP_DMA);
	assert_int_equal(spy_count(PRM_CMD_OP_TEARDOWN_HCA, ANY), teardown_commands);
	assert_int_equal(spy_firmware_pages(), 0);
	assert_int_equal(spy_count(DEED_RESET, ANY), 0);
}

static void regular_teardown_takes_every_page_back_and_disables_the_function(void **state)
{
	check_regular_teardown("no-fast-teardown", 1);
}

static void a_refused_fast_teardown_falls_back_to_the_regular_one(void **state)
{
	check_regular_teardown("refuse-fast-teardown", 2);
	check_regular_teardown("cmd-fail=TEARDOWN_HCA", 2);
}

static void a_stuck_fast_teardown_ends_in_a_reset_and_no_further_command(void **state)
{
	size_t from;

	lab_open_impatient("stuck-fast-teardown");
	from = spy_deeds();
	lab_close();
	assert_int_equal(spy_count(PRM_CMD_OP_TEARDOWN_HCA, ANY), 1);
	assert_int_equal(spy_count(PRM_CMD_OP_DESTROY_EQ, ANY), 0);
	assert_deeds(from, DEED_STOP_DMA, DEED_RESET, DEED_UNMAP);
	lab_assert_stopped_before_unmapping(from);
}

static void a_failed_teardown_stops_the_card_before_its_pages_go(void **state)
{
	size_t from = open_and_close("no-fast-teardown,cmd-fail=TEARDOWN_HCA");

	assert_deeds(from, PRM_CMD_OP_TEARDOWN_HCA, DEED_STOP_DMA, DEED_RESET);
	lab_assert_stopped_before_unmapping(spy_find(from, PRM_CMD_OP_TEARDOWN_HCA, ANY));
}

static void a_stopped_card_lets_go_of_everything_quietly(void **state)
{
	static const char *const faults[] = { "", "no-fast-teardown" };

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		struct hca *hca = lab_open(faults[i]);

		lab_capture_begin();
		hca_stop(hca);
		assert_true(hca_dead(hca));
		assert_int_equal(spy_count(DEED_STOP_DMA, ANY), 1);
		must(hca_destroy(hca, PRM_CMD_OP_DEALLOC_PD, 5));
		lab_close();
		assert_string_equal(lab_capture_end(), "");
		assert_int_equal(heard.deaths, 0);
	}
}

static char steps[2048];

static void note_step(const char *step, int error)
{
	snprintf(steps + strlen(steps), sizeof(steps) - strlen(steps), "%s=%d;", step, error);
}

static void an_observer_sees_each_step_and_the_one_that_failed(void **state)
{
	hca_observe_steps(note_step);
	assert_int_equal(lab_try_open("cmd-fail=SET_ISSI", 0), -EIO);
	hca_observe_steps(NULL);
	assert_string_equal(steps, "attach to the PCI function=0;wait for firmware=0;"
				   "set up the command queue=0;enable the function=0;"
				   "agree on the command set=-5;disable the function=0;"
				   "detach from the PCI function=0;");
}

static int count_named_thread(const char *task, void *count)
{
	char name[32];

	sysfs_read(name, sizeof(name), "/proc/self/task/%s/comm", task);
	*(int *)count += !strcmp(name, "bareverbs-event") || !strcmp(name, "bareverbs-work");
	return 0;
}

static void the_drivers_threads_bear_its_name(void **state)
{
	int named = 0;

	lab_open("");
	sysfs_each(count_named_thread, &named, "/proc/self/task");
	assert_int_equal(named, 2);
}

static void the_clock_runs_forward(void **state)
{
	struct hca *hca = lab_open("");
	uint64_t start = hca_read_clock(hca);

	await(hca_read_clock(hca) > start);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		lab_test(bring_up_follows_the_order_that_firmware_requires),
		lab_test(capabilities_are_set_and_then_read_back),
		lab_test(an_ethernet_port_gets_roce_and_self_loopback),
		lab_test(the_link_is_held_down_on_request),
		lab_test(a_card_without_user_memory_opens),
		lab_test(a_host_with_64_kib_pages_finds_its_doorbells),
		lab_test(a_bluefields_own_cores_name_their_function),
		lab_test(a_slow_boot_is_waited_for),
		lab_test(a_boot_that_never_ends_is_given_up),
		lab_test(a_senseless_deadline_is_refused_by_name),
		lab_test(a_failed_step_undoes_those_before_it),
		lab_test(fast_teardown_is_one_command),
		lab_test(fast_teardown_is_looked_for_at_the_bit_where_cards_report_it),
		lab_test(regular_teardown_takes_every_page_back_and_disables_the_function),
		lab_test(a_refused_fast_teardown_falls_back_to_the_regular_one),
		lab_test(a_failed_teardown_stops_the_card_before_its_pages_go),
		lab_test(a_stopped_card_lets_go_of_everything_quietly),
		lab_test(an_observer_sees_each_step_and_the_one_that_failed),
		lab_test(the_drivers_threads_bear_its_name),
		lab_test(the_clock_runs_forward),
	};

	/* The emulation's registers are plain memory, where a request reads back as granted. */
	const struct CMUnitTest embedded_tests[] = {
		lab_test(a_stuck_fast_teardown_ends_in_a_reset_and_no_further_command),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL) ||
	       (!lab_on_vfio() && run_tests_matching(argc, argv, embedded_tests, NULL, NULL));
}
