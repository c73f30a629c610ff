/* SPDX-License-Identifier: MIT */
/*
 * Writing pcap. Each record is a single write in append mode, so those of several processes do not
 * mix, and a process that is killed loses none.
 */
#include "model/wire/capture.h"

#include <libdeflate.h>
#include <string.h>
#include <sys/uio.h>

#include "model/wire/frame.h"
#include "model/wire/sys.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/log.h"

#define PCAP_MAGIC_NANOSECONDS 0xa1b23c4d
#define LINKTYPE_ETHERNET 1

/* Wireshark reads InfiniBand only inside the records of this format. */
#define LINKTYPE_ERF 197
#define ERF_INFINIBAND 21
#define ERF_VARYING_LENGTH 0x04

/* Locks on single bytes of the file: one to write its header, and one for each sending address. */
#define HEADER_LOCK 0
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
};

static bool try_lock(int fd, short type, off_t byte)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };

	return !syscall(SYS_fcntl, fd, F_OFD_SETLK, &lock) || errno != EAGAIN;
}

static int begin_file(int fd, const char *path, enum model_link link)
{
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

	if (fstat(fd, &status) || !S_ISREG(status.st_mode))
		return refuse(EINVAL, "cannot capture to %s: it is not a regular file", path);
	while (!try_lock(fd, F_WRLCK, HEADER_LOCK)) {
		const struct timespec pause = clock_timespec(NS_PER_MS);

		if (clock_now() > deadline)
			return refuse(EBUSY, "cannot capture to %s: it is locked", path);
		syscall(SYS_nanosleep, &pause, NULL);
	}
	length = sys_read(fd, &found, sizeof(found));
	if (!length && sys_write(fd, &ours, sizeof(ours)) != sizeof(ours))
		return refuse(EIO, "cannot capture to %s: writing to it fails", path);
	if (length && (length != sizeof(found) || memcmp(&found, &ours, sizeof(ours)) != 0))
		return refuse(EEXIST,
			      "cannot add to %s, which is no capture of this link; "
			      "remove it, or name another file",
			      path);
	try_lock(fd, F_UNLCK, HEADER_LOCK);
	return 0;
}

int capture_open(const char *path, enum model_link link, struct capture **result)
{
	struct capture *capture = heap_alloc(sizeof(*capture));
	int error;

	if (!capture)
		return refuse(ENOMEM, "no memory for the capture");
	capture->link = link;

	/* It will hold the program's data and keys. */
	capture->fd = sys_open(path, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK, S_IRUSR | S_IWUSR);
	if (capture->fd < 0)
		error = refuse(errno, "cannot capture to %s: %s", path, strerror(errno));
	else
		error = begin_file(capture->fd, path, link);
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
	uint8_t frame[FRAME_MAX];
	const size_t size = frame_build(capture->link, route, packet, length, frame);
	struct pcap_record header;
	struct erf_record erf;
	const struct iovec parts[] = {
		{ &header, sizeof(header) },
		{ &erf, capture->link == MODEL_LINK_IB ? sizeof(erf) : 0 },
		{ frame, size },
	};
	const size_t stored = parts[1].iov_len + size;
	struct timespec now;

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
	if (syscall(SYS_writev, capture->fd, parts, ARRAY_SIZE(parts)) ==
	    (ssize_t)(sizeof(header) + stored))
		return;
	log_line("model: the capture ends here, as its file takes no more");
	sys_close(capture->fd);
	capture->fd = -1;
}

static off_t sender_lock(const struct capture *capture, const struct model_route *route)
{
	const off_t address = capture->link == MODEL_LINK_IB
				      ? route->slid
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
