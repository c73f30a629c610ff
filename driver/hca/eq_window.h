/* SPDX-License-Identifier: MIT */
/* The memory behind a long event queue: only a window of it, from the consumer on, exists. */
#ifndef HCA_EQ_WINDOW_H
#define HCA_EQ_WINDOW_H

#include "hca/eq.h"

/* Whether a queue of so many @entries is long enough to be worth a window. */
bool eq_window_suits(const struct hca *hca, uint32_t entries);

/* Gives @eq its addresses, and memory for @base entries, which the window always has. */
int eq_window_create(struct eq *eq, uint32_t base);

/* With @in_use the card may still have the queue, and its memory lasts until hca_close(). */
void eq_window_destroy(struct eq *eq, bool in_use);

/* The entry that the consumer is at. Moves the window there, or else ends the card: NULL. */
struct prm_eqe *eq_window_entry(struct eq *eq);

/* Has room for @entries more than the base, until the next call. Any thread may call this. */
int eq_window_resize(struct eq *eq, uint32_t entries);

#endif
