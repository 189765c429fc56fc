/* The admin pages, each written from one status. To add one, give it a row in pages.c. Any
 * thread. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#define PAGE_TEXT "text/plain; charset=utf-8"

struct status;

struct page {
    const char *path;
    const char *content_type;
    void (*write)(FILE *out, const struct status *status);
    /* False turns the answer into a 503. NULL for a page that always succeeds. */
    bool (*is_ok)(const struct status *status);
    /* Makes its Content-Security-Policy, which the caller frees. NULL if it needs none. */
    char *(*policy)(void);
};

/* NULL if there is no such page. */
const struct page *pages_find(const char *path);
/* What to say in that case. */
void pages_write_missing(FILE *out);
