/* SPDX-License-Identifier: MIT */
/* The host memory that firmware borrows. One thread at a time may call in. */
#ifndef HCA_PAGES_H
#define HCA_PAGES_H

#include "hca/hca.h"

/* The most pages in one command, and the most that firmware may hold (16 GiB). */
#define PAGES_BATCH 4096
#define PAGES_LIMIT (1U << 22)

struct page_demand {
	uint16_t function;
	bool embedded_cpu;
	int64_t count; /* negative if firmware has pages to spare */
};

static inline bool same_function(const struct page_demand *a, const struct page_demand *b)
{
	return a->function == b->function && a->embedded_cpu == b->embedded_cpu;
}

int pages_create(struct hca *hca);

/* Takes back all that firmware has. On failure the rest lasts until the bus is closed. */
int pages_destroy(struct hca *hca);

/* Gives what firmware needs before it will take capabilities, and before INIT_HCA. */
int pages_give_for_boot(struct hca *hca);
int pages_give_for_init(struct hca *hca);

/* Serves one batch, and leaves in @demand what is still to do: nothing, after an error. */
int pages_serve(struct hca *hca, struct page_demand *demand);

/* How many firmware has. Any thread may ask. */
size_t pages_lent(const struct hca *hca);

#endif
