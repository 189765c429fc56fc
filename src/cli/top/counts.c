#include "cli/top/counts.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"

/* The first set that a key has a member of divides it, so user_name:7 starts with user_name:. */
static const char *const separators[] = {":/|", "_-.#"};

static struct slice prefix_of(struct slice key, unsigned depth)
{
    size_t size = 0;
    for (size_t set = 0; set < COUNT_OF(separators) && size == 0; set++) {
        unsigned parts = 0;
        for (size_t i = 0; i < key.size; i++) {
            if (!key.data[i] || !strchr(separators[set], key.data[i]))
                continue;
            /* One at the start, or right after another, ends no part. */
            if (i > size && parts++ == depth)
                break;
            size = i + 1;
        }
    }
    return (struct slice){key.data, size};
}

static double per_second(const struct picks *picks)
{
    return (double)SECOND / (double)(picks->duration > 0 ? picks->duration : 1);
}

static void add(struct rates *sum, struct rates more)
{
    sum->requests += more.requests;
    sum->read += more.read;
    sum->written += more.written;
    sum->held += more.held;
    sum->samples += more.samples;
}

struct rates top_counts_total(const struct picks *workers, size_t worker_count)
{
    struct rates total = {0};
    for (const struct picks *picks = workers; picks < workers + worker_count; picks++) {
        double scale = per_second(picks);
        add(&total, (struct rates){.requests = scale * (double)picks->requests,
                                   .read = scale * (double)picks->read,
                                   .written = scale * (double)picks->written,
                                   .samples = picks->count});
    }
    return total;
}

static struct rates estimate(const struct picks *picks, const struct pick *pick, unsigned depth)
{
    struct slice key = {pick->key, pick->key_size};
    double scale = per_second(picks) / picks_chance(picks, pick->read + pick->written);
    return (struct rates){.name = depth > 0 ? prefix_of(key, depth) : key,
                          .requests = scale,
                          .read = scale * pick->read,
                          .written = scale * pick->written,
                          .held = pick->is_held ? scale : 0,
                          .samples = 1};
}

static int compare_names(const void *first, const void *second)
{
    return slice_compare(((const struct rates *)first)->name, ((const struct rates *)second)->name);
}

void top_counts_init(struct top_counts *counts, const struct picks *workers, size_t worker_count,
                     unsigned depth)
{
    struct rates *rows = must_calloc(top_counts_total(workers, worker_count).samples, sizeof *rows);
    size_t count = 0;
    for (const struct picks *picks = workers; picks < workers + worker_count; picks++) {
        for (size_t i = 0; i < picks->count; i++)
            rows[count++] = estimate(picks, &picks->all[i], depth);
    }
    qsort(rows, count, sizeof *rows, compare_names);
    *counts = (struct top_counts){.rows = rows};
    for (size_t i = 0; i < count; i++) {
        if (counts->count > 0 && slice_equal(rows[counts->count - 1].name, rows[i].name))
            add(&rows[counts->count - 1], rows[i]);
        else
            rows[counts->count++] = rows[i];
    }
}

void top_counts_fini(struct top_counts *counts)
{
    free(counts->rows);
}

static double measure(const struct rates *rates, enum top_counts_order order)
{
    if (order == TOP_BY_HELD)
        return rates->held;
    return order == TOP_BY_BYTES ? rates->read + rates->written : rates->requests;
}

static int compare_rates(const void *first, const void *second, void *order)
{
    double a = measure(first, *(enum top_counts_order *)order);
    double b = measure(second, *(enum top_counts_order *)order);
    return a != b ? (a < b) - (a > b) : compare_names(first, second);
}

size_t top_counts_rank(struct top_counts *counts, enum top_counts_order order, size_t limit)
{
    qsort_r(counts->rows, counts->count, sizeof *counts->rows, compare_rates, &order);
    size_t count = 0;
    while (count < limit && count < counts->count && measure(&counts->rows[count], order) > 0)
        count++;
    return count;
}
