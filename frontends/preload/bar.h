/* SPDX-License-Identifier: MIT */
/* Mappings of the BAR. The caller serialises all but bar_unmapping(). */
#ifndef PRELOAD_BAR_H
#define PRELOAD_BAR_H

#include "model/host/host.h"

/* As vfio_mmap(). */
int bar_map(struct host *host, void **address, size_t length, int protection, int flags,
	    uint64_t offset);

/* To be called before any range is unmapped or replaced. True if some of it was the BAR. */
bool bar_unmapping(void *address, size_t length);
bool bar_is_mapped(void);

/* While the card decodes no memory, an access raises SIGBUS. */
void bar_set_decoding(bool decoding);

/* Around a reset, so that the card does not find the stores of its former life. */
void bar_disconnect(struct host *host);
int bar_connect(struct host *host);

void bar_release(struct host *host);

/* In the child of a fork, whose mappings still reach the parent's card. */
void bar_abandon(void);

#endif
