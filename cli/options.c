/* SPDX-License-Identifier: MIT */
/* The table of options: reading them, checking them, and describing them. */
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bus/bus.h"
#include "check/finding.h"
#include "cli/cli.h"
#include "hca/hca.h"
#include "model/host/host.h"
#include "model/wire/capture.h"
#include "model/wire/netdev.h"
#include "model/wire/wire.h"
#include "net/settings.h"
#include "util/env.h"
#include "util/inet.h"
#include "util/log.h"

struct option_row {
	const char *name;
	const char *value; /* what it is called in the help; NULL for a flag */
	const char *variable;
	const char *help;
	bool repeats;

	/* Sees the value already exported. It may put a canonical form in its place. */
	int (*check)(char **value);
};

/* Puts @item after *@list, if there is one, and @separator. */
static int append(char **list, const char *separator, const char *item)
{
	char *longer;

	if (asprintf(&longer, "%s%s%s", *list ? *list : "", *list ? separator : "", item) < 0)
		return refuse(ENOMEM, "out of memory");
	free(*list);
	*list = longer;
	return 0;
}

static int replace(char **value, char *replacement, int err)
{
	free(*value);
	*value = replacement;
	return err;
}

static int check_devices(char **value)
{
	const char *cursor = *value;
	char item[64], *list = NULL;
	int err, count = 0;

	while ((err = env_next_item(&cursor, item, sizeof(item))) > 0) {
		struct pci_address pci = { "" };

		if (++count > BUS_MAX_CARDS)
			err = refuse(EINVAL, "there are more than %d cards", BUS_MAX_CARDS);
		else if (bus_names_model(item))
			snprintf(pci.text, sizeof(pci.text), "model%.8s", item + strlen("model"));
		else
			err = card_resolve(item, &pci);
		if (err >= 0)
			err = append(&list, ",", pci.text);
		if (err < 0)
			break;
	}
	if (!count && !err)
		err = refuse(EINVAL, "\"%s\" names no card", *value);
	return replace(value, list, err);
}

static int check_cards(char **value)
{
	static struct bus_card cards[BUS_MAX_CARDS];
	const int count = bus_list(cards);

	return count < 0 ? count : 0;
}

static int check_interval(char **value)
{
	uint64_t ms;

	return fabric_read_interval(&ms);
}

static int check_model(char **value)
{
	struct host_settings settings;

	return host_settings_read(&settings);
}

static int check_netdev(char **value)
{
	return netdev_check(*value) ?: check_model(value);
}

static int check_tap(char **value)
{
	return check_model(value) ?: tap_check(*value);
}

static int parse_neighbor(const char *text)
{
	struct inet_gid_neighbor on_infiniband;
	struct inet_neighbor neighbor;

	return inet_parse_gid_neighbor(text, &on_infiniband) ? inet_parse_neighbor(text, &neighbor)
							     : 0;
}

static int check_neighbors(char **value)
{
	const char *list = *value;
	char item[INET_TEXT_MAX];
	int err;

	for (int count = 1; (err = env_next_item(&list, item, sizeof(item))) > 0; count++) {
		err = count > INET_MAX_NEIGHBORS
			      ? refuse(EINVAL, "there are more than %d", INET_MAX_NEIGHBORS)
			      : parse_neighbor(item);
		if (err)
			break;
	}
	return err;
}

static int check_network(char **value)
{
	struct net_settings settings;

	return net_settings_read(NULL, &settings);
}

static int check_link_wait(char **value)
{
	uint64_t ms;

	return net_read_link_wait(&ms);
}

static int check_timeout(char **value)
{
	uint64_t ms;

	return hca_read_timeout(&ms);
}

static int check_suppressions(char **value)
{
	return findings_check_suppressions(*value);
}

static int check_writable(const char *path)
{
	char copy[PATH_MAX];
	struct stat status;

	if (!strcmp(path, "-"))
		return refuse(EINVAL, "\"-\" is not standard output here; name a file");
	if (!stat(path, &status)) {
		errno = EISDIR;
		if (!S_ISDIR(status.st_mode) && !access(path, W_OK))
			return 0;
	} else if (errno == ENOENT) {
		snprintf(copy, sizeof(copy), "%s", path);
		if (path[strlen(path) - 1] != '/' && !access(dirname(copy), W_OK))
			return 0;
	}
	return refuse(EINVAL, "cannot write \"%s\": %m", path);
}

/* The path is made absolute, since the program may change its folder before it opens a card. */
static int check_output(char **value)
{
	int err = check_writable(*value);
	char *path;

	if (err || **value == '/')
		return err;
	path = get_current_dir_name();
	if (!path)
		return refuse(EINVAL, "cannot find the current folder: %m");
	err = append(&path, "/", *value);
	return replace(value, path, err);
}

/* A file that does not exist yet is left for the first card to make. */
static int check_capture(char **value)
{
	struct host_settings settings;
	struct capture *capture = NULL;
	int err = check_output(value) ?: host_settings_read(&settings);

	if (!err && !access(*value, F_OK))
		err = capture_open(*value, settings.link, &capture);
	capture_close(capture);
	return err;
}

/* clang-format off */
static const struct option_row options[OPTION_COUNT] = {
	[OPTION_SOCKET] = { "--socket", "PATH", "BAREVERBS_SOCKET",
		"the UNIX socket to listen on", false, NULL },
	[OPTION_DEVICE] = { "--device", "PCI", "BAREVERBS_DEVICE",
		"a real card, by address or interface name, or `model`", true, check_devices },
	[OPTION_CARDS] = { "--cards", "N", "BAREVERBS_CARDS",
		"give each process N modelled cards", false, check_cards },
	[OPTION_NAME] = { "--name", "NAME", "BAREVERBS_NAME",
		"what the devices are called: mlx5 gives mlx5_0, mlx5_1", false, check_cards },
	[OPTION_STOCK] = { "--stock", NULL, "BAREVERBS_STOCK",
		"keep the system's rdma-core; show it the model behind /dev/vfio", false, NULL },
	[OPTION_DIRECT] = { "--direct", NULL, "BAREVERBS_DIRECT",
		"let UCX drive the model's queues (default, except with --check)", false, NULL },
	[OPTION_NO_DIRECT] = { "--no-direct", NULL, NULL,
		"make UCX use verbs on the model", false, NULL },
	[OPTION_LINK] = { "--link", "ib|roce", "BAREVERBS_LINK",
		"the modelled port (default: ib)", false, check_model },
	[OPTION_FABRIC] = { "--fabric", "NAME", "BAREVERBS_FABRIC",
		"the switch that this user's modelled cards share", false, check_model },
	[OPTION_NETDEV] = { "--netdev", "IFACE", "BAREVERBS_NETDEV",
		"speak RoCEv2 on this interface, or on one IP address", false, check_netdev },
	[OPTION_TAP] = { "--tap", "IFACE", "BAREVERBS_TAP",
		"plug the modelled Ethernet port into this TAP device", false, check_tap },
	[OPTION_ADDRESS] = { "--address", "IP/PREFIX", "BAREVERBS_ADDRESS",
		"an IP address for the port; with @CARD, for that card alone", true, check_network },
	[OPTION_GATEWAY] = { "--gateway", "IP", "BAREVERBS_GATEWAY",
		"the router for peers outside the port's prefixes", true, check_network },
	[OPTION_NEIGHBOR] = { "--neighbor", "IP=MAC", "BAREVERBS_NEIGHBOR",
		"the MAC that leads to a peer; on InfiniBand, its GID", true, check_neighbors },
	[OPTION_MAC] = { "--mac", "MAC", "BAREVERBS_MAC",
		"the port's MAC, in place of the card's own", true, check_network },
	[OPTION_MTU] = { "--mtu", "N", "BAREVERBS_MTU",
		"the Ethernet port's MTU, such as 9000", true, check_network },
	[OPTION_VLAN] = { "--vlan", "ID", "BAREVERBS_VLAN",
		"the VLAN that the port's addresses are on", true, check_network },
	[OPTION_TOS] = { "--tos", "N", "BAREVERBS_TOS",
		"the traffic class of RoCE paths that name none", true, check_network },
	[OPTION_LINK_WAIT] = { "--link-wait-ms", "N", "BAREVERBS_LINK_WAIT_MS",
		"how long an open waits for the port (default: 20000)", false, check_link_wait },
	[OPTION_FAULT] = { "--fault", "NAME[=VALUE]", "BAREVERBS_FAULT",
		"make the model misbehave; `--fault help` lists the ways", true, check_model },
	[OPTION_CMD_TIMEOUT] = { "--cmd-timeout-ms", "N", "BAREVERBS_CMD_TIMEOUT_MS",
		"how long a firmware command may take", false, check_timeout },
	[OPTION_PCAP] = { "--pcap", "FILE", "BAREVERBS_PCAP",
		"add the model's packets to a capture file", false, check_capture },
	[OPTION_STATS] = { "--stats", "FILE", "BAREVERBS_STATS",
		"add a JSON line of counters for each modelled card", false, check_output },
	[OPTION_REQUIRE_TRAFFIC] = { "--require-traffic", NULL, "BAREVERBS_REQUIRE_TRAFFIC",
		"fail the run if no card carried a packet", false, NULL },
	[OPTION_CHECK] = { "--check", NULL, "BAREVERBS_CHECK",
		"use the harshest legal timing, and report the program's mistakes", false, NULL },
	[OPTION_SUPPRESS] = { "--suppress", "KIND[:TEXT]", "BAREVERBS_SUPPRESS",
		"pass over findings, or those with TEXT in their stack", true, check_suppressions },
	[OPTION_POISON_SENDS] = { "--poison-sends", NULL, "BAREVERBS_POISON_SENDS",
		"with --check, let ASan guard what is being sent too", false, NULL },
	[OPTION_INTERVAL] = { "--interval-ms", "N", "BAREVERBS_INTERVAL_MS",
		"the time between two reports of `watch` (default: 1000)", false, check_interval },
	[OPTION_TRACE] = { "--trace", NULL, "BAREVERBS_TRACE",
		"print commands, work requests, completions and events", false, NULL },
	[OPTION_DRY_RUN] = { "--dry-run", NULL, NULL,
		"print the steps, and change nothing", false, NULL },
	[OPTION_FORCE] = { "--force", NULL, NULL,
		"go on even though the card is in use", false, NULL },
	[OPTION_JSON] = { "--json", NULL, NULL, "report in JSON", false, NULL },
	[OPTION_PLAIN] = { "--plain", NULL, NULL,
		"print NAME=VALUE with no quotes, as $GITHUB_ENV takes it", false, NULL },
};
/* clang-format on */

static bool has(uint64_t set, size_t option)
{
	return set >> option & 1;
}

void cli_print_help(const struct cli_verb *verb)
{
	printf("Usage: bareverbs %s %s\n\n%c%s.\n%s\nOptions:\n", verb->name, verb->synopsis,
	       verb->summary[0] - 'a' + 'A', verb->summary + 1, verb->details);
	for (size_t i = 0; i < OPTION_COUNT; i++) {
		char form[32];

		snprintf(form, sizeof(form), "%s %s", options[i].name,
			 options[i].value ? options[i].value : "");
		if (has(verb->options, i))
			printf("  %-21s %s%s\n", form, options[i].help,
			       options[i].repeats ? " (repeatable)" : "");
	}
	printf("  %-21s print this help\n\nExamples:\n%s", "--help", verb->examples);
}

/* Takes "--name", "--name VALUE" or "--name=VALUE" from *@argv, and leaves it on the last word. */
static int take_option(const struct cli_verb *verb, char ***argv, struct cli_args *args)
{
	const char *word = **argv, *value = "1";
	int length = (int)strcspn(word, "=");
	size_t i = 0;

	while (i < OPTION_COUNT &&
	       (strncmp(word, options[i].name, length) != 0 || options[i].name[length]))
		i++;
	if (!has(verb->options, i))
		return refuse(EINVAL, "%s has no option \"%.*s\"", verb->name, length, word);
	if (!options[i].value && word[length])
		return refuse(EINVAL, "%s takes no value", options[i].name);
	if (options[i].value)
		value = word[length] ? word + length + 1 : *++*argv;
	if (!value || !value[strspn(value, " \t")] || (!word[length] && !strncmp(value, "--", 2)))
		return refuse(EINVAL, "%s needs a value: %s", options[i].name, options[i].value);
	if (i == OPTION_FAULT && !strcasecmp(value, "help")) {
		faults_print_help(stdout);
		return 1;
	}
	args->typed |= UINT64_C(1) << i;
	if (i == OPTION_NO_DIRECT) {
		i = OPTION_DIRECT;
		value = "0";
	}
	if (!options[i].repeats)
		replace(&args->value[i], NULL, 0);
	return append(&args->value[i], ",", value);
}

/* Operands move to the front of @argv. A command ends the options, since the rest are its own. */
static int take_words(const struct cli_verb *verb, char **argv, struct cli_args *args)
{
	bool past_options = false;
	char **next = argv;

	for (args->operands = argv; *argv; argv++) {
		int result = 0;

		if (past_options || **argv != '-') {
			*next++ = *argv;
			past_options |= verb->operands == OPERAND_COMMAND;
		} else if (!strcmp(*argv, "--")) {
			past_options = true;
		} else if (!strcmp(*argv, "--help") || !strcmp(*argv, "-h")) {
			cli_print_help(verb);
			result = 1;
		} else {
			result = take_option(verb, &argv, args);
		}
		if (result)
			return result;
	}
	*next = NULL;
	return 0;
}

static int check_operands(const struct cli_verb *verb, char *const *operands)
{
	const char *extra = operands[0];

	if (!operands[0] && verb->operand)
		return refuse(EINVAL, "%s needs a %s", verb->name, verb->operand);
	if (extra && verb->operands != OPERAND_NONE)
		extra = operands[1];
	if (extra && verb->operands != OPERAND_COMMAND && verb->operands != OPERAND_ANY)
		return refuse(EINVAL, "%s does not expect \"%s\"", verb->name, extra);
	return 0;
}

/* Empties the option's variable, so that each check sees only values that have passed. */
static int take_variable(const struct option_row *option, char **value)
{
	const bool off_matters = option == &options[OPTION_DIRECT]; /* other flags start off */
	const char *text = env_text(option->variable);
	int err = 0;

	if (!*value && text && (option->value || off_matters || env_flag(option->variable)))
		err = append(value, "", text);
	unsetenv(option->variable);
	return err;
}

static int export(const struct option_row *option, const char *value)
{
	if (option->variable && setenv(option->variable, value, true))
		return refuse(ENOMEM, "out of memory");
	return 0;
}

/* Rewords the refusal so that it starts with what the user wrote: the option, or its variable. */
static int blame(const struct option_row *option, bool typed)
{
	const char *name = typed ? option->name : option->variable, *reason = log_reason();
	size_t length = option->variable ? strlen(option->variable) : 0;

	if (length && !strncmp(reason, option->variable, length))
		return refuse(EINVAL, "%s%s", name, reason + length);
	return refuse(EINVAL, "%s: %s", name, reason);
}

static int settle(const struct option_row *option, char **value, bool typed)
{
	int err = export(option, *value);

	if (!err && option->check)
		err = option->check(value);
	return err ? blame(option, typed) : export(option, *value);
}

int cli_parse(const struct cli_verb *verb, char **argv, struct cli_args *args)
{
	int err = take_words(verb, argv, args);

	for (size_t i = 0; !err && i < OPTION_COUNT; i++)
		if (has(verb->options, i) && options[i].variable)
			err = take_variable(&options[i], &args->value[i]);
	for (size_t i = 0; !err && i < OPTION_COUNT; i++) {
		if (args->value[i])
			err = settle(&options[i], &args->value[i], has(args->typed, i));
		else if (has(verb->required, i))
			err = refuse(EINVAL, "%s needs %s %s", verb->name, options[i].name,
				     options[i].value);
	}
	return err ? err : check_operands(verb, args->operands);
}

void cli_release(struct cli_args *args)
{
	for (size_t i = 0; i < OPTION_COUNT; i++)
		free(args->value[i]);
}

int cli_exclude(const struct cli_args *args, uint64_t set, const char *why)
{
	for (size_t i = 0; i < OPTION_COUNT; i++)
		if (has(args->typed & set, i))
			return refuse(EINVAL, "%s %s", options[i].name, why);
	return 0;
}
