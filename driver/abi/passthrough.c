/* SPDX-License-Identifier: MIT */
/*
 * The rest of libibverbs and libmlx5: functions that can never be given an object of ours. They
 * are here so that a program which opens this library in their place finds all of them.
 */
#include <errno.h>

#include "abi/system.h"
#include "util/base.h"

/*
 * Each takes at most six integers or pointers and returns at most one, so on x86-64 and arm64 one
 * signature carries them all.
 */
typedef long word_function(long, long, long, long, long, long);

#define PASS(name)                                                         \
	word_function name;                                                \
	exported long name(long a, long b, long c, long d, long e, long f) \
	{                                                                  \
		word_function *function = SYSTEM(name);                    \
                                                                           \
		if (function)                                              \
			return function(a, b, c, d, e, f);                 \
		errno = ENOSYS;                                            \
		return 0;                                                  \
	}

PASS(ibv_copy_ah_attr_from_kern)
PASS(ibv_copy_path_rec_from_kern)
PASS(ibv_copy_path_rec_to_kern)
PASS(ibv_copy_qp_attr_from_kern)
PASS(ibv_dofork_range)
PASS(ibv_dontfork_range)
PASS(ibv_event_type_str)
PASS(ibv_get_sysfs_path)
PASS(ibv_import_device)
PASS(ibv_node_type_str)
PASS(ibv_port_state_str)
PASS(ibv_rate_to_mbps)
PASS(ibv_rate_to_mult)
PASS(ibv_read_sysfs_file)
PASS(ibv_wc_status_str)
PASS(mbps_to_ibv_rate)
PASS(mult_to_ibv_rate)
PASS(mlx5dv_crypto_login_destroy)
PASS(mlx5dv_crypto_login_query)
PASS(mlx5dv_dek_destroy)
PASS(mlx5dv_dek_query)
PASS(mlx5dv_destroy_steering_anchor)
PASS(mlx5dv_dr_action_create_aso)
PASS(mlx5dv_dr_action_create_default_miss)
PASS(mlx5dv_dr_action_create_dest_array)
PASS(mlx5dv_dr_action_create_dest_ib_port)
PASS(mlx5dv_dr_action_create_dest_root_table)
PASS(mlx5dv_dr_action_create_dest_table)
PASS(mlx5dv_dr_action_create_dest_vport)
PASS(mlx5dv_dr_action_create_drop)
PASS(mlx5dv_dr_action_create_flow_meter)
PASS(mlx5dv_dr_action_create_flow_sampler)
PASS(mlx5dv_dr_action_create_modify_header)
PASS(mlx5dv_dr_action_create_packet_reformat)
PASS(mlx5dv_dr_action_create_pop_vlan)
PASS(mlx5dv_dr_action_create_push_vlan)
PASS(mlx5dv_dr_action_create_tag)
PASS(mlx5dv_dr_action_destroy)
PASS(mlx5dv_dr_action_modify_aso)
PASS(mlx5dv_dr_action_modify_flow_meter)
PASS(mlx5dv_dr_aso_other_domain_link)
PASS(mlx5dv_dr_aso_other_domain_unlink)
PASS(mlx5dv_dr_domain_allow_duplicate_rules)
PASS(mlx5dv_dr_domain_destroy)
PASS(mlx5dv_dr_domain_set_reclaim_device_memory)
PASS(mlx5dv_dr_domain_sync)
PASS(mlx5dv_dr_matcher_create)
PASS(mlx5dv_dr_matcher_destroy)
PASS(mlx5dv_dr_matcher_set_layout)
PASS(mlx5dv_dr_rule_create)
PASS(mlx5dv_dr_rule_destroy)
PASS(mlx5dv_dr_table_create)
PASS(mlx5dv_dr_table_destroy)
PASS(mlx5dv_dump_dr_domain)
PASS(mlx5dv_dump_dr_matcher)
PASS(mlx5dv_dump_dr_rule)
PASS(mlx5dv_dump_dr_table)
PASS(mlx5dv_free_var)
PASS(mlx5dv_pp_free)
PASS(mlx5dv_sched_leaf_destroy)
PASS(mlx5dv_sched_leaf_modify)
PASS(mlx5dv_sched_node_destroy)
PASS(mlx5dv_sched_node_modify)
