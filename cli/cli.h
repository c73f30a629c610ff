/* SPDX-License-Identifier: MIT */
/* The bareverbs command: its verbs, their options, and what they share. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include <stdio.h>

#include "bus/sysfs.h"

/* Beside EXIT_SUCCESS and EXIT_FAILURE: the command line was wrong. */
#define EXIT_USAGE 2

/* Options are checked in this order. */
enum cli_option {
	OPTION_SOCKET,
	OPTION_DEVICE,
	OPTION_CARDS,
	OPTION_NAME,
	OPTION_STOCK,
	OPTION_DIRECT,
	OPTION_NO_DIRECT,
	OPTION_LINK,
	OPTION_FABRIC,
	OPTION_NETDEV,
	OPTION_TAP,
	OPTION_ADDRESS,
	OPTION_GATEWAY,
	OPTION_NEIGHBOR,
	OPTION_MAC,
	OPTION_MTU,
	OPTION_VLAN,
	OPTION_TOS,
	OPTION_LINK_WAIT,
	OPTION_FAULT,
	OPTION_CMD_TIMEOUT,
	OPTION_PCAP,
	OPTION_STATS,
	OPTION_REQUIRE_TRAFFIC,
	OPTION_CHECK,
	OPTION_SUPPRESS,
	OPTION_POISON_SENDS,
	OPTION_INTERVAL,
	OPTION_TRACE, /* after every check, whose refusal the trace would repeat */
	OPTION_DRY_RUN,
	OPTION_FORCE,
	OPTION_JSON,
	OPTION_PLAIN,
	OPTION_COUNT,
};

#define OPTION(name) (UINT64_C(1) << OPTION_##name)

/* What only a modelled card heeds. */
#define MODEL_OPTIONS                                                                   \
	(OPTION(LINK) | OPTION(FABRIC) | OPTION(NETDEV) | OPTION(TAP) | OPTION(FAULT) | \
	 OPTION(PCAP) | OPTION(STATS))

#define DIRECT_OPTIONS (OPTION(DIRECT) | OPTION(NO_DIRECT))

/* What only our driver heeds. */
#define DRIVER_OPTIONS                                                                      \
	(OPTION(ADDRESS) | OPTION(GATEWAY) | OPTION(NEIGHBOR) | OPTION(MAC) | OPTION(MTU) | \
	 OPTION(VLAN) | OPTION(TOS) | OPTION(LINK_WAIT) | OPTION(CMD_TIMEOUT) | OPTION(NAME))

/*
 * By the time a verb runs, each value has been checked and, if the option has a BAREVERBS_*
 * variable, exported there. The variable also stands in for an option that was not typed.
 */
struct cli_args {
	/* NULL if absent; "1" for a flag; commas between repeats. --no-direct is --direct's "0". */
	char *value[OPTION_COUNT];
	uint64_t typed; /* OPTION() bits */
	char **operands; /* ends with NULL */
};

struct cli_verb {
	const char *name, *synopsis, *summary, *details, *examples;
	uint64_t options, required; /* OPTION() bits */
	const char *operand; /* what one is called, if one is needed */
	enum { OPERAND_NONE, OPERAND_OPTIONAL, OPERAND_ONE, OPERAND_ANY, OPERAND_COMMAND } operands;
	int (*main)(const struct cli_args *args); /* gives the exit status */
};

/* 0 to go on, 1 if help was asked for and given, or a refusal that names the mistake. */
int cli_parse(const struct cli_verb *verb, char **argv, struct cli_args *args);
void cli_release(struct cli_args *args);
void cli_print_help(const struct cli_verb *verb);

/* Refuses the first option of @set that was typed, with its name and then @why. */
int cli_exclude(const struct cli_args *args, uint64_t set, const char *why);

/* Print log_reason(), and give EXIT_FAILURE or EXIT_USAGE. */
int cli_fail(void);
int cli_misuse(void);

/* Takes a PCI address, or the name of the card's network interface or RDMA device. */
int card_resolve(const char *name, struct pci_address *pci);

/* The model inside the driver, the model behind an emulated /dev/vfio, or a card. */
enum card_kind { CARD_EMBEDDED = 1 << 0, CARD_EMULATED = 1 << 1, CARD_REAL = 1 << 2 };

/* Both take the value of --device. The second refuses a real card that cannot be opened. */
unsigned int card_kinds(const char *list);
int card_diagnose(const char *list);

/* For the verbs that open one card themselves: leaves it alone in BAREVERBS_DEVICE. */
int card_choose(const struct cli_args *args);

/* The ConnectX functions of this machine, in static storage. */
const struct sysfs_function *card_list(size_t *count);

/* Refuses options that were typed for the model, if @kinds has none. */
int card_check_options(const struct cli_args *args, unsigned int kinds);

/* For `fabric watch`. Refuses with a message. */
int fabric_read_interval(uint64_t *ms);

int run_main(const struct cli_args *args);
int env_main(const struct cli_args *args);
int fabric_main(const struct cli_args *args);
int demo_main(const struct cli_args *args);
int list_main(const struct cli_args *args);
int doctor_main(const struct cli_args *args);
int bind_main(const struct cli_args *args);
int unbind_main(const struct cli_args *args);
int info_main(const struct cli_args *args);
int selftest_main(const struct cli_args *args);
int serve_main(const struct cli_args *args);
int share_main(const struct cli_args *args);

#endif
