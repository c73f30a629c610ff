/* SPDX-License-Identifier: MIT */
/*
 * Typed access to the card's big-endian structures. Each table in prm/tables gives a
 * struct prm_LAYOUT; naming a field that it lacks, or passing another layout, does not compile.
 * Positions are constants, so neighbouring accesses fold into single loads and stores.
 */
#ifndef PRM_PRM_H
#define PRM_PRM_H

#include "prm/control.h"
#include "prm/transports.h"
#include "prm/work.h"
#include "util/base.h"
#include "util/endian.h"

#define LAYOUT(layout, size)                             \
	struct __attribute__((may_alias)) prm_##layout { \
		be32 dword[(size) / 4];                  \
	};
#include "prm/layouts.def"

/* The position of a field, packed into one constant. */
#define PRM_POSITION(offset, high, low) ((offset) << 12 | ((high) - (low) + 1) << 6 | (low))
#define PRM_OFFSET_OF(position) ((unsigned int)(position) >> 12)
#define PRM_WIDTH_OF(position) ((unsigned int)(position) >> 6 & 63)
#define PRM_SHIFT_OF(position) ((unsigned int)(position)&63)

enum {
#define FIELD(layout, name, offset, high, low)                          \
	prm_field_##layout##__##name = PRM_POSITION(offset, high, low), \
	prm_offset_##layout##__##name = (offset),
#define FIELD64(layout, name, offset) \
	prm_field64_##layout##__##name = (offset), prm_offset_##layout##__##name = (offset),
#define BYTES(layout, name, offset, length) \
	prm_length_##layout##__##name = (length), prm_offset_##layout##__##name = (offset),
#define CHILD(layout, name, offset, child) prm_offset_##layout##__##name = (offset),
#include "prm/layouts.def"
};

#define CHILD(layout, name, offset, child) typedef struct prm_##child prm_child_##layout##__##name;
#include "prm/layouts.def"

static always_inline uint32_t prm_mask_at(unsigned int position)
{
	return (uint32_t)((UINT64_C(1) << PRM_WIDTH_OF(position)) - 1) << PRM_SHIFT_OF(position);
}

static always_inline uint32_t prm_extract(uint32_t word, unsigned int position)
{
	return (word & prm_mask_at(position)) >> PRM_SHIFT_OF(position);
}

static always_inline uint32_t prm_place(uint32_t value, unsigned int position)
{
	return value << PRM_SHIFT_OF(position) & prm_mask_at(position);
}

static always_inline uint32_t prm_read(const void *base, unsigned int position)
{
	const uint8_t *word = (const uint8_t *)base + PRM_OFFSET_OF(position);
	unsigned int shift = PRM_SHIFT_OF(position), width = PRM_WIDTH_OF(position);

	/* A field within one byte needs no swap. */
	if (shift % 8 + width <= 8)
		return word[3 - shift / 8] >> shift % 8 & ((1U << width) - 1);
	return prm_extract(load_be32(word), position);
}

static always_inline void prm_write(void *base, unsigned int position, uint32_t value)
{
	uint8_t *word = (uint8_t *)base + PRM_OFFSET_OF(position);

	store_be32(word, (load_be32(word) & ~prm_mask_at(position)) | prm_place(value, position));
}

/* The bytes at @p, which must point to a struct prm_@layout. */
#define prm_base(layout, p) \
	_Generic((p), struct prm_##layout * : (uint8_t *)(p), const struct prm_##layout * : (uint8_t *)(p))

#define prm_offset(layout, name) ((size_t)prm_offset_##layout##__##name)
#define prm_length(layout, name) ((size_t)prm_length_##layout##__##name)
#define prm_max(layout, name) prm_extract(UINT32_MAX, prm_field_##layout##__##name)

#define prm_get(layout, p, name) prm_read(prm_base(layout, p), prm_field_##layout##__##name)
#define prm_set(layout, p, name, value) \
	prm_write(prm_base(layout, p), prm_field_##layout##__##name, value)
#define prm_get64(layout, p, name) load_be64(prm_base(layout, p) + prm_field64_##layout##__##name)
#define prm_set64(layout, p, name, value) \
	store_be64(prm_base(layout, p) + prm_field64_##layout##__##name, value)

/* The address of a BYTES row (or of any row's first dword), and of a CHILD row. */
#define prm_bytes(layout, p, name) ((void *)(prm_base(layout, p) + prm_offset(layout, name)))
#define prm_child(layout, p, name) ((prm_child_##layout##__##name *)prm_bytes(layout, p, name))

/*
 * Whole dwords in host order, for registers and for rings, where one store must write every
 * field: prm_bits() shifts a value into place, prm_put() stores the dword that holds @name, and
 * prm_from() takes a field out of a dword that was already read.
 */
#define prm_bits(layout, name, value) prm_place(value, prm_field_##layout##__##name)
#define prm_put(layout, p, name, word) store_be32(prm_bytes(layout, p, name), word)
#define prm_from(layout, word, name) prm_extract(word, prm_field_##layout##__##name)

/* For a field that has the lowest byte of its dword to itself. */
#define prm_put_byte(layout, p, name, value) \
	(((uint8_t *)prm_bytes(layout, p, name))[sizeof(be32) - 1] = prm_bits(layout, name, value))

#endif
