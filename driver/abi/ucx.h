/* SPDX-License-Identifier: MIT */
/* Running the in-process model in the threads of UCX, when that drives the queues itself. */
#ifndef ABI_UCX_H
#define ABI_UCX_H

#include "verbs/adapter.h"

/* Does nothing unless @adapter is such a model that invites direct use, and the process has UCX. */
void ucx_adopt(const struct adapter *adapter);

#endif
