/* SPDX-License-Identifier: MIT */
/* XRC domains and receive QPs that have several holders: clients of one card, or their threads. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "hca/health.h"
#include "tests/share/stage.h"
#include "tests/transports/route.h"
#include "verbs/qp.h"
#include "verbs/xrc.h"

/* For a thread to get as far as it can. If it does not, the test only proves less. */
#define HEAD_START_US 50000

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

/* A route in one client, whose receive QP another client has made. Nothing is connected yet. */
struct joint {
	struct route r;
	struct ibv_xrcd *makers;
	struct end made;
};

static struct joint joint_make(void)
{
	struct rig *maker = client_open(), *rig = client_open();
	const int fd = memfd_create("domain", 0);
	struct joint j = { .makers = must_make(open_domain(maker, fd, O_CREAT)) };

	j.made = xrc_receiver_make(maker, j.makers, NULL);
	j.r = (struct route){ .rig = rig, .xrcd = must_make(open_domain(rig, fd, 0)) };
	j.r.sender = xrc_sender_make(rig, NULL);
	j.r.inbox = inbox_make(rig, j.r.xrcd, NULL);
	j.r.local = buffer_make(rig->pd, LENGTH, ACCESS_ALL);
	j.r.remote = buffer_make(rig->pd, LENGTH, ACCESS_ALL);
	pattern_fill(j.r.remote.data, LENGTH, LOCAL_SEED);
	j.r.receiver = xrc_receiver_make(rig, j.r.xrcd, NULL);
	must(ibv_destroy_qp(j.r.receiver.qp));
	j.r.receiver.qp = must_make(open_qp(rig, j.r.xrcd, j.made.qp->qp_num));
	j.made.peer = j.r.receiver.peer = end_address(&j.r.sender);
	close(fd);
	return j;
}

static void joint_free(struct joint *j)
{
	struct rig *maker = j->made.rig;

	end_free(&j->made);
	must(ibv_close_xrcd(j->makers));
	rig_close(maker);
	route_free(&j->r);
	rig_close(j->r.rig);
}

static void set_rights(struct end *end, enum ibv_qp_state state, unsigned int rights)
{
	struct ibv_qp_attr attr;
	const int mask = end_transition(end, state, &attr);

	attr.qp_access_flags = rights;
	must(ibv_modify_qp(end->qp, &attr, mask | IBV_QP_ACCESS_FLAGS));
}

static struct ibv_qp_attr attributes_of(const struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	must(ibv_query_qp(end->qp, &attr, IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC, &init));
	return attr;
}

static void a_right_that_one_client_revokes_stays_revoked(void **state)
{
	struct joint j = joint_make();

	set_rights(&j.made, IBV_QPS_INIT, IBV_ACCESS_REMOTE_WRITE);
	assert_int_equal(attributes_of(&j.r.receiver).qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
	set_rights(&j.made, IBV_QPS_INIT, 0);
	end_move(&j.r.receiver, IBV_QPS_RTR);
	end_connect(&j.r.sender, end_address(&j.made));
	assert_int_not_equal(route_run(&j.r, IBV_WR_RDMA_WRITE, LENGTH), IBV_WC_SUCCESS);
	pattern_check(j.r.remote.data, LENGTH, LOCAL_SEED);
	assert_int_equal(attributes_of(&j.r.receiver).qp_access_flags, 0);
	joint_free(&j);
}

static void rights_that_one_client_gives_in_init_hold_when_another_goes_on(void **state)
{
	struct joint j = joint_make();

	set_rights(&j.made, IBV_QPS_INIT, ACCESS_REMOTE);
	end_move(&j.r.receiver, IBV_QPS_RTR);
	end_connect(&j.r.sender, end_address(&j.made));
	assert_int_equal(route_run(&j.r, IBV_WR_RDMA_READ, LENGTH), IBV_WC_SUCCESS);
	pattern_check(j.r.local.data, LENGTH, LOCAL_SEED);
	assert_int_equal(route_run(&j.r, IBV_WR_ATOMIC_FETCH_AND_ADD, 8), IBV_WC_SUCCESS);
	assert_int_equal(attributes_of(&j.r.receiver).qp_access_flags, ACCESS_REMOTE);
	joint_free(&j);
}

static void a_client_can_allow_reads_only_if_another_gave_resources_for_them(void **state)
{
	static const uint8_t depths[] = { 4, 0, 1 };
	struct joint j = joint_make();

	for (size_t i = 0; i < ARRAY_SIZE(depths); i++) {
		struct ibv_qp_attr attr;
		const int mask = end_transition(&j.made, IBV_QPS_RTR, &attr);

		end_move(&j.made, IBV_QPS_RESET);
		set_rights(&j.made, IBV_QPS_INIT, depths[i] ? 0 : IBV_ACCESS_REMOTE_READ);
		attr.max_dest_rd_atomic = depths[i];
		must(ibv_modify_qp(j.made.qp, &attr, mask));
		assert_int_equal(attributes_of(&j.made).qp_access_flags, 0);
		set_rights(&j.r.receiver, IBV_QPS_RTS, IBV_ACCESS_REMOTE_READ);

		end_connect(&j.r.sender, end_address(&j.made));
		memset(j.r.local.data, 0, LENGTH);
		assert_int_equal(route_run(&j.r, IBV_WR_RDMA_READ, LENGTH),
				 depths[i] ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR);
		if (depths[i])
			pattern_check(j.r.local.data, LENGTH, LOCAL_SEED);
		assert_in_range(attributes_of(&j.r.receiver).max_dest_rd_atomic, depths[i],
				2 * depths[i]);
	}
	joint_free(&j);
}

static void *give_up(void *rig)
{
	health_fail(rig_hca(rig), "the test says so");
	return NULL;
}

/* The second has little to destroy, and is done while the first's SRQs still hold the domain. */
static void a_domain_goes_when_its_clients_die_together(void **state)
{
	struct rig *slow = client_open(), *quick = client_open();
	const int fd = memfd_create("domain", 0);
	struct ibv_xrcd *slows = must_make(open_domain(slow, fd, O_CREAT)),
			*quicks = must_make(open_domain(quick, fd, 0));
	struct inbox inboxes[32];
	pthread_t thread;

	for (size_t i = 0; i < ARRAY_SIZE(inboxes); i++)
		inboxes[i] = inbox_make(slow, slows, NULL);
	must(pthread_create(&thread, NULL, give_up, slow));
	for (struct wait wait = { 0 }; !stage.departures;)
		keep_waiting(&wait, "the first client to leave");
	give_up(quick);
	must(pthread_join(thread, NULL));
	assert_int_not_equal(
		hca_destroy(stage.context->hca, PRM_CMD_OP_DEALLOC_XRCD, to_xrcd(slows)->number),
		0);

	for (size_t i = 0; i < ARRAY_SIZE(inboxes); i++)
		inbox_free(&inboxes[i]);
	must(ibv_close_xrcd(slows));
	must(ibv_close_xrcd(quicks));
	rig_close(slow);
	rig_close(quick);
	close(fd);
}

static void *query_qp(void *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	return (void *)(intptr_t)ibv_query_qp(qp, &attr, IBV_QP_STATE, &init);
}

static void *reset_qp(void *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };

	return (void *)(intptr_t)ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

/* The queue's lock holds the query up between reading the card's state and noting it. */
static void a_query_of_one_handle_does_not_undo_a_change_by_another(void **state)
{
	struct route r = route_make(client_open(), true, NULL);
	struct ibv_qp *opened = must_make(open_qp(r.rig, r.xrcd, r.receiver.qp->qp_num));
	pthread_t threads[2];
	void *failed;

	must(hca_destroy(rig_hca(r.rig), PRM_CMD_OP_2ERR_QP, opened->qp_num));
	queue_lock(&to_qp(opened)->rq.lock);
	must(pthread_create(&threads[0], NULL, query_qp, opened));
	usleep(HEAD_START_US);
	must(pthread_create(&threads[1], NULL, reset_qp, r.receiver.qp));
	usleep(HEAD_START_US);
	queue_unlock(&to_qp(opened)->rq.lock);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
		must(pthread_join(threads[i], &failed));
		assert_null(failed);
	}
	assert_int_equal(opened->state, IBV_QPS_RESET);
	assert_int_equal(r.receiver.qp->state, IBV_QPS_RESET);
	route_connect(&r);
	route_check(&r, &r.sender, &r.inbox);
	must(ibv_destroy_qp(opened));
	route_free(&r);
	rig_close(r.rig);
}

static void *destroy_qp(void *qp)
{
	return (void *)(intptr_t)ibv_destroy_qp(qp);
}

static struct ibv_async_event take_event_of(struct ibv_qp *qp)
{
	for (struct ibv_async_event event;; ibv_ack_async_event(&event)) {
		assert_true(readable_within(qp->context->async_fd, support_patience_s * 1000));
		must(ibv_get_async_event(qp->context, &event));
		if (event.element.qp == qp)
			return event;
	}
}

/* The destroy waits for the first event, and learns of the second only after it has let go. */
static void a_handle_that_was_busy_can_be_destroyed_later(void **state)
{
	struct route r = route_make(client_open(), true, NULL);
	struct ibv_qp *opened = must_make(open_qp(r.rig, r.xrcd, r.receiver.qp->qp_num));
	struct ibv_async_event events[2];
	pthread_t thread;
	void *result;

	for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
		end_move(&r.receiver, IBV_QPS_RESET);
		end_move(&r.receiver, IBV_QPS_INIT);
		end_move(&r.receiver, IBV_QPS_RTR);
		end_connect(&r.sender, end_address(&r.receiver));
		route_check(&r, &r.sender, &r.inbox);
		events[i] = take_event_of(opened);
		if (!i) {
			must(pthread_create(&thread, NULL, destroy_qp, opened));
			usleep(HEAD_START_US);
		}
	}
	ibv_ack_async_event(&events[0]);
	must(pthread_join(thread, &result));
	assert_int_equal((intptr_t)result, EBUSY);
	ibv_ack_async_event(&events[1]);
	must(ibv_destroy_qp(opened));
	route_check(&r, &r.sender, &r.inbox);
	route_free(&r);
	rig_close(r.rig);
}

/* Gives NULL if every call succeeds. */
static void *open_and_close(void *joint)
{
	struct joint *j = joint;

	for (size_t i = 0; i < scaled(1000); i++) {
		struct ibv_qp *qp = open_qp(j->r.rig, j->r.xrcd, j->made.qp->qp_num);

		if (!qp || ibv_destroy_qp(qp))
			return j;
	}
	return NULL;
}

static void a_qp_can_be_opened_while_another_thread_closes_it(void **state)
{
	struct joint j = joint_make();
	void *failed[2];
	pthread_t thread;

	end_free(&j.r.receiver);
	must(pthread_create(&thread, NULL, open_and_close, &j));
	failed[0] = open_and_close(&j);
	must(pthread_join(thread, &failed[1]));
	joint_free(&j);
	assert_true(!failed[0] && !failed[1]);
}

static void a_qp_that_firmware_would_not_destroy_can_still_be_opened(void **state)
{
	struct rig *rig = client_open();
	struct ibv_xrcd *xrcd = xrcd_make(rig);
	struct end end = xrc_receiver_make(rig, xrcd, NULL);

	assert_int_not_equal(ibv_destroy_qp(end.qp), 0);
	must(ibv_destroy_qp(must_make(open_qp(rig, xrcd, end.qp->qp_num))));
	end_free(&end);
	must(ibv_close_xrcd(xrcd));
	rig_close(rig);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		stage_test(one_file_is_one_xrc_domain_until_its_last_client_closes_it, NULL),
		stage_test(an_xrc_qp_serves_every_client_that_has_opened_it, NULL),
		stage_test(a_right_that_one_client_revokes_stays_revoked, NULL),
		stage_test(rights_that_one_client_gives_in_init_hold_when_another_goes_on, NULL),
		stage_test(a_client_can_allow_reads_only_if_another_gave_resources_for_them, NULL),
		stage_test(a_domain_goes_when_its_clients_die_together, "cmd-latency-us=1000"),
		stage_test(a_query_of_one_handle_does_not_undo_a_change_by_another, NULL),
		stage_test(a_handle_that_was_busy_can_be_destroyed_later, NULL),
		stage_test(a_qp_can_be_opened_while_another_thread_closes_it, NULL),
		stage_test(a_qp_that_firmware_would_not_destroy_can_still_be_opened,
			   "cmd-fail=DESTROY_QP"),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
