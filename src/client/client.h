/* One client's connection, from its adoption by a worker to its close. The worker's thread only. */
#pragma once

#include <stdint.h>

#include "client/dispatch.h"
#include "client/parcel.h"
#include "net/stream.h"

enum client_state {
    CLIENT_READING,
    CLIENT_HELD,      /* it has input that may not start yet, so no more is read */
    CLIENT_FINISHING, /* it gets the replies that it is owed, and starts nothing new */
    CLIENT_CLOSED,    /* it is freed once the servers have answered its last requests */
};

struct client {
    enum client_state state;
    struct session session;
    struct dispatch dispatch;
    int64_t send_by; /* while replies are kept back for the rest of their batch, or 0 */
    uint64_t counted_sent;
    struct list link;
    struct stream stream;
};

/* Takes `socket`. */
void client_start(struct client_host *host, int socket, int listener,
                  const struct tls_profile *tls);
/* The same for a client of the program that this one has replaced. */
void client_unpack(struct client_host *host, const struct parcel *parcel);
/* Writes a plain client's parcel, and closes it but for its socket. It must be owed no reply. */
void client_pack(struct client *client, FILE *out);
/* After a new snapshot. A client whose login no longer holds is retired. */
void client_review_login(struct client *client);
/* Answers what the client has sent so far, then closes. */
void client_retire(struct client *client);
/* Closes at once, and drops what the client is owed. */
void client_close(struct client *client);
/* For a worker that is ending and has failed all its calls. */
void client_free(struct client *client);

/* The memory that closing it would free. */
size_t client_weight(const struct client *client);
