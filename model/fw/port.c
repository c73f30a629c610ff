/* SPDX-License-Identifier: MIT */
/*
 * The state of the one port. The fabric stands in for a subnet manager, so an InfiniBand port has
 * its LID, and is active, as soon as its link is up.
 */
#include <infiniband/verbs.h>
#include <string.h>

#include "model/fw/firmware.h"
#include "util/clock.h"

#define DEFAULT_PKEY 0xffff

/* Room in an Ethernet frame for every header that RoCE can put around a payload. */
#define FRAME_OVERHEAD 128

/* IPv4's smallest MTU, with a header, a tag and the FCS. */
#define SMALLEST_FRAME_MTU 90

static unsigned int default_mtu(const struct model *model)
{
	return model->config.mtu + (model->config.link == MODEL_LINK_ROCE ? FRAME_OVERHEAD : 0);
}

void fw_port_reset(struct model *model)
{
	struct card_gid *first = &model->port.gids[0];

	model->firmware->port = (struct fw_port){
		.state = PORT_DOWN,
		.fails_at = TIME_NEVER,
		.mtu = card_is_virtual(model) ? fw_port_max_mtu(model) : default_mtu(model),
		.description = "bareverbs model of a ConnectX-6 Dx",
	};
	memset(&model->port, 0, sizeof(model->port));
	model->port.pkeys[0] = DEFAULT_PKEY;
	model->port.vport.mtu = default_mtu(model);
	fw_port_apply_mtu(model);
	for (unsigned int i = 0; model->ops->address_set && i < CARD_GIDS; i++)
		model->ops->address_set(model->opaque, i, model->port.gids[i].gid);
	if (model->config.link == MODEL_LINK_IB) {
		model->port.lid = model->config.lid;
		first->valid = true;
		store_be64(first->gid, PORT_SUBNET_PREFIX);
		store_be64(first->gid + sizeof(be64), model->config.guid);
	}
}

static enum port_state rightful_state(const struct model *model)
{
	const struct fw_port *port = &model->firmware->port;

	if (!port->admin_up || model->now < port->trained_at || model->now >= port->fails_at)
		return PORT_DOWN;
	if (model->config.link == MODEL_LINK_IB && model->config.faults.port_init)
		return PORT_INIT;
	return PORT_ACTIVE;
}

static void announce(struct model *model)
{
	static const uint8_t subtypes[] = {
		[PORT_DOWN] = PRM_PORT_CHANGE_SUBTYPE_DOWN,
		[PORT_INIT] = PRM_PORT_CHANGE_SUBTYPE_INITIALIZED,
		[PORT_ACTIVE] = PRM_PORT_CHANGE_SUBTYPE_ACTIVE,
	};
	struct prm_eqe eqe = {};
	struct prm_eqe_port_state *data = prm_bytes(eqe, &eqe, data);

	prm_set(eqe, &eqe, type, PRM_EVENT_TYPE_PORT_CHANGE);
	prm_set(eqe, &eqe, sub_type, subtypes[model->firmware->port.state]);
	prm_set(eqe_port_state, data, port, PORT_NUMBER);
	card_post_event(model, &eqe);
}

/* True if the state changed. */
static bool settle(struct model *model)
{
	struct fw_port *port = &model->firmware->port;
	enum port_state before = port->state;

	port->state = rightful_state(model);
	model->port.active = port->state == PORT_ACTIVE;
	if (model->now < port->trained_at)
		firmware_wake(model, port->trained_at);
	if (model->now < port->fails_at)
		firmware_wake(model, port->fails_at);
	return port->state != before;
}

static void set_admin(struct model *model, bool up)
{
	struct fw_port *port = &model->firmware->port;

	if (up && !port->admin_up)
		port->trained_at = model->now + model->config.faults.link_delay_ms * NS_PER_MS;
	port->admin_up = up;
}

void fw_port_start(struct model *model)
{
	const struct fault_option *fault = &model->config.faults.link_down_ms;
	struct fw_port *port = &model->firmware->port;

	set_admin(model,
		  card_is_virtual(model) || !prm_get(cmd_hca_cap, &model->caps, disable_link_up));
	if (fault->set)
		port->fails_at = model->now + (uint64_t)fault->value * NS_PER_MS;
	settle(model);
}

void fw_port_progress(struct model *model)
{
	if (settle(model))
		announce(model);
}

void fw_port_set_admin(struct model *model, bool up)
{
	set_admin(model, up);

	/* Being told to come up retrains the link, so even a port that was up reports it. */
	if (settle(model) || model->firmware->port.state != PORT_DOWN)
		announce(model);
}

enum fw_port_physical_state fw_port_physical_state(const struct model *model)
{
	const struct fw_port *port = &model->firmware->port;

	if (port->state != PORT_DOWN)
		return PORT_LINK_UP;
	return port->admin_up ? PORT_POLLING : PORT_DISABLED;
}

uint16_t fw_port_lid(const struct model *model)
{
	return model->config.faults.port_init ? 0 : model->port.lid;
}

uint32_t fw_port_capabilities(const struct model *model)
{
	return IBV_PORT_SYS_IMAGE_GUID_SUP | IBV_PORT_EXTENDED_SPEEDS_SUP |
	       model->firmware->port.services;
}

unsigned int fw_port_max_mtu(const struct model *model)
{
	return model->config.link == MODEL_LINK_ROCE && !model->config.roce_only
		       ? MODEL_FRAME_MAX
		       : default_mtu(model);
}

int fw_port_check_mtu(struct model *model, unsigned int mtu)
{
	unsigned int most = fw_port_max_mtu(model);
	unsigned int least = model->config.link == MODEL_LINK_ROCE ? SMALLEST_FRAME_MTU : most;

	if (mtu < least || mtu > most)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "the MTU can be from %u to %u, not %u", least, most, mtu);
	return PRM_CMD_STAT_OK;
}

void fw_port_apply_mtu(struct model *model)
{
	model->port.mtu = min_u64(model->firmware->port.mtu, model->port.vport.mtu);
}
