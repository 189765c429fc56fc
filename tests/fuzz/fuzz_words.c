/* The short texts that come from servers, clients and people. */
#include <ctype.h>
#include <stdlib.h>

#include "asked.h"
#include "base/alloc.h"
#include "cli/key_list.h"
#include "fuzz.h"
#include "protocol/dialect.h"
#include "protocol/key_echo.h"
#include "protocol/login.h"
#include "protocol/node_list.h"
#include "refill/fill_mark.h"
#include "server/usage.h"

/* The reply to `version`, and then that to `stats settings`, which only takes abilities away. */
static void run_dialect(struct slice input)
{
    struct dialect whole = {0};
    dialect_refusal(input);
    if (!dialect_read_version(&whole, fuzz_next_piece(&input, '\n')))
        return;
    CHECK(whole.version[0] && (whole.abilities & ~ABILITIES_ALL) == 0);
    for (const char *at = whole.version; *at; at++)
        CHECK(isgraph((unsigned char)*at));
    struct dialect by_line = whole;
    dialect_read_settings(&whole, input);
    CHECK(dialect_has(&by_line, whole.abilities));
    while (input.size > 0) {
        const char *start = input.data;
        fuzz_next_piece(&input, '\n');
        dialect_read_settings(&by_line, slice_between(start, input.data));
    }
    CHECK(by_line.abilities == whole.abilities);
}

static void check_stats(const struct reply *reply)
{
    struct usage usage = {0};
    usage_read(&usage, reply);
    reply_identity(reply);
    struct slice rest = reply_stats(reply);
    struct slice name;
    bool has_limit = false;
    for (uint64_t value; reply_next_stat(&rest, &name, &value);)
        has_limit |= value > 0 && slice_equal(name, slice_of(usage_names[USAGE_LIMIT]));
    CHECK(has_limit || !usage_is_known(&usage));
}

/* Its figures, and the place where a stripped prefix goes back. */
static void run_reply(struct slice input)
{
    struct reply reply;
    if (reply_parse(&reply, input, (struct slice){0}) != REPLY_READY)
        return;
    check_stats(&reply);
    struct line_edit edit;
    char room[KEY_ECHO_MAX];
    if (key_echo_restore(&edit, room, &reply, SLICE("s:key"), SLICE("key")))
        CHECK(edit.old.data >= input.data &&
              edit.old.data + edit.old.size <= input.data + reply.line_size);
}

static void run_node_list(struct slice input)
{
    struct node_list list = {0};
    bool needs_more = true;
    while (needs_more && input.size > 0) {
        struct slice line = fuzz_next_piece(&input, '\n');
        line.size -= line.size > 0 && line.data[line.size - 1] == '\r';
        needs_more = node_list_take_line(&list, line);
    }
    CHECK(needs_more || list.problem || list.count > 0);
    for (size_t i = 0; !list.problem && i < list.count; i++) {
        const struct address *address = &list.nodes[i].address;
        CHECK(address->kind != ADDRESS_UNIX && address->port != 0);
        CHECK(i == 0 || strcmp(list.nodes[i - 1].address.text, address->text) <= 0);
        for (const char *at = address->text; *at; at++)
            CHECK(isgraph((unsigned char)*at));
    }
    node_list_fini(&list);
}

static void run_fill_mark(struct slice input)
{
    char text[FILL_MARK_SIZE_MAX];
    struct fill_mark mark = fill_mark_parse(input);
    CHECK(mark.state < FILL_STATE_COUNT && mark.progress <= FILL_PROGRESS_MAX);
    struct fill_mark again = fill_mark_parse(fill_mark_format(text, mark));
    CHECK(again.state == mark.state && again.number == mark.number &&
          again.progress == mark.progress && again.placement == mark.placement &&
          again.flush_due == mark.flush_due);
}

/* The message is nobody's, or ends with exactly the name and the password. */
static void check_login(struct slice input, struct credentials login, char separator)
{
    unsigned char digest[LOGIN_DIGEST_SIZE];
    login_digest(login, digest);
    if (login.user.size + login.password.size == 0)
        return;
    CHECK(!memchr(login.user.data, separator, login.user.size));
    CHECK(login.user.data >= input.data && login.user.data[login.user.size] == separator);
    CHECK(login.password.data == login.user.data + login.user.size + 1);
    CHECK(login.password.data + login.password.size == input.data + input.size);
}

static void run_login(struct slice input)
{
    check_login(input, login_read_text(input), ' ');
    check_login(input, login_read_plain(input), '\0');
}

static void run_key_list(struct slice input)
{
    for (int takes_metadump = 0; takes_metadump < 2; takes_metadump++) {
        struct key_list list = {.stream = must(fmemopen((char *)input.data, input.size, "r")),
                                .name = "keys",
                                .takes_metadump = takes_metadump};
        for (struct slice key; key_list_next(&list, &key);)
            CHECK(list.in_metadump ? key.size > 0 && key.size <= METADUMP_KEY_MAX
                                   : !key_list_problem(key));
        fclose(list.stream);
    }
}

void fuzz_words(struct slice input)
{
    fuzz_select(input, (const struct fuzz_part[]){{'v', run_dialect},
                                                  {'r', run_reply},
                                                  {'n', run_node_list},
                                                  {'m', run_fill_mark},
                                                  {'l', run_login},
                                                  {'k', run_key_list},
                                                  {'w', asked_stamp},
                                                  {'j', asked_join},
                                                  {'o', asked_order},
                                                  {'z', asked_notice},
                                                  {'s', asked_room},
                                                  {0}});
}
