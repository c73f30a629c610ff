/* SPDX-License-Identifier: MIT */
/*
 * Writing pcap. Each record is a single write in append mode, so those of several processes do not
 * mix, and a process that is killed loses none. The format has no way back in step after a record
 * that is cut short, so none may stay.
 */
#include "model/wire/capture.h"

#include <libdeflate.h>
#include <string.h>
#include <sys/uio.h>

#include "model/wire/frame.h"
#include "model/wire/sys.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/heap.h"
#include "util/log.h"

#define PCAP_MAGIC_NANOSECONDS 0xa1b23c4d
#define LINKTYPE_ETHERNET 1

/* Wireshark reads InfiniBand only inside the records of this format. */
#define LINKTYPE_ERF 197
#define ERF_INFINIBAND 21
#define ERF_VARYING_LENGTH 0x04

/*
 * Locks on single bytes of the file: one to write its header or mend its end, one for each sending
 * address, and after those one that all its writers share.
 */
#define HEADER_LOCK 0
#define WRITERS_LOCK (HEADER_LOCK + 1 + ((off_t)1 << 32))
#define HEADER_PATIENCE (5 * NS_PER_S)

struct pcap_header {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t zone, accuracy, snap_length, link_type;
};

struct pcap_record {
	uint32_t seconds, nanoseconds, stored_length, length;
};

struct erf_record {
	uint64_t time; /* little-endian seconds, with 32 bits of fraction; the rest is big-endian */
	uint8_t type, flags;
	uint16_t stored_length, lost, length;
};

struct capture {
	int fd; /* -1 once a write has failed */
	enum model_link link;
	off_t own_lock, fellow_lock; /* the last that was taken, and found taken */
	uint8_t frame[FRAME_MAX];
};

static bool try_lock(int fd, short type, off_t byte)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };

	return !syscall(SYS_fcntl, fd, F_OFD_SETLK, &lock) || errno != EAGAIN;
}

static bool has_other_writers(int fd)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = HEADER_LOCK + 1 };

	return !syscall(SYS_fcntl, fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

/* Follows the records to the end of the file, and takes off a last one that is not whole. */
static int mend(struct capture *capture, const char *path)
{
	const off_t size = lseek(capture->fd, 0, SEEK_END);
	off_t at = sizeof(struct pcap_header), buffered = 0, buffered_end = 0;
	struct pcap_record header;

	for (; size - at >= (off_t)sizeof(header);
	     at += (off_t)sizeof(header) + header.stored_length) {
		if (buffered_end - at < (off_t)sizeof(header)) {
			buffered = at;
			buffered_end = at + syscall(SYS_pread64, capture->fd, capture->frame,
						    sizeof(capture->frame), at);
		}
		if (buffered_end - at < (off_t)sizeof(header))
			return refuse(EIO, "cannot add to %s: reading it fails", path);
		memcpy(&header, capture->frame + (at - buffered), sizeof(header));
		if (!header.stored_length || header.stored_length > UINT16_MAX ||
		    header.stored_length > header.length || header.nanoseconds >= NS_PER_S)
			return refuse(EEXIST,
				      "cannot add to %s, which is damaged at byte %jd; "
				      "remove it, or name another file",
				      path, (intmax_t)at);
		if (header.stored_length > size - at - (off_t)sizeof(header))
			break;
	}
	if (at >= size)
		return 0;
	if (ftruncate(capture->fd, at))
		return refuse(errno, "cannot add to %s, whose last record is cut short: %s", path,
			      strerror(errno));
	log_line("model: the last record of %s was cut short, and has been removed", path);
	return 0;
}

static int begin_file(struct capture *capture, const char *path)
{
	const enum model_link link = capture->link;
	const int fd = capture->fd;
	const struct pcap_header ours = {
		.magic = PCAP_MAGIC_NANOSECONDS,
		.major = 2,
		.minor = 4,
		.snap_length = UINT16_MAX,
		.link_type = link == MODEL_LINK_IB ? LINKTYPE_ERF : LINKTYPE_ETHERNET,
	};
	const uint64_t deadline = clock_now() + HEADER_PATIENCE;
	struct pcap_header found;
	struct stat status;
	ssize_t length;
	int error;

	if (fstat(fd, &status) || !S_ISREG(status.st_mode))
		return refuse(EINVAL, "cannot capture to %s: it is not a regular file", path);
	while (!try_lock(fd, F_WRLCK, HEADER_LOCK)) {
		const struct timespec pause = clock_timespec(NS_PER_MS);

		if (clock_now() > deadline)
			return refuse(EBUSY, "cannot capture to %s: it is locked", path);
		syscall(SYS_nanosleep, &pause, NULL);
	}
	length = sys_read(fd, &found, sizeof(found));
	if (length < 0 || memcmp(&found, &ours, length) != 0)
		return refuse(EEXIST,
			      "cannot add to %s, which is no capture of this link; "
			      "remove it, or name another file",
			      path);
	if (length < (ssize_t)sizeof(ours)) {
		error = file_append(
			fd, &(struct iovec){ (char *)&ours + length, sizeof(ours) - length }, 1);
		if (error)
			return refuse(-error, "cannot capture to %s: %s", path, strerror(-error));
	}

	/* The first of them has done this, and their latest record may be on its way. */
	error = has_other_writers(fd) ? 0 : mend(capture, path);
	try_lock(fd, F_RDLCK, WRITERS_LOCK);
	try_lock(fd, F_UNLCK, HEADER_LOCK);
	return error;
}

int capture_open(const char *path, enum model_link link, struct capture **result)
{
	struct capture *capture = heap_alloc(sizeof(*capture));
	int error;

	if (!capture)
		return refuse(ENOMEM, "no memory for the capture");
	capture->link = link;

	/* It will hold the program's data and keys. */
	capture->fd = fd_keep(
		sys_open(path, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK, S_IRUSR | S_IWUSR));
	if (capture->fd < 0)
		error = refuse(errno, "cannot capture to %s: %s", path, strerror(errno));
	else
		error = begin_file(capture, path);
	if (error) {
		capture_close(capture);
		return error;
	}
	*result = capture;
	return 0;
}

void capture_close(struct capture *capture)
{
	if (capture)
		sys_close(capture->fd);
	heap_free(capture);
}

static void record(struct capture *capture, const struct model_route *route, const void *packet,
		   size_t length)
{
	uint8_t *frame = capture->frame;
	const size_t size =
		route->ethernet ? length : frame_build(capture->link, route, packet, length, frame);
	struct pcap_record header;
	struct erf_record erf;
	const struct iovec parts[] = {
		{ &header, sizeof(header) },
		{ &erf, capture->link == MODEL_LINK_IB ? sizeof(erf) : 0 },
		{ route->ethernet ? (void *)packet : frame, size },
	};
	const size_t stored = parts[1].iov_len + size;
	struct timespec now;
	int error;

	clock_gettime(CLOCK_REALTIME, &now);
	header = (struct pcap_record){ now.tv_sec, now.tv_nsec, stored, stored };
	erf = (struct erf_record){
		.time = htole64((uint64_t)now.tv_sec << 32 |
				((uint64_t)now.tv_nsec << 32) / NS_PER_S),
		.type = ERF_INFINIBAND,
		.flags = ERF_VARYING_LENGTH,
		.stored_length = htobe16(stored),
		.length = htobe16(size),
	};
	error = file_append(capture->fd, parts, ARRAY_SIZE(parts));
	if (!error)
		return;
	log_line("model: the capture ends here, as its file takes no more: %s",
		 strerrordesc_np(-error));
	sys_close(capture->fd);
	capture->fd = -1;
}

static off_t sender_lock(const struct capture *capture, const struct model_route *route)
{
	const off_t address = capture->link == MODEL_LINK_IB ? route->slid
			      : route->ethernet
				      ? libdeflate_crc32(0, route->smac, sizeof(route->smac))
				      : libdeflate_crc32(0, route->sgid, sizeof(route->sgid));

	return HEADER_LOCK + 1 + address;
}

void capture_sent(struct capture *capture, const struct model_route *route, const void *packet,
		  size_t length)
{
	const off_t byte = sender_lock(capture, route);

	if (capture->fd < 0)
		return;
	if (byte != capture->own_lock)
		try_lock(capture->fd, F_RDLCK, byte);
	capture->own_lock = byte;
	record(capture, route, packet, length);
}

void capture_received(struct capture *capture, const struct model_route *route, const void *packet,
		      size_t length)
{
	const off_t byte = sender_lock(capture, route);
	struct flock lock = { .l_type = F_WRLCK, .l_start = byte, .l_len = 1 };

	/* The last packets of a fellow may be read after it has left, and its lock with it. */
	if (capture->fd < 0 || byte == capture->fellow_lock)
		return;
	if (!syscall(SYS_fcntl, capture->fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK)
		capture->fellow_lock = byte;
	else
		record(capture, route, packet, length);
}
