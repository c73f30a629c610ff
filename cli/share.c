/* SPDX-License-Identifier: MIT */
/* `bareverbs share`: holds a card for several processes. */
#include "share/share.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/session.h"
#include "cm/cm.h"
#include "verbs/context.h"
#include "verbs/placeholders.h"
#include "verbs/roce.h"

/* The kernel may close a killed client's socket a moment before its VFIO descriptors. */
#define REOPEN_ATTEMPTS 50
#define REOPEN_PAUSE_US 100000

struct sharing {
	struct session session;
	struct share_socket socket;
	struct device *device;
	struct context *context;
	struct net_server *net; /* NULL on InfiniBand */
	bool card_failed;
};

static int lend_placeholders(struct prm_qpc *qpc, void *opaque)
{
	const struct sharing *sharing = opaque;

	return placeholders_lend(sharing->context->adapter, qpc);
}

static void unhook_flows(pid_t client, void *opaque)
{
	const struct sharing *sharing = opaque;

	net_client_departing(sharing->net, client);
}

static int serve_clients(struct sharing *sharing)
{
	const struct share_hooks hooks = { .departing = unhook_flows,
					   .xrc_context = lend_placeholders,
					   .opaque = sharing };
	struct session *session = &sharing->session;
	struct service *connections = NULL;
	struct share_owner *owner;
	int err = share_start(sharing->context->hca, &sharing->socket, &hooks, &owner);

	if (err)
		return err;
	err = cm_serve(sharing->device, sharing->socket.name, &connections);
	err = err ?: session_start(session, sharing->device->card.pci.text);
	while (!err && !session->over && !sharing->card_failed) {
		sharing->card_failed = share_serve(owner, session->fd);
		if (!sharing->card_failed)
			session_step(session);
	}
	cm_stop_serving(connections);
	share_stop(owner);
	return err;
}

static int serve_port(struct sharing *sharing)
{
	struct roce *roce = sharing->context->adapter->roce;
	int err;

	sharing->net = NULL;
	err = roce ? roce_serve(roce, sharing->socket.name, &sharing->net) : 0;
	err = err ?: serve_clients(sharing);
	net_stop_serving(sharing->net);
	return err;
}

static int open_card(struct sharing *sharing)
{
	unsigned int attempts = sharing->card_failed ? REOPEN_ATTEMPTS : 1;
	int err;

	sharing->card_failed = false;
	while ((err = context_open(sharing->device, &sharing->context)) == -EBUSY && --attempts)
		usleep(REOPEN_PAUSE_US);
	return err;
}

/* A card that has failed is reset when it is closed, and then shared again. */
static int hold_card(struct sharing *sharing)
{
	int err;

	do {
		err = open_card(sharing);
		if (err)
			return err;
		err = serve_port(sharing);
		context_close(sharing->context);
	} while (!err && sharing->card_failed);
	return err;
}

static int share_card(struct sharing *sharing, const char *address)
{
	int err = device_find(address, HCA_OPEN_OWNER, &sharing->device)
			  ?: share_listen(&sharing->device->card.pci, &sharing->socket);

	if (err)
		return err;
	err = hold_card(sharing);
	share_stop_listening(&sharing->socket);
	return err;
}

static int check_choice(const struct cli_args *args)
{
	const char *list = args->value[OPTION_DEVICE];

	if (args->value[OPTION_NETDEV] && card_kinds(list) == CARD_EMBEDDED)
		return 0;
	if (!list)
		return refuse(EINVAL,
			      "name a card to share with --device, or an address with --netdev");
	if (card_kinds(list) != CARD_REAL)
		return refuse(EINVAL, "the model needs no sharing, since each process has a card "
				      "of its own on one fabric; use `bareverbs run`");
	return card_check_options(args, CARD_REAL) ?: card_choose(args);
}

int share_main(const struct cli_args *args)
{
	struct sharing sharing = { 0 };
	int err, status;

	if (check_choice(args))
		return cli_misuse();
	if (session_open(&sharing.session, args))
		return cli_fail();
	if (card_kinds(args->value[OPTION_DEVICE]) == CARD_EMBEDDED)
		err = share_netdev(&sharing.session, args->value[OPTION_NETDEV]);
	else
		err = share_card(&sharing, args->value[OPTION_DEVICE]);
	if (err)
		cli_fail();
	status = session_close(&sharing.session);
	return err && !status ? EXIT_FAILURE : status;
}
