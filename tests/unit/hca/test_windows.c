/* SPDX-License-Identifier: MIT */
/* Finding addresses for DMA between the windows of PCI bridges. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "bus/windows.h"

static void the_lowest_gap_is_found_whatever_the_order_and_overlap(void **state)
{
	static const struct pci_windows windows = {
		4, { { 300, 399 }, { 150, 199 }, { 100, 160 }, { 900, UINT64_MAX } }
	};
	static const struct pci_window cases[][2] = {
		{ { 0, 1000 }, { 0, 99 } },
		{ { 100, 1000 }, { 200, 299 } },
		{ { 250, 260 }, { 250, 260 } },
		{ { 399, UINT64_MAX }, { 400, 899 } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct pci_window range = cases[i][0];

		assert_true(windows_find_gap(&windows, &range));
		assert_memory_equal(&range, &cases[i][1], sizeof(range));
	}
	assert_false(windows_find_gap(&windows, &(struct pci_window){ 120, 199 }));
	assert_false(windows_find_gap(&windows, &(struct pci_window){ 900, UINT64_MAX }));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_lowest_gap_is_found_whatever_the_order_and_overlap),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
