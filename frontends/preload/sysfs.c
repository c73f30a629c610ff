/* SPDX-License-Identifier: MIT */
/* What Linux shows of a ConnectX that is bound to vfio-pci, as a table, and paths through it. */
#include "frontends/preload/sysfs.h"

#include <string.h>

#include "frontends/preload/next.h"
#include "frontends/preload/vfio.h"
#include "model/host/host.h"
#include "util/pci.h"

#define SPELL(number) #number
#define LINE(number) SPELL(number) "\n"

/* The card's requester id: far above the numbers that Linux hands out. */
#define GROUP_NUMBER "65280"

#define BUS_IN_SYS "devices/pci0000:ff"
#define CARD_IN_SYS BUS_IN_SYS "/" PCI_MODEL_ADDRESS
#define CARD "/sys/" CARD_IN_SYS
#define DRIVER "/sys/bus/pci/drivers/vfio-pci"
#define GROUP "/sys/kernel/iommu_groups/" GROUP_NUMBER

#define PATH_LIMIT 512

static const struct node nodes[] = {
	{ "/dev/vfio", NODE_FOLDER, NULL },
	{ "/dev/vfio/vfio", NODE_CONTAINER, NULL },
	{ "/dev/vfio/" GROUP_NUMBER, NODE_GROUP, NULL },
	{ "/dev/vfio/noiommu-" GROUP_NUMBER, NODE_UNSAFE_GROUP, NULL },

	{ "/sys/" BUS_IN_SYS, NODE_SHARED_FOLDER, NULL },
	{ CARD, NODE_FOLDER, NULL },
	{ CARD "/vendor", NODE_TEXT, LINE(PCI_VENDOR_MELLANOX) },
	{ CARD "/device", NODE_TEXT, LINE(MODEL_PCI_DEVICE) },
	{ CARD "/revision", NODE_TEXT, "0x00\n" },
	{ CARD "/numa_node", NODE_TEXT, "-1\n" },
	{ CARD "/driver_override", NODE_TEXT, "vfio-pci\n" },
	{ CARD "/driver", NODE_LINK, "../../../bus/pci/drivers/vfio-pci" },
	{ CARD "/iommu_group", NODE_LINK, "../../../kernel/iommu_groups/" GROUP_NUMBER },

	{ "/sys/bus/pci/devices", NODE_SHARED_FOLDER, NULL },
	{ "/sys/bus/pci/devices/" PCI_MODEL_ADDRESS, NODE_LINK, "../../../" CARD_IN_SYS },
	{ DRIVER, NODE_FOLDER, NULL },
	{ DRIVER "/" PCI_MODEL_ADDRESS, NODE_LINK, "../../../../" CARD_IN_SYS },
	{ "/sys/module/vfio_pci", NODE_SHARED_FOLDER, NULL },
	{ "/sys/module/vfio_iommu_type1", NODE_SHARED_FOLDER, NULL },

	{ "/sys/kernel/iommu_groups", NODE_SHARED_FOLDER, NULL },
	{ GROUP, NODE_FOLDER, NULL },
	{ GROUP "/devices", NODE_FOLDER, NULL },
	{ GROUP "/devices/" PCI_MODEL_ADDRESS, NODE_LINK, "../../../../" CARD_IN_SYS },
};

static const struct node absent = { "", NODE_ABSENT, NULL };

static const mode_t modes[] = {
	[NODE_FOLDER] = S_IFDIR | 0555,	      [NODE_SHARED_FOLDER] = S_IFDIR | 0555,
	[NODE_TEXT] = S_IFREG | 0444,	      [NODE_LINK] = S_IFLNK | 0777,
	[NODE_CONTAINER] = S_IFCHR | 0666,    [NODE_GROUP] = S_IFCHR | 0600,
	[NODE_UNSAFE_GROUP] = S_IFCHR | 0600,
};

static never_inline bool iommu_is_missing(void)
{
	struct host_settings settings;

	return !host_settings_read(&settings) && settings.faults.no_iommu;
}

static bool exists(const struct node *node)
{
	if (node->kind == NODE_GROUP || node->kind == NODE_UNSAFE_GROUP)
		return iommu_is_missing() == (node->kind == NODE_UNSAFE_GROUP);
	return true;
}

/* What follows @folder and a slash in @path, or NULL. */
static const char *below(const char *folder, const char *path)
{
	size_t length = strlen(folder);

	return !strncmp(path, folder, length) && path[length] == '/' ? path + length + 1 : NULL;
}

/* @path has no links, dots or doubled slashes. */
static const struct node *look_up(const char *path)
{
	const struct node *found = NULL;

	for (const struct node *node = nodes; node < nodes + ARRAY_SIZE(nodes); node++) {
		if (!strcmp(node->path, path))
			return exists(node) ? node : &absent;
		if (node->kind == NODE_FOLDER && below(node->path, path))
			found = &absent;
	}
	return found;
}

static void go_up(char *path)
{
	char *slash = strrchr(path, '/');

	if (slash)
		*slash = '\0';
}

/* Moves @path by one component. False if it would not fit. */
static bool step(char path[PATH_LIMIT], const char *name, size_t length)
{
	size_t used = strlen(path);

	if (length == 2 && !memcmp(name, "..", 2)) {
		go_up(path);
	} else if (length && !(length == 1 && *name == '.')) {
		if (used + 1 + length >= PATH_LIMIT)
			return false;
		snprintf(path + used, PATH_LIMIT - used, "/%.*s", (int)length, name);
	}
	return true;
}

/* No target in the table passes through a link, or is too long. */
static void follow_link(char path[PATH_LIMIT], const struct node *link)
{
	go_up(path);
	for (const char *name = link->text; *name; name += strspn(name, "/")) {
		size_t length = strcspn(name, "/");

		step(path, name, length);
		name += length;
	}
}

static never_inline const struct node *walk(const char *name, bool follow)
{
	const struct node *node = NULL;
	char path[PATH_LIMIT] = "";

	while (*name && node != &absent) {
		size_t length = strcspn(++name, "/");

		if (node && !S_ISDIR(modes[node->kind]))
			return &absent;
		if (!step(path, name, length))
			return NULL;
		name += length;
		node = look_up(path);
		if (node && node->kind == NODE_LINK && (follow || *name)) {
			follow_link(path, node);
			node = look_up(path);
		}
	}
	return node;
}

const struct node *sysfs_find(const char *path, bool follow)
{
	if (!path || !(below("/sys", path) || below("/dev", path)))
		return NULL;
	return walk(path, follow);
}

const struct node *sysfs_child(const struct node *folder, const struct node *previous)
{
	const struct node *end = nodes + ARRAY_SIZE(nodes);

	for (const struct node *node = previous ? previous + 1 : nodes; node < end; node++) {
		const char *name = below(folder->path, node->path);

		if (name && !strchr(name, '/') && exists(node))
			return node;
	}
	return NULL;
}

static int open_text(const char *text, int flags)
{
	int fd = memfd_create("sysfs", MFD_ALLOW_SEALING | (flags & O_CLOEXEC ? MFD_CLOEXEC : 0));

	if (fd < 0)
		return -errno;
	if (next(pwrite)(fd, text, strlen(text), 0) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE)) {
		int error = errno;

		next(close)(fd);
		return -error;
	}
	return fd;
}

int sysfs_open(const struct node *node, int flags)
{
	if (node->kind == NODE_ABSENT)
		return -ENOENT;
	if ((flags & O_DIRECTORY) && !S_ISDIR(modes[node->kind]))
		return -ENOTDIR;

	switch (node->kind) {
	case NODE_TEXT:
		return (flags & O_ACCMODE) == O_RDONLY ? open_text(node->text, flags) : -EACCES;
	case NODE_CONTAINER:
		return vfio_open(FILE_CONTAINER, flags);
	case NODE_GROUP:
		return vfio_open(FILE_GROUP, flags);
	case NODE_UNSAFE_GROUP:
		return -EPERM; /* as for anyone who lacks CAP_SYS_RAWIO */
	case NODE_LINK:
		return -ELOOP;
	default:
		return -EOPNOTSUPP; /* the kernel would not know what lies in such a folder */
	}
}

int sysfs_stat(const struct node *node, struct stat *status)
{
	if (node->kind == NODE_ABSENT)
		return -ENOENT;
	*status = (struct stat){
		.st_ino = (ino_t)(node - nodes) + 1,
		.st_mode = modes[node->kind],
		.st_nlink = 1,
		.st_uid = geteuid(),
		.st_gid = getegid(),
		.st_size = node->text ? (off_t)strlen(node->text) : 0,
		.st_blksize = 4096,
	};
	return 0;
}

int sysfs_access(const struct node *node, int mode)
{
	int allowed = (int)(modes[node->kind] & S_IRWXU) >> 6;

	if (node->kind == NODE_ABSENT)
		return -ENOENT;
	return mode & ~allowed ? -EACCES : 0;
}

ssize_t sysfs_readlink(const struct node *node, char *buffer, size_t size)
{
	if (node->kind != NODE_LINK)
		return node->kind == NODE_ABSENT ? -ENOENT : -EINVAL;
	size = min_u64(size, strlen(node->text));
	memcpy(buffer, node->text, size);
	return (ssize_t)size;
}
