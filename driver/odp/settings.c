/* SPDX-License-Identifier: MIT */
/* Reads the mode and the budget, which by default is half of what this process may pin. */
#include "odp/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/env.h"
#include "util/log.h"
#include "util/memlock.h"

#define LEAST_PAGES 16

static uint64_t default_budget(uint64_t page)
{
	uint64_t limit = min_u64((uint64_t)sysconf(_SC_PHYS_PAGES) * page, memlock_limit());

	return max_u64(limit / 2, LEAST_PAGES * page);
}

/* "65536", "32M", "32 MiB", "1.5gb". Gives 0 for anything else. */
static uint64_t parse_size(const char *text)
{
	static const char units[] = "kmgt";
	const char *unit;
	char *rest;
	double size = strtod(text, &rest);

	rest += strspn(rest, " \t");
	unit = *rest ? strchr(units, tolower((unsigned char)*rest)) : NULL;
	if (unit) {
		size *= (double)(KIB << 10 * (unit - units));
		rest += 1 + (tolower((unsigned char)rest[1]) == 'i');
	}
	rest += tolower((unsigned char)*rest) == 'b';
	return !rest[strspn(rest, " \t")] && size >= 0 && size < 0x1p62 ? (uint64_t)size : 0;
}

int odp_settings_read(struct odp_settings *settings)
{
	const char *mode = env_text("BAREVERBS_ODP"), *budget = env_text("BAREVERBS_ODP_BUDGET");
	const uint64_t page = (uint64_t)getpagesize();

	*settings = (struct odp_settings){
		.manual = mode && !strcasecmp(mode, "manual"),
		.budget = budget ? parse_size(budget) : default_budget(page),
	};
	if (mode && !env_flag("BAREVERBS_ODP"))
		return refuse(EOPNOTSUPP, "BAREVERBS_ODP turns on-demand paging off");
	if (mode && !settings->manual && strcasecmp(mode, "on") != 0 && strcmp(mode, "1") != 0)
		return refuse(EINVAL, "BAREVERBS_ODP is \"%s\"; it takes on, off or manual", mode);
	if (settings->budget < LEAST_PAGES * page)
		return refuse(EINVAL,
			      "BAREVERBS_ODP_BUDGET is \"%s\"; it takes a size such as 32M, and at "
			      "least %zuK",
			      budget, (size_t)(LEAST_PAGES * page / KIB));
	return 0;
}
