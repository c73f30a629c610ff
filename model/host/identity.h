/* SPDX-License-Identifier: MIT */
/*
 * A card's GUID, LID and MAC, which a process keeps when it closes the card. Programs read them
 * before they open a device, and expect the same afterwards; librdmacm knows devices by nothing
 * else.
 */
#ifndef MODEL_HOST_IDENTITY_H
#define MODEL_HOST_IDENTITY_H

#include "model/host/host.h"
#include "model/wire/wire.h"

struct identity;

/* Opens the wire that @settings name, as the same card as the last time. Refuses with a message. */
int identity_plug(const struct host_settings *settings, struct model_config *config,
		  struct wire **wire, struct identity **identity);

/* Once that wire is closed. @identity may be NULL. */
void identity_put(struct identity *identity);

#endif
