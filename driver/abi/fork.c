/* SPDX-License-Identifier: MIT */
/*
 * Protection against fork. Our devices need none: since Linux 5.12 a child gets its own copy of
 * each pinned page. The kernel's devices in the same process are the system library's concern.
 */
#include "abi/abi.h"

exported int ibv_fork_init(void)
{
	return SYSTEM(ibv_fork_init) ? SYSTEM(ibv_fork_init)() : 0;
}

static bool kernel_has_devices(void)
{
	int count = 0;
	struct ibv_device **list = SYSTEM(ibv_get_device_list)(&count);

	if (list)
		SYSTEM(ibv_free_device_list)(list);
	return list && count;
}

exported enum ibv_fork_status ibv_is_fork_initialized(void)
{
	if (!SYSTEM(ibv_is_fork_initialized) || !kernel_has_devices())
		return IBV_FORK_UNNEEDED;
	return SYSTEM(ibv_is_fork_initialized)();
}
