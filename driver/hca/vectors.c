/* SPDX-License-Identifier: MIT */
/* Hands out MSI-X vectors, each connected to an eventfd of its own. */
#include "hca/vectors.h"

#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "hca/cancel.h"
#include "hca/remote.h"
#include "util/fd.h"
#include "util/heap.h"
#include "util/log.h"

#define UNUSED (-1)

/* A vector is claimed by storing its descriptor, so no lock is needed. */
struct vectors {
	atomic_int eventfd[BUS_MAX_VECTORS];
};

static int claim(struct hca *hca, int fd, unsigned int *result)
{
	for (unsigned int vector = 0; vector < hca->bus->vectors; vector++) {
		atomic_int *entry = &hca->vectors->eventfd[vector];
		int error, expected = UNUSED;

		if (!atomic_compare_exchange_strong(entry, &expected, fd))
			continue;
		error = bus_set_interrupt(hca->bus, vector, fd);
		if (error)
			atomic_store(entry, UNUSED);
		else
			*result = vector;
		return error;
	}
	return refuse(ENOSPC, "all %u MSI-X vectors of %s are in use", hca->bus->vectors,
		      hca->card.name);
}

static int claim_from_owner(struct hca *hca, unsigned int *vector, int *fd)
{
	int error = hca->remote->ops->vector_alloc(hca->remote, vector, fd);

	if (!error)
		atomic_store(&hca->vectors->eventfd[*vector], *fd);
	return error;
}

int hca_vector_alloc(struct hca *hca, unsigned int *vector, int *result)
{
	hold_cancellation();
	int error, fd;

	if (hca->remote)
		return claim_from_owner(hca, vector, result);
	fd = fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (fd < 0)
		return refuse(errno, "cannot make an eventfd: %s", strerror(errno));
	error = claim(hca, fd, vector);
	if (error)
		fd_close(fd);
	else
		*result = fd;
	return error;
}

static void close_vector(struct hca *hca, unsigned int vector)
{
	int fd = atomic_exchange(&hca->vectors->eventfd[vector], UNUSED);

	if (fd != UNUSED)
		fd_close(fd);
}

void hca_vector_free(struct hca *hca, unsigned int vector)
{
	hold_cancellation();

	if (vector >= hca->bus->vectors || atomic_load(&hca->vectors->eventfd[vector]) == UNUSED)
		return;
	if (hca->remote) {
		close_vector(hca, vector);
		hca->remote->ops->vector_free(hca->remote, vector);
		return;
	}
	bus_set_interrupt(hca->bus, vector, -1);
	close_vector(hca, vector);
}

int vectors_create(struct hca *hca)
{
	hca->vectors = heap_alloc(sizeof(*hca->vectors));
	if (!hca->vectors)
		return refuse(ENOMEM, "out of memory");
	for (unsigned int vector = 0; vector < BUS_MAX_VECTORS; vector++)
		atomic_init(&hca->vectors->eventfd[vector], UNUSED);
	return 0;
}

int vectors_destroy(struct hca *hca)
{
	for (unsigned int vector = 0; vector < hca->bus->vectors; vector++)
		hca_vector_free(hca, vector);
	heap_free(hca->vectors);
	hca->vectors = NULL;
	return 0;
}

void vectors_abandon(struct hca *hca)
{
	for (unsigned int vector = 0; vector < hca->bus->vectors; vector++)
		close_vector(hca, vector);
}
