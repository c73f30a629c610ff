/* SPDX-License-Identifier: MIT */
/*
 * When firmware asks for pages, or offers them back. It keeps a few spare, and has one request
 * open at a time, which MANAGE_PAGES answers. The requests that faults make ignore that limit, as
 * those of a card's other functions would.
 */
#include "model/fw/firmware.h"
#include "util/clock.h"

enum {
	SPARE_LEAST = 16,
	SPARE_USUAL = 64,
	SPARE_MOST = 256,

	STORM_PERIOD = 16, /* in commands */
	STORM_PAGES_MOST = 8,
};

/*
 * How long until a request is made again, if it was answered in part or a command waits on it. An
 * answer can be lost to a failed command.
 */
#define PATIENCE NS_PER_S

void page_requests_reset(struct model *model)
{
	struct fw_pages *pages = &model->firmware->pages;

	*pages = (struct fw_pages){ .by_address = pages->by_address, .by_age = pages->by_age };
	model->counters.firmware_objects = 0;
	fw_queue_wake_starved(model, false);
}

void card_account(struct model *model, int64_t bytes)
{
	model->firmware->pages.context_bytes += bytes;
	model->counters.firmware_objects += bytes < 0 ? -1 : 1;
	firmware_wake(model, 0);
}

static void post_request(struct model *model, int64_t count)
{
	struct prm_eqe eqe = {};
	struct prm_eqe_page_req *data = prm_bytes(eqe, &eqe, data);

	prm_set(eqe, &eqe, type, PRM_EVENT_TYPE_PAGE_REQUEST);
	prm_set(eqe_page_req, data, num_pages, (uint32_t)count);
	card_post_event(model, &eqe);
}

static void ask(struct model *model, int64_t count)
{
	struct firmware *fw = model->firmware;

	fw->pages.asked = count;
	fw->pages.ask_again_at = TIME_NEVER;
	if (fw->queue.starved && !fw_eq_crowded(model, PRM_EVENT_TYPE_PAGE_REQUEST)) {
		fw->pages.ask_again_at = model->now + PATIENCE;
		firmware_wake(model, fw->pages.ask_again_at);
	}
	post_request(model, count);
}

/* Pages to ask for, or to offer if negative. The margins grow with what firmware holds. */
static int64_t pages_wanted(struct model *model)
{
	struct fw_pages *pages = &model->firmware->pages;
	int64_t spare = fw_pages_spare(model) - (int64_t)pages->hoarded;
	int64_t margin = (int64_t)(pages->context_bytes / PRM_ADAPTER_PAGE_SIZE / 8);

	if (pages->cycling)
		return (int64_t)pages->cycling;
	if (pages->returning > 0)
		return -pages->returning;
	if (fw_pages_spare(model) < SPARE_LEAST && !pages->declined)
		return SPARE_USUAL + margin - fw_pages_spare(model);
	if (spare > SPARE_MOST + 2 * margin)
		return SPARE_USUAL + margin - spare;
	return 0;
}

void page_requests_repeat_fault(struct model *model)
{
	const struct fault_option *request = &model->config.faults.page_request;

	model->firmware->pages.hoarded = request->value > 0 ? request->value : 0;
	if (request->set && model->running && model->firmware->injector.pages_started)
		post_request(model, request->value);
}

static void start_faults(struct model *model)
{
	const struct faults *faults = &model->config.faults;
	struct fw_pages *pages = &model->firmware->pages;

	model->firmware->injector.pages_started = true;
	pages->cycling = faults->page_cycle;
	pages->storm_left = faults->page_storm;
	page_requests_repeat_fault(model);
}

/* A storm comes as fast as the EQ empties, but never overruns it. */
static void continue_storm(struct model *model)
{
	struct fw_pages *pages = &model->firmware->pages;

	for (; pages->storm_left && !fw_health_dead(model); pages->storm_left--) {
		struct rng *rng = &model->firmware->injector.rng;
		int64_t count;

		if (fw_eq_crowded(model, PRM_EVENT_TYPE_PAGE_REQUEST)) {
			firmware_wake(model, model->now + NS_PER_MS);
			return;
		}
		count = 1 + (int64_t)rng_below(rng, STORM_PAGES_MOST);
		post_request(model, pages->storm_left % 2 ? -count : count);
	}
}

void page_requests_count_command(struct model *model)
{
	struct firmware *fw = model->firmware;

	if (!fw->pages.storm_left && ++fw->injector.commands_since_storm % STORM_PERIOD == 0 &&
	    fw_eq_subscribed(model, PRM_EVENT_TYPE_PAGE_REQUEST))
		fw->pages.storm_left = model->config.faults.page_storm;
}

void page_requests_progress(struct model *model)
{
	struct fw_pages *pages = &model->firmware->pages;
	int64_t count;

	if (!model->running)
		return;
	if (!fw_eq_subscribed(model, PRM_EVENT_TYPE_PAGE_REQUEST)) {
		pages->asked = 0;
		fw_queue_wake_starved(model, true);
		return;
	}
	if (!model->firmware->injector.pages_started)
		start_faults(model);
	continue_storm(model);
	if (fw_pages_spare(model) >= 0)
		fw_queue_wake_starved(model, false);

	if (pages->asked && model->now < pages->ask_again_at) {
		firmware_wake(model, pages->ask_again_at);
		return;
	}
	pages->asked = 0;
	count = pages_wanted(model);
	if (count)
		ask(model, count);
}

static void given(struct model *model, uint64_t count)
{
	struct fw_pages *pages = &model->firmware->pages;
	uint64_t cycled = min_u64(count, pages->cycling);

	pages->cycling -= cycled;
	pages->returning += (int64_t)cycled;
	pages->declined = false;
	if (pages->asked > 0)
		pages->asked -= (int64_t)min_u64(count, pages->asked);
	pages->ask_again_at = model->now + PATIENCE;
}

static void taken(struct model *model, uint64_t count)
{
	struct fw_pages *pages = &model->firmware->pages;

	pages->returning = count ? pages->returning - (int64_t)min_u64(count, pages->returning) : 0;
	if (pages->asked < 0)
		pages->asked = 0;
}

void page_requests_answered(struct model *model, int64_t count)
{
	if (count > 0)
		given(model, count);
	else
		taken(model, -count);
}

void page_requests_declined(struct model *model)
{
	struct fw_pages *pages = &model->firmware->pages;

	pages->declined = true;
	pages->cycling = 0;
	if (pages->asked > 0)
		pages->asked = 0;
	fw_queue_wake_starved(model, true);
}

bool page_requests_demand(struct model *model)
{
	struct fw_pages *pages = &model->firmware->pages;

	pages->declined = false;
	pages->returning = 0;
	pages->ask_again_at = min_u64(pages->ask_again_at, model->now + PATIENCE);
	return fw_eq_subscribed(model, PRM_EVENT_TYPE_PAGE_REQUEST);
}
