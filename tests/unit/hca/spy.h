/* SPDX-License-Identifier: MIT */
/*
 * Watches the driver from between its files, by the linker's --wrap: keeps a journal of what it
 * does to the card, makes its calls fail, and forges what the card says. One card at a time.
 */
#ifndef TESTS_UNIT_HCA_SPY_H
#define TESTS_UNIT_HCA_SPY_H

#include "hca/slots.h"

/* The deeds that are no command have these in place of an opcode. */
enum { DEED_MAP = 0x10000, DEED_UNMAP, DEED_STOP_DMA, DEED_RESET };

#define ANY (-1)

struct deed {
	int opcode, op_mod;
	bool succeeded;
	uint32_t slot; /* its bit */
	uint32_t argument, count; /* the command's last two inline words */
	uint32_t answer; /* the first word of the reply after its header */
	uint64_t iova, length;
	void *memory;
	bool writable;
};

/* Each hca_open() starts a new journal, as this does. */
void spy_forget(void);
size_t spy_deeds(void);
struct deed spy_deed(size_t index);
size_t spy_count(int opcode, int op_mod);

/* The index of the first such deed at or after @from, or SIZE_MAX. */
size_t spy_find(size_t from, int opcode, int op_mod);

/* Where the IOMMU sends @iova, or NULL. */
void *spy_translate(uint64_t iova);

/* By the journal: pages that firmware holds, mappings, and firmware objects other than EQs. */
long spy_firmware_pages(void);
long spy_mappings(void);
long spy_objects(void);

/* How many more mappings than ranges of addresses the EQs' windows have. */
long spy_windows(void);

/* DMA buffers that this thread has allocated and not freed, other than the rings of EQs. */
long spy_buffers(void);

struct spy {
	struct hca *hca; /* while one is open */
	long page_size; /* if not 0, the host's */
	atomic_uint arms; /* of all event queues */

	/* Mappings of this memory are only written in the journal, since pinning would fill it. */
	const uint8_t *imaginary;
	size_t imaginary_size;

	/* Each may be NULL. The journal has a command as it was, and a reply as it was forged. */
	void (*opened)(struct hca *hca);
	void (*closing)(struct hca *hca);
	void (*forge_command)(struct slot *slot, int opcode);
	void (*_Atomic forge_reply)(struct slot *slot, int opcode, int op_mod);
	void (*_Atomic forge_late_reply)(struct slot *slot);
	uint32_t (*_Atomic forge_register)(size_t offset, uint32_t value);
};

extern struct spy spy;

/* Byte @offset of the reply in @slot, or NULL if the reply is shorter. */
uint8_t *spy_reply_byte(const struct slot *slot, size_t offset);

/* Has the driver take @eqe from its queue of asynchronous events, and returns when it has. */
void spy_forge_event(const struct prm_eqe *eqe);

/* Signals the vector of that queue, with nothing new in it. */
void spy_forge_interrupt(void);

enum spy_call { SPY_ALLOCATION, SPY_SYSTEM_CALL, SPY_CALL_KINDS };

/* Makes the @nth such call from now fail, once; 0 is none. True if the last one has struck. */
bool spy_fail(enum spy_call kind, long nth);

#endif
