#include "refill/members.h"

#include <stdlib.h>

#include "base/alloc.h"

void members_add(struct members *members, struct member *member)
{
    members->all = must_grow(members->all, members->count, sizeof(struct member *));
    members->all[members->count++] = member;
}

static int compare_places(unsigned pool, int endpoint, const struct member *member)
{
    return pool != member->pool ? (pool < member->pool ? -1 : 1) : endpoint - member->endpoint;
}

static int compare_members(const void *left, const void *right)
{
    const struct member *member = *(struct member *const *)left;
    return compare_places(member->pool, member->endpoint, *(struct member *const *)right);
}

void members_sort(struct members *members)
{
    if (members->count > 0)
        qsort(members->all, members->count, sizeof(struct member *), compare_members);
}

struct place {
    unsigned pool;
    int endpoint;
};

static int compare_wanted(const void *wanted, const void *member)
{
    const struct place *place = wanted;
    return compare_places(place->pool, place->endpoint, *(struct member *const *)member);
}

struct member **members_find(const struct members *members, unsigned pool, int endpoint)
{
    if (members->count == 0)
        return NULL;
    return bsearch(&(struct place){pool, endpoint}, members->all, members->count,
                   sizeof(struct member *), compare_wanted);
}
