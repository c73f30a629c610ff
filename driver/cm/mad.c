/* SPDX-License-Identifier: MIT */
/* Reading and writing the fields of a MAD, which are big-endian and need not be whole bytes. */
#include "cm/mad.h"

/* The bytes that a field touches, as one number. */
struct span {
	unsigned int first, last, shift;
	uint64_t mask, word;
};

static struct span span_of(const struct mad *mad, enum mad_field field)
{
	const unsigned int start = field >> 16, width = field & 0xffff, end = start + width - 1;
	struct span span = { .first = start / 8, .last = end / 8, .shift = 7 - end % 8 };

	span.mask = UINT64_MAX >> (64 - width) << span.shift;
	for (unsigned int i = span.first; i <= span.last; i++)
		span.word = span.word << 8 | mad->bytes[i];
	return span;
}

uint64_t mad_get(const struct mad *mad, enum mad_field field)
{
	const struct span span = span_of(mad, field);

	return (span.word & span.mask) >> span.shift;
}

void mad_set(struct mad *mad, enum mad_field field, uint64_t value)
{
	const struct span span = span_of(mad, field);
	const uint64_t word = (span.word & ~span.mask) | (value << span.shift & span.mask);

	for (unsigned int i = span.first; i <= span.last; i++)
		mad->bytes[i] = word >> 8 * (span.last - i);
}

void mad_start(struct mad *mad, enum mad_attribute attribute, __be64 transaction)
{
	memset(mad, 0, sizeof(*mad));
	mad->header = (struct mad_header){ .base_version = MAD_BASE_VERSION,
					   .class = CM_CLASS,
					   .class_version = CM_CLASS_VERSION,
					   .method = CM_METHOD_SEND,
					   .transaction = transaction,
					   .attribute = htobe16(attribute) };
}
