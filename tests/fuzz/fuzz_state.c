/* What one process leaves for the next: a state, and an upgrade's clients and membership. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "client/parcel.h"
#include "cluster/cluster.h"
#include "control/dns_cache.h"
#include "control/listeners.h"
#include "copies/router.h"
#include "net/loop.h"
#include "route/ring_set.h"
#include "server/journal.h"
#include "site.h"
#include "state/saved_snapshot.h"
#include "state/state_text.h"

/* Returns what the snapshot is saved as in its turn, or NULL if it makes no sense. */
static json_t *pass_snapshot(const json_t *saved)
{
    struct snapshot_plan plan = site_plan();
    struct saved_map_reader reader = {.now = clock_now()};
    struct snapshot *snapshot = saved_snapshot_read(saved, &plan, &reader);
    json_t *again = NULL;
    if (snapshot) {
        site_check_snapshot(snapshot);
        again = saved_snapshot_write(snapshot, NULL);
        /* It stands in for the previous snapshot. */
        plan.previous = snapshot;
        snapshot_free(snapshot_new(&plan));
    }
    snapshot_free(snapshot);
    saved_map_reader_fini(&reader);
    CHECK(plan.budget->used == 0);
    return again;
}

/* The loop never turns, so nothing is looked up or opened. */
static void check_names_and_listeners(const json_t *document)
{
    struct loop loop = {0};
    CHECK(loop_init(&loop));
    struct dns_cache *cache = dns_cache_new(&loop, NULL, NULL);
    dns_cache_restore(cache, json_object_get(document, "names"), true);
    json_decref(dns_cache_save(cache));
    dns_cache_free(cache);

    const json_t *saved = json_object_get(document, "listeners");
    struct listeners *listeners = listeners_new(&loop, NULL);
    if (listeners_restore(listeners, saved)) {
        json_t *again = listeners_save(listeners);
        CHECK(json_array_size(again) == json_array_size(saved));
        json_decref(again);
    }
    listeners_free(listeners);
    loop_fini(&loop);
}

/* A state that is accepted is accepted again once it has been written. */
static void run_document(struct slice input)
{
    json_t *given = json_loadb(input.data, input.size, 0, NULL);
    if (!given)
        return;
    const char *problem;
    char *text = state_text_write(given);
    json_t *document = state_text_read(slice_of(text), &problem);
    CHECK(json_equal(document, given));
    check_names_and_listeners(document);
    json_t *saved =
        site_is_small(document) ? pass_snapshot(json_object_get(document, "snapshot")) : NULL;
    json_t *again = saved ? pass_snapshot(saved) : NULL;
    CHECK(!saved || again);
    json_decref(again);
    json_decref(saved);
    json_decref(document);
    json_decref(given);
    free(text);
}

static void run_file(struct slice input)
{
    const char *problem = NULL;
    json_t *document = state_text_read(input, &problem);
    CHECK(document || problem);
    CHECK(!document || !state_text_read((struct slice){input.data, input.size - 1}, &problem));
    json_decref(document);
}

static void check_parcel(const struct parcel *parcel)
{
    size_t size = parcel->input_size + parcel->output_size;
    FILE *file = must(fmemopen(NULL, 512 + size, "w+"));
    parcel_write_head(file, parcel);
    CHECK(fwrite(parcel->bytes, 1, size, file) == size);
    rewind(file);
    struct parcel *again = parcel_read(file);
    CHECK(again && again->socket == parcel->socket && again->listener == parcel->listener &&
          again->protocol == parcel->protocol && again->skip == parcel->skip &&
          again->input_size == parcel->input_size && again->output_size == parcel->output_size &&
          again->has_login == parcel->has_login);
    CHECK(memcmp(again->bytes, parcel->bytes, size) == 0);
    CHECK(!again->has_login || memcmp(again->login, parcel->login, sizeof again->login) == 0);
    free(again);
    fclose(file);
}

static void run_parcels(struct slice input)
{
    FILE *in = must(fmemopen((char *)input.data, input.size, "r"));
    for (struct parcel *parcel; (parcel = parcel_read(in)); free(parcel)) {
        CHECK(parcel->protocol <= PARCEL_ENDED &&
              parcel->input_size + parcel->output_size < input.size);
        check_parcel(parcel);
    }
    fclose(in);
}

/* As the new program starts. The loop never turns, so etcd is not called. */
static json_t *pass_membership(const json_t *saved)
{
    static struct ring_set *own;
    if (!own)
        own = site_load("cluster: {name: test, etcd: ['http://127.0.0.1:1']}\n"
                        "pools: {main: {servers: [x, y]}}\n");
    struct loop loop = {0};
    struct router_group group = {0};
    struct router router = {.loop = &loop, .group = &group};
    struct snapshot_plan plan = site_plan();
    CHECK(loop_init(&loop));
    struct cluster *cluster = cluster_new(&(struct cluster_host){&router, .resolve = plan.resolve},
                                          ring_set_config(own), saved);
    cluster_offer(cluster, own, NULL);
    plan.ring_set = cluster_can_build(cluster) ? cluster_ring_set(cluster) : NULL;
    if (plan.ring_set) {
        router.current = cluster_build(cluster, plan, NULL);
        site_check_snapshot(router.current);
        json_decref(cluster_describe(cluster));
    }
    json_t *again = cluster_save(cluster);
    snapshot_free(router.current);
    cluster_free(cluster);
    loop_fini(&loop);
    return again;
}

/* What has passed one upgrade passes the next unchanged. */
static void run_membership(struct slice input)
{
    json_t *given = json_loadb(input.data, input.size, 0, NULL);
    if (given && site_is_small(given)) {
        json_t *saved = pass_membership(given);
        json_t *again = pass_membership(saved);
        CHECK(json_equal(saved, again));
        json_decref(again);
        json_decref(saved);
    }
    json_decref(given);
}

void fuzz_state(struct slice input)
{
    fuzz_select(
        input,
        (const struct fuzz_part[]){
            {'d', run_document}, {'f', run_file}, {'p', run_parcels}, {'m', run_membership}, {0}});
}
