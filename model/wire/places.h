/* SPDX-License-Identifier: MIT */
/*
 * Several cards on one IP address. Its owner binds a socket to the RoCE port for each place (see
 * model.h), and has the kernel give each packet to the socket that its QP number names. A card
 * borrows the sockets of one place, so no packet passes through the owner.
 */
#ifndef MODEL_WIRE_PLACES_H
#define MODEL_WIRE_PLACES_H

#include "model/wire/netdev.h"

#define PLACES_MOST_CLIENTS (MODEL_PLACES - 1)

struct places;

/* Shares the addresses that netdev_open() would take. Place 0 is for this process's own card. */
int places_open(const char *netdev, struct places **places);
void places_close(struct places *places);

/* The name that host_owner() gives for each of the cards. */
void places_owner(const struct places *places, char name[LOCAL_NAME_MAX]);

/* As netdev_open(), but takes a place on a shared address if @name has one. */
int places_join_or_open(const char *name, struct netdev *netdev);

#endif
