/* SPDX-License-Identifier: MIT */
/* Finding, making and removing the file of a switch, and the system calls on it. */
#include "model/wire/switch.h"

#include <dirent.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include "model/wire/sys.h"
#include "util/clock.h"
#include "util/log.h"

#define FOLDER "/dev/shm"
#define STEM "bareverbs-fabric."
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

/* Of the file's layout. It is part of the name, so cards that would disagree never meet. */
#define VERSION 3

/* Other users' switches may have the same name. A number at the end tells the files apart. */
#define NAMESAKES 1024

/* LID 1 is left for a subnet manager. */
#define FIRST_LID 2
#define LIDS (SWITCH_LID_MAX + 1 - FIRST_LID)

#define JOIN_PATIENCE (10 * NS_PER_S)
#define JOIN_RETRY (200 * NS_PER_US)

/*
 * Rings grow only while the file has less than this part of what is free. In 64 MiB that is 16 MiB,
 * which leaves room for the 31.5 MiB that the smallest rings among 64 cards take.
 */
#define SHARE_OF_FREE_SPACE 3

struct path {
	char text[sizeof(FOLDER "/") + NAME_MAX];
};

/* The path of a switch's file, up to the number. */
static int make_prefix(const char *name, enum model_link link, const char *kind,
		       struct path *prefix)
{
	char *end = stpcpy(prefix->text, FOLDER "/" STEM);

	if (strlen(name) > SWITCH_NAME_MAX)
		return refuse(EINVAL, "a fabric's name has at most %d bytes", SWITCH_NAME_MAX);
	for (; *name; name++)
		end += sprintf(end, strchr(PLAIN, *name) ? "%c" : "%%%02x", (unsigned char)*name);
	sprintf(end, ".%s%s%.*s-v%d.", link == MODEL_LINK_IB ? "ib" : "roce", *kind ? "-" : "",
		SWITCH_KIND_MAX, kind, VERSION);
	return 0;
}

/* Anybody can make a file in the folder. Only one that nobody else can open is a switch. */
static bool is_private(const struct stat *status)
{
	return S_ISREG(status->st_mode) && status->st_uid == geteuid() &&
	       !(status->st_mode & (S_IRWXG | S_IRWXO));
}

static int open_existing(const char *path)
{
	return sys_open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK, 0);
}

/*
 * Calls @visit, which may be NULL, for this user's files whose paths begin with @prefix. Gives
 * their number, and the path of one in @found. It does without opendir(), which calls malloc.
 */
static int scan(const char *prefix, void (*visit)(const char *path), char *found)
{
	_Alignas(struct dirent64) char entries[1024];
	const int folder = sys_open(FOLDER, O_RDONLY | O_DIRECTORY, 0);
	ssize_t length;
	int count = 0;

	if (folder < 0)
		return -errno;
	while ((length = getdents64(folder, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; at < length;) {
			const struct dirent64 *entry = (const void *)&entries[at];
			struct stat status;
			struct path path;

			at += entry->d_reclen;
			snprintf(path.text, sizeof(path.text), FOLDER "/%s", entry->d_name);
			if (strncmp(path.text, prefix, strlen(prefix)) != 0 ||
			    lstat(path.text, &status) || !is_private(&status))
				continue;
			if (visit)
				visit(path.text);
			if (found)
				memcpy(found, path.text, sizeof(path.text));
			count++;
		}
	}
	sys_close(folder);
	return count;
}

/* Each member has a shared lock on the whole file. Whoever gets an exclusive one removes it. */
static void remove_if_unused(const char *path)
{
	const int fd = open_existing(path);
	struct stat status;

	if (fd >= 0 && !fstat(fd, &status) && is_private(&status) &&
	    !flock(fd, LOCK_EX | LOCK_NB) && !fstat(fd, &status) && status.st_nlink)
		unlink(path);
	sys_close(fd);
}

static void remove_all_unused(void)
{
	scan(FOLDER "/" STEM, remove_if_unused, NULL);
}

/* Members that start together try the same names in the same order, so only one makes the file. */
static int create_file(const struct path *prefix, struct switch_member *member)
{
	for (int number = 0; number < NAMESAKES; number++) {
		struct stat status;
		int fd;

		sprintf(stpcpy(member->path, prefix->text), "%d", number);
		fd = sys_open(member->path, O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
		if (fd >= 0) {
			fchmod(fd, S_IRUSR | S_IWUSR);
			return fd;
		}
		if (errno != EEXIST)
			return -errno;
		if (lstat(member->path, &status) || is_private(&status))
			return -EAGAIN;
	}
	return -EEXIST;
}

/* -EAGAIN if the file was being made or removed just then. */
static int try_open(const struct path *prefix, struct switch_member *member)
{
	const int count = scan(prefix->text, NULL, member->path);
	struct stat status;

	if (count < 0)
		return count;
	member->fd = fd_keep(count ? open_existing(member->path) : create_file(prefix, member));
	if (member->fd < 0)
		return !count ? member->fd : errno == ENOENT ? -EAGAIN : -errno;
	if (flock(member->fd, LOCK_SH | LOCK_NB) || fstat(member->fd, &status) ||
	    !status.st_nlink || !is_private(&status) || scan(prefix->text, NULL, NULL) > 1) {
		sys_close(member->fd);
		return -EAGAIN;
	}
	member->device = status.st_dev;
	member->inode = status.st_ino;
	return 0;
}

static int open_file(const struct path *prefix, struct switch_member *member)
{
	const struct timespec pause = clock_timespec(JOIN_RETRY);
	const uint64_t deadline = clock_now() + JOIN_PATIENCE;

	for (;;) {
		int error;

		remove_all_unused();
		error = try_open(prefix, member);
		if (!error)
			return 0;
		member->fd = -1;
		if (error != -EAGAIN)
			return refuse(-error,
				      "cannot open %s*: %s; the fabric needs a writable " FOLDER,
				      prefix->text, strerror(-error));
		if (clock_now() > deadline)
			return refuse(EBUSY, "%s* is locked, or there are several; remove them",
				      prefix->text);
		syscall(SYS_nanosleep, &pause, NULL);
	}
}

static int take_lid(struct switch_member *member)
{
	static atomic_uint taken;
	/* So that a LID is not soon used again, and gets no packets meant for its last owner. */
	const unsigned int first = (unsigned int)getpid() + atomic_fetch_add(&taken, 1);
	int error = -EAGAIN;

	for (unsigned int i = 0; i < LIDS && error == -EAGAIN; i++) {
		member->lid = FIRST_LID + (first + i) % LIDS;
		error = switch_lock(member, SWITCH_LOCK_LID(member->lid));
	}
	if (error == -EAGAIN)
		return refuse(ENOSPC, "all %d LIDs of the fabric are taken", LIDS);
	return error ? refuse(-error, "cannot lock %s: %s", member->path, strerror(-error)) : 0;
}

int switch_open_beside(const char *name, enum model_link link, const char *kind,
		       struct switch_member *member)
{
	struct path prefix;

	*member = (struct switch_member){ .fd = -1, .link = link };
	return make_prefix(name, link, kind, &prefix) ?: open_file(&prefix, member);
}

int switch_join(const char *name, enum model_link link, struct switch_member *member)
{
	int error = switch_open_beside(name, link, "", member);

	if (error)
		return error;
	error = take_lid(member);
	if (error)
		switch_leave(member);
	return error;
}

static bool is_the_file(const struct switch_member *member, int fd)
{
	struct stat status;

	return fd >= 0 && !fstat(fd, &status) && status.st_dev == member->device &&
	       status.st_ino == member->inode;
}

/* The locks outlast closefrom(), since a card's mappings keep the first opening alive. */
int switch_fd(struct switch_member *member)
{
	if (likely(is_the_file(member, member->fd)))
		return member->fd;
	member->fd = fd_keep(open_existing(member->path));
	if (!is_the_file(member, member->fd)) {
		sys_close(member->fd);
		member->fd = -1;
	}
	return member->fd;
}

void switch_abandon(struct switch_member *member)
{
	if (is_the_file(member, member->fd))
		sys_close(member->fd);
	member->fd = -1;
}

void switch_leave(struct switch_member *member)
{
	switch_abandon(member);
	remove_all_unused();
}

void switch_unplug(struct switch_member *member)
{
	if (is_the_file(member, member->fd))
		flock(member->fd, LOCK_UN);
	remove_if_unused(member->path);
}

static int set_lock(struct switch_member *member, short type, off_t byte)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };

	return syscall(SYS_fcntl, switch_fd(member), F_OFD_SETLK, &lock) ? -errno : 0;
}

int switch_lock(struct switch_member *member, off_t lock)
{
	return set_lock(member, F_WRLCK, lock);
}

void switch_unlock(struct switch_member *member, off_t lock)
{
	set_lock(member, F_UNLCK, lock);
}

static int allocate(struct switch_member *member, int mode, off_t offset, size_t length)
{
	const int fd = switch_fd(member);

	while (syscall(SYS_fallocate, fd, mode, offset, (off_t)length))
		if (errno != EINTR)
			return -errno;
	return 0;
}

int switch_punch(struct switch_member *member, off_t offset, size_t length)
{
	return allocate(member, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length);
}

/* Not by ftruncate(), which could undo what another member does at the same time. */
int switch_extend(struct switch_member *member, off_t size)
{
	struct rlimit limit;
	struct stat status;

	if (fstat(switch_fd(member), &status))
		return -errno;
	if (status.st_size >= size)
		return 0;

	/* The kernel's own refusal comes with SIGXFSZ, which ends the program. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < (rlim_t)size)
		return -EFBIG;
	return allocate(member, 0, size - 1, 1);
}

/* A child must not keep the mapping, for that would keep the locks alive. */
void *switch_map(struct switch_member *member, off_t offset, size_t length)
{
	void *memory =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, switch_fd(member), offset);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, length, MADV_DONTFORK);
	madvise(memory, length, MADV_DONTDUMP);
	return memory;
}

void switch_unmap(void *memory, size_t length)
{
	if (memory)
		syscall(SYS_munmap, memory, length);
}

/* Kernels before 5.14 do not know the request. */
int switch_back(void *memory, size_t length)
{
	return madvise(memory, length, MADV_POPULATE_WRITE) && errno != EINVAL ? -ENOSPC : 0;
}

/* A file system without a limit says that it has no blocks. */
bool switch_has_spare_room(struct switch_member *member)
{
	const int fd = switch_fd(member);
	struct statfs system;
	struct stat status;

	if (fstat(fd, &status) || fstatfs(fd, &system))
		return false;
	return !system.f_blocks || (uint64_t)status.st_blocks * S_BLKSIZE * SHARE_OF_FREE_SPACE <
					   (uint64_t)system.f_bavail * (uint64_t)system.f_bsize;
}
