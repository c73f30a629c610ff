/* SPDX-License-Identifier: MIT */
/* Configuration space: the header, and the PCIe, MSI-X, vendor and power capabilities. */
#include <string.h>

#include "model/fw/firmware.h"
#include "model/pci/pci.h"
#include "util/pci.h"

enum {
	CAP_POWER = 0x40,
	CAP_EXPRESS = 0x60,
	CAP_MSIX = 0x9c,
	CAP_GATEWAY = 0xc0,

	/* Diagnostic tools reach the card's insides through the gateway. Ours offers no space. */
	GATEWAY_CONTROL = CAP_GATEWAY + 0x04,
	GATEWAY_TICKET = CAP_GATEWAY + 0x08,
	GATEWAY_SEMAPHORE = CAP_GATEWAY + 0x0c,
	GATEWAY_SIZE = 0x18,

	CLASS_ETHERNET = 0x0200,
	CLASS_INFINIBAND = 0x0207,
	SUBSYSTEM_ID = 0x0016,

	EXPRESS_VERSION = 2,
	LINK_X16 = 16 << PCI_EXP_LNKSTA_NLW_SHIFT,
	MAX_PAYLOAD_512 = 2,
	POWER_VERSION = 3,
};

#define COMMAND_BITS                                                                       \
	(PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_PARITY | PCI_COMMAND_SERR | \
	 PCI_COMMAND_INTX_DISABLE)

/* Every other byte reads as zero and ignores writes. */
static const struct config_register {
	uint16_t offset, size;
	uint32_t initial, writable;
} registers[] = {
	{ PCI_VENDOR_ID, 2, PCI_VENDOR_MELLANOX, 0 },
	{ PCI_DEVICE_ID, 2, MODEL_PCI_DEVICE, 0 },
	{ PCI_COMMAND, 2, 0, COMMAND_BITS },
	{ PCI_STATUS, 2, PCI_STATUS_CAP_LIST, 0 },
	{ PCI_CACHE_LINE_SIZE, 1, 0, 0xff },
	{ PCI_BASE_ADDRESS_0, 4, PCI_BASE_ADDRESS_MEM_TYPE_64 | PCI_BASE_ADDRESS_MEM_PREFETCH,
	  (uint32_t) ~(MODEL_BAR_SIZE - 1) },
	{ PCI_BASE_ADDRESS_1, 4, 0, UINT32_MAX },
	{ PCI_SUBSYSTEM_VENDOR_ID, 2, PCI_VENDOR_MELLANOX, 0 },
	{ PCI_SUBSYSTEM_ID, 2, SUBSYSTEM_ID, 0 },
	{ PCI_CAPABILITY_LIST, 1, CAP_EXPRESS, 0 },
	{ PCI_INTERRUPT_LINE, 1, 0, 0xff },

	{ CAP_EXPRESS, 2, PCI_CAP_ID_EXP | CAP_MSIX << 8, 0 },
	{ CAP_EXPRESS + PCI_EXP_FLAGS, 2, EXPRESS_VERSION, 0 },
	{ CAP_EXPRESS + PCI_EXP_DEVCAP, 4,
	  PCI_EXP_DEVCAP_FLR | PCI_EXP_DEVCAP_RBER | PCI_EXP_DEVCAP_EXT_TAG | MAX_PAYLOAD_512, 0 },
	{ CAP_EXPRESS + PCI_EXP_DEVCTL, 2, PCI_EXP_DEVCTL_RELAX_EN | PCI_EXP_DEVCTL_READRQ_512B,
	  UINT16_MAX },
	{ CAP_EXPRESS + PCI_EXP_LNKCAP, 4, PCI_EXP_LNKCAP_SLS_16_0GB | LINK_X16, 0 },
	{ CAP_EXPRESS + PCI_EXP_LNKCTL, 2, 0, PCI_EXP_LNKCTL_CCC | PCI_EXP_LNKCTL_RCB },
	{ CAP_EXPRESS + PCI_EXP_LNKSTA, 2, PCI_EXP_LNKSTA_CLS_16_0GB | LINK_X16, 0 },
	{ CAP_EXPRESS + PCI_EXP_DEVCTL2, 2, 0, PCI_EXP_DEVCTL2_ATOMIC_REQ },
	{ CAP_EXPRESS + PCI_EXP_LNKCAP2, 4,
	  PCI_EXP_LNKCAP2_SLS_2_5GB | PCI_EXP_LNKCAP2_SLS_5_0GB | PCI_EXP_LNKCAP2_SLS_8_0GB |
		  PCI_EXP_LNKCAP2_SLS_16_0GB,
	  0 },

	{ CAP_MSIX, 2, PCI_CAP_ID_MSIX | CAP_GATEWAY << 8, 0 },
	{ CAP_MSIX + PCI_MSIX_FLAGS, 2, MODEL_VECTORS - 1,
	  PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL },
	{ CAP_MSIX + PCI_MSIX_TABLE, 4, BAR_MSIX_TABLE, 0 },
	{ CAP_MSIX + PCI_MSIX_PBA, 4, BAR_MSIX_PENDING, 0 },

	{ CAP_GATEWAY, 3, PCI_CAP_ID_VNDR | CAP_POWER << 8 | GATEWAY_SIZE << 16, 0 },
	{ GATEWAY_CONTROL, 2, 0, UINT16_MAX },
	{ GATEWAY_TICKET, 4, 1, 0 },
	{ GATEWAY_SEMAPHORE, 4, 0, UINT32_MAX },

	{ CAP_POWER, 2, PCI_CAP_ID_PM, 0 },
	{ CAP_POWER + PCI_PM_PMC, 2, POWER_VERSION, 0 },
	{ CAP_POWER + PCI_PM_CTRL, 2, PCI_PM_CTRL_NO_SOFT_RESET, PCI_PM_CTRL_STATE_MASK },
};

static void store(struct pci *pci, uint32_t offset, size_t size, uint32_t value)
{
	value = htole32(value);
	memcpy(pci->config + offset, &value, size);
}

static uint16_t load16(const struct pci *pci, uint32_t offset)
{
	return pci->config[offset] | pci->config[offset + 1] << 8;
}

static uint8_t writable_bits(uint64_t offset)
{
	for (size_t i = 0; i < ARRAY_SIZE(registers); i++) {
		uint64_t byte = offset - registers[i].offset;

		if (byte < registers[i].size)
			return registers[i].writable >> 8 * byte;
	}
	return 0;
}

void config_reset(struct model *model)
{
	struct pci *pci = model->pci;

	for (size_t i = 0; i < ARRAY_SIZE(registers); i++)
		store(pci, registers[i].offset, registers[i].size, registers[i].initial);
	store(pci, PCI_CLASS_DEVICE, 2,
	      model->config.link == MODEL_LINK_IB ? CLASS_INFINIBAND : CLASS_ETHERNET);
	if (card_is_virtual(model))
		store(pci, PCI_DEVICE_ID, 2, MODEL_PCI_VIRTUAL_FUNCTION);
	pci->bus_master = false;
	pci->removed = false;
}

bool config_msix_masked(const struct model *model)
{
	return load16(model->pci, CAP_MSIX + PCI_MSIX_FLAGS) & PCI_MSIX_FLAGS_MASKALL;
}

void model_config_read(struct model *model, uint32_t offset, void *data, size_t length)
{
	memset(data, 0xff, length);
	if (!model->pci->removed && offset < MODEL_CONFIG_SIZE)
		memcpy(data, model->pci->config + offset,
		       min_u64(length, MODEL_CONFIG_SIZE - offset));
}

void model_config_write(struct model *model, uint32_t offset, const void *data, size_t length)
{
	struct pci *pci = model->pci;
	const uint8_t *bytes = data;

	if (pci->removed)
		return;
	for (size_t i = 0; i < length && offset + i < MODEL_CONFIG_SIZE; i++) {
		uint8_t writable = writable_bits(offset + i);

		pci->config[offset + i] =
			(pci->config[offset + i] & ~writable) | (bytes[i] & writable);
	}
	if (load16(pci, CAP_EXPRESS + PCI_EXP_DEVCTL) & PCI_EXP_DEVCTL_BCR_FLR) {
		model_reset(model);
		return;
	}
	pci->bus_master = load16(pci, PCI_COMMAND) & PCI_COMMAND_MASTER;
	fw_function_review(model);
	msix_flush(model);
}
