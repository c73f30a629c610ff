/* SPDX-License-Identifier: MIT */
/* The model's settings, from the environment. */
#include <string.h>
#include <strings.h>

#include "model/host/host.h"
#include "util/env.h"
#include "util/log.h"

static const struct {
	const char *name;
	enum model_link link;
} links[] = {
	{ "ib", MODEL_LINK_IB },    { "infiniband", MODEL_LINK_IB }, { "roce", MODEL_LINK_ROCE },
	{ "eth", MODEL_LINK_ROCE }, { "ethernet", MODEL_LINK_ROCE },
};

static int read_text(const char *name, char *text, size_t size)
{
	const char *value = env_text(name) ?: "";
	const size_t length = strlen(value);

	if (length >= size)
		return refuse(EINVAL, "%s is \"%.32s...\"; it takes at most %zu bytes", name, value,
			      size - 1);
	memcpy(text, value, length + 1);
	return 0;
}

static int read_link(struct host_settings *settings)
{
	const char *text = env_text("BAREVERBS_LINK"), *rest = text;
	char word[16], more[2];

	if (settings->netdev[0] && settings->tap[0])
		return refuse(EINVAL, "the port has one cable; drop either --netdev or --tap");
	settings->link = host_uses_fabric(settings) ? MODEL_LINK_IB : MODEL_LINK_ROCE;
	if (!text)
		return 0;
	if (env_next_item(&rest, word, sizeof(word)) <= 0 || env_next_item(&rest, more, 1))
		word[0] = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		if (strcasecmp(word, links[i].name) != 0)
			continue;
		if (!host_uses_fabric(settings) && links[i].link != MODEL_LINK_ROCE)
			return refuse(EINVAL,
				      "a network interface carries only RoCE; "
				      "drop either --link ib or %s",
				      settings->tap[0] ? "--tap" : "--netdev");
		settings->link = links[i].link;
		return 0;
	}
	return refuse(EINVAL, "BAREVERBS_LINK is \"%s\"; it takes ib or roce", text);
}

#define READ_TEXT(name, member) read_text(name, member, sizeof(member))

int host_settings_read(struct host_settings *settings)
{
	const char *faults = env_text("BAREVERBS_FAULT");

	memset(settings, 0, sizeof(*settings));
	strcpy(settings->name, "model0");
	settings->pcap = env_text("BAREVERBS_PCAP");
	settings->stats = env_text("BAREVERBS_STATS");
	return READ_TEXT("BAREVERBS_FABRIC", settings->fabric) ?:
	       READ_TEXT("BAREVERBS_NETDEV", settings->netdev) ?:
	       READ_TEXT("BAREVERBS_TAP", settings->tap) ?:
	       read_link(settings) ?:
	       faults ? faults_parse(faults, &settings->faults) : 0;
}
