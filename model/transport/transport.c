/* SPDX-License-Identifier: MIT */
/*
 * The table of transports. The opcodes are those of the InfiniBand specification's table of
 * operations by service type, and the optional parameters follow opt_mask in Linux's mlx5_ib.
 */
#include "model/transport/dc.h"
#include "model/transport/xrc.h"

#define OPCODE(name) (UINT64_C(1) << PRM_OPCODE_##name)
#define LOCAL_WORK (OPCODE(NOP) | OPCODE(UMR))
#define SENDS (OPCODE(SEND) | OPCODE(SEND_IMM))
#define WRITES (OPCODE(RDMA_WRITE) | OPCODE(RDMA_WRITE_IMM))
#define RELIABLE_WORK                                                                     \
	(OPCODE(SEND_INVAL) | OPCODE(RDMA_READ) | OPCODE(ATOMIC_CS) | OPCODE(ATOMIC_FA) | \
	 OPCODE(ATOMIC_MASKED_CS) | OPCODE(ATOMIC_MASKED_FA))

#define ACCESS (PRM_QP_OPTPAR_RRE | PRM_QP_OPTPAR_RAE | PRM_QP_OPTPAR_RWE)
#define PKEY PRM_QP_OPTPAR_PKEY_INDEX
#define PORT PRM_QP_OPTPAR_PRI_PORT
#define QKEY PRM_QP_OPTPAR_Q_KEY
#define RNR PRM_QP_OPTPAR_RNR_TIMEOUT
#define RWE PRM_QP_OPTPAR_RWE
#define MIGRATION PRM_QP_OPTPAR_PM_STATE

/* clang-format off */
#define RELIABLE_OPTIONS {                       \
	[INIT_TO_INIT] = ACCESS | PKEY | PORT,   \
	[INIT_TO_RTR] = ACCESS | PKEY,           \
	[RTR_TO_RTS] = ACCESS | RNR | MIGRATION, \
	[RTS_TO_RTS] = ACCESS | RNR | MIGRATION, \
	[SQE_TO_RTS] = ACCESS | RNR,             \
}

/* The two management QPs differ from other datagram QPs only in their numbers. */
#define DATAGRAM(its_name, its_type) {                \
	.name = (its_name),                           \
	.type = (its_type),                           \
	.service = SERVICE_UD,                        \
	.address_size = sizeof(struct prm_av),        \
	.odp_caps = prm_offset(odp_cap, ud_odp_caps), \
	.has_send_queue = true,                       \
	.has_receive_queue = true,                    \
	.single_packet = true,                        \
	.opcodes = LOCAL_WORK | SENDS,                \
	.options = {                                  \
		[INIT_TO_INIT] = QKEY | PKEY | PORT,  \
		[INIT_TO_RTR] = QKEY | PKEY,          \
		[RTR_TO_RTS] = QKEY,                  \
		[RTS_TO_RTS] = QKEY,                  \
		[SQE_TO_RTS] = QKEY,                  \
	},                                            \
	.receive = datagram_receive,                  \
}

static const struct model_transport transports[] = {
	{
		.name = "RC",
		.type = PRM_QP_ST_RC,
		.service = SERVICE_RC,
		.odp_caps = prm_offset(odp_cap, rc_odp_caps),
		.has_send_queue = true,
		.has_receive_queue = true,
		.reliable = true,
		.connected = true,
		.opcodes = LOCAL_WORK | SENDS | WRITES | RELIABLE_WORK,
		.options = RELIABLE_OPTIONS,
		.receive = responder_receive,
	},
	{
		.name = "UC",
		.type = PRM_QP_ST_UC,
		.service = SERVICE_UC,
		.odp_caps = prm_offset(odp_cap, uc_odp_caps),
		.has_send_queue = true,
		.has_receive_queue = true,
		.connected = true,
		.opcodes = LOCAL_WORK | SENDS | WRITES,
		.options = {
			[INIT_TO_INIT] = RWE | PKEY | PORT,
			[INIT_TO_RTR] = RWE | PKEY,
			[RTR_TO_RTS] = RWE | MIGRATION,
			[RTS_TO_RTS] = RWE | MIGRATION,
			[SQE_TO_RTS] = RWE,
		},
		.receive = responder_receive,
	},
	{
		/* A send QP has a send queue, and a receive QP has none. */
		.name = "XRC",
		.type = PRM_QP_ST_XRC,
		.service = SERVICE_XRC,
		.address_size = sizeof(struct prm_wqe_xrc),
		.odp_caps = prm_offset(odp_cap, xrc_odp_caps),
		.has_send_queue = true,
		.reliable = true,
		.connected = true,
		.opcodes = LOCAL_WORK | SENDS | WRITES | RELIABLE_WORK,
		.options = RELIABLE_OPTIONS,
		.open = xrc_open,
		.add_headers = xrc_add_headers,
		.receive = responder_receive,
	},
	{
		.name = "DCI",
		.type = PRM_QP_ST_DCI,
		.service = SERVICE_DC,
		.address_size = sizeof(struct prm_av),
		.odp_caps = prm_offset(odp_cap, dc_odp_caps),
		.has_send_queue = true,
		.reliable = true,
		.opcodes = LOCAL_WORK | SENDS | WRITES | RELIABLE_WORK,
		.options = RELIABLE_OPTIONS,
		.aim = dci_aim,
		.add_headers = dci_add_headers,
	},
	{
		/* One connection of a DC target, which makes it. CREATE_QP does not. */
		.name = "DCT",
		.type = PRM_QP_ST_DCT,
		.service = SERVICE_DC,
		.odp_caps = prm_offset(odp_cap, dc_odp_caps),
		.has_receive_queue = true,
		.reliable = true,
		.connected = true,
		.receive = dct_receive,
	},
	DATAGRAM("UD", PRM_QP_ST_UD),
	DATAGRAM("SMI", PRM_QP_ST_QP0),
	DATAGRAM("GSI", PRM_QP_ST_QP1),
	{
		/* The kernel's QP for changing keys. It has RC's states, and no peer. */
		.name = "UMR",
		.type = PRM_QP_ST_REG_UMR,
		.service = SERVICE_RC,
		.odp_caps = prm_offset(odp_cap, rc_odp_caps),
		.has_send_queue = true,
		.has_receive_queue = true,
		.reliable = true,
		.connected = true,
		.opcodes = LOCAL_WORK,
		.options = RELIABLE_OPTIONS,
	},
};
/* clang-format on */

const struct model_transport *model_transport_find(unsigned int type)
{
	for (size_t i = 0; i < ARRAY_SIZE(transports); i++) {
		if (transports[i].type == type)
			return &transports[i];
	}
	return NULL;
}
