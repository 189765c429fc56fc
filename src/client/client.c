#include "client/client.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "client/miss_wait.h"
#include "net/linger.h"
#include "protocol/request_write.h"

/* The longest that a reply is kept back, in microseconds. */
#define GATHERING_MAX 500

static void count_output(struct client *client)
{
    counter_add(&client->session.host->counters.bytes_written,
                client->stream.sent - client->counted_sent);
    client->counted_sent = client->stream.sent;
}

/* Returns its socket. */
static int detach(struct client *client)
{
    if (client->stream.error == ENOMEM)
        session_complain(&client->session, REFUSAL_MEMORY, "out of memory");
    else if (stream_tls_problem(&client->stream))
        session_complain(&client->session, REFUSAL_TLS, stream_tls_problem(&client->stream));
    count_output(client);
    client->state = CLIENT_CLOSED;
    task_cancel(&client->session.resume);
    login_fini(&client->session.login);
    miss_wait_free(&client->session.miss_wait);
    int socket = stream_detach(&client->stream);
    stream_fail(&client->stream, EPIPE);
    reply_queue_discard(&client->session.replies);
    atomic_fetch_sub(&client->session.host->client_count, 1);
    return socket;
}

void client_close(struct client *client)
{
    if (client->state != CLIENT_CLOSED)
        close(detach(client));
}

void client_free(struct client *client)
{
    client_close(client);
    assert(!client->session.replies.first);
    task_cancel(&client->stream.task);
    list_remove(&client->link);
    free(client);
}

static void enter(struct client *client, enum client_state state)
{
    client->state = state;
    if (state == CLIENT_READING)
        stream_set_reading(&client->stream, true);
    if (state == CLIENT_FINISHING)
        stream_wake(&client->stream);
}

static void run_input(struct client *client, struct slice input)
{
    static const enum client_state states[] = {
        [DISPATCH_NEEDS_INPUT] = CLIENT_READING,
        [DISPATCH_HELD] = CLIENT_HELD,
        [DISPATCH_ENDED] = CLIENT_FINISHING,
    };
    enum dispatch_result result = client->session.host->is_paused
                                      ? DISPATCH_HELD
                                      : dispatch_input(&client->dispatch, &client->session, &input);
    stream_keep(&client->stream, result == DISPATCH_ENDED ? SLICE("") : input,
                client->session.wanted);
    enter(client, states[result]);
}

/* Lets no request start beyond what has arrived. With TLS, that shows only as it is decrypted. */
__attribute__((noinline)) static void narrow_stop(struct client *client)
{
    struct stream *stream = &client->stream;
    uint64_t end = stream->received + stream_unread(stream);
    if (end >= client->dispatch.stop_at)
        return;
    client->dispatch.stop_at = end;
    if (client->state == CLIENT_READING)
        run_input(client, stream_input(stream));
}

static void on_readable(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct client *client = CONTAINER_OF(argument, struct client, stream);
    struct stream *stream = &client->stream;
    /* Most holds end before more arrives, so reading is switched off only when it has to be. */
    if (client->state != CLIENT_READING) {
        stream_set_reading(stream, false);
        return;
    }
    uint64_t before = stream->received;
    struct slice input;
    enum stream_read result = stream_read(stream, &input);
    if (result == STREAM_ENDED) {
        stream_keep(stream, SLICE(""), 0);
        enter(client, CLIENT_FINISHING);
    } else if (result == STREAM_MORE) {
        counter_add(&client->session.host->counters.bytes_read, stream->received - before);
        run_input(client, input);
        client->session.host->on_input(client->session.host);
    }
    if (client->dispatch.stop_at != UINT64_MAX && client->state < CLIENT_FINISHING)
        narrow_stop(client);
}

static void resume(struct task *task)
{
    struct client *client = CONTAINER_OF(task, struct client, session.resume);
    if (client->state != CLIENT_HELD && client->session.replies.taken_back == 0)
        return;
    session_repeat(&client->session);
    if (client->state == CLIENT_HELD)
        run_input(client, stream_input(&client->stream));
    client->session.host->on_input(client->session.host);
}

/* A pipeline's replies come from several servers. A busy worker, whose next turn is near, gathers
 * them for one write. */
static bool gathers_replies(struct client *client)
{
    if (!client->session.host->is_busy || !reply_queue_is_mid_batch(&client->session.replies))
        return false;
    int64_t now = loop_now(client->stream.loop);
    if (client->send_by == 0)
        client->send_by = now + GATHERING_MAX;
    return now < client->send_by;
}

static void send_replies(struct client *client)
{
    if (!reply_queue_is_ripe(&client->session.replies))
        return;
    if (gathers_replies(client)) {
        stream_wake(&client->stream);
        return;
    }
    client->send_by = 0;
    stream_flush(&client->stream);
    count_output(client);
}

static bool is_worth_resuming(const struct reply_queue *replies)
{
    if (!replies->first || replies->taken_back == 0)
        return window_runs_low(&replies->window);
    return replies->first->state == SLOT_DUE || window_awaits_little(&replies->window);
}

static void attend(struct task *task)
{
    struct client *client = CONTAINER_OF(task, struct client, stream.task);
    struct stream *stream = &client->stream;
    struct session *session = &client->session;
    if (session->host->watches_keys)
        miss_wait_review(&session->miss_wait, session->host, &session->replies);
    if (client->state != CLIENT_CLOSED)
        send_replies(client);
    if (stream->error != 0)
        client_close(client);
    else if (client->state == CLIENT_FINISHING && !client->session.replies.first &&
             stream_is_flushed(stream))
        linger_close(stream->loop, &client->session.host->lingering, detach(client));

    if (client->state == CLIENT_CLOSED && !client->session.replies.first)
        client_free(client);
    else if (list_is_empty(&session->resume.link) && is_worth_resuming(&session->replies))
        resume(&session->resume);
}

static struct client *open_client(struct client_host *host, int socket, int listener,
                                  const struct tls_profile *tls)
{
    struct client *client = must_calloc(1, sizeof *client);
    client->session.host = host;
    stream_init(&client->stream, host->router->loop, PHASE_CLIENTS, attend);
    reply_queue_init(&client->session.replies, &client->stream, &host->windows, &host->counters);
    client->session.replies.listener = listener;
    zone_caller_init(&client->session.caller);
    dispatch_init(&client->dispatch);
    task_init(&client->session.resume, resume);
    list_append(&host->clients, &client->link);
    stream_open(&client->stream, socket, tls, on_readable);
    return client;
}

static bool review_login(struct client *client)
{
    struct session *session = &client->session;
    return login_review(&session->login, session->host, session->replies.listener, &client->stream);
}

void client_review_login(struct client *client)
{
    if (client->state != CLIENT_CLOSED && !review_login(client))
        client_retire(client);
}

void client_start(struct client_host *host, int socket, int listener, const struct tls_profile *tls)
{
    review_login(open_client(host, socket, listener, tls));
}

/* Through an upgrade */

void client_pack(struct client *client, FILE *out)
{
    struct stream *stream = &client->stream;
    char start[REQUEST_WRITE_MAX];
    struct slice input = stream_input(stream);
    struct slice get = dispatch_wind_back(&client->dispatch, &client->session, &input, start);
    struct parcel parcel = {
        .socket = stream->socket,
        .listener = client->session.replies.listener,
        .protocol = client->dispatch.is_binary ? PARCEL_BINARY : PARCEL_TEXT,
        .skip = client->session.skip,
        .input_size = get.size + input.size,
        .output_size = stream->output.size,
        .has_login = client->session.login.has_digest,
    };
    memcpy(parcel.login, client->session.login.digest, sizeof parcel.login);
    if (stream->received == stream_input(stream).size)
        parcel.protocol = PARCEL_UNKNOWN;
    if (client->state == CLIENT_FINISHING)
        parcel.protocol = PARCEL_ENDED;
    parcel_write_head(out, &parcel);
    fwrite(get.data, 1, get.size, out);
    fwrite(input.data, 1, input.size, out);
    for (const struct block *block = stream->output.first; block; block = block->next)
        fwrite(block_bytes(block).data, 1, block_bytes(block).size, out);
    detach(client);
}

void client_unpack(struct client_host *host, const struct parcel *parcel)
{
    struct client *client = open_client(host, parcel->socket, parcel->listener, NULL);
    struct slice input = {parcel->bytes, parcel->input_size};
    /* Only the very first byte tells the protocol. */
    client->stream.received = input.size + (parcel->protocol != PARCEL_UNKNOWN);
    client->dispatch.is_binary = parcel->protocol == PARCEL_BINARY;
    client->session.skip = parcel->skip;
    client->session.login.has_digest = parcel->has_login;
    memcpy(client->session.login.digest, parcel->login, sizeof parcel->login);
    bool has_lost_login = !review_login(client) && parcel->has_login;
    if (parcel->output_size > 0)
        reply_queue_say(&client->session.replies,
                        (struct slice){input.data + input.size, parcel->output_size});
    stream_keep(&client->stream, input, 0);
    enter(client, parcel->protocol == PARCEL_ENDED ? CLIENT_FINISHING : CLIENT_HELD);
    stream_wake(&client->stream);
    if (has_lost_login)
        client_retire(client);
}

void client_retire(struct client *client)
{
    /* A login that is being delayed is not worth waiting for. */
    if (client->state == CLIENT_HELD && client->session.login.wait &&
        client->dispatch.keys_size == 0)
        enter(client, CLIENT_FINISHING);
    else if (client->state < CLIENT_FINISHING)
        narrow_stop(client);
}

size_t client_weight(const struct client *client)
{
    if (client->state == CLIENT_CLOSED)
        return 0;
    return stream_weight(&client->stream) + client->session.replies.window.early_bytes +
           client->session.replies.window.copied_bytes;
}
