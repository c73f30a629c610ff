/* SPDX-License-Identifier: MIT */
/*
 * What only a kernel can show of the driver: DMA that follows pinned pages, limits, and the card's
 * owner dying, forking or being asked to leave. test_vfio_driver.py runs each case by name, as
 * root, and plays the other part in those that print a cue.
 */
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bareverbs.h"
#include "tests/support/check.h"

#define NOBODY 65534
#define SIZE (64 * KIB)
#define ON_DEMAND (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_ON_DEMAND)

/* A connection from the card to itself, and a buffer to write from. */
struct writer {
	struct rig *rig;
	struct pair pair;
	struct buffer source;
};

static struct writer writer_open(void)
{
	struct rig *rig = rig_open();

	return (struct writer){ rig, pair_make(rig, NULL), buffer_make(rig->pd, SIZE, ACCESS_ALL) };
}

static void writer_close(struct writer *writer)
{
	pair_free(&writer->pair);
	buffer_free(&writer->source);
	rig_close(writer->rig);
}

static struct ibv_mr *enrol(struct writer *writer, void *memory, size_t length, int access)
{
	return must_make(ibv_reg_mr(writer->rig->pd, memory, length, access));
}

static enum ibv_wc_status write_pattern(struct writer *writer, const struct ibv_mr *mr, void *to,
					uint64_t seed)
{
	pattern_fill(writer->source.data, SIZE, seed);
	return run_work(&writer->pair.a,
			(struct work){ .opcode = IBV_WR_RDMA_WRITE,
				       .local = buffer_sge(&writer->source, 0, SIZE),
				       .remote = (uintptr_t)to,
				       .rkey = mr->rkey });
}

static void write_and_check(struct writer *writer, const struct ibv_mr *mr, void *to, uint64_t seed)
{
	assert_int_equal(write_pattern(writer, mr, to, seed), IBV_WC_SUCCESS);
	pattern_check(to, SIZE, seed);
}

static void check_traffic(void)
{
	struct writer writer = writer_open();
	struct buffer target = buffer_make(writer.rig->pd, SIZE, ACCESS_ALL);

	write_and_check(&writer, target.mr, target.data, 1);
	buffer_free(&target);
	writer_close(&writer);
}

/* The same pages at two addresses, so that they can be watched after one mapping has gone. */
struct twins {
	uint8_t *target, *witness;
};

static struct twins twins_make(void)
{
	int file = memfd_create("twins", MFD_CLOEXEC);
	struct twins twins = { pages_make(SIZE), NULL };

	must(ftruncate(file, SIZE));
	assert_ptr_equal(
		mmap(twins.target, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0),
		twins.target);
	twins.witness = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, file, 0);
	assert_ptr_not_equal(twins.witness, MAP_FAILED);
	close(file);
	return twins;
}

static void map_fresh_pages(void *address)
{
	assert_ptr_equal(mmap(address, SIZE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 address);
}

static void unmap_by_libc(void *address)
{
	must(munmap(address, SIZE));
}

static void unmap_by_system_call(void *address)
{
	must((int)syscall(SYS_munmap, address, SIZE));
}

/* The control for the cases below: here a stale translation does show. */
static void a_pinned_region_keeps_its_old_pages(void **state)
{
	struct writer writer = writer_open();
	struct twins twins = twins_make();
	struct ibv_mr *mr = enrol(&writer, twins.target, SIZE, ACCESS_ALL);

	map_fresh_pages(twins.target);
	assert_int_equal(write_pattern(&writer, mr, twins.target, 1), IBV_WC_SUCCESS);
	pattern_check(twins.witness, SIZE, 1);
	bytes_check(twins.target, SIZE, 0);
	must(ibv_dereg_mr(mr));
	writer_close(&writer);
}

static void old_pages_are_untouched_after_munmap(void **state)
{
	static void (*const ways[])(void *) = { unmap_by_libc, unmap_by_system_call,
						map_fresh_pages };
	struct writer writer = writer_open();

	for (size_t round = 0; round < 10 * ARRAY_SIZE(ways); round++) {
		struct twins twins = twins_make();
		struct ibv_mr *mr = enrol(&writer, twins.target, SIZE, ON_DEMAND);

		write_and_check(&writer, mr, twins.target, 1);
		ways[round % ARRAY_SIZE(ways)](twins.target);
		map_fresh_pages(twins.target);
		write_and_check(&writer, mr, twins.target, 2);
		pattern_check(twins.witness, SIZE, 1);
		must(ibv_dereg_mr(mr));
		pages_free(twins.target, SIZE);
		munmap(twins.witness, SIZE);
	}
	writer_close(&writer);
}

static void a_write_to_unmapped_memory_fails_and_touches_nothing(void **state)
{
	struct writer writer = writer_open();
	struct twins twins = twins_make();
	struct ibv_mr *mr = enrol(&writer, twins.target, SIZE, ON_DEMAND);

	write_and_check(&writer, mr, twins.target, 1);
	unmap_by_system_call(twins.target);
	assert_int_not_equal(write_pattern(&writer, mr, twins.target, 2), IBV_WC_SUCCESS);
	pattern_check(twins.witness, SIZE, 1);
	must(ibv_dereg_mr(mr));
	writer_close(&writer);
}

static void pages_that_were_moved_or_dropped_are_replaced(void **state)
{
	struct writer writer = writer_open();
	uint8_t *target = pages_make(SIZE), *moved = pages_make(SIZE);
	struct ibv_mr *mr = enrol(&writer, target, SIZE, ON_DEMAND);

	write_and_check(&writer, mr, target, 1);
	assert_ptr_equal(mremap(target, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, moved), moved);
	map_fresh_pages(target);
	write_and_check(&writer, mr, target, 2);
	pattern_check(moved, SIZE, 1);

	must(madvise(target, SIZE, MADV_DONTNEED));
	write_and_check(&writer, mr, target, 3);
	must(ibv_dereg_mr(mr));
	writer_close(&writer);
}

static void become_ordinary_user(size_t memlock)
{
	must(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ memlock, memlock }));
	must(setgroups(0, NULL));
	must(setresgid(NOBODY, NOBODY, NOBODY));
	must(setresuid(NOBODY, NOBODY, NOBODY));

	/* As after an exec, so that /proc/self is ours again. */
	must(prctl(PR_SET_DUMPABLE, 1));
}

static size_t locked_kib(void)
{
	FILE *status = must_make(fopen("/proc/self/status", "re"));
	char line[256];

	while (fgets(line, sizeof(line), status) && strncmp(line, "VmLck:", 6) != 0)
		continue;
	fclose(status);
	return strtoul(line + 6, NULL, 10);
}

static void assert_reason_has(const char *words)
{
	if (!strstr(bareverbs_last_error(), words))
		fail_msg("\"%s\" does not say \"%s\"", bareverbs_last_error(), words);
}

/* Writes every @stride bytes of an on-demand region, which must take some evictions. */
static void sweep_on_demand(struct writer *writer, size_t length, size_t stride)
{
	uint8_t *memory = pages_make(length);
	struct ibv_mr *mr = enrol(writer, memory, length, ON_DEMAND);
	struct bareverbs_odp_counters counters;

	for (size_t at = 0; at < length; at += stride)
		write_and_check(writer, mr, memory + at, at);
	write_and_check(writer, mr, memory, 1);
	must(bareverbs_odp_query(writer->rig->context, &counters, sizeof(counters)));
	assert_true(counters.evictions > 0);
	assert_int_equal(counters.failed_faults, 0);
	must(ibv_dereg_mr(mr));
	pages_free(memory, length);
}

static void a_memlock_limit_too_low_to_open_is_named(void **state)
{
	struct ibv_device **devices = must_make(ibv_get_device_list(NULL));

	become_ordinary_user(64 * KIB);
	assert_refused(ibv_open_device(devices[0]), ENOMEM);
	assert_reason_has("RLIMIT_MEMLOCK");
	assert_int_equal(locked_kib(), 0);
	ibv_free_device_list(devices);
}

static void the_usual_memlock_limit_refuses_pinning_but_not_paging(void **state)
{
	uint8_t *large = pages_make(16 * MIB);
	struct writer writer;
	size_t before;

	become_ordinary_user(8 * MIB);
	writer = writer_open();
	before = locked_kib();
	assert_in_range(before, SIZE / KIB, 8 * MIB / KIB);
	assert_refused(ibv_reg_mr(writer.rig->pd, large, 16 * MIB, ACCESS_ALL), ENOMEM);
	assert_reason_has("RLIMIT_MEMLOCK");
	assert_int_equal(locked_kib(), before);

	sweep_on_demand(&writer, 16 * MIB, SIZE);
	writer_close(&writer);
	assert_int_equal(locked_kib(), 0);
}

/* The caller has set the kernel's limit to 64. */
static void the_mapping_limit_refuses_pinning_but_not_paging(void **state)
{
	struct ibv_mr *regions[64];
	uint8_t *memory = pages_make(ARRAY_SIZE(regions) * SIZE);
	struct writer writer;
	size_t count;

	become_ordinary_user(GIB);
	writer = writer_open();
	for (count = 0; count < ARRAY_SIZE(regions); count++) {
		regions[count] =
			ibv_reg_mr(writer.rig->pd, memory + count * SIZE, SIZE, ACCESS_ALL);
		if (!regions[count])
			break;
	}
	assert_in_range(count, 16, ARRAY_SIZE(regions) - 1);
	assert_reason_has("dma_entry_limit");
	while (count--) {
		write_and_check(&writer, regions[count], memory + count * SIZE, count);
		must(ibv_dereg_mr(regions[count]));
	}
	sweep_on_demand(&writer, 80 * (4 * MIB), 4 * MIB);
	writer_close(&writer);
}

static void in_child(struct writer *writer)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	bool busy = !ibv_open_device(devices[0]) && errno == EBUSY;

	memset(writer->source.data, 0xff, SIZE);
	exit(!busy);
}

static void a_child_takes_neither_the_card_nor_the_pages(void **state)
{
	struct writer writer = writer_open();
	uint8_t *pinned = pages_make(SIZE), *paged = pages_make(SIZE);
	struct ibv_mr *pinned_mr = enrol(&writer, pinned, SIZE, ACCESS_ALL);
	struct ibv_mr *paged_mr = enrol(&writer, paged, SIZE, ON_DEMAND);
	pid_t child, sleeper;
	int status;

	write_and_check(&writer, paged_mr, paged, 1);
	fflush(NULL);
	sleeper = fork();
	if (!sleeper)
		for (;;)
			pause();
	child = fork();
	if (!child)
		in_child(&writer);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);

	/* If these stores copied the pages, the card would be left with the sleeper's. */
	memset(pinned, 0, SIZE);
	memset(paged, 0, SIZE);
	write_and_check(&writer, pinned_mr, pinned, 2);
	write_and_check(&writer, paged_mr, paged, 3);
	must(ibv_dereg_mr(pinned_mr));
	must(ibv_dereg_mr(paged_mr));
	writer_close(&writer);

	check_traffic();
	kill(sleeper, SIGKILL);
	waitpid(sleeper, NULL, 0);
}

static void cue(const char *words)
{
	puts(words);
	fflush(stdout);
}

static void traffic_arrives_intact(void **state)
{
	check_traffic();
}

static void traffic_goes_on_until_killed(void **state)
{
	struct writer writer = writer_open();
	uint8_t *paged = pages_make(SIZE);
	struct ibv_mr *mr = enrol(&writer, paged, SIZE, ON_DEMAND);

	for (uint64_t round = 0; round < UINT64_MAX; round++) {
		write_and_check(&writer, mr, paged, round);
		must(madvise(paged, SIZE, MADV_DONTNEED));
		if (round == 10)
			cue("traffic flows");
	}
}

static void an_unbind_request_is_a_fatal_event(void **state)
{
	struct writer writer = writer_open();

	post_receive(&writer.pair.b, 7, buffer_sge(&writer.source, 0, SIZE));
	cue("the card is open");
	wait_async_event(writer.rig->context, IBV_EVENT_DEVICE_FATAL);
	expect_completion(writer.pair.b.recv_cq, 7, IBV_WC_WR_FLUSH_ERR);
	writer_close(&writer);

	/* The unbinding must finish because the card is closed, not because we have gone. */
	cue("the card is closed");
	pause();
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_pinned_region_keeps_its_old_pages),
		cmocka_unit_test(old_pages_are_untouched_after_munmap),
		cmocka_unit_test(a_write_to_unmapped_memory_fails_and_touches_nothing),
		cmocka_unit_test(pages_that_were_moved_or_dropped_are_replaced),
		cmocka_unit_test(a_memlock_limit_too_low_to_open_is_named),
		cmocka_unit_test(the_usual_memlock_limit_refuses_pinning_but_not_paging),
		cmocka_unit_test(the_mapping_limit_refuses_pinning_but_not_paging),
		cmocka_unit_test(a_child_takes_neither_the_card_nor_the_pages),
		cmocka_unit_test(traffic_arrives_intact),
		cmocka_unit_test(traffic_goes_on_until_killed),
		cmocka_unit_test(an_unbind_request_is_a_fatal_event),
	};

	if (argc != 2) {
		fprintf(stderr, "usage: %s CASE\n", argv[0]);
		return 2;
	}
	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
