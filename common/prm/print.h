/* SPDX-License-Identifier: MIT */
/* Hardware structures and codes in words, for traces and error messages. Nothing allocates. */
#ifndef PRM_PRINT_H
#define PRM_PRINT_H

#include "prm/prm.h"

/* Each gives "unknown" for a code that has no name. */
const char *prm_command_name(unsigned int opcode);
const char *prm_status_name(unsigned int status);
const char *prm_delivery_name(unsigned int status);
const char *prm_event_name(unsigned int type);
const char *prm_health_name(unsigned int syndrome);
const char *prm_opcode_name(unsigned int opcode); /* of a WQE */
const char *prm_completion_name(unsigned int opcode); /* of a CQE */
const char *prm_syndrome_name(unsigned int syndrome); /* of a failed CQE */

/* Each writes one trace line, headed by @who, with the fields that are not zero. */
void prm_trace_command(const char *who, const void *in, size_t inlen);
void prm_trace_reply(const char *who, unsigned int opcode, const void *out, size_t outlen);
void prm_trace_event(const char *who, const struct prm_eqe *eqe);
void prm_trace_cqe(const char *who, const struct prm_cqe *cqe);

/* The WQE at block @index of a send ring of @blocks basic blocks, which it may wrap around. */
void prm_trace_send(const char *who, const void *ring, uint32_t blocks, uint32_t index,
		    uint32_t address_size);
/* In place of an address_size, for a WQE of an SQ. */
#define ADDRESS_SIZE_OF_FRAME 1

void prm_trace_recv(const char *who, uint32_t queue, const struct prm_wqe_data *segments,
		    size_t count);

#endif
