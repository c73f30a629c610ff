/* SPDX-License-Identifier: MIT */
/* Asks /proc for the mappings: by PROCMAP_QUERY from Linux 6.11, and by reading text before that.
 */
#include "util/maps.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "util/intercept.h"
#include "util/log.h"

/* That of /proc/self is the main thread's, and shows nothing once it has called pthread_exit(). */
#define MAPS "/proc/thread-self/maps"

/* The kernel's struct procmap_query, which the headers that we build with may lack. */
struct query {
	uint64_t size, flags, address;
	uint64_t start, end, rights, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY _IOWR('f', 17, struct query)

enum {
	QUERY_READABLE = 0x01,
	QUERY_WRITABLE = 0x02,
	QUERY_SHARED = 0x08,
	QUERY_OR_NEXT = 0x10,
};

int maps_open(void)
{
	int maps = open(MAPS, O_RDONLY | O_CLOEXEC);

	return maps < 0 ? refuse(errno, "cannot open " MAPS ": %s", strerrordesc_np(errno)) : maps;
}

/* It may run inside any call of the program's, so it passes no hook and keeps no reason. */
int maps_open_briefly(void)
{
	return (int)direct_call(SYS_openat, AT_FDCWD, MAPS, O_RDONLY | O_CLOEXEC);
}

static int query_next(int maps, uint64_t address, struct area *area)
{
	struct query query = { .size = sizeof(query), .flags = QUERY_OR_NEXT, .address = address };

	if (syscall(SYS_ioctl, maps, QUERY, &query))
		return errno == ENOENT ? -ENOENT : -ENOTTY;
	*area = (struct area){
		.start = query.start,
		.end = query.end,
		.readable = query.rights & QUERY_READABLE,
		.writable = query.rights & QUERY_WRITABLE,
		.shared = query.rights & QUERY_SHARED,
		.anonymous = !query.inode && !query.major && !query.minor,
		.device = makedev(query.major, query.minor),
		.inode = query.inode,
		.offset = query.offset,
	};
	return 0;
}

/* "start-end rwxp offset major:minor inode", and perhaps the beginning of a name. */
static bool parse_line(char *line, struct area *area)
{
	unsigned int major;
	char *rest;

	area->start = strtoull(line, &rest, 16);
	if (*rest != '-')
		return false;
	area->end = strtoull(rest + 1, &rest, 16);
	if (strlen(rest) < strlen(" rwxp "))
		return false;
	area->readable = rest[1] == 'r';
	area->writable = rest[2] == 'w';
	area->shared = rest[4] == 's';
	area->offset = strtoull(rest + strlen(" rwxp "), &rest, 16);
	major = strtoul(rest, &rest, 16);
	if (*rest != ':')
		return false;
	area->device = makedev(major, strtoul(rest + 1, &rest, 16));
	area->inode = strtoull(rest, NULL, 10);
	area->anonymous = !area->device && !area->inode;
	return true;
}

static int visit_text(int maps, uint64_t start, uint64_t end,
		      int (*visit)(const struct area *, void *), void *context)
{
	char text[2048], line[112];
	size_t length = 0;
	off_t offset = 0;
	ssize_t got;

	/* Unlike pread(), this is no cancellation point. */
	while ((got = syscall(SYS_pread64, maps, text, sizeof(text), offset)) > 0) {
		offset += got;
		for (ssize_t i = 0; i < got; i++) {
			struct area area;
			int result;

			if (text[i] != '\n') {
				if (length < sizeof(line) - 1)
					line[length++] = text[i];
				continue;
			}
			line[length] = '\0';
			length = 0;
			if (!parse_line(line, &area) || area.end <= start)
				continue;
			if (area.start >= end)
				return 0;
			result = visit(&area, context);
			if (result)
				return result;
		}
	}
	return got ? refuse(errno, "cannot read " MAPS ": %s", strerrordesc_np(errno)) : 0;
}

int maps_visit(int maps, uint64_t start, uint64_t end, int (*visit)(const struct area *, void *),
	       void *context)
{
	while (start < end) {
		struct area area;
		int result = query_next(maps, start, &area);

		if (result == -ENOTTY)
			return visit_text(maps, start, end, visit, context);
		if (result || area.start >= end)
			break;
		result = visit(&area, context);
		if (result)
			return result;
		start = area.end;
	}
	return 0;
}

static int keep_first(const struct area *area, void *first)
{
	*(struct area *)first = *area;
	return 1;
}

int maps_next(int maps, uint64_t address, struct area *area)
{
	int result = maps_visit(maps, address, UINT64_MAX, keep_first, area);

	return result > 0 ? 0 : result ?: -ENOENT;
}
