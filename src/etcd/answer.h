/* Reads one JSON object of etcd's: its result, or why there is none. One thread at a time. */
#pragma once

#include <jansson.h>

#include "etcd/etcd.h"

enum etcd_outcome {
    ETCD_DONE,
    ETCD_FAILED,   /* another endpoint may do better */
    ETCD_DECLINED, /* any other would say the same, as with all that follow */
    ETCD_REFUSED,  /* for the login, its rights or the request's size */
    ETCD_NEEDS_LOGIN,
    ETCD_HAS_NO_LOGINS,
    ETCD_HAS_NO_LEASE,
};

struct etcd_answer {
    enum etcd_outcome outcome;
    char *cause; /* unless it is done; "it" is the endpoint */
    json_t *document;
    const json_t *result;
    int64_t revision;
    struct etcd_pair *pairs; /* of a transaction's gets, or a watch's events */
    size_t pair_count;
};

/* `status` is HTTP's. `user` is for the cause, and may be NULL. */
void etcd_answer_init(struct etcd_answer *answer, int status, struct slice body, const char *user);
void etcd_answer_fini(struct etcd_answer *answer);
