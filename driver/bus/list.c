/* SPDX-License-Identifier: MIT */
/* Which cards there are, and on which bus. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "bus/bus.h"
#include "bus/sysfs.h"
#include "util/env.h"
#include "util/heap.h"
#include "util/log.h"

#define DEVICE_VARIABLE "BAREVERBS_DEVICE"

/* Returns the new count. A card that is named twice is listed once. */
static int add_card(struct bus_card *cards, int count, const struct bus_ops *ops,
		    const struct pci_address *pci)
{
	unsigned int siblings = 0;

	for (int i = 0; i < count; i++) {
		if (cards[i].ops != ops)
			continue;
		if (!strcmp(cards[i].pci.text, pci->text))
			return count;
		siblings++;
	}
	if (count == BUS_MAX_CARDS)
		return refuse(E2BIG, DEVICE_VARIABLE " names more than %d cards", BUS_MAX_CARDS);
	cards[count] = (struct bus_card){ .pci = *pci, .ops = ops };
	snprintf(cards[count].name, sizeof(cards[count].name), "%s%u", ops->name, siblings);
	return count + 1;
}

static int add_named_card(struct bus_card *cards, int count, const char *name)
{
	struct pci_address pci = { PCI_MODEL_ADDRESS };

	if (!strcasecmp(name, "model") || !strcasecmp(name, "model0"))
		return add_card(cards, count, &bus_embedded, &pci);
	if (pci_parse(name, &pci))
		return refuse(EINVAL, DEVICE_VARIABLE ": %s, nor \"model\"", log_reason());
	return add_card(cards, count, &bus_vfio, &pci);
}

static int list_named(struct bus_card *cards, const char *names)
{
	int count = 0, more;
	char name[64];

	while ((more = env_next_item(&names, name, sizeof(name))) > 0) {
		count = add_named_card(cards, count, name);
		if (count < 0)
			return count;
	}
	return more ? refuse(EINVAL, DEVICE_VARIABLE ": %s", log_reason()) : count;
}

static int list_bound(struct bus_card *cards)
{
	struct sysfs_function *found = heap_array(BUS_MAX_CARDS, sizeof(*found));
	size_t total;
	int count = 0;

	if (!found)
		return refuse(ENOMEM, "out of memory");
	total = sysfs_list(SYSFS_VFIO_DRIVER, found, BUS_MAX_CARDS);
	for (size_t i = 0; i < total; i++)
		count = add_card(cards, count, &bus_vfio, &found[i].pci);
	heap_free(found);
	return count;
}

int bus_list(struct bus_card cards[BUS_MAX_CARDS])
{
	const char *names = env_text(DEVICE_VARIABLE);

	return names ? list_named(cards, names) : list_bound(cards);
}
