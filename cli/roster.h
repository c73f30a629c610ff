/* SPDX-License-Identifier: MIT */
/* For `bareverbs fabric`: the running cards of a fabric, on both its links, and choosing some. */
#ifndef CLI_ROSTER_H
#define CLI_ROSTER_H

#include "cli/cli.h"
#include "model/wire/visit.h"

#define ROSTER_PATIENCE_S 5

/* The GID table, or the one GID of an InfiniBand port. */
#define ROSTER_ADDRESSES MODEL_GIDS

struct roster_card {
	struct visited_card visited;
	struct panel_report report;
	enum { CARD_ANSWERED, CARD_AWAITED, CARD_STOPPED, CARD_GONE } answer;
	enum model_link link;
	uint16_t lid;
	unsigned int side;
	char name[32]; /* PID/DEVICE */
	char guid[24], mac[24];
	uint8_t addresses[ROSTER_ADDRESSES][16];
	size_t address_count;
	bool chosen;
};

struct roster {
	const char *fabric;
	struct visit visits[2];
	size_t visit_count;
	struct roster_card *cards; /* in the order of their processes and devices */
	size_t count;
};

/* Heeds --fabric and --link. All that give an int refuse with a message. */
int roster_open(struct roster *roster, const struct cli_args *args);
void roster_close(struct roster *roster);

/* Finds the cards anew, with a report from each. All are chosen. */
int roster_read(struct roster *roster);

/* Has the chosen cards obey and report. It waits for all but those of stopped processes. */
void roster_ask(struct roster *roster);

/*
 * Chooses the cards that @list names, and no others; all if it is NULL. It refuses an
 * item that names none, but heeds the rest.
 */
int roster_choose(struct roster *roster, const char *list);

#define roster_for_each_chosen(card, roster)                    \
	for (struct roster_card *card = (roster)->cards;        \
	     card != (roster)->cards + (roster)->count; card++) \
		if (card->chosen && card->answer != CARD_GONE)

/* fabric_show.c. @cards is as for roster_choose(). */
int fabric_list(struct roster *roster, const struct cli_args *args, const char *cards);
int fabric_watch(struct roster *roster, const struct cli_args *args, const char *cards);
void fabric_print(const struct roster *roster, const struct cli_args *args);

#endif
