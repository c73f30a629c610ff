/* SPDX-License-Identifier: MIT */
/*
 * Diverting system calls on x86-64. The instruction has two bytes and a jump five, so the jump
 * replaces the load of the call's number. Encodings are from Intel's manual, volume 2.
 */
#include <string.h>
#include <sys/syscall.h>

#include "util/divert.h"

#define SYSCALL "\x0f\x05"
#define JUMP_SIZE 5
#define LONGEST_LEAD 48 /* from the head to the call */

#define REX_B 1
#define REX_R 4
#define REX_W 8

/*
 * A stub comes here with the address after the system call in %rcx. That register and %r11 are
 * free, since the kernel does not preserve them. The 128 bytes below the stack are the caller's.
 */
void divert_entry(void);
__asm__(".pushsection .text\n"
	".globl divert_entry; .hidden divert_entry; .type divert_entry, @function\n"
	"divert_entry: .cfi_startproc; .cfi_def_cfa %rsp, 0; .cfi_register %rip, %rcx\n"
	"	cmp $512, %rax; jae 1f\n"
	"	lea intercept_handlers(%rip), %r11; cmpq $0, (%r11, %rax, 8); jne 2f\n"
	"1:	lea -2(%rcx), %r11; jmp *%r11\n"
	"2:	lea -128(%rsp), %rsp; .cfi_adjust_cfa_offset 128\n"
	"	push %rcx; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %rip, 0\n"
	"	push %rbp; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %rbp, 0\n"
	"	mov %rsp, %rbp; .cfi_def_cfa_register %rbp\n"
	"	push %r9; push %r8; push %r10; push %rdx; push %rsi; push %rdi; push %rax\n"
	"	mov %rsp, %rdi; sub $512, %rsp; and $-16, %rsp\n"
	"	fxsave64 (%rsp); call divert_dispatch; fxrstor64 (%rsp)\n"
	"	lea -48(%rbp), %rsp\n"
	"	pop %rdi; pop %rsi; pop %rdx; pop %r10; pop %r8; pop %r9\n"
	"	pop %rbp; .cfi_def_cfa %rsp, 136; .cfi_restore %rbp\n"
	"	pop %rcx; .cfi_adjust_cfa_offset -8; .cfi_register %rip, %rcx\n"
	"	lea 128(%rsp), %rsp; .cfi_adjust_cfa_offset -128\n"
	"	jmp *%rcx\n"
	".cfi_endproc; .size divert_entry, . - divert_entry\n"
	".popsection");

_Static_assert(INTERCEPT_NUMBERS == 512, "divert_entry knows the size of the table");

/* The kernel preserves the AVX and AVX-512 registers, and libc's string functions do not. */
static never_inline long dispatch_saving_vectors(const struct system_call *call)
{
	enum { COMPONENTS = 0xe4, HEADER = 512, HEADER_SIZE = 64, AREA_SIZE = 2688 };
	_Alignas(64) volatile uint64_t area[AREA_SIZE / sizeof(uint64_t)];
	long result;

	for (size_t at = HEADER; at < HEADER + HEADER_SIZE; at += sizeof(uint64_t))
		area[at / sizeof(uint64_t)] = 0;
	__asm__ volatile("xsave64 (%0)" ::"r"(area), "a"(COMPONENTS), "d"(0) : "memory");
	result = intercept_dispatch(call);
	__asm__ volatile("xrstor64 (%0)" ::"r"(area), "a"(COMPONENTS), "d"(0) : "memory");
	return result;
}

/* Calls about signals are made on small signal stacks, and their handlers use no such function. */
static __attribute__((used)) long divert_dispatch(const struct system_call *call)
{
	if (call->number == SYS_rt_sigaction || call->number == SYS_rt_sigprocmask ||
	    !__builtin_cpu_supports("avx"))
		return intercept_dispatch(call);
	return dispatch_saving_vectors(call);
}

/* The bytes of a ModRM operand; 0 if it is relative to the instruction's own address. */
static size_t operand_size(const uint8_t *code)
{
	const unsigned int mode = code[0] >> 6, base = code[0] & 7;
	const bool indexed = mode != 3 && base == 4;

	if (mode == 0 && base == 5)
		return 0;
	if (mode == 2 || (mode == 0 && indexed && (code[1] & 7) == 5))
		return 5 + indexed;
	return 1 + indexed + (mode == 1);
}

/* The length of an instruction that may run elsewhere, and leaves %rax alone. Otherwise 0. */
static size_t movable_size(const uint8_t *code)
{
	const unsigned int rex = (code[0] & 0xf0) == 0x40 ? code[0] : 0;
	const uint8_t *opcode = code + !!rex;
	const bool names_rax = !(*opcode & 7) && !(rex & REX_B);
	const bool into_rax = (opcode[1] & 0xc7) == 0xc0 && !(rex & REX_B);
	const size_t size = !!rex + 1, operand = operand_size(opcode + 1);

	switch (*opcode) {
	case 0x50 ... 0x5f: /* push, pop */
		return names_rax ? 0 : size;
	case 0xb8 ... 0xbf: /* mov of a constant */
		return names_rax ? 0 : size + (rex & REX_W ? 8 : 4);
	case 0x03: /* add, sub, xor, movsxd, mov and lea, into the register */
	case 0x2b:
	case 0x33:
	case 0x63:
	case 0x8b:
	case 0x8d:
		return !operand || (!(opcode[1] & 0x38) && !(rex & REX_R)) ? 0 : size + operand;
	case 0x01: /* add, sub, xor and mov, into the operand */
	case 0x29:
	case 0x31:
	case 0x89:
		return !operand || into_rax ? 0 : size + operand;
	case 0x83: /* arithmetic and shifts by a byte */
	case 0xc1:
		return !operand || into_rax ? 0 : size + operand + 1;
	case 0x81: /* arithmetic and mov with a constant */
	case 0xc7:
		return !operand || into_rax ? 0 : size + operand + 4;
	default:
		return 0;
	}
}

/* The length of the instruction at @code, if it puts a wanted number into %rax. Otherwise 0. */
static size_t head_size(const uint8_t *code)
{
	/* The same bytes also end `mov $n, %r8d`, and a store of n to -72(%register). */
	const bool is_tail = code[-1] == 0x41 || (code[-2] == 0xc7 && (code[-1] & 0xf8) == 0x40) ||
			     (code[-3] == 0xc7 && code[-2] == 0x44);
	size_t opcode_size;
	uint32_t number;

	if (code[0] == 0xb8 && !is_tail)
		opcode_size = 1;
	else if (code[0] == 0x48 && code[1] == 0xc7 && code[2] == 0xc0)
		opcode_size = 3;
	else
		return 0;
	memcpy(&number, code + opcode_size, sizeof(number));
	return intercept_wants(number) ? opcode_size + sizeof(number) : 0;
}

static uint8_t *find_head(uint8_t *call)
{
	/* syscall(3) takes any number, and ends by loading its last argument: mov 8(%rsp), %r9. */
	if (!memcmp(call - JUMP_SIZE, "\x4c\x8b\x4c\x24\x08", JUMP_SIZE))
		return call - JUMP_SIZE;
	for (uint8_t *head = call - JUMP_SIZE; head >= call - LONGEST_LEAD; head--) {
		const uint8_t *code = head;

		for (size_t size = head_size(head); size && code < call; size = movable_size(code))
			code += size;
		if (code == call)
			return head;
	}
	return NULL;
}

bool divert_find(uint8_t *start, uint8_t *from, const uint8_t *end, struct site *site)
{
	const size_t margin = LONGEST_LEAD + 16;

	if (from < start + margin)
		from = start + margin;

	/* The second byte is the rarer. */
	for (; from + 1 < end && (from = memchr(from + 1, SYSCALL[1], end - from - 1));) {
		site->call = from - 1;
		if (*site->call == SYSCALL[0] && from + 4 < end &&
		    (site->head = find_head(site->call)))
			return true;
	}
	return false;
}

static uint8_t *put_distance(uint8_t *to, const uint8_t *next, const uint8_t *target)
{
	const int32_t distance = (int32_t)((uintptr_t)target - (uintptr_t)next);

	return mempcpy(to, &distance, sizeof(distance));
}

void divert_write_stub(const struct site *site, uint8_t *stub)
{
	static const uint8_t lea_to_rcx[] = { 0x48, 0x8d, 0x0d };
	static const uint8_t jump_to_what_follows[] = { 0xff, 0x25, 0, 0, 0, 0 };
	const uintptr_t entry = (uintptr_t)divert_entry;

	stub = mempcpy(stub, site->head, site->call - site->head);
	stub = mempcpy(stub, lea_to_rcx, sizeof(lea_to_rcx));
	stub = put_distance(stub, stub + 4, site->call + strlen(SYSCALL));
	stub = mempcpy(stub, jump_to_what_follows, sizeof(jump_to_what_follows));
	memcpy(stub, &entry, sizeof(entry));
}

void divert_write_jump(const struct site *site, const uint8_t *stub)
{
	uint8_t bytes[sizeof(uint64_t)];
	uint64_t word;

	memcpy(bytes, site->head, sizeof(bytes));
	bytes[0] = 0xe9;
	put_distance(bytes + 1, site->head + JUMP_SIZE, stub);
	memcpy(&word, bytes, sizeof(word));
	__asm__ volatile("movq %1, (%0)" ::"r"(site->head), "r"(word) : "memory");
}
