/* SPDX-License-Identifier: MIT */
/*
 * Makes each kind of object and posts each kind of request, with a different value in every
 * attribute, so that what two stacks tell the card can be compared. Each step prints its name, and
 * ends by freeing a protection domain, which marks the place in the model's trace.
 */
#include <stdio.h>
#include <string.h>

#include "tests/support/support.h"

#define LENGTH LARGEST_PAGE

/* Regions have these addresses to the card, wherever they lie in the process. */
#define LOCAL_IOVA 0x10000000
#define REMOTE_IOVA 0x20000000

#define SENDS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
#define UNRELIABLE_OPS                                                            \
	(SENDS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | \
	 IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV)
#define RELIABLE_OPS                                                                \
	(UNRELIABLE_OPS | IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_READ | \
	 IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)

static const struct transport {
	const char *name;
	enum ibv_qp_type type;
	uint64_t ops;
} transports[] = {
	{ "RC", IBV_QPT_RC, RELIABLE_OPS },
	{ "UC", IBV_QPT_UC, UNRELIABLE_OPS },
	{ "UD", IBV_QPT_UD, SENDS },
};

static struct rig *rig;
static struct ibv_mr *local, *remote;

static void done(const char *subject, const char *step)
{
	must(ibv_dealloc_pd(must_make(ibv_alloc_pd(rig->context))));
	printf("%s %s\n", subject, step);
}

static void tour_cqs(void)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 1000,
					    .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
					    .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
					    .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN };
	struct ibv_cq *cq = ibv_cq_ex_to_cq(must_make(ibv_create_cq_ex(rig->context, &attr)));

	done("CQ", "create");
	must(ibv_modify_cq(cq, &(struct ibv_modify_cq_attr){ IBV_CQ_ATTR_MODERATE, { 5, 9 } }));
	done("CQ", "moderate");
	must(ibv_req_notify_cq(cq, 1));
	must(ibv_req_notify_cq(cq, 0));
	done("CQ", "arm");
	must(ibv_resize_cq(cq, 5000));
	done("CQ", "resize");
	must(ibv_destroy_cq(cq));
	done("CQ", "destroy");
}

static void mark_path(struct ibv_ah_attr *path)
{
	path->sl = 3;
	path->static_rate = IBV_RATE_40_GBPS;
	path->grh.traffic_class = 0x68;
	path->grh.flow_label = 0x54321;
}

static void move(struct end *end, enum ibv_qp_state state, int optional)
{
	struct ibv_qp_attr attr;
	int mask = end_transition(end, state, &attr);

	attr.max_rd_atomic = 3;
	attr.max_dest_rd_atomic = 8;
	attr.rnr_retry = 6;
	mark_path(&attr.ah_attr);
	must(ibv_modify_qp(end->qp, &attr,
			   optional | (state == end->qp->state ? IBV_QP_STATE : mask)));
}

static void tour_states(const char *name, struct qp_options options)
{
	int rights = options.type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
	struct end end;

	options.psn = 0x123456;
	options.retries = 5;
	options.mtu = IBV_MTU_1024;
	end = end_make(rig, &options);
	end.peer = end_address(&end);
	done(name, "create");
	move(&end, IBV_QPS_INIT, 0);
	move(&end, IBV_QPS_INIT, rights | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
	done(name, "to INIT");
	move(&end, IBV_QPS_RTR, 0);
	done(name, "to RTR");
	move(&end, IBV_QPS_RTS, 0);
	move(&end, IBV_QPS_RTS,
	     rights | (options.type == IBV_QPT_RC ? IBV_QP_MIN_RNR_TIMER : 0) |
		     (options.type == IBV_QPT_UD ? 0 : IBV_QP_PATH_MIG_STATE));
	done(name, "to RTS");
	move(&end, IBV_QPS_ERR, 0);
	move(&end, IBV_QPS_RESET, 0);
	done(name, "to ERR and RESET");
	end_free(&end);
	done(name, "destroy");
}

static struct ibv_sge bytes(const struct ibv_mr *mr, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (mr == local ? LOCAL_IOVA : REMOTE_IOVA) + offset, length,
				 mr->lkey };
}

static void tour_srq(void)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = 100, .max_sge = 3 } };
	struct ibv_srq *srq = must_make(ibv_create_srq(rig->pd, &attr));

	done("SRQ", "create");
	must(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 7 }, IBV_SRQ_LIMIT));
	done("SRQ", "arm");
	tour_states("RC on an SRQ", (struct qp_options){ .type = IBV_QPT_RC, .srq = srq });
	must(ibv_destroy_srq(srq));
	done("SRQ", "destroy");
}

static struct ibv_send_wr request(struct pair *pair, enum ibv_wr_opcode opcode,
				  struct ibv_sge *list, int count)
{
	struct work work = { .opcode = opcode,
			     .remote = REMOTE_IOVA + 0x1000,
			     .rkey = remote->rkey,
			     .immediate = 0x0a0b0c0d,
			     .compare_add = 0x1112131415161718,
			     .swap = 0x2122232425262728 };
	struct ibv_send_wr wr = work_request(&pair->a, &work);

	wr.sg_list = list;
	wr.num_sge = count;
	return wr;
}

static bool takes_receive(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
	       opcode == IBV_WR_SEND_WITH_INV || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* The same request, through the ibv_wr_*() interface. */
static void build(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	uint64_t address = wr->wr.rdma.remote_addr;

	qp->wr_flags = wr->send_flags;
	ibv_wr_start(qp);
	if (wr->opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, address);
	else if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, address, wr->imm_data);
	else if (wr->opcode == IBV_WR_SEND)
		ibv_wr_send(qp);
	else if (wr->opcode == IBV_WR_SEND_WITH_IMM)
		ibv_wr_send_imm(qp, wr->imm_data);
	else if (wr->opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, address);
	else if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, address, wr->wr.atomic.compare_add,
				      wr->wr.atomic.swap);
	else
		ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, address, wr->wr.atomic.compare_add);
	if (qp->qp_base.qp_type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
	must(ibv_wr_complete(qp));
}

static void run(struct pair *pair, struct ibv_send_wr wr, bool extended)
{
	struct ibv_sge room[] = { bytes(remote, 0, 100), bytes(remote, 0x200, 0x800) };
	struct ibv_recv_wr receive = { .sg_list = room, .num_sge = ARRAY_SIZE(room) }, *no_receive;
	struct ibv_send_wr *bad;

	if (takes_receive(wr.opcode))
		must(ibv_post_recv(pair->b.qp, &receive, &no_receive));
	if (extended)
		build(pair->a.qpx, &wr);
	else
		must(ibv_post_send(pair->a.qp, &wr, &bad));
	expect_completion(pair->a.send_cq, 0, IBV_WC_SUCCESS);
	if (takes_receive(wr.opcode))
		expect_completion(pair->b.recv_cq, 0, IBV_WC_SUCCESS);
}

static void tour_windows(struct pair *pair, const char *name)
{
	struct ibv_mw *first = must_make(ibv_alloc_mw(rig->pd, IBV_MW_TYPE_1));
	struct ibv_mw *second = must_make(ibv_alloc_mw(rig->pd, IBV_MW_TYPE_2));
	struct ibv_mw_bind bind = { 0,
				    IBV_SEND_SIGNALED,
				    { remote, REMOTE_IOVA + 64, 0x300, ACCESS_REMOTE } };
	struct ibv_send_wr wr = request(pair, IBV_WR_BIND_MW, NULL, 0);

	done(name, "allocate windows");
	must(ibv_bind_mw(pair->a.qp, first, &bind));
	expect_completion(pair->a.send_cq, 0, IBV_WC_SUCCESS);
	done(name, "bind type 1");
	wr.bind_mw.mw = second;
	wr.bind_mw.rkey = ibv_inc_rkey(second->rkey);
	wr.bind_mw.bind_info = bind.bind_info;
	wr.bind_mw.bind_info.mw_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ZERO_BASED;
	run(pair, wr, false);
	done(name, "bind type 2");
	wr.opcode = IBV_WR_LOCAL_INV;
	wr.invalidate_rkey = ibv_inc_rkey(second->rkey);
	run(pair, wr, false);
	done(name, "invalidate");
	bind.bind_info.length = 0;
	must(ibv_bind_mw(pair->a.qp, first, &bind));
	expect_completion(pair->a.send_cq, 0, IBV_WC_SUCCESS);
	run(pair, request(pair, IBV_WR_RDMA_WRITE, NULL, 0), false);
	done(name, "unbind, and write");
	must(ibv_dealloc_mw(first));
	must(ibv_dealloc_mw(second));
	done(name, "free windows");
}

static void tour_work(const struct transport *transport)
{
	struct ibv_sge list[] = { bytes(local, 8, 8), bytes(local, 64, 0), bytes(local, 128, 300) };
	/* Too long for libmlx5 to take from a CQE, as it would copy that to the iova. */
	static const uint8_t inline_bytes[72];
	struct ibv_sge text = { (uintptr_t)inline_bytes, sizeof(inline_bytes), 0 };
	struct qp_options options = { .type = transport->type,
				      .send_ops = transport->ops,
				      .inline_size = text.length,
				      .global = true };
	struct pair pair = pair_make(rig, &options);
	struct ibv_ah_attr path = end_path(&pair.a);
	struct ibv_send_wr wr;

	if (pair.a.ah) {
		mark_path(&path);
		must(ibv_destroy_ah(pair.a.ah));
		pair.a.ah = must_make(ibv_create_ah(rig->pd, &path));
	}
	done(transport->name, "connect");
	for (enum ibv_wr_opcode opcode = 0; opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD; opcode++) {
		int count = opcode < IBV_WR_ATOMIC_CMP_AND_SWP ? ARRAY_SIZE(list) : 1;
		char step[16];

		if (!(transport->ops >> opcode & 1))
			continue;
		run(&pair, request(&pair, opcode, list, count), false);
		run(&pair, request(&pair, opcode, list, count), true);
		snprintf(step, sizeof(step), "opcode %d", opcode);
		done(transport->name, step);
	}
	wr = request(&pair, IBV_WR_SEND, &text, 1);
	wr.send_flags |= IBV_SEND_INLINE | IBV_SEND_SOLICITED | IBV_SEND_FENCE;
	run(&pair, wr, false);
	done(transport->name, "flags");
	if (transport->ops & IBV_QP_EX_WITH_BIND_MW)
		tour_windows(&pair, transport->name);
	pair_free(&pair);
	done(transport->name, "disconnect");
}

int main(void)
{
	uint8_t *memory = pages_make(2 * LENGTH);
	struct end first;

	rig = rig_open();

	/* A stack may make objects of its own with the first QP. */
	first = end_make(rig, NULL);
	end_free(&first);
	done("device", "open");
	local = must_make(
		ibv_reg_mr_iova(rig->pd, memory, LENGTH, LOCAL_IOVA, IBV_ACCESS_LOCAL_WRITE));
	done("region", "local");
	remote = must_make(
		ibv_reg_mr_iova(rig->pd, memory + LENGTH, LENGTH, REMOTE_IOVA, ACCESS_ALL));
	done("region", "remote");
	tour_cqs();
	tour_srq();
	for (size_t i = 0; i < ARRAY_SIZE(transports); i++) {
		tour_states(transports[i].name,
			    (struct qp_options){ .type = transports[i].type, .global = i % 2 });
		tour_work(&transports[i]);
	}
	must(ibv_dereg_mr(local));
	must(ibv_dereg_mr(remote));
	rig_close(rig);
	pages_free(memory, 2 * LENGTH);
	return 0;
}
