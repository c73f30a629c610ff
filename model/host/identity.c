/* SPDX-License-Identifier: MIT */
/* The identities that this process has had. */
#include "model/host/identity.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "model/wire/switch.h"
#include "model/wire/udp.h"

/* For as many cards, fabrics and links. Any more get a new identity each time. */
#define IDENTITY_LIMIT 128

struct identity {
	enum { UNUSED, IDLE, PLUGGED } state;
	uint64_t place; /* a hash of the link, and the names of its cable and of the device */

	/* On the fabric. A mapping of its file keeps the LID's lock, so no descriptor stays open.
	 */
	struct switch_member member;
	void *mapping;

	/* On an interface, where another card may have taken the address that it came from. */
	bool has_mac;
	uint8_t mac[6];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards each state, place and MAC */
static struct identity identities[IDENTITY_LIMIT];

/* FNV-1a */
static uint64_t place_of(const struct host_settings *settings)
{
	uint64_t hash = settings->netdev[0] ? UINT64_MAX : (uint64_t)settings->link + 1;

	for (const char *it = settings->netdev[0] ? settings->netdev : settings->fabric; *it; it++)
		hash = (hash * UINT64_C(0x100000001b3)) ^ (uint8_t)*it;
	for (size_t i = 0; i < sizeof(settings->name); i++)
		hash = (hash * UINT64_C(0x100000001b3)) ^ (uint8_t)settings->name[i];
	return hash;
}

static struct identity *take(uint64_t place)
{
	struct identity *identity = NULL;

	pthread_mutex_lock(&lock);
	for (struct identity *it = identities; !identity && it < identities + IDENTITY_LIMIT; it++)
		if (it->state == UNUSED || (it->state == IDLE && it->place == place))
			identity = it;
	if (identity) {
		identity->state = PLUGGED;
		identity->place = place;
	}
	pthread_mutex_unlock(&lock);
	return identity;
}

static int plug_into_fabric(struct identity *identity, const char *name,
			    struct model_config *config, struct wire **wire)
{
	struct switch_member *member = &identity->member;

	/* The file was removed, or the process has since given up its right to open it. */
	if (identity->mapping && switch_fd(member) < 0) {
		switch_unmap(identity->mapping, 1);
		identity->mapping = NULL;
	}
	if (!identity->mapping) {
		const int error = switch_join(name, config->link, member);

		if (error)
			return error;
		identity->mapping = switch_map(member, 0, 1);
	}
	return fabric_attach(member, config, wire);
}

static bool is_taken(const uint8_t mac[6])
{
	for (const struct identity *it = identities; it < identities + IDENTITY_LIMIT; it++)
		if (it->has_mac && !memcmp(it->mac, mac, sizeof(it->mac)))
			return true;
	return false;
}

/* A MAC comes from an IP address, which two of a process's cards may have had in turn. */
static void keep_mac(struct identity *identity, const struct model_config *config)
{
	pthread_mutex_lock(&lock);
	memcpy(identity->mac, config->mac, sizeof(identity->mac));
	while (!config->shares_address && is_taken(identity->mac))
		identity->mac[1]++;
	identity->has_mac = true;
	pthread_mutex_unlock(&lock);
}

static int plug_into_network(struct identity *identity, const char *name,
			     struct model_config *config, struct wire **wire)
{
	const int error = udp_join_or_open(name, config, wire);

	if (error)
		return error;
	if (!identity->has_mac || config->shares_address)
		keep_mac(identity, config);
	config->guid = wire_guid(identity->mac);
	memcpy(config->mac, identity->mac, sizeof(config->mac));
	return 0;
}

int identity_plug(const struct host_settings *settings, struct model_config *config,
		  struct wire **wire, struct identity **identity)
{
	/* A TAP device's name alone gives its card a lasting identity. */
	*identity = settings->lasting && !settings->tap[0] ? take(place_of(settings)) : NULL;
	if (settings->tap[0])
		return tap_open(settings->tap, config, wire);
	if (settings->netdev[0])
		return *identity ? plug_into_network(*identity, settings->netdev, config, wire)
				 : udp_open(settings->netdev, config, wire);
	return *identity ? plug_into_fabric(*identity, settings->fabric, config, wire)
			 : fabric_open(settings->fabric, config, wire);
}

void identity_put(struct identity *identity)
{
	if (!identity)
		return;
	if (identity->member.inode)
		switch_abandon(&identity->member);
	pthread_mutex_lock(&lock);
	identity->state = IDLE;
	pthread_mutex_unlock(&lock);
}

/* The child has none of the mappings. It is another card. */
static void forget_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	for (size_t i = 0; i < IDENTITY_LIMIT && identities[i].state != UNUSED; i++) {
		if (identities[i].member.inode)
			switch_abandon(&identities[i].member);
		identities[i] = (struct identity){ .member.fd = -1 };
	}
}

__attribute__((constructor)) static void survive_fork(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

static void leave_fabrics(int status, void *unused)
{
	for (struct identity *it = identities; it < identities + IDENTITY_LIMIT; it++) {
		if (!it->mapping)
			continue;
		switch_unmap(it->mapping, 1);
		it->mapping = NULL;
		switch_unplug(&it->member);
	}
}

/* A handler that is added while the destructors run comes after the last of them. */
__attribute__((destructor)) static void leave_fabrics_last(void)
{
	if (on_exit(leave_fabrics, NULL))
		leave_fabrics(0, NULL);
}
