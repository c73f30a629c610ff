/* SPDX-License-Identifier: MIT */
/* Unreliable datagrams: their addresses and Q_Keys, and the route header that leads each buffer. */
#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <string.h>

#include "model/transport/qp.h"

#define CONTROLLED_QKEY (1U << 31)
#define ICRC_SIZE 4
#define NEXT_HEADER_IB 0x1b

/* The first word of a GRH or an IPv6 header. */
#define GRH_VERSION (6U << 28)
#define GRH_CLASS_SHIFT 20
#define GRH_FLOW_MASK ((1U << GRH_CLASS_SHIFT) - 1)

/* On RoCE, a CQE's service level says which of these the buffer starts with. */
enum header_form { FORM_GRH, FORM_IPV6, FORM_IPV4 };

union route_header {
	struct ip6_hdr grh;
	struct {
		uint8_t unused[sizeof(struct ip6_hdr) - sizeof(struct iphdr)];
		struct iphdr ipv4;
	};
};

bool datagram_address(struct model_qp *qp, const struct prm_av *av, struct path *path,
		      struct packet *packet)
{
	unsigned int type = qp->transport->type;
	uint32_t qkey = prm_get(av, av, qkey);

	packet->qpn = prm_get(av, av, dqp);
	packet->qkey = qkey & CONTROLLED_QKEY ? prm_get(qpc, &qp->context, q_key) : qkey;
	packet->source_qpn = type == PRM_QP_ST_UD ? qp->owner.number : type == PRM_QP_ST_QP1;
	return link_path_from_vector(qp->engine, path, av);
}

static enum header_form form_of(const struct model_route *route)
{
	struct in6_addr address;

	if (!route->udp_sport)
		return FORM_GRH;
	memcpy(&address, route->dgid, sizeof(address));
	return IN6_IS_ADDR_V4MAPPED(&address) ? FORM_IPV4 : FORM_IPV6;
}

static void write_ipv4(struct iphdr *header, const struct model_route *route, size_t length)
{
	const size_t mapped = sizeof(route->sgid) - sizeof(header->saddr);
	uint16_t words[sizeof(*header) / sizeof(uint16_t)];
	uint32_t sum = 0;

	*header = (struct iphdr){ .version = IPVERSION,
				  .ihl = sizeof(*header) / sizeof(be32),
				  .tos = route->traffic_class,
				  .tot_len = htons(sizeof(*header) + length),
				  .frag_off = htons(IP_DF),
				  .ttl = route->hop_limit,
				  .protocol = IPPROTO_UDP };
	memcpy(&header->saddr, route->sgid + mapped, sizeof(header->saddr));
	memcpy(&header->daddr, route->dgid + mapped, sizeof(header->daddr));

	memcpy(words, header, sizeof(words));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		sum += words[i];
	while (sum > UINT16_MAX)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	header->check = ~sum;
}

static void write_header(union route_header *header, const struct model_route *route,
			 const struct packet *packet)
{
	enum header_form form = form_of(route);
	size_t length =
		packet_size(packet) + ICRC_SIZE + (form == FORM_GRH ? 0 : sizeof(struct udphdr));

	memset(header, 0, sizeof(*header));
	if (form == FORM_IPV4) {
		write_ipv4(&header->ipv4, route, length);
		return;
	}
	header->grh.ip6_flow = htonl(GRH_VERSION | route->traffic_class << GRH_CLASS_SHIFT |
				     (route->flow_label & GRH_FLOW_MASK));
	header->grh.ip6_plen = htons(length);
	header->grh.ip6_nxt = form == FORM_GRH ? NEXT_HEADER_IB : IPPROTO_UDP;
	header->grh.ip6_hlim = route->hop_limit;
	memcpy(&header->grh.ip6_src, route->sgid, sizeof(route->sgid));
	memcpy(&header->grh.ip6_dst, route->dgid, sizeof(route->dgid));
}

/* The room for the header is always there, and is written only if the packet had one. */
static bool place(struct model_qp *qp, const struct receive *receive,
		  const struct model_route *route, const struct packet *packet)
{
	struct mmu *mmu = &qp->engine->mmu;
	union route_header header;
	struct mmu_access access = { &receive->client, MMU_LOCAL_WRITE, receive->segments, 0,
				     sizeof(header) + packet->length };
	enum mmu_status status = MMU_OK;

	if (route->global) {
		if (!mmu_allows(mmu, &access))
			return false;
		write_header(&header, route, packet);
		access.length = sizeof(header);
		status = mmu_scatter(mmu, &access, &header);
	}
	access.offset = sizeof(header);
	access.length = packet->length;
	if (status == MMU_OK)
		status = mmu_scatter(mmu, &access, packet->payload);
	if (status == MMU_ABSENT)
		return explain(qp->engine, "a page is absent, and a datagram cannot wait for it");
	return status == MMU_OK;
}

void datagram_receive(struct model_qp *qp, const struct model_route *route,
		      const struct packet *packet)
{
	struct model *model = qp->engine->model;
	uint32_t length = sizeof(union route_header) + packet->length;
	struct prm_cqe cqe = { 0 };
	struct receive receive;

	if (unlikely(packet->qkey != prm_get(qpc, &qp->context, q_key))) {
		model->port.qkey_violations++;
		model->counters.rx_misaddressed++;
		return;
	}
	if (!receive_claim(qp, &receive))
		return;
	if (unlikely(length > receive.capacity)) {
		mmu_explain(&qp->engine->mmu,
			    "%u bytes and the 40 of a route header arrive for a buffer of %" PRIu64,
			    packet->length, receive.capacity);
		receive_fail(qp, PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR);
		return;
	}
	if (unlikely(!place(qp, &receive, route, packet))) {
		receive_fail(qp, PRM_CQE_SYNDROME_LOCAL_PROT_ERR);
		return;
	}

	prm_set(cqe, &cqe, slid, route->slid);
	prm_set(cqe, &cqe, sl, model->config.link == MODEL_LINK_ROCE ? form_of(route) : route->sl);
	prm_set(cqe, &cqe, grh, route->global);
	prm_set(cqe, &cqe, rqpn, packet->source_qpn);

	/* Linux's handle_responder() needs the tag to find the GID that it must answer from. */
	if (route->vlan_id) {
		prm_set(eth_cqe, (struct prm_eth_cqe *)&cqe, vlan_stripped, 1);
		prm_set(eth_cqe, (struct prm_eth_cqe *)&cqe, vlan_info, route->vlan_id);
	}
	receive_complete(qp, &cqe, packet, length, false);
}
