/* SPDX-License-Identifier: MIT */
/* What the engine tells the check. Call these only if engine->check is set. */
#ifndef MODEL_CHECK_HOOKS_H
#define MODEL_CHECK_HOOKS_H

#include "model/queue/send_ring.h"

/* Before the engine forgets its objects. */
void check_reset(struct engine *engine);

/* Work is posted up to ring->rung. True if the check will move ring->posted there in its own time.
 */
bool check_holds_work(struct send_ring *ring);

/* A command is about to reset or destroy the ring's QP. The second follows. */
void check_qp_ends(struct send_ring *ring);
void check_ring_ends(struct send_ring *ring);

void check_cq_created(struct model_cq *cq);
void check_cq_destroyed(struct model_cq *cq);
void check_cq_overran(struct model_cq *cq);

/* Around a doorbell that arms the CQ. */
void check_before_arming(struct model_cq *cq);
void check_after_arming(struct model_cq *cq);

/* True if the event for completions that came before the arming is not to be raised yet. */
bool check_withholds_event(struct model_cq *cq);

#endif
