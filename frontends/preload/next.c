/* SPDX-License-Identifier: MIT */
/* Finds the next definition of each function that this library exports. */
#include "frontends/preload/next.h"

#include <dlfcn.h>

static const char *const names[NEXT_COUNT] = {
#define X(name) #name,
	NEXT_FUNCTIONS(X)
#undef X
};

static void *addresses[NEXT_COUNT];

void *next_address(enum next_function function)
{
	void *address = __atomic_load_n(&addresses[function], __ATOMIC_RELAXED);

	/* Other libraries' constructors may run before ours. */
	if (!address) {
		address = dlsym(RTLD_NEXT, names[function]);
		__atomic_store_n(&addresses[function], address, __ATOMIC_RELAXED);
	}
	return address;
}

/* dlsym() takes the loader's lock, for which an unmapping must never wait. */
__attribute__((constructor)) static void find_all(void)
{
	for (enum next_function function = 0; function < NEXT_COUNT; function++)
		next_address(function);
}
