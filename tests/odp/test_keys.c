/* SPDX-License-Identifier: MIT */
/* Faults through windows and indirect keys reach exactly the pages beneath. */
#include <infiniband/mlx5dv.h>
#include <stdlib.h>
#include <string.h>

#include "prm/prm.h"
#include "tests/odp/binder.h"
#include "util/rng.h"

/* Whether a page is resident: advice about it then maps nothing. */
static bool resident(struct stage *stage, struct ibv_mr *mr, uint64_t address)
{
	const uint64_t before = counters_now(stage).pages;

	must(advise(mr, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH, address, 1));
	return counters_now(stage).pages == before;
}

static void a_window_faults_only_what_is_touched(void **state)
{
	struct stage *stage = *state;

	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct buffer odp = buffer_make(stage->rig->pd, 16 * PAGE, ACCESS_ODP);
		struct ibv_mw *window = must_make(ibv_alloc_mw(stage->rig->pd, type));

		stage_mark(stage);
		window_bind(stage, window, odp.mr, (uintptr_t)odp.data + 4 * PAGE, 8 * PAGE);
		write_and_check(stage, window->rkey, odp.data + 6 * PAGE - 1, 2, 1);
		assert_int_equal(since_mark(stage, pages), 2);
		assert_true(resident(stage, odp.mr, (uintptr_t)odp.data + 5 * PAGE));
		assert_true(resident(stage, odp.mr, (uintptr_t)odp.data + 6 * PAGE));
		assert_false(resident(stage, odp.mr, (uintptr_t)odp.data + 4 * PAGE));
		must(ibv_dealloc_mw(window));
		buffer_free(&odp);
	}
}

static void a_rebound_window_faults_under_its_new_key_only(void **state)
{
	struct stage *stage = *state;
	struct ibv_mr *everything = implicit_make(stage->rig->pd);
	struct buffer odp = buffer_make(stage->rig->pd, 4 * PAGE, ACCESS_ODP);
	struct ibv_mw *window = must_make(ibv_alloc_mw(stage->rig->pd, IBV_MW_TYPE_1));

	for (size_t i = 0; i < 4; i++) {
		const uint32_t old_key = window->rkey;
		uint8_t *page = odp.data + i * PAGE;

		window_bind(stage, window, i % 2 ? everything : odp.mr, (uintptr_t)page, PAGE);
		assert_int_equal(rdma(stage, IBV_WR_RDMA_WRITE, old_key, (uintptr_t)page, PAGE),
				 IBV_WC_REM_ACCESS_ERR);
		assert_int_equal(since_mark(stage, pages), i);
		write_and_check(stage, window->rkey, page, PAGE, i);
	}
	must(ibv_dealloc_mw(window));
	must(ibv_dereg_mr(everything));
	buffer_free(&odp);
}

/* The second entry starts 1,000 bytes before a page ends, so a leftover offset would show. */
static void entries_after_the_first_are_faulted_from_their_start(void **state)
{
	struct stage *stage = *state;
	struct buffer a = buffer_make(stage->rig->pd, PAGE, ACCESS_ODP);
	struct buffer b = buffer_make(stage->rig->pd, 2 * PAGE, ACCESS_ODP);
	struct ibv_sge entries[] = { buffer_sge(&a, 0, 4096), buffer_sge(&b, PAGE - 1000, 4096) };
	struct mlx5dv_mkey *key = list_make(stage, entries, 2);

	pattern_fill(stage->scratch.data, 2000, 1);
	must(rdma(stage, IBV_WR_RDMA_WRITE, key->rkey, 3000, 2000));
	assert_memory_equal(a.data + 3000, stage->scratch.data, 1096);
	assert_memory_equal(b.data + PAGE - 1000, stage->scratch.data + 1096, 904);
	assert_int_equal(since_mark(stage, pages), 2);
	assert_false(resident(stage, b.mr, (uintptr_t)b.data + PAGE));
	must(mlx5dv_destroy_mkey(key));
	buffer_free(&a);
	buffer_free(&b);
}

static void pinned_entries_do_not_hide_their_neighbours(void **state)
{
	struct stage *stage = *state;
	struct buffer pinned = buffer_make(stage->rig->pd, 3 * PAGE, ACCESS_ALL);

	for (size_t place = 0; place < 3; place++) {
		struct buffer odp = buffer_make(stage->rig->pd, 3 * PAGE, ACCESS_ODP);
		struct ibv_sge entries[3];
		struct mlx5dv_mkey *key;

		for (size_t i = 0; i < 3; i++)
			entries[i] = buffer_sge(i == place ? &pinned : &odp, i * PAGE, PAGE);
		key = list_make(stage, entries, 3);
		stage_mark(stage);
		pattern_fill(stage->scratch.data, 3 * PAGE, place);
		must(rdma(stage, IBV_WR_RDMA_WRITE, key->rkey, 0, 3 * PAGE));
		for (size_t i = 0; i < 3; i++)
			assert_memory_equal((void *)(uintptr_t)entries[i].addr,
					    stage->scratch.data + i * PAGE, PAGE);
		assert_int_equal(since_mark(stage, pages), 2);
		must(mlx5dv_destroy_mkey(key));
		buffer_free(&odp);
	}
	buffer_free(&pinned);
}

static void the_null_region_may_stand_beside_cold_memory(void **state)
{
	struct stage *stage = *state;
	struct buffer odp = buffer_make(stage->rig->pd, PAGE, ACCESS_ODP);
	struct ibv_mr *null = must_make(ibv_alloc_null_mr(stage->rig->pd));
	struct ibv_sge list[] = { { .length = 100, .lkey = null->lkey }, buffer_sge(&odp, 0, 200) };
	struct ibv_send_wr *bad, read = {
		.opcode = IBV_WR_RDMA_READ,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = list,
		.num_sge = ARRAY_SIZE(list),
		.wr.rdma = { (uintptr_t)stage->scratch.data, stage->scratch.mr->rkey },
	};

	pattern_fill(stage->scratch.data + 100, 200, 1);
	must(ibv_post_send(stage->pair.a.qp, &read, &bad));
	expect_completion(stage->pair.a.send_cq, 0, IBV_WC_SUCCESS);
	pattern_check(odp.data, 200, 1);
	must(ibv_dereg_mr(null));
	buffer_free(&odp);
}

static void entries_that_lead_nowhere_fail_the_work(void **state)
{
	struct stage *stage = *state;
	struct buffer odp = buffer_make(stage->rig->pd, 2 * PAGE, ACCESS_ODP);
	struct buffer gone = buffer_make(stage->rig->pd, PAGE, ACCESS_ODP);
	struct ibv_sge seconds[] = { buffer_sge(&odp, PAGE + 1, PAGE), buffer_sge(&odp, 0, PAGE),
				     buffer_sge(&gone, 0, PAGE) };
	struct mlx5dv_mkey *keys[ARRAY_SIZE(seconds)];

	/* Past the end of a region, before its start, and in one that is no more. */
	seconds[1].addr--;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		keys[i] = list_make(stage,
				    (struct ibv_sge[]){ buffer_sge(&odp, 0, PAGE), seconds[i] }, 2);
	buffer_free(&gone);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		must(bareverbs_odp_invalidate(stage->rig->context, odp.data, odp.length));
		assert_int_equal(rdma(stage, IBV_WR_RDMA_WRITE, keys[i]->rkey, 0, 2 * PAGE),
				 IBV_WC_REM_ACCESS_ERR);
		must(rdma(stage, IBV_WR_RDMA_WRITE, keys[i]->rkey, 0, PAGE));
		must(mlx5dv_destroy_mkey(keys[i]));
	}
	buffer_free(&odp);
}

/* Its translations are absent, and the driver knows of no memory to put there. */
static void a_fault_on_a_key_made_with_devx_fails_the_work(void **state)
{
	struct stage *stage = *state;
	struct mlx5dv_pd domain = { 0 };
	struct mlx5dv_obj objects = { .pd = { stage->rig->pd, &domain } };
	struct {
		struct prm_create_mkey_in header;
		be64 absent[2];
	} in = { 0 };
	struct prm_mkc *mkc = prm_child(create_mkey_in, &in.header, memory_key_mkey_entry);
	struct prm_create_mkey_out out;
	struct mlx5dv_devx_obj *key;

	/* The driver listens for faults from the first on-demand region on. */
	must(ibv_dereg_mr(implicit_make(stage->rig->pd)));
	must(mlx5dv_init_obj(&objects, MLX5DV_OBJ_PD));
	prm_set(mbox_in, (struct prm_mbox_in *)&in, opcode, PRM_CMD_OP_CREATE_MKEY);
	prm_set(create_mkey_in, &in.header, pg_access, 1);
	prm_set(create_mkey_in, &in.header, translations_octword_actual_size, 1);
	prm_set(mkc, mkc, access_mode_1_0, PRM_MKC_ACCESS_MODE_MTT);
	prm_set(mkc, mkc, lr, 1);
	prm_set(mkc, mkc, rr, 1);
	prm_set(mkc, mkc, pd, domain.pdn);
	prm_set(mkc, mkc, qpn, prm_max(mkc, qpn));
	prm_set(mkc, mkc, log_page_size, PRM_ADAPTER_PAGE_SHIFT);
	prm_set(mkc, mkc, translations_octword_size, 1);
	prm_set64(mkc, mkc, len, PRM_ADAPTER_PAGE_SIZE);
	key = must_make(
		mlx5dv_devx_obj_create(stage->rig->context, &in, sizeof(in), &out, sizeof(out)));

	assert_int_equal(rdma(stage, IBV_WR_RDMA_READ,
			      prm_get(create_mkey_out, &out, mkey_index) << 8, 0, 8),
			 IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(since_mark(stage, failed_faults), 1);
	must(mlx5dv_devx_obj_destroy(key));
}

static void keys_may_be_destroyed_in_mid_fault(void **state)
{
	struct stage *stage = *state;

	for (size_t round = 0; round < 2 + scaled(100); round++) {
		struct buffer odp = buffer_make(stage->rig->pd, 16 * PAGE, ACCESS_ODP);
		struct ibv_sge whole = buffer_sge(&odp, 0, odp.length);
		struct mlx5dv_mkey *key = list_make(stage, &whole, 1);
		enum ibv_wc_status status;

		pattern_fill(stage->scratch.data, odp.length, round);
		post_work(&stage->pair.a,
			  (struct work){ .opcode = IBV_WR_RDMA_WRITE,
					 .local = buffer_sge(&stage->scratch, 0, odp.length),
					 .rkey = key->rkey });
		usleep(round / 2 % 8 * 20);
		must(round % 2 ? mlx5dv_destroy_mkey(key) : ibv_dereg_mr(odp.mr));
		status = wait_completion(stage->pair.a.send_cq).status;
		if (status == IBV_WC_SUCCESS)
			pattern_check(odp.data, odp.length, round);
		else
			assert_int_equal(status, IBV_WC_REM_ACCESS_ERR);
		must(round % 2 ? ibv_dereg_mr(odp.mr) : mlx5dv_destroy_mkey(key));
		pages_free(odp.data, odp.length);
		pair_connect(&stage->pair);
	}
}

/* Random trees. The reference for each key is the place in memory of every one of its bytes. */

#define REGIONS 6
#define PINNED_REGIONS 2
#define REGION_SIZE (96 * KIB) /* too short for a stream, so nothing is faulted ahead */
#define MEMORY_SIZE (REGIONS * REGION_SIZE)
#define NODES 16
#define LONGEST_PIECE (12 * KIB)
#define DEEPEST 4

struct node {
	uint32_t key;
	uint64_t start;
	size_t length;
	unsigned int depth;
	uint32_t place[REGION_SIZE];
	struct ibv_mr *mr;
	struct ibv_mw *window;
	struct mlx5dv_mkey *indirect;
};

struct forest {
	struct stage *stage;
	struct rng rng;
	uint8_t *memory, expected[MEMORY_SIZE];
	unsigned int count;
	struct node nodes[NODES];
};

static uint64_t between(struct forest *forest, uint64_t least, uint64_t most)
{
	return least + rng_below(&forest->rng, most - least + 1);
}

static void grow_region(struct forest *forest, struct node *node)
{
	const bool pinned = forest->count < PINNED_REGIONS, skewed = forest->count == REGIONS - 1;
	const size_t margin = between(forest, 0, 5000),
		     first = forest->count * REGION_SIZE + margin;

	node->length = REGION_SIZE - margin;
	node->start = between(forest, 1, 1000) * 2 * GIB + (first + skewed) % PAGE;
	node->depth = skewed;
	node->mr = must_make(ibv_reg_mr_iova2(forest->stage->rig->pd, forest->memory + first,
					      node->length, node->start,
					      pinned ? ACCESS_ALL : ACCESS_ODP));
	node->key = node->mr->rkey;
	for (size_t i = 0; i < node->length; i++)
		node->place[i] = first + i;
}

static const struct node *pick_child(struct forest *forest, struct node *parent, unsigned int among)
{
	const struct node *child;

	do
		child = &forest->nodes[between(forest, 0, among - 1)];
	while (child->depth >= DEEPEST);
	parent->depth = max_u64(parent->depth, child->depth + 1);
	return child;
}

static void append(struct node *node, const struct node *child, size_t offset, size_t length)
{
	memcpy(node->place + node->length, child->place + offset, length * sizeof(*node->place));
	node->length += length;
}

static void grow_window(struct forest *forest, struct node *node)
{
	const struct node *child = pick_child(forest, node, REGIONS);
	const size_t length = between(forest, 1, child->length);
	const size_t offset = between(forest, 0, child->length - length);

	node->start = child->start + offset;
	node->window = must_make(ibv_alloc_mw(forest->stage->rig->pd, IBV_MW_TYPE_1));
	for (uint64_t binds = between(forest, 1, 3); binds; binds--)
		window_bind(forest->stage, node->window, child->mr, node->start, length);
	node->key = node->window->rkey;
	append(node, child, offset, length);
}

static void grow_list(struct forest *forest, struct node *node)
{
	const unsigned int count = between(forest, 1, MOST_ENTRIES);
	struct ibv_sge entries[MOST_ENTRIES];

	for (unsigned int i = 0; i < count; i++) {
		const struct node *child = pick_child(forest, node, forest->count);
		const size_t length = between(forest, 1, min_u64(child->length, LONGEST_PIECE));
		const size_t offset = between(forest, 0, child->length - length);

		entries[i] = (struct ibv_sge){ child->start + offset, length, child->key };
		append(node, child, offset, length);
	}
	node->indirect = list_make(forest->stage, entries, count);
	node->key = node->indirect->rkey;
}

static void grow_pattern(struct forest *forest, struct node *node)
{
	const unsigned int count = between(forest, 1, 3);
	unsigned int repeats = between(forest, 1, 8);
	struct mlx5dv_mr_interleaved entries[3];
	const struct node *children[3];

	for (unsigned int i = 0; i < count; i++) {
		children[i] = pick_child(forest, node, forest->count);
		repeats = min_u64(repeats, children[i]->length);
	}
	for (unsigned int i = 0; i < count; i++) {
		const size_t stride =
			between(forest, 1, min_u64(children[i]->length / repeats, 20000));
		const size_t block = between(forest, 1, min_u64(stride, 4000));

		entries[i] = (struct mlx5dv_mr_interleaved){
			children[i]->start +
				between(forest, 0, children[i]->length - repeats * stride),
			block, stride - block, children[i]->key
		};
	}
	for (unsigned int cycle = 0; cycle < repeats; cycle++)
		for (unsigned int i = 0; i < count; i++)
			append(node, children[i],
			       entries[i].addr - children[i]->start +
				       cycle * (entries[i].bytes_count + entries[i].bytes_skip),
			       entries[i].bytes_count);
	node->indirect = pattern_make(forest->stage, entries, count, repeats);
	node->key = node->indirect->rkey;
}

static void grow(struct forest *forest)
{
	static void (*const kinds[])(struct forest *, struct node *) = { grow_window, grow_list,
									 grow_list, grow_pattern };

	memset(forest->nodes, 0, sizeof(forest->nodes));
	for (forest->count = 0; forest->count < NODES; forest->count++)
		(forest->count < REGIONS ? grow_region : kinds[between(forest, 0, 3)])(
			forest, &forest->nodes[forest->count]);
}

static void fell(struct forest *forest)
{
	for (struct node *node = forest->nodes + NODES; node-- > forest->nodes;)
		must(node->mr	    ? ibv_dereg_mr(node->mr)
		     : node->window ? ibv_dealloc_mw(node->window)
				    : mlx5dv_destroy_mkey(node->indirect));
}

/* As many pages were faulted as were touched, and each that was touched is resident. */
static void check_pages(struct forest *forest, const uint32_t *places, size_t length)
{
	const uint64_t faulted = since_mark(forest->stage, pages);
	bool seen[MEMORY_SIZE / (4 * KIB)][2] = { 0 };
	uint64_t touched = 0;

	for (size_t i = 0; i < length; i++) {
		const size_t index = places[i] / REGION_SIZE;
		const struct node *region = &forest->nodes[index];

		/* Where pages are large, two regions may share one. */
		if (index < PINNED_REGIONS || seen[places[i] / PAGE][index % 2])
			continue;
		seen[places[i] / PAGE][index % 2] = true;
		touched++;
		assert_true(resident(forest->stage, region->mr,
				     region->start + places[i] - region->place[0]));
	}
	assert_int_equal(faulted, touched);
}

static void transfer(struct forest *forest, const struct node *node)
{
	struct stage *stage = forest->stage;
	const size_t length = between(forest, 1, node->length);
	const size_t offset = between(forest, 0, node->length - length);
	const bool into_tree = between(forest, 0, 1),
		   local = node->indirect && between(forest, 0, 1);
	const struct ibv_sge tree = { node->start + offset, length, node->key };
	const struct ibv_sge scratch = buffer_sge(&stage->scratch, 0, length);
	const struct work work = {
		.opcode = into_tree != local ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
		.local = local ? tree : scratch,
		.remote = (local ? scratch : tree).addr,
		.rkey = local ? stage->scratch.mr->rkey : tree.lkey,
	};

	must(bareverbs_odp_invalidate(stage->rig->context, forest->memory, MEMORY_SIZE));
	stage_mark(stage);

	/* A tree may name a byte twice, so what is written depends only on where it lands. */
	for (size_t i = 0; i < length; i++)
		stage->scratch.data[i] = forest->expected[node->place[offset + i]] * 5 + 1;
	for (size_t i = 0; into_tree && i < length; i++)
		forest->expected[node->place[offset + i]] = stage->scratch.data[i];
	must(run_work(&stage->pair.a, work));

	for (size_t i = 0; i < length; i++)
		if (stage->scratch.data[i] != forest->expected[node->place[offset + i]])
			fail_msg("byte %zu of %zu is wrong", i, length);
	assert_true(!memcmp(forest->memory, forest->expected, MEMORY_SIZE));
	check_pages(forest, node->place + offset, length);
}

static void random_trees_fault_exactly_the_pages_touched(void **state)
{
	struct forest *forest = must_make(calloc(1, sizeof(*forest)));

	forest->stage = *state;
	forest->memory = pages_make(MEMORY_SIZE);
	for (uint64_t seed = 0; seed < 1 + scaled(64); seed++) {
		forest->rng.state = seed;
		pattern_fill(forest->memory, MEMORY_SIZE, seed);
		pattern_fill(forest->expected, MEMORY_SIZE, seed);
		grow(forest);
		for (unsigned int i = REGIONS - 2; i < NODES; i++)
			transfer(forest, &forest->nodes[i]);
		fell(forest);
	}
	pages_free(forest->memory, MEMORY_SIZE);
	free(forest);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		binder_test(a_window_faults_only_what_is_touched),
		binder_test(a_rebound_window_faults_under_its_new_key_only),
		binder_test(entries_after_the_first_are_faulted_from_their_start),
		binder_test(pinned_entries_do_not_hide_their_neighbours),
		binder_test(the_null_region_may_stand_beside_cold_memory),
		binder_test(entries_that_lead_nowhere_fail_the_work),
		binder_test(a_fault_on_a_key_made_with_devx_fails_the_work),
		binder_test(keys_may_be_destroyed_in_mid_fault),
		binder_test(random_trees_fault_exactly_the_pages_touched),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
