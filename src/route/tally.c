#include "route/tally.h"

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

struct pool_tally *tally_book_open(struct tally_book *book, const char *pool, unsigned workers)
{
    struct tally_page *page = book->first;
    while (page && strcmp(page->pool, pool) != 0)
        page = page->next;
    if (!page) {
        page = must_calloc(1, sizeof *page + workers * sizeof(struct pool_tally));
        page->next = book->first;
        page->pool = must(strdup(pool));
        book->first = page;
    }
    return page->by_worker;
}

void tally_book_fini(struct tally_book *book)
{
    while (book->first) {
        struct tally_page *page = book->first;
        book->first = page->next;
        free(page->pool);
        free(page);
    }
}
