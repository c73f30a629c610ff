/* SPDX-License-Identifier: MIT */
/* The IP addresses of a fabric's cards. Each lists its own in its slot, in the place of ARP. */
#include <string.h>

#include "model/wire/fabric.h"

void fabric_announce(struct wire *wire, unsigned int index, const uint8_t gid[16])
{
	_Atomic uint64_t *address = fabric_of(wire)->seat.slot->addresses[index];

	address[0] = load_be64(gid);
	address[1] = load_be64(gid + sizeof(be64));
}

static bool slot_has_address(const struct switch_slot *slot, const uint8_t gid[16])
{
	for (size_t i = 0; i < MODEL_GIDS; i++)
		if (slot->addresses[i][1] == load_be64(gid + sizeof(be64)) &&
		    slot->addresses[i][0] == load_be64(gid))
			return true;
	return false;
}

uint16_t fabric_find_address(struct wire *wire, const uint8_t gid[16])
{
	struct seat *seat = &fabric_of(wire)->seat;

	if (!load_be64(gid) && !load_be64(gid + sizeof(be64)))
		return 0;
	for (unsigned int i = 0; i < slots_used(seat); i++) {
		const struct switch_slot *slot = &seat->table->slots[i];

		/* A card that was killed looks live until somebody asks. */
		if (slot != seat->slot && slot_is_live(slot) && slot_has_address(slot, gid) &&
		    slot_probe(seat, i))
			return identity_lid(atomic_load(&slot->identity));
	}
	return 0;
}

bool fabric_has_port(struct wire *wire, uint16_t lid)
{
	const struct seat *seat = &fabric_of(wire)->seat;

	return lid == identity_lid(seat->identity) || slot_find(seat, lid) >= 0;
}
