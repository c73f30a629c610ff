/* SPDX-License-Identifier: MIT */
/*
 * Guarded access, as a kernel does it: a table lists the instructions that may fault, and where
 * each goes on if it does. Nothing is set up for a call, so one that succeeds costs nothing extra.
 */
#include "util/guard_inline.h"

#include <ucontext.h>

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

bool guard_copy(void *to, const void *from, size_t length)
{
	if (unlikely((uintptr_t)to - (uintptr_t)from < length))
		return copy_downwards(to, from, length);
	return guard_copy_upwards(to, from, length);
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
