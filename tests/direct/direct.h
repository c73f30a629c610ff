/* SPDX-License-Identifier: MIT */
/* What the tests of direct verbs and DEVX share. */
#ifndef TESTS_DIRECT_DIRECT_H
#define TESTS_DIRECT_DIRECT_H

#include <infiniband/mlx5dv.h>

#include "prm/prm.h"
#include "tests/verbs/scene.h"

/* Sets the opcode of a command, and gives the command. */
void *command(void *in, enum prm_command opcode);

#define create_object(context, name, in, out)                                                    \
	must_make(mlx5dv_devx_obj_create(context, command(in, PRM_CMD_OP_##name), sizeof(*(in)), \
					 out, sizeof(*(out))))

uint32_t pd_number(struct ibv_pd *pd);

/* Fills in a key of the rig's domain that can be written, locally and remotely. */
struct prm_mkc *describe_key(struct rig *rig, struct prm_create_mkey_in *in,
			     enum prm_access_mode mode, uint64_t start, uint64_t length);

/* An end whose QP is made by mlx5dv_create_qp(). */
struct end end_make_dv(struct rig *rig, const struct qp_options *options,
		       struct mlx5dv_qp_init_attr dv);

/* A umem with a ring at its start and a doorbell record in its last page. */
struct ring_memory {
	uint8_t *ring;
	be32 *record;
	struct mlx5dv_devx_umem *umem;
};

#define RING_SIZE (4 * PAGE)

struct ring_memory ring_memory_make(struct ibv_context *context);
void ring_memory_free(struct ring_memory *memory);

/* A CQ made as under Linux: the command names its umem, and leaves out the bits that say so. */
struct own_cq {
	struct ring_memory memory;
	struct mlx5dv_devx_uar *uar;
	struct mlx5dv_devx_obj *object;
	uint32_t number, consumed;
};

#define LOG_OWN_CQ_SIZE 4

struct own_cq own_cq_make(struct ibv_context *context);
struct prm_cqe own_cq_wait(struct own_cq *cq);
void own_cq_free(struct own_cq *cq);

/* An RC QP made likewise. It receives from the RMP with @rmpn or, if that is 0, its own ring. */
struct own_qp {
	struct ring_memory memory;
	struct mlx5dv_devx_obj *object;
	struct own_cq *cq;
	uint8_t *send_ring;
	uint32_t number, posted;
};

#define LOG_OWN_QUEUE_SIZE 3

struct own_qp own_qp_make(struct rig *rig, struct own_cq *cq, uint32_t rmpn);

/* Connects it and @peer, whose path it borrows since both are on one port. */
void own_qp_connect(struct own_qp *qp, struct end *peer);
void own_qp_send(struct own_qp *qp, struct ibv_sge sge);
void own_qp_fail(struct own_qp *qp);
void own_qp_free(struct own_qp *qp);

/* An RMP made likewise: cyclic, with one segment to a WQE, which follows a link unless @basic. */
struct own_rmp {
	struct ring_memory memory;
	struct mlx5dv_devx_obj *object;
	uint32_t number, posted, stride;
};

struct own_rmp own_rmp_make(struct rig *rig, bool basic);
void own_rmp_post(struct own_rmp *rmp, struct ibv_sge sge);
void own_rmp_free(struct own_rmp *rmp);

#endif
