/* SPDX-License-Identifier: MIT */
/* The states of the function, from boot to teardown, and the commands that move between them. */
#include <string.h>

#include "model/engine.h"
#include "model/fw/firmware.h"
#include "model/pci/pci.h"
#include "model/transport/delay.h"
#include "util/clock.h"

#define ISSI 1

/* A slow firmware is busy again, this long at most, once it has been given its queue. */
#define QUEUE_SETUP_MS 10

void fw_function_review(struct model *model)
{
	const bool was_running = model->running;

	model->running = model->firmware->state == FW_RUNNING && model->pci->bus_master &&
			 !fw_health_dead(model);
	if (was_running && !model->running) {
		delay_halt(model);
		engine_halt(model);
	}
	firmware_wake(model, 0);
}

static void enter(struct model *model, enum fw_state state)
{
	model->firmware->state = state;
	fw_function_review(model);
}

static void forget_objects(struct model *model)
{
	engine_reset(model);
	objects_reset(model);
	page_requests_reset(model);
	fw_port_reset(model);
}

static void forget_driver(struct model *model)
{
	forget_objects(model);
	fw_pages_reset(model);
	fw_caps_reset(model);
	model->firmware->issi_set = false;
}

static void start_initializing(struct firmware *fw, uint64_t milliseconds)
{
	fw->initializing = milliseconds;
	fw->boot_time = milliseconds * NS_PER_MS;
	fw->ready_at = 0;
}

void fw_function_reboot(struct model *model)
{
	struct firmware *fw = model->firmware;

	forget_driver(model);
	fw_queue_reset(model);
	fw_health_reset(model);
	fw->disable_requested = false;
	start_initializing(fw, model->config.faults.boot_delay_ms);
	fw->initializing |= model->config.faults.boot_fail;
	enter(model, FW_DISABLED);
}

bool fw_function_progress(struct model *model)
{
	struct firmware *fw = model->firmware;

	if (!fw->initializing)
		return true;
	if (model->config.faults.boot_fail)
		return false;
	if (!fw->ready_at)
		fw->ready_at = model->now + fw->boot_time;
	fw->initializing = model->now < fw->ready_at;
	if (fw->initializing)
		firmware_wake(model, fw->ready_at);
	return !fw->initializing;
}

static void take_queue(struct model *model, uint32_t word)
{
	struct firmware *fw = model->firmware;

	if (fw->initializing)
		card_violation(model, "the command queue's address was written while firmware was "
				      "initializing; wait for that bit to clear first");
	else if (!shadow_covers(model, 0))
		start_initializing(fw, min_u64(model->config.faults.boot_delay_ms, QUEUE_SETUP_MS));

	/* A driver that follows one which did not close finds the function as new. */
	forget_driver(model);
	fw->disable_requested = false;
	fw_queue_place(model, word);
	enter(model, FW_DISABLED);
}

static void stop(struct model *model)
{
	forget_driver(model);
	fw_queue_reset(model);
	enter(model, FW_STOPPED);
}

static void disable_interface(struct model *model)
{
	struct firmware *fw = model->firmware;

	if (!(fw->state & (FW_PREPARED | FW_STOPPED))) {
		card_violation(model,
			       "the interface was disabled without a successful TEARDOWN_HCA "
			       "that prepares for fast teardown");
		return;
	}
	fw->disable_requested = true;
	if (!model->config.faults.stuck_fast_teardown)
		stop(model);
}

void fw_function_write_interface(struct model *model, uint32_t word)
{
	unsigned int mode = prm_from(init_seg, word, nic_interface);

	if (mode == PRM_NIC_IFC_SW_RESET) {
		fw_health_reset(model);
		stop(model);
	} else if (fw_health_dead(model)) {
		return;
	} else if (mode == PRM_NIC_IFC_FULL) {
		take_queue(model, word);
	} else if (mode == PRM_NIC_IFC_DISABLED) {
		disable_interface(model);
	} else {
		card_violation(model,
			       "interface mode %u is not offered; is the command queue "
			       "aligned to 4 KiB?",
			       mode);
	}
}

static int refuse_function(struct model *model)
{
	return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "the card has only function 0");
}

static int enable_hca(struct model *model, struct command *command)
{
	const struct prm_enable_hca_in *in = command->in;

	if (prm_get(enable_hca_in, in, function_id) ||
	    prm_get(enable_hca_in, in, embedded_cpu_function))
		return refuse_function(model);
	enter(model, FW_ENABLED);
	return PRM_CMD_STAT_OK;
}

static int disable_hca(struct model *model, struct command *command)
{
	const struct prm_disable_hca_in *in = command->in;

	if (prm_get(disable_hca_in, in, function_id) ||
	    prm_get(disable_hca_in, in, embedded_cpu_function))
		return refuse_function(model);

	/* After a fault, the driver may have had no way to get its pages back. */
	if (model->counters.firmware_pages && !model->firmware->injector.struck)
		card_violation(model,
			       "DISABLE_HCA while firmware holds %u pages; reclaim them first",
			       (unsigned int)model->counters.firmware_pages);
	forget_driver(model);
	enter(model, FW_DISABLED);
	return PRM_CMD_STAT_OK;
}

static int query_issi(struct model *model, struct command *command)
{
	struct prm_query_issi_out *out = command->out;

	prm_set(query_issi_out, out, current_issi, model->firmware->issi_set ? ISSI : 0);
	prm_set(query_issi_out, out, supported_issi_dw0, 1 << ISSI);
	return PRM_CMD_STAT_OK;
}

static int set_issi(struct model *model, struct command *command)
{
	const struct prm_set_issi_in *in = command->in;

	if (prm_get(set_issi_in, in, current_issi) != ISSI)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "the only ISSI is %d", ISSI);
	model->firmware->issi_set = true;
	return PRM_CMD_STAT_OK;
}

static int init_hca(struct model *model, struct command *command)
{
	if (model->counters.firmware_pages < FW_BOOT_PAGES + FW_INIT_PAGES)
		return card_refuse(model, PRM_CMD_STAT_BAD_SYS_STATE_ERR,
				   "INIT_HCA needs the boot pages and the init pages");
	enter(model, FW_RUNNING);
	fw_port_start(model);
	return PRM_CMD_STAT_OK;
}

static int prepare_fast_teardown(struct model *model, struct prm_teardown_hca_out *out)
{
	if (!prm_get(cmd_hca_cap, &model->caps, fast_teardown))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "fast teardown is not offered");
	if (model->config.faults.refuse_fast_teardown)
		prm_set(teardown_hca_out, out, state, PRM_TEARDOWN_HCA_OUT_FORCE_STATE_FAIL);
	else
		enter(model, FW_PREPARED);
	return PRM_CMD_STAT_OK;
}

static int teardown_hca(struct model *model, struct command *command)
{
	const struct prm_teardown_hca_in *in = command->in;
	unsigned int profile = prm_get(teardown_hca_in, in, profile);

	if (profile == PRM_TEARDOWN_HCA_IN_PROFILE_PREPARE_FAST_TEARDOWN)
		return prepare_fast_teardown(model, command->out);
	if (profile != PRM_TEARDOWN_HCA_IN_PROFILE_GRACEFUL_CLOSE)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "teardown profile %u is not offered", profile);
	forget_objects(model);
	enter(model, FW_ENABLED);
	return PRM_CMD_STAT_OK;
}

static int query_adapter(struct model *model, struct command *command)
{
	static const char board[] = "BAREVERBS_MODEL";
	struct prm_query_adapter_out *out = command->out;
	struct prm_query_adapter_param_block *adapter =
		prm_child(query_adapter_out, out, query_adapter_struct);

	prm_set(query_adapter_param_block, adapter, ieee_vendor_id, FW_VENDOR_OUI);
	memcpy(prm_bytes(query_adapter_param_block, adapter, vsd_contd_psid), board, sizeof(board));
	return PRM_CMD_STAT_OK;
}

/* A card passes the text on to its management controller. The trace is all that we have. */
static int set_driver_version(struct model *model, struct command *command)
{
	return PRM_CMD_STAT_OK;
}

static int nop(struct model *model, struct command *command)
{
	return PRM_CMD_STAT_OK;
}

const struct firmware_command fw_function_commands[] = {
	FW_COMMAND(ENABLE_HCA, enable_hca, FW_DISABLED),
	FW_COMMAND(DISABLE_HCA, disable_hca, FW_ENABLED),
	FW_COMMAND(QUERY_ISSI, query_issi, FW_ENABLED | FW_RUNNING),
	FW_COMMAND(SET_ISSI, set_issi, FW_ENABLED),
	FW_COMMAND_SIZED(INIT_HCA, prm_offset(init_hca_in, sw_owner_id),
			 sizeof(struct prm_init_hca_out), init_hca, FW_ENABLED),
	FW_COMMAND(TEARDOWN_HCA, teardown_hca, FW_RUNNING),
	FW_COMMAND(QUERY_ADAPTER, query_adapter, FW_ENABLED | FW_RUNNING),
	FW_COMMAND(SET_DRIVER_VERSION, set_driver_version, FW_RUNNING),
	FW_COMMAND(QUERY_LAG, nop, FW_RUNNING), /* a reply of zeros: the port is in no bond */
	FW_COMMAND(NOP, nop, FW_ENABLED | FW_RUNNING),
	{},
};
