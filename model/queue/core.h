/* SPDX-License-Identifier: MIT */
/*
 * The engine's own state, and its scheduler.
 *
 * Doorbells, packets and timers change state and wake tasks; only tasks send. A loopback packet
 * is received inside the task that sends it, and so calls never nest deeper than that.
 */
#ifndef MODEL_QUEUE_CORE_H
#define MODEL_QUEUE_CORE_H

#include "model/engine.h"
#include "model/mmu/mmu.h"
#include "model/queue/timer.h"
#include "util/list.h"

#define LOG_MAX_QPS 17
#define LOG_MAX_CQS 17
#define LOG_MAX_SRQS 16
#define LOG_MAX_QUEUE_SIZE 15
#define LOG_MAX_CQ_SIZE 22
#define LOG_MAX_MESSAGE 30
#define LOG_MAX_READS 4 /* outstanding reads and atomics, each way */
#define MAX_SEND_WQE 1024
#define MAX_RECEIVE_WQE 512

/* The packets or work requests that a task handles before the next task has its turn. */
#define TURN_LENGTH 32

enum task_result { TASK_IDLE, TASK_BUSY, TASK_CONGESTED };

struct task {
	struct list link;
	struct list *queue; /* the one that it waits in for its turn */
	enum task_result (*run)(struct task *task);
};

#define CONGESTION_QUEUES 64

struct congestion {
	uint64_t occupied; /* a bit for each queue that may hold tasks */
	unsigned int destination; /* any number that stands for where the wire last had no room */
	unsigned int rounds;
	struct list queues[CONGESTION_QUEUES];
};

struct engine {
	struct model *model;
	struct list urgent, answering, sending; /* tasks */
	struct timers timers;
	struct model_qp *gsi; /* takes the packets for QP 1 */
	uint64_t dc_sessions; /* how many its DC initiators have begun; a reset leaves this */
	uint32_t dc_epoch;
	struct link *link;
	struct check *check; /* NULL but under --check */
	struct eth *eth; /* NULL on InfiniBand */
	struct mmu mmu;
	struct registry owners; /* struct queue_owner: all that a doorbell can name share numbers */
	struct registry cqs, srqs;
	struct table pages; /* struct doorbell_page, by UAR */
	struct congestion congestion;
};

static inline void task_wake(struct task *task)
{
	if (list_empty(&task->link))
		list_append(task->queue, &task->link);
}

void congestion_init(struct engine *engine);
void congestion_wait(struct engine *engine, struct task *task);

/* Lets some waiting tasks try again. Returns when to do that next, even if no room is made. */
uint64_t congestion_retry(struct engine *engine);

/* Takes @task out of its queue, runs it, and queues it again if it has more to do. */
static inline enum task_result task_take_turn(struct engine *engine, struct task *task)
{
	enum task_result result;

	list_remove(&task->link);
	result = task->run(task);
	if (result == TASK_BUSY)
		task_wake(task);
	else if (result == TASK_CONGESTED)
		congestion_wait(engine, task);
	return result;
}

/*
 * Records why something failed, for the trace of the completion or the refusal that follows, and
 * gives false. A function that fails "with a reason" has done this.
 */
#define explain(engine, ...) (mmu_explain(&(engine)->mmu, __VA_ARGS__), false)

/* The same, for what no program can cause through a correct driver. */
#define violation(engine, ...)                     \
	(mmu_explain(&(engine)->mmu, __VA_ARGS__), \
	 card_violation((engine)->model, "%s", (engine)->mmu.why), false)

/* An asynchronous event about the QP or SRQ with @number. */
void engine_post_event(struct engine *engine, enum prm_event type, uint32_t number);

/* Lists a queue under its UAR, which it then holds. Gives an enum prm_cmd_stat. */
int doorbell_page_join(struct engine *engine, uint32_t uar, enum engine_queue kind,
		       struct list *link);
void doorbell_page_leave(struct engine *engine, uint32_t uar, struct list *link);

#endif
