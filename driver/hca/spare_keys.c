/* SPDX-License-Identifier: MIT */
/*
 * Firmware takes far longer to make a key than the card takes to change one by UMR. So, as in
 * Linux's mkey cache (alloc_cacheable_mr() and mlx5_ib_dereg_mr()), a key is made free, filled for
 * a region, and revoked when the region goes. Only keys are kept, and never any pinned memory.
 *
 * Linux needs keys of many sizes. One will do here, since a region has few translations.
 */
#include "hca/spare_keys.h"

#include <infiniband/verbs.h>

#include "util/heap.h"
#include "util/log.h"

#define ENTRIES (UMR_BLOCK / sizeof(be64))

struct spare_keys {
	struct hca *hca;
	struct umr *umr;
	atomic_bool refused; /* the card would not fill one */

	pthread_mutex_t lock; /* guards the queue */
	uint32_t first, count;
	uint32_t queue[SPARE_KEYS_MOST];
};

struct pages {
	uint64_t iova, count;
	unsigned int shift;
};

int spare_keys_create(struct hca *hca, struct umr *umr)
{
	struct spare_keys *spares = heap_alloc(sizeof(*spares));

	if (!spares)
		return refuse(ENOMEM, "out of memory");
	spares->hca = hca;
	spares->umr = umr;
	pthread_mutex_init(&spares->lock, NULL);
	hca->spare_keys = spares;
	return 0;
}

/* Takes the oldest key, if more than @keep are there. */
static bool dequeue(struct spare_keys *spares, uint32_t keep, uint32_t *key)
{
	bool found;

	pthread_mutex_lock(&spares->lock);
	found = spares->count > keep;
	if (found) {
		*key = spares->queue[spares->first++ % SPARE_KEYS_MOST];
		spares->count--;
	}
	pthread_mutex_unlock(&spares->lock);
	return found;
}

/* Whether the queue has room. If so, and @key is not NULL, that is added. */
static bool enqueue(struct spare_keys *spares, const uint32_t *key)
{
	bool room;

	pthread_mutex_lock(&spares->lock);
	room = spares->count < SPARE_KEYS_MOST;
	if (room && key)
		spares->queue[(spares->first + spares->count++) % SPARE_KEYS_MOST] = *key;
	pthread_mutex_unlock(&spares->lock);
	return room;
}

/* A key that firmware will not destroy leads nowhere, and goes when the card stops. */
void spare_keys_destroy(struct spare_keys *spares)
{
	uint32_t key;

	spares->hca->spare_keys = NULL;
	while (dequeue(spares, 0, &key) && mkey_destroy(spares->hca, key) != -ETIMEDOUT)
		;
	pthread_mutex_destroy(&spares->lock);
	heap_free(spares);
}

/* A spare key has no rights, so any that the card cannot change by UMR are out of its reach. */
bool spare_keys_suit(const struct spare_keys *spares, size_t pages, unsigned int access)
{
	return !spares->refused && pages <= ENTRIES && umr_can_fill(spares->hca, ENTRIES) &&
	       umr_can_change_access(spares->hca, access);
}

/* The context is that of Linux's set_cache_mkc(). */
static int create_free_key(struct spare_keys *spares, uint32_t *key)
{
	struct prm_mkc mkc = { 0 };

	mkey_set_access(spares->hca, &mkc, 0);
	prm_set(mkc, &mkc, free, 1);
	prm_set(mkc, &mkc, umr_en, 1);
	prm_set(mkc, &mkc, access_mode_1_0, PRM_MKC_ACCESS_MODE_MTT);
	prm_set(mkc, &mkc, pd, umr_pd(spares->umr));
	prm_set(mkc, &mkc, translations_octword_size, UMR_BLOCK / UMR_OCTWORD);
	prm_set(mkc, &mkc, log_page_size, PRM_ADAPTER_PAGE_SHIFT);
	return mkey_create(spares->hca, &mkc, NULL, 0, false, key);
}

int spare_keys_take(struct spare_keys *spares, uint32_t *key)
{
	if (!dequeue(spares, SPARE_KEYS_RESTING, key))
		return create_free_key(spares, key);
	*key = ibv_inc_rkey(*key);
	return 0;
}

bool spare_keys_make_room(struct hca *hca)
{
	struct spare_keys *spares = hca->spare_keys;
	uint32_t key;

	return spares && dequeue(spares, 0, &key) && !mkey_destroy(hca, key);
}

/* Each has both rights, whatever the key's, as in Linux's mlx5r_umr_update_mr_pas(). */
static void list_pages(const void *source, uint64_t first, uint64_t count, void *entries)
{
	const struct pages *pages = source;

	for (uint64_t i = 0; i < pages->count; i++)
		store_be64((be64 *)entries + i, (pages->iova + (i << pages->shift)) |
							PRM_MTT_PERM_READ | PRM_MTT_PERM_WRITE);
}

int spare_keys_enable(struct spare_keys *spares, uint32_t key, const struct prm_mkc *mkc,
		      uint64_t iova, size_t pages)
{
	const struct pages source = { iova, pages, prm_get(mkc, mkc, log_page_size) };
	const struct umr_list list = { .key = key,
				       .entry_size = sizeof(be64),
				       .count = pages,
				       .fill = list_pages,
				       .source = &source };
	int error = umr_enable(spares->umr, &list, mkc);

	if (error)
		spares->refused = true;
	return error;
}

int spare_keys_give_back(struct spare_keys *spares, uint32_t key)
{
	if (!spares->refused && enqueue(spares, NULL) && !umr_revoke(spares->umr, key) &&
	    enqueue(spares, &key))
		return 0;
	return mkey_destroy(spares->hca, key);
}
