#include "background/room.h"

#include <stdlib.h>
#include <sys/param.h>

#include "backend/backend.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "copies/router.h"
#include "protocol/reply.h"
#include "server/server.h"

#define CLASSES (KEY_USE_CLASS_MAX + 1)
#define PAGE_SIZE (1U << 20)
#define REFRESH_PERIOD (2 * SECOND)
/* Each eviction leaves a younger item next in line, so the ages are read again after this part of a
 * class. */
#define EVICTIONS_PART 50
#define EVICTIONS_LEAST 16
/* Ages are in whole seconds, on two clocks. */
#define AGE_SLACK 2
/* A younger key claims this many times its share of the cold list, as more like it are to come. */
#define YOUNGER_WEIGHT 3

static const char *const questions[] = {"", "slabs", "items"};

struct slab_class {
    uint64_t chunk_size;
    uint64_t chunks_per_page;
    uint64_t total_pages;
    uint64_t free_chunks;
    uint64_t age; /* of the item that would be evicted next */
    uint64_t age_warm;
    uint64_t number_hot;
    uint64_t number_warm;
    uint64_t evicted;
    uint64_t evicted_unfetched;
    bool
        evicts_fetched; /* at least half of its latest evictions were of items that had been read */
    uint64_t evictions; /* that the sweep has caused since these were read */
    /* These two cover every reading since the latest change. */
    uint64_t claimed; /* the sweep's evictions, weighted */
    /* The last use of the oldest item that the warm list had. memcached sheds those as soon as the
     * sweep has made the rest of the class young. */
    time_t warm_since;
};

struct figures {
    bool is_bounded; /* the server has said how much memory it has */
    uint64_t pages;
    struct slab_class classes[CLASSES];
};

struct room {
    struct question {
        struct call call;
        struct room *room;
    } questions[COUNT_OF(questions)];
    unsigned unanswered;
    int64_t asked_at;
    bool is_known;
    bool has_failed;
    struct figures figures;
    struct figures next; /* being read */
};

struct rooms {
    struct router *router;
    struct room **by_endpoint; /* each is NULL until it is needed */
    size_t count;
    int64_t changed_at; /* `began` of the latest handover so far */
};

/* Reading */

/* `name` is "limit_maxbytes", or like "3:free_chunks" or "items:3:age". */
static void read_figure(struct figures *figures, struct slice name, uint64_t value)
{
    static const struct {
        const char *name;
        size_t offset;
    } fields[] = {
        {"chunk_size", offsetof(struct slab_class, chunk_size)},
        {"chunks_per_page", offsetof(struct slab_class, chunks_per_page)},
        {"total_pages", offsetof(struct slab_class, total_pages)},
        {"free_chunks", offsetof(struct slab_class, free_chunks)},
        {"age", offsetof(struct slab_class, age)},
        {"age_warm", offsetof(struct slab_class, age_warm)},
        {"number_hot", offsetof(struct slab_class, number_hot)},
        {"number_warm", offsetof(struct slab_class, number_warm)},
        {"evicted", offsetof(struct slab_class, evicted)},
        {"evicted_unfetched", offsetof(struct slab_class, evicted_unfetched)},
    };
    if (slice_equal(name, SLICE("limit_maxbytes"))) {
        figures->is_bounded = value > 0;
        figures->pages = value / PAGE_SIZE;
    }
    if (slice_starts_with(name, SLICE("items:")))
        name = slice_after(name, strlen("items:"));
    const char *colon = memchr(name.data, ':', name.size);
    uint64_t class = 0;
    if (!colon || !slice_to_number(slice_between(name.data, colon), CLASSES - 1, &class))
        return;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (slice_equal(slice_between(colon + 1, name.data + name.size), slice_of(fields[i].name)))
            memcpy((char *)&figures->classes[class] + fields[i].offset, &value, sizeof value);
    }
}

/* The totals since the server started say little of what is next in line, so only their growth
 * counts once there are two readings. */
static bool evicts_fetched(const struct slab_class *class, const struct slab_class *before)
{
    if (class->evicted <= before->evicted)
        return before->evicts_fetched;
    return 2 * (class->evicted_unfetched - before->evicted_unfetched) <=
           class->evicted - before->evicted;
}

static void on_answer(struct call *call, const struct reply *reply)
{
    struct room *room = CONTAINER_OF(call, struct question, call)->room;
    struct slice rest = reply ? reply_stats(reply) : SLICE("");
    struct slice name;
    for (uint64_t value; reply_next_stat(&rest, &name, &value);)
        read_figure(&room->next, name, value);
    room->has_failed |= !reply;
    if (--room->unanswered > 0)
        return;
    /* The keys of a server that has failed fail too, and are tried again. */
    if (room->has_failed)
        room->next = room->figures;
    for (size_t i = 0; i < CLASSES; i++) {
        struct slab_class *class = &room->next.classes[i];
        const struct slab_class *before = &room->figures.classes[i];
        class->evicts_fetched = evicts_fetched(class, before);
        class->evictions = 0;
        class->claimed = before->claimed;
        class->warm_since = time(NULL) - (time_t) class->age_warm;
        if (before->warm_since != 0)
            class->warm_since = MIN(class->warm_since, before->warm_since);
    }
    room->figures = room->next;
    room->is_known = true;
}

static void ask(struct rooms *rooms, int endpoint)
{
    struct room *room = rooms->by_endpoint[endpoint];
    if (room->unanswered > 0)
        return;
    room->unanswered = COUNT_OF(questions);
    room->asked_at = loop_now(rooms->router->loop);
    room->has_failed = false;
    room->next = (struct figures){0};
    for (size_t i = 0; i < COUNT_OF(questions); i++) {
        struct request request;
        struct question *question = &room->questions[i];
        request_init(&request, &verbs[VERB_STATS], slice_of(questions[i]));
        *question = (struct question){{.finish = on_answer, .key = SLICE("")}, room};
        if (!backend_submit(router_backend(rooms->router, endpoint), &question->call, &request,
                            rooms->router->current->endpoints[endpoint].timeout))
            on_answer(&question->call, NULL);
    }
}

/* Judging */

static uint64_t chunks_in(const struct slab_class *class)
{
    return class->total_pages * class->chunks_per_page;
}

static uint64_t chunks_for(const struct slab_class *class, struct key_use use)
{
    return class->chunk_size > 0 ? MAX(1, howmany(use.size, class->chunk_size)) : 1;
}

/* A class gets its first page even past the limit. */
static bool has_free_page(const struct figures *figures, const struct slab_class *class)
{
    uint64_t used = 0;
    for (size_t i = 0; i < CLASSES; i++)
        used += figures->classes[i].total_pages;
    return class->total_pages == 0 || used < figures->pages;
}

static bool fits(const struct figures *figures, struct key_use use)
{
    const struct slab_class *class = &figures->classes[use.slab_class];
    return !figures->is_bounded || class->free_chunks >= chunks_for(class, use) ||
           has_free_page(figures, class);
}

static uint64_t idle_time(struct key_use use)
{
    return (uint64_t)MAX(0, time(NULL) - (time_t)use.last_access);
}

static bool is_younger(const struct slab_class *class, struct key_use use)
{
    return idle_time(use) + 1 < class->age || (time_t)use.last_access > class->warm_since + 1;
}

/* A key that arrives goes to the head of the line, ahead of keys that were used since. So one that
 * was never read has to be much younger than what it evicts.
 *
 * One that was read moves if it is younger than what the class keeps. It also gets the benefit of
 * the doubt if it evicts items that were never read, or is about as old as the warm list, since
 * memcached does not note every use. More of those than the cold list holds would push out the
 * younger keys that have moved before them. */
static bool is_worth_an_eviction(const struct slab_class *class, struct key_use use)
{
    if (!use.was_fetched)
        return 2 * (idle_time(use) + AGE_SLACK) < class->age;
    if (is_younger(class, use))
        return true;
    return (!class->evicts_fetched || idle_time(use) <= class->age_warm + AGE_SLACK) &&
           class->claimed + class->number_hot + class->number_warm < chunks_in(class);
}

enum room_verdict rooms_judge(struct rooms *rooms, int endpoint, struct key_use use)
{
    const struct server *server = rooms->router->current->endpoints[endpoint].server;
    if (!dialect_has(&server->dialect, IS_CACHE))
        return ROOM_ENOUGH;
    while (rooms->count <= (size_t)endpoint)
        rooms->by_endpoint = must_grow(rooms->by_endpoint, rooms->count++, sizeof(struct room *));
    if (!rooms->by_endpoint[endpoint])
        rooms->by_endpoint[endpoint] = must_calloc(1, sizeof(struct room));
    struct room *room = rooms->by_endpoint[endpoint];
    const struct slab_class *class = &room->figures.classes[use.slab_class];

    room->is_known &= class->evictions < MAX(chunks_in(class) / EVICTIONS_PART, EVICTIONS_LEAST);
    if (!room->is_known || loop_now(rooms->router->loop) - room->asked_at > REFRESH_PERIOD)
        ask(rooms, endpoint);
    if (!room->is_known)
        return ROOM_UNKNOWN;
    if (fits(&room->figures, use))
        return ROOM_ENOUGH;
    if (!dialect_has(&server->dialect, EVICTS))
        return ROOM_REFUSED;
    return is_worth_an_eviction(class, use) ? ROOM_ENOUGH : ROOM_NONE;
}

void rooms_take(struct rooms *rooms, int endpoint, struct key_use use)
{
    if ((size_t)endpoint >= rooms->count || !rooms->by_endpoint[endpoint])
        return;
    struct figures *figures = &rooms->by_endpoint[endpoint]->figures;
    struct slab_class *class = &figures->classes[use.slab_class];
    uint64_t chunks = chunks_for(class, use);
    if (class->chunks_per_page == 0)
        class->chunks_per_page = MAX(1, PAGE_SIZE / MAX(1, use.size));
    while (class->free_chunks < chunks && has_free_page(figures, class)) {
        class->total_pages++;
        class->free_chunks += class->chunks_per_page;
    }
    uint64_t taken = MIN(chunks, class->free_chunks);
    class->free_chunks -= taken;
    uint64_t evictions = figures->is_bounded ? chunks - taken : 0;
    class->evictions += evictions;
    class->claimed += is_younger(class, use) ? YOUNGER_WEIGHT * evictions : evictions;
}

void rooms_review(struct rooms *rooms)
{
    const struct snapshot *snapshot = rooms->router->current;
    bool has_changed =
        snapshot->handover_count > 0 && snapshot->handovers[0].began > rooms->changed_at;
    if (has_changed)
        rooms->changed_at = snapshot->handovers[0].began;
    for (size_t i = 0; i < rooms->count; i++) {
        struct room **room = &rooms->by_endpoint[i];
        if (*room && has_changed) {
            (*room)->figures = (struct figures){0};
            (*room)->is_known = false;
        }
        if (*room && (*room)->unanswered == 0 &&
            (!snapshot->endpoints[i].server || snapshot->handover_count == 0)) {
            free(*room);
            *room = NULL;
        }
    }
}

struct rooms *rooms_new(struct router *router)
{
    struct rooms *rooms = must_calloc(1, sizeof *rooms);
    rooms->router = router;
    return rooms;
}

void rooms_free(struct rooms *rooms)
{
    for (size_t i = 0; i < rooms->count; i++)
        free(rooms->by_endpoint[i]);
    free(rooms->by_endpoint);
    free(rooms);
}
