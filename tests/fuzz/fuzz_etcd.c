/* etcd's answers, from a listener of our own on loopback. The first byte chooses the request, and a
 * capital letter adds a login. The rest is sent a piece at a time, with a NUL between two. Unless
 * the first starts with "HTTP/", each becomes a reply's body, or a chunk of the watch's stream. */
#include <ctype.h>
#include <event2/event.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "etcd/etcd.h"
#include "net/loop.h"
#include "route/ring_set.h"
#include "site.h"

#define TIMEOUT (60 * SECOND)
#define PIECES_MAX 16
/* Enough for the proxy to connect, ask, read and run its callback. */
#define TURNS 4

static int listener = -1;
static struct ring_set *files[2]; /* without a login, and with one */

struct talk {
    struct loop loop;
    int socket;
    bool is_watch;
    bool has_request; /* that has had no status line */
    bool is_streaming;
    bool has_ended;
};

static void open_listener(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CHECK(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 8) == 0 &&
          getsockname(listener, (struct sockaddr *)&address, &size) == 0);
    /* Connections inherit these. A reset leaves no port waiting. */
    setsockopt(listener, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        char *text = must_format("pools: {main: {servers: [x]}}\n"
                                 "cluster: {name: test, etcd: ['http://127.0.0.1:%d']%s}\n",
                                 ntohs(address.sin_port),
                                 i ? ", login: {user: u, password: the-password}" : "");
        files[i] = site_load(text);
        free(text);
    }
}

/* A request has one callback, and a watch has none after its error. */
static void on_reply(void *context, const struct etcd_reply *reply)
{
    struct talk *talk = context;
    CHECK(!talk->has_ended);
    talk->has_ended = reply->error || !talk->is_watch;
    CHECK(!reply->error || (!strchr(reply->error, '\n') && reply->pair_count == 0));
    CHECK(talk->has_ended || reply->pair_count > 0);
    for (const struct etcd_pair *pair = reply->pairs;
         pair && pair < reply->pairs + reply->pair_count; pair++) {
        CHECK(pair->key && (!pair->value.data || pair->value.data[pair->value.size] == '\0'));
        CHECK(!talk->is_watch || pair->modified == reply->revision);
    }
}

static void hang_up(struct talk *talk)
{
    if (talk->socket >= 0)
        close(talk->socket);
    talk->socket = -1;
}

static void let_run(struct talk *talk)
{
    for (int turn = 0; turn < TURNS; turn++) {
        event_base_loop(talk->loop.base, EVLOOP_NONBLOCK);
        for (int next; (next = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
            hang_up(talk);
            talk->socket = next;
        }
        char request[4096];
        ssize_t size = talk->socket < 0 ? 0 : read(talk->socket, request, sizeof request);
        if (size > 0) {
            talk->has_request = true;
            talk->is_streaming = memmem(request, (size_t)size, "/v3/watch", strlen("/v3/watch"));
        }
    }
}

static void say(struct talk *talk, struct slice bytes)
{
    if (talk->socket >= 0)
        send(talk->socket, bytes.data, bytes.size, MSG_NOSIGNAL);
}

static void say_as_body(struct talk *talk, struct slice piece)
{
    char size[32];
    snprintf(size, sizeof size, "%zx\r\n", piece.size);
    if (talk->has_request)
        say(talk, SLICE("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"));
    talk->has_request = false;
    say(talk, slice_of(size));
    say(talk, piece);
    say(talk, talk->is_streaming || piece.size == 0 ? SLICE("\r\n") : SLICE("\r\n0\r\n\r\n"));
}

static void ask(struct etcd *etcd, struct talk *talk, int letter)
{
    talk->is_watch = letter == 'w';
    if (talk->is_watch)
        etcd_watch(etcd, "/mcring/", 1, on_reply, talk);
    else if (letter == 'g')
        etcd_grant(etcd, 2, TIMEOUT, on_reply, talk);
    else if (letter == 'k')
        etcd_keep_alive(etcd, 1, TIMEOUT, on_reply, talk);
    else
        etcd_commit(etcd, etcd_txn_new(), TIMEOUT, on_reply, talk);
}

void fuzz_etcd(struct slice input)
{
    if (listener < 0)
        open_listener();
    if (input.size == 0)
        return;
    int letter = (unsigned char)input.data[0];
    input = slice_after(input, 1);
    struct talk talk = {.socket = -1};
    CHECK(loop_init(&talk.loop));
    struct etcd *etcd = etcd_new(&talk.loop, ring_set_config(files[isupper(letter) != 0]));
    ask(etcd, &talk, tolower(letter));
    let_run(&talk);
    void (*tell)(struct talk *, struct slice) =
        slice_starts_with(input, SLICE("HTTP/")) ? say : say_as_body;
    for (int i = 0; i < PIECES_MAX && input.size > 0 && !talk.has_ended; i++) {
        tell(&talk, fuzz_next_piece(&input, '\0'));
        let_run(&talk);
    }
    /* With nobody left to answer, it has to end. */
    for (int64_t deadline = clock_now() + TIMEOUT / 2; !talk.has_ended; let_run(&talk)) {
        hang_up(&talk);
        CHECK(clock_now() < deadline);
    }
    hang_up(&talk);
    etcd_free(etcd);
    loop_fini(&talk.loop);
}
