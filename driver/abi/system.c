/* SPDX-License-Identifier: MIT */
/* Finding the system's own libraries, which are loaded only if something needs them. */
#include "abi/system.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

static const char *library_with(const char *name)
{
	if (!strncmp(name, "mnl_", 4))
		return LIBMNL;
	return strstr(name, "mlx5dv") ? LIBMLX5 : LIBIBVERBS;
}

void *system_function(const char *name, void *_Atomic *cache)
{
	void *function = atomic_load_explicit(cache, memory_order_relaxed);
	void *(*open_library)(const char *file, int flags);
	void *library;

	if (function)
		return function;

	/* Not our own dlopen(), which would lead back here. */
	open_library = dlsym(RTLD_NEXT, "dlopen");
	library = open_library(library_with(name), RTLD_NOW | RTLD_LOCAL);
	function = library ? dlsym(library, name) : NULL;
	atomic_store_explicit(cache, function, memory_order_relaxed);
	return function;
}
