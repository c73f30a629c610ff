/* SPDX-License-Identifier: MIT */
/* `bareverbs share`: holds a card for several processes. */
#include "share/share.h"

#include <stdlib.h>
#include <string.h>

#include "cli/session.h"
#include "verbs/context.h"
#include "verbs/placeholders.h"

struct sharing {
	struct session session;
	struct share_socket socket;
	struct device *device;
	struct context *context;
	bool card_failed;
};

static int lend_placeholders(struct prm_qpc *qpc, void *opaque)
{
	const struct sharing *sharing = opaque;

	return placeholders_lend(sharing->context->adapter, qpc);
}

static int serve_clients(struct sharing *sharing)
{
	const struct share_hooks hooks = { .xrc_context = lend_placeholders, .opaque = sharing };
	struct session *session = &sharing->session;
	struct share_owner *owner;
	int err = share_start(sharing->context->hca, &sharing->socket, &hooks, &owner);

	if (err)
		return err;
	err = session_start(session, sharing->device->card.pci.text);
	while (!err && !session->over && !sharing->card_failed) {
		sharing->card_failed = share_serve(owner, session->fd);
		if (!sharing->card_failed)
			session_step(session);
	}
	share_stop(owner);
	return err;
}

/* A card that has failed is reset when it is closed, and then shared again. */
static int hold_card(struct sharing *sharing)
{
	int err;

	do {
		sharing->card_failed = false;
		err = context_open(sharing->device, &sharing->context);
		if (err)
			return err;
		err = serve_clients(sharing);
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

	if (!list)
		return refuse(EINVAL, "name the card to share with --device");
	if (card_kinds(list) != CARD_REAL)
		return refuse(EINVAL, "the model needs no sharing, since each process has a card "
				      "of its own on one fabric; use `bareverbs run`");
	return card_choose(args);
}

int share_main(const struct cli_args *args)
{
	struct sharing sharing = { 0 };
	int err, status;

	if (check_choice(args))
		return cli_misuse();
	if (session_open(&sharing.session, args))
		return cli_fail();
	err = share_card(&sharing, args->value[OPTION_DEVICE]);
	if (err)
		cli_fail();
	status = session_close(&sharing.session);
	return err && !status ? EXIT_FAILURE : status;
}
