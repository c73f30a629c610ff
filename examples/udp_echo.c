/* SPDX-License-Identifier: MIT */
/*
 * A UDP echo server that drives a card's queues itself, by DEVX over VFIO, in the way of Caladan.
 * It runs on bareverbs and on rdma-core's own VFIO provider.
 *
 *     cc udp_echo.c -o udp_echo -lmlx5 -libverbs
 *     bareverbs run --tap tap0 -- ./udp_echo 0000:ff:00.0 192.0.2.2 7
 *     echo hello | nc -u -w 1 192.0.2.2 7
 *
 *     root table --ARP-------------------------> TIR -----------> RQ 0 ----.
 *          `-----IPv4--> table --our address--> hashing TIR --> RQT of RQs -+-> one striding RMP
 *
 * A fourth argument ends it after that many datagrams. The positions of fields are those of Linux's
 * mlx5_ifc.h, which is not installed.
 */
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/mlx5dv.h>
#include <net/ethernet.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum opcode {
	CREATE_CQ = 0x400,
	QUERY_NIC_VPORT_CONTEXT = 0x754,
	MODIFY_NIC_VPORT_CONTEXT = 0x755,
	ACCESS_REG = 0x805,
	ALLOC_TRANSPORT_DOMAIN = 0x816,
	CREATE_TIR = 0x900,
	CREATE_SQ = 0x904,
	MODIFY_SQ = 0x905,
	CREATE_RQ = 0x908,
	MODIFY_RQ = 0x909,
	CREATE_RMP = 0x90c,
	CREATE_TIS = 0x912,
	CREATE_RQT = 0x916,
	MODIFY_RQT = 0x917,
	CREATE_FLOW_TABLE = 0x930,
	CREATE_FLOW_GROUP = 0x933,
	SET_FLOW_TABLE_ENTRY = 0x936,
};

enum { TO_TABLE = 1, TO_TIR = 2 };

#define FRAME_MAX 9018
#define QUEUES 2
#define LOG_BUFFERS 4
#define LOG_STRIDES 6 /* in a buffer */
#define LOG_STRIDE_SIZE 8
#define LOG_CQ (LOG_BUFFERS + LOG_STRIDES + 1) /* two completions for each stride */
#define LOG_SENDS 6
#define SHIFT 2 /* the card puts two bytes before a frame, which aligns its IP header */
#define INLINE_HEADER 18 /* of a frame that is sent: what the most demanding cards need */

#define page_aligned __attribute__((aligned(4096)))

struct receive_wqe {
	struct mlx5_wqe_srq_next_seg unused;
	struct mlx5_wqe_data_seg data;
};

struct send_wqe {
	struct mlx5_wqe_ctrl_seg control;
	struct mlx5_wqe_eth_seg eth;
	struct mlx5_wqe_data_seg data;
};

/* Every ring and doorbell record, in one umem. */
static struct rings {
	struct mlx5_cqe64 receive_cq[1 << LOG_CQ] page_aligned;
	struct mlx5_cqe64 send_cq[1 << LOG_SENDS] page_aligned;
	struct receive_wqe receives[1 << LOG_BUFFERS] page_aligned;
	struct send_wqe sends[1 << LOG_SENDS] page_aligned;
	struct {
		_Atomic uint32_t word[2] __attribute__((aligned(64)));
	} receive_cq_record page_aligned, send_cq_record, rmp_record, sq_record;
} rings;

static struct {
	uint8_t received[1 << LOG_BUFFERS][1 << LOG_STRIDES][1 << LOG_STRIDE_SIZE] page_aligned;
	uint8_t sent[1 << LOG_SENDS][FRAME_MAX];
} frames;

static struct {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct mlx5dv_devx_umem *umem;
	struct mlx5dv_devx_uar *uar;
	struct mlx5dv_devx_obj *objects[32];
	size_t object_count;
	uint32_t pdn, domain, sqn;
	uint8_t mac[ETH_ALEN];
	struct in_addr address;
	uint16_t port;
	uint32_t posted, received, strides_used, sent, completed;
	unsigned long echoes;
} card;

static volatile sig_atomic_t stopping;

/* The command that is being written, and the latest reply. */
static uint32_t in[0x400 / 4], out[0x110 / 4];

/* Sets the field whose lowest bit is bit @shift of the dword at byte @offset. It was zero. */
static void put(size_t offset, unsigned int shift, uint32_t value)
{
	in[offset / 4] |= htonl(value << shift);
}

static void begin(enum opcode opcode)
{
	memset(in, 0, sizeof(in));
	put(0, 16, opcode);
}

static void check(bool done)
{
	if (!done)
		err(EXIT_FAILURE, "command %#x: status %#x, syndrome %#x", ntohl(in[0]) >> 16,
		    ntohl(out[0]) >> 24, ntohl(out[1]));
}

static void run(size_t size, size_t reply_size)
{
	check(!mlx5dv_devx_general_cmd(card.context, in, size, out, reply_size));
}

/* Gives the new object's number. */
static uint32_t create(size_t size)
{
	struct mlx5dv_devx_obj *object = mlx5dv_devx_obj_create(card.context, in, size, out, 16);

	check(object);
	card.objects[card.object_count++] = object;
	return ntohl(out[2]) & 0xffffff;
}

static void modify_latest(size_t size)
{
	check(!mlx5dv_devx_obj_modify(card.objects[card.object_count - 1], in, size, out, 16));
}

static void open_card(const char *pci_address)
{
	struct mlx5dv_vfio_context_attr attr = { .pci_name = pci_address };
	struct ibv_device **list = mlx5dv_get_vfio_device_list(&attr);
	struct mlx5dv_pd pd = { 0 };

	card.context = list ? ibv_open_device(list[0]) : NULL;
	if (!card.context)
		err(EXIT_FAILURE, "cannot open %s", pci_address);
	ibv_free_device_list(list);
	card.pd = ibv_alloc_pd(card.context);
	if (!card.pd ||
	    mlx5dv_init_obj(&(struct mlx5dv_obj){ .pd = { card.pd, &pd } }, MLX5DV_OBJ_PD))
		err(EXIT_FAILURE, "cannot make a protection domain");
	card.pdn = pd.pdn;
	card.mr = ibv_reg_mr(card.pd, &frames, sizeof(frames), IBV_ACCESS_LOCAL_WRITE);
	card.umem =
		mlx5dv_devx_umem_reg(card.context, &rings, sizeof(rings), IBV_ACCESS_LOCAL_WRITE);
	card.uar = mlx5dv_devx_alloc_uar(card.context, MLX5DV_UAR_ALLOC_TYPE_NC);
	if (!card.mr || !card.umem || !card.uar)
		err(EXIT_FAILURE, "cannot give the card its memory and doorbells");
}

static void close_card(void)
{
	while (card.object_count)
		check(!mlx5dv_devx_obj_destroy(card.objects[--card.object_count]));
	mlx5dv_devx_free_uar(card.uar);
	if (mlx5dv_devx_umem_dereg(card.umem) || ibv_dereg_mr(card.mr) || ibv_dealloc_pd(card.pd) ||
	    ibv_close_device(card.context))
		err(EXIT_FAILURE, "cannot close the card");
}

static void set_up_port(void)
{
	begin(QUERY_NIC_VPORT_CONTEXT);
	run(0x10, 0x110);
	memcpy(card.mac, (uint8_t *)out + 0x106, ETH_ALEN); /* permanent_address */

	begin(MODIFY_NIC_VPORT_CONTEXT);
	put(0x0c, 0, 1 << 6 | 1 << 4); /* field_select: mtu, promisc */
	put(0x124, 0, FRAME_MAX); /* mtu */
	put(0x1f0, 29, 7); /* promisc_uc, promisc_mc, promisc_all */
	run(0x200, 0x10);

	begin(ACCESS_REG);
	put(0x08, 0, 0x5003); /* PMTU */
	put(0x10, 16, 1); /* local_port */
	put(0x18, 16, FRAME_MAX); /* admin_mtu */
	run(0x20, 0x20);

	begin(MODIFY_NIC_VPORT_CONTEXT);
	put(0x0c, 2, 1); /* field_select: addresses_list */
	put(0x1f0, 0, 1); /* allowed_list_size, of the unicast list */
	memcpy((uint8_t *)in + 0x202, card.mac, ETH_ALEN);
	run(0x208, 0x10);

	begin(ALLOC_TRANSPORT_DOMAIN);
	card.domain = create(0x10);
}

static uint32_t offset_of(const void *part)
{
	return (const char *)part - (const char *)&rings;
}

static uint32_t create_cq(struct mlx5_cqe64 *ring, unsigned int log_size, const void *record)
{
	uint32_t eqn;

	for (size_t i = 0; i < 1U << log_size; i++)
		ring[i].op_own = MLX5_CQE_INVALID << 4 | MLX5_CQE_OWNER_MASK;
	if (mlx5dv_devx_query_eqn(card.context, 0, &eqn))
		err(EXIT_FAILURE, "cannot find an event queue");
	begin(CREATE_CQ);
	put(0x10, 25, 1); /* dbr_umem_valid */
	put(0x14, 0, card.umem->umem_id); /* dbr_umem_id */
	put(0x1c, 24, log_size);
	put(0x1c, 0, card.uar->page_id);
	put(0x24, 0, eqn);
	put(0x4c, 0, offset_of(record)); /* dbr_addr */
	put(0x54, 0, offset_of(ring)); /* cq_umem_offset */
	put(0x58, 0, card.umem->umem_id);
	put(0x5c, 31, 1); /* cq_umem_valid */
	return create(0x110);
}

/* The part that CREATE_SQ and CREATE_RMP share. */
static void put_ring(unsigned int type, const void *ring, unsigned int log_size,
		     unsigned int log_stride, const void *record)
{
	put(0x50, 28, type);
	put(0x58, 0, card.pdn);
	put(0x64, 0, offset_of(record)); /* dbr_addr */
	put(0x70, 16, log_stride);
	put(0x70, 0, log_size);
	put(0x74, 30, 3); /* dbr_umem_valid, wq_umem_valid */
	put(0x78, 0, card.umem->umem_id); /* dbr_umem_id */
	put(0x7c, 0, card.umem->umem_id); /* wq_umem_id */
	put(0x84, 0, offset_of(ring)); /* wq_umem_offset */
}

static void make_ready(enum opcode modify, uint32_t number)
{
	begin(modify);
	put(0x08, 0, number);
	put(0x20, 20, 1); /* state: ready */
	modify_latest(0x110);
}

static void set_up_sending(void)
{
	const uint32_t cqn = create_cq(rings.send_cq, LOG_SENDS, &rings.send_cq_record);
	uint32_t tisn;

	begin(CREATE_TIS);
	put(0x44, 0, card.domain);
	tisn = create(0xc0);

	begin(CREATE_SQ);
	put(0x20, 24, 1); /* min_wqe_inline_mode: the Ethernet header */
	put(0x28, 0, cqn);
	put(0x40, 16, 1); /* tis_lst_sz */
	put(0x4c, 0, tisn);
	put_ring(1 /* cyclic */, rings.sends, LOG_SENDS, 6, &rings.sq_record);
	put(0x5c, 0, card.uar->page_id);
	card.sqn = create(0x110);
	make_ready(MODIFY_SQ, card.sqn);
}

/* The ring is cyclic and its entries never change, so to post one is to count it. */
static void post_buffers(uint32_t count)
{
	card.posted += count;
	atomic_store(&rings.rmp_record.word[MLX5_RCV_DBR], htonl(card.posted & 0xffff));
}

static uint32_t create_rmp(void)
{
	for (size_t i = 0; i < 1 << LOG_BUFFERS; i++)
		mlx5dv_set_data_seg(&rings.receives[i].data, sizeof(frames.received[i]),
				    card.mr->lkey, (uintptr_t)frames.received[i]);
	begin(CREATE_RMP);
	put(0x20, 20, 1); /* state: ready */
	put_ring(3 /* cyclic and striding */, rings.receives, LOG_BUFFERS, 5, &rings.rmp_record);
	put(0x74, 8, (LOG_STRIDES - 9) & 0xf); /* log_wqe_num_of_strides, signed, from 512 */
	put(0x74, 7, 1); /* two_byte_shift_en */
	put(0x74, 0, LOG_STRIDE_SIZE - 6); /* log_wqe_stride_size, from 64 */
	return create(0x110);
}

static uint32_t create_rq(uint32_t rmpn, uint32_t cqn)
{
	uint32_t rqn;

	begin(CREATE_RQ);
	put(0x20, 28, 1); /* vsd: leave VLAN tags in */
	put(0x20, 24, 1); /* mem_rq_type: an RMP */
	put(0x28, 0, cqn);
	put(0x30, 0, rmpn);
	rqn = create(0x110);
	make_ready(MODIFY_RQ, rqn);
	return rqn;
}

/* It starts with one queue. A scheduler would go on changing it, as it grants and takes cores. */
static uint32_t create_rqt(const uint32_t rqns[QUEUES])
{
	uint32_t rqtn;

	begin(CREATE_RQT);
	put(0x34, 0, QUEUES); /* rqt_max_size */
	put(0x38, 0, 1); /* rqt_actual_size */
	put(0x110, 0, rqns[0]);
	rqtn = create(0x114);

	begin(MODIFY_RQT);
	put(0x08, 0, rqtn);
	put(0x14, 0, 1); /* bitmask: rqn_list */
	put(0x38, 0, QUEUES);
	for (size_t i = 0; i < QUEUES; i++)
		put(0x110 + 4 * i, 0, rqns[i]);
	modify_latest(0x110 + 4 * QUEUES);
	return rqtn;
}

static uint32_t create_hashing_tir(uint32_t rqtn)
{
	begin(CREATE_TIR);
	put(0x24, 28, 1); /* disp_type: indirect */
	put(0x40, 0, rqtn);
	put(0x44, 28, 2); /* rx_hash_fn: Toeplitz */
	put(0x44, 0, card.domain);
	for (size_t i = 0; i < 10; i++)
		put(0x48 + 4 * i, 0, 0x9e3779b9 * (uint32_t)(i + 1)); /* any key will do */
	put(0x70, 0, 1 << 30 | 0xf); /* UDP over IPv4: both addresses, and both ports */
	return create(0x110);
}

/* A table of two entries, which match one dword of the outer headers. */
struct table {
	uint32_t number, group;
	size_t field;
};

static struct table create_table(unsigned int level, size_t field, uint32_t mask)
{
	struct table table = { .field = field };

	begin(CREATE_FLOW_TABLE);
	put(0x18, 16, level);
	put(0x18, 0, 1); /* log_size */
	table.number = create(0x40);

	begin(CREATE_FLOW_GROUP);
	put(0x14, 0, table.number);
	put(0x24, 0, 1); /* end_flow_index */
	put(0x3c, 0, 1); /* match_criteria_enable: the outer headers */
	put(0x40 + field, 0, mask);
	table.group = create(0x400);
	return table;
}

static void steer(const struct table *table, uint32_t index, uint32_t value, unsigned int type,
		  uint32_t destination)
{
	begin(SET_FLOW_TABLE_ENTRY);
	put(0x14, 0, table->number);
	put(0x20, 0, index);
	put(0x44, 0, table->group);
	put(0x4c, 2, 1); /* action: forward */
	put(0x50, 0, 1); /* destination_list_size */
	put(0x80 + table->field, 0, value);
	put(0x340, 0, type << 24 | destination);
	create(0x348);
}

static void set_up_receiving(void)
{
	const uint32_t cqn = create_cq(rings.receive_cq, LOG_CQ, &rings.receive_cq_record);
	const uint32_t rmpn = create_rmp();
	uint32_t rqns[QUEUES], hashing, direct;
	struct table root, addresses;

	post_buffers(1 << LOG_BUFFERS);
	for (size_t i = 0; i < QUEUES; i++)
		rqns[i] = create_rq(rmpn, cqn);
	hashing = create_hashing_tir(create_rqt(rqns));
	begin(CREATE_TIR);
	put(0x3c, 0, rqns[0]); /* inline_rqn */
	put(0x44, 0, card.domain);
	direct = create(0x110);

	addresses = create_table(1, 0x3c /* the IPv4 destination */, UINT32_MAX);
	steer(&addresses, 0, ntohl(card.address.s_addr), TO_TIR, hashing);

	/* A table of level 0 is the root as soon as it exists. */
	root = create_table(0, 0x04 /* ethertype */, UINT16_MAX);
	steer(&root, 0, ETHERTYPE_ARP, TO_TIR, direct);
	steer(&root, 1, ETHERTYPE_IP, TO_TABLE, addresses.number);
}

/* The completion with @index, or NULL if the card has not written it yet. */
static const struct mlx5_cqe64 *completion(const struct mlx5_cqe64 *ring, unsigned int log_size,
					   uint32_t index)
{
	const struct mlx5_cqe64 *cqe = &ring[index % (1U << log_size)];
	const uint8_t last = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE);

	if ((last & MLX5_CQE_OWNER_MASK) != (index >> log_size & 1))
		return NULL;
	if (last >> 4 == MLX5_CQE_REQ_ERR || last >> 4 == MLX5_CQE_RESP_ERR)
		errx(EXIT_FAILURE, "a request failed with syndrome %#x",
		     ((const struct mlx5_err_cqe *)cqe)->syndrome);
	return cqe;
}

static void reap_sends(void)
{
	while (completion(rings.send_cq, LOG_SENDS, card.completed))
		atomic_store(&rings.send_cq_record.word[0], htonl(++card.completed & 0xffffff));
}

static void send_frame(const uint8_t *frame, size_t length, uint8_t checksums)
{
	struct send_wqe *wqe = &rings.sends[card.sent % (1 << LOG_SENDS)];
	uint64_t doorbell;

	*wqe = (struct send_wqe){ .eth = { .cs_flags = checksums,
					   .inline_hdr_sz = htons(INLINE_HEADER) } };
	mlx5dv_set_ctrl_seg(&wqe->control, card.sent, MLX5_OPCODE_SEND, 0, card.sqn,
			    MLX5_WQE_CTRL_CQ_UPDATE, sizeof(*wqe) / 16, 0, 0);
	memcpy((uint8_t *)wqe + offsetof(struct send_wqe, eth.inline_hdr_start), frame,
	       INLINE_HEADER);
	mlx5dv_set_data_seg(&wqe->data, length - INLINE_HEADER, card.mr->lkey,
			    (uintptr_t)frame + INLINE_HEADER);
	atomic_store(&rings.sq_record.word[MLX5_SND_DBR], htonl(++card.sent & 0xffff));
	memcpy(&doorbell, wqe, sizeof(doorbell));
	__atomic_store_n((uint64_t *)card.uar->reg_addr, doorbell, __ATOMIC_SEQ_CST);
}

/* Each of these two turns a packet into its answer, and gives that one's length, or 0 for none. */
static size_t answer_arp(uint8_t *packet, size_t length)
{
	struct ether_arp arp;

	memcpy(&arp, packet, sizeof(arp));
	if (length < sizeof(arp) || arp.arp_op != htons(ARPOP_REQUEST) ||
	    memcmp(arp.arp_tpa, &card.address, sizeof(arp.arp_tpa)) != 0)
		return 0;
	arp.arp_op = htons(ARPOP_REPLY);
	memcpy(arp.arp_tha, arp.arp_sha, ETH_ALEN);
	memcpy(arp.arp_tpa, arp.arp_spa, sizeof(arp.arp_tpa));
	memcpy(arp.arp_sha, card.mac, ETH_ALEN);
	memcpy(arp.arp_spa, &card.address, sizeof(arp.arp_spa));
	memcpy(packet, &arp, sizeof(arp));
	return sizeof(arp);
}

static size_t answer_udp(uint8_t *packet, size_t length)
{
	struct {
		struct iphdr ip;
		struct udphdr udp;
	} headers;

	memcpy(&headers, packet, sizeof(headers));
	if (ntohs(headers.ip.tot_len) > length || ntohs(headers.ip.tot_len) < sizeof(headers) ||
	    headers.ip.ihl != 5 || headers.ip.frag_off & ~htons(IP_DF) ||
	    headers.ip.protocol != IPPROTO_UDP || headers.udp.dest != htons(card.port))
		return 0;
	headers.ip.daddr = headers.ip.saddr;
	headers.ip.saddr = card.address.s_addr;
	headers.ip.ttl = IPDEFTTL;
	headers.udp.dest = headers.udp.source;
	headers.udp.source = htons(card.port);
	headers.ip.check = headers.udp.check = 0;
	memcpy(packet, &headers, sizeof(headers));
	card.echoes++;
	return ntohs(headers.ip.tot_len);
}

/* The answer is built in a copy, so that the frame's strides can go back to the card at once. */
static void answer(const uint8_t *frame, size_t length, bool checksums_good)
{
	uint8_t *reply = frames.sent[card.sent % (1 << LOG_SENDS)];
	const unsigned int type = frame[12] << 8 | frame[13];

	if (length < ETH_HLEN || length > FRAME_MAX)
		return;
	memcpy(reply, frame, length);
	memcpy(reply, frame + ETH_ALEN, ETH_ALEN);
	memcpy(reply + ETH_ALEN, card.mac, ETH_ALEN);
	if (type == ETHERTYPE_ARP)
		length = answer_arp(reply + ETH_HLEN, length - ETH_HLEN);
	else if (type == ETHERTYPE_IP && checksums_good)
		length = answer_udp(reply + ETH_HLEN, length - ETH_HLEN);
	else
		length = 0;
	if (length)
		send_frame(reply, ETH_HLEN + length,
			   type == ETHERTYPE_IP ? MLX5_ETH_WQE_L3_CSUM | MLX5_ETH_WQE_L4_CSUM : 0);
}

/* A frame takes as many strides as it needs. A filler stands for those left at a buffer's end. */
static bool receive(void)
{
	const struct mlx5_cqe64 *cqe = completion(rings.receive_cq, LOG_CQ, card.received);
	const uint8_t good = MLX5_CQE_L3_OK | MLX5_CQE_L4_OK;
	uint32_t count;

	if (!cqe || card.sent - card.completed == 1 << LOG_SENDS)
		return false;
	count = ntohl(cqe->byte_cnt);
	if (!(count >> 31))
		answer((const uint8_t *)frames.received[ntohs(cqe->wqe_id) % (1 << LOG_BUFFERS)] +
			       (ntohs(cqe->wqe_counter) << LOG_STRIDE_SIZE) + SHIFT,
		       count & 0xffff, (cqe->hds_ip_ext & good) == good);
	card.strides_used += count >> 16 & 0x3fff;
	atomic_store(&rings.receive_cq_record.word[0], htonl(++card.received & 0xffffff));
	if (card.strides_used >= 1 << LOG_STRIDES) {
		card.strides_used = 0;
		post_buffers(1);
	}
	return true;
}

static void stop(int number)
{
	stopping = 1;
}

static unsigned long number_from(const char *text, unsigned long most)
{
	char *end;
	const unsigned long number = strtoul(text, &end, 10);

	if (*end || !number || number > most)
		errx(EXIT_FAILURE, "%s is not a number from 1 to %lu", text, most);
	return number;
}

int main(int argc, char **argv)
{
	unsigned long most;

	if (argc < 4 || argc > 5 || inet_pton(AF_INET, argv[2], &card.address) != 1)
		errx(EXIT_FAILURE, "usage: udp_echo PCI-ADDRESS IPV4-ADDRESS PORT [DATAGRAMS]");
	card.port = number_from(argv[3], UINT16_MAX);
	most = argc == 5 ? number_from(argv[4], UINT32_MAX) : (unsigned long)-1;
	signal(SIGINT, stop);
	signal(SIGTERM, stop);
	open_card(argv[1]);
	set_up_port();
	set_up_sending();
	set_up_receiving();
	printf("echoing on %s:%u\n", argv[2], card.port);
	fflush(stdout);

	while (!stopping && (card.echoes < most || card.completed != card.sent)) {
		reap_sends();
		if (card.echoes < most && receive())
			continue;

		/* rdma-core's provider has no thread of its own to answer the firmware. */
		if (mlx5dv_vfio_process_events(card.context))
			err(EXIT_FAILURE, "the card has failed");
		sched_yield();
	}
	printf("echoed %lu datagrams\n", card.echoes);
	close_card();
	return EXIT_SUCCESS;
}
