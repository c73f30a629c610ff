/* SPDX-License-Identifier: MIT */
/* The devices that programs see. */
#include <stdio.h>
#include <string.h>

#include "bus/diagnose.h"
#include "util/heap.h"
#include "verbs/adapter.h"

/* A card has one device for each set of open flags. */
static struct device devices[2 * BUS_MAX_CARDS];
static atomic_size_t device_count;
static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER; /* guards additions */

/* A modelled card is its process's own, so a child's has another GUID than the one it remembers. */
static atomic_bool guid_inherited[ARRAY_SIZE(devices)];

/* An addition that a fork interrupts is not yet counted, so the child needs only a free lock. */
static void after_fork_in_child(void)
{
	pthread_mutex_init(&devices_lock, NULL);
	for (size_t i = 0; i < device_count; i++)
		guid_inherited[i] = true;
}

__attribute__((constructor)) static void survive_fork(void)
{
	pthread_atfork(NULL, NULL, after_fork_in_child);
}

static void describe(struct device *device, const struct bus_card *card, unsigned int open_flags)
{
	struct ibv_device *ibv = &device->ibv;

	device->card = *card;
	device->open_flags = open_flags;
	ibv->node_type = IBV_NODE_CA;
	ibv->transport_type = IBV_TRANSPORT_IB;
	snprintf(ibv->name, sizeof(ibv->name), "%.15s", card->name);
	snprintf(ibv->dev_name, sizeof(ibv->dev_name), "bareverbs-%.15s", card->name);
	snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/bus/pci/devices/%.19s",
		 card->pci.text);
	snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%.15s",
		 card->name);
}

static bool describes(const struct device *device, const struct bus_card *card,
		      unsigned int open_flags)
{
	return device->open_flags == open_flags && device->card.ops == card->ops &&
	       !strcmp(device->card.pci.text, card->pci.text) &&
	       !strcmp(device->card.name, card->name);
}

static int intern(const struct bus_card *card, unsigned int open_flags, struct device **device)
{
	size_t i = 0;

	pthread_mutex_lock(&devices_lock);
	while (i < device_count && !describes(&devices[i], card, open_flags))
		i++;
	if (i == device_count && i < ARRAY_SIZE(devices)) {
		describe(&devices[i], card, open_flags);
		device_count++;
	}
	pthread_mutex_unlock(&devices_lock);
	if (i == ARRAY_SIZE(devices))
		return refuse(ENOMEM, "a process can know of at most %zu devices", i);
	*device = &devices[i];
	return 0;
}

int device_list(unsigned int open_flags, struct device *found[BUS_MAX_CARDS])
{
	struct bus_card *cards = heap_array(BUS_MAX_CARDS, sizeof(*cards));
	int count = cards ? bus_list(cards) : refuse(ENOMEM, "out of memory");

	for (int i = 0; i < count; i++) {
		int error = intern(&cards[i], open_flags, &found[i]);

		if (error)
			count = error;
	}
	heap_free(cards);
	return count;
}

int device_find(const char *pci_name, unsigned int open_flags, struct device **device)
{
	struct device *listed[BUS_MAX_CARDS];
	struct pci_address pci;
	int error = pci_parse(pci_name, &pci), count;

	if (error)
		return error;
	count = device_list(open_flags, listed);
	for (int i = 0; i < count; i++) {
		if (!strcmp(listed[i]->card.pci.text, pci.text)) {
			*device = listed[i];
			return 0;
		}
	}
	if (count < 0)
		return count;
	error = diagnose_card(&pci);
	return error ? error
		     : refuse(ENODEV, "%s is not among the cards of BAREVERBS_DEVICE", pci.text);
}

bool device_is_ours(const struct ibv_device *device)
{
	return (uintptr_t)device - (uintptr_t)devices < sizeof(devices);
}

int device_guid(struct device *device, __be64 *guid)
{
	if (!device->guid || guid_inherited[device - devices]) {
		struct adapter *adapter;
		int error = adapter_get(device, &adapter);

		/* A real card is still the parent's, and its GUID the same. */
		if (error && !device->guid)
			return error;
		if (!error)
			adapter_put(adapter);
		guid_inherited[device - devices] = false;
	}
	*guid = device->guid;
	return 0;
}
