/* SPDX-License-Identifier: MIT */
/* Makes windows and indirect keys, on a queue pair that is able to. */
#ifndef TESTS_ODP_BINDER_H
#define TESTS_ODP_BINDER_H

#include <infiniband/mlx5dv.h>

#include "tests/odp/stage.h"

#define MOST_ENTRIES 7

/* As stage_setup(), with a first end that can configure indirect keys. */
int binder_setup(void **state);

#define binder_test(test) cmocka_unit_test_setup_teardown(test, binder_setup, stage_teardown)

/* Binds @window, of either type, and gives it its next key. It may be an entry of other keys. */
void window_bind(struct stage *stage, struct ibv_mw *window, struct ibv_mr *mr, uint64_t address,
		 size_t length);

/* The addresses of both kinds start at 0. */
struct mlx5dv_mkey *list_make(struct stage *stage, struct ibv_sge *entries, unsigned int count);
struct mlx5dv_mkey *pattern_make(struct stage *stage, struct mlx5dv_mr_interleaved *entries,
				 unsigned int count, unsigned int repeats);

#endif
