#include "cli/cli.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "cli/command.h"
#include "config/yaml/hint.h"

#define COMMAND_ADDRESS(name) &(name),
static const struct command *const commands[] = {COMMANDS(COMMAND_ADDRESS)};

static bool takes_option(const struct command *command, enum option_id id)
{
    return id == OPTION_HELP || id == OPTION_VERSION || (command->options & OPTION_BIT(id));
}

static void print_option(const struct option_text *option)
{
    char *form = must_format("--%s %s", option->name, option->value ? option->value : "");
    if (option->letter)
        printf("  -%c, %-17s %s\n", option->letter, form, option->help);
    else
        printf("      %-17s %s\n", form, option->help);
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
    if (takes_option(command, OPTION_SERVERS))
        puts("\nEnvironment:\n"
             "  MCRING_SERVERS        stands for -s where neither -s nor -c is given\n"
             "  MCRING_CONFIG         stands for -c where none of those three is given\n"
             "  MCRING_LISTEN         replaces the default address to listen on\n"
             "  MCRING_ADMIN          where to serve the admin pages, unless the file says\n"
             "  MCRING_ZONE           the zone that the proxy runs in, unless the file says\n"
             "  MCRING_LOG_FORMAT     text or json; replaces the default format of the log");
    puts("\nExit status: 0 success, 1 failure, 2 wrong usage.");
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

/* Returns NULL, or a problem that the caller frees. */
static char *check_fit(const struct command *command, const struct arguments *arguments)
{
    if (arguments->operand_count > 0 && command->operands.max == 0) {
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
    char *problem = arguments_read(arguments, argc, argv);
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
    if (arguments->operand_count < command->operands.min ||
        arguments->operand_count > command->operands.max)
        return refuse(command, must_format("%s takes %s", command->name, command->operands.rule));
    if (command->options & OPTION_BIT(OPTION_SERVERS))
        problem = arguments_choose_source(arguments);
    return problem ? refuse(command, problem) : command->run(arguments);
}

int cli_run(int argc, char **argv)
{
    alloc_govern_libraries();
    char **words = must_calloc((size_t)argc, sizeof *words);
    struct arguments arguments = {.operands = words, .argv = argv};
    int status = dispatch(&arguments, argc, argv);
    free(words);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        command_complain("cannot write to standard output: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
