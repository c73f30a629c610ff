/* SPDX-License-Identifier: MIT */
/* The table of verbs, and the choice of one. */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "util/log.h"

#define CARD_OPTIONS (MODEL_OPTIONS | DRIVER_OPTIONS | OPTION(DEVICE) | OPTION(TRACE))
#define RUN_OPTIONS                                                                                \
	(CARD_OPTIONS | OPTION(CARDS) | OPTION(STOCK) | DIRECT_OPTIONS | OPTION(REQUIRE_TRAFFIC) | \
	 OPTION(CHECK) | OPTION(SUPPRESS) | OPTION(POISON_SENDS))

#define NAMING "PCI is an address, or the name of the card's interface or RDMA device.\n"

/* clang-format off */
static const struct cli_verb verbs[] = {
	{
		.name = "run",
		.synopsis = "[OPTION...] -- PROGRAM [ARGUMENT...]",
		.summary = "run an unmodified verbs program on the driver",
		.details = "Without --device, each process gets a modelled card of its own, model0.\n"
			   "The exit status and the signals are the program's.\n",
		.examples = "  bareverbs run -- ibv_devinfo -v\n"
			    "  bareverbs run --check --require-traffic -- ./my-test\n"
			    "  bareverbs run --link roce --fault loss=0.05 -- ./my-test\n"
			    "  bareverbs run --device 3b:00.0 -- ib_write_bw\n",
		.options = RUN_OPTIONS,
		.operand = "PROGRAM",
		.operands = OPERAND_COMMAND,
		.main = run_main,
	},
	{
		.name = "env",
		.synopsis = "[OPTION...]",
		.summary = "print the environment of `run`, for shells and test runners",
		.details = "Every program that is started in it gets the driver. Nothing waits for them,\n"
			   "so a finding of --check fails only its process, and --require-traffic is refused.\n",
		.examples = "  eval \"$(bareverbs env --name mlx5)\"\n"
			    "  bareverbs env --plain --link roce >> \"$GITHUB_ENV\"\n",
		.options = RUN_OPTIONS | OPTION(JSON) | OPTION(PLAIN),
		.main = env_main,
	},
	{
		.name = "fabric",
		.synopsis = "[OPTION...] [list|watch|fault|partition|heal] [CARDS...] [FAULT...]",
		.summary = "see and disturb the running cards of a fabric",
		.details = "\n"
			   "  list [CARDS]          each card's process, address, counters and faults\n"
			   "  watch [CARDS]         their rates, until interrupted\n"
			   "  fault CARDS FAULT...  turn faults on, or off with NAME=off\n"
			   "  partition CARDS...    cut each group of cards off from all others\n"
			   "  heal [CARDS]          end their faults, and the partition\n\n"
			   "CARDS has commas between any of: PID, PID/DEVICE, DEVICE, a program's name,\n"
			   "lid:N, an IP address, a GID, a GUID, a MAC, or `all`.\n",
		.examples = "  bareverbs fabric --fabric lab --json\n"
			    "  bareverbs fabric fault 4242 link-down\n"
			    "  bareverbs fabric fault all loss=5% delay-us=200\n"
			    "  bareverbs fabric partition 4242,4243\n"
			    "  bareverbs fabric heal\n",
		.options = OPTION(FABRIC) | OPTION(LINK) | OPTION(INTERVAL) | OPTION(JSON),
		.operands = OPERAND_ANY,
		.main = fabric_main,
	},
	{
		.name = "demo",
		.synopsis = "[OPTION...]",
		.summary = "show bring-up, a verified transfer and teardown, on the model",
		.details = "Needs no card and no privilege.\n",
		.examples = "  bareverbs demo\n"
			    "  bareverbs demo --link roce --fault loss=0.001\n",
		.options = OPTION(LINK) | OPTION(FAULT) | OPTION(CMD_TIMEOUT) | OPTION(PCAP) |
			   OPTION(STATS) | OPTION(TRACE),
		.main = demo_main,
	},
	{
		.name = "list",
		.synopsis = "[--json]",
		.summary = "list the ConnectX functions, with driver, IOMMU group and NUMA node",
		.details = "",
		.examples = "  bareverbs list\n"
			    "  bareverbs list --json\n",
		.options = OPTION(JSON),
		.main = list_main,
	},
	{
		.name = "doctor",
		.synopsis = "[--json] [PCI]",
		.summary = "find what keeps a card from opening, and the cure",
		.details = NAMING "Without one, it examines every card. It fails if any check does.\n",
		.examples = "  bareverbs doctor\n"
			    "  bareverbs doctor 3b:00.0\n",
		.options = OPTION(JSON),
		.operands = OPERAND_OPTIONAL,
		.main = doctor_main,
	},
	{
		.name = "bind",
		.synopsis = "[--dry-run] [--force] PCI",
		.summary = "take a card from the kernel's driver, and give it to vfio-pci",
		.details = NAMING "The card's interfaces vanish, so one that is up needs --force.\n"
			   "If a step fails, those before it are undone.\n",
		.examples = "  bareverbs bind --dry-run 3b:00.0\n"
			    "  sudo bareverbs bind mlx5_0\n",
		.options = OPTION(DRY_RUN) | OPTION(FORCE),
		.operand = "PCI address",
		.operands = OPERAND_ONE,
		.main = bind_main,
	},
	{
		.name = "unbind",
		.synopsis = "[--dry-run] [--force] PCI",
		.summary = "give a card back to the kernel's driver",
		.details = "With --force, a process that holds the card is asked for it, and awaited.\n"
			   "If a step fails, those before it are undone.\n",
		.examples = "  sudo bareverbs unbind 3b:00.0\n",
		.options = OPTION(DRY_RUN) | OPTION(FORCE),
		.operand = "PCI address",
		.operands = OPERAND_ONE,
		.main = unbind_main,
	},
	{
		.name = "info",
		.synopsis = "[OPTION...]",
		.summary = "show a card's firmware, port, health and capabilities",
		.details = "It opens the card, which must be free or shared. The default is the model.\n",
		.examples = "  bareverbs info --link roce\n"
			    "  bareverbs info --device 3b:00.0 --json\n",
		.options = CARD_OPTIONS | OPTION(JSON),
		.main = info_main,
	},
	{
		.name = "selftest",
		.synopsis = "[OPTION...]",
		.summary = "test bring-up, loopback traffic, windows, paging and teardown",
		.details = "Its output is a report to attach to a bug. The default is the model.\n",
		.examples = "  bareverbs selftest\n"
			    "  bareverbs selftest --device 3b:00.0 --json > report.json\n",
		.options = CARD_OPTIONS | OPTION(JSON),
		.main = selftest_main,
	},
	{
		.name = "serve",
		.synopsis = "--socket PATH [OPTION...]",
		.summary = "offer the model to a virtual machine, as a vfio-user PCI device",
		.details = "Serves one client at a time, until it is interrupted.\n"
			   "Linux's own driver in the guest needs the default link, ib.\n",
		.examples = "  bareverbs serve --socket /tmp/card.sock\n"
			    "  bareverbs serve --socket /tmp/card.sock --fabric lab --trace\n",
		.options = MODEL_OPTIONS | OPTION(SOCKET) | OPTION(TRACE),
		.required = OPTION(SOCKET),
		.main = serve_main,
	},
	{
		.name = "share",
		.synopsis = "--device PCI | --netdev IFACE [OPTION...] [-- COMMAND [ARGUMENT...]]",
		.summary = "hold a card, or an IP address, for several processes of this user",
		.details = "Any process of this user that opens the card then attaches to it. With a\n"
			   "command, which runs as under `bareverbs run`, that lasts until it ends;\n"
			   "without one, until a signal. Clients are not protected from each other.\n",
		.examples = "  bareverbs share --device 3b:00.0 -- mpirun -n 8 ./job\n"
			    "  bareverbs share --device 3b:00.0 --address 10.0.0.1/24 &\n"
			    "  bareverbs share --netdev eth0 -- mpirun -n 8 ./job\n",
		.options = DRIVER_OPTIONS | OPTION(DEVICE) | OPTION(NETDEV) | OPTION(FAULT) |
			   OPTION(PCAP) | OPTION(STATS) | DIRECT_OPTIONS | OPTION(TRACE) |
			   OPTION(REQUIRE_TRAFFIC) | OPTION(CHECK) | OPTION(SUPPRESS) | OPTION(POISON_SENDS),
		.operands = OPERAND_COMMAND,
		.main = share_main,
	},
};
/* clang-format on */

int cli_fail(void)
{
	fflush(stdout);
	log_line("%s", log_reason());
	return EXIT_FAILURE;
}

int cli_misuse(void)
{
	cli_fail();
	return EXIT_USAGE;
}

static void print_verbs(FILE *stream)
{
	fputs("Usage: bareverbs VERB [OPTION...]\n\n"
	      "A userspace driver for ConnectX cards, and a software ConnectX to run it on.\n\n"
	      "Verbs:\n",
	      stream);
	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		fprintf(stream, "  %-9s %s\n", verbs[i].name, verbs[i].summary);
	fputs("\nExamples:\n"
	      "  bareverbs demo\n"
	      "  bareverbs run -- ibv_devinfo\n"
	      "  bareverbs run --help\n"
	      "  bareverbs --version\n",
	      stream);
}

static int start(const struct cli_verb *verb, char **argv)
{
	struct cli_args args = { 0 };
	int status = cli_parse(verb, argv, &args);

	if (status < 0) {
		status = cli_misuse();
		log_line("see `bareverbs %s --help`", verb->name);
	} else {
		status = status ? EXIT_SUCCESS : verb->main(&args);
	}
	cli_release(&args);
	return status;
}

static int dispatch(char **argv)
{
	bool help = !strcmp(*argv, "help") || !strcmp(*argv, "--help") || !strcmp(*argv, "-h");

	if (!strcmp(*argv, "--version")) {
		puts("bareverbs " BAREVERBS_VERSION);
		return EXIT_SUCCESS;
	}
	if (help && !*++argv) {
		print_verbs(stdout);
		return EXIT_SUCCESS;
	}
	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++) {
		if (strcmp(*argv, verbs[i].name) != 0)
			continue;
		if (!help)
			return start(&verbs[i], argv + 1);
		cli_print_help(&verbs[i]);
		return EXIT_SUCCESS;
	}
	log_line("\"%s\" is not a verb; see `bareverbs --help`", *argv);
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	int status;

	if (argc < 2) {
		print_verbs(stderr);
		return EXIT_USAGE;
	}
	status = dispatch(argv + 1);
	if (fflush(stdout) || ferror(stdout)) {
		log_line("cannot write to standard output: %m");
		return EXIT_FAILURE;
	}
	return status;
}
