#include "config/schema/failover_setting.h"

#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "config/config.h"
#include "config/schema/values.h"

#define REMEDY "; write next, none or {pool: NAME}"

static const struct setting spare_settings[] = {
    {"pool", VALUE_NAME(config_failover, spare), .example = "spare", .required = true,
     .max = PLACEMENT_TEXT_MAX},
    {0},
};

static const struct setting_type spare = {SETTING_SECTION, .members = spare_settings};

static void read_failover(struct reader *reader, const struct setting *setting, struct node *node,
                          void *value)
{
    struct config_failover *failover = value;
    failover->spare_pool = CONFIG_NO_POOL;
    if (node->kind == NODE_MAPPING) {
        failover->kind = FAILOVER_SPARE;
        setting_read(reader, &(struct setting){setting->key, .type = &spare}, node, failover);
    } else if (node->kind == NODE_TEXT && strcasecmp(node->text, "next") == 0) {
        failover->kind = FAILOVER_NEXT;
    } else if (node->kind == NODE_TEXT && value_is_off(node->text)) {
        failover->kind = FAILOVER_NONE;
    } else {
        /* It may be a pool's bare name, so which pools are spares is no longer known. */
        failover->kind = FAILOVER_SPARE;
        if (node->kind == NODE_TEXT)
            report_error(reader->report, node->position, "'failover' cannot be " QUOTED REMEDY,
                         node->text);
        else
            report_error(reader->report, node->position, "'failover' cannot be a list" REMEDY);
    }
}

static char *describe_failover(const void *value)
{
    const struct config_failover *failover = value;
    if (failover->kind == FAILOVER_SPARE)
        return must_format("pool %s", failover->spare);
    return must(strdup(failover->kind == FAILOVER_NEXT ? "next" : "none"));
}

static void fini_failover(void *value)
{
    free(((struct config_failover *)value)->spare);
}

const struct setting_type failover_setting = {SETTING_CUSTOM, .read = read_failover,
                                              .describe = describe_failover, .fini = fini_failover};
