/* SPDX-License-Identifier: MIT */
/* The modelled card as a vfio-user PCI device, for one client at a time. */
#ifndef VFIO_USER_SERVER_H
#define VFIO_USER_SERVER_H

#include "model/host/host.h"

/*
 * Returns a listening socket at @path that only this user can reach. A socket that a dead server
 * left there is replaced. Refuses in words. The caller closes and unlinks it.
 */
int vfio_user_listen(const char *path);

/* Serves until the descriptor @stop is readable. Every client finds the card reset. */
int vfio_user_serve(int listener, struct host *host, int stop);

#endif
