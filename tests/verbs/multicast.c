/* SPDX-License-Identifier: MIT */
/* Multicast groups within one card: who gets a copy, and what an attachment holds. */
#include <stdlib.h>

#include "tests/verbs/scene.h"

#define GROUP_LID 0xc123
#define GROUP_QPN 0xffffff
#define LENGTH 100

static const struct qp_options ud = { .type = IBV_QPT_UD, .global = true };

static union ibv_gid group_gid(const struct rig *rig, uint16_t number)
{
	if (rig->roce && !rig->gid.global.subnet_prefix)
		return (union ibv_gid){ { [10] = 0xff, 0xff, 239, 0, number >> 8, number & 0xff } };
	return (union ibv_gid){ { 0xff, 0x12, [14] = number >> 8, number & 0xff } };
}

/* An end that sends to the group, and has one buffer for all its receives. */
struct member {
	struct end end;
	struct buffer buffer;
};

static struct member member_make(struct rig *rig, union ibv_gid group, unsigned int flags)
{
	struct ibv_qp_init_attr_ex attr;
	struct member member = { end_prepare(rig, &ud, &attr),
				 buffer_make(rig->pd, PAGE, IBV_ACCESS_LOCAL_WRITE) };

	attr.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
	attr.create_flags = flags;
	member.end.qp = must_make(ibv_create_qp_ex(rig->context, &attr));
	end_connect(&member.end, (struct address){ group, GROUP_QPN, GROUP_LID });
	for (int i = 0; i < 4; i++)
		post_receive(&member.end, 0, buffer_sge(&member.buffer, 0, GRH_SIZE + LENGTH));
	return member;
}

static void member_free(struct member *member)
{
	end_free(&member->end);
	buffer_free(&member->buffer);
}

static void send_from(struct member *sender, uint64_t seed)
{
	pattern_fill(sender->buffer.data + PAGE / 2, LENGTH, seed);
	assert_int_equal(
		run_work(&sender->end,
			 (struct work){ IBV_WR_SEND,
					.local = buffer_sge(&sender->buffer, PAGE / 2, LENGTH) }),
		IBV_WC_SUCCESS);
}

static void expect_one_copy(struct member *member, const struct member *sender, uint64_t seed)
{
	struct ibv_wc wc = expect_completion(member->end.recv_cq, 0, IBV_WC_SUCCESS);

	assert_int_equal(wc.byte_len, GRH_SIZE + LENGTH);
	assert_int_equal(wc.src_qp, sender->end.qp->qp_num);
	assert_true(wc.wc_flags & IBV_WC_GRH);
	assert_memory_equal(member->buffer.data + GRH_SIZE - 4, sender->end.peer.gid.raw + 12, 4);
	pattern_check(member->buffer.data + GRH_SIZE, LENGTH, seed);
	expect_no_completion(member->end.recv_cq);
}

static void each_member_gets_one_copy_until_it_detaches(void **state)
{
	const union ibv_gid group = group_gid(*state, 1), other = group_gid(*state, 2);
	struct member a = member_make(*state, group, 0), b = member_make(*state, group, 0),
		      stranger = member_make(*state, group, 0);

	must(ibv_attach_mcast(a.end.qp, &group, GROUP_LID));
	must(ibv_attach_mcast(b.end.qp, &group, GROUP_LID));
	must(ibv_attach_mcast(b.end.qp, &group, GROUP_LID));
	must(ibv_attach_mcast(stranger.end.qp, &other, GROUP_LID));
	send_from(&a, 1);
	expect_one_copy(&a, &a, 1);
	expect_one_copy(&b, &a, 1);

	must(ibv_detach_mcast(b.end.qp, &group, GROUP_LID));
	send_from(&stranger, 2);
	expect_one_copy(&a, &stranger, 2);
	expect_no_completion(b.end.recv_cq);
	expect_no_completion(stranger.end.recv_cq);

	must(ibv_detach_mcast(a.end.qp, &group, GROUP_LID));
	must(ibv_detach_mcast(stranger.end.qp, &other, GROUP_LID));
	member_free(&a);
	member_free(&b);
	member_free(&stranger);
}

static void a_qp_can_block_its_own_packets_alone(void **state)
{
	const union ibv_gid group = group_gid(*state, 3);
	struct member a = member_make(*state, group, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB),
		      b = member_make(*state, group, 0);

	must(ibv_attach_mcast(a.end.qp, &group, GROUP_LID));
	must(ibv_attach_mcast(b.end.qp, &group, GROUP_LID));
	send_from(&a, 1);
	expect_one_copy(&b, &a, 1);
	expect_no_completion(a.end.recv_cq);
	send_from(&b, 2);
	expect_one_copy(&a, &b, 2);
	must(ibv_detach_mcast(a.end.qp, &group, GROUP_LID));
	must(ibv_detach_mcast(b.end.qp, &group, GROUP_LID));
	member_free(&a);
	member_free(&b);
}

static void a_packet_for_one_qp_does_not_reach_the_group(void **state)
{
	const union ibv_gid group = group_gid(*state, 4);
	struct member a = member_make(*state, group, 0);

	must(ibv_attach_mcast(a.end.qp, &group, GROUP_LID));
	a.end.peer.qpn = a.end.qp->qp_num;
	send_from(&a, 1);
	expect_no_completion(a.end.recv_cq);
	must(ibv_detach_mcast(a.end.qp, &group, GROUP_LID));
	member_free(&a);
}

static void only_a_ud_qp_attaches_and_only_to_a_group(void **state)
{
	struct rig *rig = *state;
	const union ibv_gid group = group_gid(rig, 5);
	struct end connected = end_make(rig, NULL), datagram = end_make(rig, &ud);

	assert_int_equal(ibv_attach_mcast(connected.qp, &group, GROUP_LID), EINVAL);
	assert_int_equal(ibv_attach_mcast(datagram.qp, &rig->gid, GROUP_LID), EINVAL);
	assert_int_equal(ibv_detach_mcast(datagram.qp, &group, GROUP_LID), EINVAL);
	assert_int_equal(ibv_attach_mcast(datagram.qp, &group, 0), rig->roce ? 0 : EINVAL);
	assert_int_equal(ibv_detach_mcast(datagram.qp, &group, 0), rig->roce ? 0 : EINVAL);
	end_free(&connected);
	end_free(&datagram);
}

static void an_attached_qp_is_busy_until_its_context_closes(void **state)
{
	struct rig *rig = *state;
	const union ibv_gid group = group_gid(rig, 6);
	struct ibv_context *context = must_make(ibv_open_device(rig->context->device));
	struct ibv_cq *cq = must_make(ibv_create_cq(context, 1, NULL, NULL, 0));
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_UD
	};
	struct ibv_qp *qp = must_make(ibv_create_qp(must_make(ibv_alloc_pd(context)), &attr));
	const size_t size = rig->device.max_mcast_qp_attach;
	struct end *ends = must_make(calloc(size + 1, sizeof(*ends)));

	must(ibv_attach_mcast(qp, &group, GROUP_LID));
	assert_int_equal(ibv_destroy_qp(qp), EBUSY);
	must(ibv_close_device(context));

	/* The group has all its room again, and no more. */
	for (size_t i = 0; i <= size; i++) {
		ends[i] = end_make(rig, &(struct qp_options){ .type = IBV_QPT_UD, .depth = 1 });
		assert_int_equal(ibv_attach_mcast(ends[i].qp, &group, GROUP_LID),
				 i < size ? 0 : ENOMEM);
	}
	for (size_t i = 0; i <= size; i++) {
		assert_int_equal(ibv_detach_mcast(ends[i].qp, &group, GROUP_LID),
				 i < size ? 0 : EINVAL);
		end_free(&ends[i]);
	}
	free(ends);
}

static void a_qp_can_be_in_as_many_groups_as_the_card_has(void **state)
{
	struct rig *rig = *state;
	const int most = rig->device.max_mcast_grp;
	struct member a = member_make(rig, group_gid(rig, most / 2), 0);

	for (int i = 0; i <= most; i++) {
		const union ibv_gid group = group_gid(rig, i);

		assert_int_equal(ibv_attach_mcast(a.end.qp, &group, GROUP_LID),
				 i < most ? 0 : ENOMEM);
	}
	send_from(&a, 1);
	expect_one_copy(&a, &a, 1);
	for (int i = 0; i < most; i++) {
		const union ibv_gid group = group_gid(rig, i);

		must(ibv_detach_mcast(a.end.qp, &group, GROUP_LID));
	}
	member_free(&a);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_member_gets_one_copy_until_it_detaches),
		cmocka_unit_test(a_qp_can_block_its_own_packets_alone),
		cmocka_unit_test(a_packet_for_one_qp_does_not_reach_the_group),
		cmocka_unit_test(only_a_ud_qp_attaches_and_only_to_a_group),
		cmocka_unit_test(an_attached_qp_is_busy_until_its_context_closes),
		cmocka_unit_test(a_qp_can_be_in_as_many_groups_as_the_card_has),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
