/* SPDX-License-Identifier: MIT */
/*
 * The library's own descriptors, in a table that it shares with a program that knows nothing of
 * them. A program may close all that it did not open, and reuse the numbers; our next write would
 * then go into one of its files. So ours are moved far above the numbers that programs get or
 * choose, and the hooks on close() and its kin pass over them.
 *
 * Nothing here takes a lock or is a cancellation point, and errno is left alone.
 */
#ifndef UTIL_FD_H
#define UTIL_FD_H

#include "util/base.h"

/* Takes a close-on-exec descriptor, and gives the number to use instead. Passes errors through. */
int fd_keep(int fd);

/* A kept duplicate of @fd; -1, with errno set, if there is no room. */
int fd_keep_copy(int fd);

/*
 * For a descriptor that the program is told of. Gives a kept duplicate for our own use or, where
 * descriptors are scarce, keeps @fd where it is and gives that.
 */
int fd_keep_beside(int fd);

/* Closes any descriptor, but not a kept one whose number has gone to another file. Takes -1. */
void fd_close(int fd);

/* Closes @kept, from fd_keep_beside(@fd), and @fd too unless the program has done so. */
void fd_close_beside(int kept, int fd);

/* For one that libc's close() must see: stops keeping it. False if it is no longer ours. */
bool fd_release(int fd);

/* For the hooks. In the child of a fork nothing is kept. */
bool fd_is_kept(int fd);

/* None is kept from this number on. */
int fd_kept_end(void);

/* As close_range(2), but for the kept descriptors: calls @close_span for what lies between them. */
int fd_close_others(unsigned int first, unsigned int last, int flags,
		    int (*close_span)(unsigned int first, unsigned int last, int flags));

/* With effect from the next intercept_install(), raw system calls pass over them too. */
void fd_watch_calls(void);

#endif
