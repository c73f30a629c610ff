/* SPDX-License-Identifier: MIT */
/* DEVX: a program's own firmware commands, beside verbs on the same context. */
#include <bareverbs.h>
#include <infiniband/mlx5dv.h>
#include <stdlib.h>

#include "prm/prm.h"
#include "tests/verbs/scene.h"

#define LOG_EQ_SIZE 8

/* Sets the header of a command, and gives the command. */
static void *command(void *in, enum prm_command opcode, uint16_t op_mod)
{
	prm_set(mbox_in, (struct prm_mbox_in *)in, opcode, opcode);
	prm_set(mbox_in, (struct prm_mbox_in *)in, op_mod, op_mod);
	return in;
}

static uint32_t status_of(const void *out)
{
	return prm_get(mbox_out, (const struct prm_mbox_out *)out, status);
}

static struct ibv_context *context_of(void **state)
{
	return ((struct rig *)*state)->context;
}

static uint32_t number_of(struct ibv_pd *pd)
{
	struct mlx5dv_pd out = { 0 };

	must(mlx5dv_init_obj(&(struct mlx5dv_obj){ .pd = { pd, &out } }, MLX5DV_OBJ_PD));
	return out.pdn;
}

static void a_general_command_reads_the_capabilities(void **state)
{
	struct rig *rig = *state;
	struct prm_query_hca_cap_in in = { 0 };
	struct prm_query_hca_cap_out out;
	const struct prm_cmd_hca_cap *caps = prm_bytes(query_hca_cap_out, &out, capability);

	command(&in, PRM_CMD_OP_QUERY_HCA_CAP, PRM_CAP_GENERAL << 1 | 1);
	must(mlx5dv_devx_general_cmd(rig->context, &in, sizeof(in), &out, sizeof(out)));
	assert_int_equal(status_of(&out), PRM_CMD_STAT_OK);
	assert_int_equal(prm_get(cmd_hca_cap, caps, port_type), rig->roce);
	assert_in_range(rig->device.max_qp, 1, 1 << prm_get(cmd_hca_cap, caps, log_max_qp));
}

static void a_refused_command_leaves_its_status_in_the_output(void **state)
{
	struct prm_query_cq_in in = { 0 };
	struct prm_query_cq_out out;

	prm_set(query_cq_in, &in, cqn, 0xabcde);
	assert_int_equal(mlx5dv_devx_general_cmd(context_of(state),
						 command(&in, PRM_CMD_OP_QUERY_CQ, 0), sizeof(in),
						 &out, sizeof(out)),
			 EREMOTEIO);
	assert_int_equal(status_of(&out), PRM_CMD_STAT_BAD_RES_ERR);
	assert_int_equal(mlx5dv_devx_general_cmd(context_of(state), &in, 2, &out, sizeof(out)),
			 EINVAL);
	assert_int_equal(mlx5dv_devx_general_cmd(context_of(state), &in, sizeof(in), &out, 2),
			 EINVAL);
}

static struct mlx5dv_devx_obj *make_pd(struct ibv_context *context, uint32_t *number)
{
	struct prm_alloc_pd_in in = { 0 };
	struct prm_alloc_pd_out out;
	struct mlx5dv_devx_obj *pd = must_make(mlx5dv_devx_obj_create(
		context, command(&in, PRM_CMD_OP_ALLOC_PD, 0), sizeof(in), &out, sizeof(out)));

	*number = prm_get(alloc_pd_out, &out, pd);
	return pd;
}

/* A key whose layout a work request could give later. */
static struct mlx5dv_devx_obj *make_free_key(struct ibv_context *context, uint32_t pd,
					     uint32_t *index)
{
	struct prm_create_mkey_in in = { 0 };
	struct prm_create_mkey_out out;
	struct prm_mkc *mkc = prm_child(create_mkey_in, &in, memory_key_mkey_entry);
	struct mlx5dv_devx_obj *key;

	prm_set(mkc, mkc, free, 1);
	prm_set(mkc, mkc, umr_en, 1);
	prm_set(mkc, mkc, access_mode_1_0, PRM_MKC_ACCESS_MODE_KLMS);
	prm_set(mkc, mkc, qpn, prm_max(mkc, qpn));
	prm_set(mkc, mkc, pd, pd);
	prm_set(mkc, mkc, translations_octword_size, 4);
	key = mlx5dv_devx_obj_create(context, command(&in, PRM_CMD_OP_CREATE_MKEY, 0), sizeof(in),
				     &out, sizeof(out));
	*index = prm_get(create_mkey_out, &out, mkey_index);
	return key;
}

static void objects_are_created_queried_and_destroyed(void **state)
{
	struct rig *rig = *state;
	struct prm_query_mkey_in in = { 0 };
	struct prm_query_mkey_out out;
	uint32_t number, index;
	struct mlx5dv_devx_obj *pd = make_pd(rig->context, &number);
	struct mlx5dv_devx_obj *key = must_make(make_free_key(rig->context, number, &index));

	assert_int_not_equal(number, number_of(rig->pd));
	prm_set(query_mkey_in, &in, mkey_index, index);
	must(mlx5dv_devx_obj_query(key, command(&in, PRM_CMD_OP_QUERY_MKEY, 0), sizeof(in), &out,
				   sizeof(out)));
	assert_int_equal(prm_get(mkc, prm_child(query_mkey_out, &out, memory_key_mkey_entry), pd),
			 number);

	assert_true(mlx5dv_devx_obj_destroy(pd) > 0);
	must(mlx5dv_devx_obj_destroy(key));
	must(mlx5dv_devx_obj_destroy(pd));
	assert_refused(make_free_key(rig->context, number, &index), EREMOTEIO);
}

static void a_command_that_creates_nothing_is_no_object(void **state)
{
	struct prm_mbox_in in = { 0 };
	struct prm_mbox_out out;

	assert_refused(mlx5dv_devx_obj_create(context_of(state), command(&in, PRM_CMD_OP_NOP, 0),
					      sizeof(in), &out, sizeof(out)),
		       EINVAL);
}

static void closing_a_context_destroys_its_objects(void **state)
{
	struct ibv_context *context = must_make(mlx5dv_open_device(
		context_of(state)->device,
		&(struct mlx5dv_context_attr){ .flags = MLX5DV_CONTEXT_FLAGS_DEVX }));
	uint32_t number, index;

	make_pd(context, &number);
	must_make(make_free_key(context, number, &index));
	must_make(mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_NC));
	must(ibv_close_device(context));
	assert_null(make_free_key(context_of(state), number, &index));
}

static void each_uar_and_umem_is_its_own(void **state)
{
	struct mlx5dv_devx_umem *umems[3];
	struct mlx5dv_devx_uar *uars[3];
	uint8_t *memory = pages_make(4 * PAGE);

	for (size_t i = 0; i < 3; i++) {
		uars[i] = must_make(
			mlx5dv_devx_alloc_uar(context_of(state), MLX5DV_UAR_ALLOC_TYPE_NC));
		assert_ptr_equal(uars[i]->reg_addr,
				 (uint8_t *)uars[i]->base_addr + prm_offset(uar, blueflame));
		umems[i] = must_make(mlx5dv_devx_umem_reg(context_of(state), memory + 8 * i,
							  8 + i * PAGE, IBV_ACCESS_LOCAL_WRITE));
	}
	for (size_t i = 0; i < 3; i++) {
		assert_int_not_equal(uars[i]->page_id, uars[(i + 1) % 3]->page_id);
		assert_ptr_not_equal(uars[i]->base_addr, uars[(i + 1) % 3]->base_addr);
		assert_int_not_equal(umems[i]->umem_id, umems[(i + 1) % 3]->umem_id);
	}
	for (size_t i = 0; i < 3; i++) {
		mlx5dv_devx_free_uar(uars[i]);
		must(mlx5dv_devx_umem_dereg(umems[i]));
	}
	assert_refused(mlx5dv_devx_umem_reg(context_of(state), NULL, PAGE, IBV_ACCESS_LOCAL_WRITE),
		       EFAULT);
	pages_free(memory, 4 * PAGE);
}

static void each_completion_vector_has_an_event_queue(void **state)
{
	struct ibv_context *context = context_of(state);
	uint32_t first, second;

	must(mlx5dv_devx_query_eqn(context, 0, &first));
	must(mlx5dv_devx_query_eqn(context, 1, &second));
	assert_int_not_equal(first, second);
	assert_int_equal(mlx5dv_devx_query_eqn(context, context->num_comp_vectors, &first), EINVAL);
}

static void the_rings_of_verbs_objects_are_laid_open(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct mlx5dv_qp qp = { 0 };
	struct mlx5dv_cq cq = { 0 };
	const struct mlx5_wqe_ctrl_seg *control;
	struct mlx5_cqe64 *cqe;

	must(mlx5dv_init_obj(
		&(struct mlx5dv_obj){ .qp = { s.a.qp, &qp }, .cq = { s.a.send_cq, &cq } },
		MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
	assert_int_equal(qp.sq.stride, MLX5_SEND_WQE_BB);
	assert_true(qp.sq.wqe_cnt >= s.a.options.depth && qp.rq.wqe_cnt >= s.a.options.depth);
	assert_true(cq.cqe_cnt > (uint32_t)s.a.send_cq->cqe);
	control = qp.sq.buf;
	cqe = (struct mlx5_cqe64 *)((uint8_t *)cq.buf + cq.cqe_size) - 1;
	assert_int_equal(mlx5dv_get_cqe_opcode(cqe), MLX5_CQE_INVALID);

	must(run_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, 8)));
	assert_int_equal(be32toh(control->opmod_idx_opcode), MLX5_OPCODE_RDMA_WRITE);
	assert_int_equal(be32toh(control->qpn_ds) >> 8, s.a.qp->qp_num);
	assert_int_equal(be32toh(qp.dbrec[MLX5_SND_DBR]), 1);
	assert_int_equal(mlx5dv_get_cqe_opcode(cqe), MLX5_CQE_REQ);
	assert_int_equal(be32toh(cq.dbrec[0]), 1);
	scene_free(&s);
}

/* Writes its own request, rings the doorbell with a plain store, and reads its own completion. */
static void a_program_may_drive_the_rings_itself(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct mlx5dv_qp qp = { 0 };
	struct mlx5dv_cq cq = { 0 };
	struct wait wait = { 0 };
	struct {
		struct mlx5_wqe_ctrl_seg control;
		struct mlx5_wqe_raddr_seg remote;
		struct mlx5_wqe_data_seg data;
	} wqe = { .remote = { .raddr = htobe64((uintptr_t)s.remote.data),
			      .rkey = htobe32(s.remote.mr->rkey) } };
	uint64_t doorbell;

	must(mlx5dv_init_obj(
		&(struct mlx5dv_obj){ .qp = { s.a.qp, &qp }, .cq = { s.a.send_cq, &cq } },
		MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
	mlx5dv_set_data_seg(&wqe.data, PAGE, s.local.mr->lkey, (uintptr_t)s.local.data);
	for (uint16_t n = 0; n < 4; n++) {
		volatile struct mlx5_cqe64 *cqe =
			(struct mlx5_cqe64 *)((uint8_t *)cq.buf + (n + 1) * cq.cqe_size) - 1;

		pattern_fill(s.local.data, PAGE, n);
		mlx5dv_set_ctrl_seg(&wqe.control, n, MLX5_OPCODE_RDMA_WRITE, 0, s.a.qp->qp_num,
				    MLX5_WQE_CTRL_CQ_UPDATE, sizeof(wqe) / 16, 0, 0);
		memcpy((uint8_t *)qp.sq.buf + n * qp.sq.stride, &wqe, sizeof(wqe));
		memcpy(&doorbell, &wqe, sizeof(doorbell));
		__atomic_store_n(&qp.dbrec[MLX5_SND_DBR], htobe32(n + 1), __ATOMIC_SEQ_CST);
		__atomic_store_n((uint64_t *)((uint8_t *)qp.bf.reg + n % 2 * qp.bf.size), doorbell,
				 __ATOMIC_SEQ_CST);

		while (__atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE) >> 4 == MLX5_CQE_INVALID)
			keep_waiting(&wait, "a completion");
		assert_int_equal(cqe->op_own >> 4, MLX5_CQE_REQ);
		assert_int_equal(be16toh(cqe->wqe_counter), n);
		pattern_check(s.remote.data, PAGE, n);
	}
	scene_free(&s);
}

static void set_port(struct ibv_context *context, uint32_t admin_status)
{
	struct {
		struct prm_access_register_in header;
		struct prm_paos_reg paos;
	} in = { 0 }, out;

	prm_set(access_register_in, &in.header, register_id, PRM_REG_PAOS);
	prm_set(paos_reg, &in.paos, local_port, PORT);
	prm_set(paos_reg, &in.paos, admin_status, admin_status);
	prm_set(paos_reg, &in.paos, ase, 1);
	command(&in, PRM_CMD_OP_ACCESS_REG, PRM_ACCESS_REGISTER_IN_OP_MOD_WRITE);
	must(mlx5dv_devx_general_cmd(context, &in, sizeof(in), &out, sizeof(out)));
}

static void assert_port_event(struct rig *rig, enum ibv_event_type type, enum ibv_port_state state)
{
	struct ibv_port_attr port;

	assert_int_equal(wait_async_event(rig->context, type).element.port_num, PORT);
	must(ibv_query_port(rig->context, PORT, &port));
	assert_int_equal(port.state, state);
}

static void every_context_hears_the_port_go_down_and_come_up(void **state)
{
	struct rig *rig = *state, *other = rig_open();
	struct scene s = scene_make(rig, NULL, PAGE);

	set_port(rig->context, PRM_PORT_DOWN);
	assert_port_event(rig, IBV_EVENT_PORT_ERR, IBV_PORT_DOWN);
	assert_port_event(other, IBV_EVENT_PORT_ERR, IBV_PORT_DOWN);
	set_port(rig->context, PRM_PORT_UP);
	assert_port_event(rig, IBV_EVENT_PORT_ACTIVE, IBV_PORT_ACTIVE);
	assert_port_event(other, IBV_EVENT_PORT_ACTIVE, IBV_PORT_ACTIVE);
	scene_check_alive(&s);
	scene_free(&s);
	rig_close(other);
}

static struct mlx5dv_devx_eq *make_port_eq(struct ibv_context *context,
					   const struct mlx5dv_devx_uar *uar, int vector)
{
	struct prm_create_eq_in in = { 0 };
	struct prm_create_eq_out out;
	struct prm_eqc *eqc = prm_child(create_eq_in, &in, eq_context_entry);
	struct prm_eq_doorbell *arm = prm_child(uar, (struct prm_uar *)uar->base_addr, eq_arm);
	struct mlx5dv_devx_eq *eq;

	prm_set(eqc, eqc, log_eq_size, LOG_EQ_SIZE);
	prm_set(eqc, eqc, uar_page, uar->page_id);
	prm_set(eqc, eqc, intr, vector);
	store_be64(prm_bytes(create_eq_in, &in, event_bitmask), 1 << PRM_EVENT_TYPE_PORT_CHANGE);
	eq = must_make(mlx5dv_devx_create_eq(context, command(&in, PRM_CMD_OP_CREATE_EQ, 0),
					     sizeof(in), &out, sizeof(out)));
	for (size_t i = 0; i < 1 << LOG_EQ_SIZE; i++)
		prm_set(eqe, (struct prm_eqe *)eq->vaddr + i, owner, 1);
	*(volatile uint32_t *)arm =
		htobe32(prm_bits(eq_doorbell, eqn, prm_get(create_eq_out, &out, eq_number)));
	return eq;
}

static void an_event_queue_of_its_own_interrupts_the_program(void **state)
{
	struct rig *rig = *state;
	struct mlx5dv_devx_uar *uar =
		must_make(mlx5dv_devx_alloc_uar(rig->context, MLX5DV_UAR_ALLOC_TYPE_NC));
	struct mlx5dv_devx_msi_vector *msi = must_make(mlx5dv_devx_alloc_msi_vector(rig->context));
	struct mlx5dv_devx_eq *eq = make_port_eq(rig->context, uar, msi->vector);
	const struct prm_eqe *first = eq->vaddr;

	assert_false(readable_within(msi->fd, 5));
	set_port(rig->context, PRM_PORT_DOWN);
	assert_true(readable_within(msi->fd, 60000));
	assert_int_equal(prm_get(eqe, first, owner), 0);
	assert_int_equal(prm_get(eqe, first, type), PRM_EVENT_TYPE_PORT_CHANGE);
	set_port(rig->context, PRM_PORT_UP);
	assert_port_event(rig, IBV_EVENT_PORT_ACTIVE, IBV_PORT_ACTIVE);
	must(mlx5dv_devx_destroy_eq(eq));
	must(mlx5dv_devx_free_msi_vector(msi));
	mlx5dv_devx_free_uar(uar);
}

/* The card may report one state twice in a row, and a program may read its events late. */
static void the_last_event_of_the_port_tells_its_state(void **state)
{
	struct rig *rig = *state, *late = rig_open();
	struct ibv_async_event event = { 0 };

	set_port(rig->context, PRM_PORT_UP);
	set_port(rig->context, PRM_PORT_UP);
	set_port(rig->context, PRM_PORT_DOWN);
	must(mlx5dv_vfio_process_events(rig->context));
	while (readable_within(late->context->async_fd, 0)) {
		must(ibv_get_async_event(late->context, &event));
		ibv_ack_async_event(&event);
	}
	assert_int_equal(event.event_type, IBV_EVENT_PORT_ERR);

	set_port(rig->context, PRM_PORT_UP);
	assert_port_event(late, IBV_EVENT_PORT_ACTIVE, IBV_PORT_ACTIVE);
	rig_close(late);
}

/* Later versions of rdma-core have this type too, and would take the object for one of theirs. */
static void a_devx_object_has_no_handle_of_the_kernel(void **state)
{
	enum { OBJ_DEVX = 1 << 7, AFTER_PD = offsetof(struct mlx5dv_obj, pd.out) + sizeof(void *) };
	uint32_t number, handle;
	struct mlx5dv_devx_obj *pd = make_pd(context_of(state), &number);
	void *objects[AFTER_PD / sizeof(void *) + 2] = { [AFTER_PD / sizeof(void *)] = pd,
							 &handle };

	assert_int_equal(mlx5dv_init_obj((struct mlx5dv_obj *)objects, OBJ_DEVX), EOPNOTSUPP);
	assert_non_null(strstr(bareverbs_last_error(), "driven directly"));
	must(mlx5dv_devx_obj_destroy(pd));
}

static void a_cq_that_the_program_polls_itself_is_not_resized(void **state)
{
	struct scene s = scene_make(*state, &(struct qp_options){ .depth = 4 }, PAGE);
	struct scene other = scene_make(*state, NULL, PAGE);
	struct mlx5dv_cq cq = { 0 };
	struct wait wait = { 0 };

	must(mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { s.b.recv_cq, &cq } }, MLX5DV_OBJ_CQ));
	for (uint32_t n = 0; n <= cq.cqe_cnt; n++) {
		const struct mlx5_cqe64 *cqe = (struct mlx5_cqe64 *)cq.buf + n % cq.cqe_cnt;

		pair_connect(&s.pair);
		post_receive(&s.b, n, buffer_sge(&s.remote, 0, 8));
		must(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, 8)));
		while (__atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE) !=
		       (MLX5_CQE_RESP_SEND << 4 | MLX5_INLINE_SCATTER_32 | n / cq.cqe_cnt))
			keep_waiting(&wait, "a completion");
		__atomic_store_n(&cq.dbrec[0], htobe32(n + 1), __ATOMIC_RELEASE);
	}
	assert_int_equal(ibv_resize_cq(s.b.recv_cq, 100), EBUSY);
	scene_check_alive(&other);
	scene_free(&other);
	scene_free(&s);
}

/* Linux names one of two entries, which is the least that a linked list can work with. */
static void a_queue_pair_names_a_real_srq_that_it_does_not_use(void **state)
{
	struct end end = end_make(*state, NULL);
	struct prm_query_qp_in qp_in = { 0 };
	struct prm_query_qp_out qp;
	struct prm_query_rmp_in srq_in = { 0 };
	struct prm_query_rmp_out srq;
	const struct prm_rmpc *rmpc = prm_child(query_rmp_out, &srq, rmp_context);

	prm_set(query_qp_in, &qp_in, qpn, end.qp->qp_num);
	must(mlx5dv_devx_qp_query(end.qp, command(&qp_in, PRM_CMD_OP_QUERY_QP, 0), sizeof(qp_in),
				  &qp, sizeof(qp)));
	prm_set(query_rmp_in, &srq_in, rmpn,
		prm_get(qpc, prm_child(query_qp_out, &qp, qpc), srqn_rmpn_xrqn));
	must(mlx5dv_devx_general_cmd(context_of(state), command(&srq_in, PRM_CMD_OP_QUERY_RMP, 0),
				     sizeof(srq_in), &srq, sizeof(srq)));
	assert_int_equal(prm_get(wq, prm_child(rmpc, rmpc, wq), log_wq_sz), 1);
	end_free(&end);
}

static void move_by_devx(struct end *end, enum prm_command opcode)
{
	struct prm_query_qp_in in = { 0 }; /* these commands all take only the number */
	struct prm_mbox_out out;

	prm_set(query_qp_in, &in, qpn, end->qp->qp_num);
	must(mlx5dv_devx_qp_modify(end->qp, command(&in, opcode, 0), sizeof(in), &out,
				   sizeof(out)));
}

static void verbs_follow_a_queue_pair_that_devx_moves(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);

	scene_check_alive(&s);
	move_by_devx(&s.a, PRM_CMD_OP_2ERR_QP);
	assert_int_equal(s.a.qp->state, IBV_QPS_ERR);
	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, 8)), IBV_WC_WR_FLUSH_ERR);
	move_by_devx(&s.a, PRM_CMD_OP_2RST_QP);
	assert_int_equal(s.a.qp->state, IBV_QPS_RESET);
	pair_connect(&s.pair);
	scene_check_alive(&s);
	scene_free(&s);
}

static void moderation_reaches_the_context_of_a_cq(void **state)
{
	struct ibv_cq *cq = ibv_cq_ex_to_cq(must_make(mlx5dv_create_cq(
		context_of(state), &(struct ibv_cq_init_attr_ex){ .cqe = 8 },
		&(struct mlx5dv_cq_init_attr){ .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
					       .cqe_size = 64 })));
	struct ibv_modify_cq_attr attr = { IBV_CQ_ATTR_MODERATE,
					   { .cq_count = 5, .cq_period = 70 } };
	struct mlx5dv_cq layout = { 0 };
	struct prm_query_cq_in in = { 0 };
	struct prm_query_cq_out out;
	const struct prm_cqc *cqc = prm_child(query_cq_out, &out, cq_context);

	must(ibv_modify_cq(cq, &attr));
	attr.moderate.cq_period = UINT16_MAX;
	assert_int_equal(ibv_modify_cq(cq, &attr), EINVAL);

	must(mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { cq, &layout } }, MLX5DV_OBJ_CQ));
	prm_set(query_cq_in, &in, cqn, layout.cqn);
	must(mlx5dv_devx_cq_query(cq, command(&in, PRM_CMD_OP_QUERY_CQ, 0), sizeof(in), &out,
				  sizeof(out)));
	assert_int_equal(prm_get(cqc, cqc, cq_max_count), 5);
	assert_int_equal(prm_get(cqc, cqc, cq_period), 70);
	must(ibv_destroy_cq(cq));
}

static void a_virtual_function_cannot_take_the_port_down(void **state)
{
	struct rig *rig = *state;
	struct scene s = scene_make(rig, NULL, PAGE);
	struct ibv_port_attr port;

	set_port(rig->context, PRM_PORT_DOWN);
	must(ibv_query_port(rig->context, PORT, &port));
	assert_int_equal(port.state, IBV_PORT_ACTIVE);
	scene_check_alive(&s);
	scene_free(&s);
}

/* Only a physical function has a say over the port. */
static int run_port_tests(int argc, char **argv)
{
	const struct CMUnitTest physical[] = {
		cmocka_unit_test(every_context_hears_the_port_go_down_and_come_up),
		cmocka_unit_test(an_event_queue_of_its_own_interrupts_the_program),
		cmocka_unit_test(the_last_event_of_the_port_tells_its_state),
	};
	const struct CMUnitTest virtual[] = {
		cmocka_unit_test(a_virtual_function_cannot_take_the_port_down),
	};
	const char *faults = getenv("BAREVERBS_FAULT");

	if (faults && strstr(faults, "vf"))
		return run_tests_matching(argc, argv, virtual, rig_setup, rig_teardown);
	return run_tests_matching(argc, argv, physical, rig_setup, rig_teardown);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_general_command_reads_the_capabilities),
		cmocka_unit_test(a_refused_command_leaves_its_status_in_the_output),
		cmocka_unit_test(objects_are_created_queried_and_destroyed),
		cmocka_unit_test(a_command_that_creates_nothing_is_no_object),
		cmocka_unit_test(closing_a_context_destroys_its_objects),
		cmocka_unit_test(each_uar_and_umem_is_its_own),
		cmocka_unit_test(each_completion_vector_has_an_event_queue),
		cmocka_unit_test(the_rings_of_verbs_objects_are_laid_open),
		cmocka_unit_test(a_program_may_drive_the_rings_itself),
		cmocka_unit_test(a_devx_object_has_no_handle_of_the_kernel),
		cmocka_unit_test(a_cq_that_the_program_polls_itself_is_not_resized),
		cmocka_unit_test(a_queue_pair_names_a_real_srq_that_it_does_not_use),
		cmocka_unit_test(verbs_follow_a_queue_pair_that_devx_moves),
		cmocka_unit_test(moderation_reaches_the_context_of_a_cq),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown) +
	       run_port_tests(argc, argv);
}
