/* SPDX-License-Identifier: MIT */
/* Sets the stage for each test, and looks at the card from outside. */
#include "tests/share/stage.h"

#include <linux/vfio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "bus/loan.h"

struct owner_thread stage;
static bool running;

/* A process finds the card that it has open by its bus. It will not find one that is on this. */
static void hide(struct hca *hca)
{
	static struct bus_ops elsewhere;

	hca->bus->card.ops = &elsewhere;
}

int stage_setup(void **state)
{
	struct rlimit files;

	must(getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = files.rlim_max;
	must(setrlimit(RLIMIT_NOFILE, &files));
	must(setenv("BAREVERBS_FAULT", *state ?: "", true));
	stage = (struct owner_thread){ 0 };
	must(owner_thread_start(&stage));
	hide(stage.context->hca);
	running = true;
	return 0;
}

void stage_stop(void)
{
	if (running)
		owner_thread_stop(&stage);
	running = false;
}

int stage_teardown(void **state)
{
	stage_stop();
	return 0;
}

struct rig *client_open(void)
{
	struct rig *rig = rig_open();

	assert_non_null(rig_hca(rig)->remote);
	hide(rig_hca(rig));
	return rig;
}

void await_clients(unsigned int count)
{
	struct share_status status;

	for (struct wait wait = { 0 };; keep_waiting(&wait, "clients to come or go")) {
		must(share_query(&stage.device->card.pci, &status));
		if (status.client_count == count)
			return;
	}
}

uint32_t mappings_left(void)
{
	union {
		struct vfio_iommu_type1_info info;
		uint8_t bytes[KIB];
	} reply = { .info.argsz = sizeof(reply) };
	struct vfio_iommu_type1_info_dma_avail capability;
	int container, device;

	vfio_descriptors(stage.context->hca->bus, &container, &device);
	must(ioctl(container, VFIO_IOMMU_GET_INFO, &reply));
	memcpy(&capability, reply.bytes + reply.info.cap_offset, sizeof(capability));
	assert_int_equal(capability.header.id, VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL);
	return capability.avail;
}
