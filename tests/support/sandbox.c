/* SPDX-License-Identifier: MIT */
/* Namespaces of a test's own. */
#include "tests/support/sandbox.h"

#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "tests/support/support.h"

static void write_file(const char *path, const char *text)
{
	FILE *file = must_make(fopen(path, "we"));

	fputs(text, file);
	must(fclose(file));
}

static void become_root_of_a_namespace(void)
{
	char users[32], groups[32];

	snprintf(users, sizeof(users), "0 %u 1", geteuid());
	snprintf(groups, sizeof(groups), "0 %u 1", getegid());
	must(unshare(CLONE_NEWUSER));
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/uid_map", users);
	write_file("/proc/self/gid_map", groups);
}

void sandbox_enter(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd;

	if (geteuid())
		become_root_of_a_namespace();
	must(unshare(CLONE_NEWNS | CLONE_NEWNET));
	must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	must(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64m"));
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	must(ioctl(fd, SIOCSIFFLAGS, &loopback));
	close(fd);
}

size_t sandbox_shm_in_use(void)
{
	struct statvfs system;

	must(statvfs("/dev/shm", &system));
	return (system.f_blocks - system.f_bfree) * system.f_frsize;
}

void *sandbox_shared(size_t length)
{
	void *memory =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	must(memory == MAP_FAILED ? errno : 0);
	return memory;
}
