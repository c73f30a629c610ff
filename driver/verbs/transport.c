/* SPDX-License-Identifier: MIT */
/*
 * The table of transports. The masks are those of "Modify Queue Pair" in chapter 11 of the
 * InfiniBand specification, which Linux has as qp_state_table.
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

/* In the tables of masks, each entry is { required, optional }. */
static const struct transition_masks rc_masks[QP_TRANSITIONS] = {
	[QP_RESET_TO_INIT] = { INIT_CONNECTED, 0 },
	[QP_INIT_TO_INIT] = { 0, INIT_CONNECTED },
	[QP_INIT_TO_RTR] = { RTR_CONNECTED | RTR_RESPONDER,
			     IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS },
	[QP_RTR_TO_RTS] = { IBV_QP_SQ_PSN | RTS_REQUESTER, RTS_CONNECTED | IBV_QP_MIN_RNR_TIMER },
	[QP_RTS_TO_RTS] = { 0, RTS_CONNECTED | IBV_QP_MIN_RNR_TIMER },
};

static const struct transition_masks uc_masks[QP_TRANSITIONS] = {
	[QP_RESET_TO_INIT] = { INIT_CONNECTED, 0 },
	[QP_INIT_TO_INIT] = { 0, INIT_CONNECTED },
	[QP_INIT_TO_RTR] = { RTR_CONNECTED, IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS },
	[QP_RTR_TO_RTS] = { IBV_QP_SQ_PSN, RTS_CONNECTED },
	[QP_RTS_TO_RTS] = { 0, RTS_CONNECTED },
	[QP_SQE_TO_RTS] = { 0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS },
};

static const struct transition_masks datagram_masks[QP_TRANSITIONS] = {
	[QP_RESET_TO_INIT] = { INIT_DATAGRAM, 0 },
	[QP_INIT_TO_INIT] = { 0, INIT_DATAGRAM },
	[QP_INIT_TO_RTR] = { 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
	[QP_RTR_TO_RTS] = { IBV_QP_SQ_PSN, RTS_DATAGRAM },
	[QP_RTS_TO_RTS] = { 0, RTS_DATAGRAM },
	[QP_SQE_TO_RTS] = { 0, RTS_DATAGRAM },
};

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

int transport_find(enum ibv_qp_type type, const struct transport **transport)
{
	for (size_t i = 0; i < ARRAY_SIZE(transports); i++) {
		if (transports[i].type == type) {
			*transport = &transports[i];
			return 0;
		}
	}
	return refuse(type < IBV_QPT_RAW_PACKET ||
				      (type > IBV_QPT_XRC_RECV && type != IBV_QPT_DRIVER)
			      ? EINVAL
			      : EOPNOTSUPP,
		      "QP type %d is not one of RC, UC and UD", type);
}

uint32_t transport_opcodes(const struct transport *transport, const struct hca *hca)
{
	return transport->opcodes & (device_has_atomics(hca) ? ~0U : ~ATOMICS);
}
