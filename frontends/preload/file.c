/* SPDX-License-Identifier: MIT */
/*
 * Each file is one end of a pipe, known by its inode. We keep the other end, which reports an error
 * once the last descriptor has gone. The kernel thus counts references for us, through dup(),
 * fork(), exec() and close_range() alike.
 */
#include "frontends/preload/file.h"

#include <poll.h>
#include <stdatomic.h>

#include "frontends/preload/next.h"
#include "util/fd.h"

#define FILE_LIMIT 256

static struct slot {
	_Atomic ino_t identity; /* 0 if the slot is free; stored last */
	_Atomic enum file_kind kind;
	atomic_bool inherited;
	int watch;
} slots[FILE_LIMIT];

static atomic_uint live_files;
static _Atomic dev_t pipe_filesystem;

/* 0 unless @fd is a pipe. */
static ino_t identify(int fd)
{
	int saved_errno = errno;
	struct stat status;
	bool is_pipe = !fstat(fd, &status) && status.st_dev == pipe_filesystem;

	errno = saved_errno;
	return is_pipe ? status.st_ino : 0;
}

static struct slot *slot_of(ino_t identity)
{
	for (struct slot *slot = slots; slot < slots + FILE_LIMIT; slot++)
		if (slot->identity == identity)
			return slot;
	return NULL;
}

struct file file_find(int fd)
{
	ino_t identity = live_files && fd >= 0 ? identify(fd) : 0;
	const struct slot *slot = identity ? slot_of(identity) : NULL;

	if (!slot)
		return (struct file){ .kind = FILE_NONE };
	return (struct file){ slot->kind, identity, slot->inherited };
}

int file_create(enum file_kind kind, int flags)
{
	struct slot *slot = slot_of(0);
	struct stat status;
	int ends[2];

	if (!slot)
		return -EMFILE;
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return -errno;
	if (fstat(ends[0], &status) || (!(flags & O_CLOEXEC) && fcntl(ends[0], F_SETFD, 0))) {
		int error = errno;

		next(close)(ends[0]);
		next(close)(ends[1]);
		return -error;
	}
	pipe_filesystem = status.st_dev;
	slot->kind = kind;
	slot->inherited = false;
	slot->watch = fd_keep(ends[1]);
	slot->identity = status.st_ino;
	live_files++;
	return ends[0];
}

static bool still_open(const struct slot *slot)
{
	struct pollfd watch = { .fd = slot->watch };

	/* A program that closes every descriptor takes ours too, and may reuse its number. */
	if (identify(slot->watch) != slot->identity)
		return false;
	if (poll(&watch, 1, 0) != 1)
		return true;
	fd_close(slot->watch);
	return false;
}

void file_collect(void)
{
	for (struct slot *slot = slots; slot < slots + FILE_LIMIT; slot++) {
		if (slot->identity && !still_open(slot)) {
			slot->identity = 0;
			live_files--;
		}
	}
}

bool file_exists(enum file_kind kind)
{
	for (const struct slot *slot = slots; slot < slots + FILE_LIMIT; slot++)
		if (slot->identity && slot->kind == kind)
			return true;
	return false;
}

void file_mark_inherited(void)
{
	for (struct slot *slot = slots; slot < slots + FILE_LIMIT; slot++)
		slot->inherited = true;
}
