#include "zones/zone_check.h"

#include "protocol/reply.h"

struct zone_check {
    struct zone_call call;
    struct zone_key key;
    struct zone_check_plan plan;
    char bytes[];
};

static void check_free(struct zone_check *check)
{
    heap_put(&check->key.router->loop->heap, check, sizeof *check + check->key.key.size);
}

/* A zone that has failed is no longer read, so it needs no check. */
static void on_reply(struct pool_request *request, const struct reply *reply)
{
    struct zone_check *check = CONTAINER_OF(request, struct zone_check, call.request);
    if (reply && !reply_is_error(reply)) {
        bool has = request->call.verb->hits & REPLY_BIT(reply->kind);
        if (check->plan.cas == 0 ? has : reply_cas(reply) != check->plan.cas)
            check->plan.on_failure(&check->key, check->plan.leader);
    }
    check_free(check);
}

void zone_check_start(struct zone_key *key, struct zone_check_plan plan)
{
    struct zone_check *check = heap_get(&key->router->loop->heap, sizeof *check + key->key.size);
    check->call.request.on_reply = on_reply;
    check->call.caller = NULL;
    check->call.is_counted = false;
    task_init(&check->call.waiter, NULL);
    check->key = *key;
    check->key.key = slice_between(check->bytes, put_slice(check->bytes, key->key));
    check->plan = plan;
    struct request request;
    request_init_peek(&request, check->key.key);
    enum zone_sending sending = zone_key_send(&check->key, &plan.place, &check->call, &request);
    if (sending == ZONE_SENT)
        return;
    task_cancel(&check->call.waiter);
    if (sending == ZONE_WAITS)
        plan.on_failure(&check->key, plan.leader);
    check_free(check);
}
