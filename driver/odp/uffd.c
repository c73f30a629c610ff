/* SPDX-License-Identifier: MIT */
/* Areas are registered in write-protect mode and nothing is protected, so no access ever waits. */
#include "odp/uffd.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/log.h"

/* From Linux 6.7. It lifts the limit on the kinds of memory that can be registered. */
#ifndef UFFD_FEATURE_WP_ASYNC
#define UFFD_FEATURE_WP_ASYNC (1 << 15)
#endif

#define EVENTS (UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE)

/* Leaves in *@features all that the kernel offers. */
static int open_with(uint64_t *features)
{
	struct uffdio_api api = { .api = UFFD_API, .features = *features };
	int uffd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
	int error;

	if (uffd >= 0 && !ioctl(uffd, UFFDIO_API, &api)) {
		*features = api.features;
		return uffd;
	}
	error = errno;
	if (uffd >= 0)
		close(uffd);
	if (error == EMFILE || error == ENFILE || error == ENOMEM)
		return refuse(error, "cannot open a userfaultfd: %s", strerror(error));
	return refuse(EOPNOTSUPP, "userfaultfd is not available here (%s)", strerror(error));
}

int uffd_open(bool silent)
{
	uint64_t features = 0;
	int uffd = open_with(&features);

	/* A descriptor takes its features once, so the one that asked about them cannot be used. */
	if (uffd < 0)
		return uffd;
	close(uffd);
	if (!(features & UFFD_FEATURE_PAGEFAULT_FLAG_WP))
		return refuse(EOPNOTSUPP, "this kernel's userfaultfd has no write-protect mode");
	features &= UFFD_FEATURE_WP_ASYNC | UFFD_FEATURE_WP_HUGETLBFS_SHMEM;
	features |= silent ? 0 : EVENTS;
	return open_with(&features);
}

static struct uffdio_range range_of(const struct area *area)
{
	return (struct uffdio_range){ .start = area->start, .len = area->end - area->start };
}

int uffd_watch(int uffd, const struct area *area)
{
	struct uffdio_register request = { .range = range_of(area),
					   .mode = UFFDIO_REGISTER_MODE_WP };

	if (!ioctl(uffd, UFFDIO_REGISTER, &request))
		return 0;
	return errno == EINVAL || errno == EPERM ? -EOPNOTSUPP : -errno;
}

void uffd_unwatch(int uffd, const struct area *area)
{
	struct uffdio_range range = range_of(area);

	ioctl(uffd, UFFDIO_UNREGISTER, &range);
}

/*
 * Registering passes over holes without a word. UFFDIO_CONTINUE insists on a single registered
 * mapping, and only then finds that it has nothing to do with anonymous memory.
 */
bool uffd_covers(int uffd, const struct area *area)
{
	struct uffdio_continue request = { .range = range_of(area) };

	return ioctl(uffd, UFFDIO_CONTINUE, &request) && errno == EINVAL;
}

bool uffd_read(int uffd, struct uffd_event *event)
{
	struct uffd_msg message;

	if (read(uffd, &message, sizeof(message)) != sizeof(message))
		return false;
	if (message.event == UFFD_EVENT_REMAP)
		*event = (struct uffd_event){ .start = message.arg.remap.from,
					      .end = message.arg.remap.from +
						     message.arg.remap.len };
	else
		*event = (struct uffd_event){ .start = message.arg.remove.start,
					      .end = message.arg.remove.end,
					      .early = message.event == UFFD_EVENT_REMOVE };
	return true;
}
