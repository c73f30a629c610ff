/* SPDX-License-Identifier: MIT */
/* Exporting a function under the name of one of libc's. */
#ifndef HOOKS_EXPORT_H
#define HOOKS_EXPORT_H

#include "util/base.h"

/* Only the symbol is libc's, so that its headers cannot rename, wrap or annotate the function. */
#define EXPORT(function, symbol)                                          \
	extern exported typeof(function) export_##symbol __asm__(#symbol) \
		__attribute__((alias(#function)))

/* On a 64-bit machine the large-file functions are the ordinary ones under another name. */
#define EXPORT_BOTH(function, symbol) \
	EXPORT(function, symbol);     \
	EXPORT(function, symbol##64)

_Static_assert(sizeof(long) == sizeof(uint64_t), "the machine is a 64-bit one");

/* How libc ends a fortified program that was about to overflow a buffer. */
extern void __chk_fail(void) __attribute__((noreturn));

#endif
