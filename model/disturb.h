/* SPDX-License-Identifier: MIT */
/* Faults that begin and end while the card runs. Calls go as those of model.h do. */
#ifndef MODEL_DISTURB_H
#define MODEL_DISTURB_H

#include "model/model.h"

/* Takes what faults_change() does, and refuses what it does. Call model_progress() afterwards. */
int model_disturb(struct model *model, uint64_t now, const char *item);

/* Ends every fault that can be changed. A card that has died still needs a reset. */
void model_heal(struct model *model, uint64_t now);

/* The faults that are in force, without those that have struck. */
void model_current_faults(const struct model *model, struct faults *faults);

/* One word: active, init, down, dead, or off while no driver runs the card. */
const char *model_condition(const struct model *model);

#endif
