/* SPDX-License-Identifier: MIT */
/*
 * A program that loads libibverbs or libmlx5 by hand would bypass a preloaded library. So it is
 * handed this one instead, which has every function of both.
 *
 * The C library's dlopen() and dlvsym() act on behalf of their caller, whom they know by the return
 * address. Every other call must therefore reach them as a tail call, in every kind of build.
 */
#include <dlfcn.h>
#include <string.h>

#include "abi/system.h"
#include "util/base.h"

#ifdef __clang__
#define tail_calling __attribute__((disable_sanitizer_instrumentation, no_sanitize("address")))
#define tail_call __attribute__((musttail)) return
#else
#define tail_calling __attribute__((optimize("O2"), no_sanitize("address", "thread", "undefined")))
#define tail_call return
#endif

/* The handle of this library, once a program has been given it. */
static void *own_handle;

static bool is_replaced(const char *file)
{
	static const char *const names[] = { LIBIBVERBS, "libibverbs.so", LIBMLX5, "libmlx5.so" };
	const char *slash = strrchr(file, '/');

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!strcmp(slash ? slash + 1 : file, names[i]))
			return true;
	return false;
}

static never_inline void *open_this_library(typeof(&dlopen) next, const char *file, int flags)
{
	Dl_info self;
	void *handle;

	/* The system's library stays loaded, to serve the other providers, wherever the program
	 * found it. */
	if (!next(file, flags) && flags & RTLD_NOLOAD)
		return NULL;
	if (!dladdr(&own_handle, &self))
		return NULL;
	handle = next(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
	__atomic_store_n(&own_handle, handle, __ATOMIC_RELAXED);
	return handle;
}

exported tail_calling void *dlopen(const char *file, int flags)
{
	typeof(&dlopen) next = dlsym(RTLD_NEXT, "dlopen");

	if (file && is_replaced(file))
		return open_this_library(next, file, flags);
	tail_call next(file, flags);
}

/* Our symbols have no versions, so that they stand in for the current one of each. */
exported tail_calling void *dlvsym(void *handle, const char *name, const char *version)
{
	typeof(&dlvsym) next = dlsym(RTLD_NEXT, "dlvsym");

	if (handle && handle == __atomic_load_n(&own_handle, __ATOMIC_RELAXED))
		return dlsym(handle, name);
	tail_call next(handle, name, version);
}
