/* SPDX-License-Identifier: MIT */
/*
 * The thread that runs the driver's own commands: it serves firmware's demands for pages, and
 * cleans up after commands that end late. The event thread thus never waits for firmware.
 */
#ifndef HCA_WORKER_H
#define HCA_WORKER_H

#include "hca/pages.h"

int worker_start(struct hca *hca);
int worker_stop(struct hca *hca);

/* Any number may wait. Those of one function, in one direction, are served as one. */
void worker_queue(struct hca *hca, const struct page_demand *demand);

/* A command has missed its deadline. Does nothing while there is no worker. */
void worker_wake(struct hca *hca);

/* Returns once the worker has finished what it is doing now. */
void worker_flush(struct hca *hca);

/* Between these two, the worker runs no command. */
void worker_pause(struct hca *hca);
void worker_resume(struct hca *hca);

#endif
