/* SPDX-License-Identifier: MIT */
/* Names and formats are those of Linux's drivers/infiniband/core/sysfs.c, and of mlx5_ib. */
#include "sysfs/attributes.h"

#include <ifaddrs.h>
#include <inttypes.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <stdio.h>

#include "bus/sysfs.h"
#include "util/inet.h"
#include "verbs/port.h"
#include "verbs/query.h"

#define PORT "ports/1/"
#define LAST_WRITTEN "node_guid"

/* Where one device's files go. */
struct place {
	const struct folder *folder;
	char path[96];
};

static struct place place_of(const struct folder *folder, const struct device *device)
{
	struct place place = { folder, "" };

	snprintf(place.path, sizeof(place.path), "/sys/devices/%.19s/infiniband/%.32s",
		 device->card.pci.text, device->ibv.name);
	return place;
}

struct name {
	char text[160];
};

static struct name name_in(const struct place *place, const char *file)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "%s/%.60s", place->path, file);
	return name;
}

static printf_like(3, 4) void put(const struct place *place, const char *file, const char *format,
				  ...)
{
	char text[80];
	va_list values;

	va_start(values, format);
	vsnprintf(text, sizeof(text) - 1, format, values);
	va_end(values);
	strcat(text, "\n"); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
	folder_put(place->folder, name_in(place, file).text, text);
}

/* A GUID or a GID, in groups of two bytes. */
static void put_groups(const struct place *place, const char *file, const void *value, size_t size)
{
	const uint8_t *bytes = value;
	char text[48], *end = text;

	for (size_t i = 0; i < size; i += 2)
		end += sprintf(end, ":%02x%02x", bytes[i], bytes[i + 1]);
	put(place, file, "%s", text + 1);
}

void attributes_add_device(const struct folder *folder, const struct device *device)
{
	const struct place place = place_of(folder, device);
	char target[sizeof(folder->path) + sizeof(place.path)];
	struct name link;
	char node[16] = "-1";

	snprintf(link.text, sizeof(link.text), CLASS_PATH "/%s", device->ibv.name);
	if (folder_has(folder, link.text))
		return;
	folder_add_link(folder, name_in(&place, "device").text, "../..");
	sysfs_read(node, sizeof(node), SYSFS_DEVICES "/%s/numa_node", device->card.pci.text);
	put(&place, "device/numa_node", "%s", node);

	/* Absolute, for programs that follow links by hand and would otherwise end up in /sys. */
	snprintf(target, sizeof(target), "%s%s", folder->path, place.path);
	folder_add_link(folder, link.text, target);
}

static bool holds_address(const struct ifaddrs *interface, const uint8_t gid[16])
{
	const struct sockaddr *address = interface->ifa_addr;

	if (!address || address->sa_family != (inet_is_ipv4(gid) ? AF_INET : AF_INET6))
		return false;
	if (address->sa_family == AF_INET6)
		return !memcmp(&((const struct sockaddr_in6 *)address)->sin6_addr, gid, 16);
	return !memcmp(&((const struct sockaddr_in *)address)->sin_addr, gid + INET_IPV4_OFFSET, 4);
}

/*
 * The kernel's interface whose addresses lead to the card; "" if there is none, as for a real card.
 * On the fabric that is loopback, which also has all of 127.0.0.0/8 without listing it.
 */
static void find_interface(const struct bus *bus, char name[IF_NAMESIZE])
{
	struct ifaddrs *all;

	snprintf(name, IF_NAMESIZE, "%s",
		 bus->addresses || inet_is_ipv4(bus->spare_address) ? "lo" : "");
	if (!bus->addresses || getifaddrs(&all))
		return;
	for (const struct ifaddrs *it = all; it; it = it->ifa_next)
		if (holds_address(it, bus->address[0]))
			snprintf(name, IF_NAMESIZE, "%s", it->ifa_name);
	freeifaddrs(all);
}

static void write_identity(const struct place *place, const struct device *device,
			   struct adapter *adapter)
{
	char interface[IF_NAMESIZE], file[48];
	struct ibv_device_attr attr;

	device_query(adapter, &attr);
	find_interface(adapter->hca->bus, interface);
	if (interface[0]) {
		snprintf(file, sizeof(file), "device/net/%s/dev_port", interface);
		put(place, file, "0");
	}

	/* By these UCX knows the card, and chooses the transports that drive its queues directly.
	 */
	if (card_invites_direct(&device->card)) {
		put(place, "device/vendor", "0x%04x", PCI_VENDOR_MELLANOX);
		put(place, "device/device", "0x%04x", attr.vendor_part_id);
	}
	put(place, "node_type", "%d: CA", IBV_NODE_CA);
	put(place, "node_desc", "bareverbs %s", device->ibv.name);
	put(place, "fw_ver", "%s", attr.fw_ver);
	put(place, "hw_rev", "%x", attr.hw_ver);
	put(place, "hca_type", "MT%u", attr.vendor_part_id);
	put_groups(place, "sys_image_guid", &attr.sys_image_guid, sizeof(attr.sys_image_guid));
	put_groups(place, LAST_WRITTEN, &attr.node_guid, sizeof(attr.node_guid));
}

static void write_rate(const struct place *place, const struct ibv_port_attr *attr)
{
	/* Both by the bit that is set. A lane's rate is in tenths of a Gbit/s. */
	static const unsigned int lanes[] = { 1, 4, 8, 12, 2, 0, 0, 0 };
	static const struct {
		const char *name;
		unsigned int rate;
	} speeds[] = { { "SDR", 25 },  { "DDR", 50 },  { "QDR", 100 }, { "FDR10", 100 },
		       { "FDR", 140 }, { "EDR", 250 }, { "HDR", 500 }, { "NDR", 1000 } };
	const unsigned int width = lanes[log2_down(attr->active_width | 1)];
	const unsigned int speed = log2_down(attr->active_speed | 1);
	const unsigned int rate = width * speeds[speed].rate;

	put(place, PORT "rate", "%u%s Gb/sec (%uX %s)", rate / 10, rate % 10 ? ".5" : "", width,
	    speeds[speed].name);
}

static void write_port(const struct place *place, struct adapter *adapter)
{
	static const char *const states[] = { "NOP",   "DOWN",	 "INIT",
					      "ARMED", "ACTIVE", "ACTIVE_DEFER" };
	static const char *const physical_states[] = {
		"<unknown>",
		"Sleep",
		"Polling",
		"Disabled",
		"PortConfigurationTraining",
		"LinkUp",
		"LinkErrorRecovery",
		"Phy Test",
	};
	struct ibv_port_attr attr;

	if (port_query(adapter, PORT_NUMBER, &attr))
		return;
	put(place, PORT "state", "%d: %s", attr.state,
	    attr.state < ARRAY_SIZE(states) ? states[attr.state] : "UNKNOWN");
	put(place, PORT "phys_state", "%u: %s", attr.phys_state,
	    physical_states[attr.phys_state < ARRAY_SIZE(physical_states) ? attr.phys_state : 0]);
	put(place, PORT "lid", "0x%x", attr.lid);
	put(place, PORT "lid_mask_count", "%u", attr.lmc);
	put(place, PORT "sm_lid", "0x%x", attr.sm_lid);
	put(place, PORT "sm_sl", "%u", attr.sm_sl);
	put(place, PORT "cap_mask", "0x%08x", attr.port_cap_flags);
	put(place, PORT "link_layer", "%s", adapter->roce ? "Ethernet" : "InfiniBand");
	write_rate(place, &attr);
}

/*
 * A program that finds a GID's type and interface goes on to ask the kernel for routes from it. So
 * only a GID that the kernel routes has them.
 */
static void write_gids(const struct place *place, struct adapter *adapter)
{
	char interface[IF_NAMESIZE], file[48];

	find_interface(adapter->hca->bus, interface);
	for (unsigned int i = 0; i < port_gid_count(adapter); i++) {
		struct ibv_gid_entry entry;
		const int error = port_query_gid(adapter, PORT_NUMBER, i, &entry);

		if (error && error != -ENODATA)
			return;
		snprintf(file, sizeof(file), PORT "gids/%u", i);
		if (error)
			memset(&entry.gid, 0, sizeof(entry.gid));
		put_groups(place, file, &entry.gid, sizeof(entry.gid));
		if (error || !adapter->hca->bus->addresses)
			continue;
		snprintf(file, sizeof(file), PORT "gid_attrs/types/%u", i);
		put(place, file, "%s",
		    entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
		snprintf(file, sizeof(file), PORT "gid_attrs/ndevs/%u", i);
		put(place, file, "%s", interface);
	}
}

static void write_pkeys(const struct place *place, struct adapter *adapter)
{
	char file[48];
	__be16 pkey;

	for (unsigned int i = 0; i < port_pkey_count(adapter); i++) {
		if (port_query_pkey(adapter, PORT_NUMBER, i, &pkey))
			return;
		snprintf(file, sizeof(file), PORT "pkeys/%u", i);
		put(place, file, "0x%04x", be16toh(pkey));
	}
}

static void put_counter(const struct place *place, const char *name, uint64_t value)
{
	char file[60];

	snprintf(file, sizeof(file), PORT "counters/%s", name);
	put(place, file, "%" PRIu64, value);
}

/* As Linux's pma_cnt_ext_assign() has them: data is counted in words of four bytes. */
static void write_counters(const struct place *place, struct hca *hca)
{
	struct prm_query_vport_counter_in in = { 0 };
	struct prm_query_vport_counter_out out = { 0 };

#define GET(counter, unit) \
	prm_get64(traffic_counter, prm_child(query_vport_counter_out, &out, counter), unit)
#define BOTH(way, unit) (GET(way##_ib_unicast, unit) + GET(way##_ib_multicast, unit))

	if (hca_run(hca, QUERY_VPORT_COUNTER, &in, &out))
		return;
	put_counter(place, "port_xmit_data", BOTH(transmitted, octets) / 4);
	put_counter(place, "port_rcv_data", BOTH(received, octets) / 4);
	put_counter(place, "port_xmit_packets", BOTH(transmitted, packets));
	put_counter(place, "port_rcv_packets", BOTH(received, packets));
	put_counter(place, "unicast_xmit_packets", GET(transmitted_ib_unicast, packets));
	put_counter(place, "unicast_rcv_packets", GET(received_ib_unicast, packets));
	put_counter(place, "multicast_xmit_packets", GET(transmitted_ib_multicast, packets));
	put_counter(place, "multicast_rcv_packets", GET(received_ib_multicast, packets));
	put_counter(place, "port_rcv_errors", GET(received_errors, packets));
	put_counter(place, "port_xmit_discards", GET(transmit_errors, packets));
}

void attributes_write(const struct folder *folder, const struct device *device,
		      struct adapter *adapter, unsigned int parts)
{
	const struct place place = place_of(folder, device);

	if (parts & PART_PORT)
		write_port(&place, adapter);
	if (parts & PART_TABLES) {
		write_gids(&place, adapter);
		write_pkeys(&place, adapter);
	}
	if (parts & PART_COUNTERS)
		write_counters(&place, adapter->hca);
	if (parts & PART_IDENTITY)
		write_identity(&place, device, adapter);
}

void attributes_write_failed(const struct folder *folder, const struct device *device)
{
	const struct place place = place_of(folder, device);

	put(&place, PORT "state", "%d: DOWN", IBV_PORT_DOWN);
}

bool attributes_written(const struct folder *folder, const struct device *device)
{
	const struct place place = place_of(folder, device);

	return folder_has(folder, name_in(&place, LAST_WRITTEN).text);
}

unsigned int attributes_parts_at(const char *path)
{
	const char *file = strstr(path, "/" PORT);

	if (!file || !file[strlen("/" PORT)])
		return strstr(path, "/device/") ? 0 : ALL_PARTS & ~PART_IDENTITY;
	if (strstr(file, "/counters"))
		return PART_COUNTERS;
	return strstr(file, "/gid") || strstr(file, "/pkeys") ? PART_TABLES : PART_PORT;
}
