/* SPDX-License-Identifier: MIT */
/*
 * The directory is a sparse file beside the switch's, with an entry for each slot, space and port.
 *
 * The kernel's file locks do the rest, since they end with their process however it ends. A member
 * locks the byte that has its number, and its entries count only while that byte is locked.
 */
#include "model/wire/directory.h"

#include <stdio.h>
#include <sys/random.h>

#include "model/wire/sys.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/log.h"

/* The start of the file's kind. The number is that of the layout. */
#define KIND "ports1-"

#define PORTS (1U << 16)

/* In place of a member. Slots are used in order, so a search ends at the first that never was. */
#define NEVER_USED 0
#define RELEASED 1

/* Members' numbers lie above the bytes whose locks guard the ports. */
#define FIRST_MEMBER (UINT64_C(1) << 61)

/* Others hold a lock for a few system calls, unless they are stopped. */
#define LOCK_PATIENCE (5 * NS_PER_S)
#define LOCK_PAUSE (100 * NS_PER_US)

struct entry {
	struct endpoint_owner owner;
	struct endpoint endpoint;
};

static off_t place_of(const struct endpoint *endpoint, int slot)
{
	const off_t index = ((off_t)slot * ENDPOINT_SPACES + endpoint->space) * PORTS;

	return (index + endpoint->port) * (off_t)sizeof(struct entry);
}

/* False past the last slot that was ever used. */
static bool read_entry(struct directory *directory, const struct endpoint *endpoint, int slot,
		       struct entry *entry)
{
	return slot < DIRECTORY_SLOTS &&
	       syscall(SYS_pread64, switch_fd(&directory->file), entry, sizeof(*entry),
		       place_of(endpoint, slot)) == sizeof(*entry) &&
	       entry->owner.member != NEVER_USED;
}

static int write_at(struct directory *directory, off_t place, const void *data, size_t length)
{
	int error = EFBIG;

	if (file_size_allows(place + length)) {
		const long written =
			syscall(SYS_pwrite64, switch_fd(&directory->file), data, length, place);

		error = written < 0 ? errno : (size_t)written < length ? ENOSPC : 0;
	}
	return error ? refuse(error, "cannot write to %s: %s", directory->file.path,
			      strerror(error))
		     : 0;
}

/* -EAGAIN if another member still has it after all. */
static int await_lock(struct directory *directory, off_t byte)
{
	const struct timespec pause = clock_timespec(LOCK_PAUSE);
	const uint64_t deadline = clock_now() + LOCK_PATIENCE;
	int error;

	while ((error = switch_lock(&directory->file, byte)) == -EAGAIN && clock_now() < deadline)
		syscall(SYS_nanosleep, &pause, NULL);
	return error ? refuse(-error, "cannot lock %s: %s", directory->file.path, strerror(-error))
		     : 0;
}

bool directory_alive(struct directory *directory, uint64_t member)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = (off_t)member, .l_len = 1 };

	if (member < FIRST_MEMBER || member >= 2 * FIRST_MEMBER)
		return false;
	return member == directory->member ||
	       syscall(SYS_fcntl, switch_fd(&directory->file), F_OFD_GETLK, &lock) ||
	       lock.l_type != F_UNLCK;
}

int directory_open(struct directory *directory, const char *fabric, enum model_link link)
{
	struct stat network = { 0 }; /* without /proc, all namespaces count as one */
	char kind[SWITCH_KIND_MAX];
	uint64_t random;
	int error;

	stat("/proc/thread-self/ns/net", &network);
	snprintf(kind, sizeof(kind), KIND "%u", (unsigned int)network.st_ino);
	if (getrandom(&random, sizeof(random), GRND_NONBLOCK) < 0)
		random = clock_now();
	directory->member = FIRST_MEMBER + random % FIRST_MEMBER;
	error = switch_open_beside(fabric, link, kind, &directory->file);
	if (error)
		return error;
	error = await_lock(directory, (off_t)directory->member);
	if (error)
		directory_close(directory);
	return error;
}

void directory_abandon(struct directory *directory)
{
	switch_abandon(&directory->file);
}

void directory_close(struct directory *directory)
{
	switch_leave(&directory->file);
}

/* Returns @wanted or, if that is negative, the first slot that is free. */
static int choose_slot(struct directory *directory, const struct endpoint *endpoint, int wanted)
{
	struct entry entry;
	int slot;

	for (slot = 0; read_entry(directory, endpoint, slot, &entry); slot++) {
		if (!directory_alive(directory, entry.owner.member))
			wanted = wanted < 0 ? slot : wanted;
		else if (entry.owner.member != directory->member &&
			 endpoints_conflict(&entry.endpoint, endpoint))
			return refuse(EADDRINUSE, "the card with LID %u has port %u",
				      entry.owner.lid, endpoint->port);
	}
	if (wanted < 0 && slot == DIRECTORY_SLOTS)
		return refuse(EADDRINUSE, "port %u is bound %d times, which is the limit",
			      endpoint->port, slot);
	return wanted < 0 ? slot : wanted;
}

int directory_claim(struct directory *directory, const struct endpoint *endpoint,
		    const struct endpoint_owner *owner, int slot)
{
	const off_t guard = place_of(endpoint, 0);
	int error = await_lock(directory, guard);
	struct entry entry;

	if (error)
		return error;
	memset(&entry, 0, sizeof(entry));
	entry.owner = *owner;
	entry.owner.member = directory->member;
	entry.endpoint = *endpoint;
	slot = choose_slot(directory, endpoint, slot);
	error = slot < 0 ? slot
			 : write_at(directory, place_of(endpoint, slot), &entry, sizeof(entry));
	switch_unlock(&directory->file, guard);
	return error ? error : slot;
}

void directory_release(struct directory *directory, const struct endpoint *endpoint, int slot)
{
	const uint64_t released = RELEASED;

	write_at(directory, place_of(endpoint, slot) + offsetof(struct entry, owner.member),
		 &released, sizeof(released));
}

int directory_find(struct directory *directory, const struct endpoint *endpoint,
		   struct endpoint_owner *owner)
{
	struct entry entry;
	int error = -ENOENT;

	for (int slot = 0; error && read_entry(directory, endpoint, slot, &entry); slot++) {
		if (entry.owner.member == RELEASED ||
		    !endpoint_covers(&entry.endpoint, endpoint->ip))
			continue;
		*owner = entry.owner;
		error = directory_alive(directory, owner->member) ? 0 : -EOWNERDEAD;
	}
	return error;
}
