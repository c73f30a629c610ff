/* SPDX-License-Identifier: MIT */
/* The thread that speaks for the port's addresses, and the questions that other threads ask. */
#include <net/ethernet.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "net/frames.h"
#include "net/internal.h"
#include "net/neighbors.h"
#include "util/heap.h"
#include "util/list.h"
#include "util/log.h"
#include "util/thread.h"

/* Linux asks three times, a second apart. More often covers a peer that is just starting. */
#define RESOLVE_PATIENCE (3 * NS_PER_S)
#define ASK_INTERVAL (250 * NS_PER_MS)

/* RFC 5227, section 2.3. */
#define ANNOUNCEMENTS 2
#define ANNOUNCE_INTERVAL (2 * NS_PER_S)

/* The thread looks this often, for a link that came up or an interrupt that was lost. */
#define LOOK_PERIOD_MS 500

/* What the last flow table sends here. Those with a protocol have a group apart from the first. */
static const struct {
	uint16_t type;
	uint8_t protocol;
} rules[] = {
	{ ETHERTYPE_ARP, 0 },
	{ ETHERTYPE_IP, IPPROTO_ICMP },
	{ ETHERTYPE_IPV6, IPPROTO_ICMPV6 },
};

enum { BY_TYPE, BY_PROTOCOL, GROUPS };

struct question {
	struct list link;
	struct inet_neighbor neighbor;
	bool answered;
};

struct responder {
	struct net_state *port;
	uint32_t groups[GROUPS];
	unsigned int group_count, rule_count;
	pthread_t thread;
	atomic_bool stopping;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t polled;
	struct frames *frames;
	struct list questions;
	unsigned int announced; /* frames, each round having one for each address */
	uint64_t next_round;
	struct neighbors neighbors;
	uint8_t reply[];
};

static void learn(struct responder *responder, const struct packet_news *news)
{
	bool wanted = false;

	list_for_each(question, &responder->questions, struct question, link) {
		if (memcmp(question->neighbor.gid, news->neighbor.gid,
			   sizeof(news->neighbor.gid)) != 0)
			continue;
		question->neighbor = news->neighbor;
		question->answered = wanted = true;
	}
	neighbors_learn(&responder->neighbors, &news->neighbor, clock_now(),
			wanted || news->kind == NEWS_ASKED);
}

static void receive(void *argument, const uint8_t *frame, size_t length)
{
	struct responder *responder = argument;
	struct packet_news news = { 0 };

	length = packet_answer(&responder->port->host, frame, length, responder->reply, &news);
	if (news.kind != NEWS_NONE)
		learn(responder, &news);
	if (length)
		frames_send(responder->frames, responder->reply, length);
}

/* If the queue fills, its completions bring the thread back for the rest. */
static void announce(struct responder *responder)
{
	const struct net_host *host = &responder->port->host;
	const uint64_t now = clock_now();
	uint8_t frame[PACKET_ROOM];

	if (atomic_exchange(&responder->port->link_came_up, false)) {
		responder->announced = 0;
		responder->next_round = now;
	}
	while (responder->announced < ANNOUNCEMENTS * host->address_count &&
	       now >= responder->next_round) {
		const uint8_t *ip = host->addresses[responder->announced % host->address_count].gid;

		if (!frames_send(responder->frames, frame, packet_announce(host, ip, frame)))
			return;
		if (++responder->announced % host->address_count == 0)
			responder->next_round = now + ANNOUNCE_INTERVAL;
	}
}

static void *respond(void *argument)
{
	struct responder *responder = argument;
	struct pollfd interrupt = { .fd = frames_descriptor(responder->frames), .events = POLLIN };

	while (!hca_dead(responder->port->net.hca)) {
		pthread_mutex_lock(&responder->lock);
		frames_poll(responder->frames, receive, responder);
		announce(responder);
		pthread_cond_broadcast(&responder->polled);
		pthread_mutex_unlock(&responder->lock);
		if (atomic_load(&responder->stopping))
			break;
		poll(&interrupt, 1, LOOK_PERIOD_MS);
	}
	return NULL;
}

bool responder_resolve(struct responder *responder, const uint8_t ip[16], uint8_t mac[6])
{
	const uint64_t deadline = clock_now() + RESOLVE_PATIENCE;
	struct question question = { 0 };
	uint64_t now, next_ask = 0;
	uint8_t frame[PACKET_ROOM];

	memcpy(question.neighbor.gid, ip, sizeof(question.neighbor.gid));
	pthread_mutex_lock(&responder->lock);
	question.answered =
		neighbors_find(&responder->neighbors, ip, clock_now(), question.neighbor.mac);
	list_append(&responder->questions, &question.link);
	while (!question.answered && (now = clock_now()) < deadline &&
	       !hca_dead(responder->port->net.hca)) {
		struct timespec until;

		if (now >= next_ask) {
			frames_send(responder->frames, frame,
				    packet_ask(&responder->port->host, ip, frame));
			next_ask = now + ASK_INTERVAL;
		}
		until = clock_timespec(min_u64(next_ask, deadline));
		pthread_cond_clockwait(&responder->polled, &responder->lock, CLOCK_MONOTONIC,
				       &until);
	}
	list_remove(&question.link);
	if (!question.answered)
		neighbors_learn(&responder->neighbors, &question.neighbor, clock_now(), true);
	pthread_mutex_unlock(&responder->lock);
	memcpy(mac, question.neighbor.mac, sizeof(question.neighbor.mac));
	return mac_is_unicast(mac);
}

bool responder_announce(struct responder *responder)
{
	const struct timespec until =
		clock_timespec(clock_now() + responder->port->net.hca->timeout);
	uint64_t wanted;
	bool sent;

	pthread_mutex_lock(&responder->lock);
	wanted = frames_sent(responder->frames) + responder->port->host.address_count;
	atomic_store(&responder->port->link_came_up, true);
	announce(responder);
	while (!(sent = frames_sent(responder->frames) >= wanted) &&
	       !hca_dead(responder->port->net.hca) &&
	       !pthread_cond_clockwait(&responder->polled, &responder->lock, CLOCK_MONOTONIC,
				       &until))
		;
	pthread_mutex_unlock(&responder->lock);
	return sent;
}

static void describe_match(struct prm_fte_match_param *match, uint16_t type, uint8_t protocol)
{
	struct prm_fte_match_set_lyr_2_4 *outer = prm_child(fte_match_param, match, outer_headers);

	*match = (struct prm_fte_match_param){ 0 };
	prm_set(fte_match_set_lyr_2_4, outer, ethertype, type);
	prm_set(fte_match_set_lyr_2_4, outer, ip_protocol, protocol);
}

static int add_rules(struct responder *responder)
{
	const struct flow_table_id table = responder->port->tables.last;
	struct hca *hca = responder->port->net.hca;
	struct prm_dest_format_struct tir = { 0 };
	const struct flow_action action = { .flags = PRM_FLOW_CONTEXT_ACTION_FWD_DEST,
					    .destinations = &tir,
					    .destination_count = 1 };
	struct prm_fte_match_param match;
	int error = 0;

	prm_set(dest_format_struct, &tir, destination_type, PRM_IFC_FLOW_DESTINATION_TYPE_TIR);
	prm_set(dest_format_struct, &tir, destination_id, frames_tir(responder->frames));
	for (unsigned int i = 0; i < GROUPS && !error; i++) {
		describe_match(&match, UINT16_MAX, i == BY_TYPE ? 0 : UINT8_MAX);
		error = flow_group_create(hca, table, i, i == BY_TYPE ? 1 : ARRAY_SIZE(rules) - 1,
					  PRM_MATCH_OUTER_HEADERS, &match, &responder->groups[i]);
		responder->group_count += !error;
	}
	for (unsigned int i = 0; i < ARRAY_SIZE(rules) && !error; i++) {
		describe_match(&match, rules[i].type, rules[i].protocol);
		error = flow_entry_set(hca, table,
				       responder->groups[rules[i].protocol ? BY_PROTOCOL : BY_TYPE],
				       i, &match, &action, false);
		responder->rule_count += !error;
	}
	return error;
}

static void release(struct responder *responder)
{
	const struct flow_table_id table = responder->port->tables.last;
	struct hca *hca = responder->port->net.hca;

	while (responder->rule_count)
		flow_entry_delete(hca, table, --responder->rule_count);
	while (responder->group_count)
		flow_group_destroy(hca, table, responder->groups[--responder->group_count]);
	if (responder->frames)
		frames_destroy(responder->frames);
	pthread_cond_destroy(&responder->polled);
	pthread_mutex_destroy(&responder->lock);
	heap_free(responder);
}

static int join_groups(struct net_state *state)
{
	uint8_t mac[ETH_ALEN];
	int error;

	packet_all_nodes(mac);
	error = vport_add_mac(state, mac);
	for (unsigned int i = 0; i < state->host.address_count && !error; i++) {
		packet_group_of(state->host.addresses[i].gid, mac);
		error = vport_add_mac(state, mac);
	}
	return error;
}

int responder_start(struct net_state *state)
{
	struct responder *responder;
	struct net_mtu mtu;
	size_t size;
	int error = tables_create(state) ?: net_query_mtu(state->net.hca, &mtu);

	if (error)
		return error;

	/* The second PACKET_ROOM is because the queues round their buffers up. */
	size = max_u64(mtu.now + FRAME_OVERHEAD, PACKET_ROOM);
	responder = heap_alloc(sizeof(*responder) + size + 2 * PACKET_ROOM);
	if (!responder)
		return refuse(ENOMEM, "out of memory");
	responder->port = state;
	pthread_mutex_init(&responder->lock, NULL);
	pthread_cond_init(&responder->polled, NULL);
	list_init(&responder->questions);
	error = frames_create(&state->net, size, &responder->frames);
	error = error ?: add_rules(responder) ?: join_groups(state);
	if (!error)
		announce(responder); /* a short program might end before the thread has run */
	error = error ?: thread_start(&responder->thread, "bareverbs-net", respond, responder);
	if (error)
		release(responder);
	else
		state->responder = responder;
	return error;
}

void responder_stop(struct responder *responder)
{
	atomic_store(&responder->stopping, true);
	eventfd_write(frames_descriptor(responder->frames), 1);
	pthread_join(responder->thread, NULL);
	release(responder);
}
