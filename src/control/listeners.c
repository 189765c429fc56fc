#include "control/listeners.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "admin/admin.h"
#include "base/alloc.h"
#include "base/log.h"
#include "base/tls_profile.h"
#include "client/counters.h"
#include "config/config.h"
#include "net/acceptor.h"
#include "net/socket.h"
#include "route/snapshot.h"
#include "state/saved_value.h"
#include "worker/workers.h"

/* For the loops, the resolver and reading the configuration. */
#define DESCRIPTORS_SPARE 24
#define REFUSAL "ERROR Too many open connections\r\n"

struct listener {
    struct listeners *listeners;
    int number;
    struct socket_address address;
    int mode;
    char *pool;                /* its name, or NULL to follow the routes */
    char *user;                /* whom its clients are taken for, or NULL */
    struct tls_profile *tls;   /* for new clients; NULL for plain text */
    struct acceptor *acceptor; /* NULL while it does not listen */
    bool was_open;             /* before the change that is being applied */
};

struct listeners {
    struct loop *loop;
    struct workers *workers;
    struct listener **all;
    size_t count;
    size_t clients_max;
    size_t descriptors_reserved;
};

/* Clients may not take the descriptors that their requests will need. */
static size_t clients_allowed(const struct listeners *listeners)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    size_t reserved = listeners->descriptors_reserved;
    return limit.rlim_cur - (reserved < limit.rlim_cur / 2 ? reserved : limit.rlim_cur / 2);
}

static void refuse(const struct listener *listener, int socket, size_t clients)
{
    struct listeners *listeners = listener->listeners;
    char peer[SOCKET_ADDRESS_TEXT_SIZE];
    LOG_LIMITED(LOG_WARNING, "refused client %s: %zu are connected, which is all that %s allows",
                socket_peer(socket, peer), clients,
                clients >= listeners->clients_max ? "limits.clients"
                                                  : "the descriptor limit (ulimit -n)");
    counter_add(&listeners->workers->rejected, 1);
    if (!listener->tls)
        send(socket, REFUSAL, sizeof REFUSAL - 1, MSG_NOSIGNAL);
    shutdown(socket, SHUT_WR);
    close(socket);
}

static void on_socket(void *context, int socket)
{
    struct listener *listener = context;
    struct listeners *listeners = listener->listeners;
    size_t clients = workers_client_count(listeners->workers);
    if (clients >= listeners->clients_max || clients >= clients_allowed(listeners))
        refuse(listener, socket, clients);
    else
        workers_adopt(listeners->workers, socket, listener->number, listener->tls);
}

static bool open_listener(struct listener *listener, int mode, struct log_errors *errors)
{
    listener->acceptor =
        acceptor_new(listener->listeners->loop, &listener->address, mode, on_socket, listener);
    if (!listener->acceptor) {
        char name[SOCKET_ADDRESS_TEXT_SIZE];
        const char *cause = socket_listen_problem(&listener->address);
        log_error(errors, "cannot listen on %s: %s; choose another address",
                  socket_address_format(&listener->address, name), cause);
        return false;
    }
    listener->mode = mode;
    return true;
}

static void close_listener(struct listener *listener)
{
    acceptor_free(listener->acceptor, listener->was_open);
    listener->acceptor = NULL;
}

static struct listener *listener_at(struct listeners *listeners,
                                    const struct socket_address *address)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (socket_address_compare(&listeners->all[i]->address, address) == 0)
            return listeners->all[i];
    }
    struct listener *listener = must_calloc(1, sizeof *listener);
    listener->listeners = listeners;
    listener->number = (int)listeners->count;
    listener->address = *address;
    listeners->all = must_grow(listeners->all, listeners->count, sizeof(struct listener *));
    return listeners->all[listeners->count++] = listener;
}

static bool is_listed(const struct listener *listener, const struct config *config)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        if (socket_address_compare(&config->listeners[i].address.socket, &listener->address) == 0)
            return true;
    }
    return false;
}

/* To go from 127.0.0.1:11211 to 0.0.0.0:11211 or back, the old socket has to close first. */
static void make_way(struct listeners *listeners, const struct listener *wanted,
                     const struct config *config)
{
    for (size_t i = 0; i < listeners->count; i++) {
        struct listener *old = listeners->all[i];
        if (!is_listed(old, config) && socket_address_overlaps(&old->address, &wanted->address))
            close_listener(old);
    }
}

static bool open_all(struct listeners *listeners, const struct config *config, bool is_all_or_none,
                     struct log_errors *errors)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        struct listener *listener = listener_at(listeners, &config->listeners[i].address.socket);
        if (listener->acceptor)
            continue;
        make_way(listeners, listener, config);
        if (!open_listener(listener, config->listeners[i].mode, errors) && is_all_or_none)
            return false;
    }
    return true;
}

static void roll_back(struct listeners *listeners, struct log_errors *errors)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (!listeners->all[i]->was_open)
            close_listener(listeners->all[i]);
    }
    for (size_t i = 0; i < listeners->count; i++) {
        struct listener *listener = listeners->all[i];
        if (listener->was_open && !listener->acceptor)
            open_listener(listener, listener->mode, errors);
    }
}

static void take_settings(struct listener *listener, const struct config_listener *settings,
                          const struct config *config)
{
    tls_profile_release(listener->tls);
    listener->tls = tls_profile_retain(settings->tls.profile);
    free(listener->user);
    listener->user = settings->user ? must(strdup(settings->user)) : NULL;
    free(listener->pool);
    listener->pool =
        settings->pool == CONFIG_NO_POOL ? NULL : must(strdup(config->pools[settings->pool].name));
    const char *path = listener->address.local.sun_path;
    if (!listener->acceptor)
        return;
    if (settings->mode != listener->mode && settings->mode < 0)
        log_line(LOG_WARNING, "%s keeps its mode until the next start", path);
    else if (settings->mode != listener->mode && chmod(path, (mode_t)settings->mode) != 0)
        log_line(LOG_WARNING, "cannot change the mode of %s: %s", path, strerror(errno));
    listener->mode = settings->mode;
}

bool listeners_apply(struct listeners *listeners, const struct config *config, bool is_all_or_none,
                     struct log_errors *errors)
{
    for (size_t i = 0; i < listeners->count; i++)
        listeners->all[i]->was_open = listeners->all[i]->acceptor != NULL;
    if (!open_all(listeners, config, is_all_or_none, errors)) {
        roll_back(listeners, errors);
        return false;
    }
    for (size_t i = 0; i < listeners->count; i++) {
        if (!is_listed(listeners->all[i], config))
            close_listener(listeners->all[i]);
    }
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_listener *settings = &config->listeners[i];
        take_settings(listener_at(listeners, &settings->address.socket), settings, config);
    }
    listeners_set_limits(listeners, config);
    return true;
}

void listeners_set_limits(struct listeners *listeners, const struct config *config)
{
    size_t each_worker = 2;
    for (size_t i = 0; i < config->pool_count; i++)
        each_worker += config->pools[i].server_count;
    listeners->clients_max = config->limits.clients;
    listeners->descriptors_reserved = DESCRIPTORS_SPARE + config->listener_count +
                                      each_worker * (workers_router_count(listeners->workers) + 1);
    if (config->admin.size > 0)
        listeners->descriptors_reserved += 1 + ADMIN_CLIENTS_MAX;
}

int *listeners_pools(const struct listeners *listeners, const struct config *config, size_t *count)
{
    int *pools = must_calloc(listeners->count, sizeof *pools);
    for (size_t i = 0; i < listeners->count; i++) {
        const char *name = listeners->all[i]->pool;
        pools[i] = name ? config_find_pool(config, name) : CONFIG_NO_POOL;
        if (pools[i] == CONFIG_NO_POOL && (name || config->default_pool == CONFIG_NO_POOL))
            pools[i] = SERVER_MAP_POOL_GONE;
    }
    *count = listeners->count;
    return pools;
}

const char **listeners_users(const struct listeners *listeners)
{
    const char **users = must_calloc(listeners->count, sizeof *users);
    for (size_t i = 0; i < listeners->count; i++)
        users[i] = listeners->all[i]->user;
    return users;
}

struct listeners *listeners_new(struct loop *loop, struct workers *workers)
{
    struct listeners *listeners = must_calloc(1, sizeof *listeners);
    *listeners = (struct listeners){.loop = loop, .workers = workers};
    return listeners;
}

void listeners_close(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        listeners->all[i]->was_open = true;
        close_listener(listeners->all[i]);
    }
}

void listeners_free(struct listeners *listeners)
{
    listeners_close(listeners);
    for (size_t i = 0; i < listeners->count; i++) {
        free(listeners->all[i]->pool);
        tls_profile_release(listeners->all[i]->tls);
        free(listeners->all[i]->user);
        free(listeners->all[i]);
    }
    free(listeners->all);
    free(listeners);
}

/* From one program or process to the next */

void listeners_pause(struct listeners *listeners, bool is_only_tls)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (listeners->all[i]->acceptor && (listeners->all[i]->tls || !is_only_tls))
            acceptor_set_paused(listeners->all[i]->acceptor, true);
    }
}

void listeners_resume(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (listeners->all[i]->acceptor)
            acceptor_set_paused(listeners->all[i]->acceptor, false);
    }
}

json_t *listeners_sockets(const struct listeners *listeners)
{
    json_t *sockets = must(json_array());
    for (size_t i = 0; i < listeners->count; i++) {
        if (listeners->all[i]->acceptor)
            json_array_append_new(sockets,
                                  must(json_integer(acceptor_socket(listeners->all[i]->acceptor))));
    }
    return sockets;
}

json_t *listeners_save(const struct listeners *listeners)
{
    json_t *saved = must(json_array());
    for (size_t i = 0; i < listeners->count; i++) {
        const struct listener *listener = listeners->all[i];
        json_array_append_new(
            saved,
            must(json_pack("{so so so}", "address", saved_address(&listener->address), "pool",
                           saved_text(listener->pool), "user", saved_text(listener->user))));
    }
    return saved;
}

static bool read_saved(const json_t *saved, size_t index, struct socket_address *address)
{
    return saved_read_address(json_object_get(json_array_get(saved, index), "address"), address);
}

bool listeners_restore(struct listeners *listeners, const json_t *saved)
{
    for (size_t i = 0; i < json_array_size(saved); i++) {
        struct socket_address address;
        struct listener *listener =
            read_saved(saved, i, &address) ? listener_at(listeners, &address) : NULL;
        if (!listener || listener->number != (int)i)
            return false;
        listener->pool = saved_read_text(json_array_get(saved, i), "pool");
        listener->user = saved_read_text(json_array_get(saved, i), "user");
    }
    return true;
}

bool listeners_saved_overlap(const json_t *saved, const struct config *config)
{
    for (size_t i = 0; i < json_array_size(saved); i++) {
        struct listener earlier;
        if (read_saved(saved, i, &earlier.address) && is_listed(&earlier, config))
            return true;
    }
    return false;
}
