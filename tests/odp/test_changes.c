/* SPDX-License-Identifier: MIT */
/*
 * Once a change to the address space has returned, the card has forgotten the old pages.
 *
 * A model in this process follows addresses, not pages, so right bytes alone would prove little.
 * Each test also requires that the next access faults, and that the DMA mappings have gone.
 */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <locale.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/odp/stage.h"

#define SIZE (4 * PAGE)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static void map_over(uint8_t *data)
{
	assert_ptr_equal(mmap(data, SIZE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0), data);
}

static void unmap(uint8_t *data)
{
	must(munmap(data, SIZE));
	map_over(data);
}

/* The direct system calls are how libc makes these changes for itself, unseen by any wrapper. */
static void unmap_directly(uint8_t *data)
{
	must(syscall(SYS_munmap, data, SIZE));
	map_over(data);
}

static void discard(uint8_t *data)
{
	must(madvise(data, SIZE, MADV_DONTNEED));
}

static void discard_directly(uint8_t *data)
{
	must(syscall(SYS_madvise, data, SIZE, MADV_DONTNEED));
}

static void discard_lazily(uint8_t *data)
{
	must(madvise(data, SIZE, MADV_FREE));
}

static void move_away(uint8_t *data)
{
	uint8_t *target = pages_make(SIZE);

	assert_ptr_equal(mremap(data, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, target), target);
	map_over(data);
	pages_free(target, SIZE);
}

static void move_away_directly(uint8_t *data)
{
	uint8_t *target = pages_make(SIZE);

	assert_int_equal(syscall(SYS_mremap, data, SIZE, SIZE,
				 MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, target),
			 (uintptr_t)target);
	pages_free(target, SIZE);
}

static void move_over(uint8_t *data)
{
	void *source = mmap(NULL, SIZE, READ_WRITE, ANONYMOUS, -1, 0);

	assert_ptr_equal(mremap(source, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, data), data);
}

static void every_change_is_seen_by_every_region(void **state)
{
	static void (*const changes[])(uint8_t *) = {
		map_over,	    unmap,     unmap_directly,	 discard, discard_lazily, move_away,
		move_away_directly, move_over, discard_directly,
	};
	struct stage *stage = *state;
	struct buffer odp = buffer_make(stage->rig->pd, SIZE, ACCESS_ODP);
	struct ibv_mr *everything = implicit_make(stage->rig->pd);

	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		uint64_t left;

		write_and_check(stage, odp.mr->rkey, odp.data, SIZE, 1);
		write_and_check(stage, everything->rkey, odp.data, SIZE, 2);
		stage_mark(stage);
		left = vfio_mappings_left();

		changes[i](odp.data);
		assert_int_equal(counters_now(stage).resident_runs, 0);
		assert_int_equal(since_mark(stage, invalidations), stage->mark.resident_runs);
		if (left)
			assert_int_equal(vfio_mappings_left(), left + stage->mark.resident_runs);

		pattern_fill(odp.data, SIZE, 3);
		read_and_check(stage, odp.mr->rkey, odp.data, SIZE);
		read_and_check(stage, everything->rkey, odp.data, SIZE);
		assert_in_range(since_mark(stage, faults), 2, UINT32_MAX);
	}
	must(ibv_dereg_mr(everything));
	buffer_free(&odp);
}

/* Nothing comes between the change and the work: asking for a counter would wait for the monitor.
 */
static void work_posted_straight_after_a_change_faults(void **state)
{
	struct stage *stage = *state;
	struct buffer odp = buffer_make(stage->rig->pd, SIZE, ACCESS_ODP);
	const size_t rounds = 20 + scaled(1000);

	for (size_t round = 0; round < rounds; round++) {
		map_over(odp.data);
		must(run_work(&stage->pair.a,
			      work_between(IBV_WR_RDMA_WRITE, &odp, &stage->scratch, 0, 64)));
		bytes_check(stage->scratch.data, 64, 0);
		memset(odp.data, 1, 64);
	}
	assert_int_equal(since_mark(stage, pages), rounds);
	buffer_free(&odp);
}

static void a_shrinking_break_is_seen(void **state)
{
	struct stage *stage = *state;
	struct ibv_mr *everything = implicit_make(stage->rig->pd);
	uint8_t *data = (uint8_t *)align_up((uintptr_t)sbrk(0), PAGE);

	for (uint64_t round = 0; round < 2; round++) {
		must(brk(data + SIZE));
		write_and_check(stage, everything->rkey, data, SIZE, round);
		must(brk(data));
		assert_int_equal(counters_now(stage).resident_runs, 0);
	}
	assert_int_equal(rdma(stage, IBV_WR_RDMA_WRITE, everything->rkey, (uintptr_t)data, 8),
			 IBV_WC_REM_ACCESS_ERR);
	must(ibv_dereg_mr(everything));
}

static void a_change_leaves_other_pages_of_the_mapping_pinned(void **state)
{
	const size_t runs = 48;
	struct stage *stage = *state;
	struct buffer odp = buffer_make(stage->rig->pd, 2 * runs * PAGE, ACCESS_ODP);

	for (size_t i = 0; i < runs; i++)
		write_and_check(stage, odp.mr->rkey, odp.data + 2 * i * PAGE, PAGE, i);
	stage_mark(stage);
	map_over(odp.data);
	assert_int_equal(since_mark(stage, invalidations), 2);
	for (size_t i = 2; i < runs; i++)
		write_and_check(stage, odp.mr->rkey, odp.data + 2 * i * PAGE, PAGE, runs + i);
	assert_int_equal(since_mark(stage, pages), 0);
	buffer_free(&odp);
}

/* mremap() takes only a range that is one mapping to the kernel. */
static void a_mapping_that_was_partly_touched_can_still_grow(void **state)
{
	struct stage *stage = *state;
	struct ibv_mr *everything = implicit_make(stage->rig->pd);
	uint8_t *data = mmap(NULL, SIZE, READ_WRITE, ANONYMOUS, -1, 0);

	write_and_check(stage, everything->rkey, data + PAGE, PAGE, 1);
	data = mremap(data, SIZE, 64 * MIB, MREMAP_MAYMOVE);
	assert_ptr_not_equal(data, MAP_FAILED);
	pattern_check(data + PAGE, PAGE, 1);
	write_and_check(stage, everything->rkey, data + PAGE, 2 * SIZE, 2);
	must(syscall(SYS_munmap, data, 64 * MIB));
	assert_int_equal(counters_now(stage).resident_runs, 0);
	must(ibv_dereg_mr(everything));
}

static void a_punched_hole_is_invalidated_by_hand(void **state)
{
	struct stage *stage = *state;
	int file = memfd_create("odp", MFD_CLOEXEC);
	struct ibv_mr *mr;
	uint8_t *data;

	must(ftruncate(file, SIZE));
	data = mmap(NULL, SIZE, READ_WRITE, MAP_SHARED, file, 0);
	mr = must_make(ibv_reg_mr(stage->rig->pd, data, SIZE, ACCESS_ODP));
	write_and_check(stage, mr->rkey, data, SIZE, 1);
	must(madvise(data, SIZE, MADV_REMOVE));
	assert_int_equal(counters_now(stage).resident_runs, 0);

	write_and_check(stage, mr->rkey, data, SIZE, 2);
	must(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, SIZE));
	must(bareverbs_odp_invalidate(stage->rig->context, data + PAGE, 0));
	assert_int_equal(counters_now(stage).resident_bytes, SIZE);
	assert_int_equal(bareverbs_odp_invalidate(stage->rig->context, data, SIZE_MAX), EINVAL);
	must(bareverbs_odp_invalidate(stage->rig->context, data, SIZE));
	assert_int_equal(counters_now(stage).resident_runs, 0);
	read_and_check(stage, mr->rkey, data, SIZE);
	bytes_check(data, SIZE, 0);

	must(ibv_dereg_mr(mr));
	must(munmap(data, SIZE));
	must(close(file));
}

static int own_userfaultfd(uint64_t *features)
{
	struct uffdio_api api = { .api = UFFD_API };
	int uffd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	must(ioctl(uffd, UFFDIO_API, &api));
	*features = api.features;
	return uffd;
}

static void a_disk_file_is_served_or_refused_in_words(void **state)
{
	const uint64_t watches_any_memory = 1 << 15;
	struct stage *stage = *state;
	int file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	uint8_t *data = mmap(NULL, SIZE, READ_WRITE, MAP_PRIVATE, file, 0);
	struct ibv_mr *mr;
	uint64_t features;

	must(close(own_userfaultfd(&features)));
	must(close(file));
	mr = ibv_reg_mr(stage->rig->pd, data, SIZE, ACCESS_ODP);
	if (mr) {
		read_and_check(stage, mr->rkey, data, SIZE);
		write_and_check(stage, mr->rkey, data, SIZE, 1);
		map_over(data);
		assert_int_equal(counters_now(stage).resident_runs, 0);
		must(ibv_dereg_mr(mr));
	} else {
		assert_int_equal(errno, EOPNOTSUPP);
		assert_false(features & watches_any_memory);
		assert_non_null(strstr(bareverbs_last_error(), "that kind of mapping"));
	}
	must(munmap(data, SIZE));
}

static void memory_that_another_library_watches_is_refused(void **state)
{
	struct stage *stage = *state;
	struct buffer odp = buffer_make(stage->rig->pd, SIZE, ACCESS_ODP);
	struct uffdio_register theirs = { { (uintptr_t)odp.data, SIZE },
					  UFFDIO_REGISTER_MODE_WP,
					  0 };
	uint64_t features;
	int uffd = own_userfaultfd(&features);
	size_t allocated;

	must(ioctl(uffd, UFFDIO_REGISTER, &theirs));

	/* The refusal is worded under the pager's lock, where a translation would call malloc. */
	must_make(setlocale(LC_MESSAGES, "C.UTF-8"));
	allocated = mallinfo2().uordblks;
	assert_int_equal(advise(odp.mr, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH,
				(uintptr_t)odp.data, SIZE),
			 EOPNOTSUPP);
	assert_int_equal(mallinfo2().uordblks, allocated);
	setlocale(LC_MESSAGES, "C");
	assert_non_null(strstr(bareverbs_last_error(), "another userfaultfd"));
	assert_int_equal(rdma(stage, IBV_WR_RDMA_WRITE, odp.mr->rkey, (uintptr_t)odp.data, 8),
			 IBV_WC_REM_ACCESS_ERR);
	must(close(uffd));
	write_and_check(stage, odp.mr->rkey, odp.data, SIZE, 1);
	buffer_free(&odp);
}

static void a_forked_child_disturbs_nothing(void **state)
{
	struct stage *stage = *state;
	struct buffer odp = buffer_make(stage->rig->pd, SIZE, ACCESS_ODP);
	int status = -1;
	pid_t child;

	write_and_check(stage, odp.mr->rkey, odp.data, SIZE, 1);
	stage_mark(stage);
	child = fork();
	if (!child) {
		memset(odp.data, 0, SIZE);
		_exit(munmap(odp.data, SIZE) || ibv_dereg_mr(odp.mr) ||
		      ibv_reg_mr(stage->rig->pd, stage, 1, ACCESS_ODP));
	}

	/* A store now would take a copy of the page, if the child shared the pinned one. */
	pattern_fill(odp.data, SIZE, 2);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	read_and_check(stage, odp.mr->rkey, odp.data, SIZE);
	assert_int_equal(since_mark(stage, pages), 0);
	map_over(odp.data);
	assert_int_equal(counters_now(stage).resident_runs, 0);
	buffer_free(&odp);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		staged_test(work_posted_straight_after_a_change_faults),
		staged_test(a_shrinking_break_is_seen),
		staged_test(a_change_leaves_other_pages_of_the_mapping_pinned),
		staged_test(a_mapping_that_was_partly_touched_can_still_grow),
		staged_test(a_punched_hole_is_invalidated_by_hand),
		staged_test(a_disk_file_is_served_or_refused_in_words),
		staged_test(memory_that_another_library_watches_is_refused),
		staged_test(a_forked_child_disturbs_nothing),

		/* Last, since a direct madvise() is followed by a second invalidation. */
		staged_test(every_change_is_seen_by_every_region),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
