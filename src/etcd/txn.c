#include "etcd/txn.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "etcd/encoding.h"
#include "etcd/etcd.h"

struct etcd_txn {
    json_t *conditions;
    json_t *operations;
};

struct etcd_txn *etcd_txn_new(void)
{
    struct etcd_txn *txn = must_calloc(1, sizeof *txn);
    *txn = (struct etcd_txn){must(json_array()), must(json_array())};
    return txn;
}

json_t *etcd_txn_finish(struct etcd_txn *txn)
{
    json_t *request =
        must(json_pack("{so so}", "compare", txn->conditions, "success", txn->operations));
    free(txn);
    return request;
}

void etcd_txn_free(struct etcd_txn *txn)
{
    json_decref(etcd_txn_finish(txn));
}

static json_t *one_key(const char *key)
{
    return must(json_pack("{so}", "key", etcd_encode_bytes(slice_of(key))));
}

static json_t *keys_under(const char *prefix)
{
    return etcd_encode_prefix(must(json_object()), prefix);
}

/* Conditions */

struct target {
    const char *name;
    const char *field;
};

static const struct target created = {"CREATE", "create_revision"};
static const struct target modified = {"MOD", "mod_revision"};

/* Takes `keys`. */
static void add_condition(struct etcd_txn *txn, json_t *keys, struct target target,
                          const char *relation, int64_t revision)
{
    json_object_set_new(keys, "target", json_string(target.name));
    json_object_set_new(keys, "result", json_string(relation));
    json_object_set_new(keys, target.field, etcd_encode_number(revision));
    json_array_append_new(txn->conditions, keys);
}

void etcd_if_created_at(struct etcd_txn *txn, const char *key, int64_t revision)
{
    add_condition(txn, one_key(key), created, "EQUAL", revision);
}

void etcd_if_modified_at(struct etcd_txn *txn, const char *key, int64_t revision)
{
    add_condition(txn, one_key(key), modified, "EQUAL", revision);
}

void etcd_if_exists(struct etcd_txn *txn, const char *key)
{
    add_condition(txn, one_key(key), created, "GREATER", 0);
}

void etcd_if_none_created_after(struct etcd_txn *txn, const char *prefix, int64_t revision)
{
    add_condition(txn, keys_under(prefix), created, "LESS", revision + 1);
}

/* Operations */

/* Takes `request`. */
static void add_operation(struct etcd_txn *txn, const char *kind, json_t *request)
{
    json_array_append_new(txn->operations, must(json_pack("{so}", kind, request)));
}

void etcd_put(struct etcd_txn *txn, const char *key, struct slice value, int64_t lease)
{
    json_t *request = one_key(key);
    json_object_set_new(request, "value", etcd_encode_bytes(value));
    json_object_set_new(request, "lease", etcd_encode_number(lease));
    add_operation(txn, "request_put", request);
}

void etcd_delete(struct etcd_txn *txn, const char *key)
{
    add_operation(txn, "request_delete_range", one_key(key));
}

void etcd_get(struct etcd_txn *txn, const char *key)
{
    add_operation(txn, "request_range", one_key(key));
}

void etcd_get_prefix(struct etcd_txn *txn, const char *prefix)
{
    add_operation(txn, "request_range", keys_under(prefix));
}
