/* Turns the workers' picks into rates for each key or prefix. Main thread only. */
#pragma once

#include "client/sampler.h"

/* Each second. */
struct rates {
    struct slice name; /* borrowed from a pick */
    double requests;
    double read;
    double written;
    double held;    /* the requests that the proxy answered from a copy of its own */
    size_t samples; /* the picks that the estimate rests on */
};

enum top_counts_order {
    TOP_BY_REQUESTS,
    TOP_BY_BYTES,
    TOP_BY_HELD,
};

struct top_counts {
    struct rates *rows;
    size_t count;
};

/* Of all the traffic. These rates are counted, not estimated. */
struct rates top_counts_total(const struct picks *workers, size_t worker_count);

/* A row for each key if `depth` is 0, and else for each prefix of up to that many parts. Keys that
 * have no prefix share a row with an empty name. */
void top_counts_init(struct top_counts *counts, const struct picks *workers, size_t worker_count,
                     unsigned depth);
void top_counts_fini(struct top_counts *counts);
/* Puts the busiest first, and returns how many of the first `limit` are above zero. */
size_t top_counts_rank(struct top_counts *counts, enum top_counts_order order, size_t limit);
