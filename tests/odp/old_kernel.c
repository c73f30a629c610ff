/* SPDX-License-Identifier: MIT */
/* Linked into a test, makes a new kernel look like Linux 6.1: no WP_ASYNC and no PROCMAP_QUERY. */
#include <linux/userfaultfd.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/base.h"

#define FEATURES_OF_6_1 ((UFFD_FEATURE_WP_HUGETLBFS_SHMEM << 1) - 1)
#define PROCMAP_QUERY_TYPE 'f'
#define PROCMAP_QUERY_NUMBER 17

exported int ioctl(int fd, unsigned long request, ...)
{
	void *argument;
	va_list rest;
	int result;

	va_start(rest, request);
	argument = va_arg(rest, void *);
	va_end(rest);

	if (_IOC_TYPE(request) == PROCMAP_QUERY_TYPE && _IOC_NR(request) == PROCMAP_QUERY_NUMBER) {
		errno = ENOTTY;
		return -1;
	}
	result = (int)syscall(SYS_ioctl, fd, request, argument);
	if (!result && request == UFFDIO_API)
		((struct uffdio_api *)argument)->features &= FEATURES_OF_6_1;
	return result;
}
