/* SPDX-License-Identifier: MIT */
/* What every part of the model needs: to refuse, to report a broken rule, and to reach memory. */
#include <stdarg.h>

#include "model/fw/firmware.h"
#include "model/pci/pci.h"
#include "util/guard_inline.h"
#include "util/log.h"

#define WORDS_MAX 400

/* As on a card, a syndrome tells one cause of refusal from another. Ours is a hash (FNV-1a). */
static uint32_t syndrome_of(const char *cause)
{
	uint32_t hash = 0x811c9dc5;

	for (; *cause; cause++)
		hash = (hash ^ (uint8_t)*cause) * 0x01000193;
	return hash >> 8;
}

int card_refuse(struct model *model, enum prm_cmd_stat status, const char *format, ...)
{
	model->firmware->syndrome = syndrome_of(format);
	if (log_tracing()) {
		char words[WORDS_MAX];
		va_list args;

		va_start(args, format);
		vsnprintf(words, sizeof(words), format, args);
		va_end(args);
		log_line("model: refused: %s", words);
	}
	return status;
}

void card_violation(struct model *model, const char *format, ...)
{
	char words[WORDS_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(words, sizeof(words), format, args);
	va_end(args);
	model->counters.violations++;
	model->ops->violation(model->opaque, words);
}

void *card_dma_map(struct model *model, uint64_t iova, size_t length, bool write)
{
	size_t contiguous = length;
	void *memory;

	if (!model->pci->bus_master)
		return NULL;
	memory = model->ops->dma(model->opaque, iova, &contiguous, write);
	return contiguous >= length ? memory : NULL;
}

static bool transfer(struct model *model, uint64_t iova, uint8_t *data, size_t length, bool write)
{
	while (length) {
		size_t part = length;
		void *memory = NULL;

		if (model->pci->bus_master)
			memory = model->ops->dma(model->opaque, iova, &part, write);
		part = min_u64(part, length);
		if (!memory || !part ||
		    !(write ? guard_copy(memory, data, part) : guard_copy(data, memory, part))) {
			model->counters.dma_faults++;
			return false;
		}
		iova += part;
		data += part;
		length -= part;
	}
	return true;
}

bool card_dma_read(struct model *model, uint64_t iova, void *data, size_t length)
{
	return transfer(model, iova, data, length, false);
}

bool card_dma_write(struct model *model, uint64_t iova, const void *data, size_t length)
{
	return transfer(model, iova, (uint8_t *)data, length, true);
}

bool card_dma_publish(struct model *model, uint64_t iova, const void *entry, size_t length)
{
	size_t body = length - sizeof(be32);
	uint8_t *memory = card_dma_map(model, iova, length, true);

	if (memory && guard_copy(memory, entry, body) &&
	    guard_store32(memory + body, ((const be32 *)entry)[body / sizeof(be32)].raw))
		return true;
	model->counters.dma_faults++;
	return false;
}
