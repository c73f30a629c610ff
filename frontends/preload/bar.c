/* SPDX-License-Identifier: MIT */
/*
 * A driver's stores to the BAR cannot be trapped at a bearable cost. So the BAR is a memory file,
 * which the program maps as it likes and the model watches through a mapping of its own.
 */
#include "frontends/preload/bar.h"

#include <pthread.h>
#include <stdatomic.h>

#include "frontends/preload/next.h"
#include "util/fd.h"
#include "util/file.h"
#include "util/heap.h"
#include "util/log.h"
#include "util/tree.h"

/* Past the end of the file, where an access raises SIGBUS. */
#define NOWHERE MODEL_BAR_SIZE

struct view {
	struct range range; /* of addresses */
	uint64_t offset;
	int protection;
};

static int file = -1;
static void *shadow;
static bool decoding;

/* Guards the tree. Every munmap() of the process may take it, so nothing waits under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tree views;
static atomic_bool mapped;

static int create_file(struct host *host)
{
	int error;

	if (!file_size_allows(MODEL_BAR_SIZE)) {
		log_line("the emulated /dev/vfio keeps the card's registers in a file of %zu MiB; "
			 "raise `ulimit -f`",
			 MODEL_BAR_SIZE / MIB);
		return -EFBIG;
	}
	file = fd_keep(memfd_create("bareverbs-bar", MFD_CLOEXEC));
	if (file < 0)
		return -errno;
	shadow = ftruncate(file, MODEL_BAR_SIZE)
			 ? MAP_FAILED
			 : next(mmap)(NULL, MODEL_BAR_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
				      file, 0);
	if (shadow == MAP_FAILED) {
		error = -errno;
		shadow = NULL;
	} else {
		error = bar_connect(host);
	}
	if (error)
		bar_release(host);
	return error;
}

static void close_file(void)
{
	if (shadow)
		next(munmap)(shadow, MODEL_BAR_SIZE);
	fd_close(file);
	shadow = NULL;
	file = -1;
}

int bar_connect(struct host *host)
{
	if (!shadow)
		return 0;
	if (fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, MODEL_BAR_SIZE))
		return -errno;
	return host_shadow(host, 0, MODEL_BAR_SIZE, shadow);
}

void bar_disconnect(struct host *host)
{
	if (shadow)
		host_shadow(host, 0, MODEL_BAR_SIZE, NULL);
}

void bar_release(struct host *host)
{
	bar_disconnect(host);
	close_file();
}

void bar_abandon(void)
{
	close_file();
	pthread_mutex_init(&lock, NULL);

	/* A thread that the child lacks may have been changing the tree. */
	mapped = false;
	views.root = NULL;
}

static void *place(void *address, size_t length, int protection, int flags, uint64_t offset)
{
	return next(mmap)(address, length, protection, flags, file,
			  (off_t)(decoding ? offset : NOWHERE));
}

int bar_map(struct host *host, void **address, size_t length, int protection, int flags,
	    uint64_t offset)
{
	size_t page = (size_t)getpagesize();
	struct view *view;
	int error;

	if (!(flags & MAP_SHARED) || offset % page || offset > MODEL_BAR_SIZE ||
	    length > MODEL_BAR_SIZE - offset)
		return -EINVAL;
	error = shadow ? 0 : create_file(host);
	if (error)
		return error;
	view = heap_alloc(sizeof(*view));
	if (!view)
		return -ENOMEM;
	*address = place(*address, length, protection, flags, offset);
	if (*address == MAP_FAILED) {
		error = -errno;
		heap_free(view);
		return error;
	}
	view->range.start = (uintptr_t)*address;
	view->range.end = view->range.start + align_up(length, page);
	view->offset = offset;
	view->protection = protection;

	pthread_mutex_lock(&lock);
	tree_insert(&views, &view->range);
	mapped = true;
	pthread_mutex_unlock(&lock);
	return 0;
}

/* Puts back what lies from @start to @end of a view that has been taken out. */
static void keep_part(const struct view *whole, uint64_t start, uint64_t end)
{
	struct view *part = start < end ? heap_alloc(sizeof(*part)) : NULL;

	if (!part)
		return;
	part->range.start = start;
	part->range.end = end;
	part->offset = whole->offset + (start - whole->range.start);
	part->protection = whole->protection;
	pthread_mutex_lock(&lock);
	tree_insert(&views, &part->range);
	pthread_mutex_unlock(&lock);
}

static struct view *take_view(uint64_t start, uint64_t end, bool took_before)
{
	struct range *range;

	pthread_mutex_lock(&lock);
	range = tree_first(&views, start, end);
	if (range)
		tree_remove(&views, range);
	else if (took_before)
		mapped = views.root;
	pthread_mutex_unlock(&lock);
	return range ? container_of(range, struct view, range) : NULL;
}

bool bar_unmapping(void *address, size_t length)
{
	uint64_t start = (uintptr_t)address, end;
	struct view *view;
	bool found = false;

	if (!mapped || start % (size_t)getpagesize())
		return false;
	end = start + align_up(length, (size_t)getpagesize());
	while (start < end && (view = take_view(start, end, found))) {
		keep_part(view, view->range.start, start);
		keep_part(view, end, view->range.end);
		heap_free(view);
		found = true;
	}
	return found;
}

bool bar_is_mapped(void)
{
	return mapped;
}

void bar_set_decoding(bool wanted)
{
	if (decoding == wanted)
		return;
	decoding = wanted;
	pthread_mutex_lock(&lock);
	for (struct range *range = tree_first(&views, 0, UINT64_MAX); range;
	     range = tree_next(range, 0, UINT64_MAX)) {
		const struct view *view = container_of(range, struct view, range);

		place((void *)(uintptr_t)range->start, range->end - range->start, view->protection,
		      MAP_SHARED | MAP_FIXED, view->offset);
	}
	pthread_mutex_unlock(&lock);
}
