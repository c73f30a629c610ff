/* SPDX-License-Identifier: MIT */
/* Finding cards, DMA memory and its limits, interrupt vectors, and forks. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bus/sysfs.h"
#include "hca/eq.h"
#include "hca/mkey.h"
#include "tests/unit/hca/lab.h"
#include "util/rng.h"

#define MOST_DESCRIPTORS 2048

/* The emulation has a descriptor of its own for each of the container, group and device. */
#define EMULATION_FILES 3

static struct bus_card cards[BUS_MAX_CARDS];

static int list(const char *names)
{
	char *usual = must_make(strdup(lab_on_vfio() ? PCI_MODEL_ADDRESS : "model"));
	int count;

	setenv("BAREVERBS_DEVICE", names, true);
	count = bus_list(cards);
	setenv("BAREVERBS_DEVICE", usual, true);
	free(usual);
	return count;
}

static void cards_are_listed_as_people_name_them(void **state)
{
	assert_int_equal(list(" 3B:00.0, Model 0000:3b:00.0,0001:03:00.1,model0"), 3);
	assert_string_equal(cards[0].name, "vfio0");
	assert_string_equal(cards[0].pci.text, "0000:3b:00.0");
	assert_string_equal(cards[1].name, "model0");
	assert_string_equal(cards[1].pci.text, "0000:ff:00.0");
	assert_string_equal(cards[2].name, "vfio1");

	assert_int_equal(list("model,mlx5_0"), -EINVAL);
	assert_contains(log_reason(), "BAREVERBS_DEVICE: \"mlx5_0\"");
}

static void the_newest_cards_are_known(void **state)
{
	struct sysfs_function function = { .vendor = PCI_VENDOR_MELLANOX, .device = 0x1025 };

	assert_non_null(sysfs_product(&function));
	function.device = 0x1027;
	assert_non_null(sysfs_product(&function));

	/* A ConnectX-3 has another interface. */
	function.device = 0x1003;
	assert_null(sysfs_product(&function));
}

static void the_model_is_listed_only_on_request(void **state)
{
	int count = list("");

	assert_true(count >= lab_on_vfio());
	for (int i = 0; i < count; i++)
		assert_ptr_equal(cards[i].ops, &bus_vfio);
}

static void a_missing_card_is_not_replaced_by_the_model(void **state)
{
	struct bus *bus;

	assert_int_equal(list("abcdef:fe:1f.7"), 1);
	assert_int_equal(bus_open(&cards[0], &bus), -ENODEV);
	assert_contains(log_reason(), "abcdef:fe:1f.7");
}

static void a_host_without_an_iommu_is_named_as_the_cause(void **state)
{
	assert_true(lab_try_open("no-iommu", 0) < 0);
	assert_contains(log_reason(), "IOMMU");
}

static void check_new_buffer(const struct dma_buffer *buffer, size_t size)
{
	size_t align = min_u64(max_u64(UINT64_C(1) << log2_up(size), 64), 4 * KIB);

	assert_int_equal(buffer->size, size);
	assert_int_equal(buffer->iova % align, 0);
	assert_int_equal((uintptr_t)buffer->memory % align, 0);
	assert_ptr_equal(spy_translate(buffer->iova), buffer->memory);
	assert_ptr_equal(spy_translate(buffer->iova + size - 1), (char *)buffer->memory + size - 1);
	bytes_check(buffer->memory, size, 0);
}

static void churn_buffers(const char *faults)
{
	struct bus *bus = lab_open(faults)->bus;
	struct dma_buffer buffers[64] = { 0 };
	struct rng rng = { 7 };

	for (int turn = 0; turn < 1000; turn++) {
		size_t i = rng_below(&rng, ARRAY_SIZE(buffers));
		size_t size = 1 + rng_below(&rng, UINT64_C(1) << rng_below(&rng, 21));

		pattern_check(buffers[i].memory, buffers[i].size, i);
		dma_free(bus, &buffers[i]);
		must(dma_alloc(bus, size, &buffers[i]));
		check_new_buffer(&buffers[i], size);
		pattern_fill(buffers[i].memory, size, i);
	}
	must(lab_ping(spy.hca));
}

static void buffers_are_zeroed_aligned_and_apart_and_end_with_the_card(void **state)
{
	churn_buffers("");
}

static void buffers_work_with_iommu_pages_larger_than_the_hosts(void **state)
{
	churn_buffers("iommu-page-kib=64");
	assert_int_equal(spy.hca->bus->page_size, 64 * KIB);
}

static void twenty_thousand_rings_take_few_mappings_and_give_them_back(void **state)
{
	static struct dma_buffer rings[20000];
	struct bus *bus = lab_open("")->bus;
	long before = spy_mappings();

	for (size_t i = 0; i < ARRAY_SIZE(rings); i++)
		must(dma_alloc(bus, i % 2 ? 4 * KIB : 64, &rings[i]));
	assert_in_range(spy_mappings() - before, 1, 30);
	for (size_t i = 0; i < ARRAY_SIZE(rings); i++)
		dma_free(bus, &rings[i]);
	assert_true(spy_mappings() <= before + 2);
}

static void a_large_buffer_lies_on_huge_page_boundaries(void **state)
{
	struct dma_buffer ring;

	must(dma_alloc(lab_open("")->bus, 5 * MIB, &ring));
	assert_int_equal((uintptr_t)ring.memory % (2 * MIB), 0);
	assert_int_equal(4 * KIB << hca_ring_log_page_size(&ring), 2 * MIB);
}

static void an_open_card_pins_under_half_of_the_usual_limit(void **state)
{
	uint32_t eqn;

	must(hca_comp_eqn(lab_open("memlock-kib=4096"), 0, &eqn));
}

static void a_full_locked_memory_limit_is_named_with_its_cure(void **state)
{
	struct dma_buffer buffer;

	assert_int_equal(lab_try_open("memlock-kib=64", 0), -ENOMEM);
	assert_contains(log_reason(), "RLIMIT_MEMLOCK");
	assert_int_equal(dma_alloc(lab_open("memlock-kib=8192")->bus, 8 * MIB, &buffer), -ENOMEM);
	assert_contains(log_reason(), "ulimit -l");
}

static void a_full_mapping_table_is_named_with_its_cure(void **state)
{
	struct bus *bus = lab_open("dma-map-limit=32")->bus;
	struct dma_buffer buffer, last = { 0 };
	static char byte;
	int error;

	while (!(error = dma_borrow(bus, &byte, 1, true, &buffer)))
		last = buffer;
	assert_int_equal(error, -ENOSPC);
	assert_contains(log_reason(), "32 DMA mappings");
	assert_contains(log_reason(), "dma_entry_limit");
	dma_free(bus, &last);
	must(dma_borrow(bus, &byte, 1, true, &buffer));
}

static void address_space_avoids_the_interrupt_window_and_runs_out_cleanly(void **state)
{
	struct bus *bus = lab_open("iommu-bits=33")->bus;
	const uint64_t window = 0xfee00000, piece = 16 * MIB, event_queue = 128 * MIB;
	uint64_t iova, total = 0;

	for (; !bus_iova_alloc(bus, piece, 0, 0, &iova); total += piece)
		assert_true(iova + piece <= 8 * GIB && (iova > window || iova + piece <= window));
	assert_contains(log_reason(), "address space");
	assert_true(total >= 8 * GIB - event_queue - 4 * piece);
}

static void sizes_that_cannot_be_are_refused(void **state)
{
	struct bus *bus = lab_open("")->bus;
	struct dma_buffer buffer;

	assert_int_equal(dma_alloc(bus, 0, &buffer), -EINVAL);
	assert_int_equal(dma_alloc(bus, SIZE_MAX, &buffer), -EINVAL);
	assert_int_equal(dma_borrow(bus, (void *)-4096L, 8192, false, &buffer), -EINVAL);
	assert_int_equal(dma_borrow(bus, NULL, 8192, false, &buffer), -EFAULT);
}

static void every_spare_vector_can_be_taken_and_signals_its_own_descriptor(void **state)
{
	struct hca *hca = lab_open("");
	struct prm_paos_reg port = { 0 };
	unsigned int vector, last = 0, taken = 0;
	int fd, last_fd = -1;
	struct prm_eqe eqe;
	struct eq eq;

	for (; !hca_vector_alloc(hca, &vector, &fd); taken++) {
		last = vector;
		last_fd = fd;
	}
	assert_int_equal(taken, hca->bus->vectors - 2);
	must(eq_create(hca, &eq, last, 8, 1 << PRM_EVENT_TYPE_PORT_CHANGE));

	prm_set(paos_reg, &port, local_port, 1);
	prm_set(paos_reg, &port, admin_status, PRM_PORT_DOWN);
	prm_set(paos_reg, &port, ase, 1);
	must(hca_access_register(hca, PRM_REG_PAOS, true, &port, sizeof(port)));
	assert_true(readable_within(last_fd, 60000));
	assert_true(eq_pop(&eq, &eqe));
	assert_int_equal(prm_get(eqe, &eqe, type), PRM_EVENT_TYPE_PORT_CHANGE);

	must(eq_destroy(&eq));
	hca_vector_free(hca, last);
	must(hca_vector_alloc(hca, &vector, &fd));
	assert_int_equal(vector, last);
}

static void every_descriptor_closes_on_exec(void **state)
{
	bool was_open[MOST_DESCRIPTORS];
	int opened = 0;

	for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
		was_open[fd] = fcntl(fd, F_GETFD) >= 0;
	lab_open("");
	for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) {
		if (was_open[fd] || fcntl(fd, F_GETFD) < 0)
			continue;
		assert_true(fcntl(fd, F_GETFD) & FD_CLOEXEC);
		opened++;
	}
	assert_true(opened >= 4);
}

/* Gives an exit status. */
static int be_the_child(struct hca *hca, struct pinned_region *region, struct dma_buffer *ring,
			size_t descriptors)
{
	size_t deeds = spy_deeds();
	unsigned char resident;

	if (!hca_dead(hca) || lab_ping(hca) != -EIO || hca_process_events(hca) != -EIO)
		return 1;
	if (!mincore(ring->memory, 1, &resident))
		return 2;
	dma_free(hca->bus, ring);
	if (pinned_destroy(hca, region))
		return 3;
	hca_close(hca);
	if (spy_deeds() != deeds)
		return 4;
	return lab_census().descriptors > descriptors ? 5 : 0;
}

static void a_forked_child_leaves_the_card_to_its_parent(void **state)
{
	size_t descriptors = lab_census().descriptors + (lab_on_vfio() ? EMULATION_FILES : 0);
	struct hca *hca = lab_open("");
	struct mkey_span span = { .memory = cards, .length = 64, .start = (uintptr_t)cards };
	struct pinned_region region;
	struct dma_buffer ring;
	int status;
	pid_t child;

	must(hca_alloc(hca, PRM_CMD_OP_ALLOC_PD, &span.pd));
	must(pinned_create(hca, &span, &region));
	must(dma_alloc(hca->bus, 64 * KIB, &ring));
	child = fork();
	if (!child)
		_exit(be_the_child(hca, &region, &ring, descriptors));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_false(hca_dead(hca));
	must(pinned_destroy(hca, &region));
	assert_int_equal(spy_count(PRM_CMD_OP_DESTROY_MKEY, ANY), 1);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		lab_test(cards_are_listed_as_people_name_them),
		lab_test(the_newest_cards_are_known),
		lab_test(the_model_is_listed_only_on_request),
		lab_test(a_missing_card_is_not_replaced_by_the_model),
		lab_test(a_host_without_an_iommu_is_named_as_the_cause),
		lab_test(buffers_are_zeroed_aligned_and_apart_and_end_with_the_card),
		lab_test(buffers_work_with_iommu_pages_larger_than_the_hosts),
		lab_test(twenty_thousand_rings_take_few_mappings_and_give_them_back),
		lab_test(a_large_buffer_lies_on_huge_page_boundaries),
		lab_test(an_open_card_pins_under_half_of_the_usual_limit),
		lab_test(a_full_locked_memory_limit_is_named_with_its_cure),
		lab_test(a_full_mapping_table_is_named_with_its_cure),
		lab_test(address_space_avoids_the_interrupt_window_and_runs_out_cleanly),
		lab_test(sizes_that_cannot_be_are_refused),
		lab_test(every_spare_vector_can_be_taken_and_signals_its_own_descriptor),
		lab_test(every_descriptor_closes_on_exec),
		lab_test(a_forked_child_leaves_the_card_to_its_parent),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
