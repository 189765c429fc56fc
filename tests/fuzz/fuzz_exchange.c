/* A whole exchange on one thread: a client sends the input through a real worker to two model
 * servers, which it shares with a bystander. The input's hash decides how all the bytes are split,
 * who is slow, and whether it is all played again by a client that leaves without its replies.
 * Then a proxy with users gets the input from a client in each role. A first byte of 1, 2 or 3
 * is not sent, but is the `enum setting` bits of the pool. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "config/config.h"
#include "due.h"
#include "hot/hot_cache.h"
#include "isolation.h"
#include "model.h"
#include "rights.h"
#include "route/ring_set.h"
#include "route/snapshot.h"
#include "server/server.h"
#include "worker/workers.h"

/* After this many turns in which no byte moves, none ever will. */
#define QUIET_TURNS 4
/* Of 100 microseconds each, for all the waits between two movements. */
#define NAPS_MAX 20000
/* An input that could ask for more huge values is left out. */
#define HUGE_MAX 40

#define BYSTANDER_SENDS                                                                            \
    "get a b mine\r\nset mine 0 0 2\r\nhi\r\nmg a v c Omine\r\nincr c 1\r\ngat 1 d e\r\n"          \
    "delete f noreply\r\ngets a g\r\nget h\r\n"

enum setting {
    SETTING_HOT_KEY_TTL = 1,
    SETTING_MISS_WAIT = 2,
    SETTING_HUGE_VALUES = 4, /* for an input that has MODEL_HUGE */
    SETTING_ALL = 7,
};

/* Our end of a connection with the proxy. */
struct peer {
    int socket;
    struct bytes output;
    size_t sent;
    struct bytes input;
    size_t taken; /* of the input, by a server */
    bool has_ended;
    size_t piece_max;
    unsigned send_delay; /* it acts in one turn of this many */
};

/* What lasts from one input to the next. */
static struct {
    char directory[32];
    struct ring_set *ring_sets[SETTING_ALL + 1];
    struct ring_set *with_users[SETTING_ALL + 1];
    struct socket_address addresses[DUE_SERVERS];
    int listeners[DUE_SERVERS];
} site = {.directory = "/tmp/mcring-fuzz-XXXXXX"};

struct exchange {
    uint64_t dice;
    enum role role;
    unsigned settings;
    struct loop control;
    struct workers *workers;
    struct snapshot *snapshot;
    struct peer client;
    struct peer bystander;
    struct peer servers[DUE_SERVERS];
    struct tally seen; /* by the servers */
};

static unsigned roll(struct exchange *exchange, size_t sides)
{
    exchange->dice = exchange->dice * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)((exchange->dice >> 33) % sides);
}

/* The proxy */

static void remove_site(void)
{
    for (size_t i = 0; i < DUE_SERVERS; i++)
        unlink(site.addresses[i].local.sun_path);
    rmdir(site.directory);
}

static size_t value_limit_for(unsigned settings)
{
    return settings & SETTING_HUGE_VALUES ? DUE_VALUE_LIMIT_HUGE : DUE_VALUE_LIMIT;
}

/* The servers of the configuration are only names: `resolve` leads to our own sockets. */
static struct ring_set *load(const char *users, unsigned settings)
{
    char *text = must_format("limits: {value: %zuB, line: %dB, login_time: 1h}\n"
                             "pools: {main: {servers: [127.0.0.1:1, 127.0.0.1:2], timeout: 1h,\n"
                             "  hot_key_ttl: %s, miss_wait: %s}}\n%s",
                             value_limit_for(settings), DUE_LINE_LIMIT,
                             settings & SETTING_HOT_KEY_TTL ? "1s" : "off",
                             settings & SETTING_MISS_WAIT ? "1ms" : "off", users);
    struct config_notes notes = {0};
    struct config *config = isolated_load(slice_of(text), &notes);
    CHECK(config);
    config_notes_fini(&notes);
    free(text);
    return must(ring_set_new(config, NULL));
}

static void open_site(void)
{
    for (unsigned settings = 0; settings <= SETTING_ALL; settings++) {
        site.ring_sets[settings] = load("", settings);
        site.with_users[settings] = load(RIGHTS_USERS, settings);
    }
    CHECK(mkdtemp(site.directory) && atexit(remove_site) == 0);
    for (size_t i = 0; i < DUE_SERVERS; i++) {
        struct socket_address *address = &site.addresses[i];
        *address =
            (struct socket_address){.local.sun_family = AF_UNIX, .size = sizeof address->local};
        snprintf(address->local.sun_path, sizeof address->local.sun_path, "%s/%zu", site.directory,
                 i);
        int listener = site.listeners[i] = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
        CHECK(listener >= 0 && bind(listener, &address->any, address->size) == 0);
        CHECK(listen(listener, 1) == 0);
    }
}

static bool resolve(void *context, const struct address *server, struct socket_address *resolved)
{
    (void)context;
    *resolved = site.addresses[server->port - 1];
    return true;
}

static void start_proxy(struct exchange *exchange)
{
    CHECK(loop_init(&exchange->control));
    /* Its worker gets no thread, and its reports are never read. */
    struct workers *workers = exchange->workers =
        must(workers_new(&exchange->control, 1, NULL, NULL));

    exchange->snapshot = snapshot_new(&(struct snapshot_plan){
        .ring_set = (exchange->role == ROLE_UNCHECKED ? site.ring_sets
                                                      : site.with_users)[exchange->settings],
        .router_count = workers_router_count(workers),
        .book = &workers->book,
        .budget = &workers->journals,
        .listener_pools = (int[]){CONFIG_NO_POOL},
        .listener_count = 1,
        .resolve = resolve,
    });
    CHECK(exchange->snapshot->endpoint_count == DUE_SERVERS);
    for (size_t i = 0; i < DUE_SERVERS; i++)
        exchange->snapshot->endpoints[i].server->cas_offset = DUE_CAS_OFFSET;
    workers_install(workers, exchange->snapshot);
}

static void stop_proxy(struct exchange *exchange)
{
    workers_stop(exchange->workers, NULL);
    snapshot_free(exchange->snapshot);
    workers_free(exchange->workers);
    loop_fini(&exchange->control);
}

/* Its peers */

static void peer_init(struct peer *peer, struct exchange *exchange)
{
    *peer = (struct peer){.socket = -1};
    peer->piece_max = (size_t)4 << 2 * roll(exchange, 8);
    peer->send_delay = roll(exchange, 4) == 0 ? 4 : 1;
}

static void peer_close(struct peer *peer)
{
    if (peer->socket >= 0)
        close(peer->socket);
    peer->socket = -1;
}

static void peer_fini(struct peer *peer)
{
    peer_close(peer);
    bytes_fini(&peer->output);
    bytes_fini(&peer->input);
}

static void connect_client(struct peer *peer, struct exchange *exchange, struct slice sends)
{
    int pair[2];
    const int smallest = 1;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    if (roll(exchange, 2))
        CHECK(setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &smallest, sizeof smallest) == 0);
    peer_init(peer, exchange);
    peer->socket = pair[0];
    bytes_add(&peer->output, sends);
    workers_adopt(exchange->workers, pair[1], 0, NULL);
}

/* These four return whether anything moved. */

static bool send_some(struct peer *peer, struct exchange *exchange)
{
    size_t left = peer->output.size - peer->sent;
    if (left == 0)
        return false;
    /* Pieces grow with a backlog, which bounds the number of turns. */
    size_t size = 1 + roll(exchange, peer->piece_max + left / 4);
    ssize_t sent =
        send(peer->socket, peer->output.data + peer->sent, size < left ? size : left, MSG_NOSIGNAL);
    if (sent < 0)
        return false;
    peer->sent += (size_t)sent;
    return true;
}

static bool receive(struct peer *peer)
{
    static char room[64 << 10];
    if (peer->has_ended)
        return false;
    ssize_t size = recv(peer->socket, room, sizeof room, 0);
    if (size > 0)
        bytes_add(&peer->input, (struct slice){room, (size_t)size});
    peer->has_ended = size == 0 || (size < 0 && errno != EAGAIN);
    return size > 0 || peer->has_ended;
}

static bool serve(struct exchange *exchange, size_t number)
{
    struct peer *server = &exchange->servers[number];
    if (server->socket < 0)
        server->socket = accept4(site.listeners[number], NULL, NULL, SOCK_NONBLOCK);
    if (server->socket < 0)
        return false;
    bool has_moved = receive(server);
    CHECK(!server->has_ended);
    struct model_request request;
    while (model_read(&request, slice_after(bytes_all(&server->input), server->taken))) {
        rights_check(&request, exchange->role);
        server->taken += request.size;
        tally_add(&exchange->seen, &request);
        model_answer(&request, DUE_CAS, &server->output);
    }
    return send_some(server, exchange) || has_moved;
}

static bool converse(struct peer *client, struct exchange *exchange)
{
    if (client->socket < 0)
        return false;
    bool has_moved = receive(client);
    return send_some(client, exchange) || has_moved;
}

/* Returns false if nothing moved. Once things are quiet, nobody is slow. */
static bool take_turn(struct exchange *exchange, bool is_quiet)
{
    struct worker *worker = exchange->workers->threads[0];
    workers_nudge(exchange->workers); /* With a letter to read, it does not wait. */
    worker_turn(worker);
    bool has_moved = false;
    for (size_t i = 0; i < DUE_SERVERS; i++) {
        if (is_quiet || roll(exchange, exchange->servers[i].send_delay) == 0)
            has_moved |= serve(exchange, i);
    }
    if (is_quiet || roll(exchange, exchange->client.send_delay) == 0)
        has_moved |= converse(&exchange->client, exchange);
    if (is_quiet || roll(exchange, exchange->bystander.send_delay) == 0)
        has_moved |= converse(&exchange->bystander, exchange);
    return has_moved;
}

static void run_until_quiet(struct exchange *exchange)
{
    const struct list *waiters = &exchange->workers->threads[0]->router.waiters;
    for (unsigned quiet = 0, naps = 0; quiet <= QUIET_TURNS;) {
        if (take_turn(exchange, quiet > 0)) {
            quiet = naps = 0;
        } else if ((exchange->settings & SETTING_MISS_WAIT) && !list_is_empty(waiters)) {
            CHECK(naps++ < NAPS_MAX);
            usleep(100);
            quiet = 1;
        } else {
            quiet++;
        }
    }
}

/* The properties */

/* Replies must not wait for the close, and the close must bring no more. */
static void check_and_close(struct peer *client, struct exchange *exchange, struct tally *asked)
{
    size_t size = client->input.size;
    due_check(bytes_all(&client->output), bytes_all(&client->input),
              value_limit_for(exchange->settings), asked);
    shutdown(client->socket, SHUT_WR);
    run_until_quiet(exchange);
    CHECK(client->has_ended && client->input.size == size);
}

static struct tally_excuses excuses_of(const struct exchange *exchange)
{
    const struct worker *worker = exchange->workers->threads[0];
    struct tally_excuses excuses = {.may_repeat =
                                        (exchange->settings & SETTING_MISS_WAIT) ||
                                        counter_read(&worker->host.counters.wrong_guesses) > 0,
                                    .may_copy = exchange->settings & SETTING_HOT_KEY_TTL};
    for (size_t i = 0; i < DUE_SERVERS; i++) {
        const struct server *server = exchange->snapshot->endpoints[i].server;
        excuses.shared += counter_read(&server->stats[worker->router.number].shared_gets);
    }
    return excuses;
}

/* Each server has read only whole requests, and the proxy has found no fault with its replies. */
static void check_at_rest(const struct exchange *exchange)
{
    for (size_t i = 0; i < DUE_SERVERS; i++) {
        const struct peer *server = &exchange->servers[i];
        CHECK(server->taken == server->input.size && server->sent == server->output.size);
        CHECK(exchange->snapshot->endpoints[i].server->complaints == 0);
    }
    CHECK(workers_client_count(exchange->workers) == 0);
    /* Copies outlast their clients. */
    struct worker *worker = exchange->workers->threads[0];
    struct client_host *host = &worker->host;
    if (host->hot_cache) {
        hot_cache_free(host->hot_cache);
        host->hot_cache = hot_cache_new(host->router, host->write_marks);
    }
    CHECK(worker->loop.heap.used == 0);
}

/* Of a client that leaves early, it is unknown how much the servers should see. */
static void play(struct exchange *exchange, struct slice input, bool leaves_early)
{
    connect_client(&exchange->client, exchange, input);
    connect_client(&exchange->bystander, exchange, SLICE(BYSTANDER_SENDS));
    if (leaves_early) {
        for (unsigned turns = 1 + roll(exchange, 8); turns > 0; turns--)
            take_turn(exchange, false);
        peer_close(&exchange->client);
    }
    run_until_quiet(exchange);
    struct tally asked = {0};
    check_and_close(&exchange->bystander, exchange, &asked);
    if (!leaves_early) {
        check_and_close(&exchange->client, exchange, &asked);
        tally_check(&exchange->seen, &asked, excuses_of(exchange));
    }
    tally_fini(&asked);
    check_at_rest(exchange);
    peer_fini(&exchange->client);
    peer_fini(&exchange->bystander);
}

/* A client whose guesses are being slowed outlasts this, so the proxy need not come to rest. */
static void play_role(struct exchange *exchange, struct slice input)
{
    bool is_binary = slice_starts_with(input, SLICE("\x80"));
    struct peer *client = &exchange->client;
    connect_client(client, exchange, SLICE(""));
    rights_add_login(&client->output, exchange->role, is_binary);
    bytes_add(&client->output, input);
    peer_init(&exchange->bystander, exchange);
    run_until_quiet(exchange);
    rights_check_login(bytes_all(&client->input), exchange->role, is_binary);
    for (size_t i = 0; i < DUE_SERVERS; i++)
        CHECK(exchange->servers[i].taken == exchange->servers[i].input.size);
    peer_fini(client);
}

static void run(struct slice input, enum role role, unsigned settings)
{
    struct exchange exchange = {
        .dice = XXH64(input.data, input.size, role), .role = role, .settings = settings};
    start_proxy(&exchange);
    for (size_t i = 0; i < DUE_SERVERS; i++)
        peer_init(&exchange.servers[i], &exchange);
    if (role == ROLE_UNCHECKED)
        play(&exchange, input, false);
    else
        play_role(&exchange, input);
    if (role == ROLE_UNCHECKED && roll(&exchange, 4) == 0)
        play(&exchange, input, true);
    stop_proxy(&exchange);
    tally_fini(&exchange.seen);
    for (size_t i = 0; i < DUE_SERVERS; i++)
        peer_fini(&exchange.servers[i]);
}

void fuzz_exchange(struct slice input)
{
    size_t huge = 0;
    for (size_t i = 0; i < input.size; i++)
        huge += input.data[i] == MODEL_HUGE;
    if (huge > HUGE_MAX)
        return;
    if (!site.ring_sets[0])
        open_site();
    unsigned first = input.size > 0 ? (unsigned char)input.data[0] : 0;
    unsigned settings = first < SETTING_HUGE_VALUES ? first : 0;
    input = slice_after(input, settings != 0);
    settings |= huge > 0 ? SETTING_HUGE_VALUES : 0;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        run(input, role, settings);
}
