/* SPDX-License-Identifier: MIT */
/*
 * Most faults are looked up each time that they could strike, so that changing them is enough. This
 * file does what the others need besides.
 */
#include "model/disturb.h"

#include "model/fw/firmware.h"
#include "model/transport/delay.h"
#include "util/clock.h"

#define AT(member) offsetof(struct faults, member)

static void reseed(struct model *model)
{
	model->firmware->injector.rng.state = model->config.faults.seed;
	model->engine->link->rng.state = model->config.faults.seed;
}

/* A link that comes back trains again. */
static void change_link(struct model *model)
{
	const struct faults *faults = &model->config.faults;
	struct fw_port *port = &model->firmware->port;
	const bool was_down = model->now >= port->fails_at;

	port->fails_at = TIME_NEVER;
	if (faults->link_down_ms.set)
		port->fails_at = model->now + (uint64_t)faults->link_down_ms.value * NS_PER_MS;
	if (was_down)
		port->trained_at = model->now + faults->link_delay_ms * NS_PER_MS;
}

static void shorten_training(struct model *model)
{
	struct fw_port *port = &model->firmware->port;

	port->trained_at = min_u64(port->trained_at,
				   model->now + model->config.faults.link_delay_ms * NS_PER_MS);
}

static void free_stuck_commands(struct model *model)
{
	struct fw_queue *queue = &model->firmware->queue;

	if (model->config.faults.triggers[FAULT_CMD_STUCK].nth)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(queue->slots); i++)
		if (queue->slots[i].due == TIME_NEVER)
			queue->slots[i].due = model->now;
}

static bool strikes_now(struct model *model, enum fault_strike strike)
{
	struct fault_trigger *trigger = &model->config.faults.triggers[strike];

	if (trigger->nth != FAULT_AT_ONCE)
		return false;
	trigger->nth = 0;
	model->firmware->injector.struck = true;
	return true;
}

static void crash(struct model *model)
{
	if (strikes_now(model, FAULT_CRASH))
		fw_health_crash(model, PRM_INITIAL_SEG_HEALTH_SYNDROME_FW_INTERNAL_ERR);
}

static void remove_card(struct model *model)
{
	if (strikes_now(model, FAULT_REMOVE))
		fw_health_remove(model);
}

static void freeze_or_thaw(struct model *model)
{
	struct fw_health *health = &model->firmware->health;

	if (strikes_now(model, FAULT_FROZEN_HEALTH))
		fw_health_freeze(model);
	else
		health->frozen = health->crashed;
}

static void cycle_pages(struct model *model)
{
	model->firmware->pages.cycling = model->config.faults.page_cycle;
}

static void start_storm(struct model *model)
{
	model->firmware->pages.storm_left = model->config.faults.page_storm;
}

static const struct {
	size_t member;
	void (*follow)(struct model *model);
} effects[] = {
	{ AT(seed), reseed },
	{ AT(link_down_ms), change_link },
	{ AT(link_delay_ms), shorten_training },
	{ AT(delay_us), delay_shorten },
	{ AT(triggers[FAULT_CMD_STUCK]), free_stuck_commands },
	{ AT(triggers[FAULT_CRASH]), crash },
	{ AT(triggers[FAULT_REMOVE]), remove_card },
	{ AT(triggers[FAULT_FROZEN_HEALTH]), freeze_or_thaw },
	{ AT(page_request), page_requests_repeat_fault },
	{ AT(page_cycle), cycle_pages },
	{ AT(page_storm), start_storm },
};

/* Commands are counted afresh for a fault that strikes at one. */
static void follow_change(void *opaque, size_t member)
{
	const size_t strike = (member - AT(triggers)) / sizeof(struct fault_trigger);
	struct model *model = opaque;

	if (strike < FAULT_STRIKES)
		model->firmware->injector.seen[strike] = 0;
	for (size_t i = 0; i < ARRAY_SIZE(effects); i++)
		if (effects[i].member == member)
			effects[i].follow(model);
	link_review_faults(model);
	firmware_wake(model, 0);
}

int model_disturb(struct model *model, uint64_t now, const char *item)
{
	model->now = now;
	return faults_change(&model->config.faults, item, follow_change, model);
}

void model_heal(struct model *model, uint64_t now)
{
	model->now = now;
	faults_end_all(&model->config.faults, follow_change, model);
}

void model_current_faults(const struct model *model, struct faults *faults)
{
	const struct firmware *firmware = model->firmware;

	*faults = model->config.faults;
	for (size_t i = 0; i < FAULT_STRIKES; i++)
		faults->triggers[i].nth -=
			min_u64(firmware->injector.seen[i], faults->triggers[i].nth);
	if (firmware->health.frozen && !firmware->health.crashed)
		faults->triggers[FAULT_FROZEN_HEALTH].nth = FAULT_AT_ONCE;
}

const char *model_condition(const struct model *model)
{
	static const char *const ports[] = {
		[PORT_DOWN] = "down", [PORT_INIT] = "init", [PORT_ACTIVE] = "active"
	};

	if (fw_health_dead(model))
		return "dead";
	return model->running ? ports[model->firmware->port.state] : "off";
}
