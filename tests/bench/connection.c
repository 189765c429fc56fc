#include "connection.h"

#include <assert.h>
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "tool.h"

#define RECEIVE_SIZE (256 * 1024)
#define EXCERPT_BYTES 48
#define EXCERPT_TEXT_SIZE (EXCERPT_BYTES * sizeof("\\xff"))

struct sent {
    struct request request;
    int64_t time;
};

struct connection {
    int socket;
    SSL *tls; /* or NULL */
    char *output;
    char *output_end;

    struct sent *queue; /* a ring */
    unsigned capacity;
    unsigned oldest;
    unsigned in_flight;

    /* How much of the oldest request's reply has come. */
    unsigned part;
    size_t offset;
};

struct connection *connection_new(uint16_t port, unsigned depth_max, size_t request_size_max)
{
    struct connection *connection = must_calloc(1, sizeof(*connection));
    connection->socket = tool_connect(port);
    connection->output = must_calloc(depth_max, request_size_max);
    connection->output_end = connection->output;
    connection->queue = must_calloc(depth_max, sizeof(struct sent));
    connection->capacity = depth_max;
    return connection;
}

void connection_start_tls(struct connection *connection)
{
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    setsockopt(connection->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    SSL_CTX *context = must(SSL_CTX_new(TLS_client_method()));
    connection->tls = must(SSL_new(context));
    SSL_CTX_free(context);
    if (SSL_set_fd(connection->tls, connection->socket) != 1 || SSL_connect(connection->tls) != 1)
        errx(EXIT_FAILURE, "the TLS handshake failed");
}

void connection_free(struct connection *connection)
{
    SSL_free(connection->tls);
    close(connection->socket);
    free(connection->queue);
    free(connection->output);
    free(connection);
}

int connection_socket(const struct connection *connection)
{
    return connection->socket;
}

unsigned connection_in_flight(const struct connection *connection)
{
    return connection->in_flight;
}

void connection_queue(struct connection *connection, const struct request *request, int64_t now)
{
    assert(connection->in_flight < connection->capacity);
    unsigned place = (connection->oldest + connection->in_flight++) % connection->capacity;
    connection->queue[place] = (struct sent){*request, now};
    connection->output_end = request_put(connection->output_end, request);
}

void connection_flush(struct connection *connection)
{
    struct slice rest = slice_between(connection->output, connection->output_end);
    while (rest.size > 0) {
        ssize_t size = connection->tls
                           ? SSL_write(connection->tls, rest.data, (int)rest.size)
                           : send(connection->socket, rest.data, rest.size, MSG_NOSIGNAL);
        if (size <= 0)
            err(EXIT_FAILURE, "cannot send");
        rest = slice_after(rest, (size_t)size);
    }
    connection->output_end = connection->output;
}

void connection_try_flush(struct connection *connection)
{
    struct slice rest = slice_between(connection->output, connection->output_end);
    if (rest.size == 0)
        return;
    ssize_t size = send(connection->socket, rest.data, rest.size, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN)
        return;
    if (size < 0)
        err(EXIT_FAILURE, "cannot send");
    rest = slice_after(rest, (size_t)size);
    memmove(connection->output, rest.data, rest.size);
    connection->output_end = connection->output + rest.size;
}

/* The start of `bytes`, made printable. */
static const char *excerpt(struct slice bytes, char text[EXCERPT_TEXT_SIZE])
{
    char *end = text;
    *end = '\0';
    for (size_t i = 0; i < bytes.size && i < EXCERPT_BYTES; i++) {
        unsigned char byte = (unsigned char)bytes.data[i];
        end += snprintf(end, sizeof("\\xff"), isprint(byte) ? "%c" : "\\x%02x", byte);
    }
    return text;
}

static _Noreturn void fail_on_mismatch(struct slice key, struct slice expected, struct slice got)
{
    size_t same = 0;
    while (expected.data[same] == got.data[same])
        same++;
    size_t skip = same < EXCERPT_BYTES ? 0 : same;
    char expected_text[EXCERPT_TEXT_SIZE];
    char got_text[EXCERPT_TEXT_SIZE];
    errx(EXIT_FAILURE, "wrong reply for %.*s: expected \"%s\", got \"%s\"", (int)key.size, key.data,
         excerpt(slice_after(expected, skip), expected_text),
         excerpt(slice_after(got, skip), got_text));
}

/* Takes what belongs to the oldest request's reply off `input`. True if that reply is complete. */
static bool match_reply(struct connection *connection, struct slice *input)
{
    const struct request *request = &connection->queue[connection->oldest].request;
    unsigned part_count = request_reply_part_count(request);
    for (; connection->part < part_count; connection->part++, connection->offset = 0) {
        struct slice part = request_reply_part(request, connection->part);
        size_t left = part.size - connection->offset;
        size_t size = left < input->size ? left : input->size;
        if (part.data && memcmp(input->data, part.data + connection->offset, size) != 0)
            fail_on_mismatch(request_reply_key(request, connection->part),
                             slice_after(part, connection->offset), *input);
        *input = slice_after(*input, size);
        connection->offset += size;
        if (size < left)
            return false;
    }
    connection->part = 0;
    return true;
}

/* Takes all that has arrived, as a plain read does: one record at a time would break a pipeline
 * into ever smaller batches. OpenSSL does not read ahead here, so the rest still wakes epoll. */
static ssize_t receive_records(struct connection *connection, char buffer[RECEIVE_SIZE])
{
    ssize_t size = 0;
    int waiting = 0;
    do {
        int piece = SSL_read(connection->tls, buffer + size, SSL3_RT_MAX_PLAIN_LENGTH);
        if (piece <= 0)
            return piece;
        size += piece;
    } while (size + SSL3_RT_MAX_PLAIN_LENGTH <= RECEIVE_SIZE &&
             ioctl(connection->socket, FIONREAD, &waiting) == 0 && waiting > 0);
    return size;
}

void connection_receive(struct connection *connection, struct totals *totals)
{
    char buffer[RECEIVE_SIZE];
    ssize_t size = connection->tls ? receive_records(connection, buffer)
                                   : recv(connection->socket, buffer, sizeof(buffer), MSG_DONTWAIT);
    if (size < 0)
        err(EXIT_FAILURE, "cannot receive");
    if (size == 0)
        errx(EXIT_FAILURE, "the connection was closed");

    int64_t now = clock_now();
    struct slice input = {buffer, (size_t)size};
    while (connection->in_flight > 0 && match_reply(connection, &input)) {
        const struct sent *sent = &connection->queue[connection->oldest];
        totals->keys += sent->request.count;
        latencies_add(&totals->latencies, (uint32_t)(now - sent->time));
        connection->oldest = (connection->oldest + 1) % connection->capacity;
        connection->in_flight--;
    }
    char text[EXCERPT_TEXT_SIZE];
    if (input.size > 0)
        errx(EXIT_FAILURE, "wrong reply: nothing was asked, got \"%s\"", excerpt(input, text));
}
