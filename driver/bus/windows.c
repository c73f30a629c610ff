/* SPDX-License-Identifier: MIT */
/* Reads PCI windows from sysfs, where a function's folder lies inside its bridge's. */
#include "bus/windows.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bus/sysfs.h"

#define IORESOURCE_MEM 0x200

/* Each line of the file has a start, an end and flags. */
static bool read_resources(const char *folder, struct pci_windows *windows)
{
	char text[SYSFS_PATH_MAX];
	FILE *file;

	if (snprintf(text, sizeof(text), "%s/resource", folder) >= (int)sizeof(text))
		return false;
	file = fopen(text, "re");
	if (!file)
		return false;
	while (windows->count < MOST_WINDOWS && fgets(text, sizeof(text), file)) {
		struct pci_window *window = &windows->window[windows->count];
		char *next;

		window->first = strtoull(text, &next, 16);
		window->last = strtoull(next, &next, 16);
		if (strtoull(next, NULL, 16) & IORESOURCE_MEM && window->first < window->last)
			windows->count++;
	}
	fclose(file);
	return true;
}

void windows_read(const struct pci_address *pci, struct pci_windows *windows)
{
	static const char up[] = "/..";
	char folder[SYSFS_PATH_MAX];
	size_t length = snprintf(folder, sizeof(folder), SYSFS_DEVICES "/%s", pci->text);

	windows->count = 0;
	for (; read_resources(folder, windows) && length + sizeof(up) <= sizeof(folder);
	     length += strlen(up))
		memcpy(folder + length, up, sizeof(up));
}

bool windows_find_gap(const struct pci_windows *windows, struct pci_window *range)
{
	for (unsigned int i = 0; i < windows->count;) {
		const struct pci_window *window = &windows->window[i++];

		if (window->first > range->first || window->last < range->first)
			continue;
		if (window->last >= range->last)
			return false;
		range->first = window->last + 1;
		i = 0;
	}
	for (unsigned int i = 0; i < windows->count; i++)
		if (windows->window[i].first > range->first)
			range->last = min_u64(range->last, windows->window[i].first - 1);
	return true;
}
