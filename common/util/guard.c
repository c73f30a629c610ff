/* SPDX-License-Identifier: MIT */
/*
 * Guarded access, as a kernel does it: a table lists the instructions that may fault, and where
 * each goes on if it does. Nothing is set up for a call, so one that succeeds costs nothing extra.
 */
#include "util/guard_inline.h"

#include <ucontext.h>
#if defined(__x86_64__)
#include <sys/platform/x86.h>
#endif

/* Each is an address, as a distance from the member itself. */
struct fixup {
	int32_t first, end, resume;
};

extern const struct fixup __start_guard_fixups[] __attribute__((visibility("hidden")));
extern const struct fixup __stop_guard_fixups[] __attribute__((visibility("hidden")));

#if defined(__x86_64__)
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])
#else
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.pc)
#endif

static guard_rescuer *rescuer;

void guard_set_rescuer(guard_rescuer *function)
{
	__atomic_store_n(&rescuer, function, __ATOMIC_RELEASE);
}

bool guard_rescue(void *to, const void *from, size_t length)
{
	guard_rescuer *function = __atomic_load_n(&rescuer, __ATOMIC_ACQUIRE);

	return function && function(to, from, length);
}

static cold_path bool copy_downwards(char *to, const char *from, size_t length)
{
	guard_note_copy(to, from, length);
	for (; length >= 64; length -= 64)
		GUARDED(GUARD_MOVE_64, to + length - 64, from + length - 64, GUARD_SCRATCH);
	for (; length; length--)
		GUARDED(GUARD_MOVE_1, to + length - 1, from + length - 1, GUARD_SCRATCH);
	return true;
fault:
	return guard_rescue(to, from, length);
}

#if defined(__x86_64__)

#define MOVE_WIDE                                       \
	"vmovups (%1), %%ymm0; vmovups 32(%1), %%ymm1;" \
	"vmovups %%ymm0, (%0); vmovups %%ymm1, 32(%0)"

/* Asking for lines this far ahead made a ring between distant cores a fifth faster. */
#define WRITE_AHEAD 1024

static bool has_wide_moves(void)
{
	return __builtin_cpu_supports("avx");
}

static never_inline bool copy_wide(char *to, const char *from, size_t length)
{
	const char *const end = from + length;

	guard_note_copy(to, from, length);
	for (size_t at = 0; at < WRITE_AHEAD && at < length; at += 64)
		guard_prefetch_for_write(to + at);
	for (; end - from >= WRITE_AHEAD + 64; to += 64, from += 64) {
		guard_prefetch_for_write(to + WRITE_AHEAD);
		GUARDED(MOVE_WIDE, to, from, GUARD_SCRATCH);
	}
	for (; end - from >= 64; to += 64, from += 64)
		GUARDED(MOVE_WIDE, to, from, GUARD_SCRATCH);
	__asm__ volatile("vzeroupper");
	return guard_copy_upwards(to, from, end - from);
fault:
	__asm__ volatile("vzeroupper");
	return guard_rescue(to, from, end - from);
}

/*
 * A string move overwrites whole lines without first fetching them from the core that has them.
 * On one EPYC that made a ring twice as fast between distant cores; on another it changed nothing.
 * Processors without FSRM start it slowly.
 */
#define STRING_MOVE_LEAST 2048

static bool has_fast_strings;

__attribute__((constructor)) static void find_fast_strings(void)
{
	has_fast_strings = CPU_FEATURE_ACTIVE(FSRM);
}

static bool copy_as_string(void *to, const void *from, size_t length)
{
	const struct {
		const void *from;
		size_t words;
	} move = { from, length / sizeof(uint64_t) };
	const size_t done = align_down(length, sizeof(uint64_t));

	if (length < STRING_MOVE_LEAST || !has_fast_strings)
		return false;
	guard_note_copy(to, from, length);
	GUARDED("movq %0, %%rdi; movq (%1), %%rsi; movq 8(%1), %%rcx; rep movsq", to, &move, "rdi",
		"rsi", "rcx");
	return guard_copy_upwards((char *)to + done, (const char *)from + done, length - done);
fault:
	return false;
}

#else
#define copy_as_string(to, from, length) false
#define has_wide_moves() false
#define copy_wide guard_copy_upwards
#endif

bool guard_copy(void *to, const void *from, size_t length)
{
	if (unlikely((uintptr_t)to - (uintptr_t)from < length))
		return copy_downwards(to, from, length);
	if (length >= GUARD_LONG_COPY && has_wide_moves())
		return copy_wide(to, from, length);
	return guard_copy_upwards(to, from, length);
}

/* After a fault the copy starts again, in the way that knows how far it has got. */
bool guard_copy_for_other_core(void *to, const void *from, size_t length)
{
	return copy_as_string(to, from, length) || guard_copy(to, from, length);
}

bool guard_compare_exchange64(void *word, uint64_t *expected, uint64_t desired)
{
	uint64_t operands[] = { *expected, desired };

	guard_note_release(word);
	GUARDED(GUARD_COMPARE_EXCHANGE, word, operands, GUARD_SCRATCH);
	guard_note_acquire(word);
	*expected = operands[0];
	return true;
fault:
	/* The program cannot write to this word, so two steps are as good as one. */
	if (!guard_rescue(operands, word, sizeof(desired)) ||
	    (operands[0] == *expected && !guard_rescue(word, &desired, sizeof(desired))))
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
