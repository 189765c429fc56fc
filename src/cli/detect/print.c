#include "cli/detect/print.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "cli/command.h"
#include "config/import/writer.h"
#include "config/yaml/variables.h"

/* More are shown only if they are as good as the best. */
#define ROWS 5

/* Rounded down, so that 100% means every key. */
static double percent(double share)
{
    return floor(1000 * share + 1e-9) / 10;
}

static void print_row(const struct match *match)
{
    char *description = placement_options_describe(&match->options);
    const char *remark = match->roster->remark;
    command_print("# %7.1f%%  %8.1f%%  %s%s%s%s", percent(match->share), 100 * match->chance,
                  description, remark ? ", " : "", remark ? remark : "",
                  match->reordered ? ", in another order" : "");
    free(description);
}

void detect_print_matches(const struct search *search)
{
    const struct sample *sample = search->sample;
    printf("# Tried %zu placements on %zu keys from %zu of %zu servers.\n#\n", search->tried,
           sample->key_count, sample->servers_with_keys, sample->pool->server_count);
    puts("# explains  by chance  placement");
    size_t equals = 0;
    for (size_t i = 0; i < search->match_count; i++) {
        const struct match *match = &search->matches[i];
        bool is_equal = match->convincing && match->share == search->matches[0].share;
        equals += is_equal;
        if (i < ROWS || is_equal)
            print_row(match);
    }
    if (equals > 1)
        printf("#\n# The first %zu fit these keys equally, but may differ on other keys or\n"
               "# servers. If one of them is named after your client, write that one.\n",
               equals);
}

void detect_print_own_share(double share, const struct sample *sample)
{
    char *description = placement_options_describe(&sample->pool->placement);
    command_print("# The file's own placement, %s, explains %.1f%% of %zu keys.", description,
                  percent(share), sample->key_count);
    free(description);
}

/* One line, which ends in a value. */
static void print_text(const char *start, const char *text)
{
    char *escaped = variables_escape(text);
    fputs(start, stdout);
    writer_write_scalar(stdout, escaped);
    putchar('\n');
    free(escaped);
}

static void print_option(const struct placement_options *options,
                         const struct placement_option *option)
{
    char *text = placement_options_written(options, option);
    if (!text)
        return;
    printf("      %s: ", option->name);
    if (option->kind == PLACEMENT_TEXT)
        print_text("", text);
    else
        puts(text);
    free(text);
}

static void print_server(struct placement_server server)
{
    bool is_plain = !server.name && server.weight == 1;
    print_text(is_plain ? "      - " : "      - address: ", server.address->text);
    if (server.name)
        print_text("        name: ", server.name);
    if (server.weight != 1)
        printf("        weight: " PLACEMENT_WEIGHT_FORMAT "\n", server.weight);
}

/* In full, since the output may be saved in any folder. */
static void print_path(const char *start, const char *path)
{
    if (!path)
        return;
    char *directory = *path == '/' ? NULL : getcwd(NULL, 0);
    char *whole = directory ? must_format("%s/%s", directory, path) : must(strdup(path));
    print_text(start, whole);
    free(whole);
    free(directory);
}

static void print_tls(const struct config_tls *tls)
{
    if (!tls->profile)
        return;
    printf("    tls:\n      verify: %s\n", tls->verify ? "true" : "false");
    print_path("      ca: ", tls->ca);
    print_path("      cert: ", tls->cert);
    print_path("      key: ", tls->key);
    if (tls->server_name)
        print_text("      server_name: ", tls->server_name);
}

static void print_login(const struct config_login *login)
{
    if (!login->user)
        return;
    print_text("    login:\n      user: ", login->user);
    print_path("      password_file: ", login->password_file);
    if (!login->password_file)
        puts("      password: \"${PASSWORD}\"  # as in your file");
}

/* The first port on loopback, from the default, that none of the servers has. */
static unsigned free_port(const struct sample *sample)
{
    for (uint16_t port = ADDRESS_DEFAULT_PORT;; port++) {
        struct socket_address listener = socket_address_loopback(AF_INET, port);
        bool taken = false;
        for (size_t i = 0; i < sample->pool->server_count; i++)
            taken |= socket_address_reaches(&sample->targets[i], &listener);
        if (!taken)
            return port;
    }
}

void detect_print_config(const struct match *match, const struct sample *sample, const char *listen)
{
    unsigned port = free_port(sample);
    putchar('\n');
    if (listen)
        print_text("listen: ", listen);
    else if (port != ADDRESS_DEFAULT_PORT)
        printf("listen: 127.0.0.1:%u  # a server has the default port\n", port);
    fputs("pools:\n  ", stdout);
    writer_write_scalar(stdout, sample->pool->name);
    printf(":\n    placement:\n      scheme: %s\n", placement_scheme_name(match->options.scheme));
    const struct placement_option *option;
    for (size_t i = 0; (option = placement_option_at(match->options.scheme, i)); i++)
        print_option(&match->options, option);
    print_tls(&sample->pool->tls);
    print_login(&sample->pool->login);
    puts("    servers:");
    for (size_t i = 0; i < match->roster->count; i++)
        print_server(roster_server(match->roster, match->order, i));
}
