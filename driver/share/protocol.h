/* SPDX-License-Identifier: MIT */
/*
 * What an owner and a client say to each other, in the host's byte order.
 *
 * The client connects to the owner's socket and sends a hello. The owner sends an answer and,
 * unless that is a refusal, a welcome or a status. The connection then lasts as long as the client
 * has the card: the client sends lanes over it, and the owner a notice if the card is lost.
 *
 * A lane is a socket that carries one request and its reply at a time. A client makes another when
 * all its lanes are busy, so one thread's slow command does not hold up the rest.
 */
#ifndef SHARE_PROTOCOL_H
#define SHARE_PROTOCOL_H

#include "hca/remote.h"
#include "share/share.h"

/* Raise it with any change to this file but to its comments. */
#define SHARE_PROTOCOL 1

#define SHARE_MOST_LANES 8
#define SHARE_REASON_MAX 256

/* The next three are the same in every release, so that any two can refuse each other in words. */

struct share_version {
	char magic[12];
	uint32_t protocol;
	char release[32];
};

enum share_purpose { SHARE_TO_ATTACH = 1, SHARE_TO_QUERY };

struct share_hello {
	struct share_version version;
	uint32_t purpose;
};

struct share_answer {
	struct share_version version;
	int32_t error; /* 0, or an errno */
	char reason[SHARE_REASON_MAX];
};

enum share_welcome_fd {
	SHARE_FD_CONTAINER,
	SHARE_FD_DEVICE,
	SHARE_FD_INTERRUPT, /* the eventfd of the vector */
	SHARE_FD_EVENTS,
	SHARE_FD_FAULTS,
	SHARE_WELCOME_FDS,
};

struct share_welcome {
	struct hca_facts facts;
	uint64_t page_size;
	uint32_t vectors, mapping_limit;
	uint32_t vector; /* for completions */
};

/* With the owner's end of a new lane, on which the owner then sends an empty reply. */
struct share_lane_offer {
	uint32_t unused;
};

/* The card has let go of memory. */
struct share_notice {
	char cause[SHARE_REASON_MAX];
};

/* Each has a row in protocol.c, with its lengths, and one in requests.c. */
enum share_kind {
	SHARE_COMMAND, /* a firmware command, and its reply */
	SHARE_LEASE, /* share_lease, and a 64-bit IOVA */
	SHARE_END_LEASE, /* that IOVA */
	SHARE_COMP_EQN, /* a completion vector, and an EQ's number */
	SHARE_TAKE_VECTOR, /* nothing, and a vector with its eventfd */
	SHARE_FREE_VECTOR, /* that vector */
	SHARE_PUBLISH, /* share_object */
	SHARE_JOIN, /* share_object without its number, and that number */
	SHARE_XRC_CONTEXT, /* nothing, and a QP context */
	SHARE_LEAVE, /* nothing. The client's objects and mappings go, and all later requests fail
		      */
	SHARE_KINDS,
};

struct share_lease {
	uint64_t length, align, phase;
};

struct share_object {
	uint32_t destroy, number;
	struct share_name name;
};

/* @length bytes follow. A reply with an error has its reason in their place. */
struct share_header {
	uint32_t kind;
	int32_t error;
	uint32_t length;
	uint32_t reply_length;
};

void share_socket_name(const struct pci_address *pci, char name[BUS_OWNER_MAX]);
void share_own_version(struct share_version *version);

/* Each refuses a message that the other side should not have sent. They end its texts, too. */
int share_check_hello(struct share_hello *hello);
int share_check_answer(struct share_answer *answer);
int share_check_welcome(const struct share_welcome *welcome, unsigned int fds);
int share_check_status(const struct share_status *status);
int share_check_request(const struct share_header *request);
int share_check_reply(const struct share_header *request, const struct share_header *reply);

#endif
