/* SPDX-License-Identifier: MIT */
/*
 * The exported functions. Each passes another provider's objects on to the system's library, and
 * turns the driver's negative errno into what its manual page promises.
 */
#ifndef ABI_ABI_H
#define ABI_ABI_H

#include "abi/system.h"
#include "hca/cancel.h"
#include "verbs/context.h"
#include "verbs/mlx5dv.h"

static inline bool is_ours(const struct ibv_context *context)
{
	return device_is_ours(context->device);
}

/* If @context is another provider's, returns what the system's function of that name does. */
#define FORWARD(context, name, ...)                       \
	do {                                              \
		if (!is_ours(context))                    \
			return SYSTEM(name)(__VA_ARGS__); \
	} while (0)

/* 0 if this process may use the context for more than destroying its objects. */
static inline int usable(const struct ibv_context *context)
{
	return to_context(context)->adapter->inherited ? refuse_inherited() : 0;
}

/* The value of @call, which is made only on a usable context, and is no cancellation point. */
#define ON(context, call)                                  \
	({                                                 \
		int on_result = usable(context);           \
		on_result ? on_result : UNCANCELLED(call); \
	})

/* A cancelled thread would leave locks held, and objects half made. */
#define UNCANCELLED(call)            \
	({                           \
		hold_cancellation(); \
		(call);              \
	})

/* The three ways in which verbs report errors. Each sets errno too, since programs print it
 * whatever the manual says. */
static inline int as_errno(int error)
{
	if (error)
		errno = -error;
	return -error;
}

static inline int as_minus_one(int error)
{
	return as_errno(error) ? -1 : 0;
}

/* Evaluates @pointer only after @error, and only if that is 0. */
#define as_pointer(error, pointer) (as_errno(error) ? NULL : (pointer))

static inline int destroy(struct object *object)
{
	return as_errno(UNCANCELLED(object_destroy(object)));
}

/* Defines the function that destroys an object with no context in it. */
#define DESTROY_HANDLE(name, type)                                      \
	exported int name(struct type *handle)                          \
	{                                                               \
		struct object *object = handle_find(handle);            \
                                                                        \
		return object ? destroy(object) : SYSTEM(name)(handle); \
	}

static inline int unsupported(const char *name)
{
	return refuse(EOPNOTSUPP, "%s is not supported", name);
}

static inline int check_ours(const struct ibv_context *context)
{
	return is_ours(context)
		       ? 0
		       : refuse(EOPNOTSUPP, "%s is not a bareverbs device", context->device->name);
}

/* Gives a structure to a program whose headers may be older or newer than ours. */
static inline void copy_sized(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
	memset(theirs, 0, their_size);
	memcpy(theirs, ours, min_u64(their_size, our_size));
}

/* Opens one of our devices, with every operation filled in. */
struct ibv_context *open_context(struct ibv_device *device);

/* Ends in NULL. ibv_free_device_list() frees it, with @theirs, which may be NULL. */
struct ibv_device **make_device_list(struct device **ours, int count, struct ibv_device **theirs,
				     int *total);

/* The operations that verbs.h reaches through a context, rather than by name. */
void set_memory_ops(struct verbs_context *verbs);
void set_queue_ops(struct verbs_context *verbs);
void set_packet_ops(struct verbs_context *verbs);
void set_query_ops(struct verbs_context *verbs);
void set_transport_ops(struct verbs_context *verbs);

#endif
