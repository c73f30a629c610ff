/* SPDX-License-Identifier: MIT */
/*
 * One side of many connections, which then checks that nothing is left of them. It carries the
 * driver inside it, so that it can count the driver's memory.
 *
 * Usage: churn server|client ADDRESS COUNT
 */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cm/port.h"
#include "hca/worker.h"
#include "tests/cm/calls.h"
#include "util/heap.h"

#define SERVER_PORT 7471

/* Tables and pools that have grown stay so. A leak would be a block for each connection. */
#define BLOCKS_KEPT 16

static size_t descriptors(void)
{
	DIR *folder = must_make(opendir("/proc/self/fd"));
	size_t count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static bool is_quiet(void)
{
	struct cm_port *port;
	bool quiet;

	pthread_mutex_lock(&cm_lock);
	must(cm_port_get(0, &port));
	quiet = !port->by_local_id.root && !port->by_remote_id.root && !port->by_remote_qpn.root &&
		!port->timers.root && !port->peers.root && !port->unanswered && !port->orphan_count;
	pthread_mutex_unlock(&cm_lock);
	return quiet;
}

/* But for the pages that firmware borrows, of which the model keeps a record each. */
static size_t blocks_in_use(const struct rdma_cm_id *id)
{
	struct hca *hca = to_context(id->verbs)->hca;
	size_t blocks;

	worker_pause(hca);
	blocks = heap_blocks() - pages_lent(hca);
	worker_resume(hca);
	return blocks;
}

/* The driver's pools keep the size that so many QPs need. */
static void warm_up(struct rdma_cm_id *id, size_t count)
{
	struct ibv_cq *cq = must_make(ibv_create_cq(id->verbs, 16, NULL, NULL, 0));
	struct ibv_qp **qps = must_make(calloc(count, sizeof(*qps)));

	for (size_t i = 0; i < count; i++)
		qps[i] = must_make(ibv_create_qp(
			id->pd, &(struct ibv_qp_init_attr){ .send_cq = cq,
							    .recv_cq = cq,
							    .qp_type = IBV_QPT_RC,
							    .cap = { 1, 1, 1, 1, 0 } }));
	for (size_t i = 0; i < count; i++)
		must(ibv_destroy_qp(qps[i]));
	must(ibv_destroy_cq(cq));
	free(qps);
}

int main(int argc, char **argv)
{
	struct rdma_event_channel *channel = must_make(rdma_create_event_channel());
	struct rdma_cm_id *id = id_make(channel, RDMA_PS_TCP);
	size_t count, blocks, files;
	struct wait wait = { 0 };
	bool serves;

	if (argc != 4)
		support_fail("usage: churn server|client ADDRESS COUNT");
	serves = !strcmp(argv[1], "server");
	count = strtoul(argv[3], NULL, 10);
	must(rdma_bind_addr(id, AT(serves ? argv[2] : "127.0.0.1", serves ? SERVER_PORT : 0)));
	warm_up(id, count);
	blocks = blocks_in_use(id);
	files = descriptors();
	if (serves) {
		must(rdma_listen(id, 0));
		puts("listening");
		fflush(stdout);
		churn_serve(id, count);
	} else {
		churn_connect(channel, AT(argv[2], SERVER_PORT), count);
	}
	while (!is_quiet()) {
		usleep(10000);
		keep_waiting(&wait, "the end of time-wait");
	}
	if (blocks_in_use(id) > blocks + BLOCKS_KEPT || descriptors() != files)
		support_fail("%zu blocks and %zu descriptors became %zu and %zu", blocks, files,
			     blocks_in_use(id), descriptors());
	printf("%zu connections left %zd blocks\n", count, (ssize_t)(blocks_in_use(id) - blocks));
	id_free(id);
	rdma_destroy_event_channel(channel);
	return 0;
}
