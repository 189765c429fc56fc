/* To add a setting, give it a field in config.h and a row here. The row reads it, gives it its
 * default, frees it and reports its changes. A rule that spans settings goes in a rules_*.c. */
#include "config/schema/schema.h"

#include <limits.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "config/config.h"
#include "config/schema/addresses.h"
#include "config/schema/cluster_setting.h"
#include "config/schema/discover_setting.h"
#include "config/schema/failover_setting.h"
#include "config/schema/login_setting.h"
#include "config/schema/moment.h"
#include "config/schema/scheme_setting.h"
#include "config/schema/tls_setting.h"
#include "config/schema/users_setting.h"
#include "config/schema/values.h"
#include "config/schema/zones_form.h"
#include "config/yaml/hint.h"
#include "config/zones.h"

#define NAME_SIZE_MAX 250
#define DAY (86400 * SECOND)

static void init_pool_index(void *value)
{
    *(int *)value = CONFIG_NO_POOL;
}

int schema_find_pool(const struct config *config, const char *name, struct position position,
                     struct report *report)
{
    int pool = config_find_pool(config, name);
    /* With no pools at all, that is the error. */
    if (pool != CONFIG_NO_POOL || config->pool_count == 0)
        return pool;
    struct hint hint = {.word = name};
    for (size_t i = 0; i < config->listed_pool_count; i++) {
        if (config->listed_pools[i].name)
            hint_offer(&hint, config->listed_pools[i].name);
    }
    char *remedy = hint_finish(&hint);
    report_error(report, position, "unknown pool " QUOTED "; %s", name, remedy);
    free(remedy);
    return pool;
}

static void read_pool_index(struct reader *reader, const struct setting *setting, struct node *node,
                            void *value)
{
    (void)setting;
    *(int *)value = schema_find_pool(reader->root, node->text, node->position, reader->report);
}

static char *describe_pool_index(const void *value, const void *root)
{
    const struct config *config = root;
    int pool = *(const int *)value;
    return must(strdup(pool == CONFIG_NO_POOL ? "" : config->pools[pool].name));
}

/* A pool's name in the file, and its index in the struct. */
static const struct setting_type pool_index = {
    .init = init_pool_index, .read = read_pool_index, .describe_in = describe_pool_index};

static void complete_pools(void *config)
{
    config_expand_zones(config);
}

/* clang-format off */

static const struct setting server_settings[] = {
    {"address", &address_to_connect, offsetof(struct config_server, address),
     .example = "127.0.0.1:11301", .required = true},
    {"name", VALUE_NAME(config_server, name),
     .example = "cache-1", .max = NAME_SIZE_MAX},
    {"weight", VALUE_WEIGHT(config_server, weight),
     .fallback = "1"},
    {"drain", VALUE_FLAG(config_server, drain),
     .fallback = "false"},
    {"discover", &discover_setting, offsetof(struct config_server, discovery),
     .example = "memcached.example:11211", .is_alternative = true},
    {"discover_srv", &discover_srv_setting, offsetof(struct config_server, discovery),
     .example = "_memcache._tcp.memcached.example", .is_alternative = true},
    {"discover_elasticache", &discover_elasticache_setting,
     offsetof(struct config_server, discovery),
     .example = "main.cfg.example:11211", .is_alternative = true},
    {0},
};

static const struct setting_type servers = {
    SETTING_LIST, .members = server_settings, .item_size = sizeof(struct config_server),
    .noun = "server", .has_shorthand = true, .is_ordered = true};

static const struct setting previous_settings[] = {
    {"until", &moment_setting, offsetof(struct config_previous, until),
     .example = "2027-01-15T18:00:00Z", .required = true},
    {"placement", &scheme_setting, offsetof(struct config_previous, placement),
     .example = "libmemcached-modula"},
    {"servers", &servers, offsetof(struct config_previous, servers),
     offsetof(struct config_previous, server_count),
     .example = "[127.0.0.1:11301]", .max = PLACEMENT_SERVERS_MAX},
    {"tls", &pool_tls_setting, offsetof(struct config_previous, tls),
     .example = "off"},
    {0},
};

static const struct setting_type previous = {
    SETTING_SECTION, .members = previous_settings, .is_optional = true};

static const struct setting zone_settings[] = {
    {"name", VALUE_NAME(config_zone, name),
     .example = "a", .max = NAME_SIZE_MAX},
    {"servers", &servers, offsetof(struct config_zone, servers),
     offsetof(struct config_zone, server_count),
     .example = "[127.0.0.1:11301]", .required = true, .max = PLACEMENT_SERVERS_MAX},
    {0},
};

static const struct setting_type zones = {
    SETTING_NAMED, .members = zone_settings, .item_size = sizeof(struct config_zone),
    .noun = "zone", .prepare = zones_form_prepare};

static const struct setting pool_settings[] = {
    {"name", VALUE_NAME(config_pool, name),
     .example = "main", .max = NAME_SIZE_MAX},
    {"servers", &servers, offsetof(struct config_pool, servers),
     offsetof(struct config_pool, server_count),
     .example = "[127.0.0.1:11301]", .required = true, .max = PLACEMENT_SERVERS_MAX},
    {"placement", &scheme_setting, offsetof(struct config_pool, placement),
     .example = "ring"},
    {"timeout", VALUE_DURATION(config_pool, timeout),
     .fallback = "1s", .min = MILLISECOND, .max = 3600 * SECOND},
    {"failover", &failover_setting, offsetof(struct config_pool, failover),
     .fallback = "next"},
    {"failover_ttl", VALUE_DURATION_OR_OFF(config_pool, failover_ttl),
     .fallback = "60s", .min = SECOND, .max = 30 * DAY},
    {"handover", VALUE_DURATION_OR_OFF(config_pool, handover),
     .fallback = "10m", .min = MILLISECOND, .max = 30 * DAY},
    {"sweep_after", VALUE_DURATION_OR_OFF(config_pool, sweep_after),
     .fallback = "2m", .max = 30 * DAY},
    {"rollout", VALUE_DURATION(config_pool, rollout),
     .fallback = "0s", .example = "60s", .max = DAY},
    {"previous", &previous, offsetof(struct config_pool, previous),
     .needs_restart = true},
    {"discover_grace", VALUE_DURATION(config_pool, discover_grace),
     .fallback = "60s", .max = DAY},
    {"tls", &pool_tls_setting, offsetof(struct config_pool, tls),
     .example = "{ca: ca.pem}"},
    {"login", &login_setting, offsetof(struct config_pool, login),
     .example = "{user: mcring, password_file: servers.secret}"},
    {"hot_key_ttl", VALUE_DURATION_OR_OFF(config_pool, hot_key_ttl),
     .fallback = "off", .example = "100ms", .min = MILLISECOND, .max = 3600 * SECOND},
    {"miss_wait", VALUE_DURATION_OR_OFF(config_pool, miss_wait),
     .fallback = "off", .example = "200ms", .min = MILLISECOND, .max = 60 * SECOND},
    {"zones", &zones, offsetof(struct config_pool, zones), offsetof(struct config_pool, zone_count),
     .example = "{a: {servers: [127.0.0.1:11301]}, b: {servers: [127.0.0.1:11302]}}",
     .is_alternative = true, .max = CONFIG_ZONES_MAX},
    {"hedge", VALUE_DURATION_OR_OFF(config_pool, hedge),
     .fallback = "20ms", .min = MILLISECOND, .max = 3600 * SECOND},
    {"ask_other_zones", VALUE_FLAG(config_pool, ask_other_zones),
     .fallback = "true"},
    {0},
};

static const struct setting_type pools = {
    SETTING_NAMED, .members = pool_settings, .item_size = sizeof(struct config_pool),
    .noun = "pool", .complete = complete_pools};

static const struct setting listener_settings[] = {
    {"address", &address_to_bind, offsetof(struct config_listener, address),
     .example = SCHEMA_DEFAULT_LISTEN, .required = true},
    {"mode", VALUE_MODE(config_listener, mode),
     .example = "\"0660\""},
    {"pool", &pool_index, offsetof(struct config_listener, pool),
     .example = "main"},
    {"tls", &listener_tls_setting, offsetof(struct config_listener, tls),
     .example = "{cert: server.pem, key: server.key}"},
    {"advertise", &address_to_advertise, offsetof(struct config_listener, advertise),
     .example = "cache.example:11211"},
    {"user", VALUE_NAME(config_listener, user),
     .example = "app", .max = LOGIN_USER_MAX},
    {0},
};

static const struct setting_type listeners = {
    SETTING_LIST, .members = listener_settings, .item_size = sizeof(struct config_listener),
    .noun = "listener", .has_shorthand = true};

static const struct setting route_settings[] = {
    {"prefix", VALUE_KEY_PART(config_route, prefix),
     .example = "\"session:\"", .required = true, .max = PLACEMENT_TEXT_MAX},
    {"pool", &pool_index, offsetof(struct config_route, pool),
     .example = "sessions", .required = true},
    {"strip", VALUE_FLAG(config_route, strip),
     .fallback = "false"},
    {0},
};

static const struct setting_type routes = {
    SETTING_LIST, .members = route_settings, .item_size = sizeof(struct config_route),
    .noun = "route"};

static const struct setting limit_settings[] = {
    {"clients", VALUE_COUNT(config_limits, clients),
     .fallback = "50000", .min = 1, .max = 10000000},
    {"value", VALUE_SIZE(config_limits, value),
     .fallback = "32MB", .min = 1, .max = GIGABYTE},
    {"line", VALUE_SIZE(config_limits, line),
     .fallback = "8MB", .min = KILOBYTE, .max = GIGABYTE},
    {"memory", VALUE_SIZE(config_limits, memory),
     .fallback = "256MB", .min = 64 * KILOBYTE, .max = TERABYTE},
    {"journal", VALUE_SIZE(config_limits, journal),
     .fallback = "32MB", .min = KILOBYTE, .max = TERABYTE},
    {"sweep_rate", VALUE_UNSIGNED(config_limits, sweep_rate),
     .fallback = "4000", .min = 1, .max = 1000000},
    {"login_time", VALUE_DURATION(config_limits, login_time),
     .fallback = "10s", .min = MILLISECOND, .max = 3600 * SECOND},
    {0},
};

static const struct setting_type limits = {SETTING_SECTION, .members = limit_settings};

static const struct setting cluster_settings[] = {
    {"name", &cluster_name_setting, offsetof(struct config_cluster, name),
     .example = "production", .required = true, .needs_restart = true, .max = NAME_SIZE_MAX},
    {"etcd", &cluster_etcd_setting,
     .example = "[http://etcd-1.example:2379]", .required = true, .max = 100},
    {"lease", VALUE_DURATION(config_cluster, lease),
     .fallback = "5s", .needs_restart = true, .min = 2 * SECOND, .max = 300 * SECOND},
    {"tls", &pool_tls_setting, offsetof(struct config_cluster, tls),
     .example = "{ca: ca.pem}"},
    {"login", &login_setting, offsetof(struct config_cluster, login),
     .example = "{user: mcring, password_file: etcd.secret}"},
    {0},
};

static const struct setting_type cluster = {
    SETTING_SECTION, .members = cluster_settings, .is_optional = true, .may_be_off = true};

/* Pools come first because other settings name them. */
const struct setting schema[] = {
    {"pools", &pools, offsetof(struct config, listed_pools),
     offsetof(struct config, listed_pool_count),
     .example = "{main: {servers: [127.0.0.1:11301]}}", .required = true, .max = 1000},
    {"listen", &listeners, offsetof(struct config, listeners),
     offsetof(struct config, listener_count),
     .example = SCHEMA_DEFAULT_LISTEN, .required = true, .max = 1000},
    {"users", &users_setting, offsetof(struct config, users), offsetof(struct config, user_count),
     .example = "{app: {password_file: app.secret}}", .max = 1000},
    {"routes", &routes, offsetof(struct config, routes), offsetof(struct config, route_count),
     .example = "[{prefix: \"session:\", pool: sessions}]", .max = 10000},
    {"default_pool", &pool_index, offsetof(struct config, default_pool),
     .example = "main"},
    {"zone", VALUE_NAME(config, zone),
     .example = "a", .max = NAME_SIZE_MAX},
    {"threads", VALUE_OR_AUTO(config, threads),
     .fallback = "auto", .needs_restart = true, .min = 1, .max = 64},
    {"admin", &address_of_admin, offsetof(struct config, admin),
     .example = "127.0.0.1:9150"},
    {"control", &address_of_control, offsetof(struct config, control),
     .example = "/run/mcring/control.sock"},
    {"state_dir", VALUE_PATH_OR_OFF(config, state_dir),
     .example = "/var/lib/mcring", .needs_restart = true, .max = PATH_MAX},
    {"cluster", &cluster, .offset = offsetof(struct config, cluster)},
    {"resolver", &address_of_dns, offsetof(struct config, resolver),
     .example = "127.0.0.1:53"},
    {"watch", VALUE_FLAG(config, watch),
     .fallback = "false"},
    {"allow_flush", VALUE_FLAG(config, allow_flush),
     .fallback = "true"},
    {"log_format", VALUE_LOG_FORMAT(config, log_format),
     .fallback = "text"},
    {"limits", &limits, .offset = offsetof(struct config, limits)},
    {0},
};

/* clang-format on */
