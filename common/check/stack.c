/* SPDX-License-Identifier: MIT */
/*
 * Captures call stacks quickly enough to do so in every post.
 *
 * Unwinding takes microseconds, so each stack is unwound once, and the places of its return
 * addresses are noted. A later call with the same stack pointer that finds the same addresses in
 * those places has the same stack. Nothing is ever freed, so readers need no lock.
 */
#include "check/stack.h"

#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unwind.h>

#include "util/heap.h"

#define OWN_NAME "/libbareverbs"
#define MOST_STACKS UINT16_MAX
#define LOG_BUCKETS 12

/* With the library's own frames, which are passed over. */
#define MOST_FRAMES (STACK_DEPTH + 24)

/* Past these, a stack is unwound each time. An interpreter has many for one stack pointer. */
#define MOST_SHORTCUTS 16384
#define MOST_SHORTCUTS_IN_BUCKET 32

struct stack {
	const struct stack *next;
	uint32_t number, depth;
	uintptr_t frames[STACK_DEPTH];
};

struct shortcut {
	const struct shortcut *next;
	const void *stack_pointer;
	uint32_t stack, count;
	struct return_slot {
		const uintptr_t *place;
		uintptr_t address;
	} slots[MOST_FRAMES];
};

static struct registry {
	struct code {
		uintptr_t start, length;
	} own[2];
	size_t own_count;
	atomic_uint stack_count, shortcut_count;
	const struct stack *_Atomic by_number[MOST_STACKS + 1];
	const struct stack *_Atomic by_frames[1 << LOG_BUCKETS];
	const struct shortcut *_Atomic shortcuts[1 << LOG_BUCKETS];
} * registry;

struct unwinding {
	struct stack stack;
	struct shortcut shortcut;
	const uintptr_t *previous_end; /* of the frame before */
	bool repeatable; /* each return address was found on the stack */
};

/* By name, since the driver calls the emulated /dev/vfio, which is a second library. */
static int find_own_code(struct dl_phdr_info *object, size_t size, void *unused)
{
	const char *name = strrchr(object->dlpi_name, '/') ?: "";

	if (strncmp(name, OWN_NAME, strlen(OWN_NAME)) != 0)
		return 0;
	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
		    registry->own_count < ARRAY_SIZE(registry->own))
			registry->own[registry->own_count++] =
				(struct code){ object->dlpi_addr + segment->p_vaddr,
					       segment->p_memsz };
	}
	return 0;
}

static bool is_own_code(uintptr_t address)
{
	for (size_t i = 0; i < registry->own_count; i++)
		if (address - registry->own[i].start < registry->own[i].length)
			return true;
	return false;
}

static void start(void)
{
	registry = heap_alloc(sizeof(*registry));
	if (registry)
		dl_iterate_phdr(find_own_code, NULL);
}

static uint64_t mix(uint64_t word)
{
	return word * UINT64_C(0x9e3779b97f4a7c15);
}

/* A frame has the gaps between its variables too, which a sanitizer would object to. */
#define reads_frames __attribute__((no_sanitize("address", "thread")))

static reads_frames const uintptr_t *find_slot(const uintptr_t *start, const uintptr_t *end,
					       uintptr_t address)
{
	while (end-- > start)
		if (*end == address)
			return end;
	return NULL;
}

static reads_frames bool still_holds(const struct shortcut *shortcut)
{
	for (uint32_t i = 0; i < shortcut->count; i++)
		if (*shortcut->slots[i].place != shortcut->slots[i].address)
			return false;
	return true;
}

/* The unwinder gives a return address with the end of the frame that holds it. */
static _Unwind_Reason_Code take_frame(struct _Unwind_Context *context, void *argument)
{
	struct unwinding *unwinding = argument;
	struct shortcut *shortcut = &unwinding->shortcut;
	struct stack *stack = &unwinding->stack;
	int after_signal = 0;
	const uintptr_t address = _Unwind_GetIPInfo(context, &after_signal);
	const uintptr_t *start = unwinding->previous_end, *end = (void *)_Unwind_GetCFA(context);
	const uintptr_t *place;

	unwinding->previous_end = end;
	if (!start || !address)
		return _URC_NO_REASON;
	place = after_signal ? NULL : find_slot(start, end, address);
	unwinding->repeatable &= !!place;
	shortcut->slots[shortcut->count++] = (struct return_slot){ place, address };
	if (stack->depth || !is_own_code(address))
		stack->frames[stack->depth++] = address;
	return stack->depth < STACK_DEPTH && shortcut->count < MOST_FRAMES ? _URC_NO_REASON
									   : _URC_END_OF_STACK;
}

/* Two threads may both add the same stack. A repeat of a finding is then folded one time less. */
static uint32_t number_of(const struct stack *stack)
{
	const struct stack *_Atomic *bucket;
	struct stack *copy;
	uint64_t hash = 0;

	for (uint32_t i = 0; i < stack->depth; i++)
		hash = mix(hash ^ stack->frames[i]);
	bucket = &registry->by_frames[hash >> (64 - LOG_BUCKETS)];
	for (const struct stack *known = *bucket; known; known = known->next)
		if (!memcmp(known->frames, stack->frames, sizeof(stack->frames)))
			return known->number;

	copy = registry->stack_count < MOST_STACKS ? heap_alloc(sizeof(*copy)) : NULL;
	if (!copy)
		return 0;
	*copy = *stack;
	copy->number = ++registry->stack_count;
	if (copy->number > MOST_STACKS) {
		heap_free(copy);
		return 0;
	}
	registry->by_number[copy->number] = copy;
	while (!atomic_compare_exchange_weak(bucket, &copy->next, copy))
		;
	return copy->number;
}

static never_inline uint32_t unwind(const void *stack_pointer,
				    const struct shortcut *_Atomic *bucket, bool has_room)
{
	struct unwinding unwinding = { .shortcut.stack_pointer = stack_pointer,
				       .repeatable = true };
	struct shortcut *shortcut;

	_Unwind_Backtrace(take_frame, &unwinding);
	unwinding.shortcut.stack = number_of(&unwinding.stack);
	if (!unwinding.repeatable || !has_room || registry->shortcut_count >= MOST_SHORTCUTS)
		return unwinding.shortcut.stack;
	shortcut = heap_alloc(sizeof(*shortcut));
	if (shortcut) {
		/* What lies below the stack pointer, as this frame does, is gone by the next call.
		 */
		*shortcut = unwinding.shortcut;
		shortcut->count = 0;
		for (uint32_t i = 0; i < unwinding.shortcut.count; i++)
			if ((const void *)unwinding.shortcut.slots[i].place >= stack_pointer)
				shortcut->slots[shortcut->count++] = unwinding.shortcut.slots[i];
		registry->shortcut_count++;
		while (!atomic_compare_exchange_weak(bucket, &shortcut->next, shortcut))
			;
	}
	return unwinding.shortcut.stack;
}

never_inline uint32_t stack_capture(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const void *stack_pointer = __builtin_frame_address(0);
	const struct shortcut *_Atomic *bucket;
	unsigned int tried = 0;

	pthread_once(&once, start);
	if (!registry)
		return 0;
	bucket = &registry->shortcuts[mix((uintptr_t)stack_pointer) >> (64 - LOG_BUCKETS)];
	for (const struct shortcut *known = *bucket; known; known = known->next, tried++)
		if (known->stack_pointer == stack_pointer && still_holds(known))
			return known->stack;
	return unwind(stack_pointer, bucket, tried < MOST_SHORTCUTS_IN_BUCKET);
}

size_t stack_frames(uint32_t number, const uintptr_t **frames)
{
	const struct stack *stack = number ? registry->by_number[number] : NULL;

	*frames = stack ? stack->frames : NULL;
	return stack ? stack->depth : 0;
}
