/* SPDX-License-Identifier: MIT */
/* The tables, groups and entries of steering.h. The adapter's setup_lock guards them all. */
#include "verbs/steering.h"

#include <string.h>

#include "util/heap.h"
#include "verbs/context.h"
#include "verbs/roce.h"

/* Linux's MLX5_FS_MAX_ENTRIES. */
#define LOG_TABLE_SIZE 16

/* A mask's first group is small, and each further one as large as all before it. */
#define SMALLEST_GROUP 16
#define MOST_DESTINATIONS 64

/* match_criteria_enable has a bit for each part of this size. */
#define CRITERION_SIZE 64

struct group {
	struct list link; /* in the order of their indices */
	struct prm_fte_match_param mask;
	uint32_t number, first, size;
	uint32_t free_count;
	uint32_t free_indices[];
};

struct steering_entry {
	struct range hash;
	struct list rules;
	struct group *group;
	uint32_t index;
};

struct stage {
	bool made;
	struct flow_table_id table;
	struct list groups;
	struct tree entries;
};

/* One direction's tables. It lasts as long as it has rules. */
struct steering {
	struct hca *hca;
	struct net *net;
	enum prm_flow_table_type direction;
	const struct prm_flow_table_prop_layout *caps;
	struct net_tables ends;
	unsigned int log_size;
	size_t rules;
	struct stage stages[STEERING_STAGES];
};

#define table_cap(steering, name) prm_get(flow_table_prop_layout, (steering)->caps, name)

static bool receives(const struct steering *steering)
{
	return steering->direction == PRM_FLOW_TABLE_TYPE_NIC_RX;
}

static int steering_open(struct adapter *adapter, enum prm_flow_table_type direction)
{
	struct steering *steering = heap_alloc(sizeof(*steering));
	struct net *net = roce_net(adapter->roce);
	int error;

	if (!steering)
		return out_of_memory();
	steering->hca = adapter->hca;
	steering->net = net;
	steering->direction = direction;
	steering->caps = receives(steering) ? &net->receive_tables : &net->transmit_tables;
	steering->log_size = min_u64(table_cap(steering, log_max_ft_size), LOG_TABLE_SIZE);
	error = net_tables_get(net, direction, &steering->ends);
	if (error)
		heap_free(steering);
	else
		adapter->steering[direction] = steering;
	return error;
}

/* Where misses go from the stage before @from. NULL lets a frame that is sent go on its way. */
static const struct flow_table_id *first_table(const struct steering *steering, unsigned int from)
{
	for (unsigned int i = from; i < STEERING_STAGES; i++)
		if (steering->stages[i].made)
			return &steering->stages[i].table;
	return receives(steering) ? &steering->ends.last : NULL;
}

/* An empty table that the card will not give up does no harm, so failures are not reported. */
static void steering_close(struct adapter *adapter, struct steering *steering)
{
	if (!hca_dead(steering->hca))
		flow_table_set_miss(steering->hca, steering->ends.root,
				    first_table(steering, STEERING_STAGES));
	for (unsigned int i = 0; i < STEERING_STAGES; i++)
		if (steering->stages[i].made)
			flow_table_destroy(steering->hca, steering->stages[i].table);
	net_tables_put(steering->net, steering->direction);
	adapter->steering[steering->direction] = NULL;
	heap_free(steering);
}

static int make_stage(struct steering *steering, unsigned int number)
{
	struct stage *stage = &steering->stages[number];
	struct flow_table_id before = steering->ends.root;
	int error;

	if (stage->made)
		return 0;
	if (number + 1 >= steering->ends.last_level)
		return refuse(ENOMEM,
			      "the card has too few levels of flow tables for that priority");
	for (unsigned int i = 0; i < number; i++)
		if (steering->stages[i].made)
			before = steering->stages[i].table;
	error = flow_table_create(steering->hca, steering->direction, number + 1,
				  steering->log_size,
				  !receives(steering) && table_cap(steering, reformat),
				  first_table(steering, number), &stage->table);
	if (error)
		return error;
	error = flow_table_set_miss(steering->hca, before, &stage->table);
	if (error)
		flow_table_destroy(steering->hca, stage->table);
	list_init(&stage->groups);
	stage->made = !error;
	return error;
}

static unsigned int criteria_of(const struct prm_fte_match_param *mask)
{
	unsigned int criteria = 0;

	for (size_t i = 0; i < ARRAY_SIZE(mask->dword); i++)
		if (load_be32(&mask->dword[i]))
			criteria |= 1U << i * sizeof(be32) / CRITERION_SIZE;
	return criteria;
}

/* The first gap of @size indices, or else the largest. Gives the link that its group precedes. */
static struct list *find_gap(const struct steering *steering, struct stage *stage, uint32_t *first,
			     uint32_t *size)
{
	const uint32_t wanted = *size;
	struct list *link = &stage->groups, *best = NULL;
	uint32_t start = 0;

	*size = 0;
	do {
		const struct group *next = container_of(link->next, struct group, link);
		uint32_t end;

		link = link->next;
		end = link == &stage->groups ? 1U << steering->log_size : next->first;
		if (end - start > *size) {
			best = link;
			*first = start;
			*size = min_u64(end - start, wanted);
		}
		if (link != &stage->groups)
			start = next->first + next->size;
	} while (link != &stage->groups && *size < wanted);
	return best;
}

static int find_group(struct steering *steering, struct stage *stage,
		      const struct prm_fte_match_param *mask, struct group **result)
{
	uint32_t first = 0, size = 0;
	struct group *added;
	struct list *place;
	int error;

	list_for_each(group, &stage->groups, struct group, link) {
		if (memcmp(&group->mask, mask, sizeof(*mask)) != 0)
			continue;
		*result = group;
		if (group->free_count)
			return 0;
		size += group->size;
	}
	size = criteria_of(mask) ? max_u64(size, SMALLEST_GROUP) : 1;
	place = find_gap(steering, stage, &first, &size);
	if (!place)
		return refuse(ENOSPC, "the %u flow entries of that priority are all taken",
			      1U << steering->log_size);
	added = heap_alloc(sizeof(*added) + size * sizeof(*added->free_indices));
	if (!added)
		return out_of_memory();
	error = flow_group_create(steering->hca, stage->table, first, size, criteria_of(mask), mask,
				  &added->number);
	if (error) {
		heap_free(added);
		return error;
	}
	added->mask = *mask;
	added->first = first;
	added->size = size;
	for (uint32_t i = size; i--;)
		added->free_indices[added->free_count++] = first + i;
	list_append(place, &added->link);
	*result = added;
	return 0;
}

static void free_entry(struct steering *steering, struct stage *stage, struct steering_entry *entry)
{
	struct group *group = entry->group;

	group->free_indices[group->free_count++] = entry->index;
	tree_remove(&stage->entries, &entry->hash);
	heap_free(entry);
	if (group->free_count < group->size)
		return;
	flow_group_destroy(steering->hca, stage->table, group->number);
	list_remove(&group->link);
	heap_free(group);
}

static uint64_t hash_of(const struct rule *rule)
{
	uint64_t hash = 0;

	for (size_t i = 0; i < ARRAY_SIZE(rule->value.dword); i++) {
		hash ^= (uint64_t)load_be32(&rule->mask.dword[i]) << 32 |
			load_be32(&rule->value.dword[i]);
		hash *= UINT64_C(0x9e3779b97f4a7c15);
		hash ^= hash >> 29;
	}
	return hash >> 1;
}

static const struct rule *first_rule(const struct steering_entry *entry)
{
	return container_of(entry->rules.next, struct rule, link);
}

static int find_entry(struct steering *steering, struct stage *stage, const struct rule *rule,
		      struct steering_entry **result)
{
	const uint64_t hash = hash_of(rule);
	struct steering_entry *entry;
	int error;

	for (struct range *found = tree_first(&stage->entries, hash, hash + 1); found;
	     found = tree_next(found, hash, hash + 1)) {
		*result = container_of(found, struct steering_entry, hash);
		if (!memcmp(&first_rule(*result)->mask, &rule->mask, sizeof(rule->mask)) &&
		    !memcmp(&first_rule(*result)->value, &rule->value, sizeof(rule->value)))
			return 0;
	}
	entry = heap_alloc(sizeof(*entry));
	error = entry ? find_group(steering, stage, &rule->mask, &entry->group) : out_of_memory();
	if (error) {
		heap_free(entry);
		return error;
	}
	entry->index = entry->group->free_indices[--entry->group->free_count];
	entry->hash = (struct range){ .start = hash, .end = hash + 1 };
	list_init(&entry->rules);
	tree_insert(&stage->entries, &entry->hash);
	*result = entry;
	return 0;
}

static bool is_listed(const struct flow_action *action, const struct prm_dest_format_struct *wanted)
{
	for (uint32_t i = 0; i < action->destination_count; i++)
		if (!memcmp(&action->destinations[i], wanted, sizeof(*wanted)))
			return true;
	return false;
}

/* Gives the card the entry as its rules now have it. Each destination gets a frame once. */
static int write_entry(struct steering *steering, const struct steering_entry *entry, bool replace)
{
	const struct rule *first = first_rule(entry);
	const uint32_t most =
		min_u64(UINT64_C(1) << min_u64(table_cap(steering, log_max_destination), 31),
			MOST_DESTINATIONS);
	struct prm_dest_format_struct list[MOST_DESTINATIONS] = { 0 };
	struct flow_action action = first->action;

	action.destinations = list;
	if (first->passes_on) {
		prm_set(dest_format_struct, &list[0], destination_type,
			PRM_IFC_FLOW_DESTINATION_TYPE_FLOW_TABLE);
		prm_set(dest_format_struct, &list[0], destination_id,
			steering->stages[first->stage + 1].table.number);
		action.destination_count++;
	}
	list_for_each(rule, &entry->rules, struct rule, link) {
		if (rule->action.flags != action.flags || rule->action.tag != action.tag ||
		    rule->action.counter != action.counter ||
		    rule->action.reformat != action.reformat)
			return refuse(EEXIST, "a flow with that match and priority acts otherwise");
		if (!(action.flags & PRM_FLOW_CONTEXT_ACTION_FWD_DEST) ||
		    is_listed(&action, &rule->destination))
			continue;
		if (action.destination_count == most)
			return refuse(ENOSPC, "one match leads to at most %u destinations", most);
		list[action.destination_count++] = rule->destination;
	}
	return flow_entry_set(steering->hca, steering->stages[first->stage].table,
			      entry->group->number, entry->index, &first->value, &action, replace);
}

static int add_rule(struct steering *steering, struct rule *rule)
{
	struct stage *stage = &steering->stages[rule->stage];
	int error = make_stage(steering, rule->stage);
	bool shared;

	if (!error && rule->passes_on)
		error = make_stage(steering, rule->stage + 1);
	if (!error)
		error = find_entry(steering, stage, rule, &rule->entry);
	if (error)
		return error;
	shared = !list_empty(&rule->entry->rules);
	list_append(&rule->entry->rules, &rule->link);
	error = write_entry(steering, rule->entry, shared);
	if (!error) {
		steering->rules++;
		return 0;
	}
	list_remove(&rule->link);
	if (!shared)
		free_entry(steering, stage, rule->entry);
	return error;
}

int steering_add(struct adapter *adapter, struct rule *rule)
{
	struct steering **steering = &adapter->steering[rule->direction];
	int error;

	/* The card refuses a value with bits outside the mask. */
	for (size_t i = 0; i < ARRAY_SIZE(rule->value.dword); i++)
		store_be32(&rule->value.dword[i],
			   load_be32(&rule->value.dword[i]) & load_be32(&rule->mask.dword[i]));

	pthread_mutex_lock(&adapter->setup_lock);
	error = *steering ? 0 : steering_open(adapter, rule->direction);
	if (!error) {
		error = add_rule(*steering, rule);
		if (!(*steering)->rules)
			steering_close(adapter, *steering);
	}
	pthread_mutex_unlock(&adapter->setup_lock);
	return error;
}

static int remove_rule(struct steering *steering, struct rule *rule)
{
	struct stage *stage = &steering->stages[rule->stage];
	struct steering_entry *entry = rule->entry;
	int error;

	list_remove(&rule->link);
	error = list_empty(&entry->rules)
			? flow_entry_delete(steering->hca, stage->table, entry->index)
			: write_entry(steering, entry, true);
	if (error && !hca_dead(steering->hca)) {
		list_append(&entry->rules, &rule->link);
		return error;
	}
	if (list_empty(&entry->rules))
		free_entry(steering, stage, entry);
	steering->rules--;
	return 0;
}

int steering_remove(struct adapter *adapter, struct rule *rule)
{
	struct steering *steering;
	int error;

	pthread_mutex_lock(&adapter->setup_lock);
	steering = adapter->steering[rule->direction];
	error = remove_rule(steering, rule);
	if (!steering->rules)
		steering_close(adapter, steering);
	pthread_mutex_unlock(&adapter->setup_lock);
	return error;
}
