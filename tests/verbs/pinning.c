/* SPDX-License-Identifier: MIT */
/* A card keeps the pages that were registered, whatever the program does with their addresses. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/verbs/pinning.h"

/* glibc's own allocator, even under a sanitizer. */
void *__libc_malloc(size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);
int __libc_mallopt(int parameter, int value);

/* A system call that passes libc by. The model cannot find it unless @number is a constant. */
static always_inline long inline_call(long number, void *address, size_t size, long third)
{
#ifdef __x86_64__
	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(address), "S"(size), "d"(third)
			 : "rcx", "r11", "memory");
	return number;
#else
	register long x0 __asm__("x0") = (long)address, x1 __asm__("x1") = (long)size;
	register long x2 __asm__("x2") = third, x8 __asm__("x8") = number;

	__asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x8) : "memory");
	return x0;
#endif
}

/* The number is loaded here, so that it is a constant with any compiler and at any level. */
static never_inline long inline_munmap(void *address, size_t size)
{
#ifdef __x86_64__
	long result;

	__asm__ volatile("mov %1, %%eax; mov %2, %%rdi; syscall"
			 : "=&a"(result)
			 : "i"(SYS_munmap), "d"(address), "S"(size)
			 : "rdi", "rcx", "r11", "memory");
	return result;
#else
	register long x0 __asm__("x0") = (long)address, x1 __asm__("x1") = (long)size;

	__asm__ volatile("mov x8, %1; svc 0"
			 : "+r"(x0)
			 : "i"(SYS_munmap), "r"(x1)
			 : "x8", "memory");
	return x0;
#endif
}

static never_inline void unseen_call(long number, void *address, size_t size, long third)
{
	const volatile long hidden = number;

	must((int)inline_call(hidden, address, size, third));
}

/* Ways to put other memory in the place of @size bytes at @place. */

static void by_mmap(uint8_t *place, size_t size)
{
	map(place, size, PRIVATE, -1);
}

static void by_munmap(uint8_t *place, size_t size)
{
	must(munmap(place, size));
	map(place, size, PRIVATE, -1);
}

static void by_syscall(uint8_t *place, size_t size)
{
	must((int)syscall(SYS_munmap, place, size));
	assert_true(syscall(SYS_mmap, place, size, RW, PRIVATE | MAP_FIXED, -1, 0) == (long)place);
}

static void by_an_instruction(uint8_t *place, size_t size)
{
	must((int)inline_munmap(place, size));
	map(place, size, PRIVATE, -1);
}

static void by_mremap_onto(uint8_t *place, size_t size)
{
	void *other = map(NULL, size, PRIVATE, -1);

	assert_ptr_equal(mremap(other, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, place), place);
}

static void by_shmat(uint8_t *place, size_t size)
{
	const int segment = shmget(IPC_PRIVATE, size, 0600);
	void *attached = shmat(segment, place, SHM_REMAP);

	must(shmctl(segment, IPC_RMID, NULL));
	assert_ptr_equal(attached, place);
}

static void by_madvise(uint8_t *place, size_t size)
{
	must(madvise(place, size, MADV_DONTNEED));
	bytes_check(place, size, 0);
}

static void without_rights(uint8_t *place, size_t size)
{
	must(mprotect(place, size, PROT_NONE));
	by_munmap(place, size);
}

static void replaced_memory_is_left_alone(void **state)
{
	static void (*const ways[])(uint8_t *, size_t) = {
		by_mmap,	by_munmap, by_syscall, by_an_instruction,
		by_mremap_onto, by_shmat,  by_madvise, without_rights,
	};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(ways); i++) {
		const size_t offset = i % 2 * LARGEST_PAGE, size = i % 2 ? LARGEST_PAGE : SIZE;
		struct stage t = stage_private(state);

		ways[i / 2](t.region.data + offset, size);
		expect_parted(&t, t.region.data + offset, size);
		pattern_check(t.region.data, offset, NEW_SEED);
		stage_free(&t);
		pages_free(t.region.data, SIZE);
	}
}

static void a_write_across_a_hole_succeeds(void **state)
{
	struct stage t = stage_private(state);
	const size_t page = (size_t)getpagesize();

	must(munmap(t.region.data + page, page));
	card_writes(&t, NEW_SEED);
	assert_memory_equal(t.region.data, t.s.local.data, page);
	assert_memory_equal(t.region.data + 2 * page, t.s.local.data + 2 * page, SIZE - 2 * page);
	card_reads(&t, NEW_SEED);
	stage_free(&t);
	pages_free(t.region.data, SIZE);
}

static void two_keys_keep_the_same_pages_and_a_new_key_gets_the_new(void **state)
{
	struct stage first = stage_private(state), second = stage_make(state),
		     third = stage_make(state);

	enrol(&second, first.region.data);
	by_munmap(first.region.data, SIZE);
	enrol(&third, first.region.data);
	card_writes(&first, NEW_SEED);
	card_reads(&second, NEW_SEED);
	card_reads(&third, OLD_SEED);
	stage_free(&first);
	card_reads(&second, NEW_SEED);
	expect_together(&third, third.region.data);
	stage_free(&second);
	stage_free(&third);
	pages_free(third.region.data, SIZE);
}

static void a_call_that_fails_or_keeps_the_pages_changes_nothing(void **state)
{
	struct stage t = stage_private(state);
	uint8_t *data = t.region.data;

	assert_int_equal(munmap(data + 1, SIZE), -1);
	assert_true(mmap(data, SIZE, RW, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED);
	assert_int_equal(errno, EBADF);
	assert_true(mremap(data, SIZE, 2 * SIZE, 0) == MAP_FAILED);
	assert_int_equal(madvise(data, SIZE, MADV_REMOVE), -1);
	must(madvise(data, SIZE, MADV_FREE));
	madvise(data, SIZE, MADV_PAGEOUT);
	card_reads(&t, OLD_SEED);
	expect_together(&t, data);
	stage_free(&t);
	pages_free(data, SIZE);
}

static void the_card_follows_pages_that_move(void **state)
{
	for (int shared = 0; shared < 2; shared++) {
		struct stage t = shared ? stage_in_file(state, MAP_SHARED) : stage_private(state);
		uint8_t *there = pages_make(SIZE);

		assert_ptr_equal(
			mremap(t.region.data, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, there),
			there);
		memset(map(t.region.data, SIZE, PRIVATE, -1), FRESH, SIZE);
		expect_together(&t, there);
		bytes_check(t.region.data, SIZE, FRESH);

		assert_ptr_equal(mremap(there, SIZE, SIZE / 2, 0), there);
		expect_parted(&t, map(there + SIZE / 2, SIZE / 2, PRIVATE, -1), SIZE / 2);
		pattern_check(there, SIZE / 2, NEW_SEED);
		stage_free(&t);
		pages_free(t.region.data, SIZE);
		pages_free(there, SIZE);
	}
}

static void rights_bind_the_program_and_not_the_card(void **state)
{
	for (int shared = 0; shared < 2; shared++) {
		struct stage t = shared ? stage_in_file(state, MAP_SHARED) : stage_private(state);
		struct work add =
			work_between(IBV_WR_ATOMIC_FETCH_AND_ADD, &t.s.local, &t.region, 0, 8);
		const volatile uint64_t *word = (const void *)t.region.data;
		uint64_t before;

		must(mprotect(t.region.data, SIZE, PROT_NONE));
		card_reads(&t, OLD_SEED);
		card_writes(&t, NEW_SEED);
		must(mprotect(t.region.data, SIZE, PROT_READ));
		pattern_check(t.region.data, SIZE, NEW_SEED);

		before = *word;
		add.compare_add = 5;
		must(run_work(&t.s.a, add));
		assert_int_equal(*word, before + 5);
		must(mprotect(t.region.data, SIZE, RW));
		expect_together(&t, t.region.data);
		stage_free(&t);
		pages_free(t.region.data, SIZE);
	}
}

static void other_views_of_shared_memory_still_see_the_card(void **state)
{
	struct stage t = stage_in_file(state, MAP_SHARED);
	void *view = map(NULL, SIZE, MAP_SHARED, t.file);

	must(madvise(t.region.data, SIZE, MADV_DONTNEED));
	expect_together(&t, t.region.data);
	by_munmap(t.region.data, SIZE);
	expect_together(&t, view);
	bytes_check(t.region.data, SIZE, 0);
	stage_free(&t);
	must(munmap(view, SIZE));
	pages_free(t.region.data, SIZE);
}

static void a_detached_segment_stays_with_the_card(void **state)
{
	const int segment = shmget(IPC_PRIVATE, SIZE, 0600);
	void *place = shmat(segment, pages_make(SIZE), SHM_REMAP), *view = shmat(segment, NULL, 0);
	struct stage t = stage_make(state);

	must(shmctl(segment, IPC_RMID, NULL));
	enrol(&t, place);
	must(shmdt(place));
	expect_together(&t, view);
	must(shmdt(view));
	expect_parted(&t, map(place, SIZE, PRIVATE, -1), SIZE);
	stage_free(&t);
	pages_free(place, SIZE);
}

static void pages_that_a_file_drops_stay_with_the_card(void **state)
{
	enum { TRUNCATE, BY_PATH, PRIVATELY, PUNCH, REMOVE, WAYS };

	for (int way = 0; way < WAYS; way++) {
		struct stage t = stage_in_file(state, way == PRIVATELY ? MAP_PRIVATE : MAP_SHARED);
		uint8_t *view = map(NULL, SIZE, MAP_SHARED, t.file);
		char path[32];

		snprintf(path, sizeof(path), "/proc/self/fd/%d", t.file);
		if (way == PUNCH)
			must(fallocate(t.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, SIZE / 2,
				       SIZE / 2));
		else if (way == REMOVE)
			must(madvise(view + SIZE / 2, SIZE / 2, MADV_REMOVE));
		else
			must(way == BY_PATH ? truncate(path, SIZE / 2)
					    : ftruncate(t.file, SIZE / 2));
		card_reads(&t, OLD_SEED);
		must(ftruncate(t.file, SIZE));
		expect_parted(&t, t.region.data + SIZE / 2, SIZE / 2);
		pattern_check(t.region.data, SIZE / 2, NEW_SEED);
		stage_free(&t);
		must(munmap(view, SIZE));
		pages_free(t.region.data, SIZE);
	}
}

static void memory_that_malloc_unmaps_stays_with_the_card(void **state)
{
	const size_t large = 64 * MIB; /* above any threshold of glibc's for a mapping of its own */
	struct stage t = stage_make(state);
	uint8_t *block = __libc_malloc(large), *grown;
	void *barrier;

	/* With the next page taken, growing must move it. */
	enrol(&t, block + MIB);
	barrier = mmap((void *)align_up((uintptr_t)block + large, (size_t)getpagesize()), 1, RW,
		       PRIVATE, -1, 0);
	grown = __libc_realloc(block, 2 * large);
	assert_ptr_not_equal(grown, block);
	expect_together(&t, grown + MIB);

	__libc_free(grown);
	block = (uint8_t *)align_down((uintptr_t)grown + MIB, (size_t)getpagesize());
	assert_ptr_equal(mmap(block, 2 * SIZE, RW, PRIVATE, -1, 0), block);
	expect_parted(&t, block, 2 * SIZE);
	must(munmap(block, 2 * SIZE));
	must(munmap(barrier, 1));
	stage_free(&t);
}

/* A registration cache goes on using the key, and is right to. */
static void a_free_that_unmaps_nothing_changes_nothing(void **state)
{
	struct stage t = stage_make(state);
	uint8_t *block, *again;

	assert_true(__libc_mallopt(M_MMAP_THRESHOLD, 16 * MIB) &&
		    __libc_mallopt(M_TRIM_THRESHOLD, 16 * MIB));
	block = __libc_malloc(2 * SIZE + 4 * LARGEST_PAGE);
	enrol(&t, block + 2 * LARGEST_PAGE);
	__libc_free(block);
	again = __libc_malloc(2 * SIZE + 4 * LARGEST_PAGE);
	assert_ptr_equal(again, block);
	expect_together(&t, t.region.data);
	__libc_free(again);
	stage_free(&t);
}

static void memory_above_the_break_stays_with_the_card(void **state)
{
	struct stage t = stage_make(state);
	const intptr_t size = SIZE + LARGEST_PAGE;
	uint8_t *start = sbrk(size);

	enrol(&t, (void *)align_up((uintptr_t)start, LARGEST_PAGE));
	assert_ptr_equal(sbrk(-size), start + size);
	assert_ptr_equal(sbrk(size), start);
	expect_parted(&t, t.region.data, SIZE);
	stage_free(&t);
}

static void *lend_the_stack(void *stage)
{
	uint8_t *frame = __builtin_frame_address(0);

	enrol(stage, (void *)align_down((uintptr_t)frame - MIB, LARGEST_PAGE));
	return NULL;
}

/* glibc discards most of a stack as its thread ends, and then gives it to the next. */
static void the_stack_of_an_ended_thread_stays_with_the_card(void **state)
{
	struct stage t = stage_make(state);
	pthread_attr_t attr;
	pthread_t thread;

	must(pthread_attr_init(&attr) ?: pthread_attr_setstacksize(&attr, 4 * MIB));
	must(pthread_create(&thread, &attr, lend_the_stack, &t) ?: pthread_join(thread, NULL));
	expect_parted(&t, t.region.data, SIZE);
	must(pthread_attr_destroy(&attr));
	stage_free(&t);
}

static void note_signal(int number)
{
	support_fail("the card raised signal %d", number);
}

/* The old bytes are lost to the model, but a card would not fail, nor raise a signal. */
static void what_goes_unseen_does_no_harm(void **state)
{
	enum { UNMAP, UNMAP_AND_MAP, PROTECT, TRUNCATE_ELSEWHERE, WAYS };
	const struct sigaction ours = { .sa_handler = note_signal };
	struct sigaction segv, bus, seen;
	sigset_t all, before, after;

	sigfillset(&all);
	must(sigaction(SIGSEGV, &ours, &segv) ?: sigaction(SIGBUS, &ours, &bus));
	for (int i = 0; i < 2 * WAYS; i++) {
		const int way = i / 2;
		struct stage t = way == TRUNCATE_ELSEWHERE ? stage_in_file(state, MAP_SHARED)
							   : stage_private(state);
		uint8_t *data = t.region.data;

		must(pthread_sigmask(SIG_BLOCK, i % 2 ? &all : NULL, &before));
		if (way != TRUNCATE_ELSEWHERE)
			unseen_call(way == PROTECT ? SYS_mprotect : SYS_munmap, data, SIZE,
				    PROT_READ);
		else if (!fork())
			_exit(ftruncate(t.file, 0));
		else
			assert_true(wait(NULL) > 0);
		if (way == UNMAP_AND_MAP)
			assert_ptr_equal(mmap(data, SIZE, RW, PRIVATE, -1, 0), data);

		card_writes(&t, NEW_SEED);
		card_reads(&t, NEW_SEED);
		if (way == PROTECT)
			pattern_check(data, SIZE, NEW_SEED);
		if (way == UNMAP_AND_MAP)
			bytes_check(data, SIZE, 0);
		must(pthread_sigmask(SIG_SETMASK, &before, &after));
		assert_int_equal(sigismember(&after, SIGSEGV), i % 2);
		stage_free(&t);
	}
	must(sigaction(SIGSEGV, &segv, &seen) ?: sigaction(SIGBUS, &bus, NULL));
	assert_ptr_equal(seen.sa_handler, note_signal);
}

static volatile sig_atomic_t repairs;

static void repair(int number, siginfo_t *info, void *context)
{
	repairs++;
	mprotect((void *)align_down((uintptr_t)info->si_addr, LARGEST_PAGE), LARGEST_PAGE, RW);
}

/* As a garbage collector's write barrier does. */
static void the_programs_own_faults_reach_its_handler(void **state)
{
	const struct sigaction ours = { .sa_sigaction = repair, .sa_flags = SA_SIGINFO };
	struct stage t = stage_private(state);
	struct sigaction before;

	must(sigaction(SIGSEGV, &ours, &before));
	must(mprotect(t.region.data, SIZE, PROT_READ));
	card_writes(&t, NEW_SEED);
	assert_int_equal(repairs, 0);
	pattern_fill(t.region.data, SIZE, OLD_SEED);
	assert_int_equal(repairs, SIZE / LARGEST_PAGE);
	card_reads(&t, OLD_SEED);
	must(sigaction(SIGSEGV, &before, NULL));
	stage_free(&t);
	pages_free(t.region.data, SIZE);
}

static size_t count_mappings(void)
{
	FILE *file = must_make(fopen("/proc/self/maps", "re"));
	size_t count = 0;

	for (int next; (next = getc(file)) != EOF;)
		count += next == '\n';
	fclose(file);
	return count;
}

static void many_regions_in_one_buffer_take_few_mappings(void **state)
{
	const size_t count = scaled(512) + 16, stride = 2 * LARGEST_PAGE;
	struct stage t = stage_make(state);
	struct buffer *regions = must_make(calloc(count, sizeof(*regions)));
	uint8_t *memory = pages_make(count * stride);
	size_t before;

	for (size_t i = 0; i < count; i++) {
		regions[i].data = memory + i * stride;
		pattern_fill(regions[i].data, PAGE, i);
		regions[i].mr =
			must_make(ibv_reg_mr(t.s.b.options.pd, regions[i].data, PAGE, ACCESS_ALL));
	}
	before = count_mappings();
	pages_free(memory, count * stride);
	assert_true(count_mappings() < before + count / 8 + 8);
	for (size_t i = 0; i < count; i++) {
		must(run_work(&t.s.a,
			      work_between(IBV_WR_RDMA_READ, &t.s.local, &regions[i], 0, PAGE)));
		pattern_check(t.s.local.data, PAGE, i);
		must(ibv_dereg_mr(regions[i].mr));
	}
	free(regions);
	scene_free(&t.s);
}

static void *replace_memory_in_flight(void *state)
{
	for (size_t round = 0; round < scaled(32); round++) {
		struct stage t =
			round % 2 ? stage_in_file(state, MAP_SHARED) : stage_private(state);

		pattern_fill(t.s.local.data, SIZE, NEW_SEED);
		post_work(&t.s.a, work_between(IBV_WR_RDMA_WRITE, &t.s.local, &t.region, 0, SIZE));
		by_mmap(t.s.local.data, SIZE);
		by_mmap(t.region.data, SIZE);
		must(wait_completion(t.s.a.send_cq).status);
		bytes_check(t.region.data, SIZE, 0);
		buffer_free(&t.s.local);
		t.s.local = buffer_make(t.s.a.options.pd, SIZE, ACCESS_ALL);
		card_reads(&t, NEW_SEED);
		stage_free(&t);
		pages_free(t.region.data, SIZE);
	}
	return NULL;
}

static void threads_may_replace_both_ends_of_a_write_in_flight(void **state)
{
	pthread_t threads[3];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		must(pthread_create(&threads[i], NULL, replace_memory_in_flight, state));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		must(pthread_join(threads[i], NULL));
}

static size_t mapped_pages(void)
{
	FILE *file = must_make(fopen("/proc/self/statm", "re"));
	char text[32] = "";

	assert_non_null(fgets(text, sizeof(text), file));
	fclose(file);
	return strtoul(text, NULL, 10);
}

static void deregistering_frees_the_old_pages(void **state)
{
	const size_t size = 4 * MIB;
	const struct rig *rig = *state;
	const size_t before = mapped_pages();

	for (int i = 0; i < 16; i++) {
		void *memory = map(pages_make(size), size,
				   MAP_ANONYMOUS | (i % 2 ? MAP_SHARED : MAP_PRIVATE), -1);
		struct ibv_mr *mr = must_make(ibv_reg_mr(rig->pd, memory, size, ACCESS_ALL));

		pages_free(memory, size);
		must(ibv_dereg_mr(mr));
	}
	assert_true(mapped_pages() < before + 4 * size / (size_t)getpagesize());
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(replaced_memory_is_left_alone),
		cmocka_unit_test(a_write_across_a_hole_succeeds),
		cmocka_unit_test(two_keys_keep_the_same_pages_and_a_new_key_gets_the_new),
		cmocka_unit_test(a_call_that_fails_or_keeps_the_pages_changes_nothing),
		cmocka_unit_test(the_card_follows_pages_that_move),
		cmocka_unit_test(rights_bind_the_program_and_not_the_card),
		cmocka_unit_test(other_views_of_shared_memory_still_see_the_card),
		cmocka_unit_test(a_detached_segment_stays_with_the_card),
		cmocka_unit_test(pages_that_a_file_drops_stay_with_the_card),
		cmocka_unit_test(memory_that_malloc_unmaps_stays_with_the_card),
		cmocka_unit_test(a_free_that_unmaps_nothing_changes_nothing),
		cmocka_unit_test(memory_above_the_break_stays_with_the_card),
		cmocka_unit_test(the_stack_of_an_ended_thread_stays_with_the_card),
		cmocka_unit_test(what_goes_unseen_does_no_harm),
		cmocka_unit_test(the_programs_own_faults_reach_its_handler),
		cmocka_unit_test(many_regions_in_one_buffer_take_few_mappings),
		cmocka_unit_test(threads_may_replace_both_ends_of_a_write_in_flight),
		cmocka_unit_test(deregistering_frees_the_old_pages),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
