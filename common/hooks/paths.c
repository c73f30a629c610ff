/* SPDX-License-Identifier: MIT */
/* The functions of libc that take a path. Each looks it up in the table, and calls the next one. */
#undef _FILE_OFFSET_BITS /* which would rename the functions that we look for */

#include "hooks/paths.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "hooks/export.h"

/* clang-format off */
#define FUNCTIONS(X) \
	X(open) X(openat) X(fopen) X(stat) X(lstat) X(fstatat) X(statx) X(access) X(eaccess) \
	X(faccessat) X(readlink) X(readlinkat) X(realpath) X(canonicalize_file_name) X(opendir) \
	X(scandir) X(glob) X(chdir) X(getxattr) X(lgetxattr) X(listxattr) X(llistxattr)
/* clang-format on */

#define X(name) static void *next_##name;
FUNCTIONS(X)
#undef X

/* Another library's constructor may call before ours has run. */
static void *find_next(void **address, const char *name)
{
	if (unlikely(!__atomic_load_n(address, __ATOMIC_RELAXED)))
		__atomic_store_n(address, dlsym(RTLD_NEXT, name), __ATOMIC_RELAXED);
	return __atomic_load_n(address, __ATOMIC_RELAXED);
}

#define next(name) ((typeof(&name))find_next(&next_##name, #name))

/* Most of them are allowed in a signal handler, and dlsym() is not. */
__attribute__((constructor)) static void find_all(void)
{
#define X(name) find_next(&next_##name, #name);
	FUNCTIONS(X)
#undef X
}

bool lookup_replace(struct lookup *lookup, size_t length, const char *text)
{
	const size_t head = strlen(text), tail = strlen(lookup->path + length) + 1;

	if (head + tail > sizeof(lookup->path))
		return false;
	memmove(lookup->path + head, lookup->path + length, tail);
	memcpy(lookup->path, text, head);
	return true;
}

const char *path_within(const char *path, const char *folder)
{
	const size_t length = strlen(folder);

	return !strncmp(path, folder, length) && (!path[length] || path[length] == '/')
		       ? path + length
		       : NULL;
}

static bool copy_tidily(char *to, size_t room, const char *from)
{
	for (; room; room--) {
		while (from[0] == '/' && (from[1] == '/' || (from[1] == '.' && from[2] == '/')))
			from += from[1] == '/' ? 1 : 2;
		if (!(*to++ = *from++))
			return true;
	}
	return false;
}

static never_inline bool search_table(const char *path, struct lookup *lookup)
{
	const int saved_errno = errno;
	bool found = false;

	if (!copy_tidily(lookup->path, sizeof(lookup->path), path))
		return false;
	for (const struct redirect *row = redirects; row->prefix && !found; row++)
		found = !strncmp(lookup->path, row->prefix, strlen(row->prefix)) &&
			row->follow(lookup);
	errno = saved_errno;
	return found;
}

/* The C library declares that @path is never NULL, yet programs expect EFAULT for it. */
static bool in_reach(const char *volatile path)
{
	return path && (!strncmp(path, "/sys/", 5) || !strncmp(path, "/dev/", 5));
}

/* Gives @path itself, or the one in @lookup. */
static const char *redirect(const char *path, bool reads, struct lookup *lookup)
{
	lookup->reads = reads;
	lookup->open = NULL;
	return unlikely(in_reach(path)) && search_table(path, lookup) ? lookup->path : path;
}

static int with_errno(int result)
{
	if (result >= 0)
		return result;
	errno = -result;
	return -1;
}

/* As in sysfs, not even root can write to the files. */
static bool forbids_writing(const char *path, const struct lookup *lookup, bool creates)
{
	struct stat status;

	if (path != lookup->path ||
	    (next(stat)(path, &status) ? !creates : S_ISCHR(status.st_mode)))
		return false;
	errno = EACCES;
	return true;
}

static bool takes_mode(int flags)
{
	return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
}

#define MODE_AFTER(flags)                                             \
	({                                                            \
		va_list rest;                                         \
		mode_t given;                                         \
		va_start(rest, flags);                                \
		given = takes_mode(flags) ? va_arg(rest, mode_t) : 0; \
		va_end(rest);                                         \
		given;                                                \
	})

/* @folder is NULL for open(), which another preloaded library may treat apart from openat(). */
static int open_path(const int *folder, const char *path, int flags, mode_t mode)
{
	struct lookup lookup;

	path = redirect(path, true, &lookup);
	if (lookup.open && !(flags & O_DIRECTORY))
		return with_errno(lookup.open(flags));
	if (flags & (O_ACCMODE | O_CREAT | O_TRUNC) &&
	    forbids_writing(path, &lookup, flags & O_CREAT))
		return -1;
	return folder ? next(openat)(*folder, path, flags, mode) : next(open)(path, flags, mode);
}

static int hook_open(const char *path, int flags, ...)
{
	return open_path(NULL, path, flags, MODE_AFTER(flags));
}
EXPORT_BOTH(hook_open, open);

static int hook_openat(int folder, const char *path, int flags, ...)
{
	return open_path(&folder, path, flags, MODE_AFTER(flags));
}
EXPORT_BOTH(hook_openat, openat);

static int checked_open(const char *path, int flags)
{
	if (takes_mode(flags))
		__chk_fail();
	return open_path(NULL, path, flags, 0);
}
EXPORT(checked_open, __open_2);
EXPORT(checked_open, __open64_2);

static int checked_openat(int folder, const char *path, int flags)
{
	if (takes_mode(flags))
		__chk_fail();
	return open_path(&folder, path, flags, 0);
}
EXPORT(checked_openat, __openat_2);
EXPORT(checked_openat, __openat64_2);

static FILE *hook_fopen(const char *path, const char *mode)
{
	struct lookup lookup;
	FILE *stream;
	int fd;

	path = redirect(path, true, &lookup);
	if (path == lookup.path && strpbrk(mode, "wa+") &&
	    forbids_writing(path, &lookup, *mode != 'r'))
		return NULL;
	if (!lookup.open)
		return next(fopen)(path, mode);
	fd = with_errno(lookup.open(O_RDWR | (strchr(mode, 'e') ? O_CLOEXEC : 0)));
	stream = fd < 0 ? NULL : fdopen(fd, "r");
	if (fd >= 0 && !stream)
		close(fd);
	return stream;
}
EXPORT_BOTH(hook_fopen, fopen);

/* Defines hook_NAME, for a function whose only business with us is its parameter `path`. */
#define PLAIN(type, name, reads, arguments, ...)       \
	static type hook_##name(__VA_ARGS__)           \
	{                                              \
		struct lookup lookup;                  \
                                                       \
		path = redirect(path, reads, &lookup); \
		return next(name) arguments;           \
	}                                              \
	EXPORT(hook_##name, name)

/* clang-format off */
PLAIN(int, stat, false, (path, status), const char *path, struct stat *status);
PLAIN(int, lstat, false, (path, status), const char *path, struct stat *status);
PLAIN(int, fstatat, false, (folder, path, status, flags),
      int folder, const char *path, struct stat *status, int flags);
PLAIN(int, statx, false, (folder, path, flags, mask, status),
      int folder, const char *path, int flags, unsigned int mask, struct statx *status);
PLAIN(ssize_t, readlink, false, (path, text, size), const char *path, char *text, size_t size);
PLAIN(ssize_t, readlinkat, false, (folder, path, text, size),
      int folder, const char *path, char *text, size_t size);
PLAIN(char *, canonicalize_file_name, false, (path), const char *path);
PLAIN(DIR *, opendir, true, (path), const char *path);
PLAIN(int, scandir, true, (path, list, filter, compare),
      const char *path, struct dirent ***list, int (*filter)(const struct dirent *),
      int (*compare)(const struct dirent **, const struct dirent **));
PLAIN(int, chdir, true, (path), const char *path);
PLAIN(ssize_t, getxattr, false, (path, name, value, size),
      const char *path, const char *name, void *value, size_t size);
PLAIN(ssize_t, lgetxattr, false, (path, name, value, size),
      const char *path, const char *name, void *value, size_t size);
PLAIN(ssize_t, listxattr, false, (path, list, size), const char *path, char *list, size_t size);
PLAIN(ssize_t, llistxattr, false, (path, list, size), const char *path, char *list, size_t size);
/* clang-format on */

EXPORT(hook_stat, stat64);
EXPORT(hook_lstat, lstat64);
EXPORT(hook_fstatat, fstatat64);
EXPORT(hook_scandir, scandir64);

/* Programs that were built against glibc 2.32 or older, as conda's are, call these three. */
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

static int old_fstatat(int version, int folder, const char *path, struct stat *status, int flags)
{
	return hook_fstatat(folder, path, status, flags);
}
EXPORT_BOTH(old_fstatat, __fxstatat);

static int hook_access(const char *path, int mode)
{
	struct lookup lookup;

	path = redirect(path, false, &lookup);
	return mode & W_OK && forbids_writing(path, &lookup, false) ? -1 : next(access)(path, mode);
}
EXPORT(hook_access, access);

static int hook_eaccess(const char *path, int mode)
{
	struct lookup lookup;

	path = redirect(path, false, &lookup);
	return mode & W_OK && forbids_writing(path, &lookup, false) ? -1
								    : next(eaccess)(path, mode);
}
EXPORT(hook_eaccess, eaccess);
EXPORT(hook_eaccess, euidaccess);

static int hook_faccessat(int folder, const char *path, int mode, int flags)
{
	struct lookup lookup;

	path = redirect(path, false, &lookup);
	if (mode & W_OK && forbids_writing(path, &lookup, false))
		return -1;
	return next(faccessat)(folder, path, mode, flags);
}
EXPORT(hook_faccessat, faccessat);

static ssize_t checked_readlink(const char *path, char *text, size_t size, size_t room)
{
	if (size > room)
		__chk_fail();
	return hook_readlink(path, text, size);
}
EXPORT(checked_readlink, __readlink_chk);

static ssize_t checked_readlinkat(int folder, const char *path, char *text, size_t size,
				  size_t room)
{
	if (size > room)
		__chk_fail();
	return hook_readlinkat(folder, path, text, size);
}
EXPORT(checked_readlinkat, __readlinkat_chk);

/* dlsym() may give the oldest version of realpath(), which does not allocate. */
static char *hook_realpath(const char *path, char *resolved)
{
	struct lookup lookup;

	if (!resolved)
		return hook_canonicalize_file_name(path);
	return next(realpath)(redirect(path, false, &lookup), resolved);
}
EXPORT(hook_realpath, realpath);

static char *checked_realpath(const char *path, char *resolved, size_t room)
{
	if (room < PATH_MAX)
		__chk_fail();
	return hook_realpath(path, resolved);
}
EXPORT(checked_realpath, __realpath_chk);

static void *glob_open(const char *path)
{
	return opendir(path);
}

static struct dirent *glob_read(void *stream)
{
	return readdir(stream);
}

static void glob_close(void *stream)
{
	closedir(stream);
}

/* glob() can be given the functions with which it looks, so its answers keep their own names. */
static int hook_glob(const char *pattern, int flags, int (*failed)(const char *, int),
		     glob_t *found)
{
	if (in_reach(pattern) && !(flags & GLOB_ALTDIRFUNC)) {
		found->gl_opendir = glob_open;
		found->gl_readdir = glob_read;
		found->gl_closedir = glob_close;
		found->gl_stat = hook_stat;
		found->gl_lstat = hook_lstat;
		flags |= GLOB_ALTDIRFUNC;
	}
	return next(glob)(pattern, flags, failed, found);
}
EXPORT_BOTH(hook_glob, glob);
