/* SPDX-License-Identifier: MIT */
/* The steps of the workload, and how each is undone. */
#include "tests/unit/hca/workload.h"

#include <string.h>

#include "prm/prm.h"
#include "verbs/mlx5dv.h"

#define PORT 1
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
#define PAGED (RIGHTS | IBV_ACCESS_ON_DEMAND)

bool workload_pages;

static _Alignas(64 * KIB) uint8_t memory[64 * KIB];

static struct {
	struct ibv_device **list;
	struct ibv_context *context;
	struct ibv_port_attr port;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr, *shifted_mr, *paged_mr, *implicit_mr;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_mw *mw;
	struct mlx5dv_devx_uar *uar;
	struct mlx5dv_devx_umem *umem;
	struct mlx5dv_devx_obj *object;
	struct mlx5dv_devx_msi_vector *vector;
	struct mlx5dv_devx_eq *eq;
} my;

static struct ibv_context *open_device(void)
{
	struct mlx5dv_context_attr attr = { .flags = MLX5DV_CONTEXT_FLAGS_DEVX };

	return mlx5dv_open_device(my.list[0], &attr);
}

static struct ibv_srq *create_srq(void)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = 16, .max_sge = 1 } };

	return ibv_create_srq(my.pd, &attr);
}

static struct ibv_qp *create_qp(void)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = my.cq,
		.recv_cq = my.cq,
		.srq = my.srq,
		.cap = { .max_send_wr = 16, .max_send_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};

	return ibv_create_qp(my.pd, &attr);
}

static int connect_qp(void)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = my.qp->qp_num,
		.ah_attr = { .dlid = my.port.lid, .port_num = PORT },
	};
	int error = 0;

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS && !error; attr.qp_state++)
		error = ibv_modify_qp(my.qp, &attr, IBV_QP_STATE | masks[attr.qp_state]);
	return error;
}

static struct mlx5dv_devx_obj *create_object(void)
{
	struct prm_mbox_in in = { 0 };
	struct prm_mbox_out out;

	prm_set(mbox_in, &in, opcode, PRM_CMD_OP_ALLOC_PD);
	return mlx5dv_devx_obj_create(my.context, &in, sizeof(in), &out, sizeof(out));
}

static struct mlx5dv_devx_eq *create_eq(void)
{
	struct prm_create_eq_in in = { 0 };
	struct prm_eqc *context = prm_child(create_eq_in, &in, eq_context_entry);
	struct prm_create_eq_out out;

	prm_set(mbox_in, (struct prm_mbox_in *)&in, opcode, PRM_CMD_OP_CREATE_EQ);
	prm_set(eqc, context, log_eq_size, 8);
	prm_set(eqc, context, uar_page, my.uar->page_id);
	prm_set(eqc, context, intr, my.vector->vector);
	return mlx5dv_devx_create_eq(my.context, &in, sizeof(in), &out, sizeof(out));
}

static int free_list(struct ibv_device **list)
{
	ibv_free_device_list(list);
	return 0;
}

static int free_uar(struct mlx5dv_devx_uar *uar)
{
	mlx5dv_devx_free_uar(uar);
	return 0;
}

static int query_port(void)
{
	return ibv_query_port(my.context, PORT, &my.port);
}

/* Unlike static data, a stack can be watched on any kernel. */
static uint8_t *stack_memory;

static int prefetch(void)
{
	struct ibv_sge ranges[] = { { (uintptr_t)stack_memory, 1, my.paged_mr->lkey },
				    { (uintptr_t)stack_memory, 1, my.implicit_mr->lkey } };

	return ibv_advise_mr(my.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH,
			     ranges, ARRAY_SIZE(ranges));
}

/* clang-format off */
#define STEPS(OBJECT, CALL) \
	OBJECT(list, ibv_get_device_list(NULL), free_list) \
	OBJECT(context, open_device(), ibv_close_device) \
	CALL(query_port) \
	OBJECT(pd, ibv_alloc_pd(my.context), ibv_dealloc_pd) \
	OBJECT(channel, ibv_create_comp_channel(my.context), ibv_destroy_comp_channel) \
	OBJECT(cq, ibv_create_cq(my.context, 16, NULL, my.channel, 0), ibv_destroy_cq) \
	OBJECT(mr, ibv_reg_mr(my.pd, memory, sizeof(memory), RIGHTS), ibv_dereg_mr) \
	OBJECT(shifted_mr, ibv_reg_mr_iova(my.pd, memory, 100, 7, RIGHTS), ibv_dereg_mr) \
	OBJECT(srq, create_srq(), ibv_destroy_srq) \
	OBJECT(qp, create_qp(), ibv_destroy_qp) \
	CALL(connect_qp) \
	OBJECT(mw, ibv_alloc_mw(my.pd, IBV_MW_TYPE_2), ibv_dealloc_mw) \
	OBJECT(uar, mlx5dv_devx_alloc_uar(my.context, MLX5DV_UAR_ALLOC_TYPE_NC), free_uar) \
	OBJECT(umem, mlx5dv_devx_umem_reg(my.context, memory, 64, RIGHTS), mlx5dv_devx_umem_dereg) \
	OBJECT(object, create_object(), mlx5dv_devx_obj_destroy) \
	OBJECT(vector, mlx5dv_devx_alloc_msi_vector(my.context), mlx5dv_devx_free_msi_vector) \
	OBJECT(eq, create_eq(), mlx5dv_devx_destroy_eq) \
	OBJECT(paged_mr, ibv_reg_mr(my.pd, stack_memory, 1, PAGED), ibv_dereg_mr) \
	OBJECT(implicit_mr, ibv_reg_mr(my.pd, NULL, SIZE_MAX, PAGED), ibv_dereg_mr) \
	CALL(prefetch)
#define PAGING_STEPS 3 /* the last */

#define FUNCTIONS(name, make, destroy) \
	static int make_##name(void) { return (my.name = (make)) ? 0 : -1; } \
	static int undo_##name(void) { return destroy(my.name); }
#define NO_FUNCTIONS(call)
STEPS(FUNCTIONS, NO_FUNCTIONS)

#define OBJECT_ROW(name, make, destroy) { #name, make_##name, undo_##name },
#define CALL_ROW(call) { #call, call, NULL },

/* Each function gives 0, an errno, or -1 with errno set. */
static const struct step {
	const char *name;
	int (*make)(void), (*undo)(void);
} steps[] = { STEPS(OBJECT_ROW, CALL_ROW) };
/* clang-format on */

static bool attempt(const struct step *step, int (*call)(void), struct outcome *outcome)
{
	int result;

	errno = 0;
	result = call ? call() : 0;
	if (result && !outcome->failed) {
		outcome->failed = step->name;
		outcome->error = result < 0 ? errno : result;
	}
	return !result;
}

struct outcome workload_run(void (*midway)(void))
{
	struct outcome outcome = { 0 };
	const size_t count = ARRAY_SIZE(steps) - (workload_pages ? 0 : PAGING_STEPS);
	size_t done = 0;

	stack_memory = __builtin_frame_address(0);
	memset(&my, 0, sizeof(my));
	while (done < count && attempt(&steps[done], steps[done].make, &outcome))
		done++;
	if (done == count && midway)
		midway();
	while (done--) {
		const struct step *step = &steps[done];

		if (!attempt(step, step->undo, &outcome) && step->undo() && !outcome.kept)
			outcome.kept = step->name;
	}
	return outcome;
}
