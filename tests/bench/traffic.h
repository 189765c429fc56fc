/* A workload's requests, and the one right reply to each. A key always has the same flags and
 * value, and no two keys share either, so a reply is checked by comparing bytes. Main thread. */
#pragma once

#include <stdbool.h>

#include "base/slice.h"
#include "workload.h"

struct item;
struct traffic;

/* Names `count` consecutive items, whose keys are unrelated. A set names one. */
struct request {
    bool is_set;
    const struct item *items;
    unsigned count;
};

struct traffic *traffic_new(const struct workload *workload);
void traffic_free(struct traffic *traffic);

/* A set of each key that is to hit, in turn. False after the last. */
bool traffic_next_fill(struct traffic *traffic, struct request *request);
/* Gets and sets of random keys, the same on every run. Always true. */
bool traffic_next_mixed(struct traffic *traffic, struct request *request);

/* The most bytes that request_put writes for this workload. */
size_t request_size_max(const struct workload *workload);
/* Returns the end of what it wrote. */
char *request_put(char *to, const struct request *request);
unsigned request_reply_part_count(const struct request *request);
/* The right reply, in parts numbered from 0. Those of a miss or a quiet set are empty. A part whose
 * data is NULL may hold any bytes: it is a CAS number. */
struct slice request_reply_part(const struct request *request, unsigned part);
/* The key that this part of the reply is about; for the closing part, the last key. */
struct slice request_reply_key(const struct request *request, unsigned part);
