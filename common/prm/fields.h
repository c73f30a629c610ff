/* SPDX-License-Identifier: MIT */
/* The layout tables at run time, for code that shows a structure without knowing its fields. */
#ifndef PRM_FIELDS_H
#define PRM_FIELDS_H

#include "prm/prm.h"

enum prm_layout {
#define LAYOUT(layout, size) prm_layout_##layout,
#include "prm/layouts.def"
};

/* A field, with a number or with bytes. */
struct prm_value {
	const struct prm_value *parent; /* the CHILD row that holds it, or NULL */
	const char *name;
	uint64_t number;
	const uint8_t *bytes; /* NULL for a number */
	size_t length;
};

/* Visits each field of @layout, and of its children, that lies within the @size bytes at @data. */
void prm_each_field(enum prm_layout layout, const void *data, size_t size,
		    void (*visit)(const struct prm_value *value, void *context), void *context);

/* The bits of the dword at @offset that some field of @layout covers. */
uint32_t prm_named_bits(enum prm_layout layout, size_t offset);

#endif
