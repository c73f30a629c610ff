/* SPDX-License-Identifier: MIT */
/* A library with the name of UCX's, and its one function that the driver stands in front of. */
#include "util/base.h"

exported unsigned int ucp_worker_progress(void *worker);

unsigned int ucp_worker_progress(void *worker)
{
	return ++*(unsigned int *)worker;
}
