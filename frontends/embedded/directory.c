/* SPDX-License-Identifier: MIT */
/* Passes the driver's calls on to the directory of the card's fabric. */
#include "frontends/embedded/directory.h"

void embedded_directory_init(struct embedded_directory *directory,
			     const struct host_settings *settings)
{
	directory->offered = host_uses_fabric(settings);
	directory->link = settings->link;
	memcpy(directory->fabric, settings->fabric, sizeof(directory->fabric));
}

void embedded_directory_abandon(struct embedded_directory *directory)
{
	if (directory->joined)
		directory_abandon(&directory->directory);
	directory->joined = false;
}

static struct directory *directory_of(struct bus *bus)
{
	return &embedded_directory_of(bus)->directory;
}

static int join(struct bus *bus)
{
	struct embedded_directory *ours = embedded_directory_of(bus);
	const int error = ours->offered ? directory_open(&ours->directory, ours->fabric, ours->link)
					: -EOPNOTSUPP;

	ours->joined = !error;
	return error;
}

static void leave(struct bus *bus)
{
	embedded_directory_of(bus)->joined = false;
	directory_close(directory_of(bus));
}

static int claim(struct bus *bus, const struct endpoint *endpoint,
		 const struct endpoint_owner *owner, int slot)
{
	return directory_claim(directory_of(bus), endpoint, owner, slot);
}

static void release(struct bus *bus, const struct endpoint *endpoint, int slot)
{
	directory_release(directory_of(bus), endpoint, slot);
}

static int find(struct bus *bus, const struct endpoint *endpoint, struct endpoint_owner *owner)
{
	return directory_find(directory_of(bus), endpoint, owner);
}

static bool alive(struct bus *bus, uint64_t member)
{
	return directory_alive(directory_of(bus), member);
}

const struct bus_directory_ops embedded_directory_ops = {
	.join = join,
	.leave = leave,
	.claim = claim,
	.release = release,
	.find = find,
	.alive = alive,
};
