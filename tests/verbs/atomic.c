/* SPDX-License-Identifier: MIT */
/* Atomic operations, and the order of work: with a fence, and without. */
#include "tests/verbs/scene.h"

static uint64_t *word_of(const struct buffer *buffer, size_t index)
{
	return (uint64_t *)buffer->data + index;
}

/* Gives the word's old value. */
static uint64_t run_atomic(struct scene *s, enum ibv_wr_opcode opcode, uint64_t operand,
			   uint64_t swap)
{
	struct work work = scene_work(s, opcode, 8, 8);
	struct ibv_wc wc;

	work.compare_add = operand;
	work.swap = swap;
	post_work(&s->a, work);
	wc = expect_completion(s->a.send_cq, 0, IBV_WC_SUCCESS);
	assert_int_equal(wc.opcode,
			 opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
	assert_int_equal(wc.byte_len, 8);
	return *word_of(&s->local, 1);
}

static void adding_carries_and_wraps_in_host_order(void **state)
{
	static const uint64_t addends[] = {
		0xff, 1, 0xffffff00, 0x0102030405060708, 0, UINT64_MAX
	};
	struct scene s = scene_make(*state, NULL, PAGE);
	uint64_t sum = 0;

	assert_int_not_equal(s.a.rig->device.atomic_cap, IBV_ATOMIC_NONE);
	for (size_t i = 0; i < ARRAY_SIZE(addends); i++) {
		assert_int_equal(run_atomic(&s, IBV_WR_ATOMIC_FETCH_AND_ADD, addends[i], 0), sum);
		sum += addends[i];
		assert_int_equal(*word_of(&s.remote, 1), sum);
	}
	assert_int_equal(*word_of(&s.remote, 0) | *word_of(&s.remote, 2), 0);
	scene_free(&s);
}

static void swapping_needs_all_64_bits_to_match(void **state)
{
	const uint64_t old = 0x1122334455667788, new = 0x99aabbccddeeff00;
	struct scene s = scene_make(*state, NULL, PAGE);

	*word_of(&s.remote, 1) = old;
	for (int bit = 0; bit < 64; bit += 9) {
		assert_int_equal(
			run_atomic(&s, IBV_WR_ATOMIC_CMP_AND_SWP, old ^ UINT64_C(1) << bit, new),
			old);
		assert_int_equal(*word_of(&s.remote, 1), old);
	}
	assert_int_equal(run_atomic(&s, IBV_WR_ATOMIC_CMP_AND_SWP, old, new), old);
	assert_int_equal(*word_of(&s.remote, 1), new);
	scene_free(&s);
}

static void a_misaligned_word_is_an_invalid_request(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct work work = scene_work(&s, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);

	work.remote += 4;
	work.compare_add = 1;
	scene_expect_error(&s, work, IBV_WC_REM_INV_REQ_ERR);
	bytes_check(s.remote.data, PAGE, 0);
	pattern_check(s.local.data, PAGE, LOCAL_SEED);
	scene_free(&s);
}

static void queue_pairs_that_share_a_counter_each_get_their_own_tickets(void **state)
{
	enum { PAIRS = 4, EACH = 64, ALL = PAIRS * EACH };
	struct scene scenes[PAIRS];
	bool taken[ALL] = { false };

	for (size_t i = 0; i < PAIRS; i++)
		scenes[i] = scene_make(*state, NULL, PAGE);
	for (size_t n = 0; n < ALL; n++) {
		struct scene *s = &scenes[n % PAIRS];

		post_work(&s->a, (struct work){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
						.id = n,
						.local = buffer_sge(&s->local, n * 8, 8),
						.remote = (uintptr_t)scenes[0].remote.data,
						.rkey = scenes[0].remote.mr->rkey,
						.compare_add = 1 });
	}
	for (size_t n = 0; n < ALL; n++) {
		const uint64_t *ticket = word_of(&scenes[n % PAIRS].local, n);

		expect_completion(scenes[n % PAIRS].a.send_cq, n, IBV_WC_SUCCESS);
		assert_true(*ticket < ALL && !taken[*ticket]);
		taken[*ticket] = true;
	}
	assert_int_equal(*word_of(&scenes[0].remote, 0), ALL);
	for (size_t i = 0; i < PAIRS; i++)
		scene_free(&scenes[i]);
}

static void run_two(struct end *end, struct work first, struct work second)
{
	struct ibv_send_wr list[] = { work_request(end, &first), work_request(end, &second) }, *bad;

	list[0].next = &list[1];
	must(ibv_post_send(end->qp, list, &bad));
	expect_completion(end->send_cq, 0, IBV_WC_SUCCESS);
	expect_completion(end->send_cq, 0, IBV_WC_SUCCESS);
}

static void a_fenced_write_forwards_what_a_read_brought(void **state)
{
	const size_t length = 64 * PAGE;
	struct scene s = scene_make(*state, NULL, 2 * length);
	struct work write = scene_work(&s, IBV_WR_RDMA_WRITE, 0, length);

	pattern_fill(s.remote.data, length, 5);
	write.remote += length;
	write.flags = IBV_SEND_FENCE;
	run_two(&s.a, scene_work(&s, IBV_WR_RDMA_READ, 0, length), write);
	pattern_check(s.remote.data + length, length, 5);
	scene_free(&s);
}

static void a_fenced_write_spares_what_a_read_is_fetching(void **state)
{
	const size_t length = 256 * PAGE;
	struct scene s = scene_make(*state, NULL, 2 * length);
	struct work read = scene_work(&s, IBV_WR_RDMA_READ, 0, length);
	struct work write = scene_work(&s, IBV_WR_RDMA_WRITE, length - 8, 8);

	pattern_fill(s.remote.data, length, 5);
	read.local.addr += length;
	write.flags = IBV_SEND_FENCE;
	run_two(&s.a, read, write);
	pattern_check(s.local.data + length, length, 5);
	assert_memory_equal(s.remote.data + length - 8, s.local.data + length - 8, 8);
	scene_free(&s);
}

static void a_read_sees_the_write_before_it(void **state)
{
	const size_t length = 64 * PAGE;
	struct scene s = scene_make(*state, NULL, 2 * length);
	struct work read = scene_work(&s, IBV_WR_RDMA_READ, 0, length);

	read.local.addr += length;
	run_two(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, length), read);
	pattern_check(s.local.data + length, length, LOCAL_SEED);
	scene_free(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(adding_carries_and_wraps_in_host_order),
		cmocka_unit_test(swapping_needs_all_64_bits_to_match),
		cmocka_unit_test(a_misaligned_word_is_an_invalid_request),
		cmocka_unit_test(queue_pairs_that_share_a_counter_each_get_their_own_tickets),
		cmocka_unit_test(a_fenced_write_forwards_what_a_read_brought),
		cmocka_unit_test(a_fenced_write_spares_what_a_read_is_fetching),
		cmocka_unit_test(a_read_sees_the_write_before_it),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
