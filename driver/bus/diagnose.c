/* SPDX-License-Identifier: MIT */
/* The checks behind `bareverbs doctor`, and behind the message of a failed open. */
#include "bus/diagnose.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bus/sysfs.h"
#include "util/log.h"
#include "util/memlock.h"

#define VFIO_CONTAINER "/dev/vfio/vfio"
#define CURE_IOMMU                                                                        \
	"enable VT-d, AMD-Vi or the SMMU in the firmware set-up, and on Intel boot with " \
	"intel_iommu=on"
#define CURE_MEMLOCK "run `sudo prlimit --memlock=unlimited --pid $$` in this shell"

/* Below this, the pages that firmware asks for may use up the limit by themselves. */
#define MEMLOCK_LEAST (64 * MIB)

#define say(finding, ...) snprintf((finding)->detail, sizeof((finding)->detail), __VA_ARGS__)
#define fail(finding, code, ...)                                         \
	((finding)->verdict = VERDICT_FAILED, (finding)->error = (code), \
	 snprintf((finding)->cure, sizeof((finding)->cure), __VA_ARGS__))

static void warn(struct finding *finding, const char *cure)
{
	finding->verdict = VERDICT_WARNING;
	snprintf(finding->cure, sizeof(finding->cure), "%s", cure);
}

static bool on_vfio(const struct sysfs_function *function)
{
	return sysfs_bound_to(function, SYSFS_VFIO_DRIVER);
}

static bool in_group(const struct sysfs_function *function)
{
	return function->group >= 0 && !sysfs_exists("/dev/vfio/noiommu-%d", function->group);
}

static bool has_node(const struct sysfs_function *function)
{
	return on_vfio(function) && in_group(function);
}

static void check_card(const struct sysfs_function *function, struct finding *finding)
{
	const char *product = sysfs_product(function);

	if (product) {
		say(finding, "%s is a %s", function->pci.text, product);
		return;
	}
	if (function->vendor)
		say(finding, "%s is device %04x:%04x, which is not a ConnectX", function->pci.text,
		    function->vendor, function->device);
	else
		say(finding, "there is no PCI function %s", function->pci.text);
	fail(finding, ENODEV, "run `bareverbs list` to see the cards");
}

static void check_iommu(const struct sysfs_function *function, struct finding *finding)
{
	if (in_group(function)) {
		say(finding, "%s is in IOMMU group %d", function->pci.text, function->group);
		return;
	}
	say(finding, "%s has no IOMMU%s", function->pci.text,
	    function->group < 0 ? "" : ", and VFIO's no-IOMMU mode cannot map memory");
	fail(finding, ENODEV, CURE_IOMMU);
}

static void check_module(const struct sysfs_function *function, struct finding *finding)
{
	const bool has_driver =
		on_vfio(function) || sysfs_exists(SYSFS_PCI "/drivers/" SYSFS_VFIO_DRIVER);
	const char *missing = has_driver ? SYSFS_IOMMU_MODULE : SYSFS_VFIO_DRIVER;

	if (has_driver && sysfs_exists("/sys/module/" SYSFS_IOMMU_MODULE)) {
		say(finding, SYSFS_VFIO_DRIVER " and " SYSFS_IOMMU_MODULE " are loaded");
		return;
	}
	say(finding, "the %s module is not loaded", missing);
	fail(finding, ENODEV, "run `sudo modprobe %s`", missing);
}

static void check_binding(const struct sysfs_function *function, struct finding *finding)
{
	say(finding, "%s is bound to %s", function->pci.text,
	    function->driver[0] ? function->driver : "no driver");
	if (!on_vfio(function))
		fail(finding, ENODEV, "run `sudo bareverbs bind %s`", function->pci.text);
}

static bool is_virtual(const struct sysfs_function *function)
{
	return sysfs_exists(SYSFS_DEVICES "/%s/physfn", function->pci.text);
}

static int copy_interface(const char *name, void *context)
{
	return snprintf(context, IF_NAMESIZE, "%s", name) < IF_NAMESIZE;
}

/* The physical function's driver has the link, and the largest MTU, in its hands. */
static void check_virtual(const struct sysfs_function *function, struct finding *finding)
{
	const char *pci = function->pci.text;
	char parent[sizeof(function->pci.text)], interface[IF_NAMESIZE], flags[16], mtu[16];

	sysfs_link(parent, sizeof(parent), SYSFS_DEVICES "/%s/physfn", pci);
	if (!sysfs_each(copy_interface, interface, SYSFS_DEVICES "/%s/physfn/net", pci)) {
		say(finding, "%s is a virtual function of %s", pci, parent);
		return;
	}
	sysfs_read(flags, sizeof(flags), SYSFS_DEVICES "/%s/physfn/net/%s/flags", pci, interface);
	sysfs_read(mtu, sizeof(mtu), SYSFS_DEVICES "/%s/physfn/net/%s/mtu", pci, interface);
	if (strtoul(flags, NULL, 0) & IFF_UP) {
		say(finding, "%s is a virtual function of %s, which is up with an MTU of %s", pci,
		    interface, mtu);
		return;
	}
	say(finding, "%s is a virtual function of %s, which is down", pci, interface);
	finding->verdict = VERDICT_WARNING;
	snprintf(finding->cure, sizeof(finding->cure), "run `sudo ip link set %s up`", interface);
}

struct group_search {
	const struct sysfs_function *card;
	struct sysfs_function member;
};

/* VFIO hands out a group only if none of its members can do DMA for the kernel. */
static int find_busy_member(const char *name, void *context)
{
	static const char *const harmless[] = { "", "pci-stub", "pcieport" };
	struct group_search *search = context;
	struct pci_address pci;

	if (!strcmp(name, search->card->pci.text) || pci_parse(name, &pci) ||
	    sysfs_function(&pci, &search->member))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(harmless); i++)
		if (!strcmp(search->member.driver, harmless[i]))
			return 0;
	return !strstr(search->member.driver, "vfio");
}

static void check_group(const struct sysfs_function *function, struct finding *finding)
{
	struct group_search search = { .card = function };
	const char *member = search.member.pci.text;

	if (!sysfs_each(find_busy_member, &search, SYSFS_DEVICES "/%s/iommu_group/devices",
			function->pci.text)) {
		say(finding, "the kernel drives no other member of group %d", function->group);
		return;
	}
	say(finding, "%s shares IOMMU group %d, and is bound to %s", member, function->group,
	    search.member.driver);
	if (sysfs_product(&search.member))
		fail(finding, EBUSY, "run `sudo bareverbs bind %s`", member);
	else
		fail(finding, EBUSY,
		     "move the card to another slot, or run `echo %s | sudo tee " SYSFS_DEVICES
		     "/%s/driver/unbind`",
		     member, member);
}

static bool check_node(const char *path, struct finding *finding)
{
	int error = faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS) ? errno : 0;

	if (!error) {
		say(finding, "%s can be opened", path);
	} else if (error == ENOENT) {
		say(finding, "%s does not exist", path);
		fail(finding, ENODEV, "in a container, pass it in with `--device %s`", path);
	} else {
		say(finding, "user %u may not open %s", geteuid(), path);
		fail(finding, EACCES, "run `sudo chown %u %s`", geteuid(), path);
	}
	return !error;
}

static void check_permissions(const struct sysfs_function *function, struct finding *finding)
{
	char node[32];

	snprintf(node, sizeof(node), "/dev/vfio/%d", function->group);
	if (check_node(VFIO_CONTAINER, finding))
		check_node(node, finding);
}

struct holder_search {
	char node[32];
	long pid;
};

static int find_descriptor(const char *name, void *context)
{
	const struct holder_search *search = context;
	char path[SYSFS_PATH_MAX], target[sizeof(search->node)] = "";

	snprintf(path, sizeof(path), "/proc/%ld/fd/%s", search->pid, name);
	return readlink(path, target, sizeof(target) - 1) > 0 && !strcmp(target, search->node);
}

static int find_process(const char *name, void *context)
{
	struct holder_search *search = context;

	search->pid = strtol(name, NULL, 10);
	return search->pid > 0 && search->pid != getpid() &&
	       sysfs_each(find_descriptor, search, "/proc/%s/fd", name);
}

int diagnose_holder(int group)
{
	struct holder_search search;

	snprintf(search.node, sizeof(search.node), "/dev/vfio/%d", group);
	return sysfs_each(find_process, &search, "/proc") ? (int)search.pid : 0;
}

static void check_holder(const struct sysfs_function *function, struct finding *finding)
{
	int pid = diagnose_holder(function->group);
	char name[32];

	if (!pid) {
		say(finding, "no other process%s holds the card", geteuid() ? " of yours" : "");
		return;
	}
	sysfs_read(name, sizeof(name), "/proc/%d/comm", pid);
	say(finding, "process %d (%s) holds %s", pid, name, function->pci.text);
	fail(finding, EBUSY,
	     "wait for it to end, or run `kill %d`; for several processes at once, start "
	     "`bareverbs share --device %s` first, as the same user",
	     pid, function->pci.text);
}

static int find_any(const char *name, void *context)
{
	return 1;
}

static void check_host_iommu(struct finding *finding)
{
	if (sysfs_each(find_any, NULL, "/sys/class/iommu")) {
		say(finding, "an IOMMU is on");
		return;
	}
	say(finding, "no IOMMU is on; the model needs none, but a real card does");
	warn(finding, CURE_IOMMU);
}

static void check_memlock(struct finding *finding)
{
	uint64_t limit = memlock_limit();

	if (limit == MEMLOCK_UNLIMITED) {
		say(finding, "locked memory is unlimited");
		return;
	}
	say(finding, "RLIMIT_MEMLOCK is %llu KiB, for all regions, queues and firmware pages",
	    (unsigned long long)(limit / KIB));
	if (limit < MEMLOCK_LEAST)
		fail(finding, ENOMEM, CURE_MEMLOCK);
	else
		warn(finding, CURE_MEMLOCK);
}

static void check_userfaultfd(struct finding *finding)
{
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	if (fd >= 0) {
		close(fd);
		say(finding, "userfaultfd works, as on-demand paging needs");
		return;
	}
	say(finding, "userfaultfd, which only on-demand paging needs, fails: %m");
	warn(finding, errno == EPERM ? "allow userfaultfd in the container's seccomp profile"
				     : "use Linux 5.11 or later, built with CONFIG_USERFAULTFD");
}

static const struct {
	const char *name;
	void (*run)(const struct sysfs_function *function, struct finding *finding);
	bool (*applies)(const struct sysfs_function *function);
} function_checks[] = {
	{ "card", check_card, NULL },	      { "iommu", check_iommu, NULL },
	{ "module", check_module, NULL },     { "binding", check_binding, NULL },
	{ "group", check_group, in_group },   { "permissions", check_permissions, has_node },
	{ "holder", check_holder, has_node }, { "vf", check_virtual, is_virtual },
};

static const struct {
	const char *name;
	void (*run)(struct finding *finding);
} host_checks[] = {
	{ "iommu", check_host_iommu },
	{ "memlock", check_memlock },
	{ "userfaultfd", check_userfaultfd },
};

_Static_assert(ARRAY_SIZE(function_checks) <= DIAGNOSE_MAX_FINDINGS, "too many checks");

size_t diagnose_function(const struct pci_address *pci,
			 struct finding findings[DIAGNOSE_MAX_FINDINGS])
{
	struct sysfs_function function;
	size_t count = 0;

	/* A function that does not exist has vendor 0, which the first check reports. */
	sysfs_function(pci, &function);
	for (size_t i = 0; i < ARRAY_SIZE(function_checks); i++) {
		if (function_checks[i].applies && !function_checks[i].applies(&function))
			continue;
		findings[count] = (struct finding){ .check = function_checks[i].name };
		function_checks[i].run(&function, &findings[count++]);
		if (!sysfs_product(&function))
			break;
	}
	return count;
}

size_t diagnose_host(struct finding findings[DIAGNOSE_MAX_FINDINGS])
{
	for (size_t i = 0; i < ARRAY_SIZE(host_checks); i++) {
		findings[i] = (struct finding){ .check = host_checks[i].name };
		host_checks[i].run(&findings[i]);
	}
	return ARRAY_SIZE(host_checks);
}

int diagnose_card(const struct pci_address *pci)
{
	struct finding findings[DIAGNOSE_MAX_FINDINGS];
	size_t count = diagnose_function(pci, findings);

	for (size_t i = 0; i < count; i++)
		if (findings[i].verdict == VERDICT_FAILED)
			return refuse(findings[i].error, "%s; %s", findings[i].detail,
				      findings[i].cure);
	return 0;
}
