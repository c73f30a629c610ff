/* SPDX-License-Identifier: MIT */
/*
 * Watches registered memory as a registration cache does, for test_watchers.py: through UCX's hooks
 * in libc, set before or after the card is opened, or through a userfaultfd as libfabric has one.
 * The watcher must hear of each unmapping, and the card must keep its pages.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/support.h"

#define LENGTH (64 * KIB)
#define LARGE (64 * MIB)
#define UCM_EVENT_VM_UNMAPPED (1 << 17)

static struct rig *rig;
static _Atomic uintptr_t watched;
static atomic_bool heard;
static int uffd = -1;

static void hear(uintptr_t start, uintptr_t end)
{
	if (start <= watched && watched < end)
		heard = true;
}

/* The event is an address and a size. */
static void on_ucx_event(int type, const uintptr_t *event, void *unused)
{
	hear(event[0], event[0] + event[1]);
}

static void watch_with_ucx(void *library)
{
	int8_t (*set_handler)(int events, int priority, typeof(&on_ucx_event), void *) =
		must_make(dlsym(library, "ucm_set_event_handler"));

	must(set_handler(UCM_EVENT_VM_UNMAPPED, 0, on_ucx_event, NULL));
}

/* The program's call waits for each event to be read, and this reader first needs the card. */
static void *read_events(void *unused)
{
	struct ibv_port_attr port;
	struct uffd_msg message;

	while (readable_within(uffd, -1)) {
		must(ibv_query_port(rig->context, PORT, &port));
		if (read(uffd, &message, sizeof(message)) > 0 && message.event != UFFD_EVENT_REMAP)
			hear(message.arg.remove.start, message.arg.remove.end);
	}
	return NULL;
}

static void watch_with_userfaultfd(void)
{
	struct uffdio_api api = { .api = UFFD_API,
				  .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
					      UFFD_FEATURE_EVENT_REMAP };
	pthread_t thread;

	uffd = (int)syscall(SYS_userfaultfd, O_NONBLOCK | UFFD_USER_MODE_ONLY);
	must(ioctl(uffd, UFFDIO_API, &api));
	must(pthread_create(&thread, NULL, read_events, NULL));
}

static void *map(void *place, int flags)
{
	void *memory = mmap(place, LENGTH, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);

	must(memory == MAP_FAILED || (place && memory != place));
	return memory;
}

enum way { BY_MUNMAP, SHARED, BY_MMAP, BY_FREE, BY_BRK, WAYS };

static void lose_memory(struct pair *pair, const struct buffer *local, enum way way)
{
	void *block = way == BY_FREE  ? malloc(LARGE)
		      : way == BY_BRK ? sbrk(2 * LENGTH)
				      : map(NULL, way == SHARED ? MAP_SHARED : MAP_PRIVATE);
	const size_t align = way >= BY_FREE ? LENGTH : 1;
	struct buffer region = { .data = (void *)align_up((uintptr_t)block, align) };
	struct uffdio_register request = { { (uintptr_t)region.data, LENGTH },
					   .mode = UFFDIO_REGISTER_MODE_MISSING };
	struct wait wait = { 0 };

	pattern_fill(region.data, LENGTH, way);
	region.mr = must_make(ibv_reg_mr(rig->pd, region.data, LENGTH, ACCESS_ALL));
	must(uffd >= 0 ? ioctl(uffd, UFFDIO_REGISTER, &request) : 0);
	watched = (uintptr_t)region.data;
	heard = false;

	if (way == BY_FREE)
		free(block);
	else if (way == BY_BRK)
		must(brk(block));
	else if (way != BY_MMAP)
		must(munmap(block, LENGTH));
	memset(map(region.data, MAP_PRIVATE | (way == BY_MMAP ? MAP_FIXED : 0)), 1, LENGTH);
	while (!heard)
		keep_waiting(&wait, "the watcher");

	must(run_work(&pair->a, work_between(IBV_WR_RDMA_READ, local, &region, 0, LENGTH)));
	pattern_check(local->data, LENGTH, way);
	must(run_work(&pair->a, work_between(IBV_WR_RDMA_WRITE, local, &region, 0, LENGTH)));
	bytes_check(region.data, LENGTH, 1);
	must(ibv_dereg_mr(region.mr));
	must(munmap(region.data, LENGTH));
}

int main(int argc, char **argv)
{
	const char *watcher = argc > 1 ? argv[1] : "";
	void *ucx = must_make(dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL));
	struct buffer local;
	struct pair pair;

	if (!strcmp(watcher, "ucx-first"))
		watch_with_ucx(ucx);
	rig = rig_open();
	if (!strcmp(watcher, "ucx-last"))
		watch_with_ucx(ucx);
	if (!strcmp(watcher, "userfaultfd"))
		watch_with_userfaultfd();
	pair = pair_make(rig, NULL);
	local = buffer_make(rig->pd, LENGTH, ACCESS_ALL);
	for (enum way way = 0; way < WAYS; way++)
		lose_memory(&pair, &local, way);
	puts("done");
	return 0;
}
