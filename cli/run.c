/* SPDX-License-Identifier: MIT */
/* `bareverbs run`: preloads the libraries that stand beside this program, and starts PROGRAM. */
#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bus/bus.h"
#include "cli/run.h"
#include "util/log.h"

/* As a shell has them. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

#define DRIVER_STEM "libbareverbs.so"

struct library {
	const char *name;
	const char *folders[2]; /* from this program's: in the build tree, and once installed */
};

static const struct library driver = { DRIVER_STEM ".0", { "../driver/abi", LIBDIR } };
static const struct library emulation = { "libbareverbs-vfio.so",
					  { "../frontends/preload", LIBDIR "/bareverbs" } };

/* Puts @item at the head of the list in @variable, and nowhere else. */
static int prepend(const char *variable, const char *item)
{
	const char *rest = getenv(variable) ?: "";
	char *list = malloc(strlen(item) + strlen(rest) + sizeof(":")), *end;
	int failed;

	if (!list)
		return refuse(ENOMEM, "out of memory");
	end = stpcpy(list, item);
	for (bool more = *rest; more;) {
		const size_t length = strcspn(rest, ":");

		if (length != strlen(item) || strncmp(rest, item, length) != 0)
			end += sprintf(end, ":%.*s", (int)length, rest);
		more = rest[length];
		rest += length + 1;
	}
	failed = setenv(variable, list, true);
	free(list);
	return failed ? refuse(ENOMEM, "out of memory") : 0;
}

/* The loader splits LD_PRELOAD at blanks too, but its search path only at colons and semicolons. */
static int preload_from(const char *folder, const char *name, const char *path)
{
	int err;

	if (!strpbrk(folder, " :"))
		return prepend("LD_PRELOAD", path);
	if (strpbrk(folder, ":;"))
		return refuse(EINVAL,
			      "cannot preload from \"%s\": move it to a path without : or ;",
			      folder);
	err = prepend("LD_LIBRARY_PATH", folder);
	return err ? err : prepend("LD_PRELOAD", name);
}

static int preload(const struct library *library)
{
	char self[PATH_MAX], folder[PATH_MAX], path[2 * PATH_MAX];
	const char *home;

	if (!realpath("/proc/self/exe", self))
		return refuse(ENOENT, "cannot find this program through /proc/self/exe: %m");
	home = dirname(self);
	for (size_t i = 0; i < ARRAY_SIZE(library->folders); i++) {
		snprintf(path, sizeof(path), "%s/%s", home, library->folders[i]);
		if (!realpath(path, folder))
			continue;
		snprintf(path, sizeof(path), "%s/%s", folder, library->name);
		if (!access(path, R_OK))
			return preload_from(folder, library->name, path);
	}
	return refuse(ENOENT, "%s is not in %s/%s; install bareverbs again", library->name, home,
		      library->folders[1]);
}

/*
 * gcc's AddressSanitizer refuses to start unless it is the first library, lest another hide its
 * malloc(). Ours do not. The user's own options come later, and so prevail.
 */
static int allow_sanitized_programs(void)
{
	static const char option[] = "verify_asan_link_order=0";

	return strstr(getenv("ASAN_OPTIONS") ?: "", option) ? 0 : prepend("ASAN_OPTIONS", option);
}

/* Libraries that were built with a sanitizer need its runtime to be loaded before all else. */
static int preload_sanitizer(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	Dl_info runtime;

	if (dladdr(dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path"), &runtime))
		return prepend("LD_PRELOAD", runtime.dli_fname);
#endif
	return 0;
}

/* A process sees in sysfs the card of an ancestor, but of none before this one. */
static int name_first_process(void)
{
	char pid[16];

	snprintf(pid, sizeof(pid), "%d", getpid());
	return setenv("BAREVERBS_RUN_PID", pid, true) ? refuse(ENOMEM, "out of memory") : 0;
}

static unsigned int kinds_of(const struct cli_args *args)
{
	return card_kinds(args->value[OPTION_DEVICE]) |
	       (args->value[OPTION_CARDS] ? CARD_EMBEDDED : 0);
}

int run_prepare(const struct cli_args *args)
{
	const unsigned int kinds = kinds_of(args);
	bool stock = args->value[OPTION_STOCK];
	int err = card_diagnose(args->value[OPTION_DEVICE]);

	if (!err && (stock || kinds & CARD_EMULATED))
		err = preload(&emulation);
	if (!err && !stock)
		err = preload(&driver);
	if (!err && setenv("BAREVERBS_CM", "ours", false))
		err = refuse(ENOMEM, "out of memory");
	return err ?: allow_sanitized_programs() ?: preload_sanitizer();
}

static int check_stock(const struct cli_args *args, unsigned int kinds)
{
	if (kinds & CARD_REAL)
		return refuse(EINVAL,
			      "--stock shows the model only, so --device cannot name a card");
	if (strstr(getenv("LD_PRELOAD") ?: "", DRIVER_STEM))
		return refuse(EINVAL, "--stock cannot work while LD_PRELOAD holds the bareverbs "
				      "driver, as inside another `bareverbs run`");
	return cli_exclude(args, DRIVER_OPTIONS | DIRECT_OPTIONS | OPTION(CARDS),
			   "is for the bareverbs driver, which --stock leaves out");
}

/* The model is the default. The emulated /dev/vfio shows one, and a TAP device is one cable. */
static int settle_cards(const struct cli_args *args)
{
	static struct bus_card cards[BUS_MAX_CARDS];
	int models = 0, count;

	if (setenv("BAREVERBS_DEVICE", "model", false))
		return refuse(ENOMEM, "out of memory");
	count = bus_list(cards);
	for (int i = 0; i < count; i++)
		models += cards[i].ops == &bus_embedded;
	if (models > 1 && (args->value[OPTION_STOCK] || args->value[OPTION_TAP]))
		return refuse(EINVAL, "%s takes one modelled card, not %d",
			      args->value[OPTION_STOCK] ? "--stock" : "--tap", models);
	return count < 0 ? count : 0;
}

int run_check(const struct cli_args *args)
{
	const unsigned int kinds = kinds_of(args);
	int err = args->value[OPTION_STOCK] ? check_stock(args, kinds) : 0;

	if (!err && kinds & CARD_EMULATED && kinds != CARD_EMULATED)
		return refuse(EINVAL, "--device: " PCI_MODEL_ADDRESS " is the model behind an "
				      "emulated /dev/vfio, and cannot be combined with others");
	if (!err && !args->value[OPTION_CHECK])
		err = cli_exclude(args, OPTION(SUPPRESS) | OPTION(POISON_SENDS), "needs --check");
	return err ?: settle_cards(args) ?: card_check_options(args, kinds);
}

static int become_program(const struct cli_args *args)
{
	/* The demand is on the whole run, and not on each run that the program starts. */
	unsetenv("BAREVERBS_REQUIRE_TRAFFIC");
	if (name_first_process())
		return cli_fail();
	execvp(args->operands[0], args->operands);
	log_line("cannot run \"%s\": %m", args->operands[0]);
	return errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

int run_main(const struct cli_args *args)
{
	const bool counted = args->value[OPTION_STATS] && kinds_of(args) != CARD_REAL;

	if (run_check(args))
		return cli_misuse();
	if (run_prepare(args))
		return cli_fail();
	if (counted && keeper_start())
		log_line("--stats will miss processes that are killed: %s", log_reason());

	/* A container's first process would inherit the keeper, and could wait for it for ever. */
	if (judge_is_needed(args) || (counted && getpid() == 1))
		return judge_run(args, become_program);
	return become_program(args);
}
