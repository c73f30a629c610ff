/* SPDX-License-Identifier: MIT */
/* The name of an owner's socket, and the checks on every message that crosses it. */
#include "share/protocol.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "hca/command.h"
#include "util/log.h"

#define MAGIC "bareverbs"
#define LARGEST_ERRNO 4095

static const struct lengths {
	uint32_t request, reply;
} lengths[SHARE_KINDS] = {
	[SHARE_LEASE] = { sizeof(struct share_lease), sizeof(uint64_t) },
	[SHARE_END_LEASE] = { sizeof(uint64_t), 0 },
	[SHARE_COMP_EQN] = { sizeof(uint32_t), sizeof(uint32_t) },
	[SHARE_TAKE_VECTOR] = { 0, sizeof(uint32_t) },
	[SHARE_FREE_VECTOR] = { sizeof(uint32_t), 0 },
	[SHARE_PUBLISH] = { sizeof(struct share_object), 0 },
	[SHARE_JOIN] = { sizeof(struct share_object), sizeof(uint32_t) },
	[SHARE_XRC_CONTEXT] = { 0, sizeof(struct prm_qpc) },
	[SHARE_LEAVE] = { 0, 0 },
};

/*
 * A file, and not an abstract name, so that clients may be in other network namespaces. Behind the
 * emulated /dev/vfio each process has a card of its own, which only it can attach to.
 */
void share_socket_name(const struct pci_address *pci, char name[BUS_OWNER_MAX])
{
	const int length = snprintf(name, BUS_OWNER_MAX, "/dev/shm/bareverbs-share-%u-%.19s",
				    geteuid(), pci->text);

	if (!strcmp(pci->text, PCI_MODEL_ADDRESS))
		snprintf(name + length, BUS_OWNER_MAX - length, "-%d", getpid());
}

void share_own_version(struct share_version *version)
{
	*version = (struct share_version){ MAGIC, SHARE_PROTOCOL, BAREVERBS_VERSION };
}

/* It may reach a terminal. */
static void make_printable(char *text, size_t size)
{
	text[size - 1] = '\0';
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}

static int check_version(struct share_version *theirs, const char *them, const char *us)
{
	struct share_version ours;

	share_own_version(&ours);
	if (memcmp(theirs->magic, ours.magic, sizeof(ours.magic)) != 0)
		return refuse(EPROTO, "the %s is not bareverbs", them);
	make_printable(theirs->release, sizeof(theirs->release));
	if (theirs->protocol == ours.protocol && !strcmp(theirs->release, ours.release))
		return 0;
	return refuse(EPROTONOSUPPORT,
		      "the %s is bareverbs %s (protocol %u), and the %s is %s (protocol %u); "
		      "use one release for both",
		      them, theirs->release, theirs->protocol, us, ours.release, ours.protocol);
}

int share_check_hello(struct share_hello *hello)
{
	int error = check_version(&hello->version, "client", "owner");

	if (!error && hello->purpose != SHARE_TO_ATTACH && hello->purpose != SHARE_TO_QUERY)
		return refuse(EPROTO, "a hello has no purpose %u", hello->purpose);
	return error;
}

static bool is_errno(int32_t error)
{
	return error >= 0 && error <= LARGEST_ERRNO;
}

int share_check_answer(struct share_answer *answer)
{
	int error = check_version(&answer->version, "owner", "client");

	make_printable(answer->reason, sizeof(answer->reason));
	if (!error && !is_errno(answer->error))
		return refuse(EPROTO, "the owner's answer makes no sense");
	return error;
}

int share_check_welcome(const struct share_welcome *welcome, unsigned int fds)
{
	if (fds != SHARE_WELCOME_FDS)
		return refuse(EMFILE,
			      "only %u of the owner's %d descriptors arrived; raise `ulimit -n`",
			      fds, SHARE_WELCOME_FDS);
	if (welcome->page_size < (uint64_t)getpagesize() || welcome->page_size > GIB ||
	    welcome->page_size & (welcome->page_size - 1) || welcome->vectors > BUS_MAX_VECTORS ||
	    welcome->vector >= welcome->vectors || !welcome->facts.timeout)
		return refuse(EPROTO, "the owner's welcome makes no sense");
	return 0;
}

int share_check_status(const struct share_status *status)
{
	if (status->client_count > SHARE_MOST_CLIENTS)
		return refuse(EPROTO, "the owner's status makes no sense");
	return 0;
}

int share_check_request(const struct share_header *request)
{
	bool fits;

	if (request->kind >= SHARE_KINDS || request->error)
		return refuse(EPROTO, "there is no request of kind %u", request->kind);
	if (request->kind == SHARE_COMMAND)
		fits = command_length_is_valid(request->length) &&
		       command_length_is_valid(request->reply_length);
	else
		fits = request->length == lengths[request->kind].request &&
		       request->reply_length == lengths[request->kind].reply;
	return fits ? 0
		    : refuse(EPROTO, "no request of kind %u has %u bytes, and %u in its reply",
			     request->kind, request->length, request->reply_length);
}

int share_check_reply(const struct share_header *request, const struct share_header *reply)
{
	if (reply->kind != request->kind || !is_errno(reply->error) ||
	    reply->length != (reply->error ? SHARE_REASON_MAX : request->reply_length))
		return refuse(EPROTO, "its reply makes no sense");
	return 0;
}
