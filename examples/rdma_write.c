/* SPDX-License-Identifier: MIT */
/*
 * The shortest whole RDMA write: a queue pair, connected to itself, copies a message through the
 * card. It is plain libibverbs, and works on InfiniBand and on RoCE.
 *
 *     cc rdma_write.c -o rdma_write -libverbs
 *     bareverbs run -- ./rdma_write
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PORT 1

static struct {
	char source[64], target[64];
} memory = { .source = "Hello through the card" };

/* Verbs fail by giving an errno value, or by giving NULL or -1 and setting errno. */
static void check(int error, const char *what)
{
	if (error) {
		fprintf(stderr, "%s: %s\n", what, strerror(error < 0 ? errno : error));
		exit(EXIT_FAILURE);
	}
}

static void *need(void *object, const char *what)
{
	check(object ? 0 : -1, what);
	return object;
}

/* Two programs would swap these three over a socket: LID, GID and queue pair number. */
static void connect_to_self(struct ibv_qp *qp)
{
	struct ibv_port_attr port;
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = { .port_num = PORT, .is_global = 1, .grh.hop_limit = 1 },
		.dest_qp_num = qp->qp_num,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
	};

	check(ibv_query_port(qp->context, PORT, &port), "ibv_query_port");
	check(ibv_query_gid(qp->context, PORT, 0, &attr.ah_attr.grh.dgid), "ibv_query_gid");
	attr.ah_attr.dlid = port.lid;
	attr.path_mtu = port.active_mtu;

	attr.qp_state = IBV_QPS_INIT;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	      "to INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER),
	      "to ready-to-receive");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
				    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY),
	      "to ready-to-send");
}

/* The writer names its own memory by a local key, and the target's by a remote key. */
static enum ibv_wc_status write_message(struct ibv_qp *qp, const struct ibv_mr *mr)
{
	struct ibv_sge sge = { (uintptr_t)memory.source, sizeof(memory.source), mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &sge,
		.num_sge = 1,
		.wr.rdma = { (uintptr_t)memory.target, mr->rkey },
	};
	struct ibv_wc wc;
	int polled;

	check(ibv_post_send(qp, &wr, &bad), "ibv_post_send");
	do
		polled = ibv_poll_cq(qp->send_cq, 1, &wc);
	while (!polled);
	check(polled < 0 ? EIO : 0, "ibv_poll_cq");
	return wc.status;
}

int main(void)
{
	const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	struct ibv_device **list = need(ibv_get_device_list(NULL), "ibv_get_device_list");
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC,
					 .cap = { .max_send_wr = 1, .max_send_sge = 1 } };
	struct ibv_context *context;
	enum ibv_wc_status status;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_qp *qp;

	check(list[0] ? 0 : ENODEV, "ibv_get_device_list");
	context = need(ibv_open_device(list[0]), "ibv_open_device");
	pd = need(ibv_alloc_pd(context), "ibv_alloc_pd");
	mr = need(ibv_reg_mr(pd, &memory, sizeof(memory), access), "ibv_reg_mr");
	init.send_cq = init.recv_cq =
		need(ibv_create_cq(context, 1, NULL, NULL, 0), "ibv_create_cq");
	qp = need(ibv_create_qp(pd, &init), "ibv_create_qp");

	connect_to_self(qp);
	status = write_message(qp, mr);
	printf("%s: %s; the target holds \"%s\"\n", ibv_get_device_name(list[0]),
	       ibv_wc_status_str(status), memory.target);

	ibv_destroy_qp(qp);
	ibv_destroy_cq(init.send_cq);
	ibv_dereg_mr(mr);
	ibv_dealloc_pd(pd);
	ibv_close_device(context);
	ibv_free_device_list(list);
	return status == IBV_WC_SUCCESS ? EXIT_SUCCESS : EXIT_FAILURE;
}
