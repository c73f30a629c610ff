/* SPDX-License-Identifier: MIT */
/* The vfio-user server, in a thread, against clients that are right, wrong and rude. */
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "frontends/vfio-user/client.h"
#include "frontends/vfio-user/server.h"
#include "model/host/internal.h"
#include "tests/unit/frontends/command.h"
#include "util/log.h"
#include "util/rng.h"

#define BAR VFIO_PCI_BAR0_REGION_INDEX
#define CONFIG VFIO_PCI_CONFIG_REGION_INDEX
#define READ_WRITE (VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE)
#define CONNECT (VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER)
#define RAM_SIZE (4 * PAGE)

static struct {
	struct sockaddr_un address;
	char folder[32];
	struct host *host;
	pthread_t thread;
	int listener, stop, result;
	int log, real_stderr;
	int ram_file;
	uint8_t *ram;
	size_t descriptors;
} server;

static struct message reply;

static size_t open_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void *serve(void *unused)
{
	server.result = vfio_user_serve(server.listener, server.host, server.stop);
	return NULL;
}

static int start_server(void **state)
{
	struct host_settings settings;

	server.descriptors = open_descriptors();
	strcpy(server.folder, "/tmp/vfio-user-XXXXXX");
	assert_non_null(mkdtemp(server.folder));
	server.address.sun_family = AF_UNIX;
	snprintf(server.address.sun_path, sizeof(server.address.sun_path), "%s/card",
		 server.folder);
	server.listener = vfio_user_listen(server.address.sun_path);
	assert_true(server.listener >= 0);
	assert_int_equal(host_settings_read(&settings), 0);
	assert_int_equal(host_open(&settings, &server.host), 0);

	server.ram_file = memfd_create("ram", 0);
	assert_int_equal(ftruncate(server.ram_file, RAM_SIZE), 0);
	server.ram = mmap(NULL, RAM_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, server.ram_file, 0);
	server.stop = eventfd(0, 0);
	server.log = memfd_create("log", 0);
	server.real_stderr = dup(STDERR_FILENO);
	dup2(server.log, STDERR_FILENO);
	return pthread_create(&server.thread, NULL, serve, NULL);
}

static int stop_server(void **state)
{
	eventfd_write(server.stop, 1);
	pthread_join(server.thread, NULL);
	host_close(server.host);
	dup2(server.real_stderr, STDERR_FILENO);
	close(server.real_stderr);
	close(server.log);
	close(server.stop);
	close(server.listener);
	close(server.ram_file);
	munmap(server.ram, RAM_SIZE);
	unlink(server.address.sun_path);
	rmdir(server.folder);
	assert_int_equal(open_descriptors(), server.descriptors);
	return server.result;
}

static bool server_said(const char *words)
{
	static char text[65536];
	ssize_t length = pread(server.log, text, sizeof(text), 0);

	return length > 0 && memmem(text, (size_t)length, words, strlen(words));
}

static int dial(void)
{
	const struct timeval patience = { .tv_sec = PATIENCE / NS_PER_S };
	int client = socket(AF_UNIX, SOCK_STREAM, 0);

	setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	assert_int_equal(connect(client, (void *)&server.address, sizeof(server.address)), 0);
	return client;
}

/* With @copies of @fd. */
static void send_message(int client, struct vfio_user_header header, const void *body,
			 size_t length, int fd, size_t copies)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int) * 2 * MESSAGE_MAX_FDS)] = "";
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)body, length } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };

	if (copies) {
		struct cmsghdr item = { .cmsg_len = CMSG_LEN(copies * sizeof(fd)),
					.cmsg_level = SOL_SOCKET,
					.cmsg_type = SCM_RIGHTS };

		memcpy(control, &item, sizeof(item));
		for (size_t i = 0; i < copies; i++)
			memcpy(control + CMSG_LEN(i * sizeof(fd)), &fd, sizeof(fd));
		message.msg_control = control;
		message.msg_controllen = CMSG_SPACE(copies * sizeof(fd));
	}
	assert_int_equal(sendmsg(client, &message, MSG_NOSIGNAL), sizeof(header) + length);
}

/* Returns the reply's error. @fd is -1 for none. */
static int ask(int client, uint16_t command, const void *body, size_t length, int fd)
{
	static uint16_t id;
	struct vfio_user_header header = { ++id, command, sizeof(header) + length, 0, 0 };

	send_message(client, header, body, length, fd, fd >= 0);
	assert_int_equal(recv(client, &reply.header, sizeof(header), MSG_WAITALL), sizeof(header));
	assert_int_equal(reply.header.id, id);
	assert_int_equal(reply.header.command, command);
	assert_int_equal(reply.header.flags,
			 VFIO_USER_TYPE_REPLY | (reply.header.error ? VFIO_USER_ERROR : 0));
	reply.length = reply.header.size - sizeof(header);
	assert_in_range(reply.length, 0, sizeof(reply.body));
	if (reply.length)
		assert_int_equal(recv(client, &reply.body, reply.length, MSG_WAITALL),
				 reply.length);
	return (int)reply.header.error;
}

#define ask_with(client, command, fd, type, ...) \
	ask(client, VFIO_USER_##command, &(struct type){ __VA_ARGS__ }, sizeof(struct type), fd)

static int greet(void)
{
	int client = dial();

	assert_int_equal(ask_with(client, VERSION, -1, vfio_user_version, 0, 7), 0);
	assert_int_equal(reply.body.version.minor, VFIO_USER_MINOR);
	return client;
}

static int map(int client, uint64_t offset, uint64_t iova, uint64_t size, uint32_t flags, int fd)
{
	return ask_with(client, DMA_MAP, fd, vfio_user_dma_map, 32, flags, offset, iova, size);
}

static int read_region(int client, uint32_t region, uint64_t offset, uint32_t count)
{
	return ask_with(client, REGION_READ, -1, vfio_user_access, offset, region, count);
}

static void write_region(int client, uint32_t region, uint64_t offset, uint32_t raw)
{
	const struct vfio_user_access access = { offset, region, sizeof(raw) };
	uint8_t body[sizeof(access) + sizeof(raw)];

	memcpy(mempcpy(body, &access, sizeof(access)), &raw, sizeof(raw));
	assert_int_equal(ask(client, VFIO_USER_REGION_WRITE, body, sizeof(body), -1), 0);
}

static void write_register(void *client, size_t offset, uint32_t value)
{
	write_region(*(int *)client, BAR, offset, htobe32(value));
}

static uint32_t read_register(void *client, size_t offset)
{
	assert_int_equal(read_region(*(int *)client, BAR, offset, sizeof(be32)), 0);
	return load_be32(reply.body.bytes + sizeof(reply.body.access));
}

static const struct registers remote = { read_register, write_register };

static void power_on(int client)
{
	write_region(client, CONFIG, PCI_COMMAND, htole32(PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER));
}

/* The mapping would overlap one that an earlier client had left behind. */
static int attach(uint32_t rights)
{
	int client = greet();

	assert_int_equal(map(client, PAGE, QUEUE_IOVA - PAGE, 3 * PAGE, rights, server.ram_file),
			 0);
	power_on(client);
	return client;
}

static bool card_is_fresh(int client)
{
	return enable_hca(&remote, &client, server.ram + 2 * PAGE);
}

static void assert_dismissed(int client, const char *words)
{
	char byte;

	assert_true(recv(client, &byte, 1, 0) == 0 || errno == ECONNRESET);
	close(client);
	assert_true(server_said(words));
}

static void the_socket_is_for_its_owner_alone(void **state)
{
	char path[64];
	struct stat status;
	mode_t mask = umask(0);

	snprintf(path, sizeof(path), "%s/other", server.folder);
	close(vfio_user_listen(path));
	umask(mask);
	assert_int_equal(stat(path, &status), 0);
	assert_int_equal(status.st_mode, S_IFSOCK | 0600);
	unlink(path);
}

static void only_a_dead_socket_is_replaced(void **state)
{
	char path[200];

	assert_int_equal(vfio_user_listen(server.address.sun_path), -EADDRINUSE);
	assert_int_equal(vfio_user_listen(server.folder), -EEXIST);
	assert_non_null(strstr(log_reason(), "is not a socket"));
	snprintf(path, sizeof(path), "%s/%0120d", server.folder, 0);
	assert_int_equal(vfio_user_listen(path), -ENAMETOOLONG);
	snprintf(path, sizeof(path), "%s/dead", server.folder);
	assert_int_equal(close(vfio_user_listen(path)), 0);
	assert_int_equal(close(vfio_user_listen(path)), 0);
	unlink(path);
	close(greet());
}

static void the_device_describes_itself(void **state)
{
	int client = greet();

	assert_non_null(strstr((char *)reply.body.bytes + 4, "\"max_msg_fds\":16"));
	assert_int_equal(ask_with(client, DEVICE_GET_INFO, -1, vfio_user_device_info, .argsz = 16),
			 0);
	assert_int_equal(reply.body.device.flags, VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET);
	assert_int_equal(
		ask_with(client, DEVICE_GET_REGION_INFO, -1, vfio_region_info, .index = BAR), 0);
	assert_int_equal(reply.body.region.size, MODEL_BAR_SIZE);
	assert_false(reply.body.region.flags & VFIO_REGION_INFO_FLAG_MMAP);
	assert_int_equal(ask_with(client, DEVICE_GET_IRQ_INFO, -1, vfio_irq_info,
				  .index = VFIO_PCI_MSIX_IRQ_INDEX),
			 0);
	assert_int_equal(reply.body.irq.count, MODEL_VECTORS);
	assert_int_equal(read_region(client, CONFIG, 0, MODEL_CONFIG_SIZE), 0);
	assert_memory_equal(reply.body.bytes + sizeof(reply.body.access), "\xb3\x15\x1d\x10", 4);
	close(client);
}

static void the_next_client_finds_a_reset_card(void **state)
{
	int client = attach(READ_WRITE), events = eventfd(0, 0);

	assert_int_equal(ask_with(client, DEVICE_SET_IRQS, events, vfio_user_irq_set, 20, CONNECT,
				  VFIO_PCI_MSIX_IRQ_INDEX, 3, 1),
			 0);
	close(events);
	assert_true(card_is_fresh(client));
	assert_false(card_is_fresh(client));
	assert_int_equal(ask(client, VFIO_USER_DEVICE_RESET, NULL, 0, -1), 0);
	power_on(client);
	assert_true(card_is_fresh(client));
	close(client);

	client = attach(READ_WRITE);
	assert_true(card_is_fresh(client));
	assert_true(server_said("the client has left"));
	assert_false(server_said("violation"));
	close(client);
}

static void a_full_eventfd_does_not_stall_the_card(void **state)
{
	int client = attach(READ_WRITE), events = eventfd(0, 0);
	eventfd_t count;

	assert_int_equal(ask_with(client, DEVICE_SET_IRQS, events, vfio_user_irq_set, 20, CONNECT,
				  VFIO_PCI_MSIX_IRQ_INDEX, 3, 1),
			 0);
	assert_int_equal(eventfd_write(events, UINT64_MAX - 2), 0);
	host_lock(server.host);
	for (int i = 0; i < 2; i++)
		server.host->model_ops.interrupt(server.host, 3);
	host_unlock(server.host);
	assert_true(card_is_fresh(client));
	assert_int_equal(eventfd_read(events, &count), 0);
	assert_int_equal(count, UINT64_MAX - 1);
	close(events);
	close(client);
}

static void a_second_client_is_turned_away(void **state)
{
	int client = attach(READ_WRITE);

	assert_true(card_is_fresh(client));
	assert_dismissed(dial(), "the card is in use");
	assert_false(card_is_fresh(client));
	close(client);
}

static void dma_keeps_to_the_rights_that_it_was_given(void **state)
{
	int client = attach(VFIO_DMA_MAP_FLAG_READ);

	post_enable_hca(&remote, &client, server.ram + 2 * PAGE);
	assert_true(server_said("not mapped for writing"));
	assert_true(command_is_pending(server.ram + 2 * PAGE));
	close(client);
}

static void an_unmapping_may_take_a_part_of_a_mapping(void **state)
{
	int client = attach(READ_WRITE);

	assert_int_equal(ask_with(client, DMA_UNMAP, -1, vfio_user_dma_unmap, 24, 0, 0, QUEUE_IOVA),
			 0);
	assert_true(card_is_fresh(client));
	assert_int_equal(
		ask_with(client, DMA_UNMAP, -1, vfio_user_dma_unmap, 24, 0, QUEUE_IOVA, PAGE), 0);
	post_enable_hca(&remote, &client, server.ram + 2 * PAGE);
	assert_true(server_said("not mapped for DMA"));
	assert_true(command_is_pending(server.ram + 2 * PAGE));
	close(client);
}

static void memory_that_is_not_shared_is_named(void **state)
{
	int client = greet();

	assert_int_equal(map(client, 0, 0xc0000, PAGE, VFIO_DMA_MAP_FLAG_READ, -1), 0);
	assert_false(server_said("share=on"));
	assert_int_equal(map(client, 0, 0, MIB, READ_WRITE, -1), 0);
	assert_true(server_said("share=on"));
	close(client);
}

static int make_ram(void)
{
	int file = memfd_create("more-ram", MFD_ALLOW_SEALING);

	assert_int_equal(ftruncate(file, RAM_SIZE), 0);
	return file;
}

static void a_file_that_the_client_maps_privately_is_named(void **state)
{
	int client = attach(READ_WRITE), file = make_ram();
	void *copy = mmap(NULL, RAM_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);

	assert_false(server_said("share=on"));
	assert_int_equal(map(client, 0, 0, RAM_SIZE, READ_WRITE, file), 0);
	assert_true(server_said("share=on"));
	munmap(copy, RAM_SIZE);
	close(file);
	close(client);
}

static int unmap(int client, uint64_t iova, uint64_t size)
{
	return ask_with(client, DMA_UNMAP, -1, vfio_user_dma_unmap, 24, 0, iova, size);
}

/* A file can be sealed against writing only if nobody has it mapped. */
static void a_file_is_released_before_its_last_unmapping_is_answered(void **state)
{
	int client = greet(), file = make_ram();

	assert_int_equal(map(client, 0, 0, 3 * PAGE, READ_WRITE, file), 0);
	assert_int_equal(map(client, 0, MIB, PAGE, READ_WRITE, file), 0);
	assert_int_equal(map(client, 0, MIB, PAGE, READ_WRITE, file), EEXIST);
	assert_int_equal(unmap(client, PAGE, PAGE), 0);
	assert_int_equal(unmap(client, 2 * PAGE, MIB), 0);
	assert_int_equal(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE), -1);
	assert_int_equal(unmap(client, 0, PAGE), 0);
	assert_int_equal(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE), 0);
	close(file);

	for (int i = 0; i <= MEMORY_MAX_FILES; i++) {
		file = make_ram();
		assert_int_equal(map(client, 0, 0, PAGE, READ_WRITE, file), 0);
		assert_int_equal(unmap(client, 0, PAGE), 0);
		close(file);
	}
	close(client);
}

/* The server waits for the card, so that it then finds many messages in one read. */
static void a_descriptor_stays_with_its_message_in_a_burst(void **state)
{
	const struct vfio_user_access read = { .region = BAR, .count = 4 };
	const struct vfio_user_dma_map map = { 32, READ_WRITE, 0, PAGE, PAGE };
	const struct vfio_user_header reading = { 0, VFIO_USER_REGION_READ,
						  sizeof(reading) + sizeof(read),
						  VFIO_USER_NO_REPLY, 0 };
	const struct vfio_user_header mapping = { 0, VFIO_USER_DMA_MAP,
						  sizeof(mapping) + sizeof(map), VFIO_USER_NO_REPLY,
						  0 };
	int client = greet();
	uint64_t start, end;

	host_lock(server.host);
	for (int i = 0; i < 20; i++) {
		if (i == 10)
			send_message(client, mapping, &map, sizeof(map), server.ram_file, 1);
		send_message(client, reading, &read, sizeof(read), -1, 0);
	}
	host_unlock(server.host);
	assert_int_equal(ask(client, VFIO_USER_REGION_READ, &read, sizeof(read), -1), 0);
	assert_true(host_dma_find(server.host, PAGE, &start, &end));
	close(client);
}

static void a_bad_command_is_refused_and_does_no_harm(void **state)
{
	const int ram = server.ram_file, msix = VFIO_PCI_MSIX_IRQ_INDEX;
	int client = dial();

	assert_int_equal(read_region(client, CONFIG, 0, 4), EINVAL);
	assert_true(server_said("REGION_READ: VERSION comes first"));
	assert_int_equal(ask_with(client, VERSION, -1, vfio_user_version, 1, 0), ENOTSUP);
	close(client);

	client = attach(READ_WRITE);
	assert_int_equal(ask(client, 999, NULL, 0, ram), ENOTSUP);
	assert_int_equal(ask(client, VFIO_USER_DMA_MAP, "abc", 3, ram), EINVAL);
	assert_true(server_said("DMA_MAP: the body has 3 bytes, and needs 32"));
	assert_int_equal(map(client, 0, 0, RAM_SIZE + PAGE, READ_WRITE, ram), EINVAL);
	assert_int_equal(map(client, -PAGE, 0, 2 * PAGE, READ_WRITE, ram), EINVAL);
	assert_int_equal(map(client, 0, -PAGE, 2 * PAGE, READ_WRITE, ram), EINVAL);
	assert_int_equal(map(client, 0, 1, PAGE, READ_WRITE, ram), EINVAL);
	assert_int_equal(map(client, 0, 0, PAGE, READ_WRITE, server.stop), EINVAL);
	assert_int_equal(map(client, 0, QUEUE_IOVA, PAGE, READ_WRITE, ram), EEXIST);
	assert_int_equal(read_region(client, BAR, MODEL_BAR_SIZE - 2, 4), EINVAL);
	assert_int_equal(read_region(client, BAR, UINT64_MAX, 4), EINVAL);
	assert_int_equal(read_region(client, BAR, 0, MESSAGE_MAX_DATA + 1), EINVAL);
	assert_int_equal(read_region(client, 99, 0, 4), EINVAL);
	assert_int_equal(ask_with(client, REGION_WRITE, -1, vfio_user_access, 0, BAR, 4), EINVAL);
	assert_int_equal(
		ask_with(client, DEVICE_SET_IRQS, ram, vfio_user_irq_set, 20, CONNECT, msix, 0, 1),
		EINVAL);
	assert_true(server_said("is no eventfd"));
	assert_int_equal(ask_with(client, DEVICE_SET_IRQS, -1, vfio_user_irq_set, 20, CONNECT, msix,
				  1, UINT32_MAX),
			 EINVAL);
	assert_true(card_is_fresh(client));
	close(client);
}

static void a_broken_stream_ends_the_connection(void **state)
{
	static const struct {
		uint32_t size, flags, fds;
		const char *words;
	} cases[] = {
		{ 15, 0, 1, "says that it has 15 bytes" },
		{ UINT32_MAX, 0, 0, "says that it has 4294967295 bytes" },
		{ 16, VFIO_USER_TYPE_REPLY, 0, "not a command" },
		{ 16, 0, MESSAGE_MAX_FDS + 1, "more than 16 descriptors" },
		{ 48, 0, 1, "vanished in the middle of a message" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct vfio_user_header header = { 0, VFIO_USER_DMA_MAP, cases[i].size,
						   cases[i].flags, 0 };
		int client = attach(READ_WRITE);

		assert_true(card_is_fresh(client));
		send_message(client, header, NULL, 0, server.ram_file, cases[i].fds);
		shutdown(client, SHUT_WR);
		assert_dismissed(client, cases[i].words);
	}
}

static void a_client_that_stalls_is_dismissed(void **state)
{
	int client = greet();

	assert_int_equal(send(client, "abc", 3, 0), 3);
	assert_dismissed(client, "left a message unfinished for 5 s");
	close(greet());
}

static void a_client_may_vanish_before_its_reply(void **state)
{
	int client = greet();

	shutdown(client, SHUT_RD);
	send_message(client, (struct vfio_user_header){ 0, VFIO_USER_DEVICE_RESET, 16, 0, 0 }, NULL,
		     0, -1, 0);
	close(greet());
	close(client);
	assert_true(server_said("the client vanished"));
}

static void random_commands_all_get_a_reply(void **state)
{
	static const uint32_t words[] = { 0, 0, 0, 0, 1, 2, 3, 4, 7, CONNECT, PAGE, -1U };
	struct rng rng = { 1 };
	int client = attach(READ_WRITE), accepted = 0;

	for (int i = 0; i < 5000; i++) {
		uint32_t body[9];

		for (size_t j = 0; j < ARRAY_SIZE(body); j++)
			body[j] = words[rng_below(&rng, ARRAY_SIZE(words))];
		accepted += !ask(client, rng_below(&rng, 16), body, 4 * (4 + rng_below(&rng, 6)),
				 rng_chance(&rng, 0.3) ? server.ram_file : -1);
	}
	close(client);
	assert_in_range(accepted, 500, 4500);
	client = attach(READ_WRITE);
	assert_true(card_is_fresh(client));
	close(client);
}

#define served(test) cmocka_unit_test_setup_teardown(test, start_server, stop_server)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		served(the_socket_is_for_its_owner_alone),
		served(only_a_dead_socket_is_replaced),
		served(the_device_describes_itself),
		served(the_next_client_finds_a_reset_card),
		served(a_full_eventfd_does_not_stall_the_card),
		served(a_second_client_is_turned_away),
		served(dma_keeps_to_the_rights_that_it_was_given),
		served(an_unmapping_may_take_a_part_of_a_mapping),
		served(memory_that_is_not_shared_is_named),
		served(a_file_that_the_client_maps_privately_is_named),
		served(a_file_is_released_before_its_last_unmapping_is_answered),
		served(a_descriptor_stays_with_its_message_in_a_burst),
		served(a_bad_command_is_refused_and_does_no_harm),
		served(a_broken_stream_ends_the_connection),
		served(a_client_that_stalls_is_dismissed),
		served(a_client_may_vanish_before_its_reply),
		served(random_commands_all_get_a_reply),
	};

	cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
