/* SPDX-License-Identifier: MIT */
/* The commands that only this folder runs. */
#ifndef HCA_COMMAND_H
#define HCA_COMMAND_H

#include "hca/hca.h"

/* The most that a command or a reply may hold: a list of eight million pages. */
#define COMMAND_MAX_LENGTH (64 * MIB)

bool command_length_is_valid(size_t length);

/* As hca_exec(), but may use the slot that no other command can take. */
int command_exec_urgent(struct hca *hca, enum prm_command opcode, void *in, size_t inlen, void *out,
			size_t outlen);

/* Frees the slots of commands that ended after their deadline, and destroys what they made. */
void command_recover_late(struct hca *hca);

#endif
