/* SPDX-License-Identifier: MIT */
/*
 * Functions that rdma-core has added since version 44, the oldest that this builds against.
 * Programs built for a later one call them on our objects, whichever headers we had.
 */
#include "abi/abi.h"
#include "verbs/buffer.h"

/* The C name is our own, so that it cannot clash with a declaration in the system's headers. */
#define NEWER(type, name, ...)                                  \
	exported type newer_##name(__VA_ARGS__) __asm__(#name); \
	type newer_##name(__VA_ARGS__)

/* The system's library may be too old to have it. Then the call goes on, to be refused. */
#define FORWARD_UNLESS(ours, name, ...)                                                        \
	do {                                                                                   \
		static void *_Atomic cache;                                                    \
		typeof(&newer_##name) theirs = (ours) ? NULL : system_function(#name, &cache); \
                                                                                               \
		if (theirs)                                                                    \
			return theirs(__VA_ARGS__);                                            \
	} while (0)

struct mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *memory;
	int fd;
	uint64_t fd_offset;
	void *dma_handle;
	void *buffer;
};

enum { MR_HAS_IOVA = 1 << 0, MR_HAS_MEMORY = 1 << 1, MR_HAS_BUFFER = 1 << 5 };

NEWER(struct ibv_mr *, ibv_reg_mr_ex, struct ibv_pd *pd, struct mr_init_attr *attr)
{
	uint64_t iova = attr->comp_mask & MR_HAS_IOVA ? attr->iova : (uintptr_t)attr->memory;
	int error = 0;

	FORWARD_UNLESS(is_ours(pd->context), ibv_reg_mr_ex, pd, attr);
	if (attr->comp_mask & ~(uint64_t)(MR_HAS_IOVA | MR_HAS_MEMORY | MR_HAS_BUFFER))
		error = unsupported("a region with a dma-buf or a DMA handle");
	else if (!(attr->comp_mask & MR_HAS_MEMORY))
		error = refuse(EINVAL, "a region needs an address");
	else if (attr->comp_mask & MR_HAS_BUFFER)
		error = buffer_check(attr->buffer, to_pd(pd), attr->memory, attr->length);
	return as_pointer(error,
			  ibv_reg_mr_iova2(pd, attr->memory, attr->length, iova, attr->access));
}

NEWER(void *, ibv_alloc_buf, struct ibv_pd *pd, size_t size, struct buffer **buffer)
{
	int error;

	FORWARD_UNLESS(is_ours(pd->context), ibv_alloc_buf, pd, size, buffer);
	error = check_ours(pd->context);
	return as_pointer(error ? error : ON(pd->context, buffer_create(to_pd(pd), size, buffer)),
			  (*buffer)->memory);
}

NEWER(struct ibv_mr *, ibv_reg_buf_mr, struct ibv_pd *pd, void *buffer, void *memory, size_t length,
      int access)
{
	FORWARD_UNLESS(is_ours(pd->context), ibv_reg_buf_mr, pd, buffer, memory, length, access);
	return as_pointer(buffer_check(buffer, to_pd(pd), memory, length),
			  ibv_reg_mr_iova2(pd, memory, length, (uintptr_t)memory, access));
}

NEWER(void, ibv_free_buf, void *buffer)
{
	struct object *object = handle_find(buffer);

	FORWARD_UNLESS(object, ibv_free_buf, buffer);
	if (object)
		destroy(object);
}

NEWER(int, ibv_export_buf_dmabuf_fd, void *buffer)
{
	FORWARD_UNLESS(handle_find(buffer), ibv_export_buf_dmabuf_fd, buffer);
	return as_minus_one(refuse(ENODATA, "the buffer is not a dma-buf"));
}

/* In units of 100 Mb/s. */
NEWER(int, ibv_query_port_speed, struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	/* By the bit that active_width, or active_speed, has set. */
	static const uint8_t lanes[] = { 1, 4, 8, 12, 2 };
	static const uint16_t lane_speeds[] = { 25, 50, 100, 100, 140, 250, 500, 1000 };
	struct ibv_port_attr attr;
	int error;

	FORWARD_UNLESS(is_ours(context), ibv_query_port_speed, context, port, speed);
	error = ibv_query_port(context, min_u64(port, UINT8_MAX), &attr);
	if (error)
		return error;
	*speed = 0;
	if (attr.state == IBV_PORT_ACTIVE && attr.active_speed && attr.active_width &&
	    log2_down(attr.active_width) < ARRAY_SIZE(lanes))
		*speed = (uint64_t)lanes[log2_down(attr.active_width)] *
			 lane_speeds[log2_down(attr.active_speed)];
	return 0;
}

#define LACKING(type, failure, name, ours, arguments, ...)  \
	NEWER(type, name, __VA_ARGS__)                      \
	{                                                   \
		FORWARD_UNLESS(ours, name, LIST arguments); \
		as_errno(unsupported(#name));               \
		return failure;                             \
	}
#define LIST(...) __VA_ARGS__

/* clang-format off */

/* Completion counters, DMA handles and dma-buf. */
LACKING(int, EOPNOTSUPP, _ibv_query_comp_cntr_caps, is_ours(context), (context, caps, size),
	struct ibv_context *context, void *caps, size_t size)
LACKING(void *, NULL, ibv_create_comp_cntr, is_ours(context), (context, attr),
	struct ibv_context *context, void *attr)
LACKING(int, EOPNOTSUPP, ibv_qp_attach_comp_cntr, is_ours(qp->context), (qp, counter, attr),
	struct ibv_qp *qp, void *counter, void *attr)
LACKING(void *, NULL, ibv_alloc_dmah, is_ours(context), (context, attr),
	struct ibv_context *context, void *attr)
LACKING(void *, NULL, mlx5dv_reg_dmabuf_mr, is_ours(pd->context),
	(pd, offset, length, iova, fd, access, mlx5_access), struct ibv_pd *pd, uint64_t offset,
	size_t length, uint64_t iova, int fd, int access, int mlx5_access)
LACKING(int, EOPNOTSUPP, mlx5dv_get_data_direct_sysfs_path, is_ours(context),
	(context, path, size), struct ibv_context *context, char *path, size_t size)
LACKING(int, -EOPNOTSUPP, mlx5dv_devx_uar_export_dmabuf_fd, handle_find(uar), (uar), void *uar)

/* Sharing objects between processes. */
LACKING(int, EOPNOTSUPP, mlx5dv_devx_obj_export, handle_find(object), (object, data),
	void *object, void *data)
LACKING(int, EOPNOTSUPP, mlx5dv_devx_umem_export, handle_find(umem), (umem, data),
	void *umem, void *data)
LACKING(void *, NULL, mlx5dv_devx_obj_import, is_ours(context), (context, data),
	struct ibv_context *context, void *data)
LACKING(void *, NULL, mlx5dv_devx_umem_import, is_ours(context), (context, data),
	struct ibv_context *context, void *data)
LACKING(void *, NULL, mlx5dv_var_import, is_ours(context), (context, data),
	struct ibv_context *context, void *data)
LACKING(void, , mlx5dv_devx_obj_unimport, handle_find(object), (object), void *object)
LACKING(void, , mlx5dv_devx_umem_unimport, handle_find(umem), (umem), void *umem)

/* clang-format on */
