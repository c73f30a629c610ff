/* SPDX-License-Identifier: MIT */
/* Finding a fabric's cards, asking them for reports, and the names by which users choose them. */
#include "cli/roster.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "model/host/host.h"
#include "util/clock.h"
#include "util/env.h"
#include "util/inet.h"
#include "util/log.h"

#define ANSWER_POLL_US 500
#define ANCESTOR_LIMIT 64

/* As the model's ports have it. */
#define SUBNET_PREFIX UINT64_C(0xfe80000000000000)

int roster_open(struct roster *roster, const struct cli_args *args)
{
	static const enum model_link links[] = { MODEL_LINK_IB, MODEL_LINK_ROCE };
	struct host_settings settings;
	int err = host_settings_read(&settings);

	*roster = (struct roster){ .fabric = args->value[OPTION_FABRIC] ?: "" };
	for (size_t i = 0; !err && i < ARRAY_SIZE(links); i++) {
		if (args->value[OPTION_LINK] && settings.link != links[i])
			continue;
		err = visit_begin(&roster->visits[roster->visit_count], roster->fabric, links[i]);
		roster->visit_count += !err;
	}
	if (err)
		roster_close(roster);
	return err;
}

void roster_close(struct roster *roster)
{
	while (roster->visit_count)
		visit_end(&roster->visits[--roster->visit_count]);
	free(roster->cards);
}

/* From /proc/PID/stat. The state is 0 for a process that cannot be seen. */
static char process_state(pid_t pid, pid_t *parent)
{
	char path[32], line[256] = "";
	const char *end;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	file = fopen(path, "re");
	if (file) {
		line[fread(line, 1, sizeof(line) - 1, file)] = '\0';
		fclose(file);
	}
	end = strrchr(line, ')');
	if (!end || strlen(end) < strlen(") S 1"))
		return 0;
	*parent = (pid_t)strtol(end + strlen(") S "), NULL, 10);
	return end[strlen(") ")];
}

static bool is_stopped(pid_t pid)
{
	pid_t parent;
	const char state = process_state(pid, &parent);

	return state == 'T' || state == 't';
}

static void add_address(struct roster_card *card, uint64_t high, uint64_t low)
{
	uint8_t *gid = card->addresses[card->address_count];

	store_be64(gid, high);
	store_be64(gid + sizeof(be64), low);
	for (size_t i = 0; i < card->address_count; i++)
		if (!memcmp(card->addresses[i], gid, sizeof(card->addresses[i])))
			return;
	card->address_count += high || low;
}

/* A program chooses its own name, and it must not steer the reader's terminal or spoil JSON. */
static void make_printable(char *text)
{
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}

static void read_card(struct roster_card *card)
{
	const struct switch_slot *slot = card->visited.slot;
	const struct switch_member member = { .lid = identity_lid(card->visited.identity) };
	struct panel_report *report = &card->report;
	struct model_config config;
	const uint8_t *mac = config.mac;

	visit_read(&card->visited, report);
	make_printable(report->program);
	make_printable(report->device);
	make_printable(report->condition);
	make_printable(report->faults);
	snprintf(card->name, sizeof(card->name), "%d/%s", report->pid, report->device);
	card->link = card->visited.visit->member.link;
	card->lid = member.lid;
	card->side = atomic_load(&slot->panel.side);

	fabric_describe(&member, &config);
	snprintf(card->mac, sizeof(card->mac), "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1],
		 mac[2], mac[3], mac[4], mac[5]);
	snprintf(card->guid, sizeof(card->guid), "%04x:%04x:%04x:%04x",
		 (uint16_t)(config.guid >> 48), (uint16_t)(config.guid >> 32),
		 (uint16_t)(config.guid >> 16), (uint16_t)config.guid);
	card->address_count = 0;
	if (card->link == MODEL_LINK_IB)
		add_address(card, SUBNET_PREFIX, config.guid);
	for (size_t i = 0; card->link == MODEL_LINK_ROCE && i < MODEL_GIDS; i++)
		add_address(card, slot->addresses[i][0], slot->addresses[i][1]);
}

/* False while it is worth waiting for. */
static bool settle(struct roster_card *card)
{
	const bool answered = visit_answered(&card->visited);

	read_card(card);
	if (!visit_is_there(&card->visited))
		card->answer = CARD_GONE;
	else if (answered)
		card->answer = CARD_ANSWERED;
	else if (is_stopped(card->report.pid))
		card->answer = CARD_STOPPED;
	return card->answer != CARD_AWAITED;
}

void roster_ask(struct roster *roster)
{
	const uint64_t deadline = clock_now() + ROSTER_PATIENCE_S * NS_PER_S;
	bool settled = false;

	roster_for_each_chosen(card, roster) {
		card->answer = CARD_AWAITED;
		visit_ask(&card->visited);
	}
	while (!settled && clock_now() < deadline) {
		usleep(ANSWER_POLL_US);
		settled = true;
		roster_for_each_chosen(card, roster)
			settled &= card->answer != CARD_AWAITED || settle(card);
	}
}

static int compare_cards(const void *left, const void *right)
{
	const struct roster_card *one = left, *other = right;

	return strverscmp(one->name, other->name) ?: one->lid - other->lid;
}

int roster_read(struct roster *roster)
{
	roster->count = 0;
	roster->cards =
		roster->cards ?: calloc(roster->visit_count * SLOTS, sizeof(*roster->cards));
	if (!roster->cards)
		return refuse(ENOMEM, "out of memory");
	for (size_t i = 0; i < roster->visit_count; i++) {
		struct visited_card found;

		for (unsigned int from = 0; visit_find(&roster->visits[i], from, &found);
		     from = found.index + 1)
			roster->cards[roster->count++] =
				(struct roster_card){ .visited = found, .chosen = true };
	}
	roster_ask(roster);
	qsort(roster->cards, roster->count, sizeof(*roster->cards), compare_cards);
	return 0;
}

/* 0 if @text is no number. */
static unsigned long number_in(const char *text)
{
	char *end;
	const unsigned long number = strtoul(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);

	return *end ? 0 : number;
}

static bool by_name(const struct roster_card *card, const char *word)
{
	return !strcasecmp(word, "all") || !strcmp(word, card->name) ||
	       !strcmp(word, card->report.device);
}

static bool by_address(const struct roster_card *card, const char *word)
{
	uint8_t gid[16], ipv4[4];

	if (!strncasecmp(word, "lid:", strlen("lid:")))
		return card->link == MODEL_LINK_IB && number_in(word + strlen("lid:")) == card->lid;
	if (!strcasecmp(word, card->guid) || !strcasecmp(word, card->mac))
		return true;
	if (inet_pton(AF_INET, word, ipv4) > 0)
		inet_from_ipv4(gid, ipv4);
	else if (inet_pton(AF_INET6, word, gid) <= 0)
		return false;
	for (size_t i = 0; i < card->address_count; i++)
		if (!memcmp(gid, card->addresses[i], sizeof(gid)))
			return true;
	return false;
}

static bool by_process(const struct roster_card *card, const char *word)
{
	return number_in(word) && number_in(word) == (unsigned long)card->report.pid;
}

/* A shell's $! is often that of a script, or of a `bareverbs run` that stays the parent. */
static bool by_ancestor(const struct roster_card *card, const char *word)
{
	pid_t pid = card->report.pid;

	for (int i = 0; number_in(word) && i < ANCESTOR_LIMIT && process_state(pid, &pid); i++)
		if (number_in(word) == (unsigned long)pid)
			return true;
	return false;
}

static bool by_program(const struct roster_card *card, const char *word)
{
	return !strncmp(word, card->report.program, sizeof(card->report.program) - 1);
}

/* The first of these ways that finds any card gives the word its meaning. */
static int choose_by(struct roster *roster, const char *word)
{
	static bool (*const ways[])(const struct roster_card *card, const char *word) = {
		by_name, by_address, by_process, by_ancestor, by_program,
	};
	bool found = false;

	for (size_t way = 0; !found && way < ARRAY_SIZE(ways); way++) {
		for (size_t i = 0; i < roster->count; i++) {
			struct roster_card *card = &roster->cards[i];

			if (card->answer != CARD_GONE && ways[way](card, word))
				found = card->chosen = true;
		}
	}
	if (found)
		return 0;
	return refuse(ENODEV, "no card on %s%s%s is \"%s\"; `bareverbs fabric list` shows them",
		      *roster->fabric ? "the fabric \"" : "the default fabric", roster->fabric,
		      *roster->fabric ? "\"" : "", word);
}

int roster_choose(struct roster *roster, const char *list)
{
	const char *cursor = list;
	int more, items = 0, err = 0;
	char word[128];

	for (size_t i = 0; i < roster->count; i++)
		roster->cards[i].chosen = !list;
	for (; (more = env_next_item(&cursor, word, sizeof(word))) > 0; items++) {
		const int refused = choose_by(roster, word);

		if (refused)
			err = refused;
	}
	if (list && !items && !more)
		return refuse(EINVAL, "\"%s\" names no card", list);
	return more ?: err;
}
