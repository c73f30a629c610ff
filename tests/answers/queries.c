/* SPDX-License-Identifier: MIT */
/* Questions about the device, its port, its tables, events and addresses. */
#include <fcntl.h>

#include "tests/answers/answers.h"

#define ask_limit(name) (note("%d", (int)rig->device.name), answer("query_device " #name))

static void ask_device(void)
{
	struct ibv_device_attr_ex attr;

	ask_limit(max_qp_wr);
	ask_limit(max_sge);
	ask_limit(max_sge_rd);
	ask_limit(max_cqe);
	ask_limit(max_srq_wr);
	ask_limit(max_srq_sge);
	ask_limit(max_qp_rd_atom);
	ask_limit(max_qp_init_rd_atom);
	ask_limit(atomic_cap);
	ask_limit(max_pkeys);
	ask_limit(local_ca_ack_delay);
	ask_limit(phys_port_cnt);
	ask_limit(vendor_id);
	ask_limit(vendor_part_id);
	for_each(uint32_t, mask, 0, 1) {
		struct ibv_query_device_ex_input input = { mask };

		ask(ibv_query_device_ex(rig->context, &input, &attr),
		    "query_device_ex comp_mask=%u", mask);
	}
	for_each(uint32_t, mask, 0, 1, 2, 3) {
		struct ibv_values_ex values = { .comp_mask = mask };

		ask(ibv_query_rt_values_ex(rig->context, &values), "query_rt_values comp_mask=%u",
		    mask);
	}
	for_each(uint64_t, mask, 0, UINT64_C(1) << 62) {
		struct mlx5dv_context dv = { .comp_mask = mask };

		if (returned(mlx5dv_query_device(rig->context, &dv)))
			note("comp_mask=%#lx", dv.comp_mask);
		answer("mlx5dv_query_device comp_mask=%#lx", mask);
	}
}

static void ask_tables(const char *place, uint8_t port, int gid_index, int pkey_index)
{
	struct ibv_gid_entry entry;
	union ibv_gid gid;
	__be16 pkey;

	ask(ibv_query_gid(rig->context, port, gid_index, &gid), "query_gid %s", place);
	ask(ibv_query_gid_ex(rig->context, port, gid_index, &entry, 0), "query_gid_ex %s", place);
	ask(ibv_query_pkey(rig->context, port, pkey_index, &pkey), "query_pkey %s", place);
}

static void ask_port(void)
{
	int gids = rig->port.gid_tbl_len, pkeys = rig->port.pkey_tbl_len;
	struct ibv_gid_entry entries[64];
	struct ibv_port_attr attr;

	for_each(uint8_t, port, 0, 1, 2, 255)
		ask(ibv_query_port(rig->context, port, &attr), "query_port port=%u", port);
	ask_tables("first", PORT, 0, 0);
	ask_tables("last", PORT, gids - 1, pkeys - 1);
	ask_tables("past the table", PORT, gids, pkeys);
	ask_tables("index=-1", PORT, -1, -1);
	ask_tables("port=0", 0, 0, 0);
	ask_tables("port=2", 2, 0, 0);
	ask(ibv_query_gid_ex(rig->context, PORT, 0, entries, 1), "query_gid_ex flags=1");
	ask(ibv_query_gid_table(rig->context, entries, 0, 0), "query_gid_table max_entries=0");
	ask(ibv_query_gid_table(rig->context, entries, ARRAY_SIZE(entries), 1),
	    "query_gid_table flags=1");
	ask(ibv_get_pkey_index(rig->context, PORT, 0xffff), "get_pkey_index default");
	ask(ibv_get_pkey_index(rig->context, PORT, 0x1234), "get_pkey_index absent");
	ask(ibv_get_pkey_index(rig->context, 2, 0xffff), "get_pkey_index port=2");
}

static void ask_events(void)
{
	struct ibv_comp_channel *channel = must_make(ibv_create_comp_channel(rig->context));
	struct ibv_cq *cq = must_make(ibv_create_cq(rig->context, 1, NULL, channel, 0)), *fired;
	struct ibv_cq *silent = must_make(ibv_create_cq(rig->context, 1, NULL, NULL, 0));
	struct ibv_async_event event;
	void *context;

	must(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	must(fcntl(rig->context->async_fd, F_SETFL, O_NONBLOCK));
	ask(ibv_get_async_event(rig->context, &event), "get_async_event with none waiting");
	ask(ibv_get_cq_event(channel, &fired, &context), "get_cq_event with none waiting");
	for_each(int, solicited, 0, 1, 7, -1)
		ask(ibv_req_notify_cq(cq, solicited), "req_notify_cq solicited_only=%d", solicited);
	ask(ibv_req_notify_cq(silent, 0), "req_notify_cq with no channel");
	ask(ibv_destroy_comp_channel(channel), "destroy_comp_channel in use");
	must(ibv_destroy_cq(silent));
	must(ibv_destroy_cq(cq));
	must(ibv_destroy_comp_channel(channel));
}

static struct ibv_ah_attr own_path(void)
{
	struct end end = { .rig = rig,
			   .options.global = true,
			   .peer = { .gid = rig->gid, .lid = rig->port.lid } };

	return end_path(&end);
}

#define ask_address(field, ...)                                                                   \
	for_each(uint32_t, value, __VA_ARGS__) {                                                  \
		struct ibv_ah_attr attr = own_path();                                             \
                                                                                                  \
		attr.field = value;                                                               \
		ask_new(ibv_create_ah(rig->pd, &attr), ibv_destroy_ah, "create_ah " #field "=%u", \
			value);                                                                   \
	}

static void ask_addresses(void)
{
	ask_address(port_num, 0, 1, 2);
	ask_address(is_global, 0, 2);
	ask_address(dlid, 0, 0xc000, 0xffff);
	ask_address(sl, 15, 16, 255);
	ask_address(src_path_bits, 127, 255);
	ask_address(static_rate, 1, 2, 22, 23, 24, 25, 255);
	ask_address(grh.sgid_index, 7, 255);
	ask_address(grh.flow_label, 0xfffff, 0xffffffff);
	ask_address(grh.hop_limit, 0, 255);
	ask_address(grh.traffic_class, 255);
}

static void ask_replies(void)
{
	struct ibv_grh stranger = { .version_tclass_flow = htobe32(6U << 28),
				    .next_hdr = 0x1b,
				    .dgid.raw = { 0xfe, 0x80, [15] = 0x77 } };
	struct ibv_ah_attr attr;

	for_each(uint8_t, port, 0, 1, 2)
		for_each(unsigned int, flags, 0, IBV_WC_GRH) {
			struct ibv_wc wc = { .slid = rig->port.lid, .wc_flags = flags };
			const char *header = flags ? "another's GRH" : "no GRH";

			ask(ibv_init_ah_from_wc(rig->context, port, &wc, &stranger, &attr),
			    "init_ah_from_wc port=%u with %s", port, header);
			ask_new(ibv_create_ah_from_wc(rig->pd, &wc, &stranger, port),
				ibv_destroy_ah, "create_ah_from_wc port=%u with %s", port, header);
		}
}

void ask_queries(void)
{
	ask_device();
	ask_port();
	ask_events();
	ask_addresses();
	ask_replies();
}
