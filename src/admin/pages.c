#include "admin/pages.h"

#include "admin/metrics.h"
#include "admin/status.h"
#include "admin/status_json.h"
#include "admin/status_page.h"
#include "base/field.h"
#include "base/slice.h"

static bool is_healthy(const struct status *status)
{
    return status->workers_are_turning;
}

static void write_health(FILE *out, const struct status *status)
{
    fputs(is_healthy(status) ? "ok\n" : "a worker thread is stuck\n", out);
}

static bool is_ready(const struct status *status)
{
    return status->is_ready;
}

static void write_readiness(FILE *out, const struct status *status)
{
    const char *problem = field_text(status->cluster, "etcd_problem");
    if (is_ready(status))
        fputs("ok\n", out);
    else if (status->history->is_draining)
        fputs("draining\n", out);
    else if (!status->config || !status->cluster)
        fputs("starting\n", out);
    else if (field_flag(status->cluster, "has_served"))
        fputs("joining: the cluster has gone on without this proxy\n", out);
    else
        fprintf(out, "joining: this proxy has yet to get in step with the cluster%s%s\n",
                *problem ? ": " : "", problem);
}

static const struct page pages[] = {
    {"/", "text/html; charset=utf-8", .write = status_page_write, .policy = status_page_policy},
    {"/status.json", "application/json", .write = status_json_write},
    {"/metrics", METRICS_CONTENT_TYPE, .write = metrics_write},
    {"/healthz", PAGE_TEXT, .write = write_health, .is_ok = is_healthy},
    {"/readyz", PAGE_TEXT, .write = write_readiness, .is_ok = is_ready},
};

const struct page *pages_find(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(pages); i++) {
        if (strcmp(pages[i].path, path) == 0)
            return &pages[i];
    }
    return NULL;
}

void pages_write_missing(FILE *out)
{
    fputs("no such page; there are:\n", out);
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        fprintf(out, "%s\n", pages[i].path);
}
