/* SPDX-License-Identifier: MIT */
/* Calls and answers are counted, and each side sleeps on the other's count. */
#include "sysfs/door.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"

#define NAME "/door"
#define PATIENCE (2 * NS_PER_S)

struct door {
	atomic_uint called, answered;
	atomic_uint wanted;
};

static struct door *map(int fd)
{
	void *memory = mmap(NULL, sizeof(struct door), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, sizeof(struct door), MADV_DONTFORK);
	return memory;
}

static void sleep_on(atomic_uint *word, unsigned int seen, uint64_t until)
{
	const struct timespec deadline = clock_timespec(until);

	syscall(SYS_futex, word, FUTEX_WAIT_BITSET, seen, until == TIME_NEVER ? NULL : &deadline,
		NULL, FUTEX_BITSET_MATCH_ANY);
}

static void wake_all(atomic_uint *word)
{
	syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* The mapping keeps the file's lock, which thus shows that the owner has neither died nor exec'd.
 */
struct door *door_open(const struct folder *folder)
{
	static const struct door fresh;
	struct door *door = NULL;
	int fd;

	folder_unlink(folder, NAME);
	fd = folder_open(folder, NAME, O_RDWR | O_CREAT | O_EXCL);
	if (fd < 0)
		return NULL;
	if (!flock(fd, LOCK_EX | LOCK_NB) && file_write(fd, &fresh, sizeof(fresh)) == sizeof(fresh))
		door = map(fd);
	syscall(SYS_close, fd);
	return door;
}

void door_close(const struct folder *folder, struct door *door)
{
	folder_unlink(folder, NAME);
	door_answer(door, &(struct door_call){ .number = door->called + INT_MAX / 2 });
	syscall(SYS_munmap, door, sizeof(*door));
}

void door_wait(struct door *door, struct door_call *call, uint64_t until)
{
	sleep_on(&door->called, call->number, until);
	call->number = door->called;
	call->wanted = atomic_exchange(&door->wanted, 0);
}

void door_answer(struct door *door, const struct door_call *call)
{
	if (atomic_exchange(&door->answered, call->number) != call->number)
		wake_all(&door->answered);
}

void door_ring(struct door *door)
{
	door->called++;
	wake_all(&door->called);
}

void door_call(const struct folder *folder, unsigned int wanted)
{
	const int fd = folder_open(folder, NAME, O_RDWR);
	const uint64_t deadline = clock_now() + PATIENCE;
	unsigned int number, seen;
	struct door *door = NULL;
	struct stat status;

	if (fd < 0)
		return;
	if (!fstat(fd, &status) && status.st_size == sizeof(*door) && flock(fd, LOCK_SH | LOCK_NB))
		door = map(fd);
	syscall(SYS_close, fd);
	if (!door)
		return;
	door->wanted |= wanted;
	number = ++door->called;
	wake_all(&door->called);
	while ((int)((seen = door->answered) - number) < 0 && clock_now() < deadline)
		sleep_on(&door->answered, seen, deadline);
	syscall(SYS_munmap, door, sizeof(*door));
}
