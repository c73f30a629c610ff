/* SPDX-License-Identifier: MIT */
/* What most of these tests start from: a connected pair, with a buffer for each end. */
#ifndef TESTS_VERBS_SCENE_H
#define TESTS_VERBS_SCENE_H

#include <endian.h>
#include <string.h>

#include "tests/support/check.h"

#define PAGE ((size_t)4096)

/* The seed of the pattern that the local buffer starts with. */
#define LOCAL_SEED 1

/* End a requests, from the local buffer. End b responds, with the remote one, which starts zeroed.
 */
struct scene {
	union {
		struct pair pair;
		struct {
			struct end a, b;
		};
	};
	struct buffer local, remote;
};

struct scene scene_make(struct rig *rig, const struct qp_options *options, size_t length);

/* Gives a scene its buffers, and connects the ends that the caller has made. */
void scene_complete(struct scene *scene, size_t length);
void scene_free(struct scene *scene);

/* A request between the same offsets of the two buffers. */
struct work scene_work(const struct scene *scene, enum ibv_wr_opcode opcode, size_t offset,
		       size_t length);

/* Sends bytes from a to b, checks both completions, and gives the receiver's. */
struct ibv_wc scene_send(struct scene *scene, struct work work, struct ibv_sge into);

/* Checks that data still flows from a to b. It overwrites the start of both buffers. */
void scene_check_alive(struct scene *scene);

/* Runs a request that must fail with @status, and then connects the pair afresh. */
void scene_expect_error(struct scene *scene, struct work work, enum ibv_wc_status status);

struct ibv_qp_cap end_capacity(const struct end *end);

/* Opens a model with this link type and these faults. No other rig may be open. */
struct rig *rig_open_with(const char *link, const char *faults);

/* The entries of a folder in /proc/self, such as "fd" or "task". */
size_t count_own(const char *folder);

#endif
