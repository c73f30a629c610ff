/* SPDX-License-Identifier: MIT */
/* process_vm_readv() needs no descriptor, but keeps to a page's rights. The file in /proc does not.
 */
#include "util/peek.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "util/intercept.h"

static ssize_t through_proc(uint64_t address, void *buffer, size_t length, bool write)
{
	const long file = direct_call(SYS_openat, AT_FDCWD, "/proc/thread-self/mem",
				      (write ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
	ssize_t done;

	if (file < 0) {
		const uint64_t page = align_down(address, (uint64_t)getpagesize());

		return direct_call(SYS_msync, page, 1, MS_ASYNC) == -ENOMEM ? -EFAULT : file;
	}
	done = direct_call(write ? SYS_pwrite64 : SYS_pread64, file, buffer, length, address);
	direct_call(SYS_close, file);
	return done == -EIO ? -EFAULT : done;
}

ssize_t peek(uint64_t address, void *buffer, size_t length, bool write)
{
	const long thread = direct_call(SYS_gettid, 0);
	size_t done = 0;

	while (done < length) {
		const struct iovec near = { (char *)buffer + done, length - done };
		const struct iovec far = { (void *)(uintptr_t)(address + done), length - done };
		ssize_t part = direct_call(write ? SYS_process_vm_writev : SYS_process_vm_readv,
					   thread, &near, 1, &far, 1, 0);

		if (part <= 0)
			part = through_proc(address + done, near.iov_base, length - done, write);
		if (part <= 0)
			return done ? (ssize_t)done : part;
		done += part;
	}
	return (ssize_t)done;
}
