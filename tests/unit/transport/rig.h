/* SPDX-License-Identifier: MIT */
/*
 * Two cards on a cable that a test can watch and cut, under one clock that only the test moves,
 * and just enough of a driver to post to them. A step of the set-up that fails aborts.
 */
#ifndef TESTS_TRANSPORT_RIG_H
#define TESTS_TRANSPORT_RIG_H

#include "model/mmu/mmu.h"
#include "model/transport/packet.h"
#include "tests/unit/firmware/board.h"

#define RIG_QKEY 0x11223344
#define RIG_SEGMENTS 3
#define ALL_RIGHTS (MMU_LOCAL_WRITE | MMU_REMOTE_READ | MMU_REMOTE_WRITE | MMU_ATOMIC)

struct frame {
	struct model_route route;
	size_t length;
	uint8_t bytes[MODEL_FRAME_MAX];
};

struct node {
	struct board *board;
	struct model *model;
	struct model_ops ops;
	struct board_eq events, faults;
	uint32_t pd, uar;
	uint8_t gid[16];

	/* Sent, and not yet at the other end. The link is congested when @capacity of them wait. */
	struct frame cable[256];
	unsigned int waiting, capacity;
};

struct rig {
	struct node *a, *b;

	/* Sees each packet on the cable. False loses it. */
	bool (*filter)(const struct node *from, const struct packet *packet);

	void *blocks[1 << 12]; /* freed with the rig */
	size_t block_count;
};

extern struct rig rig;

/* On RoCE, the cards have the IPv4 addresses 10.0.0.1 and 10.0.0.2. */
void rig_open(enum model_link link, const char *faults);
void rig_close(void);
void *rig_alloc(size_t size);
void rig_must(int status);

/* Runs both cards and the cable until nothing more is due within @nanoseconds. */
void rig_run(uint64_t nanoseconds);
uint64_t rig_now(void);

/* Gives @to a packet, as from the other card. */
void rig_inject(struct node *to, const struct packet *packet);
void rig_inject_bytes(struct node *to, const void *bytes, size_t length);

const struct prm_eqe *rig_next_event(struct node *node, struct board_eq *eq);

struct region {
	uint8_t *bytes;
	uint64_t address, iova; /* under the key, and of the first page */
	uint32_t length, key;
};

struct key_options {
	enum prm_access_mode mode;
	unsigned int rights, log_page_size;
	bool free, endless, remote_invalidate;
	uint32_t pd; /* 0 for the node's */
	uint64_t start, length;
	const void *list;
	uint32_t octwords, listed;
};

/* Gives firmware's status. */
int rig_try_key(struct node *node, const struct key_options *options, uint32_t *key);
uint32_t rig_key(struct node *node, const struct key_options *options);

/* Filled with bytes that depend on the key. It starts in the middle of a page. */
struct region *rig_region(struct node *node, uint32_t length, unsigned int rights);

/* The same with no page present, from the start of a page. */
struct region *rig_absent_region(struct node *node, uint32_t length);

static inline struct mmu_segment part(const struct region *region, uint32_t offset, uint32_t length)
{
	return (struct mmu_segment){ region->address + offset, length, region->key, NULL };
}

static inline struct mmu_segment whole(const struct region *region)
{
	return part(region, 0, region->length);
}

struct rig_cq {
	struct node *node;
	uint32_t number, log_size, stride, consumed;
	uint8_t *ring;
	struct prm_cq_record *record;
};

struct rig_srq {
	uint32_t number, posted;
	uint8_t *ring;
	struct prm_qp_record *record;
};

/* Zero members get defaults; NONE asks for a zero. */
#define NONE 0xff
struct qp_options {
	enum prm_qp_service service;
	struct rig_cq *cq;
	struct rig_srq *srq;
	uint32_t psn;
	uint8_t mtu, timeout, retries, rnr_retries, log_reads, log_read_resources;
	bool scatter, closed; /* the second: to remote access */
};

struct rig_qp {
	struct node *node;
	struct qp_options options;
	struct rig_cq *cq;
	uint32_t number;
	uint16_t sent, received;
	uint8_t *sq, *rq;
	struct prm_qp_record *record;
};

#define RIG_LOG_QUEUE 8

struct work {
	uint8_t opcode, flags;
	bool unsignaled;
	uint32_t immediate;
	struct mmu_segment local[RIG_SEGMENTS], remote;
	uint64_t operand, compare;
	const struct rig_qp *to; /* on UD */
	uint32_t qkey;
	bool global;
};

struct umr {
	uint32_t key;
	uint8_t flags;
	uint64_t mask;
	uint32_t offset, octwords;
	const void *list; /* inline, unless there is a pointer */
	struct mmu_segment pointer;
	struct prm_mkc context;
};

struct rig_cq *rig_cq(struct node *node, unsigned int log_size, unsigned int stride);
int rig_resize(struct rig_cq *cq, unsigned int log_size, struct rig_cq *resized);
void rig_arm(struct rig_cq *cq, unsigned int sequence, bool solicited);

/* Takes the next entry, and tells the card. NULL if there is none. */
const struct prm_cqe *rig_poll(struct rig_cq *cq);

/* Its list runs backwards through the ring, from entry 0 on. */
struct rig_srq *rig_srq(struct node *node);
void rig_post_shared(struct rig_srq *srq, struct mmu_segment buffer);

struct rig_qp *rig_qp(struct node *node, const struct qp_options *options);
void rig_context(const struct rig_qp *qp, const struct rig_qp *peer, struct prm_qpc *context);
int rig_modify(struct rig_qp *qp, uint16_t opcode, uint32_t mask, const struct prm_qpc *context);
struct prm_qpc rig_query(const struct rig_qp *qp);
void rig_connect(struct rig_qp *qp, const struct rig_qp *peer);

struct pair {
	struct rig_qp *from, *to;
};

/* Connected, from the first card to @node, which may be the same. */
struct pair rig_pair(struct node *node, const struct qp_options *options);

/* The steps of a post. The first two give the WQE's first block. */
struct prm_wqe_ctrl *rig_write_wqe(struct rig_qp *qp, void *wqe, size_t size);
struct prm_wqe_ctrl *rig_write_work(struct rig_qp *qp, const struct work *work);
void rig_record(struct rig_qp *qp);
void rig_ring(struct node *node, uint32_t uar, const struct prm_wqe_ctrl *control);

void rig_post(struct rig_qp *qp, const struct work *work);
void rig_post_umr(struct rig_qp *qp, const struct umr *umr);
void rig_post_receive(struct rig_qp *qp, const struct mmu_segment *buffers, size_t count);

static inline void rig_receive(struct rig_qp *qp, struct mmu_segment buffer)
{
	rig_post_receive(qp, &buffer, 1);
}

static inline void put_segment(struct prm_wqe_data *data, struct mmu_segment segment)
{
	prm_set(wqe_data, data, byte_count, segment.length);
	prm_set(wqe_data, data, lkey, segment.key);
	prm_set64(wqe_data, data, addr, segment.address);
}

#endif
