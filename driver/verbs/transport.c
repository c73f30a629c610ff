/* SPDX-License-Identifier: MIT */
/*
 * The table of transports. The masks are those of "Modify Queue Pair" in chapter 11 of the
 * InfiniBand specification, which Linux has as qp_state_table. DC's are those of
 * modify_dci_qp_is_ok() and mlx5_ib_modify_dct(), and what XRC ignores is as in modify_qp_mask().
 */
#include "verbs/transport.h"

#include "util/log.h"
#include "verbs/query.h"

#define SENDS (1U << IBV_WR_SEND | 1U << IBV_WR_SEND_WITH_IMM)
#define WRITES (1U << IBV_WR_RDMA_WRITE | 1U << IBV_WR_RDMA_WRITE_WITH_IMM)
#define READS (1U << IBV_WR_RDMA_READ)
#define ATOMICS (1U << IBV_WR_ATOMIC_CMP_AND_SWP | 1U << IBV_WR_ATOMIC_FETCH_AND_ADD)
#define KEY_CHANGES (1U << IBV_WR_LOCAL_INV | 1U << IBV_WR_BIND_MW | 1U << IBV_WR_SEND_WITH_INV)

#define INIT_CONNECTED (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define INIT_DATAGRAM (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
#define RTR_CONNECTED (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RTR_RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RTS_REQUESTER \
	(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define RTS_CONNECTED (IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MIG_STATE)
#define RTS_DATAGRAM (IBV_QP_CUR_STATE | IBV_QP_QKEY)

static const struct transition_masks rc_masks[QP_TRANSITIONS] = {
	[QP_RESET_TO_INIT] = { .required = INIT_CONNECTED },
	[QP_INIT_TO_INIT] = { .optional = INIT_CONNECTED },
	[QP_INIT_TO_RTR] = { .required = RTR_CONNECTED | RTR_RESPONDER,
			     .optional = IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS },
	[QP_RTR_TO_RTS] = { .required = IBV_QP_SQ_PSN | RTS_REQUESTER,
			    .optional = RTS_CONNECTED | IBV_QP_MIN_RNR_TIMER },
	[QP_RTS_TO_RTS] = { .optional = RTS_CONNECTED | IBV_QP_MIN_RNR_TIMER },
};

static const struct transition_masks uc_masks[QP_TRANSITIONS] = {
	[QP_RESET_TO_INIT] = { .required = INIT_CONNECTED },
	[QP_INIT_TO_INIT] = { .optional = INIT_CONNECTED },
	[QP_INIT_TO_RTR] = { .required = RTR_CONNECTED,
			     .optional = IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS },
	[QP_RTR_TO_RTS] = { .required = IBV_QP_SQ_PSN, .optional = RTS_CONNECTED },
	[QP_RTS_TO_RTS] = { .optional = RTS_CONNECTED },
	[QP_SQE_TO_RTS] = { .optional = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS },
};

static const struct transition_masks datagram_masks[QP_TRANSITIONS] = {
	[QP_RESET_TO_INIT] = { .required = INIT_DATAGRAM },
	[QP_INIT_TO_INIT] = { .optional = INIT_DATAGRAM },
	[QP_INIT_TO_RTR] = { .optional = IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
	[QP_RTR_TO_RTS] = { .required = IBV_QP_SQ_PSN, .optional = RTS_DATAGRAM },
	[QP_RTS_TO_RTS] = { .optional = RTS_DATAGRAM },
	[QP_SQE_TO_RTS] = { .optional = RTS_DATAGRAM },
};

static const struct transition_masks xrc_send_masks[QP_TRANSITIONS] = {
	[QP_RESET_TO_INIT] = { .required = INIT_CONNECTED },
	[QP_INIT_TO_INIT] = { .optional = INIT_CONNECTED },
	[QP_INIT_TO_RTR] = { .required = RTR_CONNECTED,
			     .optional = IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS },
	[QP_RTR_TO_RTS] = { .required = IBV_QP_SQ_PSN | RTS_REQUESTER, .optional = RTS_CONNECTED },
	[QP_RTS_TO_RTS] = { .optional = RTS_CONNECTED },
};

static const struct transition_masks xrc_recv_masks[QP_TRANSITIONS] = {
	[QP_RESET_TO_INIT] = { .required = INIT_CONNECTED },
	[QP_INIT_TO_INIT] = { .optional = INIT_CONNECTED },
	[QP_INIT_TO_RTR] = { .required = RTR_CONNECTED | RTR_RESPONDER,
			     .optional = IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS },
	[QP_RTR_TO_RTS] = { .required = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT,
			    .optional = RTS_CONNECTED | IBV_QP_MIN_RNR_TIMER },
	[QP_RTS_TO_RTS] = { .optional = RTS_CONNECTED | IBV_QP_MIN_RNR_TIMER },
};

static const struct transition_masks dci_masks[QP_TRANSITIONS] = {
	[QP_RESET_TO_INIT] = { .required = IBV_QP_PKEY_INDEX | IBV_QP_PORT },
	[QP_INIT_TO_INIT] = { .optional = IBV_QP_PKEY_INDEX | IBV_QP_PORT },
	[QP_INIT_TO_RTR] = { .required = IBV_QP_PATH_MTU,
			     .optional = IBV_QP_PKEY_INDEX | IBV_QP_AV },
	[QP_RTR_TO_RTS] = { .required = IBV_QP_SQ_PSN | RTS_REQUESTER },
};

static const struct transition_masks dct_masks[QP_TRANSITIONS] = {
	[QP_TO_RESET] = { .refused = true },
	[QP_TO_ERR] = { .refused = true },
	[QP_RESET_TO_INIT] = { .required = INIT_CONNECTED },
	[QP_INIT_TO_INIT] = { .refused = true },
	[QP_INIT_TO_RTR] = { .required = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER },
	[QP_RTR_TO_RTS] = { .refused = true },
};

static const struct transition_masks raw_masks[QP_TRANSITIONS] = {
	[QP_RESET_TO_INIT] = { .required = IBV_QP_PORT },
};

static const struct transition_masks work_queue_masks[QP_TRANSITIONS];

static const struct transition_masks rss_masks[QP_TRANSITIONS] = {
	[QP_TO_RESET] = { .refused = true },
	[QP_TO_ERR] = { .refused = true },
	[QP_RESET_TO_INIT] = { .refused = true },
};

#define SELF_LOOPBACK \
	(MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC | MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_MC)

static const struct transport transports[] = {
	{
		.name = "RC",
		.type = IBV_QPT_RC,
		.service = PRM_QP_ST_RC,
		.opcodes = SENDS | WRITES | READS | ATOMICS | KEY_CHANGES,
		.sends = true,
		.receives = true,
		.connected = true,
		.reliable = true,
		.masks = rc_masks,
	},
	{
		.name = "UC",
		.type = IBV_QPT_UC,
		.service = PRM_QP_ST_UC,
		.opcodes = SENDS | WRITES | KEY_CHANGES,
		.sends = true,
		.receives = true,
		.connected = true,
		.masks = uc_masks,
	},
	{
		.name = "UD",
		.type = IBV_QPT_UD,
		.service = PRM_QP_ST_UD,
		.opcodes = SENDS,
		.addressing = ADDRESS_DATAGRAM,
		.address_size = sizeof(struct prm_av),
		.sends = true,
		.receives = true,
		.fixed_mtu = IBV_MTU_4096,
		.masks = datagram_masks,
	},
	{
		.name = "XRC send",
		.type = IBV_QPT_XRC_SEND,
		.service = PRM_QP_ST_XRC,
		.capability = prm_field_cmd_hca_cap__xrc,
		.opcodes = SENDS | WRITES | READS | ATOMICS | KEY_CHANGES,
		.addressing = ADDRESS_XRC,
		.address_size = sizeof(struct prm_wqe_xrc),
		.sends = true,
		.connected = true,
		.reliable = true,
		.xrc = true,
		.masks = xrc_send_masks,
		.ignored = RTR_RESPONDER,
	},
	{
		.name = "XRC receive",
		.type = IBV_QPT_XRC_RECV,
		.service = PRM_QP_ST_XRC,
		.capability = prm_field_cmd_hca_cap__xrc,
		.connected = true,
		.reliable = true,
		.xrc = true,
		.in_xrc_domain = true,
		.masks = xrc_recv_masks,
		.ignored = RTS_REQUESTER & ~IBV_QP_TIMEOUT,
	},
	{
		.name = "DC initiator",
		.type = IBV_QPT_DRIVER,
		.dc_type = MLX5DV_DCTYPE_DCI,
		.service = PRM_QP_ST_DCI,
		.capability = prm_field_cmd_hca_cap__dct,
		.opcodes = SENDS | WRITES | READS | ATOMICS | KEY_CHANGES,
		.addressing = ADDRESS_DC,
		.address_size = sizeof(struct prm_av),
		.sends = true,
		.reliable = true,
		.masks = dci_masks,
		.ignored = IBV_QP_MIN_RNR_TIMER,
	},
	{
		.name = "DC target",
		.type = IBV_QPT_DRIVER,
		.dc_type = MLX5DV_DCTYPE_DCT,
		.service = PRM_QP_ST_DCT,
		.capability = prm_field_cmd_hca_cap__dct,
		.receives = true,
		.reliable = true,
		.dc_target = true,
		.masks = dct_masks,
	},
	{
		.name = "raw-packet",
		.type = IBV_QPT_RAW_PACKET,
		.capability = prm_field_cmd_hca_cap__eth_net_offloads,
		.opcodes = 1U << IBV_WR_SEND | 1U << IBV_WR_TSO,
		.sends = true,
		.receives = true,
		.frames = true,
		.init_attributes = IBV_QP_INIT_ATTR_MAX_TSO_HEADER,
		.create_flags = IBV_QP_CREATE_CVLAN_STRIPPING,
		.dv_flags = SELF_LOOPBACK,
		.masks = raw_masks,
	},
};

const struct transport transport_rss = {
	.name = "RSS",
	.type = IBV_QPT_RAW_PACKET,
	.frames = true,
	.init_attributes = IBV_QP_INIT_ATTR_RX_HASH | IBV_QP_INIT_ATTR_IND_TABLE,
	.dv_flags = SELF_LOOPBACK,
	.masks = rss_masks,
};

const struct transport transport_work_queue = {
	.name = "work queue",
	.type = IBV_QPT_RAW_PACKET,
	.receives = true,
	.frames = true,
	.create_flags = IBV_QP_CREATE_CVLAN_STRIPPING,
	.masks = work_queue_masks,
};

/* Verbs have no type for it. Linux's __mlx5_ib_modify_qp() gives it the MTU of one MAD. */
const struct transport transport_gsi = {
	.name = "GSI",
	.type = IBV_QPT_UD,
	.service = PRM_QP_ST_QP1,
	.opcodes = SENDS,
	.addressing = ADDRESS_DATAGRAM,
	.address_size = sizeof(struct prm_av),
	.sends = true,
	.receives = true,
	.fixed_mtu = IBV_MTU_256,
	.masks = datagram_masks,
};

int transport_find(const struct hca *hca, enum ibv_qp_type type,
		   const struct mlx5dv_qp_init_attr *dv, const struct transport **transport)
{
	const unsigned int dc_type =
		dv && dv->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DC ? dv->dc_init_attr.dc_type : 0;

	for (const struct transport *row = transports; row < transports + ARRAY_SIZE(transports);
	     row++) {
		if (row->type != type || row->dc_type != dc_type)
			continue;
		if (row->capability && !prm_read(&hca->caps.general, row->capability))
			return refuse(EOPNOTSUPP, "the card has no %s QPs", row->name);
		*transport = row;
		return 0;
	}
	if (type == IBV_QPT_DRIVER || dc_type)
		return refuse(EINVAL,
			      "a DC QP has IBV_QPT_DRIVER, and is an initiator or a target");
	return refuse(EINVAL, "QP type %d is not one of RC, UC, UD, XRC, DC and raw packet", type);
}

uint32_t transport_opcodes(const struct transport *transport, const struct hca *hca)
{
	return transport->opcodes & (device_has_atomics(hca) ? ~0U : ~ATOMICS);
}
