/* SPDX-License-Identifier: MIT */
/* The command queue: who has which of its slots, and how they wait for firmware. */
#ifndef HCA_SLOTS_H
#define HCA_SLOTS_H

#include "hca/hca.h"
#include "prm/undo.h"

/* Enough of a command to undo it if it ends after its deadline, kept out of the card's reach. */
struct command_head {
	be32 in[UNDO_MAX_BYTES / sizeof(be32)];
	size_t inlen, outlen; /* of the whole command and reply */
};

struct slot {
	struct prm_cmd_entry *entry;
	struct command_head head;
	uint8_t token;
	struct dma_buffer mailboxes;

	uint32_t bit; /* in the doorbell */
	pthread_cond_t wake;
};

/* Gives the queue to firmware. Its memory lasts until the bus is closed. */
int slots_create(struct hca *hca);
int slots_destroy(struct hca *hca);

/* Between these two, waiters sleep on an interrupt instead of polling. No command may be running.
 */
int slots_use_events(struct hca *hca);
int slots_use_polling(struct hca *hca);

/* One slot is kept for the @urgent, since all other commands may be waiting for pages. */
int slot_acquire(struct hca *hca, bool urgent, uint64_t deadline, struct slot **slot);
void slot_release(struct hca *hca, struct slot *slot);

/*
 * Rings for an entry that firmware owns, and waits to get it back. After -ETIMEDOUT the slot is
 * in quarantine, and no longer the caller's. -EIO means that the card is dead.
 */
int slot_run(struct hca *hca, struct slot *slot, uint64_t deadline);

/*
 * Before the card is stopped: waits for other threads' commands, and holds back all their later
 * ones but the urgent, until the card is dead. False if one is still running at @deadline.
 */
bool slots_monopolize(struct hca *hca, uint64_t deadline);

bool slots_in_quarantine(struct hca *hca);

/* A slot in quarantine that firmware has since finished with, now the caller's; or NULL. */
struct slot *slot_recover(struct hca *hca);

#endif
