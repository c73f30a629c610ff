/* SPDX-License-Identifier: MIT */
/* What several clients of one card see of each other, and of their owner, through verbs. */
#include <stdlib.h>

#include "bareverbs.h"
#include "hca/health.h"
#include "tests/share/stage.h"
#include "verbs/dm.h"

#define SIZE (4 * PAGE)

/* Its ends, and their buffers, are in different clients. */
static struct scene scene_across(struct rig *a, struct rig *b, const struct qp_options *options,
				 unsigned int access)
{
	struct scene s = { .a = end_make(a, options), .b = end_make(b, NULL) };

	s.local = buffer_make(a->pd, SIZE, ACCESS_ALL | access);
	s.remote = buffer_make(b->pd, SIZE, ACCESS_ALL | access);
	pattern_fill(s.local.data, SIZE, LOCAL_SEED);
	pair_connect(&s.pair);
	return s;
}

static void clients_are_one_device_and_reach_each_other(void **state)
{
	const uint32_t mappings = mappings_left();
	struct rig *a = client_open(), *b = client_open();
	struct scene s = scene_across(a, b, NULL, 0);

	assert_int_equal(a->port.lid, b->port.lid);
	assert_int_equal(a->device.node_guid, b->device.node_guid);
	assert_int_not_equal(to_context(a->context)->adapter->uar.index,
			     to_context(b->context)->adapter->uar.index);
	scene_check_alive(&s);
	scene_free(&s);
	rig_close(a);
	rig_close(b);

	/* A close returns only when the owner has finished. */
	assert_int_equal(stage.departures, 2);
	assert_int_equal(mappings_left(), mappings);
}

static void an_event_reaches_only_the_client_that_it_concerns(void **state)
{
	struct rig *a = client_open(), *b = client_open(), *c = client_open();
	struct scene s = scene_across(a, b, NULL, 0);
	struct work work = scene_work(&s, IBV_WR_RDMA_WRITE, 0, 8);

	work.rkey++;
	assert_int_equal(run_work(&s.a, work), IBV_WC_REM_ACCESS_ERR);
	assert_ptr_equal(wait_async_event(b->context, IBV_EVENT_QP_ACCESS_ERR).element.qp, s.b.qp);
	assert_false(readable_within(hca_events_fd(rig_hca(c)), 0));
	scene_free(&s);
	rig_close(a);
	rig_close(b);
	rig_close(c);
}

static void each_client_serves_its_own_page_faults(void **state)
{
	struct rig *rigs[] = { client_open(), client_open() };
	struct scene s = scene_across(rigs[0], rigs[1], NULL, IBV_ACCESS_ON_DEMAND);

	must(run_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, SIZE)));
	pattern_check(s.remote.data, SIZE, LOCAL_SEED);
	for (size_t i = 0; i < ARRAY_SIZE(rigs); i++) {
		struct bareverbs_odp_counters counters;

		odp_read_counters(to_context(rigs[i]->context)->adapter->odp, &counters);
		assert_true(counters.faults);
		assert_int_equal(counters.failed_faults, 0);
	}
	scene_free(&s);
	rig_close(rigs[0]);
	rig_close(rigs[1]);
}

static void move_in_card(struct hca *hca, enum prm_command opcode, const struct ibv_qp *qp)
{
	struct prm_qp_2err_in in = { 0 };

	prm_set(qp_2err_in, &in, qpn, qp->qp_num);
	must(hca_exec(hca, opcode, &in, sizeof(in), NULL, 0));
}

/* Its event thread needs the adapter's lock, and so is as good as stopped. */
static void events_wait_for_a_client_that_is_not_reading(void **state)
{
	enum { QPS = 1000 };
	struct rig *slow = client_open(), *other = client_open();
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_cq *cq = must_make(ibv_create_cq(slow->context, 1, NULL, NULL, 0));
	struct qp_options options = { .srq = must_make(ibv_create_srq(slow->pd, &attr)),
				      .send_cq = cq,
				      .recv_cq = cq,
				      .depth = 1,
				      .sges = 1 };
	pthread_mutex_t *lock = &to_context(slow->context)->adapter->lock;
	struct end *ends = must_make(calloc(QPS, sizeof(*ends)));
	struct scene s = scene_make(other, NULL, SIZE);
	struct work work = scene_work(&s, IBV_WR_RDMA_WRITE, 0, 8);

	for (size_t i = 0; i < QPS; i++) {
		ends[i] = end_make(slow, &options);
		end_move(&ends[i], IBV_QPS_INIT);
	}
	pthread_mutex_lock(lock);
	for (size_t i = 0; i < QPS; i++)
		move_in_card(rig_hca(slow), PRM_CMD_OP_2ERR_QP, ends[i].qp);
	work.rkey++;
	assert_int_equal(run_work(&s.a, work), IBV_WC_REM_ACCESS_ERR);
	wait_async_event(other->context, IBV_EVENT_QP_ACCESS_ERR);
	pthread_mutex_unlock(lock);

	for (size_t i = 0; i < QPS; i++)
		assert_ptr_equal(
			wait_async_event(slow->context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp,
			ends[i].qp);
	free(ends);
	scene_free(&s);
	rig_close(other);
	must(ibv_close_device(slow->context));
	free(slow);
}

static void completion_events_outnumber_the_cards_queues_and_vectors(void **state)
{
	enum { CLIENTS = 70 };
	static struct {
		struct rig *rig;
		struct ibv_comp_channel *channel;
		struct ibv_cq *cq;
		struct scene s;
	} all[CLIENTS];

	assert_true(CLIENTS > hca_cap(stage.context->hca, max_num_eqs));
	for (typeof(*all) *it = all; it < all + CLIENTS; it++) {
		it->rig = client_open();
		it->channel = must_make(ibv_create_comp_channel(it->rig->context));
		it->cq = must_make(ibv_create_cq(it->rig->context, 4, NULL, it->channel, 0));
		it->s = scene_make(it->rig, &(struct qp_options){ .send_cq = it->cq, .depth = 1 },
				   PAGE);
	}
	for (int round = 0; round < 2; round++) {
		for (typeof(*all) *it = all; it < all + CLIENTS; it++) {
			must(ibv_req_notify_cq(it->cq, 0));
			post_work(&it->s.a, scene_work(&it->s, IBV_WR_RDMA_WRITE, 0, PAGE));
		}
		for (typeof(*all) *it = all; it < all + CLIENTS; it++) {
			assert_ptr_equal(wait_cq_event(it->channel), it->cq);
			expect_completion(it->cq, 0, IBV_WC_SUCCESS);
			pattern_check(it->s.remote.data, PAGE, LOCAL_SEED);
		}
	}
	for (typeof(*all) *it = all; it < all + CLIENTS; it++) {
		scene_free(&it->s);
		must(ibv_destroy_cq(it->cq));
		must(ibv_destroy_comp_channel(it->channel));
		rig_close(it->rig);
	}
}

static void no_two_clients_have_device_memory_in_one_page(void **state)
{
	struct rig *rigs[] = { client_open(), client_open() };
	struct ibv_dm *dms[2];
	uint64_t word;

	for (word = 0; word < 2; word++) {
		dms[word] = must_make(ibv_alloc_dm(rigs[word]->context,
						   &(struct ibv_alloc_dm_attr){ .length = 64 }));
		must(ibv_memcpy_to_dm(dms[word], 0, &word, sizeof(word)));
	}
	assert_int_not_equal(to_dm(dms[0])->address / PAGE, to_dm(dms[1])->address / PAGE);
	for (size_t i = 0; i < 2; i++) {
		must(ibv_memcpy_from_dm(&word, dms[i], 0, sizeof(word)));
		assert_int_equal(word, i);
		must(ibv_free_dm(dms[i]));
		rig_close(rigs[i]);
	}
}

static void large_regions_give_their_addresses_back(void **state)
{
	struct rig *a = client_open(), *b = client_open();
	uint64_t small, large, again;

	must(bus_iova_alloc(rig_hca(a)->bus, 600 * MIB, 2 * MIB, MIB, &small));
	assert_int_equal(small % (2 * MIB), MIB);
	must(bus_iova_alloc(rig_hca(a)->bus, 64 * GIB, GIB, 0, &large));
	bus_iova_free(rig_hca(a)->bus, large, 64 * GIB);
	must(bus_iova_alloc(rig_hca(b)->bus, 64 * GIB, GIB, 0, &again));
	assert_int_equal(again, large);
	rig_close(a);
	rig_close(b);
}

static void *make_domains(void *rig)
{
	for (int i = 0; i < 20; i++)
		if (ibv_dealloc_pd(ibv_alloc_pd(((struct rig *)rig)->context)))
			return rig;
	return NULL;
}

static void more_threads_than_lanes_run_commands_at_once(void **state)
{
	struct rig *rig = client_open();
	pthread_t threads[20];
	void *failed;

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		must(pthread_create(&threads[i], NULL, make_domains, rig));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
		must(pthread_join(threads[i], &failed));
		assert_null(failed);
	}
	rig_close(rig);
}

static void expect_death(struct rig *rig, struct scene *s, const char *words)
{
	wait_async_event(rig->context, IBV_EVENT_DEVICE_FATAL);
	expect_completion(s->b.recv_cq, 7, IBV_WC_WR_FLUSH_ERR);
	assert_refused(ibv_alloc_pd(rig->context), EIO);
	if (!strstr(bareverbs_last_error(), words))
		fail_msg("the reason is: %s", bareverbs_last_error());
	scene_free(s);
	rig_close(rig);
}

static struct scene scene_waiting(struct rig *rig)
{
	struct scene s = scene_make(rig, NULL, SIZE);

	post_receive(&s.b, 7, buffer_sge(&s.remote, 0, SIZE));
	return s;
}

static void every_client_hears_that_the_card_has_failed(void **state)
{
	struct rig *a = client_open(), *b = client_open();
	struct scene s = scene_waiting(a), t = scene_waiting(b);
	struct context *late;
	struct device *device;

	assert_refused(ibv_alloc_dm(a->context, &(struct ibv_alloc_dm_attr){ .length = 64 }), EIO);
	assert_true(hca_dead(rig_hca(a)));
	must(device_find(PCI_MODEL_ADDRESS, 0, &device));
	assert_int_equal(context_open(device, &late), -EIO);
	assert_non_null(strstr(log_reason(), "is reset once its 2 clients have closed it"));
	expect_death(a, &s, "firmware has crashed");
	expect_death(b, &t, "firmware has crashed");
}

static void every_client_hears_that_the_owner_has_ended(void **state)
{
	struct rig *a = client_open(), *b = client_open();
	struct scene s = scene_waiting(a), t = scene_waiting(b);

	stage_stop();
	expect_death(a, &s, "`bareverbs share`, has ended");
	expect_death(b, &t, "`bareverbs share`, has ended");
}

static void *make_domains_until_refused(void *rig)
{
	for (struct ibv_pd *pd; (pd = ibv_alloc_pd(((struct rig *)rig)->context));)
		ibv_dealloc_pd(pd);
	return NULL;
}

static void the_owner_ends_in_order_while_clients_are_in_commands(void **state)
{
	struct rig *rig = client_open();
	struct scene s;
	pthread_t threads[8];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		must(pthread_create(&threads[i], NULL, make_domains_until_refused, rig));
	s = scene_waiting(rig);
	stage_stop();
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		must(pthread_join(threads[i], NULL));
	expect_death(rig, &s, "`bareverbs share`, has ended");
}

static void a_client_that_gives_the_card_up_leaves_it_to_the_others(void **state)
{
	struct rig *a = client_open(), *b = client_open();
	struct scene s = scene_waiting(a), t = scene_make(b, NULL, SIZE);

	health_fail(rig_hca(a), "the test says so");
	assert_int_not_equal(hca_destroy(stage.context->hca, PRM_CMD_OP_DESTROY_QP, s.b.qp->qp_num),
			     0);
	expect_death(a, &s, "the test says so");
	scene_check_alive(&t);
	scene_free(&t);
	rig_close(b);
}

static void every_client_hears_of_the_port(void **state)
{
	struct rig *rigs[] = { client_open(), client_open() };
	struct prm_paos_reg paos = { 0 };

	prm_set(paos_reg, &paos, local_port, PORT);
	prm_set(paos_reg, &paos, admin_status, PRM_PORT_DOWN);
	prm_set(paos_reg, &paos, ase, 1);
	must(hca_access_register(stage.context->hca, PRM_REG_PAOS, true, &paos, sizeof(paos)));
	for (size_t i = 0; i < ARRAY_SIZE(rigs); i++) {
		wait_async_event(rigs[i]->context, IBV_EVENT_PORT_ERR);
		rig_close(rigs[i]);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		stage_test(clients_are_one_device_and_reach_each_other, NULL),
		stage_test(an_event_reaches_only_the_client_that_it_concerns, NULL),
		stage_test(each_client_serves_its_own_page_faults, NULL),
		stage_test(events_wait_for_a_client_that_is_not_reading, NULL),
		stage_test(completion_events_outnumber_the_cards_queues_and_vectors, NULL),
		stage_test(no_two_clients_have_device_memory_in_one_page, NULL),
		stage_test(large_regions_give_their_addresses_back, NULL),
		stage_test(more_threads_than_lanes_run_commands_at_once, "cmd-latency-us=500"),
		stage_test(every_client_hears_of_the_port, NULL),
		stage_test(every_client_hears_that_the_card_has_failed, "crash=ALLOC_MEMIC"),
		stage_test(every_client_hears_that_the_owner_has_ended, NULL),
		stage_test(the_owner_ends_in_order_while_clients_are_in_commands,
			   "cmd-latency-us=500"),
		stage_test(a_client_that_gives_the_card_up_leaves_it_to_the_others, NULL),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
