/* SPDX-License-Identifier: MIT */
/* `bareverbs env`: the environment that `run` would give a program, for others to start it in. */
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/report.h"
#include "cli/run.h"
#include "util/log.h"

/* These need no quotes in any shell. */
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%"

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* BAREVERBS_RUN_* belong to a run that this process happens to be inside. */
static bool is_ours(const char *entry, bool needs_search_path)
{
	if (starts_with(entry, "BAREVERBS_"))
		return !starts_with(entry, "BAREVERBS_RUN_") && strchr(entry, '=');
	return starts_with(entry, "LD_PRELOAD=") || starts_with(entry, "ASAN_OPTIONS=") ||
	       (needs_search_path && starts_with(entry, "LD_LIBRARY_PATH="));
}

static void print_export(const char *name, const char *value)
{
	const char *quote = *value && !value[strspn(value, PLAIN)] ? "" : "'";

	printf("export %s=%s", name, quote);
	for (; *value; value++) {
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	}
	printf("%s\n", quote);
}

static bool is_utf8(const char *text)
{
	const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
	bool valid = true;

	if (utf8) {
		const locale_t before = uselocale(utf8);

		valid = mbstowcs(NULL, text, 0) != (size_t)-1;
		uselocale(before);
		freelocale(utf8);
	}
	return valid;
}

static int check_printable(const char *name, const char *value, const struct cli_args *args)
{
	if (args->value[OPTION_PLAIN] && strpbrk(value, "\r\n"))
		return refuse(EINVAL, "%s holds a line break, which --plain cannot show", name);
	if (args->value[OPTION_JSON] && !is_utf8(value))
		return refuse(EINVAL, "%s is not UTF-8, which --json cannot show", name);
	return 0;
}

/* Nothing is printed unless all can be. */
static int print(struct json_object *variables, const struct cli_args *args)
{
	json_object_object_foreach(variables, checked, text)
		if (check_printable(checked, json_object_get_string(text), args))
			return -EINVAL;
	if (args->value[OPTION_JSON]) {
		report_print_json(variables);
		return 0;
	}
	json_object_object_foreach(variables, name, value) {
		if (args->value[OPTION_PLAIN])
			printf("%s=%s\n", name, json_object_get_string(value));
		else
			print_export(name, json_object_get_string(value));
	}
	return 0;
}

static int add_variable(struct json_object *variables, const char *entry)
{
	char *name = strndup(entry, strcspn(entry, "="));
	struct json_object *value = json_object_new_string(strchr(entry, '=') + 1);
	const bool added = name && value && !json_object_object_add(variables, name, value);

	free(name);
	if (added)
		return 0;
	json_object_put(value);
	return refuse(ENOMEM, "out of memory");
}

static int check_combination(const struct cli_args *args)
{
	if (args->typed & OPTION(REQUIRE_TRAFFIC))
		return refuse(EINVAL,
			      "--require-traffic needs a process that waits for the end; put "
			      "`bareverbs run --require-traffic --` before the runner");
	if (args->value[OPTION_JSON] && args->value[OPTION_PLAIN])
		return refuse(EINVAL, "--json and --plain are two formats; choose one");
	return run_check(args);
}

int env_main(const struct cli_args *args)
{
	struct json_object *variables;
	const char *preloaded;
	int err = 0;

	if (check_combination(args))
		return cli_misuse();
	if (run_prepare(args))
		return cli_fail();
	unsetenv("BAREVERBS_REQUIRE_TRAFFIC");

	/* A library that is preloaded by its name alone is found through LD_LIBRARY_PATH. */
	preloaded = strstr(getenv("LD_PRELOAD") ?: "", "/libbareverbs");
	variables = report_new();
	for (char **entry = environ; !err && *entry; entry++)
		if (is_ours(*entry, !preloaded))
			err = add_variable(variables, *entry);
	err = err ?: print(variables, args);
	json_object_put(variables);
	return err ? cli_fail() : EXIT_SUCCESS;
}
