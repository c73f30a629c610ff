/* SPDX-License-Identifier: MIT */
/* Making, filling and clearing away the folders. */
#include "hooks/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/file.h"

#define SHARED_MEMORY "/dev/shm"
#define DEPTH_LIMIT 12
#define TEXT_LIMIT 128 /* of a file that may change while it is read */

/* In /proc/PID/stat, counted from the name. */
#define FIELD_PARENT 2
#define FIELD_START 20

struct path {
	char text[320];
};

static struct path join(const char *head, const char *tail)
{
	struct path path;

	if (snprintf(path.text, sizeof(path.text), "%s%s", head, tail) >= (int)sizeof(path.text))
		path.text[0] = '\0';
	return path;
}

static int open_at(int folder, const char *path, int flags)
{
	return (int)syscall(SYS_openat, folder, path, flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

static bool look_at(int folder, const char *path, struct stat *status, int flags)
{
	return !syscall(SYS_newfstatat, folder, path, status, flags);
}

/* Reads a folder without malloc, and with little stack. */
struct listing {
	int fd;
	ssize_t at, length;
	_Alignas(struct dirent64) char entries[sizeof(struct dirent64) + 8];
};

static bool listing_open(struct listing *listing, int folder, const char *path, int flags)
{
	listing->at = listing->length = 0;
	listing->fd = open_at(folder, path, O_RDONLY | O_DIRECTORY | flags);
	return listing->fd >= 0;
}

/* Passes over hidden names. After the last it gives NULL, and closes the folder. */
static const char *listing_next(struct listing *listing)
{
	const struct dirent64 *entry;

	do {
		if (listing->at == listing->length) {
			listing->at = 0;
			listing->length =
				getdents64(listing->fd, listing->entries, sizeof(listing->entries));
		}
		if (listing->length <= 0) {
			syscall(SYS_close, listing->fd);
			return NULL;
		}
		entry = (const void *)&listing->entries[listing->at];
		listing->at += entry->d_reclen;
	} while (entry->d_name[0] == '.');
	return entry->d_name;
}

static const char *field(const char *text, unsigned int number)
{
	while (text && number--)
		text = strchr(text + 1, ' ');
	return text;
}

/* 0, or a negative errno. */
static int read_process(pid_t pid, struct process *process)
{
	char text[512] = "/proc/self/stat";
	const char *name_end;
	long length;
	int fd;

	if (pid)
		snprintf(text, sizeof(text), "/proc/%d/stat", pid);
	fd = open_at(AT_FDCWD, text, O_RDONLY);
	if (fd < 0)
		return -errno;
	length = syscall(SYS_read, fd, text, sizeof(text) - 1);
	syscall(SYS_close, fd);
	text[length > 0 ? length : 0] = '\0';
	name_end = strrchr(text, ')');
	if (!field(name_end, FIELD_START))
		return -EIO;
	process->pid = (pid_t)strtol(text, NULL, 10);
	process->parent = (pid_t)strtol(field(name_end, FIELD_PARENT), NULL, 10);
	process->start = strtoull(field(name_end, FIELD_START), NULL, 10);
	return 0;
}

bool process_find(pid_t pid, struct process *process)
{
	return !read_process(pid, process);
}

/* Containers may share /dev/shm, and each has a /proc of its own, with its own numbers. */
static struct folder common_start(void)
{
	struct stat proc = { 0 };
	struct folder folder;

	look_at(AT_FDCWD, "/proc", &proc, 0);
	snprintf(folder.path, sizeof(folder.path), FOLDER_STEM "%u.%u.", geteuid(),
		 (unsigned int)proc.st_dev);
	return folder;
}

struct folder folder_of(const struct process *process, const char *kind)
{
	struct folder folder = common_start();
	const size_t used = strlen(folder.path);

	snprintf(folder.path + used, sizeof(folder.path) - used, "%d.%llu.%s", process->pid,
		 process->start, kind);
	return folder;
}

/* Anybody can make a folder of that name. */
static bool is_private(int parent, const char *path)
{
	struct stat status;

	return look_at(parent, path, &status, AT_SYMLINK_NOFOLLOW) && S_ISDIR(status.st_mode) &&
	       status.st_uid == geteuid() && !(status.st_mode & (S_IRWXG | S_IRWXO));
}

bool folder_exists(const struct folder *folder)
{
	return is_private(AT_FDCWD, folder->path);
}

/* It follows no link. NOLINTNEXTLINE(misc-no-recursion) */
static void remove_tree(int parent, const char *path, unsigned int depth)
{
	struct listing listing;
	const char *name;

	if (!unlinkat(parent, path, 0) || depth == DEPTH_LIMIT ||
	    !listing_open(&listing, parent, path, O_NOFOLLOW))
		return;
	while ((name = listing_next(&listing)))
		remove_tree(listing.fd, name, depth + 1);
	unlinkat(parent, path, AT_REMOVEDIR);
}

void folder_remove(const struct folder *folder)
{
	if (folder_exists(folder))
		remove_tree(AT_FDCWD, folder->path, 0);
}

/* @text is the end of a folder's name, from the process's number on. */
static never_inline bool has_ended(const char *text)
{
	struct process process = { 0 };
	char *rest;
	const int error = read_process((pid_t)strtol(text, &rest, 10), &process);

	return error ? error == -ENOENT
		     : *rest == '.' && process.start != strtoull(rest + 1, NULL, 10);
}

static void remove_leftovers(void)
{
	const struct folder start = common_start();
	const char *stem = start.path + strlen(SHARED_MEMORY "/"), *name;
	struct listing listing;

	if (!listing_open(&listing, AT_FDCWD, SHARED_MEMORY, 0))
		return;
	while ((name = listing_next(&listing)))
		if (!strncmp(name, stem, strlen(stem)) && has_ended(name + strlen(stem)) &&
		    is_private(listing.fd, name))
			remove_tree(listing.fd, name, 0);
}

/* Looking for leftovers reads a file for each process that has a folder, so it is done once. */
bool folder_make(const struct folder *folder)
{
	static atomic_bool looked;

	if (!mkdir(folder->path, S_IRWXU) && !atomic_exchange(&looked, true))
		remove_leftovers();
	return folder_exists(folder);
}

static void make_parents(const struct folder *folder, struct path *path)
{
	if (!path->text[0])
		return;
	for (char *slash = path->text + strlen(folder->path); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path->text, S_IRWXU);
		*slash = '/';
	}
}

int folder_open(const struct folder *folder, const char *name, int flags)
{
	struct path path = join(folder->path, name);
	const int fd = open_at(AT_FDCWD, path.text, flags);

	if (fd >= 0 || errno != ENOENT || !(flags & O_CREAT))
		return fd;
	make_parents(folder, &path);
	return open_at(AT_FDCWD, path.text, flags);
}

bool folder_has(const struct folder *folder, const char *name)
{
	struct stat status;

	return look_at(AT_FDCWD, join(folder->path, name).text, &status, AT_SYMLINK_NOFOLLOW);
}

void folder_unlink(const struct folder *folder, const char *name)
{
	remove_tree(AT_FDCWD, join(folder->path, name).text, 0);
}

void folder_add_folder(const struct folder *folder, const char *name)
{
	struct path path = join(folder->path, name);

	if (mkdir(path.text, S_IRWXU) && errno == ENOENT) {
		make_parents(folder, &path);
		mkdir(path.text, S_IRWXU);
	}
}

void folder_add_link(const struct folder *folder, const char *name, const char *target)
{
	struct path path = join(folder->path, name);

	if (syscall(SYS_symlinkat, target, AT_FDCWD, path.text) && errno == ENOENT) {
		make_parents(folder, &path);
		syscall(SYS_symlinkat, target, AT_FDCWD, path.text);
	}
}

static bool overwrite(int fd, const char *text, size_t from, size_t to)
{
	return lseek(fd, (off_t)from, SEEK_SET) >= 0 &&
	       file_write(fd, text + from, to - from) == (ssize_t)(to - from);
}

/*
 * A file's bytes and its size do not change at one instant, and a reader takes no lock. So the size
 * changes in a step of its own, which adds or removes only empty lines. Otherwise a counter that
 * goes from 14 to 1038 could be read as 103.
 */
static bool replace(int fd, const char *text)
{
	char bytes[TEXT_LIMIT];
	const size_t length = strlen(text);
	const long got = syscall(SYS_pread64, fd, bytes, sizeof(bytes), 0);
	const size_t old_length = got > 0 ? got : 0;

	if (old_length == length && !memcmp(bytes, text, length))
		return true;
	if (!old_length || length > sizeof(bytes))
		return overwrite(fd, text, 0, length) && !syscall(SYS_ftruncate, fd, length);
	memset(bytes, '\n', sizeof(bytes));
	if (length > old_length && !overwrite(fd, bytes, old_length, length))
		return false;
	memcpy(bytes, text, length); /* NOLINT(bugprone-not-null-terminated-result) */
	return overwrite(fd, bytes, 0, max_u64(length, old_length)) &&
	       (length >= old_length || !syscall(SYS_ftruncate, fd, length));
}

void folder_put(const struct folder *folder, const char *name, const char *text)
{
	const int fd = folder_open(folder, name, O_RDWR | O_CREAT | O_NOFOLLOW);

	if (fd < 0)
		return;
	if (!replace(fd, text))
		folder_unlink(folder, name);
	syscall(SYS_close, fd);
}

void folder_mirror(const struct folder *folder, const char *name)
{
	const struct path theirs = join(name, "/");
	struct listing listing;
	struct stat status;
	const char *entry;

	folder_add_folder(folder, name);
	if (listing_open(&listing, AT_FDCWD, name, 0)) {
		while ((entry = listing_next(&listing))) {
			const struct path path = join(theirs.text, entry);

			folder_add_link(folder, path.text, path.text);
		}
	}

	/* What the machine no longer has. */
	if (listing_open(&listing, AT_FDCWD, join(folder->path, name).text, 0))
		while ((entry = listing_next(&listing)))
			if (!look_at(listing.fd, entry, &status, 0) && errno == ENOENT)
				unlinkat(listing.fd, entry, 0);
}
