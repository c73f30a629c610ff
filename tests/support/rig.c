/* SPDX-License-Identifier: MIT */
/* Opens a device, and makes memory for it. */
#include <bareverbs.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/support/support.h"

/* Absent when the program runs on the system's libraries alone. */
#pragma weak bareverbs_owns
#pragma weak bareverbs_last_error

static _Noreturn void call_failed(int error, const char *call, const char *file, int line)
{
	const char *words = bareverbs_last_error ? bareverbs_last_error() : "";

	support_fail("%s:%d: %s: %s%s%s", file, line, call, strerror(error),
		     *words ? "; the driver last said: " : "", words);
}

void *support_made(void *object, const char *call, const char *file, int line)
{
	if (!object)
		call_failed(errno, call, file, line);
	return object;
}

void support_done(int result, const char *call, const char *file, int line)
{
	if (result)
		call_failed(result == -1 ? errno : abs(result), call, file, line);
}

size_t scaled(size_t count)
{
	const char *shrink = getenv("BAREVERBS_TEST_SHRINK");

	return max_u64(1, count / max_u64(1, shrink ? strtoul(shrink, NULL, 10) : 1));
}

static struct ibv_device *choose_device(struct ibv_device **list, const char *name)
{
	for (struct ibv_device **device = list; *device; device++)
		if (name ? !strcmp(ibv_get_device_name(*device), name)
			 : bareverbs_owns && bareverbs_owns(*device))
			return *device;
	if (name)
		support_fail("there is no RDMA device named %s", name);
	if (!list[0])
		support_fail("there is no RDMA device");
	return list[0];
}

static int choose_gid(const struct rig *rig)
{
	int best = 0, best_score = -1;

	for (int index = 0; rig->roce && index < rig->port.gid_tbl_len; index++) {
		struct ibv_gid_entry entry;
		int score;

		if (ibv_query_gid_ex(rig->context, PORT, index, &entry, 0))
			continue;
		score = 2 * (entry.gid_type == IBV_GID_TYPE_ROCE_V2) +
			IN6_IS_ADDR_V4MAPPED((struct in6_addr *)entry.gid.raw);
		if (score > best_score) {
			best = index;
			best_score = score;
		}
	}
	return best;
}

static void wait_for_port(struct rig *rig)
{
	struct wait wait = { 0 };

	for (;;) {
		must(ibv_query_port(rig->context, PORT, &rig->port));
		if (rig->port.state == IBV_PORT_ACTIVE)
			return;
		keep_waiting(&wait, "the port to come up");
	}
}

struct rig *rig_open_named(const char *name, int gid_index)
{
	struct rig *rig = must_make(calloc(1, sizeof(*rig)));
	struct ibv_device **list = must_make(ibv_get_device_list(NULL));

	rig->context = must_make(ibv_open_device(choose_device(list, name)));
	ibv_free_device_list(list);
	must(ibv_query_device(rig->context, &rig->device));
	wait_for_port(rig);
	rig->roce = rig->port.link_layer == IBV_LINK_LAYER_ETHERNET;
	rig->gid_index = gid_index < 0 ? choose_gid(rig) : gid_index;
	must(ibv_query_gid(rig->context, PORT, rig->gid_index, &rig->gid));
	rig->pd = must_make(ibv_alloc_pd(rig->context));
	return rig;
}

struct rig *rig_open(void)
{
	must(setenv("BAREVERBS_DEVICE", "model", 0));
	return rig_open_named(NULL, -1);
}

void rig_close(struct rig *rig)
{
	must(ibv_dealloc_pd(rig->pd));
	must(ibv_close_device(rig->context));
	free(rig);
}

static size_t whole_pages(size_t length)
{
	return align_up(length, LARGEST_PAGE);
}

void *pages_make(size_t length)
{
	size_t kept = whole_pages(length) + 2 * LARGEST_PAGE;
	uint8_t *all = mmap(NULL, kept + LARGEST_PAGE, PROT_NONE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	size_t head = -(uintptr_t)all % LARGEST_PAGE;

	must(all == MAP_FAILED ? errno : 0);
	must(head ? munmap(all, head) : 0);
	must(munmap(all + head + kept, LARGEST_PAGE - head));
	must(mprotect(all + head + LARGEST_PAGE, whole_pages(length), PROT_READ | PROT_WRITE));
	return all + head + LARGEST_PAGE;
}

void pages_free(void *pages, size_t length)
{
	must(munmap((uint8_t *)pages - LARGEST_PAGE, whole_pages(length) + 2 * LARGEST_PAGE));
}

struct buffer buffer_make(struct ibv_pd *pd, size_t length, unsigned int access)
{
	struct buffer buffer = { .data = pages_make(length), .length = length };

	buffer.mr = must_make(
		ibv_reg_mr_iova2(pd, buffer.data, length, (uintptr_t)buffer.data, access));
	return buffer;
}

void buffer_free(struct buffer *buffer)
{
	if (buffer->mr)
		must(ibv_dereg_mr(buffer->mr));
	pages_free(buffer->data, buffer->length);
	*buffer = (struct buffer){ 0 };
}
