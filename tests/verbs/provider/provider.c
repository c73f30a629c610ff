/* SPDX-License-Identifier: MIT */
/*
 * Another provider, which only records its calls. Its objects are exactly as large as verbs.h says,
 * so that AddressSanitizer sees anyone who takes one for a larger structure.
 */
#include "tests/verbs/provider/provider.h"

#pragma GCC visibility push(default)
#include <infiniband/verbs.h>
#pragma GCC visibility pop
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct ibv_device the_device = { .name = PROVIDER_DEVICE, .node_type = IBV_NODE_CA };
static char calls[1024];

const char *provider_calls(void)
{
	static char answer[sizeof(calls)];

	memcpy(answer, calls, sizeof(calls));
	calls[0] = '\0';
	return answer;
}

static int record(const char *function)
{
	size_t used = strlen(calls);

	snprintf(calls + used, sizeof(calls) - used, "%s ", function + strlen("ibv_"));
	return 0;
}

static void *make(const char *function, const void *object, size_t size)
{
	void *copy = malloc(size);

	record(function);
	return copy ? memcpy(copy, object, size) : NULL;
}

static int destroy(const char *function, void *object)
{
	free(object);
	return record(function);
}

#define MAKE(type, ...) make(__func__, &(type){ __VA_ARGS__ }, sizeof(type))

struct ibv_device **(ibv_get_device_list)(int *num_devices)
{
	struct ibv_device *list[] = { &the_device, NULL };

	if (num_devices)
		*num_devices = 1;
	return make(__func__, list, sizeof(list));
}

void ibv_free_device_list(struct ibv_device **list)
{
	destroy(__func__, list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	return MAKE(struct ibv_context, .device = device);
}

int ibv_close_device(struct ibv_context *context)
{
	return destroy(__func__, context);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	*device_attr = (struct ibv_device_attr){ .fw_ver = PROVIDER_DEVICE };
	return record(__func__);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return MAKE(struct ibv_pd, .context = context);
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return destroy(__func__, pd);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	return MAKE(struct ibv_mr, .context = pd->context, .pd = pd, .addr = addr, .length = length,
		    .rkey = access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	return destroy(__func__, mr);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	return MAKE(struct ibv_cq, .context = context, .cqe = cqe, .cq_context = cq_context);
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	record(__func__);
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	record(__func__);
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	return destroy(__func__, cq);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	return MAKE(struct ibv_qp, .context = pd->context, .pd = pd,
		    .qp_type = qp_init_attr->qp_type);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	record(__func__);
	return ETIMEDOUT;
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return record(__func__);
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	return destroy(__func__, qp);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	record(__func__);
	errno = EDQUOT;
	return NULL;
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	return status ? "failure" : "success";
}

const char *ibv_event_type_str(enum ibv_event_type event)
{
	return "an event";
}
