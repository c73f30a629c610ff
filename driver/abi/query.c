/* SPDX-License-Identifier: MIT */
/* Queries of the device, its port and its tables. */
#include "verbs/query.h"

#include "abi/abi.h"
#include "verbs/port.h"

/* The function behind the macro of the same name. */
#undef ibv_query_port

/* Private to rdma-core, but its tools call it. It gives 1 for RoCE v2, and 0 for the rest. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type);

static struct adapter *adapter_of(const struct ibv_context *context)
{
	return to_context(context)->adapter;
}

/* This and the next need nothing of the card, so they work in a forked child too. */
static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *result, size_t size)
{
	struct ibv_device_attr_ex attr;

	if ((input && input->comp_mask) || size < sizeof(attr.orig_attr))
		return as_errno(refuse(
			EINVAL, "unknown input to ibv_query_device_ex, or no room for its result"));
	UNCANCELLED(device_query_ex(adapter_of(context), &attr));
	copy_sized(result, size, &attr, sizeof(attr));
	return 0;
}

exported int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	FORWARD(context, ibv_query_device, context, attr);
	device_query(adapter_of(context), attr);
	return 0;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *result,
		      size_t size)
{
	struct ibv_port_attr attr;
	int error = ON(context, port_query(adapter_of(context), port, &attr));

	if (!error)
		copy_sized(result, size, &attr, sizeof(attr));
	return as_errno(error);
}

/* Programs built before the structure grew come here. */
exported int ibv_query_port(struct ibv_context *context, uint8_t port,
			    struct _compat_ibv_port_attr *attr)
{
	FORWARD(context, ibv_query_port, context, port, attr);
	return query_port(context, port, (struct ibv_port_attr *)attr,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

static int query_gid(struct ibv_context *context, unsigned int port, unsigned int index,
		     struct ibv_gid_entry *entry)
{
	return ON(context, port_query_gid(adapter_of(context), port, index, entry));
}

/* The two older queries give an empty entry as zeros. */
static int query_gid_or_zeros(struct ibv_context *context, unsigned int port, unsigned int index,
			      struct ibv_gid_entry *entry)
{
	int error = query_gid(context, port, index, entry);

	if (error == -ENODATA)
		*entry = (struct ibv_gid_entry){ 0 };
	return as_minus_one(error == -ENODATA ? 0 : error);
}

exported int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry;

	FORWARD(context, ibv_query_gid, context, port, index, gid);
	if (query_gid_or_zeros(context, port, index, &entry))
		return -1;
	*gid = entry.gid;
	return 0;
}

exported int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index,
				int *type)
{
	struct ibv_gid_entry entry;

	FORWARD(context, ibv_query_gid_type, context, port, index, type);
	if (query_gid_or_zeros(context, port, index, &entry))
		return -1;
	*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return 0;
}

static int check_gid_query(uint32_t flags, size_t entry_size)
{
	if (flags || entry_size < sizeof(struct ibv_gid_entry))
		return refuse(EINVAL, "unknown flags for a GID query, or no room for its result");
	return 0;
}

exported int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
			       struct ibv_gid_entry *result, uint32_t flags, size_t entry_size)
{
	struct ibv_gid_entry entry;
	int error;

	FORWARD(context, _ibv_query_gid_ex, context, port, index, result, flags, entry_size);
	error = check_gid_query(flags, entry_size);
	if (!error)
		error = query_gid(context, port, index, &entry);
	if (!error)
		copy_sized(result, entry_size, &entry, sizeof(entry));
	return as_errno(error);
}

exported ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				      size_t most, uint32_t flags, size_t entry_size)
{
	size_t count = 0;
	int error;

	FORWARD(context, _ibv_query_gid_table, context, entries, most, flags, entry_size);
	error = check_gid_query(flags, entry_size);
	for (unsigned int index = 0; !error && index < port_gid_count(adapter_of(context));
	     index++) {
		struct ibv_gid_entry entry;

		error = query_gid(context, PORT_NUMBER, index, &entry);
		if (error == -ENODATA)
			error = 0;
		else if (!error && count == most)
			error = refuse(EINVAL, "the port has more than %zu GIDs", most);
		else if (!error)
			copy_sized((char *)entries + count++ * entry_size, entry_size, &entry,
				   sizeof(entry));
	}
	return error ? -as_errno(error) : (ssize_t)count;
}

exported int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	int error;

	FORWARD(context, ibv_query_pkey, context, port, index, pkey);
	error = ON(context, port_query_pkey(adapter_of(context), port, index, pkey));

	/* libibverbs reads a file in sysfs, which a wrong port or index does not have. */
	return as_minus_one(error == -EINVAL ? -ENOENT : error);
}

exported int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 wanted)
{
	__be16 pkey;

	FORWARD(context, ibv_get_pkey_index, context, port, wanted);
	for (unsigned int index = 0; index < port_pkey_count(adapter_of(context)); index++) {
		if (ibv_query_pkey(context, port, (int)index, &pkey))
			return -1;
		if (pkey == wanted)
			return (int)index;
	}
	return as_minus_one(refuse(ENOENT, "the port has no P_Key %#x", be16toh(wanted)));
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	int error = usable(context);

	if (!error && values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
		error = refuse(EINVAL, "unknown real-time values %#x", values->comp_mask);

	/* The clock is in the card's own ticks, so all of it goes in the one field. */
	if (!error && values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)hca_read_clock(
							       to_context(context)->hca) };
	return as_errno(error);
}

void set_query_ops(struct verbs_context *verbs)
{
	verbs->query_device_ex = query_device_ex;
	verbs->query_port = query_port;
	verbs->query_rt_values = query_rt_values;
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->context.ops._compat_query_port = ibv_query_port;
}
