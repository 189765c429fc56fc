/* A relay that stands for the distance between a proxy and its servers. It holds each piece that a
 * client sends for a fixed time, and passes replies on at once: to the client that is the same as
 * half the time in each direction, at half the timers. It has no limit on bandwidth. */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/list.h"
#include "base/slice.h"
#include "tool.h"

#define USAGE                                                                                      \
    "usage: delay MICROSECONDS PORT SERVER_PORT [PORT SERVER_PORT]...\n"                           \
    "Relays each PORT of 127.0.0.1 to its SERVER_PORT, and adds that time to a round trip.\n"

#define SOCKETS_MAX 4096
#define RECEIVE_SIZE (256 * 1024)
#define EVENTS_PER_TURN 64

/* What one read gave. An empty piece is the end of its stream. */
struct piece {
    struct list link;
    struct end *to;
    int64_t due;
    struct slice rest;
    char data[];
};

/* A socket: a listener, or one of the two ends of a relayed connection. */
struct end {
    int socket;
    uint16_t server_port; /* of a listener */
    struct end *other;
    bool faces_client;
    bool is_reading;
    bool is_shut;
    uint32_t events;     /* that epoll watches for */
    struct list backlog; /* pieces that are due, and wait for room in the socket */
};

struct relay {
    int epoll;
    int64_t delay;
    struct list held;             /* pieces, in the order in which they fall due */
    struct end ends[SOCKETS_MAX]; /* by descriptor */
};

/* epoll reports a hang-up whether asked or not, so an end that waits for nothing is taken out. */
static void watch(struct relay *relay, struct end *end)
{
    struct epoll_event event = {
        .events = (end->is_reading ? EPOLLIN : 0) | (list_is_empty(&end->backlog) ? 0 : EPOLLOUT),
        .data.ptr = end,
    };
    if (event.events == end->events)
        return;
    int change = end->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (epoll_ctl(relay->epoll, event.events ? change : EPOLL_CTL_DEL, end->socket, &event) < 0)
        err(EXIT_FAILURE, "epoll_ctl");
    end->events = event.events;
}

static struct end *add_end(struct relay *relay, int socket)
{
    if (socket >= SOCKETS_MAX)
        errx(EXIT_FAILURE, "more than %d sockets", SOCKETS_MAX);
    struct end *end = &relay->ends[socket];
    *end = (struct end){.socket = socket, .is_reading = true};
    list_init(&end->backlog);
    watch(relay, end);
    return end;
}

static void accept_client(struct relay *relay, const struct end *listener)
{
    int socket = accept(listener->socket, NULL, NULL);
    if (socket < 0)
        err(EXIT_FAILURE, "accept");
    struct end *client = add_end(relay, socket);
    struct end *server = add_end(relay, tool_connect(listener->server_port));
    client->faces_client = true;
    client->other = server;
    server->other = client;
}

/* Returns what the socket has no room for. A peer that has gone takes everything. */
static struct slice send_some(const struct end *end, struct slice bytes)
{
    ssize_t size = send(end->socket, bytes.data, bytes.size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size < 0)
        return errno == EAGAIN ? bytes : SLICE("");
    return slice_after(bytes, (size_t)size);
}

static void flush(struct relay *relay, struct end *end)
{
    LIST_EACH (link, &end->backlog) {
        struct piece *piece = CONTAINER_OF(link, struct piece, link);
        if (piece->rest.size == 0) {
            shutdown(end->socket, SHUT_WR);
            end->is_shut = true;
        } else {
            piece->rest = send_some(end, piece->rest);
            if (piece->rest.size > 0)
                break;
        }
        list_remove(link);
        free(piece);
    }
    watch(relay, end);
    if (end->is_shut && end->other->is_shut) {
        close(end->socket);
        close(end->other->socket);
    }
}

static struct list *piece_new(struct end *to, struct slice bytes, int64_t due)
{
    struct piece *piece = must(malloc(sizeof(*piece) + bytes.size));
    *piece = (struct piece){.to = to, .due = due};
    piece->rest = slice_between(piece->data, put_slice(piece->data, bytes));
    return &piece->link;
}

static void receive(struct relay *relay, struct end *end)
{
    char buffer[RECEIVE_SIZE];
    ssize_t size = recv(end->socket, buffer, sizeof(buffer), MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN)
        return;
    struct slice bytes = {buffer, size > 0 ? (size_t)size : 0};
    end->is_reading = size > 0;
    watch(relay, end);

    struct end *to = end->other;
    if (end->faces_client) {
        list_append(&relay->held, piece_new(to, bytes, clock_now() + relay->delay));
        return;
    }
    if (size > 0 && list_is_empty(&to->backlog)) {
        bytes = send_some(to, bytes);
        if (bytes.size == 0)
            return;
    }
    list_append(&to->backlog, piece_new(to, bytes, 0));
    flush(relay, to);
}

/* Returns the microseconds until the next piece is due, or -1 if none is held. */
static int64_t release_due(struct relay *relay)
{
    LIST_EACH (link, &relay->held) {
        struct piece *piece = CONTAINER_OF(link, struct piece, link);
        int64_t left = piece->due - clock_now();
        if (left > 0)
            return left;
        list_remove(link);
        list_append(&piece->to->backlog, link);
        flush(relay, piece->to);
    }
    return -1;
}

static void take_turn(struct relay *relay)
{
    int64_t left = release_due(relay);
    const struct timespec timeout = {left / SECOND, left % SECOND * 1000};
    struct epoll_event events[EVENTS_PER_TURN];
    int count =
        epoll_pwait2(relay->epoll, events, EVENTS_PER_TURN, left < 0 ? NULL : &timeout, NULL);
    if (count < 0 && errno != EINTR)
        err(EXIT_FAILURE, "epoll_pwait2");
    /* An earlier event of the turn may have closed an end, which then waits for nothing. */
    for (int i = 0; i < count; i++) {
        struct end *end = events[i].data.ptr;
        if (end->events & EPOLLOUT)
            flush(relay, end);
        if (end->server_port)
            accept_client(relay, end);
        else if (end->is_reading)
            receive(relay, end);
    }
}

int main(int argc, char **argv)
{
    if (argc < 4 || argc % 2 != 0) {
        fputs(USAGE, stderr);
        return EXIT_USAGE;
    }
    static struct relay relay;
    relay.delay = (int64_t)tool_number("MICROSECONDS", argv[1], SECOND);
    relay.epoll = epoll_create1(0);
    list_init(&relay.held);
    /* By default, the kernel lets a timer be 50 microseconds late. */
    if (relay.epoll < 0 || prctl(PR_SET_TIMERSLACK, 1UL) < 0)
        err(EXIT_FAILURE, "cannot start");
    for (int i = 2; i < argc; i += 2) {
        uint16_t port = (uint16_t)tool_number("PORT", argv[i], UINT16_MAX);
        uint16_t server_port = (uint16_t)tool_number("SERVER_PORT", argv[i + 1], UINT16_MAX);
        add_end(&relay, tool_listen(port))->server_port = server_port;
    }
    for (;;)
        take_turn(&relay);
}
