/* SPDX-License-Identifier: MIT */
/* A client's connection to its owner, and the requests that it makes. Any thread may call in. */
#ifndef SHARE_LINK_H
#define SHARE_LINK_H

#include "share/lane.h"

struct link {
	int socket;
	int patience; /* in seconds, for any one reply */
	atomic_bool broken; /* a request went unanswered, so no more are made */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t vacancy;
	int lanes[SHARE_MOST_LANES];
	unsigned int lane_count, most_lanes;
	uint32_t vacant; /* a set of lanes */
	bool adding;
};

struct call {
	enum share_kind kind;
	const void *in;
	size_t inlen;
	void *out;
	size_t outlen;
	struct local_fds *fds; /* for those of the reply; or NULL */
};

/* Returns a socket that has said nothing yet. -ENOENT if there is no owner. */
int link_dial(const char *name);

/* Returns a socket on which the owner has accepted the hello. -ENOENT as above. */
int link_connect(const char *name, enum share_purpose purpose, int seconds);

/* Takes @socket, even if it fails. link_close() follows either way. */
int link_open(struct link *link, int socket, int seconds);
void link_close(struct link *link);

/* In the child of a fork. */
void link_abandon(struct link *link);

/* Gives the owner's result. If none comes, the link is broken. */
int link_call(struct link *link, const struct call *call);

#endif
