/* Puts the failure of a TLS connection into an operator's words. Any thread. */
#pragma once

struct ssl_st;

#define TLS_FAILURE_SIZE 384

/* Straight after the call that failed, since it reads the thread's error queue. In the text, "it"
 * is the peer. Returns `text`. */
const char *tls_failure_describe(struct ssl_st *ssl, char text[TLS_FAILURE_SIZE]);
