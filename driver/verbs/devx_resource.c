/* SPDX-License-Identifier: MIT */
/* What a DEVX program needs around its objects: doorbell pages, memory, vectors and EQs. */
#include "util/heap.h"
#include "verbs/devx.h"
#include "verbs/mr.h"

/* A queue's page_offset counts 64ths of a page. With larger pages that unit would exceed 4 KiB. */
#define LOG_MAX_UMEM_PAGE 18
#define FEW_UMEM_PAGES 512
#define MAX_UMEM_PAGES (1U << 20)

/* Newer rdma-core has this type too. Every UAR of ours is what it asks for. */
#define UAR_TYPE_NC_DEDICATED (1U << 31)

struct resource {
	union {
		struct mlx5dv_devx_uar uar;
		struct mlx5dv_devx_umem umem;
		struct mlx5dv_devx_msi_vector vector;
		struct mlx5dv_devx_eq eq;
	};
	struct handle handle;
	struct hca_uar page;
	struct dma_buffer memory;
	uint32_t number;
	struct range listed; /* a umem's number, in adapter->umems */
};

static struct resource *to_resource(struct object *object)
{
	return container_of(object, struct resource, handle.object);
}

/* The last step of every destroy: frees the resource, unless the card refused with @error. */
static int release(struct object *object, int error)
{
	struct resource *resource = to_resource(object);

	if (error)
		return error;
	dma_free(object->context->hca->bus, &resource->memory);
	handle_remove(&resource->handle);
	heap_free(resource);
	return 0;
}

/* The last step of every create: frees the resource if there is an @error, or else lists it. */
static int adopt(struct context *context, struct resource *resource, const struct object_type *type,
		 int error)
{
	if (error) {
		dma_free(context->hca->bus, &resource->memory);
		heap_free(resource);
		return error;
	}
	handle_add(&resource->handle, resource, context, type);
	return 0;
}

static int uar_destroy(struct object *object)
{
	struct resource *resource = to_resource(object);
	struct hca *hca = object->context->hca;

	if (resource->uar.base_addr)
		bus_conceal(hca->bus, resource->page.offset);
	resource->uar.base_addr = NULL;
	return release(object, hca_uar_free(hca, &resource->page));
}

static const struct object_type uar_type = { .name = "UAR", .destroy = uar_destroy };

static int expose_uar(struct hca *hca, struct resource *resource)
{
	struct mlx5dv_devx_uar *uar = &resource->uar;
	int error = hca_uar_alloc(hca, &resource->page);

	if (error)
		return error;
	error = bus_expose(hca->bus, resource->page.offset, &uar->base_addr);
	if (error) {
		hca_uar_free(hca, &resource->page);
		return error;
	}
	uar->page_id = resource->page.index;
	uar->reg_addr = (uint8_t *)uar->base_addr + prm_offset(uar, blueflame);
	return 0;
}

/* VFIO maps every page uncached. The card takes a BlueFlame write there as a plain doorbell. */
int devx_uar_create(struct context *context, uint32_t flags, struct mlx5dv_devx_uar **uar)
{
	struct resource *resource;

	if (flags != MLX5DV_UAR_ALLOC_TYPE_BF && flags != MLX5DV_UAR_ALLOC_TYPE_NC &&
	    flags != UAR_TYPE_NC_DEDICATED)
		return refuse(EOPNOTSUPP, "unknown UAR type %#x", flags);
	resource = heap_alloc(sizeof(*resource));
	if (!resource)
		return out_of_memory();
	*uar = &resource->uar;
	return adopt(context, resource, &uar_type, expose_uar(context->hca, resource));
}

static void list_umem(struct adapter *adapter, struct resource *resource, bool listed)
{
	pthread_mutex_lock(&adapter->lock);
	if (listed) {
		resource->listed =
			(struct range){ .start = resource->number, .end = resource->number + 1ULL };
		tree_insert(&adapter->umems, &resource->listed);
	} else {
		tree_remove(&adapter->umems, &resource->listed);
	}
	pthread_mutex_unlock(&adapter->lock);
}

const void *devx_umem_at(struct adapter *adapter, uint32_t id, uint64_t offset, uint64_t length)
{
	const uint8_t *found = NULL;
	struct range *listed;

	pthread_mutex_lock(&adapter->lock);
	listed = tree_first(&adapter->umems, id, id + 1ULL);
	if (listed) {
		const struct dma_buffer *memory =
			&container_of(listed, struct resource, listed)->memory;

		if (offset <= memory->size && length <= memory->size - offset)
			found = (const uint8_t *)memory->memory + offset;
	}
	pthread_mutex_unlock(&adapter->lock);
	return found;
}

static int umem_destroy(struct object *object)
{
	struct resource *resource = to_resource(object);
	int error;

	list_umem(object->context->adapter, resource, false);
	error = hca_destroy(object->context->hca, PRM_CMD_OP_DESTROY_UMEM, resource->number);
	if (error)
		list_umem(object->context->adapter, resource, true);
	return release(object, error);
}

static const struct object_type umem_type = { .name = "umem", .destroy = umem_destroy };

static uint64_t count_pages(const struct dma_buffer *memory, unsigned int shift)
{
	return ((memory->iova + memory->size - 1) >> shift) - (memory->iova >> shift) + 1;
}

/* The smallest of the @allowed sizes that keeps the list short. 0 if there is none. */
static unsigned int choose_page_shift(const struct dma_buffer *memory, uint64_t allowed)
{
	unsigned int chosen = 0;

	for (unsigned int shift = PRM_ADAPTER_PAGE_SHIFT; shift < 32; shift++) {
		if (!(allowed >> shift & 1))
			continue;
		if (chosen &&
		    (shift > LOG_MAX_UMEM_PAGE || count_pages(memory, chosen) <= FEW_UMEM_PAGES))
			break;
		chosen = shift;
	}
	return chosen;
}

static int create_umem(struct hca *hca, struct resource *resource, uint64_t page_sizes,
		       uint64_t rights)
{
	const struct dma_buffer *memory = &resource->memory;
	unsigned int shift = choose_page_shift(memory, page_sizes);
	uint64_t pages = count_pages(memory, shift), first = memory->iova >> shift;
	size_t inlen = sizeof(struct prm_create_umem_in) + pages * sizeof(be64);
	struct prm_create_umem_out out = { 0 };
	struct prm_create_umem_in *in;
	struct prm_umem *umem;
	be64 *translations;
	int error;

	if (!shift)
		return refuse(EINVAL, "the page sizes allowed include none from 4 KiB to 2 GiB");
	if (pages > MAX_UMEM_PAGES)
		return refuse(E2BIG, "a umem has at most %u pages", MAX_UMEM_PAGES);
	in = heap_alloc(inlen);
	if (!in)
		return out_of_memory();
	umem = prm_child(create_umem_in, in, umem);
	prm_set(umem, umem, log_page_size, shift - PRM_ADAPTER_PAGE_SHIFT);
	prm_set(umem, umem, page_offset, memory->iova - (first << shift));
	prm_set64(umem, umem, num_of_mtt, pages);
	translations = prm_bytes(umem, umem, mtt);
	for (uint64_t i = 0; i < pages; i++)
		store_be64(&translations[i], (first + i) << shift | rights);
	error = hca_exec(hca, PRM_CMD_OP_CREATE_UMEM, in, inlen, &out, sizeof(out));
	resource->number = resource->umem.umem_id = prm_get(create_umem_out, &out, umem_id);
	heap_free(in);
	return error;
}

int devx_umem_create(struct context *context, const struct mlx5dv_devx_umem_in *attr,
		     struct mlx5dv_devx_umem **umem)
{
	bool writable = attr->access & IBV_ACCESS_LOCAL_WRITE;
	struct resource *resource;
	int error;

	if (!hca_cap(context->hca, umem_uid_0))
		return refuse(
			EOPNOTSUPP,
			"this firmware has no umem for VFIO (a ConnectX-5 needs 16.32 or later)");
	if (attr->comp_mask ||
	    attr->access & ~(IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_OPTIONAL_RANGE))
		return refuse(EOPNOTSUPP, "a umem takes plain memory, and the basic access flags");
	if (attr->access & ACCESS_REMOTE_CHANGE && !writable)
		return refuse(EINVAL,
			      "remote write and remote atomic access need IBV_ACCESS_LOCAL_WRITE");
	if (!attr->size || attr->size > UINTPTR_MAX - (uintptr_t)attr->addr)
		return refuse(EINVAL,
			      "the umem is empty, or runs past the end of the address space");
	resource = heap_alloc(sizeof(*resource));
	if (!resource)
		return out_of_memory();
	error = dma_borrow(context->hca->bus, attr->addr, attr->size, writable, &resource->memory);
	if (!error)
		error = create_umem(context->hca, resource, attr->pgsz_bitmap,
				    PRM_MTT_PERM_READ | (writable ? PRM_MTT_PERM_WRITE : 0));
	if (!error)
		list_umem(context->adapter, resource, true);
	*umem = &resource->umem;
	return adopt(context, resource, &umem_type, error);
}

static int vector_destroy(struct object *object)
{
	hca_vector_free(object->context->hca, to_resource(object)->number);
	return release(object, 0);
}

static const struct object_type vector_type = { .name = "MSI-X vector", .destroy = vector_destroy };

int devx_vector_create(struct context *context, struct mlx5dv_devx_msi_vector **vector)
{
	struct resource *resource = heap_alloc(sizeof(*resource));
	int error;

	if (!resource)
		return out_of_memory();
	error = hca_vector_alloc(context->hca, &resource->number, &resource->vector.fd);
	resource->vector.vector = (int)resource->number;
	*vector = &resource->vector;
	return adopt(context, resource, &vector_type, error);
}

static int eq_destroy(struct object *object)
{
	return release(object, hca_destroy(object->context->hca, PRM_CMD_OP_DESTROY_EQ,
					   to_resource(object)->number));
}

static const struct object_type eq_type = { .name = "event queue", .destroy = eq_destroy };

/* The program's command lacks only the ring. */
static int create_eq(struct hca *hca, struct resource *resource, const struct devx_command *command)
{
	const struct prm_mbox_out *reply = command->out;
	struct prm_create_eq_in in;
	struct prm_eqc *eqc = prm_child(create_eq_in, &in, eq_context_entry);
	struct prm_eqe *ring;
	size_t entries;
	int error;

	memcpy(&in, command->in, sizeof(in));
	if (prm_get(eqc, eqc, log_eq_size) > hca_cap(hca, log_max_eq_sz))
		return refuse(EINVAL, "an EQ has at most 2^%u entries",
			      hca_cap(hca, log_max_eq_sz));
	entries = (size_t)1 << prm_get(eqc, eqc, log_eq_size);
	error = dma_alloc(hca->bus, max_u64(entries * sizeof(*ring), PRM_ADAPTER_PAGE_SIZE),
			  &resource->memory);
	if (error)
		return error;
	resource->eq.vaddr = ring = resource->memory.memory;
	for (size_t i = 0; i < entries; i++)
		prm_set(eqe, &ring[i], owner, 1);

	prm_set(eqc, eqc, log_page_size, hca_ring_log_page_size(&resource->memory));
	memset(command->out, 0, command->outlen);
	error = hca_exec_ring(hca, PRM_CMD_OP_CREATE_EQ, &in, sizeof(in), &resource->memory,
			      command->out, command->outlen);
	resource->number =
		prm_get(create_eq_out, (const struct prm_create_eq_out *)reply, eq_number);
	return error && prm_get(mbox_out, reply, status) ? -EREMOTEIO : error;
}

int devx_eq_create(struct context *context, const struct devx_command *command,
		   struct mlx5dv_devx_eq **eq)
{
	struct resource *resource;

	if (!command->in || command->inlen < sizeof(struct prm_create_eq_in) || !command->out ||
	    command->outlen < sizeof(struct prm_create_eq_out) ||
	    prm_get(mbox_in, (const struct prm_mbox_in *)command->in, opcode) !=
		    PRM_CMD_OP_CREATE_EQ)
		return refuse(EINVAL,
			      "an EQ needs a whole CREATE_EQ command, and room for its reply");
	resource = heap_alloc(sizeof(*resource));
	if (!resource)
		return out_of_memory();
	*eq = &resource->eq;
	return adopt(context, resource, &eq_type, create_eq(context->hca, resource, command));
}
