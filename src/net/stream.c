#include "net/stream.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/inlining.h"
#include "net/tls.h"

/* A remainder up to this size goes back to the scratch buffer for the next read. */
#define CARRY_MAX (16U << 10)
/* Held input gets room for this many times what has arrived, whatever length the peer declared. */
#define GROWTH 4
#define PARTS_MAX 64
/* From this size, bytes are offered to the socket before they are copied. Below it, a copy costs
 * less than a packet of their own. */
#define STREAM_LARGE (64U << 10)
/* From this size, a block joins the output as it is. */
#define LINKED_LEAST (16U << 10)

void stream_init(struct stream *stream, struct loop *loop, enum phase phase,
                 void (*attend)(struct task *task))
{
    *stream = (struct stream){.loop = loop, .socket = -1, .phase = phase};
    task_init(&stream->task, attend);
}

static void on_writable(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct stream *stream = argument;
    if (stream->tls) {
        tls_on_writable(stream->tls);
        return;
    }
    stream->blocked = false;
    stream_wake(stream);
}

void stream_open(struct stream *stream, int socket, const struct tls_profile *tls,
                 event_callback_fn on_readable)
{
    struct event_base *base = stream->loop->base;
    stream->socket = socket;
    event_assign(&stream->readable, base, socket, EV_READ | EV_PERSIST, on_readable, stream);
    event_assign(&stream->writable, base, socket, EV_WRITE, on_writable, stream);
    stream_set_reading(stream, true);
    if (tls)
        tls_start(stream, tls);
}

static void release_input(struct stream *stream)
{
    block_free(&stream->loop->heap, stream->held);
    stream->held = NULL;
}

int stream_detach(struct stream *stream)
{
    int socket = stream->socket;
    if (stream->tls)
        tls_free(stream->tls);
    if (socket >= 0) {
        event_del(&stream->readable);
        event_del(&stream->writable);
    }
    release_input(stream);
    buffer_drop(&stream->output, &stream->loop->heap, stream->output.size);
    task_cancel(&stream->task);
    stream_init(stream, stream->loop, stream->phase, stream->task.run);
    return socket;
}

size_t stream_weight(const struct stream *stream)
{
    return stream->output.size + (stream->held ? stream->held->capacity : 0) +
           (stream->tls ? tls_unsent(stream->tls) : 0);
}

const char *stream_tls_problem(const struct stream *stream)
{
    return stream->tls ? tls_problem(stream->tls) : NULL;
}

const char *stream_problem(const struct stream *stream)
{
    const char *problem = stream_tls_problem(stream);
    return problem ? problem : strerror(stream->error);
}

bool stream_awaits_handshake(const struct stream *stream)
{
    return stream->tls && !tls_is_established(stream->tls);
}

void stream_fail(struct stream *stream, int error)
{
    if (stream->error == 0)
        stream->error = error;
    stream_wake(stream);
}

/* Moves `rest` to a block of its own, with room to grow. */
static void hold(struct stream *stream, struct slice rest)
{
    size_t capacity = rest.size;
    if (rest.size > CARRY_MAX) {
        capacity = rest.size * (stream->wanted > rest.size ? GROWTH : 2);
        if (stream->wanted > rest.size && capacity > stream->wanted)
            capacity = stream->wanted;
    }
    struct block *block = block_new(&stream->loop->heap, rest, capacity);
    release_input(stream);
    stream->held = block;
    if (!block)
        stream_fail(stream, ENOMEM);
}

static enum stream_read receive(struct stream *stream, char *to, size_t room, size_t *size)
{
    stream->loop->reads++;
    if (stream->tls) {
        enum stream_read outcome = tls_receive(stream->tls, to, room, size);
        stream->received += *size;
        return outcome;
    }
    ssize_t result = recv(stream->socket, to, room, 0);
    if (result > 0) {
        *size = (size_t)result;
        stream->received += *size;
        return STREAM_MORE;
    }
    if (result < 0 && (errno == EAGAIN || errno == EINTR))
        return STREAM_NOTHING;
    if (result < 0)
        stream_fail(stream, errno);
    return STREAM_ENDED;
}

enum stream_read stream_read(struct stream *stream, struct slice *input)
{
    struct slice kept = stream_input(stream);
    if (kept.size > CARRY_MAX && stream->held->end == stream->held->capacity)
        hold(stream, kept);
    if (stream->error == ENOMEM)
        return STREAM_ENDED; /* Input may have been lost. */

    size_t size = 0;
    enum stream_read result;
    struct block *held = stream->held;
    if (kept.size > CARRY_MAX) {
        result = receive(stream, held->data + held->end, held->capacity - held->end, &size);
        held->end += size;
        *input = block_bytes(held);
        return result;
    }
    char *scratch = stream->loop->scratch;
    result = receive(stream, scratch + kept.size, LOOP_SCRATCH_SIZE - kept.size, &size);
    if (result == STREAM_MORE) {
        put_slice(scratch, kept);
        release_input(stream);
        *input = (struct slice){scratch, kept.size + size};
    }
    return result;
}

struct slice stream_input(const struct stream *stream)
{
    return stream->held ? block_bytes(stream->held) : SLICE("");
}

void stream_keep(struct stream *stream, struct slice rest, size_t wanted)
{
    struct block *held = stream->held;
    stream->wanted = wanted;
    if (rest.size == 0)
        release_input(stream);
    else if (held && rest.size > held->capacity / (2 * (size_t)GROWTH))
        held->start = held->end - rest.size;
    else
        hold(stream, rest);
}

void stream_set_reading(struct stream *stream, bool reading)
{
    if (stream->reading == reading)
        return;
    stream->reading = reading;
    if (reading)
        loop_watch(&stream->readable);
    else
        event_del(&stream->readable);
    if (stream->tls)
        tls_resume_reading(stream->tls);
}

size_t stream_unread(const struct stream *stream)
{
    int size = 0;
    size_t unread = ioctl(stream->socket, FIONREAD, &size) == 0 ? (size_t)size : 0;
    return unread + (stream->tls ? tls_unread(stream->tls) : 0);
}

char *stream_reserve(struct stream *stream, size_t size)
{
    if (stream->error != 0)
        return NULL;
    char *room = buffer_reserve(&stream->output, &stream->loop->heap, size);
    if (!room)
        stream_fail(stream, ENOMEM);
    return room;
}

ALWAYS_INLINE void stream_commit(struct stream *stream, const char *end)
{
    buffer_commit(&stream->output, end);
    stream_wake(stream);
}

/* Returns how much the socket took. */
static size_t transmit(struct stream *stream, struct iovec *parts, size_t count)
{
    if (stream->tls) {
        size_t sealed = tls_transmit(stream->tls, parts, count);
        stream->sent += sealed;
        return sealed;
    }
    size_t offered = 0;
    for (size_t i = 0; i < count; i++)
        offered += parts[i].iov_len;
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
    ssize_t result = count == 1 ? send(stream->socket, parts[0].iov_base, offered, MSG_NOSIGNAL)
                                : sendmsg(stream->socket, &message, MSG_NOSIGNAL);
    if (result < 0 && errno != EAGAIN && errno != EINTR) {
        stream_fail(stream, errno);
        return 0;
    }
    size_t taken = result < 0 ? 0 : (size_t)result;
    stream->sent += taken;
    if (taken < offered) {
        stream->blocked = true;
        loop_watch(&stream->writable);
    }
    return taken;
}

static size_t take_from(size_t *budget, size_t size)
{
    size_t taken = *budget < size ? *budget : size;
    *budget -= taken;
    return taken;
}

/* Offers the socket the queued output and the new bytes together, and leaves what it refused. */
static void write_through(struct stream *stream, struct slice *bytes, struct slice *trailer)
{
    struct iovec parts[PARTS_MAX + 2];
    size_t count = buffer_peek(&stream->output, parts, PARTS_MAX);
    if (count == PARTS_MAX)
        return;
    parts[count++] = (struct iovec){(void *)bytes->data, bytes->size};
    parts[count++] = (struct iovec){(void *)trailer->data, trailer->size};
    size_t taken = transmit(stream, parts, count);
    buffer_drop(&stream->output, &stream->loop->heap, take_from(&taken, stream->output.size));
    *bytes = slice_after(*bytes, take_from(&taken, bytes->size));
    *trailer = slice_after(*trailer, taken);
}

static void write_any(struct stream *stream, struct slice bytes, struct slice trailer)
{
    if (bytes.size >= STREAM_LARGE && !stream->blocked && stream->error == 0)
        write_through(stream, &bytes, &trailer);
    stream_wake(stream);
    if (bytes.size + trailer.size == 0)
        return;
    char *room = stream_reserve(stream, bytes.size + trailer.size);
    if (room)
        buffer_commit(&stream->output, put_slice(put_slice(room, bytes), trailer));
}

ALWAYS_INLINE void stream_write(struct stream *stream, struct slice bytes, struct slice trailer)
{
    struct block *last = stream->output.last;
    if (last && bytes.size < STREAM_LARGE && stream->error == 0 &&
        bytes.size + trailer.size <= last->capacity - last->end)
        stream_commit(stream, put_slice(put_slice(last->data + last->end, bytes), trailer));
    else
        write_any(stream, bytes, trailer);
}

ALWAYS_INLINE void stream_write_block(struct stream *stream, struct block *block)
{
    struct slice bytes = block_bytes(block);
    if (bytes.size >= LINKED_LEAST) {
        buffer_link(&stream->output, block);
        stream_wake(stream);
        return;
    }
    stream_write(stream, bytes, SLICE(""));
    block_free(&stream->loop->heap, block);
}

bool stream_is_flushed(const struct stream *stream)
{
    return stream->output.size == 0 && (!stream->tls || tls_unsent(stream->tls) == 0);
}

void stream_flush(struct stream *stream)
{
    while (stream->output.size > 0 && !stream->blocked && stream->error == 0) {
        struct iovec parts[PARTS_MAX];
        size_t taken = transmit(stream, parts, buffer_peek(&stream->output, parts, PARTS_MAX));
        buffer_drop(&stream->output, &stream->loop->heap, taken);
    }
}
