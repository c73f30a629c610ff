/* SPDX-License-Identifier: MIT */
/* From what a user calls a card to the card. */
#include <stdlib.h>
#include <string.h>

#include "bus/diagnose.h"
#include "bus/sysfs.h"
#include "cli/cli.h"
#include "share/share.h"
#include "util/env.h"
#include "util/log.h"

/* As many as a PCI domain has room for. */
#define MAX_FUNCTIONS 65536

const struct sysfs_function *card_list(size_t *count)
{
	static struct sysfs_function functions[MAX_FUNCTIONS];

	*count = sysfs_list(NULL, functions, ARRAY_SIZE(functions));
	return functions;
}

int card_resolve(const char *name, struct pci_address *pci)
{
	static const char *const classes[] = { "net", "infiniband" };
	char address[64];

	if (strchr(name, ':') || strchr(name, '/'))
		return pci_parse(name, pci);
	for (size_t i = 0; i < ARRAY_SIZE(classes); i++) {
		if (!*name || !sysfs_exists("/sys/class/%s/%s/uevent", classes[i], name))
			continue;
		sysfs_link(address, sizeof(address), "/sys/class/%s/%s/device", classes[i], name);
		if (pci_parse(address, pci))
			return refuse(EINVAL, "\"%s\" does not belong to a PCI card", name);
		return 0;
	}
	return refuse(
		EINVAL,
		"\"%s\" is not a PCI address (such as 3b:00.0), an interface or an RDMA device",
		name);
}

/* The model's address means the model, unless a real ConnectX happens to be there. */
static enum card_kind kind_of(const char *name, struct pci_address *pci)
{
	struct sysfs_function function;

	if (pci_parse(name, pci))
		return CARD_EMBEDDED;
	if (!strcmp(name, PCI_MODEL_ADDRESS) &&
	    (!sysfs_exists(SYSFS_DEVICES "/%s/vendor", name) || sysfs_function(pci, &function) ||
	     !sysfs_product(&function)))
		return CARD_EMULATED;
	return CARD_REAL;
}

unsigned int card_kinds(const char *list)
{
	unsigned int kinds = list ? 0 : CARD_EMBEDDED;
	struct pci_address pci;
	char name[sizeof(pci.text)];

	while (env_next_item(&list, name, sizeof(name)) > 0)
		kinds |= kind_of(name, &pci);
	return kinds;
}

int card_diagnose(const char *list)
{
	struct pci_address pci;
	char name[sizeof(pci.text)];
	int err = 0;

	while (!err && env_next_item(&list, name, sizeof(name)) > 0)
		if (kind_of(name, &pci) == CARD_REAL && !share_exists(&pci))
			err = diagnose_card(&pci);
	return err;
}

int card_check_options(const struct cli_args *args, unsigned int kinds)
{
	int err = 0;

	if (kinds == CARD_REAL)
		err = cli_exclude(args, MODEL_OPTIONS,
				  "is for the model, but --device names real cards only");
	if (!err && !(kinds & CARD_EMBEDDED))
		err = cli_exclude(args, OPTION(NO_DIRECT),
				  "cannot hide a card behind VFIO; choose UCX's verbs with "
				  "UCX_TLS=rc_verbs,ud_verbs");
	return err;
}

int card_choose(const struct cli_args *args)
{
	const char *list = args->value[OPTION_DEVICE];
	unsigned int kinds = card_kinds(list);

	if (list && strchr(list, ','))
		return refuse(EINVAL, "--device: name one card, not \"%s\"", list);
	unsetenv("BAREVERBS_CARDS");
	if (kinds != CARD_REAL && setenv("BAREVERBS_DEVICE", "model", true))
		return refuse(ENOMEM, "out of memory");
	return card_check_options(args, kinds);
}
