/* SPDX-License-Identifier: MIT */
/* The guarded accesses that are too short to be worth a call. guard.c says how they work. */
#ifndef UTIL_GUARD_INLINE_H
#define UTIL_GUARD_INLINE_H

#include "util/guard.h"
#include "util/sanitizer.h"

/*
 * Sanitizers do not see into assembly. AddressSanitizer is told of each copy. ThreadSanitizer is
 * told only of the hand-over words: what orders a DMA may well have passed through another process.
 */
#if SANITIZING_ADDRESSES
void __asan_loadN(void *address, long length);
void __asan_storeN(void *address, long length);
#define guard_note_copy(to, from, n) (__asan_loadN((void *)(from), n), __asan_storeN(to, n))
#else
#define guard_note_copy(to, from, n) ((void)0)
#endif

#if SANITIZING_THREADS
#include <sanitizer/tsan_interface.h>
#define guard_note_acquire(word) __tsan_acquire((void *)(word))
#define guard_note_release(word) __tsan_release(word)
#else
#define guard_note_acquire(word) ((void)0)
#define guard_note_release(word) ((void)0)
#endif

/* Runs @code on the pointers %0 and %1, and goes to the label `fault` if it faults. */
#define GUARDED(code, first, second, ...)                    \
	__asm__ goto("1: " code "\n2:\n"                     \
		     ".pushsection guard_fixups, \"a\"\n"    \
		     ".balign 4\n"                           \
		     ".long 1b - ., 2b - ., %l[fault] - .\n" \
		     ".popsection" ::"r"(first),             \
		     "r"(second)                             \
		     : "memory", "cc", __VA_ARGS__           \
		     : fault)

#if defined(__x86_64__)

#define GUARD_SCRATCH "rax", "rcx", "xmm0", "xmm1", "xmm2", "xmm3"
#define GUARD_MOVE_1 "movb (%1), %%al; movb %%al, (%0)"
#define GUARD_MOVE_4 "movl (%1), %%eax; movl %%eax, (%0)"
#define GUARD_MOVE_8 "movq (%1), %%rax; movq %%rax, (%0)"
#define GUARD_MOVE_16 "movups (%1), %%xmm0; movups %%xmm0, (%0)"
#define GUARD_MOVE_64                                                        \
	"movups (%1), %%xmm0; movups 16(%1), %%xmm1; movups 32(%1), %%xmm2;" \
	"movups 48(%1), %%xmm3; movups %%xmm0, (%0); movups %%xmm1, 16(%0);" \
	"movups %%xmm2, 32(%0); movups %%xmm3, 48(%0)"
#define GUARD_LOAD_ACQUIRE GUARD_MOVE_4
#define GUARD_STORE_RELEASE GUARD_MOVE_4
#define GUARD_COMPARE_EXCHANGE \
	"movq (%1), %%rax; movq 8(%1), %%rcx; lock cmpxchgq %%rcx, (%0); movq %%rax, (%1)"

#elif defined(__aarch64__)

#define GUARD_SCRATCH "x9", "x10", "x11", "x12", "v0", "v1", "v2", "v3"
#define GUARD_MOVE_1 "ldrb w9, [%1]\n strb w9, [%0]"
#define GUARD_MOVE_4 "ldr w9, [%1]\n str w9, [%0]"
#define GUARD_MOVE_8 "ldr x9, [%1]\n str x9, [%0]"
#define GUARD_MOVE_16 "ldr q0, [%1]\n str q0, [%0]"
#define GUARD_MOVE_64 \
	"ldp q0, q1, [%1]\n ldp q2, q3, [%1, 32]\n stp q0, q1, [%0]\n stp q2, q3, [%0, 32]"
#define GUARD_LOAD_ACQUIRE "ldar w9, [%1]\n str w9, [%0]"
#define GUARD_STORE_RELEASE "ldr w9, [%1]\n stlr w9, [%0]"
#define GUARD_COMPARE_EXCHANGE                                             \
	"ldp x9, x10, [%1]\n 3: ldaxr x11, [%0]\n cmp x11, x9\n b.ne 4f\n" \
	"stlxr w12, x10, [%0]\n cbnz w12, 3b\n 4: dmb ish\n str x11, [%1]"

#else
#error "bareverbs has guarded access for x86-64 and arm64 only"
#endif

/* From this length on, guard_copy() has a faster loop than the one below. */
#define GUARD_LONG_COPY 512

/* Takes a line from other cores ahead of a store to it. This never faults. */
static always_inline void guard_prefetch_for_write(const void *address)
{
#if defined(__x86_64__)
	__asm__ volatile("prefetchw (%0)" ::"r"(address));
#else
	__builtin_prefetch(address, 1);
#endif
}

/* Asks the rescuer, if there is one. If this were cold, GCC would think each access cold too. */
bool guard_rescue(void *to, const void *from, size_t length);

/*
 * guard_copy(), unless @target lies inside the source.
 *
 * Lowest address first, and no byte twice: programs wait on the last byte of a message. x86's
 * string move keeps no such order.
 */
static always_inline bool guard_copy_upwards(void *target, const void *source, size_t length)
{
	const char *from = source;
	char *to = target;

	guard_note_copy(to, from, length);
	for (; length >= 64; to += 64, from += 64, length -= 64)
		GUARDED(GUARD_MOVE_64, to, from, GUARD_SCRATCH);
	for (; length >= 16; to += 16, from += 16, length -= 16)
		GUARDED(GUARD_MOVE_16, to, from, GUARD_SCRATCH);
	for (; length >= 8; to += 8, from += 8, length -= 8)
		GUARDED(GUARD_MOVE_8, to, from, GUARD_SCRATCH);
	for (; length >= 4; to += 4, from += 4, length -= 4)
		GUARDED(GUARD_MOVE_4, to, from, GUARD_SCRATCH);
	for (; length; to++, from++, length--)
		GUARDED(GUARD_MOVE_1, to, from, GUARD_SCRATCH);
	return true;
fault:
	return guard_rescue(to, from, length);
}

/* Aligned and atomic, with the bytes as they lie in memory: an acquire, and a release. */
static always_inline bool guard_load32(const void *from, uint32_t *value)
{
	GUARDED(GUARD_LOAD_ACQUIRE, value, from, GUARD_SCRATCH);
	guard_note_acquire(from);
	return true;
fault:
	return guard_rescue(value, from, sizeof(*value));
}

static always_inline bool guard_store32(void *to, uint32_t value)
{
	guard_note_release(to);
	GUARDED(GUARD_STORE_RELEASE, to, &value, GUARD_SCRATCH);
	return true;
fault:
	return guard_rescue(to, &value, sizeof(value));
}

#endif
