/* SPDX-License-Identifier: MIT */
/* How a program finds the card: who it is, and what sysfs says of it. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/verbs/scene.h"

#define CLASS "/sys/class/infiniband"
#define PORT_FILE(name) CLASS "/model0/ports/1/" name

static uint64_t number_from(FILE *stream, int (*close_stream)(FILE *))
{
	char text[64] = "";

	assert_non_null(stream);
	assert_non_null(fgets(text, sizeof(text), stream));
	assert_int_equal(close_stream(stream), 0);
	return strtoull(text, NULL, 0);
}

static uint64_t number_in(const char *path)
{
	return number_from(fopen(path, "r"), fclose);
}

/* As a forked child reads it, which has no card and must ask for ours. */
static uint64_t number_for_child(const char *path)
{
	int ends[2], status;
	pid_t child;

	must(pipe(ends));
	child = fork();
	if (!child) {
		char text[64];
		const ssize_t length = read(open(path, O_RDONLY), text, sizeof(text));

		_exit(length <= 0 || write(ends[1], text, length) != length);
	}
	close(ends[1]);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	return number_from(fdopen(ends[0], "r"), fclose);
}

static void a_card_keeps_its_identity_while_others_come_and_go(void **state)
{
	static const char *const links[] = { "ib", "roce" };

	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		struct rig *rig = rig_open_with(links[i], "");
		const struct rig first = *rig;
		struct ibv_device *device = rig->context->device;
		int status;

		rig_close(rig);
		if (!fork()) {
			const __be64 guid = ibv_get_device_guid(device);

			_exit(!guid || guid == first.device.node_guid);
		}
		assert_true(wait(&status) > 0 && !status);

		rig = rig_open_with(links[i], "");
		assert_ptr_equal(rig->context->device, device);
		assert_int_equal(rig->device.node_guid, first.device.node_guid);
		assert_int_equal(ibv_get_device_guid(device), first.device.node_guid);
		assert_int_equal(rig->port.lid, first.port.lid);
		assert_memory_equal(&rig->gid, &first.gid, sizeof(first.gid));
		rig_close(rig);
	}
}

static void a_child_sees_our_card_before_we_have_looked(void **state)
{
	struct rig *rig = rig_open_with("ib", "");

	assert_int_equal(number_for_child(PORT_FILE("lid")), rig->port.lid);
	rig_close(rig);
}

static void counters_are_live_for_us_and_for_a_child(void **state)
{
	struct rig *rig = rig_open_with("ib", "");
	struct scene s = scene_make(rig, &(struct qp_options){ .type = IBV_QPT_UD }, PAGE);
	const uint64_t before = number_in(PORT_FILE("counters/port_xmit_packets"));
	char real[PATH_MAX];

	assert_non_null(realpath(PORT_FILE("counters/port_rcv_packets"), real));
	for (uint64_t sent = 1; sent <= 3; sent++) {
		scene_send(&s, scene_work(&s, IBV_WR_SEND, 0, 1000),
			   buffer_sge(&s.remote, 0, PAGE));
		assert_int_equal(sent == 1 ? number_in(PORT_FILE("counters/port_xmit_packets"))
				 : sent == 2
					 ? number_for_child(PORT_FILE("counters/port_xmit_packets"))
					 : number_in(real),
				 before + sent);
	}
	assert_true(number_in(PORT_FILE("counters/port_rcv_data")) >= 3000 / 4);
	scene_free(&s);
	rig_close(rig);
}

static void a_counter_that_is_kept_open_follows(void **state)
{
	struct rig *rig = rig_open_with("ib", "");
	struct scene s = scene_make(rig, NULL, PAGE);
	const int fd = open(PORT_FILE("counters/port_xmit_data"), O_RDONLY);
	char before[32] = "", now[32] = "";
	struct wait wait = { 0 };

	assert_true(pread(fd, before, sizeof(before) - 1, 0) > 0);
	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, PAGE)),
			 IBV_WC_SUCCESS);
	while (strtoull(now, NULL, 10) < strtoull(before, NULL, 10) + PAGE / 4) {
		keep_waiting(&wait, "the counter to rise by what was written");
		assert_true(pread(fd, now, sizeof(now) - 1, 0) > 0);
	}
	close(fd);
	scene_free(&s);
	rig_close(rig);
}

static void the_state_follows_the_port(void **state)
{
	struct rig *rig = rig_open_with("ib", "");
	struct ibv_device *device = rig->context->device;
	struct ibv_context *context;

	assert_int_equal(number_in(PORT_FILE("state")), IBV_PORT_ACTIVE);
	rig_close(rig);
	must(setenv("BAREVERBS_FAULT", "link-down", 1));
	must(setenv("BAREVERBS_LINK_WAIT_MS", "0", 1));
	context = must_make(ibv_open_device(device));
	assert_int_equal(number_for_child(PORT_FILE("state")), IBV_PORT_DOWN);
	must(ibv_close_device(context));
}

static void every_way_of_looking_finds_the_device(void **state)
{
	int (*old_stat)(int, const char *, struct stat *) = dlsym(RTLD_DEFAULT, "__xstat");
	struct rig *rig = rig_open_with("ib", "");
	const struct ibv_device *device = rig->context->device;
	char node[PATH_MAX], *real = must_make(realpath(device->ibdev_path, NULL));
	struct dirent **entries;
	struct stat status;
	glob_t found;

	assert_non_null(strstr(real, "/0000:ff:00.0/infiniband/model0"));
	free(real);
	assert_true(!lstat(CLASS "/model0", &status) && S_ISLNK(status.st_mode));
	assert_true(!stat("/sys//class/./infiniband/model0/", &status) && S_ISDIR(status.st_mode));
	snprintf(node, sizeof(node), "/dev/infiniband/%s", device->dev_name);
	assert_true(!old_stat(1, node, &status) && S_ISCHR(status.st_mode));
	must(access(node, R_OK | W_OK));

	must(glob(CLASS "/mod*/ports/*/lid", 0, NULL, &found));
	assert_string_equal(found.gl_pathv[0], PORT_FILE("lid"));
	globfree(&found);
	assert_int_equal(scandir(PORT_FILE("pkeys"), &entries, NULL, NULL),
			 rig->port.pkey_tbl_len + 2);
	for (int i = 0; i < rig->port.pkey_tbl_len + 2; i++)
		free(entries[i]);
	free(entries);

	assert_true(open(PORT_FILE("lid"), O_WRONLY) < 0 && errno == EACCES);
	assert_true(open(PORT_FILE("new"), O_RDWR | O_CREAT, 0600) < 0 && errno == EACCES);
	assert_true(access(CLASS "/model0/device/none", F_OK) < 0 && errno == ENOENT);
	assert_true(access(CLASS "/model00", F_OK) < 0 && errno == ENOENT);
	rig_close(rig);
}

static void a_device_list_can_be_given_to_free(void **state)
{
	struct ibv_device **list, *first;

	rig_close(rig_open_with("ib", ""));
	list = must_make(ibv_get_device_list(NULL));
	first = list[0];
	free(list);

	/* And one that the program has emptied, to its own function. */
	list = must_make(ibv_get_device_list(NULL));
	assert_ptr_equal(list[0], first);
	list[0] = NULL;
	ibv_free_device_list(list);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_child_sees_our_card_before_we_have_looked),
		cmocka_unit_test(a_card_keeps_its_identity_while_others_come_and_go),
		cmocka_unit_test(counters_are_live_for_us_and_for_a_child),
		cmocka_unit_test(a_counter_that_is_kept_open_follows),
		cmocka_unit_test(the_state_follows_the_port),
		cmocka_unit_test(every_way_of_looking_finds_the_device),
		cmocka_unit_test(a_device_list_can_be_given_to_free),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
