/* SPDX-License-Identifier: MIT */
/*
 * A switch is one sparse file in /dev/shm, which only its user can open. A member opens it once and
 * keeps it open, so it still reaches every card after setuid() or chroot(), or when the process has
 * no descriptor to spare. The last member to leave removes the file.
 *
 * Whatever a member holds in the switch is a lock on the file, which the kernel drops if it dies.
 */
#ifndef MODEL_WIRE_SWITCH_H
#define MODEL_WIRE_SWITCH_H

#include <limits.h>
#include <sys/types.h>

#include "model/model.h"

#define SWITCH_NAME_MAX 64
#define SWITCH_LID_MAX 0xbfff

/* The bytes of the file that stand for locks. They say nothing about its contents. */
#define SWITCH_LOCK_LID(lid) ((off_t)(lid))
#define SWITCH_LOCK_ORDERS ((off_t)0xffff)
#define SWITCH_LOCK_SLOT(slot) ((off_t)0x10000 + (slot))

/* The holder of a LID. It needs no card, and may have one card after another. */
struct switch_member {
	int fd; /* use switch_fd() */
	enum model_link link;
	uint16_t lid;
	dev_t device;
	ino_t inode;
	char path[sizeof("/dev/shm/") + NAME_MAX];
};

/* Takes a free LID on the switch called @name. Refuses with a message. */
int switch_join(const char *name, enum model_link link, struct switch_member *member);
void switch_leave(struct switch_member *member);

/* As switch_join(), for another file that the same cards share, and without taking a LID. */
#define SWITCH_KIND_MAX 24
int switch_open_beside(const char *name, enum model_link link, const char *kind,
		       struct switch_member *member);

/* For a process that is ending: removes the file unless others use it. All else goes on working. */
void switch_unplug(struct switch_member *member);

/* In the child of a fork: closes the descriptor, which would keep the parent's locks alive. */
void switch_abandon(struct switch_member *member);

/* The file. If the program has closed the descriptor, it is opened again; -1 if that fails. */
int switch_fd(struct switch_member *member);

/* -EAGAIN if another member has the lock. */
int switch_lock(struct switch_member *member, off_t lock);
void switch_unlock(struct switch_member *member, off_t lock);

/* Makes the file at least @size long, without pages. -EFBIG if `ulimit -f` forbids it. */
int switch_extend(struct switch_member *member, off_t size);

/* NULL on failure. */
void *switch_map(struct switch_member *member, off_t offset, size_t length);
void switch_unmap(void *memory, size_t length);

/* Touching a hole in a full file system raises SIGBUS, so this comes first. Fails with -ENOSPC. */
int switch_back(void *memory, size_t length);

/* Zeroes a range, and gives its pages back. */
int switch_punch(struct switch_member *member, off_t offset, size_t length);

/* Whether the file may take pages that only make it faster. */
bool switch_has_spare_room(struct switch_member *member);

#endif
