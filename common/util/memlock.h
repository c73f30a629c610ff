/* SPDX-License-Identifier: MIT */
/* How much memory the kernel lets this process pin. */
#ifndef UTIL_MEMLOCK_H
#define UTIL_MEMLOCK_H

#include "util/base.h"

#define MEMLOCK_UNLIMITED UINT64_MAX

/* RLIMIT_MEMLOCK in bytes, unless CAP_IPC_LOCK lifts it. */
uint64_t memlock_limit(void);

#endif
