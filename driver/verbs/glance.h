/* SPDX-License-Identifier: MIT */
/* A look at a card that may be closed. */
#ifndef VERBS_GLANCE_H
#define VERBS_GLANCE_H

#include "verbs/adapter.h"

/*
 * Calls @look with the card up. One that was closed is opened for that alone, and leaves no trace
 * in the user's files. @look must open and close no card.
 */
int adapter_glance(struct device *device, void (*look)(struct adapter *adapter, void *argument),
		   void *argument);

#endif
