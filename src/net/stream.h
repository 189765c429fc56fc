/* A connected socket with its unparsed input and unsent output. Input is parsed where it was read,
 * in the loop's scratch buffer, and only a remainder is kept. The loop's thread only. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "net/loop.h"

/* For a caller whose deadline passes while stream_awaits_handshake. */
#define STREAM_HANDSHAKE_TIMEOUT "the TLS handshake timed out; is it up, and does it speak TLS?"

struct tls_profile;

struct stream {
    struct loop *loop;
    struct tls *tls; /* NULL for plain text */
    int socket;      /* -1 while closed */
    int error;       /* the errno of the first failure; output is discarded from then on */
    enum phase phase;
    bool reading;
    bool blocked; /* the socket took less than it was offered, or TLS is not ready */
    struct task task;
    struct block *held; /* unparsed input, or NULL */
    size_t wanted;      /* how long that input must get before it can be parsed, if known */
    struct buffer output;
    uint64_t received; /* these two count plain text */
    uint64_t sent;     /* never less than what may have reached the peer */
    struct event readable;
    struct event writable;
};

/* `attend` runs at the end of a turn in which output was added, the socket took more, or
 * stream_wake was called. It should call stream_flush. */
void stream_init(struct stream *stream, struct loop *loop, enum phase phase,
                 void (*attend)(struct task *task));
/* Takes `socket`. `tls` is NULL for plain text. `on_readable` gets the stream as its argument. */
void stream_open(struct stream *stream, int socket, const struct tls_profile *tls,
                 event_callback_fn on_readable);
/* Frees the buffers and hands the socket back. The stream may be opened again. */
int stream_detach(struct stream *stream);

static inline void stream_wake(struct stream *stream)
{
    loop_defer(stream->loop, stream->phase, &stream->task);
}

/* The memory in its buffers. */
size_t stream_weight(const struct stream *stream);

/* Why its TLS has failed, or NULL. It lasts until stream_detach. */
const char *stream_tls_problem(const struct stream *stream);
/* The same for any `error`. */
const char *stream_problem(const struct stream *stream);
bool stream_awaits_handshake(const struct stream *stream);

/* Input */

enum stream_read {
    STREAM_MORE,
    STREAM_NOTHING,
    STREAM_ENDED, /* closed by the peer or, if `error` is set, broken */
};

/* Reads once. After STREAM_MORE, `input` is all that is unparsed, and stream_keep must follow
 * before any other stream is read. */
enum stream_read stream_read(struct stream *stream, struct slice *input);
/* The unparsed input, without reading. stream_keep must follow. */
struct slice stream_input(const struct stream *stream);
/* Keeps `rest`, the end of the input, for later. `wanted` is the size that it must reach, or 0. */
void stream_keep(struct stream *stream, struct slice rest, size_t wanted);
void stream_set_reading(struct stream *stream, bool reading);
/* How many bytes wait in the socket. With TLS it is an upper bound, which falls as they are read.
 */
size_t stream_unread(const struct stream *stream);

/* Output */

/* Room for `size` bytes, to be followed by stream_commit. NULL once the stream has failed,
 * which a lack of memory for more than 64 KB makes it do. */
char *stream_reserve(struct stream *stream, size_t size);
void stream_commit(struct stream *stream, const char *end);
/* Adds `bytes`, then the short `trailer`. */
void stream_write(struct stream *stream, struct slice bytes, struct slice trailer);
/* Takes `block`. */
void stream_write_block(struct stream *stream, struct block *block);
/* Sends what the socket will take, and waits for it to take the rest. */
void stream_flush(struct stream *stream);
/* Whether the socket has taken all of the output. */
bool stream_is_flushed(const struct stream *stream);
/* Records a failure, such as ENOMEM, for `attend` to find. */
void stream_fail(struct stream *stream, int error);
