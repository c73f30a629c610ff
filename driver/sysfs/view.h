/* SPDX-License-Identifier: MIT */
/*
 * What a process sees in /sys/class/infiniband: a folder that describes its own cards or, if it has
 * not listed them itself, those of the nearest ancestor. A file is brought up to date when it is
 * opened.
 */
#ifndef SYSFS_VIEW_H
#define SYSFS_VIEW_H

#include "hooks/paths.h"
#include "sysfs/attributes.h"

/* Rows of the table of redirects: for the class, and for the paths that realpath() has given out.
 */
bool view_follow_class(struct lookup *lookup);
bool view_follow_folder(struct lookup *lookup);

/*
 * What the process does with its cards. Only the shared library has a view, so elsewhere these are
 * NULL. The last two come after a context is opened, and before it is closed.
 */
__attribute__((weak)) void view_listed(void);
__attribute__((weak)) void view_opened(struct device *device);
__attribute__((weak)) void view_closing(struct device *device);

#endif
