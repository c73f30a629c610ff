/* SPDX-License-Identifier: MIT */
/* The command that destroys what another has made, by the rows of commands.def. */
#ifndef PRM_UNDO_H
#define PRM_UNDO_H

#include "prm/prm.h"

/* An object is named within this many bytes of the command that makes it, and of the reply. */
#define UNDO_MAX_BYTES sizeof(struct prm_delete_fte_in)

struct undo {
	be32 in[UNDO_MAX_BYTES / sizeof(be32)];
	size_t inlen;
};

/*
 * Writes the command that destroys what the command @in made, given its reply @out.
 * -ENOENT if @in makes no object; -EINVAL if either is too short to name one.
 */
int undo_prepare(const void *in, size_t inlen, const void *out, size_t outlen, struct undo *undo);

/*
 * Writes what undo_prepare() wrote for the object that the command @in destroys.
 * -ENOENT if @in destroys no object; -EINVAL if it is too short to name one.
 */
int undo_identify(const void *in, size_t inlen, struct undo *undo);

/* Whether the command gives a number back to firmware, which may then hand it out again. */
bool undo_frees_number(unsigned int opcode);

#endif
