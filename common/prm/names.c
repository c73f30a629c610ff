/* SPDX-License-Identifier: MIT */
/* The names of the card's codes. */
#include "prm/print.h"

struct name {
	unsigned int code;
	const char *text;
};

static const char *find_name(const struct name *names, size_t count, unsigned int code)
{
	for (size_t i = 0; i < count; i++)
		if (names[i].code == code)
			return names[i].text;
	return "unknown";
}

#define name_of(code, names) find_name(names, ARRAY_SIZE(names), code)

static const struct name commands[] = {
#define COMMAND(name, opcode, stem) { opcode, #name },
#define OPAQUE(name, opcode) { opcode, #name },
#include "prm/commands.def"
};

static const struct name statuses[] = {
	{ PRM_CMD_STAT_OK, "OK" },
	{ PRM_CMD_STAT_INT_ERR, "internal error" },
	{ PRM_CMD_STAT_BAD_OP_ERR, "bad operation" },
	{ PRM_CMD_STAT_BAD_PARAM_ERR, "bad parameter" },
	{ PRM_CMD_STAT_BAD_SYS_STATE_ERR, "bad system state" },
	{ PRM_CMD_STAT_BAD_RES_ERR, "bad resource" },
	{ PRM_CMD_STAT_RES_BUSY, "resource busy" },
	{ PRM_CMD_STAT_LIM_ERR, "limit exceeded" },
	{ PRM_CMD_STAT_BAD_RES_STATE_ERR, "bad resource state" },
	{ PRM_CMD_STAT_IX_ERR, "bad index" },
	{ PRM_CMD_STAT_NO_RES_ERR, "no resources" },
	{ PRM_CMD_STAT_BAD_QP_STATE_ERR, "bad QP state" },
	{ PRM_CMD_STAT_BAD_PKT_ERR, "bad packet" },
	{ PRM_CMD_STAT_BAD_SIZE_OUTS_CQES_ERR, "too many outstanding CQEs" },
	{ PRM_CMD_STAT_BAD_INP_LEN_ERR, "bad input length" },
	{ PRM_CMD_STAT_BAD_OUTP_LEN_ERR, "bad output length" },
};

static const struct name deliveries[] = {
	{ PRM_CMD_DELIVERY_STAT_OK, "delivered" },
	{ PRM_CMD_DELIVERY_STAT_SIGNAT_ERR, "wrong signature" },
	{ PRM_CMD_DELIVERY_STAT_TOK_ERR, "wrong token" },
	{ PRM_CMD_DELIVERY_STAT_BAD_BLK_NUM_ERR, "wrong block number" },
	{ PRM_CMD_DELIVERY_STAT_OUT_PTR_ALIGN_ERR, "misaligned output mailbox" },
	{ PRM_CMD_DELIVERY_STAT_IN_PTR_ALIGN_ERR, "misaligned input mailbox" },
	{ PRM_CMD_DELIVERY_STAT_FW_ERR, "firmware error" },
	{ PRM_CMD_DELIVERY_STAT_IN_LENGTH_ERR, "wrong input length" },
	{ PRM_CMD_DELIVERY_STAT_OUT_LENGTH_ERR, "wrong output length" },
	{ PRM_CMD_DELIVERY_STAT_RES_FLD_NOT_CLR_ERR, "reserved field is not zero" },
	{ PRM_CMD_DELIVERY_STAT_CMD_DESCR_ERR, "wrong entry type" },
};

static const struct name healths[] = {
	{ PRM_INITIAL_SEG_HEALTH_SYNDROME_FW_INTERNAL_ERR, "firmware internal error" },
	{ PRM_INITIAL_SEG_HEALTH_SYNDROME_DEAD_IRISC, "a processor does not respond" },
	{ PRM_INITIAL_SEG_HEALTH_SYNDROME_HW_FATAL_ERR, "fatal hardware error" },
	{ PRM_INITIAL_SEG_HEALTH_SYNDROME_FW_CRC_ERR, "firmware CRC error" },
	{ PRM_INITIAL_SEG_HEALTH_SYNDROME_ICM_FETCH_PCI_ERR, "PCI error on a firmware page" },
	{ PRM_INITIAL_SEG_HEALTH_SYNDROME_ICM_PAGE_ERR, "bad firmware page" },
	{ PRM_INITIAL_SEG_HEALTH_SYNDROME_ASYNCHRONOUS_EQ_BUF_OVERRUN, "event queue overrun" },
	{ PRM_INITIAL_SEG_HEALTH_SYNDROME_EQ_IN_ERR, "event queue in error" },
	{ PRM_INITIAL_SEG_HEALTH_SYNDROME_EQ_INV, "invalid event queue" },
	{ PRM_INITIAL_SEG_HEALTH_SYNDROME_FFSER_ERR, "FFSER error" },
	{ PRM_INITIAL_SEG_HEALTH_SYNDROME_HIGH_TEMP_ERR, "too hot" },
};

#define NAMED(prefix, name)         \
	{                           \
		prefix##name, #name \
	}

static const struct name events[] = {
	NAMED(PRM_EVENT_TYPE_, COMP),
	NAMED(PRM_EVENT_TYPE_, PATH_MIG),
	NAMED(PRM_EVENT_TYPE_, COMM_EST),
	NAMED(PRM_EVENT_TYPE_, SQ_DRAINED),
	NAMED(PRM_EVENT_TYPE_, CQ_ERROR),
	NAMED(PRM_EVENT_TYPE_, WQ_CATAS_ERROR),
	NAMED(PRM_EVENT_TYPE_, PATH_MIG_FAILED),
	NAMED(PRM_EVENT_TYPE_, INTERNAL_ERROR),
	NAMED(PRM_EVENT_TYPE_, PORT_CHANGE),
	NAMED(PRM_EVENT_TYPE_, CMD),
	NAMED(PRM_EVENT_TYPE_, PAGE_REQUEST),
	NAMED(PRM_EVENT_TYPE_, PAGE_FAULT),
	NAMED(PRM_EVENT_TYPE_, WQ_INVAL_REQ_ERROR),
	NAMED(PRM_EVENT_TYPE_, WQ_ACCESS_ERROR),
	NAMED(PRM_EVENT_TYPE_, SRQ_CATAS_ERROR),
	NAMED(PRM_EVENT_TYPE_, SRQ_LAST_WQE),
	NAMED(PRM_EVENT_TYPE_, SRQ_RQ_LIMIT),
	NAMED(PRM_EVENT_TYPE_, DCT_DRAINED),
	NAMED(PRM_EVENT_TYPE_, DCT_KEY_VIOLATION),
};

static const struct name opcodes[] = {
	NAMED(PRM_OPCODE_, NOP),
	NAMED(PRM_OPCODE_, SEND_INVAL),
	NAMED(PRM_OPCODE_, RDMA_WRITE),
	NAMED(PRM_OPCODE_, RDMA_WRITE_IMM),
	NAMED(PRM_OPCODE_, SEND),
	NAMED(PRM_OPCODE_, SEND_IMM),
	NAMED(PRM_OPCODE_, RDMA_READ),
	NAMED(PRM_OPCODE_, ATOMIC_CS),
	NAMED(PRM_OPCODE_, ATOMIC_FA),
	NAMED(PRM_OPCODE_, UMR),
	NAMED(PRM_OPCODE_, ATOMIC_MASKED_CS),
	NAMED(PRM_OPCODE_, ATOMIC_MASKED_FA),
};

static const struct name completions[] = {
	NAMED(PRM_CQE_, REQ),		NAMED(PRM_CQE_, RESP_WR_IMM),	NAMED(PRM_CQE_, RESP_SEND),
	NAMED(PRM_CQE_, RESP_SEND_IMM), NAMED(PRM_CQE_, RESP_SEND_INV), NAMED(PRM_CQE_, RESIZE_CQ),
	NAMED(PRM_CQE_, REQ_ERR),	NAMED(PRM_CQE_, RESP_ERR),	NAMED(PRM_CQE_, INVALID),
};

static const struct name syndromes[] = {
	NAMED(PRM_CQE_SYNDROME_, LOCAL_LENGTH_ERR),
	NAMED(PRM_CQE_SYNDROME_, LOCAL_QP_OP_ERR),
	NAMED(PRM_CQE_SYNDROME_, LOCAL_PROT_ERR),
	NAMED(PRM_CQE_SYNDROME_, WR_FLUSH_ERR),
	NAMED(PRM_CQE_SYNDROME_, MW_BIND_ERR),
	NAMED(PRM_CQE_SYNDROME_, BAD_RESP_ERR),
	NAMED(PRM_CQE_SYNDROME_, LOCAL_ACCESS_ERR),
	NAMED(PRM_CQE_SYNDROME_, REMOTE_INVAL_REQ_ERR),
	NAMED(PRM_CQE_SYNDROME_, REMOTE_ACCESS_ERR),
	NAMED(PRM_CQE_SYNDROME_, REMOTE_OP_ERR),
	NAMED(PRM_CQE_SYNDROME_, TRANSPORT_RETRY_EXC_ERR),
	NAMED(PRM_CQE_SYNDROME_, RNR_RETRY_EXC_ERR),
	NAMED(PRM_CQE_SYNDROME_, REMOTE_ABORTED_ERR),
};

const char *prm_command_name(unsigned int opcode)
{
	return name_of(opcode, commands);
}

const char *prm_status_name(unsigned int status)
{
	return name_of(status, statuses);
}

const char *prm_delivery_name(unsigned int status)
{
	return name_of(status, deliveries);
}

const char *prm_event_name(unsigned int type)
{
	return name_of(type, events);
}

const char *prm_health_name(unsigned int syndrome)
{
	return name_of(syndrome, healths);
}

const char *prm_opcode_name(unsigned int opcode)
{
	return name_of(opcode, opcodes);
}

const char *prm_completion_name(unsigned int opcode)
{
	return name_of(opcode, completions);
}

const char *prm_syndrome_name(unsigned int syndrome)
{
	return name_of(syndrome, syndromes);
}
