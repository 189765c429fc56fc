#include "cli/arguments.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"

/* What getopt_long returns for an operand, and for the long form of option 0. */
#define GETOPT_OPERAND 1
#define GETOPT_LONG_FORM 256

static_assert(OPTION_COUNT <= 32, "a command's options are the bits of an unsigned");

#define OPTION_TEXT(id, ...) {__VA_ARGS__},
const struct option_text option_texts[OPTION_COUNT] = {OPTIONS(OPTION_TEXT)};

/* The option that a result of getopt_long stands for, or OPTION_COUNT. */
static enum option_id find_option(int code)
{
    enum option_id id = 0;
    while (id < OPTION_COUNT && code != GETOPT_LONG_FORM + (int)id &&
           !(code != 0 && code == option_texts[id].letter))
        id++;
    return id;
}

/* The functions that follow return NULL, or a problem that the caller frees. */

static char *take_option(struct arguments *arguments, int code, const char *word)
{
    enum option_id id = find_option(code == '?' || code == ':' ? optopt : code);
    if (id == OPTION_COUNT && optopt != 0)
        return must_format("unknown option '-%c'", optopt);
    if (id == OPTION_COUNT)
        return must_format("unknown option '%s'", word);

    const struct option_text *option = &option_texts[id];
    if (code == '?')
        return must_format("--%s takes no value", option->name);
    if (code == ':' || (option->value && *optarg == '\0'))
        return must_format("--%s needs a value, as in --%s %s", option->name, option->name,
                           option->value);
    if (option->value && arguments->options[id])
        return must_format("--%s is given twice; write --%s %s once", option->name, option->name,
                           option->value);
    arguments->options[id] = option->value ? optarg : "";
    return NULL;
}

char *arguments_read(struct arguments *arguments, int argc, char **argv)
{
    struct option long_forms[OPTION_COUNT + 1] = {0};
    char letters[2 * OPTION_COUNT + 3] = "-:";
    char *end = letters + strlen(letters);
    for (int id = 0; id < OPTION_COUNT; id++) {
        const struct option_text *option = &option_texts[id];
        long_forms[id] = (struct option){.name = option->name,
                                         .has_arg = option->value ? required_argument : no_argument,
                                         .val = GETOPT_LONG_FORM + id};
        if (option->letter)
            *end++ = option->letter;
        if (option->letter && option->value)
            *end++ = ':';
    }

    char *problem = NULL;
    int code;
    while (!problem && (code = getopt_long(argc, argv, letters, long_forms, NULL)) != -1) {
        if (code == GETOPT_OPERAND)
            arguments->operands[arguments->operand_count++] = optarg;
        else
            problem = take_option(arguments, code, argv[optind - 1]);
    }
    while (!problem && optind < argc)
        arguments->operands[arguments->operand_count++] = argv[optind++];
    return problem;
}

static char *take_source_from_environment(struct config_source *source)
{
    const char *servers = getenv("MCRING_SERVERS");
    const char *path = getenv("MCRING_CONFIG");
    if (servers && *servers) {
        source->servers = servers;
        source->servers_are_from_variable = true;
        source->ignored_path = path && access(path, F_OK) == 0 ? path : NULL;
        return NULL;
    }
    if (!path || *path == '\0')
        return must_format("no servers; give -c FILE or -s A,B,C, or set MCRING_SERVERS");
    /* The image names a file whether or not one is mounted. */
    if (access(path, F_OK) != 0 && errno == ENOENT)
        return must_format("no servers; set MCRING_SERVERS, or provide %s (MCRING_CONFIG)", path);
    if (source->listen)
        return must_format("MCRING_CONFIG and -l cannot be used together; set MCRING_LISTEN");
    source->path = path;
    return NULL;
}

char *arguments_choose_source(struct arguments *arguments)
{
    struct config_source *source = &arguments->source;
    source->path = arguments->options[OPTION_CONFIG];
    source->servers = arguments->options[OPTION_SERVERS];
    source->listen = arguments->options[OPTION_LISTEN];
    source->tls_ca = arguments->options[OPTION_TLS_CA];
    source->tls = source->tls_ca || arguments->options[OPTION_TLS];
    if (source->path && source->servers)
        return must_format("-c and -s cannot be used together; list the servers in the file");
    if (source->path && source->listen)
        return must_format("-c and -l cannot be used together; set `listen` in the file");
    char *problem = source->path || source->servers ? NULL : take_source_from_environment(source);
    if (!problem && source->path && source->tls)
        return must_format("--tls and --tls-ca go with -s; set the pool's `tls` in the file");
    return problem;
}
