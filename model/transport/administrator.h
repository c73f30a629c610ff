/* SPDX-License-Identifier: MIT */
/* The subnet administrator of the InfiniBand fabric. */
#ifndef MODEL_TRANSPORT_ADMINISTRATOR_H
#define MODEL_TRANSPORT_ADMINISTRATOR_H

#include "model/card.h"
#include "model/transport/packet.h"
#include "prm/administration.h"

/* Takes any packet. False if it deserves no answer; otherwise @answer's payload is @mad. */
bool administrator_answer(const struct model *model, const struct packet *question,
			  struct packet *answer, struct sa_mad *mad);

#endif
