/* SPDX-License-Identifier: MIT */
/* The life of the check, and its way to the observer. */
#include <stdarg.h>

#include "model/check/internal.h"
#include "util/heap.h"

bool model_check_start(struct model *model, const struct model_observer *observer)
{
	struct check *check = heap_alloc(sizeof(*check));

	if (!check)
		return false;
	check->engine = model->engine;
	check->observer = observer;
	check->rng.state = model->config.faults.seed;
	list_init(&check->holding);
	model->engine->check = check;
	return true;
}

static void free_all(struct table *table)
{
	void *value;

	for (uint32_t number = 0; (value = table_next(table, &number)); number++)
		heap_free(value);
	table_release(table);
}

void check_reset(struct engine *engine)
{
	struct check *check = engine->check;

	free_all(&check->holds);
	free_all(&check->cqs);
	list_init(&check->holding);
	check->previous = NULL;
}

void model_check_write(struct model *model, uint64_t now, struct model_caller caller,
		       uint64_t offset, const void *data, size_t length)
{
	struct check *check = model->engine->check;

	/* Firmware runs a command in its next round, and the caller matters there too. */
	model->now = now;
	check->caller = caller;
	model_bar_write(model, offset, data, length);
	if (now >= model->firmware_due)
		model_progress(model, now);
	check->caller = (struct model_caller){ 0 };
}

void check_report(struct check *check, enum finding kind, uint32_t stack, const char *format, ...)
{
	char cause[200];
	va_list args;

	va_start(args, format);
	vsnprintf(cause, sizeof(cause), format, args);
	va_end(args);
	check->observer->finding(check->engine->model->opaque, kind, stack, cause);
}
