/* SPDX-License-Identifier: MIT */
/*
 * Reserved QP numbers, and mappings from addresses to QPs. Both are general objects, made as by
 * libmlx5's reserved_qpn_blk_alloc() and _mlx5dv_map_ah_to_qp().
 */
#include <string.h>

#include "util/heap.h"
#include "verbs/dc.h"

/* Of a block. No card is known to ask for more. */
#define LOG_MOST_NUMBERS 16

/* Numbers are given out in order, and each only once. The block goes when all have come back. */
struct qpn_block {
	struct object object;
	struct list link; /* in the context, under the adapter's set-up lock */
	uint32_t first, size;
	uint32_t given, in_use;
	bool used[];
};

static bool card_has(const struct hca *hca, unsigned int type)
{
	return prm_get64(cmd_hca_cap, &hca->caps.general, general_obj_types) >> type & 1;
}

static int create_general(struct hca *hca, unsigned int type, void *in, size_t inlen, uint32_t *id)
{
	struct prm_general_obj_out_cmd_hdr out = { 0 };
	int error;

	prm_set(general_obj_in_cmd_hdr, (struct prm_general_obj_in_cmd_hdr *)in, obj_type, type);
	error = hca_exec(hca, PRM_CMD_OP_CREATE_GENERAL_OBJECT, in, inlen, &out, sizeof(out));
	*id = prm_get(general_obj_out_cmd_hdr, &out, obj_id);
	return error;
}

static int destroy_general(struct hca *hca, unsigned int type, uint32_t id)
{
	struct prm_general_obj_in_cmd_hdr in = { 0 };
	int error;

	prm_set(general_obj_in_cmd_hdr, &in, obj_type, type);
	prm_set(general_obj_in_cmd_hdr, &in, obj_id, id);
	error = hca_exec(hca, PRM_CMD_OP_DESTROY_GENERAL_OBJECT, &in, sizeof(in), NULL, 0);
	return hca_dead(hca) ? 0 : error;
}

static int block_destroy(struct object *object)
{
	struct qpn_block *block = container_of(object, struct qpn_block, object);
	int error = destroy_general(object->context->hca, PRM_OBJ_TYPE_RESERVED_QPN, block->first);

	if (!error) {
		list_remove(&block->link);
		heap_free(block);
	}
	return error;
}

static const struct object_type block_type = { .name = "block of reserved QP numbers",
					       .destroy = block_destroy };

static int block_create(struct context *context, struct qpn_block **result)
{
	const uint32_t log_size =
		prm_get(cmd_hca_cap_2, &context->hca->caps.general_2, log_reserved_qpn_granularity);
	struct prm_create_reserved_qpn_in in = { 0 };
	struct qpn_block *block;
	int error;

	if (!card_has(context->hca, PRM_OBJ_TYPE_RESERVED_QPN) || log_size > LOG_MOST_NUMBERS)
		return refuse(EOPNOTSUPP, "the card cannot reserve QP numbers");
	block = heap_alloc(sizeof(*block) + (sizeof(block->used[0]) << log_size));
	if (!block)
		return out_of_memory();
	prm_set(general_obj_in_cmd_hdr, (struct prm_general_obj_in_cmd_hdr *)&in, log_obj_range,
		log_size);
	error = create_general(context->hca, PRM_OBJ_TYPE_RESERVED_QPN, &in, sizeof(in),
			       &block->first);
	if (error) {
		heap_free(block);
		return error;
	}
	block->size = 1U << log_size;
	list_append(&context->qpn_blocks, &block->link);
	object_add(&block->object, context, &block_type);
	*result = block;
	return 0;
}

int reserved_qpn_alloc(struct context *context, uint32_t *qpn)
{
	struct qpn_block *block;
	int error = 0;

	pthread_mutex_lock(&context->adapter->setup_lock);
	block = container_of(context->qpn_blocks.prev, struct qpn_block, link); /* the newest */
	if (list_empty(&context->qpn_blocks) || block->given == block->size)
		error = block_create(context, &block);
	if (!error) {
		*qpn = block->first + block->given;
		block->used[block->given++] = true;
		block->in_use++;
	}
	pthread_mutex_unlock(&context->adapter->setup_lock);
	return error;
}

static int free_locked(struct context *context, uint32_t qpn)
{
	list_for_each(block, &context->qpn_blocks, struct qpn_block, link) {
		if (qpn - block->first >= block->size || !block->used[qpn - block->first])
			continue;
		block->used[qpn - block->first] = false;

		/* If the card will not let the block go, closing the context tries again. */
		if (!--block->in_use && block->given == block->size)
			object_destroy(&block->object);
		return 0;
	}
	return refuse(EINVAL, "this context has not reserved the QP number %#x", qpn);
}

int reserved_qpn_free(struct context *context, uint32_t qpn)
{
	int error;

	pthread_mutex_lock(&context->adapter->setup_lock);
	error = free_locked(context, qpn);
	pthread_mutex_unlock(&context->adapter->setup_lock);
	return error;
}

/* Only the first mapping of a handle counts. */
int ah_map_to_qp(struct ah *ah, uint32_t qpn)
{
	struct adapter *adapter = ah->object.context->adapter;
	struct prm_create_av_qp_mapping_in in = { 0 };
	struct prm_av *av = prm_child(create_av_qp_mapping_in, &in, remote_address_vector);
	int error = 0;

	if (!card_has(adapter->hca, PRM_OBJ_TYPE_AV_QP_MAPPING))
		return refuse(EOPNOTSUPP, "the card cannot map an address to a QP");
	if (!adapter->roce && !prm_get(av, &ah->av, grh))
		return refuse(EOPNOTSUPP, "only a global address can be mapped to a QP");
	prm_set(create_av_qp_mapping_in, &in, qpn, qpn);
	prm_set(av, av, sl, prm_get(av, &ah->av, sl));
	prm_set(av, av, src_addr_index, prm_get(av, &ah->av, src_addr_index));
	memcpy(prm_bytes(av, av, rgid), prm_bytes(av, &ah->av, rgid), prm_length(av, rgid));

	pthread_mutex_lock(&adapter->setup_lock);
	if (!ah->mapped)
		error = create_general(adapter->hca, PRM_OBJ_TYPE_AV_QP_MAPPING, &in, sizeof(in),
				       &ah->mapping);
	ah->mapped = !error;
	pthread_mutex_unlock(&adapter->setup_lock);
	return error;
}

int ah_unmap(struct ah *ah)
{
	return ah->mapped ? destroy_general(ah->object.context->hca, PRM_OBJ_TYPE_AV_QP_MAPPING,
					    ah->mapping)
			  : 0;
}
