/* SPDX-License-Identifier: MIT */
/*
 * The benchmarks. A row sets a measurement beside its peer or its limit. The two are sampled in
 * turn, several times, each sample in a process of its own, and their medians are compared.
 */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include <bareverbs.h>

#include "tests/support/rendezvous.h"
#include "tests/support/support.h"
#include "util/clock.h"

/* These exist only in a sample that runs on the driver. */
#pragma weak bareverbs_odp_query
#pragma weak bareverbs_odp_invalidate

/* Where the emulated /dev/vfio shows the model. */
#define BENCH_PCI_ADDRESS "0000:ff:00.0"

/* In the build folder. */
#define BENCH_OWNER_LIBRARY "bench/libpreloaded_owner.so"

/* What is preloaded into a sample's process. */
enum bench_stack {
	BENCH_PLAIN, /* nothing */
	BENCH_DRIVER, /* the driver, with its embedded model */
	BENCH_DRIVER_VFIO, /* the driver, on the emulated /dev/vfio */
	BENCH_CLIENT_VFIO, /* the same, as the client of a shared card */
	BENCH_STOCK_VFIO, /* stock rdma-core, on the emulated /dev/vfio */
};

struct bench_side {
	const char *label;
	enum bench_stack stack;
	const char *environment[4]; /* NAME=VALUE */

	/* Gives one sample, in the row's unit, or calls support_fail(). Keep it under a second. */
	double (*measure)(uint64_t argument);
	uint64_t argument;
};

enum bench_bound { BENCH_AT_LEAST, BENCH_AT_MOST };

struct bench_row {
	const char *name; /* selects it, as does any prefix that ends before a hyphen */
	const char *title;
	const char *unit;
	struct bench_side ours, peer;

	/* The goal bounds ours / peer; or ours itself, if the peer has no measure(). */
	enum bench_bound bound;
	double goal;

	unsigned int samples; /* of each side; 0 means 5 */
	bool guest; /* it boots the guest, so it runs only on request */
};

/* Adds a file's array of rows to the program. */
#define BENCH_ROWS(rows)                                          \
	__attribute__((constructor)) static void add_##rows(void) \
	{                                                         \
		bench_add(rows, ARRAY_SIZE(rows));                \
	}

void bench_add(const struct bench_row *rows, size_t count);

/*
 * Runs @partner in a child process, and gives the parent's end of a meeting with it. Call it
 * before opening a device.
 */
struct rendezvous bench_fork(void (*partner)(struct rendezvous *meeting, uint64_t argument),
			     uint64_t argument);

/* Waits for that child, and fails if it did. */
void bench_join(void);

/* Gives each of two processes a CPU of its own. Threads that already run keep their freedom. */
void bench_take_cpu(unsigned int side);

/* Moves the process into a new network, which has only the loopback interface. */
void bench_enter_network(void);

/* A peer: the microseconds that one process takes to wake another. Each has a CPU if @pinned. */
double bench_eventfd_wakeup(uint64_t pinned);

/* Names the stock VFIO provider, with its release: conda-forge's if it was fetched, or the
 * system's. */
extern char bench_stock_label[];

/* Runs a command, and gives the number that it prints. */
double bench_number_from(const char *const command[]);

/* The folder that the project was built in. */
const char *bench_build_folder(void);

static inline double seconds_since(uint64_t start)
{
	return (double)(clock_now() - start) / NS_PER_S;
}

#endif
