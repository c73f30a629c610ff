/* SPDX-License-Identifier: MIT */
/* Regions that come and go get their keys by UMR: which do, and that a released key is dead. */
#include <pthread.h>
#include <stdlib.h>

#include "hca/spare_keys.h"
#include "tests/support/check.h"

#define PAGE ((size_t)4096)
#define WARM_UP (2 * SPARE_KEYS_RESTING)
#define WRITABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

static _Thread_local unsigned int commands; /* without the worker's, which gives firmware pages */
static atomic_int keys;
static void (*change_caps)(struct prm_cmd_hca_cap *caps);
static bool spoil_keys; /* so that the card refuses to fill them */
static int most_keys, no_more_keys; /* the error with which firmware refuses more; or 0 */

typeof(hca_open) __real_hca_open, __wrap_hca_open;
typeof(hca_exec) __real_hca_exec, __wrap_hca_exec;

int __wrap_hca_open(const struct bus_card *which, unsigned int flags, struct hca_listener *listener,
		    struct hca **hca)
{
	int error = __real_hca_open(which, flags, listener, hca);

	if (!error && change_caps)
		change_caps(&(*hca)->caps.general);
	return error;
}

int __wrap_hca_exec(struct hca *hca, enum prm_command opcode, void *in, size_t inlen, void *out,
		    size_t outlen)
{
	if (opcode == PRM_CMD_OP_CREATE_MKEY && no_more_keys && keys >= most_keys)
		return no_more_keys;
	commands++;
	keys += (opcode == PRM_CMD_OP_CREATE_MKEY) - (opcode == PRM_CMD_OP_DESTROY_MKEY);
	if (opcode == PRM_CMD_OP_CREATE_MKEY && spoil_keys)
		prm_set(mkc,
			prm_child(create_mkey_in, (struct prm_create_mkey_in *)in,
				  memory_key_mkey_entry),
			umr_en, 0);
	return __real_hca_exec(hca, opcode, in, inlen, out, outlen);
}

/* Gives how many commands it took. */
static unsigned int churn(struct rig *rig, unsigned int count, unsigned int access)
{
	const unsigned int before = commands;
	uint8_t *page = pages_make(PAGE);

	while (count--)
		must(ibv_dereg_mr(must_make(ibv_reg_mr(rig->pd, page, PAGE, access))));
	pages_free(page, PAGE);
	return commands - before;
}

static struct rig *open_warm(void)
{
	struct rig *rig = rig_open();

	churn(rig, WARM_UP, WRITABLE);
	return rig;
}

static void close_and_count_keys(struct rig *rig)
{
	rig_close(rig);
	assert_int_equal(keys, 0);
}

static enum ibv_wc_status write_to(struct pair *pair, const struct buffer *from, void *to,
				   uint32_t rkey)
{
	struct work work = work_between(IBV_WR_RDMA_WRITE, from, from, 0, from->length);
	enum ibv_wc_status status;

	work.remote = (uintptr_t)to;
	work.rkey = rkey;
	status = run_work(&pair->a, work);
	if (status)
		pair_connect(pair);
	return status;
}

static void a_few_regions_cost_no_queue_for_changing_keys(void **state)
{
	struct rig *rig = rig_open();

	assert_int_equal(churn(rig, 8, WRITABLE), 16);
	close_and_count_keys(rig);
}

static void a_warm_region_of_any_size_needs_no_command(void **state)
{
	const size_t most = 3 * MIB;
	struct rig *rig = open_warm();
	struct pair pair = pair_make(rig, NULL);
	uint8_t *memory = pages_make(most + PAGE);

	for (size_t length = 1; length <= most; length = 3 * length + 1) {
		const unsigned int before = commands;
		struct buffer from = buffer_make(rig->pd, length, 0);
		uint8_t *to = memory + length % PAGE;
		struct ibv_mr *mr = must_make(ibv_reg_mr(rig->pd, to, length, WRITABLE));

		pattern_fill(from.data, length, length);
		must(write_to(&pair, &from, to, mr->rkey));
		pattern_check(to, length, length);
		must(ibv_dereg_mr(mr));
		buffer_free(&from);

		/* Two are in use at once for the first time. */
		assert_int_equal(commands - before, length == 1);
	}
	pages_free(memory, most + PAGE);
	pair_free(&pair);
	close_and_count_keys(rig);
}

static void a_key_keeps_nothing_of_its_last_region(void **state)
{
	struct rig *rig = open_warm();
	struct pair pair = pair_make(rig, NULL);
	struct buffer from = buffer_make(rig->pd, 100, 0), to = buffer_make(rig->pd, PAGE, 0);
	struct ibv_pd *other = must_make(ibv_alloc_pd(rig->context));
	struct ibv_mr *wrong[] = {
		must_make(ibv_reg_mr(rig->pd, to.data, PAGE, IBV_ACCESS_LOCAL_WRITE)),
		must_make(ibv_reg_mr(rig->pd, to.data, 99, WRITABLE)),
		must_make(ibv_reg_mr(other, to.data, PAGE, WRITABLE)),
	};

	pattern_fill(from.data, from.length, 1);
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
		assert_int_equal(write_to(&pair, &from, to.data, wrong[i]->rkey),
				 IBV_WC_REM_ACCESS_ERR);
		must(ibv_dereg_mr(wrong[i]));
	}
	bytes_check(to.data, PAGE, 0);
	must(ibv_dealloc_pd(other));
	buffer_free(&from);
	buffer_free(&to);
	pair_free(&pair);
	close_and_count_keys(rig);
}

/* The same memory is registered again each time, and so gets the same addresses in the IOMMU. */
static void a_released_key_is_dead_and_does_not_soon_return(void **state)
{
	struct rig *rig = open_warm();
	struct pair pair = pair_make(rig, NULL);
	struct buffer from = buffer_make(rig->pd, 100, 0);
	uint8_t *to = pages_make(PAGE);
	struct ibv_mr *mr = must_make(ibv_reg_mr(rig->pd, to, PAGE, WRITABLE));
	const uint32_t stale = mr->rkey;
	unsigned int reuses = 0;

	pattern_fill(from.data, from.length, 1);
	for (unsigned int i = 0; i < 256 * SPARE_KEYS_RESTING; i++) {
		must(ibv_dereg_mr(mr));
		mr = must_make(ibv_reg_mr(rig->pd, to, PAGE, WRITABLE));
		assert_int_not_equal(mr->rkey, stale);
		if (!i || (mr->rkey >> 8 == stale >> 8 && !reuses++))
			assert_int_equal(write_to(&pair, &from, to, stale), IBV_WC_REM_ACCESS_ERR);
	}
	assert_true(reuses > 0);
	bytes_check(to, PAGE, 0);
	must(ibv_dereg_mr(mr));
	pages_free(to, PAGE);
	buffer_free(&from);
	pair_free(&pair);
	close_and_count_keys(rig);
}

static void only_so_many_keys_are_kept(void **state)
{
	static struct ibv_mr *regions[3 * SPARE_KEYS_MOST];
	struct rig *rig = open_warm();
	uint8_t *page = pages_make(PAGE);

	for (size_t i = 0; i < ARRAY_SIZE(regions); i++)
		regions[i] = must_make(ibv_reg_mr(rig->pd, page, PAGE, 0));
	for (size_t i = 0; i < ARRAY_SIZE(regions); i++)
		must(ibv_dereg_mr(regions[i]));
	assert_int_equal(keys, SPARE_KEYS_MOST + 1); /* and the one that the UMRs read through */
	pages_free(page, PAGE);
	close_and_count_keys(rig);
}

/* Firmware gives these for "limit exceeded" and "no resources". */
static void a_full_card_has_room_for_as_many_keys_as_were_released(void **state)
{
	static const int errors[] = { -ENOMEM, -EAGAIN };

	for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
		struct rig *rig = open_warm();
		struct pair pair = pair_make(rig, NULL);
		struct buffer from = buffer_make(rig->pd, 100, 0), to[SPARE_KEYS_RESTING - 1];
		struct ibv_mw *window;

		pattern_fill(from.data, from.length, 1);
		most_keys = keys;
		no_more_keys = errors[i];
		window = must_make(ibv_alloc_mw(rig->pd, IBV_MW_TYPE_1));
		for (size_t k = 0; k < ARRAY_SIZE(to); k++) {
			to[k] = buffer_make(rig->pd, from.length, WRITABLE);
			must(write_to(&pair, &from, to[k].data, to[k].mr->rkey));
			pattern_check(to[k].data, from.length, 1);
		}
		assert_null(ibv_reg_mr(rig->pd, from.data, from.length, 0));
		assert_int_equal(errno, -errors[i]);
		no_more_keys = 0;
		must(ibv_dealloc_mw(window));
		for (size_t k = 0; k < ARRAY_SIZE(to); k++)
			buffer_free(&to[k]);
		buffer_free(&from);
		pair_free(&pair);
		close_and_count_keys(rig);
	}
}

static void fix_page_size(struct prm_cmd_hca_cap *caps)
{
	prm_set(cmd_hca_cap, caps, umr_modify_entity_size_disabled, 1);
}

static void fix_atomics(struct prm_cmd_hca_cap *caps)
{
	prm_set(cmd_hca_cap, caps, umr_modify_atomic_disabled, 1);
}

static void fix_ordering(struct prm_cmd_hca_cap *caps)
{
	prm_set(cmd_hca_cap, caps, relaxed_ordering_write, 1);
	prm_set(cmd_hca_cap, caps, relaxed_ordering_write_umr, 0);
}

static void firmware_makes_what_the_card_cannot_change(void **state)
{
	static const struct {
		void (*change)(struct prm_cmd_hca_cap *caps);
		unsigned int access;
	} cards[] = { { fix_page_size, 0 },
		      { fix_atomics, IBV_ACCESS_REMOTE_ATOMIC },
		      { fix_ordering, IBV_ACCESS_RELAXED_ORDERING } };

	for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
		struct rig *rig;

		change_caps = cards[i].change;
		rig = open_warm();
		change_caps = NULL;
		assert_int_equal(churn(rig, 10, WRITABLE | cards[i].access), 20);
		assert_int_equal(churn(rig, 10, WRITABLE), cards[i].access ? 0 : 20);
		close_and_count_keys(rig);
	}
}

static void a_card_that_refuses_is_asked_only_once(void **state)
{
	struct rig *rig;

	spoil_keys = true;
	rig = open_warm();
	spoil_keys = false;
	assert_int_equal(churn(rig, WARM_UP, WRITABLE), 2 * WARM_UP);
	close_and_count_keys(rig);
}

static void *churn_and_write(void *rig)
{
	struct pair pair = pair_make(rig, NULL);
	struct ibv_pd *pd = pair.a.qp->pd;
	struct buffer from = buffer_make(pd, 100, 0);

	for (unsigned int i = 0; i < 200; i++) {
		struct buffer to = buffer_make(pd, from.length, WRITABLE);

		pattern_fill(from.data, from.length, i);
		must(write_to(&pair, &from, to.data, to.mr->rkey));
		pattern_check(to.data, to.length, i);
		buffer_free(&to);
	}
	buffer_free(&from);
	pair_free(&pair);
	return NULL;
}

static void threads_share_the_keys(void **state)
{
	struct rig *rig = rig_open();
	pthread_t threads[4];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		must(pthread_create(&threads[i], NULL, churn_and_write, rig));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		must(pthread_join(threads[i], NULL));
	assert_int_equal(churn(rig, 10, WRITABLE), 0);
	close_and_count_keys(rig);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_few_regions_cost_no_queue_for_changing_keys),
		cmocka_unit_test(a_warm_region_of_any_size_needs_no_command),
		cmocka_unit_test(a_key_keeps_nothing_of_its_last_region),
		cmocka_unit_test(a_released_key_is_dead_and_does_not_soon_return),
		cmocka_unit_test(only_so_many_keys_are_kept),
		cmocka_unit_test(a_full_card_has_room_for_as_many_keys_as_were_released),
		cmocka_unit_test(firmware_makes_what_the_card_cannot_change),
		cmocka_unit_test(a_card_that_refuses_is_asked_only_once),
		cmocka_unit_test(threads_share_the_keys),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
