/* SPDX-License-Identifier: MIT */
/*
 * Inside the model: the state that firmware (fw/, pci/) and the data-path engine (mmu/, queue/,
 * transport/, eth/) share, and what firmware does for the engine. The reverse is in engine.h.
 */
#ifndef MODEL_CARD_H
#define MODEL_CARD_H

#include "model/model.h"
#include "prm/ethernet.h"
#include "util/list.h"
#include "util/log.h"

#define CARD_GIDS MODEL_GIDS
#define CARD_PKEYS 128
#define CARD_LOG_LIST_SIZE 9 /* of each list of addresses */
#define CARD_TIMER_KHZ 1000000 /* one tick is one nanosecond of model_progress() */

struct card_gid {
	bool valid;
	uint8_t roce_version;
	uint8_t gid[16], mac[6];
	bool tagged;
	uint16_t vlan_id; /* 0 unless tagged */
};

struct card_traffic {
	uint64_t packets, bytes;
};

enum card_cast { CARD_UNICAST, CARD_MULTICAST, CARD_BROADCAST, CARD_CASTS };

struct card_address_list {
	uint32_t size;
	struct prm_mac_address_layout entries[1 << CARD_LOG_LIST_SIZE]; /* or vlan_layout */
};

/* The function's own part of an Ethernet port. */
struct card_vport {
	uint16_t mtu;
	bool no_unicast_loopback, no_multicast_loopback; /* of frames; RoCE always loops back */
	bool all_unicast, all_multicast, all_frames;
	struct card_address_list lists[PRM_NVPRT_LIST_TYPE_VLAN + 1];
};

struct card_port {
	bool active; /* packets flow only while it is */
	bool roce_enabled;
	uint16_t mtu; /* the longest frame, with its FCS: the port's MTU or the virtual port's */
	uint8_t l2_table[1 << CARD_LOG_LIST_SIZE][6]; /* where there is one; zeros if empty */
	uint16_t lid;
	uint16_t pkeys[CARD_PKEYS];
	struct card_gid gids[CARD_GIDS];
	uint32_t qkey_violations, pkey_violations;
	struct card_traffic frames_sent[CARD_CASTS], frames_received[CARD_CASTS];
	uint64_t frames_too_long;
	struct card_vport vport;
};

struct model {
	struct model_config config;
	const struct model_ops *ops;
	void *opaque;
	uint64_t now;
	uint64_t firmware_due; /* when firmware next has work */
	bool running; /* initialized, healthy and bus master: the engine may work */
	bool holds_receipts; /* completions that wait for engine_release_receipts() */
	bool link_has_faults; /* see link_review_faults() */
	bool carried_frames; /* for model_has_carried() */
	bool answer_awaited; /* a peer waits for what was queued since model_may_pause() */
	uint64_t writes_taken; /* see model_writes_taken() */
	struct model_counters counters;
	struct card_traffic multicast_sent, multicast_received; /* a part of those */
	struct card_port port;
	struct prm_cmd_hca_cap caps; /* the current ones, as are the next three */
	struct prm_atomic_caps atomic_caps;
	struct prm_odp_cap odp_caps;
	struct prm_roce_cap roce_caps;
	struct list delayed; /* see transport/delay.h */
	unsigned int delayed_count;
	struct pci *pci;
	struct firmware *firmware;
	struct engine *engine;
};

static inline bool card_is_virtual(const struct model *model)
{
	return model->config.faults.vf && model->config.link == MODEL_LINK_ROCE;
}

/* Whether a frame from the wire for @mac reaches this function. */
bool card_port_accepts(const struct model *model, const uint8_t *mac);

/* One firmware command. Both buffers are whole, and @out starts zeroed. */
struct command {
	const void *in;
	void *out;
	size_t inlen, outlen;
	uint16_t opcode, op_mod, uid;
};

struct command_handler {
	uint16_t opcode;
	uint32_t min_inlen, min_outlen;

	/* Returns an enum prm_cmd_stat. */
	int (*run)(struct model *model, struct command *command);
};

/* Gives @status, having traced why the command is refused. */
int card_refuse(struct model *model, enum prm_cmd_stat status, const char *format, ...)
	printf_like(3, 4);

/* Counts and reports a broken rule, in words that say what the driver did and should have done. */
void card_violation(struct model *model, const char *format, ...) printf_like(2, 3);

/* Copies to or from host memory. False, and counted, if the IOMMU refuses or the memory is gone. */
bool card_dma_read(struct model *model, uint64_t iova, void *data, size_t length);
bool card_dma_write(struct model *model, uint64_t iova, const void *data, size_t length);

/* Firmware's objects, which it will not destroy while the engine holds them. */
enum card_resource { CARD_PD, CARD_UAR, CARD_EQ, CARD_XRCD, CARD_TRANSPORT_DOMAIN, CARD_UMEM };

/* False if there is no such object. */
bool card_hold(struct model *model, enum card_resource kind, uint32_t id);
void card_release(struct model *model, enum card_resource kind, uint32_t id);

struct card_umem {
	unsigned int log_page_size; /* absolute */
	uint64_t page_offset, pages;
	const uint64_t *mtt; /* host order, with the permission bits */
};

/* Valid while it is held. NULL if there is none. */
const struct card_umem *card_umem(struct model *model, uint32_t id);

/* Device memory, by its address in the BAR. *@length is cut to what is contiguous. NULL if none. */
uint8_t *card_device_memory(struct model *model, uint64_t address, uint32_t *length);

/* Whether the bytes lie in one allocation. */
bool card_has_device_memory(struct model *model, uint64_t address, uint64_t length);

/* Contexts live in host pages: firmware asks for more, or returns some, as @bytes add up. */
void card_account(struct model *model, int64_t bytes);

/* These fill in ownership. The first goes to each EQ that subscribes, and says if any does. */
bool card_post_event(struct model *model, const struct prm_eqe *eqe);
void card_post_completion(struct model *model, uint32_t eqn, uint32_t cqn);

static inline bool card_traces(const struct model *model)
{
	return unlikely(!model->config.quiet) && log_tracing();
}

#endif
