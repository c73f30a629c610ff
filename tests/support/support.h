/* SPDX-License-Identifier: MIT */
/*
 * What tests and benchmarks need in order to use verbs: a device, buffers, connected queue pairs,
 * patterns, and waits with a deadline. It uses only the public interface, so it works on any
 * provider. A helper either succeeds or calls support_fail().
 */
#ifndef TESTS_SUPPORT_SUPPORT_H
#define TESTS_SUPPORT_SUPPORT_H

#include <infiniband/verbs.h>

#include "util/base.h"

#define PORT 1
#define QKEY 0x11223344
#define GRH_SIZE 40

/* Of any processor or IOMMU that the tests run on. */
#define LARGEST_PAGE (64 * KIB)

#define ACCESS_REMOTE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define ACCESS_ALL (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_MW_BIND)

/* Fails the running cmocka test (fail.c), or else ends the program (exit.c). */
_Noreturn void support_fail(const char *format, ...) printf_like(1, 2);

/* For calls that give an object or NULL, and for calls that give 0 or an error. */
#define must_make(call) ((__typeof__(call))support_made((call), #call, __FILE__, __LINE__))
#define must(call) support_done((call), #call, __FILE__, __LINE__)

void *support_made(void *object, const char *call, const char *file, int line)
	__attribute__((returns_nonnull));
void support_done(int result, const char *call, const char *file, int line);

/* @count divided by BAREVERBS_TEST_SHRINK, which slow machines set; at least 1. */
size_t scaled(size_t count);

/* An open device. */
struct rig {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr device;
	struct ibv_port_attr port;
	union ibv_gid gid;
	int gid_index;
	bool roce;
};

/*
 * Opens the first device that bareverbs drives, or else the first of all, and waits for its port.
 * If BAREVERBS_DEVICE is unset, it asks for the model.
 */
struct rig *rig_open(void);

/* @name may be NULL. A negative @gid_index picks one: RoCE v2 and IPv4 if there is such. */
struct rig *rig_open_named(const char *name, int gid_index);
void rig_close(struct rig *rig);

/* Zeroed, page-aligned, registered memory, between pages that cannot be touched. */
struct buffer {
	uint8_t *data;
	size_t length;
	struct ibv_mr *mr;
};

struct buffer buffer_make(struct ibv_pd *pd, size_t length, unsigned int access);
void buffer_free(struct buffer *buffer);

/* The same memory, unregistered. */
void *pages_make(size_t length);
void pages_free(void *pages, size_t length);

static inline struct ibv_sge buffer_sge(const struct buffer *buffer, size_t offset, size_t length)
{
	return (struct ibv_sge){ .addr = (uintptr_t)buffer->data + offset,
				 .length = (uint32_t)length,
				 .lkey = buffer->mr->lkey };
}

/* Bytes that depend on @seed and on their distance from @data, and never repeat. */
void pattern_fill(void *data, size_t length, uint64_t seed);
void pattern_check(const void *data, size_t length, uint64_t seed);
void bytes_check(const void *data, size_t length, uint8_t value);

/* A member left at zero gets the default in its comment. */
struct qp_options {
	enum ibv_qp_type type; /* RC */
	struct ibv_pd *pd; /* the rig's */
	struct ibv_cq *send_cq, *recv_cq; /* new ones, as deep as the queues */
	struct ibv_srq *srq;
	uint32_t depth; /* 64, each way */
	uint32_t sges; /* 4, each way */
	uint32_t inline_size;
	uint64_t send_ops; /* IBV_QP_EX_WITH_*; if any is set, the end has a qpx */
	bool signal_all;
	uint32_t psn; /* the first, each way */
	enum ibv_mtu mtu; /* the port's */
	unsigned int denied; /* the remote rights to withhold */
	uint8_t timeout; /* 18: about a second */
	uint8_t retries; /* 7 */
	bool no_rnr_retry; /* retry for ever */
	bool global; /* a GRH on InfiniBand too */
};

/* All that a peer needs in order to reach a queue pair. */
struct address {
	union ibv_gid gid;
	uint32_t qpn;
	uint16_t lid;
};

/* A queue pair, with what belongs to it. */
struct end {
	struct rig *rig;
	struct qp_options options; /* with the defaults filled in */
	struct ibv_qp *qp;
	struct ibv_qp_ex *qpx;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_ah *ah; /* UD */
	struct address peer;
};

struct pair {
	struct end a, b;
};

/* In RESET. @options may be NULL. */
struct end end_make(struct rig *rig, const struct qp_options *options);

/* The halves of end_make(), for a caller that creates end->qp itself from @attr. */
struct end end_prepare(struct rig *rig, const struct qp_options *options,
		       struct ibv_qp_init_attr_ex *attr);

struct address end_address(const struct end *end);
struct ibv_ah_attr end_path(const struct end *end);

/* Fills @attr for the step up to @state, which is INIT, RTR or RTS, and gives the mask. */
int end_transition(const struct end *end, enum ibv_qp_state state, struct ibv_qp_attr *attr);

/* Makes that step, or the one to RESET or ERR. */
void end_move(struct end *end, enum ibv_qp_state state);
enum ibv_qp_state end_state(const struct end *end);

/* From any state to RTS. */
void end_connect(struct end *end, struct address peer);
void end_free(struct end *end);

/* Two ends on one device, connected to each other. */
struct pair pair_make(struct rig *rig, const struct qp_options *options);
void pair_connect(struct pair *pair);
void pair_free(struct pair *pair);

/* One work request with one buffer, or with none if its length is 0. It is always signalled. */
struct work {
	enum ibv_wr_opcode opcode;
	uint64_t id;
	unsigned int flags;
	struct ibv_sge local;
	uint64_t remote;
	uint32_t rkey;
	uint32_t immediate; /* or the key to invalidate */
	uint64_t compare_add, swap;
};

/* An RDMA or atomic request between the same offsets of two buffers, or a send from @local. */
struct work work_between(enum ibv_wr_opcode opcode, const struct buffer *local,
			 const struct buffer *remote, size_t offset, size_t length);

/* The request that post_work() would post. It points into @work. */
struct ibv_send_wr work_request(const struct end *end, struct work *work);
void post_work(struct end *end, struct work work);
void post_receive(struct end *end, uint64_t id, struct ibv_sge sge);

/* Posts, waits, and gives the status. */
enum ibv_wc_status run_work(struct end *end, struct work work);

/* How long each wait below lasts before it fails: 60 at first. */
extern unsigned int support_patience_s;

struct ibv_wc wait_completion(struct ibv_cq *cq);
struct ibv_wc expect_completion(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status);

/* Polls for a few milliseconds, and fails if anything comes. */
void expect_no_completion(struct ibv_cq *cq);

bool readable_within(int fd, int milliseconds);

/* These two acknowledge the event. The second passes over events of other types. */
struct ibv_cq *wait_cq_event(struct ibv_comp_channel *channel);
struct ibv_async_event wait_async_event(struct ibv_context *context, enum ibv_event_type type);

/* For a loop of the caller's own: while (!done) keep_waiting(&wait, "the flag"); */
struct wait {
	uint64_t start;
};

void keep_waiting(struct wait *wait, const char *what);

#endif
