/* SPDX-License-Identifier: MIT */
/* Keys that regions have finished with, kept so that the next ones need no firmware command. */
#ifndef HCA_SPARE_KEYS_H
#define HCA_SPARE_KEYS_H

#include "hca/umr.h"

/* At most this many are kept. Linux keeps up to 500 of each small size. */
#define SPARE_KEYS_MOST 512

/*
 * A key waits behind this many others before it is used again, and then has its next tag. While it
 * is kept, a stale rkey thus names no new region for 256 times as many registrations.
 */
#define SPARE_KEYS_RESTING 64

/* @umr must outlast them. Any thread may call the functions after these two. */
int spare_keys_create(struct hca *hca, struct umr *umr); /* sets hca->spare_keys */
void spare_keys_destroy(struct spare_keys *spares);

/* Whether the card can give a spare key so many translations, and these ibv_access_flags. */
bool spare_keys_suit(const struct spare_keys *spares, size_t pages, unsigned int access);

/* Gives a key that is free. Firmware makes one if none has rested for long enough. */
int spare_keys_take(struct spare_keys *spares, uint32_t *key);

/* Destroys the oldest, when firmware has no room for another key. False if there is none. */
bool spare_keys_make_room(struct hca *hca);

/*
 * Brings it to life as @mkc describes, over consecutive pages from @iova. If the card refuses,
 * the caller destroys the key, and no later region suits.
 */
int spare_keys_enable(struct spare_keys *spares, uint32_t key, const struct prm_mkc *mkc,
		      uint64_t iova, size_t pages);

/* Keeps the key or destroys it. If that succeeds, the card has stopped using its pages. */
int spare_keys_give_back(struct spare_keys *spares, uint32_t key);

#endif
