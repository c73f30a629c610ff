/* SPDX-License-Identifier: MIT */
/*
 * The commands that destroy objects. They are spelled as dwords, from
 * Linux's description of them, so that they do not lean on our layout tables.
 */
#include <errno.h>

#include "prm/undo.h"
#include "tests/support/check.h"

#define DWORDS 16
#define UID 0x1234
#define NOISE 0xdeadbeef

static const struct example {
	uint32_t create[DWORDS], reply, destroy[DWORDS];
	size_t length;
} examples[] = {
	/* A flow table, a group in it, and an entry. */
	{ { 0x09300000 | UID, 0, 0x80000007, 0, 0x04000000, 0, NOISE },
	  0xff112233,
	  { 0x09310000 | UID, 0, 0x80000007, 0, 0x04000000, 0x112233 },
	  0x40 },
	{ { 0x09330000, 0, 0x80000007, 0, 0x04000000, 0x112233, 0, NOISE },
	  0x445566,
	  { 0x09340000, 0, 0x80000007, 0, 0x04000000, 0x112233, 0x445566 },
	  0x40 },
	{ { 0x09360000, 0, 0x80000007, 0, 0x04000000, 0x112233, 0xff, 0, 0x778899aa },
	  NOISE,
	  { 0x09380000, 0, 0x80000007, 0, 0x04000000, 0x112233, 0, 0, 0x778899aa },
	  0x40 },

	/* A general object, whose number has 32 bits, and a queue counter, whose number has 8. */
	{ { 0x0a000000 | UID, 0x000c, 0, 0, NOISE },
	  0xf1223344,
	  { 0x0a030000 | UID, 0x000c, 0xf1223344 },
	  0x10 },
	{ { 0x07710000 }, 0xffffff5a, { 0x07720000, 0, 0x5a }, 0x10 },

	/* Membership of a multicast group. */
	{ { 0x08060000, 0, 0xabcdef, 0, 1, 2, 3, 4 },
	  NOISE,
	  { 0x08070000, 0, 0xabcdef, 0, 1, 2, 3, 4 },
	  0x20 },
};

static int prepare(const struct example *example, size_t inlen, size_t outlen, struct undo *undo)
{
	be32 in[DWORDS], out[4] = { 0 };

	for (size_t i = 0; i < DWORDS; i++)
		store_be32(&in[i], example->create[i]);
	store_be32(&out[2], example->reply);
	return undo_prepare(in, inlen, out, outlen, undo);
}

static void each_object_is_named_as_it_was_made(void **state)
{
	for (const struct example *example = examples; example < examples + ARRAY_SIZE(examples);
	     example++) {
		struct undo undo;

		assert_int_equal(prepare(example, 0x40, 0x10, &undo), 0);
		assert_int_equal(undo.inlen, example->length);
		for (size_t i = 0; i < undo.inlen / 4; i++)
			assert_int_equal(load_be32(&undo.in[i]), example->destroy[i]);
	}
}

static void a_short_command_or_reply_is_refused(void **state)
{
	struct undo undo;

	assert_int_equal(prepare(&examples[0], 0x3c, 0x10, &undo), -EINVAL);
	assert_int_equal(prepare(&examples[0], 0x40, 0x08, &undo), -EINVAL);
	assert_int_equal(prepare(&examples[0], 0, 0x10, &undo), -ENOENT);
}

static void changing_a_flow_entry_makes_no_object(void **state)
{
	struct undo undo;

	assert_int_equal(
		prepare(&(struct example){ .create = { 0x09360000, 1 } }, 0x40, 0x10, &undo),
		-ENOENT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_object_is_named_as_it_was_made),
		cmocka_unit_test(a_short_command_or_reply_is_refused),
		cmocka_unit_test(changing_a_flow_entry_makes_no_object),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
