/* SPDX-License-Identifier: MIT */
/*
 * Containers and the group, and the order in which things may happen. As in Linux, a mapping of the
 * BAR keeps the device open, the device the group, and the group its container's IOMMU.
 */
#include "frontends/preload/vfio.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "frontends/preload/argument.h"
#include "frontends/preload/bar.h"
#include "frontends/preload/device.h"
#include "frontends/preload/iommu.h"
#include "util/pci.h"

/* Serialises all but the IOMMU's ioctls. Its holder may wait for malloc. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ino_t container; /* that holds the group, or 0 */
static bool device_is_open;

/* The process whose memory this is. The child of a vfork() shares it, and must leave it alone. */
static _Atomic pid_t owner;

static void leave_container(void)
{
	iommu_destroy();
	container = 0;
}

static void collect(void)
{
	file_collect();
	if (device_is_open && !file_exists(FILE_DEVICE) && !bar_is_mapped()) {
		device_close(iommu_host());
		device_is_open = false;
	}
	if (!device_is_open && !file_exists(FILE_GROUP))
		leave_container();
}

/* A thread that is cancelled inside would keep the lock. Returns what leave() restores. */
static int enter_for_device(void)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&lock);
	return cancel_state;
}

/* An open device keeps all else alive, so only calls on other files need to know what has gone. */
static int enter(void)
{
	const int cancel_state = enter_for_device();

	collect();
	return cancel_state;
}

static void leave(int cancel_state)
{
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel_state, NULL);
}

/* The child's descriptors keep the card busy, but the card's thread did not come along. */
static void become_child(void)
{
	owner = getpid();
	pthread_mutex_init(&lock, NULL);
	file_mark_inherited();
	device_abandon();
	iommu_abandon();
	device_is_open = false;
	container = 0;
}

static void adopt_process(void)
{
	owner = getpid();
	pthread_atfork(NULL, NULL, become_child);
}

int vfio_open(enum file_kind kind, int flags)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int state, result = guard_install();

	if (result)
		return result;
	pthread_once(&once, adopt_process);
	state = enter();
	if (kind == FILE_GROUP &&
	    (device_is_open || file_exists(FILE_GROUP) || file_exists(FILE_DEVICE)))
		result = -EBUSY;
	else
		result = file_create(kind, flags);
	leave(state);
	return result;
}

void vfio_collect(void)
{
	int saved_errno = errno;

	if (owner == getpid())
		leave(enter());
	errno = saved_errno;
}

static bool is_type1(uintptr_t extension)
{
	return extension == VFIO_TYPE1_IOMMU || extension == VFIO_TYPE1v2_IOMMU;
}

static int get_api_version(struct file file, void *argument)
{
	return VFIO_API_VERSION;
}

static int check_extension(struct file file, void *argument)
{
	return is_type1((uintptr_t)argument) || (uintptr_t)argument == VFIO_UNMAP_ALL;
}

static int set_iommu(struct file file, void *argument)
{
	if (container != file.identity || iommu_host())
		return -EINVAL;
	if (!is_type1((uintptr_t)argument))
		return -ENODEV;
	return iommu_create(container, (uintptr_t)argument == VFIO_TYPE1_IOMMU);
}

static int get_status(struct file file, void *argument)
{
	struct vfio_group_status status;
	int error = argument_get(status, argument, flags);

	if (error)
		return error;
	status.flags = VFIO_GROUP_FLAGS_VIABLE | (container ? VFIO_GROUP_FLAGS_CONTAINER_SET : 0);
	return argument_put(argument, status, flags);
}

static int set_container(struct file file, void *argument)
{
	struct file target;
	int fd;

	if (argument_copy(&fd, argument, sizeof(fd)))
		return -EFAULT;
	if (fcntl(fd, F_GETFD) < 0)
		return -EBADF;
	target = file_find(fd);
	if (container || target.kind != FILE_CONTAINER || target.inherited)
		return -EINVAL;
	container = target.identity;
	return 0;
}

static int unset_container(struct file file, void *argument)
{
	if (!container)
		return -EINVAL;
	if (device_is_open)
		return -EBUSY;
	leave_container();
	return 0;
}

static int check_name(const char *name)
{
	for (size_t i = 0; i < sizeof(PCI_MODEL_ADDRESS); i++) {
		char letter;

		if (argument_copy(&letter, name + i, 1))
			return -EFAULT;
		if (letter != PCI_MODEL_ADDRESS[i])
			return -ENODEV;
	}
	return 0;
}

static int get_device_fd(struct file file, void *argument)
{
	int fd, error = check_name(argument);

	if (error)
		return error;
	if (!iommu_host())
		return -EINVAL;
	fd = file_create(FILE_DEVICE, O_CLOEXEC);
	if (fd >= 0 && !device_is_open) {
		device_open(iommu_host());
		device_is_open = true;
	}
	return fd;
}

static const struct call {
	enum file_kind kind;
	unsigned int request;
	int (*run)(struct file file, void *argument);
} calls[] = {
	{ FILE_CONTAINER, VFIO_GET_API_VERSION, get_api_version },
	{ FILE_CONTAINER, VFIO_CHECK_EXTENSION, check_extension },
	{ FILE_CONTAINER, VFIO_SET_IOMMU, set_iommu },
	{ FILE_GROUP, VFIO_GROUP_GET_STATUS, get_status },
	{ FILE_GROUP, VFIO_GROUP_SET_CONTAINER, set_container },
	{ FILE_GROUP, VFIO_GROUP_UNSET_CONTAINER, unset_container },
	{ FILE_GROUP, VFIO_GROUP_GET_DEVICE_FD, get_device_fd },
};

static const struct call *find_call(enum file_kind kind, unsigned int request)
{
	for (const struct call *call = calls; call < calls + ARRAY_SIZE(calls); call++)
		if (call->kind == kind && call->request == request)
			return call;
	return NULL;
}

static bool is_foreign(struct file file)
{
	return file.inherited || owner != getpid();
}

int vfio_ioctl(struct file file, unsigned int request, void *argument)
{
	const struct call *call = find_call(file.kind, request);
	int state, result = -ENOTTY;

	if (is_foreign(file))
		return -ENODEV;
	if (!call && file.kind == FILE_CONTAINER)
		return iommu_ioctl(file.identity, request, argument);

	state = file.kind == FILE_DEVICE ? enter_for_device() : enter();
	if (call)
		result = call->run(file, argument);
	else if (file.kind == FILE_DEVICE)
		result = device_is_open ? device_ioctl(iommu_host(), request, argument) : -EBADF;
	leave(state);
	return result;
}

ssize_t vfio_transfer(struct file file, void *data, size_t length, off_t offset, bool write)
{
	ssize_t result = -EBADF;
	int state;

	if (is_foreign(file))
		return -ENODEV;
	if (file.kind != FILE_DEVICE)
		return -EINVAL;
	state = enter_for_device();
	if (device_is_open)
		result = device_transfer(iommu_host(), data, length, (uint64_t)offset, write);
	leave(state);
	return result;
}

int vfio_mmap(struct file file, void **address, size_t length, int protection, int flags,
	      off_t offset)
{
	int state, result = -EBADF;

	if (is_foreign(file) || file.kind != FILE_DEVICE)
		return -ENODEV;
	state = enter();
	if (device_is_open)
		result =
			bar_map(iommu_host(), address, length, protection, flags, (uint64_t)offset);
	leave(state);
	return result;
}
