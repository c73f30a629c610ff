/* SPDX-License-Identifier: MIT */
/*
 * UCX's own transports ring doorbells and read completions without calling any library. The model
 * then has only its background thread, which must take a core from the program for each message.
 * But a program that waits for UCX calls ucp_worker_progress() in a loop. So its imports of that
 * function are pointed here, where the model runs first, as it does in an empty ibv_poll_cq().
 *
 * This is only for speed. For a caller that is missed, the background thread does the work.
 */
#include "abi/ucx.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "abi/imports.h"

#define PROGRESS "ucp_worker_progress"

static unsigned int (*_Atomic real_progress)(void *worker);

static unsigned int our_progress(void *worker)
{
	adapters_idle();
	return real_progress(worker);
}

struct search {
	unsigned long long loads; /* how many libraries the process has ever loaded */
	unsigned int copies;
	char path[PATH_MAX / 8];
};

/* Python's wheels bring a copy with a hash in its name. */
static int find_ucp(struct dl_phdr_info *info, size_t size, void *argument)
{
	const char *slash = strrchr(info->dlpi_name, '/');
	const char *name = slash ? slash + 1 : info->dlpi_name;
	struct search *search = argument;

	search->loads = info->dlpi_adds;
	if (strstr(name, "libucp.") == name || strstr(name, "libucp-") == name) {
		search->copies++;
		snprintf(search->path, sizeof(search->path), "%s", info->dlpi_name);
	}
	return 0;
}

/*
 * The loader holds a lock during these calls, so no two threads patch one library. But it lists a
 * library before relocating it. dlopen() has waited for those that the search saw, and no others.
 */
static int redirect(struct dl_phdr_info *info, size_t size, void *argument)
{
	const struct search *search = argument;

	if (info->dlpi_adds != search->loads)
		return 1;
	imports_redirect(info, &(const struct stand_in){ PROGRESS, our_progress }, 1);
	return 0;
}

void ucx_adopt(const struct adapter *adapter)
{
	const struct bus *bus = adapter->hca->bus;
	struct search search = { 0 };
	void *library;

	if (bus->bar || !card_invites_direct(&bus->card))
		return;

	/* With two copies, there is no telling which of them a caller means. */
	dl_iterate_phdr(find_ucp, &search);
	if (search.copies != 1)
		return;

	/* The handle is kept, so that the function stays. A preloaded wrapper of it comes first. */
	library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
	if (library && !real_progress)
		real_progress = dlsym(RTLD_NEXT, PROGRESS) ?: dlsym(library, PROGRESS);
	if (real_progress)
		dl_iterate_phdr(redirect, &search);
}
