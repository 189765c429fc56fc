/* A member's copy of what etcd holds for its cluster. The control thread only. */
#pragma once

#include "cluster/document.h"
#include "etcd/etcd.h"

/* Each of these follows "/mcring/NAME/". Every member watches the keys under the first. */
#define KEY_SHARED "shared/"
#define KEY_STATE KEY_SHARED "state"
#define KEY_COORDINATOR KEY_SHARED "coordinator"
#define KEY_RECORDS "members/"
#define KEY_ALIVE "alive/"
#define KEY_BATCHES "keys/"
#define KEY_LAYOUTS "layouts/"

#define DIRECTORY_ROOT "/mcring/"
#define MEMBER_ID_SIZE 17
#define DIGEST_TEXT_SIZE (NUMBER_DIGITS_MAX + 1)

struct directory {
    char *name;
    char *prefix;
    json_t *state; /* NULL if there is none, and JSON's null if it cannot be read */
    int64_t state_revision;
    char coordinator[MEMBER_ID_SIZE]; /* or empty */
    int64_t elected_at;               /* a revision */
    int64_t shared_revision;          /* of those */

    /* The rest is there only while it `is_whole`. These are objects, by what follows the key's
     * prefix, which for the first two is a member's id. */
    bool is_whole;
    json_t *records;
    json_t *alive;
    json_t *batches;
    json_t *layouts;
    json_t *revisions; /* at which each was last written, by the whole key */
    int64_t revision;
};

void directory_init(struct directory *directory, const char *cluster);
void directory_fini(struct directory *directory);

/* `rest` may be empty. The caller frees it. */
char *directory_key(const struct directory *directory, const char *kind, const char *rest);
/* A revision, or 0 if it has no such key. Only while it `is_whole`. */
int64_t directory_modified_at(const struct directory *directory, const char *kind,
                              const char *rest);
/* What follows KEY_LAYOUTS. Returns `text`. */
const char *directory_name_digest(int64_t digest, char text[DIGEST_TEXT_SIZE]);
/* Replaces its content with what a transaction has read. With `is_anew`, that may be older. */
void directory_fill(struct directory *directory, const struct etcd_reply *reply, bool is_whole,
                    bool is_anew);
void directory_update(struct directory *directory, const struct etcd_reply *events);

/* Visits each `id` and `record` but those of members that have left. */
#define RECORDS_EACH(directory, id, record)                                                        \
    for (const char *(id) = json_object_iter_key(json_object_iter((directory)->records));          \
         (id) && ((record) = json_object_iter_value(json_object_key_to_iter(id)));                 \
         (id) = json_object_iter_key(                                                              \
             json_object_iter_next((directory)->records, json_object_key_to_iter(id))))            \
        if (!field_flag(record, "has_left"))

/* `reply` has read all of DIRECTORY_ROOT. If a running cluster of another name has one of the
 * layout's servers, this returns a sentence that says so, which the caller frees. */
char *directory_find_rival(const struct directory *directory, const struct etcd_reply *reply,
                           const json_t *layout);
