/* SPDX-License-Identifier: MIT */
/* Firmware commands that are slow, stuck, late, lost, refused or interrupted. */
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

#include "hca/command.h"
#include "hca/mkey.h"
#include "tests/unit/hca/lab.h"

#define CALLERS 40

static int by_value(const void *a, const void *b)
{
	return (int)*(const uint32_t *)a - (int)*(const uint32_t *)b;
}

static void assert_distinct(uint32_t *numbers, size_t count)
{
	qsort(numbers, count, sizeof(*numbers), by_value);
	for (size_t i = 1; i < count; i++)
		assert_int_not_equal(numbers[i - 1], numbers[i]);
}

static void allocate_domains(struct hca *hca, size_t count)
{
	uint32_t domains[1000];

	for (size_t i = 0; i < count; i++)
		must(hca_alloc(hca, PRM_CMD_OP_ALLOC_PD, &domains[i]));
	assert_distinct(domains, count);
	for (size_t i = 0; i < count; i++)
		must(hca_destroy(hca, PRM_CMD_OP_DEALLOC_PD, domains[i]));
}

static void *allocate_one(void *domain)
{
	return (void *)(intptr_t)hca_alloc(spy.hca, PRM_CMD_OP_ALLOC_PD, domain);
}

/* Gives the slots that were used. */
static uint32_t allocate_from_many_threads(void)
{
	pthread_t threads[CALLERS];
	uint32_t domains[CALLERS], slots = 0;
	size_t failures = 0;

	for (size_t i = 0; i < CALLERS; i++)
		must(pthread_create(&threads[i], NULL, allocate_one, &domains[i]));
	for (size_t i = 0; i < CALLERS; i++) {
		void *error;

		pthread_join(threads[i], &error);
		failures += !!error;
	}
	assert_int_equal(failures, 0);
	assert_distinct(domains, CALLERS);
	for (size_t i = 0; (i = spy_find(i, PRM_CMD_OP_ALLOC_PD, ANY)) != SIZE_MAX; i++)
		slots |= spy_deed(i).slot;
	return slots;
}

static atomic_int holding;

/* Keeps each slot until all that ordinary commands may have are taken. */
static void hold_the_slot(struct slot *slot, int opcode, int op_mod)
{
	if (opcode != PRM_CMD_OP_ALLOC_PD)
		return;
	holding++;
	for (int naps = 0; holding < PRM_MAX_COMMANDS - 1 && naps < 100000; naps++)
		lab_nap();
}

static void all_slots_are_used_at_once_and_the_last_is_kept_for_pages(void **state)
{
	lab_open("cmd-latency-us=300");
	spy.forge_reply = hold_the_slot;
	assert_int_equal(allocate_from_many_threads(), UINT32_MAX >> 1);
	assert_int_equal(spy_deed(spy_find(0, PRM_CMD_OP_MANAGE_PAGES, ANY)).slot, 1U << 31);
}

static void a_queue_of_few_slots_serves_many_threads(void **state)
{
	lab_open("cmd-slots=4,cmd-latency-us=300");
	assert_int_equal(allocate_from_many_threads() & ~0x7U, 0);
	assert_int_equal(spy_deed(spy_find(0, PRM_CMD_OP_MANAGE_PAGES, ANY)).slot, 0x8);
	lab_close();

	lab_open("cmd-slots=1,cmd-latency-us=300");
	assert_int_equal(allocate_from_many_threads(), 0x1);
}

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
	signals = 1;
}

static void signals_do_not_disturb_commands(void **state)
{
	const struct itimerval kilohertz = { { 0, 1000 }, { 0, 1000 } }, off = { 0 };
	const struct sigaction action = { .sa_handler = count_signal };
	struct hca *hca = lab_open("cmd-latency-us=150");

	must(sigaction(SIGALRM, &action, NULL));
	must(setitimer(ITIMER_REAL, &kilohertz, NULL));
	allocate_domains(hca, 1000);
	must(setitimer(ITIMER_REAL, &off, NULL));
	assert_true(signals);
}

static void *ping_until_cancelled(void *hca)
{
	for (;;) {
		lab_ping(hca);
		hca_process_events(hca);
	}
	return NULL;
}

static void cancelled_threads_keep_no_slot_and_no_lock(void **state)
{
	struct hca *hca = lab_open("cmd-slots=2,cmd-latency-us=1000");

	for (int round = 0; round < 20; round++) {
		size_t before = spy_deeds();
		pthread_t thread;
		void *result;

		must(pthread_create(&thread, NULL, ping_until_cancelled, hca));
		await(spy_deeds() > before);
		pthread_cancel(thread);
		pthread_join(thread, &result);
		assert_ptr_equal(result, PTHREAD_CANCELED);
	}
	must(lab_ping(hca));
	must(hca_process_events(hca));
}

static void *ping_until_refused(void *hca)
{
	while (!lab_ping(hca))
		;
	return NULL;
}

static void a_card_is_stopped_only_between_other_threads_commands(void **state)
{
	struct hca *hca = lab_open("cmd-latency-us=300");
	pthread_t threads[8];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		must(pthread_create(&threads[i], NULL, ping_until_refused, hca));
	await(spy_count(PRM_CMD_OP_NOP, ANY) > 4 * ARRAY_SIZE(threads));
	hca_stop(hca);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(spy_count(PRM_CMD_OP_TEARDOWN_HCA, ANY), 1);
	assert_int_equal(spy_find(spy_find(0, PRM_CMD_OP_TEARDOWN_HCA, ANY), PRM_CMD_OP_NOP, ANY),
			 SIZE_MAX);
}

static void a_stuck_command_times_out_and_its_slot_is_never_reused(void **state)
{
	struct hca *hca = lab_open_impatient("cmd-stuck=NOP");
	uint32_t stuck;

	assert_int_equal(lab_ping(hca), -ETIMEDOUT);
	assert_contains(log_reason(), "NOP got no answer from firmware within 50 ms");
	stuck = spy_deed(spy_find(0, PRM_CMD_OP_NOP, ANY)).slot;
	lab_restore_patience();
	assert_int_equal(allocate_from_many_threads() & stuck, 0);
	lab_close();
	assert_int_equal(spy_count(DEED_RESET, ANY), 1);
}

static void a_late_reply_does_not_reach_the_next_command(void **state)
{
	struct hca *hca = lab_open_impatient("cmd-late=QUERY_ADAPTER,cmd-late-ms=400");
	struct prm_query_adapter_in in = { 0 };
	struct prm_query_adapter_out out;

	memset(&out, 0xee, sizeof(out));
	assert_int_equal(hca_run(hca, QUERY_ADAPTER, &in, &out), -ETIMEDOUT);
	lab_restore_patience();
	do {
		struct prm_query_hca_cap_in query = { 0 };
		struct prm_query_hca_cap_out caps;

		hca_set_op_mod(&query, 1);
		must(hca_run(hca, QUERY_HCA_CAP, &query, &caps));
		assert_memory_equal(prm_bytes(query_hca_cap_out, &caps, capability),
				    &hca->caps.general, sizeof(hca->caps.general));
		lab_nap();
	} while (slots_in_quarantine(hca));
	bytes_check(&out, sizeof(out), 0xee);
	lab_close();
	assert_int_equal(spy_count(DEED_RESET, ANY), 0);
}

static void what_a_late_command_creates_is_destroyed(void **state)
{
	struct hca *hca = lab_open_impatient("cmd-late=ALLOC_PD,cmd-late-ms=400");
	uint32_t domain;

	assert_int_equal(hca_alloc(hca, PRM_CMD_OP_ALLOC_PD, &domain), -ETIMEDOUT);
	lab_restore_patience();
	await(spy_count(PRM_CMD_OP_DEALLOC_PD, ANY));
	assert_true(spy_deed(spy_find(0, PRM_CMD_OP_DEALLOC_PD, ANY)).succeeded);
}

#define LATE_NUMBER 0x5a

/* Firmware would refuse a command of zeros. The number is in both places that replies use. */
static void forge_success(struct slot *slot)
{
	*spy_reply_byte(slot, 0x00) = PRM_CMD_STAT_OK;
	store_be32(spy_reply_byte(slot, 0x08), LATE_NUMBER);
	store_be32(spy_reply_byte(slot, 0x10), LATE_NUMBER);
}

static void a_late_create_of_any_kind_is_undone(void **state)
{
	static const struct {
		const char *faults;
		uint32_t create, destroy;
	} kinds[] = {
		{ "cmd-late=CREATE_CQ,cmd-late-ms=400", 0x400, 0x401 },
		{ "cmd-late=CREATE_TIR,cmd-late-ms=400", 0x900, 0x902 },
		{ "cmd-late=CREATE_DCT,cmd-late-ms=400", 0x710, 0x711 },
		{ "cmd-late=CREATE_PSV,cmd-late-ms=400", 0x600, 0x601 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		struct hca *hca = lab_open_impatient(kinds[i].faults);
		be32 in[128] = { 0 }, out[8];
		size_t destroy;

		spy.forge_late_reply = forge_success;
		store_be32(in, kinds[i].create << 16);
		assert_int_equal(hca_exec_raw(hca, in, sizeof(in), out, sizeof(out)), -ETIMEDOUT);
		lab_restore_patience();
		await((destroy = spy_find(0, (int)kinds[i].destroy, ANY)) != SIZE_MAX);
		assert_int_equal(spy_deed(destroy).argument, LATE_NUMBER);
		spy.forge_late_reply = NULL;
		lab_close();
	}
}

static void a_late_destroy_ends_the_card_before_a_number_has_two_owners(void **state)
{
	struct hca *hca = lab_open("cmd-late=DEALLOC_PD,cmd-late-ms=400");
	uint32_t domain;

	must(hca_alloc(hca, PRM_CMD_OP_ALLOC_PD, &domain));
	lab_lose_patience();
	lab_capture_begin();
	assert_int_equal(hca_destroy(hca, PRM_CMD_OP_DEALLOC_PD, domain), -ETIMEDOUT);
	await(heard.deaths);
	assert_contains(lab_capture_end(), "DEALLOC_PD after its deadline");
	must(hca_destroy(hca, PRM_CMD_OP_DEALLOC_PD, domain));
}

static void a_key_that_may_appear_late_leads_to_no_memory(void **state)
{
	struct hca *hca = lab_open("cmd-stuck=CREATE_MKEY");
	static char memory[64];
	struct mkey_span span = { .memory = memory, .length = 64, .start = (uintptr_t)memory };
	struct pinned_region region;
	uint64_t iova;
	size_t from;

	must(hca_alloc(hca, PRM_CMD_OP_ALLOC_PD, &span.pd));
	from = spy_deeds();
	lab_lose_patience();
	assert_int_equal(pinned_create(hca, &span, &region), -ETIMEDOUT);
	lab_restore_patience();
	iova = spy_deed(spy_find(from, DEED_UNMAP, ANY)).iova;
	assert_int_not_equal(iova, 0);
	must(pinned_create(hca, &span, &region));
	assert_null(spy_translate(iova));
}

static void an_undelivered_command_is_not_taken_for_a_success(void **state)
{
	struct hca *hca = lab_open("cmd-undelivered=ALLOC_PD");
	uint32_t domain = 77;

	assert_int_equal(hca_alloc(hca, PRM_CMD_OP_ALLOC_PD, &domain), -EIO);
	assert_int_equal(domain, 77);
	assert_contains(log_reason(), "ALLOC_PD did not reach firmware");
	allocate_domains(hca, 2);
}

static void a_refusal_gives_its_status_and_names_the_command(void **state)
{
	struct hca *hca = lab_open("");
	struct prm_mbox_in in = { 0 };
	struct prm_mbox_out out;

	assert_int_equal(hca_destroy(hca, PRM_CMD_OP_DEALLOC_PD, 0x1234), -EINVAL);
	assert_contains(log_reason(), "firmware refused DEALLOC_PD");
	assert_contains(log_reason(), "syndrome");

	prm_set(mbox_in, &in, opcode, 0xfff0);
	assert_int_equal(hca_exec_raw(hca, &in, sizeof(in), &out, sizeof(out)), -EREMOTEIO);
	assert_int_equal(prm_get(mbox_out, &out, status), PRM_CMD_STAT_BAD_OP_ERR);
}

static void lengths_out_of_bounds_never_reach_the_card(void **state)
{
	struct hca *hca = lab_open("");
	struct prm_mbox_in in = { 0 };
	struct prm_mbox_out out;

	prm_set(mbox_in, &in, opcode, PRM_CMD_OP_NOP);
	assert_int_equal(hca_exec_raw(hca, &in, 4, &out, sizeof(out)), -EINVAL);
	assert_int_equal(hca_exec_raw(hca, &in, sizeof(in), &out, 0), -EINVAL);
	assert_int_equal(hca_exec_raw(hca, &in, sizeof(in), &out, COMMAND_MAX_LENGTH + 1), -EINVAL);
	assert_int_equal(spy_count(PRM_CMD_OP_NOP, ANY), 0);
}

static void repeated_completion_events_are_ignored(void **state)
{
	allocate_domains(lab_open("cmd-duplicate,page-storm=4"), 1000);
	lab_close();
	lab_open("cmd-duplicate,cmd-latency-us=300");
	allocate_from_many_threads();
}

static void commands_and_events_survive_the_loss_of_every_interrupt(void **state)
{
	struct hca *hca = lab_open("lost-interrupts=1,cmd-latency-us=300,page-request=333");

	allocate_from_many_threads();
	await(spy_count(PRM_CMD_OP_MANAGE_PAGES, PRM_PAGES_GIVE) > 2);
	must(hca_process_events(hca));
}

static void mailboxes_come_from_a_pool(void **state)
{
	struct hca *hca = lab_open("");
	struct prm_query_hca_cap_in in = { 0 };
	struct prm_query_hca_cap_out out;
	size_t maps = spy_count(DEED_MAP, ANY);

	for (int i = 0; i < 500; i++)
		must(hca_run(hca, QUERY_HCA_CAP, &in, &out));
	assert_true(spy_count(DEED_MAP, ANY) <= maps + 2);
}

static void a_command_without_memory_for_its_mailboxes_harms_no_other(void **state)
{
	struct hca *hca = lab_open("memlock-kib=6000");
	struct prm_nop_in in = { 0 };
	void *out = pages_make(8 * MIB);

	for (int i = 0; i < 2 * PRM_MAX_COMMANDS; i++) {
		assert_int_equal(hca_exec(hca, PRM_CMD_OP_NOP, &in, sizeof(in), out, 8 * MIB),
				 -ENOMEM);
		must(hca_exec(hca, PRM_CMD_OP_NOP, &in, sizeof(in), out, 8 * KIB));
	}
	pages_free(out, 8 * MIB);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		lab_test(all_slots_are_used_at_once_and_the_last_is_kept_for_pages),
		lab_test(a_queue_of_few_slots_serves_many_threads),
		lab_test(signals_do_not_disturb_commands),
		lab_test(cancelled_threads_keep_no_slot_and_no_lock),
		lab_test(a_card_is_stopped_only_between_other_threads_commands),
		lab_test(a_stuck_command_times_out_and_its_slot_is_never_reused),
		lab_test(a_late_reply_does_not_reach_the_next_command),
		lab_test(what_a_late_command_creates_is_destroyed),
		lab_test(a_late_create_of_any_kind_is_undone),
		lab_test(a_late_destroy_ends_the_card_before_a_number_has_two_owners),
		lab_test(a_key_that_may_appear_late_leads_to_no_memory),
		lab_test(an_undelivered_command_is_not_taken_for_a_success),
		lab_test(a_refusal_gives_its_status_and_names_the_command),
		lab_test(lengths_out_of_bounds_never_reach_the_card),
		lab_test(repeated_completion_events_are_ignored),
		lab_test(commands_and_events_survive_the_loss_of_every_interrupt),
		lab_test(mailboxes_come_from_a_pool),
		lab_test(a_command_without_memory_for_its_mailboxes_harms_no_other),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
