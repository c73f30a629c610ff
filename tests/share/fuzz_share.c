/* SPDX-License-Identifier: MIT */
/*
 * Feeds an owner of a modelled card any hello and any requests, after which it may hold nothing for
 * the client. The same bytes go through the checks that a client makes of an owner.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "share/link.h"
#include "share/owner.h"
#include "util/fd.h"
#include "util/log.h"

#define PATIENCE 60

/* Beyond one piece of a lane, and short enough to be quick. */
#define LONGEST (40 * KIB)

/* The input is a byte that says how to greet, and then a list of these. */
struct step {
	uint8_t kind;
	uint8_t damage; /* to the message as a whole */
	uint16_t length, reply_length;
	uint8_t bytes[42];
};

enum { DAMAGE_SHORT = 0xfd, DAMAGE_HUGE, DAMAGE_ON_CONNECTION };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The model rightly complains of such commands. */
__typeof__(log_line) __wrap_log_line;

void __wrap_log_line(const char *format, ...)
{
}

/* The card is on the embedded bus. */
__typeof__(vfio_descriptors) __wrap_vfio_descriptors;

void __wrap_vfio_descriptors(struct bus *bus, int *container, int *device)
{
	*container = *device = STDERR_FILENO;
}

static void require(bool condition)
{
	if (!condition)
		abort();
}

static void ignore_event(struct hca_listener *listener, const struct prm_eqe *eqe)
{
}

static void ignore_death(struct hca_listener *listener)
{
}

static int lend_nothing(struct prm_qpc *qpc, void *opaque)
{
	return 0;
}

#define FROM_INPUT(message, data, size) memcpy(&(message), data, min_u64(size, sizeof(message)))

static void check_as_a_client(const uint8_t *data, size_t size)
{
	static struct share_welcome welcome;
	static struct share_status status;
	struct share_header headers[2] = { 0 };
	struct share_answer answer = { 0 };

	FROM_INPUT(answer, data, size);
	FROM_INPUT(status, data, size);
	FROM_INPUT(headers, data, size);
	memcpy(&welcome.page_size, data,
	       min_u64(size, sizeof(welcome) - offsetof(struct share_welcome, page_size)));
	welcome.facts.timeout = 1;
	if (!share_check_answer(&answer))
		require(answer.error >= 0 && strlen(answer.reason) < sizeof(answer.reason));
	if (!share_check_welcome(&welcome, SHARE_WELCOME_FDS))
		require(welcome.vector < BUS_MAX_VECTORS);
	if (!share_check_status(&status))
		require(status.client_count <= ARRAY_SIZE(status.clients));
	if (!share_check_reply(&headers[0], &headers[1]))
		require(headers[1].error > 0 || headers[1].length == headers[0].reply_length);
}

static void take_step(struct link *link, const struct step *step)
{
	static uint8_t in[LONGEST], out[LONGEST];
	struct lane_start start = { .header = { step->kind, 0, ~step->length,
						~step->reply_length } };

	memcpy(in, step->bytes, sizeof(step->bytes));
	if (step->damage == DAMAGE_ON_CONNECTION)
		local_send(link->socket, &(struct iovec){ in, step->length % 8 }, 1, NULL);
	else if (step->damage == DAMAGE_SHORT)
		local_send(link->lanes[0], &(struct iovec){ in, step->length % sizeof(start) }, 1,
			   NULL);
	else if (step->damage == DAMAGE_HUGE)
		local_send(link->lanes[0], &(struct iovec){ &start, sizeof(start) }, 1, NULL);
	else
		link_call(link, &(struct call){ step->kind, in, step->length % LONGEST, out,
						step->reply_length % LONGEST, NULL });
}

static void play_client(int socket, const uint8_t *data, size_t size)
{
	static struct share_welcome welcome;
	struct share_hello hello = { .purpose = SHARE_TO_ATTACH };
	struct share_answer answer;
	struct local_fds fds;
	struct link link;
	struct step step;

	share_own_version(&hello.version);
	if (!data[0])
		FROM_INPUT(hello, data + 1, size - 1);
	require(!local_send(socket, &(struct iovec){ &hello, sizeof(hello) }, 1, NULL));
	require(!local_receive(socket, &(struct iovec){ &answer, sizeof(answer) }, 1, &fds,
			       PATIENCE));
	require(!share_check_answer(&answer));
	if (answer.error || hello.purpose != SHARE_TO_ATTACH) {
		fd_close(socket);
		return;
	}
	require(!local_receive(socket, &(struct iovec){ &welcome, sizeof(welcome) }, 1, &fds,
			       PATIENCE));
	require(!link_open(&link, socket, PATIENCE));
	for (size_t at = 1; at + sizeof(step) <= size && !link.broken; at += sizeof(step)) {
		memcpy(&step, data + at, sizeof(step));
		take_step(&link, &step);
	}
	local_fds_close(&fds);
	link_close(&link);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct bus_card card = { "model0", { PCI_MODEL_ADDRESS }, &bus_embedded };
	static struct hca_listener listener = { ignore_event, ignore_death };
	static const struct share_hooks hooks = { .xrc_context = lend_nothing };
	static struct share_owner *owner;
	static struct hca *hca;
	int ends[2];

	if (!size)
		return 0;
	check_as_a_client(data, size);
	if (!hca) {
		require(!hca_open(&card, 0, &listener, &hca));
		require(!share_start(hca, NULL, &hooks, &owner));
	}
	require(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
	require(!peer_start(owner, ends[1], getpid()));
	play_client(ends[0], data, size);
	peer_free(list_first(&owner->peers, struct peer, link));
	require(!owner->client_count && !owner->ledger.objects.root && !owner->ledger.names.root);
	if (hca_dead(hca)) {
		share_stop(owner);
		hca_close(hca);
		hca = NULL;
	}
	return 0;
}
