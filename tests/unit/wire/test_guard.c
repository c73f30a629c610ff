/* SPDX-License-Identifier: MIT */
/* Guarded access. Each case that faults runs in a child, as cmocka takes the signals for itself. */
#include <sys/resource.h>

#include "tests/unit/wire/testing.h"
#include "util/guard_inline.h"

#define PAGE ((size_t)getpagesize())

static int run_in_child(void (*body)(void))
{
	const pid_t child = fork();

	if (!child) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
		signal(SIGSEGV, SIG_DFL);
		signal(SIGBUS, SIG_DFL);
		alarm(PATIENCE / NS_PER_S);
		body();
		_exit(0);
	}
	return status_of(child);
}

static void copies_as_memmove_does(void **state)
{
	static uint8_t ours[12000], reference[sizeof(ours)];
	struct rng rng = { 1 };

	for (size_t length = 0; length < 5000; length += 1 + length / 200) {
		const size_t from = 2000 + rng_below(&rng, 64);
		const size_t places[] = { from - 1, from, from + 1, from + 63,
					  rng_below(&rng, 7000) };

		for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
			fill(ours, sizeof(ours), length);
			memcpy(reference, ours, sizeof(ours));
			memmove(reference + places[i], reference + from, length);
			assert_true(guard_copy(ours + places[i], ours + from, length));
			assert_true(!memcmp(ours, reference, sizeof(ours)));
		}
	}
}

static void a_copy_for_another_core_moves_its_bytes_and_no_others(void **state)
{
	static uint8_t source[10000], ours[sizeof(source)], reference[sizeof(source)];
	struct rng rng = { 2 };

	fill(source, sizeof(source), 1);
	for (size_t length = 0; length < 9000; length += 1 + length / 200) {
		const size_t from = rng_below(&rng, 64), to = rng_below(&rng, 64);

		fill(ours, sizeof(ours), 2);
		memcpy(reference, ours, sizeof(ours));
		memcpy(reference + to, source + from, length);
		assert_true(guard_copy_for_other_core(ours + to, source + from, length));
		assert_true(!memcmp(ours, reference, sizeof(ours)));
	}
}

static void words_are_loaded_stored_and_exchanged(void **state)
{
	uint32_t words[2] = { 0, 7 }, value = 0;
	uint64_t word = 5, expected = 4;

	assert_true(guard_store32(&words[0], 0x11223344) && guard_load32(&words[0], &value));
	assert_int_equal(value, 0x11223344);
	assert_int_equal(words[1], 7);
	assert_true(guard_compare_exchange64(&word, &expected, UINT64_MAX));
	assert_true(word == 5 && expected == 5);
	assert_true(guard_compare_exchange64(&word, &expected, UINT64_MAX));
	assert_true(word == UINT64_MAX && expected == 5);
}

static void fault_in_every_way(void)
{
	uint8_t *good = map_pages(4 * PAGE, PROT_READ | PROT_WRITE), *bad = good + 3 * PAGE;
	uint8_t *read_only = map_pages(PAGE, PROT_READ);
	uint8_t *past_file_end = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, memfd_create("", 0), 0);
	uint64_t expected = 0;
	uint32_t value;

	require(!guard_install() && !guard_install() && !mprotect(bad, PAGE, PROT_NONE));
	for (size_t length = 1; length < 4096; length += 1 + length / 100) {
		require(guard_copy(good, bad - length, length));
		require(guard_copy(bad - length, good, length));
		require(!guard_copy(good, bad - length + 1, length));
		require(!guard_copy(bad - length + 1, good, length));
		require(!guard_copy(bad - length + 1, bad - length, length));
		require(!guard_copy(good, past_file_end, length));
		require(guard_copy_for_other_core(good, bad - length, length));
		require(!guard_copy_for_other_core(good, bad - length + 1, length));
		require(!guard_copy_for_other_core(bad - length + 1, good, length));
		require(!guard_copy_for_other_core(good, past_file_end, length));
	}
	require(!guard_load32(bad, &value) && guard_load32(read_only, &value));
	require(!guard_store32(read_only, 1));
	require(!guard_compare_exchange64(read_only, &expected, 1));
}

static void a_fault_gives_false(void **state)
{
	assert_int_equal(run_in_child(fault_in_every_way), 0);
}

static void fault_unguarded(void)
{
	require(!guard_install());
	*(volatile uint8_t *)map_pages(PAGE, PROT_NONE) = 1;
}

static void send_signal(void)
{
	require(!guard_install());
	raise(SIGBUS);
}

static void other_faults_still_kill(void **state)
{
	assert_int_equal(WTERMSIG(run_in_child(fault_unguarded)), SIGSEGV);
	assert_int_equal(WTERMSIG(run_in_child(send_signal)), SIGBUS);
}

static volatile sig_atomic_t repairs;

static void repair(int number, siginfo_t *info, void *context)
{
	repairs++;
	mprotect(info->si_addr, 1, PROT_READ | PROT_WRITE);
}

static void fault_with_a_handler(void)
{
	const struct sigaction action = { .sa_sigaction = repair, .sa_flags = SA_SIGINFO };
	uint8_t *page = map_pages(PAGE, PROT_NONE);

	require(!sigaction(SIGSEGV, &action, NULL) && !guard_install());
	require(!guard_store32(page, 1) && repairs == 0);
	*(volatile uint8_t *)page = 9;
	require(repairs == 1 && *page == 9);
}

static void an_earlier_handler_gets_all_but_our_faults(void **state)
{
	assert_int_equal(run_in_child(fault_with_a_handler), 0);
}

static void do_nothing(int number)
{
}

static void fault_with_a_one_shot_handler(void)
{
	const struct sigaction action = { .sa_handler = do_nothing, .sa_flags = SA_RESETHAND };

	require(!sigaction(SIGSEGV, &action, NULL));
	fault_unguarded();
}

static void a_one_shot_handler_runs_once(void **state)
{
	assert_int_equal(WTERMSIG(run_in_child(fault_with_a_one_shot_handler)), SIGSEGV);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(copies_as_memmove_does),
		cmocka_unit_test(a_copy_for_another_core_moves_its_bytes_and_no_others),
		cmocka_unit_test(words_are_loaded_stored_and_exchanged),
		cmocka_unit_test(a_fault_gives_false),
		cmocka_unit_test(other_faults_still_kill),
		cmocka_unit_test(an_earlier_handler_gets_all_but_our_faults),
		cmocka_unit_test(a_one_shot_handler_runs_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
