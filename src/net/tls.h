/* The TLS layer of one stream, for stream.c alone. The loop's thread only.
 *
 * Output is encrypted into a queue of records, so OpenSSL never has half of one to retry. Bytes
 * count as sent from then on, since they may reach the peer. The stream is `blocked` while records
 * wait for the socket, and until the handshake has ended. */
#pragma once

#include "net/stream.h"

struct ssl_st;

/* Sets stream->tls. */
void tls_start(struct stream *stream, const struct tls_profile *profile);
/* Says goodbye to the peer if nothing is left unsent. */
void tls_free(struct tls *tls);

/* `size` starts at 0. */
enum stream_read tls_receive(struct tls *tls, char *to, size_t room, size_t *size);
/* Input that OpenSSL holds never wakes the loop. This has the stream read if there is any. */
void tls_resume_reading(struct tls *tls);
/* No less than the size of that input. */
size_t tls_unread(const struct tls *tls);

/* Returns how much it took. */
size_t tls_transmit(struct tls *tls, const struct iovec *parts, size_t count);
void tls_on_writable(struct tls *tls);
/* The size of the records that wait for the socket. */
size_t tls_unsent(const struct tls *tls);

/* Why TLS failed, or NULL if it has not. */
const char *tls_problem(const struct tls *tls);
bool tls_is_established(const struct tls *tls);

/* For any client's connection: the host name or IP address that its peer must prove, if `name` is
 * not empty. Returns false if OpenSSL refuses it. */
bool tls_expect_name(struct ssl_st *ssl, const char *name);

/* Before any other thread makes a loop. */
void tls_init(void);
