/* SPDX-License-Identifier: MIT */
/* The model as a whole: its life, and the division of time between firmware and the engine. */
#include "model/engine.h"
#include "model/eth/eth.h"
#include "model/fw/firmware.h"
#include "model/pci/pci.h"
#include "model/transport/delay.h"
#include "model/transport/train.h"
#include "util/clock.h"
#include "util/heap.h"

struct model *model_create(const struct model_config *config, const struct model_ops *ops,
			   void *opaque)
{
	struct model *model = heap_alloc(sizeof(*model));

	if (!model)
		return NULL;
	model->config = *config;
	model->ops = ops;
	model->opaque = opaque;
	list_init(&model->delayed);
	model->pci = heap_alloc(sizeof(*model->pci));
	model->firmware = heap_alloc(sizeof(*model->firmware));
	if (!model->pci || !model->firmware || engine_create(model)) {
		heap_free(model->firmware);
		heap_free(model->pci);
		heap_free(model);
		return NULL;
	}
	model->firmware->injector.rng.state = config->faults.seed;
	model_reset(model);
	return model;
}

void model_destroy(struct model *model)
{
	if (!model)
		return;
	fw_function_reboot(model);
	engine_destroy(model);
	heap_free(model->firmware);
	heap_free(model->pci);
	heap_free(model);
}

void model_reset(struct model *model)
{
	config_reset(model);
	msix_reset(model);
	fw_function_reboot(model);
	shadow_publish(model);
}

static void run_firmware_once(struct model *model)
{
	model->firmware_due = TIME_NEVER;
	delay_progress(model);
	if (fw_health_dead(model) || !fw_function_progress(model))
		return;
	fw_port_progress(model);
	fw_queue_progress(model);
	page_requests_progress(model);
}

/* Most commands leave something to look at. Left for later, it would wake the host's thread. */
static never_inline void run_firmware(struct model *model)
{
	run_firmware_once(model);
	if (model->now >= model->firmware_due)
		run_firmware_once(model);
}

uint64_t model_progress(struct model *model, uint64_t now)
{
	uint64_t engine_due;

	model->now = now;
	if (model->holds_receipts)
		engine_release_receipts(model);
	if (unlikely(now >= model->firmware_due))
		run_firmware(model);
	engine_due = likely(model->running) ? engine_progress(model) : TIME_NEVER;
	return min_u64(engine_due, model->firmware_due);
}

void model_receive(struct model *model, uint64_t now, const struct model_route *route,
		   const void *packet, size_t length)
{
	model->now = now;
	if (unlikely(!model->running))
		return;
	if (unlikely(route->ethernet))
		eth_receive(model, packet, length);
	else if (route->train)
		train_receive(model, route, packet, length);
	else
		engine_receive(model, route, packet, length);
}

bool model_may_pause(struct model *model)
{
	const struct engine *engine = model->engine;
	const bool awaited = model->answer_awaited;

	model->answer_awaited = false;
	return !awaited && !model->holds_receipts && list_empty(&engine->sending) &&
	       list_empty(&engine->urgent);
}

void model_peer_departed(struct model *model, uint64_t now, uint16_t lid,
			 const _Atomic uint64_t *notes, size_t count)
{
	model->now = now;
	if (model->running)
		engine_peer_departed(model, lid, notes, count);
}

void model_dma_changed(struct model *model)
{
	model->firmware->queue.entries = NULL;
	engine_dma_changed(model);
}

uint64_t model_writes_taken(const struct model *model)
{
	return model->writes_taken;
}

const struct model_counters *model_counters(const struct model *model)
{
	return &model->counters;
}

bool model_roce_enabled(const struct model *model)
{
	return model->port.roce_enabled;
}

bool model_has_carried(const struct model *model)
{
	const struct model_counters *counters = &model->counters;

	return counters->tx_packets || model->carried_frames ||
	       counters->rx_packets > counters->rx_misaddressed + counters->rx_malformed;
}
