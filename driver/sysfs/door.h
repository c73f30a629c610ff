/* SPDX-License-Identifier: MIT */
/*
 * How one process asks another, which has the card open, to bring its folder up to date. The door
 * is a few words of shared memory in that folder. Its owner needs no descriptor for it.
 */
#ifndef SYSFS_DOOR_H
#define SYSFS_DOOR_H

#include "hooks/folder.h"

struct door;

/* The owner's side. NULL on failure. */
struct door *door_open(const struct folder *folder);
void door_close(const struct folder *folder, struct door *door);

struct door_call {
	unsigned int number;
	unsigned int wanted; /* all the bits that callers have asked for */
};

/* Waits for a call after the one in @call, or until the time @until. */
void door_wait(struct door *door, struct door_call *call, uint64_t until);
void door_answer(struct door *door, const struct door_call *call);

/* Ends the owner's wait. */
void door_ring(struct door *door);

/* The caller's side. It returns at once if nobody is there, and otherwise within two seconds. */
void door_call(const struct folder *folder, unsigned int wanted);

#endif
