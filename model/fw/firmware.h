/* SPDX-License-Identifier: MIT */
/*
 * Firmware: what the card does between the command doorbell and the command's completion.
 *
 *              ENABLE_HCA             INIT_HCA             TEARDOWN_HCA        interface
 *   DISABLED <------------> ENABLED <-----------> RUNNING -------------> PREPARED --> STOPPED
 *              DISABLE_HCA          TEARDOWN_HCA              (fast)            disabled
 *
 * A reset leads from anywhere to DISABLED, and so does a new command queue from STOPPED.
 */
#ifndef MODEL_FW_FIRMWARE_H
#define MODEL_FW_FIRMWARE_H

#include "model/card.h"
#include "util/list.h"
#include "util/rng.h"
#include "util/table.h"
#include "util/tree.h"

enum { FW_MAJOR = 22, FW_MINOR = 36, FW_SUBMINOR = 1010 };
enum { FW_VENDOR_OUI = 0x0002c9 };

/* The driver itself is user 0, and may use anything. All may use its objects, and the shared. */
enum { FW_SHARED_UID = 0xffff };

/* Single bits, so that a command can name the states in which it is allowed. */
enum fw_state {
	FW_DISABLED = 1 << 0,
	FW_ENABLED = 1 << 1,
	FW_RUNNING = 1 << 2,
	FW_PREPARED = 1 << 3,
	FW_STOPPED = 1 << 4,
};

struct firmware_command {
	struct command_handler handler;
	unsigned int states;
};

/* A row of a command table, which ends in a zeroed one. */
#define FW_COMMAND_SIZED(name, inlen, outlen, run, states)        \
	{                                                         \
		{ PRM_CMD_OP_##name, inlen, outlen, run }, states \
	}
#define FW_COMMAND(name, stem, states)                                                          \
	FW_COMMAND_SIZED(name, sizeof(struct prm_##stem##_in), sizeof(struct prm_##stem##_out), \
			 stem, states)

struct fw_slot {
	struct prm_cmd_entry entry; /* as it was when the doorbell rang */
	uint64_t due;
	unsigned int strikes; /* a bit for each enum fault_strike */
	bool wants_event;
};

struct fw_queue {
	uint64_t address;
	uint32_t address_high; /* latched until the low word comes */
	bool high_written, placed;
	unsigned int size;
	uint8_t *entries; /* a cached translation, or NULL */

	/* A bit for each slot. */
	uint32_t rung; /* not yet fetched */
	uint32_t busy; /* fetched, not yet completed */
	uint32_t together; /* busy when this round of commands began */
	uint32_t starved; /* busy, and waiting for pages */
	uint32_t seen_unrung; /* the last scan found it handed over, with no doorbell */
	struct fw_slot slots[PRM_MAX_COMMANDS];
};

struct fw_pages {
	struct tree by_address;
	struct list by_age;
	uint64_t context_bytes;

	int64_t asked; /* what is left of the request that the driver has not yet answered */
	uint64_t ask_again_at; /* if it answers only in part */
	bool declined; /* it could not give; do not ask again */

	/* On behalf of faults. */
	uint64_t cycling; /* still to be asked for */
	int64_t returning; /* cycled in, and still to be offered back */
	uint64_t hoarded, storm_left;
};

/* The kinds of object that follow those of enum card_resource. */
enum { FW_RESERVED_QPNS = CARD_UMEM + 1, FW_QP_MAPPING, FW_USER_CONTEXT, FW_OBJECT_KINDS };

#define FW_LOG_MAX_OBJECTS 20
#define FW_LOG_MAX_USERS 15
#define FW_LOG_RESERVED_QPNS 6 /* in each block */
#define FW_LOG_MAX_EQS 6
#define FW_LOG_MAX_EQ_SIZE 22

struct fw_object {
	struct list link; /* on its pool's live or spare list */
	uint32_t id, holds;
	uint16_t uid; /* the user context that made it */
	bool live;
	size_t size;
	void *data;
};

struct pool {
	struct table by_id;
	struct list live, spare;
	uint32_t made;
};

struct fw_health {
	struct prm_health_buffer buffer;
	bool crashed, frozen;
	uint32_t last_count;
};

/* As InfiniBand numbers them. */
enum port_state { PORT_DOWN = 1, PORT_INIT = 2, PORT_ACTIVE = 4 };
enum fw_port_physical_state { PORT_POLLING = 2, PORT_DISABLED = 3, PORT_LINK_UP = 5 };

struct fw_port {
	enum port_state state;
	bool admin_up;
	uint64_t trained_at, fails_at;
	uint16_t mtu; /* as PMTU gives it */
	uint32_t services; /* the capability bits that the driver has set */
	char description[64];
};

/* The one part of firmware that a reset leaves alone. */
struct injector {
	struct rng rng;
	uint64_t seen[FAULT_STRIKES];
	uint64_t commands_since_storm;
	bool struck, pages_started;
};

union caps_page {
	struct prm_cmd_hca_cap general;
	struct prm_atomic_caps atomic;
	struct prm_odp_cap odp;
	struct prm_roce_cap roce;
	struct prm_per_protocol_networking_offload_caps offloads;
};

struct firmware {
	enum fw_state state;
	bool initializing, issi_set, disable_requested;
	uint64_t boot_time, ready_at; /* @ready_at is 0 until the boot has seen the clock */
	uint16_t uid; /* on whose behalf the current command runs */
	uint32_t syndrome; /* of the latest refusal */

	struct fw_queue queue;
	struct fw_pages pages;
	struct pool pools[FW_OBJECT_KINDS];
	union caps_page max_caps[PRM_CAP_ROCE + 1];
	struct prm_flow_table_nic_cap table_caps;
	struct prm_cmd_hca_cap_2 caps_2;
	struct prm_device_mem_cap device_memory_caps;
	struct tree device_memory;
	uint32_t device_memory_used;
	struct fw_health health;
	struct fw_port port;
	struct injector injector;
};

static inline void firmware_wake(struct model *model, uint64_t when)
{
	model->firmware_due = min_u64(model->firmware_due, when);
}

/* card.c: the memory at @iova if all of it is contiguous. A refusal is not counted. */
void *card_dma_map(struct model *model, uint64_t iova, size_t length, bool write);

/* Writes an aligned ring entry, and its last dword, which hands it over, after the rest. */
bool card_dma_publish(struct model *model, uint64_t iova, const void *entry, size_t length);

/* function.c */
extern const struct firmware_command fw_function_commands[];
void fw_function_reboot(struct model *model);
void fw_function_write_interface(struct model *model, uint32_t word);

/* Works out model->running afresh. */
void fw_function_review(struct model *model);

/* False while firmware is still booting. */
bool fw_function_progress(struct model *model);

/* queue.c */
void fw_queue_reset(struct model *model);
void fw_queue_write_high(struct model *model, uint32_t word);
void fw_queue_place(struct model *model, uint32_t low);
void fw_queue_ring(struct model *model, uint32_t slots);
bool fw_queue_scan(struct model *model, uint32_t hinted);
void fw_queue_progress(struct model *model);

/* Whether any command but CREATE_EQ was outstanding beside the one that is running. */
bool fw_queue_has_others(const struct model *model);

/* Lets the commands that wait for pages try again, or fail if none will come. */
void fw_queue_wake_starved(struct model *model, bool hopeless);

/* mailbox.c: the first two give an enum prm_delivery. Close @command whatever the first gave. */
int mailbox_open(struct model *model, const struct prm_cmd_entry *entry, struct command *command);
int mailbox_reply(struct model *model, struct prm_cmd_entry *entry, const struct command *command);
void mailbox_close(struct command *command);
void mailbox_sign_entry(const struct model *model, struct prm_cmd_entry *entry);

/* dispatch.c: gives an enum prm_cmd_stat. */
int dispatch(struct model *model, struct command *command);
bool dispatch_needs_pages(uint16_t opcode);

/* health.c */
void fw_health_reset(struct model *model);
void fw_health_crash(struct model *model, enum prm_health_syndrome syndrome);
void fw_health_freeze(struct model *model);
void fw_health_remove(struct model *model);
bool fw_health_dead(const struct model *model);
uint32_t fw_health_counter(const struct model *model);

/* caps.c */
extern const struct firmware_command fw_caps_commands[];
void fw_caps_reset(struct model *model);

/* pages.c */
enum { FW_BOOT_PAGES = 6, FW_INIT_PAGES = 90, FW_FIXED_PAGES = 32 };
extern const struct firmware_command fw_pages_commands[];
void fw_pages_reset(struct model *model);

/* Held less needed: negative when firmware is short. */
int64_t fw_pages_spare(const struct model *model);

/* page_requests.c */
void page_requests_reset(struct model *model);
void page_requests_progress(struct model *model);

/* The fault page-request has been set anew. */
void page_requests_repeat_fault(struct model *model);
void page_requests_count_command(struct model *model);

/* The driver gave @count pages, or took -@count, or could not give. */
void page_requests_answered(struct model *model, int64_t count);
void page_requests_declined(struct model *model);

/* A command needs pages that firmware lacks. False if there is nobody to ask. */
bool page_requests_demand(struct model *model);

/* objects.c */
extern const struct firmware_command objects_commands[];
void objects_reset(struct model *model);

/* NULL if there is none, or it belongs to another user than the current command's. */
struct fw_object *pool_find(struct model *model, unsigned int kind, uint32_t id);

/* These give an enum prm_cmd_stat. A new object has @size zeroed bytes of data. */
int pool_create(struct model *model, unsigned int kind, size_t size, struct fw_object **object);
int pool_destroy(struct model *model, unsigned int kind, uint32_t id);

/* The page of the BAR where @uar answers. */
uint32_t uar_bar_page(const struct model *model, uint32_t uar);

/* general_objects.c */
extern const struct firmware_command general_objects_commands[];
void general_objects_describe(struct prm_cmd_hca_cap *general, struct prm_cmd_hca_cap_2 *more);

/* device_memory.c */
extern const struct firmware_command device_memory_commands[];
void device_memory_describe(struct prm_cmd_hca_cap *general, struct prm_device_mem_cap *caps);
void device_memory_reset(struct model *model);

/* An access through the BAR. False unless it lies in one allocation. */
bool device_memory_copy(struct model *model, uint64_t address, void *data, size_t length,
			bool write);

/* Before a page of the BAR gets a @shadow, or loses one: moves what is in it to its new place. */
void device_memory_move(struct model *model, uint64_t page_start, uint8_t *shadow);

/* eq.c */
extern const struct firmware_command fw_eq_commands[];
void fw_eq_ring(struct model *model, uint32_t uar, const struct prm_eq_doorbell *doorbell,
		bool arm);
void fw_eq_hint(struct model *model, uint32_t uar, const struct prm_eq_doorbell *doorbell);
bool fw_eq_subscribed(struct model *model, enum prm_event type);

/* Whether an EQ that takes @type is a quarter full. */
bool fw_eq_crowded(struct model *model, enum prm_event type);

/* port.c, and the three ways to ask about the port */
#define PORT_SUBNET_PREFIX UINT64_C(0xfe80000000000000)
enum { PORT_NUMBER = 1, PORT_SUBNET_TIMEOUT = 18, PORT_WIDTH_4X = 2, PORT_VL0_ONLY = 1 };
extern const struct firmware_command vport_commands[], registers_commands[], mad_commands[];
extern const struct firmware_command counters_commands[], nic_vport_commands[];
void fw_port_reset(struct model *model);
void fw_port_start(struct model *model);
void fw_port_progress(struct model *model);
void fw_port_set_admin(struct model *model, bool up);
enum fw_port_physical_state fw_port_physical_state(const struct model *model);
uint16_t fw_port_lid(const struct model *model);
uint32_t fw_port_capabilities(const struct model *model);

/* MTUs are as the port's registers give them: payload on InfiniBand, the frame on Ethernet. */
unsigned int fw_port_max_mtu(const struct model *model);
int fw_port_check_mtu(struct model *model, unsigned int mtu);

/* Works out model->port.mtu afresh. */
void fw_port_apply_mtu(struct model *model);

#endif
