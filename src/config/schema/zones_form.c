#include "config/schema/zones_form.h"

#include <strings.h>

static bool is_pool_setting(const struct reader *reader, const struct node *entry)
{
    const struct setting *members = setting_find(reader->settings, "pools")->type->members;
    return strcasecmp(entry->key, "servers") != 0 && setting_find(members + 1, entry->key);
}

/* Takes the entry out of the mapping. */
static void refuse_pool_setting(struct reader *reader, struct node *mapping, size_t index)
{
    struct node *entry = &mapping->children[index];
    if (strcasecmp(entry->key, "zones") == 0)
        report_error(reader->report, entry->key_position,
                     "zones cannot be nested; list them all under the pool's 'zones'");
    else
        report_error(reader->report, entry->key_position,
                     QUOTED " is a setting of the pool, and applies to all its zones; put it level "
                            "with 'zones'",
                     entry->key);
    node_fini(entry);
    memmove(entry, entry + 1, (--mapping->count - index) * sizeof *entry);
}

/* Text is no shorthand: a misplaced and misspelt `hedge: 20ms` would be a zone with that host. */
static void prepare_zone(struct reader *reader, struct node *zone)
{
    if (zone->kind == NODE_LIST) {
        node_wrap(zone, "servers");
        zone->children->key_position = zone->key_position;
    } else if (zone->kind == NODE_TEXT) {
        report_error(reader->report, zone->position,
                     "zone " QUOTED " needs a list of servers; write it as %.120s: {servers: "
                     "[127.0.0.1:11301]}",
                     zone->key, zone->key);
        zone->kind = NODE_INVALID;
    }
    for (size_t i = zone->count; zone->kind == NODE_MAPPING && i-- > 0;) {
        if (is_pool_setting(reader, &zone->children[i]))
            refuse_pool_setting(reader, zone, i);
    }
}

void zones_form_prepare(struct reader *reader, struct node *zones)
{
    for (size_t i = zones->count; i-- > 0;) {
        struct node *zone = &zones->children[i];
        bool has_servers = zone->kind == NODE_LIST || node_find(zone, "servers");
        if (!has_servers && is_pool_setting(reader, zone))
            refuse_pool_setting(reader, zones, i);
        else
            prepare_zone(reader, zone);
    }
}
