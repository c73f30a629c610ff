/* SPDX-License-Identifier: MIT */
/* The fabric's subnet administrator, asked through an ordinary datagram QP. */
#include "prm/administration.h"
#include "tests/verbs/scene.h"
#include "util/rng.h"

#define JOIN (SA_MEMBER_MGID | SA_MEMBER_PORT_GID | SA_MEMBER_JOIN_STATE)

struct asker {
	struct rig *rig;
	struct end end;
	struct buffer buffer;
};

static int open_asker(void **state)
{
	static struct asker asker;

	asker.rig = rig_open_with("ib", "");
	asker.end = end_make(asker.rig, &(struct qp_options){ .type = IBV_QPT_UD });
	asker.buffer = buffer_make(asker.rig->pd, PAGE, IBV_ACCESS_LOCAL_WRITE);
	end_connect(&asker.end, (struct address){ .qpn = MAD_QPN, .lid = asker.rig->port.sm_lid });
	must(ibv_modify_qp(asker.end.qp, &(struct ibv_qp_attr){ .qkey = MAD_QKEY }, IBV_QP_QKEY));
	*state = &asker;
	return 0;
}

static int close_asker(void **state)
{
	struct asker *asker = *state;

	end_free(&asker->end);
	buffer_free(&asker->buffer);
	rig_close(asker->rig);
	return 0;
}

static void send_mad(struct asker *asker, const struct sa_mad *mad, size_t length)
{
	struct work work = { IBV_WR_SEND, .local = buffer_sge(&asker->buffer, PAGE / 2, length) };
	struct ibv_send_wr wr = work_request(&asker->end, &work), *bad;

	memcpy(asker->buffer.data + PAGE / 2, mad, sizeof(*mad));
	wr.wr.ud.remote_qkey = MAD_QKEY;
	must(ibv_post_send(asker->end.qp, &wr, &bad));
	expect_completion(asker->end.send_cq, 0, IBV_WC_SUCCESS);
}

/* Turns @mad into its answer, and gives the status. */
static int exchange(struct asker *asker, struct sa_mad *mad)
{
	const struct mad_header question = mad->header;
	struct ibv_wc wc;

	post_receive(&asker->end, 0, buffer_sge(&asker->buffer, 0, GRH_SIZE + MAD_SIZE));
	send_mad(asker, mad, MAD_SIZE);
	wc = expect_completion(asker->end.recv_cq, 0, IBV_WC_SUCCESS);
	memcpy(mad, asker->buffer.data + GRH_SIZE, sizeof(*mad));
	assert_int_equal(wc.slid, asker->rig->port.sm_lid);
	assert_int_equal(wc.src_qp, MAD_QPN);
	assert_int_equal(mad->header.transaction, question.transaction);
	assert_int_equal(mad->header.method,
			 (question.method == MAD_METHOD_SET ? MAD_METHOD_GET : question.method) |
				 MAD_METHOD_RESPONSE);
	return be16toh(mad->header.status);
}

static struct sa_mad question(uint8_t method, uint16_t attribute, uint64_t components)
{
	static uint64_t transaction;

	return (struct sa_mad){
		.header = { MAD_BASE_VERSION, SA_CLASS, SA_CLASS_VERSION, method,
			    .transaction = ++transaction, .attribute = htobe16(attribute) },
		.components = htobe64(components),
	};
}

static struct sa_mad path_to_self(const struct asker *asker, uint64_t components)
{
	struct sa_mad mad = question(MAD_METHOD_GET, SA_PATH_RECORD, components);

	mad.path.dgid = mad.path.sgid = asker->rig->gid;
	mad.path.dlid = mad.path.slid = htobe16(asker->rig->port.lid);
	return mad;
}

static void a_path_is_found_by_gid_or_by_lid(void **state)
{
	static const uint64_t ways[] = { SA_PATH_DGID | SA_PATH_SGID, SA_PATH_DLID | SA_PATH_SLID,
					 SA_PATH_DGID };
	struct asker *asker = *state;

	for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
		struct sa_mad mad = path_to_self(asker, ways[i]);

		if (ways[i] & SA_PATH_DGID)
			mad.path.dlid = mad.path.slid = 0;
		else
			mad.path.dgid = mad.path.sgid = (union ibv_gid){ 0 };
		assert_int_equal(exchange(asker, &mad), 0);
		assert_int_equal(be16toh(mad.path.dlid), asker->rig->port.lid);
		assert_int_equal(be16toh(mad.path.slid), asker->rig->port.lid);
		assert_memory_equal(&mad.path.dgid, &asker->rig->gid, sizeof(mad.path.dgid));
		assert_int_equal(mad.path.reversible_numpath, 0x80);
		assert_int_equal(mad.path.pkey, 0xffff);
		assert_int_equal(mad.path.mtu, SA_EXACTLY | IBV_MTU_4096);
	}
}

static void a_path_has_the_largest_mtu_that_was_allowed(void **state)
{
	static const uint8_t cases[][2] = {
		{ SA_LESS_THAN | IBV_MTU_4096, IBV_MTU_2048 },
		{ SA_LESS_THAN | IBV_MTU_256, 0 },
		{ SA_GREATER_THAN | IBV_MTU_1024, IBV_MTU_4096 },
		{ SA_GREATER_THAN | IBV_MTU_4096, 0 },
		{ SA_EXACTLY | IBV_MTU_512, IBV_MTU_512 },
		{ SA_BEST, IBV_MTU_4096 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct sa_mad mad = path_to_self(*state, SA_PATH_DGID | SA_PATH_MTU);

		mad.path.mtu = cases[i][0];
		assert_int_equal(exchange(*state, &mad), cases[i][1] ? 0 : SA_STATUS_NO_RECORDS);
		if (cases[i][1])
			assert_int_equal(mad.path.mtu, SA_EXACTLY | cases[i][1]);
	}
}

static void there_is_no_path_to_a_stranger_or_in_another_partition(void **state)
{
	struct sa_mad mad = path_to_self(*state, SA_PATH_DGID);

	mad.path.dgid.raw[9] ^= 1;
	assert_int_equal(exchange(*state, &mad), SA_STATUS_NO_RECORDS);

	/* A GID of the fabric's own kind, for a LID that no card has. */
	mad = path_to_self(*state, SA_PATH_DGID);
	mad.path.dgid.raw[14] = 0;
	mad.path.dgid.raw[15] = 1;
	assert_int_equal(exchange(*state, &mad), SA_STATUS_NO_RECORDS);

	mad = path_to_self(*state, SA_PATH_DGID | SA_PATH_PKEY);
	mad.path.pkey = htobe16(0x8001);
	assert_int_equal(exchange(*state, &mad), SA_STATUS_NO_RECORDS);
	mad = path_to_self(*state, SA_PATH_SGID);
	assert_int_equal(exchange(*state, &mad), SA_STATUS_TOO_FEW_COMPONENTS);
}

static struct sa_mad membership(const struct asker *asker, uint8_t method, uint64_t components,
				uint8_t group)
{
	struct sa_mad mad = question(method, SA_MEMBER_RECORD, components);

	mad.member = (struct sa_member_record){ .mgid = { 0xff, 0x12, [15] = group },
						.qkey = htobe32(QKEY),
						.scope_and_state = SA_JOIN_FULL };
	memcpy(mad.member.port_gid, asker->rig->gid.raw, sizeof(mad.member.port_gid));
	return mad;
}

static void a_group_keeps_its_lid_and_has_the_q_key_that_was_asked(void **state)
{
	struct sa_mad first = membership(*state, MAD_METHOD_SET, JOIN, 1),
		      again = membership(*state, MAD_METHOD_SET, JOIN | SA_MEMBER_QKEY, 1),
		      other = membership(*state, MAD_METHOD_SET, JOIN, 2),
		      leave = membership(*state, SA_METHOD_DELETE, JOIN, 1);

	assert_int_equal(exchange(*state, &first) | exchange(*state, &again) |
				 exchange(*state, &other) | exchange(*state, &leave),
			 0);
	assert_in_range(be16toh(first.member.mlid), MULTICAST_LID_FIRST, MULTICAST_LID_LAST);
	assert_int_equal(again.member.mlid, first.member.mlid);
	assert_int_not_equal(other.member.mlid, first.member.mlid);
	assert_int_equal(be32toh(first.member.qkey), 0xb1b);
	assert_int_equal(be32toh(again.member.qkey), QKEY);
	assert_int_equal(first.member.scope_and_state, 0x20 | SA_JOIN_FULL);
}

static void a_group_with_no_gid_is_given_a_new_one(void **state)
{
	struct sa_mad mads[2];

	for (size_t i = 0; i < ARRAY_SIZE(mads); i++) {
		mads[i] = membership(*state, MAD_METHOD_SET, JOIN, 0);
		memset(mads[i].member.mgid, 0, sizeof(mads[i].member.mgid));
		assert_int_equal(exchange(*state, &mads[i]), 0);
		assert_int_equal(mads[i].member.mgid[0], 0xff);
	}
	assert_memory_not_equal(mads[0].member.mgid, mads[1].member.mgid, 16);
}

static void what_it_does_not_know_is_refused_and_what_is_no_question_ignored(void **state)
{
	struct asker *asker = *state;
	struct sa_mad mad = question(MAD_METHOD_GET, 0x11, 0);

	assert_int_equal(exchange(asker, &mad), MAD_STATUS_BAD_ATTRIBUTE);
	mad = question(0x12, SA_PATH_RECORD, 0);
	assert_int_equal(exchange(asker, &mad), MAD_STATUS_BAD_METHOD);
	mad = path_to_self(asker, SA_PATH_DGID);
	mad.header.class_version++;
	assert_int_equal(exchange(asker, &mad), MAD_STATUS_BAD_VERSION);
	mad = membership(asker, MAD_METHOD_SET, SA_MEMBER_MGID, 1);
	assert_int_equal(exchange(asker, &mad), SA_STATUS_TOO_FEW_COMPONENTS);

	post_receive(&asker->end, 0, buffer_sge(&asker->buffer, 0, GRH_SIZE + MAD_SIZE));
	send_mad(asker, &mad, MAD_SIZE);
	mad = path_to_self(asker, SA_PATH_DGID);
	send_mad(asker, &mad, MAD_SIZE - 4);
	expect_no_completion(asker->end.recv_cq);
}

static void any_record_gets_an_answer(void **state)
{
	static const uint8_t methods[] = { MAD_METHOD_GET, MAD_METHOD_SET, SA_METHOD_DELETE };
	struct rng rng = { 1 };

	for (size_t i = 0; i < scaled(3000); i++) {
		struct sa_mad mad = i % 2 ? membership(*state, methods[i % 3], rng_next(&rng), 1)
					  : path_to_self(*state, rng_next(&rng));

		for (uint64_t changes = rng_below(&rng, 8); changes--;)
			mad.bytes[rng_below(&rng, sizeof(mad.path))] = rng_next(&rng);
		exchange(*state, &mad);
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_asker, close_asker)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(a_path_is_found_by_gid_or_by_lid),
		TEST(a_path_has_the_largest_mtu_that_was_allowed),
		TEST(there_is_no_path_to_a_stranger_or_in_another_partition),
		TEST(a_group_keeps_its_lid_and_has_the_q_key_that_was_asked),
		TEST(a_group_with_no_gid_is_given_a_new_one),
		TEST(what_it_does_not_know_is_refused_and_what_is_no_question_ignored),
		TEST(any_record_gets_an_answer),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
