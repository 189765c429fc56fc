#include "config/schema/users_setting.h"

#include <limits.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "config/schema/login_setting.h"
#include "config/schema/values.h"

/* The password */

static void read_password(struct reader *reader, const struct setting *setting, struct node *node,
                          void *value)
{
    value_name.read(reader, setting, node, value);
}

static char *describe_password(const void *value)
{
    return must(strdup(*(char *const *)value ? "set" : ""));
}

static const char *password_of(const void *value)
{
    return *(char *const *)value;
}

static void fini_password(void *value)
{
    value_name.fini(value);
}

static const struct setting_type password = {.read = read_password,
                                             .describe = describe_password,
                                             .password = password_of,
                                             .fini = fini_password};

/* The access */

static const char *const access_names[] = {
    [ACCESS_READ] = "read", [ACCESS_WRITE] = "write", [ACCESS_ADMIN] = "admin"};

static void read_access(struct reader *reader, const struct setting *setting, struct node *node,
                        void *value)
{
    for (size_t i = 0; i < COUNT_OF(access_names); i++) {
        if (strcasecmp(node->text, access_names[i]) == 0) {
            *(enum config_access *)value = (enum config_access)i;
            return;
        }
    }
    report_error(reader->report, node->position,
                 "'%s' cannot be " QUOTED "; write read, write or admin", setting->key, node->text);
}

static char *describe_access(const void *value)
{
    return must(strdup(access_names[*(const enum config_access *)value]));
}

static const struct setting_type access_level = {.read = read_access, .describe = describe_access};

/* The prefixes */

static void read_prefixes(struct reader *reader, const struct setting *setting, struct node *node,
                          void *value)
{
    struct config_prefixes *prefixes = value;
    if (node->kind != NODE_LIST)
        node_wrap(node, NULL);
    if (node->count == 0)
        report_error(reader->report, node->position,
                     "'prefixes' is empty; add one, or remove the setting to allow every key");
    prefixes->texts = must_calloc(node->count, sizeof *prefixes->texts);
    prefixes->count = node->count;
    struct setting one = {setting->key, &value_key_part, .example = "\"report:\"",
                          .max = PLACEMENT_TEXT_MAX};
    for (size_t i = 0; i < node->count; i++) {
        node->children[i].key_position = node->children[i].position;
        setting_read(reader, &one, &node->children[i], &prefixes->texts[i]);
    }
}

static char *describe_prefixes(const void *value)
{
    const struct config_prefixes *prefixes = value;
    char *text = NULL;
    for (size_t i = 0; i < prefixes->count; i++)
        text = must_list(text, prefixes->texts[i]);
    return text ? text : must(strdup(""));
}

static void fini_prefixes(void *value)
{
    struct config_prefixes *prefixes = value;
    for (size_t i = 0; i < prefixes->count; i++)
        free(prefixes->texts[i]);
    free(prefixes->texts);
}

static const struct setting_type prefix_list = {
    SETTING_CUSTOM, .read = read_prefixes, .describe = describe_prefixes, .fini = fini_prefixes};

/* A user */

/* clang-format off */

static const struct setting members[] = {
    {"name", VALUE_NAME(config_user, login.user),
     .example = "app", .max = LOGIN_USER_MAX},
    {"password", &password, offsetof(struct config_user, login.password),
     .example = "\"${PASSWORD}\"", .max = LOGIN_PASSWORD_MAX},
    {"password_file", VALUE_PATH(config_user, login.password_file),
     .example = "app.secret", .max = PATH_MAX},
    {"access", &access_level, offsetof(struct config_user, access),
     .fallback = "write"},
    {"prefixes", &prefix_list, offsetof(struct config_user, prefixes),
     .example = "[\"report:\"]"},
    {0},
};

/* clang-format on */

/* Takes out each user whose error would otherwise quote a password. */
static void prepare(struct reader *reader, struct node *mapping)
{
    size_t kept = 0;
    for (size_t i = 0; i < mapping->count; i++) {
        struct node *user = &mapping->children[i];
        bool has_bad_name = strpbrk(user->key, " :") != NULL;
        if (has_bad_name)
            report_error(reader->report, user->key_position,
                         "a user's name cannot contain a space or ':'; write a user as "
                         "app: {password: \"${PASSWORD}\"}");
        if (has_bad_name || login_refuse_unknown_keys(members + 1, user, reader->report))
            node_fini(user);
        else
            mapping->children[kept++] = *user;
    }
    mapping->count = kept;
}

const struct setting_type users_setting = {SETTING_NAMED, .members = members,
                                           .item_size = sizeof(struct config_user), .noun = "user",
                                           .prepare = prepare};
