/* SPDX-License-Identifier: MIT */
/* The functions of libc that we export. Each picks out what is emulated, and passes the rest on. */
#include <linux/vfio.h>
#include <stdarg.h>
#include <string.h>

#include "frontends/preload/bar.h"
#include "frontends/preload/next.h"
#include "frontends/preload/sysfs.h"
#include "frontends/preload/vfio.h"

/* Only the symbol is libc's, so that its headers cannot rename, wrap or annotate the function. */
#define EXPORT(function, symbol)                                          \
	extern exported typeof(function) export_##symbol __asm__(#symbol) \
		__attribute__((alias(#function)))

/* On a 64-bit machine the large-file functions are the ordinary ones under another name. */
#define EXPORT_BOTH(function, symbol) \
	EXPORT(function, symbol);     \
	EXPORT(function, symbol##64)

_Static_assert(sizeof(long) == sizeof(uint64_t), "the machine is a 64-bit one");

/* How libc ends a fortified program that was about to overflow a buffer. */
extern void __chk_fail(void) __attribute__((noreturn));

static ssize_t with_errno(ssize_t result)
{
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}

static bool takes_mode(int flags)
{
	return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
}

/* A folder that the host has too is opened there. */
static const struct node *find_to_open(const char *path, int flags)
{
	const struct node *node = sysfs_find(path, !(flags & O_NOFOLLOW));

	return node && node->kind != NODE_SHARED_FOLDER ? node : NULL;
}

static int hook_open(const char *path, int flags, ...)
{
	const struct node *node = find_to_open(path, flags);
	va_list rest;
	mode_t mode;

	va_start(rest, flags);
	mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
	va_end(rest);
	return node ? with_errno(sysfs_open(node, flags)) : next(open)(path, flags, mode);
}
EXPORT_BOTH(hook_open, open);

static int hook_openat(int folder, const char *path, int flags, ...)
{
	const struct node *node = find_to_open(path, flags);
	va_list rest;
	mode_t mode;

	va_start(rest, flags);
	mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
	va_end(rest);
	return node ? with_errno(sysfs_open(node, flags)) : next(openat)(folder, path, flags, mode);
}
EXPORT_BOTH(hook_openat, openat);

static int checked_open(const char *path, int flags)
{
	if (takes_mode(flags))
		__chk_fail();
	return hook_open(path, flags);
}
EXPORT(checked_open, __open_2);
EXPORT(checked_open, __open64_2);

static int checked_openat(int folder, const char *path, int flags)
{
	if (takes_mode(flags))
		__chk_fail();
	return hook_openat(folder, path, flags);
}
EXPORT(checked_openat, __openat_2);
EXPORT(checked_openat, __openat64_2);

static FILE *hook_fopen(const char *path, const char *mode)
{
	const struct node *node = find_to_open(path, 0);
	FILE *stream;
	int fd;

	if (!node)
		return next(fopen)(path, mode);
	fd = with_errno(sysfs_open(node, (strpbrk(mode, "wa+") ? O_RDWR : O_RDONLY) |
						 (strchr(mode, 'e') ? O_CLOEXEC : 0)));
	if (fd < 0)
		return NULL;
	stream = fdopen(fd, "r");
	if (!stream)
		next(close)(fd);
	return stream;
}
EXPORT_BOTH(hook_fopen, fopen);

static int hook_stat(const char *path, struct stat *status)
{
	const struct node *node = sysfs_find(path, true);

	return node ? with_errno(sysfs_stat(node, status)) : next(stat)(path, status);
}
EXPORT_BOTH(hook_stat, stat);

static int hook_lstat(const char *path, struct stat *status)
{
	const struct node *node = sysfs_find(path, false);

	return node ? with_errno(sysfs_stat(node, status)) : next(lstat)(path, status);
}
EXPORT_BOTH(hook_lstat, lstat);

static int hook_fstatat(int folder, const char *path, struct stat *status, int flags)
{
	const struct node *node = sysfs_find(path, !(flags & AT_SYMLINK_NOFOLLOW));

	return node ? with_errno(sysfs_stat(node, status))
		    : next(fstatat)(folder, path, status, flags);
}
EXPORT_BOTH(hook_fstatat, fstatat);

/* Programs that were built against glibc 2.32 or older, as conda's are, call these two. */
static int old_stat(int version, const char *path, struct stat *status)
{
	return hook_stat(path, status);
}
EXPORT_BOTH(old_stat, __xstat);

static int old_lstat(int version, const char *path, struct stat *status)
{
	return hook_lstat(path, status);
}
EXPORT_BOTH(old_lstat, __lxstat);

static int hook_statx(int folder, const char *path, int flags, unsigned int mask,
		      struct statx *extended)
{
	const struct node *node = sysfs_find(path, !(flags & AT_SYMLINK_NOFOLLOW));
	struct stat status;

	if (!node)
		return next(statx)(folder, path, flags, mask, extended);
	if (with_errno(sysfs_stat(node, &status)))
		return -1;
	*extended = (struct statx){
		.stx_mask = STATX_BASIC_STATS,
		.stx_ino = status.st_ino,
		.stx_mode = status.st_mode,
		.stx_nlink = status.st_nlink,
		.stx_uid = status.st_uid,
		.stx_gid = status.st_gid,
		.stx_size = status.st_size,
		.stx_blksize = status.st_blksize,
	};
	return 0;
}
EXPORT(hook_statx, statx);

static int hook_access(const char *path, int mode)
{
	const struct node *node = sysfs_find(path, true);

	return node ? with_errno(sysfs_access(node, mode)) : next(access)(path, mode);
}
EXPORT(hook_access, access);

static int hook_faccessat(int folder, const char *path, int mode, int flags)
{
	const struct node *node = sysfs_find(path, !(flags & AT_SYMLINK_NOFOLLOW));

	return node ? with_errno(sysfs_access(node, mode))
		    : next(faccessat)(folder, path, mode, flags);
}
EXPORT(hook_faccessat, faccessat);

static ssize_t hook_readlink(const char *path, char *buffer, size_t size)
{
	const struct node *node = sysfs_find(path, false);

	return node ? with_errno(sysfs_readlink(node, buffer, size))
		    : next(readlink)(path, buffer, size);
}
EXPORT(hook_readlink, readlink);

static ssize_t checked_readlink(const char *path, char *buffer, size_t size, size_t room)
{
	if (size > room)
		__chk_fail();
	return hook_readlink(path, buffer, size);
}
EXPORT(checked_readlink, __readlink_chk);

static ssize_t hook_readlinkat(int folder, const char *path, char *buffer, size_t size)
{
	const struct node *node = sysfs_find(path, false);

	return node ? with_errno(sysfs_readlink(node, buffer, size))
		    : next(readlinkat)(folder, path, buffer, size);
}
EXPORT(hook_readlinkat, readlinkat);

static ssize_t checked_readlinkat(int folder, const char *path, char *buffer, size_t size,
				  size_t room)
{
	if (size > room)
		__chk_fail();
	return hook_readlinkat(folder, path, buffer, size);
}
EXPORT(checked_readlinkat, __readlinkat_chk);

static DIR *hook_opendir(const char *path)
{
	const struct node *node = sysfs_find(path, true);

	return node ? listing_open(node) : next(opendir)(path);
}
EXPORT(hook_opendir, opendir);

static struct dirent *hook_readdir(DIR *stream)
{
	return listing_read(stream);
}
EXPORT_BOTH(hook_readdir, readdir);

static void hook_rewinddir(DIR *stream)
{
	listing_rewind(stream);
}
EXPORT(hook_rewinddir, rewinddir);

static int hook_closedir(DIR *stream)
{
	return listing_close(stream);
}
EXPORT(hook_closedir, closedir);

static int hook_close(int fd)
{
	bool ours = file_find(fd).kind != FILE_NONE;
	int result = next(close)(fd);

	if (ours)
		vfio_collect();
	return result;
}
EXPORT(hook_close, close);

static int hook_ioctl(int fd, unsigned long request, ...)
{
	struct file file = file_find(_IOC_TYPE(request) == VFIO_TYPE ? fd : -1);
	void *argument;
	va_list rest;

	va_start(rest, request);
	argument = va_arg(rest, void *);
	va_end(rest);
	return file.kind ? with_errno(vfio_ioctl(file, request, argument))
			 : next(ioctl)(fd, request, argument);
}
EXPORT(hook_ioctl, ioctl);

static ssize_t hook_pread(int fd, void *data, size_t length, off_t offset)
{
	struct file file = file_find(fd);

	return file.kind ? with_errno(vfio_transfer(file, data, length, offset, false))
			 : next(pread)(fd, data, length, offset);
}
EXPORT_BOTH(hook_pread, pread);

static ssize_t checked_pread(int fd, void *data, size_t length, off_t offset, size_t room)
{
	if (length > room)
		__chk_fail();
	return hook_pread(fd, data, length, offset);
}
EXPORT(checked_pread, __pread_chk);
EXPORT(checked_pread, __pread64_chk);

static ssize_t hook_pwrite(int fd, const void *data, size_t length, off_t offset)
{
	struct file file = file_find(fd);

	return file.kind ? with_errno(vfio_transfer(file, (void *)data, length, offset, true))
			 : next(pwrite)(fd, data, length, offset);
}
EXPORT_BOTH(hook_pwrite, pwrite);

static void *hook_mmap(void *address, size_t length, int protection, int flags, int fd,
		       off_t offset)
{
	struct file file = file_find(flags & MAP_ANONYMOUS ? -1 : fd);
	bool replaces_bar = (flags & MAP_FIXED) && bar_unmapping(address, length);

	if (!file.kind)
		address = next(mmap)(address, length, protection, flags, fd, offset);
	else if (with_errno(vfio_mmap(file, &address, length, protection, flags, offset)))
		address = MAP_FAILED;
	if (replaces_bar)
		vfio_collect();
	return address;
}
EXPORT_BOTH(hook_mmap, mmap);

static int hook_munmap(void *address, size_t length)
{
	bool was_bar = bar_unmapping(address, length);
	int result = next(munmap)(address, length);

	if (was_bar)
		vfio_collect();
	return result;
}
EXPORT(hook_munmap, munmap);
