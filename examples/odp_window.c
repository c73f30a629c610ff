/* SPDX-License-Identifier: MIT */
/*
 * A memory window over an on-demand region.
 *
 * Registers 64 GiB without pinning any of it, opens a window on one MiB in the middle, and writes
 * through the window from a queue pair that is connected to itself. The card faults in one page.
 * Then the program gives that page back, and the card forgets it.
 *
 *     cc odp_window.c $(pkg-config --cflags --libs bareverbs) -o odp_window
 *     bareverbs run -- ./odp_window
 */
#include <bareverbs.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define PORT 1
#define REGION_SIZE ((size_t)64 << 30)
#define WINDOW_SIZE ((size_t)1 << 20)

static void require(bool ok, const char *what, const char *otherwise)
{
	if (ok)
		return;
	fprintf(stderr, "odp_window: cannot %s: %s\n", what, otherwise);
	exit(EXIT_FAILURE);
}

/* For a call into the library, which says in words why it failed. */
static void check(bool ok, const char *what)
{
	require(ok, what, bareverbs_last_error());
}

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_port_attr port;
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .port_num = PORT, .is_global = 1, .grh.hop_limit = 1 },
		.timeout = 18,
		.retry_cnt = 7,

		/* While the card waits for a page, it tells the sender to try again. */
		.min_rnr_timer = 8,
		.rnr_retry = 7,
	};

	check(!ibv_query_port(qp->context, PORT, &port), "query the port");
	check(!ibv_query_gid(qp->context, PORT, 0, &attr.ah_attr.grh.dgid), "query the GID");
	attr.ah_attr.dlid = port.lid;

	attr.qp_state = IBV_QPS_INIT;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	      "reach INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				     IBV_QP_MIN_RNR_TIMER),
	      "reach RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
	      "reach RTS");
}

static void await(struct ibv_cq *cq, const char *what)
{
	struct ibv_wc wc;
	int polled;

	while (!(polled = ibv_poll_cq(cq, 1, &wc)))
		;
	check(polled == 1, what);
	require(wc.status == IBV_WC_SUCCESS, what, ibv_wc_status_str(wc.status));
}

static void report(struct ibv_context *context, const char *when)
{
	struct bareverbs_odp_counters counters;

	check(!bareverbs_odp_query(context, &counters, sizeof(counters)), "read the counters");
	printf("%-16s faults: %" PRIu64 ", invalidations: %" PRIu64 ", resident: %" PRIu64
	       " bytes\n",
	       when, counters.faults, counters.invalidations, counters.resident_bytes);
}

static void write_through_window(struct ibv_qp *qp, struct ibv_mr *mr, char *target)
{
	static const char greeting[] = "hello through a window";
	struct ibv_mw *window = ibv_alloc_mw(qp->pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { mr, (uintptr_t)target, WINDOW_SIZE, IBV_ACCESS_REMOTE_WRITE },
	};
	struct ibv_sge text = { .addr = (uintptr_t)greeting, .length = sizeof(greeting) };
	struct ibv_send_wr *bad, write = { .sg_list = &text,
					   .num_sge = 1,
					   .opcode = IBV_WR_RDMA_WRITE,
					   .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE };

	check(window && !ibv_bind_mw(qp, window, &bind), "make a window");
	await(qp->send_cq, "bind the window");

	write.wr.rdma.remote_addr = (uintptr_t)target;
	write.wr.rdma.rkey = window->rkey;
	check(!ibv_post_send(qp, &write, &bad), "post a write");
	await(qp->send_cq, "write");
	require(!strcmp(target, greeting), "write", "other bytes arrived");
	check(!ibv_dealloc_mw(window), "free the window");
}

int main(void)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 4, .max_send_sge = 1, .max_inline_data = 64 },
	};
	char *memory = mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *target;

	require(memory != MAP_FAILED, "reserve 64 GiB", "the address space is limited");
	require(devices && devices[0], "find a device", "start this with `bareverbs run`");
	check((context = ibv_open_device(devices[0])), "open the device");
	check((pd = ibv_alloc_pd(context)), "allocate a protection domain");
	check((attr.send_cq = attr.recv_cq = ibv_create_cq(context, 4, NULL, NULL, 0)),
	      "make a CQ");
	check((qp = ibv_create_qp(pd, &attr)), "make a queue pair");
	connect_to_itself(qp);

	mr = ibv_reg_mr(pd, memory, REGION_SIZE,
			IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	check(mr, "register on demand");
	report(context, "registered:");

	target = memory + REGION_SIZE / 2;
	write_through_window(qp, mr, target);
	printf("%-16s \"%s\"\n", "arrived:", target);
	report(context, "after the write:");

	require(!madvise(target, WINDOW_SIZE, MADV_DONTNEED), "give the memory back",
		"madvise failed");
	report(context, "after madvise:");

	ibv_dereg_mr(mr);
	ibv_destroy_qp(qp);
	ibv_destroy_cq(attr.send_cq);
	ibv_dealloc_pd(pd);
	ibv_close_device(context);
	ibv_free_device_list(devices);
	return EXIT_SUCCESS;
}
