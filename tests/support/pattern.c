/* SPDX-License-Identifier: MIT */
/* Fills memory with bytes that show when they are lost, stale or misplaced. */
#include <endian.h>
#include <string.h>

#include "tests/support/support.h"
#include "util/rng.h"

#define WORD sizeof(uint64_t)

static struct rng pattern_start(uint64_t seed)
{
	struct rng scramble = { seed };

	return (struct rng){ rng_next(&scramble) };
}

/* No byte is zero, so even one byte differs from fresh memory. */
static uint64_t pattern_next(struct rng *rng)
{
	return htole64(rng_next(rng) | UINT64_C(0x0101010101010101));
}

void pattern_fill(void *data, size_t length, uint64_t seed)
{
	struct rng rng = pattern_start(seed);
	uint8_t *bytes = data;
	uint64_t word = pattern_next(&rng);
	size_t at = 0;

	for (; at + WORD <= length; at += WORD, word = pattern_next(&rng))
		memcpy(bytes + at, &word, WORD);
	memcpy(bytes + at, &word, length - at);
}

void pattern_check(const void *data, size_t length, uint64_t seed)
{
	struct rng rng = pattern_start(seed);
	const uint8_t *bytes = data;

	for (size_t at = 0; at < length; at += WORD) {
		uint64_t word = pattern_next(&rng);
		const uint8_t *wanted = (const uint8_t *)&word;

		if (at + WORD <= length && !memcmp(bytes + at, &word, WORD))
			continue;
		for (size_t i = 0; i < WORD && at + i < length; i++)
			if (bytes[at + i] != wanted[i])
				support_fail("byte %zu of %zu is 0x%02x, not 0x%02x", at + i,
					     length, bytes[at + i], wanted[i]);
	}
}

void bytes_check(const void *data, size_t length, uint8_t value)
{
	const uint8_t *bytes = data;

	if (!length || (bytes[0] == value && !memcmp(bytes, bytes + 1, length - 1)))
		return;
	for (size_t at = 0; at < length; at++)
		if (bytes[at] != value)
			support_fail("byte %zu of %zu is 0x%02x, not 0x%02x", at, length, bytes[at],
				     value);
}
