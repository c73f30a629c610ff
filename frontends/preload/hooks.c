/* SPDX-License-Identifier: MIT */
/* The functions of libc that act on the emulated descriptors. Each passes all others on. */
#include <linux/vfio.h>
#include <stdarg.h>

#include "frontends/preload/bar.h"
#include "frontends/preload/next.h"
#include "frontends/preload/vfio.h"
#include "hooks/descriptors.h"
#include "hooks/export.h"

static ssize_t with_errno(ssize_t result)
{
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}

int hook_closing(int fd, int (*next_close)(int fd))
{
	bool ours = file_find(fd).kind != FILE_NONE;
	int result = next_close(fd);

	if (ours)
		vfio_collect();
	return result;
}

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
