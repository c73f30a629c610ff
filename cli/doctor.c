/* SPDX-License-Identifier: MIT */
/* `bareverbs doctor`: what stands between this user and a card, and the cures. */
#include <stdlib.h>
#include <string.h>

#include "bus/diagnose.h"
#include "bus/sysfs.h"
#include "cli/cli.h"
#include "cli/report.h"
#include "share/share.h"

#define CLIENTS_SHOWN 8

static const char *const verdicts[] = {
	[VERDICT_OK] = "ok",
	[VERDICT_WARNING] = "warning",
	[VERDICT_FAILED] = "failed",
};

struct examination {
	struct json_object *checks;
	bool quiet, failed;
};

static void record(struct examination *examination, const char *subject,
		   const struct finding *findings, size_t count)
{
	if (!examination->quiet)
		printf("%s\n", subject);
	for (const struct finding *finding = findings; finding < findings + count; finding++) {
		struct json_object *check = report_object(examination->checks, NULL);

		examination->failed |= finding->verdict == VERDICT_FAILED;
		report_text(check, "subject", "%s", subject);
		report_text(check, "check", "%s", finding->check);
		report_text(check, "verdict", "%s", verdicts[finding->verdict]);
		report_text(check, "detail", "%s", finding->detail);
		if (finding->cure[0])
			report_text(check, "cure", "%s", finding->cure);
		if (examination->quiet)
			continue;
		printf("  %-8s%-12s %s\n", verdicts[finding->verdict], finding->check,
		       report_get(check, "detail"));
		if (finding->cure[0])
			printf("%23scure: %s\n", "", finding->cure);
	}
}

/* A process that holds the card in order to share it with this user is no obstacle. */
static void consider_sharing(const struct pci_address *pci, struct finding *holder)
{
	const size_t room = sizeof(holder->detail);
	struct share_status status;
	const int err = share_query(pci, &status);
	size_t length;

	if (err == -ENOENT)
		return;
	*holder = (struct finding){ .check = holder->check,
				    .verdict = err ? VERDICT_FAILED : VERDICT_OK };
	if (err) {
		snprintf(holder->detail, room, "%s is shared, but cannot be attached to",
			 pci->text);
		snprintf(holder->cure, sizeof(holder->cure),
			 "start `bareverbs share` again; `bareverbs list` says what is wrong");
		return;
	}
	length =
		snprintf(holder->detail, room, "process %d shares %s with %u of at most %d clients",
			 status.owner, pci->text, status.client_count, SHARE_MOST_CLIENTS);
	for (uint32_t i = 0; i < min_u64(status.client_count, CLIENTS_SHOWN) && length < room; i++)
		length += snprintf(holder->detail + length, room - length, "%s %d", i ? "," : ":",
				   status.clients[i]);
	if (status.client_count > CLIENTS_SHOWN && length < room)
		snprintf(holder->detail + length, room - length, ", ...");
}

static void examine(struct examination *examination, const struct pci_address *pci)
{
	struct finding findings[DIAGNOSE_MAX_FINDINGS];
	const size_t count = diagnose_function(pci, findings);

	for (size_t i = 0; i < count; i++)
		if (!strcmp(findings[i].check, "holder"))
			consider_sharing(pci, &findings[i]);
	record(examination, pci->text, findings, count);
}

static void examine_all(struct examination *examination)
{
	static const struct finding no_card = {
		.check = "card",
		.verdict = VERDICT_FAILED,
		.detail = "this machine has no ConnectX card",
		.cure = "fit one, or use the model, which needs none of this: `bareverbs demo`",
	};
	size_t count;
	const struct sysfs_function *functions = card_list(&count);

	for (size_t i = 0; i < count; i++)
		examine(examination, &functions[i].pci);
	if (!count)
		record(examination, "cards", &no_card, 1);
}

int doctor_main(const struct cli_args *args)
{
	struct examination examination = { .quiet = args->value[OPTION_JSON] };
	struct finding findings[DIAGNOSE_MAX_FINDINGS];
	struct json_object *report;
	struct pci_address pci;

	if (args->operands[0] && card_resolve(args->operands[0], &pci))
		return cli_misuse();
	report = report_new();
	examination.checks = report_array(report, "checks");
	record(&examination, "host", findings, diagnose_host(findings));
	if (args->operands[0])
		examine(&examination, &pci);
	else
		examine_all(&examination);

	report_flag(report, "ok", !examination.failed);
	if (examination.quiet)
		report_print_json(report);
	json_object_put(report);
	return examination.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
