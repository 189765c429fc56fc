#include "proxy/client.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "net/linger.h"
#include "net/socket.h"
#include "proxy/worker.h"

/* The longest that a reply is kept back, in microseconds. */
#define GATHERING_MAX 500

void client_complain(const struct client *client, enum refusal refusal, const char *reason)
{
    counter_add(&client->worker->counters.refusals[refusal], 1);
    char peer[SOCKET_ADDRESS_TEXT_SIZE];
    LOG_LIMITED(LOG_WARNING, "closing client %s: %s", socket_peer(client->stream.socket, peer),
                reason);
}

static void count_output(struct client *client)
{
    counter_add(&client->worker->counters.bytes_written,
                client->stream.sent - client->counted_sent);
    client->counted_sent = client->stream.sent;
}

/* Returns its socket. */
static int detach(struct client *client)
{
    if (client->stream.error == ENOMEM)
        client_complain(client, REFUSAL_MEMORY, "out of memory");
    else if (stream_tls_problem(&client->stream))
        client_complain(client, REFUSAL_TLS, stream_tls_problem(&client->stream));
    count_output(client);
    client->state = CLIENT_CLOSED;
    task_cancel(&client->resume);
    reply_queue_discard(&client->replies);
    int socket = stream_detach(&client->stream);
    stream_fail(&client->stream, EPIPE);
    atomic_fetch_sub(&client->worker->client_count, 1);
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
    assert(!client->replies.first);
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
    enum dispatch_result result = dispatch_input(client, &input);
    stream_keep(&client->stream, result == DISPATCH_ENDED ? SLICE("") : input,
                client->dispatch.wanted);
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
        counter_add(&client->worker->counters.bytes_read, stream->received - before);
        run_input(client, input);
        budget_review(client->worker);
    }
    if (client->dispatch.stop_at != UINT64_MAX && client->state < CLIENT_FINISHING)
        narrow_stop(client);
}

static void resume(struct task *task)
{
    struct client *client = CONTAINER_OF(task, struct client, resume);
    if (client->state == CLIENT_HELD)
        run_input(client, stream_input(&client->stream));
}

/* A pipeline's replies come from several servers. A busy worker, whose next turn is near, gathers
 * them for one write. */
static bool gathers_replies(struct client *client)
{
    if (client->worker->stride.length == 0 || !reply_queue_is_mid_batch(&client->replies))
        return false;
    int64_t now = loop_now(client->stream.loop);
    if (client->send_by == 0)
        client->send_by = now + GATHERING_MAX;
    return now < client->send_by;
}

static void send_replies(struct client *client)
{
    if (!reply_queue_is_ripe(&client->replies))
        return;
    if (gathers_replies(client)) {
        stream_wake(&client->stream);
        return;
    }
    client->send_by = 0;
    stream_flush(&client->stream);
    count_output(client);
}

static void attend(struct task *task)
{
    struct client *client = CONTAINER_OF(task, struct client, stream.task);
    struct stream *stream = &client->stream;
    if (client->state != CLIENT_CLOSED)
        send_replies(client);
    if (stream->error != 0)
        client_close(client);
    else if (client->state == CLIENT_FINISHING && !client->replies.first &&
             stream_is_flushed(stream))
        linger_close(stream->loop, &client->worker->lingering, detach(client));

    if (client->state == CLIENT_CLOSED && !client->replies.first)
        client_free(client);
    else if (list_is_empty(&client->resume.link) && reply_queue_runs_low(&client->replies))
        resume(&client->resume);
}

bool client_start(struct worker *worker, int socket, int listener, const struct tls_profile *tls)
{
    struct client *client = calloc(1, sizeof *client);
    if (!client)
        return false;
    client->worker = worker;
    client->listener = listener;
    stream_init(&client->stream, &worker->loop, PHASE_CLIENTS, attend);
    reply_queue_init(&client->replies, &client->stream, &worker->windows, &worker->counters);
    dispatch_init(&client->dispatch);
    task_init(&client->resume, resume);
    list_append(&worker->clients, &client->link);
    stream_open(&client->stream, socket, tls, on_readable);
    return true;
}

void client_retire(struct client *client)
{
    if (client->state < CLIENT_FINISHING)
        narrow_stop(client);
}

size_t client_weight(const struct client *client)
{
    if (client->state == CLIENT_CLOSED)
        return 0;
    return stream_weight(&client->stream) + client->replies.early_bytes +
           client->replies.copied_bytes;
}
