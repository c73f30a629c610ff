/* SPDX-License-Identifier: MIT */
/* A device, its queue pairs and its memory, through the public verbs interface. */
#include "cli/endpoint.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bareverbs.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/rng.h"
#include "verbs/mlx5dv.h"

#define PORT_POLL_US 50000
#define IOMMU_PAGE_MOST (2 * MIB)

int endpoint_refuse(const char *call, int error)
{
	const char *reason = bareverbs_last_error();

	error = error ?: EIO;
	return refuse(error, "%s: %s", call, *reason ? reason : strerror(error));
}

static uint64_t deadline(void)
{
	return clock_now() + ENDPOINT_TIMEOUT_S * NS_PER_S;
}

int endpoint_open(struct endpoint *endpoint)
{
	struct ibv_device **list = ibv_get_device_list(NULL), **device = list;
	struct ibv_context *context;
	int err;

	*endpoint = (struct endpoint){ 0 };
	if (!list)
		return endpoint_refuse("ibv_get_device_list", errno);
	while (*device && !bareverbs_owns(*device))
		device++;
	errno = ENODEV;
	context = *device ? ibv_open_device(*device) : NULL;
	err = context ? 0 : endpoint_refuse("ibv_open_device", errno);
	ibv_free_device_list(list);
	if (!context)
		return err;
	endpoint->context = context;
	err = ibv_query_device_ex(context, NULL, &endpoint->device);
	return err ? endpoint_refuse("ibv_query_device_ex", err) : 0;
}

/* A real link takes seconds to train after the card has been reset. */
static int wait_for_port(struct endpoint *endpoint)
{
	for (uint64_t end = deadline(); clock_now() < end; usleep(PORT_POLL_US)) {
		int err = ibv_query_port(endpoint->context, ENDPOINT_PORT, &endpoint->port);

		if (err)
			return endpoint_refuse("ibv_query_port", err);
		if (endpoint->port.state == IBV_PORT_ACTIVE)
			return 0;
	}
	return refuse(ENETDOWN, "the port is still %s after %d s; %s",
		      ibv_port_state_str(endpoint->port.state), ENDPOINT_TIMEOUT_S,
		      endpoint->port.state == IBV_PORT_DOWN ? "is a cable plugged in?"
							    : "is a subnet manager running?");
}

static int choose_gid(struct endpoint *endpoint)
{
	for (int i = 0; i < endpoint->port.gid_tbl_len; i++)
		if (!ibv_query_gid_ex(endpoint->context, ENDPOINT_PORT, i, &endpoint->gid, 0) &&
		    endpoint->gid.gid_type != IBV_GID_TYPE_ROCE_V1)
			return 0;
	return refuse(EADDRNOTAVAIL, "the port has no InfiniBand or RoCEv2 GID");
}

int endpoint_prepare(struct endpoint *endpoint)
{
	int err = wait_for_port(endpoint) ?: choose_gid(endpoint);

	if (err)
		return err;
	endpoint->pd = ibv_alloc_pd(endpoint->context);
	if (!endpoint->pd)
		return endpoint_refuse("ibv_alloc_pd", errno);
	endpoint->channel = ibv_create_comp_channel(endpoint->context);
	if (!endpoint->channel)
		return endpoint_refuse("ibv_create_comp_channel", errno);
	endpoint->cq =
		ibv_create_cq(endpoint->context, 4 * ENDPOINT_DEPTH, NULL, endpoint->channel, 0);
	return endpoint->cq ? 0 : endpoint_refuse("ibv_create_cq", errno);
}

bool endpoint_has_died(const struct endpoint *endpoint)
{
	return mlx5dv_vfio_process_events(endpoint->context) != 0;
}

int endpoint_close(struct endpoint *endpoint)
{
	int err = endpoint->cq ? ibv_destroy_cq(endpoint->cq) : 0;

	if (!err && endpoint->channel)
		err = ibv_destroy_comp_channel(endpoint->channel);
	if (!err && endpoint->pd)
		err = ibv_dealloc_pd(endpoint->pd);
	if (err)
		err = endpoint_refuse("destroying the CQ and the PD", err);
	if (endpoint->context && ibv_close_device(endpoint->context) && !err)
		err = endpoint_refuse("ibv_close_device", errno);
	return err;
}

int endpoint_create_qp(struct endpoint *endpoint, struct ibv_qp **qp, struct qp_address *address)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.send_cq = endpoint->cq,
		.recv_cq = endpoint->cq,
		.cap = { .max_send_wr = ENDPOINT_DEPTH,
			 .max_recv_wr = ENDPOINT_DEPTH,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
	};

	*qp = ibv_create_qp(endpoint->pd, &attr);
	if (!*qp)
		return endpoint_refuse("ibv_create_qp", errno);
	address->gid = endpoint->gid.gid;
	address->qpn = (*qp)->qp_num;
	address->lid = endpoint->port.lid;
	return 0;
}

int endpoint_connect(struct endpoint *endpoint, struct ibv_qp *qp, const struct qp_address *peer)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
	} transitions[] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
		{ IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC },
	};
	bool atomics = endpoint->device.orig_attr.atomic_cap != IBV_ATOMIC_NONE;
	struct ibv_qp_attr attr = {
		.port_num = ENDPOINT_PORT,
		.qp_access_flags = ENDPOINT_ACCESS | (atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0),
		.path_mtu = endpoint->port.active_mtu,
		.dest_qp_num = peer->qpn,
		.ah_attr = { .port_num = ENDPOINT_PORT,
			     .dlid = peer->lid,
			     .is_global = endpoint->port.link_layer == IBV_LINK_LAYER_ETHERNET ||
					  endpoint->port.flags & IBV_QPF_GRH_REQUIRED,
			     .grh = { .dgid = peer->gid,
				      .sgid_index = endpoint->gid.gid_index,
				      .hop_limit = 64 } },
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 12, /* 0.64 ms */
		.timeout = 16, /* 268 ms */
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++) {
		int err;

		attr.qp_state = transitions[i].state;
		err = ibv_modify_qp(qp, &attr, IBV_QP_STATE | transitions[i].mask);
		if (err)
			return endpoint_refuse("ibv_modify_qp", err);
	}
	return 0;
}

static size_t extent(size_t size)
{
	return align_up(size, IOMMU_PAGE_MOST);
}

/* The IOMMU maps whole pages of its own, so all that shares one with the region must exist. */
static void *map_aligned(size_t size)
{
	char *room = mmap(NULL, extent(size) + IOMMU_PAGE_MOST, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t head = align_up((uintptr_t)room, IOMMU_PAGE_MOST) - (uintptr_t)room;

	if (room == MAP_FAILED)
		return MAP_FAILED;
	if (head)
		munmap(room, head);
	munmap(room + head + extent(size), IOMMU_PAGE_MOST - head);
	return room + head;
}

int endpoint_map(struct endpoint *endpoint, size_t size, unsigned int access, struct ibv_mr **mr)
{
	void *memory = map_aligned(size);
	int err;

	*mr = NULL;
	if (memory == MAP_FAILED)
		return refuse(ENOMEM, "cannot map %zu bytes: %m", size);
	*mr = ibv_reg_mr(endpoint->pd, memory, size, access);
	if (*mr)
		return 0;
	err = endpoint_refuse("ibv_reg_mr", errno);
	munmap(memory, extent(size));
	return err;
}

int endpoint_unmap(struct ibv_mr *mr)
{
	void *memory = mr->addr;
	size_t size = mr->length;
	int err = ibv_dereg_mr(mr);

	if (err)
		return endpoint_refuse("ibv_dereg_mr", err);
	munmap(memory, extent(size));
	return 0;
}

int endpoint_post(struct ibv_qp *qp, const struct ibv_send_wr *wr, const struct ibv_mr *mr,
		  size_t offset, size_t length)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr + offset, length, mr->lkey };
	struct ibv_send_wr whole = *wr, *bad;
	int err;

	whole.sg_list = &sge;
	whole.num_sge = length > 0;
	whole.send_flags |= IBV_SEND_SIGNALED;
	err = ibv_post_send(qp, &whole, &bad);
	return err ? endpoint_refuse("ibv_post_send", err) : 0;
}

int endpoint_complete(struct endpoint *endpoint, enum ibv_wc_status expected)
{
	uint64_t end = deadline();
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(endpoint->cq, 1, &wc)))
		if (clock_now() > end)
			return refuse(ETIMEDOUT, "no completion came in %d s", ENDPOINT_TIMEOUT_S);
	if (count < 0)
		return endpoint_refuse("ibv_poll_cq", -count);
	if (wc.status != expected)
		return refuse(EIO, "QP %#x completed with \"%s\" (vendor syndrome %#x), not \"%s\"",
			      wc.qp_num, ibv_wc_status_str(wc.status), wc.vendor_err,
			      ibv_wc_status_str(expected));
	return 0;
}

void pattern_write(void *memory, size_t size, uint64_t seed)
{
	struct rng rng = { seed };
	uint64_t *words = memory;

	for (size_t i = 0; i < size / sizeof(*words); i++)
		words[i] = rng_next(&rng);
}

int pattern_verify(const void *memory, size_t size, uint64_t seed)
{
	const uint64_t *words = memory;
	struct rng rng = { seed };

	for (size_t i = 0; i < size / sizeof(*words); i++)
		if (words[i] != rng_next(&rng))
			return refuse(EIO, "the data is wrong from byte %zu of %zu",
				      i * sizeof(*words), size);
	return 0;
}
