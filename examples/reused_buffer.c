/* SPDX-License-Identifier: MIT */
/*
 * A program with a classic mistake: it fills its buffer again before the write has completed.
 * Whether the first message arrives is then up to the card's speed.
 *
 *     cc -g reused_buffer.c -o reused_buffer -libverbs
 *     bareverbs run -- ./reused_buffer            passes, by luck
 *     bareverbs run --check -- ./reused_buffer    fails, and says why
 *
 * It checks no errors, to be short. rdma_write.c shows how to.
 */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>

static struct {
	char source[64], target[64];
} memory;

static struct ibv_qp *connect_to_self(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = { .send_cq = cq,
					 .recv_cq = cq,
					 .cap = { .max_send_wr = 1, .max_send_sge = 1 },
					 .qp_type = IBV_QPT_RC };
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	struct ibv_qp_attr attr = { .port_num = 1,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = qp->qp_num,
				    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
				    .ah_attr = { .port_num = 1, .is_global = 1 } };
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
				IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY,
	};
	struct ibv_port_attr port;

	ibv_query_port(pd->context, 1, &port);
	ibv_query_gid(pd->context, 1, 0, &attr.ah_attr.grh.dgid);
	attr.ah_attr.dlid = port.lid;
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]);
	return qp;
}

int main(void)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp *qp = connect_to_self(pd, cq);
	struct ibv_mr *mr = ibv_reg_mr(pd, &memory, sizeof(memory),
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_sge sge = { (uintptr_t)memory.source, sizeof(memory.source), mr->lkey };
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_RDMA_WRITE,
					.send_flags = IBV_SEND_SIGNALED,
					.sg_list = &sge,
					.num_sge = 1,
					.wr.rdma = { (uintptr_t)memory.target, mr->rkey } };
	struct ibv_wc wc;

	strcpy(memory.source, "first");
	ibv_post_send(qp, &wr, &bad);
	strcpy(memory.source, "second"); /* The mistake: this belongs after the loop. */
	while (!ibv_poll_cq(cq, 1, &wc))
		;
	printf("arrived: %s\n", memory.target);
	return 0;
}
