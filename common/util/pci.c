/* SPDX-License-Identifier: MIT */
/* Parsing of PCI addresses. */
#include "util/pci.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"

/* Reads a hexadecimal number up to @most, and the @separator after it. */
static bool take_part(const char **cursor, char separator, unsigned long most, unsigned int *part)
{
	size_t digits = strspn(*cursor, "0123456789abcdefABCDEF");
	unsigned long value = strtoul(*cursor, NULL, 16);

	if (!digits || (*cursor)[digits] != separator || value > most)
		return false;
	*cursor += digits + 1;
	*part = value;
	return true;
}

int pci_parse(const char *text, struct pci_address *address)
{
	bool has_domain = strchr(text, ':') != strrchr(text, ':');
	unsigned int domain = 0, bus, device, function;
	const char *cursor = text;

	if ((has_domain && !take_part(&cursor, ':', UINT32_MAX, &domain)) ||
	    !take_part(&cursor, ':', 0xff, &bus) || !take_part(&cursor, '.', 0x1f, &device) ||
	    !take_part(&cursor, '\0', 7, &function))
		return refuse(EINVAL,
			      "\"%s\" is not a PCI address, such as 3b:00.0 or 0000:3b:00.0", text);
	snprintf(address->text, sizeof(address->text), "%04x:%02x:%02x.%x", domain, bus & 0xff,
		 device & 0x1f, function & 7);
	return 0;
}
