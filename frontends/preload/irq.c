/* SPDX-License-Identifier: MIT */
/* The eventfds of the MSI-X vectors, of errors and of requests, by the rules of Linux 6.1. */

#include "frontends/eventfd.h"
#include "frontends/preload/argument.h"
#include "frontends/preload/device.h"
#include "frontends/preload/next.h"
#include "util/eventfd.h"
#include "util/fd.h"

struct trigger {
	bool connected;
	int fd; /* our duplicate */
};

static struct trigger triggers[VFIO_PCI_NUM_IRQS][MODEL_VECTORS];
static uint32_t enabled_vectors; /* fixed by the call that enables MSI-X */

static const uint32_t counts[VFIO_PCI_NUM_IRQS] = {
	[VFIO_PCI_MSIX_IRQ_INDEX] = MODEL_VECTORS,
	[VFIO_PCI_ERR_IRQ_INDEX] = 1,
	[VFIO_PCI_REQ_IRQ_INDEX] = 1,
};

bool irq_msix_is_enabled(void)
{
	return enabled_vectors;
}

int irq_get_info(void *argument)
{
	struct vfio_irq_info info;
	int error = argument_get(info, argument, count);

	if (error)
		return error;
	if (info.index >= VFIO_PCI_NUM_IRQS)
		return -EINVAL;
	info.count = counts[info.index];
	info.flags = VFIO_IRQ_INFO_EVENTFD;
	if (info.index == VFIO_PCI_INTX_IRQ_INDEX)
		info.flags |= VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED;
	else
		info.flags |= VFIO_IRQ_INFO_NORESIZE;
	return argument_put(argument, info, count);
}

static void unhook(struct host *host, uint32_t index, uint32_t line)
{
	struct trigger *trigger = &triggers[index][line];

	if (!trigger->connected)
		return;
	if (host && index == VFIO_PCI_MSIX_IRQ_INDEX)
		host_set_interrupt(host, line, -1);
	trigger->connected = false;
	fd_close(trigger->fd);
}

static void unhook_all(struct host *host, uint32_t index)
{
	for (uint32_t line = 0; line < counts[index]; line++)
		unhook(host, index, line);
	if (index == VFIO_PCI_MSIX_IRQ_INDEX)
		enabled_vectors = 0;
}

void irq_release(struct host *host)
{
	for (uint32_t index = 0; index < VFIO_PCI_NUM_IRQS; index++)
		unhook_all(host, index);
}

/* A line that keeps an eventfd is never without one in between, so no interrupt is lost. */
static int hook(struct host *host, uint32_t index, uint32_t line, int fd)
{
	int copy, error = 0;

	if (fd < 0) {
		unhook(host, index, line);
		return 0;
	}
	copy = fd_keep_copy(fd);
	if (copy < 0)
		return -errno;
	if (!is_eventfd(copy))
		error = -EINVAL;
	else if (index == VFIO_PCI_MSIX_IRQ_INDEX)
		error = host_set_interrupt(host, line, copy);
	if (error) {
		fd_close(copy);
		return error;
	}
	unhook(NULL, index, line);
	triggers[index][line] = (struct trigger){ true, copy };
	return 0;
}

static int hook_range(struct host *host, const struct vfio_irq_set *set, const int32_t *fds)
{
	bool msix = set->index == VFIO_PCI_MSIX_IRQ_INDEX;
	uint32_t end = set->start + set->count;

	if (msix ? enabled_vectors && end > enabled_vectors : !set->count)
		return -EINVAL;
	if (!end)
		return -ERANGE;
	for (uint32_t line = set->start; line < end; line++) {
		int error = hook(host, set->index, line, fds[line - set->start]);

		if (error) {
			while (line-- > set->start)
				unhook(host, set->index, line);
			return error;
		}
	}
	if (msix && !enabled_vectors)
		enabled_vectors = end;
	return 0;
}

/* A program may raise its own interrupts, to test itself. NULL for @chosen means all. */
static int raise_range(struct host *host, const struct vfio_irq_set *set, const uint8_t *chosen)
{
	const struct trigger *lines = triggers[set->index];
	uint32_t usable = set->index == VFIO_PCI_MSIX_IRQ_INDEX ? enabled_vectors
								: chosen || lines->connected;

	if (!usable || set->start + set->count > usable)
		return -EINVAL;
	if (!set->count && !chosen)
		unhook_all(host, set->index);
	for (uint32_t i = 0; i < set->count; i++)
		if (lines[set->start + i].connected && (!chosen || chosen[i]))
			eventfd_raise(lines[set->start + i].fd);
	return 0;
}

static int item_size(uint32_t flags)
{
	switch (flags & ~VFIO_IRQ_SET_ACTION_TYPE_MASK) {
	case VFIO_IRQ_SET_DATA_NONE:
		return 0;
	case VFIO_IRQ_SET_DATA_BOOL:
		return sizeof(uint8_t);
	case VFIO_IRQ_SET_DATA_EVENTFD:
		return sizeof(int32_t);
	default:
		return -EINVAL;
	}
}

int irq_set(struct host *host, void *argument)
{
	int32_t items[MODEL_VECTORS];
	struct vfio_irq_set set;
	int error = argument_get(set, argument, count), size;

	if (error)
		return error;
	size = item_size(set.flags);
	if (size < 0 || set.index >= VFIO_PCI_NUM_IRQS || set.start >= counts[set.index] ||
	    set.count > counts[set.index] - set.start ||
	    set.argsz - sizeof(set) < (size_t)size * set.count)
		return -EINVAL;
	if (argument_copy(items, (char *)argument + sizeof(set), (size_t)size * set.count))
		return -EFAULT;
	if ((set.flags & VFIO_IRQ_SET_ACTION_TYPE_MASK) != VFIO_IRQ_SET_ACTION_TRIGGER)
		return -ENOTTY;
	if (set.flags & VFIO_IRQ_SET_DATA_EVENTFD)
		return hook_range(host, &set, items);
	return raise_range(host, &set, size ? (const uint8_t *)items : NULL);
}
