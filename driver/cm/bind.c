/* SPDX-License-Identifier: MIT */
/* Which id has which port: within the process and, on the fabric, among processes. */
#include "cm/id.h"

/* Linux's default for net.ipv4.ip_local_port_range. */
#define FIRST_EPHEMERAL 32768
#define EPHEMERAL_PORTS 28232

static const uint16_t spaces[ENDPOINT_SPACES] = { RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB,
						  RDMA_PS_IPOIB };

static struct tree bindings; /* ids, by space and port */
static unsigned int last_ephemeral; /* 0 before the first */

void cm_bindings_forget(void)
{
	bindings = (struct tree){ 0 };
	last_ephemeral = 0;
}

int cm_space_of(uint64_t port_space)
{
	for (int space = 0; space < ENDPOINT_SPACES; space++)
		if (spaces[space] == port_space)
			return space;
	return refuse(EINVAL, "there is no port space %#llx", (unsigned long long)port_space);
}

int cm_end_parse(const struct sockaddr_in6 *address, struct cm_end *end)
{
	struct sockaddr_in ipv4;

	*end = (struct cm_end){ .family = address->sin6_family, .port = ntohs(address->sin6_port) };
	if (end->family == AF_INET) {
		memcpy(&ipv4, address, sizeof(ipv4));
		inet_from_ipv4(end->ip, &ipv4.sin_addr);
	} else if (end->family == AF_INET6) {
		memcpy(end->ip, &address->sin6_addr, sizeof(end->ip));
		end->scope = address->sin6_scope_id;
	} else {
		return refuse(EINVAL, "address family %u is neither IPv4 nor IPv6", end->family);
	}
	return 0;
}

void cm_end_format(const struct cm_end *end, struct sockaddr_in6 *address)
{
	struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_port = htons(end->port) };

	*address = (struct sockaddr_in6){ .sin6_family = end->family, .sin6_port = ipv4.sin_port };
	if (end->family == AF_INET) {
		memcpy(&ipv4.sin_addr, end->ip + INET_IPV4_OFFSET, sizeof(ipv4.sin_addr));
		memcpy(address, &ipv4, sizeof(ipv4));
	} else {
		memcpy(&address->sin6_addr, end->ip, sizeof(end->ip));
		address->sin6_scope_id = end->scope;
	}
}

static uint64_t key_of(unsigned int space, uint16_t port)
{
	return space << 16 | port;
}

static struct cm_id *first_bound(unsigned int space, uint16_t port)
{
	return index_find(&bindings, key_of(space, port), struct cm_id, by_port);
}

/* Also for a new form of the binding that it has. */
static int claim(struct cm_id *id, struct cm_port *port, const struct endpoint *binding)
{
	for (struct cm_id *other = first_bound(binding->space, binding->port); other;
	     other = index_next(other, by_port))
		if (other != id && endpoints_conflict(&other->binding, binding))
			return refuse(EADDRINUSE, "another id has port %u", binding->port);
	if (port->directory) {
		const int slot = port->directory->claim(port->bus, binding, &port->self, id->slot);

		if (slot < 0)
			return slot;
		id->slot = slot;
	}
	id->binding = *binding;
	index_add(&bindings, &id->by_port, key_of(binding->space, binding->port));
	return 0;
}

/* In turn from a random start, which finds a free one at once and keeps the directory compact. */
static int claim_any(struct cm_id *id, struct cm_port *port, struct endpoint *binding)
{
	struct endpoint alone = *binding;

	alone.shared = false;
	if (!last_ephemeral)
		last_ephemeral = rng_below(&port->rng, EPHEMERAL_PORTS);
	for (unsigned int tries = 0; tries < EPHEMERAL_PORTS; tries++) {
		int error;

		binding->port = alone.port = FIRST_EPHEMERAL + ++last_ephemeral % EPHEMERAL_PORTS;
		if (first_bound(alone.space, alone.port))
			continue;
		error = claim(id, port, &alone);
		if (error != -EADDRINUSE)
			return error;
	}
	return refuse(EADDRNOTAVAIL, "all %d ephemeral ports are in use", EPHEMERAL_PORTS);
}

int cm_bind_on(struct cm_id *id, struct cm_port *port, const struct cm_end *end)
{
	struct endpoint binding = id->binding; /* for its options */
	int error;

	memcpy(binding.ip, end->ip, sizeof(binding.ip));
	binding.space = cm_space_of(id->port_space);
	binding.port = end->port;
	error = end->port ? claim(id, port, &binding) : claim_any(id, port, &binding);
	if (error)
		return error;
	id->port = port;
	id->every_card = inet_is_wildcard(end->ip);
	id->local = *end;
	id->local.port = binding.port;
	id->state = CM_ID_BOUND;
	return 0;
}

/* Every card that can be opened will serve it. One of the fabric, if any, holds the port. */
static int choose_for_wildcard(struct cm_port **chosen)
{
	int error = refuse(ENODEV, "there is no card");

	*chosen = NULL;
	for (unsigned int i = 0; i < cm_card_count(); i++) {
		struct cm_port *port;

		error = cm_port_get(i, &port);
		if (!error && (!*chosen || (port->directory && !(*chosen)->directory)))
			*chosen = port;
	}
	return *chosen ? 0 : error;
}

/* Any card takes loopback, and one of the fabric takes all the addresses of the machine. */
static int choose_port(const struct cm_end *end, struct cm_port **port)
{
	char text[INET_TEXT_MAX];
	int error = 0;

	if (inet_is_wildcard(end->ip))
		return choose_for_wildcard(port);
	for (unsigned int i = 0; i < cm_card_count(); i++) {
		const int failure = cm_port_get(i, port);

		if (failure)
			error = failure;
		else if (cm_port_address(*port, end->ip) || cm_is_loopback(end->ip) ||
			 ((*port)->directory && cm_is_local(end->ip, end->scope)))
			return 0;
	}
	if (error)
		return error;
	return refuse(cm_is_local(end->ip, end->scope) ? ENODEV : EADDRNOTAVAIL,
		      "no card has the address %s", inet_format(end->ip, text));
}

int cm_bind(struct cm_id *id, const struct cm_end *end)
{
	struct cm_port *port;

	if (id->state != CM_ID_IDLE)
		return refuse(EINVAL, "the id is already bound");
	return choose_port(end, &port) ?: cm_bind_on(id, port, end);
}

void cm_unbind(struct cm_id *id)
{
	if (id->slot >= 0 && id->port->directory)
		id->port->directory->release(id->port->bus, &id->binding, id->slot);
	id->slot = -1;
	index_remove(&bindings, &id->by_port);
}

int cm_share(struct cm_id *id, bool shared)
{
	if (id->state == CM_ID_IDLE)
		id->binding.shared = shared;
	else if (!shared || id->state == CM_ID_LISTENING)
		return refuse(EINVAL, "REUSEADDR must be set before the id is bound");
	return 0;
}

int cm_restrict_to_ipv6(struct cm_id *id, bool only)
{
	struct endpoint binding = id->binding;

	binding.ipv6_only = only;
	if (id->state == CM_ID_BOUND)
		return claim(id, id->port, &binding);
	if (id->state != CM_ID_IDLE)
		return refuse(EINVAL, "AFONLY must be set before the id listens or has a peer");
	id->binding = binding;
	return 0;
}

int cm_listen(struct cm_id *id, unsigned int backlog)
{
	struct cm_end any = { .family = AF_INET };
	char text[INET_TEXT_MAX];
	struct endpoint alone;
	int error;

	inet_from_ipv4(any.ip, &(uint32_t){ INADDR_ANY });
	error = id->state == CM_ID_BOUND ? 0 : cm_bind(id, &any);
	if (!error && id->binding.shared) {
		alone = id->binding;
		alone.shared = false;
		error = claim(id, id->port, &alone);
	}
	if (error)
		return error;
	id->backlog = backlog && backlog < CM_MAX_BACKLOG ? backlog : CM_MAX_BACKLOG;
	id->state = CM_ID_LISTENING;
	log_trace("cm: listening on port %u, at GID %s", id->local.port,
		  inet_format(id->port->self.gid, text));
	return 0;
}

struct cm_id *cm_find_listener(const struct cm_port *port, uint16_t port_space,
			       const struct cm_end *end)
{
	const int space = cm_space_of(port_space);
	struct cm_id *id = space < 0 ? NULL : first_bound(space, end->port);

	while (id && !(id->state == CM_ID_LISTENING && (id->every_card || id->port == port) &&
		       endpoint_covers(&id->binding, end->ip)))
		id = index_next(id, by_port);
	return id;
}

int cm_find_owner(const struct cm_id *id, const struct cm_end *end, struct endpoint_owner *owner)
{
	struct endpoint wanted = { .port = end->port, .space = cm_space_of(id->port_space) };
	struct cm_port *port = id->port;

	memcpy(wanted.ip, end->ip, sizeof(wanted.ip));
	return port->directory ? port->directory->find(port->bus, &wanted, owner) : -ENOENT;
}
