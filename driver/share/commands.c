/* SPDX-License-Identifier: MIT */
/*
 * Runs a client's firmware commands, and keeps the ledger by them. An object is entered before its
 * client hears of it, so a client that dies in mid-command leaves nothing unknown behind.
 */
#include "hca/dct.h"
#include "prm/print.h"
#include "share/owner.h"
#include "util/heap.h"
#include "util/log.h"

/* The owner's EQs: commands, events, faults, the port's frames, and completions in five sizes. */
#define OWNERS_EQS 12

/* An EQ's number has eight bits. */
#define MOST_EQS 256

/* They would change the card under every process. */
static const uint16_t owners_commands[] = {
	PRM_CMD_OP_INIT_HCA,	PRM_CMD_OP_TEARDOWN_HCA, PRM_CMD_OP_ENABLE_HCA,
	PRM_CMD_OP_DISABLE_HCA, PRM_CMD_OP_MANAGE_PAGES, PRM_CMD_OP_SET_HCA_CAP,
	PRM_CMD_OP_SET_ISSI,
};

static unsigned int opcode_of(const void *command)
{
	return prm_read(command, prm_field_mbox_in__opcode);
}

/* Answers as firmware would. */
static int decline(struct request *request, unsigned int status)
{
	prm_write(request->out, prm_field_mbox_out__status, status);
	return 0;
}

/* Firmware's refusal is a reply like any other. */
static int pass_on(struct request *request, bool *succeeded)
{
	const int error = hca_exec_raw(request->peer->owner->hca, request->in, request->inlen,
				       request->out, request->outlen);

	*succeeded = !error;
	return error == -EREMOTEIO ? 0 : error;
}

/* With the lock held. Some commands make the same thing again, as attaching to a group does. */
static void enter(struct peer *peer, struct holding *holding)
{
	if (ledger_find(&peer->owner->ledger, peer, &holding->undo)) {
		heap_free(holding);
		return;
	}
	holding->holder = peer;
	ledger_insert(&peer->owner->ledger, holding);
	list_append(&peer->holdings, &holding->link);
}

static int create(struct request *request)
{
	struct share_owner *owner = request->peer->owner;
	struct holding *holding = heap_alloc(sizeof(*holding));
	bool succeeded = false;
	int error = holding ? pass_on(request, &succeeded)
			    : refuse(ENOMEM, "the owner is out of memory");

	if (!succeeded) {
		heap_free(holding);
		return error;
	}
	ledger_describe(holding, request->in, request->inlen, request->out, request->outlen);

	/* Events of the number's last holder must not reach the new one. */
	hca_flush_events(owner->hca);
	pthread_mutex_lock(&owner->lock);
	enter(request->peer, holding);
	pthread_mutex_unlock(&owner->lock);
	return 0;
}

static bool has_spare_eq(const struct share_owner *owner, const struct holding *wanted)
{
	const unsigned int most =
		hca_cap(owner->hca, max_num_eqs) ?: 1U << hca_cap(owner->hca, log_max_eq);

	return ledger_count(&owner->ledger, PRM_CMD_OP_DESTROY_EQ) + OWNERS_EQS <
	       min_u64(most, MOST_EQS);
}

/* As in Linux's mlx5_cmd_alloc_memic(), no two allocations are offered the same page. */
static bool has_spare_window(const struct share_owner *owner, const struct holding *wanted)
{
	return !ledger_has_window(&owner->ledger, wanted->window_start, wanted->window_end);
}

/* The client then tries another range, or asks for the owner's EQ. */
static int create_scarce(struct request *request, const struct holding *wanted,
			 bool (*available)(const struct share_owner *, const struct holding *))
{
	struct share_owner *owner = request->peer->owner;
	bool allowed;
	int error;

	pthread_mutex_lock(&owner->scarce_lock);
	pthread_mutex_lock(&owner->lock);
	allowed = available(owner, wanted);
	pthread_mutex_unlock(&owner->lock);
	error = allowed ? create(request) : decline(request, PRM_CMD_STAT_NO_RES_ERR);
	pthread_mutex_unlock(&owner->scarce_lock);
	return error;
}

/*
 * With the lock held. It leaves the ledger before it is destroyed, since firmware may give its
 * number to another client at once. True if no other client holds the object.
 */
static bool withdraw(struct holding *holding)
{
	struct ledger *ledger = &holding->holder->owner->ledger;

	ledger_remove(ledger, holding);
	list_remove(&holding->link);
	relay_forget(&holding->holder->events, holding->key.start);
	return !holding->named ||
	       !ledger_find_name(ledger, holding_opcode(holding), &holding->name);
}

/* Linux's destroy_qp_common() does the same. A QP in reset touches no memory, and no other object.
 */
static void reset_qp(struct hca *hca, const struct holding *holding)
{
	struct prm_qp_2rst_in in = { 0 };

	prm_write(&in, prm_field_mbox_in__uid, prm_read(holding->undo.in, prm_field_mbox_in__uid));
	prm_set(qp_2rst_in, &in, qpn, holding_number(holding));
	hca_exec(hca, PRM_CMD_OP_2RST_QP, &in, sizeof(in), NULL, 0);
}

static bool is_qp(const struct holding *holding)
{
	return holding_opcode(holding) == PRM_CMD_OP_DESTROY_QP;
}

static int destroy(struct request *request, const struct undo *undo)
{
	struct peer *peer = request->peer;
	struct share_owner *owner = peer->owner;
	bool last = false, succeeded = true;
	struct holding *holding;
	int error = 0;

	pthread_mutex_lock(&owner->lock);
	holding = ledger_find(&owner->ledger, peer, undo);
	if (holding)
		last = withdraw(holding);
	pthread_mutex_unlock(&owner->lock);
	if (!holding)
		return decline(request, PRM_CMD_STAT_BAD_RES_ERR);

	/* No client knows that it is the last to hold a QP, so none has reset it. */
	if (last && holding->named && is_qp(holding))
		reset_qp(owner->hca, holding);
	if (last)
		error = pass_on(request, &succeeded);
	if (succeeded) {
		heap_free(holding);
		return 0;
	}
	pthread_mutex_lock(&owner->lock);
	enter(peer, holding);
	pthread_mutex_unlock(&owner->lock);
	return error;
}

/* A sole owner can find the events that a command raised as soon as it ends. So can a client. */
static int run_plainly(struct request *request)
{
	bool succeeded;
	const int error = pass_on(request, &succeeded);

	hca_flush_events(request->peer->owner->hca);
	return error;
}

int command_serve(struct request *request)
{
	const unsigned int opcode = opcode_of(request->in);
	struct holding wanted = { 0 };
	int makes, destroys;

	for (size_t i = 0; i < ARRAY_SIZE(owners_commands); i++)
		if (opcode == owners_commands[i])
			return refuse(EPERM, "only the owner of a shared card may send %s",
				      prm_command_name(opcode));

	/* The reply is still empty, but its length tells whether it could name an object. */
	makes = ledger_describe(&wanted, request->in, request->inlen, request->out,
				request->outlen);
	destroys = ledger_identify(request->in, request->inlen, &wanted.undo);
	if (request->inlen < sizeof(struct prm_mbox_in) || makes == -EINVAL || destroys == -EINVAL)
		return decline(request, PRM_CMD_STAT_BAD_INP_LEN_ERR);
	if (!destroys)
		return destroy(request, &wanted.undo);
	if (opcode == PRM_CMD_OP_CREATE_EQ)
		return create_scarce(request, &wanted, has_spare_eq);
	if (opcode == PRM_CMD_OP_ALLOC_MEMIC)
		return create_scarce(request, &wanted, has_spare_window);
	return makes ? run_plainly(request) : create(request);
}

/* True once the object is gone, or another's to destroy. */
static bool destroy_for(struct hca *hca, const struct holding *holding)
{
	struct prm_mbox_out out;

	if (is_qp(holding))
		reset_qp(hca, holding);
	dct_drain_before(hca, holding->undo.in);
	return !hca_exec_raw(hca, holding->undo.in, holding->undo.inlen, &out, sizeof(out)) ||
	       hca_dead(hca);
}

static bool is_queue(const struct holding *holding)
{
	return is_qp(holding) || holding_opcode(holding) == PRM_CMD_OP_DESTROY_DCT;
}

/* Moves those for which @chosen gives @wanted from the client to the end of @list, newest first. */
static void withdraw_all(struct peer *peer, bool (*chosen)(const struct holding *), bool wanted,
			 struct list *list)
{
	struct list *link = peer->holdings.prev;

	while (link != &peer->holdings) {
		struct holding *holding = container_of(link, struct holding, link);

		link = link->prev;
		if (chosen(holding) != wanted)
			continue;
		if (withdraw(holding))
			list_append(list, &holding->link);
		else
			heap_free(holding);
	}
}

static bool is_uar(const struct holding *holding)
{
	return holding_opcode(holding) == PRM_CMD_OP_DEALLOC_UAR;
}

static bool is_uar_or_domain(const struct holding *holding)
{
	return is_uar(holding) || holding_opcode(holding) == PRM_CMD_OP_DEALLOC_PD ||
	       holding_opcode(holding) == PRM_CMD_OP_DEALLOC_XRCD;
}

static bool is_membership(const struct holding *holding)
{
	return holding_opcode(holding) == PRM_CMD_OP_DETACH_FROM_MCG;
}

/* What firmware refuses as still in use is tried again while anything else goes. */
static void destroy_listed(struct hca *hca, struct list *list)
{
	bool progress = true;

	while (progress) {
		progress = false;
		list_for_each(holding, list, struct holding, link) {
			if (!destroy_for(hca, holding))
				continue;
			list_remove(&holding->link);
			heap_free(holding);
			progress = true;
		}
	}
}

/*
 * QPs go first, once they have left their groups, so that no traffic meets a key that is gone. Then
 * the newest, since users come after what they use; but domains last. A UMR can move a key into a
 * newer PD. An XRC domain stays in the ledger until the client's SRQs and QPs are gone, or another
 * holder would count as the last, and find it in use.
 */
unsigned int command_destroy_all(struct peer *peer, bool uars)
{
	struct share_owner *owner = peer->owner;
	unsigned int left = 0;
	struct list remaining;

	list_init(&remaining);
	pthread_mutex_lock(&owner->lock);
	relay_close(&peer->events);
	relay_close(&peer->faults);
	withdraw_all(peer, is_membership, true, &remaining);
	withdraw_all(peer, is_queue, true, &remaining);
	withdraw_all(peer, is_uar_or_domain, false, &remaining);
	pthread_mutex_unlock(&owner->lock);
	destroy_listed(owner->hca, &remaining);

	pthread_mutex_lock(&owner->lock);
	withdraw_all(peer, is_uar, uars, &remaining);
	pthread_mutex_unlock(&owner->lock);
	destroy_listed(owner->hca, &remaining);

	list_for_each(holding, &remaining, struct holding, link) {
		heap_free(holding);
		left++;
	}
	return left;
}
