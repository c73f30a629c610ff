/* SPDX-License-Identifier: MIT */
/* The system's mlx5dv.h, which spells an attribute with a name that is a macro of ours. */
#ifndef VERBS_MLX5DV_H
#define VERBS_MLX5DV_H

#pragma push_macro("always_inline")
#undef always_inline
#include <infiniband/mlx5dv.h>
#pragma pop_macro("always_inline")

#endif
