/* SPDX-License-Identifier: MIT */
/* The libraries whose place this one takes. */
#ifndef ABI_SYSTEM_H
#define ABI_SYSTEM_H

#define LIBIBVERBS "libibverbs.so.1"
#define LIBMLX5 "libmlx5.so.1"

#endif
