/* SPDX-License-Identifier: MIT */
/*
 * Noticing that a peer was killed. Linux ends a dead process's connections for it, but here the
 * connection manager dies with the process. On the fabric, the directory knows who still lives.
 */
#include "cm/connection.h"
#include "util/heap.h"

#define PROBE_PERIOD (200 * NS_PER_MS)

struct cm_peer {
	struct range by_member;
	struct list connections;
	bool missing; /* since the last probe, which has let its last messages arrive */
};

void cm_peer_watch(struct cm_connection *connection, uint64_t guid)
{
	struct cm_port *port = connection->port;
	struct endpoint_owner owner;
	struct cm_peer *peer;

	if (connection->peer ||
	    cm_find_owner(connection->id, &connection->id->remote, &owner) == -ENOENT ||
	    owner.guid != guid || owner.guid == port->self.guid)
		return;
	peer = index_find(&port->peers, owner.member, struct cm_peer, by_member);
	if (!peer) {
		peer = heap_alloc(sizeof(*peer));
		if (!peer)
			return;
		list_init(&peer->connections);
		index_add(&port->peers, &peer->by_member, owner.member);
		cm_port_wake(port, port->next_probe);
	}
	connection->peer = peer;
	list_append(&peer->connections, &connection->in_peer);
}

/* A peer with no connection is freed by the next probe. */
void cm_peer_unwatch(struct cm_connection *connection)
{
	list_remove(&connection->in_peer);
	connection->peer = NULL;
}

static void bury(struct cm_peer *peer)
{
	while (!list_empty(&peer->connections)) {
		struct cm_connection *connection =
			list_first(&peer->connections, struct cm_connection, in_peer);

		cm_peer_unwatch(connection);
		cm_peer_vanished(connection);
	}
}

void cm_peers_probe(struct cm_port *port, uint64_t now)
{
	struct cm_peer *peer = index_first(&port->peers, struct cm_peer, by_member), *next;

	if (now < port->next_probe)
		return;
	port->next_probe = now + PROBE_PERIOD;
	for (; peer; peer = next) {
		next = index_after(peer, by_member);
		if (peer->missing)
			bury(peer);
		if (list_empty(&peer->connections)) {
			index_remove(&port->peers, &peer->by_member);
			heap_free(peer);
		} else if (port->directory) {
			peer->missing = !port->directory->alive(port->bus, peer->by_member.start);
		}
	}
}
