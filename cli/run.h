/* SPDX-License-Identifier: MIT */
/* The parts of `bareverbs run`. */
#ifndef CLI_RUN_H
#define CLI_RUN_H

#include "cli/cli.h"

/* run.c. The first refuses options that do not go together; then both set the environment. */
int run_check(const struct cli_args *args);
int run_prepare(const struct cli_args *args);

/*
 * run_file.c. A file that every descendant can reach, even as another user, and nobody else: it has
 * a secret name, in a folder that only we can list.
 */
struct run_file {
	int folder; /* locked for as long as the file is in use */
	char path[80];
};

/* Makes the folder, and chooses the path. The caller makes the file. Refuses with a message. */
int run_file_prepare(struct run_file *file);
void run_file_remove(struct run_file *file);

/* Closes every descriptor but the @count in @kept, which may be in any order. */
void run_close_all_but(const int *kept, size_t count);

/* judge.c. Whether the exit status depends on more than the program's. */
bool judge_is_needed(const struct cli_args *args);

/* Calls @become, which gives a status if it returns, in a child. Gives the run's status. */
int judge_run(const struct cli_args *args, int (*become)(const struct cli_args *args));

/*
 * keeper.c. Starts the process that writes the counters of cards whose own process cannot. It ends
 * once this process and those cards have. Refuses with a message.
 */
int keeper_start(void);

/* Waits until the keeper, if there is one, has written for every process that has ended. */
void keeper_wait(void);

#endif
