/* SPDX-License-Identifier: MIT */
/* Big-endian words. They are structs, so that using one as a number does not compile. */
#ifndef UTIL_ENDIAN_H
#define UTIL_ENDIAN_H

#include <endian.h>

#include "util/base.h"

typedef struct __attribute__((may_alias)) {
	uint32_t raw;
} be32;

typedef struct __attribute__((may_alias)) {
	uint64_t raw;
} be64;

/* These four take any alignment. */
static always_inline uint32_t load_be32(const void *p)
{
	uint32_t raw;

	__builtin_memcpy(&raw, p, sizeof(raw));
	return be32toh(raw);
}

static always_inline uint64_t load_be64(const void *p)
{
	uint64_t raw;

	__builtin_memcpy(&raw, p, sizeof(raw));
	return be64toh(raw);
}

static always_inline void store_be32(void *p, uint32_t value)
{
	uint32_t raw = htobe32(value);

	__builtin_memcpy(p, &raw, sizeof(raw));
}

static always_inline void store_be64(void *p, uint64_t value)
{
	uint64_t raw = htobe64(value);

	__builtin_memcpy(p, &raw, sizeof(raw));
}

#endif
