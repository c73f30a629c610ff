/* SPDX-License-Identifier: MIT */
/*
 * The part of a card's slot through which `bareverbs fabric` sees and disturbs it. A visitor counts
 * up @asked and the slot's changes, and rings its bell. The card then obeys what orders there are,
 * writes its report, and sets @answered. So a card that nobody visits does nothing for the panel.
 */
#ifndef MODEL_WIRE_PANEL_H
#define MODEL_WIRE_PANEL_H

#include <stdatomic.h>

#include "model/wire/wire.h"

/* The order that ends all faults. Any other is one fault, as faults_change() takes it. */
#define PANEL_HEAL "heal"

#define PANEL_ORDER_BYTES 512

/* A visitor that reads during another's visit may get parts of two reports. */
struct panel_report {
	int32_t pid; /* 0 until there is a report */
	char program[32], device[16], condition[12];
	char faults[384];
	struct model_counters model;
	struct wire_counters wire;
};

struct panel {
	atomic_uint asked, answered;
	atomic_uint side; /* packets pass only between cards on the same side of a partition */

	/* A ring of strings. Visitors add to it, holding SWITCH_LOCK_ORDERS. */
	atomic_uint written, obeyed;
	char orders[PANEL_ORDER_BYTES];

	struct panel_report report;
};

#endif
