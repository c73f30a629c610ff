/* SPDX-License-Identifier: MIT */
/* Creating and destroying windows and indirect keys. */
#include "verbs/window.h"

#include "hca/mkey.h"
#include "util/heap.h"
#include "verbs/query.h"

static int window_destroy(struct object *object)
{
	struct window *window = container_of(object, struct window, handle.object);
	int error = mkey_destroy(object->context->hca, window->key);

	if (error)
		return error;
	handle_remove(&window->handle);
	object_put(&window->pd->object);
	heap_free(window);
	return 0;
}

static const struct object_type window_type = { .name = "indirect key", .destroy = window_destroy };

/* The key starts out free: it allows nothing until a UMR fills it in. */
static int create(struct pd *pd, uint32_t entries, bool remote_invalidate, struct window **result)
{
	struct context *context = pd->object.context;
	struct prm_mkc mkc = { 0 };
	struct window *window;
	int error;

	if (!device_has_windows(context->hca))
		return refuse(EOPNOTSUPP, "the card has no memory windows or indirect keys");
	window = heap_alloc(sizeof(*window));
	if (!window)
		return out_of_memory();
	window->pd = pd;
	window->entries = align_up(entries, KLMS_PER_BLOCK);

	prm_set(mkc, &mkc, free, 1);
	prm_set(mkc, &mkc, umr_en, 1);
	prm_set(mkc, &mkc, lr, 1);
	prm_set(mkc, &mkc, access_mode_1_0, PRM_MKC_ACCESS_MODE_KLMS);
	prm_set(mkc, &mkc, en_rinval, remote_invalidate);
	prm_set(mkc, &mkc, pd, pd->number);
	prm_set(mkc, &mkc, translations_octword_size, window->entries);
	error = mkey_create(context->hca, &mkc, NULL, 0, false, &window->key);
	if (error) {
		heap_free(window);
		return error;
	}
	object_get(&pd->object);
	handle_add(&window->handle, &window->mkey, context, &window_type);
	*result = window;
	return 0;
}

int window_create(struct pd *pd, enum ibv_mw_type type, struct window **window)
{
	int error;

	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return refuse(EINVAL, "there is no memory window of type %d", type);
	error = create(pd, 1, type == IBV_MW_TYPE_2, window);
	if (error)
		return error;
	(*window)->mw = (struct ibv_mw){
		.context = pd->ibv.context,
		.pd = &pd->ibv,
		.rkey = (*window)->key,
		.handle = (*window)->key >> MKEY_TAG_BITS,
		.type = type,
	};
	return 0;
}

int window_create_indirect(struct mlx5dv_mkey_init_attr *attr, struct window **window)
{
	const uint32_t supported = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT |
				   MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG |
				   MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE;
	struct pd *pd = to_pd(attr->pd);
	uint64_t most =
		min_u64(UINT64_C(1) << hca_cap(pd->object.context->hca, log_max_klm_list_size),
			align_down(UINT16_MAX, KLMS_PER_BLOCK));
	int error;

	if (attr->create_flags & ~supported ||
	    !(attr->create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT))
		return refuse(EOPNOTSUPP, "only plain indirect keys are supported, not flags %#x",
			      attr->create_flags);
	if (!attr->max_entries || attr->max_entries > most)
		return refuse(EINVAL, "an indirect key has from 1 to %u entries",
			      (unsigned int)most);
	error = create(pd, attr->max_entries,
		       attr->create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE, window);
	if (error)
		return error;
	(*window)->mkey.lkey = (*window)->mkey.rkey = (*window)->key;
	(*window)->update_tag = attr->create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG;
	attr->max_entries = (*window)->entries;
	return 0;
}
