/* SPDX-License-Identifier: MIT */
/*
 * Showing a program files that the kernel does not have. They are real files in another folder, and
 * each function of libc that takes a path is led there. Only absolute paths are; what lies below an
 * open folder, or the current one, the kernel then finds by itself.
 */
#ifndef HOOKS_PATHS_H
#define HOOKS_PATHS_H

#include "util/base.h"

/* Longer paths are left to the kernel. */
#define LOOKUP_PATH_MAX 384

struct lookup {
	char path[LOOKUP_PATH_MAX]; /* with no doubled slash, and no "." between slashes */
	bool reads; /* the caller wants what the file or folder holds, and not only that it exists
		     */

	/* Set for a device, which this opens. Gives a descriptor or a negative errno. */
	int (*open)(int flags);
};

struct redirect {
	const char *prefix;

	/* Changes lookup->path, which starts with the prefix. False leaves it to the kernel. */
	bool (*follow)(struct lookup *lookup);
};

/* Each library that has the hooks has its own table. An empty row ends it. */
extern const struct redirect redirects[];

/* Puts @text in the place of the path's first @length bytes. False if that would not fit. */
bool lookup_replace(struct lookup *lookup, size_t length, const char *text);

/* What follows @folder in @path: "", or a slash and more. NULL if @path is not in it. */
const char *path_within(const char *path, const char *folder);

#endif
