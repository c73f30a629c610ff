/* SPDX-License-Identifier: MIT */
/*
 * Tells on-demand paging of the calls that take pages away, before they do.
 *
 * userfaultfd reports these calls too, but not at the best moment. It reports madvise() before the
 * pages go, and munmap() and mremap() only when another thread could already have the addresses.
 */
#include <dlfcn.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "odp/odp.h"

#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* An allocator may call these before any constructor has run; the kernel is then asked directly. */
static struct {
	int (*madvise)(void *, size_t, int);
	int (*munmap)(void *, size_t);
	void *(*mremap)(void *, size_t, size_t, int, ...);
} next;

__attribute__((constructor)) static void find_next(void)
{
	next.madvise = dlsym(RTLD_NEXT, "madvise");
	next.munmap = dlsym(RTLD_NEXT, "munmap");
	next.mremap = dlsym(RTLD_NEXT, "mremap");
}

/* Of later advice, MADV_GUARD_INSTALL discards pages and raises no event, and more may follow. */
static bool may_discard(int advice)
{
	return advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_FREE ||
	       advice == MADV_REMOVE || advice > MADV_COLLAPSE;
}

exported int madvise(void *memory, size_t length, int advice)
{
	struct odp_change change;
	int result;

	odp_change_begin(&change, memory, may_discard(advice) ? length : 0);
	result = next.madvise ? next.madvise(memory, length, advice)
			      : (int)syscall(SYS_madvise, memory, length, advice);
	odp_change_end(&change, true);
	return result;
}

exported int munmap(void *memory, size_t length)
{
	struct odp_change change;
	int result;

	odp_change_begin(&change, memory, length);
	result = next.munmap ? next.munmap(memory, length)
			     : (int)syscall(SYS_munmap, memory, length);
	odp_change_end(&change, false);
	return result;
}

exported void *mremap(void *memory, size_t length, size_t new_length, int flags, ...)
{
	struct odp_change change;
	void *target = NULL, *result;
	va_list rest;

	va_start(rest, flags);
	if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP))
		target = va_arg(rest, void *);
	va_end(rest);

	odp_change_begin(&change, memory, length);
	result = next.mremap
			 ? next.mremap(memory, length, new_length, flags, target)
			 : (void *)syscall(SYS_mremap, memory, length, new_length, flags, target);
	odp_change_end(&change, false);
	return result;
}
