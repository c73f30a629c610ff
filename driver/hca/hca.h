/* SPDX-License-Identifier: MIT */
/* A card that is up and running: its capabilities, its commands and its events. */
#ifndef HCA_HCA_H
#define HCA_HCA_H

#include "bus/dma.h"
#include "hca/feed.h"
#include "prm/prm.h"

struct hca_caps {
	struct prm_cmd_hca_cap general;
	struct prm_roce_cap roce;
	struct prm_atomic_caps atomic;
	struct prm_odp_cap odp;
	struct prm_cmd_hca_cap_2 general_2;
	struct prm_device_mem_cap device_memory;
};

/* Called one at a time, with the event lock held: neither may run a command or wait. */
struct hca_listener {
	/* A completion, or a QP, CQ, SRQ or port event. */
	void (*event)(struct hca_listener *listener, const struct prm_eqe *eqe);

	/* Once, when the card has died and can no longer reach memory. */
	void (*fatal)(struct hca_listener *listener);
};

struct hca_uar {
	uint32_t index;
	size_t offset; /* in the BAR */
};

struct hca {
	struct bus *bus;
	struct hca_caps caps, max_caps;
	uint16_t fw_major, fw_minor, fw_subminor;

	struct feed feed;
	struct hca_remote *remote; /* NULL unless another process owns the card: see remote.h */
	struct spare_keys *_Atomic spare_keys; /* NULL until spare_keys_create() */

	/* The rest is private to this folder. */
	struct bus_card card;
	unsigned int flags;
	bool abandoned;
	bool embedded_cpu; /* the driver runs on a BlueField's own cores */
	_Atomic uint64_t timeout; /* of a command, in nanoseconds */
	struct hca_listener *listener;
	struct hca_uar eq_uar;
	atomic_uint next_key_tag;
	struct health *health;
	struct vectors *vectors;
	struct commands *commands;
	struct pages *pages;
	struct worker *worker;
	struct events *events;
};

#define hca_cap(hca, name) prm_get(cmd_hca_cap, &(hca)->caps.general, name)

enum hca_open_flags {
	HCA_OPEN_LINK_DOWN = 1 << 0,
	HCA_OPEN_OWNER = 1 << 1, /* the caller is to share the card, and so attaches to nobody */
};

/* How long a command may take, as the environment says. */
int hca_read_timeout(uint64_t *ms);

/* A failure leaves its cause in log_reason(). */
int hca_open(const struct bus_card *card, unsigned int flags, struct hca_listener *listener,
	     struct hca **hca);

/* Makes the card let go of memory for good, so that it is dead. hca_close() still follows. */
void hca_stop(struct hca *hca);

/* Stops the card, and only then frees all DMA memory, whether or not it was given back. */
void hca_close(struct hca *hca);

/*
 * In the child of a fork: closes the child's descriptors, and touches nothing of the card's.
 * @hca stays valid, and dead.
 */
void hca_abandon(struct hca *hca);

/* True once the card cannot reach memory any more, and in the child of a fork. */
bool hca_dead(const struct hca *hca);

/* Has each step of bring-up and teardown, of any card, reported as it ends. NULL stops that. */
void hca_observe_steps(void (*observer)(const char *step, int error));

/*
 * Runs a command whose header is filled in. Gives -EREMOTEIO if firmware refused it, with the
 * status in @out; -ETIMEDOUT past the deadline; -EIO if it was not delivered or the card is dead.
 */
int hca_exec_raw(struct hca *hca, const void *in, size_t inlen, void *out, size_t outlen);

/*
 * Fills in the opcode and runs the command. Firmware's status becomes an errno, and the command,
 * status and syndrome go to log_reason(). @out may be NULL. Set any op_mod with hca_set_op_mod().
 */
int hca_exec(struct hca *hca, enum prm_command opcode, void *in, size_t inlen, void *out,
	     size_t outlen);

#define hca_run(hca, name, in, out) \
	hca_exec(hca, PRM_CMD_OP_##name, in, sizeof(*(in)), out, sizeof(*(out)))

static inline void hca_set_op_mod(void *in, uint16_t op_mod)
{
	prm_set(mbox_in, (struct prm_mbox_in *)in, op_mod, op_mod);
}

/*
 * Creates, or resizes, a queue: as hca_exec(), with the pages of @ring after @in. The context in
 * @in must give hca_ring_log_page_size() and an offset of 0; @ring starts on a 4 KiB boundary.
 */
int hca_exec_ring(struct hca *hca, enum prm_command opcode, void *in, size_t inlen,
		  const struct dma_buffer *ring, void *out, size_t outlen);

/* In the card's terms, where 0 is 4 KiB. */
unsigned int hca_ring_log_page_size(const struct dma_buffer *ring);

/* For the commands that take nothing and give a number, as ALLOC_PD does. */
int hca_alloc(struct hca *hca, enum prm_command opcode, uint32_t *id);

/* For those that take only a number. 0 means that the card has let go, as a dead one has. */
int hca_destroy(struct hca *hca, enum prm_command opcode, uint32_t id);

int hca_access_register(struct hca *hca, enum prm_register id, bool write, void *data, size_t size);

int hca_uar_alloc(struct hca *hca, struct hca_uar *uar);
int hca_uar_free(struct hca *hca, const struct hca_uar *uar);

/* Completion vectors, and an EQ of one that has room for another CQ. It is made on first use. */
unsigned int hca_comp_vectors(const struct hca *hca);
int hca_comp_eqn(struct hca *hca, unsigned int vector, uint32_t *eqn);

/* For a caller that may keep the number for later CQs. The EQ has at least 4,096 entries. */
int hca_roomy_comp_eqn(struct hca *hca, unsigned int vector, uint32_t *eqn);

/* An MSI-X vector that the driver does not use, and a non-blocking eventfd that it signals. */
int hca_vector_alloc(struct hca *hca, unsigned int *vector, int *eventfd);
void hca_vector_free(struct hca *hca, unsigned int vector);

/* Whether the listener hears of events of this type. */
bool hca_reports_event(unsigned int type);

/* On return, the listener has finished with every event that the card has written so far. */
void hca_flush_events(struct hca *hca);

/* For programs with an event loop: readable when there is something for hca_process_events(). */
int hca_events_fd(struct hca *hca);

/* Handles pending events and checks health, without waiting. -EIO once the card is dead. */
int hca_process_events(struct hca *hca);

/* Lets the queue that raised the page fault @eqe go on. With @failed, its work request fails. */
void hca_resume_fault(struct hca *hca, const struct prm_eqe *eqe, bool failed);

/* The card's free-running clock, which completion timestamps follow. */
uint64_t hca_read_clock(struct hca *hca);

#endif
