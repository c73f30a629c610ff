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
#include <stdarg.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "abi/abi.h"
#include "abi/imports.h"
#include "cm/cm.h"
#include "util/env.h"

#define NODE "/dev/infiniband/rdma_cm"
#define NODE_NUMBER "/sys/class/misc/rdma_cm/dev"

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

static const struct stand_in stand_ins[] = {
	{ "open", our_open },	    { "open64", our_open },	  { "write", our_write },
	{ "close", our_close },	    { "fstat", our_fstat },	  { "fstat64", our_fstat },
	{ "__fxstat", our_fxstat }, { "__fxstat64", our_fxstat },
};

struct search {
	uintptr_t inside; /* any address in the library */
	struct dl_phdr_info found;
};

static int find_library(struct dl_phdr_info *info, size_t size, void *argument)
{
	const char *slash = strrchr(info->dlpi_name, '/');
	struct search *search = argument;

	/* Python's wheels bring a copy with a hash in its name. */
	if (!strstr(slash ?: info->dlpi_name, "librdmacm"))
		return 0;
	for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
	     part++) {
		if (part->p_type == PT_LOAD &&
		    search->inside - (info->dlpi_addr + part->p_vaddr) < part->p_memsz) {
			search->found = *info;
			return 1;
		}
	}
	return 0;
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
	struct search search = { .inside = (uintptr_t)caller };
	int ours, error;

	if (!dl_iterate_phdr(find_library, &search))
		return 0;
	ours = read_choice();
	if (ours <= 0)
		return ours;
	error = imports_redirect(&search.found, stand_ins, ARRAY_SIZE(stand_ins));
	return error ? refuse(EACCES, "cannot redirect librdmacm's imports: %s", strerror(-error))
		     : 0;
}
