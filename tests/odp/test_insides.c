/* SPDX-License-Identifier: MIT */
/* What a sound card never provokes through verbs: odd keys, odd requests, and a UMR that fails. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "odp/card.h"
#include "tests/support/check.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/log.h"
#include "util/rng.h"

#define PAGE ((size_t)getpagesize())
#define PAGES 16
#define RING_BLOCKS 16
#define START 0x10000

struct bench {
	struct hca *hca;
	struct odp *odp;
	struct odp_region *region;
	struct mkey_span span;
	uint32_t key;
	size_t blocks;
};

static atomic_bool deaf; /* doorbells go astray */
static struct prm_qpc last_qp; /* as it was created */

__typeof__(bus_write64) __real_bus_write64, __wrap_bus_write64;
__typeof__(hca_exec_ring) __real_hca_exec_ring, __wrap_hca_exec_ring;

void __wrap_bus_write64(struct bus *bus, size_t offset, uint32_t first, uint32_t second)
{
	if (!deaf)
		__real_bus_write64(bus, offset, first, second);
}

int __wrap_hca_exec_ring(struct hca *hca, enum prm_command opcode, void *in, size_t inlen,
			 const struct dma_buffer *ring, void *out, size_t outlen)
{
	if (opcode == PRM_CMD_OP_CREATE_QP)
		last_qp = *prm_child(create_qp_in, (struct prm_create_qp_in *)in, qpc);
	return __real_hca_exec_ring(hca, opcode, in, inlen, ring, out, outlen);
}

static void ignore_event(struct hca_listener *listener, const struct prm_eqe *eqe)
{
}

static void ignore_death(struct hca_listener *listener)
{
}

static int open_bench(void **state)
{
	static struct hca_listener listener = { ignore_event, ignore_death };
	static struct bus_card cards[BUS_MAX_CARDS];
	static struct bench bench;

	setenv("BAREVERBS_DEVICE", "model", true);
	deaf = false;
	bench = (struct bench){ .blocks = heap_blocks() };
	bench.span = (struct mkey_span){ .length = PAGES * PAGE, .access = IBV_ACCESS_LOCAL_WRITE };
	bench.span.memory = mmap(NULL, bench.span.length, PROT_READ | PROT_WRITE,
				 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_int_equal(bus_list(cards), 1);
	assert_int_equal(hca_open(&cards[0], 0, &listener, &bench.hca), 0);
	assert_int_equal(hca_alloc(bench.hca, PRM_CMD_OP_ALLOC_PD, &bench.span.pd), 0);
	assert_int_equal(odp_create(bench.hca, &bench.odp), 0);
	assert_int_equal(odp_region_create(bench.odp, &bench.span, &bench.region, &bench.key), 0);
	*state = &bench;
	return 0;
}

/* The region is left for odp_destroy(). */
static int close_bench(void **state)
{
	struct bench *bench = *state;

	odp_destroy(bench->odp);
	hca_close(bench->hca);
	assert_int_equal(heap_blocks(), bench->blocks);
	return munmap(bench->span.memory, bench->span.length);
}

/* A bit for each page of the region that was resident. None is afterwards. */
static unsigned int take_resident(struct bench *bench)
{
	struct bareverbs_odp_counters before, after;
	unsigned int pages = 0;

	for (size_t i = 0; i < PAGES; i++) {
		struct ibv_sge page = { i * PAGE, 1, bench->key };

		odp_read_counters(bench->odp, &before);
		assert_int_equal(odp_advise(bench->odp, bench->span.pd,
					    IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH,
					    &page, 1),
				 0);
		odp_read_counters(bench->odp, &after);
		pages |= (unsigned int)(after.pages == before.pages) << i;
	}
	assert_int_equal(odp_invalidate(bench->odp, bench->span.memory, bench->span.length), 0);
	return pages;
}

static struct prm_wqe_data segment(uint32_t key, uint64_t address, uint32_t length)
{
	struct prm_wqe_data data = { 0 };

	prm_set(wqe_data, &data, byte_count, length);
	prm_set(wqe_data, &data, lkey, key);
	prm_set64(wqe_data, &data, addr, address);
	return data;
}

/* A key from START that claims @length bytes, whatever its one entry holds. */
static uint32_t indirect_key(struct bench *bench, uint64_t length, struct prm_wqe_data entry)
{
	const struct prm_wqe_data entries[4] = { entry };
	struct prm_mkc mkc = { 0 };
	uint32_t key;

	prm_set(mkc, &mkc, access_mode_1_0, PRM_MKC_ACCESS_MODE_KLMS);
	prm_set(mkc, &mkc, lr, 1);
	prm_set(mkc, &mkc, pd, bench->span.pd);
	prm_set(mkc, &mkc, translations_octword_size, ARRAY_SIZE(entries));
	prm_set64(mkc, &mkc, start_addr, START);
	prm_set64(mkc, &mkc, len, length);
	assert_int_equal(mkey_create(bench->hca, &mkc, entries, ARRAY_SIZE(entries), false, &key),
			 0);
	return key;
}

static int walk_once(struct bench *bench, uint32_t key, uint64_t address, uint64_t length)
{
	struct walk walk = { .odp = bench->odp };
	int error = walk_key(&walk, key, address, length);

	walk_end(&walk);
	return error;
}

static void a_range_that_the_entries_do_not_cover_is_an_error(void **state)
{
	struct bench *bench = *state;
	const uint32_t key = indirect_key(bench, 2 * PAGE, segment(bench->key, 3 * PAGE, PAGE));

	assert_int_equal(walk_once(bench, key, START - 1, 2), -EFAULT);
	assert_int_equal(walk_once(bench, key, START + PAGE, 1), -EFAULT);
	assert_int_equal(walk_once(bench, key, START, UINT64_MAX), -EFAULT);
	assert_int_equal(take_resident(bench), 0);
	assert_int_equal(walk_once(bench, key, START, PAGE + 1), -EFAULT);
	assert_non_null(strstr(log_reason(), "end before"));

	assert_int_equal(walk_once(bench, key ^ 1, START, PAGE), 0);
	assert_int_equal(take_resident(bench), 1 << 3);
	assert_int_equal(mkey_destroy(bench->hca, key), 0);
	assert_true(walk_once(bench, key, START, PAGE) < 0);
}

static void the_walk_goes_as_deep_as_the_card_and_no_deeper(void **state)
{
	struct bench *bench = *state;
	uint32_t key = indirect_key(bench, PAGE, segment(bench->key, PAGE, PAGE));

	for (unsigned int depth = 1; depth < hca_cap(bench->hca, max_indirection); depth++)
		key = indirect_key(bench, PAGE, segment(key, START, PAGE));
	assert_int_equal(walk_once(bench, key, START, PAGE), 0);
	assert_int_equal(take_resident(bench), 1 << 1);

	key = indirect_key(bench, PAGE, segment(key, START, PAGE));
	assert_int_equal(walk_once(bench, key, START, PAGE), -EFAULT);
	assert_int_equal(take_resident(bench), 0);
}

static int fault_on(struct bench *bench, const void *ring, uint32_t type, uint32_t index,
		    uint32_t committed)
{
	struct odp_queue queue = { .number = 7,
				   .shared = type == PRM_WQE_PF_TYPE_RMP,
				   .send_ring = ring,
				   .recv_ring = ring,
				   .send_blocks = RING_BLOCKS,
				   .recv_entries = RING_BLOCKS,
				   .log_recv_stride = log2_up(PRM_SEND_WQE_BB) };
	struct prm_eqe_wqe_fault fault = { 0 };
	struct walk walk = { .odp = bench->odp };
	int error;

	prm_set(eqe_wqe_fault, &fault, wq_number, queue.number);
	prm_set(eqe_wqe_fault, &fault, type, type);
	prm_set(eqe_wqe_fault, &fault, wqe_index, index);
	prm_set(eqe_wqe_fault, &fault, bytes_committed, committed);
	assert_int_equal(wqe_walk(&walk, &fault), -EFAULT);
	assert_int_equal(odp_queue_add(bench->odp, &queue), 0);
	error = wqe_walk(&walk, &fault);
	odp_queue_remove(bench->odp, &queue);
	walk_end(&walk);
	return error;
}

static void committed_bytes_and_inline_data_are_passed_over(void **state)
{
	const uint32_t send = PRM_WQE_PF_TYPE_REQ_SEND_OR_WRITE, index = UINT16_MAX;
	struct prm_wqe_data ring[RING_BLOCKS * 4] = { 0 }, *last = &ring[(RING_BLOCKS - 1) * 4];
	struct bench *bench = *state;

	/* The last block holds the control segment, 20 bytes inline and one segment; one wraps. */
	prm_set(wqe_ctrl, (struct prm_wqe_ctrl *)&last[0], opcode, PRM_OPCODE_SEND);
	prm_set(wqe_ctrl, (struct prm_wqe_ctrl *)&last[0], ds, 5);
	prm_set(wqe_inline, (struct prm_wqe_inline *)&last[1], is_inline, 1);
	prm_set(wqe_inline, (struct prm_wqe_inline *)&last[1], byte_count, 20);
	last[3] = segment(bench->key, 0, 2 * PAGE);
	ring[0] = segment(bench->key, 4 * PAGE, 2 * PAGE);

	assert_int_equal(fault_on(bench, ring, send, index, 0), 0);
	assert_int_equal(take_resident(bench), 0x33);
	assert_int_equal(fault_on(bench, ring, send, index, 19 + PAGE), 0);
	assert_int_equal(take_resident(bench), 0x33);
	assert_int_equal(fault_on(bench, ring, send, index, 20 + 3 * PAGE), 0);
	assert_int_equal(take_resident(bench), 0x20);

	/* A length of 0 stands for 2 GiB. */
	last[3] = segment(bench->key, 0, 0);
	assert_int_equal(fault_on(bench, ring, send, index, 0), -EFAULT);
	assert_non_null(strstr(log_reason(), "2147483648 bytes"));
}

static void rings_of_noise_map_nothing(void **state)
{
	struct bench *bench = *state;
	struct rng rng = { 1 };
	uint64_t ring[RING_BLOCKS * PRM_SEND_WQE_BB / sizeof(uint64_t)];
	unsigned int refused = 0;

	for (unsigned int round = 0; round < 2000; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(ring); i++)
			ring[i] = rng_next(&rng);
		refused +=
			fault_on(bench, ring, round % 8, rng_next(&rng), rng_below(&rng, 100)) < 0;
	}
	assert_in_range(refused, 1000, 2000);
	assert_int_equal(take_resident(bench), 0);
}

static int open_bench_without_userfaultfd(void **state)
{
	setenv("BAREVERBS_ODP", "manual", true);
	return open_bench(state) || unsetenv("BAREVERBS_ODP");
}

static void a_page_that_faults_as_it_is_unmapped_does_not_stay(void **state)
{
	struct bench *bench = *state;
	struct odp_change change;

	odp_change_begin(&change, bench->span.memory, PAGE);
	assert_int_equal(walk_once(bench, bench->key, 0, 2 * PAGE), 0);
	odp_change_end(&change, false);
	assert_int_equal(take_resident(bench), 0);
}

static void the_umr_queue_asks_for_a_clock_that_the_card_has(void **state)
{
	struct hca *hca = ((struct bench *)*state)->hca;
	struct umr *umr;

	assert_int_equal(prm_get(qpc, &last_qp, ts_format), PRM_TIMESTAMP_FORMAT_FREE_RUNNING);
	prm_set(cmd_hca_cap, &hca->caps.general, roce, 0);
	prm_set(cmd_hca_cap, &hca->caps.general, sq_ts_format, PRM_TIMESTAMP_FORMAT_CAP_REAL_TIME);
	assert_int_equal(umr_create(hca, &umr), 0);
	assert_int_equal(prm_get(qpc, &last_qp, ts_format), PRM_TIMESTAMP_FORMAT_DEFAULT);
	umr_destroy(umr);
}

static void the_umr_queue_recovers_from_an_error(void **state)
{
	struct bench *bench = *state;
	struct umr_list list = { .entry_size = sizeof(be64), .count = 8 };

	for (unsigned int round = 0; round < 100; round++) {
		list.key = bench->key + (1000 << MKEY_TAG_BITS);
		assert_int_equal(umr_write(bench->odp->client.umr, &list), -EIO);
		assert_non_null(strstr(log_reason(), "syndrome"));
		list.key = bench->key;
		assert_int_equal(umr_write(bench->odp->client.umr, &list), 0);
	}
	assert_int_equal(walk_once(bench, bench->key, 0, 2 * PAGE), 0);
	assert_int_equal(take_resident(bench), 0x3);
}

/* The card would go on using the old translations, and the IOMMU would drop its writes. */
static void a_card_that_does_not_answer_an_invalidation_is_dead(void **state)
{
	struct bench *bench = *state;

	assert_int_equal(walk_once(bench, bench->key, 0, PAGE), 0);
	bench->hca->timeout = 50 * NS_PER_MS;
	deaf = true;
	assert_int_equal(odp_invalidate(bench->odp, bench->span.memory, PAGE), 0);
	assert_true(hca_dead(bench->hca));
}

static int open_bench_that_cannot_reset_a_queue(void **state)
{
	setenv("BAREVERBS_FAULT", "cmd-fail=2RST_QP", true);
	return open_bench(state) || unsetenv("BAREVERBS_FAULT");
}

static void a_card_whose_umr_queue_cannot_be_restarted_is_dead(void **state)
{
	struct bench *bench = *state;
	const struct umr_list list = { .key = bench->key + (1000 << MKEY_TAG_BITS),
				       .entry_size = sizeof(be64),
				       .count = 8 };

	assert_int_equal(umr_write(bench->odp->client.umr, &list), -EIO);
	assert_true(hca_dead(bench->hca));
	assert_non_null(strstr(log_reason(), "2RST_QP"));
}

static void no_capability_sends_a_doorbell_out_of_its_page(void **state)
{
	struct bench *bench = *state;
	const struct umr_list list = { .key = bench->key, .entry_size = sizeof(be64), .count = 8 };

	prm_set(cmd_hca_cap, &bench->hca->caps.general, log_bf_reg_size,
		prm_max(cmd_hca_cap, log_bf_reg_size));
	bench->hca->timeout = 5 * NS_PER_S;
	for (unsigned int round = 0; round < 2; round++)
		assert_int_equal(umr_write(bench->odp->client.umr, &list), 0);
}

static void the_umr_queue_outlasts_its_16_bit_counter(void **state)
{
	struct bench *bench = *state;
	const struct umr_list list = { .key = bench->key, .entry_size = sizeof(be64), .count = 8 };

	for (unsigned int round = 0; round < UINT16_MAX / 2; round++)
		assert_int_equal(umr_write(bench->odp->client.umr, &list), 0);
}

#define bench_test(test) cmocka_unit_test_setup_teardown(test, open_bench, close_bench)

int main(void)
{
	const struct CMUnitTest tests[] = {
		bench_test(a_range_that_the_entries_do_not_cover_is_an_error),
		bench_test(the_walk_goes_as_deep_as_the_card_and_no_deeper),
		bench_test(committed_bytes_and_inline_data_are_passed_over),
		bench_test(rings_of_noise_map_nothing),
		cmocka_unit_test_setup_teardown(a_page_that_faults_as_it_is_unmapped_does_not_stay,
						open_bench_without_userfaultfd, close_bench),
		bench_test(the_umr_queue_asks_for_a_clock_that_the_card_has),
		bench_test(the_umr_queue_recovers_from_an_error),
		bench_test(a_card_that_does_not_answer_an_invalidation_is_dead),
		cmocka_unit_test_setup_teardown(a_card_whose_umr_queue_cannot_be_restarted_is_dead,
						open_bench_that_cannot_reset_a_queue, close_bench),
		bench_test(no_capability_sends_a_doorbell_out_of_its_page),
		bench_test(the_umr_queue_outlasts_its_16_bit_counter),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
