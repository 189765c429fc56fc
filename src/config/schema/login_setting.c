#include "config/schema/login_setting.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <unistr.h>

#include "base/alloc.h"
#include "base/byte_order_mark.h"
#include "config/config.h"
#include "config/schema/values.h"
#include "config/yaml/hint.h"

/* clang-format off */

static const struct setting members[] = {
    {"user", VALUE_NAME(config_login, user),
     .example = "mcring", .required = true, .max = LOGIN_USER_MAX},
    {"password", VALUE_NAME(config_login, password),
     .example = "\"${PASSWORD}\"", .max = LOGIN_PASSWORD_MAX},
    {"password_file", VALUE_PATH(config_login, password_file),
     .example = "mcring.secret", .max = PATH_MAX},
    {0},
};

/* clang-format on */

static bool is_utf8(struct slice text)
{
    return u8_check((const uint8_t *)text.data, text.size) == NULL;
}

/* The password's file */

/* Returns the size, or -1 with errno set. */
static ssize_t read_start(const char *path, char *to, size_t room)
{
    /* Opening a FIFO would otherwise wait for a writer. */
    int file = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file < 0)
        return -1;
    ssize_t size = read(file, to, room);
    int error = errno;
    close(file);
    errno = error;
    return size;
}

static struct slice without_wrapping(struct slice text)
{
    text = without_byte_order_mark(text);
    while (text.size > 0 && (text.data[text.size - 1] == '\n' || text.data[text.size - 1] == '\r'))
        text.size--;
    return text;
}

static const char *find_problem(struct slice password)
{
    if (password.size == 0)
        return "is empty; write the password in it";
    if (password.size > LOGIN_PASSWORD_MAX)
        return "is longer than 4096 bytes; give a file with only the password";
    if (!is_utf8(password) || memchr(password.data, '\0', password.size))
        return "is not UTF-8 text; save it as UTF-8";
    for (size_t i = 0; i < password.size; i++) {
        if (iscntrl((unsigned char)password.data[i]))
            return "has a second line or a control character; keep only the password";
    }
    return NULL;
}

/* NULL after an error. */
static char *load_password(const char *path, struct position position, struct report *report)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        report_error(report, position, "'%s' is not a file; give a file with the password", path);
        return NULL;
    }
    char text[2 * LOGIN_PASSWORD_MAX];
    ssize_t size = read_start(path, text, sizeof text);
    if (size < 0) {
        report_error(report, position, "cannot read '%s': %s; check the path, and who may read it",
                     path, strerror(errno));
        return NULL;
    }
    struct slice password = without_wrapping((struct slice){text, (size_t)size});
    const char *problem = find_problem(password);
    if (problem)
        report_error(report, position, "'%s' %s", path, problem);
    return problem ? NULL : must(strndup(password.data, password.size));
}

/* Reading */

/* Inside { }, a comma in a password starts a key, and so does a ':' with no space after it. */
bool login_refuse_unknown_keys(const struct setting *known, const struct node *mapping,
                               struct report *report)
{
    for (size_t i = 0; mapping->kind == NODE_MAPPING && i < mapping->count; i++) {
        const struct node *entry = &mapping->children[i];
        if (setting_find(known, entry->key))
            continue;
        struct hint hint = {.word = entry->key};
        for (const struct setting *member = known; member->key; member++)
            hint_offer(&hint, member->key);
        char *remedy = hint_finish(&hint);
        report_error(report, entry->key_position,
                     "unknown key, not shown since it may be part of a password; put a space after "
                     "each key's ':' and the password in quotes, or %s",
                     remedy);
        free(remedy);
        return true;
    }
    return false;
}

static void check_encoding(const struct node *mapping, const char *key, struct report *report)
{
    const struct node *node = node_find(mapping, key);
    if (node && node->kind == NODE_TEXT && !is_utf8(slice_of(node->text)))
        report_error(report, node->position, "'%s' is not UTF-8 text; check its variable", key);
}

bool login_complete(struct config_login *login, const struct node *node, struct report *report)
{
    const struct node *file = node_find(node, "password_file");
    bool has_password = node_find(node, "password") != NULL;
    check_encoding(node, "user", report);
    check_encoding(node, "password", report);
    if (file && has_password)
        report_error(report, file->key_position,
                     "there is both a 'password' and a 'password_file'; keep one");
    else if (file && login->password_file)
        login->password = load_password(login->password_file, file->position, report);
    return file || has_password;
}

static void read_login(struct reader *reader, const struct setting *setting, struct node *node,
                       void *value)
{
    static const struct setting_type section = {SETTING_SECTION, .members = members,
                                                .may_be_off = true};
    if (login_refuse_unknown_keys(members, node, reader->report))
        return;
    setting_read(reader, &(struct setting){setting->key, .type = &section}, node, value);
    if (node->kind == NODE_MAPPING && !login_complete(value, node, reader->report))
        report_error(reader->report, node->key_position,
                     "'login' has no password; add 'password' or 'password_file'");
}

static char *describe_login(const void *value)
{
    const struct config_login *login = value;
    if (login->password_file)
        return must_format("{user %s, password_file %s}", login->user, login->password_file);
    return login->user ? must_format("{user %s}", login->user) : must(strdup(""));
}

static const char *password_of(const void *value)
{
    return ((const struct config_login *)value)->password;
}

static void fini_login(void *value)
{
    settings_fini(members, value);
}

static bool has_key(const char *key)
{
    return setting_find(members, key) != NULL;
}

const struct setting_type login_setting = {
    SETTING_CUSTOM,          .read = read_login, .describe = describe_login,
    .password = password_of, .fini = fini_login, .has_key = has_key};
