/* SPDX-License-Identifier: MIT */
/* The commands that take a PCI function from one state to the next. hca.c gives their order. */
#ifndef HCA_FUNCTION_H
#define HCA_FUNCTION_H

#include "hca/hca.h"

int function_enable(struct hca *hca);
int function_disable(struct hca *hca);
int function_set_issi(struct hca *hca);
int function_set_byte_order(struct hca *hca);
int function_init(struct hca *hca);
int function_teardown(struct hca *hca);
int function_announce_driver(struct hca *hca);
int function_enable_port(struct hca *hca);

/*
 * Stops the card in one step, after which it is dead. If firmware does not offer that, or refuses,
 * the card is as it was, and the result is still 0.
 */
int function_stop_fast(struct hca *hca);

#endif
