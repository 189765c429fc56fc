#include "config/changes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "config/name_index.h"
#include "config/schema/schema.h"
#include "config/zone_match.h"

#define PHRASES_MAX 10
#define NAMED_ITEMS_MAX 4

struct summary {
    const struct config *before;
    const struct config *after;
    FILE *line;
    size_t phrases;
};

/* Items that were added to a list, or removed from it. */
struct item_group {
    char *names;
    size_t count;
};

static void compare_members(struct summary *summary, const struct setting *members,
                            const char *prefix, const void *before, const void *after);

__attribute__((format(printf, 2, 3))) static void say(struct summary *summary, const char *format,
                                                      ...)
{
    if (summary->phrases++ >= PHRASES_MAX)
        return;
    if (summary->phrases > 1)
        fputs("; ", summary->line);
    va_list values;
    va_start(values, format);
    vfprintf(summary->line, format, values);
    va_end(values);
}

static char *describe(const struct setting *setting, const void *parent,
                      const struct config *config)
{
    const struct setting_type *type = setting->type;
    const void *value = (const char *)parent + setting->offset;
    return type->describe ? type->describe(value) : type->describe_in(value, config);
}

static bool has_new_password(const struct setting *setting, const void *before, const void *after)
{
    if (!setting->type->password)
        return false;
    const char *was = setting->type->password((const char *)before + setting->offset);
    const char *is = setting->type->password((const char *)after + setting->offset);
    return was && is && strcmp(was, is) != 0;
}

static void compare_values(struct summary *summary, const struct setting *setting,
                           const char *prefix, const void *before, const void *after)
{
    char *was = describe(setting, before, summary->before);
    char *is = describe(setting, after, summary->after);
    if (strcmp(was, is) != 0)
        say(summary, "%s%s %s -> %s", prefix, setting->key, *was ? was : "unset",
            *is ? is : "unset");
    else if (has_new_password(setting, before, after))
        say(summary, "%s%s %s", prefix, setting->key,
            strcmp(setting->key, "password") == 0 ? "changed" : "has a new password");
    free(was);
    free(is);
}

static char *name_item(const struct setting *list, const void *parent, size_t index,
                       const struct config *config)
{
    return describe(list->type->members, setting_item(list, parent, index), config);
}

static void add_to_group(struct item_group *group, const char *name)
{
    if (group->count++ < NAMED_ITEMS_MAX)
        group->names = must_list(group->names, name);
}

/* Ends the group. Within a pool, an address needs no noun. */
static void say_group(struct summary *summary, const struct setting *list, const char *prefix,
                      const char *verb, struct item_group *group)
{
    char *noun = *prefix ? must(strdup(""))
                         : must_format("%s%s ", list->type->noun, group->count > 1 ? "s" : "");
    if (group->count > NAMED_ITEMS_MAX)
        say(summary, "%s%s %s%s and %zu more", prefix, verb, noun, group->names,
            group->count - NAMED_ITEMS_MAX);
    else if (group->count > 0)
        say(summary, "%s%s %s%s", prefix, verb, noun, group->names);
    free(noun);
    free(group->names);
}

/* Tells repeats apart by their order: one server may be listed under several names. */
static char *name_apart(struct name_index *seen, const struct setting *list, const void *parent,
                        size_t index, const struct config *config)
{
    char *plain = name_item(list, parent, index, config);
    char *name = must(strdup(plain));
    for (unsigned repeat = 2; name_index_add(seen, name, index) != index; repeat++) {
        free(name);
        name = must_format("%s (%u)", plain, repeat);
    }
    free(plain);
    return name;
}

/* Gathers the items of `parent` that `other` lacks. Returns, for each item, its index in `other` or
 * SIZE_MAX. The caller frees it. */
static size_t *match_items(const struct setting *list, const void *parent,
                           const struct config *config, const void *other,
                           const struct config *other_config, struct item_group *unmatched)
{
    struct name_index names = {0};
    struct name_index own = {0};
    for (size_t i = 0; i < setting_count(list, other); i++)
        free(name_apart(&names, list, other, i, other_config));
    size_t count = setting_count(list, parent);
    size_t *matches = must_calloc(count, sizeof *matches);
    for (size_t i = 0; i < count; i++) {
        char *name = name_apart(&own, list, parent, i, config);
        matches[i] = name_index_add(&names, name, SIZE_MAX);
        if (matches[i] == SIZE_MAX)
            add_to_group(unmatched, name);
        free(name);
    }
    name_index_fini(&names);
    name_index_fini(&own);
    return matches;
}

static void compare_lists(struct summary *summary, const struct setting *list, const char *prefix,
                          const void *before, const void *after)
{
    struct item_group added = {0};
    struct item_group removed = {0};
    size_t *origins = match_items(list, after, summary->after, before, summary->before, &added);
    free(match_items(list, before, summary->before, after, summary->after, &removed));
    say_group(summary, list, prefix, "added", &added);
    say_group(summary, list, prefix, "removed", &removed);

    bool reordered = false;
    size_t last_origin = 0;
    for (size_t i = 0, count = setting_count(list, after); i < count; i++) {
        if (origins[i] == SIZE_MAX)
            continue;
        reordered |= origins[i] < last_origin;
        last_origin = origins[i];
        char *name = name_item(list, after, i, summary->after);
        char *inner = must_format("%s%s %s: ", prefix, list->type->noun, name);
        compare_members(summary, list->type->members + 1, inner,
                        setting_item(list, before, origins[i]), setting_item(list, after, i));
        free(inner);
        free(name);
    }
    if (reordered && list->type->is_ordered)
        say(summary, "%sreordered %s", prefix, list->key);
    free(origins);
}

/* Zones */

static const struct setting *pool_setting(const char *key)
{
    return setting_find(setting_find(schema, "pools")->type->members, key);
}

/* A pool without zones is taken for one with no name. */
static struct config_zone zone_at(const struct config_pool *listed, int index)
{
    return listed->zone_count > 0
               ? listed->zones[index]
               : (struct config_zone){NULL, listed->servers, listed->server_count};
}

static void compare_zone(struct summary *summary, const char *prefix, struct config_zone was,
                         struct config_zone is)
{
    if (!was.name)
        say(summary, "%sservers became zone %s", prefix, is.name);
    else if (!is.name)
        say(summary, "%szone %s became its servers", prefix, was.name);
    else if (strcmp(was.name, is.name) != 0)
        say(summary, "%srenamed zone %s to %s", prefix, was.name, is.name);
    char *inner = is.name ? must_format("%szone %s: ", prefix, is.name) : must(strdup(prefix));
    compare_members(summary, pool_setting("zones")->type->members + 1, inner, &was, &is);
    free(inner);
}

static void say_zone(struct summary *summary, const char *prefix, const char *verb,
                     struct config_zone zone)
{
    const struct setting *list = setting_find(pool_setting("zones")->type->members, "servers");
    struct item_group servers = {0};
    for (size_t i = 0; i < zone.server_count; i++) {
        char *name = name_item(list, &zone, i, NULL);
        add_to_group(&servers, name);
        free(name);
    }
    if (servers.count > NAMED_ITEMS_MAX)
        say(summary, "%s%s zone %s (%s and %zu more)", prefix, verb, zone.name, servers.names,
            servers.count - NAMED_ITEMS_MAX);
    else
        say(summary, "%s%s zone %s (%s)", prefix, verb, zone.name, servers.names);
    free(servers.names);
}

/* Takes two of `listed_pools`. Their zones are paired as a handover pairs them. */
static void compare_zones(struct summary *summary, const char *prefix,
                          const struct config_pool *before, const struct config_pool *after)
{
    struct zone_match match =
        zone_match_find(&summary->before->pools[config_find_pool(summary->before, before->name)],
                        &summary->after->pools[config_find_pool(summary->after, after->name)]);
    for (int i = 0; i < (int)config_zone_span(after); i++) {
        if (match.origins[i] == ZONE_MATCH_NONE)
            say_zone(summary, prefix, "added", zone_at(after, i));
        else
            compare_zone(summary, prefix, zone_at(before, match.origins[i]), zone_at(after, i));
    }
    for (int i = 0; i < (int)config_zone_span(before); i++) {
        if (match.heirs[i] == ZONE_MATCH_NONE)
            say_zone(summary, prefix, "removed", zone_at(before, i));
    }
}

/* Whether `member` is the `servers` or the `zones` of a pool that has or had zones. */
static bool concerns_zones(const struct setting *member, const void *before, const void *after)
{
    const struct setting *zones = pool_setting("zones");
    return (member == zones || member == pool_setting("servers")) &&
           setting_count(zones, before) + setting_count(zones, after) > 0;
}

/* Whether `member` is a `cluster` that one side lacks. Turning that on or off takes a restart. */
static bool is_half_a_cluster(const struct summary *summary, const struct setting *member)
{
    return member == setting_find(schema, "cluster") &&
           !(summary->before->cluster.name && summary->after->cluster.name);
}

static void compare_members(struct summary *summary, const struct setting *members,
                            const char *prefix, const void *before, const void *after)
{
    for (const struct setting *member = members; member->key; member++) {
        if (member->needs_restart || is_half_a_cluster(summary, member))
            continue;
        if (member->type->shape != SETTING_TEXT && concerns_zones(member, before, after)) {
            if (member == pool_setting("servers"))
                compare_zones(summary, prefix, before, after);
        } else if (member->type->describe || member->type->describe_in) {
            compare_values(summary, member, prefix, before, after);
        } else if (member->type->shape == SETTING_SECTION) {
            char *inner = must_format("%s%s.", prefix, member->key);
            compare_members(summary, member->type->members, inner,
                            (const char *)before + member->offset,
                            (const char *)after + member->offset);
            free(inner);
        } else {
            compare_lists(summary, member, prefix, before, after);
        }
    }
}

char *config_changes(const struct config *before, const struct config *after)
{
    char *text = NULL;
    size_t size;
    struct summary summary = {before, after, must(open_memstream(&text, &size)), 0};
    compare_members(&summary, schema, "", before, after);
    if (summary.phrases > PHRASES_MAX)
        fprintf(summary.line, "; and %zu more", summary.phrases - PHRASES_MAX);
    fclose(summary.line);
    if (summary.phrases > 0)
        return text;
    free(text);
    return NULL;
}
