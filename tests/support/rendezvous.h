/* SPDX-License-Identifier: MIT */
/* How two processes meet, and swap a few bytes, without RDMA. */
#ifndef TESTS_SUPPORT_RENDEZVOUS_H
#define TESTS_SUPPORT_RENDEZVOUS_H

#include "util/base.h"

struct rendezvous {
	int socket; /* if there is no folder */
	const char *folder;
	unsigned int side; /* 0 for the server, 1 for the client */
	unsigned int step;
};

/* @where is [HOST:]PORT, and the host is 127.0.0.1 by default. A client waits for its server. */
struct rendezvous rendezvous_tcp(const char *where, unsigned int side);

/* Through files in a folder, which starts empty: for peers that share no network. */
struct rendezvous rendezvous_folder(const char *folder, unsigned int side);

/* Both sides call these in step. */
void rendezvous_swap(struct rendezvous *meeting, const void *mine, void *theirs, size_t length);
void rendezvous_barrier(struct rendezvous *meeting);

#endif
