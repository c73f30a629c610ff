/* SPDX-License-Identifier: MIT */
/* Channels, the ids that a program makes on them, and their events. */
#ifndef CM_ID_H
#define CM_ID_H

#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

#include "cm/query.h"

#define CM_MAX_IDS (1U << 20)

/* The most requests that can wait to be read from one listener; Linux's default too. */
#define CM_MAX_BACKLOG 1024

#define CM_DEFAULT_QKEY 0x01234567

/* How long a packet may live, where no administrator says: 268 ms. Twice that is the ACK timeout.
 */
#define CM_DEFAULT_LIFETIME 16

/* As in <rdma/rdma_cma.h>, which cannot be included beside the kernel's header. */
enum cm_event_type {
	CM_EVENT_ADDR_RESOLVED,
	CM_EVENT_ADDR_ERROR,
	CM_EVENT_ROUTE_RESOLVED,
	CM_EVENT_ROUTE_ERROR,
	CM_EVENT_CONNECT_REQUEST,
	CM_EVENT_CONNECT_RESPONSE,
	CM_EVENT_CONNECT_ERROR,
	CM_EVENT_UNREACHABLE,
	CM_EVENT_REJECTED,
	CM_EVENT_ESTABLISHED,
	CM_EVENT_DISCONNECTED,
	CM_EVENT_DEVICE_REMOVAL,
	CM_EVENT_MULTICAST_JOIN,
	CM_EVENT_MULTICAST_ERROR,
	CM_EVENT_ADDR_CHANGE,
	CM_EVENT_TIMEWAIT_EXIT,
};

enum cm_id_state {
	CM_ID_IDLE,
	CM_ID_BOUND,
	CM_ID_LISTENING,
	CM_ID_RESOLVING_ADDRESS,
	CM_ID_ADDRESS_RESOLVED,
	CM_ID_RESOLVING_ROUTE,
	CM_ID_ROUTE_RESOLVED,
	CM_ID_CONNECTING, /* and all that follows, which its connection knows */
	CM_ID_REMOVED, /* its card has died */
};

struct cm_channel {
	int fd; /* the program's, which it may close and reuse at any time */
	int own_fd; /* the same file, from fd_keep_beside() */
	unsigned int forks; /* how many lay behind the process that opened it */
	struct list ids, events;

	/* On a shared card (see shared.h). Each process has a list of such channels. */
	struct list link;
	const void *client; /* in the owner: whose it is */
	bool forwarded; /* in a client: its ids are the owner's, who knows it by @number */
	int number;
};

/* The route always has the peer's GID, even where packets carry none. */
struct cm_path {
	struct gsi_route route;
	uint8_t sgid[16];
	uint8_t mtu, lifetime;
	uint64_t owner; /* the GUID of the card that the directory named, or 0 */
};

/* One end of a connection. */
struct cm_end {
	sa_family_t family; /* 0 while it is unknown */
	uint8_t ip[16];
	uint16_t port;
	uint32_t scope;
};

struct cm_id {
	uint32_t handle;
	uint64_t uid; /* the program's own name for it; 0 until it has accepted a request */
	enum cm_id_state state;
	uint16_t port_space;
	enum ibv_qp_type qp_type;
	struct range by_handle;

	/* A request that the program has not yet read has no channel, but its listener's event. */
	struct cm_channel *channel;
	struct cm_event *announcement;
	struct list link, events;
	uint32_t events_reported;

	/* Once it is bound. With a wildcard it serves every card, and holds its port through this.
	 */
	struct cm_port *port;
	bool every_card;
	struct endpoint binding;
	struct range by_port;
	int slot; /* in the directory, or negative */
	unsigned int backlog, waiting;

	struct cm_end local, remote;
	struct cm_path path;
	bool on_this_machine; /* so the path is by the directory, or else to the card itself */
	struct list unresolved;
	struct cm_query *path_query;
	struct cm_connection *connection;
	struct list groups;

	uint32_t qkey;
	uint8_t tos, ack_timeout;
	bool has_ack_timeout;
};

struct cm_event {
	struct list in_channel, in_id;
	struct cm_id *id;
	struct cm_id *request; /* the new id that it tells a listener of */
	uint32_t *group_reported; /* a second count, for the event of a group */
	struct rdma_ucm_event_resp response;
};

int cm_channel_create(void);

/* Makes one of an eventfd, which stays the caller's to close. NULL if there is no memory. */
struct cm_channel *cm_channel_adopt(int fd);
void cm_channel_destroy(struct cm_channel *channel);

/* NULL if @fd is none. It needs no lock. */
struct cm_channel *cm_channel_find(int fd);
bool cm_channel_inherited(const struct cm_channel *channel);

/* Whether any channel can be. It needs no lock. */
bool cm_may_have_inherited(void);

/*
 * The descriptor has a count for each event, which the caller has read. Gives the id that had the
 * event, or NULL if that was withdrawn.
 */
struct cm_id *cm_channel_take(struct cm_channel *channel, struct rdma_ucm_event_resp *event);

/* @channel is NULL for a request, which cm_id_announce() must then follow. */
int cm_id_create(struct cm_channel *channel, uint16_t port_space, enum ibv_qp_type qp_type,
		 struct cm_id **id);
void cm_id_destroy(struct cm_id *id);
struct cm_id *cm_id_find(uint32_t handle);
struct cm_id *cm_id_find_on(const struct cm_channel *channel, uint32_t handle);

/* For a client's stand-in, which has the owner's handle, even if that is another id's here. */
void cm_id_rename(struct cm_id *id, uint32_t handle);
void cm_id_migrate(struct cm_id *id, struct cm_channel *channel);

/* Queues an event, for the caller to add to. NULL if there is nobody to tell, or no memory. */
struct cm_event *cm_id_report(struct cm_id *id, enum cm_event_type type, int status);
struct cm_event *cm_id_announce(struct cm_id *listener, struct cm_id *request);
void cm_event_withdraw(struct cm_event *event);

/* The port's card has died. */
void cm_ids_remove(struct cm_port *port);

/* In the child of a fork. */
void cm_ids_forget(void);
void cm_bindings_forget(void);

/* In forward.c: a forwarded channel is being destroyed; and this is the child of a fork. */
void cm_forward_close(const struct cm_channel *channel);
void cm_forward_forget(void);

/* In bind.c. */
int cm_space_of(uint64_t port_space);
int cm_end_parse(const struct sockaddr_in6 *address, struct cm_end *end);
void cm_end_format(const struct cm_end *end, struct sockaddr_in6 *address);
int cm_bind(struct cm_id *id, const struct cm_end *end);

/* To a port that is already chosen. */
int cm_bind_on(struct cm_id *id, struct cm_port *port, const struct cm_end *end);
void cm_unbind(struct cm_id *id);
int cm_listen(struct cm_id *id, unsigned int backlog);
int cm_share(struct cm_id *id, bool shared);
int cm_restrict_to_ipv6(struct cm_id *id, bool only);
struct cm_id *cm_find_listener(const struct cm_port *port, uint16_t port_space,
			       const struct cm_end *end);

/* Asks the directory who has @end, with its results. */
int cm_find_owner(const struct cm_id *id, const struct cm_end *end, struct endpoint_owner *owner);

/* In route.c. Failures that Linux finds later are events here too. */
int cm_resolve_address(struct cm_id *id, const struct cm_end *from, const struct cm_end *to);
int cm_resolve_route(struct cm_id *id, uint32_t timeout_ms);
int cm_set_route(struct cm_id *id, const void *path_record);
void cm_route_cancel(struct cm_id *id);

/* Just before a request is sent: its listener may have come, or been replaced, meanwhile. */
int cm_route_refresh(struct cm_id *id);

/* For one thread at a time. It lets go of the lock for each id. */
void cm_routes_resolve(struct cm_port *port);

void cm_address_export(const struct ibv_ah_attr *address, struct ib_uverbs_ah_attr *exported_form);

/* In multicast.c. */
int cm_group_join(struct cm_id *id, const struct cm_end *address, uint64_t uid, uint32_t *handle);
int cm_group_leave(struct cm_channel *channel, uint32_t handle, uint32_t *events_reported);
void cm_groups_leave(struct cm_id *id);
void cm_groups_leave_all(struct cm_port *port);
void cm_groups_discard(struct cm_port *port);
void cm_groups_forget(void);

#endif
