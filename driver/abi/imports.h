/* SPDX-License-Identifier: MIT */
/* Pointing one loaded library's calls at functions of ours, while all other callers go on as
 * before. */
#ifndef ABI_IMPORTS_H
#define ABI_IMPORTS_H

#include <link.h>

struct stand_in {
	const char *name;
	void *function;
};

/* @library is as dl_iterate_phdr() gives it. Gives 0, or the negative errno of mprotect(). */
int imports_redirect(const struct dl_phdr_info *library, const struct stand_in *stand_ins,
		     size_t count);

#endif
