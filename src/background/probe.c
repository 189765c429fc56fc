#include "background/probe.h"

#include "backend/backend.h"
#include "copies/router.h"

static void finish(struct call *call, const struct reply *reply)
{
    struct probe *probe = CONTAINER_OF(call, struct probe, call);
    if (probe->backend)
        probe->handler(probe, reply);
}

void probe_send(struct probe *probe, const struct request *request, probe_handler *handler)
{
    probe->handler = handler;
    probe->call = (struct call){.finish = finish, .key = request->key};
    if (!backend_submit(probe->backend, &probe->call, request, probe->timeout))
        handler(probe, NULL);
}

const struct endpoint *probe_endpoint(const struct probe *probe)
{
    return &probe->router->current->endpoints[probe->endpoint];
}

int64_t probe_now(const struct probe *probe)
{
    return loop_now(probe->router->loop);
}
