/* SPDX-License-Identifier: MIT */
/*
 * The system's librdmacm, on our connection manager.
 *
 * librdmacm opens /dev/infiniband/rdma_cm and writes commands to it. Standing in for write() in the
 * whole process would tax every other write, and could mistake a descriptor whose number was used
 * again. So only librdmacm's own imports are pointed here. It lists the devices before it opens
 * the node, which is when that is done.
 */
#include "abi/rdmacm.h"

#include <fcntl.h>
#include <link.h>
#include <stdarg.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "abi/abi.h"
#include "cm/cm.h"
#include "util/env.h"

#define NODE "/dev/infiniband/rdma_cm"
#define NODE_NUMBER "/sys/class/misc/rdma_cm/dev"

#if defined(__x86_64__)
#define IS_IMPORT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#elif defined(__aarch64__)
#define IS_IMPORT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#endif

static int our_open(const char *path, int flags, ...)
{
	mode_t mode = 0;
	va_list rest;
	int fd;

	va_start(rest, flags);
	if (flags & O_CREAT)
		mode = va_arg(rest, mode_t);
	va_end(rest);
	if (strcmp(path, NODE) != 0)
		return open(path, flags, mode);
	fd = cm_open();
	return fd < 0 ? as_minus_one(fd) : fd;
}

static ssize_t our_write(int fd, const void *data, size_t length)
{
	if (!cm_is_channel(fd))
		return write(fd, data, length);
	return as_minus_one(cm_write(fd, data, length)) ?: (ssize_t)length;
}

static int our_close(int fd)
{
	if (!cm_is_channel(fd))
		return close(fd);
	cm_close(fd);
	return 0;
}

/* Where the kernel has an rdma_cm of its own, librdmacm insists on that one's device number. */
static dev_t node_number(void)
{
	const int fd = open(NODE_NUMBER, O_RDONLY | O_CLOEXEC);
	char text[32] = { 0 }, *colon;
	unsigned long major;

	if (fd < 0)
		return 0;
	if (read(fd, text, sizeof(text) - 1) < 0)
		text[0] = '\0';
	close(fd);
	major = strtoul(text, &colon, 10);
	return *colon == ':' ? makedev(major, strtoul(colon + 1, NULL, 10)) : 0;
}

static int our_fstat(int fd, struct stat *status)
{
	const int failed = fstat(fd, status);

	if (!failed && cm_is_channel(fd)) {
		status->st_mode = S_IFCHR | DEFFILEMODE;
		status->st_rdev = node_number();
	}
	return failed;
}

/* What fstat() was before glibc 2.33. */
static int our_fxstat(int version, int fd, struct stat *status)
{
	return our_fstat(fd, status);
}

static const struct {
	const char *name;
	void *function;
} stand_ins[] = {
	{ "open", our_open },	    { "open64", our_open },	  { "write", our_write },
	{ "close", our_close },	    { "fstat", our_fstat },	  { "fstat64", our_fstat },
	{ "__fxstat", our_fxstat }, { "__fxstat64", our_fxstat },
};

/* A loaded library, as far as its imports go. */
struct library {
	uintptr_t inside; /* any address in it */
	uintptr_t base;
	const Elf64_Dyn *dynamic;
	uintptr_t read_only, read_only_end; /* the pages that the loader protected after its work */
};

static int find_library(struct dl_phdr_info *info, size_t size, void *argument)
{
	const size_t page = sysconf(_SC_PAGESIZE);
	struct library *result = argument, found = { .base = info->dlpi_addr };
	const char *slash = strrchr(info->dlpi_name, '/');

	/* Python's wheels bring a copy with a hash in its name. */
	if (!strstr(slash ?: info->dlpi_name, "librdmacm"))
		return 0;
	for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
	     part++) {
		const uintptr_t start = found.base + part->p_vaddr;

		if (part->p_type == PT_LOAD && result->inside - start < part->p_memsz)
			found.inside = result->inside;
		if (part->p_type == PT_DYNAMIC)
			found.dynamic = (const void *)start;
		if (part->p_type == PT_GNU_RELRO) {
			found.read_only = align_down(start, page);
			found.read_only_end = align_down(start + part->p_memsz, page);
		}
	}
	if (!found.inside || !found.dynamic)
		return 0;
	*result = found;
	return 1;
}

/* The loader has already made the addresses among these absolute. */
static uintptr_t dynamic_value(const struct library *library, Elf64_Sxword tag)
{
	for (const Elf64_Dyn *entry = library->dynamic; entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

static void redirect(const struct library *library, Elf64_Sxword table, Elf64_Sxword size)
{
	const Elf64_Rela *relocations = (const void *)dynamic_value(library, table);
	const Elf64_Sym *symbols = (const void *)dynamic_value(library, DT_SYMTAB);
	const char *names = (const void *)dynamic_value(library, DT_STRTAB);

	if (!relocations || !symbols || !names)
		return;
	for (size_t i = 0; i < dynamic_value(library, size) / sizeof(*relocations); i++) {
		const Elf64_Rela *relocation = &relocations[i];
		const char *name = names + symbols[ELF64_R_SYM(relocation->r_info)].st_name;

		if (!IS_IMPORT(ELF64_R_TYPE(relocation->r_info)))
			continue;
		for (size_t k = 0; k < ARRAY_SIZE(stand_ins); k++)
			if (!strcmp(name, stand_ins[k].name))
				__atomic_store_n((void **)(library->base + relocation->r_offset),
						 stand_ins[k].function, __ATOMIC_RELAXED);
	}
}

/* Returns 1 for ours, and 0 for the kernel's. */
static int read_choice(void)
{
	const char *choice = env_text("BAREVERBS_CM");

	if (!choice)
		return syscall(SYS_faccessat, AT_FDCWD, NODE, F_OK) != 0;
	if (!strcasecmp(choice, "ours") || !strcasecmp(choice, "kernel"))
		return !strcasecmp(choice, "ours");
	return refuse(EINVAL, "BAREVERBS_CM is \"%s\"; it takes ours or kernel", choice);
}

/* librdmacm holds a lock of its own while it lists devices, so no two threads patch one copy. */
int rdmacm_adopt(const void *caller)
{
	struct library library = { .inside = (uintptr_t)caller };
	size_t length;
	int ours;

	if (!dl_iterate_phdr(find_library, &library))
		return 0;
	ours = read_choice();
	if (ours <= 0)
		return ours;
	length = library.read_only_end - library.read_only;
	if (mprotect((void *)library.read_only, length, PROT_READ | PROT_WRITE))
		return refuse(EACCES, "cannot redirect librdmacm's imports: %s", strerror(errno));
	redirect(&library, DT_JMPREL, DT_PLTRELSZ);
	redirect(&library, DT_RELA, DT_RELASZ);
	mprotect((void *)library.read_only, length, PROT_READ);
	return 0;
}
