/* SPDX-License-Identifier: MIT */
/* An owner and any number of clients in one process, behind the emulated /dev/vfio. */
#ifndef TESTS_SHARE_STAGE_H
#define TESTS_SHARE_STAGE_H

#include "tests/share/owner_thread.h"
#include "tests/verbs/scene.h"

extern struct owner_thread stage;

/* For each test. Its prestate is the model's faults, or NULL. */
int stage_setup(void **state);
int stage_teardown(void **state);

#define stage_test(test, faults) \
	cmocka_unit_test_prestate_setup_teardown(test, stage_setup, stage_teardown, faults)

/* Stops the owner before the test ends. */
void stage_stop(void);

/* Each is a client of its own, as if it were in another process. */
struct rig *client_open(void);

static inline struct hca *rig_hca(const struct rig *rig)
{
	return to_context(rig->context)->hca;
}

/* Waits until the owner has so many, and has cleared up after the rest. */
void await_clients(unsigned int count);

/* As VFIO tells it. */
uint32_t mappings_left(void);

#endif
