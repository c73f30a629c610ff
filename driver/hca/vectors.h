/* SPDX-License-Identifier: MIT */
/* The MSI-X vectors and their eventfds, behind hca_vector_alloc(). */
#ifndef HCA_VECTORS_H
#define HCA_VECTORS_H

#include "hca/hca.h"

int vectors_create(struct hca *hca);

/* Frees those that are still taken, too. */
int vectors_destroy(struct hca *hca);
void vectors_abandon(struct hca *hca);

#endif
