/* SPDX-License-Identifier: MIT */
/* What people type and read: settings, PCI addresses and log lines. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "unit.h"
#include "util/env.h"
#include "util/pci.h"
#include "util/rng.h"

#define NAME "BAREVERBS_TEST_SETTING"

static void a_flag_is_off_only_when_it_says_so(void **state)
{
	static const char *const off[] = { "", " ", "0", "no", "OFF", "False" };
	static const char *const on[] = { "1", "yes", "on", "TRUE" };

	unsetenv(NAME);
	assert_false(env_flag(NAME));
	for (size_t i = 0; i < ARRAY_SIZE(off); i++) {
		setenv(NAME, off[i], true);
		assert_false(env_flag(NAME));
	}
	for (size_t i = 0; i < ARRAY_SIZE(on); i++) {
		setenv(NAME, on[i], true);
		assert_true(env_flag(NAME));
	}
}

static void numbers_are_read_as_people_type_them(void **state)
{
	static const struct {
		const char *text;
		uint64_t value;
	} cases[] = { { "", 7 },     { "1", 1 },     { " 42 ", 42 },
		      { "010", 10 }, { "0x1F", 31 }, { "1000", 1000 } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint64_t value = 7;

		setenv(NAME, cases[i].text, true);
		assert_int_equal(env_number(NAME, 1, 1000, &value), 0);
		assert_int_equal(value, cases[i].value);
	}
}

static void a_bad_number_is_named_and_changes_nothing(void **state)
{
	static const char *const cases[] = {
		"0", "1001", "-1", "ten", "5 ms", "1.5", "0x", "99999999999999999999999",
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint64_t value = 7;

		setenv(NAME, cases[i], true);
		assert_int_equal(env_number(NAME, 1, 1000, &value), -EINVAL);
		assert_int_equal(value, 7);
		assert_contains(log_reason(), NAME);
		assert_contains(log_reason(), cases[i]);
	}
}

static void lists_take_commas_and_blanks(void **state)
{
	const char *list = " a,, bcd\tefgh ", *none = NULL;
	char item[4];

	assert_int_equal(env_next_item(&list, item, sizeof(item)), 1);
	assert_string_equal(item, "a");
	assert_int_equal(env_next_item(&list, item, sizeof(item)), 1);
	assert_string_equal(item, "bcd");
	assert_int_equal(env_next_item(&list, item, sizeof(item)), -EINVAL);
	assert_int_equal(env_next_item(&list, item, sizeof(item)), 0);
	assert_int_equal(env_next_item(&none, item, sizeof(item)), 0);
}

static void every_spelling_of_an_address_gives_the_one_in_sysfs(void **state)
{
	struct rng rng = { 3 };

	for (int i = 0; i < 2000; i++) {
		unsigned int domain = i % 2 ? rng_below(&rng, 0x20000) : 0;
		unsigned int bus = rng_below(&rng, 256), device = rng_below(&rng, 32),
			     function = i % 8;
		char canonical[32], typed[32];
		struct pci_address pci;

		sprintf(canonical, "%04x:%02x:%02x.%x", domain, bus, device, function);
		if (domain)
			sprintf(typed, "%X:%02x:%X.%x", domain, bus, device, function);
		else
			sprintf(typed, "%X:%02x.%x", bus, device, function);
		assert_int_equal(pci_parse(typed, &pci), 0);
		assert_string_equal(pci.text, canonical);
		assert_int_equal(pci_parse(canonical, &pci), 0);
		assert_string_equal(pci.text, canonical);
	}
}

static void what_is_no_address_is_named(void **state)
{
	static const char *const cases[] = {
		"",	    "3b",	  "3b:00",   "3b:00.",	   "3b:00.8",	"3b:20.0",
		"100:00.0", "3b:00.0/..", ":3b:0.0", "0:0:3b:0.0", "0x3b:00.0", "-1:00.0",
	};
	struct pci_address pci;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(pci_parse(cases[i], &pci), -EINVAL);
		assert_contains(log_reason(), cases[i]);
	}
}

static void text_cannot_start_a_log_line_of_its_own(void **state)
{
	assert_string_equal(stderr_of(log_line("%s", "a\nb\033[2J\177")), "bareverbs: a?b?[2J?\n");
}

static void a_long_line_is_cut_and_says_so(void **state)
{
	const char *line = stderr_of(log_line("%*d", 2 * LOG_LINE_MAX, 0));

	assert_int_equal(strlen(line), LOG_LINE_MAX);
	assert_string_equal(line + LOG_LINE_MAX - 4, "...\n");
}

static void *refuse_elsewhere(void *unused)
{
	log_set_reason("another thread's");
	return NULL;
}

static void a_reason_is_silent_private_and_can_quote_the_last(void **state)
{
	pthread_t thread;

	errno = EPIPE;
	assert_int_equal(refuse(EBUSY, "inner"), -EBUSY);
	assert_int_equal(errno, EPIPE);
	assert_string_equal(stderr_of(log_set_reason("outer: %s", log_reason())), "");
	pthread_create(&thread, NULL, refuse_elsewhere, NULL);
	pthread_join(thread, NULL);
	assert_string_equal(log_reason(), "outer: inner");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_flag_is_off_only_when_it_says_so),
		cmocka_unit_test(numbers_are_read_as_people_type_them),
		cmocka_unit_test(a_bad_number_is_named_and_changes_nothing),
		cmocka_unit_test(lists_take_commas_and_blanks),
		cmocka_unit_test(every_spelling_of_an_address_gives_the_one_in_sysfs),
		cmocka_unit_test(what_is_no_address_is_named),
		cmocka_unit_test(text_cannot_start_a_log_line_of_its_own),
		cmocka_unit_test(a_long_line_is_cut_and_says_so),
		cmocka_unit_test(a_reason_is_silent_private_and_can_quote_the_last),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
