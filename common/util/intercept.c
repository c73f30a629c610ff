/* SPDX-License-Identifier: MIT */
/* Searches the loaded code for system calls, and gives each a stub in memory nearby. */
#include "util/intercept.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/divert.h"
#include "util/log.h"
#include "util/sanitizer.h"

/* Larger code is not searched, for that would read it all from disk. glibc has under 2 MiB. */
#define CODE_MOST (16 * MIB)

/* In one object. glibc 2.36 has about 35. */
#define SITES_MOST 200

intercept_handler *intercept_handlers[INTERCEPT_NUMBERS];

void intercept_add(long number, intercept_handler *handler)
{
	__atomic_store_n(&intercept_handlers[number], handler, __ATOMIC_RELEASE);
}

long intercept_dispatch(const struct system_call *call)
{
	const int saved_errno = errno;
	const long result = intercept_handlers[call->number](call);

	errno = saved_errno;
	return result;
}

/* The number stays a variable here, so the search passes over this instruction. */
never_inline long intercept_run(const struct system_call *call)
{
	const volatile struct system_call *given = call;
#ifdef __x86_64__
	register uint64_t a3 __asm__("r10"), a4 __asm__("r8"), a5 __asm__("r9");
#else
	register uint64_t a0 __asm__("x0"), a1 __asm__("x1"), a2 __asm__("x2"), a3 __asm__("x3"),
		a4 __asm__("x4"), a5 __asm__("x5"), a8 __asm__("x8");
#endif
	/* Nothing may be called, as by a sanitizer, once the registers are being filled. */
	const uint64_t v0 = given->argument[0], v1 = given->argument[1], v2 = given->argument[2],
		       v3 = given->argument[3], v4 = given->argument[4], v5 = given->argument[5];
	long value = given->number;

#ifdef __x86_64__
	a3 = v3, a4 = v4, a5 = v5;
	__asm__ volatile("syscall"
			 : "+a"(value)
			 : "D"(v0), "S"(v1), "d"(v2), "r"(a3), "r"(a4), "r"(a5)
			 : "rcx", "r11", "memory");
	return value;
#else
	a0 = v0, a1 = v1, a2 = v2, a3 = v3, a4 = v4, a5 = v5, a8 = value;
	__asm__ volatile("svc 0"
			 : "+r"(a0)
			 : "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5), "r"(a8)
			 : "memory");
	return (long)a0;
#endif
}

/* Below the code if need be, since a program's heap grows upwards from above it. */
static uint8_t *map_near(uintptr_t code, size_t size)
{
	for (uintptr_t distance = 0; distance < DIVERT_REACH && distance < code; distance += MIB) {
		const long got =
			direct_call(SYS_mmap, distance ? align_down(code - distance, MIB) : 0, size,
				    PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (call_failed(got))
			break;
		if ((uintptr_t)got - code + DIVERT_REACH < 2 * DIVERT_REACH)
			return (uint8_t *)got;
		direct_call(SYS_munmap, got, size);
	}
	return NULL;
}

/* Gives false if the system forbids it. */
static bool divert_all(uint8_t *start, uint8_t *end)
{
	static struct site sites[SITES_MOST]; /* the loader's lock guards them */
	const size_t page = (size_t)getpagesize();
	uintptr_t first, length;
	size_t count = 0, size;
	uint8_t *stubs;

	while (count < SITES_MOST &&
	       divert_find(start, count ? sites[count - 1].call + 1 : start, end, &sites[count]))
		count++;
	if (!count)
		return true;
	size = count * DIVERT_STUB_SIZE;
	stubs = map_near((uintptr_t)start, size);
	if (!stubs)
		return false;
	for (size_t i = 0; i < count; i++)
		divert_write_stub(&sites[i], stubs + i * DIVERT_STUB_SIZE);

	/* The code stays executable throughout. */
	first = align_down((uintptr_t)sites[0].head, page);
	length = (uintptr_t)sites[count - 1].call + 4 - first;
	if (direct_call(SYS_mprotect, stubs, size, PROT_READ | PROT_EXEC) ||
	    direct_call(SYS_mprotect, first, length, PROT_READ | PROT_WRITE | PROT_EXEC)) {
		direct_call(SYS_munmap, stubs, size);
		return false;
	}
	for (size_t i = 0; i < count; i++)
		divert_write_jump(&sites[i], stubs + i * DIVERT_STUB_SIZE);
	direct_call(SYS_mprotect, first, length, PROT_READ | PROT_EXEC);
	return true;
}

/* Go makes system calls on stacks that have no room for a handler. */
static bool is_go(const struct dl_phdr_info *object)
{
	static const char name[] = { 'G', 'o', 0, 0 };

	for (const ElfW(Phdr) *it = object->dlpi_phdr; it < object->dlpi_phdr + object->dlpi_phnum;
	     it++)
		if (it->p_type == PT_NOTE && memmem((void *)(object->dlpi_addr + it->p_vaddr),
						    it->p_memsz, name, sizeof(name)))
			return true;
	return false;
}

/*
 * The kernel's vDSO, and the libraries that come with every RDMA program, make none of the calls
 * themselves. Searching them would only bring a megabyte and a half of unused code into memory.
 */
static bool is_known_to_have_none(const struct dl_phdr_info *object)
{
	static const char *const stems[] = {
		"linux-",	 "libbareverbs.so", "libbareverbs-vfio.so",
		"libdeflate.so", "libibverbs.so",   "libmlx5.so",
		"libnl-",	 "librdmacm.so",
	};
	const char *slash = strrchr(object->dlpi_name, '/');
	const char *name = slash ? slash + 1 : object->dlpi_name;

	for (size_t i = 0; i < ARRAY_SIZE(stems); i++)
		if (!strncmp(name, stems[i], strlen(stems[i])))
			return true;
	return false;
}

static int search_object(struct dl_phdr_info *object, size_t size, void *first)
{
	static unsigned long long searched_loads;

	if (*(bool *)first && object->dlpi_adds == searched_loads)
		return 1;
	*(bool *)first = false;
	searched_loads = object->dlpi_adds;

	if (is_known_to_have_none(object) || is_go(object))
		return 0;
	for (const ElfW(Phdr) *it = object->dlpi_phdr; it < object->dlpi_phdr + object->dlpi_phnum;
	     it++) {
		uint8_t *start = (uint8_t *)(object->dlpi_addr + it->p_vaddr);

		if (it->p_type == PT_LOAD && it->p_flags == (PF_R | PF_X) &&
		    it->p_filesz <= CODE_MOST && !divert_all(start, start + it->p_filesz))
			log_trace("the system calls of \"%s\" cannot be watched",
				  object->dlpi_name);
	}
	return 0;
}

void intercept_install(void)
{
	bool first = true;

	/* ThreadSanitizer's code cannot run in a thread that is ending, and a handler must. */
	if (!SANITIZING_THREADS)
		dl_iterate_phdr(search_object, &first);
}
