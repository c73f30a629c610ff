/* SPDX-License-Identifier: MIT */
/* The counting side of a tally. cli/judge.c makes the file, and reads it. */
#include "util/tally.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/env.h"
#include "util/intercept.h"

static struct tally *tallies[TALLY_DEPTH];
static size_t tally_count;

void (*_Atomic tally_last_look)(void);

/* NULL if there is no such file, as when a process outlives its run. */
static struct tally *map_file(const char *path)
{
	const long fd = direct_call(SYS_openat, AT_FDCWD, path,
				    O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	void *memory = MAP_FAILED;

	if (fd < 0)
		return NULL;
	if (direct_call(SYS_lseek, fd, 0, SEEK_END) >= (long)sizeof(struct tally))
		memory = mmap(NULL, sizeof(struct tally), PROT_READ | PROT_WRITE, MAP_SHARED,
			      (int)fd, 0);
	direct_call(SYS_close, fd);
	return memory == MAP_FAILED ? NULL : memory;
}

static void map_all(void)
{
	const char *list = env_text(TALLY_VARIABLE);
	char path[128];

	while (tally_count < TALLY_DEPTH && env_next_item(&list, path, sizeof(path)) > 0) {
		tallies[tally_count] = map_file(path);
		tally_count += !!tallies[tally_count];
	}
}

bool tally_attach(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, map_all);
	return tally_count;
}

void tally_add(enum tally_kind kind)
{
	tally_attach();
	for (size_t i = 0; i < tally_count; i++)
		atomic_fetch_add(&tallies[i]->counts[kind], 1);
}

bool tally_awaits(enum tally_kind kind)
{
	tally_attach();
	for (size_t i = 0; i < tally_count; i++)
		if (tallies[i]->awaited >> kind & 1 && !tallies[i]->counts[kind])
			return true;
	return false;
}

bool tally_add_finding(const char *words)
{
	const size_t size = strlen(words) + 1;
	struct stat error = { 0 };
	bool taken = false;

	tally_add(TALLY_FINDINGS);
	direct_call(SYS_fstat, STDERR_FILENO, &error);
	for (size_t i = 0; i < tally_count; i++) {
		struct tally *tally = tallies[i];
		uint64_t at;

		taken |= tally->takes_findings;
		if (error.st_dev == tally->error_device && error.st_ino == tally->error_inode)
			continue;
		at = atomic_fetch_add(&tally->text_length, size);
		if (at <= sizeof(tally->text) - size)
			memcpy(tally->text + at, words, size);
	}
	return taken;
}
