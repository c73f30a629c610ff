/* SPDX-License-Identifier: MIT */
/* What Linux's headers lack, against rdma-core's mlx5dv.h: its constants and its accessors. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <infiniband/mlx5dv.h>

#include "check.h"
#include "prm/ethernet.h"

/* clang-format off */
VALUE(UMR_CHECK_QPN, MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN)
VALUE(CQE_VENDOR_SYNDROME_ODP_PFAULT, MLX5_CQE_VENDOR_SYNDROME_ODP_PFAULT)
VALUE(CQE_L3_HDR_TYPE_IPV6, MLX5_CQE_L3_HDR_TYPE_IPV6)
VALUE(CQE_L3_HDR_TYPE_IPV4, MLX5_CQE_L3_HDR_TYPE_IPV4)
MEMBER(cqe, timestamp, mlx5_cqe64, timestamp)
/* clang-format on */

/* Every bit of the CQE in turn. */
#define ACCESSOR(layout, name, getter)                                                  \
	for (size_t bit = 0; bit < sizeof(struct mlx5_cqe64) * 8; bit++) {              \
		struct mlx5_cqe64 theirs = { 0 };                                       \
		((uint8_t *)&theirs)[bit / 8] = 1 << bit % 8;                           \
		assert_int_equal(prm_get(layout, (struct prm_##layout *)&theirs, name), \
				 getter(&theirs));                                      \
	}

static void completions_read_as_rdma_core_reads_them(void **state)
{
	ACCESSOR(cqe, opcode, mlx5dv_get_cqe_opcode);
	ACCESSOR(cqe, format, mlx5dv_get_cqe_format);
	ACCESSOR(cqe, solicited, mlx5dv_get_cqe_se);
	ACCESSOR(cqe, owner, mlx5dv_get_cqe_owner);
}

static void a_control_segment_is_written_as_rdma_core_writes_it(void **state)
{
	struct mlx5_wqe_ctrl_seg theirs = { 0 };
	struct prm_wqe_ctrl ours = { 0 };

	mlx5dv_set_ctrl_seg(&theirs, 0x9234, 0x85, 0xa6, 0xc789ab, 0xed, 0x2f, 0x91,
			    htobe32(0x87654321));
	prm_set(wqe_ctrl, &ours, index, 0x9234);
	prm_set(wqe_ctrl, &ours, opcode, 0x85);
	prm_set(wqe_ctrl, &ours, opmod, 0xa6);
	prm_set(wqe_ctrl, &ours, qpn, 0xc789ab);
	prm_set(wqe_ctrl, &ours, fm_ce_se, 0xed);
	prm_set(wqe_ctrl, &ours, ds, 0x2f);
	prm_set(wqe_ctrl, &ours, signature, 0x91);
	prm_set(wqe_ctrl, &ours, imm, 0x87654321);
	assert_memory_equal(&ours, &theirs, sizeof(ours));
}

static const struct row {
	unsigned int position, first, width;
} rows[] = {
#define FIELD(layout, name, offset, high, low) \
	{ prm_field_##layout##__##name, first_##layout##__##name, width_##layout##__##name },
#include "prm/layouts.def"
};

/* The build compares runs of bits; this shows that the accessors touch exactly those runs. */
static void each_accessor_reaches_its_own_bits_and_no_others(void **state)
{
	static uint8_t bytes[sizeof(struct prm_init_seg)], zeros[sizeof(bytes)];

	for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
		assert_in_range(row->first + row->width, 1, sizeof(bytes) * 8);
		for (unsigned int i = 0; i < row->width; i++) {
			unsigned int bit = row->first + row->width - 1 - i;

			prm_write(bytes, row->position, 1U << i);
			assert_int_equal(bytes[bit / 8], 0x80 >> bit % 8);
			assert_int_equal(prm_read(bytes, row->position), 1U << i);
		}
		prm_write(bytes, row->position, UINT32_MAX);
		prm_write(bytes, row->position, 0);
		assert_memory_equal(bytes, zeros, sizeof(bytes));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(completions_read_as_rdma_core_reads_them),
		cmocka_unit_test(a_control_segment_is_written_as_rdma_core_writes_it),
		cmocka_unit_test(each_accessor_reaches_its_own_bits_and_no_others),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
