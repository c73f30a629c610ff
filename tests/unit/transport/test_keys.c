/* SPDX-License-Identifier: MIT */
/* Protection, the kinds of key, and the work requests that change them. */
#include <sys/mman.h>

#include "expect.h"
#include "util/guard.h"

#define BIND_MASK                                                                         \
	(PRM_MKEY_MASK_FREE | PRM_MKEY_MASK_KEY | PRM_MKEY_MASK_QPN | PRM_MKEY_MASK_LEN | \
	 PRM_MKEY_MASK_START_ADDR | PRM_MKEY_MASK_RW)
#define ANY_QP prm_max(mkc, qpn)
#define KEY(...) (&(const struct key_options){ __VA_ARGS__ })

/* Gives the pair, whose sender has one completion coming. */
static struct pair write_to(struct mmu_segment target, const struct region *source)
{
	struct pair pair = rig_pair(rig.b, USUAL);

	rig_post(pair.from,
		 WORK(RDMA_WRITE, .local = { part(source, 0, target.length) }, .remote = target));
	return pair;
}

static void expect_refused(const struct region *far, struct mmu_segment target, const char *words)
{
	const uint8_t *before = snapshot(far);
	struct pair pair = write_to(target, rig_region(rig.a, target.length, 0));

	expect_send_error(pair.from, REMOTE_ACCESS_ERR);
	expect_words(rig.b, words);
	expect_queue_event(rig.b, WQ_ACCESS_ERROR, pair.to->number);
	assert_int_equal(state_of(pair.to), PRM_QP_STATE_ERR);
	assert_memory_equal(far->bytes, before, far->length);
}

static void a_wrong_key_range_or_right_changes_no_byte(void **state)
{
	struct region *far = rig_region(rig.b, 5000, ALL_RIGHTS), *other;
	struct mmu_segment target = whole(far);
	uint32_t pd = rig.b->pd;

	expect_refused(far, part(far, 4901, 100), "ends 1 byte past region 0x105a");
	expect_refused(far, part(far, 2, 5000), "write of 5000 bytes at 0x7f");
	target.address -= 3;
	expect_refused(far, target, "starts 3 bytes before region");
	target.address = UINT64_MAX - 10;
	expect_refused(far, target, "past region");
	target = whole(far);
	target.key++;
	expect_refused(far, target, "but that key is now");
	target.key += 0x4000;
	expect_refused(far, target, "does not exist");

	other = rig_region(rig.b, 5000, ALL_RIGHTS & ~MMU_REMOTE_WRITE);
	expect_refused(other, whole(other), "is not allowed by region");
	expect_ok(board_make(rig.b->board, ALLOC_PD, &rig.b->pd));
	other = rig_region(rig.b, 5000, ALL_RIGHTS);
	assert_int_equal(board_do(rig.b->board, DEALLOC_PD, rig.b->pd), PRM_CMD_STAT_RES_BUSY);
	rig.b->pd = pd;
	expect_refused(other, whole(other), "from a queue of PD");
}

static void a_bad_local_key_sends_nothing_and_waits_its_turn(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct region *near = rig_region(rig.a, 5000, 0),
		      *far = rig_region(rig.b, 9000, ALL_RIGHTS);

	rig_post(pair.from, WORK(RDMA_WRITE, .local = { part(near, 0, 8) }, .remote = whole(far)));
	rig_post(pair.from,
		 WORK(RDMA_WRITE, .unsignaled = true, .local = { whole(near), part(near, 4999, 2) },
		      .remote = whole(far)));
	expect_sent(pair.from);
	expect_send_error(pair.from, LOCAL_PROT_ERR);
	assert_int_equal(counter(rig.a, tx_packets), 1);

	pair = rig_pair(rig.b, USUAL);
	rig_post(pair.from, WORK(RDMA_READ, .local = { whole(near) }, .remote = whole(far)));
	expect_send_error(pair.from, LOCAL_PROT_ERR);
	expect_words(rig.a, "local write of 1024 bytes");
}

static void a_bad_receive_buffer_fails_both_ends(void **state)
{
	struct region *near = rig_region(rig.a, 200, 0), *far = rig_region(rig.b, 100, ALL_RIGHTS);
	struct mmu_segment buffers[] = { whole(far), whole(rig_region(rig.b, 100, 0)) };
	const uint8_t *before = snapshot(far);
	struct pair pair = rig_pair(rig.b, USUAL);

	rig_post_receive(pair.to, buffers, 2);
	rig_post(pair.from, WORK(SEND, .local = { whole(near) }));
	expect_send_error(pair.from, REMOTE_OP_ERR);
	expect_receive_error(pair.to, LOCAL_PROT_ERR);

	pair = rig_pair(rig.b, USUAL);
	rig_post_receive(pair.to, buffers, 1);
	rig_post(pair.from, WORK(SEND, .local = { whole(near) }));
	expect_send_error(pair.from, REMOTE_INVAL_REQ_ERR);
	expect_receive_error(pair.to, LOCAL_LENGTH_ERR);
	assert_memory_equal(far->bytes, before, far->length);
	expect_no_event(rig.b);
}

static uint32_t list_key(const struct mmu_segment *entries, uint32_t count)
{
	struct prm_wqe_data list[8] = {};
	uint64_t length = 0;

	for (uint32_t i = 0; i < count; i++) {
		put_segment(&list[i], entries[i]);
		length += entries[i].length;
	}
	return rig_key(rig.b, KEY(PRM_MKC_ACCESS_MODE_KLMS, ALL_RIGHTS, .length = length,
				  .list = list, .listed = count));
}

static void indirect_keys_nest_four_deep(void **state)
{
	struct region *near = rig_region(rig.a, 3000, 0);
	struct region *far = rig_region(rig.b, 3000, MMU_LOCAL_WRITE);
	struct mmu_segment top = whole(far);

	/* Each level moves the first 100 bytes to the end. */
	for (int depth = 1; depth <= MMU_MAX_INDIRECTION + 1; depth++) {
		struct mmu_segment entries[] = { { top.address + 2900, 100, top.key, NULL },
						 { top.address, 2900, top.key, NULL } };

		top = (struct mmu_segment){ 0, 3000, list_key(entries, 2), NULL };
		if (depth > MMU_MAX_INDIRECTION)
			break;
		expect_sent(write_to(top, near).from);
		assert_memory_equal(far->bytes, near->bytes + 100 * depth, 3000 - 100 * depth);
		assert_memory_equal(far->bytes + 3000 - 100 * depth, near->bytes, 100 * depth);
	}
	expect_refused(far, top, "already lies under 4 such keys");
}

static void a_bad_entry_refuses_the_whole_write(void **state)
{
	struct region *far = rig_region(rig.b, 3000, MMU_LOCAL_WRITE);
	struct mmu_segment entries[] = { whole(far), whole(rig_region(rig.b, 10, 0)) };

	expect_refused(far, (struct mmu_segment){ 0, 3010, list_key(entries, 2), NULL },
		       "local write of 10 bytes");
}

static void an_interleaved_key_strides(void **state)
{
	struct region *near = rig_region(rig.a, 1500, 0),
		      *far = rig_region(rig.b, 4000, ALL_RIGHTS);
	const uint8_t *before = snapshot(far);
	struct prm_repeat_entry list[3] = {};
	struct prm_repeat_block *block = (void *)list;
	uint32_t key;

	prm_set(repeat_block, block, op, PRM_STRIDE_BLOCK_OP);
	prm_set(repeat_block, block, bcount_per_cycle, 15);
	prm_set(repeat_block, block, repeat_count, 100);
	prm_set(repeat_block, block, num_entries, 2);
	for (int i = 1; i <= 2; i++) {
		prm_set(repeat_entry, &list[i], bcount, 5 * i);
		prm_set(repeat_entry, &list[i], stride, 20);
		prm_set(repeat_entry, &list[i], key, far->key);
		prm_set64(repeat_entry, &list[i], va, far->address + 2000 * (i - 1));
	}
	key = rig_key(rig.b, KEY(PRM_MKC_ACCESS_MODE_KLMS, ALL_RIGHTS, .length = 1501, .list = list,
				 .listed = 3));
	expect_sent(write_to((struct mmu_segment){ 0, 1500, key, NULL }, near).from);
	for (int cycle = 0; cycle < 100; cycle++) {
		assert_memory_equal(far->bytes + 20 * cycle, near->bytes + 15 * cycle, 5);
		assert_memory_equal(far->bytes + 20 * cycle + 5, before + 20 * cycle + 5, 15);
		assert_memory_equal(far->bytes + 2000 + 20 * cycle, near->bytes + 15 * cycle + 5,
				    10);
	}
	expect_refused(far, (struct mmu_segment){ 1500, 1, key, NULL }, "no entry of indirect key");
}

static void pages_may_lie_in_any_order(void **state)
{
	uint64_t iova = board_alloc(rig.b->board, 4 * PAGE);
	const uint8_t *pages = board_at(rig.b->board, iova);
	struct region *near = rig_region(rig.a, 3 * PAGE, 0);
	struct key_options options = { PRM_MKC_ACCESS_MODE_MTT, ALL_RIGHTS,
				       PRM_ADAPTER_PAGE_SHIFT,	.start = 0x1234,
				       .length = 3 * PAGE,	.listed = 2 };
	be64 list[4];
	uint32_t key;

	for (int i = 0; i < 4; i++)
		store_be64(&list[i], iova + (3 - i) * PAGE);
	options.list = list;
	key = rig_key(rig.b, &options);
	expect_sent(write_to((struct mmu_segment){ 0x1234, 3 * PAGE, key, NULL }, near).from);
	for (uint32_t i = 0; i < near->length; i++)
		assert_int_equal(pages[(0x234 + i) ^ 3 * PAGE], near->bytes[i]);

	options.length = 4 * PAGE;
	expect_status(rig_try_key(rig.b, &options, &key), BAD_PARAM_ERR);
	options.length = 2;
	options.log_page_size = 0;
	expect_status(rig_try_key(rig.b, &options, &key), BAD_PARAM_ERR);
}

static void the_cards_own_keys_are_local_only(void **state)
{
	struct prm_query_special_contexts_in in = {};
	struct prm_query_special_contexts_out out = {};
	struct region *far = rig_region(rig.b, 9000, ALL_RIGHTS);
	struct mmu_segment special = { 0, 9000, 0, NULL };
	struct pair pair = rig_pair(rig.b, USUAL);

	expect_ok(board_call(rig.a->board, QUERY_SPECIAL_CONTEXTS, 0, &in, &out));
	special.key = prm_get(query_special_contexts_out, &out, dump_fill_mkey);
	rig_post(pair.from, WORK(RDMA_READ, .local = { special }, .remote = whole(far)));
	expect_sent(pair.from);
	rig_post(pair.from, WORK(RDMA_WRITE, .local = { special }, .remote = whole(far)));
	expect_sent(pair.from);
	assert_memory_equal(far->bytes, rig_alloc(9000), 9000);
	expect_refused(far, special, "does not exist");

	/* I/O addresses are for a QP with rlky alone. */
	special.key = prm_get(query_special_contexts_out, &out, resd_lkey);
	special.address = rig_region(rig.a, 9000, 0)->iova;
	rig_post(pair.from, WORK(RDMA_WRITE, .local = { special }, .remote = whole(far)));
	expect_send_error(pair.from, LOCAL_PROT_ERR);
}

static uint32_t make_window(void)
{
	return rig_key(rig.b, KEY(PRM_MKC_ACCESS_MODE_KLMS, .free = true, .remote_invalidate = true,
				  .octwords = 4));
}

static void bind(struct rig_qp *qp, uint32_t key, struct mmu_segment range)
{
	struct prm_wqe_data list[4] = {};
	struct umr umr = { key, PRM_UMR_CHECK_NOT_FREE, BIND_MASK, .octwords = 4, .list = list };

	put_segment(list, range);
	prm_set(mkc, &umr.context, mkey_7_0, key);
	prm_set(mkc, &umr.context, qpn, qp->number);
	prm_set(mkc, &umr.context, rw, 1);
	prm_set64(mkc, &umr.context, len, range.length);
	rig_post_umr(qp, &umr);
}

static void invalidate(struct rig_qp *qp, uint32_t key)
{
	struct umr umr = { key, PRM_UMR_CHECK_QPN, .mask = PRM_MKEY_MASK_FREE | PRM_MKEY_MASK_QPN };

	prm_set(mkc, &umr.context, free, 1);
	prm_set(mkc, &umr.context, qpn, ANY_QP);
	rig_post_umr(qp, &umr);
}

static void a_window_serves_one_qp_under_one_tag(void **state)
{
	struct region *near = rig_region(rig.a, 100, 0),
		      *far = rig_region(rig.b, 300, MMU_LOCAL_WRITE);
	struct pair pair = rig_pair(rig.b, USUAL), other = rig_pair(rig.b, USUAL);
	struct mmu_segment window = { 0, 100, make_window(), NULL };

	expect_refused(far, window, "unbound or invalidated");
	bind(pair.to, window.key + 1, part(far, 200, 100));
	expect_sent(pair.to);
	expect_refused(far, window, "but that key is now");
	window.key++;
	expect_refused(far, window, "is bound to QP");
	rig_post(pair.from, WORK(RDMA_WRITE, .local = { whole(near) }, .remote = window));
	expect_sent(pair.from);
	assert_memory_equal(far->bytes + 200, near->bytes, 100);

	invalidate(other.to, window.key);
	expect_send_error(other.to, MW_BIND_ERR);
	invalidate(pair.to, window.key);
	expect_sent(pair.to);
	expect_refused(far, window, "unbound or invalidated");

	bind(pair.to, window.key, whole(far));
	bind(pair.to, window.key, whole(far));
	expect_sent(pair.to);
	expect_send_error(pair.to, MW_BIND_ERR);
	expect_words(rig.b, "is still bound");
}

static void a_peer_may_invalidate_only_what_allows_it(void **state)
{
	struct region *far = rig_region(rig.b, 300, ALL_RIGHTS);
	struct mmu_segment window = { 0, 100, make_window(), NULL };
	struct pair pair = rig_pair(rig.b, USUAL);

	bind(pair.to, window.key, whole(far));
	expect_sent(pair.to);
	rig_receive(pair.to, whole(far));
	rig_receive(pair.to, whole(far));
	rig_post(pair.from, WORK(SEND_INVAL, .immediate = window.key));
	expect_sent(pair.from);
	assert_int_equal(prm_get(cqe, expect_received(pair.to, SEND_INV), imm_inval_pkey),
			 window.key);
	expect_refused(far, window, "unbound or invalidated");

	rig_post(pair.from, WORK(SEND_INVAL, .immediate = far->key));
	expect_send_error(pair.from, REMOTE_ACCESS_ERR);
	expect_sent(write_to(whole(far), rig_region(rig.a, 300, 0)).from);
}

static void query_shows_the_entries(void **state)
{
	struct region *far = rig_region(rig.b, 300, ALL_RIGHTS);
	struct mmu_segment entries[] = { part(far, 0, 1), part(far, 7, 2), part(far, 0, 3) };
	struct prm_query_mkey_in in = {};
	struct prm_query_mkey_out out = {};
	const struct prm_wqe_data *list = prm_bytes(query_mkey_out, &out, bsf0_klm0_pas_mtt0_1);

	prm_set(query_mkey_in, &in, mkey_index, list_key(entries, 3) >> 8);
	expect_ok(board_call(rig.b->board, QUERY_MKEY, 0, &in, &out));
	assert_int_equal(
		prm_get64(mkc, prm_child(query_mkey_out, &out, memory_key_mkey_entry), len), 6);
	assert_int_equal(prm_get64(wqe_data, &list[1], addr), far->address + 7);
	expect_ok(board_do(rig.b->board, DESTROY_MKEY, prm_get(query_mkey_in, &in, mkey_index)));
	expect_status(board_call(rig.b->board, QUERY_MKEY, 0, &in, &out), BAD_RES_ERR);
}

static void expect_umr_to_fail(enum prm_qp_service service, const struct umr *umr)
{
	struct rig_qp *qp = rig_qp(rig.b, OPTIONS(.service = service));

	rig_connect(qp, qp);
	rig_post_umr(qp, umr);
	expect_send_error(qp, MW_BIND_ERR);
}

static void a_umr_keeps_to_the_rules_of_its_list(void **state)
{
	struct region *far = rig_region(rig.b, 64 * KIB, ALL_RIGHTS);
	const struct umr good = { far->key, .octwords = 4, .list = rig_alloc(PAGE) };
	struct umr umr = good;

	expect_umr_to_fail(PRM_QP_ST_RC, &umr);
	expect_words(rig.b, "only a QP with fre");
	umr.offset = 12;
	expect_umr_to_fail(PRM_QP_ST_REG_UMR, &umr);
	expect_words(rig.b, "has room for 12 octwords");
	umr.offset = 1;
	expect_umr_to_fail(PRM_QP_ST_REG_UMR, &umr);
	expect_violation(rig.b->board, "multiples of 64 bytes");

	umr = good;
	umr.mask = PRM_MKEY_MASK_RELAXED_ORDERING_WRITE;
	expect_umr_to_fail(PRM_QP_ST_REG_UMR, &umr);
	expect_violation(rig.b->board, "does not offer");
	umr.mask = PRM_MKEY_MASK_LEN;
	prm_set64(mkc, &umr.context, len, MIB);
	expect_umr_to_fail(PRM_QP_ST_REG_UMR, &umr);
	expect_words(rig.b, "do not cover");

	umr = (struct umr){ far->key, .octwords = 4, .pointer = part(far, 0, 64) };
	expect_umr_to_fail(PRM_QP_ST_REG_UMR, &umr);
	expect_violation(rig.b->board, "not aligned to 2 KiB");

	/* None of them changed the key. */
	expect_sent(write_to(whole(far), rig_region(rig.a, far->length, 0)).from);
}

static void memory_that_has_gone_fails_its_own_side(void **state)
{
	struct region *gone = rig_region(rig.a, 100, ALL_RIGHTS);
	struct region *kept = rig_region(rig.a, 100, ALL_RIGHTS);
	struct pair pair = rig_pair(rig.a, USUAL);

	assert_int_equal(guard_install(), 0);
	assert_int_equal(mprotect(board_at(rig.a->board, gone->iova), PAGE, PROT_NONE), 0);
	rig_post(pair.from, WORK(RDMA_WRITE, .local = { whole(gone) }, .remote = whole(kept)));
	expect_send_error(pair.from, LOCAL_PROT_ERR);
	expect_words(rig.a, "was unmapped");
	assert_int_equal(state_of(pair.to), PRM_QP_STATE_RTS);

	pair = rig_pair(rig.a, USUAL);
	rig_post(pair.from, WORK(RDMA_READ, .local = { whole(kept) }, .remote = whole(gone)));
	expect_send_error(pair.from, REMOTE_ACCESS_ERR);
}

static void a_removed_mapping_is_not_used_from_the_cache(void **state)
{
	struct region *far = rig_region(rig.b, 100, ALL_RIGHTS);

	expect_sent(write_to(whole(far), rig_region(rig.a, 100, 0)).from);
	rig.b->board->unmapped_page = far->iova;
	model_dma_changed(rig.b->model);
	expect_refused(far, whole(far), "the IOMMU refuses to write");
}

static void a_key_may_lie_anywhere_in_a_umem(void **state)
{
	struct region *near = rig_region(rig.a, 5000, 0);
	uint64_t iova = board_alloc(rig.b->board, 2 * PAGE);
	struct {
		struct prm_create_umem_in in;
		be64 pages[2];
	} umem = {};
	struct prm_umem *layout = prm_child(create_umem_in, &umem.in, umem);
	struct prm_create_umem_out made = {};
	struct prm_create_mkey_in in = {};
	struct prm_create_mkey_out out = {};
	struct prm_mkc *context = prm_child(create_mkey_in, &in, memory_key_mkey_entry);

	prm_set(umem, layout, page_offset, 24);
	prm_set64(umem, layout, num_of_mtt, 2);
	for (int i = 0; i < 2; i++)
		store_be64(&umem.pages[i],
			   (iova + i * PAGE) | PRM_MTT_PERM_READ | PRM_MTT_PERM_WRITE);
	expect_ok(board_call(rig.b->board, CREATE_UMEM, 0, &umem, &made));

	prm_set(create_mkey_in, &in, mkey_umem_valid, 1);
	prm_set(create_mkey_in, &in, mkey_umem_id, prm_get(create_umem_out, &made, umem_id));
	prm_set64(create_mkey_in, &in, mkey_umem_offset, 1000);
	prm_set(mkc, context, access_mode_1_0, PRM_MKC_ACCESS_MODE_MTT);
	prm_set(mkc, context, rw, 1);
	prm_set(mkc, context, qpn, ANY_QP);
	prm_set(mkc, context, pd, rig.b->pd);
	prm_set64(mkc, context, len, 2 * PAGE - 1023);
	expect_status(board_call(rig.b->board, CREATE_MKEY, 0, &in, &out), BAD_PARAM_ERR);
	prm_set64(mkc, context, len, 5000);
	expect_ok(board_call(rig.b->board, CREATE_MKEY, 0, &in, &out));

	expect_sent(write_to((struct mmu_segment){ 0, 5000,
						   prm_get(create_mkey_out, &out, mkey_index) << 8,
						   NULL },
			     near)
			    .from);
	assert_memory_equal(board_at(rig.b->board, iova + 1024), near->bytes, 5000);
	expect_status(
		board_do(rig.b->board, DESTROY_UMEM, prm_get(create_umem_out, &made, umem_id)),
		RES_BUSY);
}

static void numbers_rotate_and_run_out_cleanly(void **state)
{
	static struct registry registry;
	uint32_t number, again;

	registry_init(&registry, 5, 14);
	assert_true(registry_add(&registry, &registry, &number));
	registry_remove(&registry, number);
	assert_true(registry_add(&registry, &registry, &again));
	assert_int_not_equal(number, again);
	while (registry_add(&registry, &registry, &number))
		assert_in_range(number, 5, (1 << 14) - 1);
	assert_int_equal(registry.count, (1 << 14) - 5);
	registry_remove(&registry, 777);
	assert_true(registry_add(&registry, &registry, &number));
	assert_int_equal(number, 777);
	table_release(&registry.table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_wrong_key_range_or_right_changes_no_byte),
		TEST(a_bad_local_key_sends_nothing_and_waits_its_turn),
		TEST(a_bad_receive_buffer_fails_both_ends),
		TEST(indirect_keys_nest_four_deep),
		TEST(a_bad_entry_refuses_the_whole_write),
		TEST(an_interleaved_key_strides),
		TEST(pages_may_lie_in_any_order),
		TEST(the_cards_own_keys_are_local_only),
		TEST(a_window_serves_one_qp_under_one_tag),
		TEST(a_peer_may_invalidate_only_what_allows_it),
		TEST(query_shows_the_entries),
		TEST(a_umr_keeps_to_the_rules_of_its_list),
		TEST(memory_that_has_gone_fails_its_own_side),
		TEST(a_removed_mapping_is_not_used_from_the_cache),
		TEST(a_key_may_lie_anywhere_in_a_umem),
		TEST(numbers_rotate_and_run_out_cleanly),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
