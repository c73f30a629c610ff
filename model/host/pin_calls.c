/* SPDX-License-Identifier: MIT */
/*
 * The system calls that take pages from a process, or its rights to them, and what each means for
 * pinned pages. The kernel gets each call unchanged, so all who watch the address space see it.
 */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "model/host/pins.h"
#include "util/fd.h"
#include "util/intercept.h"
#include "util/maps.h"
#include "util/peek.h"

/* From Linux 5.18 and 6.13. */
#define ADVICE_DONTNEED_LOCKED 24
#define ADVICE_GUARD_INSTALL 102

/* Shared pages live on in their file, where other mappings must still see what the card writes. */
#define UNMAPPING(name)                                                         \
	{                                                                       \
		.cause = (name), .if_private = PIN_COPY, .if_shared = PIN_ALIAS \
	}

static uint64_t page_up(uint64_t address)
{
	return align_up(address, (uint64_t)getpagesize());
}

/* The kernel refuses an address that is not on a page boundary. */
static void evacuate(struct evacuation *evacuation, uint64_t start, uint64_t length)
{
	if (start == page_up(start))
		pins_evacuate(evacuation, start, page_up(start + length));
}

static long settle(struct evacuation *evacuation, long result)
{
	if (call_failed(result))
		pins_return(evacuation, 0);
	else
		pins_commit(evacuation);
	return result;
}

/* The kernel has handed out these addresses, so what was pinned there went unseen. */
static void note_fresh(uint64_t start, uint64_t length)
{
	struct evacuation lost = { "a call that went unseen", PIN_BLANK, PIN_BLANK, NULL };

	evacuate(&lost, start, length);
	pins_commit(&lost);
}

static long on_munmap(const struct system_call *call)
{
	struct evacuation evacuation = UNMAPPING("munmap");

	pins_sweep();
	evacuate(&evacuation, call->argument[0], call->argument[1]);
	return settle(&evacuation, intercept_run(call));
}

static long on_mmap(const struct system_call *call)
{
	const uint64_t length = call->argument[1], flags = call->argument[3];
	const bool replaces = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED;
	const uint64_t taken = pins_taken();
	struct evacuation evacuation = UNMAPPING("mmap");
	long result;

	if (replaces)
		evacuate(&evacuation, call->argument[0], length);
	result = settle(&evacuation, intercept_run(call));

	/*
	 * Our heap maps with no rights at first, and with its lock held. And on-demand paging may
	 * have pinned the new memory already.
	 */
	if (!replaces && !call_failed(result) && (int)call->argument[2] != PROT_NONE &&
	    pins_overlap(result, result + length) && pins_taken() == taken)
		note_fresh(result, length);
	return result;
}

/* The card follows pages that move, and keeps those that are cut off or covered. */
static long on_mremap(const struct system_call *call)
{
	const uint64_t start = call->argument[0], flags = call->argument[3];
	const uint64_t length = page_up(call->argument[1]), new_length = page_up(call->argument[2]);
	struct evacuation moving = UNMAPPING("mremap"), going = UNMAPPING("mremap");
	long result;

	if (flags & MREMAP_MAYMOVE && (new_length > length || flags & ~(uint64_t)MREMAP_MAYMOVE))
		evacuate(&moving, start, min_u64(length, new_length));
	if (new_length < length)
		evacuate(&going, start + new_length, length - new_length);
	if (flags & MREMAP_FIXED)
		evacuate(&going, call->argument[4], new_length);
	result = settle(&going, intercept_run(call));
	pins_return(&moving, call_failed(result) ? 0 : result - start);
	return result;
}

/* It never fails in words: it gives the end of the heap, changed or not. */
static long on_brk(const struct system_call *call)
{
	const uint64_t wanted = call->argument[0], before = direct_call(SYS_brk, 0);
	struct evacuation evacuation = UNMAPPING("brk");
	long after;

	if (wanted)
		pins_evacuate(&evacuation, page_up(wanted), page_up(before));
	after = intercept_run(call);
	settle(&evacuation, (uint64_t)after == wanted ? 0 : -ENOMEM);
	return after;
}

/* A part of a file, in whole pages, and the evacuation of all mappings of it. */
struct file_span {
	struct evacuation *evacuation;
	uint64_t device, inode, start, end;
};

static int evacuate_view(const struct area *area, void *context)
{
	const struct file_span *span = context;
	const uint64_t start = max_u64(span->start, area->offset);
	const uint64_t end = min_u64(span->end, area->offset + (area->end - area->start));

	if (area->inode == span->inode && area->device == span->device && start < end)
		evacuate(span->evacuation, area->start + (start - area->offset), end - start);
	return 0;
}

static void visit_areas(uint64_t start, uint64_t end, int (*visit)(const struct area *, void *),
			void *context)
{
	const int maps = pins_overlap(0, UINT64_MAX) ? maps_open_briefly() : -1;

	if (maps >= 0) {
		maps_visit(maps, start, end, visit, context);
		fd_close(maps);
	}
}

struct removal {
	struct evacuation *evacuation;
	uint64_t start, end;
};

/* MADV_REMOVE punches a hole in the file, and so in every mapping of it. */
static int remove_behind(const struct area *area, void *context)
{
	const struct removal *removal = context;
	struct file_span span = {
		removal->evacuation,
		area->device,
		area->inode,
		area->offset + (max_u64(removal->start, area->start) - area->start),
		area->offset + (min_u64(removal->end, area->end) - area->start),
	};

	if (area->shared)
		visit_areas(0, UINT64_MAX, evacuate_view, &span);
	return 0;
}

static struct evacuation evacuation_for(int advice)
{
	struct evacuation evacuation = { .cause = "madvise" };

	if (advice == MADV_DONTNEED || advice == ADVICE_DONTNEED_LOCKED)
		evacuation.if_private = PIN_COPY;
	else if (advice == ADVICE_GUARD_INSTALL)
		evacuation = (struct evacuation)UNMAPPING("madvise");
	else if (advice == MADV_REMOVE)
		evacuation.if_shared = PIN_COPY;
	return evacuation;
}

static void before_advice(struct evacuation *evacuation, int advice, uint64_t start,
			  uint64_t length)
{
	struct removal removal = { evacuation, start, page_up(start + length) };

	if (advice == MADV_REMOVE && start == page_up(start))
		visit_areas(removal.start, removal.end, remove_behind, &removal);
	else if (evacuation->if_private != PIN_STAY)
		evacuate(evacuation, start, length);
}

/* MADV_FREE lets the kernel drop pages later, but not pinned ones. A write takes the offer back. */
static void after_advice(int advice, uint64_t start, uint64_t length)
{
	const uint64_t limit = page_up(start + length);
	uint64_t end;

	if (advice != MADV_FREE || !pins_overlap(start, limit))
		return;
	for (; pins_next_run(&start, &end, limit); start = end)
		direct_call(SYS_madvise, start, end - start, MADV_POPULATE_WRITE);
}

static long on_madvise(const struct system_call *call)
{
	const int advice = (int)call->argument[2];
	struct evacuation evacuation = evacuation_for(advice);
	long result;

	before_advice(&evacuation, advice, call->argument[0], call->argument[1]);
	result = intercept_run(call);

	/* This error says that the range has gaps, and that the rest of it was done. */
	settle(&evacuation, result == -ENOMEM ? 0 : result);
	after_advice(advice, call->argument[0], call->argument[1]);
	return result;
}

/* The kernel takes advice that discards pages only from a process about itself. */
static long on_process_madvise(const struct system_call *call)
{
	const int advice = (int)call->argument[3];
	struct evacuation evacuation = evacuation_for(advice);
	const bool discards = evacuation.if_private != PIN_STAY || evacuation.if_shared != PIN_STAY;
	struct iovec range;

	for (uint64_t i = 0; discards && i < min_u64(call->argument[2], UIO_MAXIOV); i++)
		if (peek(call->argument[1] + i * sizeof(range), &range, sizeof(range), false) ==
		    sizeof(range))
			before_advice(&evacuation, advice, (uintptr_t)range.iov_base,
				      range.iov_len);
	return settle(&evacuation, intercept_run(call));
}

/* The program must go on seeing what the card writes. Private pages are reached by a rescue. */
static long on_mprotect(const struct system_call *call)
{
	struct evacuation evacuation = { .if_shared = PIN_ALIAS };

	if (!(call->argument[2] & PROT_WRITE))
		evacuate(&evacuation, call->argument[0], call->argument[1]);
	return settle(&evacuation, intercept_run(call));
}

static long on_shmat(const struct system_call *call)
{
	struct evacuation evacuation = UNMAPPING("shmat");
	struct shmid_ds segment = { 0 };

	if (call->argument[2] & SHM_REMAP &&
	    !direct_call(SYS_shmctl, call->argument[0], IPC_STAT, &segment))
		evacuate(&evacuation, align_down(call->argument[1], (uint64_t)getpagesize()),
			 segment.shm_segsz);
	return settle(&evacuation, intercept_run(call));
}

struct attachment {
	struct evacuation evacuation;
	uint64_t start, device, inode;
	bool found;
};

/* As in the kernel: the areas of one file that lie where a mapping of all of it would have them. */
static int evacuate_attached(const struct area *area, void *context)
{
	struct attachment *attachment = context;

	if (!area->shared || area->start - attachment->start != area->offset)
		return 0;
	if (!attachment->found)
		*attachment = (struct attachment){ attachment->evacuation, attachment->start,
						   area->device, area->inode, true };
	if (area->device == attachment->device && area->inode == attachment->inode)
		evacuate(&attachment->evacuation, area->start, area->end - area->start);
	return 0;
}

static long on_shmdt(const struct system_call *call)
{
	struct attachment attachment = { .evacuation = UNMAPPING("shmdt"),
					 .start = call->argument[0] };

	visit_areas(attachment.start, UINT64_MAX, evacuate_attached, &attachment);
	return settle(&attachment.evacuation, intercept_run(call));
}

/* Makes a call that drops the bytes from @start to @end of a file, by its descriptor or its path.
 */
static long drop_from_file(const struct system_call *call, struct evacuation *evacuation,
			   uint64_t start, uint64_t end)
{
	struct stat status = { 0 };

	if (pins_overlap(0, UINT64_MAX) &&
	    !(call->number == SYS_truncate
		      ? direct_call(SYS_newfstatat, AT_FDCWD, call->argument[0], &status, 0)
		      : direct_call(SYS_fstat, call->argument[0], &status)) &&
	    start < (uint64_t)status.st_size) {
		struct file_span span = { evacuation, status.st_dev, status.st_ino, page_up(start),
					  align_down(end, (uint64_t)getpagesize()) };

		visit_areas(0, UINT64_MAX, evacuate_view, &span);
	}
	return settle(evacuation, intercept_run(call));
}

static long on_truncate(const struct system_call *call)
{
	struct evacuation evacuation = { "truncate", PIN_COPY, PIN_COPY, NULL };

	return drop_from_file(call, &evacuation, call->argument[1], UINT64_MAX);
}

/* Unlike truncation, a hole spares the pages that a private mapping has copied. */
static long on_fallocate(const struct system_call *call)
{
	const uint64_t mode = call->argument[1], start = call->argument[2];
	struct evacuation evacuation = { .cause = "fallocate", .if_shared = PIN_COPY };
	int cancel_type;
	long result;

	if (!(mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE | FALLOC_FL_COLLAPSE_RANGE |
		      FALLOC_FL_INSERT_RANGE)))
		return intercept_run(call);

	/* libc lets the thread be cancelled at any instruction of this call. */
	pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &cancel_type);
	result = drop_from_file(call, &evacuation, start,
				mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)
					? start + call->argument[3]
					: UINT64_MAX);
	pthread_setcanceltype(cancel_type, NULL);
	return result;
}

void pin_watch_calls(void)
{
	static const struct {
		long number;
		intercept_handler *handler;
	} calls[] = {
		{ SYS_munmap, on_munmap },
		{ SYS_remap_file_pages, on_munmap },
		{ SYS_mmap, on_mmap },
		{ SYS_mremap, on_mremap },
		{ SYS_brk, on_brk },
		{ SYS_madvise, on_madvise },
		{ SYS_process_madvise, on_process_madvise },
		{ SYS_mprotect, on_mprotect },
		{ SYS_pkey_mprotect, on_mprotect },
		{ SYS_shmat, on_shmat },
		{ SYS_shmdt, on_shmdt },
		{ SYS_truncate, on_truncate },
		{ SYS_ftruncate, on_truncate },
		{ SYS_fallocate, on_fallocate },
	};

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		intercept_add(calls[i].number, calls[i].handler);
}
