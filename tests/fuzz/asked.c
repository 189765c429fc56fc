#include "asked.h"

#include <event2/event.h>
#include <unistd.h>

#include "background/marker.h"
#include "background/membership.h"
#include "background/room.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "cluster/witnesses.h"
#include "isolation.h"
#include "refill/member.h"
#include "server/server.h"
#include "site.h"
#include "worker/workers.h"

#define CONNECTIONS_MAX 8
#define QUIET_TURNS 3
#define PATIENCE (3600 * SECOND)

static struct scene {
    struct loop loop;
    struct workers *workers;
    struct router *router;
    struct snapshot *snapshot;
    struct server *server; /* the first zone's */
    struct task news;
    int connections[CONNECTIONS_MAX];
    size_t count;
    unsigned endings;
} scene;

/* Whatever its address, a connection leads here. */
static int take_connection(int socket)
{
    int pair[2];
    if (scene.count == CONNECTIONS_MAX)
        return -1;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    CHECK(dup2(pair[1], socket) == socket);
    scene.connections[scene.count++] = pair[0];
    return close(pair[1]);
}

static bool resolve(void *context, const struct address *server, struct socket_address *resolved)
{
    (void)context;
    *resolved =
        (struct socket_address){.local.sun_family = AF_UNIX, .size = sizeof resolved->local};
    snprintf(resolved->local.sun_path, sizeof resolved->local.sun_path, "/nonexistent/%s",
             server->text);
    return true;
}

static void ignore_news(struct task *task)
{
    (void)task;
}

static void ignore_report(void *context, enum workers_report report)
{
    (void)context, (void)report;
}

static void open_scene(void)
{
    static struct ring_set *ring_set;
    if (!ring_set)
        ring_set = site_load("pools: {main: {zones: {a: [a1], b: [b1]}, timeout: 1h}}");
    scene = (struct scene){0};
    CHECK(loop_init(&scene.loop));
    struct workers *workers = scene.workers =
        must(workers_new(&scene.loop, 1, ignore_report, NULL));
    struct snapshot_plan plan = site_plan();
    plan.ring_set = ring_set;
    plan.router_count = workers_router_count(workers);
    plan.book = &workers->book;
    plan.resolve = resolve;
    scene.snapshot = snapshot_new(&plan);
    scene.server = scene.snapshot->endpoints[0].server;
    scene.server->dialect.abilities = ABILITIES_ALL;
    scene.router = &workers->router;
    workers_install(workers, scene.snapshot);
    task_init(&scene.news, ignore_news);
    isolated_connector = take_connection;
}

static void close_scene(void)
{
    isolated_connector = NULL;
    for (size_t i = 0; i < scene.count; i++)
        close(scene.connections[i]);
    task_cancel(&scene.news);
    snapshot_free(scene.snapshot);
    workers_free(scene.workers);
    loop_fini(&scene.loop);
}

/* Returns false if nothing has been asked there. */
static bool answer(int connection, struct slice *replies)
{
    char asked[1024];
    ssize_t size = read(connection, asked, sizeof asked);
    if (size <= 0)
        return false;
    struct slice line = fuzz_next_piece(&(struct slice){asked, (size_t)size}, '\r');
    slice_next_word(&line);
    struct slice key = slice_next_word(&line);
    struct bytes reply = {0};
    for (struct slice rest = fuzz_next_piece(replies, '\xff'); rest.size > 0;) {
        struct slice piece = fuzz_next_piece(&rest, '$');
        bytes_add(&reply, piece);
        bytes_add(&reply, rest.data > piece.data + piece.size ? key : SLICE(""));
    }
    send(connection, bytes_all(&reply).data, reply.size, MSG_NOSIGNAL);
    bytes_fini(&reply);
    return true;
}

static void converse(struct slice *replies)
{
    for (unsigned quiet = 0; quiet < QUIET_TURNS; quiet++) {
        event_base_loopexit(scene.loop.base, NULL); /* So that it does not wait. */
        loop_turn(&scene.loop);
        for (size_t i = 0; i < scene.count; i++)
            quiet = answer(scene.connections[i], replies) ? 0 : quiet;
    }
}

/* A witness vouches for a fence only if its stamp has no higher one. */
void asked_stamp(struct slice input)
{
    open_scene();
    struct witnesses *witnesses = witnesses_new(scene.router, "test", &scene.news);
    json_t *state = must(json_pack("{s[s]}", "witnesses", "127.0.0.1:1"));
    witnesses_follow(witnesses, state);
    witnesses_attend(witnesses, &(struct witness_plan){.period = PATIENCE,
                                                       .timeout = PATIENCE,
                                                       .own = {3, 7, 11, 0},
                                                       .writes_until = INT64_MAX});
    converse(&input);
    struct stamp stamp = witnesses_latest(witnesses);
    CHECK(stamp.fence <= INT64_MAX / 2 && stamp.epoch <= INT64_MAX / 2);
    CHECK(stamp.digest <= INT64_MAX && stamp.permit <= INT64_MAX);
    CHECK(stamp.fence == 0 || witnesses_vouched_at(witnesses, stamp.fence) != 0);
    CHECK(stamp.fence == 0 || witnesses_vouched_at(witnesses, stamp.fence - 1) == 0);
    CHECK(witnesses_permit(witnesses, stamp) == (stamp.permit != 0));
    json_decref(state);
    workers_stop(scene.workers, NULL);
    witnesses_free(witnesses);
    close_scene();
}

static void on_marked(struct probe *probe, bool is_done)
{
    CHECK(!is_done || !probe->server->has_joined);
    scene.endings++;
}

/* The step ends exactly once, and if it is done, the server no longer counts as joining. */
static void run_marker(struct slice input, uint64_t order)
{
    open_scene();
    struct membership *membership = membership_new();
    membership_review(membership, scene.snapshot, NULL);
    membership_know_since(membership, 1);
    struct marker marker = {.membership = membership};
    struct probe probe = {scene.router, scene.server, 0, router_backend(scene.router, 0),
                          .timeout = PATIENCE};
    scene.server->has_joined = true;
    scene.server->share.order = order;
    scene.snapshot->is_shared = order != 0;
    marker_attend(&marker, &probe, false, on_marked);
    converse(&input);
    workers_stop(scene.workers, NULL);
    CHECK(scene.endings == 1 && scene.server->marked_at >= 0);
    membership_free(membership);
    close_scene();
}

void asked_join(struct slice input)
{
    run_marker(input, 0);
}

void asked_order(struct slice input)
{
    run_marker(input, 5);
}

/* A server about which there is a notice is never complete. Its own mark is read first. */
void asked_notice(struct slice input)
{
    open_scene();
    struct member *member = member_new(scene.router, &scene.news, scene.snapshot, 0, 0);
    member_attend(member);
    converse(&input);
    member_attend(member);
    bool is_stale = member->noticed_at[STANDING_STALE] != 0;
    CHECK(!is_stale || member->standing == STANDING_STALE);
    CHECK(member->noticed_at[STANDING_OWED] == 0 || member->standing >= STANDING_OWED);
    member_drop(member);
    workers_stop(scene.workers, NULL);
    close_scene();
}

/* A server that evicts never refuses, whatever its figures. */
void asked_room(struct slice input)
{
    open_scene();
    struct rooms *rooms = rooms_new(scene.router);
    for (unsigned i = 0; i < 64; i++) {
        struct key_use use = {(uint32_t)time(NULL) - 10 * i, 100 * i, i % 4, i % 3 != 0};
        enum room_verdict verdict = rooms_judge(rooms, 0, use);
        CHECK(verdict != ROOM_REFUSED);
        if (verdict == ROOM_ENOUGH)
            rooms_take(rooms, 0, use);
        if (verdict == ROOM_UNKNOWN && input.size > 0)
            converse(&input);
    }
    workers_stop(scene.workers, NULL);
    rooms_free(rooms);
    close_scene();
}
