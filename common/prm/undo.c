/* SPDX-License-Identifier: MIT */
/* The command that destroys what another has made, by the rows of commands.def. */
#include "prm/undo.h"

#include <errno.h>
#include <string.h>

#define AT(layout, name) prm_field_##layout##__##name
#define NONE 0
#define NUMBER(bits) PRM_POSITION(prm_offset(alloc_pd_out, pd), (bits)-1, 0)

static const struct kind {
	uint16_t create, destroy, inlen;
	unsigned int number_in_reply, number_in_destroy;
	unsigned int repeated[5];
} kinds[] = {
#define UNDO(create, destroy, layout, in_reply, in_destroy, ...)                            \
	{ PRM_CMD_OP_##create, PRM_CMD_OP_##destroy, sizeof(struct prm_##layout), in_reply, \
	  in_destroy,	       { __VA_ARGS__ } },
#define NUMBERED(create, destroy, bits) \
	UNDO(create, destroy, mbox_in, NUMBER(bits), NUMBER(bits), NONE)
#include "prm/commands.def"
};

static const struct kind *find_kind(const struct prm_mbox_in *in)
{
	uint32_t opcode = prm_get(mbox_in, in, opcode);

	/* With an op_mod, this command changes an entry that is already there. */
	if (opcode == PRM_CMD_OP_SET_FLOW_TABLE_ENTRY && prm_get(mbox_in, in, op_mod))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (kinds[i].create == opcode)
			return &kinds[i];
	return NULL;
}

/* @in is the command that makes the object, or one that destroys it: they agree on these fields. */
static void compose(const struct kind *kind, const struct prm_mbox_in *in, uint32_t number,
		    struct undo *undo)
{
	struct prm_mbox_in *destroy = (struct prm_mbox_in *)undo->in;
	const size_t gid = prm_offset(detach_from_mcg_in, multicast_gid);

	*undo = (struct undo){ .inlen = kind->inlen };
	prm_set(mbox_in, destroy, opcode, kind->destroy);
	prm_set(mbox_in, destroy, uid, prm_get(mbox_in, in, uid));
	if (kind->number_in_reply)
		prm_write(undo->in, kind->number_in_destroy, number);
	for (size_t i = 0; i < ARRAY_SIZE(kind->repeated) && kind->repeated[i]; i++)
		prm_write(undo->in, kind->repeated[i], prm_read(in, kind->repeated[i]));

	/* The one repeated field that is wider than a dword. */
	if (kind->create == PRM_CMD_OP_ATTACH_TO_MCG)
		memcpy((uint8_t *)undo->in + gid, (const uint8_t *)in + gid,
		       prm_length(detach_from_mcg_in, multicast_gid));
}

int undo_prepare(const void *in, size_t inlen, const void *out, size_t outlen, struct undo *undo)
{
	const struct kind *kind = inlen >= sizeof(struct prm_mbox_in) ? find_kind(in) : NULL;

	if (!kind)
		return -ENOENT;
	if (inlen < kind->inlen || outlen < PRM_OFFSET_OF(kind->number_in_reply) + sizeof(be32))
		return -EINVAL;
	compose(kind, in, kind->number_in_reply ? prm_read(out, kind->number_in_reply) : 0, undo);
	return 0;
}

int undo_identify(const void *in, size_t inlen, struct undo *undo)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds) && inlen >= sizeof(be32); i++) {
		const struct kind *kind = &kinds[i];

		if (kind->destroy != prm_read(in, prm_field_mbox_in__opcode))
			continue;
		if (inlen < kind->inlen)
			return -EINVAL;
		compose(kind, in, kind->number_in_reply ? prm_read(in, kind->number_in_destroy) : 0,
			undo);
		return 0;
	}
	return -ENOENT;
}

bool undo_frees_number(unsigned int opcode)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (kinds[i].destroy == opcode)
			return kinds[i].number_in_reply != NONE;
	return false;
}
