/* SPDX-License-Identifier: MIT */
/* A stand-in for the system's libibverbs, with one device of another provider. */
#ifndef TESTS_VERBS_PROVIDER_PROVIDER_H
#define TESTS_VERBS_PROVIDER_PROVIDER_H

#include "util/base.h"

#define PROVIDER_DEVICE "other0"

/* The names of the calls that it has had since this was last asked, each followed by a blank. */
exported const char *provider_calls(void);

#endif
