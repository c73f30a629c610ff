/* SPDX-License-Identifier: MIT */
/* Opening XRC domains by file and receive QPs by number, by the rules of Linux's uverbs. */
#include "verbs/xrc.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "share/share.h"
#include "util/fd.h"
#include "util/heap.h"
#include "verbs/placeholders.h"
#include "verbs/qp.h"

/* Another try is needed only if other clients both make and close the domain in between. */
#define JOIN_ATTEMPTS 16

struct xrc_domain {
	pthread_mutex_t qp_lock; /* guards its receive QPs' state, opening and closing */

	/* Under the adapter's set-up lock. */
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
	pthread_mutex_destroy(&domain->qp_lock);
	heap_free(domain);
}

static int refuse_existing(void)
{
	return refuse(EINVAL, "the file already has an XRC domain");
}

static int refuse_missing(const char *where)
{
	return refuse(EAGAIN, "%s the file has no XRC domain; give O_CREAT", where);
}

/* -EEXIST if another client has been quicker. */
static int join_or_publish(struct hca *hca, struct xrc_domain *domain, int flags)
{
	const struct share_name name = { { domain->device, domain->inode } };
	int error = share_join(hca, PRM_CMD_OP_DEALLOC_XRCD, &name, &domain->number);

	if (!error && flags & O_EXCL) {
		hca_destroy(hca, PRM_CMD_OP_DEALLOC_XRCD, domain->number);
		return refuse_existing();
	}
	if (error != -ENOENT)
		return error;
	if (!(flags & O_CREAT))
		return refuse_missing("on this card");
	error = hca_alloc(hca, PRM_CMD_OP_ALLOC_XRCD, &domain->number);
	if (error)
		return error;
	error = share_publish(hca, PRM_CMD_OP_DEALLOC_XRCD, domain->number, &name);
	if (error)
		hca_destroy(hca, PRM_CMD_OP_DEALLOC_XRCD, domain->number);
	return error;
}

static int obtain_number(struct hca *hca, struct xrc_domain *domain, int flags)
{
	int error = -EEXIST;

	if (!hca->remote || domain->file < 0)
		return hca_alloc(hca, PRM_CMD_OP_ALLOC_XRCD, &domain->number);
	for (unsigned int i = 0; i < JOIN_ATTEMPTS && error == -EEXIST; i++)
		error = join_or_publish(hca, domain, flags);
	return error;
}

static int create_domain(struct adapter *adapter, int fd, int flags, const struct stat *file,
			 struct xrc_domain **result)
{
	struct xrc_domain *domain = heap_alloc(sizeof(*domain));
	int error;

	if (!domain)
		return out_of_memory();
	*domain = (struct xrc_domain){ .file = -1, .device = file->st_dev, .inode = file->st_ino };
	pthread_mutex_init(&domain->qp_lock, NULL);
	error = fd == -1 ? 0 : hold_file(fd, &domain->file);
	if (!error)
		error = obtain_number(adapter->hca, domain, flags);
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
		return create_domain(adapter, fd, flags, &file, domain);
	if (fstat(fd, &file))
		return refuse(EBADF, "%d is not the descriptor of an open file", fd);
	*domain = find_domain(adapter, &file);
	if (*domain)
		return flags & O_EXCL ? refuse_existing() : 0;
	if (!(flags & O_CREAT) && !adapter->hca->remote)
		return refuse_missing("in this process");
	return create_domain(adapter, fd, flags, &file, domain);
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

pthread_mutex_t *xrc_qp_lock(const struct qp *qp)
{
	return &qp->xrcd->domain->qp_lock;
}

bool xrc_qp_is_shared(const struct qp *qp)
{
	return qp->xrcd && to_context(qp->ibv.context)->hca->remote && qp->xrcd->domain->file >= 0;
}

int xrc_qp_prepare(struct qp *qp, struct prm_qpc *qpc)
{
	int error;

	if (!xrc_qp_is_shared(qp))
		return 0;
	error = placeholders_borrow(to_context(qp->ibv.context)->adapter, qpc);
	qp->pdn = prm_get(qpc, qpc, pd);
	return error;
}

int xrc_qp_publish(struct qp *qp)
{
	struct hca *hca = to_context(qp->ibv.context)->hca;
	int error;

	if (!xrc_qp_is_shared(qp))
		return 0;
	error = share_publish(hca, PRM_CMD_OP_DESTROY_QP, qp->number,
			      &(struct share_name){ { qp->xrcd->number, qp->number } });
	if (error)
		hca_destroy(hca, PRM_CMD_OP_DESTROY_QP, qp->number);
	return error;
}

int xrc_qp_catch_up(struct qp *qp)
{
	struct prm_qpc qpc;
	const int error = xrc_qp_is_shared(qp) ? qp_read_context(qp, &qpc) : 0;

	if (error)
		object_destroy(&qp->object);
	return error;
}

void xrc_qp_learn(struct qp *qp, const struct prm_qpc *qpc)
{
	const unsigned int log_depth = prm_get(qpc, qpc, log_rra_max);

	qp->pdn = prm_get(qpc, qpc, pd);
	if (qp->ibv.state == IBV_QPS_RESET)
		return;
	qp->access &=
		~(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_REMOTE_WRITE);
	qp->access |= (prm_get(qpc, qpc, rre) ? IBV_ACCESS_REMOTE_READ : 0) |
		      (prm_get(qpc, qpc, rae) ? IBV_ACCESS_REMOTE_ATOMIC : 0) |
		      (prm_get(qpc, qpc, rwe) ? IBV_ACCESS_REMOTE_WRITE : 0);
	qp->max_dest_rd_atomic = log_depth && qp->ibv.state != IBV_QPS_INIT ? 1U << log_depth : 0;
}

static int refuse_unknown_qp(uint32_t number)
{
	return refuse(EINVAL, "the XRC domain has no receive QP %#x", number);
}

static int join_other_client(struct qp *qp, uint32_t number)
{
	const struct share_name name = { { qp->xrcd->number, number } };
	struct adapter *adapter = to_context(qp->ibv.context)->adapter;
	int error = share_join(adapter->hca, PRM_CMD_OP_DESTROY_QP, &name, &qp->number);

	if (error)
		return error == -ENOENT ? refuse_unknown_qp(number) : error;
	qp->ibv.qp_num = qp->ibv.handle = number;
	return adapter_register_object(adapter, &adapter->qps, number, qp, PRM_CMD_OP_DESTROY_QP);
}

/* -ENOENT if this process has no QP of that number. */
static int join_own(struct qp *qp, uint32_t number)
{
	struct adapter *adapter = to_context(qp->ibv.context)->adapter;
	struct qp *first;
	bool found;

	pthread_mutex_lock(&adapter->lock);
	first = table_get(&adapter->qps, number);
	found = first && first->xrcd && first->xrcd->number == qp->xrcd->number;
	if (found) {
		qp->number = qp->ibv.qp_num = qp->ibv.handle = number;
		qp->pdn = first->pdn;
		copy_state(qp, first);
		list_append(&first->handles, &qp->handles);
	}
	pthread_mutex_unlock(&adapter->lock);
	if (!first)
		return -ENOENT;
	return found ? 0 : refuse_unknown_qp(number);
}

int xrc_qp_join(struct qp *qp, uint32_t number)
{
	int error;

	/* Of two threads that open another client's QP, the second must find the first's handle. */
	pthread_mutex_lock(xrc_qp_lock(qp));
	error = join_own(qp, number);
	if (error == -ENOENT)
		error = xrc_qp_is_shared(qp) ? join_other_client(qp, number)
					     : refuse_unknown_qp(number);
	pthread_mutex_unlock(xrc_qp_lock(qp));
	return error;
}

/* False if it is this process's last handle, which keeps its number. */
static bool leave_to_others(struct qp *qp, struct adapter *adapter)
{
	struct qp *other;

	pthread_mutex_lock(&adapter->lock);
	other = list_first(&qp->handles, struct qp, handles);
	if (other) {
		/* The table keeps its leaves, so this cannot fail. */
		table_remove(&adapter->qps, qp->number);
		table_insert(&adapter->qps, qp->number, other);
		list_remove(&qp->handles);
		qp->number = NO_QUEUE;
	}
	pthread_mutex_unlock(&adapter->lock);
	return other;
}

/* A shared QP is reset by the card's owner, which alone knows its last holder. */
static int destroy_last(struct qp *qp, struct adapter *adapter)
{
	static const struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };
	int error = 0;

	if (!xrc_qp_is_shared(qp) && qp->ibv.state != IBV_QPS_RESET)
		error = qp_modify_locked(qp, &reset, IBV_QP_STATE);
	if (error)
		return error;
	return adapter_destroy_object(adapter, &adapter->qps, &qp->number, PRM_CMD_OP_DESTROY_QP);
}

int xrc_qp_close(struct qp *qp)
{
	struct adapter *adapter = qp->object.context->adapter;
	int error = 0;

	/* A thread that opens the QP meanwhile finds either this handle, or no trace of it. */
	pthread_mutex_lock(xrc_qp_lock(qp));
	if (qp->number != NO_QUEUE && !leave_to_others(qp, adapter))
		error = destroy_last(qp, adapter);
	pthread_mutex_unlock(xrc_qp_lock(qp));
	return error;
}

void xrc_qp_share_state(struct qp *qp)
{
	struct adapter *adapter = qp->object.context->adapter;

	pthread_mutex_lock(&adapter->lock);
	list_for_each(other, &qp->handles, struct qp, handles)
		copy_state(other, qp);
	pthread_mutex_unlock(&adapter->lock);
}
