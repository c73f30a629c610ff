/* SPDX-License-Identifier: MIT */
/*
 * An object's key is the opcode that destroys it, above a digest of that command's arguments. For
 * most objects the only argument is a number, and so is the digest; events are looked up by it.
 */
#include "share/ledger.h"

#include <string.h>

#define FIRST_ARGUMENT 2 /* in dwords, after the opcode, the uid and the op_mod */
#define ARGUMENT_BYTES (UNDO_MAX_BYTES - FIRST_ARGUMENT * sizeof(be32))

static uint64_t key_of(unsigned int destroy, uint32_t digest)
{
	return (uint64_t)destroy << 32 | digest;
}

static uint64_t key_of_undo(const struct undo *undo)
{
	uint32_t digest = 0;

	for (size_t i = ARRAY_SIZE(undo->in); i-- > FIRST_ARGUMENT;)
		digest = digest * 0x9e3779b1 + load_be32(&undo->in[i]);
	return key_of(prm_read(undo->in, prm_field_mbox_in__opcode), digest);
}

static uint64_t key_of_name(unsigned int destroy, const struct share_name *name)
{
	return key_of(destroy, (uint32_t)(name->word[0] * 0x9e3779b1 + name->word[1]));
}

static struct holding *holding_of(struct range *key)
{
	return key ? container_of(key, struct holding, key) : NULL;
}

static void undo_memory(struct undo *undo, uint64_t address, uint32_t size)
{
	struct prm_dealloc_memic_in *in = (struct prm_dealloc_memic_in *)undo->in;

	*undo = (struct undo){ .inlen = sizeof(*in) };
	prm_write(in, prm_field_mbox_in__opcode, PRM_CMD_OP_DEALLOC_MEMIC);
	prm_set64(dealloc_memic_in, in, memic_start_addr, address);
	prm_set(dealloc_memic_in, in, memic_size, size);
}

int ledger_describe(struct holding *holding, const void *in, size_t inlen, const void *out,
		    size_t outlen)
{
	const struct prm_alloc_memic_in *request = in;
	const struct prm_alloc_memic_out *reply = out;

	if (prm_read(in, prm_field_mbox_in__opcode) != PRM_CMD_OP_ALLOC_MEMIC)
		return undo_prepare(in, inlen, out, outlen, &holding->undo);
	if (inlen < sizeof(*request) || outlen < sizeof(*reply))
		return -EINVAL;
	undo_memory(&holding->undo, prm_get64(alloc_memic_out, reply, memic_start_addr),
		    prm_get(alloc_memic_in, request, memic_size));
	holding->window_start = prm_get64(alloc_memic_in, request, range_start_addr);
	holding->window_end = holding->window_start + prm_get(alloc_memic_in, request, range_size);
	return 0;
}

int ledger_identify(const void *in, size_t inlen, struct undo *undo)
{
	const struct prm_dealloc_memic_in *request = in;

	if (prm_read(in, prm_field_mbox_in__opcode) != PRM_CMD_OP_DEALLOC_MEMIC)
		return undo_identify(in, inlen, undo);
	if (inlen < sizeof(*request))
		return -EINVAL;
	undo_memory(undo, prm_get64(dealloc_memic_in, request, memic_start_addr),
		    prm_get(dealloc_memic_in, request, memic_size));
	return 0;
}

static void insert_at(struct tree *tree, struct range *range, uint64_t key)
{
	*range = (struct range){ .start = key, .end = key + 1 };
	tree_insert(tree, range);
}

void ledger_insert(struct ledger *ledger, struct holding *holding)
{
	insert_at(&ledger->objects, &holding->key, key_of_undo(&holding->undo));
	if (holding->named)
		insert_at(&ledger->names, &holding->name_key,
			  key_of_name(holding_opcode(holding), &holding->name));
}

void ledger_remove(struct ledger *ledger, struct holding *holding)
{
	tree_remove(&ledger->objects, &holding->key);
	if (holding->named)
		tree_remove(&ledger->names, &holding->name_key);
}

struct holding *ledger_first(const struct ledger *ledger, unsigned int destroy, uint32_t number)
{
	const uint64_t key = key_of(destroy, number);

	return holding_of(tree_first(&ledger->objects, key, key + 1));
}

struct holding *ledger_next(struct holding *holding)
{
	return holding_of(tree_next(&holding->key, holding->key.start, holding->key.end));
}

struct holding *ledger_find(const struct ledger *ledger, const struct peer *holder,
			    const struct undo *undo)
{
	const uint64_t key = key_of_undo(undo);
	struct holding *it = holding_of(tree_first(&ledger->objects, key, key + 1));

	while (it &&
	       (it->holder != holder || memcmp(it->undo.in + FIRST_ARGUMENT,
					       undo->in + FIRST_ARGUMENT, ARGUMENT_BYTES) != 0))
		it = ledger_next(it);
	return it;
}

struct holding *ledger_find_name(const struct ledger *ledger, unsigned int destroy,
				 const struct share_name *name)
{
	const uint64_t key = key_of_name(destroy, name);

	for (struct range *it = tree_first(&ledger->names, key, key + 1); it;
	     it = tree_next(it, key, key + 1)) {
		struct holding *holding = container_of(it, struct holding, name_key);

		if (!memcmp(&holding->name, name, sizeof(*name)))
			return holding;
	}
	return NULL;
}

#define for_each_of_kind(it, ledger, destroy)                                                      \
	for (struct range *it =                                                                    \
		     tree_first(&(ledger)->objects, key_of(destroy, 0), key_of((destroy) + 1, 0)); \
	     it; it = tree_next(it, key_of(destroy, 0), key_of((destroy) + 1, 0)))

unsigned int ledger_count(const struct ledger *ledger, unsigned int destroy)
{
	unsigned int count = 0;

	for_each_of_kind(it, ledger, destroy) count++;
	return count;
}

bool ledger_has_window(const struct ledger *ledger, uint64_t start, uint64_t end)
{
	for_each_of_kind(
		it, ledger,
		PRM_CMD_OP_DEALLOC_MEMIC) if (holding_of(it)->window_start < end &&
					      start < holding_of(it)->window_end) return true;
	return false;
}
