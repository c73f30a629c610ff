/* SPDX-License-Identifier: MIT */
/*
 * Reading an emulated folder. The stream is a real one, so that every function of libc takes it:
 * of the same folder if the host shares it, or else of the root, whose entries are left out.
 */
#include <stdatomic.h>
#include <string.h>

#include "frontends/preload/next.h"
#include "frontends/preload/sysfs.h"

#define LISTING_LIMIT 128

struct listing {
	const struct node *folder, *latest;
	bool shared;
	struct dirent entry;
};

/* A listing belongs to the thread that uses its stream. */
static _Atomic(DIR *) streams[LISTING_LIMIT];
static struct listing listings[LISTING_LIMIT];
static atomic_uint open_listings;

static struct listing *find(const DIR *stream)
{
	for (size_t i = 0; stream && open_listings && i < LISTING_LIMIT; i++)
		if (streams[i] == stream)
			return &listings[i];
	return NULL;
}

static const char *name_of(const struct node *node)
{
	return strrchr(node->path, '/') + 1;
}

static bool hides(const struct node *folder, const char *name)
{
	const struct node *child = NULL;

	while ((child = sysfs_child(folder, child)))
		if (!strcmp(name_of(child), name))
			return true;
	return false;
}

DIR *listing_open(const struct node *folder)
{
	DIR *stream = NULL;
	bool shared;

	if (folder->kind != NODE_FOLDER && folder->kind != NODE_SHARED_FOLDER) {
		errno = folder->kind == NODE_ABSENT ? ENOENT : ENOTDIR;
		return NULL;
	}
	if (folder->kind == NODE_SHARED_FOLDER)
		stream = next(opendir)(folder->path);
	shared = stream;
	if (!stream)
		stream = next(opendir)("/");
	if (!stream)
		return NULL;

	for (size_t i = 0; i < LISTING_LIMIT; i++) {
		DIR *none = NULL;

		if (atomic_compare_exchange_strong(&streams[i], &none, stream)) {
			listings[i] = (struct listing){ .folder = folder, .shared = shared };
			open_listings++;
			return stream;
		}
	}
	next(closedir)(stream);
	errno = EMFILE;
	return NULL;
}

struct dirent *listing_read(DIR *stream)
{
	struct listing *listing = find(stream);
	const struct node *child;
	struct dirent *entry;
	struct stat status;

	if (!listing)
		return next(readdir)(stream);

	child = sysfs_child(listing->folder, listing->latest);
	if (child && !sysfs_stat(child, &status)) {
		listing->latest = child;
		entry = &listing->entry;
		entry->d_ino = status.st_ino;
		entry->d_reclen = sizeof(*entry);
		entry->d_type = IFTODT(status.st_mode);
		snprintf(entry->d_name, sizeof(entry->d_name), "%s", name_of(child));
		return entry;
	}
	if (!listing->shared)
		return NULL;
	do
		entry = next(readdir)(stream);
	while (entry && hides(listing->folder, entry->d_name));
	return entry;
}

void listing_rewind(DIR *stream)
{
	struct listing *listing = find(stream);

	if (listing)
		listing->latest = NULL;
	next(rewinddir)(stream);
}

int listing_close(DIR *stream)
{
	const struct listing *listing = find(stream);

	if (listing) {
		streams[listing - listings] = NULL;
		open_listings--;
	}
	return next(closedir)(stream);
}
