/* SPDX-License-Identifier: MIT */
/* Small helpers that every file wants. */
#ifndef UTIL_BASE_H
#define UTIL_BASE_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define always_inline inline __attribute__((__always_inline__))
#define never_inline __attribute__((__noinline__))
#define cold_path __attribute__((__cold__, __noinline__))
#define printf_like(fmt, args) __attribute__((format(printf, fmt, args)))
#define exported __attribute__((visibility("default")))
#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

/* A pointer that is never NULL here, so that an inlined caller need not test it. */
#define not_null(pointer)                                  \
	({                                                 \
		typeof(pointer) known_pointer = (pointer); \
		if (!known_pointer)                        \
			__builtin_unreachable();           \
		known_pointer;                             \
	})

#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define container_of(p, type, member) ((type *)((char *)(p)-offsetof(type, member)))

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t div_round_up(uint64_t n, uint64_t divisor)
{
	return n / divisor + (n % divisor != 0);
}

/* @align is a power of two in both. */
static inline uint64_t align_down(uint64_t n, uint64_t align)
{
	return n & ~(align - 1);
}

static inline uint64_t align_up(uint64_t n, uint64_t align)
{
	return align_down(n + align - 1, align);
}

/* The least k for which 1 << k is at least @n. */
static inline unsigned int log2_up(uint64_t n)
{
	return n <= 1 ? 0 : 64 - (unsigned int)__builtin_clzll(n - 1);
}

/* The greatest k for which 1 << k is at most @n, which is not 0. */
static inline unsigned int log2_down(uint64_t n)
{
	return 63 - (unsigned int)__builtin_clzll(n);
}

#endif
