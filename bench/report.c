/* SPDX-License-Identifier: MIT */
/* Reports results: as a table for people, and as JSON. */
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "bench/harness.h"

struct summary {
	double median, least, most;
};

static int compare_samples(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

static struct summary summarize(const struct series *series)
{
	struct series sorted = *series;
	const double *samples = sorted.samples;
	unsigned int count = sorted.count;

	qsort(sorted.samples, count, sizeof(*samples), compare_samples);
	return (struct summary){ .median = (samples[(count - 1) / 2] + samples[count / 2]) / 2,
				 .least = samples[0],
				 .most = samples[count - 1] };
}

/* What the goal bounds. */
static double figure(const struct result *result)
{
	double ours = summarize(&result->ours).median;

	return result->peer.count ? ours / summarize(&result->peer).median : ours;
}

static bool goal_met(const struct result *result)
{
	const struct bench_row *row = result->row;

	return row->bound == BENCH_AT_LEAST ? figure(result) >= row->goal
					    : figure(result) <= row->goal;
}

void report_heading(void)
{
	puts("Medians, with the least and the greatest sample. No physical card takes part.");
}

static void print_side(const char *label, const struct series *series, const char *unit)
{
	struct summary summary = summarize(series);

	printf("    %-36s %10.4g %-14s (%.4g to %.4g)\n", label, summary.median, unit,
	       summary.least, summary.most);
}

void report_row(const struct result *result)
{
	const struct bench_row *row = result->row;

	printf("\n%s: %s\n", row->name, row->title);
	if (result->failed) {
		puts("    FAILED");
		return;
	}
	print_side(row->ours.label, &result->ours, row->unit);
	if (result->peer.count) {
		print_side(row->peer.label, &result->peer, row->unit);
		printf("    %-36s %10.3g\n", "ratio", figure(result));
	}
	printf("    %-36s %10g %s\n",
	       row->bound == BENCH_AT_LEAST ? "goal: at least" : "goal: at most", row->goal,
	       goal_met(result) ? "met" : "MISSED");
}

static void json_text(FILE *stream, const char *key, const char *text)
{
	fprintf(stream, "\"%s\": \"", key);
	for (; *text; text++)
		if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ')
			fprintf(stream, "\\u%04x", *text);
		else
			fputc(*text, stream);
	fputs("\", ", stream);
}

static void json_side(FILE *stream, const char *key, const char *label, const struct series *series)
{
	struct summary summary = summarize(series);

	fprintf(stream, "\n   \"%s\": {", key);
	json_text(stream, "label", label);
	fprintf(stream, "\"median\": %.6g, \"least\": %.6g, \"most\": %.6g, \"samples\": %u},",
		summary.median, summary.least, summary.most, series->count);
}

static void json_row(FILE *stream, const struct result *result)
{
	const struct bench_row *row = result->row;

	fputs("  {", stream);
	json_text(stream, "name", row->name);
	json_text(stream, "title", row->title);
	json_text(stream, "unit", row->unit);
	json_text(stream, "bound", row->bound == BENCH_AT_LEAST ? "at least" : "at most");
	fprintf(stream, "\"goal\": %g,", row->goal);
	if (result->failed) {
		fputs(" \"failed\": true}", stream);
		return;
	}
	json_side(stream, "ours", row->ours.label, &result->ours);
	if (result->peer.count)
		json_side(stream, "peer", row->peer.label, &result->peer);
	fprintf(stream, "\n   \"met\": %s}", goal_met(result) ? "true" : "false");
}

static void json_processor(FILE *stream, const char *otherwise)
{
	FILE *info = fopen("/proc/cpuinfo", "re");
	char line[256], name[256];
	bool found = false;

	while (info && !found && fgets(line, sizeof(line), info))
		found = sscanf(line, "model name : %255[^\n]", name) == 1;
	if (info)
		fclose(info);
	json_text(stream, "processor", found ? name : otherwise);
}

void report_json(FILE *stream, const struct result *results, size_t count)
{
	struct utsname system;

	must(uname(&system));
	fputs("{\"machine\": {", stream);
	json_processor(stream, system.machine);
	json_text(stream, "compiler", __VERSION__);
	fprintf(stream, "\"cpus\": %ld},\n \"rows\": [\n", sysconf(_SC_NPROCESSORS_ONLN));
	for (size_t i = 0; i < count; i++) {
		json_row(stream, &results[i]);
		fputs(i + 1 < count ? ",\n" : "\n", stream);
	}
	fputs("]}\n", stream);
}
