/* SPDX-License-Identifier: MIT */
/*
 * Guarded access, as a kernel does it: a table lists the instructions that may fault, and where
 * each goes on if it does. Nothing is set up for a call, so one that succeeds costs nothing extra.
 */
#include "util/guard.h"

#include <ucontext.h>

#include "util/sanitizer.h"

/*
 * Sanitizers do not see into assembly. AddressSanitizer is told of each copy. ThreadSanitizer is
 * told only of the hand-over words: what orders a DMA may well have passed through another process.
 */
#if SANITIZING_ADDRESSES
void __asan_loadN(void *address, long length);
void __asan_storeN(void *address, long length);
#define note_copy(to, from, n) (__asan_loadN((void *)(from), n), __asan_storeN(to, n))
#else
#define note_copy(to, from, n) ((void)0)
#endif

#if SANITIZING_THREADS
#include <sanitizer/tsan_interface.h>
#define note_acquire(word) __tsan_acquire((void *)(word))
#define note_release(word) __tsan_release(word)
#else
#define note_acquire(word) ((void)0)
#define note_release(word) ((void)0)
#endif

/* Each is an address, as a distance from the member itself. */
struct fixup {
	int32_t first, end, resume;
};

extern const struct fixup __start_guard_fixups[] __attribute__((visibility("hidden")));
extern const struct fixup __stop_guard_fixups[] __attribute__((visibility("hidden")));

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

#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])
#define SCRATCH "rax", "rcx", "xmm0", "xmm1", "xmm2", "xmm3"
#define MOVE_1 "movb (%1), %%al; movb %%al, (%0)"
#define MOVE_4 "movl (%1), %%eax; movl %%eax, (%0)"
#define MOVE_8 "movq (%1), %%rax; movq %%rax, (%0)"
#define MOVE_16 "movups (%1), %%xmm0; movups %%xmm0, (%0)"
#define MOVE_64                                                              \
	"movups (%1), %%xmm0; movups 16(%1), %%xmm1; movups 32(%1), %%xmm2;" \
	"movups 48(%1), %%xmm3; movups %%xmm0, (%0); movups %%xmm1, 16(%0);" \
	"movups %%xmm2, 32(%0); movups %%xmm3, 48(%0)"
#define LOAD_ACQUIRE MOVE_4
#define STORE_RELEASE MOVE_4
#define COMPARE_EXCHANGE \
	"movq (%1), %%rax; movq 8(%1), %%rcx; lock cmpxchgq %%rcx, (%0); movq %%rax, (%1)"

#elif defined(__aarch64__)

#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.pc)
#define SCRATCH "x9", "x10", "x11", "x12", "v0", "v1", "v2", "v3"
#define MOVE_1 "ldrb w9, [%1]\n strb w9, [%0]"
#define MOVE_4 "ldr w9, [%1]\n str w9, [%0]"
#define MOVE_8 "ldr x9, [%1]\n str x9, [%0]"
#define MOVE_16 "ldr q0, [%1]\n str q0, [%0]"
#define MOVE_64 "ldp q0, q1, [%1]\n ldp q2, q3, [%1, 32]\n stp q0, q1, [%0]\n stp q2, q3, [%0, 32]"
#define LOAD_ACQUIRE "ldar w9, [%1]\n str w9, [%0]"
#define STORE_RELEASE "ldr w9, [%1]\n stlr w9, [%0]"
#define COMPARE_EXCHANGE                                                   \
	"ldp x9, x10, [%1]\n 3: ldaxr x11, [%0]\n cmp x11, x9\n b.ne 4f\n" \
	"stlxr w12, x10, [%0]\n cbnz w12, 3b\n 4: dmb ish\n str x11, [%1]"

#else
#error "bareverbs has guarded access for x86-64 and arm64 only"
#endif

static guard_rescuer *rescuer;

void guard_set_rescuer(guard_rescuer *function)
{
	__atomic_store_n(&rescuer, function, __ATOMIC_RELEASE);
}

static cold_path bool rescue(void *to, const void *from, size_t length)
{
	guard_rescuer *function = __atomic_load_n(&rescuer, __ATOMIC_ACQUIRE);

	return function && function(to, from, length);
}

/*
 * Lowest address first, and no byte twice: programs wait on the last byte of a message. x86's
 * string move keeps no such order, and is slower on lines that another core holds, and under QEMU.
 */
static always_inline bool copy_upwards(char *to, const char *from, size_t length)
{
	for (; length >= 64; to += 64, from += 64, length -= 64)
		GUARDED(MOVE_64, to, from, SCRATCH);
	for (; length >= 16; to += 16, from += 16, length -= 16)
		GUARDED(MOVE_16, to, from, SCRATCH);
	for (; length >= 8; to += 8, from += 8, length -= 8)
		GUARDED(MOVE_8, to, from, SCRATCH);
	for (; length >= 4; to += 4, from += 4, length -= 4)
		GUARDED(MOVE_4, to, from, SCRATCH);
	for (; length; to++, from++, length--)
		GUARDED(MOVE_1, to, from, SCRATCH);
	return true;
fault:
	return rescue(to, from, length);
}

static cold_path bool copy_downwards(char *to, const char *from, size_t length)
{
	for (; length >= 64; length -= 64)
		GUARDED(MOVE_64, to + length - 64, from + length - 64, SCRATCH);
	for (; length; length--)
		GUARDED(MOVE_1, to + length - 1, from + length - 1, SCRATCH);
	return true;
fault:
	return rescue(to, from, length);
}

bool guard_copy(void *to, const void *from, size_t length)
{
	note_copy(to, from, length);
	if (unlikely((uintptr_t)to - (uintptr_t)from < length))
		return copy_downwards(to, from, length);
	return copy_upwards(to, from, length);
}

bool guard_load32(const void *from, uint32_t *value)
{
	GUARDED(LOAD_ACQUIRE, value, from, SCRATCH);
	note_acquire(from);
	return true;
fault:
	return rescue(value, from, sizeof(*value));
}

bool guard_store32(void *to, uint32_t value)
{
	note_release(to);
	GUARDED(STORE_RELEASE, to, &value, SCRATCH);
	return true;
fault:
	return rescue(to, &value, sizeof(value));
}

bool guard_compare_exchange64(void *word, uint64_t *expected, uint64_t desired)
{
	uint64_t operands[] = { *expected, desired };

	note_release(word);
	GUARDED(COMPARE_EXCHANGE, word, operands, SCRATCH);
	note_acquire(word);
	*expected = operands[0];
	return true;
fault:
	/* The program cannot write to this word, so two steps are as good as one. */
	if (!rescue(operands, word, sizeof(desired)) ||
	    (operands[0] == *expected && !rescue(word, &desired, sizeof(desired))))
		return false;
	*expected = operands[0];
	return true;
}

static uintptr_t resolve(const int32_t *distance)
{
	return (uintptr_t)distance + (uintptr_t)(intptr_t)*distance;
}

bool guard_recover(void *signal_context)
{
	ucontext_t *context = signal_context;
	const uintptr_t counter = PROGRAM_COUNTER(context);

	for (const struct fixup *it = __start_guard_fixups; it != __stop_guard_fixups; it++) {
		if (counter >= resolve(&it->first) && counter < resolve(&it->end)) {
			PROGRAM_COUNTER(context) = resolve(&it->resume);
			return true;
		}
	}
	return false;
}
