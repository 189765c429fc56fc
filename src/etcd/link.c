/* evhttp goes on using a connection after its callbacks, and may call them from within a request.
 * So they only take notes, and activate the link's event, which does the rest.
 *
 *   IDLE --post--> FINDING --an address--> ASKING --the end of the reply--> IDLE
 *     |                                    ^ |  ^
 *     +--post, while still connected-------+ +--+ no connection: the next address
 */
#include "etcd/link.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <event2/http.h>
#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/tls_profile.h"
#include "net/loop.h"
#include "net/socket.h"
#include "net/tls.h"
#include "net/tls_failure.h"

#define REPLY_SIZE_MAX ((size_t)64 << 20)
#define HEADERS_SIZE_MAX (64 << 10)
#define TOO_LARGE "its reply is larger than 64MB, or is not valid HTTP"
/* evhttp's timeout cannot be turned off. */
#define TEN_YEARS (10 * 365 * 86400)

/* Notes from evhttp */

/* `problem` may be NULL. */
static void end(struct etcd_link *link, const char *problem)
{
    if (!link->has_ended && problem)
        link->problem = must(strdup(problem));
    link->has_ended = true;
    event_active(link->waiter.event, 0, 0);
}

/* NULL if TLS has not failed. libevent has taken OpenSSL's errors off the thread's queue. */
static const char *describe_tls_failure(struct etcd_link *link, char text[TLS_FAILURE_SIZE])
{
    struct bufferevent *stream = evhttp_connection_get_bufferevent(link->connection);
    unsigned long error = link->host->tls ? bufferevent_get_openssl_error(stream) : 0;
    while (error != 0 && ERR_GET_LIB(error) != ERR_LIB_SSL)
        error = bufferevent_get_openssl_error(stream);
    if (error == 0)
        return NULL;
    ERR_raise(ERR_LIB_SSL, ERR_GET_REASON(error));
    tls_failure_describe(bufferevent_openssl_get_ssl(stream), text);
    ERR_clear_error();
    return text;
}

static void end_for_connection(struct etcd_link *link, int error)
{
    char text[TLS_FAILURE_SIZE];
    if (describe_tls_failure(link, text))
        end(link, text);
    else if (link->has_closed && !link->host->tls && link->status == 0)
        end(link, "it closed the connection with no reply; perhaps it is not etcd, or it expects "
                  "https://");
    else if (link->has_closed)
        end(link, "it closed the connection");
    else if (error == ECONNREFUSED)
        end(link, "it refused the connection");
    else if (error == 0 || error == EINPROGRESS || error == EAGAIN || error == ECONNRESET)
        end(link, link->host->tls ? "it hung up during the TLS handshake" : "it hung up");
    else
        end(link, strerror(error));
}

static void on_error(enum evhttp_request_error error, void *argument)
{
    if (error == EVREQ_HTTP_DATA_TOO_LONG)
        end(argument, TOO_LARGE);
    else if (error == EVREQ_HTTP_INVALID_HEADER)
        end(argument, "it is not etcd: its reply is not HTTP");
    else
        end_for_connection(argument, errno);
}

static void on_chunk(struct evhttp_request *request, void *argument)
{
    struct etcd_link *link = argument;
    struct evbuffer *chunk = evhttp_request_get_input_buffer(request);
    link->status = evhttp_request_get_response_code(request);
    link->received += evbuffer_get_length(chunk);
    evbuffer_add_buffer(link->reply, chunk);
    /* evhttp's limit is on the whole body, and what has been drained of a watch must not count. */
    size_t drained = link->received - evbuffer_get_length(link->reply);
    evhttp_connection_set_max_body_size(link->connection, (ev_ssize_t)(drained + REPLY_SIZE_MAX));
    event_active(link->waiter.event, 0, 0);
}

/* `request` is NULL after on_error, and has no status if the connection was refused. */
static void on_done(struct evhttp_request *request, void *argument)
{
    struct etcd_link *link = argument;
    if (request && evhttp_request_get_response_code(request) == 0) {
        end_for_connection(link, ECONNREFUSED);
    } else if (request) {
        on_chunk(request, link);
        end(link, NULL);
    }
}

static void on_close(struct evhttp_connection *connection, void *argument)
{
    (void)connection;
    ((struct etcd_link *)argument)->has_closed = true;
}

/* Connecting and asking */

static void disconnect(struct etcd_link *link)
{
    if (link->connection)
        evhttp_connection_free(link->connection);
    link->connection = NULL;
    link->has_closed = false;
}

static void forget_reply(struct etcd_link *link)
{
    evbuffer_drain(link->reply, evbuffer_get_length(link->reply));
    free(link->problem);
    link->problem = NULL;
    link->status = 0;
    link->received = 0;
    link->has_ended = false;
}

static void ask(struct etcd_link *link)
{
    struct evhttp_request *request = must(evhttp_request_new(on_done, link));
    evhttp_request_set_chunked_cb(request, on_chunk);
    evhttp_request_set_error_cb(request, on_error);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Host", link->host->authority);
    evhttp_add_header(headers, "Content-Type", "application/json");
    /* A node without a leader then fails at once, and ends its watches. */
    evhttp_add_header(headers, "Grpc-Metadata-Hasleader", "true");
    if (*link->token)
        evhttp_add_header(headers, "Authorization", link->token);
    evbuffer_add(evhttp_request_get_output_buffer(request), link->body, strlen(link->body));

    link->stage = ETCD_LINK_ASKING;
    evhttp_connection_set_max_body_size(link->connection, (ev_ssize_t)REPLY_SIZE_MAX);
    if (evhttp_make_request(link->connection, request, EVHTTP_REQ_POST, link->path) != 0) {
        end_for_connection(link, errno);
        evhttp_request_free(request);
    }
}

/* NULL if OpenSSL refuses the name. */
static struct bufferevent *new_tls_stream(const struct etcd_host *host)
{
    SSL *ssl = must(SSL_new(host->tls->context));
    /* libevent would not notice the records that OpenSSL had read ahead. */
    SSL_set_read_ahead(ssl, 0);
    if (!tls_expect_name(ssl, host->tls->name)) {
        SSL_free(ssl);
        return NULL;
    }
    return must(bufferevent_openssl_socket_new(host->loop->base, -1, ssl,
                                               BUFFEREVENT_SSL_CONNECTING,
                                               BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS));
}

static void connect_and_ask(struct etcd_link *link)
{
    const struct etcd_host *host = link->host;
    const struct socket_address *address =
        &host->found.addresses[link->address % host->found.address_count];
    char ip[SOCKET_ADDRESS_TEXT_SIZE] = "";
    getnameinfo(&address->any, address->size, ip, sizeof ip, NULL, 0, NI_NUMERICHOST);
    struct bufferevent *stream = host->tls ? new_tls_stream(host) : NULL;
    link->stage = ETCD_LINK_ASKING;
    link->tries++;
    if (host->tls && !stream) {
        end(link, "TLS: its name cannot be verified");
        return;
    }
    link->connection = must(
        evhttp_connection_base_bufferevent_new(host->loop->base, NULL, stream, ip, host->port));
    evhttp_connection_set_timeout(link->connection, TEN_YEARS);
    evhttp_connection_set_max_headers_size(link->connection, HEADERS_SIZE_MAX);
    evhttp_connection_set_closecb(link->connection, on_close, link);
    ask(link);
    int socket = bufferevent_getfd(evhttp_connection_get_bufferevent(link->connection));
    if (socket >= 0)
        socket_adopt(socket);
}

/* The link's own event */

static void after_finding(struct etcd_link *link)
{
    if (link->host->found.address_count > 0) {
        link->address = link->host->first_address;
        connect_and_ask(link);
        return;
    }
    char *problem = must_format("its name was not found (%s)", link->host->lookup_error);
    link->stage = ETCD_LINK_IDLE;
    end(link, problem);
    free(problem);
}

static void pass_address(struct etcd_link *link)
{
    if (link->host->first_address == link->address)
        link->host->first_address++;
    link->address++;
}

static void after_asking(struct etcd_link *link)
{
    bool is_unsent = link->problem && !link->has_closed;
    if (link->problem) {
        disconnect(link);
        pass_address(link);
    }
    if (is_unsent && link->tries < link->host->found.address_count) {
        forget_reply(link);
        connect_and_ask(link);
        return;
    }
    if (link->has_ended)
        link->stage = ETCD_LINK_IDLE;
    link->callback(link->context);
}

static void on_news(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct etcd_link *link = argument;
    if (link->stage == ETCD_LINK_FINDING)
        after_finding(link);
    else if (link->stage == ETCD_LINK_ASKING)
        after_asking(link);
    else
        link->callback(link->context);
}

struct etcd_link *etcd_link_new(struct etcd_host *host)
{
    struct etcd_link *link = must_calloc(1, sizeof *link);
    link->host = etcd_host_retain(host);
    link->reply = must(evbuffer_new());
    link->waiter.event = must(event_new(host->loop->base, -1, 0, on_news, link));
    list_init(&link->waiter.link);
    list_init(&link->idle);
    return link;
}

void etcd_link_free(struct etcd_link *link)
{
    disconnect(link);
    list_remove(&link->idle);
    list_remove(&link->waiter.link);
    event_free(link->waiter.event);
    evbuffer_free(link->reply);
    etcd_host_release(link->host);
    free(link->problem);
    free(link->token);
    free(link);
}

void etcd_link_post(struct etcd_link *link, const char *path, const char *token, const char *body,
                    etcd_link_callback *callback, void *context)
{
    forget_reply(link);
    free(link->token);
    link->token = must(strdup(token ? token : ""));
    link->path = path;
    link->body = body;
    link->callback = callback;
    link->context = context;
    link->tries = 0;
    if (link->connection && !link->has_closed) {
        ask(link);
        return;
    }
    disconnect(link);
    link->stage = ETCD_LINK_FINDING;
    etcd_host_find(link->host, &link->waiter);
}

const char *etcd_link_give_up(struct etcd_link *link)
{
    if (link->stage == ETCD_LINK_FINDING)
        return "its name was not found in time";
    pass_address(link);
    return "no answer in time";
}
