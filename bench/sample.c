/* SPDX-License-Identifier: MIT */
/* Takes each sample in a new process, with the stack that it measures. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/harness.h"

#define SAMPLE_DEADLINE_S 900
#define DRIVER "driver/abi/libbareverbs.so"
#define EMULATED_VFIO "frontends/preload/libbareverbs-vfio.so"

#define CURRENT_LIBRARIES "current-rdma-core/lib" /* see scripts/fetch-rdma-core */

static const struct stack {
	const char *libraries[3];
	const char *device;
} stacks[] = {
	[BENCH_PLAIN] = { { NULL }, NULL },
	[BENCH_DRIVER] = { { DRIVER }, "model" },
	[BENCH_DRIVER_VFIO] = { { DRIVER, EMULATED_VFIO }, BENCH_PCI_ADDRESS },
	[BENCH_CLIENT_VFIO] = { { BENCH_OWNER_LIBRARY, DRIVER, EMULATED_VFIO }, BENCH_PCI_ADDRESS },
	[BENCH_STOCK_VFIO] = { { EMULATED_VFIO }, NULL },
};

static pid_t partner_pid;

const char *bench_build_folder(void)
{
	static char folder[PATH_MAX];

	if (!*folder) {
		must_make(realpath("/proc/self/exe", folder));
		for (int level = 0; level < 2; level++)
			*must_make(strrchr(folder, '/')) = '\0';
	}
	return folder;
}

static char stock_folder[PATH_MAX + sizeof(CURRENT_LIBRARIES)]; /* empty for the system's */
char bench_stock_label[48];

/* The library's file is libmlx5.so.1.ABI.RELEASE.PATCH. */
__attribute__((constructor)) static void find_stock_library(void)
{
	char current[PATH_MAX + sizeof(CURRENT_LIBRARIES "/libmlx5.so.1")], file[PATH_MAX];
	const char *version;
	Dl_info system;

	sprintf(current, "%s/" CURRENT_LIBRARIES "/libmlx5.so.1", bench_build_folder());
	if (realpath(current, file))
		sprintf(stock_folder, "%s/" CURRENT_LIBRARIES, bench_build_folder());
	else if (!dladdr(dlsym(RTLD_DEFAULT, "mlx5dv_get_vfio_device_list"), &system) ||
		 !realpath(system.dli_fname, file))
		*file = '\0';
	version = strstr(file, "libmlx5.so.1.");
	version = version ? strchr(version + strlen("libmlx5.so.1."), '.') : NULL;
	snprintf(bench_stock_label, sizeof(bench_stock_label), "stock VFIO provider %.16s",
		 version ? version + 1 : "");
}

static pid_t fork_bound_child(void)
{
	pid_t pid;

	fflush(NULL);
	pid = fork();
	must(pid < 0 ? errno : 0);
	if (!pid)
		must(prctl(PR_SET_PDEATHSIG, SIGKILL));
	return pid;
}

static bool succeeds(pid_t pid)
{
	int status;

	return waitpid(pid, &status, 0) == pid && WIFEXITED(status) && !WEXITSTATUS(status);
}

struct rendezvous bench_fork(void (*partner)(struct rendezvous *meeting, uint64_t argument),
			     uint64_t argument)
{
	int sockets[2];

	must(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	partner_pid = fork_bound_child();
	if (!partner_pid) {
		close(sockets[0]);
		partner(&(struct rendezvous){ .socket = sockets[1], .side = 1 }, argument);
		exit(EXIT_SUCCESS);
	}
	close(sockets[1]);
	return (struct rendezvous){ .socket = sockets[0] };
}

void bench_join(void)
{
	if (!succeeds(partner_pid))
		support_fail("the partner process failed");
}

void bench_take_cpu(unsigned int side)
{
	cpu_set_t allowed, chosen;

	must(sched_getaffinity(0, sizeof(allowed), &allowed));
	if (CPU_COUNT(&allowed) < 2)
		support_fail("this row needs two CPUs");
	CPU_ZERO(&chosen);
	for (int cpu = 0; !CPU_COUNT(&chosen); cpu++)
		if (CPU_ISSET(cpu, &allowed) && !side--)
			CPU_SET(cpu, &chosen);
	must(sched_setaffinity(0, sizeof(chosen), &chosen));
}

void bench_enter_network(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd;

	must(unshare(CLONE_NEWNET) && unshare(CLONE_NEWUSER | CLONE_NEWNET));
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	must(ioctl(fd, SIOCSIFFLAGS, &loopback));
	close(fd);
}

static void enter_stack(const struct bench_side *side)
{
	const struct stack *stack = &stacks[side->stack];
	char preload[3 * (PATH_MAX + sizeof(EMULATED_VFIO) + 1)] = "", fabric[32];

	for (size_t i = 0; i < ARRAY_SIZE(stack->libraries) && stack->libraries[i]; i++)
		sprintf(preload + strlen(preload), "%s/%s:", bench_build_folder(),
			stack->libraries[i]);
	must(setenv("LD_PRELOAD", preload, 1));
	if (side->stack == BENCH_STOCK_VFIO && *stock_folder)
		must(setenv("LD_LIBRARY_PATH", stock_folder, 1));
	must(stack->device ? setenv("BAREVERBS_DEVICE", stack->device, 1)
			   : unsetenv("BAREVERBS_DEVICE"));
	snprintf(fabric, sizeof(fabric), "bench-%d", getppid());
	must(setenv("BAREVERBS_FABRIC", fabric, 1));
	for (size_t i = 0; i < ARRAY_SIZE(side->environment) && side->environment[i]; i++)
		must(putenv((char *)side->environment[i]));
}

bool sample_take(const struct bench_row *row, const struct bench_side *side, struct series *series)
{
	char text[64] = "", *end;
	double sample;
	int output[2];
	pid_t pid;

	must(pipe2(output, O_CLOEXEC));
	pid = fork_bound_child();
	if (!pid) {
		enter_stack(side);
		dup2(output[1], STDOUT_FILENO);
		must(execl("/proc/self/exe", "bench", "--sample",
			   side == &row->ours ? "ours" : "peer", row->name, (char *)NULL));
	}
	close(output[1]);
	must(read(output[0], text, sizeof(text) - 1) < 0 ? errno : 0);
	close(output[0]);
	sample = strtod(text, &end);
	if (!succeeds(pid) || end == text || !isfinite(sample))
		return false;
	series->samples[series->count++] = sample;
	return true;
}

int sample_give(const struct bench_side *side)
{
	int answer = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);

	/* Only the sample goes to the standard output, whatever the measurement prints. */
	dup2(STDERR_FILENO, STDOUT_FILENO);
	alarm(SAMPLE_DEADLINE_S);
	return dprintf(answer, "%.9g\n", side->measure(side->argument)) < 0;
}
