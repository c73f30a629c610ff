/* SPDX-License-Identifier: MIT */
/*
 * Ordering between a CPU and a device that share memory, on x86-64 and arm64.
 *
 * Each ring has one word that hands entries over: an ownership bit or a doorbell record. That word
 * goes through dma_publish() and dma_observe(). All else in the ring is plain memory.
 */
#ifndef UTIL_BARRIER_H
#define UTIL_BARRIER_H

#include "util/endian.h"

#if defined(__x86_64__)
/* Cached memory and uncached registers keep program order; only the compiler must be held. */
#define dma_wmb() __asm__ volatile("" ::: "memory")
#define dma_rmb() __asm__ volatile("" ::: "memory")
#define dma_mb() __asm__ volatile("" ::: "memory")
#define mmio_flush() __asm__ volatile("sfence" ::: "memory")
#define cpu_relax() __asm__ volatile("pause" ::: "memory")
#elif defined(__aarch64__)
/* A card is in the outer shareable domain, which the compiler's own atomics do not reach. */
#define dma_wmb() __asm__ volatile("dmb oshst" ::: "memory")
#define dma_rmb() __asm__ volatile("dmb oshld" ::: "memory")
#define dma_mb() __asm__ volatile("dmb osh" ::: "memory")
#define mmio_flush() __asm__ volatile("dsb st" ::: "memory")
#define cpu_relax() __asm__ volatile("yield" ::: "memory")
#else
#error "bareverbs has barriers for x86-64 and arm64 only"
#endif

/*
 * dma_wmb():    earlier stores reach the device before later stores, to memory or to a register.
 * dma_rmb():    earlier loads complete before later loads and stores.
 * dma_mb():     earlier loads and stores complete before later stores.
 * mmio_flush(): earlier stores leave the CPU, even those to a write-combining page.
 */

/* Stores a hand-over word after everything that this thread has read or written so far. */
static always_inline void dma_publish(void *word, uint32_t value)
{
	dma_mb();
	__atomic_store_n(&((be32 *)word)->raw, htobe32(value), __ATOMIC_RELEASE);
}

/* Loads a hand-over word before anything that this thread goes on to read or write. */
static always_inline uint32_t dma_observe(const void *word)
{
	uint32_t raw = __atomic_load_n(&((const be32 *)word)->raw, __ATOMIC_ACQUIRE);

	dma_rmb();
	return be32toh(raw);
}

#endif
