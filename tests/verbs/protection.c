/* SPDX-License-Identifier: MIT */
/* A wrong key, domain, range or right gives the specified error, and changes no byte. */
#include "tests/verbs/scene.h"

#define LENGTH (3 * PAGE)
#define REMOTE_SEED 2

static const struct operation {
	enum ibv_wr_opcode opcode;
	size_t length;
	unsigned int local_right, remote_right;
} operations[] = {
	{ IBV_WR_RDMA_WRITE, 1, 0, IBV_ACCESS_REMOTE_WRITE },
	{ IBV_WR_RDMA_WRITE, LENGTH, 0, IBV_ACCESS_REMOTE_WRITE },
	{ IBV_WR_RDMA_READ, 1, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ },
	{ IBV_WR_RDMA_READ, LENGTH, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ },
	{ IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_ATOMIC },
	{ IBV_WR_ATOMIC_CMP_AND_SWP, 8, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_ATOMIC },
};

/* A key that does not quite allow an operation. */
enum flaw {
	WRONG_TAG,
	NO_SUCH_INDEX,
	DEREGISTERED,
	OTHER_DOMAIN,
	STARTS_LATE,
	ENDS_EARLY,
	NO_RIGHT,
	FLAWS
};

struct flawed_key {
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	uint32_t key;
};

static struct flawed_key flawed_key_make(const struct buffer *buffer, size_t length, enum flaw flaw,
					 unsigned int right)
{
	struct flawed_key key = { 0 };
	uint8_t *start = buffer->data + PAGE + (flaw == STARTS_LATE) - (flaw == ENDS_EARLY);
	unsigned int access = ACCESS_ALL;

	if (flaw == NO_RIGHT)
		access = right == IBV_ACCESS_LOCAL_WRITE ? IBV_ACCESS_REMOTE_READ : access & ~right;
	if (flaw == OTHER_DOMAIN)
		key.pd = must_make(ibv_alloc_pd(buffer->mr->context));
	key.mr = must_make(ibv_reg_mr(key.pd ?: buffer->mr->pd, start, length, access));
	key.key = key.mr->rkey ^ (flaw == WRONG_TAG	  ? 0x01
				  : flaw == NO_SUCH_INDEX ? 0x7a5a5a00
							  : 0);
	if (flaw == DEREGISTERED) {
		must(ibv_dereg_mr(key.mr));
		key.mr = NULL;
	}
	return key;
}

static void flawed_key_free(struct flawed_key *key)
{
	if (key->mr)
		must(ibv_dereg_mr(key->mr));
	if (key->pd)
		must(ibv_dealloc_pd(key->pd));
}

static struct scene patterned_scene(struct rig *rig, const struct qp_options *options)
{
	struct scene s = scene_make(rig, options, LENGTH + 2 * PAGE);

	pattern_fill(s.remote.data, s.remote.length, REMOTE_SEED);
	return s;
}

static void assert_unchanged(const struct scene *s)
{
	pattern_check(s->local.data, s->local.length, LOCAL_SEED);
	pattern_check(s->remote.data, s->remote.length, REMOTE_SEED);
}

/* Either atomic would change the word, were it allowed. */
static struct work work_for(const struct scene *s, const struct operation *operation)
{
	struct work work = scene_work(s, operation->opcode, PAGE, operation->length);

	memcpy(&work.compare_add, s->remote.data + PAGE, sizeof(work.compare_add));
	return work;
}

static void a_flawed_remote_key_is_a_remote_access_error(void **state)
{
	struct scene s = patterned_scene(*state, NULL);

	for (const struct operation *op = operations; op < operations + ARRAY_SIZE(operations);
	     op++) {
		for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
			struct flawed_key key =
				flawed_key_make(&s.remote, op->length, flaw, op->remote_right);
			struct work work = work_for(&s, op);

			work.id = 100 * (op - operations) + flaw;
			work.rkey = key.key;
			scene_expect_error(&s, work, IBV_WC_REM_ACCESS_ERR);
			assert_unchanged(&s);
			flawed_key_free(&key);
		}
	}
	scene_check_alive(&s);
	scene_free(&s);
}

/* A long message is checked as it moves, so the parts ahead of a bad end may arrive. */
static bool fails_midway(size_t length, enum flaw flaw)
{
	return length == LENGTH && flaw == ENDS_EARLY;
}

static void a_flawed_local_key_is_a_local_protection_error(void **state)
{
	struct scene s = patterned_scene(*state, NULL);

	for (const struct operation *op = operations; op < operations + ARRAY_SIZE(operations);
	     op++) {
		for (enum flaw flaw = 0; flaw < (op->local_right ? FLAWS : NO_RIGHT); flaw++) {
			struct flawed_key key =
				flawed_key_make(&s.local, op->length, flaw, op->local_right);
			struct work work = scene_work(&s, op->opcode, PAGE, op->length);
			const size_t last = PAGE + op->length - 1;

			work.id = 100 * (op - operations) + flaw;
			work.local.lkey = key.key;
			scene_expect_error(&s, work, IBV_WC_LOC_PROT_ERR);
			if (fails_midway(op->length, flaw)) {
				pattern_fill(s.local.data, last, LOCAL_SEED);
				pattern_fill(s.remote.data, last, REMOTE_SEED);
			}
			assert_unchanged(&s);
			flawed_key_free(&key);
		}
	}
	scene_free(&s);
}

static void a_flawed_receive_fails_at_both_ends(void **state)
{
	struct scene s = patterned_scene(*state, NULL);

	for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
		struct flawed_key key =
			flawed_key_make(&s.remote, 200, flaw, IBV_ACCESS_LOCAL_WRITE);
		struct ibv_sge into = buffer_sge(&s.remote, PAGE, 200);

		into.lkey = key.key;
		post_receive(&s.b, flaw, into);
		post_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, 200));
		expect_completion(s.b.recv_cq, flaw, IBV_WC_LOC_PROT_ERR);
		expect_completion(s.a.send_cq, 0, IBV_WC_REM_OP_ERR);
		assert_int_equal(end_state(&s.b), IBV_QPS_ERR);
		assert_unchanged(&s);
		flawed_key_free(&key);
		pair_connect(&s.pair);
	}
	scene_free(&s);
}

static void a_short_receive_is_a_length_error_and_is_not_overrun(void **state)
{
	static const size_t lengths[] = { 1, 200, LENGTH };
	struct scene s = scene_make(*state, NULL, LENGTH);

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		post_receive(&s.b, i, buffer_sge(&s.remote, 0, lengths[i] - 1));
		post_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, lengths[i]));
		expect_completion(s.b.recv_cq, i, IBV_WC_LOC_LEN_ERR);
		expect_completion(s.a.send_cq, 0, IBV_WC_REM_INV_REQ_ERR);
		bytes_check(s.remote.data + lengths[i] - 1, LENGTH - lengths[i] + 1, 0);
		pair_connect(&s.pair);
	}
	scene_free(&s);
}

/* The specification lets the responder call this an invalid request, or an access error. */
static void a_queue_pair_withholds_rights_that_the_region_grants(void **state)
{
	for (const struct operation *op = operations; op < operations + ARRAY_SIZE(operations);
	     op++) {
		struct scene s =
			patterned_scene(*state, &(struct qp_options){ .denied = op->remote_right });
		enum ibv_wc_status status = run_work(&s.a, work_for(&s, op));

		assert_in_range(status, IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR);
		assert_unchanged(&s);
		scene_free(&s);
	}
}

static void a_range_that_wraps_the_address_space_is_refused(void **state)
{
	struct scene s = patterned_scene(*state, NULL);
	struct work work = scene_work(&s, IBV_WR_RDMA_WRITE, 0, 16);

	work.remote = UINT64_MAX - 7;
	scene_expect_error(&s, work, IBV_WC_REM_ACCESS_ERR);
	work = scene_work(&s, IBV_WR_RDMA_WRITE, 0, 16);
	work.local.addr = UINT64_MAX - 7;
	scene_expect_error(&s, work, IBV_WC_LOC_PROT_ERR);
	assert_unchanged(&s);
	scene_free(&s);
}

static void an_empty_write_or_read_needs_no_key(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);

	assert_int_equal(run_work(&s.a, (struct work){ .opcode = IBV_WR_RDMA_WRITE }),
			 IBV_WC_SUCCESS);
	assert_int_equal(run_work(&s.a, (struct work){ .opcode = IBV_WR_RDMA_READ }),
			 IBV_WC_SUCCESS);
	scene_free(&s);
}

static void a_key_that_was_in_use_dies_with_its_region(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct work work = scene_work(&s, IBV_WR_RDMA_WRITE, 0, PAGE);

	assert_int_equal(run_work(&s.a, work), IBV_WC_SUCCESS);
	must(ibv_dereg_mr(s.remote.mr));
	memset(s.remote.data, 0, PAGE);
	s.remote.mr = must_make(ibv_reg_mr(s.b.options.pd, s.remote.data, PAGE, ACCESS_ALL));
	assert_int_not_equal(s.remote.mr->rkey, work.rkey);
	scene_expect_error(&s, work, IBV_WC_REM_ACCESS_ERR);
	bytes_check(s.remote.data, PAGE, 0);
	scene_free(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_flawed_remote_key_is_a_remote_access_error),
		cmocka_unit_test(a_flawed_local_key_is_a_local_protection_error),
		cmocka_unit_test(a_flawed_receive_fails_at_both_ends),
		cmocka_unit_test(a_short_receive_is_a_length_error_and_is_not_overrun),
		cmocka_unit_test(a_queue_pair_withholds_rights_that_the_region_grants),
		cmocka_unit_test(a_range_that_wraps_the_address_space_is_refused),
		cmocka_unit_test(an_empty_write_or_read_needs_no_key),
		cmocka_unit_test(a_key_that_was_in_use_dies_with_its_region),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
