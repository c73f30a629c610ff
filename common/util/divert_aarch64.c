/* SPDX-License-Identifier: MIT */
/*
 * Diverting system calls on arm64. The branch replaces the instruction before `svc`, so that a call
 * which no handler wants is still made in its own place, where a debugger can unwind it. Encodings
 * are from the Arm Architecture Reference Manual, chapter C4.
 */
#include <string.h>

#include "util/divert.h"

#define SVC 0xd4000001
#define MOV_X5_X6 0xaa0603e5 /* syscall(3) shifts its arguments down */
#define LONGEST_LEAD 10 /* instructions, from the load of the number to the call */

#define VECTORS(op)                                                                            \
	op " q0, q1, [sp, 192]\n" op " q2, q3, [sp, 224]\n" op " q4, q5, [sp, 256]\n" op       \
	   " q6, q7, [sp, 288]\n" op " q8, q9, [sp, 320]\n" op " q10, q11, [sp, 352]\n" op     \
	   " q12, q13, [sp, 384]\n" op " q14, q15, [sp, 416]\n" op " q16, q17, [sp, 448]\n" op \
	   " q18, q19, [sp, 480]\n" op " q20, q21, [sp, 512]\n" op " q22, q23, [sp, 544]\n" op \
	   " q24, q25, [sp, 576]\n" op " q26, q27, [sp, 608]\n" op " q28, q29, [sp, 640]\n" op \
	   " q30, q31, [sp, 672]\n"

/* From 16 on they are a struct system_call. */
#define REGISTERS(op)                                                                   \
	op " x8, x0, [sp, 16]\n" op " x1, x2, [sp, 32]\n" op " x3, x4, [sp, 48]\n" op   \
	   " x5, x6, [sp, 64]\n" op " x7, x9, [sp, 80]\n" op " x10, x11, [sp, 96]\n" op \
	   " x12, x13, [sp, 112]\n" op " x14, x15, [sp, 128]\n" op " x17, x18, [sp, 144]\n"

/*
 * A stub has saved x16 and x30; the kernel preserves all else but x0, the flags included. This
 * returns to the stub, two instructions further on if a handler has taken the call.
 */
void divert_entry(void);
/* clang-format off */
__asm__(".pushsection .text\n"
	".balign 4; .globl divert_entry; .hidden divert_entry; .type divert_entry, %function\n"
	"divert_entry: hint 34\n" /* bti c */
	"	lsr x16, x8, 9; cbnz x16, 1f\n"
	"	adrp x16, intercept_handlers; add x16, x16, :lo12:intercept_handlers\n"
	"	ldr x16, [x16, x8, lsl 3]; cbnz x16, 2f\n"
	"1:	ret\n"
	"2:	sub sp, sp, 704; stp x29, x30, [sp]; mov x29, sp\n"
	REGISTERS("stp") VECTORS("stp")
	"	mrs x16, nzcv; str x16, [sp, 160]\n"
	"	add x0, sp, 16; bl intercept_dispatch; str x0, [sp, 24]\n"
	"	ldr x16, [sp, 160]; msr nzcv, x16\n"
	REGISTERS("ldp") VECTORS("ldp")
	"	ldp x29, x30, [sp]; add sp, sp, 704; add x30, x30, 8; ret\n"
	".size divert_entry, . - divert_entry\n"
	".popsection");
/* clang-format on */

_Static_assert(INTERCEPT_NUMBERS == 1 << 9, "divert_entry knows the size of the table");

/* Arithmetic, and loads and stores, except those that are relative to their own address. */
static bool is_movable(uint32_t instruction)
{
	const bool with_constant = (instruction & 0x1c000000) == 0x10000000;
	const bool with_registers = (instruction & 0x0e000000) == 0x0a000000;
	const bool with_memory = (instruction & 0x2a000000) == 0x28000000;
	const bool adr = (instruction & 0x1f000000) == 0x10000000;

	return (with_constant && !adr) || with_registers || with_memory;
}

static bool is_wanted(const uint32_t *call)
{
	for (const uint32_t *code = call - 1; code >= call - LONGEST_LEAD && *code != SVC; code--) {
		if (*code == MOV_X5_X6 && code >= call - 2)
			return true;
		if ((*code & 0x7fe0001f) == 0x52800008) /* mov x8, number */
			return intercept_wants(*code >> 5 & 0xffff);
	}
	return false;
}

bool divert_find(uint8_t *start, uint8_t *from, const uint8_t *end, struct site *site)
{
	const uintptr_t first = max_u64((uintptr_t)from, (uintptr_t)start + 4 * LONGEST_LEAD);

	for (uint32_t *code = (uint32_t *)align_up(first, 4); (uint8_t *)(code + 1) <= end;
	     code++) {
		if (*code == SVC && is_movable(code[-1]) && is_wanted(code)) {
			*site = (struct site){ (uint8_t *)(code - 1), (uint8_t *)code };
			return true;
		}
	}
	return false;
}

static uint32_t branch(const uint8_t *from, const uint8_t *to)
{
	return 0x14000000 | (((uintptr_t)to - (uintptr_t)from) >> 2 & 0x03ffffff);
}

void divert_write_stub(const struct site *site, uint8_t *stub)
{
	const uintptr_t entry = (uintptr_t)divert_entry;
	const uint32_t code[] = {
		*(const uint32_t *)site->head,
		0xa9bf7bf0, /* stp x16, x30, [sp, -16]! */
		0x580000d0, /* ldr x16, the address that follows this code */
		0xd63f0200, /* blr x16 */
		0xa8c17bf0, /* ldp x16, x30, [sp], 16 */
		branch(stub + 20, site->call),
		0xa8c17bf0,
		branch(stub + 28, site->call + 4),
	};

	memcpy(mempcpy(stub, code, sizeof(code)), &entry, sizeof(entry));
	__builtin___clear_cache((char *)stub, (char *)stub + sizeof(code));
}

void divert_write_jump(const struct site *site, const uint8_t *stub)
{
	__atomic_store_n((uint32_t *)site->head, branch(site->head, stub), __ATOMIC_RELEASE);
	__builtin___clear_cache((char *)site->head, (char *)site->call);
}
