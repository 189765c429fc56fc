#include "route/tally.h"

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

const char *const handover_names[HANDOVER_COUNT] = {
    [HANDOVER_MOVED] = "moved",
    [HANDOVER_DISCARDED] = "discarded",
};

struct page {
    struct list link;
    char *pool;
    unsigned openings;
    struct pool_tally by_router[];
};

void tally_book_init(struct tally_book *book, unsigned routers)
{
    *book = (struct tally_book){.routers = routers};
    pthread_mutex_init(&book->lock, NULL);
    list_init(&book->pages);
}

void tally_book_fini(struct tally_book *book)
{
    assert(list_is_empty(&book->pages));
    pthread_mutex_destroy(&book->lock);
}

static struct page *find_or_add(struct tally_book *book, const char *pool)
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

struct pool_tally *tally_book_open(struct tally_book *book, const char *pool)
{
    pthread_mutex_lock(&book->lock);
    struct page *page = find_or_add(book, pool);
    page->openings++;
    pthread_mutex_unlock(&book->lock);
    return page->by_router;
}

static void add_page(const struct tally_book *book, const struct page *page,
                     struct pool_tally *total)
{
    for (unsigned i = 0; i < book->routers; i++)
        COUNTERS_ADD(total, &page->by_router[i]);
}

void tally_book_close(struct tally_book *book, struct pool_tally *tallies)
{
    struct page *page = CONTAINER_OF(tallies, struct page, by_router);
    pthread_mutex_lock(&book->lock);
    if (--page->openings == 0) {
        add_page(book, page, &book->closed);
        list_remove(&page->link);
        free(page->pool);
        free(page);
    }
    pthread_mutex_unlock(&book->lock);
}

void tally_book_add_up(struct tally_book *book, struct pool_tally *total)
{
    pthread_mutex_lock(&book->lock);
    COUNTERS_ADD(total, &book->closed);
    LIST_EACH (link, &book->pages)
        add_page(book, CONTAINER_OF(link, struct page, link), total);
    pthread_mutex_unlock(&book->lock);
}
