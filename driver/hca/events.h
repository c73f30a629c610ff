/* SPDX-License-Identifier: MIT */
/* The driver's own event queues, and the thread that serves them and watches the card's health. */
#ifndef HCA_EVENTS_H
#define HCA_EVENTS_H

#include "hca/hca.h"

int events_start(struct hca *hca);
int events_stop(struct hca *hca);
void events_abandon(struct hca *hca);

#endif
