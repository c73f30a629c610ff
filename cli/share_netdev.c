/* SPDX-License-Identifier: MIT */
/*
 * `bareverbs share --netdev`: holds an IP address for the modelled cards of several processes. This
 * process has a card there too, for QP1.
 */
#include <stdlib.h>

#include "cli/session.h"
#include "cm/cm.h"
#include "model/wire/places.h"
#include "verbs/context.h"

static int find_model(struct device **device)
{
	static struct device *devices[BUS_MAX_CARDS];
	const int count = setenv("BAREVERBS_DEVICE", "model", true) ? out_of_memory()
								    : device_list(0, devices);

	*device = devices[0];
	return count < 0 ? count : 0;
}

/* An address whose QP1 nobody serves would fail each program that connects. */
static int check_opens(struct device *device)
{
	struct context *context;
	const int err = context_open(device, &context);

	if (!err)
		context_close(context);
	return err;
}

int share_netdev(struct session *session, const char *netdev)
{
	struct service *connections = NULL;
	char owner[LOCAL_NAME_MAX];
	struct places *places;
	struct device *device;
	int err = find_model(&device) ?: places_open(netdev, &places);

	if (err)
		return err;
	places_owner(places, owner);
	err = cm_serve(device, owner, &connections) ?: check_opens(device);
	err = err ?: session_start(session, netdev);
	while (!err && !session->over)
		session_step(session);
	cm_stop_serving(connections);
	places_close(places);
	return err;
}
