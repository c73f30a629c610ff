/* SPDX-License-Identifier: MIT */
/* The health counter and buffer, and the ways in which firmware dies. Only a reset cures it. */
#include "model/fw/firmware.h"
#include "model/pci/pci.h"
#include "util/clock.h"

enum {
	HARDWARE_ID = 0x212,

	/* Needs a reset to recover; the severity is valid, and is "critical". */
	FATAL_SEVERITY = 0x80 | 0x08 | 2,
};

void fw_health_reset(struct model *model)
{
	struct fw_health *health = &model->firmware->health;

	*health = (struct fw_health){};
	prm_set(health_buffer, &health->buffer, fw_ver,
		FW_MAJOR << 24 | FW_MINOR << 16 | FW_SUBMINOR);
	prm_set(health_buffer, &health->buffer, hw_id, HARDWARE_ID);
}

uint32_t fw_health_counter(const struct model *model)
{
	const struct fw_health *health = &model->firmware->health;

	if (health->frozen)
		return health->last_count;

	/* Never zero, which a driver takes for its own first value, and never all ones. */
	return 1 + model->now / NS_PER_MS % (prm_max(init_seg, health_counter) - 1);
}

void fw_health_freeze(struct model *model)
{
	model->firmware->health.last_count = fw_health_counter(model);
	model->firmware->health.frozen = true;
}

void fw_health_crash(struct model *model, enum prm_health_syndrome syndrome)
{
	struct fw_health *health = &model->firmware->health;

	if (health->crashed)
		return;
	fw_health_freeze(model);
	health->crashed = true;
	store_be32(prm_bytes(health_buffer, &health->buffer, assert_var), model->counters.commands);
	prm_set(health_buffer, &health->buffer, rfr_severity, FATAL_SEVERITY);
	prm_set(health_buffer, &health->buffer, synd, syndrome);
	fw_function_review(model);
	shadow_publish(model);
}

void fw_health_remove(struct model *model)
{
	model->pci->removed = true;
	model->pci->bus_master = false;
	fw_function_review(model);
	shadow_publish(model);
}

bool fw_health_dead(const struct model *model)
{
	return model->firmware->health.crashed || model->pci->removed;
}
