/* SPDX-License-Identifier: MIT */
/* The host around a model: its settings, its thread, and what it leaves behind. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "model/host/host.h"
#include "tests/unit/wire/testing.h"
#include "util/heap.h"

static const char *path_of(int fd)
{
	static char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return path;
}

static struct host_settings settings;

static int setup(void **state)
{
	clearenv();
	settings = (struct host_settings){ .link = MODEL_LINK_IB };
	snprintf(settings.fabric, sizeof(settings.fabric), "host-%d", getpid());
	return 0;
}

static size_t count_matches(const char *pattern)
{
	glob_t found = { 0 };
	size_t count;

	glob(pattern, 0, NULL, &found);
	count = found.gl_pathc;
	globfree(&found);
	return count;
}

static int teardown(void **state)
{
	char pattern[64];

	snprintf(pattern, sizeof(pattern), "/dev/shm/*.host-%d.*", getpid());
	return heap_blocks() || count_matches(pattern);
}

static struct host *open_host(void)
{
	struct host *host = NULL;

	require(!host_open(&settings, &host));
	return host;
}

static int read_with(const char *name, const char *value)
{
	setenv(name, value, 1);
	return host_settings_read(&settings);
}

static void settings_are_read_as_people_type_them(void **state)
{
	char long_name[66] = "";

	assert_int_equal(read_with("BAREVERBS_LINK", ""), 0);
	assert_int_equal(settings.link, MODEL_LINK_IB);
	assert_int_equal(read_with("BAREVERBS_LINK", " RoCE\n"), 0);
	assert_int_equal(settings.link, MODEL_LINK_ROCE);
	assert_refusal(read_with("BAREVERBS_LINK", "ib,roce"), EINVAL, "ib or roce");
	assert_refusal(read_with("BAREVERBS_LINK", "token-ring"), EINVAL, "token-ring");
	assert_int_equal(read_with("BAREVERBS_LINK", "InfiniBand"), 0);

	assert_refusal(read_with("BAREVERBS_NETDEV", "eth0"), EINVAL, "only RoCE");
	assert_int_equal(read_with("BAREVERBS_LINK", ""), 0);
	assert_int_equal(settings.link, MODEL_LINK_ROCE);

	assert_int_equal(read_with("BAREVERBS_FAULT", "seed=7"), 0);
	assert_int_equal(settings.faults.seed, 7);
	memset(long_name, '/', sizeof(long_name) - 1);
	assert_refusal(read_with("BAREVERBS_FABRIC", long_name), EINVAL, "at most 64 bytes");
	assert_int_equal(read_with("BAREVERBS_FABRIC", long_name + 1), 0);
	host_close(open_host());
}

static void nothing_leaks_from_a_close_or_a_failed_open(void **state)
{
	const size_t descriptors = count_matches("/proc/self/fd/*");
	const int fd = eventfd(0, 0);
	struct host *host = open_host();

	assert_int_equal(host_set_interrupt(host, 0, fd), 0);
	assert_int_equal(host_set_interrupt(host, 0, fd), 0);
	assert_refusal(host_set_interrupt(host, MODEL_VECTORS, fd), EINVAL, "no vector");
	close(fd);
	assert_refusal(host_set_interrupt(host, 1, fd), EBADF, "vector 1");
	assert_int_equal(host_dma_map(host, 0, &settings, 1, HOST_DMA_READ), 0);
	host_close(host);

	settings.stats = "/dev/null";
	settings.pcap = "/dev/null/capture";
	assert_refusal(host_open(&settings, &host), ENOTDIR, "capture");
	settings.stats = "/dev/null/counters";
	assert_refusal(host_open(&settings, &host), ENOTDIR, "counters");
	assert_int_equal(count_matches("/proc/self/fd/*"), descriptors);
}

static void counters_are_written_once_at_close_or_at_exit(void **state)
{
	const int fd = memfd_create("counters", 0);
	char text[8192] = "";
	int lines = 0;
	pid_t child;

	settings.stats = path_of(fd);
	fflush(NULL);
	child = fork();
	if (!child) {
		host_close(open_host());
		open_host();
		exit(0);
	}
	assert_int_equal(status_of(child), 0);
	assert_true(read(fd, text, sizeof(text) - 1) > 0);
	for (char *rest = text, *line; (line = strsep(&rest, "\n")) && *line; lines++)
		assert_true(line[0] == '{' && strstr(line, "\"violations\": 0,"));
	assert_int_equal(lines, 2);
	close(fd);
}

static long sleeps_of_other_threads(void)
{
	struct rusage all, own;

	getrusage(RUSAGE_SELF, &all);
	getrusage(RUSAGE_THREAD, &own);
	return all.ru_nvcsw - own.ru_nvcsw;
}

static void an_idle_host_stays_asleep(void **state)
{
	struct host *host = open_host();
	const uint64_t deadline = clock_now() + PATIENCE;
	long before;

	for (int i = 0; i < 1000; i++)
		host_poll(host);

	/* A sanitizer's own thread wakes ten times a second. */
	do {
		assert_true(clock_now() < deadline);
		before = sleeps_of_other_threads();
		usleep(200 * 1000);
	} while (sleeps_of_other_threads() - before > 3);
	host_close(host);
}

static void a_packet_reaches_a_card_that_nobody_polls(void **state)
{
	const int fd = memfd_create("capture", 0);
	const uint64_t deadline = clock_now() + PATIENCE;
	struct station peer = { .config.link = MODEL_LINK_IB };
	struct model_route route = { 0 };
	struct host *host;

	settings.pcap = path_of(fd);
	host = open_host();
	assert_int_equal(fabric_open(settings.fabric, &peer.config, &peer.wire), 0);
	assert_int_equal(fabric_lids(peer.wire, &route.dlid, 1), 1);

	/* Whether the program polled a moment ago or not, and with no reminder from the peer. */
	for (int round = 0; round < 200; round++) {
		const off_t size = lseek(fd, 0, SEEK_END);

		for (int i = 0; i < round * round % 1000; i++)
			host_poll(host);
		assert_true(station_send(&peer, &route, 64));
		station_flush(&peer);
		while (lseek(fd, 0, SEEK_END) == size) {
			assert_true(clock_now() < deadline);
			usleep(50);
		}
	}
	station_close(&peer);
	host_close(host);
	close(fd);
}

static void *use_until_cancelled(void *host)
{
	for (uint32_t word;; pthread_testcancel()) {
		host_poll(host);
		host_bar_read(host, 0, &word, sizeof(word));
	}
	return NULL;
}

static void cancelled_threads_leave_the_lock_free(void **state)
{
	struct host *host = open_host();
	pthread_t threads[3];
	uint64_t unmapped;

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, use_until_cancelled, host), 0);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
		for (int round = 0; round < 100; round++) {
			assert_int_equal(host_dma_map(host, 0, &settings, 8, HOST_DMA_READ), 0);
			assert_int_equal(host_dma_unmap(host, 0, 8, &unmapped), 0);
			assert_int_equal(unmapped, 8);
		}
		pthread_cancel(threads[i]);
		pthread_join(threads[i], NULL);
	}
	host_close(host);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(settings_are_read_as_people_type_them),
		TEST(nothing_leaks_from_a_close_or_a_failed_open),
		TEST(counters_are_written_once_at_close_or_at_exit),
		TEST(an_idle_host_stays_asleep),
		TEST(a_packet_reaches_a_card_that_nobody_polls),
		TEST(cancelled_threads_leave_the_lock_free),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
