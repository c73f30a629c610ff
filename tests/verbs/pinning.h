/* SPDX-License-Identifier: MIT */
/* For the tests of pinning: a region, and checks of whose pages the card has. */
#ifndef TESTS_VERBS_PINNING_H
#define TESTS_VERBS_PINNING_H

#include <sys/mman.h>
#include <unistd.h>

#include "tests/verbs/scene.h"

#define SIZE (4 * LARGEST_PAGE)
#define RW (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
#define OLD_SEED 7
#define NEW_SEED 8
#define FRESH 0x5a

/* A scene, and a region of SIZE bytes that holds OLD_SEED's pattern and that the card has used. */
struct stage {
	struct scene s;
	struct buffer region;
	int file;
};

static inline void *map(void *place, size_t size, int flags, int file)
{
	void *memory = mmap(place, size, RW, flags | (place ? MAP_FIXED : 0), file, 0);

	assert_true(memory != MAP_FAILED);
	return memory;
}

static inline void card_reads(struct stage *t, uint64_t seed)
{
	memset(t->s.local.data, 0, SIZE);
	must(run_work(&t->s.a, work_between(IBV_WR_RDMA_READ, &t->s.local, &t->region, 0, SIZE)));
	pattern_check(t->s.local.data, SIZE, seed);
}

static inline void card_writes(struct stage *t, uint64_t seed)
{
	pattern_fill(t->s.local.data, SIZE, seed);
	must(run_work(&t->s.a, work_between(IBV_WR_RDMA_WRITE, &t->s.local, &t->region, 0, SIZE)));
}

static inline void enrol(struct stage *t, void *memory)
{
	t->region = (struct buffer){ .data = memory, .length = SIZE };
	t->region.mr = must_make(ibv_reg_mr(t->s.b.options.pd, memory, SIZE, ACCESS_ALL));
	card_writes(t, OLD_SEED);
	card_reads(t, OLD_SEED);
}

static inline struct stage stage_make(void **state)
{
	return (struct stage){ .s = scene_make(*state, NULL, SIZE), .file = -1 };
}

static inline struct stage stage_private(void **state)
{
	struct stage t = stage_make(state);

	enrol(&t, pages_make(SIZE));
	return t;
}

static inline struct stage stage_in_file(void **state, int flags)
{
	struct stage t = stage_make(state);

	t.file = memfd_create("region", MFD_CLOEXEC);
	must(ftruncate(t.file, SIZE));
	enrol(&t, map(pages_make(SIZE), SIZE, flags, t.file));
	return t;
}

static inline void stage_free(struct stage *t)
{
	must(ibv_dereg_mr(t->region.mr));
	if (t->file >= 0)
		close(t->file);
	scene_free(&t->s);
}

/* The program has other memory, at @fresh. The card has the old pages, and never touches those. */
static inline void expect_parted(struct stage *t, void *fresh, size_t size)
{
	memset(fresh, FRESH, size);
	card_reads(t, OLD_SEED);
	card_writes(t, NEW_SEED);
	bytes_check(fresh, size, FRESH);
	card_reads(t, NEW_SEED);
}

/* The program, at @view, and the card still have the same pages. */
static inline void expect_together(struct stage *t, void *view)
{
	card_writes(t, NEW_SEED);
	pattern_check(view, SIZE, NEW_SEED);
	pattern_fill(view, SIZE, OLD_SEED);
	card_reads(t, OLD_SEED);
}

#endif
