/* SPDX-License-Identifier: MIT */
/*
 * Any frames, WQEs and steering commands, at a card with Ethernet queues. It must not crash, leak,
 * or write outside its receive buffers.
 */
#include "model/wire/frame.h"
#include "nic.h"
#include "tests/unit/transport/fuzz.h"
#include "util/heap.h"

#define MOST_STEPS 24

struct scene {
	struct nic_rq *rqs[2];
	struct nic_sq *sq;
	struct nic_table table;
	uint32_t group, tir;
};

/* A good frame with a few of its header's bytes changed, and perhaps cut short. */
static const struct sample *take_frame(struct input *input)
{
	uint8_t kind = take(input);
	struct sample *sample = (struct sample *)nic_sample(
		&(struct packet_options){ .ipv6 = kind & 1,
					  .tcp = kind & 2,
					  .tag = kind & 4,
					  .dport = kind & 8 ? ROCE_UDP_PORT : 0,
					  .length = take(input) * (kind & 16 ? 35 : 1) });

	for (unsigned int changes = kind >> 6; changes; changes--) {
		uint8_t at = take(input) % 96;

		sample->bytes[at] = take(input);
	}
	if (kind & 32)
		sample->length = min_u64(sample->length, take(input));
	return sample;
}

static void receive(const struct sample *sample)
{
	struct model_route route;
	size_t length;
	const uint8_t *packet = frame_unwrap(sample->bytes, sample->length, &route, &length);

	if (packet) {
		rig_must(packet + length + FRAME_ICRC_SIZE > sample->bytes + sample->length);
		frame_sealed(&route, packet, length);
	}
	nic_inject(rig.a, sample);
}

static void transmit(struct scene *scene, struct input *input)
{
	struct send send = { .sample = take_frame(input) };
	uint8_t choice = take(input);
	uint8_t *wqe =
		scene->sq->ring.sq + scene->sq->ring.sent % (1U << NIC_LOG_QUEUE) * PRM_SEND_WQE_BB;
	uint8_t at;

	send.inlined =
		min_u64(choice & 1 ? send.sample->headers : take(input), send.sample->length);
	send.opcode = choice & 2 ? PRM_OPCODE_LSO : 0;
	send.mss = take(input) * (choice & 4 ? 256 : 1);
	send.checksums = choice;
	send.tag = choice & 8;
	nic_send(scene->sq, &send);
	at = take(input) % PRM_SEND_WQE_BB;
	wqe[at] ^= choice & 16 ? take(input) : 0;
	rig_run(0);
}

/* Each takes a valid table's name, or some object's number, and a few bytes at random. */
static void command(struct scene *scene, struct input *input)
{
	static const uint16_t firsts[] = { PRM_CMD_OP_CREATE_TIR, PRM_CMD_OP_CREATE_TIS,
					   PRM_CMD_OP_SET_FLOW_TABLE_ROOT };
	uint8_t choice = take(input), in[0x440] = {}, out[0x200];
	uint16_t opcode = firsts[choice % 3] + (choice >> 4);
	struct prm_flow_context *context =
		prm_child(set_fte_in, (struct prm_set_fte_in *)in, flow_context);

	prm_set(delete_fte_in, (struct prm_delete_fte_in *)in, table_id, scene->table.number);
	if (opcode == PRM_CMD_OP_SET_FLOW_TABLE_ENTRY) {
		prm_set(flow_context, context, group_id, scene->group);
		prm_set(flow_context, context, action, PRM_FLOW_CONTEXT_ACTION_FWD_DEST);
		prm_set(flow_context, context, destination_list_size, 1);
		store_be32(prm_bytes(flow_context, context, destination),
			   PRM_IFC_FLOW_DESTINATION_TYPE_TIR << 24 | scene->tir);
	}
	in[11] = take(input);
	for (unsigned int changes = take(input) % 6; changes; changes--) {
		size_t at = take(input);

		at = 8 + (at + 0x100 * (take(input) % 4));
		in[at] = take(input);
	}
	board_exec(rig.a->board, opcode, choice >> 3 & 1, in, sizeof(in), out, sizeof(out));
}

static void set_scene(struct scene *scene)
{
	struct prm_tirc context = {};
	uint32_t rqt = 0;

	scene->rqs[0] = nic_rq(rig.a, &(struct rq_options){ .buffer_size = 600 });
	scene->rqs[1] = nic_rq(rig.a, &(struct rq_options){ PRM_WQ_TYPE_CYCLIC_STRIDING_RQ, 1024,
							    .log_strides = -5, .shift = true,
							    .shared = true });
	nic_post(scene->rqs[0], 16);
	nic_post(scene->rqs[1], 4);
	rig_must(nic_set_rqt(rig.a, &rqt, scene->rqs, 2));
	prm_set(tirc, &context, indirect_table, rqt);
	prm_set(tirc, &context, rx_hash_fn, PRM_RX_HASH_FN_TOEPLITZ);
	prm_set(rx_hash_field_select, prm_child(tirc, &context, rx_hash_field_selector_outer),
		selected_fields, UINT32_MAX);
	scene->tir = nic_tir(rig.a, 0, NULL, &context);
	scene->table = nic_table(rig.a, 0, NULL);
	scene->group = nic_group(&scene->table, 0, 255, NULL);
	rig_must(nic_entry(&scene->table,
			   &(struct entry){ scene->group, 9, .tirs = { scene->tir } }));
	scene->sq = nic_sq(rig.a, nic_domain(rig.a), NULL);
	rig_must(nic_set_mtu(rig.a, MODEL_FRAME_MAX, MODEL_FRAME_MAX));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	struct scene scene;

	rig_open(MODEL_LINK_ROCE, "");
	set_scene(&scene);
	for (int i = 0; i < MOST_STEPS && input.left; i++) {
		uint8_t choice = take(&input) % 3;

		if (choice == 0)
			receive(take_frame(&input));
		else if (choice == 1)
			transmit(&scene, &input);
		else
			command(&scene, &input);
	}
	check_margins(rig.a, scene.rqs[0]->buffers);
	check_margins(rig.a, scene.rqs[1]->buffers);
	rig_close();
	rig_must(heap_blocks() != 0);
	return 0;
}
