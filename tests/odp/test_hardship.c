/* SPDX-License-Identifier: MIT */
/* Paging on a host that is short of things or forbids them, and on a card that fails. */
#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/odp/stage.h"

static void assert_unavailable(struct stage *stage, int error, const char *words)
{
	struct ibv_device_attr_ex device;

	must(ibv_query_device_ex(stage->rig->context, NULL, &device));
	assert_int_equal(device.odp_caps.general_caps, 0);
	assert_int_equal(device.odp_caps.per_transport_caps.rc_odp_caps, 0);
	assert_refused(ibv_reg_mr(stage->rig->pd, stage->scratch.data, PAGE, ACCESS_ODP), error);
	assert_non_null(strstr(bareverbs_last_error(), words));
}

static void settings_are_read_as_typed_or_refused_by_name(void **state)
{
	static const char *const same[] = { "131072", "128k", "128 KiB", "0.125MB" };
	static const char *const bad[] = { "lots", "-1", "4096", "1e30", "32Mx", "nan" };
	struct stage *stage;

	for (size_t i = 0; i < ARRAY_SIZE(same); i++) {
		struct buffer odp;

		stage = stage_open("BAREVERBS_ODP_BUDGET", same[i]);
		odp = buffer_make(stage->rig->pd, MIB, ACCESS_ODP);
		must(advise(odp.mr, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH,
			    (uintptr_t)odp.data, MIB));
		assert_int_equal(counters_now(stage).resident_bytes, 128 * KIB);
		write_and_check(stage, odp.mr->rkey, odp.data, MIB, i);
		buffer_free(&odp);
		stage_close(stage);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		stage = stage_open("BAREVERBS_ODP_BUDGET", bad[i]);
		assert_unavailable(stage, EINVAL, "BAREVERBS_ODP_BUDGET");
		stage_close(stage);
	}
	stage = stage_open("BAREVERBS_ODP", "Off");
	assert_unavailable(stage, EOPNOTSUPP, "BAREVERBS_ODP");
	stage_close(stage);
}

static void an_iommu_with_pages_larger_than_the_hosts_rules_out_paging(void **state)
{
	struct stage *stage = stage_open("BAREVERBS_FAULT", "iommu-page-kib=128");

	assert_unavailable(stage, EOPNOTSUPP, "IOMMU");
	stage_close(stage);
}

static void running_out_of_mappings_evicts(void **state)
{
	const size_t chunks = 200;
	struct stage *stage = stage_open("BAREVERBS_FAULT", "dma-map-limit=64");
	struct buffer odp = buffer_make(stage->rig->pd, 2 * chunks * PAGE, ACCESS_ODP), pinned;

	for (size_t i = 0; i < chunks; i++)
		write_and_check(stage, odp.mr->rkey, odp.data + 2 * i * PAGE, PAGE, i);
	assert_in_range(since_mark(stage, evictions), chunks - 64, chunks);

	/* Paging has not taken the last mapping from the rest of the program. */
	pinned = buffer_make(stage->rig->pd, PAGE, ACCESS_ALL);
	buffer_free(&pinned);
	buffer_free(&odp);
	stage_close(stage);
}

static void running_out_of_locked_memory_evicts(void **state)
{
	struct stage *stage = stage_open("BAREVERBS_FAULT", "memlock-kib=24576");
	struct buffer from = buffer_make(stage->rig->pd, 48 * MIB, ACCESS_ODP);
	struct buffer to = buffer_make(stage->rig->pd, 48 * MIB, ACCESS_ODP);

	pattern_fill(from.data, from.length, 1);
	must(run_work(&stage->pair.a, work_between(IBV_WR_RDMA_WRITE, &from, &to, 0, to.length)));
	pattern_check(to.data, to.length, 1);
	assert_in_range(since_mark(stage, evictions), 1, UINT32_MAX);
	buffer_free(&from);
	buffer_free(&to);
	stage_close(stage);
}

static void a_fault_survives_the_loss_of_its_interrupt(void **state)
{
	struct stage *stage = stage_open("BAREVERBS_FAULT", "lost-interrupts=1");
	struct buffer odp = buffer_make(stage->rig->pd, PAGE, ACCESS_ODP);

	for (uint64_t round = 0; round < 2; round++) {
		write_and_check(stage, odp.mr->rkey, odp.data, PAGE, round);
		must(madvise(odp.data, PAGE, MADV_DONTNEED));
	}
	buffer_free(&odp);
	stage_close(stage);
}

/* Faults come faster than they are served, and the queue of their events holds 8,192. */
static void more_faults_may_wait_than_their_queue_holds(void **state)
{
	const size_t count = 12000, wave = 2000;
	struct stage *stage = stage_open("BAREVERBS_ODP_BUDGET", "256M");
	struct buffer odp = buffer_make(stage->rig->pd, 2 * count * PAGE, ACCESS_ODP);
	struct ibv_cq *cq = must_make(ibv_create_cq(stage->rig->context, count, NULL, NULL, 0));
	const struct qp_options options = { .send_cq = cq, .recv_cq = cq, .depth = 1, .sges = 1 };
	struct end *ends = must_make(calloc(count, sizeof(*ends)));

	for (size_t i = 0; i < count; i++) {
		ends[i] = end_make(stage->rig, &options);
		end_connect(&ends[i], end_address(&ends[i]));
		odp.data[2 * i * PAGE] = 1;
	}
	for (size_t i = 0; i < count; i++) {
		struct work work = work_between(IBV_WR_RDMA_WRITE, &odp, &stage->scratch, 0, 1);
		struct wait wait = { 0 };

		work.local.addr += 2 * i * PAGE;
		work.remote += i;
		post_work(&ends[i], work);

		/* However busy the machine, the driver gets a turn after each wave. */
		if (i % wave != wave - 1)
			continue;
		stage_mark(stage);
		while (since_mark(stage, faults) < min_u64(2, i + 1 - stage->mark.faults))
			keep_waiting(&wait, "a fault to be served");
	}
	for (size_t i = 0; i < count; i++)
		expect_completion(cq, 0, IBV_WC_SUCCESS);
	bytes_check(stage->scratch.data, count, 1);

	for (size_t i = 0; i < count; i++)
		end_free(&ends[i]);
	free(ends);
	must(ibv_destroy_cq(cq));
	buffer_free(&odp);
	stage_close(stage);
}

static size_t entries_in(const char *path)
{
	DIR *folder = must_make(opendir(path));
	size_t count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void a_start_that_fails_can_be_tried_again(void **state)
{
	static const char *const faults[] = {
		"cmd-fail=QUERY_SPECIAL_CONTEXTS", "cmd-fail=CREATE_MKEY:2",
		"cmd-fail=CREATE_MKEY:3",	   "cmd-fail=CREATE_QP:3",
		"cmd-fail=RTR2RTS_QP:3",
	};
	const size_t descriptors = entries_in("/proc/self/fd");
	uint8_t *data = pages_make(PAGE);

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		struct stage *stage = stage_open("BAREVERBS_FAULT", faults[i]);
		struct ibv_mr *mr;

		assert_null(ibv_reg_mr(stage->rig->pd, data, PAGE, ACCESS_ODP));
		mr = must_make(ibv_reg_mr(stage->rig->pd, data, PAGE, ACCESS_ODP));
		write_and_check(stage, mr->rkey, data, PAGE, i);
		must(ibv_dereg_mr(mr));
		stage_close(stage);
		assert_int_equal(entries_in("/proc/self/fd"), descriptors);
	}
	pages_free(data, PAGE);
}

static void a_failed_resume_is_sent_again(void **state)
{
	struct stage *stage = stage_open("BAREVERBS_FAULT", "cmd-undelivered=PAGE_FAULT_RESUME");
	struct buffer odp = buffer_make(stage->rig->pd, PAGE, ACCESS_ODP);

	write_and_check(stage, odp.mr->rkey, odp.data, PAGE, 1);
	buffer_free(&odp);
	stage_close(stage);
}

static void memory_can_be_unmapped_when_the_card_dies_in_mid_fault(void **state)
{
	static const char *const faults[] = { "crash=PAGE_FAULT_RESUME:2",
					      "remove=PAGE_FAULT_RESUME:2" };

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		struct stage *stage = stage_open("BAREVERBS_FAULT", faults[i]);
		struct buffer odp = buffer_make(stage->rig->pd, 2 * PAGE, ACCESS_ODP);

		write_and_check(stage, odp.mr->rkey, odp.data, PAGE, 1);
		post_work(&stage->pair.a,
			  work_between(IBV_WR_RDMA_WRITE, &odp, &stage->scratch, PAGE, 8));
		while (counters_now(stage).faults < 2)
			usleep(100);
		must(syscall(SYS_madvise, odp.data, odp.length, MADV_DONTNEED));
		assert_int_equal(counters_now(stage).resident_runs, 0);

		wait_async_event(stage->rig->context, IBV_EVENT_DEVICE_FATAL);
		expect_completion(stage->pair.a.send_cq, 0, IBV_WC_WR_FLUSH_ERR);
		assert_refused(ibv_reg_mr(stage->rig->pd, odp.data, PAGE, ACCESS_ODP), EIO);
		buffer_free(&odp);
		stage_close(stage);
	}
}

/* As a container's policy does. There is no way back, so this test comes last. */
static void forbid_userfaultfd(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { ARRAY_SIZE(rules), rules };

	must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

static void without_userfaultfd_paging_is_by_hand_or_not_at_all(void **state)
{
	struct stage *stage;
	struct buffer odp;

	forbid_userfaultfd();
	stage = stage_open("BAREVERBS_ODP", "on");
	assert_unavailable(stage, EOPNOTSUPP, "BAREVERBS_ODP=manual");
	stage_close(stage);

	stage = stage_open("BAREVERBS_ODP", "manual");
	odp = buffer_make(stage->rig->pd, PAGE, ACCESS_ODP);
	write_and_check(stage, odp.mr->rkey, odp.data, PAGE, 1);
	must(syscall(SYS_madvise, odp.data, PAGE, MADV_DONTNEED));
	assert_int_equal(counters_now(stage).resident_runs, 1);
	must(bareverbs_odp_invalidate(stage->rig->context, odp.data, PAGE));
	assert_int_equal(counters_now(stage).resident_runs, 0);

	write_and_check(stage, odp.mr->rkey, odp.data, PAGE, 2);
	must(madvise(odp.data, PAGE, MADV_DONTNEED));
	assert_int_equal(counters_now(stage).resident_runs, 0);
	buffer_free(&odp);
	stage_close(stage);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(settings_are_read_as_typed_or_refused_by_name),
		cmocka_unit_test(an_iommu_with_pages_larger_than_the_hosts_rules_out_paging),
		cmocka_unit_test(running_out_of_mappings_evicts),
		cmocka_unit_test(running_out_of_locked_memory_evicts),
		cmocka_unit_test(a_fault_survives_the_loss_of_its_interrupt),
		cmocka_unit_test(more_faults_may_wait_than_their_queue_holds),
		cmocka_unit_test(a_start_that_fails_can_be_tried_again),
		cmocka_unit_test(a_failed_resume_is_sent_again),
		cmocka_unit_test(memory_can_be_unmapped_when_the_card_dies_in_mid_fault),
		cmocka_unit_test(without_userfaultfd_paging_is_by_hand_or_not_at_all),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
