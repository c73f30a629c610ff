/* SPDX-License-Identifier: MIT */
/* The paths by which programs look for RDMA devices, and where each leads for ours. */
#include <string.h>

#include "sysfs/view.h"

/*
 * UCX passes over a device unless it finds a character device in /dev/infiniband that it could read
 * and write. It never opens the node.
 */
static bool follow_node(struct lookup *lookup)
{
	return lookup_replace(lookup, strlen(lookup->path), "/dev/null");
}

const struct redirect redirects[] = {
	{ "/dev/infiniband/bareverbs-", follow_node },
	{ CLASS_PATH, view_follow_class },
	{ FOLDER_STEM, view_follow_folder },
	{},
};
