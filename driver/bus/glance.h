/* SPDX-License-Identifier: MIT */
/* Opening a card only to describe it, which the program has not asked for. */
#ifndef BUS_GLANCE_H
#define BUS_GLANCE_H

#include <stdbool.h>

/* While a thread has this set, a modelled card that it opens writes no counters and no capture. */
extern _Thread_local bool bus_glancing;

#endif
