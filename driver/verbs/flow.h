/* SPDX-License-Identifier: MIT */
/* Flows, from ibv_create_flow() or through a matcher, and the objects that they can act with. */
#ifndef VERBS_FLOW_H
#define VERBS_FLOW_H

#include "verbs/handle.h"
#include "verbs/qp.h"
#include "verbs/steering.h"

#define MOST_COUNTER_POINTS 64

struct flow {
	struct ibv_flow ibv;
	struct object object;
	struct rule rule;
	struct object *matcher, *target, *counter, *reformat; /* it uses those that are not NULL */
	bool has_mac; /* the port was asked for the frames of @mac */
	uint8_t mac[ETHERNET_LL_SIZE];
};

struct counters {
	struct ibv_counters ibv;
	struct object object;
	uint32_t number;
	uint32_t point_count; /* this and the points are under the adapter's setup_lock */
	struct ibv_counter_attach_attr points[MOST_COUNTER_POINTS];
};

/* Headers to put before each frame. */
struct reformat {
	struct ibv_flow_action ibv;
	struct object object;
	uint32_t number;
};

struct mlx5dv_flow_matcher {
	struct handle handle;
	struct rule rule; /* its direction, stage and mask */
};

static inline struct counters *to_counters(const struct ibv_counters *ibv)
{
	return container_of(ibv, struct counters, ibv);
}

static inline struct reformat *to_reformat(const struct ibv_flow_action *ibv)
{
	return container_of(ibv, struct reformat, ibv);
}

int flow_create(struct qp *qp, const struct ibv_flow_attr *attr, struct flow **flow);
int matcher_create(struct context *context, const struct mlx5dv_flow_matcher_attr *attr,
		   struct mlx5dv_flow_matcher **matcher);
int flow_create_matched(struct mlx5dv_flow_matcher *matcher,
			const struct mlx5dv_flow_match_parameters *value, size_t count,
			const struct mlx5dv_flow_action_attr *actions, struct flow **flow);

/* flow_match.c. Adds a specification of headers, whose size is the caller's to check. */
size_t flow_spec_size(enum ibv_flow_spec_type type);
int flow_match_add(struct rule *rule, const struct ibv_flow_spec *spec, bool has_ip_version);

/* flow_objects.c */
int counters_create(struct context *context, const struct ibv_counters_init_attr *attr,
		    struct counters **counters);
int counters_attach(struct counters *counters, const struct ibv_counter_attach_attr *attr);
int counters_read(struct counters *counters, uint64_t *values, uint32_t count);
int reformat_create(struct context *context, const void *headers, size_t length,
		    struct reformat **reformat);

#endif
