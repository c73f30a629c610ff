/* SPDX-License-Identifier: MIT */
/* The shapes of command that many objects share, and the card's registers. */
#include <string.h>
#include <unistd.h>

#include "hca/dct.h"
#include "hca/health.h"
#include "util/heap.h"
#include "util/log.h"

#define LARGEST_RING_PAGE_SHIFT 21
#define LARGEST_REGISTER KIB
#define RESUME_ATTEMPTS 3

unsigned int hca_ring_log_page_size(const struct dma_buffer *ring)
{
	unsigned int aligned = __builtin_ctzll(ring->iova | UINT64_C(1) << LARGEST_RING_PAGE_SHIFT);
	unsigned int shift = min_u64(aligned, log2_up(ring->size));

	return max_u64(shift, PRM_ADAPTER_PAGE_SHIFT) - PRM_ADAPTER_PAGE_SHIFT;
}

int hca_exec_ring(struct hca *hca, enum prm_command opcode, void *in, size_t inlen,
		  const struct dma_buffer *ring, void *out, size_t outlen)
{
	uint64_t page_size = (uint64_t)PRM_ADAPTER_PAGE_SIZE << hca_ring_log_page_size(ring);
	size_t pages = div_round_up(ring->size, page_size), length = inlen + pages * sizeof(be64);
	uint8_t *command = heap_alloc(length);
	int error;

	if (!command)
		return refuse(ENOMEM, "out of memory");
	memcpy(command, in, inlen);
	for (size_t i = 0; i < pages; i++)
		store_be64(command + inlen + i * sizeof(be64), ring->iova + i * page_size);
	error = hca_exec(hca, opcode, command, length, out, outlen);
	heap_free(command);
	return error;
}

/* Every object has its number where a PD has. */
int hca_alloc(struct hca *hca, enum prm_command opcode, uint32_t *id)
{
	struct prm_alloc_pd_in in = { 0 };
	struct prm_alloc_pd_out out;
	int error = hca_exec(hca, opcode, &in, sizeof(in), &out, sizeof(out));

	if (!error)
		*id = prm_get(alloc_pd_out, &out, pd);
	return error;
}

int hca_destroy(struct hca *hca, enum prm_command opcode, uint32_t id)
{
	struct prm_dealloc_pd_in in = { 0 };
	int error;

	if (hca_dead(hca))
		return 0;
	prm_set(dealloc_pd_in, &in, pd, id);
	error = opcode == PRM_CMD_OP_DESTROY_DCT ? dct_drain(hca, id, 0) : 0;
	if (!error)
		error = hca_exec(hca, opcode, &in, sizeof(in), NULL, 0);
	return hca_dead(hca) ? 0 : error;
}

int hca_access_register(struct hca *hca, enum prm_register id, bool write, void *data, size_t size)
{
	struct {
		struct prm_access_register_in header;
		uint8_t data[LARGEST_REGISTER];
	} in = { 0 };
	struct {
		struct prm_access_register_out header;
		uint8_t data[LARGEST_REGISTER];
	} out;
	int error;

	if (size > LARGEST_REGISTER)
		return refuse(EINVAL, "a register has at most %zu bytes", LARGEST_REGISTER);
	hca_set_op_mod(&in, write ? PRM_ACCESS_REGISTER_IN_OP_MOD_WRITE
				  : PRM_ACCESS_REGISTER_IN_OP_MOD_READ);
	prm_set(access_register_in, &in.header, register_id, id);
	memcpy(in.data, data, size);
	error = hca_exec(hca, PRM_CMD_OP_ACCESS_REG, &in, sizeof(in.header) + size, &out,
			 sizeof(out.header) + size);
	if (!error)
		memcpy(data, out.data, size);
	return error;
}

int hca_uar_alloc(struct hca *hca, struct hca_uar *uar)
{
	size_t stride = hca_cap(hca, uar_4k) ? PRM_ADAPTER_PAGE_SIZE : sysconf(_SC_PAGESIZE);
	int error = hca_alloc(hca, PRM_CMD_OP_ALLOC_UAR, &uar->index);

	if (error)
		return error;
	uar->offset = uar->index * stride;
	if (uar->index && uar->offset + sizeof(struct prm_uar) <= hca->bus->bar_size)
		return 0;
	hca_uar_free(hca, uar);
	return refuse(EPROTO, "firmware gave doorbell page %u, which is not in the BAR",
		      uar->index);
}

int hca_uar_free(struct hca *hca, const struct hca_uar *uar)
{
	return hca_destroy(hca, PRM_CMD_OP_DEALLOC_UAR, uar->index);
}

/* This fails, harmlessly, if the queue has been reset or destroyed in the meantime. */
void hca_resume_fault(struct hca *hca, const struct prm_eqe *eqe, bool failed)
{
	const struct prm_eqe_wqe_fault *wqe = prm_bytes(eqe, eqe, data);
	const struct prm_eqe_rdma_fault *rdma = prm_bytes(eqe, eqe, data);
	struct prm_page_fault_resume_in in = { 0 };
	struct prm_page_fault_resume_out out;

	if (prm_get(eqe, eqe, sub_type) == PRM_PFAULT_SUBTYPE_WQE) {
		prm_set(page_fault_resume_in, &in, page_fault_type,
			prm_get(eqe_wqe_fault, wqe, type));
		prm_set(page_fault_resume_in, &in, wq_number,
			prm_get(eqe_wqe_fault, wqe, wq_number));
		prm_set(page_fault_resume_in, &in, token, prm_get(eqe_wqe_fault, wqe, token));
	} else {
		prm_set(page_fault_resume_in, &in, page_fault_type,
			prm_get(eqe_rdma_fault, rdma, type));
		prm_set(page_fault_resume_in, &in, wq_number, prm_get(eqe_rdma_fault, rdma, token));
		prm_set(page_fault_resume_in, &in, token, prm_get(eqe_rdma_fault, rdma, token));
	}
	prm_set(page_fault_resume_in, &in, error, failed);

	/* Nothing else would ever move the queue, so a command that failed is sent again. */
	for (unsigned int attempt = 0; attempt < RESUME_ATTEMPTS; attempt++)
		if (hca_run(hca, PAGE_FAULT_RESUME, &in, &out) != -EIO)
			break;
}

uint64_t hca_read_clock(struct hca *hca)
{
	uint32_t before = init_seg_get(hca, internal_timer_h);
	uint32_t low = init_seg_get(hca, internal_timer_l);
	uint32_t high = init_seg_get(hca, internal_timer_h);

	if (high != before)
		low = init_seg_get(hca, internal_timer_l);
	return (uint64_t)high << 32 | low;
}
