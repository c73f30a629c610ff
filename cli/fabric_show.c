/* SPDX-License-Identifier: MIT */
/* `bareverbs fabric list` and `watch`: the cards with their counters, or with their rates. */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/report.h"
#include "cli/roster.h"
#include "util/clock.h"
#include "util/env.h"
#include "util/inet.h"
#include "util/log.h"

#define DEFAULT_INTERVAL_MS 1000

#define CARD_COLUMNS "%-16s %-15s %-7s "
#define LIST_ROW CARD_COLUMNS "%-4s %-17s %11s %11s  %s\n"
#define WATCH_ROW CARD_COLUMNS "%9s %9s %10s %10s %9s %9s  %s\n"

/* ECMA-48: go to the top left, and clear the screen. */
#define CLEAR_SCREEN "\033[H\033[J"

#define AT(member) offsetof(struct panel_report, member)

/* In the order of WATCH_ROW. */
static const struct rate {
	const char *name;
	size_t counter;
	double unit; /* of the table's column */
} rates[] = {
	{ "tx_bytes", AT(model.tx_bytes), 1e6 },
	{ "rx_bytes", AT(model.rx_bytes), 1e6 },
	{ "tx_packets", AT(model.tx_packets), 1 },
	{ "rx_packets", AT(model.rx_packets), 1 },
	{ "retransmissions", AT(model.retransmissions), 1 },
	{ "wire_dropped", AT(wire.wire_dropped), 1 },
	{ "tx_frames", AT(model.tx_frames), 1 },
	{ "rx_frames", AT(model.rx_frames), 1 },
};

struct cell {
	char text[sizeof(((struct panel_report *)0)->faults) + 32];
};

static const char *state_of(const struct roster_card *card)
{
	if (card->answer == CARD_ANSWERED)
		return card->report.condition;
	return card->answer == CARD_STOPPED ? "stopped" : "silent";
}

static const char *link_of(const struct roster_card *card)
{
	return card->link == MODEL_LINK_IB ? "ib" : "roce";
}

static const char *format_address(const uint8_t gid[16], struct cell *cell)
{
	return inet_format(gid, cell->text);
}

/* The LID; on RoCE the first IPv4 address, or else the MAC. */
static const char *address_of(const struct roster_card *card, struct cell *cell)
{
	snprintf(cell->text, sizeof(cell->text), "lid:%u", card->lid);
	if (card->link == MODEL_LINK_IB)
		return cell->text;
	for (size_t i = 0; i < card->address_count; i++)
		if (inet_is_ipv4(card->addresses[i]))
			return format_address(card->addresses[i], cell);
	return card->mac;
}

static const char *troubles_of(const struct roster_card *card, struct cell *cell)
{
	const char *faults = card->report.faults;

	if (!card->side)
		return *faults ? faults : "-";
	snprintf(cell->text, sizeof(cell->text), "side %u%s%s", card->side, *faults ? ", " : "",
		 faults);
	return cell->text;
}

static void describe(struct json_object *json, const struct roster_card *card)
{
	const struct panel_report *report = &card->report;
	const char *cursor = report->faults;
	struct json_object *part;
	struct cell cell;

	report_text(json, "card", "%s", card->name);
	report_number(json, "pid", report->pid);
	report_text(json, "program", "%s", report->program);
	report_text(json, "device", "%s", report->device);
	report_text(json, "link", "%s", link_of(card));
	report_text(json, "state", "%s", state_of(card));
	report_number(json, "lid", card->lid);
	report_text(json, "guid", "%s", card->guid);
	report_text(json, "mac", "%s", card->mac);
	part = report_array(json, "addresses");
	for (size_t i = 0; i < card->address_count; i++)
		report_text(part, NULL, "%s", format_address(card->addresses[i], &cell));
	report_number(json, "side", card->side);
	part = report_array(json, "faults");
	while (env_next_item(&cursor, cell.text, sizeof(cell.text)) > 0)
		report_text(part, NULL, "%s", cell.text);
	part = report_object(json, "counters");
#define MODEL_COUNTER(name) report_number(part, #name, report->model.name);
#define WIRE_COUNTER(name) report_number(part, #name, report->wire.name);
	MODEL_COUNTERS(MODEL_COUNTER)
	WIRE_COUNTERS(WIRE_COUNTER)
}

static void print_row(const struct roster_card *card)
{
	const struct model_counters *counters = &card->report.model;
	struct cell address = { 0 }, troubles = { 0 };
	char sent[24], received[24];

	snprintf(sent, sizeof(sent), "%" PRIu64, counters->tx_packets + counters->tx_frames);
	snprintf(received, sizeof(received), "%" PRIu64,
		 counters->rx_packets + counters->rx_frames);
	printf(LIST_ROW, card->name, card->report.program, state_of(card), link_of(card),
	       address_of(card, &address), sent, received, troubles_of(card, &troubles));
}

void fabric_print(const struct roster *roster, const struct cli_args *args)
{
	struct json_object *report = report_new(), *cards = report_array(report, "cards");

	roster_for_each_chosen(card, roster)
		describe(report_object(cards, NULL), card);
	if (args->value[OPTION_JSON]) {
		report_print_json(report);
	} else if (!json_object_array_length(cards)) {
		printf("No modelled card is open on %s.\n",
		       *roster->fabric ? "that fabric"
				       : "the default fabric; --fabric names another");
	} else {
		printf(LIST_ROW, "CARD", "PROGRAM", "STATE", "LINK", "ADDRESS", "PACKETS OUT",
		       "PACKETS IN", "FAULTS");
		roster_for_each_chosen(card, roster)
			print_row(card);
	}
	json_object_put(report);
}

int fabric_list(struct roster *roster, const struct cli_args *args, const char *cards)
{
	const int err = roster_choose(roster, cards);

	if (!err)
		fabric_print(roster, args);
	return err;
}

/* The cards at the start of an interval. */
struct sample {
	struct roster_card *cards;
	size_t count;
	double seconds; /* the interval's length, once it has ended */
};

static uint64_t counter_of(const struct panel_report *report, const struct rate *rate)
{
	return *(const uint64_t *)((const char *)report + rate->counter);
}

/* A card that has come since counted from zero. */
static void find_rates(const struct roster_card *card, const struct sample *before,
		       double values[ARRAY_SIZE(rates)])
{
	static const struct panel_report zeros;
	const struct panel_report *earlier = &zeros;

	for (size_t i = 0; i < before->count; i++)
		if (before->cards[i].visited.identity == card->visited.identity)
			earlier = &before->cards[i].report;
	for (size_t i = 0; i < ARRAY_SIZE(rates); i++) {
		const uint64_t now = counter_of(&card->report, &rates[i]);

		values[i] = (double)(now - min_u64(now, counter_of(earlier, &rates[i]))) /
			    before->seconds;
	}
}

/* One line, so that a reader can take each as it comes. */
static void print_json_rates(const struct roster *roster, const struct sample *before)
{
	struct json_object *report = report_new(), *cards;

	report_number(report, "interval_us", (uint64_t)(before->seconds * 1e6));
	cards = report_array(report, "cards");
	roster_for_each_chosen(card, roster) {
		struct json_object *json = report_object(cards, NULL), *part;
		double values[ARRAY_SIZE(rates)];

		describe(json, card);
		find_rates(card, before, values);
		part = report_object(json, "per_second");
		for (size_t i = 0; i < ARRAY_SIZE(rates); i++)
			report_number(part, rates[i].name, (uint64_t)(values[i] + 0.5));
	}
	puts(json_object_to_json_string_ext(report, JSON_C_TO_STRING_NOSLASHESCAPE));
	json_object_put(report);
}

static void print_rates(const struct roster *roster, const struct sample *before)
{
	enum { TX_PACKETS = 2, RX_PACKETS, TX_FRAMES = 6, RX_FRAMES };

	fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n", stdout);
	printf(WATCH_ROW, "CARD", "PROGRAM", "STATE", "MB/s OUT", "MB/s IN", "PKT/s OUT",
	       "PKT/s IN", "RESENT/s", "LOST/s", "FAULTS");
	roster_for_each_chosen(card, roster) {
		double values[ARRAY_SIZE(rates)];
		char texts[TX_FRAMES][24];
		struct cell troubles;

		find_rates(card, before, values);
		values[TX_PACKETS] += values[TX_FRAMES];
		values[RX_PACKETS] += values[RX_FRAMES];
		for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
			snprintf(texts[i], sizeof(texts[i]), "%.*f", rates[i].unit > 1,
				 values[i] / rates[i].unit);
		printf(WATCH_ROW, card->name, card->report.program, state_of(card), texts[0],
		       texts[1], texts[2], texts[3], texts[4], texts[5],
		       troubles_of(card, &troubles));
	}
}

int fabric_read_interval(uint64_t *ms)
{
	*ms = DEFAULT_INTERVAL_MS;
	return env_number("BAREVERBS_INTERVAL_MS", 10, 3600000, ms);
}

/* So that the switch's file can be removed first. The caller unblocks them, and then ends by one.
 */
static void block_endings(sigset_t *endings)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGPIPE, SIGTERM };
	struct sigaction action;

	sigemptyset(endings);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		if (!sigaction(signals[i], NULL, &action) && action.sa_handler != SIG_IGN)
			sigaddset(endings, signals[i]);
	sigprocmask(SIG_BLOCK, endings, NULL);
}

/* False if one of @endings came. It is left pending. */
static bool sleep_for(uint64_t ms, const sigset_t *endings)
{
	const struct timespec pause = clock_timespec(ms * NS_PER_MS);
	const int number = sigtimedwait(endings, NULL, &pause);

	return number < 0 || raise(number);
}

/* Until a signal, or until nobody reads. Cards that are named may come and go. */
int fabric_watch(struct roster *roster, const struct cli_args *args, const char *cards)
{
	uint64_t interval_ms, start = clock_now();
	int err = fabric_read_interval(&interval_ms);
	sigset_t endings;

	block_endings(&endings);
	while (!err && !ferror(stdout) && sleep_for(interval_ms, &endings)) {
		struct sample before = { calloc(roster->count + 1, sizeof(*before.cards)),
					 roster->count, 0 };

		if (!before.cards)
			return refuse(ENOMEM, "out of memory");
		memcpy(before.cards, roster->cards, before.count * sizeof(*before.cards));
		err = roster_read(roster);
		before.seconds = (double)(clock_now() - start) / NS_PER_S;
		start = clock_now();
		roster_choose(roster, cards);
		if (!err)
			(args->value[OPTION_JSON] ? print_json_rates : print_rates)(roster,
										    &before);
		fflush(stdout);
		free(before.cards);
	}
	return err;
}
