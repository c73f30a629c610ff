/* SPDX-License-Identifier: MIT */
/* Which cards there are, and on which bus. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "bus/bus.h"
#include "bus/sysfs.h"
#include "util/env.h"
#include "util/heap.h"
#include "util/log.h"

#define DEVICE_VARIABLE "BAREVERBS_DEVICE"
#define CARDS_VARIABLE "BAREVERBS_CARDS"
#define NAME_VARIABLE "BAREVERBS_NAME"

#define MODEL "model"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

#define PCI_SLOTS 32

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

static unsigned int count_models(const struct bus_card *cards, int count)
{
	unsigned int models = 0;

	for (int i = 0; i < count; i++)
		models += cards[i].ops == &bus_embedded;
	return models;
}

/* Until there are @wanted. The first is at PCI_MODEL_ADDRESS, and the rest on the same bus. */
static int add_models(struct bus_card *cards, int count, uint64_t wanted)
{
	if (wanted > BUS_MAX_MODELS)
		return refuse(E2BIG, DEVICE_VARIABLE " names more than %d modelled cards",
			      BUS_MAX_MODELS);
	for (unsigned int i = count_models(cards, count); i < wanted && count >= 0; i++) {
		struct pci_address pci;

		snprintf(pci.text, sizeof(pci.text), "%.8s%02x.%x", PCI_MODEL_ADDRESS,
			 i % PCI_SLOTS, i / PCI_SLOTS);
		count = add_card(cards, count, &bus_embedded, &pci);
	}
	return count;
}

bool bus_names_model(const char *item)
{
	if (strncasecmp(item, MODEL, strlen(MODEL)) != 0)
		return false;
	item += strlen(MODEL);
	return !item[strspn(item, DIGITS)];
}

/* Each "model" is one more. "model1" is the second, and so brings the first with it. */
static int add_named_card(struct bus_card *cards, int count, const char *name)
{
	struct pci_address pci;

	if (bus_names_model(name)) {
		const char *number = name + strlen(MODEL);
		const uint64_t index =
			*number ? strtoul(number, NULL, 10) : count_models(cards, count);

		return add_models(cards, count, min_u64(index, BUS_MAX_MODELS) + 1);
	}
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

/* Linux's drivers whose names end in a digit, and who call their devices NAME_0 and on. */
static bool is_driver(const char *name)
{
	static const char *const drivers[] = { "mlx4", "mlx5", "hfi1", "cxgb4" };

	for (size_t i = 0; i < ARRAY_SIZE(drivers); i++)
		if (!strcmp(name, drivers[i]))
			return true;
	return false;
}

/* "mlx5" and "lab" are stems, for mlx5_0 and on. "mlx5_2" and "ibp1s0f1" are the first names. */
static int rename_cards(struct bus_card *cards, int count, const char *name)
{
	const size_t length = strlen(name);
	const char *joint = name[length - 1] == '_' ? "" : "_";
	unsigned long first = 0;
	size_t stem = length;

	if (name[strspn(name, LETTERS DIGITS "_-.")] || !strspn(name, LETTERS))
		return refuse(EINVAL,
			      NAME_VARIABLE
			      " is \"%s\"; it takes a letter, and then letters, digits, "
			      "_, - or .",
			      name);
	while (strchr(DIGITS, name[stem - 1]))
		stem--;
	if (stem < length && !is_driver(name)) {
		first = strtoul(name + stem, NULL, 10);
		joint = "";
	} else {
		stem = length;
	}
	for (int i = 0; i < count; i++) {
		const size_t size = sizeof(cards[i].name);

		memset(cards[i].name, 0, size);
		if ((size_t)snprintf(cards[i].name, size, "%.*s%s%.*lu", (int)stem, name, joint,
				     (int)(length - stem) ?: 1, first + i) >= size)
			return refuse(EINVAL,
				      NAME_VARIABLE " is \"%s\"; with its number, a name takes at "
						    "most %zu bytes",
				      name, size - 1);
	}
	return count;
}

int bus_list(struct bus_card cards[BUS_MAX_CARDS])
{
	const char *devices = env_text(DEVICE_VARIABLE), *name = env_text(NAME_VARIABLE);
	uint64_t models = 0;
	int count = env_number(CARDS_VARIABLE, 1, BUS_MAX_MODELS, &models);

	if (!count && (devices || !models))
		count = devices ? list_named(cards, devices) : list_bound(cards);
	if (models && count_models(cards, count) > models)
		return refuse(EINVAL, CARDS_VARIABLE " is %u, but %u modelled cards are named",
			      (unsigned int)models, count_models(cards, count));
	if (count >= 0)
		count = add_models(cards, count, models);
	return count >= 0 && name ? rename_cards(cards, count, name) : count;
}
