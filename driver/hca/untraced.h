/* SPDX-License-Identifier: MIT */
/* Commands that repeat by the clock, and would bury the program's own in the trace. */
#ifndef HCA_UNTRACED_H
#define HCA_UNTRACED_H

#include <stdbool.h>

/* While a thread has this set, the trace leaves its commands out. */
extern _Thread_local bool hca_untraced;

#endif
