/* SPDX-License-Identifier: MIT */
/*
 * The messages between a client of a shared card and its owner. A port has one set of addresses,
 * one list of MACs, one responder and one root flow table, so the owner keeps those for all.
 */
#ifndef NET_SHARED_H
#define NET_SHARED_H

#include "net/internal.h"
#include "util/service.h"

/* All but the first do as the function of that name. */
enum net_question {
	NET_DESCRIBE,
	NET_LISTEN,
	NET_ADD_MAC,
	NET_REMOVE_MAC,
	NET_TABLES_GET,
	NET_TABLES_PUT,
	NET_RESOLVE,
	NET_ANNOUNCE,
	NET_QUESTIONS,
};

struct net_request {
	uint32_t question;
	union {
		uint8_t ip[16], mac[6];
		uint32_t direction;
	};
};

union net_reply {
	struct {
		struct net_settings settings;
		uint8_t mac[6];
		uint8_t invented_mac;
	} port;
	struct net_tables tables;
	uint8_t mac[6];
};

extern const struct service_type net_service;

/* In client.c. Takes the port's settings and MAC from its owner, in place of its own. */
int client_attach(struct net_state *state);

/* Sends @size bytes of @argument, and gives the first @reply_size of the reply. */
int client_ask(struct net_state *state, enum net_question question, const void *argument,
	       size_t size, void *reply, size_t reply_size);

#endif
