/* SPDX-License-Identifier: MIT */
/*
 * An owner in a thread of this process. The card behind the emulated /dev/vfio reaches only one
 * process's memory, so this is how its clients are tested without a guest. It uses no cmocka.
 */
#ifndef TESTS_SHARE_OWNER_THREAD_H
#define TESTS_SHARE_OWNER_THREAD_H

#include "share/share.h"
#include "verbs/context.h"

struct owner_thread {
	struct share_socket socket;
	struct device *device;
	struct context *context;
	struct share_owner *owner;
	struct net_server *net;
	atomic_uint departures;
	pthread_t thread;
	int stop;
};

/* Gives 0, or a refusal. */
int owner_thread_start(struct owner_thread *it);
void owner_thread_stop(struct owner_thread *it);

#endif
