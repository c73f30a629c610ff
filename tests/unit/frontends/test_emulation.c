/* SPDX-License-Identifier: MIT */
/* What only the emulated /dev/vfio has: its files, its faults, and its life inside a process. */
#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/unit/frontends/rig.h"
#include "util/pci.h"

#define DEVICES "/sys/bus/pci/devices"
#define CARD DEVICES "/" PCI_MODEL_ADDRESS
#define IOVA (UINT64_C(1) << 32)

static void assert_file_holds(const char *path, const char *wanted)
{
	FILE *stream = fopen(path, "re");
	char line[32] = "";

	assert_non_null(stream);
	assert_non_null(fgets(line, sizeof(line), stream));
	assert_string_equal(line, wanted);
	fclose(stream);
}

static void sysfs_describes_the_card_however_the_path_is_spelt(void **state)
{
	const struct rig *rig = *state;
	char text[64] = "";
	struct stat status;

	snprintf(text, sizeof(text), "%#06x\n", config_read(rig, PCI_DEVICE_ID));
	assert_file_holds(CARD "/device", text);
	assert_file_holds(CARD "//./vendor", "0x15b3\n");
	assert_file_holds(CARD "/driver/" PCI_MODEL_ADDRESS "/numa_node", "-1\n");
	assert_file_holds(CARD "/iommu_group/devices/../devices/" PCI_MODEL_ADDRESS "/revision",
			  "0x00\n");
	memset(text, 0, sizeof(text));
	assert_true(readlink(CARD "/driver", text, sizeof(text) - 1) > 0);
	assert_string_equal(basename(text), "vfio-pci");
	assert_int_equal(readlink(CARD "/driver", text, 2), 2);

	assert_true(!lstat(CARD, &status) && S_ISLNK(status.st_mode));
	assert_true(!lstat(CARD "/", &status) && S_ISDIR(status.st_mode));
	assert_true(!stat(group_path(), &status) && S_ISCHR(status.st_mode));
	assert_int_equal(access(group_path(), R_OK | W_OK), 0);
	assert_fails(access(CARD "/vendor", W_OK), EACCES);
	assert_fails(open(CARD "/vendor", O_WRONLY), EACCES);
	assert_fails(readlink(CARD "/vendor", text, sizeof(text)), EINVAL);
	assert_fails(stat(CARD "/nothing", &status), ENOENT);
	assert_fails(open("/dev/vfio/0", O_RDWR), ENOENT);
}

static size_t count_entries(DIR *folder, const char *name)
{
	size_t count = 0;

	rewinddir(folder);
	for (const struct dirent *entry; (entry = readdir(folder));)
		count += !name || !strcmp(entry->d_name, name);
	return count;
}

static void listings_add_the_card_to_the_hosts_devices(void **state)
{
	DIR *devices = opendir(DEVICES), *nodes = opendir("/dev/vfio");
	struct dirent **hosts = NULL;

	/* A path that is not spelled as ours are does not pass through the emulation. */
	int count = scandir("/sys/bus/../bus/pci/devices", &hosts, NULL, NULL);

	assert_non_null(devices);
	assert_non_null(nodes);
	assert_int_equal(count_entries(devices, PCI_MODEL_ADDRESS), 1);
	for (int i = 0; i < count; i++) {
		assert_int_equal(count_entries(devices, hosts[i]->d_name), 1);
		free(hosts[i]);
	}
	free(hosts);
	assert_int_equal(count_entries(nodes, NULL), 4); /* with . and .. */
	assert_int_equal(count_entries(nodes, basename(group_path())), 1);
	closedir(devices);
	closedir(nodes);
	assert_null(opendir(CARD "/vendor"));
	assert_int_equal(errno, ENOTDIR);
}

static void other_files_are_left_alone(void **state)
{
	char path[8192] = "/sys/", byte = 0;
	int fd = open("/tmp", O_TMPFILE | O_RDWR, 0400);
	struct stat status;

	assert_true(!fstat(fd, &status) && (status.st_mode & 0777) == 0400);
	assert_int_equal(pwrite(fd, "ab", 2, 0), 2);
	assert_int_equal(pread(fd, &byte, 1, 1), 1);
	assert_int_equal(byte, 'b');
	assert_fails(ioctl(fd, VFIO_GET_API_VERSION), ENOTTY);
	errno = 0;
	assert_int_equal(close(fd), 0);
	assert_int_equal(errno, 0);
	assert_fails(close(fd), EBADF);

	memset(path + strlen(path), 'a', sizeof(path) - 8);
	assert_fails(stat(path, &status), ENAMETOOLONG);
}

/* cmocka takes SIGSEGV for itself around each test. */
static struct sigaction emulations_handler;

static void bad_pointers_are_refused(void **state)
{
	const struct rig *rig = *state;
	void *nowhere = pages(PAGE, PROT_NONE);

	sigaction(SIGSEGV, &emulations_handler, NULL);
	assert_fails(ioctl(rig->container, VFIO_IOMMU_MAP_DMA, nowhere), EFAULT);
	assert_fails(ioctl(rig->group, VFIO_GROUP_GET_STATUS, NULL), EFAULT);
	assert_fails(ioctl(rig->group, VFIO_GROUP_GET_DEVICE_FD, nowhere), EFAULT);
	assert_fails(ioctl(rig->device, VFIO_DEVICE_SET_IRQS, nowhere), EFAULT);
	assert_fails(pread(rig->device, nowhere, 4, rig->config), EFAULT);
	munmap(nowhere, PAGE);
}

static int forget_faults(void **state)
{
	return unsetenv("BAREVERBS_FAULT");
}

static void a_host_without_an_iommu_has_only_an_unsafe_group(void **state)
{
	char unsafe[64];

	snprintf(unsafe, sizeof(unsafe), "/dev/vfio/noiommu-%s", basename(group_path()));
	assert_fails(access(unsafe, F_OK), ENOENT);
	setenv("BAREVERBS_FAULT", "no-iommu", 1);
	assert_fails(open(group_path(), O_RDWR), ENOENT);
	assert_int_equal(access(unsafe, F_OK), 0);
	assert_fails(open(unsafe, O_RDWR), EPERM);
}

static void faults_shape_the_iommu(void **state)
{
	struct vfio_iommu_type1_info_dma_avail available;
	struct rig rig;

	setenv("BAREVERBS_FAULT", "iommu-page-kib=64,iommu-bits=39,dma-map-limit=2", 1);
	rig = rig_open();
	assert_int_equal(iommu_capability(&rig, VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL, &available,
					  sizeof(available)),
			 64 * KIB);
	assert_int_equal(available.avail, 1);
	assert_fails(dma_map(&rig, IOVA, rig.queue, PAGE, READ_WRITE), EINVAL);
	assert_fails(dma_map(&rig, UINT64_C(1) << 39, rig.queue, 64 * KIB, READ_WRITE), EINVAL);
	assert_int_equal(dma_map(&rig, IOVA, rig.queue, 64 * KIB, READ_WRITE), 0);
	assert_fails(dma_map(&rig, 2 * IOVA, rig.queue, 64 * KIB, READ_WRITE), ENOSPC);
	assert_fails(dma_unmap(&rig, 2 * IOVA, PAGE, 0), EINVAL);
	rig_close(&rig);

	setenv("BAREVERBS_FAULT", "memlock-kib=68", 1);
	rig = rig_open();
	assert_fails(dma_map(&rig, IOVA, rig.queue, 2 * PAGE, READ_WRITE), ENOMEM);
	assert_int_equal(dma_map(&rig, IOVA, rig.queue, PAGE, READ_WRITE), 0);
	rig_close(&rig);
}

static void closing_leaves_no_descriptor(void **state)
{
	const size_t before = open_descriptors();
	struct rig rig = rig_open();
	int events = eventfd(0, 0);
	uint32_t request[6] = { sizeof(request),
				VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER,
				VFIO_PCI_MSIX_IRQ_INDEX,
				0,
				1,
				events };

	assert_int_equal(ioctl(rig.device, VFIO_DEVICE_SET_IRQS, request), 0);
	assert_int_equal(ioctl(rig.device, VFIO_DEVICE_SET_IRQS, request), 0);
	close(events);
	rig_close(&rig);
	assert_int_equal(open_descriptors(), before);
}

static void a_descriptor_that_is_replaced_behind_our_back_counts_as_closed(void **state)
{
	int group = open_group();

	assert_int_equal(dup2(STDERR_FILENO, group), group);
	close(open_group());
	assert_int_equal(close(group), 0);
}

static void a_child_gets_a_card_of_its_own_once_the_group_is_free(void **state)
{
	struct rig *rig = *state;
	int leash[2], status;
	pid_t child;
	char byte;

	assert_true(card_is_fresh(rig));
	assert_int_equal(pipe(leash), 0);
	child = fork();
	if (!child) {
		bool refused = dma_unmap(rig, QUEUE_IOVA, MIB, 0) < 0 && errno == ENODEV;

		close(leash[1]);
		rig_close(rig);
		_exit(!refused || read(leash[0], &byte, 1) || open(group_path(), O_RDWR) < 0);
	}
	rig_close(rig);
	close(leash[0]);
	close(leash[1]);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

struct churn {
	struct rig *rig;
	atomic_uint turns, failures;
};

static void *map_and_unmap(void *argument)
{
	struct churn *churn = argument;
	uint64_t iova = IOVA + churn->turns++ * MIB;

	for (int i = 0; i < 500; i++) {
		munmap(pages(PAGE, PROT_READ), PAGE);
		churn->failures += dma_map(churn->rig, iova, churn->rig->queue, PAGE, READ_WRITE) ||
				   dma_unmap(churn->rig, iova, PAGE, 0) != (int64_t)PAGE;
	}
	return NULL;
}

static void threads_map_while_another_resets(void **state)
{
	struct churn churn = { .rig = *state };
	pthread_t threads[4];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, map_and_unmap, &churn), 0);
	for (int i = 0; i < 10; i++) {
		munmap(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, churn.rig->device, 0), PAGE);
		assert_int_equal(ioctl(churn.rig->device, VFIO_DEVICE_RESET), 0);
		assert_true(card_is_fresh(churn.rig));
	}
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(churn.failures, 0);
	assert_int_equal(mappings_left(churn.rig), 65535 - 1);
}

#define on_rig(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		on_rig(sysfs_describes_the_card_however_the_path_is_spelt),
		cmocka_unit_test(listings_add_the_card_to_the_hosts_devices),
		on_rig(other_files_are_left_alone),
		on_rig(bad_pointers_are_refused),
		cmocka_unit_test_teardown(a_host_without_an_iommu_has_only_an_unsafe_group,
					  forget_faults),
		cmocka_unit_test_teardown(faults_shape_the_iommu, forget_faults),
		cmocka_unit_test(closing_leaves_no_descriptor),
		cmocka_unit_test(a_descriptor_that_is_replaced_behind_our_back_counts_as_closed),
		on_rig(a_child_gets_a_card_of_its_own_once_the_group_is_free),
		on_rig(threads_map_while_another_resets),
	};

	close(open("/dev/vfio/vfio", O_RDWR));
	sigaction(SIGSEGV, NULL, &emulations_handler);
	cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
