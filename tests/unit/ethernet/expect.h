/* SPDX-License-Identifier: MIT */
/* What the Ethernet tests expect again and again. */
#ifndef TESTS_ETHERNET_EXPECT_H
#define TESTS_ETHERNET_EXPECT_H

#include "nic.h"
#include "tests/unit/transport/expect.h"

#define SAMPLE(...) nic_sample(&(const struct packet_options){ __VA_ARGS__ })
#define SEND(...) (&(const struct send){ .sample = __VA_ARGS__ })
#define RQ(...) (&(const struct rq_options){ __VA_ARGS__ })
#define ENTRY(...) (&(const struct entry){ .group = __VA_ARGS__ })
#define PLAIN_RQ RQ(.wq_type = PRM_WQ_TYPE_CYCLIC)

#define eth_get(entry, name) prm_get(eth_cqe, (const struct prm_eth_cqe *)(entry), name)

static inline int set_up_ethernet(void **state)
{
	rig_open(MODEL_LINK_ROCE, "");
	return 0;
}

#undef TEST
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up_ethernet, tear_down)

/* The next CQE of @rq is for a whole buffer, which holds @frame. */
#define expect_frame(rq, frame)                                                                    \
	({                                                                                         \
		const struct sample *wanted = frame;                                               \
		const struct prm_cqe *got = expect_received(rq, SEND);                             \
                                                                                                   \
		assert_int_equal(prm_get(cqe, got, byte_cnt), wanted->length);                     \
		assert_memory_equal(nic_buffer(rq, prm_get(cqe, got, wqe_counter)), wanted->bytes, \
				    wanted->length);                                               \
		got;                                                                               \
	})

#endif
