/* SPDX-License-Identifier: MIT */
/* What the two fuzzers share: a workload on a card that lies, after which nothing may be left. */
#ifndef TESTS_UNIT_HCA_FUZZ_H
#define TESTS_UNIT_HCA_FUZZ_H

#include <stdlib.h>

#include "tests/unit/hca/spy.h"
#include "tests/unit/hca/workload.h"
#include "util/heap.h"
#include "util/log.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The model rightly complains of a driver that was lied to. */
__typeof__(log_line) __wrap_log_line;

void __wrap_log_line(const char *format, ...)
{
}

static void fuzz_workload(void (*midway)(void))
{
	size_t blocks = heap_blocks();

	setenv("BAREVERBS_DEVICE", "model", true);
	setenv("BAREVERBS_FAULT", "no-fast-teardown,memlock-kib=8192", true);
	setenv("BAREVERBS_CMD_TIMEOUT_MS", "10", true);
	workload_run(midway);
	if (spy.hca || heap_blocks() != blocks || spy_mappings())
		abort();
}

#endif
