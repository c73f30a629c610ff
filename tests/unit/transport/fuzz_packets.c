/* SPDX-License-Identifier: MIT */
/*
 * Any packets, at a card with work under way. It must not crash, blame its driver, or write outside
 * the one region that allows it.
 */
#include "fuzz.h"

#define LENGTH 2000
#define MOST_STEPS 60

struct scene {
	struct rig_qp *qps[4];
	struct rig_srq *srq;
	struct region *regions[3];
};

static bool lose_all(const struct node *from, const struct packet *packet)
{
	return false;
}

/* Mostly valid fields, so that packets get past the first checks; then one byte at random. */
static void inject(struct scene *scene, struct input *input)
{
	static uint8_t payload[MMU_MAX_COPY];
	const struct region *region = scene->regions[take(input) % ARRAY_SIZE(scene->regions)];
	struct packet packet = { .pkey = UINT16_MAX, .qkey = RIG_QKEY, .rkey = region->key };
	uint8_t bytes[MODEL_PACKET_MAX];
	size_t size;

	memset(payload, 0xff, sizeof(payload));
	packet.payload = payload;
	packet.opcode = take(input);
	packet.qpn = scene->qps[take(input) % ARRAY_SIZE(scene->qps)]->number;
	packet.psn = (int8_t)take(input);
	packet.syndrome = take(input);
	packet.address = region->address + 16 * (int8_t)take(input);
	packet.dma_length = 16 * take(input);
	packet.length = packet_traits[packet.opcode] & HAS_PAYLOAD ? 8 * take(input) : 0;
	packet.immediate = region->key;
	packet.operand = 1;
	size = packet_size(&packet);
	packet_encode(&packet, bytes);
	bytes[take(input) % size] ^= packet.syndrome & 1 ? take(input) : 0;
	rig_inject_bytes(rig.a, bytes, size);
}

static void post(struct scene *scene, struct input *input)
{
	static const uint8_t opcodes[] = { PRM_OPCODE_RDMA_WRITE, PRM_OPCODE_RDMA_READ,
					   PRM_OPCODE_ATOMIC_FA, PRM_OPCODE_NOP };
	struct rig_qp *qp = scene->qps[take(input) % 2];
	const struct region *region = scene->regions[take(input) % ARRAY_SIZE(scene->regions)];
	struct work work = { opcodes[take(input) % ARRAY_SIZE(opcodes)], .remote.key = 1 };

	work.local[0] = part(region, 0, 8 * take(input));
	work.flags = take(input) & PRM_FENCE_MODE_FENCE;
	rig_post(qp, &work);
	rig_post_shared(scene->srq, whole(region));
	for (size_t i = 1; i < ARRAY_SIZE(scene->qps); i++)
		rig_receive(scene->qps[i], whole(region));
}

static void step(struct scene *scene, struct input *input)
{
	uint8_t choice = take(input), bytes[UINT8_MAX];

	if (choice < 0x80) {
		inject(scene, input);
	} else if (choice < 0xb0) {
		post(scene, input);
	} else if (choice < 0xe0) {
		rig.a->capacity = choice & 0x10 ? choice & 3 : ARRAY_SIZE(rig.a->cable);
		rig_run(choice & 8 ? 300 * NS_PER_MS : choice & 4 ? NS_PER_MS : 0);
	} else if (choice < 0xf0) {
		resume_faults(rig.a, choice & 1);
	} else {
		choice = take(input);
		take_bytes(input, bytes, choice);
		rig_inject_bytes(rig.a, bytes, choice);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const enum prm_qp_service services[] = { PRM_QP_ST_RC, PRM_QP_ST_RC, PRM_QP_ST_UC,
							PRM_QP_ST_UD };
	struct input input = { data, size };
	uint8_t mode = take(&input), before[LENGTH];
	struct scene scene;

	rig_open(mode & 1 ? MODEL_LINK_ROCE : MODEL_LINK_IB, "");
	rig.filter = lose_all;
	rig.a->model->config.window = mode >> 5;
	scene.srq = rig_srq(rig.a);
	scene.regions[0] = rig_region(rig.a, LENGTH, ALL_RIGHTS);
	scene.regions[1] = rig_region(rig.a, LENGTH, MMU_REMOTE_READ);
	scene.regions[2] = rig_absent_region(rig.a, LENGTH);
	memcpy(before, scene.regions[1]->bytes, LENGTH);
	for (size_t i = 0; i < ARRAY_SIZE(scene.qps); i++) {
		scene.qps[i] = rig_qp(
			rig.a, &(struct qp_options){ services[i], .srq = i ? NULL : scene.srq,
						     .mtu = 1, .scatter = mode & 2,
						     .log_reads = mode & 4 ? NONE : 0 });
		rig_connect(scene.qps[i], &(struct rig_qp){ rig.b, .number = 0x99 });
	}

	for (int i = 0; input.left && i < MOST_STEPS; i++)
		step(&scene, &input);
	rig_run(0);
	for (size_t i = 0; i < ARRAY_SIZE(scene.regions); i++)
		check_margins(rig.a, scene.regions[i]);
	rig_must(memcmp(before, scene.regions[1]->bytes, LENGTH) != 0 || rig.a->board->violations);
	rig_close();
	return 0;
}
