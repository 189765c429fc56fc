#include "cli/top/print.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/escape.h"
#include "report/json.h"
#include "report/table.h"
#include "report/text.h"

enum subject {
    KEYS,
    PREFIXES,
    CLIENTS,
};

static const char *const subject_members[] = {"key", "prefix", "client"};

static const struct ranking {
    const char *heading;
    const char *member;
    enum subject subject;
    enum top_counts_order order;
} rankings[] = {
    {"keys by requests", "keys_by_requests", KEYS, TOP_BY_REQUESTS},
    {"keys by bytes", "keys_by_bytes", KEYS, TOP_BY_BYTES},
    {"keys held by the proxy", "keys_held", KEYS, TOP_BY_HELD},
    {"prefixes by requests", "prefixes_by_requests", PREFIXES, TOP_BY_REQUESTS},
    {"prefixes by bytes", "prefixes_by_bytes", PREFIXES, TOP_BY_BYTES},
    {"clients by requests", "clients_by_requests", CLIENTS, TOP_BY_REQUESTS},
    {"clients by bytes", "clients_by_bytes", CLIENTS, TOP_BY_BYTES},
};

static bool is_shown(const struct top_report *report, const struct ranking *ranking)
{
    return (ranking->subject == CLIENTS) == report->names_clients;
}

static struct top_counts rank(struct top_report *report, const struct ranking *ranking)
{
    struct top_counts *counts = ranking->subject == PREFIXES ? &report->prefixes : &report->keys;
    return (struct top_counts){counts->rows,
                               top_counts_rank(counts, ranking->order, report->limit)};
}

/* The caller frees it. */
static char *text_of_size(double bytes)
{
    static const char *const units[] = {"B", "KB", "MB", "GB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    return must_format("%.*f %s", unit > 0, bytes, units[unit]);
}

static int decimals_of(double rate)
{
    return rate < 1 ? 2 : rate < 10;
}

static void add_row(struct table *table, const struct rates *row, size_t name_width)
{
    char *name = escape_text(row->name, ESCAPE_AMBIGUOUS);
    char *cells[] = {
        must_format("%.*f", decimals_of(row->requests), row->requests),
        text_of_size(row->read),
        text_of_size(row->written),
        must_format("%zu", row->samples),
        text_shortened(*name ? name : "(no prefix)", name_width),
    };
    for (size_t i = 0; i < COUNT_OF(cells); i++) {
        table_add(table, "%s", cells[i]);
        free(cells[i]);
    }
    free(name);
}

void top_print_tables(struct top_report *report)
{
    const struct rates *total = &report->total;
    if (total->samples == 0) {
        printf("No requests in %g s.\n", report->seconds);
        return;
    }
    char *read = text_of_size(total->read);
    char *written = text_of_size(total->written);
    printf("Over %g s: %.*f requests/s, %s/s read, %s/s written.\n"
           "The rows are estimates per second, from a sample of %zu request%s.\n",
           report->seconds, decimals_of(total->requests), total->requests, read, written,
           total->samples, total->samples == 1 ? "" : "s");
    free(read);
    free(written);

    for (const struct ranking *ranking = rankings; ranking < rankings + COUNT_OF(rankings);
         ranking++) {
        if (!is_shown(report, ranking))
            continue;
        struct top_counts best = rank(report, ranking);
        if (best.count == 0)
            continue;
        /* The padding keeps the tables in line with each other. */
        struct table table = {.columns = "rrrrl"};
        table_add_all(&table, (const char *[]){"requests/s", "   read/s", "written/s", "samples",
                                               ranking->heading, NULL});
        for (size_t i = 0; i < best.count; i++)
            add_row(&table, &best.rows[i], report->name_width);
        putchar('\n');
        table_write(&table, stdout);
    }
}

/* Takes `object`, and returns it. */
static json_t *with_rates(json_t *object, const struct rates *rates)
{
    json_object_update_new(
        object, must(json_pack("{sf sf sf sI}", "requests_per_second", rates->requests,
                               "read_bytes_per_second", rates->read, "written_bytes_per_second",
                               rates->written, "samples", (json_int_t)rates->samples)));
    return object;
}

void top_print_json(struct top_report *report)
{
    json_t *document = must(json_pack("{sf sb so}", "seconds", report->seconds, "estimated", true,
                                      "total", with_rates(must(json_object()), &report->total)));
    for (const struct ranking *ranking = rankings; ranking < rankings + COUNT_OF(rankings);
         ranking++) {
        if (!is_shown(report, ranking))
            continue;
        struct top_counts best = rank(report, ranking);
        json_t *rows = must(json_array());
        for (size_t i = 0; i < best.count; i++) {
            char *name = escape_text(best.rows[i].name, ESCAPE_AMBIGUOUS);
            json_t *row = must(json_pack("{ss}", subject_members[ranking->subject], name));
            json_array_append_new(rows, with_rates(row, &best.rows[i]));
            free(name);
        }
        json_object_set_new(document, ranking->member, rows);
    }
    json_write_document(stdout, document);
}
