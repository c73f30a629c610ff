/* SPDX-License-Identifier: MIT */
/* XRC domains and receive QPs that have several holders: clients of one card, or their threads. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/share/stage.h"
#include "tests/transports/route.h"

static struct ibv_xrcd *open_domain(struct rig *rig, int fd, int flags)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd,
					   flags };

	return ibv_open_xrcd(rig->context, &attr);
}

static struct ibv_qp *open_qp(struct rig *rig, struct ibv_xrcd *xrcd, uint32_t number)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = number,
		.xrcd = xrcd,
		.qp_type = IBV_QPT_XRC_RECV,
	};

	return ibv_open_qp(rig->context, &attr);
}

static void one_file_is_one_xrc_domain_until_its_last_client_closes_it(void **state)
{
	struct rig *a = client_open(), *b = client_open();
	const int fd = memfd_create("domain", 0);
	struct ibv_xrcd *first, *second;

	assert_refused(open_domain(b, fd, 0), EAGAIN);
	first = must_make(open_domain(a, fd, O_CREAT | O_EXCL));
	assert_refused(open_domain(b, fd, O_CREAT | O_EXCL), EINVAL);
	second = must_make(open_domain(b, fd, 0));
	must(ibv_close_xrcd(first));
	first = must_make(open_domain(a, fd, 0));
	must(ibv_close_xrcd(second));
	must(ibv_close_xrcd(first));
	assert_refused(open_domain(a, fd, 0), EAGAIN);
	close(fd);
	rig_close(a);
	rig_close(b);
}

static void an_xrc_qp_serves_every_client_that_has_opened_it(void **state)
{
	struct rig *maker = client_open();
	struct route r = { .rig = client_open() };
	const int fd = memfd_create("domain", 0);
	struct ibv_xrcd *makers = must_make(open_domain(maker, fd, O_CREAT)),
			*other = xrcd_make(r.rig);
	struct end made = xrc_receiver_make(maker, makers, NULL);
	const uint32_t number = made.qp->qp_num;

	r.xrcd = must_make(open_domain(r.rig, fd, 0));
	r.sender = xrc_sender_make(r.rig, NULL);
	r.inbox = inbox_make(r.rig, r.xrcd, NULL);
	r.local = buffer_make(r.rig->pd, LENGTH, ACCESS_ALL);
	r.remote = buffer_make(r.rig->pd, LENGTH, ACCESS_ALL);
	assert_refused(open_qp(r.rig, other, number), EINVAL);
	must(ibv_close_xrcd(other));
	r.receiver = made;
	r.receiver.rig = r.rig;
	r.receiver.qp = must_make(open_qp(r.rig, r.xrcd, number));

	/* Each takes it one state on, from where the other left it. */
	made.peer = r.receiver.peer = end_address(&r.sender);
	end_move(&made, IBV_QPS_INIT);
	end_move(&r.receiver, IBV_QPS_RTR);
	assert_int_equal(end_state(&made), IBV_QPS_RTR);
	end_connect(&r.sender, end_address(&made));
	route_check(&r, &r.sender, &r.inbox);
	wait_async_event(maker->context, IBV_EVENT_COMM_EST);
	wait_async_event(r.rig->context, IBV_EVENT_COMM_EST);

	end_free(&made);
	must(ibv_close_xrcd(makers));
	rig_close(maker);
	route_check(&r, &r.sender, &r.inbox);
	must(ibv_destroy_qp(r.receiver.qp));
	r.receiver.qp = NULL;
	assert_refused(open_qp(r.rig, r.xrcd, number), EINVAL);
	assert_int_not_equal(hca_destroy(stage.context->hca, PRM_CMD_OP_DESTROY_QP, number), 0);
	route_free(&r);
	rig_close(r.rig);
	close(fd);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		stage_test(one_file_is_one_xrc_domain_until_its_last_client_closes_it, NULL),
		stage_test(an_xrc_qp_serves_every_client_that_has_opened_it, NULL),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
