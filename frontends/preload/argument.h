/* SPDX-License-Identifier: MIT */
/* The arguments of VFIO's ioctls: structures that start with their size, in the caller's memory. */
#ifndef PRELOAD_ARGUMENT_H
#define PRELOAD_ARGUMENT_H

#include <linux/vfio.h>
#include <string.h>

#include "util/guard.h"

#define SIZE_THROUGH(object, member) (offsetof(typeof(object), member) + sizeof((object).member))

static inline int argument_copy(void *to, const void *from, size_t size)
{
	return guard_copy(to, from, size) ? 0 : -EFAULT;
}

static inline int argument_read(void *copy, const void *argument, size_t least)
{
	uint32_t size;

	if (!guard_copy(copy, argument, least))
		return -EFAULT;
	memcpy(&size, copy, sizeof(size));
	return size < least ? -EINVAL : 0;
}

/* @last is the last member that every caller must have. */
#define argument_get(copy, argument, last) \
	argument_read(&(copy), argument, SIZE_THROUGH(copy, last))
#define argument_put(argument, copy, last) \
	argument_copy(argument, &(copy), SIZE_THROUGH(copy, last))

#endif
