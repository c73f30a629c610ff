/* SPDX-License-Identifier: MIT */
/* What a device says of itself, its limits, and the lifetimes of its objects. */
#include <bareverbs.h>
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <stdlib.h>

#include "tests/verbs/scene.h"

static struct ibv_srq *make_srq(struct ibv_pd *pd, uint32_t depth, uint32_t sges)
{
	return ibv_create_srq(
		pd, &(struct ibv_srq_init_attr){ .attr = { .max_wr = depth, .max_sge = sges } });
}

static void the_device_describes_itself(void **state)
{
	struct rig *rig = *state;
	struct ibv_device *device = rig->context->device;
	const struct ibv_device_attr *attr = &rig->device;
	struct ibv_device_attr_ex extended;

	assert_true(bareverbs_owns(device));
	assert_true(mlx5dv_is_supported(device));
	assert_int_equal(device->node_type, IBV_NODE_CA);
	assert_int_equal(device->transport_type, IBV_TRANSPORT_IB);
	assert_int_equal(attr->vendor_id, 0x02c9);
	assert_int_equal(attr->phys_port_cnt, 1);
	assert_true(attr->node_guid && attr->node_guid == ibv_get_device_guid(device));
	assert_non_null(strchr(attr->fw_ver, '.'));
	assert_true(attr->max_qp >= 10000 && attr->max_mr >= 50000 && attr->max_mw > 0);
	assert_true(attr->device_cap_flags & IBV_DEVICE_MEM_WINDOW);
	assert_true(attr->device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B);
	assert_false(attr->device_cap_flags & IBV_DEVICE_SRQ_RESIZE);

	must(ibv_query_device_ex(rig->context, NULL, &extended));
	assert_string_equal(extended.orig_attr.fw_ver, attr->fw_ver);
	assert_int_equal(extended.orig_attr.max_qp_wr, attr->max_qp_wr);
	assert_true(extended.max_dm_size >= 128 * 1024);
}

static void the_port_describes_itself(void **state)
{
	struct rig *rig = *state;
	struct ibv_port_attr port;
	struct ibv_gid_entry entry;
	union ibv_gid gid;
	__be16 pkey;

	assert_in_range(rig->port.active_mtu, IBV_MTU_256, rig->port.max_mtu);
	assert_true(rig->port.max_msg_sz >= 64 * MIB);
	assert_true(rig->port.active_speed && rig->port.active_width);
	assert_int_equal(rig->port.lid == 0, rig->roce);
	assert_int_equal(ibv_query_port(rig->context, 0, &port), EINVAL);
	assert_int_equal(ibv_query_port(rig->context, PORT + 1, &port), EINVAL);

	assert_true(rig->gid.global.interface_id);
	must(ibv_query_gid_ex(rig->context, PORT, rig->gid_index, &entry, 0));
	assert_memory_equal(&entry.gid, &rig->gid, sizeof(gid));
	assert_int_equal(entry.gid_type, rig->roce ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB);
	assert_int_equal(ibv_query_gid_ex(rig->context, PORT, rig->port.gid_tbl_len - 1, &entry, 0),
			 ENODATA);
	assert_int_equal(ibv_query_gid(rig->context, PORT, rig->port.gid_tbl_len, &gid), -1);
	assert_int_equal(ibv_query_gid(rig->context, PORT, -1, &gid), -1);

	must(ibv_query_pkey(rig->context, PORT, 0, &pkey));
	assert_int_equal(be16toh(pkey), 0xffff);
	assert_int_equal(ibv_get_pkey_index(rig->context, PORT, pkey), 0);
	assert_int_equal(ibv_query_pkey(rig->context, PORT, rig->port.pkey_tbl_len, &pkey), -1);
}

/* Makes a queue pair with @cap, or else gives the errno. */
static int try_capacity(struct rig *rig, enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr_ex attr;
	struct end end = end_prepare(rig, &(struct qp_options){ .type = type }, &attr);
	int error;

	attr.cap = cap;
	end.qp = ibv_create_qp_ex(rig->context, &attr);
	error = end.qp ? 0 : errno;
	assert_true(end.qp || *bareverbs_last_error());
	end_free(&end);
	return error;
}

static void every_limit_can_be_reached_and_far_more_is_refused(void **state)
{
	struct rig *rig = *state;
	const uint32_t wrs = rig->device.max_qp_wr, sges = rig->device.max_sge;
	const struct ibv_qp_cap fits[] = { { wrs, wrs, 1, 1, 0 }, { 1, 1, sges, sges, 0 } };
	const struct ibv_qp_cap exceeds[] = {
		{ 8 * wrs, 1, 1, 1, 0 },    { 1, 8 * wrs, 1, 1, 0 },	{ 1, 1, 3 * sges, 1, 0 },
		{ 1, 1, 1, 2 * sges, 0 },   { 1, 1, 1, 1, MIB },	{ UINT32_MAX, 1, 1, 1, 0 },
		{ 1, 1, UINT32_MAX, 1, 0 }, { 1, 1, 1, 1, UINT32_MAX },
	};
	struct scene s = scene_make(rig, NULL, PAGE);

	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		for (size_t i = 0; i < ARRAY_SIZE(fits); i++)
			must(try_capacity(rig, type, fits[i]));
		for (size_t i = 0; i < ARRAY_SIZE(exceeds); i++)
			assert_int_equal(try_capacity(rig, type, exceeds[i]), EINVAL);
	}
	must(ibv_destroy_srq(must_make(make_srq(rig->pd, rig->device.max_srq_wr, 1))));
	must(ibv_destroy_srq(must_make(make_srq(rig->pd, 1, rig->device.max_srq_sge))));
	assert_refused(make_srq(rig->pd, rig->device.max_srq_wr + 1, 1), EINVAL);
	assert_refused(make_srq(rig->pd, 1, rig->device.max_srq_sge + 1), EINVAL);
	must(ibv_destroy_cq(must_make(
		ibv_create_cq(rig->context, (int)scaled(rig->device.max_cqe), NULL, NULL, 0))));
	assert_refused(ibv_create_cq(rig->context, rig->device.max_cqe + 1, NULL, NULL, 0), EINVAL);
	assert_refused(ibv_create_cq(rig->context, 0, NULL, NULL, 0), EINVAL);
	scene_check_alive(&s);
	scene_free(&s);
}

static void a_domain_is_busy_while_anything_is_in_it(void **state)
{
	struct rig *rig = *state;
	struct ibv_pd *pd = must_make(ibv_alloc_pd(rig->context));
	struct buffer buffer = buffer_make(pd, PAGE, ACCESS_ALL);
	struct ibv_srq *srq;
	struct ibv_mw *mw;
	struct end end;

	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	mw = must_make(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	buffer_free(&buffer);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	srq = must_make(make_srq(pd, 1, 1));
	must(ibv_dealloc_mw(mw));
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	end = end_make(rig, &(struct qp_options){ .type = IBV_QPT_UD, .pd = pd });
	must(ibv_destroy_srq(srq));
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);

	/* Linux counts an address handle only on RoCE. */
	end_connect(&end, end_address(&end));
	must(ibv_destroy_qp(end.qp));
	end.qp = NULL;
	if (rig->roce)
		assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	end_free(&end);
	must(ibv_dealloc_pd(pd));
}

static void queues_in_use_are_busy_and_go_on_working(void **state)
{
	struct rig *rig = *state;
	struct ibv_comp_channel *channel = must_make(ibv_create_comp_channel(rig->context));
	struct ibv_cq *cq = must_make(ibv_create_cq(rig->context, 8, NULL, channel, 0));
	struct ibv_srq *srq = must_make(make_srq(rig->pd, 8, 1));
	struct scene s = scene_make(rig, &(struct qp_options){ .srq = srq, .recv_cq = cq }, PAGE);

	assert_int_equal(ibv_destroy_comp_channel(channel), EBUSY);
	assert_int_equal(ibv_destroy_cq(cq), EBUSY);
	assert_int_equal(ibv_destroy_cq(s.a.send_cq), EBUSY);
	assert_int_equal(ibv_destroy_srq(srq), EBUSY);
	must(ibv_req_notify_cq(cq, 0));
	scene_check_alive(&s);
	assert_ptr_equal(wait_cq_event(channel), cq);
	scene_free(&s);
	must(ibv_destroy_srq(srq));
	must(ibv_destroy_cq(cq));
	must(ibv_destroy_comp_channel(channel));
}

static void contexts_on_one_device_share_no_objects(void **state)
{
	struct rig *rig = *state, *other = rig_open();
	struct ibv_qp_init_attr_ex attr;
	struct end mixed = end_prepare(other, NULL, &attr);
	struct scene s = { .a = end_make(rig, NULL), .b = end_make(other, NULL) };

	attr.pd = rig->pd;
	assert_refused(ibv_create_qp_ex(rig->context, &attr), EINVAL);
	end_free(&mixed);
	scene_complete(&s, PAGE);
	scene_check_alive(&s);
	scene_free(&s);
	rig_close(other);
}

static void closing_a_context_destroys_what_it_holds(void **state)
{
	struct rig *rig = *state, *doomed;
	struct scene s = { .a = end_make(rig, &(struct qp_options){ .timeout = 8, .retries = 1 }) };
	size_t descriptors = count_own("fd");
	struct work work;

	doomed = rig_open();
	s.b = end_make(doomed,
		       &(struct qp_options){ .srq = must_make(make_srq(doomed->pd, 8, 1)) });
	must_make(ibv_alloc_mw(doomed->pd, IBV_MW_TYPE_2));
	must_make(ibv_create_cq(doomed->context, 8, NULL,
				must_make(ibv_create_comp_channel(doomed->context)), 0));
	must_make(ibv_alloc_td(doomed->context, &(struct ibv_td_init_attr){ 0 }));
	scene_complete(&s, PAGE);
	work = scene_work(&s, IBV_WR_RDMA_WRITE, 0, PAGE);

	must(ibv_close_device(doomed->context));
	free(doomed);
	assert_int_equal(count_own("fd"), descriptors);
	assert_int_equal(run_work(&s.a, work), IBV_WC_RETRY_EXC_ERR);
	bytes_check(s.remote.data, PAGE, 0);
	pages_free(s.remote.data, PAGE);
	buffer_free(&s.local);
	end_free(&s.a);
}

static void features_that_are_lacking_say_so(void **state)
{
	struct rig *rig = *state;
	struct ibv_context *context = rig->context;
	struct end end = end_make(rig, &(struct qp_options){ .type = IBV_QPT_UD });
	struct ibv_qp_init_attr_ex attr = { .send_cq = end.send_cq,
					    .recv_cq = end.recv_cq,
					    .cap = { 1, 1, 1, 1, 0 },
					    .comp_mask = IBV_QP_INIT_ATTR_PD,
					    .pd = rig->pd };
	struct mlx5dv_qp_init_attr dc = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC |
						       MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS,
					  .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI };
	struct ibv_ece ece;

	attr.qp_type = IBV_QPT_RAW_PACKET;
	if (!rig->roce) {
		assert_refused(ibv_create_qp_ex(context, &attr), EOPNOTSUPP);
		assert_refused(ibv_create_wq(context, &(struct ibv_wq_init_attr){ .pd = rig->pd }),
			       EOPNOTSUPP);
		assert_refused(ibv_create_counters(context, &(struct ibv_counters_init_attr){ 0 }),
			       EOPNOTSUPP);
	}
	attr.qp_type = IBV_QPT_DRIVER;
	assert_refused(mlx5dv_create_qp(context, &attr, &dc), EOPNOTSUPP);
	assert_refused(ibv_reg_dmabuf_mr(rig->pd, 0, PAGE, 0, -1, IBV_ACCESS_LOCAL_WRITE),
		       EOPNOTSUPP);
	assert_refused(ibv_create_flow(end.qp, &(struct ibv_flow_attr){ .port = PORT }),
		       EOPNOTSUPP);
	assert_refused(ibv_import_pd(context, 1), EOPNOTSUPP);
	assert_refused(ibv_import_mr(rig->pd, 1), EOPNOTSUPP);
	assert_refused(mlx5dv_alloc_var(context, 0), EOPNOTSUPP);
	assert_refused(mlx5dv_dr_domain_create(context, MLX5DV_DR_DOMAIN_TYPE_NIC_RX), EOPNOTSUPP);
	assert_int_equal(ibv_query_ece(end.qp, &ece), EOPNOTSUPP);
	assert_int_equal(mlx5dv_modify_qp_udp_sport(end.qp, 50000), EOPNOTSUPP);
	end_free(&end);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_device_describes_itself),
		cmocka_unit_test(the_port_describes_itself),
		cmocka_unit_test(every_limit_can_be_reached_and_far_more_is_refused),
		cmocka_unit_test(a_domain_is_busy_while_anything_is_in_it),
		cmocka_unit_test(queues_in_use_are_busy_and_go_on_working),
		cmocka_unit_test(contexts_on_one_device_share_no_objects),
		cmocka_unit_test(closing_a_context_destroys_what_it_holds),
		cmocka_unit_test(features_that_are_lacking_say_so),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
