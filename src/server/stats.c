#include "server/stats.h"

#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"

const char *const outcome_names[OUTCOME_COUNT] = {
    [OUTCOME_HIT] = "hit",     [OUTCOME_MISS] = "miss",     [OUTCOME_OTHER] = "other",
    [OUTCOME_ERROR] = "error", [OUTCOME_FAILED] = "failed",
};

const char *const fault_names[FAULT_COUNT] = {
    [FAULT_TIMEOUT] = "timeout",     [FAULT_REFUSED] = "refused", [FAULT_BROKEN] = "broken",
    [FAULT_BAD_REPLY] = "bad_reply", [FAULT_LOCAL] = "local",
};

const char *const old_copy_names[OLD_COPY_COUNT] = {
    [OLD_COPY_MOVED] = "moved",
    [OLD_COPY_DISCARDED] = "discarded",
};

const char *const detour_names[DETOUR_COUNT] = {
    [DETOUR_MISS] = "miss",
    [DETOUR_UNREADABLE] = "unreadable",
    [DETOUR_HEDGE] = "hedge",
    [DETOUR_CAS] = "cas",
};

struct page {
    struct list link;
    char *pool;
    unsigned openings;
    struct pool_stats by_router[];
};

void stats_book_init(struct stats_book *book, unsigned routers)
{
    *book = (struct stats_book){.routers = routers};
    pthread_mutex_init(&book->lock, NULL);
    list_init(&book->pages);
}

void stats_book_fini(struct stats_book *book)
{
    assert(list_is_empty(&book->pages));
    pthread_mutex_destroy(&book->lock);
}

static struct page *find_or_add(struct stats_book *book, const char *pool)
{
    LIST_EACH (link, &book->pages) {
        struct page *page = CONTAINER_OF(link, struct page, link);
        if (strcmp(page->pool, pool) == 0)
            return page;
    }
    struct page *page = must_calloc(1, sizeof *page + book->routers * sizeof *page->by_router);
    page->pool = must(strdup(pool));
    list_append(&book->pages, &page->link);
    return page;
}

struct pool_stats *stats_book_open(struct stats_book *book, const char *pool)
{
    pthread_mutex_lock(&book->lock);
    struct page *page = find_or_add(book, pool);
    page->openings++;
    pthread_mutex_unlock(&book->lock);
    return page->by_router;
}

static void add_page(const struct stats_book *book, const struct page *page,
                     struct pool_stats *total)
{
    for (unsigned i = 0; i < book->routers; i++)
        COUNTERS_ADD(total, &page->by_router[i]);
}

void stats_book_close(struct stats_book *book, struct pool_stats *stats)
{
    struct page *page = CONTAINER_OF(stats, struct page, by_router);
    pthread_mutex_lock(&book->lock);
    if (--page->openings == 0) {
        add_page(book, page, &book->closed);
        list_remove(&page->link);
        free(page->pool);
        free(page);
    }
    pthread_mutex_unlock(&book->lock);
}

void stats_book_add_up(struct stats_book *book, struct pool_stats *total)
{
    pthread_mutex_lock(&book->lock);
    COUNTERS_ADD(total, &book->closed);
    LIST_EACH (link, &book->pages)
        add_page(book, CONTAINER_OF(link, struct page, link), total);
    pthread_mutex_unlock(&book->lock);
}
