/* SPDX-License-Identifier: MIT */
/*
 * A run that can fail although its program succeeds. The program is then a child, whose signals and
 * status are passed on, and all its descendants count what they see in a tally (util/tally.h).
 */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/run.h"
#include "util/env.h"
#include "util/file.h"
#include "util/log.h"
#include "util/tally.h"

/* As a shell reports a program that a signal ended. */
#define EXIT_SIGNAL_BASE 128

static bool had_traffic(const struct tally *tally)
{
	if (tally->counts[TALLY_BUSY_CARDS] || tally->counts[TALLY_BUSY_REAL_CARDS])
		return true;
	log_line("--require-traffic: no card carried a packet; the program may have skipped its "
		 "RDMA tests or chosen another transport, and --trace shows what it did");
	return false;
}

static bool has_come_before(const char *text, const char *words)
{
	for (; text < words; text += strlen(text) + 1)
		if (!strcmp(text, words))
			return true;
	return false;
}

/* A test runner keeps the output of a test that passes to itself. */
static bool had_no_findings(const struct tally *tally)
{
	static char text[sizeof(tally->text) + 1];
	const uint64_t count = tally->counts[TALLY_FINDINGS];

	if (!count)
		return true;
	memcpy(text, tally->text, sizeof(tally->text));
	for (char *words = text; words < text + sizeof(tally->text); words += strlen(words) + 1)
		if (*words && !has_come_before(text, words))
			log_line("check: %s", words);
	log_line("--check: %" PRIu64 " finding%s; --suppress KIND[:TEXT] passes over one", count,
		 count == 1 ? "" : "s");
	return false;
}

/* What each option demands of a run. A function that gives false has said why. */
static const struct {
	enum cli_option option;
	bool (*passed)(const struct tally *tally);
} verdicts[] = {
	{ OPTION_REQUIRE_TRAFFIC, had_traffic },
	{ OPTION_CHECK, had_no_findings },
};

bool judge_is_needed(const struct cli_args *args)
{
	for (size_t i = 0; i < ARRAY_SIZE(verdicts); i++)
		if (args->value[verdicts[i].option])
			return true;
	return false;
}

static int add_to_environment(const char *path)
{
	const char *outer = env_text(TALLY_VARIABLE), *cursor = outer;
	char *list, item[128];
	int depth = 1, failed;

	while (env_next_item(&cursor, item, sizeof(item)) > 0)
		depth++;
	if (depth > TALLY_DEPTH)
		return refuse(ELOOP, "more than %d runs are inside one another", TALLY_DEPTH);
	if (asprintf(&list, "%s%s%s", path, outer ? "," : "", outer ?: "") < 0)
		return refuse(ENOMEM, "out of memory");
	failed = setenv(TALLY_VARIABLE, list, true);
	free(list);
	return failed ? refuse(ENOMEM, "out of memory") : 0;
}

/* It is written, so that a store to it cannot find /dev/shm full. */
static int make_tally(const struct cli_args *args, const char *path, const struct tally **tally)
{
	struct tally first = { .takes_findings = !!args->value[OPTION_CHECK] };
	const int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0);
	struct stat error = { 0 };
	ssize_t result;

	if (fd < 0)
		return refuse(EIO, "cannot make a file in /dev/shm: %m");
	if (args->value[OPTION_REQUIRE_TRAFFIC])
		first.awaited = 1 << TALLY_BUSY_REAL_CARDS;
	fstat(STDERR_FILENO, &error);
	first.error_device = error.st_dev;
	first.error_inode = error.st_ino;
	result = fchmod(fd, DEFFILEMODE) ? -errno : file_write(fd, &first, sizeof(first));
	*tally = mmap(NULL, sizeof(first), PROT_READ, MAP_SHARED, fd, 0);
	close(fd);
	if (result != sizeof(first) || *tally == MAP_FAILED) {
		errno = result < 0 ? (int)-result : ENOSPC;
		return refuse(EIO, "cannot write a file in /dev/shm: %m");
	}
	return add_to_environment(path);
}

/* A terminal signals its whole foreground group, but tells only a session's leader of a hang-up. */
static bool child_has_it_too(const siginfo_t *info)
{
	switch (info->si_signo) {
	case SIGHUP:
	case SIGCONT:
		return info->si_code == SI_KERNEL && getsid(0) != getpid();
	case SIGINT:
	case SIGQUIT:
	case SIGTSTP:
	case SIGTTIN:
	case SIGTTOU:
	case SIGWINCH:
		return info->si_code == SI_KERNEL;
	default:
		return false;
	}
}

/* Lets a signal, which is blocked, have its default effect on this process. */
static void suffer(int number)
{
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, number);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	sigprocmask(SIG_BLOCK, &only, NULL);
}

static void pass_on(const siginfo_t *info, pid_t child)
{
	const int number = info->si_signo;

	if (info->si_code == SI_QUEUE)
		sigqueue(child, number, info->si_value);
	else if (!child_has_it_too(info) && (info->si_code != SI_USER || info->si_pid != child))
		kill(child, number);
	if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU)
		suffer(number);
}

/* As a container's first process, this one also inherits the orphans. */
static int wait_for(pid_t child, const sigset_t *signals)
{
	for (;;) {
		siginfo_t info;
		int status;

		if (sigwaitinfo(signals, &info) < 0)
			continue;
		if (info.si_signo != SIGCHLD)
			pass_on(&info, child);
		for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
			if (ended == child)
				return status;
	}
}

/* The program starts with the signal mask and actions that this process was given. */
static pid_t start(const struct cli_args *args, int (*become)(const struct cli_args *args),
		   const sigset_t *signals)
{
	const struct sigaction plain = { .sa_handler = SIG_DFL };
	const pid_t parent = getpid();
	struct sigaction action;
	sigset_t mask;
	pid_t child;

	sigprocmask(SIG_BLOCK, signals, &mask);
	sigaction(SIGCHLD, &plain, &action);
	child = fork();
	if (child)
		return child;

	/* SIGKILL cannot be passed on. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		raise(SIGKILL);
	sigaction(SIGCHLD, &action, NULL);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	_exit(become(args));
}

/* The program's core dump is the one that matters. */
static int die_of(int number)
{
	prctl(PR_SET_DUMPABLE, 0);
	signal(number, SIG_DFL);
	suffer(number);
	return EXIT_SIGNAL_BASE + number;
}

int judge_run(const struct cli_args *args, int (*become)(const struct cli_args *args))
{
	const struct tally *tally;
	struct run_file file;
	bool passed = true;
	sigset_t signals;
	pid_t child;
	int status;

	if (run_file_prepare(&file))
		return cli_fail();
	sigfillset(&signals);
	status = make_tally(args, file.path, &tally);
	if (!status && (child = start(args, become, &signals)) < 0)
		status = refuse(EAGAIN, "cannot start a process: %m");
	if (status) {
		run_file_remove(&file);
		return cli_fail();
	}

	/* Whoever is at the other end of a pipe must see the program close it. */
	run_close_all_but((const int[]){ STDERR_FILENO, file.folder }, 2);
	status = wait_for(child, &signals);
	keeper_wait();
	run_file_remove(&file);
	for (size_t i = 0; i < ARRAY_SIZE(verdicts); i++)
		if (args->value[verdicts[i].option])
			passed &= verdicts[i].passed(tally);
	if (WIFSIGNALED(status))
		return die_of(WTERMSIG(status));
	return WEXITSTATUS(status) ?: passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
