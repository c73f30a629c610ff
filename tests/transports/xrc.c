/* SPDX-License-Identifier: MIT */
/* What is particular to XRC: domains, its SRQs, and receive QPs with many handles. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "prm/prm.h"
#include "tests/transports/route.h"
#include "verbs/mlx5dv.h"

static struct ibv_xrcd *open_by_file(struct rig *rig, int fd, int flags)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd,
					   flags };

	return ibv_open_xrcd(rig->context, &attr);
}

static struct ibv_qp *open_qp(struct rig *rig, struct ibv_xrcd *xrcd, uint32_t number)
{
	struct ibv_qp_open_attr attr = { .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
						      IBV_QP_OPEN_ATTR_TYPE |
						      IBV_QP_OPEN_ATTR_CONTEXT,
					 .qp_num = number,
					 .xrcd = xrcd,
					 .qp_context = rig,
					 .qp_type = IBV_QPT_XRC_RECV };

	return ibv_open_qp(rig->context, &attr);
}

static void ibv_post_send_reaches_each_srq_of_the_domain(void **state)
{
	struct route r = route_make(*state, true, NULL);
	struct inbox inboxes[] = { r.inbox, inbox_make(r.rig, r.xrcd, NULL) };

	assert_true(r.rig->device.device_cap_flags & IBV_DEVICE_XRC);
	for (size_t i = 0; i < 10; i++) {
		struct work work = work_between(IBV_WR_SEND, &r.local, NULL, i, PAGE + i);
		struct ibv_send_wr wr = work_request(&r.sender, &work), *bad;

		wr.qp_type.xrc.remote_srqn = inboxes[i % 2].number;
		inbox_post(&inboxes[i % 2], i, buffer_sge(&r.remote, 0, LENGTH));
		must(ibv_post_send(r.sender.qp, &wr, &bad));
		assert_int_equal(expect_completion(inboxes[i % 2].cq, i, IBV_WC_SUCCESS).byte_len,
				 PAGE + i);
		assert_memory_equal(r.remote.data, r.local.data + i, PAGE + i);
		expect_completion(r.sender.send_cq, 0, IBV_WC_SUCCESS);
	}
	inbox_free(&inboxes[1]);
	route_free(&r);
}

static void an_srq_of_another_domain_is_out_of_reach(void **state)
{
	struct route r = route_make(*state, true, NULL);
	struct ibv_xrcd *xrcd = xrcd_make(r.rig);
	struct inbox foreign = inbox_make(r.rig, xrcd, NULL);

	assert_int_equal(run_to(&r.sender, foreign.number, route_work(&r, IBV_WR_RDMA_WRITE, 8)),
			 IBV_WC_REM_INV_REQ_ERR);
	assert_ptr_equal(wait_async_event(r.rig->context, IBV_EVENT_QP_REQ_ERR).element.qp,
			 r.receiver.qp);
	bytes_check(r.remote.data, LENGTH, 0);
	inbox_free(&foreign);
	must(ibv_close_xrcd(xrcd));
	route_free(&r);
}

static void one_file_is_one_domain_in_every_context(void **state)
{
	struct rig *rig = *state, *second = rig_open();
	const size_t descriptors = count_own("fd");
	int fd = memfd_create("domain", 0), same = dup(fd);
	struct route r = route_make(rig, true, NULL);
	struct ibv_xrcd *first, *again;
	struct inbox theirs;
	struct buffer buffer = buffer_make(second->pd, LENGTH, ACCESS_ALL);

	assert_refused(open_by_file(rig, fd, 0), EAGAIN);
	first = must_make(open_by_file(rig, fd, O_CREAT | O_EXCL));
	assert_refused(open_by_file(second, same, O_CREAT | O_EXCL), EINVAL);
	again = must_make(open_by_file(second, same, 0));
	must(close(fd));
	assert_refused(open_by_file(rig, fd, O_CREAT), EBADF);

	end_free(&r.receiver);
	r.receiver = xrc_receiver_make(rig, first, NULL);
	route_connect(&r);
	theirs = inbox_make(second, again, NULL);
	inbox_post(&theirs, 1, buffer_sge(&buffer, 0, LENGTH));
	assert_int_equal(run_to(&r.sender, theirs.number, route_work(&r, IBV_WR_SEND, LENGTH)),
			 IBV_WC_SUCCESS);
	expect_completion(theirs.cq, 1, IBV_WC_SUCCESS);
	pattern_check(buffer.data, LENGTH, LOCAL_SEED);

	assert_int_equal(ibv_close_xrcd(first), EBUSY);
	assert_int_equal(ibv_close_xrcd(again), EBUSY);
	route_free(&r);
	inbox_free(&theirs);
	must(ibv_close_xrcd(first));
	must(ibv_close_xrcd(again));
	assert_refused(open_by_file(rig, same, 0), EAGAIN);
	must(close(same));
	assert_int_equal(count_own("fd"), descriptors);
	buffer_free(&buffer);
	rig_close(second);
}

static void a_receive_qp_lasts_until_its_last_handle_goes(void **state)
{
	struct route r = route_make(*state, true, NULL);
	struct ibv_xrcd *other = xrcd_make(r.rig);
	const uint32_t number = r.receiver.qp->qp_num;
	struct ibv_qp *opened = must_make(open_qp(r.rig, r.xrcd, number));

	assert_true(opened->qp_num == number && opened->qp_context == r.rig);
	assert_refused(open_qp(r.rig, other, number), EINVAL);
	assert_refused(open_qp(r.rig, r.xrcd, r.sender.qp->qp_num), EINVAL);
	must(ibv_destroy_qp(r.receiver.qp));
	r.receiver.qp = opened;
	route_check(&r, &r.sender, &r.inbox);
	route_connect(&r);
	route_check(&r, &r.sender, &r.inbox);

	end_free(&r.receiver);
	assert_refused(open_qp(r.rig, r.xrcd, number), EINVAL);
	must(ibv_close_xrcd(other));
	route_free(&r);
}

static void every_handle_hears_of_an_error(void **state)
{
	struct route r = route_make(*state, true, NULL);
	struct ibv_qp *opened = must_make(open_qp(r.rig, r.xrcd, r.receiver.qp->qp_num)), *told[2];
	struct work work = route_work(&r, IBV_WR_RDMA_WRITE, 8);

	work.rkey ^= 1;
	assert_int_equal(run_to(&r.sender, r.inbox.number, work), IBV_WC_REM_ACCESS_ERR);
	for (size_t i = 0; i < ARRAY_SIZE(told); i++)
		told[i] = wait_async_event(r.rig->context, IBV_EVENT_QP_ACCESS_ERR).element.qp;
	assert_true(told[0] == r.receiver.qp && told[1] == opened);
	must(ibv_destroy_qp(opened));
	route_free(&r);
}

static void completions_belong_to_the_srq_and_not_to_the_qp(void **state)
{
	struct route r = route_make(*state, true, NULL);
	struct inbox brief =
		inbox_make(r.rig, r.xrcd, &(struct qp_options){ .recv_cq = r.inbox.cq });

	inbox_post(&brief, 1, buffer_sge(&r.remote, 0, LENGTH));
	inbox_post(&r.inbox, 2, buffer_sge(&r.remote, 0, LENGTH));
	assert_int_equal(run_to(&r.sender, brief.number, route_work(&r, IBV_WR_SEND, 1)),
			 IBV_WC_SUCCESS);
	assert_int_equal(route_run(&r, IBV_WR_SEND, 2), IBV_WC_SUCCESS);
	end_free(&r.receiver);
	inbox_free(&brief);
	assert_int_equal(ibv_destroy_cq(r.inbox.cq), EBUSY);
	assert_int_equal(expect_completion(r.inbox.cq, 2, IBV_WC_SUCCESS).byte_len, 2);
	expect_no_completion(r.inbox.cq);
	route_free(&r);
}

/* The model gives numbers out in rotation. This goes round until @number is the next. */
static void rotate_to(struct rig *rig, struct ibv_xrcd *xrcd, uint32_t number)
{
	uint32_t latest = 0, before = UINT32_MAX;

	for (size_t i = 0; i < 64 * KIB && latest != before; i++) {
		struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_RECV,
						    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
						    .xrcd = xrcd };
		struct ibv_qp *qp = must_make(ibv_create_qp_ex(rig->context, &attr));

		if (qp->qp_num == number && latest)
			before = latest;
		latest = qp->qp_num;
		must(ibv_destroy_qp(qp));
	}
}

static void a_receive_qps_number_can_go_to_a_sender_on_the_same_cq(void **state)
{
	struct route r = route_make(*state, true, NULL);
	const uint32_t number = route_check(&r, &r.sender, &r.inbox).qp_num;
	struct work work = route_work(&r, IBV_WR_RDMA_WRITE, 8);
	struct pair pair;

	/* The first takes the memory that is freed, so that the second cannot. */
	end_free(&r.receiver);
	pair.b = end_make(r.rig, NULL);
	rotate_to(r.rig, r.xrcd, number);
	pair.a = end_make(r.rig, &(struct qp_options){ .send_cq = r.inbox.cq });
	assert_int_equal(pair.a.qp->qp_num, number);
	pair_connect(&pair);
	work.id = 7;
	post_work(&pair.a, work);
	assert_int_equal(expect_completion(r.inbox.cq, 7, IBV_WC_SUCCESS).qp_num, number);
	pair_free(&pair);
	route_free(&r);
}

static void an_srq_that_has_gone_is_refused(void **state)
{
	struct route r = route_make(*state, true, NULL);
	struct inbox brief = inbox_make(r.rig, r.xrcd, NULL);

	route_check(&r, &r.sender, &brief);
	inbox_free(&brief);
	assert_int_equal(run_to(&r.sender, brief.number, route_work(&r, IBV_WR_SEND, 8)),
			 IBV_WC_REM_INV_REQ_ERR);
	route_free(&r);
}

static void an_srq_has_a_limit(void **state)
{
	struct route r = route_make(*state, true, NULL);
	struct ibv_srq_attr attr = { .srq_limit = 2 };

	must(ibv_modify_srq(r.inbox.srq, &attr, IBV_SRQ_LIMIT));
	attr.srq_limit = 0;
	must(ibv_query_srq(r.inbox.srq, &attr));
	assert_int_equal(attr.srq_limit, 2);
	route_check(&r, &r.sender, &r.inbox);
	assert_ptr_equal(wait_async_event(r.rig->context, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq,
			 r.inbox.srq);
	route_free(&r);
}

static void each_half_refuses_the_work_of_the_other(void **state)
{
	struct route r = route_make(*state, true, NULL);
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad_send;
	struct ibv_recv_wr receive = { 0 }, *bad_receive;
	struct ibv_qp_init_attr_ex attr;
	struct end end = end_prepare(r.rig, &(struct qp_options){ .srq = r.inbox.srq }, &attr);

	assert_int_not_equal(ibv_post_send(r.receiver.qp, &send, &bad_send), 0);
	assert_int_not_equal(ibv_post_recv(r.receiver.qp, &receive, &bad_receive), 0);
	assert_int_not_equal(ibv_post_recv(r.sender.qp, &receive, &bad_receive), 0);
	assert_refused(ibv_create_qp_ex(r.rig->context, &attr), EINVAL);
	attr.srq = NULL;
	attr.qp_type = IBV_QPT_XRC_RECV;
	assert_refused(ibv_create_qp_ex(r.rig->context, &attr), EINVAL);
	end_free(&end);
	route_free(&r);
}

static struct mlx5dv_devx_obj *devx_make(struct rig *rig, uint32_t opcode, void *in, size_t inlen,
					 uint32_t *number)
{
	struct prm_alloc_pd_out out = { 0 };
	struct mlx5dv_devx_obj *object;

	prm_set(mbox_in, (struct prm_mbox_in *)in, opcode, opcode);
	object = mlx5dv_devx_obj_create(rig->context, in, inlen, &out, sizeof(out));
	*number = prm_get(alloc_pd_out, &out, pd);
	return object;
}

/* By DEVX, so that it is the card that refuses. No message comes, so the ring need not exist. */
static void in_the_card_an_srq_holds_its_domains(void **state)
{
	struct rig *rig = *state;
	struct ibv_cq *cq = must_make(ibv_create_cq(rig->context, 1, NULL, NULL, 0));
	struct {
		struct prm_create_xrc_srq_in head;
		be64 page;
	} in = { 0 };
	struct prm_xrc_srqc *context =
		prm_child(create_xrc_srq_in, &in.head, xrc_srq_context_entry);
	struct prm_mbox_in plain = { 0 };
	struct mlx5dv_devx_obj *pd, *xrcd, *srq;
	struct mlx5dv_cq direct;
	uint32_t number;

	must(mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { cq, &direct } }, MLX5DV_OBJ_CQ));
	prm_set(xrc_srqc, context, cqn, direct.cqn);
	prm_set(xrc_srqc, context, log_rq_stride, 1);
	pd = must_make(devx_make(rig, PRM_CMD_OP_ALLOC_PD, &plain, sizeof(plain), &number));
	prm_set(xrc_srqc, context, pd, number);
	assert_null(devx_make(rig, PRM_CMD_OP_CREATE_XRC_SRQ, &in, sizeof(in), &number));
	xrcd = must_make(devx_make(rig, PRM_CMD_OP_ALLOC_XRCD, &plain, sizeof(plain), &number));
	prm_set(xrc_srqc, context, xrcd, number);
	srq = must_make(devx_make(rig, PRM_CMD_OP_CREATE_XRC_SRQ, &in, sizeof(in), &number));

	assert_int_equal(mlx5dv_devx_obj_destroy(pd), EREMOTEIO);
	assert_int_equal(mlx5dv_devx_obj_destroy(xrcd), EREMOTEIO);
	must(mlx5dv_devx_obj_destroy(srq));
	must(mlx5dv_devx_obj_destroy(pd));
	must(mlx5dv_devx_obj_destroy(xrcd));
	must(ibv_destroy_cq(cq));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ibv_post_send_reaches_each_srq_of_the_domain),
		cmocka_unit_test(an_srq_of_another_domain_is_out_of_reach),
		cmocka_unit_test(one_file_is_one_domain_in_every_context),
		cmocka_unit_test(a_receive_qp_lasts_until_its_last_handle_goes),
		cmocka_unit_test(every_handle_hears_of_an_error),
		cmocka_unit_test(completions_belong_to_the_srq_and_not_to_the_qp),
		cmocka_unit_test(a_receive_qps_number_can_go_to_a_sender_on_the_same_cq),
		cmocka_unit_test(an_srq_that_has_gone_is_refused),
		cmocka_unit_test(an_srq_has_a_limit),
		cmocka_unit_test(each_half_refuses_the_work_of_the_other),
		cmocka_unit_test(in_the_card_an_srq_holds_its_domains),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
