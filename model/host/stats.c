/* SPDX-License-Identifier: MIT */
/* What a host tells of its counters, and what it does at close or at exit. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "model/check.h"
#include "model/disturb.h"
#include "model/host/internal.h"
#include "model/wire/sys.h"
#include "util/clock.h"
#include "util/env.h"
#include "util/file.h"
#include "util/heap.h"
#include "util/log.h"
#include "util/tally.h"
#include "util/thread.h"

#define EXIT_PATIENCE (100 * NS_PER_MS)

/* For the reader of a FIFO to come, or to make room. */
#define READER_PATIENCE_S 3

static pthread_mutex_t hosts_lock = PTHREAD_MUTEX_INITIALIZER; /* taken before a host's */
static struct list hosts = LIST_INITIALIZER(hosts);
static _Atomic pid_t counting_process; /* the last whose card had a file for its counters */

#define COUNTER_FORMAT(name) ", \"" #name "\": %" PRIu64
#define MODEL_VALUE(name) , model->name
#define WIRE_VALUE(name) , wire->name
#define COUNTER_AT_MOST(name) ", \"" #name "\": 18446744073709551615"
#define STATS_LINE_MOST \
	(64 + sizeof(MODEL_COUNTERS(COUNTER_AT_MOST) WIRE_COUNTERS(COUNTER_AT_MOST)))

/* A crash, or an older release on a full disk, may have left half a line. Ours must start anew. */
static void end_last_line(int fd, const char *path)
{
	struct stat status;
	char last = '\n';
	int reader;

	if (fstat(fd, &status) || !S_ISREG(status.st_mode) || !status.st_size)
		return;
	reader = sys_open(path, O_RDONLY | O_NONBLOCK, 0);
	syscall(SYS_pread64, reader, &last, 1, status.st_size - 1);
	sys_close(reader);

	/* A line that is being written can show in part, but a seek to the end waits for it. */
	if (last != '\n' && lseek(fd, 0, SEEK_END) == status.st_size)
		file_write(fd, "\n", 1);
}

/* Sleeps a little, unless @deadline has passed. */
static bool wait_for_reader(uint64_t deadline)
{
	const struct timespec pause = clock_timespec(10 * NS_PER_MS);

	if (clock_now() > deadline)
		return false;
	syscall(SYS_nanosleep, &pause, NULL);
	return true;
}

int host_open_stats(struct host *host, const char *path)
{
	const uint64_t deadline = clock_now() + READER_PATIENCE_S * NS_PER_S;
	int fd;

	if (!path)
		return 0;
	while ((fd = sys_open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK, 0666)) < 0) {
		if (errno != ENXIO)
			return refuse(errno, "cannot open %s for the counters: %s", path,
				      strerror(errno));
		if (!wait_for_reader(deadline))
			return refuse(
				ENXIO,
				"cannot open %s for the counters: nobody has opened it for "
				"reading in %d s; start the reader first, or name a regular file",
				path, READER_PATIENCE_S);
	}
	end_last_line(fd, path);
	host->stats_fd = fd_keep(fd);
	return 0;
}

/* One write to a file in append mode, so that the lines of several processes do not mix. */
int stats_write(struct stats_record *record, int fd)
{
	const struct model_counters *model = &record->model;
	const struct wire_counters *wire = &record->wire;
	const uint64_t deadline = clock_now() + READER_PATIENCE_S * NS_PER_S;
	char line[STATS_LINE_MOST];
	struct iovec part = { .iov_base = line };
	int error;

	if (atomic_exchange(&record->claimed, true))
		return 0;
	part.iov_len = snprintf(line, sizeof(line),
				"{\"pid\": %d, \"link\": \"%s\", \"lid\": %u" MODEL_COUNTERS(
					COUNTER_FORMAT) WIRE_COUNTERS(COUNTER_FORMAT) "}\n",
				record->pid, record->link == MODEL_LINK_IB ? "ib" : "roce",
				record->lid MODEL_COUNTERS(MODEL_VALUE) WIRE_COUNTERS(WIRE_VALUE));
	do
		error = file_append(fd, &part, 1);
	while (error == -EAGAIN && wait_for_reader(deadline));
	return error;
}

static void fill_record(const struct host *host, struct stats_record *record)
{
	record->pid = host->pid;
	record->link = host->config.link;
	record->lid = host->config.lid;
	record->model = *model_counters(host->model);
	record->wire = host->wire->counters;
}

static void write_stats(struct host *host)
{
	struct stats_record own = { 0 }, *record = host->record ?: &own;
	int error;

	if (host->stats_fd < 0)
		return;
	fill_record(host, record);
	error = stats_write(record, host->stats_fd);
	if (error)
		log_line("model: cannot write to the file of BAREVERBS_STATS: %s",
			 error == -EAGAIN ? "its reader takes nothing" : strerrordesc_np(-error));
	sys_close(host->stats_fd);
	host->stats_fd = -1;
}

void host_report(struct host *host)
{
	if (host->record)
		fill_record(host, host->record);
	if (host->awaits_traffic && model_has_carried(host->model)) {
		tally_add(TALLY_BUSY_CARDS);
		host->awaits_traffic = false;
		host->reporting = host->record;
	}
}

static void hand_over(int keeper, const char *path, const int fds[STATS_DESCRIPTORS])
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(STATS_DESCRIPTORS * sizeof(int))];
	} control = { .room = { 0 } };
	const struct msghdr message = { .msg_iov = &(struct iovec){ "", 1 },
					.msg_iovlen = 1,
					.msg_control = &control,
					.msg_controllen = sizeof(control) };

	control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(STATS_DESCRIPTORS * sizeof(int)),
					   .cmsg_level = SOL_SOCKET,
					   .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(&control.header), fds, STATS_DESCRIPTORS * sizeof(int));
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	if (!syscall(SYS_connect, keeper, &address, sizeof(address)))
		syscall(SYS_sendmsg, keeper, &message, MSG_NOSIGNAL);
}

/* A process may outlive its run, and with it the keeper. It then writes its line as best it can. */
static void meet_keeper(struct host *host)
{
	const char *path = env_text(STATS_KEEPER_VARIABLE);
	const size_t size = sizeof(*host->record);
	int fds[STATS_DESCRIPTORS] = { [STATS_FILE] = host->stats_fd };
	void *record = MAP_FAILED;

	if (!path || host->stats_fd < 0 || !file_size_allows(size))
		return;
	fds[STATS_RECORD] = memfd_create("bareverbs-stats", MFD_CLOEXEC);
	if (fds[STATS_RECORD] >= 0 && !ftruncate(fds[STATS_RECORD], (off_t)size))
		record = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fds[STATS_RECORD], 0);
	if (record != MAP_FAILED) {
		host->record = record;
		fill_record(host, record);
		host->keeper_fd =
			fd_keep(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
		hand_over(host->keeper_fd, path, fds);
	}
	sys_close(fds[STATS_RECORD]);
}

void host_close_stats(struct host *host)
{
	if (host->record)
		heap_unmap(host->record, sizeof(*host->record));
	sys_close(host->stats_fd);
	sys_close(host->keeper_fd);
	host->record = NULL;
	host->stats_fd = host->keeper_fd = -1;
}

static void lock_hosts(void)
{
	pthread_mutex_lock(&hosts_lock);
}

static void unlock_hosts(void)
{
	pthread_mutex_unlock(&hosts_lock);
}

void host_enrol(struct host *host)
{
	const bool judged = tally_attach();

	host->pid = getpid();
	if (host->stats_fd >= 0)
		counting_process = host->pid;
	host_lock(host);
	meet_keeper(host);
	host->awaits_traffic = judged;
	host->reporting = judged || host->record;
	host_unlock(host);
	lock_hosts();
	list_append(&hosts, &host->link);
	unlock_hosts();
}

void host_retire(struct host *host)
{
	lock_hosts();
	list_remove(&host->link);
	unlock_hosts();
	write_stats(host);
}

__attribute__((constructor)) static void survive_fork(void)
{
	pthread_atfork(lock_hosts, unlock_hosts, unlock_hosts);
}

/* A signal handler may call exit() in the very thread that holds the lock. */
static bool lock_at_exit(pthread_mutex_t *lock)
{
	const uint64_t deadline = clock_now() + EXIT_PATIENCE;

	while (pthread_mutex_trylock(lock)) {
		if (clock_now() > deadline)
			return false;
		thread_give_way();
	}
	return true;
}

/* The card goes on working, for other threads may still use it. */
static void visit_at_exit(void (*visit)(struct host *host, bool locked))
{
	if (!lock_at_exit(&hosts_lock))
		return;
	list_for_each(host, &hosts, struct host, link) {
		bool locked;

		if (host->pid != getpid())
			continue;
		atomic_fetch_add(&host->waiters, 1);
		locked = lock_at_exit(&host->lock);
		atomic_fetch_sub(&host->waiters, 1);
		visit(host, locked);
		if (locked)
			host_unlock(host);
	}
	unlock_hosts();
}

static void end_abruptly(struct host *host, bool locked)
{
	write_stats(host);
}

void stats_write_all(void)
{
	if (counting_process && counting_process == getpid())
		visit_at_exit(end_abruptly);
}

static void end_in_order(struct host *host, bool locked)
{
	if (locked && host->checking)
		model_check_end(host->model);
	if (locked) {
		/* What is on a long cable would arrive even though its sender has gone. */
		model_disturb(host->model, clock_now(), "delay-us=off");
		host_drain(host, clock_now() + EXIT_PATIENCE);
	}
	write_stats(host);
	if (host->wire->ops->unplug)
		host->wire->ops->unplug(host->wire);
}

static void wind_up(int status, void *unused)
{
	visit_at_exit(end_in_order);
}

/* A handler that is added while the destructors run comes after the last of them. */
__attribute__((destructor)) static void wind_up_last(void)
{
	if (on_exit(wind_up, NULL))
		wind_up(0, NULL);
}
