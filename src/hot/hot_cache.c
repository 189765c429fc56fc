#include "hot/hot_cache.h"

#define XXH_INLINE_ALL
#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "copies/item.h"
#include "hot/hot_counter.h"
#include "hot/write_marks.h"
#include "protocol/reply.h"
#include "server/server.h"
#include "zones/zones.h"

#define KEYS_MAX 4096
#define BYTES_MAX (16U << 20)
/* All the workers' copies together take no more than this part of limits.memory. */
#define MEMORY_PART 8
/* A key is forgotten this long after it last proved hot. */
#define COOLING (2 * SECOND)
/* A copy that has answered this many reads is worth fetching again as it ends. */
#define HITS_WORTHWHILE 2
/* In seconds. A server flushes up to two early, and the time was noted in whole ones too. */
#define FLUSH_MARGIN 4
/* For the line of any reply that a copy can give. */
#define LINE_ROOM (KEY_SIZE_MAX + META_TOKEN_MAX + 96)

/* What a copy depends on, as it was when the fetch was sent. */
struct moment {
    int64_t time;
    uint64_t marks;
    uint64_t snapshot;
};

struct hot_key {
    struct list in_bucket;
    struct list by_heat;
    struct hot_cache *cache;
    struct slice key;
    uint64_t hash;
    int pool;
    int listener;
    int64_t hot_at;
    unsigned hits; /* since the last fetch */

    struct block *copy; /* LINE_ROOM bytes, then the value and its CRLF; or NULL */
    struct moment fetched;
    int64_t expires_at;
    int64_t lifetime; /* what the item had left, by item_lifetime */
    uint32_t client_flags;

    bool is_busy; /* its request is under way */
    struct moment sent;
    struct pool_request request;
    char text[];
};

struct hot_cache {
    struct router *router;
    const struct write_marks *marks;
    struct zone_caller caller;
    struct event *timer;
    struct list by_heat; /* the key that proved hot longest ago comes first */
    size_t count;
    size_t bytes;
    struct list buckets[KEYS_MAX];
    struct hot_counter counter;
};

static struct heap *heap_of(const struct hot_cache *cache)
{
    return &cache->router->loop->heap;
}

static int64_t now_of(const struct hot_cache *cache)
{
    return loop_now(cache->router->loop);
}

static struct moment moment_of(const struct hot_key *entry)
{
    const struct hot_cache *cache = entry->cache;
    return (struct moment){now_of(cache), write_marks_read(cache->marks, entry->hash),
                           cache->router->current->number};
}

static bool still_holds(const struct hot_key *entry, const struct moment *then)
{
    struct moment now = moment_of(entry);
    return now.marks == then->marks && now.snapshot == then->snapshot;
}

/* Entries */

static void drop_copy(struct hot_key *entry)
{
    entry->cache->bytes -= entry->copy ? entry->copy->capacity : 0;
    block_free(heap_of(entry->cache), entry->copy);
    entry->copy = NULL;
}

static void forget(struct hot_key *entry)
{
    drop_copy(entry);
    list_remove(&entry->in_bucket);
    list_remove(&entry->by_heat);
    entry->cache->count--;
    heap_put(heap_of(entry->cache), entry, sizeof *entry + entry->key.size);
}

/* Forgets the coolest keys until these fit. Returns false if they cannot. */
static bool make_room(struct hot_cache *cache, size_t keys, size_t bytes)
{
    const struct snapshot *snapshot = cache->router->current;
    size_t limit = snapshot->config->limits.memory / MEMORY_PART / (snapshot->book->routers - 1);
    limit = MIN(limit, BYTES_MAX);
    LIST_EACH (link, &cache->by_heat) {
        struct hot_key *entry = CONTAINER_OF(link, struct hot_key, by_heat);
        if (bytes > limit || (cache->count + keys <= KEYS_MAX && cache->bytes + bytes <= limit))
            break;
        if (!entry->is_busy)
            forget(entry);
    }
    return cache->count + keys <= KEYS_MAX && cache->bytes + bytes <= limit;
}

static struct hot_key *add_entry(struct hot_cache *cache, const struct hot_read *read)
{
    if (!make_room(cache, 1, 0))
        return NULL;
    struct slice key = read->request->key;
    struct hot_key *entry = heap_get(heap_of(cache), sizeof *entry + key.size);
    *entry = (struct hot_key){.cache = cache, .hash = read->hash, .pool = read->pool};
    entry->key = slice_between(entry->text, put_slice(entry->text, key));
    list_append(&cache->buckets[read->hash % KEYS_MAX], &entry->in_bucket);
    list_init(&entry->by_heat);
    if (cache->count++ == 0)
        loop_set_timer(cache->timer, COOLING);
    return entry;
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct hot_cache *cache = argument;
    LIST_EACH (link, &cache->by_heat) {
        struct hot_key *entry = CONTAINER_OF(link, struct hot_key, by_heat);
        if (!entry->is_busy && entry->hot_at + COOLING <= now_of(cache))
            forget(entry);
    }
    if (cache->count > 0)
        loop_set_timer(cache->timer, COOLING / 2);
}

/* Fetching */

/* Sends it as a client's would go. One that would have to wait fails instead. */
static void send_request(struct hot_key *entry, const struct request *request,
                         void (*on_reply)(struct pool_request *, const struct reply *))
{
    struct hot_cache *cache = entry->cache;
    struct router *router = cache->router;
    entry->is_busy = true;
    pool_request_init(&entry->request, router->loop, request->verb, entry->key, cache, NULL);
    entry->request.on_reply = on_reply;
    struct zone_key key = zone_key_of(router, entry->listener, entry->key);
    struct task waiter;
    task_init(&waiter, NULL);
    struct pool_target target;
    bool is_sent = false;
    if (zones_are_needed(&key, &cache->caller)) {
        is_sent = zones_admit(&key, &waiter);
        if (is_sent)
            zones_send(&key, &cache->caller, &entry->request, request);
    } else if (zone_key_pool(&key)) {
        is_sent = pool_target_find(&target, router, key.listener, key.first, request, &waiter) ==
                      POOL_READY &&
                  pool_request_send(&entry->request, router, &target, request, INT64_MAX);
    }
    task_cancel(&waiter);
    if (!is_sent)
        pool_request_finish(&entry->request, NULL);
}

static void on_given_back(struct pool_request *request, const struct reply *reply)
{
    (void)reply;
    CONTAINER_OF(request, struct hot_key, request)->is_busy = false;
}

/* How long the key is safe from a delayed flush_all that one of its servers has agreed to. */
static int64_t time_before_flush(const struct hot_key *entry)
{
    const struct snapshot *snapshot = entry->cache->router->current;
    int64_t least = INT64_MAX;
    for (unsigned i = 0; i < config_zone_span(&snapshot->config->pools[entry->pool]); i++) {
        struct destination destination;
        destination_find(&destination, snapshot, entry->listener, entry->pool + (int)i, entry->key);
        if (destination.home == SERVER_MAP_NO_ENDPOINT)
            continue;
        int64_t seconds = snapshot->endpoints[destination.home].server->flush_due - time(NULL);
        if (seconds >= -FLUSH_MARGIN)
            least = MIN(least, (MIN(seconds, INT32_MAX) - FLUSH_MARGIN) * SECOND);
    }
    return least;
}

static void keep(struct hot_key *entry, const struct reply *item)
{
    struct hot_cache *cache = entry->cache;
    int64_t seconds = item_lifetime(item);
    /* A server counts whole seconds, so the last one may be nearly over. */
    int64_t left = seconds == ITEM_ENDLESS ? INT64_MAX : (seconds - 1) * SECOND;
    int64_t ttl = cache->router->current->config->pools[entry->pool].hot_key_ttl;
    left = MIN(MIN(left, time_before_flush(entry)), ttl);
    struct slice value = slice_after(item->bytes, item->line_size);
    if (left <= 0 ||
        !make_room(cache, 0, heap_round(sizeof(struct block) + LINE_ROOM + value.size)))
        return;
    entry->copy = block_new(heap_of(cache), SLICE(""), LINE_ROOM + value.size);
    if (!entry->copy)
        return;
    put_slice(entry->copy->data + LINE_ROOM, value);
    entry->copy->end = LINE_ROOM + value.size;
    cache->bytes += entry->copy->capacity;
    entry->fetched = entry->sent;
    entry->expires_at = entry->sent.time + left;
    entry->lifetime = seconds;
    entry->client_flags = reply_client_flags(item);
}

/* An item that is stale or being refilled tells each reader something else, and one that was stored
 * under base64 names itself that way. */
static bool is_ordinary(const struct reply *item)
{
    return !item_awaits_refill(item) && !reply_flag(item, 'b').data;
}

static void on_fetched(struct pool_request *request, const struct reply *reply)
{
    struct hot_key *entry = CONTAINER_OF(request, struct hot_key, request);
    bool is_hit = reply && reply->kind == REPLY_VA;
    if (reply)
        drop_copy(entry);
    if (item_is_won(reply)) {
        struct request giving_back;
        item_request_give_back(&giving_back, entry->key, reply);
        send_request(entry, &giving_back, on_given_back);
        return;
    }
    if (is_hit && is_ordinary(reply) && still_holds(entry, &entry->sent))
        keep(entry, reply);
    entry->is_busy = false;
}

/* Until a snapshot has settled, some thread may not be marking its writes yet. */
static void fetch(struct hot_key *entry, int listener)
{
    if (entry->is_busy || entry->cache->router->previous)
        return;
    entry->sent = moment_of(entry);
    if (entry->sent.marks == WRITE_MARKS_BUSY)
        return;
    entry->listener = listener;
    entry->hits = 0;
    struct request request;
    request_init_meta(&request, VERB_MG, entry->key, "vftck");
    send_request(entry, &request, on_fetched);
}

/* Reading */

bool hot_cache_suits(const struct request *request)
{
    return request->verb->id == VERB_GET ||
           (request->verb->id == VERB_MG && effect_is_repeatable(request) && !request->base64 &&
            !request_flag(request, 'c'));
}

bool hot_cache_find(struct hot_cache *cache, struct hot_read *read)
{
    struct slice key = read->request->key;
    read->hash = XXH3_64bits(key.data, key.size);
    read->entry = NULL;
    LIST_EACH (link, &cache->buckets[read->hash % KEYS_MAX]) {
        struct hot_key *entry = CONTAINER_OF(link, struct hot_key, in_bucket);
        if (entry->hash == read->hash && entry->pool == read->pool && slice_equal(entry->key, key))
            read->entry = entry;
    }
    const struct hot_key *entry = read->entry;
    read->is_held = entry && entry->copy && now_of(cache) < entry->expires_at &&
                    still_holds(entry, &entry->fetched);
    return read->is_held;
}

static char *put_returned_flag(char *to, const struct hot_key *entry, const struct meta_flag *flag,
                               size_t size)
{
    if (flag->letter == 'u' || flag->letter == 'v')
        return to;
    *to++ = ' ';
    *to++ = flag->letter;
    int64_t age = (now_of(entry->cache) - entry->fetched.time) / SECOND;
    switch (flag->letter) {
    case 'f':
        return put_number(to, entry->client_flags);
    case 'k':
        return put_slice(to, entry->key);
    case 's':
        return put_number(to, size);
    case 't':
        return entry->lifetime == ITEM_ENDLESS ? put_slice(to, SLICE("-1"))
                                               : put_number(to, (uint64_t)(entry->lifetime - age));
    default:
        return put_slice(to, flag->text);
    }
}

void hot_cache_answer(const struct hot_read *read, struct reply *reply)
{
    const struct request *request = read->request;
    struct hot_key *entry = read->entry;
    size_t size = entry->copy->end - LINE_ROOM - 2;
    bool has_value = request->verb->id == VERB_GET || request_flag(request, 'v');
    char line[LINE_ROOM];
    char *end = line;
    if (request->verb->id == VERB_GET) {
        end = put_slice(put_slice(end, SLICE("VALUE ")), entry->key);
        end = put_number(put_slice(end, SLICE(" ")), entry->client_flags);
    } else {
        end = put_slice(end, has_value ? SLICE("VA") : SLICE("HD"));
    }
    if (has_value)
        end = put_number(put_slice(end, SLICE(" ")), size);
    for (unsigned i = 0; i < request->flag_count; i++)
        end = put_returned_flag(end, entry, &request->flags[i], size);
    end = put_slice(end, SLICE("\r\n"));

    /* The line goes right before the value, so that the two are one reply. */
    char *start = entry->copy->data + LINE_ROOM - (end - line);
    put_slice(start, slice_between(line, end));
    reply_parse(reply, slice_between(start, entry->copy->data + entry->copy->end), SLICE(""));
}

void hot_cache_count(struct hot_cache *cache, const struct hot_read *read)
{
    int64_t now = now_of(cache);
    struct hot_key *entry = read->entry;
    bool is_hot = hot_counter_add(&cache->counter, read->hash + (uint64_t)read->pool, now);
    if (is_hot && !entry)
        entry = add_entry(cache, read);
    if (!entry)
        return;
    if (is_hot) {
        entry->hot_at = now;
        list_remove(&entry->by_heat);
        list_append(&cache->by_heat, &entry->by_heat);
    }
    entry->hits += read->is_held;
    bool is_ending =
        !read->is_held || (entry->expires_at - now) * 8 < entry->expires_at - entry->fetched.time;
    if (is_ending && (is_hot || entry->hits >= HITS_WORTHWHILE))
        fetch(entry, read->listener);
}

struct hot_cache *hot_cache_new(struct router *router, const struct write_marks *marks)
{
    struct hot_cache *cache = must_calloc(1, sizeof *cache);
    cache->router = router;
    cache->marks = marks;
    zone_caller_init(&cache->caller);
    cache->timer = must(evtimer_new(router->loop->base, on_timer, cache));
    list_init(&cache->by_heat);
    for (size_t i = 0; i < KEYS_MAX; i++)
        list_init(&cache->buckets[i]);
    return cache;
}

void hot_cache_free(struct hot_cache *cache)
{
    if (!cache)
        return;
    LIST_EACH (link, &cache->by_heat)
        forget(CONTAINER_OF(link, struct hot_key, by_heat));
    event_free(cache->timer);
    free(cache);
}
