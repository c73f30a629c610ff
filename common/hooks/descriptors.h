/* SPDX-License-Identifier: MIT */
/* The hooks on close() and its kin. */
#ifndef HOOKS_DESCRIPTORS_H
#define HOOKS_DESCRIPTORS_H

/* Closes a descriptor of the program's, with @next. A library that must know of it has its own. */
int hook_closing(int fd, int (*next)(int fd));

#endif
