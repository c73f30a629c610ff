/* SPDX-License-Identifier: MIT */
/* VFIO's system calls, on one group that holds the modelled card. Errors are negative errnos. */
#ifndef PRELOAD_VFIO_H
#define PRELOAD_VFIO_H

#include "frontends/preload/file.h"

int vfio_open(enum file_kind kind, int flags);
int vfio_ioctl(struct file file, unsigned int request, void *argument);
ssize_t vfio_transfer(struct file file, void *data, size_t length, off_t offset, bool write);

/* *@address is the caller's hint, and then the result. */
int vfio_mmap(struct file file, void **address, size_t length, int protection, int flags,
	      off_t offset);

/* Releases whatever no descriptor or mapping refers to any more. Leaves errno alone. */
void vfio_collect(void);

#endif
