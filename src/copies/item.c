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
    int64_t left = item_lifetime(item);
    if (left == 0 || item_awaits_refill(item) ||
        !slice_to_number(reply_flag(item, 'f'), UINT32_MAX, &flags))
        return false;
    if (left == ITEM_ENDLESS)
        left = 0;
    else if (left > LIFETIME_RELATIVE_MAX)
        left += time(NULL);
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

int64_t item_lifetime(const struct reply *item)
{
    struct slice text = reply_flag(item, 't');
    uint64_t seconds;
    if (slice_equal(text, SLICE("-1")))
        return ITEM_ENDLESS;
    return slice_to_number(text, INT32_MAX, &seconds) ? (int64_t)seconds : 0;
}

bool item_is_expiring(const struct reply *item, int64_t flush_due)
{
    uint64_t left;
    return item->kind == REPLY_VA &&
           (slice_to_number(reply_flag(item, 't'), 1, &left) || llabs(flush_due - time(NULL)) <= 1);
}

bool item_awaits_refill(const struct reply *item)
{
    return reply_flag(item, 'X').data || reply_flag(item, 'Z').data;
}

bool item_is_won(const struct reply *reply)
{
    return reply && reply->kind == REPLY_VA && reply_flag(reply, 'W').data;
}

void item_request_give_back(struct request *request, struct slice key, const struct reply *item)
{
    request_init_delete_by_cas(request, key, reply_cas(item));
    request_add_text(request, 'I', SLICE(""));
}
