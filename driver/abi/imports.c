/* SPDX-License-Identifier: MIT */
/* Finds a library's imports by its relocations, and rewrites their slots. */
#include "abi/imports.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/base.h"

#if defined(__x86_64__)
#define IS_IMPORT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#elif defined(__aarch64__)
#define IS_IMPORT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#endif

/* A loaded library, as far as its imports go. */
struct library {
	uintptr_t base;
	const Elf64_Dyn *dynamic;
	uintptr_t read_only, read_only_end; /* the pages that the loader protected after its work */
};

static struct library describe(const struct dl_phdr_info *info)
{
	const size_t page = sysconf(_SC_PAGESIZE);
	struct library library = { .base = info->dlpi_addr };

	for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
	     part++) {
		const uintptr_t start = library.base + part->p_vaddr;

		/* Where this is writable, the loader has made the addresses in it absolute. */
		if (part->p_type == PT_DYNAMIC && part->p_flags & PF_W)
			library.dynamic = (const void *)start;
		if (part->p_type == PT_GNU_RELRO) {
			library.read_only = align_down(start, page);
			library.read_only_end = align_down(start + part->p_memsz, page);
		}
	}
	return library;
}

static uintptr_t dynamic_value(const struct library *library, Elf64_Sxword tag)
{
	for (const Elf64_Dyn *entry = library->dynamic; entry && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

static int rewrite(const struct library *library, uintptr_t slot, void *function)
{
	const bool protected = slot >= library->read_only && slot < library->read_only_end;
	const size_t length = library->read_only_end - library->read_only;

	if (__atomic_load_n((void **)slot, __ATOMIC_RELAXED) == function)
		return 0;
	if (protected && mprotect((void *)library->read_only, length, PROT_READ | PROT_WRITE))
		return -errno;
	__atomic_store_n((void **)slot, function, __ATOMIC_RELEASE);
	if (protected)
		mprotect((void *)library->read_only, length, PROT_READ);
	return 0;
}

static int redirect(const struct library *library, Elf64_Sxword table, Elf64_Sxword size,
		    const struct stand_in *stand_ins, size_t count)
{
	const Elf64_Rela *relocations = (const void *)dynamic_value(library, table);
	const Elf64_Sym *symbols = (const void *)dynamic_value(library, DT_SYMTAB);
	const char *names = (const void *)dynamic_value(library, DT_STRTAB);
	const size_t length = dynamic_value(library, size) / sizeof(*relocations);
	int error = 0;

	if (!relocations || !symbols || !names)
		return 0;
	for (const Elf64_Rela *it = relocations; it < relocations + length && !error; it++) {
		if (!IS_IMPORT(ELF64_R_TYPE(it->r_info)))
			continue;
		for (size_t i = 0; i < count; i++)
			if (!strcmp(names + symbols[ELF64_R_SYM(it->r_info)].st_name,
				    stand_ins[i].name))
				error = rewrite(library, library->base + it->r_offset,
						stand_ins[i].function);
	}
	return error;
}

int imports_redirect(const struct dl_phdr_info *info, const struct stand_in *stand_ins,
		     size_t count)
{
	const struct library library = describe(info);

	return redirect(&library, DT_JMPREL, DT_PLTRELSZ, stand_ins, count)
		       ?: redirect(&library, DT_RELA, DT_RELASZ, stand_ins, count);
}
