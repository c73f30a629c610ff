/* SPDX-License-Identifier: MIT */
/* The rig's cards, cable, clock and memory. */
#include "rig.h"

#include <stdlib.h>
#include <string.h>

#include "util/rng.h"

#define EVENT(name) (UINT64_C(1) << PRM_EVENT_TYPE_##name)
#define QUEUE_EVENTS                                                                             \
	(EVENT(COMM_EST) | EVENT(CQ_ERROR) | EVENT(WQ_CATAS_ERROR) | EVENT(WQ_INVAL_REQ_ERROR) | \
	 EVENT(WQ_ACCESS_ERROR) | EVENT(SRQ_LAST_WQE) | EVENT(SRQ_RQ_LIMIT))

#define DMA_RUN (16 * PAGE)
#define REGION_BASE UINT64_C(0x7f0000000000)
#define REGION_SKEW 0x7c8

struct rig rig;

void rig_must(int status)
{
	if (status) {
		fprintf(stderr, "a step of the set-up failed with %#x\n", status);
		abort();
	}
}

void *rig_alloc(size_t size)
{
	void *block = calloc(1, size);

	rig_must(!block || rig.block_count == ARRAY_SIZE(rig.blocks));
	rig.blocks[rig.block_count++] = block;
	return block;
}

static struct node *node_of(const void *board)
{
	return rig.a->board == board ? rig.a : rig.b;
}

static struct node *peer_of(const struct node *node)
{
	return node == rig.a ? rig.b : rig.a;
}

/* The board's IOMMU answers page by page. Here runs of pages are contiguous, as in most hosts. */
static void *dma(void *opaque, uint64_t iova, size_t *length, bool write)
{
	const struct board *board = opaque;
	uint64_t end = min_u64(align_down(iova, DMA_RUN) + DMA_RUN, BOARD_IOVA + board->used);

	if (board->unmapped_page + PAGE > iova)
		end = min_u64(end, board->unmapped_page);
	if (iova < BOARD_IOVA || iova >= end)
		return NULL;
	*length = min_u64(*length, end - iova);
	return board_at(board, iova);
}

static void *reserve(void *opaque, const struct model_route *route, size_t length)
{
	struct node *node = node_of(opaque);

	rig_must(length > (route->ethernet ? MODEL_FRAME_MAX : MODEL_PACKET_MAX));
	if (node->waiting >= node->capacity)
		return NULL;
	node->cable[node->waiting].route = *route;
	return node->cable[node->waiting].bytes;
}

static void transmit(void *opaque, size_t length)
{
	struct node *node = node_of(opaque);

	node->cable[node->waiting++].length = length;
}

/* Firmware's own tests cover the commands that would set these. */
static void set_addresses(struct node *node, uint8_t host)
{
	struct card_port *port = &node->model->port;

	if (node->model->config.link == MODEL_LINK_ROCE) {
		port->roce_enabled = true;
		port->gids[0] = (struct card_gid){ .valid = true,
						   .roce_version = PRM_ROCE_VERSION_2,
						   .gid = { [10] = 0xff, 0xff, 10, 0, 0, host } };
	} else {
		port->lid = host;
		port->gids[0].gid[15] = host;
	}
	memcpy(node->gid, port->gids[0].gid, sizeof(node->gid));
	prm_set(odp_per_transport_service_cap,
		prm_child(odp_cap, &node->model->odp_caps, rc_odp_caps), srq_receive, 1);
	prm_set(atomic_caps, &node->model->atomic_caps, atomic_req_8B_endianness_mode, 1);
}

static void start_node(struct node *node, enum model_link link, const char *faults, uint8_t host)
{
	*node = (struct node){ .board = board_new(link, faults),
			       .capacity = ARRAY_SIZE(node->cable) };
	node->model = node->board->model;
	node->ops = *node->model->ops;
	node->ops.dma = dma;
	node->ops.reserve = reserve;
	node->ops.transmit = transmit;
	node->model->ops = &node->ops;

	rig_must(board_start(node->board));
	rig_must(board_make(node->board, ALLOC_PD, &node->pd));
	rig_must(board_make(node->board, ALLOC_UAR, &node->uar));
	rig_must(board_create_eq(node->board, &node->events, QUEUE_EVENTS));
	rig_must(board_create_eq(node->board, &node->faults, EVENT(PAGE_FAULT)));
	set_addresses(node, host);
}

void rig_open(enum model_link link, const char *faults)
{
	static struct node nodes[2];

	rig.a = &nodes[0];
	rig.b = &nodes[1];
	rig.filter = NULL;
	start_node(rig.a, link, faults, 1);
	start_node(rig.b, link, faults, 2);
}

void rig_close(void)
{
	board_free(rig.a->board);
	board_free(rig.b->board);
	while (rig.block_count)
		free(rig.blocks[--rig.block_count]);
}

uint64_t rig_now(void)
{
	return rig.a->board->now;
}

/* True if it carried anything. */
static bool carry(struct node *from)
{
	unsigned int count = from->waiting;

	for (unsigned int i = 0; i < count; i++) {
		const struct frame *frame = &from->cable[i];
		struct packet packet;

		rig_must(!frame->route.ethernet &&
			 !packet_decode(&packet, frame->bytes, frame->length));
		if (frame->route.ethernet || !rig.filter || rig.filter(from, &packet))
			model_receive(peer_of(from)->model, rig_now(), &frame->route, frame->bytes,
				      frame->length);
	}
	from->waiting = 0;
	return count;
}

void rig_run(uint64_t nanoseconds)
{
	uint64_t end = rig_now() + nanoseconds;

	for (;;) {
		uint64_t due = model_progress(rig.a->model, rig_now());
		bool carried = carry(rig.a);

		due = min_u64(due, model_progress(rig.b->model, rig_now()));
		if (carry(rig.b) || carried || due <= rig_now())
			continue;
		rig.a->board->now = min_u64(due, end);
		rig.b->board->now = rig_now();
		if (due > end)
			return;
	}
}

void rig_inject_bytes(struct node *to, const void *bytes, size_t length)
{
	struct model_route route = { .slid = peer_of(to)->model->port.lid,
				     .dlid = to->model->port.lid };

	if (to->model->config.link == MODEL_LINK_ROCE) {
		route = (struct model_route){ .global = true, .udp_sport = UINT16_MAX };
		memcpy(route.sgid, peer_of(to)->gid, sizeof(route.sgid));
		memcpy(route.dgid, to->gid, sizeof(route.dgid));
	}
	model_receive(to->model, rig_now(), &route, bytes, length);
}

void rig_inject(struct node *to, const struct packet *packet)
{
	uint8_t bytes[MODEL_PACKET_MAX];

	packet_encode(packet, bytes);
	rig_inject_bytes(to, bytes, packet_size(packet));
}

const struct prm_eqe *rig_next_event(struct node *node, struct board_eq *eq)
{
	const struct prm_eqe *eqe = board_next_event(node->board, eq);

	board_ring_eq(node->board, eq, false);
	return eqe;
}

int rig_try_key(struct node *node, const struct key_options *options, uint32_t *key)
{
	size_t list_size = options->listed * sizeof(struct prm_wqe_data);
	struct prm_create_mkey_in *in = rig_alloc(sizeof(*in) + list_size);
	struct prm_mkc *context = prm_child(create_mkey_in, in, memory_key_mkey_entry);
	struct prm_create_mkey_out out = {};
	const uint8_t tag = 0x5a;
	int status;

	prm_set(mkc, context, access_mode_1_0, options->mode);
	prm_set(mkc, context, free, options->free);
	prm_set(mkc, context, umr_en, 1);
	prm_set(mkc, context, en_rinval, options->remote_invalidate);
	prm_set(mkc, context, lr, 1);
	prm_set(mkc, context, lw, !!(options->rights & MMU_LOCAL_WRITE));
	prm_set(mkc, context, rr, !!(options->rights & MMU_REMOTE_READ));
	prm_set(mkc, context, rw, !!(options->rights & MMU_REMOTE_WRITE));
	prm_set(mkc, context, a, !!(options->rights & MMU_ATOMIC));
	prm_set(mkc, context, qpn, prm_max(mkc, qpn));
	prm_set(mkc, context, mkey_7_0, tag);
	prm_set(mkc, context, pd, options->pd ? options->pd : node->pd);
	prm_set(mkc, context, length64, options->endless);
	prm_set64(mkc, context, start_addr, options->start);
	prm_set64(mkc, context, len, options->length);
	prm_set(mkc, context, log_page_size, options->log_page_size);
	prm_set(mkc, context, translations_octword_size,
		max_u64(options->octwords, options->listed));
	prm_set(create_mkey_in, in, translations_octword_actual_size, options->listed);
	if (list_size)
		memcpy(prm_bytes(create_mkey_in, in, klm_pas_mtt), options->list, list_size);

	status = board_exec(node->board, PRM_CMD_OP_CREATE_MKEY, 0, in, sizeof(*in) + list_size,
			    &out, sizeof(out));
	*key = prm_get(create_mkey_out, &out, mkey_index) << 8 | tag;
	return status;
}

uint32_t rig_key(struct node *node, const struct key_options *options)
{
	uint32_t key;

	rig_must(rig_try_key(node, options, &key));
	return key;
}

static struct region *make_region(struct node *node, uint32_t length, unsigned int rights,
				  bool present)
{
	uint32_t skew = present ? REGION_SKEW : 0;
	uint32_t octwords = div_round_up(skew + length, 2 * PAGE);
	struct region *region = rig_alloc(sizeof(*region));
	be64 *list = rig_alloc(2 * sizeof(*list) * octwords);
	struct rng rng;

	region->iova = board_alloc(node->board, skew + length);
	region->bytes = board_at(node->board, region->iova + skew);
	region->address = REGION_BASE + region->iova + skew;
	region->length = length;
	for (uint64_t i = 0; i < 2 * octwords; i++)
		store_be64(&list[i], region->iova + i * PAGE);
	region->key = rig_key(node, &(struct key_options){ .mode = PRM_MKC_ACCESS_MODE_MTT,
							   .rights = rights,
							   .log_page_size = PRM_ADAPTER_PAGE_SHIFT,
							   .start = region->address,
							   .length = length,
							   .list = list,
							   .octwords = octwords,
							   .listed = present ? octwords : 0 });
	rng.state = (uint64_t)region->key << 1 | (node == rig.b);
	for (uint32_t i = 0; i < length; i++)
		region->bytes[i] = rng_next(&rng);
	return region;
}

struct region *rig_region(struct node *node, uint32_t length, unsigned int rights)
{
	return make_region(node, length, rights, true);
}

struct region *rig_absent_region(struct node *node, uint32_t length)
{
	return make_region(node, length, ALL_RIGHTS, false);
}
