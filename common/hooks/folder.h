/* SPDX-License-Identifier: MIT */
/*
 * The real folders to which paths are redirected. Each lies in /dev/shm, is its user's alone, and
 * is named after a process. Once that has ended, whoever next makes a folder removes it.
 *
 * Nothing here passes through the hooks, or is a cancellation point.
 */
#ifndef HOOKS_FOLDER_H
#define HOOKS_FOLDER_H

#include <sys/types.h>

#include "util/base.h"

#define FOLDER_STEM "/dev/shm/bareverbs-files."

/* As /proc shows it. With the time of its start, a number names one process for good. */
struct process {
	pid_t pid, parent;
	unsigned long long start;
};

/* A @pid of 0 is the caller. False if there is no such process. */
bool process_find(pid_t pid, struct process *process);

struct folder {
	char path[112];
};

/* @kind is a short word, which keeps the folders of one process apart. */
struct folder folder_of(const struct process *process, const char *kind);

bool folder_exists(const struct folder *folder);

/* True if it now exists. */
bool folder_make(const struct folder *folder);
void folder_remove(const struct folder *folder);

/*
 * In these, @name is a path that starts with a slash, within the folder. Those that make something
 * also make the folders on the way. If there is no room, the file is simply absent.
 */
int folder_open(const struct folder *folder, const char *name, int flags);
bool folder_has(const struct folder *folder, const char *name);
void folder_unlink(const struct folder *folder, const char *name);
void folder_add_folder(const struct folder *folder, const char *name);
void folder_add_link(const struct folder *folder, const char *name, const char *target);

/* In place, so that a descriptor which is kept open shows the new text. */
void folder_put(const struct folder *folder, const char *name, const char *text);

/* Fills the subfolder @name with links to all that the machine's own folder of that name holds. */
void folder_mirror(const struct folder *folder, const char *name);

#endif
