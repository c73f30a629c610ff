/* SPDX-License-Identifier: MIT */
/*
 * The least driver that can tell a reset card from a used one. ENABLE_HCA succeeds only on the
 * former, and it needs the BAR, the config space and DMA in both directions.
 */
#ifndef TESTS_UNIT_FRONTENDS_COMMAND_H
#define TESTS_UNIT_FRONTENDS_COMMAND_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <linux/pci_regs.h>
#include <string.h>
#include <unistd.h>

#include "prm/control.h"
#include "prm/prm.h"
#include "util/barrier.h"
#include "util/clock.h"

#define PAGE ((size_t)4096)
#define QUEUE_IOVA (UINT64_C(5) << 32)
#define PATIENCE (60 * NS_PER_S)

struct registers {
	uint32_t (*read)(void *card, size_t offset);
	void (*write)(void *card, size_t offset, uint32_t value);
};

/* @queue is the page at QUEUE_IOVA. */
static inline void post_enable_hca(const struct registers *bar, void *card, void *queue)
{
	struct prm_cmd_entry entry = {};
	struct prm_mbox_in *in = prm_bytes(cmd_entry, &entry, in);

	/* Giving the address again would start the function afresh. */
	if (!bar->read(card, prm_offset(init_seg, cmdq_addr_h))) {
		bar->write(card, prm_offset(init_seg, cmdq_addr_h), QUEUE_IOVA >> 32);
		bar->write(card, prm_offset(init_seg, cmdq_addr_l), (uint32_t)QUEUE_IOVA);
	}

	prm_set(mbox_in, in, opcode, PRM_CMD_OP_ENABLE_HCA);
	prm_set(cmd_entry, &entry, type, PRM_PCI_CMD_XPORT);
	prm_set(cmd_entry, &entry, inlen, sizeof(struct prm_mbox_in));
	prm_set(cmd_entry, &entry, outlen, sizeof(struct prm_mbox_out));
	memcpy(queue, &entry, prm_offset(cmd_entry, own));
	dma_publish((char *)queue + prm_offset(cmd_entry, own), prm_bits(cmd_entry, own, 1));
	bar->write(card, prm_offset(init_seg, cmd_doorbell), 1);
}

static inline bool command_is_pending(const void *queue)
{
	return prm_from(cmd_entry, dma_observe((const char *)queue + prm_offset(cmd_entry, own)),
			own);
}

static inline bool enable_hca(const struct registers *bar, void *card, void *queue)
{
	const uint64_t deadline = clock_now() + PATIENCE;
	struct prm_cmd_entry *entry = queue;
	const struct prm_mbox_out *out = prm_bytes(cmd_entry, entry, out);

	post_enable_hca(bar, card, queue);
	while (command_is_pending(queue)) {
		assert_true(clock_now() < deadline);
		usleep(200);
	}
	assert_int_equal(prm_get(cmd_entry, entry, status), 0);
	return !prm_get(mbox_out, out, status);
}

#endif
