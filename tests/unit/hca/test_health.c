/* SPDX-License-Identifier: MIT */
/* Events, and each way in which a card can die. */
#include <stdlib.h>
#include <sys/eventfd.h>

#include "hca/health.h"
#include "tests/unit/hca/lab.h"

#define WAITERS 8

static void *ping_until_failure(void *hca)
{
	int error;

	while (!(error = lab_ping(hca)))
		;
	return (void *)(intptr_t)error;
}

/* Standard error is being captured. */
static void check_death(struct hca *hca, const char *words)
{
	const char *said;
	uint32_t number;

	await(heard.deaths);
	assert_true(spy_find(0, DEED_STOP_DMA, ANY) < heard.deeds_before_death);
	assert_true(readable_within(hca_events_fd(hca), 60000));
	assert_int_equal(hca_process_events(hca), -EIO);
	assert_int_equal(hca_alloc(hca, PRM_CMD_OP_ALLOC_PD, &number), -EIO);
	assert_contains(log_reason(), words);
	must(hca_destroy(hca, PRM_CMD_OP_DEALLOC_PD, 1));
	lab_close();
	assert_int_equal(heard.deaths, 1);

	said = lab_capture_end();
	assert_contains(said, words);
	assert_ptr_equal(strchr(said, '\n'), said + strlen(said) - 1);
	must(lab_ping(lab_open("")));
}

static void check_death_under_load(const char *faults, const char *words)
{
	struct hca *hca = lab_open(faults);
	pthread_t threads[WAITERS];
	size_t failed = 0;

	lab_capture_begin();
	for (size_t i = 0; i < WAITERS; i++)
		must(pthread_create(&threads[i], NULL, ping_until_failure, hca));
	for (size_t i = 0; i < WAITERS; i++) {
		void *error;

		pthread_join(threads[i], &error);
		failed += (intptr_t)error == -EIO;
	}
	assert_int_equal(failed, WAITERS);
	check_death(hca, words);
}

static void a_crash_fails_every_waiter_and_logs_the_health_buffer_once(void **state)
{
	check_death_under_load("crash=NOP:50,cmd-slots=4", "firmware has crashed: syndrome 0x1 (");
}

static void a_card_that_vanishes_fails_every_waiter(void **state)
{
	check_death_under_load("remove=NOP:50", "no longer answers on the PCI bus");
}

static void a_frozen_health_counter_is_noticed_with_no_help_from_the_program(void **state)
{
	struct hca *hca = lab_open("frozen-health=NOP");

	lab_capture_begin();
	must(lab_ping(hca));
	lab_lose_patience();
	check_death(hca, "health counter has stopped");
}

static uint32_t ask_for_time(size_t offset, uint32_t value)
{
	const uint32_t seconds = 1 << 29, minutes = 2 << 29;

	if (offset == prm_offset(init_seg, cmd_exec_to))
		return minutes | 3;
	return offset == prm_offset(init_seg, cmd_q_init_to) ? seconds | 2 : value;
}

static void firmware_sets_the_deadline_of_commands_unless_the_user_has(void **state)
{
	struct hca *hca = lab_open("");

	spy.forge_register = ask_for_time;
	must(setenv("BAREVERBS_CMD_TIMEOUT_MS", "60000", 1));
	must(health_await_firmware(hca));
	assert_int_equal(hca->timeout, 60 * NS_PER_S);
	must(unsetenv("BAREVERBS_CMD_TIMEOUT_MS"));
	must(health_await_firmware(hca));
	assert_int_equal(hca->timeout, 180 * NS_PER_S);
}

static atomic_uint samples;

/* The counter moves every two seconds, which is as often as Linux looks. */
static uint32_t be_hot_and_slow(size_t offset, uint32_t value)
{
	const unsigned int too_hot = 0x10;

	if (offset == prm_offset(init_seg, health) + prm_offset(health_buffer, synd))
		return prm_bits(health_buffer, synd, too_hot);
	if (offset == prm_offset(init_seg, health_counter))
		return 1 + samples++ / (2 * NS_PER_S / HEALTH_PERIOD);
	return value;
}

static void a_warning_does_not_end_a_card_that_still_counts(void **state)
{
	struct hca *hca = lab_open("");

	spy.forge_register = be_hot_and_slow;
	await(samples > 2 * NS_PER_S / HEALTH_PERIOD || hca_dead(hca));
	must(lab_ping(hca));
}

static void a_crash_during_bring_up_is_the_reason_given_and_is_not_logged(void **state)
{
	lab_capture_begin();
	assert_int_equal(lab_try_open("crash=INIT_HCA", 0), -EIO);
	assert_string_equal(lab_capture_end(), "");
	assert_contains(log_reason(), "firmware has crashed");
	assert_int_equal(heard.deaths, 0);
}

static void the_kernels_wish_to_unbind_the_card_ends_its_use(void **state)
{
	struct hca *hca = lab_open("");

	lab_capture_begin();
	must(eventfd_write(hca->bus->request_fd, 1));
	check_death(hca, "being unbound from vfio-pci");
}

static void a_pci_error_ends_its_use(void **state)
{
	struct hca *hca = lab_open("");

	lab_capture_begin();
	must(eventfd_write(hca->bus->error_fd, 1));
	check_death(hca, "uncorrectable PCI error");
}

static void set_port(struct hca *hca, unsigned int status)
{
	struct prm_paos_reg port = { 0 };

	prm_set(paos_reg, &port, local_port, 1);
	prm_set(paos_reg, &port, admin_status, status);
	prm_set(paos_reg, &port, ase, 1);
	must(hca_access_register(hca, PRM_REG_PAOS, true, &port, sizeof(port)));
}

static void events_reach_the_listener_and_the_descriptor_unasked(void **state)
{
	struct hca *hca = lab_open("");
	int before = heard.events;

	set_port(hca, PRM_PORT_DOWN);
	await(heard.events > before);
	assert_true(readable_within(hca_events_fd(hca), 60000));
	must(hca_process_events(hca));
}

static void no_event_is_lost_as_the_queue_wraps(void **state)
{
	struct hca *hca = lab_open("");

	for (int i = 0; i < 5000; i++) {
		int before = heard.events;

		set_port(hca, i % 2 ? PRM_PORT_UP : PRM_PORT_DOWN);
		hca_flush_events(hca);
		assert_true(heard.events > before);
	}
}

/* A card disarms a queue as it interrupts, which may be after the event has been taken. */
static void an_interrupt_rearms_queues_that_are_empty(void **state)
{
	struct hca *hca = lab_open("link-down");
	unsigned int before;
	uint32_t eqn;

	must(hca_comp_eqn(hca, 0, &eqn));
	must(hca_comp_eqn(hca, 1, &eqn));
	hca_flush_events(hca);
	before = spy.arms;
	spy_forge_interrupt();
	await(spy.arms >= before + 3);
}

static void events_of_unknown_types_are_dropped(void **state)
{
	struct prm_eqe eqe = { 0 };
	int before;

	hca_flush_events(lab_open("link-down"));
	before = heard.events;
	for (unsigned int type = PRM_EVENT_TYPE_SRQ_RQ_LIMIT + 1; type <= UINT8_MAX; type++) {
		if (type == PRM_EVENT_TYPE_DCT_DRAINED || type == PRM_EVENT_TYPE_DCT_KEY_VIOLATION)
			continue;
		prm_set(eqe, &eqe, type, type);
		spy_forge_event(&eqe);
	}
	assert_int_equal(heard.events, before);
}

static void a_number_that_may_be_kept_names_a_large_queue(void **state)
{
	struct hca *hca = lab_open("");
	struct prm_query_eq_in in = { 0 };
	struct prm_query_eq_out out;
	uint32_t eqn;

	must(hca_roomy_comp_eqn(hca, 0, &eqn));
	prm_set(query_eq_in, &in, eq_number, eqn);
	must(hca_exec(hca, PRM_CMD_OP_QUERY_EQ, &in, sizeof(in), &out, sizeof(out)));
	assert_int_equal(
		1 << prm_get(eqc, prm_child(query_eq_out, &out, eq_context_entry), log_eq_size),
		4096);
}

static void each_completion_vector_has_one_queue_of_its_own(void **state)
{
	struct hca *hca = lab_open("no-fast-teardown");
	uint32_t first, again, second;

	must(hca_comp_eqn(hca, 0, &first));
	must(hca_comp_eqn(hca, hca_comp_vectors(hca) - 1, &second));
	must(hca_comp_eqn(hca, 0, &again));
	assert_int_equal(first, again);
	assert_int_not_equal(first, second);
	assert_int_equal(hca_comp_eqn(hca, hca_comp_vectors(hca), &again), -EINVAL);
	lab_close();
	assert_int_equal(spy_count(PRM_CMD_OP_DESTROY_EQ, ANY), 4);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		lab_test(a_crash_fails_every_waiter_and_logs_the_health_buffer_once),
		lab_test(a_card_that_vanishes_fails_every_waiter),
		lab_test(a_warning_does_not_end_a_card_that_still_counts),
		lab_test(a_crash_during_bring_up_is_the_reason_given_and_is_not_logged),
		lab_test(events_reach_the_listener_and_the_descriptor_unasked),
		lab_test(no_event_is_lost_as_the_queue_wraps),
		lab_test(an_interrupt_rearms_queues_that_are_empty),
		lab_test(events_of_unknown_types_are_dropped),
		lab_test(a_number_that_may_be_kept_names_a_large_queue),
		lab_test(each_completion_vector_has_one_queue_of_its_own),
	};
	const struct CMUnitTest vfio_tests[] = {
		lab_test(a_frozen_health_counter_is_noticed_with_no_help_from_the_program),
		lab_test(firmware_sets_the_deadline_of_commands_unless_the_user_has),
		lab_test(the_kernels_wish_to_unbind_the_card_ends_its_use),
		lab_test(a_pci_error_ends_its_use),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL) ||
	       (lab_on_vfio() && run_tests_matching(argc, argv, vfio_tests, NULL, NULL));
}
