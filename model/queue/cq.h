/* SPDX-License-Identifier: MIT */
/* Completion queues. */
#ifndef MODEL_QUEUE_CQ_H
#define MODEL_QUEUE_CQ_H

#include "model/mmu/buffer.h"
#include "model/queue/core.h"

/* What a CQE can carry in place of a buffer: in its first half, or in the padding before it. */
#define CQE_SMALL_DATA prm_length(cqe, scattered_data)
#define CQE_LARGE_DATA sizeof(struct prm_cqe)

enum cq_arming { CQ_UNARMED, CQ_ARMED_SOLICITED, CQ_ARMED };

struct model_cq {
	struct engine *engine;
	uint32_t number;
	uint32_t produced, consumed; /* the second as last read from the record */
	uint32_t after_solicited; /* the count that followed the latest solicited entry */
	uint32_t notified; /* the count at the latest event */
	uint8_t log_size, log_stride;
	uint8_t arming, fired_sequence;
	bool broken;
	struct mmu_buffer ring, record;

	uint32_t held_back; /* entries whose event moderation delays */
	struct timer moderation;

	uint32_t users;
	struct list on_page;
	struct prm_cqc context;
};

static inline struct model_cq *cq_find(struct engine *engine, uint32_t number)
{
	return registry_get(&engine->cqs, number);
}

static inline uint32_t cq_data_room(const struct model_cq *cq)
{
	return (1U << cq->log_stride) > sizeof(struct prm_cqe) ? CQE_LARGE_DATA : CQE_SMALL_DATA;
}

/*
 * Stamps @cqe and hands it over, with @length bytes of @data inside it. False if the CQ is broken,
 * as it is once it has overrun.
 */
bool model_cq_post(struct model_cq *cq, struct prm_cqe *cqe, const void *data, uint32_t length);

/* How many entries software has yet to take, by its record. */
uint32_t model_cq_unpolled(struct model_cq *cq);
void model_cq_raise_event(struct model_cq *cq);

/* Arms the CQ if its record asks for that. True if it did. */
bool model_cq_scan(struct model_cq *cq);

/* Finds the CQ with @number, and keeps it from being destroyed. Gives an enum prm_cmd_stat. */
int model_cq_hold(struct engine *engine, uint32_t number, struct model_cq **cq);

/* Takes NULL too. */
void model_cq_release(struct model_cq *cq);

int handle_create_cq(struct model *model, struct command *command);
int handle_destroy_cq(struct model *model, struct command *command);
int handle_query_cq(struct model *model, struct command *command);
int handle_modify_cq(struct model *model, struct command *command);
void model_cq_forget(void *object);

#endif
