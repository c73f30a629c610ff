/* SPDX-License-Identifier: MIT */
/* What must come before DESTROY_DCT, whoever made the target: verbs, DEVX or a late command. */
#ifndef HCA_DCT_H
#define HCA_DCT_H

#include "hca/hca.h"

/* Returns once the DC target has closed its connections, or the card is dead. */
int dct_drain(struct hca *hca, uint32_t number, uint16_t uid);

/* The same, if @destroy is a DESTROY_DCT. Any other command needs nothing. */
int dct_drain_before(struct hca *hca, const void *destroy);

#endif
