/* SPDX-License-Identifier: MIT */
/* The descriptors that stand for VFIO's containers, groups and devices. */
#ifndef PRELOAD_FILE_H
#define PRELOAD_FILE_H

#include <sys/types.h>

#include "util/base.h"

enum file_kind { FILE_NONE, FILE_CONTAINER, FILE_GROUP, FILE_DEVICE };

struct file {
	enum file_kind kind;
	ino_t identity; /* never 0 */
	bool inherited; /* through fork(): the card behind it lives in another process */
};

/* Of kind FILE_NONE unless @fd is ours. Takes no lock, and leaves errno alone. */
struct file file_find(int fd);

/* The caller serialises the rest. */

/* Returns a descriptor. Of @flags only O_CLOEXEC counts. */
int file_create(enum file_kind kind, int flags);

/* Forgets the files of which no process has a descriptor left. */
void file_collect(void);
bool file_exists(enum file_kind kind);
void file_mark_inherited(void);

#endif
