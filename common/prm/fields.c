/* SPDX-License-Identifier: MIT */
/* Every row of the layout tables in one array, and a walk over a structure's fields. */
#include "prm/fields.h"

enum row_kind { ROW_FIELD, ROW_FIELD64, ROW_BYTES, ROW_CHILD };

static const struct row {
	const char *name;
	uint16_t layout, kind, offset;
	uint32_t detail; /* a position, a length, or the layout of a child */
} rows[] = {
#define FIELD(layout, name, offset, high, low) \
	{ #name, prm_layout_##layout, ROW_FIELD, offset, PRM_POSITION(offset, high, low) },
#define FIELD64(layout, name, offset) { #name, prm_layout_##layout, ROW_FIELD64, offset, 0 },
#define BYTES(layout, name, offset, length) \
	{ #name, prm_layout_##layout, ROW_BYTES, offset, length },
#define CHILD(layout, name, offset, child) \
	{ #name, prm_layout_##layout, ROW_CHILD, offset, prm_layout_##child },
#include "prm/layouts.def"
};

struct walk {
	void (*visit)(const struct prm_value *value, void *context);
	void *context;
};

/* NOLINTNEXTLINE(misc-no-recursion): as deep as layouts nest, which the tables fix. */
static void walk_layout(const struct walk *walk, const struct prm_value *parent,
			unsigned int layout, const uint8_t *data, size_t size)
{
	for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
		struct prm_value value = { .parent = parent, .name = row->name };
		size_t left = size - row->offset;

		if (row->layout != layout || row->offset >= size)
			continue;
		if (row->kind == ROW_CHILD) {
			walk_layout(walk, &value, row->detail, data + row->offset, left);
			continue;
		}
		if (row->kind == ROW_BYTES) {
			value.bytes = data + row->offset;
			value.length = row->detail ? min_u64(row->detail, left) : left;
		} else if (row->kind == ROW_FIELD64 && left >= sizeof(be64)) {
			value.number = load_be64(data + row->offset);
		} else if (row->kind == ROW_FIELD && left >= sizeof(be32)) {
			value.number = prm_read(data, row->detail);
		} else {
			continue;
		}
		walk->visit(&value, walk->context);
	}
}

void prm_each_field(enum prm_layout layout, const void *data, size_t size,
		    void (*visit)(const struct prm_value *value, void *context), void *context)
{
	walk_layout(&(struct walk){ visit, context }, NULL, layout, data, size);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as layouts nest, which the tables fix. */
uint32_t prm_named_bits(enum prm_layout layout, size_t offset)
{
	uint32_t bits = 0;

	for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
		size_t length = row->kind == ROW_FIELD64 ? sizeof(be64) : row->detail ?: SIZE_MAX;
		be32 dword = { 0 };

		if (row->layout != layout || row->offset >= offset + sizeof(dword))
			continue;
		if (row->kind == ROW_CHILD && row->offset <= offset) {
			bits |= prm_named_bits(row->detail, offset - row->offset);
		} else if (row->kind == ROW_FIELD && row->offset == offset) {
			prm_write(&dword, row->detail - PRM_POSITION(offset, -1, 0), UINT32_MAX);
			bits |= load_be32(&dword);
		} else if (row->kind != ROW_FIELD &&
			   offset - min_u64(offset, row->offset) < length) {
			bits = UINT32_MAX;
		}
	}
	return bits;
}
