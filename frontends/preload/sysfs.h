/* SPDX-License-Identifier: MIT */
/* The files under /sys and /dev/vfio by which a program finds the modelled card. */
#ifndef PRELOAD_SYSFS_H
#define PRELOAD_SYSFS_H

#include <dirent.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "util/base.h"

enum node_kind {
	NODE_ABSENT, /* hides whatever the host has under this name */
	NODE_FOLDER, /* holds only our nodes */
	NODE_SHARED_FOLDER, /* holds the host's files too */
	NODE_TEXT,
	NODE_LINK,
	NODE_CONTAINER,
	NODE_GROUP,
	NODE_UNSAFE_GROUP, /* what a host without an IOMMU has in place of a group */
};

struct node {
	const char *path;
	enum node_kind kind;
	const char *text; /* the contents, or the link's target */
};

/* NULL if @path is the host's business, as every relative path is. */
const struct node *sysfs_find(const char *path, bool follow);

/* The child of @folder that comes after @previous, which is NULL at first. NULL after the last. */
const struct node *sysfs_child(const struct node *folder, const struct node *previous);

/* As the system calls, but with negative errnos. */
int sysfs_open(const struct node *node, int flags);
int sysfs_stat(const struct node *node, struct stat *status);
int sysfs_access(const struct node *node, int mode);
ssize_t sysfs_readlink(const struct node *node, char *buffer, size_t size);

/* As opendir() and its kin. All but the first take the host's streams too. */
DIR *listing_open(const struct node *folder);
struct dirent *listing_read(DIR *stream);
void listing_rewind(DIR *stream);
int listing_close(DIR *stream);

#endif
