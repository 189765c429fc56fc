#include "copies/item.h"

#include <stdlib.h>
#include <time.h>

#include "protocol/dialect.h"
#include "protocol/reply.h"

void item_request_fetch(struct request *request, struct slice key)
{
    request_init_meta(request, VERB_MG, key, "vftcuk");
}

bool item_request_store(struct request *request, struct slice key, const struct reply *item,
                        int64_t flush_due, unsigned abilities)
{
    uint64_t flags = 0;
    uint64_t left = 0;
    struct slice lifetime = reply_flag(item, 't');
    if (reply_flag(item, 'X').data || reply_flag(item, 'Z').data ||
        !slice_to_number(reply_flag(item, 'f'), UINT32_MAX, &flags))
        return false;
    if (!slice_equal(lifetime, SLICE("-1")) &&
        (!slice_to_number(lifetime, INT32_MAX, &left) || left == 0))
        return false;
    if (left > LIFETIME_RELATIVE_MAX)
        left += (uint64_t)time(NULL);
    request_init_meta(request, VERB_MS, key, "c");
    request->value = reply_value(item);
    /* An item remembers that it was stored under base64, and names itself that way in replies. */
    request->base64 |=
        reply_flag(item, 'b').data && key.size <= BINARY_KEY_SIZE_MAX && (abilities & CAN_META);
    request_add_number(request, 'F', flags);
    request_add_lifetime(request, 'T', left < INT32_MAX ? (int32_t)left : INT32_MAX);
    int64_t reprieve = flush_due - time(NULL);
    if (reprieve > 0 && reprieve <= LIFETIME_RELATIVE_MAX)
        effect_limit_lifetime(request, (int32_t)reprieve);
    return true;
}

bool item_is_expiring(const struct reply *item, int64_t flush_due)
{
    uint64_t left;
    return item->kind == REPLY_VA &&
           (slice_to_number(reply_flag(item, 't'), 1, &left) || llabs(flush_due - time(NULL)) <= 1);
}
