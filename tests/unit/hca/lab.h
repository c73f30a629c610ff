/* SPDX-License-Identifier: MIT */
/*
 * A card for each test: the embedded model, or the one behind the emulated /dev/vfio if
 * BAREVERBS_DEVICE gives its address. A test fails if it leaves anything behind.
 */
#ifndef TESTS_UNIT_HCA_LAB_H
#define TESTS_UNIT_HCA_LAB_H

#include <string.h>

#include "tests/support/check.h"
#include "tests/unit/hca/spy.h"
#include "util/log.h"

#define lab_test(name) cmocka_unit_test_setup_teardown(name, lab_setup, lab_teardown)

/* Waits, with a deadline, until @condition holds. */
#define await(condition)                                  \
	for (struct wait waited = { 0 }; !(condition);) { \
		keep_waiting(&waited, #condition);        \
		lab_nap();                                \
	}

#define assert_contains(text, words)                                      \
	do {                                                              \
		if (!strstr(text, words))                                 \
			fail_msg("\"%s\" lacks \"%s\"", (text), (words)); \
	} while (0)

/* What the listener has heard since the card was opened. */
struct heard {
	atomic_int deaths, events;
	size_t deeds_before_death;
};

extern struct heard heard;

int lab_setup(void **state);
int lab_teardown(void **state);

bool lab_on_vfio(void);
void lab_nap(void);

/* Sets the faults for the next card to be opened, and gives that card. */
struct bus_card lab_card(const char *faults);

/* These hold for the cards that this test goes on to open. */
void lab_set_timeout(unsigned int milliseconds);
void lab_use_roce(void);

int lab_try_open(const char *faults, unsigned int flags);
struct hca *lab_open(const char *faults);
void lab_close(void);

/* Opens with time to spare, then cuts the deadline of commands to one that a test can wait for. */
struct hca *lab_open_impatient(const char *faults);
void lab_lose_patience(void);
void lab_restore_patience(void);

/* Runs a NOP. */
int lab_ping(struct hca *hca);

/* Standard error between the two calls. The model's complaints in it fail the test. */
void lab_capture_begin(void);
const char *lab_capture_end(void);

struct census {
	size_t heap_blocks, descriptors, threads, dma_kib;
};

struct census lab_census(void);

/* If not, it says what differs. */
bool lab_census_is(const struct census *before);

/* From deed @from on, nothing was unmapped until the card was cut off from memory. */
void lab_assert_stopped_before_unmapping(size_t from);

#endif
