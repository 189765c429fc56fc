#include "client/login.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "client/guesses.h"
#include "config/config.h"
#include "net/socket.h"
#include "net/stream.h"

#define REQUESTS_MAX 16
/* The flags with which an `mg` changes nothing. One that a newer memcached adds might. */
#define READING_FLAGS "cfhklstuvCO"

struct login_wait {
    struct event timer; /* for the deadline, or for the end of a delay before that */
    struct client_host *host;
    struct stream *stream;
    int64_t deadline;
    unsigned requests;
    bool has_turn; /* for the login that is next in its input */
    int64_t turn;
};

/* Waiting for a login */

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct login_wait *wait = argument;
    int64_t left = wait->deadline - loop_now(wait->stream->loop);
    if (left > 0) {
        loop_set_timer(&wait->timer, left);
        stream_wake(wait->stream);
        return;
    }
    char peer[SOCKET_ADDRESS_TEXT_SIZE];
    counter_add(&wait->host->counters.refusals[REFUSAL_NO_LOGIN], 1);
    LOG_LIMITED(LOG_WARNING, "closing client %s: it has not logged in within limits.login_time",
                socket_peer(wait->stream->socket, peer));
    stream_fail(wait->stream, ETIMEDOUT);
}

static void log_out(struct login *login, struct client_host *host, struct stream *stream)
{
    login->user = NULL;
    login->has_digest = false;
    if (login->wait)
        return;
    int64_t patience = host->router->current->config->limits.login_time;
    login->wait = must(malloc(sizeof *login->wait));
    *login->wait = (struct login_wait){
        .host = host, .stream = stream, .deadline = loop_now(stream->loop) + patience};
    evtimer_assign(&login->wait->timer, stream->loop->base, on_timer, login->wait);
    loop_set_timer(&login->wait->timer, patience);
}

void login_fini(struct login *login)
{
    if (login->wait)
        evtimer_del(&login->wait->timer);
    free(login->wait);
    login->wait = NULL;
}

bool login_tolerates_request(struct login *login)
{
    return !login->wait || ++login->wait->requests < REQUESTS_MAX;
}

/* Finding the user */

static bool matches(const struct config_user *user, const unsigned char *digest)
{
    return user->login.password && CRYPTO_memcmp(user->digest, digest, LOGIN_DIGEST_SIZE) == 0;
}

static const struct config_user *find_by_digest(const struct config *config,
                                                const struct login *login)
{
    for (size_t i = 0; login->has_digest && i < config->user_count; i++) {
        if (matches(&config->users[i], login->digest))
            return &config->users[i];
    }
    return NULL;
}

/* `mcring keys --delete` is such a client, and whoever may use that socket needs no login. */
static bool came_by_control(const struct stream *stream, const struct config *config)
{
    struct socket_address own = socket_own_address(stream->socket);
    return config->control.size > 0 && socket_address_compare(&own, &config->control) == 0;
}

bool login_review(struct login *login, struct client_host *host, int listener,
                  struct stream *stream)
{
    const struct snapshot *snapshot = host->router->current;
    const struct config_user *given = snapshot_listener_user(snapshot, listener);
    login->is_checked =
        snapshot->config->user_count > 0 && !came_by_control(stream, snapshot->config);
    login->is_offered = login->is_checked && !given;
    login->user = given ? given : find_by_digest(snapshot->config, login);
    /* Its login may be on the way, and would now be stored as an item. */
    if (login->wait && !login->is_offered)
        stream_fail(stream, ECONNABORTED);
    if (login->wait || login->user || !login->is_checked)
        return true;
    log_out(login, host, stream);
    return false;
}

enum login_result login_try(struct login *login, struct client_host *host, struct stream *stream,
                            struct credentials credentials)
{
    const struct config *config = host->router->current->config;
    log_out(login, host, stream);
    size_t index = config->user_count;
    for (size_t i = 0; i < config->user_count; i++) {
        if (slice_equal(credentials.user, slice_of(config->users[i].login.user)))
            index = i;
    }
    int64_t now = loop_now(stream->loop);
    size_t source = guesses_source(stream->socket, index);
    struct login_wait *wait = login->wait;
    if (!wait->has_turn)
        wait->turn = guesses_take_turn(host->guesses, source, now, wait->deadline);
    wait->has_turn = wait->turn > now || wait->turn >= wait->deadline;
    if (wait->has_turn) {
        if (wait->turn < wait->deadline)
            loop_set_timer(&wait->timer, wait->turn - now);
        return LOGIN_DELAYED;
    }

    const struct config_user *user = index < config->user_count ? &config->users[index] : NULL;
    login_digest(credentials, login->digest);
    if (user && matches(user, login->digest)) {
        login->user = user;
        login->has_digest = true;
        login_fini(login);
        guesses_refund(host->guesses, source);
        return LOGIN_PASSED;
    }
    counter_add(&host->counters.refusals[REFUSAL_LOGIN_FAILED], 1);
    /* A name that is no user's may be a password, or the start of a value. */
    char peer[SOCKET_ADDRESS_TEXT_SIZE];
    LOG_LIMITED(LOG_WARNING, "client %s failed to log in: %s%s", socket_peer(stream->socket, peer),
                user ? "wrong password for user " : "unknown user", user ? user->login.user : "");
    return LOGIN_FAILED;
}

/* Its rights */

static enum config_access access_needed(const struct request *request)
{
    if (request->verb->id == VERB_FLUSH_ALL)
        return ACCESS_ADMIN;
    for (unsigned i = 0; i < request->flag_count; i++) {
        if (!strchr(READING_FLAGS, request->flags[i].letter))
            return ACCESS_WRITE;
    }
    return request->verb->effect == EFFECT_NONE ? ACCESS_READ : ACCESS_WRITE;
}

bool login_allows(const struct login *login, const struct request *request)
{
    const struct config_user *user = login->user;
    if (!user || user->access < access_needed(request))
        return false;
    /* A flush has an empty key, so it is inside no prefix. */
    for (size_t i = 0; i < user->prefixes.count; i++) {
        if (slice_starts_with(request->key, slice_of(user->prefixes.texts[i])))
            return true;
    }
    return user->prefixes.count == 0;
}

char *login_describe(const struct login *login, const struct stream *stream)
{
    char room[SOCKET_ADDRESS_TEXT_SIZE];
    const char *peer = socket_peer(stream->socket, room);
    return login->user ? must_format("%s (user %s)", peer, login->user->login.user)
                       : must(strdup(peer));
}
