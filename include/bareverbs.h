/* SPDX-License-Identifier: MIT */
/* What bareverbs offers beyond verbs. Programs that use only verbs have no need of this. */
#ifndef BAREVERBS_H
#define BAREVERBS_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Whether bareverbs drives @device, rather than one of the kernel's providers. */
bool bareverbs_owns(struct ibv_device *device);

/* Why this thread's latest failed call into bareverbs failed, in words. Never NULL. */
const char *bareverbs_last_error(void);

/* Totals for the device since it was opened. New members are only ever added at the end. */
struct bareverbs_odp_counters {
	uint64_t faults; /* raised by the card */
	uint64_t failed_faults; /* of those, resumed with an error */
	uint64_t pages; /* mapped, on a fault or ahead of one */
	uint64_t invalidations; /* runs unmapped because their memory changed */
	uint64_t evictions; /* runs unmapped to stay within the budget */
	uint64_t resident_bytes; /* mapped now */
	uint64_t resident_runs; /* DMA mappings that hold them */
};

/* Pass sizeof(*counters) as @size. Returns 0 or an errno value. */
int bareverbs_odp_query(struct ibv_context *context, struct bareverbs_odp_counters *counters,
			size_t size);

/*
 * Makes the card forget the pages of a range, in every on-demand region of the device. Call it
 * for changes that bareverbs cannot see for itself. Returns 0 or an errno value.
 */
int bareverbs_odp_invalidate(struct ibv_context *context, void *address, size_t length);

#ifdef __cplusplus
}
#endif

#endif
