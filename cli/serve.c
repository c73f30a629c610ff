/* SPDX-License-Identifier: MIT */
/* bareverbs serve: the modelled card as a vfio-user device, until a signal ends it. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "frontends/vfio-user/server.h"
#include "util/log.h"

/* Returns a descriptor that becomes readable when the server should stop. */
static int watch_signals(void)
{
	static const int endings[] = { SIGINT, SIGTERM, SIGHUP };
	sigset_t signals;
	int stop;

	/* A guest keeps its card even if nobody reads our messages any more. */
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		struct sigaction action;

		/* What nohup has told us to ignore stays ignored. */
		if (sigaction(endings[i], NULL, &action) || action.sa_handler != SIG_IGN)
			sigaddset(&signals, endings[i]);
	}
	sigprocmask(SIG_BLOCK, &signals, NULL);
	stop = signalfd(-1, &signals, SFD_CLOEXEC);
	return stop < 0 ? refuse(errno, "cannot watch for signals: %s", strerror(errno)) : stop;
}

/* A test that relied on a fault which cannot strike would prove nothing. */
static int check_faults(const struct faults *faults)
{
	const struct {
		const char *name;
		bool wanted;
	} of_iommu[] = {
		{ "dma-map-fail", faults->dma_map_fail },
		{ "dma-map-limit", faults->dma_map_limit },
		{ "memlock-kib", faults->memlock_kib },
		{ "iommu-page-kib", faults->iommu_page_kib },
		{ "iommu-bits", faults->iommu_bits },
		{ "no-iommu", faults->no_iommu },
	};

	for (size_t i = 0; i < ARRAY_SIZE(of_iommu); i++)
		if (of_iommu[i].wanted)
			return refuse(EINVAL,
				      "%s is a fault of the IOMMU, which is the guest's own",
				      of_iommu[i].name);
	return 0;
}

static int serve_on(const char *path, struct host *host, int stop)
{
	int error, listener = vfio_user_listen(path);
	struct stat ours = { 0 }, found;

	if (listener < 0)
		return listener;
	lstat(path, &ours);
	fputs("listening on ", stdout);
	puts(path);
	fflush(stdout);
	error = vfio_user_serve(listener, host, stop);

	/* A script that starts with `rm -f` may have given the path to another server. */
	if (!lstat(path, &found) && found.st_dev == ours.st_dev && found.st_ino == ours.st_ino)
		unlink(path);
	close(listener);
	return error;
}

int serve_main(const struct cli_args *args)
{
	struct host_settings settings;
	struct host *host;
	int error, stop;

	if (host_settings_read(&settings) || check_faults(&settings.faults))
		return cli_misuse();
	stop = watch_signals();
	if (stop < 0)
		return cli_fail();
	error = host_open(&settings, &host);
	if (!error) {
		error = serve_on(args->value[OPTION_SOCKET], host, stop);
		host_close(host);
	}
	close(stop);
	return error ? cli_fail() : EXIT_SUCCESS;
}
