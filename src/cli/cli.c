#include "cli/cli.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "cli/command.h"
#include "config/hint.h"

/* What getopt_long returns for an operand, and for the long form of option 0. */
#define GETOPT_OPERAND 1
#define GETOPT_LONG_FORM 256

static const struct command *const commands[] = {&command_check,  &command_locate, &command_import,
                                                 &command_ring,   &command_plan,   &command_detect,
                                                 &command_health, &command_top};

static const struct option_text {
    char letter; /* or NUL */
    const char *name;
    const char *value; /* NULL if it takes none */
    const char *help;
} option_texts[OPTION_COUNT] = {
    [OPTION_CONFIG] = {'c', "config", "FILE", "the configuration file"},
    [OPTION_SERVERS] = {'s', "servers", "A,B,C", "one pool of these servers, in place of a file"},
    [OPTION_LISTEN] = {'l', "listen", "ADDRESS",
                       "with -s, where to listen (default 127.0.0.1:11211)"},
    [OPTION_TLS] = {0, "tls", NULL, "with -s, reach the servers over TLS"},
    [OPTION_TLS_CA] = {0, "tls-ca", "FILE", "the same, trusting these CAs and not the system's"},
    [OPTION_CONNECT] = {0, "connect", NULL, "also ask each server for its version"},
    [OPTION_POOL] = {0, "pool", "NAME", "use this pool, whatever the routes say"},
    [OPTION_KEYS] = {0, "keys", "FILE", "your keys, one a line or a metadump; - is standard input"},
    [OPTION_JSON] = {0, "json", NULL, "print JSON in place of tables"},
    [OPTION_SVG] = {0, "svg", "OUT", "also write a picture to this file"},
    [OPTION_ONCE] = {0, "once", NULL, "print one report, even on a terminal"},
    [OPTION_SECONDS] = {0, "seconds", "N", "sample for this long (default 2)"},
    [OPTION_LIMIT] = {0, "limit", "N", "rows in each table (default 10, or what fits)"},
    [OPTION_DEPTH] = {0, "depth", "N", "a prefix has up to this many parts (default 1)"},
    [OPTION_HELP] = {'h', "help", NULL, "show this help"},
    [OPTION_VERSION] = {'V', "version", NULL, "show the version"},
};

static bool takes_option(const struct command *command, enum option_id id)
{
    return id == OPTION_HELP || id == OPTION_VERSION || (command->options & OPTION_BIT(id));
}

static void print_option(const struct option_text *option)
{
    char *form = must_format("--%s %s", option->name, option->value ? option->value : "");
    if (option->letter)
        printf("  -%c, %-18s%s\n", option->letter, form, option->help);
    else
        printf("      %-18s%s\n", form, option->help);
    free(form);
}

static void print_help(const struct command *command)
{
    fputs(command->usage, stdout);
    if (command == &command_serve) {
        puts("\nCommands, each with its own --help:");
        for (size_t i = 0; i < COUNT_OF(commands); i++)
            printf("  %-8s%s\n", commands[i]->name, commands[i]->summary);
    }
    puts("\nOptions:");
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        if (takes_option(command, id))
            print_option(&option_texts[id]);
    }
    puts("\nEnvironment:\n"
         "  MCRING_SERVERS  stands for -s where neither -s nor -c is given\n"
         "  MCRING_CONFIG   stands for -c where none of those three is given\n"
         "  MCRING_LISTEN   replaces the default address to listen on\n"
         "  MCRING_ADMIN    where to serve the admin pages, unless the file says\n"
         "  MCRING_LOG_FORMAT  text or json; replaces the default format of the log\n"
         "\nExit status: 0 success, 1 failure, 2 wrong usage.");
}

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

/* Options may come before, between and after the operands, of which the command's name is one. */
static char *read_words(struct arguments *arguments, int argc, char **argv)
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

/* Takes the command's name off the operands. */
static const struct command *take_command(struct arguments *arguments)
{
    for (size_t i = 0; arguments->operand_count > 0 && i < COUNT_OF(commands); i++) {
        if (strcmp(arguments->operands[0], commands[i]->name) == 0) {
            arguments->operands++;
            arguments->operand_count--;
            return commands[i];
        }
    }
    return &command_serve;
}

static char *explain_unknown_command(const char *word)
{
    static const struct {
        const char *word;
        const char *signal;
    } by_signal[] = {{"reload", "SIGHUP"}, {"stop", "SIGTERM"}};
    for (size_t i = 0; i < COUNT_OF(by_signal); i++) {
        if (strcmp(word, by_signal[i].word) == 0)
            return must_format("unknown command '%s'; to %s a running proxy, send it %s", word,
                               word, by_signal[i].signal);
    }
    struct hint hint = {.word = word};
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        hint_offer(&hint, commands[i]->name);
    char *remedy = hint_finish(&hint);
    char *problem = must_format("unknown command '%s'; %s", word, remedy);
    free(remedy);
    return problem;
}

static char *check_fit(const struct command *command, const struct arguments *arguments)
{
    if (arguments->operand_count > 0 && !command->takes_operands) {
        const char *word = arguments->operands[0];
        if (command == &command_serve && strcmp(basename(word), "mcring") == 0)
            return must_format("the program's name is given twice; leave out '%s'", word);
        if (arguments->options[OPTION_SERVERS])
            return must_format("unexpected '%s'; separate servers by commas, with no spaces", word);
        if (command == &command_serve && !strpbrk(word, "./"))
            return explain_unknown_command(word);
        return must_format("unexpected '%s'; a configuration file goes after -c", word);
    }
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        if (arguments->options[id] && !takes_option(command, id))
            return must_format("--%s is an option of another command", option_texts[id].name);
    }
    return NULL;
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

static char *choose_source(struct arguments *arguments)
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

/* Takes `problem`. */
static int refuse(const struct command *command, char *problem)
{
    enum log_format format = LOG_FORMAT_TEXT;
    log_format_parse(getenv("MCRING_LOG_FORMAT"), &format);
    if (command == &command_serve && format == LOG_FORMAT_JSON) {
        log_set_format(format);
        log_line(LOG_ERROR, "%s", problem);
    } else {
        command_complain("%s", problem);
        fprintf(stderr, "Try 'mcring %s%s--help'.\n", command->name ? command->name : "",
                command->name ? " " : "");
    }
    free(problem);
    return EXIT_USAGE;
}

static int dispatch(struct arguments *arguments, int argc, char **argv)
{
    char *problem = read_words(arguments, argc, argv);
    const struct command *command = take_command(arguments);
    if (!problem)
        problem = check_fit(command, arguments);
    if (problem)
        return refuse(command, problem);

    if (arguments->options[OPTION_HELP]) {
        print_help(command);
        return EXIT_SUCCESS;
    }
    if (arguments->options[OPTION_VERSION]) {
        puts("mcring " MCRING_VERSION);
        return EXIT_SUCCESS;
    }
    if (command->options & OPTION_BIT(OPTION_SERVERS))
        problem = choose_source(arguments);
    return problem ? refuse(command, problem) : command->run(arguments);
}

int cli_run(int argc, char **argv)
{
    char **words = must_calloc((size_t)argc, sizeof *words);
    struct arguments arguments = {.operands = words};
    int status = dispatch(&arguments, argc, argv);
    free(words);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        command_complain("cannot write to standard output: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
