/* SPDX-License-Identifier: MIT */
/*
 * A card's line in the file of BAREVERBS_STATS. Its own process writes it if it can. Under
 * `bareverbs run` the card also keeps its counters in shared memory, for a keeper to write if not.
 */
#ifndef MODEL_HOST_STATS_H
#define MODEL_HOST_STATS_H

#include <stdatomic.h>

#include "model/wire/wire.h"

/* The path of the keeper's socket, which is of type SOCK_SEQPACKET. */
#define STATS_KEEPER_VARIABLE "BAREVERBS_RUN_KEEPER"

/* A card's one message is a byte, with these descriptors. The second is a memfd of a record. */
enum { STATS_FILE, STATS_RECORD, STATS_DESCRIPTORS };

struct stats_record {
	atomic_uint claimed; /* by whoever writes the line */
	int32_t pid;
	uint16_t link, lid;
	struct model_counters model;
	struct wire_counters wire;
};

/* Appends the line, unless it has been claimed. Gives 0 or a negative errno. */
int stats_write(struct stats_record *record, int fd);

/* Writes the lines of this process's cards, for it is about to end. */
void stats_write_all(void);

#endif
