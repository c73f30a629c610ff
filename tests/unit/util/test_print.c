/* SPDX-License-Identifier: MIT */
/* Trace lines. */
#include "prm/print.h"
#include "unit.h"
#include "util/heap.h"
#include "util/rng.h"

static void a_command_shows_its_fields_and_those_of_its_context(void **state)
{
	struct prm_init2rtr_qp_in in = { 0 };
	struct prm_qpc *qpc = prm_child(init2rtr_qp_in, &in, qpc);
	const char *line;

	prm_set(mbox_in, (struct prm_mbox_in *)&in, opcode, PRM_CMD_OP_INIT2RTR_QP);
	prm_set(init2rtr_qp_in, &in, qpn, 0x123);
	prm_set(qpc, qpc, mtu, 5);
	prm_set(ads, prm_child(qpc, qpc, primary_address_path), rlid, 0x20);
	line = stderr_of(prm_trace_command("card", &in, sizeof(in)));
	assert_string_equal(line, "bareverbs: card: command INIT2RTR_QP qpn=0x123 mtu=5 "
				  "primary_address_path.rlid=0x20\n");

	/* The top byte of the QP number's dword has no name. */
	store_be32((uint8_t *)&in + 8, 0x81000123);
	line = stderr_of(prm_trace_command("card", &in, sizeof(in)));
	assert_non_null(strstr(line, " qpn=0x123 "));
	assert_non_null(strstr(line, "rlid=0x20 at_0x8=0x81000000\n"));
}

static void a_refusal_shows_status_and_syndrome_but_no_output(void **state)
{
	struct prm_alloc_pd_out out = { 0 };

	prm_set(alloc_pd_out, &out, pd, 17);
	assert_string_equal(
		stderr_of(prm_trace_reply("card", PRM_CMD_OP_ALLOC_PD, &out, sizeof(out))),
		"bareverbs: card: reply ALLOC_PD OK pd=0x11\n");
	prm_set(mbox_out, (struct prm_mbox_out *)&out, status, PRM_CMD_STAT_LIM_ERR);
	prm_set(mbox_out, (struct prm_mbox_out *)&out, syndrome, 0xabc);
	assert_string_equal(
		stderr_of(prm_trace_reply("card", PRM_CMD_OP_ALLOC_PD, &out, sizeof(out))),
		"bareverbs: card: reply ALLOC_PD limit exceeded status=8 syndrome=0xabc\n");
}

static void an_event_is_read_in_the_form_of_its_type(void **state)
{
	struct prm_eqe eqe = { 0 };
	struct prm_eqe_rdma_fault *fault = prm_bytes(eqe, &eqe, data);

	prm_set(eqe, &eqe, type, PRM_EVENT_TYPE_PAGE_FAULT);
	prm_set(eqe, &eqe, sub_type, PRM_PFAULT_SUBTYPE_RDMA);
	prm_set64(eqe_rdma_fault, fault, rdma_va, 0x7f0012345000);
	assert_string_equal(
		stderr_of(prm_trace_event("card", &eqe)),
		"bareverbs: card: event PAGE_FAULT sub_type=1 rdma_va=0x7f0012345000\n");
}

static void a_failed_completion_has_a_syndrome_and_no_timestamp(void **state)
{
	struct prm_cqe cqe = { 0 };

	prm_set(cqe, &cqe, opcode, PRM_CQE_REQ_ERR);
	prm_set(cqe, &cqe, syndrome, PRM_CQE_SYNDROME_REMOTE_ACCESS_ERR);
	assert_string_equal(stderr_of(prm_trace_cqe("card", &cqe)),
			    "bareverbs: card: cqe REQ_ERR REMOTE_ACCESS_ERR syndrome=0x13\n");
}

static void a_work_request_is_followed_round_the_end_of_its_ring(void **state)
{
	struct prm_wqe_data ring[8] = { 0 };
	struct prm_wqe_ctrl *ctrl = (void *)&ring[4];

	prm_set(wqe_ctrl, ctrl, opcode, PRM_OPCODE_RDMA_WRITE);
	prm_set(wqe_ctrl, ctrl, ds, 5);
	prm_set(wqe_raddr, (struct prm_wqe_raddr *)&ring[5], rkey, 0x1201);
	prm_set(wqe_inline, (struct prm_wqe_inline *)&ring[6], is_inline, 1);
	prm_set(wqe_inline, (struct prm_wqe_inline *)&ring[6], byte_count, 13);
	prm_set(wqe_data, &ring[0], lkey, 0x777);
	assert_string_equal(stderr_of(prm_trace_send("card", ring, 2, 0xffff, 0)),
			    "bareverbs: card: wqe RDMA_WRITE ds=5 | remote rkey=0x1201 | "
			    "inline byte_count=13 | data lkey=0x777\n");
}

static void assert_one_line(const char *text)
{
	assert_ptr_equal(strchr(text, '\n'), text + strlen(text) - 1);
}

/* Each input ends where its block does, so that a sanitizer sees any read beyond it. */
static void any_bytes_give_one_line(void **state)
{
	static const unsigned int opcodes[] = {
#define COMMAND(name, opcode, stem) opcode,
#include "prm/commands.def"
		0xfff,
	};
	struct rng rng = { 4 };

	for (size_t i = 0; i < 2000; i++) {
		size_t size = PRM_SEND_WQE_BB + rng_below(&rng, 300);
		unsigned int opcode = opcodes[i % ARRAY_SIZE(opcodes)];
		uint8_t *bytes = heap_alloc(size);

		for (size_t at = 0; at < size; at++)
			bytes[at] = rng_next(&rng);
		assert_one_line(stderr_of(prm_trace_event("card", (void *)bytes)));
		assert_one_line(stderr_of(prm_trace_cqe("card", (void *)bytes)));
		assert_one_line(stderr_of(prm_trace_send("card", bytes, size / PRM_SEND_WQE_BB, i,
							 i % 2 * sizeof(struct prm_av))));
		store_be32(bytes, opcode << 16);
		assert_one_line(stderr_of(prm_trace_command("card", bytes, size)));
		store_be32(bytes, 0);
		assert_one_line(stderr_of(prm_trace_reply("card", opcode, bytes, size)));
		heap_free(bytes);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_command_shows_its_fields_and_those_of_its_context),
		cmocka_unit_test(a_refusal_shows_status_and_syndrome_but_no_output),
		cmocka_unit_test(an_event_is_read_in_the_form_of_its_type),
		cmocka_unit_test(a_failed_completion_has_a_syndrome_and_no_timestamp),
		cmocka_unit_test(a_work_request_is_followed_round_the_end_of_its_ring),
		cmocka_unit_test(any_bytes_give_one_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
