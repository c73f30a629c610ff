/* SPDX-License-Identifier: MIT */
/* `bareverbs fabric`: the choice of an action, and the actions that disturb running cards. */
#include <argz.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/roster.h"
#include "util/env.h"
#include "util/log.h"

/* A card that has not answered obeys when it next runs. Only if it is stopped is that to be
 * expected. */
static int confirm(struct roster *roster, const struct cli_args *args)
{
	int err = 0;

	roster_ask(roster);
	roster_for_each_chosen(card, roster) {
		if (card->answer == CARD_STOPPED)
			log_line("%s is stopped; the change takes effect when it continues",
				 card->name);
		if (card->answer == CARD_AWAITED)
			err = refuse(
				ETIMEDOUT,
				"%s has not answered in %d s; the change takes effect when it runs",
				card->name, ROSTER_PATIENCE_S);
	}
	if (args->value[OPTION_JSON])
		fabric_print(roster, args);
	return err;
}

static int order_chosen(struct roster *roster, const char *orders)
{
	roster_for_each_chosen(card, roster)
		if (visit_order(&card->visited, orders))
			return refuse(EBUSY, "%s: %s", card->name, log_reason());
	return 0;
}

static bool is_switch(const char *word)
{
	return word && (!strcasecmp(word, "on") || !strcasecmp(word, "off"));
}

/* Joins the words into one list. "link-down off" is "link-down=off", and so is "loss=5% off". */
static int read_faults(char *const *words, char orders[PANEL_ORDER_BYTES])
{
	size_t used = 0;

	for (; *words; words += 1 + is_switch(words[1])) {
		const bool off = is_switch(words[1]) && !strcasecmp(words[1], "off");
		char item[FAULT_ITEM_MAX - sizeof("=off")];
		const char *cursor = *words;
		int more;

		while ((more = env_next_item(&cursor, item, sizeof(item))) > 0) {
			const size_t start = used + !!used;

			used += snprintf(orders + used, PANEL_ORDER_BYTES - used, "%s%.*s%s",
					 used ? "," : "", (int)strcspn(item, off ? "=" : ""), item,
					 off ? "=off" : "");
			if (used >= PANEL_ORDER_BYTES)
				return refuse(EINVAL, "the faults take more than %d bytes",
					      PANEL_ORDER_BYTES - 1);
			if (faults_change(&(struct faults){ 0 }, orders + start, NULL, NULL))
				return -EINVAL;
		}
		if (more)
			return more;
	}
	return used ? 0
		    : refuse(EINVAL, "fault needs cards and then a fault, as in `all loss=5%%`");
}

/* A word with a value is meant for a fault, even if it is misspelt. */
static bool is_fault(const char *word)
{
	char name[FAULT_ITEM_MAX - sizeof("=off")], item[FAULT_ITEM_MAX];

	if (strchr(word, '='))
		return true;
	if (env_next_item(&word, name, sizeof(name)) <= 0)
		return false;
	snprintf(item, sizeof(item), "%s=off", name);
	return !faults_parse(item, &(struct faults){ 0 });
}

/* The first word names cards, and the last a fault. */
static size_t cards_before_faults(char *const *words)
{
	size_t count = !!words[0];

	while (words[count] && words[count + 1] && !is_switch(words[count + 1]) &&
	       !is_fault(words[count]))
		count++;
	return count;
}

static int check_fault(char *const *operands)
{
	char orders[PANEL_ORDER_BYTES];

	return read_faults(operands + cards_before_faults(operands), orders);
}

static int fault(struct roster *roster, const struct cli_args *args, const char *cards)
{
	char *const *words = args->operands + 1;
	char orders[PANEL_ORDER_BYTES];

	return read_faults(words + cards_before_faults(words), orders) ?:
	       roster_choose(roster, cards) ?:
	       order_chosen(roster, orders) ?:
					      confirm(roster, args);
}

static int check_partition(char *const *operands)
{
	return *operands ? 0 : refuse(EINVAL, "partition needs the cards of at least one side");
}

/* Every card takes part, since its peers must stop sending to one that has moved. */
static int move_to_sides(struct roster *roster, const struct cli_args *args)
{
	roster_choose(roster, NULL);
	roster_for_each_chosen(card, roster)
		if (visit_is_there(&card->visited))
			atomic_store(&card->visited.slot->panel.side, card->side);
	return confirm(roster, args);
}

/* Each operand is a side. The cards that none names, and those that come later, are on side 0. */
static int partition(struct roster *roster, const struct cli_args *args, const char *cards)
{
	roster_for_each_chosen(card, roster)
		card->side = 0;
	for (unsigned int side = 1; args->operands[side]; side++) {
		const int err = roster_choose(roster, args->operands[side]);

		if (err)
			return err;
		roster_for_each_chosen(card, roster) {
			if (card->side)
				return refuse(EINVAL, "%s is on two sides", card->name);
			card->side = side;
		}
	}
	return move_to_sides(roster, args);
}

static int heal(struct roster *roster, const struct cli_args *args, const char *cards)
{
	const int err = roster_choose(roster, cards) ?: order_chosen(roster, PANEL_HEAL);

	if (err)
		return err;
	roster_for_each_chosen(card, roster)
		card->side = 0;
	return move_to_sides(roster, args);
}

static const struct action {
	const char *name;
	int (*check)(char *const *operands); /* those after the name; may be NULL */
	int (*run)(struct roster *roster, const struct cli_args *args, const char *cards);
} actions[] = {
	{ "list", NULL, fabric_list }, /* the default */
	{ "watch", NULL, fabric_watch },
	{ "fault", check_fault, fault },
	{ "partition", check_partition, partition },
	{ "heal", NULL, heal },
};

/* The cards may be several words, as $(pgrep server) gives them. They become one list, or NULL. */
static int run_action(const struct action *action, struct roster *roster,
		      const struct cli_args *args, char *const *words)
{
	const size_t count = action->run == fault ? cards_before_faults(words) : SIZE_MAX;
	char *cards = NULL;
	size_t size = 0;
	int err = 0;

	for (size_t i = 0; !err && i < count && words[i]; i++)
		err = argz_add(&cards, &size, words[i]) ? refuse(ENOMEM, "out of memory") : 0;
	argz_stringify(cards, size, ',');
	err = err ?: action->run(roster, args, cards);
	free(cards);
	return err;
}

static int find_action(const struct cli_args *args, const struct action **action)
{
	const char *name = args->operands[0] ?: actions[0].name;

	for (*action = actions; *action < actions + ARRAY_SIZE(actions); ++*action)
		if (!strcmp(name, (*action)->name))
			return (*action)->run == fabric_watch
				       ? 0
				       : cli_exclude(args, OPTION(INTERVAL),
						     "is for `fabric watch`");
	return refuse(EINVAL, "\"%s\" is not list, watch, fault, partition or heal", name);
}

int fabric_main(const struct cli_args *args)
{
	char *const *rest = args->operands + !!args->operands[0];
	const struct action *action;
	struct roster roster;
	sigset_t mask;
	int err;

	if (find_action(args, &action))
		return cli_misuse();
	if (action->run == fault && rest[0] && !strcasecmp(rest[1] ?: rest[0], "help")) {
		faults_print_help(stdout);
		return EXIT_SUCCESS;
	}
	if (action->check && action->check(rest))
		return cli_misuse();
	if (roster_open(&roster, args))
		return cli_fail();
	sigprocmask(SIG_BLOCK, NULL, &mask);
	err = roster_read(&roster) ?: run_action(action, &roster, args, rest);
	roster_close(&roster);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	return err ? cli_fail() : EXIT_SUCCESS;
}
