/* SPDX-License-Identifier: MIT */
/* The faults by name: how each is written, and what it does. */
#include "model/faults.h"

#include <ctype.h>
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "util/env.h"
#include "util/log.h"

#define DAY_MS INT64_C(86400000)
#define LONGEST_DELAY_US 60000000

#define VALUE_MAX 80

struct fault_name;

/* A kind of value. parse() stores it, or is false; @expected then says what would have done. */
struct syntax {
	const char *placeholder, *expected;
	bool ranged;
	bool (*parse)(const struct fault_name *fault, const char *text, void *member);

	/* Writes "=VALUE", or nothing if the name says all. False if the fault is off. */
	bool (*format)(const void *member, char text[VALUE_MAX]);
	size_t size;
};

struct fault_name {
	const char *name;
	const struct syntax *syntax;
	size_t offset;
	const char *help;
	int64_t least;
	uint64_t most;
	const char *implied; /* the value when none is given; NULL if one must be */
};

/* Ignores case, and takes '-' and '_' for each other. */
static bool same_name(const char *name, const char *text, size_t length)
{
	if (strlen(name) != length)
		return false;
	for (size_t i = 0; i < length; i++) {
		bool both_dashes = strchr("-_", name[i]) && strchr("-_", text[i]);

		if (!both_dashes && tolower((uint8_t)name[i]) != tolower((uint8_t)text[i]))
			return false;
	}
	return true;
}

/* Decimal or hexadecimal. A leading zero does not mean octal. */
static bool read_number(const char *text, uint64_t *value)
{
	char *end;

	if (!isdigit((uint8_t)text[0]))
		return false;
	errno = 0;
	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	return !errno && !*end;
}

static bool parse_number(const struct fault_name *fault, const char *text, void *member)
{
	uint64_t *value = member;

	return read_number(text + (text[0] == '+'), value) && *value >= (uint64_t)fault->least &&
	       *value <= fault->most;
}

static bool parse_power(const struct fault_name *fault, const char *text, void *member)
{
	const uint64_t *value = member;

	return parse_number(fault, text, member) && !(*value & (*value - 1));
}

static bool parse_option(const struct fault_name *fault, const char *text, void *member)
{
	struct fault_option *option = member;
	bool negative = text[0] == '-';
	uint64_t size;

	if (!read_number(text + (negative || text[0] == '+'), &size) ||
	    size > (negative ? (uint64_t)-fault->least : fault->most))
		return false;
	*option = (struct fault_option){ true, negative ? -(int64_t)size : (int64_t)size };
	return true;
}

static bool parse_chance(const struct fault_name *fault, const char *text, void *member)
{
	/* The program's own locale may write its fractions with a comma. */
	locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
	double *chance = member;
	char *end;

	if (!plain)
		return false;
	*chance = strtod_l(text, &end, plain);
	freelocale(plain);
	if (end == text)
		return false;
	if (*end == '%') {
		*chance /= 100;
		end++;
	}
	return !*end && *chance >= 0 && *chance <= 1;
}

/* The words for on and off never get here. */
static bool parse_flag(const struct fault_name *fault, const char *text, void *member)
{
	*(bool *)member = !strcmp(text, "1");
	return *(bool *)member || !strcmp(text, "0");
}

static const struct {
	const char *name;
	uint16_t opcode;
} commands[] = {
#define COMMAND(name, opcode, stem) { #name, (opcode) },
#define OPAQUE(name, opcode) { #name, (opcode) },
#include "prm/commands.def"
};

static bool parse_trigger(const struct fault_name *fault, const char *text, void *member)
{
	struct fault_trigger *trigger = member;
	size_t length = strcspn(text, ":");

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!same_name(commands[i].name, text, length))
			continue;
		*trigger = (struct fault_trigger){ commands[i].opcode, 1 };
		return !text[length] ||
		       (read_number(text + length + 1, &trigger->nth) && trigger->nth);
	}
	trigger->opcode = 0;
	return read_number(text, &trigger->nth) && trigger->nth;
}

static bool format_number(const void *member, char text[VALUE_MAX])
{
	const uint64_t *value = member;

	snprintf(text, VALUE_MAX, "=%" PRIu64, *value);
	return *value;
}

static bool format_option(const void *member, char text[VALUE_MAX])
{
	const struct fault_option *option = member;

	snprintf(text, VALUE_MAX, "=%" PRId64, option->value);
	return option->set;
}

/* In whole numbers, for the same reason as above. */
static bool format_chance(const void *member, char text[VALUE_MAX])
{
	const uint64_t one = UINT64_C(1000000000000);
	const double *chance = member;
	const uint64_t parts = (uint64_t)(*chance * (double)one + 0.5);
	int length =
		snprintf(text, VALUE_MAX, "=%" PRIu64 ".%012" PRIu64, parts / one, parts % one);

	while (text[length - 1] == '0')
		length--;
	text[length - (text[length - 1] == '.')] = '\0';
	return *chance > 0;
}

static bool format_flag(const void *member, char text[VALUE_MAX])
{
	return *(const bool *)member;
}

static bool format_trigger(const void *member, char text[VALUE_MAX])
{
	const struct fault_trigger *trigger = member;

	if (!trigger->nth || trigger->nth == FAULT_AT_ONCE)
		return trigger->nth;
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (commands[i].opcode == trigger->opcode)
			return snprintf(text, VALUE_MAX, "=%s:%" PRIu64, commands[i].name,
					trigger->nth) > 0;
	return format_number(&trigger->nth, text);
}

/* clang-format off */
static const struct syntax number = {
	"N", "a whole number", true, parse_number, format_number, sizeof(uint64_t) };
static const struct syntax power = {
	"N", "a power of two", true, parse_power, format_number, sizeof(uint64_t) };
static const struct syntax option = {
	"N", "a whole number", true, parse_option, format_option, sizeof(struct fault_option) };
static const struct syntax chance = {
	"P", "a chance from 0 to 1, such as 0.05 or 5%", false,
	parse_chance, format_chance, sizeof(double) };
static const struct syntax flag = {
	NULL, "no value, or yes or no", false, parse_flag, format_flag, sizeof(bool) };
static const struct syntax which = {
	"WHICH", "a command: a count from 1, or a name such as ALLOC_PD or ALLOC_PD:3", false,
	parse_trigger, format_trigger, sizeof(struct fault_trigger) };
/* clang-format on */

#define AT(member) offsetof(struct faults, member)
#define FLAG(name, member, help)                         \
	{                                                \
		name, &flag, AT(member), help, 0, 0, "1" \
	}
#define CHANCE(name, member, help)                          \
	{                                                   \
		name, &chance, AT(member), help, 0, 0, NULL \
	}
#define NUMBER(name, member, least, most, help)                    \
	{                                                          \
		name, &number, AT(member), help, least, most, NULL \
	}
#define STRIKE(name, strike, help)                                   \
	{                                                            \
		name, &which, AT(triggers[strike]), help, 0, 0, NULL \
	}

/* clang-format off */
static const struct fault_name known[] = {
	NUMBER("seed", seed, 0, UINT64_MAX, "seeds every random choice"),

	NUMBER("cmd-latency-us", cmd_latency_us, 0, DAY_MS * 1000,
	       "each command takes N microseconds"),
	STRIKE("cmd-stuck", FAULT_CMD_STUCK, "the command never completes"),
	STRIKE("cmd-late", FAULT_CMD_LATE, "the command runs and completes late"),
	NUMBER("cmd-late-ms", cmd_late_ms, 1, DAY_MS, "how late, in place of 1000 milliseconds"),
	STRIKE("cmd-fail", FAULT_CMD_FAIL, "firmware answers with an internal error"),
	STRIKE("cmd-undelivered", FAULT_CMD_UNDELIVERED, "the command never reaches firmware"),
	{ "cmd-duplicate", &chance, AT(cmd_duplicate), "completion events come twice", 0, 0, "1" },
	{ "cmd-slots", &power, AT(cmd_slots), "the queue has N slots, not 32", 1, 32, NULL },
	CHANCE("lost-interrupts", lost_interrupts, "interrupts are lost"),

	NUMBER("page-storm", page_storm, 1, 1 << 20, "bursts of N page requests as commands run"),
	{ "page-request", &option, AT(page_request),
	  "one request for N pages, or an offer if N is negative", INT32_MIN, INT32_MAX, NULL },
	NUMBER("page-cycle", page_cycle, 1, 1 << 21, "firmware asks for N pages, then returns them"),
	FLAG("page-bogus", page_bogus, "unknown, repeated and unaligned pages are returned"),
	FLAG("page-reject", page_reject, "firmware refuses the pages that its events asked for"),

	NUMBER("boot-delay-ms", boot_delay_ms, 0, DAY_MS, "each boot takes N milliseconds"),
	FLAG("boot-fail", boot_fail, "firmware never finishes booting"),
	FLAG("no-umem", no_umem, "the card lacks user memory for DEVX"),
	FLAG("no-fast-teardown", no_fast_teardown, "the card lacks fast teardown"),
	FLAG("refuse-fast-teardown", refuse_fast_teardown, "it offers fast teardown, then refuses"),
	FLAG("stuck-fast-teardown", stuck_fast_teardown, "fast teardown never finishes"),

	STRIKE("crash", FAULT_CRASH, "firmware crashes, and says so in its health buffer"),
	{ "frozen-health", &which, AT(triggers[FAULT_FROZEN_HEALTH]),
	  "the health counter stops", 0, 0, "1" },
	STRIKE("remove", FAULT_REMOVE, "the card vanishes: every read gives all ones"),

	{ "link-down", &option, AT(link_down_ms),
	  "the link is down, or drops N milliseconds after start", 0, DAY_MS, "0" },
	NUMBER("link-delay-ms", link_delay_ms, 0, DAY_MS, "the link takes N milliseconds to train"),
	FLAG("port-init", port_init, "no subnet manager: the InfiniBand port stays in INIT"),
	FLAG("no-ib-virt", no_ib_virt, "the InfiniBand port answers only management packets"),
	FLAG("l2-table", l2_table, "the Ethernet port hears only a MAC that is in its L2 table"),
	FLAG("vf", vf, "the Ethernet card is a virtual function, under a kernel's driver"),
	CHANCE("loss", loss, "packets are lost"),
	CHANCE("duplicate", duplicate, "packets arrive twice"),
	CHANCE("reorder", reorder, "packets are overtaken"),
	NUMBER("delay-us", delay_us, 0, LONGEST_DELAY_US, "packets arrive N microseconds late"),

	NUMBER("dma-map-fail", dma_map_fail, 1, UINT64_MAX, "the Nth DMA mapping fails"),
	NUMBER("dma-map-limit", dma_map_limit, 1, UINT32_MAX, "N mappings at once, not 65535"),
	NUMBER("memlock-kib", memlock_kib, 1, UINT64_C(1) << 40, "N KiB can be pinned at once"),
	{ "iommu-page-kib", &power, AT(iommu_page_kib),
	  "the IOMMU's pages are N KiB, not 4", 4, 2048, NULL },
	NUMBER("iommu-bits", iommu_bits, 32, 64, "the IOMMU's addresses have N bits, not 48"),
	FLAG("no-iommu", no_iommu, "the host has no IOMMU"),
};
/* clang-format on */

/* These say what kind of card or host it is, which a driver asks only once. */
static const size_t fixed[] = {
	AT(cmd_slots),	AT(no_umem),	  AT(no_fast_teardown), AT(no_ib_virt),	 AT(l2_table),
	AT(vf),		AT(dma_map_fail), AT(dma_map_limit),	AT(memlock_kib), AT(iommu_page_kib),
	AT(iommu_bits), AT(no_iommu),
};

static bool is_fixed(const struct fault_name *fault)
{
	for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
		if (fixed[i] == fault->offset)
			return true;
	return false;
}

static int refuse_value(const struct fault_name *fault, const char *item)
{
	if (fault->syntax->ranged)
		return refuse(EINVAL, "fault \"%s\": %s takes %s from %" PRId64 " to %" PRIu64,
			      item, fault->name, fault->syntax->expected, fault->least,
			      fault->most);
	return refuse(EINVAL, "fault \"%s\": %s takes %s", item, fault->name,
		      fault->syntax->expected);
}

static bool means(bool on, const char *value)
{
	static const char *const words[][2] = { { "off", "on" },
						{ "no", "yes" },
						{ "false", "true" } };

	for (size_t i = 0; value && i < ARRAY_SIZE(words); i++)
		if (!strcasecmp(value, words[i][on]))
			return true;
	return false;
}

/* Refuses with a message. *@value is NULL if the item has none, or says only "on". */
static int find_fault(const char *item, const struct fault_name **found, const char **value)
{
	const size_t length = strcspn(item, "=");

	*value = item[length] && !means(true, item + length + 1) ? item + length + 1 : NULL;
	for (*found = known; *found < known + ARRAY_SIZE(known); ++*found)
		if (same_name((*found)->name, item, length))
			return 0;
	return refuse(EINVAL, "unknown fault \"%s\"; `bareverbs run --fault help` lists them",
		      item);
}

static void turn_off(const struct fault_name *fault, struct faults *faults)
{
	memset((char *)faults + fault->offset, 0, fault->syntax->size);
}

static int set_value(const struct fault_name *fault, const char *item, const char *value,
		     struct faults *faults)
{
	value = value ?: fault->implied;
	if (means(false, value))
		turn_off(fault, faults);
	else if (!value || !fault->syntax->parse(fault, value, (char *)faults + fault->offset))
		return refuse_value(fault, item);
	return 0;
}

static int parse_item(const char *item, struct faults *faults)
{
	const struct fault_name *fault;
	const char *value;

	return find_fault(item, &fault, &value) ?: set_value(fault, item, value, faults);
}

int faults_parse(const char *list, struct faults *faults)
{
	struct faults parsed = *faults;
	char item[FAULT_ITEM_MAX];
	int more;

	while ((more = env_next_item(&list, item, sizeof(item))) > 0) {
		int err = parse_item(item, &parsed);

		if (err)
			return err;
	}
	if (more < 0)
		return more;
	*faults = parsed;
	return 0;
}

/* Without a WHICH, the card dies at once, and a fault of a command strikes the next. */
static void strike_soon(const struct fault_name *fault, struct faults *faults)
{
	const size_t strike = (fault->offset - AT(triggers)) / sizeof(faults->triggers[0]);

	faults->triggers[strike] =
		(struct fault_trigger){ .nth = strike >= FAULT_CRASH ? FAULT_AT_ONCE : 1 };
}

int faults_change(struct faults *faults, const char *item, fault_follower *follow, void *opaque)
{
	struct faults changed = *faults;
	const struct fault_name *fault;
	const char *value;
	int err = find_fault(item, &fault, &value);

	if (err)
		return err;
	if (is_fixed(fault))
		return refuse(EINVAL,
			      "%s cannot change on a running card; start the program with --fault",
			      fault->name);
	if (!value && fault->syntax == &which)
		strike_soon(fault, &changed);
	else
		err = set_value(fault, item, value, &changed);
	if (err)
		return err;
	*faults = changed;
	if (follow)
		follow(opaque, fault->offset);
	return 0;
}

void faults_end_all(struct faults *faults, fault_follower *follow, void *opaque)
{
	for (const struct fault_name *fault = known; fault < known + ARRAY_SIZE(known); fault++) {
		if (is_fixed(fault) || fault->offset == AT(seed))
			continue;
		turn_off(fault, faults);
		follow(opaque, fault->offset);
	}
}

void faults_format(const struct faults *faults, char *list, size_t size)
{
	size_t used = 0;

	*list = '\0';
	for (const struct fault_name *fault = known; fault < known + ARRAY_SIZE(known); fault++) {
		char value[VALUE_MAX] = "";

		if (!fault->syntax->format((const char *)faults + fault->offset, value))
			continue;
		if (fault->implied && *value && !strcmp(value + 1, fault->implied))
			*value = '\0';
		if (used + 1 + strlen(fault->name) + strlen(value) < size)
			used += snprintf(list + used, size - used, "%s%s%s", used ? "," : "",
					 fault->name, value);
	}
}

void faults_print_help(FILE *stream)
{
	fputs("Faults, for --fault or BAREVERBS_FAULT, separated by commas:\n", stream);
	for (const struct fault_name *fault = known; fault < known + ARRAY_SIZE(known); fault++) {
		const char *placeholder = fault->syntax->placeholder;
		char usage[48];

		if (!placeholder)
			snprintf(usage, sizeof(usage), "%s", fault->name);
		else
			snprintf(usage, sizeof(usage), fault->implied ? "%s[=%s]" : "%s=%s",
				 fault->name, placeholder);
		fprintf(stream, "  %-23s %s\n", usage, fault->help);
	}
	fputs("\nP is a chance, such as 0.05 or 5%. WHICH is one command: 7 for the seventh, "
	      "ALLOC_PD\n"
	      "for the first of that name, ALLOC_PD:3 for the third. Such a fault strikes once.\n",
	      stream);
}
