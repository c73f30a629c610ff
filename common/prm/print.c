/* SPDX-License-Identifier: MIT */
/* Trace lines: commands, events, work requests and completions, by field name. */
#include "prm/print.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "prm/fields.h"
#include "prm/send_wqe.h"
#include "util/log.h"

/* Of an array, such as a page list. */
#define BYTES_SHOWN 16

/* Smaller numbers read the same in any base. */
#define LEAST_IN_HEX 10

/* In a command that creates a queue or a key. Lists of pages follow. */
#define CONTEXT_END 0x110

struct line {
	char text[LOG_LINE_MAX];
	size_t length;
	const char *const *omitted; /* fields that would mislead or repeat; ends with NULL */
};

static void printf_like(2, 3) add(struct line *line, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	line->length += (size_t)vsnprintf(line->text + line->length,
					  sizeof(line->text) - line->length, format, args);
	va_end(args);
	line->length = min_u64(line->length, sizeof(line->text) - 1);
}

static bool worth_showing(const struct line *line, const struct prm_value *value)
{
	for (const char *const *name = line->omitted; name && *name; name++)
		if (!value->parent && !strcmp(*name, value->name))
			return false;
	for (size_t i = 0; i < value->length; i++)
		if (value->bytes[i])
			return true;
	return value->number;
}

static void add_value(const struct prm_value *value, void *context)
{
	struct line *line = context;

	if (!worth_showing(line, value))
		return;

	/* A command holds one context, whose name says nothing; a context may hold two paths. */
	if (value->parent && value->parent->parent)
		add(line, " %s.%s=", value->parent->name, value->name);
	else
		add(line, " %s=", value->name);

	if (!value->bytes) {
		add(line, "%s%" PRIx64, value->number < LEAST_IN_HEX ? "" : "0x", value->number);
		return;
	}
	for (size_t i = 0; i < min_u64(value->length, BYTES_SHOWN); i++)
		add(line, "%02x", value->bytes[i]);
	if (value->length > BYTES_SHOWN)
		add(line, "...(%zu bytes)", value->length);
}

static void add_fields(struct line *line, enum prm_layout layout, const void *data, size_t size)
{
	prm_each_field(layout, data, size, add_value, line);
}

static const struct command {
	uint16_t opcode, in, out;
} commands[] = {
#define COMMAND(name, opcode, stem) { opcode, prm_layout_##stem##_in, prm_layout_##stem##_out },
#include "prm/commands.def"
};

static const struct command *add_command(struct line *line, unsigned int opcode)
{
	add(line, "%s", prm_command_name(opcode));
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (commands[i].opcode == opcode)
			return &commands[i];
	add(line, " opcode=%#x", opcode);
	return NULL;
}

/* What another driver sets, and our tables have no name for, is shown by its offset. */
static void add_unnamed(struct line *line, enum prm_layout layout, const uint8_t *in, size_t size)
{
	for (size_t at = 0; at + sizeof(be32) <= min_u64(size, CONTEXT_END); at += sizeof(be32)) {
		uint32_t bits = load_be32(in + at);

		if (bits)
			bits &= ~(prm_named_bits(prm_layout_mbox_in, at) |
				  prm_named_bits(layout, at));
		if (bits)
			add(line, " at_%#zx=%#x", at, bits);
	}
}

void prm_trace_command(const char *who, const void *in, size_t inlen)
{
	struct line line = { .omitted = (const char *const[]){ "opcode", NULL } };
	const struct command *command;

	if (inlen < sizeof(be32))
		return;
	command = add_command(&line, prm_read(in, prm_field_mbox_in__opcode));
	add_fields(&line, prm_layout_mbox_in, in, inlen);
	if (command) {
		add_fields(&line, command->in, in, inlen);
		add_unnamed(&line, command->in, in, inlen);
	}
	log_long_line(line.text, "%s: command ", who);
}

void prm_trace_reply(const char *who, unsigned int opcode, const void *out, size_t outlen)
{
	struct line line = { 0 };
	const struct command *command = add_command(&line, opcode);
	unsigned int status;

	if (outlen < sizeof(be32))
		return;
	status = prm_read(out, prm_field_mbox_out__status);
	add(&line, " %s", prm_status_name(status));
	add_fields(&line, prm_layout_mbox_out, out, outlen);
	if (command && status == PRM_CMD_STAT_OK)
		add_fields(&line, command->out, out, outlen);
	log_long_line(line.text, "%s: reply ", who);
}

/* The form of an event's data. */
static enum prm_layout event_layout(const struct prm_eqe *eqe)
{
	switch (prm_get(eqe, eqe, type)) {
	case PRM_EVENT_TYPE_COMP:
		return prm_layout_eqe_comp;
	case PRM_EVENT_TYPE_CQ_ERROR:
		return prm_layout_eqe_cq_err;
	case PRM_EVENT_TYPE_PORT_CHANGE:
		return prm_layout_eqe_port_state;
	case PRM_EVENT_TYPE_CMD:
		return prm_layout_eqe_cmd;
	case PRM_EVENT_TYPE_PAGE_REQUEST:
		return prm_layout_eqe_page_req;
	case PRM_EVENT_TYPE_PAGE_FAULT:
		return prm_get(eqe, eqe, sub_type) == PRM_PFAULT_SUBTYPE_RDMA
			       ? prm_layout_eqe_rdma_fault
			       : prm_layout_eqe_wqe_fault;
	default:
		return prm_layout_eqe_qp_srq;
	}
}

void prm_trace_event(const char *who, const struct prm_eqe *eqe)
{
	const char *name = prm_event_name(prm_get(eqe, eqe, type));
	struct line line = { 0 };

	if (!strcmp(name, "unknown")) {
		add_fields(&line, prm_layout_eqe, eqe, sizeof(*eqe));
	} else {
		if (prm_get(eqe, eqe, sub_type))
			add(&line, " sub_type=%u", prm_get(eqe, eqe, sub_type));
		add_fields(&line, event_layout(eqe), prm_bytes(eqe, eqe, data),
			   prm_length(eqe, data));
	}
	log_long_line(line.text, "%s: event %s", who, name);
}

void prm_trace_cqe(const char *who, const struct prm_cqe *cqe)
{
	static const char *const not_in_success[] = {
		"opcode", "owner", "scattered_data", "syndrome", "vendor_err_synd", NULL,
	};
	static const char *const not_in_failure[] = {
		"opcode", "owner", "scattered_data", "timestamp", NULL,
	};
	unsigned int opcode = prm_get(cqe, cqe, opcode);
	bool failed = opcode == PRM_CQE_REQ_ERR || opcode == PRM_CQE_RESP_ERR;
	struct line line = { .omitted = failed ? not_in_failure : not_in_success };

	if (failed)
		add(&line, " %s", prm_syndrome_name(prm_get(cqe, cqe, syndrome)));
	add_fields(&line, prm_layout_cqe, cqe, sizeof(*cqe));
	log_long_line(line.text, "%s: cqe %s", who, prm_completion_name(opcode));
}

/* The part of a WQE that is still to be shown. */
struct segments {
	const uint8_t *next;
	size_t left;
};

static void skip(struct segments *segments, size_t size)
{
	size = min_u64(size, segments->left);
	segments->next += size;
	segments->left -= size;
}

static void add_segment(struct line *line, struct segments *segments, const char *title,
			enum prm_layout layout, size_t size)
{
	if (!segments->left)
		return;
	add(line, " | %s", title);
	add_fields(line, layout, segments->next, min_u64(size, segments->left));
	skip(segments, size);
}

#define add_next(line, segments, title, layout) \
	add_segment(line, segments, title, prm_layout_##layout, sizeof(struct prm_##layout))

static void add_data(struct line *line, struct segments *segments)
{
	while (segments->left) {
		const struct prm_wqe_inline *header = (const void *)segments->next;
		unsigned int length = prm_get(wqe_inline, header, byte_count);

		if (prm_get(wqe_inline, header, is_inline)) {
			add(line, " | inline byte_count=%u", length);
			skip(segments, align_up(sizeof(*header) + length, PRM_SEND_WQE_DS));
		} else {
			add_next(line, segments, "data", wqe_data);
		}
	}
}

static void add_umr(struct line *line, struct segments *segments)
{
	bool is_inline = segments->left &&
			 prm_read(segments->next, prm_field_wqe_umr__flags) & PRM_UMR_INLINE;

	add_next(line, segments, "umr", wqe_umr);
	add_next(line, segments, "mkc", mkc);
	if (is_inline && segments->left) {
		add(line, " |");
		add_value(&(struct prm_value){ .name = "translations",
					       .bytes = segments->next,
					       .length = segments->left },
			  line);
		skip(segments, segments->left);
	}
}

/* The frame's first bytes run on from the segment, and are left out. */
static void add_frame(struct line *line, struct segments *segments)
{
	const size_t length =
		segments->left
			? prm_get(wqe_eth, (const struct prm_wqe_eth *)segments->next, inline_size)
			: 0;

	add_next(line, segments, "eth", wqe_eth);
	skip(segments, align_down(prm_offset(wqe_eth, inline_start) + length - 1, PRM_SEND_WQE_DS));
}

void prm_trace_send(const char *who, const void *ring, uint32_t blocks, uint32_t index,
		    uint32_t address_size)
{
	struct prm_wqe_data wqe[PRM_WQE_CTRL_DS_MASK + 1];
	struct line line = { .omitted = (const char *const[]){ "opcode", NULL } };
	struct segments segments = { .next = (const uint8_t *)wqe };
	size_t start = (size_t)(index % blocks) * PRM_SEND_WQE_BB;
	const struct prm_wqe_ctrl *ctrl = (const void *)((const uint8_t *)ring + start);
	unsigned int opcode = prm_get(wqe_ctrl, ctrl, opcode);
	const struct prm_wqe_parts parts = prm_wqe_parts(address_size, opcode);

	for (unsigned int i = 1; i < prm_get(wqe_ctrl, ctrl, ds); i++) {
		size_t offset = (start + i * sizeof(*wqe)) % ((size_t)blocks * PRM_SEND_WQE_BB);

		memcpy(&wqe[i - 1], (const uint8_t *)ring + offset, sizeof(*wqe));
		segments.left += sizeof(*wqe);
	}

	add_fields(&line, prm_layout_wqe_ctrl, ctrl, sizeof(*ctrl));
	if (opcode == PRM_OPCODE_UMR)
		add_umr(&line, &segments);
	if (parts.address && address_size == ADDRESS_SIZE_OF_FRAME)
		add_frame(&line, &segments);
	else if (parts.address && address_size == sizeof(struct prm_wqe_xrc))
		add_next(&line, &segments, "xrc", wqe_xrc);
	else if (parts.address)
		add_next(&line, &segments, "av", av);
	if (parts.remote)
		add_next(&line, &segments, "remote", wqe_raddr);
	if (parts.atomic)
		add_next(&line, &segments, "atomic", wqe_atomic);
	add_data(&line, &segments);
	log_long_line(line.text, "%s: wqe %s", who, prm_opcode_name(opcode));
}

void prm_trace_recv(const char *who, uint32_t queue, const struct prm_wqe_data *segments,
		    size_t count)
{
	struct line line = { 0 };

	for (size_t i = 0; i < count; i++) {
		if (prm_get(wqe_data, &segments[i], lkey) == PRM_INVALID_LKEY)
			break;
		add(&line, " | data");
		add_fields(&line, prm_layout_wqe_data, &segments[i], sizeof(*segments));
	}
	log_long_line(line.text, "%s: wqe RECV queue=%#x", who, queue);
}
