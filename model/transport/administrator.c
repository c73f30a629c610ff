/* SPDX-License-Identifier: MIT */
/*
 * Answers to path and multicast questions. No process runs the fabric, so each card has its own
 * copy of the administrator, which keeps no records: a GID holds its port's LID, all ports are on
 * one switch, and a group's LID follows from its GID. Every copy therefore gives the same answers.
 */
#include "model/transport/administrator.h"

#include "util/guard.h"
#include "util/inet.h"

#define DEFAULT_PKEY 0xffff
#define PKEY_FULL_MEMBER 0x8000
#define PATH_REVERSIBLE 0x80
#define SL_MASK 0x0f

/* What OpenSM gives the broadcast group of IPoIB, which its members then ask of all others. */
#define DEFAULT_QKEY 0x0b1b

/* 4.096 us times 2 to this power: a second, which is OpenSM's default too. */
#define LIFETIME 18

#define GID_LID_OFFSET 14

/* The GIDs of a fabric differ only in their last two bytes, which are the port's LID. */
static void gid_of(const struct model *model, uint16_t lid, uint8_t gid[16])
{
	memcpy(gid, model->port.gids[0].gid, GID_LID_OFFSET);
	gid[GID_LID_OFFSET] = lid >> 8;
	gid[GID_LID_OFFSET + 1] = lid & 0xff;
}

static bool has_port(const struct model *model, uint16_t lid)
{
	if (!lid || lid >= MULTICAST_LID_FIRST)
		return false;
	return !model->ops->has_port || model->ops->has_port(model->opaque, lid);
}

/* The LID of the port with @gid, or 0. */
static uint16_t lid_of(const struct model *model, const uint8_t gid[16])
{
	const uint16_t lid = gid[GID_LID_OFFSET] << 8 | gid[GID_LID_OFFSET + 1];

	return !memcmp(gid, model->port.gids[0].gid, GID_LID_OFFSET) && has_port(model, lid) ? lid
											     : 0;
}

/* One end of a path, named by its GID, its LID or both. 0 if there is no such port. */
static uint16_t find_end(const struct model *model, bool by_gid, const union ibv_gid *gid,
			 bool by_lid, uint16_t lid)
{
	if (!by_gid)
		return has_port(model, lid) ? lid : 0;
	return !by_lid || lid_of(model, gid->raw) == lid ? lid_of(model, gid->raw) : 0;
}

/* The largest MTU that fits what was asked, or 0. */
static uint8_t choose_mtu(bool asked, uint8_t wish)
{
	const unsigned int value = wish & SA_VALUE_MASK;

	switch (asked ? wish & ~SA_VALUE_MASK : SA_BEST) {
	case SA_GREATER_THAN:
		return value < IBV_MTU_4096 ? IBV_MTU_4096 : 0;
	case SA_LESS_THAN:
		return value ? min_u64(value - 1, IBV_MTU_4096) : 0;
	case SA_EXACTLY:
		return value <= IBV_MTU_4096 ? value : 0;
	default:
		return IBV_MTU_4096;
	}
}

static bool in_partition(bool asked, __be16 pkey)
{
	return !asked || (be16toh(pkey) | PKEY_FULL_MEMBER) == DEFAULT_PKEY;
}

/* Each of these turns the question in @mad into its answer, and gives a MAD status. */
static int get_class_info(const struct model *model, struct sa_mad *mad)
{
	memset(mad->bytes, 0, sizeof(mad->bytes));
	mad->info = (struct sa_class_port_info){
		.base_version = MAD_BASE_VERSION,
		.class_version = SA_CLASS_VERSION,
		.capabilities = htobe16(SA_CAN_MULTICAST),
		.capabilities2_and_response_time = htobe32(SA_CAN2_SEND_ONLY_FULL << 5 | LIFETIME),
	};
	return 0;
}

static int get_path(const struct model *model, struct sa_mad *mad)
{
	const uint64_t given = be64toh(mad->components);
	const struct ibv_path_record asked = mad->path;
	const uint8_t mtu = choose_mtu((given & SA_PATH_MTU) == SA_PATH_MTU, asked.mtu);
	uint16_t dlid, slid = model->port.lid;

	if (!(given & (SA_PATH_DGID | SA_PATH_DLID)))
		return SA_STATUS_TOO_FEW_COMPONENTS;
	dlid = find_end(model, given & SA_PATH_DGID, &asked.dgid, given & SA_PATH_DLID,
			be16toh(asked.dlid));
	if (given & (SA_PATH_SGID | SA_PATH_SLID))
		slid = find_end(model, given & SA_PATH_SGID, &asked.sgid, given & SA_PATH_SLID,
				be16toh(asked.slid));
	if (!dlid || !slid || !mtu || !in_partition(given & SA_PATH_PKEY, asked.pkey))
		return SA_STATUS_NO_RECORDS;

	mad->path = (struct ibv_path_record){
		.service_id = given & SA_PATH_SERVICE_ID ? asked.service_id : 0,
		.dlid = htobe16(dlid),
		.slid = htobe16(slid),
		.tclass = given & SA_PATH_TRAFFIC_CLASS ? asked.tclass : 0,
		.reversible_numpath = PATH_REVERSIBLE,
		.pkey = htobe16(DEFAULT_PKEY),
		.qosclass_sl = given & SA_PATH_SL ? asked.qosclass_sl & htobe16(SL_MASK) : 0,
		.mtu = SA_EXACTLY | mtu,
		.rate = SA_EXACTLY | IBV_RATE_100_GBPS,
		.packetlifetime = SA_EXACTLY | LIFETIME,
	};
	gid_of(model, dlid, mad->path.dgid.raw);
	gid_of(model, slid, mad->path.sgid.raw);
	return 0;
}

static int check_member(const struct model *model, const struct sa_mad *mad)
{
	const uint64_t needed = SA_MEMBER_MGID | SA_MEMBER_PORT_GID | SA_MEMBER_JOIN_STATE;
	const uint64_t given = be64toh(mad->components);

	if ((given & needed) != needed)
		return SA_STATUS_TOO_FEW_COMPONENTS;
	if (!lid_of(model, mad->member.port_gid))
		return SA_STATUS_INVALID_GID;
	if (!(mad->member.scope_and_state & SA_JOIN_MASK) ||
	    !in_partition(given & SA_MEMBER_PKEY, mad->member.pkey))
		return SA_STATUS_INVALID_REQUEST;
	return 0;
}

/* An MGID of zero asks for a new group. It gets the SA's signature, and a name that is unique. */
static void name_group(const struct model *model, struct sa_mad *mad)
{
	static const uint8_t none[16], assigned[] = { 0xff, 0x12, 0xa0, 0x1b };
	uint8_t *mgid = mad->member.mgid;

	if (memcmp(mgid, none, sizeof(none)) != 0)
		return;
	memcpy(mgid, assigned, sizeof(assigned));
	store_be32(mgid + 4, model->port.lid);
	store_be64(mgid + 8, be64toh(mad->header.transaction));
}

/* Every group exists, and has what the question asks of it. */
static int describe_group(const struct model *model, struct sa_mad *mad)
{
	const uint64_t given = be64toh(mad->components);
	struct sa_member_record *group = &mad->member;
	const uint8_t mtu = choose_mtu((given & SA_MEMBER_MTU) == SA_MEMBER_MTU, group->mtu);
	const uint32_t kept = (given & SA_MEMBER_SL ? 0xf0000000 : 0) |
			      (given & SA_MEMBER_FLOW_LABEL ? 0x0fffff00 : 0) |
			      (given & SA_MEMBER_HOP_LIMIT ? 0x000000ff : 0);

	if (!(given & SA_MEMBER_MGID))
		return SA_STATUS_TOO_FEW_COMPONENTS;
	if (group->mgid[0] != 0xff || !mtu)
		return SA_STATUS_INVALID_REQUEST;
	if (!(given & SA_MEMBER_QKEY))
		group->qkey = htobe32(DEFAULT_QKEY);
	if (!(given & SA_MEMBER_TRAFFIC_CLASS))
		group->traffic_class = 0;
	group->mlid =
		htobe16(MULTICAST_LID_FIRST +
			inet_hash(group->mgid) % (MULTICAST_LID_LAST + 1 - MULTICAST_LID_FIRST));
	group->mtu = SA_EXACTLY | mtu;
	group->pkey = htobe16(DEFAULT_PKEY);
	group->rate = SA_EXACTLY | IBV_RATE_100_GBPS;
	group->lifetime = SA_EXACTLY | LIFETIME;
	group->sl_flow_and_hops &= htobe32(kept);
	group->scope_and_state = group->mgid[1] << 4 | (group->scope_and_state & SA_JOIN_MASK);
	return 0;
}

/* The switch hands a group's packets to every port, so it need not be told. */
static int join(const struct model *model, struct sa_mad *mad)
{
	name_group(model, mad);
	return check_member(model, mad) ?: describe_group(model, mad);
}

static int leave(const struct model *model, struct sa_mad *mad)
{
	return check_member(model, mad) ?: describe_group(model, mad);
}

static const struct {
	uint8_t method;
	uint16_t attribute;
	int (*answer)(const struct model *model, struct sa_mad *mad);
} questions[] = {
	{ MAD_METHOD_GET, SA_CLASS_PORT_INFO, get_class_info },
	{ MAD_METHOD_GET, SA_PATH_RECORD, get_path },
	{ MAD_METHOD_GET, SA_MEMBER_RECORD, describe_group },
	{ MAD_METHOD_SET, SA_MEMBER_RECORD, join },
	{ SA_METHOD_DELETE, SA_MEMBER_RECORD, leave },
};

static int consider(const struct model *model, struct sa_mad *mad)
{
	const struct mad_header *header = &mad->header;
	int status = MAD_STATUS_BAD_METHOD;

	if (header->base_version != MAD_BASE_VERSION || header->class != SA_CLASS ||
	    header->class_version != SA_CLASS_VERSION)
		return MAD_STATUS_BAD_VERSION;
	for (size_t i = 0; i < ARRAY_SIZE(questions); i++) {
		if (questions[i].method != header->method)
			continue;
		if (questions[i].attribute == be16toh(header->attribute))
			return questions[i].answer(model, mad);
		status = MAD_STATUS_BAD_ATTRIBUTE;
	}
	return status;
}

bool administrator_answer(const struct model *model, const struct packet *question,
			  struct packet *answer, struct sa_mad *mad)
{
	if (question->opcode != (SERVICE_UD | OP_SEND_ONLY) || question->qpn != MAD_QPN ||
	    question->qkey != MAD_QKEY || question->length != sizeof(*mad) ||
	    !guard_copy(mad, question->payload, sizeof(*mad)) ||
	    mad->header.method & MAD_METHOD_RESPONSE)
		return false;

	mad->header.status = htobe16(consider(model, mad));
	if (mad->header.method == MAD_METHOD_SET)
		mad->header.method = MAD_METHOD_GET;
	mad->header.method |= MAD_METHOD_RESPONSE;
	memset(mad->segmentation, 0, sizeof(mad->segmentation));
	memset(mad->sm_key, 0, sizeof(mad->sm_key));

	*answer = (struct packet){
		.opcode = question->opcode,
		.pkey = DEFAULT_PKEY,
		.qpn = question->source_qpn,
		.qkey = MAD_QKEY,
		.source_qpn = MAD_QPN,
		.length = sizeof(*mad),
		.payload = mad,
	};
	return true;
}
