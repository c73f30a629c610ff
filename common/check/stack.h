/* SPDX-License-Identifier: MIT */
/* Call stacks, each known by a small number. Equal stacks have the same one, and 0 means none. */
#ifndef CHECK_STACK_H
#define CHECK_STACK_H

#include "util/base.h"

/* The innermost frames that are kept. */
#define STACK_DEPTH 16

/*
 * The stack of the caller, from where the program entered this library. Gives 0 once 65,535
 * different ones have been seen. Call it with no lock held that the loader could be waiting for.
 */
uint32_t stack_capture(void);

/* Its return addresses, innermost first. Gives how many. */
size_t stack_frames(uint32_t stack, const uintptr_t **frames);

/* Writes "f (file.c:12) < main (file.c:40)". One thread at a time. It calls no malloc. */
void stack_describe(uint32_t stack, char *text, size_t size);

#endif
