/* SPDX-License-Identifier: MIT */
/* The card's side of its panel on the fabric (model/wire/panel.h). */
#include "model/wire/panel.h"

#include <string.h>
#include <unistd.h>

#include "model/disturb.h"
#include "model/host/internal.h"

/* One at a time, so that a link that goes down and comes back gives both events. */
static void obey(struct host *host, const char *order)
{
	if (!strcmp(order, PANEL_HEAL))
		model_heal(host->model, host->now);
	else
		model_disturb(host->model, host->now, order);
	model_progress(host->model, host->now);
	host->due = 0;
}

static void obey_all(struct host *host, struct panel *panel)
{
	const unsigned int written = atomic_load(&panel->written);
	unsigned int next = atomic_load(&panel->obeyed);
	char order[FAULT_ITEM_MAX];
	size_t length = 0;

	if (written - next > sizeof(panel->orders))
		next = written;
	for (; next != written; next++) {
		order[length] = panel->orders[next % sizeof(panel->orders)];
		if (order[length]) {
			length += length + 1 < sizeof(order);
		} else {
			obey(host, order);
			length = 0;
		}
	}
	atomic_store(&panel->obeyed, written);
}

#define COPY_TEXT(member, text) strncpy(member, text, sizeof(member) - 1)

void host_attend(void *opaque, struct panel *panel)
{
	struct host *host = opaque;
	struct panel_report report = { .pid = getpid() };
	struct faults faults;

	obey_all(host, panel);
	model_current_faults(host->model, &faults);
	faults_format(&faults, report.faults, sizeof(report.faults));
	COPY_TEXT(report.program, program_invocation_short_name);
	COPY_TEXT(report.condition, model_condition(host->model));
	memcpy(report.device, host->name, sizeof(report.device));
	report.model = *model_counters(host->model);
	report.wire = host->wire->counters;
	panel->report = report;
}
