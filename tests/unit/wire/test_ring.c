/* SPDX-License-Identifier: MIT */
/* One ring, with no switch around it. */
#include "model/wire/ring_write.h"
#include "tests/unit/wire/testing.h"

static bool refuse_to_grow(struct ring_writer *writer, size_t size, bool needed)
{
	return false;
}

static void the_smallest_ring_carries_any_mix_of_packets(void **state)
{
	struct ring *ring = (struct ring *)map_pages(RING_SIZE, PROT_NONE);
	struct ring_end reader = { .ring = ring, .key = 1 };
	const struct model_route route = { .global = true };
	struct station counts = { 0 };
	struct ring_writer writer;
	struct ring_packet packet;
	struct rng rng = { 3 };
	void *room;

	assert_int_equal(mprotect(ring, RING_SMALLEST, PROT_READ | PROT_WRITE), 0);
	ring_start(&writer, ring, reader.key, refuse_to_grow);
	while (counts.sent < 5000) {
		const size_t length = rng_below(&rng, MODEL_PACKET_MAX + 1);

		for (int tries = 0; ring_reserve(&writer, &route, length, &room); tries++) {
			assert_true(tries < 2);
			ring_publish(&writer);
			while (ring_take(&reader, &packet) > 0)
				station_take(&counts, &route, packet.data, packet.length);
			ring_release(&reader);
		}
		fill_packet(&counts, room, length, counts.sent++);
		ring_commit(&writer, length);
	}
	assert_true(counts.received > 4900);
	assert_int_equal(counts.wrong, 0);
	assert_int_equal(ring_reserve(&writer, &route, WIRE_PACKET_MAX, &room), -ENOSPC);
	munmap(ring, RING_SIZE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_smallest_ring_carries_any_mix_of_packets),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
