/* SPDX-License-Identifier: MIT */
/* The fabric's directory of ports, as the embedded bus offers it to the driver. */
#ifndef EMBEDDED_DIRECTORY_H
#define EMBEDDED_DIRECTORY_H

#include "bus/directory.h"
#include "model/host/host.h"
#include "model/wire/directory.h"

struct embedded_directory {
	bool offered, joined;
	enum model_link link;
	char fabric[sizeof(((struct host_settings *)0)->fabric)];
	struct directory directory;
};

extern const struct bus_directory_ops embedded_directory_ops;

struct embedded_directory *embedded_directory_of(struct bus *bus);

/* No file is made until the driver joins. */
void embedded_directory_init(struct embedded_directory *directory,
			     const struct host_settings *settings);
void embedded_directory_abandon(struct embedded_directory *directory);

#endif
