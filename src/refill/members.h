/* A list of members. The control thread only. */
#pragma once

#include "refill/member.h"

/* Starts zeroed. */
struct members {
    struct member **all;
    size_t count;
};

#define MEMBERS_EACH(members, one)                                                                 \
    for (struct member **one##_at = (members)->all, *(one);                                        \
         one##_at && one##_at < (members)->all + (members)->count && ((one) = *one##_at);          \
         one##_at++)

void members_add(struct members *members, struct member *member);
/* By pool, and then by endpoint. */
void members_sort(struct members *members);
/* Its place in a sorted list, or NULL. */
struct member **members_find(const struct members *members, unsigned pool, int endpoint);
