/* SPDX-License-Identifier: MIT */
/* Opening XRC domains by file and receive QPs by number, by the rules of Linux's uverbs. */
#include "verbs/xrc.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/fd.h"
#include "util/heap.h"
#include "verbs/qp.h"

/* Under the adapter's set-up lock. */
struct xrc_domain {
	struct list link;
	uint32_t number;
	unsigned int openings;
	int file; /* keeps the inode's number from being given to another file; or -1 */
	dev_t device;
	ino_t inode;
};

static struct xrc_domain *find_domain(struct adapter *adapter, const struct stat *file)
{
	list_for_each(domain, &adapter->xrc_domains, struct xrc_domain, link)
		if (domain->file >= 0 && domain->device == file->st_dev &&
		    domain->inode == file->st_ino)
			return domain;
	return NULL;
}

/* Not by dup(): closing that would release the program's record locks on the file. */
static int hold_file(int fd, int *held)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	*held = fd_keep(open(path, O_PATH | O_CLOEXEC));
	return *held < 0 ? refuse(errno, "cannot open the XRC domain's file: %s", strerror(errno))
			 : 0;
}

static void free_domain(struct xrc_domain *domain)
{
	if (domain->file >= 0)
		fd_close(domain->file);
	heap_free(domain);
}

static int create_domain(struct adapter *adapter, int fd, const struct stat *file,
			 struct xrc_domain **result)
{
	struct xrc_domain *domain = heap_alloc(sizeof(*domain));
	int error;

	if (!domain)
		return out_of_memory();
	*domain = (struct xrc_domain){ .file = -1, .device = file->st_dev, .inode = file->st_ino };
	error = fd == -1 ? 0 : hold_file(fd, &domain->file);
	if (!error)
		error = hca_alloc(adapter->hca, PRM_CMD_OP_ALLOC_XRCD, &domain->number);
	if (error) {
		free_domain(domain);
		return error;
	}
	list_append(&adapter->xrc_domains, &domain->link);
	*result = domain;
	return 0;
}

/* The errors are those of ib_uverbs_open_xrcd(). */
static int find_or_create(struct adapter *adapter, int fd, int flags, struct xrc_domain **domain)
{
	struct stat file = { 0 };

	if (fd == -1)
		return create_domain(adapter, fd, &file, domain);
	if (fstat(fd, &file))
		return refuse(EBADF, "%d is not the descriptor of an open file", fd);
	*domain = find_domain(adapter, &file);
	if (*domain)
		return flags & O_EXCL ? refuse(EINVAL, "the file already has an XRC domain") : 0;
	if (!(flags & O_CREAT))
		return refuse(EAGAIN, "in this process the file has no XRC domain; give O_CREAT");
	return create_domain(adapter, fd, &file, domain);
}

static int xrcd_destroy(struct object *object)
{
	struct xrcd *xrcd = container_of(object, struct xrcd, object);
	struct adapter *adapter = object->context->adapter;
	struct xrc_domain *domain = xrcd->domain;
	int error = 0;

	pthread_mutex_lock(&adapter->setup_lock);
	if (domain->openings == 1)
		error = hca_destroy(adapter->hca, PRM_CMD_OP_DEALLOC_XRCD, domain->number);
	if (!error && !--domain->openings) {
		list_remove(&domain->link);
		free_domain(domain);
	}
	pthread_mutex_unlock(&adapter->setup_lock);
	if (!error)
		heap_free(xrcd);
	return error;
}

static const struct object_type xrcd_type = { .name = "XRC domain", .destroy = xrcd_destroy };

int xrcd_open(struct context *context, const struct ibv_xrcd_init_attr *attr, struct xrcd **result)
{
	const uint32_t both = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
	struct adapter *adapter = context->adapter;
	struct xrcd *xrcd;
	int error;

	if (!hca_cap(context->hca, xrc))
		return refuse(EOPNOTSUPP, "the card has no XRC");
	if (attr->comp_mask != both)
		return refuse(attr->comp_mask & ~both ? EOPNOTSUPP : EINVAL,
			      "an XRC domain takes a descriptor and flags, and nothing else");
	xrcd = heap_alloc(sizeof(*xrcd));
	if (!xrcd)
		return out_of_memory();

	pthread_mutex_lock(&adapter->setup_lock);
	error = find_or_create(adapter, attr->fd, attr->oflags, &xrcd->domain);
	if (!error)
		xrcd->domain->openings++;
	pthread_mutex_unlock(&adapter->setup_lock);
	if (error) {
		heap_free(xrcd);
		return error;
	}
	xrcd->ibv.context = &context->verbs.context;
	xrcd->number = xrcd->domain->number;
	object_add(&xrcd->object, context, &xrcd_type);
	*result = xrcd;
	return 0;
}

static void copy_state(struct qp *to, const struct qp *from)
{
	to->access = from->access;
	to->max_dest_rd_atomic = from->max_dest_rd_atomic;
	__atomic_store_n(&to->ibv.state, from->ibv.state, __ATOMIC_RELAXED);
}

int xrc_qp_join(struct qp *qp, uint32_t number)
{
	struct adapter *adapter = to_context(qp->ibv.context)->adapter;
	struct qp *first;
	bool found;

	pthread_mutex_lock(&adapter->lock);
	first = table_get(&adapter->qps, number);
	found = first && first->xrcd && !first->closing && first->xrcd->number == qp->xrcd->number;
	if (found) {
		qp->number = qp->ibv.qp_num = qp->ibv.handle = number;
		qp->pdn = first->pdn;
		copy_state(qp, first);
		list_append(&first->handles, &qp->handles);
	}
	pthread_mutex_unlock(&adapter->lock);
	return found ? 0 : refuse(EINVAL, "the XRC domain has no receive QP %#x", number);
}

bool xrc_qp_leave(struct qp *qp)
{
	struct adapter *adapter = qp->object.context->adapter;
	struct qp *other;

	pthread_mutex_lock(&adapter->lock);
	other = list_first(&qp->handles, struct qp, handles);
	qp->closing = !other;
	if (other) {
		/* The table keeps its leaves, so this cannot fail. */
		table_remove(&adapter->qps, qp->number);
		table_insert(&adapter->qps, qp->number, other);
		list_remove(&qp->handles);
		qp->number = NO_QUEUE;
	}
	pthread_mutex_unlock(&adapter->lock);
	return qp->number == NO_QUEUE;
}

void xrc_qp_share_state(struct qp *qp)
{
	struct adapter *adapter = qp->object.context->adapter;

	pthread_mutex_lock(&adapter->lock);
	list_for_each(other, &qp->handles, struct qp, handles)
		copy_state(other, qp);
	pthread_mutex_unlock(&adapter->lock);
}
