/* SPDX-License-Identifier: MIT */
/* The helpers of port.h. */
#include "port.h"

#include <endian.h>
#include <string.h>

static uint8_t *put16(uint8_t *at, uint32_t value)
{
	at[0] = value >> 8;
	at[1] = value;
	return at + 2;
}

static uint8_t *put32(uint8_t *at, uint32_t value)
{
	return put16(put16(at, value >> 16), value);
}

static uint16_t checksum(uint32_t sum, const uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		sum += i % 2 ? bytes[i] : bytes[i] << 8;
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return ~sum;
}

const struct frame *frame_make(struct frame_options options)
{
	static struct frame frame;
	const uint32_t protocol = options.tcp ? 6 : 17, header = options.tcp ? 20 : 8;
	const uint32_t length = header + (options.payload ?: 100);
	uint8_t *ip, *l4;

	memset(&frame, 0, sizeof(frame));
	ip = mempcpy(frame.bytes, "\2\0\0\0\0\2\2\0\0\0\0\1", 12);
	ip = put16(options.vlan ? put16(put16(ip, 0x8100), options.vlan) : ip, 0x0800);
	put16(put16(ip, 0x4500), 20 + length);
	put16(ip + 8, 64 << 8 | protocol);
	l4 = put32(put32(ip + 12, options.source), options.destination);
	put16(put16(put16(l4, options.source_port), options.port), options.tcp ? 0 : length);
	if (options.tcp)
		put16(l4 + 12, 0x5010);
	pattern_fill(l4 + header, length - header, options.port);
	if (!options.no_checksums) {
		put16(ip + 10, checksum(0, ip, 20));
		put16(l4 + (options.tcp ? 16 : 6), checksum(protocol + length, l4 - 8, 8 + length));
	}
	frame.length = l4 + length - frame.bytes;
	return &frame;
}

void port_post(struct port *port, uint64_t slot)
{
	struct ibv_sge sge = buffer_sge(&port->slots, slot * SLOT_SIZE, SLOT_SIZE);
	struct ibv_recv_wr *bad, wr = { .wr_id = slot, .sg_list = &sge, .num_sge = 1 };

	must(ibv_post_recv(port->qp, &wr, &bad));
}

void port_start(struct port *port)
{
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		must(ibv_modify_qp(port->qp,
				   &(struct ibv_qp_attr){ .qp_state = state, .port_num = PORT },
				   IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0)));
	for (int slot = 0; slot < PORT_DEPTH; slot++)
		port_post(port, slot);
}

struct port port_make(struct rig *rig, struct ibv_qp_init_attr_ex *attr,
		      struct mlx5dv_qp_init_attr *dv)
{
	struct ibv_qp_init_attr_ex init = attr ? *attr : (struct ibv_qp_init_attr_ex){ 0 };
	struct ibv_cq_init_attr_ex cq = { .cqe = 4 * PORT_DEPTH,
					  .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_CVLAN |
						      IBV_WC_EX_WITH_FLOW_TAG |
						      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP };
	struct port port = {
		.cq = must_make(ibv_create_cq_ex(rig->context, &cq)),
		.send_cq = must_make(ibv_create_cq(rig->context, PORT_DEPTH, NULL, NULL, 0)),
		.slots = buffer_make(rig->pd, (size_t)PORT_DEPTH * SLOT_SIZE,
				     IBV_ACCESS_LOCAL_WRITE),
		.out = buffer_make(rig->pd, sizeof(struct frame), IBV_ACCESS_LOCAL_WRITE),
	};

	init.qp_type = IBV_QPT_RAW_PACKET;
	init.comp_mask |= IBV_QP_INIT_ATTR_PD;
	init.pd = rig->pd;
	init.send_cq = port.send_cq;
	init.recv_cq = ibv_cq_ex_to_cq(port.cq);
	init.cap.max_send_wr = init.cap.max_recv_wr = PORT_DEPTH;
	init.cap.max_send_sge = init.cap.max_send_sge ?: 1;
	init.cap.max_recv_sge = 1;
	port.qp = must_make(mlx5dv_create_qp(rig->context, &init, dv));
	port_start(&port);
	return port;
}

void port_free(struct port *port)
{
	must(ibv_destroy_qp(port->qp));
	must(ibv_destroy_cq(port->send_cq));
	must(ibv_destroy_cq(ibv_cq_ex_to_cq(port->cq)));
	buffer_free(&port->slots);
	buffer_free(&port->out);
}

void port_send(struct port *port, const struct frame *frame, unsigned int flags)
{
	struct ibv_sge sge = buffer_sge(&port->out, 0, frame->length);
	struct ibv_send_wr *bad, wr = { .wr_id = frame->length,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = flags | IBV_SEND_SIGNALED };

	memcpy(port->out.data, frame->bytes, frame->length);
	must(ibv_post_send(port->qp, &wr, &bad));
	expect_completion(port->send_cq, frame->length, IBV_WC_SUCCESS);
}

struct ibv_wc port_expect(struct port *port, const struct frame *frame)
{
	const struct ibv_wc wc = wait_completion(ibv_cq_ex_to_cq(port->cq));

	if (wc.status || wc.opcode != IBV_WC_RECV || wc.byte_len != frame->length ||
	    memcmp(port->slots.data + wc.wr_id * SLOT_SIZE, frame->bytes, frame->length) != 0)
		support_fail("expected a frame of %zu bytes, and got another of %u: %s",
			     frame->length, wc.byte_len, ibv_wc_status_str(wc.status));
	port_post(port, wc.wr_id);
	return wc;
}

struct ibv_flow *flow_make(struct ibv_qp *qp, struct ibv_flow_attr attr, uint16_t udp_port,
			   const void *action)
{
	const struct ibv_flow_spec_ipv4 ip = { .type = IBV_FLOW_SPEC_IPV4, .size = sizeof(ip) };
	const struct ibv_flow_spec_tcp_udp udp = { IBV_FLOW_SPEC_UDP, sizeof(udp),
						   .val.dst_port = htobe16(udp_port),
						   .mask.dst_port = UINT16_MAX };
	struct ibv_flow_attr whole[16];
	uint8_t *end = mempcpy(whole + 1, &ip, sizeof(ip));
	uint16_t size = 0;

	if (udp_port)
		end = mempcpy(end, &udp, sizeof(udp));
	if (action) {
		memcpy(&size, (const char *)action + offsetof(struct ibv_flow_spec, hdr.size),
		       sizeof(size));
		end = mempcpy(end, action, size);
	}
	attr.num_of_specs = 1 + !!udp_port + !!action;
	attr.size = end - (uint8_t *)whole;
	attr.port = PORT;
	whole[0] = attr;
	return ibv_create_flow(qp, whole);
}
