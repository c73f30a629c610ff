/* SPDX-License-Identifier: MIT */
/* The three kinds of domain, and the memory that queues take from them. */
#include "verbs/pd.h"

#include "util/heap.h"
#include "verbs/mlx5dv.h"

#define RECORD_ALIGNMENT 64

/* A newer rdma-core's bit of comp_mask. It only permits something, so it can be ignored. */
#define PARENT_ALLOWS_UNPROTECTED_MEMORY (1U << 2)

static int pd_destroy(struct object *object)
{
	struct pd *pd = container_of(object, struct pd, object);

	if (pd->base) {
		object_put(&pd->base->object);
	} else {
		int error = hca_destroy(object->context->hca, PRM_CMD_OP_DEALLOC_PD, pd->number);

		if (error)
			return error;
	}
	if (pd->td)
		object_put(&pd->td->object);
	heap_free(pd);
	return 0;
}

static const struct object_type pd_type = { .name = "protection domain", .destroy = pd_destroy };

static void pd_add(struct pd *pd, struct context *context)
{
	pd->ibv.context = &context->verbs.context;
	pd->ibv.handle = pd->number;
	object_add(&pd->object, context, &pd_type);
}

int pd_create(struct context *context, struct pd **result)
{
	struct pd *pd = heap_alloc(sizeof(*pd));
	int error;

	if (!pd)
		return out_of_memory();
	error = hca_alloc(context->hca, PRM_CMD_OP_ALLOC_PD, &pd->number);
	if (error) {
		heap_free(pd);
		return error;
	}
	pd_add(pd, context);
	*result = pd;
	return 0;
}

static int check_parent(const struct context *context,
			const struct ibv_parent_domain_init_attr *attr)
{
	const uint32_t known = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			       IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT |
			       PARENT_ALLOWS_UNPROTECTED_MEMORY;
	int error;

	if (attr->comp_mask & ~known)
		return refuse(EINVAL, "unknown parent domain attributes %#x",
			      attr->comp_mask & ~known);

	if (!attr->pd)
		return refuse(EINVAL, "a parent domain needs a protection domain");
	error = context_check(context, attr->pd->context, "protection domain");
	return error || !attr->td ? error
				  : context_check(context, attr->td->context, "thread domain");
}

int pd_create_parent(struct context *context, const struct ibv_parent_domain_init_attr *attr,
		     struct pd **result)
{
	int error = check_parent(context, attr);
	struct pd *pd;

	if (error)
		return error;
	pd = heap_alloc(sizeof(*pd));
	if (!pd)
		return out_of_memory();
	pd->base = to_pd(attr->pd);
	pd->number = pd->base->number;
	object_get(&pd->base->object);
	if (attr->td) {
		pd->td = container_of(attr->td, struct td, ibv);
		object_get(&pd->td->object);
	}
	/* Half an allocator is none, as in libmlx5's mlx5_is_custom_alloc(). */
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS && attr->alloc && attr->free) {
		pd->allocator.alloc = attr->alloc;
		pd->allocator.free = attr->free;
	}
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		pd->allocator.pd_context = attr->pd_context;
	pd_add(pd, context);
	*result = pd;
	return 0;
}

static int td_destroy(struct object *object)
{
	struct td *td = container_of(object, struct td, object);
	struct hca *hca = object->context->hca;
	int error;

	if (td->uar_page)
		bus_conceal(hca->bus, td->uar.offset);
	td->uar_page = NULL;
	error = hca_uar_free(hca, &td->uar);
	if (!error)
		heap_free(td);
	return error;
}

static const struct object_type td_type = { .name = "thread domain", .destroy = td_destroy };

int td_create(struct context *context, const struct ibv_td_init_attr *attr, struct td **result)
{
	struct td *td;
	int error;

	if (attr && attr->comp_mask)
		return refuse(EINVAL, "unknown thread domain attributes %#x", attr->comp_mask);
	td = heap_alloc(sizeof(*td));
	if (!td)
		return out_of_memory();
	error = hca_uar_alloc(context->hca, &td->uar);
	if (error) {
		heap_free(td);
		return error;
	}
	td->ibv.context = &context->verbs.context;
	object_add(&td->object, context, &td_type);
	*result = td;
	return 0;
}

static void give_back(struct queue_memory *memory)
{
	struct pd *pd = memory->lender;

	pd->allocator.free(&pd->ibv, pd->allocator.pd_context, memory->borrowed,
			   memory->resource_type);
	memory->lender = NULL;
}

int queue_memory_alloc(struct context *context, struct pd *pd, size_t size, uint64_t resource_type,
		       struct queue_memory *memory)
{
	size_t alignment =
		resource_type == MLX5DV_RES_TYPE_DBR ? RECORD_ALIGNMENT : PRM_ADAPTER_PAGE_SIZE;
	void *borrowed = IBV_ALLOCATOR_USE_DEFAULT;
	int error;

	size = align_up(size, alignment);
	if (pd && pd->allocator.alloc) {
		/* The IOMMU maps whole pages, so the card would reach whatever shared one. */
		alignment = context->hca->bus->page_size;
		borrowed = pd->allocator.alloc(&pd->ibv, pd->allocator.pd_context,
					       align_up(size, alignment), alignment, resource_type);
	}
	if (borrowed == IBV_ALLOCATOR_USE_DEFAULT)
		return dma_alloc(context->hca->bus, size, &memory->dma);
	if (!borrowed)
		return refuse(ENOMEM, "the parent domain's allocator has no %zu bytes", size);

	*memory = (struct queue_memory){ .lender = pd,
					 .borrowed = borrowed,
					 .resource_type = resource_type };
	if ((uintptr_t)borrowed % alignment)
		error = refuse(EINVAL, "the parent domain's allocator ignored an alignment of %zu",
			       alignment);
	else
		error = dma_borrow(context->hca->bus, borrowed, size, true, &memory->dma);
	if (error)
		give_back(memory);
	else
		memset(borrowed, 0, size);
	return error;
}

void queue_memory_free(struct context *context, struct queue_memory *memory)
{
	dma_free(context->hca->bus, &memory->dma);
	if (memory->lender)
		give_back(memory);
}
