/* SPDX-License-Identifier: MIT */
/*
 * Compile-time comparisons of our layouts and constants with other people's.
 *
 * A row or constant that no check in this folder names is compared with its namesake in Linux's
 * mlx5_ifc.h, or in the struct that MEMBERS() gives for its layout. If there is none, the build
 * fails: nothing goes unchecked.
 */
#ifndef TESTS_LAYOUT_CHECK_H
#define TESTS_LAYOUT_CHECK_H

#include "prm/prm.h"

/* Each row as a run of bits, counted from the most significant bit of the first byte. */
#define RUN(layout, name, first, width) \
	first_##layout##__##name = (first), width_##layout##__##name = (width),

enum {
#define FIELD(layout, name, offset, high, low) \
	RUN(layout, name, (offset)*8 + 31 - (high), (high) - (low) + 1)
#define FIELD64(layout, name, offset) RUN(layout, name, (offset)*8, 64)
#define BYTES(layout, name, offset, length) RUN(layout, name, (offset)*8, (length)*8)
#define CHILD(layout, name, offset, child) \
	RUN(layout, name, (offset)*8, sizeof(struct prm_##child) * 8)
#include "prm/layouts.def"
};

#define bits_of(type, member) (sizeof(((struct type *)0)->member) * 8)
#define ifc_bits_of(stem, member) sizeof(((struct mlx5_ifc_##stem##_bits *)0)->member)
#define ifc_first_of(stem, member) offsetof(struct mlx5_ifc_##stem##_bits, member)

#define AT(layout, name, first, width)                                    \
	_Static_assert(first_##layout##__##name == (long)(first) &&       \
			       width_##layout##__##name == (long)(width), \
		       #layout "." #name " is not where its counterpart is");

/* The bits of @mask, in a big-endian word of @bits bits that starts at byte @offset. */
#define MASKED(layout, name, offset, bits, mask)                             \
	AT(layout, name, (offset)*8 + (bits) - (64 - __builtin_clzll(mask)), \
	   __builtin_popcountll(mask))

/* A member of a C struct: all of it, or the bits of @mask. */
#define MEMBER(layout, name, type, member) \
	AT(layout, name, offsetof(struct type, member) * 8, bits_of(type, member))
#define PART(layout, name, type, member, mask) \
	MASKED(layout, name, offsetof(struct type, member), bits_of(type, member), mask)

/* A member of one of mlx5_ifc.h's structs, which spend a byte on each bit. */
#define IFC(layout, name, stem, member) \
	AT(layout, name, ifc_first_of(stem, member), ifc_bits_of(stem, member))

/* An array that runs on past the layout's end has only a start. */
#define IFC_TAIL(layout, name, stem, member) AT(layout, name, ifc_first_of(stem, member), 0)

#define IFC_CHILD(layout, name, child)                                                             \
	IFC(layout, name, layout, name)                                                            \
	_Static_assert(                                                                            \
		__builtin_types_compatible_p(typeof(((struct mlx5_ifc_##layout##_bits *)0)->name), \
					     struct mlx5_ifc_##child##_bits),                      \
		#layout "." #name " is not a " #child);

#define SIZE(layout, bytes) \
	_Static_assert(sizeof(struct prm_##layout) == (bytes), #layout " has the wrong size");
#define IFC_SIZE(layout, stem) SIZE(layout, sizeof(struct mlx5_ifc_##stem##_bits) / 8)

/* The struct in which the layout's other rows have their namesakes; and one of the same size. */
#define MEMBERS(layout, type)
#define LIKE(layout, type) SIZE(layout, (sizeof(struct type) + 3) / 4 * 4)

#define VALUE(name, value)                                          \
	_Static_assert((long long)PRM_##name == (long long)(value), \
		       "PRM_" #name " differs from its counterpart");

#endif
