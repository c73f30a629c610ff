/* SPDX-License-Identifier: MIT */
/* `bareverbs selftest`: takes a card through its whole life, and writes down how it went. */
#include <stdlib.h>
#include <sys/utsname.h>

#include "cli/cli.h"
#include "cli/report.h"
#include "cli/trials.h"
#include "hca/hca.h"
#include "util/clock.h"
#include "util/log.h"
#include "verbs/context.h"
#include "verbs/roce.h"

/* One per process, since the observer of steps takes no argument. */
static struct {
	struct json_object *report, *steps;
	FILE *progress;
	const char *phase;
	uint64_t since;
	unsigned int passed, failed, not_offered, not_tried;
} journal;

static void begin_phase(const char *phase)
{
	journal.phase = phase;
	journal.since = clock_now();
	fprintf(journal.progress, "\n%s\n", phase);
	fflush(journal.progress);
}

static void record(const char *name, const char *result, const char *reason)
{
	struct json_object *step = report_object(journal.steps, NULL);
	uint64_t elapsed = clock_now() - journal.since;

	report_text(step, "phase", "%s", journal.phase);
	report_text(step, "name", "%s", name);
	report_text(step, "result", "%s", result);
	report_number(step, "microseconds", elapsed / NS_PER_US);
	fprintf(journal.progress, "  %-12s%-44s%9.1f ms\n", result, name,
		(double)elapsed / NS_PER_MS);
	if (reason) {
		report_text(step, "error", "%s", reason);
		fprintf(journal.progress, "%14s%s\n", "", reason);
	}
	fflush(journal.progress);
	journal.since = clock_now();
}

static void record_outcome(const char *name, int error)
{
	record(name, error ? "failed" : "ok", error ? log_reason() : NULL);
	journal.passed += !error;
	journal.failed += !!error;
}

static void note(const char *name, const char *text)
{
	report_text(journal.report, name, "%s", text);
	fprintf(journal.progress, "  %-12s%s\n", name, text);
}

static void note_host(void)
{
	struct utsname host = { 0 };

	uname(&host);
	fputs("bareverbs selftest\n", journal.progress);
	note("version", BAREVERBS_VERSION);
	note("kernel", host.release);
	note("machine", host.machine);
	note("device", getenv("BAREVERBS_DEVICE"));
}

static void note_card(const struct endpoint *endpoint)
{
	char id[32];

	snprintf(id, sizeof(id), "%04x:%04x", PCI_VENDOR_MELLANOX,
		 endpoint->device.orig_attr.vendor_part_id);
	begin_phase("card");
	note("id", id);
	note("firmware", endpoint->device.orig_attr.fw_ver);
}

/* Where the platform routes, as with --netdev, the port has no frames of its own. */
static void try_network(const struct adapter *adapter)
{
	static const uint8_t none[16];
	struct net *net;
	uint8_t mac[ETHERNET_LL_SIZE];

	if (!adapter->roce || adapter->hca->bus->addresses)
		return;
	net = roce_net(adapter->roce);
	begin_phase("network");
	record_outcome("announce the port's addresses", net_announce(net));
	for (enum net_family family = 0; family < NET_FAMILIES; family++)
		if (memcmp(net->settings.gateways[family], none, sizeof(none)) != 0)
			record_outcome("find the gateway",
				       net_resolve(net, net->settings.gateways[family], mac));
}

static void run_trials(struct endpoint *endpoint)
{
	int err = endpoint_prepare(endpoint);

	note("link",
	     endpoint->port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand");
	record_outcome("port, PD and CQ", err);
	if (err)
		return;
	begin_phase("traffic");
	for (const struct trial *trial = trials; trial->name; trial++) {
		if (journal.failed && endpoint_has_died(endpoint)) {
			record(trial->name, "not tried", NULL);
			journal.not_tried++;
		} else if (trial_offered(trial, endpoint)) {
			record_outcome(trial->name, trial_run(trial, endpoint));
		} else {
			record(trial->name, "not offered", NULL);
			journal.not_offered++;
		}
	}
	if (!hca_dead(to_context(endpoint->context)->hca))
		try_network(to_context(endpoint->context)->adapter);
}

static void run_phases(const struct cli_args *args)
{
	struct endpoint endpoint = { 0 };
	int err;

	begin_phase("bring-up");
	hca_observe_steps(record_outcome);
	err = card_diagnose(args->value[OPTION_DEVICE]) ?: endpoint_open(&endpoint);

	/* A step of bring-up that failed has given the same reason. */
	if (!err || !journal.failed)
		record_outcome("open the device", err);
	if (!err) {
		note_card(&endpoint);
		run_trials(&endpoint);
	}
	if (endpoint.context) {
		begin_phase("teardown");
		record_outcome("close the device", endpoint_close(&endpoint));
	}
	hca_observe_steps(NULL);
}

int selftest_main(const struct cli_args *args)
{
	bool json = args->value[OPTION_JSON];

	if (card_choose(args))
		return cli_misuse();
	journal.progress = json ? stderr : stdout;
	journal.report = report_new();
	note_host();
	journal.steps = report_array(journal.report, "steps");
	run_phases(args);

	fprintf(journal.progress, "\n%u passed, %u failed", journal.passed, journal.failed);
	if (journal.not_offered)
		fprintf(journal.progress, ", %u not offered here", journal.not_offered);
	if (journal.not_tried)
		fprintf(journal.progress, ", %u not tried on the dead card", journal.not_tried);
	fputs(journal.failed ? "\nAttach this report to a bug, with the output of a second run "
			       "under --trace.\n"
			     : "\n",
	      journal.progress);
	report_flag(journal.report, "ok", !journal.failed);
	if (json)
		report_print_json(journal.report);
	json_object_put(journal.report);
	return journal.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
