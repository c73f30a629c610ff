/* SPDX-License-Identifier: MIT */
/*
 * Our devices in `rdma dev` and `rdma link`. That tool asks the kernel by netlink, through libmnl.
 * We stand in front of libmnl, and not of the socket calls, so that no other traffic passes here
 * and libibverbs does not take our devices for the kernel's. The answers come from sysfs.
 */
#include <linux/netlink.h>
#include <net/if.h>
#include <rdma/rdma_netlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "abi/system.h"
#include "bus/sysfs.h"
#include "sysfs/attributes.h"
#include "util/heap.h"

/* The kernel counts its own devices from 0. */
#define FIRST_INDEX 1000

#define MESSAGE_MAX 256

/* Where the kernel has no RDMA netlink, another kind of socket stands in. This option marks it. */
#define MARK_OPTION SO_RCVLOWAT
#define MARK 0xba5e

struct mnl_socket;
struct mnl_socket *mnl_socket_open(int bus);
int mnl_socket_get_fd(const struct mnl_socket *socket);
ssize_t mnl_socket_sendto(const struct mnl_socket *socket, const void *request, size_t size);
ssize_t mnl_socket_recvfrom(const struct mnl_socket *socket, void *buffer, size_t size);

union message {
	struct nlmsghdr header;
	char bytes[MESSAGE_MAX];
};

/* Our answers to a thread's latest request. They come before any of the kernel's. */
static _Thread_local struct answers {
	const struct mnl_socket *socket;
	unsigned int count, taken;
	struct device *devices[BUS_MAX_CARDS];
	union message messages[BUS_MAX_CARDS + 1];
} * answers;

static void forget_answers(void)
{
	heap_free(answers);
	answers = NULL;
}

static int option_of(const struct mnl_socket *socket, int option)
{
	socklen_t size = sizeof(int);
	int value = -1;

	getsockopt(SYSTEM(mnl_socket_get_fd)(socket), SOL_SOCKET, option, &value, &size);
	return value;
}

exported struct mnl_socket *mnl_socket_open(int bus)
{
	struct mnl_socket *socket = SYSTEM(mnl_socket_open)(bus);

	if (socket || bus != NETLINK_RDMA)
		return socket;
	socket = SYSTEM(mnl_socket_open)(NETLINK_USERSOCK);
	if (socket)
		setsockopt(SYSTEM(mnl_socket_get_fd)(socket), SOL_SOCKET, MARK_OPTION,
			   &(int){ MARK }, sizeof(int));
	return socket;
}

static void append(union message *message, const void *data, size_t size)
{
	memcpy(message->bytes + message->header.nlmsg_len, data, size);
	message->header.nlmsg_len += NLMSG_ALIGN(size);
}

static void add(union message *message, uint16_t type, const void *value, size_t size)
{
	append(message, &(struct nlattr){ NLA_HDRLEN + size, type }, NLA_HDRLEN);
	append(message, value, size);
}

#define ADD_NUMBER(message, name, type, value)                               \
	do {                                                                 \
		const type added = (value);                                  \
		add(message, RDMA_NLDEV_ATTR_##name, &added, sizeof(added)); \
	} while (0)
#define ADD_TEXT(message, name, text) add(message, RDMA_NLDEV_ATTR_##name, text, strlen(text) + 1)

static union message *start(const struct nlmsghdr *request, uint16_t type, uint16_t flags)
{
	union message *message = &answers->messages[answers->count++];

	message->header = (struct nlmsghdr){ NLMSG_HDRLEN, type, flags, request->nlmsg_seq, 0 };
	return message;
}

struct text {
	char text[48];
};

static struct text read_text(const struct device *device, const char *file)
{
	struct text text = { "" };

	sysfs_read(text.text, sizeof(text.text), CLASS_PATH "/%s/%s", device->ibv.name, file);
	return text;
}

static unsigned long read_number(const struct device *device, const char *file)
{
	return strtoul(read_text(device, file).text, NULL, 0);
}

/* A GUID, or the first half of a GID. */
static uint64_t read_groups(const struct device *device, const char *file)
{
	const struct text text = read_text(device, file);
	uint64_t value = 0;

	for (size_t i = 0; i < 4; i++)
		value = value << 16 | strtoul(text.text + 5 * i, NULL, 16);
	return value;
}

static bool is_infiniband(const struct device *device)
{
	return !strcmp(read_text(device, "ports/1/link_layer").text, "InfiniBand");
}

static void describe_device(union message *message, const struct device *device)
{
	const struct text firmware = read_text(device, "fw_ver");

	ADD_TEXT(message, FW_VERSION, firmware.text);
	ADD_NUMBER(message, NODE_GUID, uint64_t, read_groups(device, "node_guid"));
	ADD_NUMBER(message, SYS_IMAGE_GUID, uint64_t, read_groups(device, "sys_image_guid"));
	ADD_NUMBER(message, DEV_NODE_TYPE, uint8_t, device->ibv.node_type);
	ADD_TEXT(message, DEV_PROTOCOL, is_infiniband(device) ? "ib" : "roce");
}

static int add_interface(const char *name, void *message)
{
	if (name[0] == '.' || strlen(name) >= IF_NAMESIZE)
		return 0;
	ADD_NUMBER(message, NDEV_INDEX, uint32_t, if_nametoindex(name));
	ADD_TEXT(message, NDEV_NAME, name);
	return 1;
}

static void describe_port(union message *message, const struct device *device)
{
	if (is_infiniband(device)) {
		ADD_NUMBER(message, CAP_FLAGS, uint64_t, read_number(device, "ports/1/cap_mask"));
		ADD_NUMBER(message, SUBNET_PREFIX, uint64_t, read_groups(device, "ports/1/gids/0"));
		ADD_NUMBER(message, LID, uint32_t, read_number(device, "ports/1/lid"));
		ADD_NUMBER(message, SM_LID, uint32_t, read_number(device, "ports/1/sm_lid"));
		ADD_NUMBER(message, LMC, uint8_t, read_number(device, "ports/1/lid_mask_count"));
	}
	ADD_NUMBER(message, PORT_STATE, uint8_t, read_number(device, "ports/1/state"));
	ADD_NUMBER(message, PORT_PHYS_STATE, uint8_t, read_number(device, "ports/1/phys_state"));
	sysfs_each(add_interface, message, CLASS_PATH "/%s/device/net", device->ibv.name);
}

static bool is_dump(const struct nlmsghdr *request)
{
	return (request->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
}

static bool asks(const struct nlmsghdr *request, enum rdma_nldev_command command)
{
	return request->nlmsg_type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command);
}

static void describe(const struct nlmsghdr *request, uint32_t number)
{
	union message *message =
		start(request, request->nlmsg_type, is_dump(request) ? NLM_F_MULTI : 0);
	const struct device *device = answers->devices[number];

	ADD_NUMBER(message, DEV_INDEX, uint32_t, FIRST_INDEX + number);
	ADD_TEXT(message, DEV_NAME, device->ibv.name);
	ADD_NUMBER(message, PORT_INDEX, uint32_t, PORT_NUMBER); /* for a device, how many it has */
	if (asks(request, RDMA_NLDEV_CMD_GET))
		describe_device(message, device);
	else
		describe_port(message, device);
}

static void finish(const struct nlmsghdr *request, int error)
{
	if (!error && is_dump(request))
		append(start(request, NLMSG_DONE, NLM_F_MULTI), &error, sizeof(error));
	else if (error || request->nlmsg_flags & NLM_F_ACK)
		append(start(request, NLMSG_ERROR, NLM_F_CAPPED),
		       &(struct nlmsgerr){ error, *request }, sizeof(struct nlmsgerr));
}

static uint32_t find_number(const struct nlmsghdr *request, uint16_t type, uint32_t otherwise)
{
	const char *bytes = (const char *)request;
	struct nlattr attribute;

	for (size_t at = NLMSG_HDRLEN; at + NLA_HDRLEN + sizeof(otherwise) <= request->nlmsg_len;
	     at += max_u64(NLA_ALIGN(attribute.nla_len), NLA_HDRLEN)) {
		memcpy(&attribute, bytes + at, sizeof(attribute));
		if (attribute.nla_type == type)
			memcpy(&otherwise, bytes + at + NLA_HDRLEN, sizeof(otherwise));
	}
	return otherwise;
}

/* True if the kernel has nothing to add. */
static bool answer(const struct nlmsghdr *request, bool has_kernel)
{
	const int listed = device_list(0, answers->devices);
	const uint32_t count = listed > 0 ? listed : 0;
	const uint32_t number = find_number(request, RDMA_NLDEV_ATTR_DEV_INDEX, 0) - FIRST_INDEX;
	int error = 0;

	if (asks(request, RDMA_NLDEV_CMD_GET) && is_dump(request)) {
		for (uint32_t i = 0; i < count; i++)
			describe(request, i);
		if (has_kernel)
			return false;
	} else if (number >= count && has_kernel) {
		return false;
	} else if (!asks(request, RDMA_NLDEV_CMD_GET) && !asks(request, RDMA_NLDEV_CMD_PORT_GET)) {
		error = -EOPNOTSUPP;
	} else if (number >= count ||
		   find_number(request, RDMA_NLDEV_ATTR_PORT_INDEX, PORT_NUMBER) != PORT_NUMBER) {
		error = -EINVAL;
	} else {
		describe(request, number);
	}
	finish(request, error);
	return true;
}

exported ssize_t mnl_socket_sendto(const struct mnl_socket *socket, const void *request,
				   size_t size)
{
	const bool has_kernel = option_of(socket, SO_PROTOCOL) == NETLINK_RDMA;
	const struct nlmsghdr *header = request;
	bool done;

	if ((!has_kernel && option_of(socket, MARK_OPTION) != MARK) || size < NLMSG_HDRLEN ||
	    header->nlmsg_len > size)
		return SYSTEM(mnl_socket_sendto)(socket, request, size);
	forget_answers();
	answers = heap_alloc(sizeof(*answers));
	if (!answers) {
		errno = ENOMEM;
		return -1;
	}
	answers->socket = socket;
	done = answer(header, has_kernel);
	if (!answers->count)
		forget_answers();
	return done ? (ssize_t)size : SYSTEM(mnl_socket_sendto)(socket, request, size);
}

exported ssize_t mnl_socket_recvfrom(const struct mnl_socket *socket, void *buffer, size_t size)
{
	const union message *message;

	if (!answers || answers->socket != socket)
		return SYSTEM(mnl_socket_recvfrom)(socket, buffer, size);
	message = &answers->messages[answers->taken];
	if (message->header.nlmsg_len > size) {
		errno = ENOSPC;
		return -1;
	}
	size = message->header.nlmsg_len;
	memcpy(buffer, message, size);
	if (++answers->taken == answers->count)
		forget_answers();
	return (ssize_t)size;
}
