/* SPDX-License-Identifier: MIT */
/* The benchmark program's command line: chooses rows, and runs them. */
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "bench/harness.h"

#define MOST_ROWS 128
#define USUAL_SAMPLES 5

static const char usage[] =
	"usage: bench [OPTION...] [ROW...]\n"
	"Measures each row beside its peer or limit. A ROW is a name, or its first words.\n"
	"  --list         name the rows\n"
	"  --guest        with no ROW, also run the rows that boot the QEMU guest\n"
	"  --samples N    of each side, from 1 to 99\n"
	"  --json FILE    also write the results there\n"
	"  --sample SIDE  take one sample of \"ours\" or \"peer\" in this process, as it was\n"
	"                 started: for a profiler\n"
	"The status is 1 if a row could not be measured. A missed goal is only reported.\n";

struct request {
	char **names;
	const char *json, *side;
	unsigned int samples;
	bool list, guest;
};

static const struct bench_row *all_rows[MOST_ROWS];
static size_t row_count;

void bench_add(const struct bench_row *rows, size_t count)
{
	if (row_count + count > MOST_ROWS)
		support_fail("there are more than %d rows", MOST_ROWS);
	for (size_t i = 0; i < count; i++)
		all_rows[row_count++] = &rows[i];
}

static _Noreturn void bad_usage(const char *problem, const char *text)
{
	if (problem)
		fprintf(stderr, "bench: %s \"%s\"\n", problem, text);
	fputs(usage, stderr);
	exit(2);
}

static unsigned int parse_samples(const char *text)
{
	char *end;
	unsigned long samples = strtoul(text, &end, 10);

	if (*end || samples < 1 || samples > MOST_SAMPLES)
		bad_usage("--samples cannot be", text);
	return (unsigned int)samples;
}

static struct request parse(int argc, char **argv)
{
	static const struct option options[] = {
		{ "list", no_argument, NULL, 'l' },
		{ "guest", no_argument, NULL, 'g' },
		{ "samples", required_argument, NULL, 'n' },
		{ "json", required_argument, NULL, 'j' },
		{ "sample", required_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct request request = { 0 };

	for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
		if (option == 'l')
			request.list = true;
		else if (option == 'g')
			request.guest = true;
		else if (option == 'n')
			request.samples = parse_samples(optarg);
		else if (option == 'j')
			request.json = optarg;
		else if (option == 's')
			request.side = optarg;
		else if (option == 'h')
			exit(fputs(usage, stdout) < 0);
		else
			bad_usage(NULL, NULL);
	}
	request.names = argv + optind;
	return request;
}

static bool answers_to(const struct bench_row *row, const char *name)
{
	size_t length = strlen(name);

	return !strncmp(row->name, name, length) &&
	       (!row->name[length] || row->name[length] == '-');
}

/* The row with exactly this name, or else the first that answers to it. */
static const struct bench_row *find_row(const char *name)
{
	const struct bench_row *found = NULL;

	for (size_t i = 0; i < row_count; i++)
		if (!strcmp(all_rows[i]->name, name) || (!found && answers_to(all_rows[i], name)))
			found = all_rows[i];
	if (!found)
		bad_usage("there is no row", name);
	return found;
}

static bool is_chosen(const struct bench_row *row, const struct request *request)
{
	for (char **name = request->names; *name; name++)
		if (answers_to(row, *name))
			return true;
	return !request->names[0] && (request->guest || request->list || !row->guest);
}

static int give_one_sample(const struct request *request)
{
	const struct bench_row *row = find_row(request->names[0] ?: "");

	if (!strcmp(request->side, "ours"))
		return sample_give(&row->ours);
	if (!strcmp(request->side, "peer") && row->peer.measure)
		return sample_give(&row->peer);
	bad_usage("the row has no side", request->side);
}

/* The sides take turns, so that a change in the machine's load falls on both. */
static void measure(struct result *result, unsigned int samples)
{
	const struct bench_row *row = result->row;

	for (unsigned int i = 0; i < samples && !result->failed; i++)
		result->failed =
			!sample_take(row, &row->ours, &result->ours) ||
			(row->peer.measure && !sample_take(row, &row->peer, &result->peer));
}

static int run_rows(const struct request *request)
{
	static struct result results[MOST_ROWS];
	FILE *json = request->json ? fopen(request->json, "we") : NULL;
	bool failed = false;
	size_t count = 0;

	if (request->json && !json)
		support_fail("%s: %s", request->json, strerror(errno));
	report_heading();
	for (size_t i = 0; i < row_count; i++) {
		struct result *result = &results[count];

		if (!is_chosen(all_rows[i], request))
			continue;
		result->row = all_rows[i];
		measure(result, request->samples ?: result->row->samples ?: USUAL_SAMPLES);
		report_row(result);
		failed |= result->failed;
		count++;
	}
	if (json) {
		report_json(json, results, count);
		must(fclose(json));
	}
	return failed;
}

int main(int argc, char **argv)
{
	struct request request = parse(argc, argv);

	for (char **name = request.names; *name; name++)
		find_row(*name);
	if (request.side)
		return give_one_sample(&request);
	if (!request.list)
		return run_rows(&request);
	for (size_t i = 0; i < row_count; i++)
		if (is_chosen(all_rows[i], &request))
			printf("%-24s %s\n", all_rows[i]->name, all_rows[i]->title);
	return EXIT_SUCCESS;
}
