/* evhttp parses and answers. It limits neither the number of connections nor their total time or
 * input, so each one is followed here as an http_client, which makes one request. */
#include "admin/admin.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdlib.h>

#include "admin/pages.h"
#include "admin/status.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/acceptor.h"
#include "net/loop.h"
#include "net/socket.h"

#define HEADERS_SIZE_MAX (16 << 10)
/* Above the headers' limit, so that evhttp gets to refuse those in words. */
#define INPUT_SIZE_MAX (64 << 10)
#define CLIENT_TIME_MAX (10 * SECOND)
/* While every place is taken, so that idle connections cannot keep a probe out. */
#define CLIENT_TIME_WHEN_FULL (250 * MILLISECOND)
#define TICK (250 * MILLISECOND)
#define HTTP_BAD_METHOD 405

struct http_client {
    struct admin *admin;
    struct bufferevent *stream; /* NULL while the place is free */
    struct evhttp_connection *connection;
    struct event *arrival;
    struct event *dismissal;
    int64_t began;
    size_t received;
};

struct admin {
    struct loop *loop;
    struct evhttp *http;
    struct evhttp_bound_socket *bound; /* NULL while it does not listen */
    struct socket_address address;
    struct event *tick;
    struct http_client clients[ADMIN_CLIENTS_MAX];
    struct status *(*gather)(void *context);
    void *context;
};

/* Clients */

static struct http_client *find_place(struct admin *admin)
{
    for (size_t i = 0; i < ADMIN_CLIENTS_MAX; i++) {
        if (!admin->clients[i].stream)
            return &admin->clients[i];
    }
    return NULL;
}

static void accept_while_room(struct admin *admin)
{
    if (!admin->bound)
        return;
    struct evconnlistener *listener = evhttp_bound_socket_get_listener(admin->bound);
    if (find_place(admin))
        evconnlistener_enable(listener);
    else
        evconnlistener_disable(listener);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *argument)
{
    (void)input;
    struct http_client *client = argument;
    client->received += change->n_added;
    if (client->received > INPUT_SIZE_MAX)
        event_active(client->dismissal, 0, 0);
}

static void on_departure(struct evhttp_connection *connection, void *argument)
{
    struct http_client *client = argument;
    if (connection)
        evhttp_connection_set_closecb(connection, NULL, NULL);
    evbuffer_remove_cb(bufferevent_get_input(client->stream), on_input, client);
    event_del(client->dismissal);
    client->stream = NULL;
    client->connection = NULL;
    accept_while_room(client->admin);
}

static void on_dismissal(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    evhttp_connection_free(((struct http_client *)argument)->connection);
}

/* Before the first request, evhttp shows a connection only as its stream's callback argument. That
 * is NULL if it has already given the connection up, and closed the socket. */
static void on_arrival(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct http_client *client = argument;
    struct bufferevent *stream = client->stream;
    void *connection;
    bufferevent_getcb(stream, NULL, NULL, NULL, &connection);
    client->connection = connection;
    if (connection) {
        evhttp_connection_set_closecb(connection, on_departure, client);
    } else {
        bufferevent_setfd(stream, -1);
        on_departure(NULL, client);
    }
    bufferevent_decref(stream);
}

static struct bufferevent *on_accept(struct event_base *base, void *argument)
{
    struct admin *admin = argument;
    struct http_client *client = find_place(admin);
    /* Unless the stream owns the socket, evhttp closes one that it gives up twice. */
    client->stream = must(bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE));
    client->began = loop_now(admin->loop);
    client->received = 0;
    must(evbuffer_add_cb(bufferevent_get_input(client->stream), on_input, client));
    bufferevent_incref(client->stream);
    event_active(client->arrival, 0, 0);
    accept_while_room(admin);
    return client->stream;
}

/* Left enabled, the listener would fail again at once. The next tick enables it. */
static void on_accept_error(struct evconnlistener *listener, void *argument)
{
    (void)argument;
    LOG_LIMITED(LOG_WARNING, "cannot accept a visitor of the admin pages: %s", strerror(errno));
    evconnlistener_disable(listener);
}

static void on_tick(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct admin *admin = argument;
    int64_t allowed = find_place(admin) ? CLIENT_TIME_MAX : CLIENT_TIME_WHEN_FULL;
    bool has_clients = false;
    for (struct http_client *client = admin->clients; client < admin->clients + ADMIN_CLIENTS_MAX;
         client++) {
        if (client->connection && loop_now(admin->loop) - client->began >= allowed)
            evhttp_connection_free(client->connection);
        has_clients |= client->stream != NULL;
    }
    accept_while_room(admin);
    if (admin->bound || has_clients)
        loop_set_timer(admin->tick, TICK);
}

/* Requests */

static void add_header(struct evhttp_request *request, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), name, value);
}

/* Returns the HTTP status. */
static int write_answer(struct admin *admin, struct evhttp_request *request, FILE *out,
                        const char **content_type)
{
    if (!(evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD))) {
        add_header(request, "Allow", "GET, HEAD");
        fputs("these pages are read-only; use GET or HEAD\n", out);
        return HTTP_BAD_METHOD;
    }
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    const struct page *page = pages_find(path ? path : "");
    if (!page) {
        pages_write_missing(out);
        return HTTP_NOTFOUND;
    }
    *content_type = page->content_type;
    if (page->policy) {
        char *policy = page->policy();
        add_header(request, "Content-Security-Policy", policy);
        free(policy);
    }
    struct status *status = admin->gather(admin->context);
    page->write(out, status);
    int code = !page->is_ok || page->is_ok(status) ? HTTP_OK : HTTP_SERVUNAVAIL;
    status_free(status);
    return code;
}

/* evhttp ignores `Connection: close` after CONNECT. */
static void on_answered(struct evhttp_request *request, void *argument)
{
    struct admin *admin = argument;
    for (struct http_client *client = admin->clients; client < admin->clients + ADMIN_CLIENTS_MAX;
         client++) {
        if (client->connection == evhttp_request_get_connection(request))
            event_active(client->dismissal, 0, 0);
    }
}

static void on_request(struct evhttp_request *request, void *argument)
{
    evhttp_request_set_on_complete_cb(request, on_answered, argument);
    char *body;
    size_t size;
    const char *content_type = PAGE_TEXT;
    FILE *out = must(open_memstream(&body, &size));
    int code = write_answer(argument, request, out, &content_type);
    fclose(out);
    /* evhttp would send a body in answer to HEAD too. */
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(request), body, size);
    free(body);
    char *length = must_format("%zu", size);
    add_header(request, "Content-Length", length);
    add_header(request, "Content-Type", content_type);
    add_header(request, "X-Content-Type-Options", "nosniff");
    add_header(request, "Cache-Control", "no-store");
    add_header(request, "Connection", "close");
    free(length);
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    evhttp_send_reply(request, code, NULL, NULL);
    /* evhttp would take the end of the input for a departure, and cut the page short. */
    bufferevent_disable(evhttp_connection_get_bufferevent(connection), EV_READ);
}

/* Listening */

static void stop_listening(struct admin *admin)
{
    if (admin->bound)
        evhttp_del_accept_socket(admin->http, admin->bound);
    admin->bound = NULL;
    admin->address = (struct socket_address){0};
}

static bool move_to(struct admin *admin, const struct socket_address *address,
                    struct log_errors *errors)
{
    int socket = acceptor_listen(admin->loop, address, -1);
    if (socket < 0) {
        char name[SOCKET_ADDRESS_TEXT_SIZE];
        const char *cause = strerror(errno);
        log_error(errors, "cannot serve the admin pages on %s: %s; choose another address",
                  socket_address_format(address, name), cause);
        return false;
    }
    stop_listening(admin);
    struct evconnlistener *listener = must(evconnlistener_new(
        admin->loop->base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, socket));
    evconnlistener_set_error_cb(listener, on_accept_error);
    admin->bound = must(evhttp_bind_listener(admin->http, listener));
    admin->address = *address;
    accept_while_room(admin);
    loop_set_timer(admin->tick, TICK);
    return true;
}

int admin_socket(const struct admin *admin)
{
    return admin->bound ? evhttp_bound_socket_get_fd(admin->bound) : -1;
}

bool admin_listen(struct admin *admin, const struct socket_address *address,
                  struct log_errors *errors)
{
    struct socket_address old = admin->address;
    if (address->size == 0) {
        stop_listening(admin);
        return true;
    }
    if (admin->bound && socket_address_compare(&old, address) == 0)
        return true;
    /* To go from 127.0.0.1:9150 to 0.0.0.0:9150 or back, the old socket has to close first. */
    if (admin->bound && socket_address_overlaps(&old, address))
        stop_listening(admin);
    if (move_to(admin, address, errors))
        return true;
    if (old.size > 0 && !admin->bound)
        move_to(admin, &old, errors);
    return false;
}

struct admin *admin_new(struct loop *loop, struct status *(*gather)(void *context), void *context)
{
    struct admin *admin = must_calloc(1, sizeof *admin);
    *admin = (struct admin){.loop = loop, .gather = gather, .context = context};
    admin->tick = must(evtimer_new(loop->base, on_tick, admin));
    for (struct http_client *client = admin->clients; client < admin->clients + ADMIN_CLIENTS_MAX;
         client++) {
        client->admin = admin;
        client->arrival = must(evtimer_new(loop->base, on_arrival, client));
        client->dismissal = must(evtimer_new(loop->base, on_dismissal, client));
    }
    admin->http = must(evhttp_new(loop->base));
    /* evhttp's own refusal of a method is 501, and does not say which are allowed. */
    evhttp_set_allowed_methods(admin->http, UINT16_MAX);
    evhttp_set_max_headers_size(admin->http, HEADERS_SIZE_MAX);
    evhttp_set_max_body_size(admin->http, 0);
    evhttp_set_bevcb(admin->http, on_accept, admin);
    evhttp_set_gencb(admin->http, on_request, admin);
    return admin;
}

void admin_free(struct admin *admin)
{
    stop_listening(admin);
    evhttp_free(admin->http);
    for (size_t i = 0; i < ADMIN_CLIENTS_MAX; i++) {
        event_free(admin->clients[i].arrival);
        event_free(admin->clients[i].dismissal);
    }
    event_free(admin->tick);
    free(admin);
}
