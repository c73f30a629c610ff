/* SPDX-License-Identifier: MIT */
/* The files by which the descendants of a run report to it. */
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/run.h"
#include "util/log.h"

#define STEM "/dev/shm/bareverbs-run."

/* An empty folder is left alone, since its run may be about to lock it. */
static void remove_if_unused(const char *path)
{
	const int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);
	struct stat status;

	if (!folder)
		return;
	if (!fstat(fd, &status) && status.st_uid == geteuid() && !flock(fd, LOCK_EX | LOCK_NB))
		for (const struct dirent *entry; (entry = readdir(folder));)
			if (!unlinkat(fd, entry->d_name, 0))
				rmdir(path);
	closedir(folder);
}

/* A run that was killed leaves its folder behind. */
static void remove_all_unused(void)
{
	glob_t found;

	if (glob(STEM "??????", GLOB_NOSORT, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++)
		remove_if_unused(found.gl_pathv[i]);
	globfree(&found);
}

int run_file_prepare(struct run_file *file)
{
	char folder[] = STEM "XXXXXX";
	uint64_t secret[2];

	remove_all_unused();
	if (getentropy(secret, sizeof(secret)) || !mkdtemp(folder))
		return refuse(EIO, "cannot make a folder in /dev/shm: %m");
	snprintf(file->path, sizeof(file->path), "%s/%016" PRIx64 "%016" PRIx64, folder, secret[0],
		 secret[1]);
	file->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (file->folder >= 0 && !flock(file->folder, LOCK_EX) &&
	    !fchmod(file->folder, S_IRWXU | S_IXGRP | S_IXOTH))
		return 0;
	log_set_reason("cannot open %s: %m", folder);
	run_file_remove(file);
	return -EIO;
}

void run_file_remove(struct run_file *file)
{
	unlink(file->path);
	*strrchr(file->path, '/') = '\0';
	rmdir(file->path);
	if (file->folder >= 0)
		close(file->folder);
}

void run_close_all_but(const int *kept, size_t count)
{
	int last = -1;

	for (size_t i = 0; i < count; i++)
		last = kept[i] > last ? kept[i] : last;
	for (int fd = 0; fd < last; fd++) {
		bool keep = false;

		for (size_t i = 0; i < count; i++)
			keep |= kept[i] == fd;
		if (!keep)
			close(fd);
	}
	closefrom(last + 1);
}
