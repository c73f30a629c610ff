/* SPDX-License-Identifier: MIT */
/* `bareverbs doctor`: what stands between this user and a card, and the cures. */
#include <stdlib.h>

#include "bus/diagnose.h"
#include "bus/sysfs.h"
#include "cli/cli.h"
#include "cli/report.h"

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

static void examine(struct examination *examination, const struct pci_address *pci)
{
	struct finding findings[DIAGNOSE_MAX_FINDINGS];

	record(examination, pci->text, findings, diagnose_function(pci, findings));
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
