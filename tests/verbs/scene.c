/* SPDX-License-Identifier: MIT */
/* A connected pair, with a buffer for each end. */
#include "tests/verbs/scene.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

void scene_complete(struct scene *scene, size_t length)
{
	pair_connect(&scene->pair);
	scene->local = buffer_make(scene->a.options.pd, length, ACCESS_ALL);
	scene->remote = buffer_make(scene->b.options.pd, length, ACCESS_ALL);
	pattern_fill(scene->local.data, length, LOCAL_SEED);
}

struct scene scene_make(struct rig *rig, const struct qp_options *options, size_t length)
{
	struct scene scene = { .a = end_make(rig, options), .b = end_make(rig, options) };

	scene_complete(&scene, length);
	return scene;
}

void scene_free(struct scene *scene)
{
	pair_free(&scene->pair);
	buffer_free(&scene->local);
	buffer_free(&scene->remote);
}

struct work scene_work(const struct scene *scene, enum ibv_wr_opcode opcode, size_t offset,
		       size_t length)
{
	return work_between(opcode, &scene->local, &scene->remote, offset, length);
}

struct ibv_wc scene_send(struct scene *scene, struct work work, struct ibv_sge into)
{
	struct ibv_wc wc;

	post_receive(&scene->b, ~work.id, into);
	assert_int_equal(run_work(&scene->a, work), IBV_WC_SUCCESS);
	wc = expect_completion(scene->b.recv_cq, ~work.id, IBV_WC_SUCCESS);
	assert_int_equal(wc.qp_num, scene->b.qp->qp_num);
	return wc;
}

void scene_check_alive(struct scene *scene)
{
	const size_t length = 100, header = scene->a.options.type == IBV_QPT_UD ? GRH_SIZE : 0;

	pattern_fill(scene->local.data, length, LOCAL_SEED);
	memset(scene->remote.data, 0, header + length);
	scene_send(scene, scene_work(scene, IBV_WR_SEND, 0, length),
		   buffer_sge(&scene->remote, 0, header + length));
	pattern_check(scene->remote.data + header, length, LOCAL_SEED);
}

void scene_expect_error(struct scene *scene, struct work work, enum ibv_wc_status status)
{
	post_work(&scene->a, work);
	expect_completion(scene->a.send_cq, work.id, status);
	assert_int_equal(end_state(&scene->a), IBV_QPS_ERR);
	pair_connect(&scene->pair);
}

struct ibv_qp_cap end_capacity(const struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	must(ibv_query_qp(end->qp, &attr, IBV_QP_CAP, &init));
	return attr.cap;
}

struct rig *rig_open_with(const char *link, const char *faults)
{
	must(setenv("BAREVERBS_LINK", link, 1));
	must(setenv("BAREVERBS_FAULT", faults, 1));
	return rig_open();
}

size_t count_own(const char *folder)
{
	char path[64];
	size_t count = 0;
	DIR *entries;

	snprintf(path, sizeof(path), "/proc/self/%s", folder);
	entries = must_make(opendir(path));
	while (readdir(entries))
		count++;
	closedir(entries);
	return count;
}
