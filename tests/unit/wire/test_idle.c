/* SPDX-License-Identifier: MIT */
/* Two cards on the fabric that have fallen idle. */
#include "tests/unit/wire/testing.h"

static struct station join(void)
{
	struct station station = { .config.link = MODEL_LINK_IB };
	char name[32];

	snprintf(name, sizeof(name), "idle-%d", getpid());
	require(!fabric_open(name, &station.config, &station.wire));
	return station;
}

/* Until the reader has passed the end of the lap, the writer takes it to be busy. */
static void a_sleeper_is_woken_when_the_ring_to_it_shrinks(void **state)
{
	struct station a = join(), b = join();
	uint64_t wakeups;

	for (int i = 0; i < 8; i++)
		assert_true(station_send(&a, &(struct model_route){ .dlid = b.config.lid }, 4096));
	station_flush(&a);
	assert_int_equal(station_receive(&b), 8);
	a.wire->ops->flush(a.wire, clock_now() + NS_PER_S);
	b.wire->ops->listen(b.wire, true);
	wakeups = a.wire->counters.wire_wakeups;
	a.wire->ops->flush(a.wire, clock_now() + 2 * NS_PER_S);
	assert_int_equal(a.wire->counters.wire_wakeups, wakeups + 1);
	station_close(&a);
	station_close(&b);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_sleeper_is_woken_when_the_ring_to_it_shrinks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
