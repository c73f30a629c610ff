/* SPDX-License-Identifier: MIT */
/* The libraries whose place this one takes. */
#ifndef ABI_SYSTEM_H
#define ABI_SYSTEM_H

#define LIBIBVERBS "libibverbs.so.1"
#define LIBMLX5 "libmlx5.so.1"

/* And one that it stands in front of. */
#define LIBMNL "libmnl.so.0"

/* The system's own function of that name, in one of those, or NULL. */
void *system_function(const char *name, void *_Atomic *cache);

#define SYSTEM(name)                                           \
	({                                                     \
		static void *_Atomic cache;                    \
		(typeof(&name))system_function(#name, &cache); \
	})

#endif
