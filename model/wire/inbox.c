/* SPDX-License-Identifier: MIT */
/* Making, finding and clearing away the files of the fabric. */
#include "model/wire/inbox.h"

#include <dirent.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "model/wire/sys.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/rng.h"

#define FOLDER "/dev/shm"
#define STEM "bareverbs-fabric."
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define VERSION 1
#define RINGS_OFFSET (64 * KIB)
#define FILE_SIZE ((off_t)(RINGS_OFFSET + INBOX_RINGS * RING_SIZE))

struct path {
	char text[sizeof(FOLDER "/") + NAME_MAX];
};

int inbox_prefix(const char *name, struct inbox_prefix *prefix)
{
	char *end = stpcpy(prefix->text, FOLDER "/" STEM);

	if (strlen(name) > INBOX_NAME_MAX)
		return refuse(EINVAL, "a fabric's name has at most %d bytes", INBOX_NAME_MAX);
	for (; *name; name++)
		end += sprintf(end, strchr(PLAIN, *name) ? "%c" : "%%%02x", (unsigned char)*name);
	return 0;
}

static struct path path_of(const struct inbox_prefix *prefix, uint16_t lid)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "%s.%u", prefix->text, lid);
	return path;
}

/* A child must not keep the mapping, for that would keep the file's lock alive. */
static void *map(int fd, size_t length, off_t offset)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, length, MADV_DONTFORK);
	madvise(memory, length, MADV_DONTDUMP);
	return memory;
}

/* Anybody can make a file in the folder. Only one that nobody else can open is an inbox. */
static int open_private(const char *path, struct stat *status)
{
	int fd = sys_open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK, 0);

	if (fd < 0)
		return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? -errno : -ENOENT;
	if (!fstat(fd, status) && S_ISREG(status->st_mode) && status->st_uid == geteuid() &&
	    !(status->st_mode & (S_IRWXG | S_IRWXO)))
		return fd;
	sys_close(fd);
	return -ENOENT;
}

/* True if @fd now has the lock and the file still has its name, which nobody else will remove. */
static bool own(int fd)
{
	struct stat status;

	return !flock(fd, LOCK_EX | LOCK_NB) && !fstat(fd, &status) && status.st_nlink;
}

static void reap(const char *path)
{
	static const uint64_t nobody;
	struct stat status;
	int fd = open_private(path, &status);

	if (fd >= 0 && own(fd)) {
		syscall(SYS_pwrite64, fd, &nobody, sizeof(nobody),
			offsetof(struct inbox_head, identity));
		unlink(path);
	}
	sys_close(fd);
}

void inbox_reap(const struct inbox_prefix *prefix, uint16_t lid)
{
	reap(path_of(prefix, lid).text);
}

/* Not with opendir(), which calls malloc. */
void inbox_reap_all(void)
{
	_Alignas(struct dirent64) char entries[4096];
	int folder = sys_open(FOLDER, O_RDONLY | O_DIRECTORY, 0);
	ssize_t length;

	while (folder >= 0 && (length = getdents64(folder, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; at < length;) {
			const struct dirent64 *entry = (const void *)&entries[at];
			struct path path;

			at += entry->d_reclen;
			if (strncmp(entry->d_name, STEM, strlen(STEM)) != 0)
				continue;
			snprintf(path.text, sizeof(path.text), FOLDER "/%s", entry->d_name);
			reap(path.text);
		}
	}
	sys_close(folder);
}

/* -EEXIST if the LID is taken, or the new file was reaped before it could be locked. */
static int create_at(const char *path, struct inbox *box)
{
	int error;

	box->fd = sys_open(path, O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
	if (box->fd < 0)
		return -errno;
	if (!own(box->fd)) {
		inbox_close_file(box);
		return -EEXIST;
	}
	if (!fchmod(box->fd, S_IRUSR | S_IWUSR) &&
	    !syscall(SYS_fallocate, box->fd, 0, (off_t)0, (off_t)sizeof(*box->head)) &&
	    !ftruncate(box->fd, FILE_SIZE) && (box->head = map(box->fd, sizeof(*box->head), 0)))
		return 0;
	error = -errno;
	unlink(path);
	inbox_close_file(box);
	return error;
}

int inbox_create(const struct inbox_prefix *prefix, enum model_link link, struct inbox *box)
{
	static atomic_uint created;
	struct rng rng = { clock_now() ^ (uint64_t)getpid() << 40 };
	/* So that a LID is not soon used again, and gets no packets meant for its last owner. */
	const unsigned int first = (unsigned int)getpid() + atomic_fetch_add(&created, 1);
	int error = -EEXIST;
	uint16_t lid = 0;

	for (unsigned int i = 0; i < INBOX_LID_MAX && error == -EEXIST; i++) {
		lid = 1 + (first + i) % INBOX_LID_MAX;
		error = create_at(path_of(prefix, lid).text, box);
	}
	if (error == -EEXIST)
		return refuse(ENOSPC, "all %d LIDs of the fabric are taken", INBOX_LID_MAX);
	if (error)
		return refuse(-error, "cannot make %s: %s; the fabric needs a writable " FOLDER,
			      path_of(prefix, lid).text, strerror(-error));

	/* With the top bit alone of the first two set, no stamp is ever 0. */
	box->identity = UINT64_C(1) << 63 | rng_next(&rng) >> 18 << 16 | lid;
	box->head->version = VERSION;
	box->head->link = link;
	atomic_store(&box->head->identity, box->identity);
	return 0;
}

void inbox_remove(const struct inbox_prefix *prefix, struct inbox *box)
{
	if (atomic_exchange(&box->head->identity, 0))
		unlink(path_of(prefix, inbox_lid(box->identity)).text);
}

int inbox_open(const struct inbox_prefix *prefix, uint16_t lid, enum model_link link,
	       struct inbox *box)
{
	struct stat status = { 0 };
	int error = -ENOENT;

	*box = (struct inbox){ .fd = open_private(path_of(prefix, lid).text, &status) };
	if (box->fd < 0)
		return box->fd;
	if (status.st_size == FILE_SIZE && !(box->head = map(box->fd, sizeof(*box->head), 0)))
		error = -ENOMEM;
	if (box->head) {
		box->identity = atomic_load(&box->head->identity);
		if (inbox_lid(box->identity) == lid && box->head->version == VERSION &&
		    box->head->link == link)
			return 0;
	}
	inbox_close(box);
	return error;
}

void inbox_close_file(struct inbox *box)
{
	sys_close(box->fd);
	box->fd = -1;
}

void inbox_close(struct inbox *box)
{
	if (box->head)
		syscall(SYS_munmap, box->head, sizeof(*box->head));
	box->head = NULL;
	inbox_close_file(box);
}

static off_t ring_offset(unsigned int index)
{
	return (off_t)(RINGS_OFFSET + index * RING_SIZE);
}

struct ring *inbox_map_ring(const struct inbox *box, unsigned int index)
{
	return map(box->fd, RING_SIZE, ring_offset(index));
}

void inbox_unmap_ring(struct ring *ring)
{
	if (ring)
		syscall(SYS_munmap, ring, RING_SIZE);
}

void inbox_free_ring(struct inbox *box, unsigned int index)
{
	if (!syscall(SYS_fallocate, box->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		     ring_offset(index), (off_t)RING_SIZE))
		atomic_store(&box->head->senders[index], 0);
}

void inbox_ring_bell(struct inbox *box)
{
	atomic_fetch_add(&box->head->bell, 1);
	syscall(SYS_futex, &box->head->bell, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void inbox_wait(struct inbox *box, unsigned int seen, uint64_t until)
{
	const struct timespec deadline = clock_timespec(until);

	syscall(SYS_futex, &box->head->bell, FUTEX_WAIT_BITSET, seen,
		until == TIME_NEVER ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
}
