/* SPDX-License-Identifier: MIT */
/* The variables that describe a port's network, as a table. */
#include "net/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "util/endpoint.h"
#include "util/env.h"
#include "util/log.h"

/* The least that holds RoCE's smallest packet, and the most that the card's registers can name. */
#define LEAST_MTU (256 + 96)
#define LARGEST_MTU 65500
#define LARGEST_VLAN 4094

/* A link trains within seconds, and OpenSM then takes up to 10 s to sweep the subnet. */
#define DEFAULT_LINK_WAIT_MS 20000
#define LONGEST_LINK_WAIT_MS (24 * 3600 * 1000)

static int parse_number(const char *text, uint32_t least, uint32_t most, uint32_t *value)
{
	char *end;
	unsigned long number = strtoul(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);

	if (!isdigit((unsigned char)*text) || *end || number < least || number > most)
		return refuse(EINVAL, "\"%s\" is not a number from %u to %u", text, least, most);
	*value = number;
	return 0;
}

static int take_address(const char *text, struct net_settings *settings)
{
	if (settings->address_count == INET_MAX_PREFIXES)
		return refuse(E2BIG, "a card takes at most %d addresses", INET_MAX_PREFIXES);
	return inet_parse_prefix(text, &settings->addresses[settings->address_count++]);
}

static int take_gateway(const char *text, struct net_settings *settings)
{
	struct inet_prefix gateway;

	if (strchr(text, '/') || inet_parse_prefix(text, &gateway) ||
	    inet_is_multicast(gateway.gid) || inet_is_wildcard(gateway.gid))
		return refuse(EINVAL, "\"%s\" is not a router's address, such as 192.0.2.1", text);
	memcpy(settings->gateways[net_family_of(gateway.gid)], gateway.gid, sizeof(gateway.gid));
	return 0;
}

static int take_mac(const char *text, struct net_settings *settings)
{
	if (!inet_parse_mac(text, settings->mac) || !mac_is_unicast(settings->mac))
		return refuse(EINVAL, "\"%s\" is not a unicast MAC, such as 02:00:5e:00:53:01",
			      text);
	return 0;
}

static int take_mtu(const char *text, struct net_settings *settings)
{
	return parse_number(text, LEAST_MTU, LARGEST_MTU, &settings->mtu);
}

static int take_vlan(const char *text, struct net_settings *settings)
{
	return parse_number(text, 0, LARGEST_VLAN, &settings->vlan);
}

static int take_tos(const char *text, struct net_settings *settings)
{
	return parse_number(text, 0, UINT8_MAX, &settings->tos);
}

static const struct variable {
	const char *name, *option;
	int (*take)(const char *text, struct net_settings *settings);
} variables[] = {
	{ "BAREVERBS_ADDRESS", "--address", take_address },
	{ "BAREVERBS_GATEWAY", "--gateway", take_gateway },
	{ "BAREVERBS_MAC", "--mac", take_mac },
	{ "BAREVERBS_MTU", "--mtu", take_mtu },
	{ "BAREVERBS_VLAN", "--vlan", take_vlan },
	{ "BAREVERBS_TOS", "--tos", take_tos },
};

static bool is_named(const struct bus_card *card, const char *name)
{
	struct pci_address pci;

	return !strcmp(name, card->name) ||
	       (strchr(name, ':') && !pci_parse(name, &pci) && !strcmp(pci.text, card->pci.text));
}

/* Takes the items that are for every card or, with @named, those that are for this one. */
static int take_items(const struct variable *variable, const struct bus_card *card, bool named,
		      struct net_settings *settings)
{
	const char *cursor = env_text(variable->name);
	char item[INET_TEXT_MAX];
	int more;

	while ((more = env_next_item(&cursor, item, sizeof(item))) > 0) {
		char *at = strchr(item, '@');
		int error;

		if (at && !at[1])
			return refuse(EINVAL, "\"%s\" names no card after the @", item);
		if (!at == named || (at && card && !is_named(card, at + 1)))
			continue;
		if (at)
			*at = '\0';
		if (at && !card)
			settings->address_count = 0;
		error = variable->take(item, settings);
		if (error)
			return error;
	}
	return more;
}

static int take_variable(const struct variable *variable, const struct bus_card *card,
			 struct net_settings *settings)
{
	return take_items(variable, card, false, settings)
		       ?: take_items(variable, card, true, settings);
}

int net_settings_read(const struct bus_card *card, struct net_settings *settings)
{
	*settings = (struct net_settings){ 0 };
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		int error = take_variable(&variables[i], card, settings);

		if (error && card)
			return refuse(-error, "%s (%s): %s", variables[i].option, variables[i].name,
				      log_reason());
		if (error)
			return error;
	}
	return 0;
}

int net_read_link_wait(uint64_t *ms)
{
	*ms = DEFAULT_LINK_WAIT_MS;
	return env_number("BAREVERBS_LINK_WAIT_MS", 0, LONGEST_LINK_WAIT_MS, ms);
}
