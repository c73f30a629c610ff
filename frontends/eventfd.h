/* SPDX-License-Identifier: MIT */
/* An interrupt goes only to an eventfd: a write to anything else could block the card. */
#ifndef FRONTENDS_EVENTFD_H
#define FRONTENDS_EVENTFD_H

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "util/base.h"

/* Without /proc there is no telling, and any descriptor passes. */
static inline bool is_eventfd(int fd)
{
	static const char wanted[] = "anon_inode:[eventfd]";
	char path[40], target[sizeof(wanted) + 1] = "";

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return readlink(path, target, sizeof(target) - 1) < 0 || !strcmp(target, wanted);
}

#endif
