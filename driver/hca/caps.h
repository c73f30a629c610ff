/* SPDX-License-Identifier: MIT */
/* Agreeing with firmware on what the card will do. */
#ifndef HCA_CAPS_H
#define HCA_CAPS_H

#include "hca/hca.h"

/* Reads the current and greatest values of each group, and asks for those that the driver wants. */
int caps_negotiate(struct hca *hca);

/* Reads the current values again, since firmware decides what came of the requests. */
int caps_read(struct hca *hca);

#endif
