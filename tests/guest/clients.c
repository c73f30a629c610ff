/* SPDX-License-Identifier: MIT */
/*
 * Clients of a shared card that are real processes, on a real kernel: killed, stopped, and left by
 * their owner. test_shared_card.py runs each case by name, and plays the other part in those that
 * print a cue.
 */
#include <dirent.h>
#include <fcntl.h>
#include <linux/vfio.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/rendezvous.h"
#include "tests/transports/route.h"
#include "util/rng.h"

#define SIZE (16 * KIB)
#define LONGEST_DELAY_US 20000

/* One end of a connection to another process, whose buffer it may write. */
struct party {
	struct rig *rig;
	struct end end;
	struct buffer source, target;
	struct offer {
		struct address address;
		uint64_t target;
		uint64_t rkey;
	} peer;
};

static void party_join(struct party *party, struct rendezvous *meeting, unsigned int access)
{
	struct offer own = { 0 };

	party->end = end_make(party->rig, NULL);
	party->source = buffer_make(party->rig->pd, SIZE, ACCESS_ALL);
	party->target = buffer_make(party->rig->pd, SIZE, ACCESS_ALL | access);
	own.address = end_address(&party->end);
	own.target = (uintptr_t)party->target.data;
	own.rkey = must_make(party->target.mr)->rkey;
	rendezvous_swap(meeting, &own, &party->peer, sizeof(own));
	end_connect(&party->end, party->peer.address);
	rendezvous_barrier(meeting);
}

static void party_leave(struct party *party)
{
	end_free(&party->end);
	buffer_free(&party->source);
	buffer_free(&party->target);
}

static struct work party_work(const struct party *party, enum ibv_wr_opcode opcode)
{
	return (struct work){ .opcode = opcode,
			      .local = buffer_sge(&party->source, 0, SIZE),
			      .remote = party->peer.target,
			      .rkey = party->peer.rkey };
}

/* Writes a pattern into the other process, and reads it back. */
static void party_check(struct party *party, uint64_t seed)
{
	pattern_fill(party->source.data, SIZE, seed);
	must(run_work(&party->end, party_work(party, IBV_WR_RDMA_WRITE)));
	memset(party->source.data, 0, SIZE);
	must(run_work(&party->end, party_work(party, IBV_WR_RDMA_READ)));
	pattern_check(party->source.data, SIZE, seed);
}

struct child {
	pid_t pid;
	struct rendezvous meeting;
};

static struct child child_start(void (*body)(struct rendezvous *meeting))
{
	struct child child;
	int ends[2];

	must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	fflush(stdout);
	child = (struct child){ fork(), { .socket = ends[0] } };
	assert_int_not_equal(child.pid, -1);
	if (!child.pid) {
		setenv("CMOCKA_TEST_ABORT", "1", true);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(ends[0]);
		body(&(struct rendezvous){ .socket = ends[1], .side = 1 });
		_exit(EXIT_SUCCESS);
	}
	close(ends[1]);
	return child;
}

static void child_end(struct child *child, int signal)
{
	int status;

	if (signal)
		must(kill(child->pid, signal));
	assert_int_equal(waitpid(child->pid, &status, 0), child->pid);
	assert_int_equal(status, signal);
	close(child->meeting.socket);
}

static void cue(const char *words)
{
	puts(words);
	fflush(stdout);
}

static void *run_commands(void *argument)
{
	struct rig *rig = argument;

	for (;;) {
		struct buffer buffer = buffer_make(rig->pd, PAGE, ACCESS_ALL);
		struct end end = end_make(rig, NULL);

		end_free(&end);
		buffer_free(&buffer);
	}
	return NULL;
}

/* One of each, none of which is ever destroyed. */
static void make_objects(struct rig *rig)
{
	const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };
	struct end datagram = end_make(rig, &(struct qp_options){ .type = IBV_QPT_UD });
	struct ibv_alloc_dm_attr memory = { .length = 256 };
	struct ibv_xrcd *xrcd = xrcd_make(rig);

	must(ibv_attach_mcast(datagram.qp, &group, 0xc001));
	must_make(ibv_alloc_dm(rig->context, &memory));
	must_make(ibv_alloc_mw(rig->pd, IBV_MW_TYPE_2));
	inbox_make(rig, xrcd, NULL);
	inbox_make(rig, NULL, NULL);
	xrc_receiver_make(rig, xrcd, NULL);
}

/* One thread writes to the parent, from pages that fault, while another is in commands. */
static void work_until_killed(struct rendezvous *meeting)
{
	struct party party = { .rig = rig_open() };
	pthread_t thread;

	make_objects(party.rig);
	party_join(&party, meeting, IBV_ACCESS_ON_DEMAND);
	must(pthread_create(&thread, NULL, run_commands, party.rig));
	party_check(&party, 1);
	rendezvous_barrier(meeting);
	for (uint64_t round = 0;; round++) {
		party_check(&party, round);
		must(madvise(party.target.data, SIZE, MADV_DONTNEED));
	}
}

static void start_until_killed(struct rendezvous *meeting)
{
	rendezvous_barrier(meeting);
	for (;;)
		make_objects(rig_open());
}

static void check_alone(struct scene *scene)
{
	static uint64_t seed;

	pattern_fill(scene->local.data, SIZE, ++seed);
	must(run_work(&scene->a, scene_work(scene, IBV_WR_RDMA_WRITE, 0, SIZE)));
	pattern_check(scene->remote.data, SIZE, seed);
}

static size_t victims(void)
{
	return strtoul(getenv("BAREVERBS_TEST_VICTIMS") ?: "1", NULL, 10);
}

static void clients_are_killed_in_mid_traffic(void **state)
{
	struct party party = { .rig = rig_open() };
	struct scene bystander = scene_make(party.rig, NULL, SIZE);
	struct rng rng = { 1 };

	for (size_t i = 0; i < victims(); i++) {
		struct child victim = child_start(work_until_killed);

		party_join(&party, &victim.meeting, 0);
		rendezvous_barrier(&victim.meeting);
		usleep(rng_below(&rng, LONGEST_DELAY_US));
		post_work(&party.end, party_work(&party, IBV_WR_RDMA_WRITE));
		child_end(&victim, SIGKILL);
		check_alone(&bystander);
		party_leave(&party);
	}
	scene_free(&bystander);
	rig_close(party.rig);
}

static void clients_are_killed_as_they_start(void **state)
{
	struct rng rng = { 2 };

	for (size_t i = 0; i < victims(); i++) {
		struct child victim = child_start(start_until_killed);

		rendezvous_barrier(&victim.meeting);
		usleep(rng_below(&rng, LONGEST_DELAY_US << i % 4));
		child_end(&victim, SIGKILL);
	}
}

/* The stopped one is left with a page fault that it cannot serve, and perhaps in a command. */
static void a_stopped_client_holds_nobody_up(void **state)
{
	struct party first = { .rig = rig_open() }, second = first;
	struct child stopped = child_start(work_until_killed), other;
	int status;

	party_join(&first, &stopped.meeting, 0);
	rendezvous_barrier(&stopped.meeting);
	must(kill(stopped.pid, SIGSTOP));
	assert_int_equal(waitpid(stopped.pid, &status, WUNTRACED), stopped.pid);
	post_work(&first.end, party_work(&first, IBV_WR_RDMA_WRITE));

	other = child_start(work_until_killed);
	party_join(&second, &other.meeting, IBV_ACCESS_ON_DEMAND);
	rendezvous_barrier(&other.meeting);
	child_end(&other, SIGKILL);
	party_leave(&second);

	expect_no_completion(first.end.send_cq);
	must(kill(stopped.pid, SIGCONT));
	expect_completion(first.end.send_cq, 0, IBV_WC_SUCCESS);
	child_end(&stopped, SIGKILL);
	party_leave(&first);
	rig_close(first.rig);
}

static int domain_file;

static struct ibv_xrcd *open_domain(struct rig *rig, int flags)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
					   domain_file, flags };

	return must_make(ibv_open_xrcd(rig->context, &attr));
}

static void make_receiver(struct rendezvous *meeting)
{
	struct rig *rig = rig_open();
	struct end receiver = xrc_receiver_make(rig, open_domain(rig, O_CREAT), NULL);
	struct address own = end_address(&receiver), sender;

	rendezvous_swap(meeting, &own, &sender, sizeof(own));
	end_connect(&receiver, sender);
	rendezvous_barrier(meeting);
	pause();
}

static void an_xrc_qp_outlives_the_client_that_made_it(void **state)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	struct route r = { .rig = rig_open() };
	struct address own, receiver;
	struct child maker;
	struct ibv_qp *opened;

	domain_file = memfd_create("domain", 0);
	maker = child_start(make_receiver);
	r.sender = xrc_sender_make(r.rig, NULL);
	own = end_address(&r.sender);
	rendezvous_swap(&maker.meeting, &own, &receiver, sizeof(own));
	end_connect(&r.sender, receiver);
	rendezvous_barrier(&maker.meeting);

	attr.xrcd = r.xrcd = open_domain(r.rig, 0);
	attr.qp_num = receiver.qpn;
	opened = must_make(ibv_open_qp(r.rig->context, &attr));
	r.inbox = inbox_make(r.rig, r.xrcd, NULL);
	r.local = buffer_make(r.rig->pd, LENGTH, ACCESS_ALL);
	r.remote = buffer_make(r.rig->pd, LENGTH, ACCESS_ALL);
	child_end(&maker, SIGKILL);
	for (int i = 0; i < 50; i++)
		route_check(&r, &r.sender, &r.inbox);
	must(ibv_destroy_qp(opened));
	route_free(&r);
	rig_close(r.rig);
}

static struct ibv_context *inherited;

static void hold_device_memory(struct rendezvous *meeting)
{
	struct ibv_device_attr_ex attr;
	struct ibv_alloc_dm_attr all;
	uint64_t word = 0x0123456789abcdef;
	struct ibv_dm *dm;

	must(ibv_query_device_ex(inherited, NULL, &attr));
	all = (struct ibv_alloc_dm_attr){ .length = attr.max_dm_size };
	dm = must_make(ibv_alloc_dm(inherited, &all));
	must(ibv_memcpy_to_dm(dm, 0, &word, sizeof(word)));
	rendezvous_barrier(meeting);
	rendezvous_barrier(meeting);
	must(ibv_free_dm(dm));
}

static void a_child_takes_device_memory_from_its_parents_card(void **state)
{
	struct rig *rig = rig_open();
	struct ibv_alloc_dm_attr some = { .length = 64 };
	struct child child;

	inherited = rig->context;
	child = child_start(hold_device_memory);
	rendezvous_barrier(&child.meeting);
	assert_refused(ibv_alloc_dm(rig->context, &some), ENOMEM);
	rendezvous_barrier(&child.meeting);
	child_end(&child, 0);
	must(ibv_free_dm(must_make(ibv_alloc_dm(rig->context, &some))));
	rig_close(rig);
}

/* The test stops the owner, and then lets us go on. */
static void a_client_gives_up_on_an_owner_that_is_stopped(void **state)
{
	struct rig *rig = rig_open();
	struct scene s = scene_make(rig, NULL, SIZE);

	cue("the card is open");
	sigwaitinfo(*state, NULL);
	check_alone(&s);
	assert_refused(ibv_alloc_pd(rig->context), EIO);
	wait_async_event(rig->context, IBV_EVENT_DEVICE_FATAL);
	scene_free(&s);
	rig_close(rig);
}

static void the_loss_of_the_card_is_a_fatal_event(void **state)
{
	struct rig *rig = rig_open();
	struct scene s = scene_make(rig, NULL, SIZE);

	check_alone(&s);
	post_receive(&s.b, 7, buffer_sge(&s.remote, 0, SIZE));
	cue("the card is open");
	wait_async_event(rig->context, IBV_EVENT_DEVICE_FATAL);
	expect_completion(s.b.recv_cq, 7, IBV_WC_WR_FLUSH_ERR);
	assert_refused(ibv_alloc_pd(rig->context), EIO);

	/* The doorbell still reaches the card. */
	memset(s.remote.data, 0, SIZE);
	post_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, SIZE));
	cue("the card is dead");
	sigwaitinfo(*state, NULL);
	bytes_check(s.remote.data, SIZE, 0);
	scene_free(&s);
	rig_close(rig);
}

static int find_container(void)
{
	DIR *folder = must_make(opendir("/proc/self/fd"));
	int found = -1;

	for (const struct dirent *entry; found < 0 && (entry = readdir(folder));) {
		char target[32] = "";

		if (readlinkat(dirfd(folder), entry->d_name, target, sizeof(target) - 1) > 0 &&
		    !strcmp(target, "/dev/vfio/vfio"))
			found = (int)strtol(entry->d_name, NULL, 10);
	}
	closedir(folder);
	return found;
}

/* Asks the kernel, through the container that every client has. */
static void mappings_are_counted(void **state)
{
	union {
		struct vfio_iommu_type1_info info;
		uint8_t bytes[KIB];
	} reply = { .info.argsz = sizeof(reply) };
	struct vfio_iommu_type1_info_dma_avail capability = { 0 };
	struct rig *rig = rig_open();

	must(ioctl(find_container(), VFIO_IOMMU_GET_INFO, &reply));
	capability.header.next = reply.info.cap_offset;
	while (capability.header.id != VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL) {
		assert_in_range(capability.header.next, 1, sizeof(reply) - sizeof(capability));
		memcpy(&capability, reply.bytes + capability.header.next, sizeof(capability));
	}
	printf("%u mappings are left\n", capability.avail);
	rig_close(rig);
}

int main(int argc, char **argv)
{
	static sigset_t go_on;
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(clients_are_killed_in_mid_traffic),
		cmocka_unit_test(clients_are_killed_as_they_start),
		cmocka_unit_test(a_stopped_client_holds_nobody_up),
		cmocka_unit_test(an_xrc_qp_outlives_the_client_that_made_it),
		cmocka_unit_test(a_child_takes_device_memory_from_its_parents_card),
		cmocka_unit_test_prestate(a_client_gives_up_on_an_owner_that_is_stopped, &go_on),
		cmocka_unit_test_prestate(the_loss_of_the_card_is_a_fatal_event, &go_on),
		cmocka_unit_test(mappings_are_counted),
	};

	if (argc != 2) {
		fprintf(stderr, "usage: %s CASE\n", argv[0]);
		return 2;
	}
	sigemptyset(&go_on);
	sigaddset(&go_on, SIGUSR1);
	sigprocmask(SIG_BLOCK, &go_on, NULL);
	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
