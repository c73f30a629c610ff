/* SPDX-License-Identifier: MIT */
/* Whether the card is alive, and what happens when it is not. Any thread may call in. */
#ifndef HCA_HEALTH_H
#define HCA_HEALTH_H

#include "hca/hca.h"
#include "util/clock.h"

#define HEALTH_PERIOD (100 * NS_PER_MS)

/* A field of the initialization segment, at the start of the BAR. */
#define init_seg_get(hca, name) \
	prm_from(init_seg, bus_read32((hca)->bus, prm_offset(init_seg, name)), name)

int health_create(struct hca *hca);
int health_destroy(struct hca *hca);
void health_abandon(struct hca *hca);

/* Waits until firmware has booted. */
int health_await_firmware(struct hca *hca);

/* Between the end of bring-up and the start of teardown, a death is news to tell. */
void health_set_in_service(struct hca *hca, bool in_service);

/* Reads the sensors, and calls health_fail() if they say so. */
void health_check(struct hca *hca);

/* Cuts the card off from memory and marks it dead. It waits for no lock of the layers above. */
void health_fail(struct hca *hca, const char *format, ...) printf_like(2, 3);

/* The same for a card that was stopped on purpose, and needs no reset. */
void health_retire(struct hca *hca);

/* Whether the card died in service. */
bool health_died(const struct hca *hca);

/* Refuses with -EIO and the cause of death. */
int health_refuse(const struct hca *hca);

/* That cause alone, once the card is dead. */
const char *health_cause(const struct hca *hca);

/* Readable for good once the card is dead. */
int health_alarm_fd(const struct hca *hca);

#endif
