#include "cluster/directory.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "cluster/layout.h"

void directory_init(struct directory *directory, const char *cluster)
{
    *directory = (struct directory){
        .name = must(strdup(cluster)),
        .prefix = must_format(DIRECTORY_ROOT "%s/", cluster),
        .records = must(json_object()),
        .revisions = must(json_object()),
        .alive = must(json_object()),
        .batches = must(json_object()),
        .layouts = must(json_object()),
    };
}

void directory_fini(struct directory *directory)
{
    free(directory->name);
    free(directory->prefix);
    json_decref(directory->state);
    json_decref(directory->records);
    json_decref(directory->revisions);
    json_decref(directory->alive);
    json_decref(directory->batches);
    json_decref(directory->layouts);
}

char *directory_key(const struct directory *directory, const char *kind, const char *rest)
{
    return must_format("%s%s%s", directory->prefix, kind, rest);
}

int64_t directory_modified_at(const struct directory *directory, const char *kind, const char *rest)
{
    char *key = directory_key(directory, kind, rest);
    int64_t revision = field_number(directory->revisions, key);
    free(key);
    return revision;
}

const char *directory_name_digest(int64_t digest, char text[DIGEST_TEXT_SIZE])
{
    *put_number(text, (uint64_t)digest) = '\0';
    return text;
}

/* What follows `prefix`, or NULL. */
static const char *after(const char *text, const char *prefix)
{
    return text && strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* NULL for a key that was deleted. */
static json_t *parse(const struct etcd_pair *pair)
{
    json_t *value =
        pair->value.data ? json_loadb(pair->value.data, pair->value.size, 0, NULL) : NULL;
    return value || !pair->value.data ? value : json_null();
}

static void take_shared(struct directory *directory, const char *key, const struct etcd_pair *pair)
{
    bool exists = pair->value.data != NULL;
    if (strcmp(key, KEY_STATE) == 0) {
        json_decref(directory->state);
        directory->state = parse(pair);
        directory->state_revision = exists ? pair->modified : 0;
    } else if (strcmp(key, KEY_COORDINATOR) == 0) {
        (void)snprintf(directory->coordinator, MEMBER_ID_SIZE, "%.*s",
                       (int)MIN(pair->value.size, MEMBER_ID_SIZE - 1),
                       exists ? pair->value.data : "");
        directory->elected_at = exists ? pair->created : 0;
    }
}

/* Shared keys up to the revision `known` are in the directory already. */
static void take(struct directory *directory, const struct etcd_pair *pair, int64_t known)
{
    const char *key = after(pair->key, directory->prefix);
    const char *rest;
    if (after(key, KEY_SHARED) && pair->modified > known) {
        take_shared(directory, key, pair);
    } else if (!directory->is_whole) {
        return;
    } else if ((rest = after(key, KEY_RECORDS))) {
        field_set(directory->records, rest, parse(pair));
    } else if ((rest = after(key, KEY_ALIVE))) {
        field_set_flag(directory->alive, rest, pair->value.data != NULL);
    } else if ((rest = after(key, KEY_BATCHES))) {
        field_set(directory->batches, rest, parse(pair));
    } else if ((rest = after(key, KEY_LAYOUTS))) {
        field_set(directory->layouts, rest, parse(pair));
    }
    field_set_number(directory->revisions, pair->key, pair->value.data ? pair->modified : 0);
}

void directory_fill(struct directory *directory, const struct etcd_reply *reply, bool is_whole,
                    bool is_anew)
{
    /* The watch may have overtaken the transaction. */
    bool is_news = is_anew || reply->revision > directory->shared_revision;
    if (is_news) {
        take_shared(directory, KEY_STATE, &(struct etcd_pair){0});
        take_shared(directory, KEY_COORDINATOR, &(struct etcd_pair){0});
        directory->shared_revision = reply->revision;
    }
    json_object_clear(directory->records);
    json_object_clear(directory->revisions);
    json_object_clear(directory->alive);
    json_object_clear(directory->batches);
    json_object_clear(directory->layouts);
    directory->is_whole = is_whole;
    directory->revision = reply->revision;
    for (size_t i = 0; i < reply->pair_count; i++)
        take(directory, &reply->pairs[i], is_news ? 0 : INT64_MAX);
}

void directory_update(struct directory *directory, const struct etcd_reply *events)
{
    int64_t known = directory->shared_revision;
    for (const struct etcd_pair *pair = events->pairs; pair < events->pairs + events->pair_count;
         pair++) {
        take(directory, pair, known);
        directory->revision = MAX(directory->revision, pair->modified);
    }
    directory->shared_revision = MAX(known, directory->revision);
}

/* Other clusters */

/* One of the layout's servers that the state has too, or NULL. */
static const char *find_common(const json_t *state, const json_t *layout)
{
    for (size_t pool = 0; pool < layout_pool_count(layout); pool++) {
        LAYOUT_EACH (layout, pool, address) {
            if (document_server(state, address))
                return address;
        }
    }
    return NULL;
}

char *directory_find_rival(const struct directory *directory, const struct etcd_reply *reply,
                           const json_t *layout)
{
    char *sentence = NULL;
    /* Keys are sorted, so a running cluster's state comes right after its coordinator. */
    for (size_t i = 1; !sentence && i < reply->pair_count; i++) {
        const char *name = after(reply->pairs[i].key, DIRECTORY_ROOT);
        const char *end = name ? strchr(name, '/') : NULL;
        const char *before = reply->pairs[i - 1].key;
        size_t size = end ? (size_t)(end + 1 - reply->pairs[i].key) : 0;
        if (!end || strcmp(end + 1, KEY_STATE) != 0 ||
            strncmp(before, reply->pairs[i].key, size) != 0 ||
            strcmp(before + size, KEY_COORDINATOR) != 0 || after(before, directory->prefix))
            continue;
        json_t *state = parse(&reply->pairs[i]);
        const char *common = find_common(state, layout);
        if (common)
            sentence =
                must_format("the cluster \"%.*s\" is running on server %s, so \"%s\" cannot; "
                            "correct `cluster.name`",
                            (int)(end - name), name, common, directory->name);
        json_decref(state);
    }
    return sentence;
}
