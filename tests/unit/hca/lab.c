/* SPDX-License-Identifier: MIT */
/* Opening cards for tests, and counting what the process holds. */
#include "tests/unit/hca/lab.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/heap.h"

#define SHORT_TIMEOUT (50 * NS_PER_MS)
#define LONG_TIMEOUT (60 * NS_PER_S)

struct heard heard;

static struct census at_start;
static int real_stderr = -1, captured = -1;

static void hear_event(struct hca_listener *listener, const struct prm_eqe *eqe)
{
	heard.events++;
}

static void hear_death(struct hca_listener *listener)
{
	heard.deeds_before_death = spy_deeds();
	heard.deaths++;
}

void lab_nap(void)
{
	usleep(200);
}

struct bus_card lab_card(const char *faults)
{
	static struct bus_card cards[BUS_MAX_CARDS];

	setenv("BAREVERBS_DEVICE", "model", false);
	setenv("BAREVERBS_FAULT", faults, true);
	assert_int_equal(bus_list(cards), 1);
	return cards[0];
}

bool lab_on_vfio(void)
{
	const char *device = getenv("BAREVERBS_DEVICE");

	return device && !strcmp(device, PCI_MODEL_ADDRESS);
}

void lab_set_timeout(unsigned int milliseconds)
{
	char text[16];

	snprintf(text, sizeof(text), "%u", milliseconds);
	setenv("BAREVERBS_CMD_TIMEOUT_MS", text, true);
}

void lab_use_roce(void)
{
	setenv("BAREVERBS_LINK", "roce", true);
}

int lab_try_open(const char *faults, unsigned int flags)
{
	static struct hca_listener listener = { .event = hear_event, .fatal = hear_death };
	struct bus_card card = lab_card(faults);
	struct hca *hca;

	heard.deaths = heard.events = 0;
	return hca_open(&card, flags, &listener, &hca);
}

struct hca *lab_open(const char *faults)
{
	if (lab_try_open(faults, 0))
		support_fail("the card did not open: %s", log_reason());
	return spy.hca;
}

void lab_close(void)
{
	hca_close(spy.hca);
}

struct hca *lab_open_impatient(const char *faults)
{
	lab_open(faults);
	lab_lose_patience();
	return spy.hca;
}

void lab_lose_patience(void)
{
	spy.hca->timeout = SHORT_TIMEOUT;
}

void lab_restore_patience(void)
{
	spy.hca->timeout = LONG_TIMEOUT;
}

int lab_ping(struct hca *hca)
{
	struct prm_nop_in in = { 0 };
	struct prm_nop_out out;

	return hca_run(hca, NOP, &in, &out);
}

void lab_capture_begin(void)
{
	captured = memfd_create("stderr", MFD_CLOEXEC);
	real_stderr = dup(STDERR_FILENO);
	dup2(captured, STDERR_FILENO);
}

const char *lab_capture_end(void)
{
	static char text[64 * KIB];
	ssize_t length = pread(captured, text, sizeof(text) - 1, 0);

	dup2(real_stderr, STDERR_FILENO);
	close(real_stderr);
	close(captured);
	captured = -1;
	text[length > 0 ? length : 0] = '\0';
	if (strstr(text, "violation") || strstr(text, "Sanitizer") || strstr(text, "runtime error"))
		fail_msg("%s", text);
	return text;
}

static size_t count_entries(const char *path)
{
	DIR *folder = must_make(opendir(path));
	size_t count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

/* The driver hides its registers and all its DMA memory from children, which marks them. */
static size_t count_dma_kib(void)
{
	FILE *maps = must_make(fopen("/proc/self/smaps", "re"));
	size_t size = 0, total = 0;
	bool of_fabric = false;
	char line[512];

	while (fgets(line, sizeof(line), maps)) {
		of_fabric |= strstr(line, "/bareverbs-fabric.") != NULL;
		if (!strncmp(line, "Size:", strlen("Size:")))
			size = strtoul(line + strlen("Size:"), NULL, 10);
		if (strncmp(line, "VmFlags:", strlen("VmFlags:")) != 0)
			continue;

		/* One page of the fabric's file holds the process's LID, and is meant to stay. */
		if (strstr(line, " dc ") && !(of_fabric && size * KIB == (size_t)getpagesize()))
			total += size;
		of_fabric = false;
	}
	fclose(maps);
	return total;
}

struct census lab_census(void)
{
	return (struct census){
		.heap_blocks = heap_blocks(),
		.descriptors = count_entries("/proc/self/fd"),
		.threads = count_entries("/proc/self/task"),
		.dma_kib = count_dma_kib(),
	};
}

bool lab_census_is(const struct census *before)
{
	struct census now = lab_census();

	/* A thread is listed for a moment after it has been joined. */
	await(count_entries("/proc/self/task") <= before->threads);
	now.threads = before->threads;
	if (!memcmp(&now, before, sizeof(now)))
		return true;
	print_error("left behind: %zd heap blocks, %zd descriptors, %zd KiB of DMA memory\n",
		    now.heap_blocks - before->heap_blocks, now.descriptors - before->descriptors,
		    now.dma_kib - before->dma_kib);
	return false;
}

void lab_assert_stopped_before_unmapping(size_t from)
{
	size_t stop = min_u64(spy_find(0, DEED_STOP_DMA, ANY), spy_find(0, DEED_RESET, ANY));

	assert_true(stop < spy_find(from, DEED_UNMAP, ANY));
	assert_int_equal(spy_mappings(), 0);
}

int lab_setup(void **state)
{
	static bool warm;

	unsetenv("BAREVERBS_CMD_TIMEOUT_MS");
	unsetenv("BAREVERBS_LINK");
	unsetenv("BAREVERBS_FAULT");

	/* What is set up once for a process, as a sanitizer's own thread is, is no leak. */
	if (!warm) {
		lab_open("");
		lab_close();
		warm = true;
	}
	at_start = lab_census();
	return 0;
}

int lab_teardown(void **state)
{
	if (captured >= 0)
		fputs(lab_capture_end(), stderr);
	for (int kind = 0; kind < SPY_CALL_KINDS; kind++)
		spy_fail(kind, 0);
	spy.forge_reply = NULL;
	spy.forge_register = NULL;
	spy.opened = spy.closing = NULL;
	if (spy.hca)
		lab_close();
	spy.forge_command = NULL;
	spy.page_size = 0;
	return !lab_census_is(&at_start);
}
