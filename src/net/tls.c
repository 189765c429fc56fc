#include "net/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/tls_profile.h"
#include "net/tls_failure.h"

#define RECORD_MAX SSL3_RT_MAX_PLAIN_LENGTH
/* Records are offered to the socket once they come to this. */
#define BATCH_SIZE (64U << 10)
/* More than OpenSSL's buffer holds. */
#define READ_AHEAD_MAX (64U << 10)
#define PARTS_MAX 16
/* Session tickets and key updates in one read. A real peer sends a few. */
#define ASIDES_MAX 64

struct tls {
    struct stream *stream;
    SSL *ssl;
    struct buffer records;
    struct event *deadline; /* of a listener's handshake, or NULL */
    struct task reread;
    unsigned asides; /* in this read */
    bool has_heard;  /* the peer's first byte */
    bool is_established;
    bool has_ended; /* no more can be read */
    bool has_more;  /* the last read left input, or the news of its end */
    bool is_cut;    /* the last record ended before the output did */
    char *problem;  /* or NULL */
};

/* Records on their way out */

static BIO_METHOD *queue_method;

static int queue_write(BIO *bio, const char *data, int size)
{
    struct tls *tls = BIO_get_data(bio);
    /* OpenSSL writes a record or less at a time, which is too small to be refused. */
    char *room = must(buffer_reserve(&tls->records, &tls->stream->loop->heap, (size_t)size));
    buffer_commit(&tls->records, mempcpy(room, data, (size_t)size));
    return size;
}

static long queue_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

void tls_init(void)
{
    if (queue_method)
        return;
    queue_method = must(BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "records"));
    BIO_meth_set_write(queue_method, queue_write);
    BIO_meth_set_ctrl(queue_method, queue_control);
}

/* Returns 0 or an errno. */
static int send_records(struct tls *tls)
{
    while (tls->records.size > 0) {
        struct iovec parts[PARTS_MAX];
        struct msghdr message = {.msg_iov = parts,
                                 .msg_iovlen = buffer_peek(&tls->records, parts, PARTS_MAX)};
        ssize_t taken = sendmsg(tls->stream->socket, &message, MSG_NOSIGNAL);
        if (taken < 0)
            return errno == EAGAIN || errno == EINTR ? 0 : errno;
        buffer_drop(&tls->records, &tls->stream->loop->heap, (size_t)taken);
    }
    return 0;
}

static void flush_records(struct tls *tls)
{
    struct stream *stream = tls->stream;
    int error = send_records(tls);
    if (error != 0)
        stream_fail(stream, error);
    else if (tls->records.size > 0)
        loop_watch(&stream->writable);
    bool was_blocked = stream->blocked;
    stream->blocked = tls->records.size > 0 || !tls->is_established;
    if (was_blocked && !stream->blocked)
        stream_wake(stream);
}

/* Failing */

/* `problem` is NULL where `error` says it all. */
static void fail(struct tls *tls, int error, const char *problem)
{
    if (tls->stream->error == 0 && problem)
        tls->problem = must(strdup(problem));
    tls->has_ended = true;
    stream_fail(tls->stream, error);
}

static void fail_for_openssl(struct tls *tls)
{
    char text[TLS_FAILURE_SIZE];
    fail(tls, EPROTO, tls_failure_describe(tls->ssl, text));
}

static void fail_for_hang_up(struct tls *tls)
{
    tls->has_ended = true;
    /* A load balancer's check connects and leaves without a word. */
    if (tls->has_heard || !SSL_is_server(tls->ssl))
        fail(tls, ECONNRESET, "it hung up during the TLS handshake");
}

/* After a call of OpenSSL that returned `result` and did not succeed. */
static void review_call(struct tls *tls, int result)
{
    int error = errno;
    int kind = SSL_get_error(tls->ssl, result);
    if (kind == SSL_ERROR_WANT_READ)
        return;
    if (kind == SSL_ERROR_SSL)
        fail_for_openssl(tls);
    else if (!tls->is_established && (kind != SSL_ERROR_SYSCALL || error == 0 || tls->has_heard))
        fail_for_hang_up(tls);
    else if (kind == SSL_ERROR_SYSCALL && error != 0)
        fail(tls, error, NULL);
    else
        tls->has_ended = true;
}

/* OpenSSL would blame a call for whatever an earlier one left behind. */
static void prepare_call(void)
{
    ERR_clear_error();
    errno = 0;
}

/* The handshake */

static void on_deadline(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    fail(argument, ETIMEDOUT, "the TLS handshake timed out");
}

/* OpenSSL waits for five bytes, and then speaks of a wrong version. Returns true if the peer has
 * begun as TLS does. */
static bool hear_first_byte(struct tls *tls)
{
    unsigned char byte;
    ssize_t size = recv(tls->stream->socket, &byte, 1, MSG_PEEK);
    if (size == 0)
        fail_for_hang_up(tls);
    else if (size < 0 && errno != EAGAIN && errno != EINTR)
        fail(tls, errno, NULL);
    else if (size > 0 && byte != SSL3_RT_HANDSHAKE && byte != SSL3_RT_ALERT)
        fail(tls, EPROTO,
             SSL_is_server(tls->ssl) ? "it sent plain text to a TLS port"
                                     : "it answered TLS in plain text");
    else
        tls->has_heard = size > 0;
    return tls->has_heard;
}

static void shake_hands(struct tls *tls)
{
    prepare_call();
    int result = SSL_do_handshake(tls->ssl);
    tls->is_established = result == 1;
    if (!tls->is_established)
        review_call(tls, result);
    else if (tls->deadline)
        evtimer_del(tls->deadline);
    flush_records(tls);
}

void tls_on_writable(struct tls *tls)
{
    if (!SSL_in_before(tls->ssl) || tls->has_ended) {
        flush_records(tls);
        return;
    }
    /* The socket has connected. A quick server may answer within this call. */
    shake_hands(tls);
    tls->has_more = tls->is_established;
    tls_resume_reading(tls);
}

/* Input */

static void reread(struct task *task)
{
    struct tls *tls = CONTAINER_OF(task, struct tls, reread);
    if (tls->has_more && tls->stream->reading)
        event_active(&tls->stream->readable, EV_READ, 0);
}

void tls_resume_reading(struct tls *tls)
{
    if (tls->has_more)
        loop_defer(tls->stream->loop, tls->stream->phase, &tls->reread);
}

/* A read goes on for as long as handshake messages keep coming, and answers each attempt to
 * renegotiate with an alert. Either would let one peer hold a worker, or fill its memory. */
static void on_message(int is_ours, int version, int type, const void *bytes, size_t size, SSL *ssl,
                       void *argument)
{
    (void)version, (void)bytes, (void)size;
    struct tls *tls = argument;
    if (is_ours || type != SSL3_RT_HANDSHAKE || !tls->is_established)
        return;
    bool is_renegotiation = SSL_version(ssl) < TLS1_3_VERSION;
    if (!is_renegotiation && ++tls->asides <= ASIDES_MAX)
        return;
    fail(tls, EPROTO,
         is_renegotiation ? "TLS: it asked to renegotiate"
                          : "TLS: it sent a flood of handshake messages");
    SSL_set_shutdown(ssl, SSL_RECEIVED_SHUTDOWN); /* This ends the read. */
}

/* Returns how much it read. */
static size_t read_records(struct tls *tls, char *to, size_t room)
{
    size_t size = 0;
    size_t piece;
    tls->asides = 0;
    do {
        prepare_call();
        if (!SSL_read_ex(tls->ssl, to + size, room - size, &piece)) {
            review_call(tls, 0);
            break;
        }
        size += piece;
    } while (size < room && (piece == RECORD_MAX || SSL_has_pending(tls->ssl)));
    /* Reading can draw an alert. */
    if (tls->records.size > 0)
        flush_records(tls);
    return size;
}

enum stream_read tls_receive(struct tls *tls, char *to, size_t room, size_t *size)
{
    if (!tls->is_established && !tls->has_ended && (tls->has_heard || hear_first_byte(tls)))
        shake_hands(tls);
    if (tls->is_established && !tls->has_ended)
        *size = read_records(tls, to, room);
    tls->has_more = *size > 0 && (tls->has_ended || (*size == room && SSL_has_pending(tls->ssl)));
    tls_resume_reading(tls);
    if (*size > 0)
        return STREAM_MORE;
    return tls->has_ended ? STREAM_ENDED : STREAM_NOTHING;
}

size_t tls_unread(const struct tls *tls)
{
    return tls->has_more ? READ_AHEAD_MAX : 0;
}

/* Output */

/* What is left of the parts that are being sent. */
struct cursor {
    const struct iovec *part;
    const struct iovec *end;
    size_t offset;
};

static struct slice take_piece(struct cursor *cursor, size_t limit)
{
    size_t left = cursor->part->iov_len - cursor->offset;
    struct slice piece = {(const char *)cursor->part->iov_base + cursor->offset,
                          left < limit ? left : limit};
    cursor->offset += piece.size;
    if (piece.size == left)
        *cursor = (struct cursor){cursor->part + 1, cursor->end, 0};
    return piece;
}

/* OpenSSL has no gathering write, so short parts are merged in `spare`. */
static struct slice take_record(struct cursor *cursor, char spare[RECORD_MAX])
{
    struct slice first = take_piece(cursor, RECORD_MAX);
    if (first.size == RECORD_MAX || cursor->part == cursor->end)
        return first;
    char *end = put_slice(spare, first);
    while (cursor->part < cursor->end && end < spare + RECORD_MAX)
        end = put_slice(end, take_piece(cursor, (size_t)(spare + RECORD_MAX - end)));
    return slice_between(spare, end);
}

static void seal(struct tls *tls, struct slice record)
{
    if (record.size == 0)
        return;
    prepare_call();
    if (SSL_write(tls->ssl, record.data, (int)record.size) <= 0)
        fail_for_openssl(tls);
}

size_t tls_transmit(struct tls *tls, const struct iovec *parts, size_t count)
{
    struct stream *stream = tls->stream;
    struct cursor cursor = {parts, parts + count, 0};
    size_t taken = 0;
    while (cursor.part < cursor.end && !stream->blocked && stream->error == 0) {
        char spare[RECORD_MAX];
        struct slice record = take_record(&cursor, spare);
        bool is_last = cursor.part == cursor.end;
        /* When a request spans records, memcached may read only part of the last, and then wait
         * for its socket. A final record of one byte keeps that readable until it has read all. */
        size_t tail = is_last && tls->is_cut && record.size > 0 && !SSL_is_server(tls->ssl);
        seal(tls, (struct slice){record.data, record.size - tail});
        seal(tls, slice_after(record, record.size - tail));
        taken += record.size;
        tls->is_cut = !is_last || taken < stream->output.size;
        if (is_last || tls->records.size >= BATCH_SIZE)
            flush_records(tls);
    }
    return taken;
}

size_t tls_unsent(const struct tls *tls)
{
    return tls->records.size;
}

/* Starting and ending */

bool tls_expect_name(SSL *ssl, const char *name)
{
    /* An IP address is never sent as SNI. */
    if (!*name || X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name))
        return true;
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(ssl, name) && SSL_set_tlsext_host_name(ssl, name);
}

void tls_start(struct stream *stream, const struct tls_profile *profile)
{
    struct tls *tls = stream->tls = must_calloc(1, sizeof *tls);
    stream->blocked = true;
    tls->stream = stream;
    task_init(&tls->reread, reread);
    tls->ssl = must(SSL_new(profile->context));
    SSL_set_bio(tls->ssl, must(BIO_new_socket(stream->socket, BIO_NOCLOSE)),
                must(BIO_new(queue_method)));
    BIO_set_data(SSL_get_wbio(tls->ssl), tls);
    SSL_set_msg_callback(tls->ssl, on_message);
    SSL_set_msg_callback_arg(tls->ssl, tls);
    if (SSL_is_server(tls->ssl)) {
        SSL_set_accept_state(tls->ssl);
        tls->deadline = must(evtimer_new(stream->loop->base, on_deadline, tls));
        loop_set_timer(tls->deadline, profile->handshake_timeout);
        return;
    }
    SSL_set_connect_state(tls->ssl);
    if (tls_expect_name(tls->ssl, profile->name))
        loop_watch(&stream->writable);
    else
        fail_for_openssl(tls);
}

void tls_free(struct tls *tls)
{
    struct stream *stream = tls->stream;
    if (tls->is_established && stream->error == 0 && stream_is_flushed(stream)) {
        SSL_shutdown(tls->ssl);
        send_records(tls);
    }
    SSL_free(tls->ssl);
    buffer_drop(&tls->records, &stream->loop->heap, tls->records.size);
    if (tls->deadline)
        event_free(tls->deadline);
    task_cancel(&tls->reread);
    free(tls->problem);
    free(tls);
}

const char *tls_problem(const struct tls *tls)
{
    return tls->problem;
}

bool tls_is_established(const struct tls *tls)
{
    return tls->is_established;
}
