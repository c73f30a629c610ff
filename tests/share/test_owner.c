/* SPDX-License-Identifier: MIT */
/* The owner, against clients that speak the protocol by hand: they hang up, lie, and crowd in. */
#include <glob.h>
#include <linux/vfio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hca/slots.h"
#include "share/link.h"
#include "tests/share/stage.h"
#include "util/clock.h"
#include "util/fd.h"

#define PATIENCE 120

#define assert_reason(words)                                         \
	do {                                                         \
		if (!strstr(log_reason(), words))                    \
			fail_msg("the reason is: %s", log_reason()); \
	} while (0)

struct raw {
	struct link link;
	struct local_fds fds;
	uint32_t vector;
};

static void raw_attach(struct raw *raw)
{
	static struct share_welcome welcome;
	const int socket = link_connect(stage.socket.name, SHARE_TO_ATTACH, PATIENCE);

	assert_true(socket >= 0);
	must(link_open(&raw->link, socket, PATIENCE));
	must(local_receive(socket, &(struct iovec){ &welcome, sizeof(welcome) }, 1, &raw->fds,
			   PATIENCE));
	must(share_check_welcome(&welcome, raw->fds.count));
	raw->vector = welcome.vector;
}

/* As the kernel does for a process that is killed. */
static void raw_hang_up(struct raw *raw)
{
	local_fds_close(&raw->fds);
	link_close(&raw->link);
}

static struct prm_dealloc_pd_in command(enum prm_command opcode, uint32_t number)
{
	struct prm_dealloc_pd_in in = { 0 };

	prm_write(&in, prm_field_mbox_in__opcode, opcode);
	prm_set(dealloc_pd_in, &in, pd, number);
	return in;
}

/* Gives firmware's status, or a negative errno. */
static int raw_run(struct raw *raw, enum prm_command opcode, uint32_t *number)
{
	const struct prm_dealloc_pd_in in = command(opcode, *number);
	struct prm_alloc_pd_out out;
	const int error = link_call(&raw->link, &(struct call){ SHARE_COMMAND, &in, sizeof(in),
								&out, sizeof(out), NULL });

	if (error)
		return error;
	*number = *number ?: prm_get(alloc_pd_out, &out, pd);
	return (int)prm_read(&out, prm_field_mbox_out__status);
}

static uint32_t raw_make(struct raw *raw, enum prm_command opcode)
{
	uint32_t number = 0;

	must(raw_run(raw, opcode, &number));
	return number;
}

static int raw_lease(struct raw *raw, struct share_lease wanted, uint64_t *iova)
{
	return link_call(&raw->link, &(struct call){ SHARE_LEASE, &wanted, sizeof(wanted), iova,
						     sizeof(*iova), NULL });
}

/* The owner's own command finds out, and destroys it if it is there. */
static bool existed(enum prm_command destroy, uint32_t number)
{
	return !hca_destroy(stage.context->hca, destroy, number);
}

static void a_client_that_hangs_up_loses_its_objects_and_mappings(void **state)
{
	const struct share_lease wanted = { GIB, GIB, 0 };
	struct vfio_iommu_type1_dma_map map = { .argsz = sizeof(map),
						.flags = VFIO_DMA_MAP_FLAG_READ,
						.vaddr = (uintptr_t)pages_make(LARGEST_PAGE),
						.size = LARGEST_PAGE };
	const uint32_t mappings = mappings_left();
	uint32_t pd, uar, others_pd, vector;
	struct raw gone, other;
	uint64_t iova, again;

	raw_attach(&other);
	others_pd = raw_make(&other, PRM_CMD_OP_ALLOC_PD);
	raw_attach(&gone);
	pd = raw_make(&gone, PRM_CMD_OP_ALLOC_PD);
	uar = raw_make(&gone, PRM_CMD_OP_ALLOC_UAR);
	must(link_call(&gone.link,
		       &(struct call){ SHARE_TAKE_VECTOR, .out = &vector, sizeof(vector) }));
	must(raw_lease(&gone, wanted, &iova));
	map.iova = iova + MIB;
	must(ioctl(gone.fds.fd[SHARE_FD_CONTAINER], VFIO_IOMMU_MAP_DMA, &map));
	assert_int_equal(mappings_left(), mappings - 1);

	raw_hang_up(&gone);
	await_clients(1);
	assert_int_equal(stage.departures, 1);
	assert_int_equal(mappings_left(), mappings);
	assert_false(existed(PRM_CMD_OP_DEALLOC_PD, pd));
	assert_false(existed(PRM_CMD_OP_DEALLOC_UAR, uar));
	must(raw_run(&other, PRM_CMD_OP_DEALLOC_PD, &others_pd));

	/* The next client gets the same addresses and vectors. */
	raw_attach(&gone);
	must(raw_lease(&gone, wanted, &again));
	assert_int_equal(again, iova);
	must(link_call(&gone.link, &(struct call){ SHARE_TAKE_VECTOR, .out = &pd, sizeof(pd) }));
	assert_int_equal(pd, vector);
	raw_hang_up(&gone);
	raw_hang_up(&other);
	pages_free((void *)(uintptr_t)map.vaddr, LARGEST_PAGE);
}

/* Until it hangs up, it may still ring its doorbells and unmap at its addresses. */
static void a_client_that_has_left_keeps_its_uars_and_addresses(void **state)
{
	const struct share_lease wanted = { GIB, GIB, 0 };
	struct raw left, other;
	uint64_t iova, others_iova;
	uint32_t pd, uar;

	raw_attach(&left);
	raw_attach(&other);
	pd = raw_make(&left, PRM_CMD_OP_ALLOC_PD);
	uar = raw_make(&left, PRM_CMD_OP_ALLOC_UAR);
	must(raw_lease(&left, wanted, &iova));
	must(link_call(&left.link, &(struct call){ .kind = SHARE_LEAVE }));
	assert_false(existed(PRM_CMD_OP_DEALLOC_PD, pd));
	assert_int_equal(raw_run(&left, PRM_CMD_OP_ALLOC_PD, &pd), -EIO);
	assert_int_not_equal(raw_make(&other, PRM_CMD_OP_ALLOC_UAR), uar);
	must(raw_lease(&other, wanted, &others_iova));
	assert_int_not_equal(others_iova, iova);
	raw_hang_up(&left);
	raw_hang_up(&other);
}

/* The model numbers its domains in order, and gives out again those that were freed. */
static void what_a_client_makes_as_it_dies_is_destroyed(void **state)
{
	const struct prm_dealloc_pd_in in = command(PRM_CMD_OP_ALLOC_XRCD, 0);
	const struct share_header header = { SHARE_COMMAND, 0, sizeof(in), sizeof(in) };
	struct raw raw;
	uint32_t first;

	raw_attach(&raw);
	first = raw_make(&raw, PRM_CMD_OP_ALLOC_XRCD);
	must(lane_send(raw.link.lanes[0], &header, &in, NULL, PATIENCE));
	raw_hang_up(&raw);
	await_clients(0);
	assert_false(existed(PRM_CMD_OP_DEALLOC_XRCD, first));
	assert_false(existed(PRM_CMD_OP_DEALLOC_XRCD, first + 1));

	/* It was made, or it would not be the second to be given out. */
	raw_attach(&raw);
	assert_int_equal(raw_make(&raw, PRM_CMD_OP_ALLOC_XRCD) +
				 raw_make(&raw, PRM_CMD_OP_ALLOC_XRCD),
			 2 * first + 1);
	raw_hang_up(&raw);
}

/* On a busy machine the owner may look only when the command has ended, and then it is not late. */
static void what_is_made_after_its_deadline_is_destroyed_too(void **state)
{
	struct hca *hca = stage.context->hca;
	const uint64_t timeout = hca->timeout;
	uint32_t pd, xrcd = 0;
	struct raw raw;
	int error;

	raw_attach(&raw);
	pd = raw_make(&raw, PRM_CMD_OP_ALLOC_PD);
	hca->timeout = NS_PER_MS;
	error = raw_run(&raw, PRM_CMD_OP_ALLOC_XRCD, &xrcd);
	hca->timeout = timeout;
	assert_true(!error || error == -ETIMEDOUT);
	raw_hang_up(&raw);
	await_clients(0);
	assert_false(slots_in_quarantine(hca));
	assert_false(existed(PRM_CMD_OP_DEALLOC_PD, pd));

	/* The first of each kind has the same number. */
	assert_false(existed(PRM_CMD_OP_DEALLOC_XRCD, pd));
}

static void a_client_cannot_destroy_what_is_not_its_own(void **state)
{
	uint32_t pd, uar = stage.context->adapter->uar.index, none = 0, vector = 0;
	uint64_t iova;
	struct raw one, other;

	raw_attach(&one);
	raw_attach(&other);
	pd = raw_make(&one, PRM_CMD_OP_ALLOC_PD);
	must(raw_lease(&one, (struct share_lease){ GIB, GIB, 0 }, &iova));
	assert_int_equal(raw_run(&other, PRM_CMD_OP_DEALLOC_PD, &pd), PRM_CMD_STAT_BAD_RES_ERR);
	assert_int_equal(raw_run(&other, PRM_CMD_OP_DEALLOC_UAR, &uar), PRM_CMD_STAT_BAD_RES_ERR);
	assert_int_equal(raw_run(&other, PRM_CMD_OP_TEARDOWN_HCA, &none), -EPERM);
	assert_reason("only the owner of a shared card may send TEARDOWN_HCA");
	assert_int_equal(link_call(&other.link,
				   &(struct call){ SHARE_END_LEASE, &iova, .inlen = sizeof(iova) }),
			 -EINVAL);
	assert_int_equal(link_call(&other.link, &(struct call){ SHARE_FREE_VECTOR, &vector,
								.inlen = sizeof(vector) }),
			 -EINVAL);
	must(raw_run(&one, PRM_CMD_OP_DEALLOC_PD, &pd));
	raw_hang_up(&one);
	raw_hang_up(&other);
}

static void leases_that_cannot_be_are_refused(void **state)
{
	static const struct share_lease bad[] = {
		{ 0, PAGE, 0 },
		{ 1, PAGE, 0 },
		{ GIB, 0, 0 },
		{ GIB, 3 * PAGE, 0 },
		{ GIB, PAGE, 1 },
		{ -GIB, PAGE, 0 },
		{ GIB, UINT64_C(1) << 63, 0 },
	};
	struct raw raw;
	uint64_t iova;

	raw_attach(&raw);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_not_equal(raw_lease(&raw, bad[i], &iova), 0);
	must(raw_lease(&raw, (struct share_lease){ GIB, GIB, MIB }, &iova));
	assert_int_equal(iova % GIB, MIB);
	raw_hang_up(&raw);
}

static void a_malformed_request_ends_its_lane_and_nothing_else(void **state)
{
	static const struct share_header bad[] = {
		{ SHARE_KINDS, 0, 0, 0 },
		{ SHARE_LEAVE, EIO, 0, 0 },
		{ SHARE_LEASE, 0, 8, 8 },
		{ SHARE_XRC_CONTEXT, 0, 0, 4 },
		{ SHARE_COMMAND, 0, 4, 16 },
		{ SHARE_COMMAND, 0, 16, UINT32_MAX },
		{ SHARE_COMMAND, 0, UINT32_MAX, 16 },
	};
	struct raw bystander;

	raw_attach(&bystander);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		struct lane_start message = { .header = bad[i] };
		const struct iovec whole = { &message, sizeof(message) };
		struct local_fds fds;
		struct raw raw;

		raw_attach(&raw);
		must(local_send(raw.link.lanes[0], &whole, 1, NULL));
		must(lane_receive_start(raw.link.lanes[0], &message, &fds, PATIENCE));
		assert_int_equal(message.header.error, EPROTO);
		assert_int_equal(lane_receive_start(raw.link.lanes[0], &message, &fds, PATIENCE),
				 -ECONNRESET);
		raw_hang_up(&raw);
	}

	/* On the connection itself, it is dropped. */
	must(local_send(bystander.link.socket, &(struct iovec){ "nonsense", 8 }, 1,
			&bystander.fds));
	await_clients(1);
	raw_make(&bystander, PRM_CMD_OP_ALLOC_PD);
	raw_hang_up(&bystander);
}

static void a_client_that_stops_in_mid_request_holds_nobody_up(void **state)
{
	struct lane_start start = { .header = { SHARE_COMMAND, 0, MIB, 16 } };
	const int mute = link_dial(stage.socket.name);
	struct raw sending, receiving, other;

	raw_attach(&sending);
	must(local_send(sending.link.lanes[0], &(struct iovec){ &start, sizeof(start) }, 1, NULL));

	/* This reply is longer than a socket holds. */
	raw_attach(&receiving);
	start.header = (struct share_header){ SHARE_COMMAND, 0, 16, 2 * MIB };
	prm_write(start.bytes, prm_field_mbox_in__opcode, PRM_CMD_OP_NOP);
	must(local_send(receiving.link.lanes[0], &(struct iovec){ &start, sizeof(start) }, 1,
			NULL));
	assert_true(readable_within(receiving.link.lanes[0], PATIENCE * 1000));

	raw_attach(&other);
	raw_make(&other, PRM_CMD_OP_ALLOC_PD);
	raw_hang_up(&other);
	await_clients(2);
	stage_stop();
	raw_hang_up(&sending);
	raw_hang_up(&receiving);
	fd_close(mute);
}

static void a_client_of_another_release_is_refused_in_words(void **state)
{
	struct share_hello hello = { .purpose = SHARE_TO_ATTACH };
	const int socket = link_dial(stage.socket.name);
	struct share_answer answer;
	struct local_fds fds;

	share_own_version(&hello.version);
	strcpy(hello.version.release, "9.9\033[2J");
	must(local_send(socket, &(struct iovec){ &hello, sizeof(hello) }, 1, NULL));
	must(local_receive(socket, &(struct iovec){ &answer, sizeof(answer) }, 1, &fds, PATIENCE));
	assert_int_equal(answer.error, EPROTONOSUPPORT);
	assert_non_null(strstr(answer.reason, "the client is bareverbs 9.9?[2J (protocol"));
	assert_non_null(strstr(answer.reason, "the owner is " BAREVERBS_VERSION));
	assert_int_equal(fds.count, 0);
	assert_int_equal(local_receive(socket, &(struct iovec){ &answer, sizeof(answer) }, 1, &fds,
				       PATIENCE),
			 -ECONNRESET);
	fd_close(socket);
}

static void *answer_as_a_later_owner(void *listener)
{
	struct share_answer answer = { 0 };
	struct share_hello hello;
	struct local_fds fds;
	pid_t pid;
	const int socket = local_accept(*(int *)listener, &pid);

	share_own_version(&answer.version);
	answer.version.protocol++;
	local_receive(socket, &(struct iovec){ &hello, sizeof(hello) }, 1, &fds, PATIENCE);
	local_send(socket, &(struct iovec){ &answer, sizeof(answer) }, 1, NULL);
	fd_close(socket);
	return NULL;
}

static void an_owner_of_another_release_is_refused_in_words(void **state)
{
	struct share_socket socket;
	struct context *context;
	struct device *device;
	pthread_t thread;

	must(device_find(PCI_MODEL_ADDRESS, 0, &device));
	must(share_listen(&device->card.pci, &socket));
	must(pthread_create(&thread, NULL, answer_as_a_later_owner, &socket.fd));
	assert_int_equal(context_open(device, &context), -EPROTONOSUPPORT);
	assert_reason("; use one release for both");
	must(pthread_join(thread, NULL));

	/* What a killed owner leaves is passed over by a client, and replaced by the next owner. */
	fd_close(socket.fd);
	must(context_open(device, &context));
	assert_null(context->hca->remote);
	context_close(context);
	must(share_listen(&device->card.pci, &socket));
	share_stop_listening(&socket);
	assert_int_equal(access(socket.name, F_OK), -1);
}

static void the_socket_is_its_users_alone_and_has_one_owner(void **state)
{
	struct share_socket second;
	struct stat status;

	must(stat(stage.socket.name, &status));
	assert_int_equal(status.st_mode, S_IFSOCK | S_IRUSR | S_IWUSR);
	assert_int_equal(share_listen(&stage.device->card.pci, &second), -EBUSY);
	await_clients(0);
}

struct contender {
	pthread_barrier_t *start;
	const struct pci_address *pci;
	struct share_socket socket;
	int error;
};

static void *contend(void *argument)
{
	struct contender *it = argument;

	pthread_barrier_wait(it->start);
	it->error = share_listen(it->pci, &it->socket);
	return NULL;
}

static void of_owners_that_start_together_one_gets_the_socket(void **state)
{
	struct contender all[4];
	pthread_t threads[ARRAY_SIZE(all)];
	pthread_barrier_t start;
	struct device *device;

	must(device_find(PCI_MODEL_ADDRESS, HCA_OPEN_OWNER, &device));
	must(pthread_barrier_init(&start, NULL, ARRAY_SIZE(all)));
	for (unsigned int round = 0; round < 200; round++) {
		unsigned int winners = 0, winner = 0;

		for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
			all[i] = (struct contender){ .start = &start, .pci = &device->card.pci };
			must(pthread_create(&threads[i], NULL, contend, &all[i]));
		}
		for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
			must(pthread_join(threads[i], NULL));
			assert_true(!all[i].error || all[i].error == -EBUSY);
			winners += !all[i].error;
			winner = all[i].error ? winner : i;
		}
		assert_int_equal(winners, 1);
		assert_true(share_exists(&device->card.pci));
		share_stop_listening(&all[winner].socket);
	}
	pthread_barrier_destroy(&start);
}

static size_t open_descriptors(void)
{
	glob_t found;
	size_t count;

	must(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &found));
	count = found.gl_pathc;
	globfree(&found);
	return count;
}

/* The owner is in this process. With one descriptor, the client has it; then the owner gets some.
 */
static void an_owner_without_descriptors_refuses_in_words(void **state)
{
	struct rlimit files, few;
	struct raw first;
	size_t before;

	raw_attach(&first);
	before = open_descriptors();
	must(getrlimit(RLIMIT_NOFILE, &files));
	few = (struct rlimit){ min_u64(fd_kept_end() + 8, files.rlim_max), files.rlim_max };
	for (int room = 1; room <= 3; room++) {
		static int taken[8 * KIB];
		int count = 0, result;

		must(setrlimit(RLIMIT_NOFILE, &few));
		while (count < (int)ARRAY_SIZE(taken) && (taken[count] = dup(STDERR_FILENO)) >= 0)
			count++;
		for (int i = 0; i < room && count; i++)
			close(taken[--count]);
		result = link_connect(stage.socket.name, SHARE_TO_ATTACH, PATIENCE);
		must(setrlimit(RLIMIT_NOFILE, &files));
		while (count)
			close(taken[--count]);
		assert_int_equal(result, -EMFILE);
		assert_reason("raise its hard limit");
		for (struct wait wait = { 0 }; open_descriptors() != before;)
			keep_waiting(&wait, "the owner to close the connection");
	}
	raw_make(&first, PRM_CMD_OP_ALLOC_PD);
	raw_hang_up(&first);
}

static void clients_share_vectors_and_are_refused_past_the_limit(void **state)
{
	static struct raw raws[SHARE_MOST_CLIENTS];
	const unsigned int pooled = stage.context->hca->bus->vectors / 2;
	unsigned int users[BUS_MAX_VECTORS] = { 0 };
	struct context *context;
	struct device *device;

	for (size_t i = 0; i < ARRAY_SIZE(raws); i++) {
		raw_attach(&raws[i]);
		local_fds_close(&raws[i].fds);
		assert_int_equal(users[raws[i].vector]++, i / pooled);
	}
	must(device_find(PCI_MODEL_ADDRESS, 0, &device));
	assert_int_equal(context_open(device, &context), -EUSERS);
	assert_reason("it has 512 clients, which is the limit");

	raw_hang_up(&raws[0]);
	await_clients(SHARE_MOST_CLIENTS - 1);
	must(context_open(device, &context));
	context_close(context);
	for (size_t i = 1; i < ARRAY_SIZE(raws); i++) {
		raw_make(&raws[i], PRM_CMD_OP_ALLOC_PD);
		raw_hang_up(&raws[i]);
	}
	await_clients(0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		stage_test(a_client_that_hangs_up_loses_its_objects_and_mappings, NULL),
		stage_test(a_client_that_has_left_keeps_its_uars_and_addresses, NULL),
		stage_test(what_a_client_makes_as_it_dies_is_destroyed, "cmd-latency-us=2000"),
		stage_test(what_is_made_after_its_deadline_is_destroyed_too,
			   "cmd-late=ALLOC_XRCD,cmd-late-ms=200"),
		stage_test(a_client_cannot_destroy_what_is_not_its_own, NULL),
		stage_test(leases_that_cannot_be_are_refused, NULL),
		stage_test(a_malformed_request_ends_its_lane_and_nothing_else, NULL),
		stage_test(a_client_that_stops_in_mid_request_holds_nobody_up, NULL),
		stage_test(a_client_of_another_release_is_refused_in_words, NULL),
		cmocka_unit_test(an_owner_of_another_release_is_refused_in_words),
		stage_test(the_socket_is_its_users_alone_and_has_one_owner, NULL),
		cmocka_unit_test(of_owners_that_start_together_one_gets_the_socket),
		stage_test(an_owner_without_descriptors_refuses_in_words, NULL),
		stage_test(clients_share_vectors_and_are_refused_past_the_limit, NULL),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
