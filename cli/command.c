#include "cli/command.h"

#include <getopt.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/run_dirs.h"
#include "policy/suggest.h"

enum { HELP = 'h', RUN_IT = -1 };

static const struct flag_form {
    const char *name, *value;
    char letter;
} forms[] = {
    [FLAG_CLUSTER] = { "--cluster", NULL, 0 },     [FLAG_CONFIG] = { "--config", "FILE", 'c' },
    [FLAG_COUNT] = { "--count", "N", 'n' },        [FLAG_FROM_FILE] = { "--from-file", "FILE", 0 },
    [FLAG_INTERVAL] = { "--interval", "TIME", 0 }, [FLAG_JSON] = { "--json", NULL, 0 },
    [FLAG_LOCAL] = { "--local", NULL, 0 },         [FLAG_MANIFEST] = { "--manifest", NULL, 0 },
    [FLAG_METADATA] = { "--metadata", NULL, 0 },   [FLAG_MOUNT] = { "--mount", "PATH=URL", 0 },
    [FLAG_NAME] = { "--name", "NAME", 0 },         [FLAG_QUIET] = { "--quiet", NULL, 'q' },
    [FLAG_TIMEOUT] = { "--timeout", "TIME", 0 },   [FLAG_WAIT] = { "--wait", NULL, 0 },
    [FLAG_SOURCE] = { "--source", "URL", 0 },      [FLAG_WRITE] = { "--write", NULL, 0 },
    [FLAG_STREAM] = { "--stream", NULL, 0 },       [FLAG_S3] = { "--s3", NULL, 0 },
};

static void print_help(const struct command *command)
{
    printf("Usage: accel %s%s%s\n\n%s.\n\n%s\n\nOptions:\n", command->name,
           *command->usage ? " " : "", command->usage, command->summary, command->details);
    for (size_t i = 0; command->flags[i].flag; i++) {
        const struct flag_form *form = &forms[command->flags[i].flag];
        char *whole = xformat("%s %s", form->name, form->value ? form->value : "");
        printf(form->letter ? "  -%c, " : "      ", form->letter);
        printf("%-18s%s\n", whole, command->flags[i].help);
        free(whole);
    }
    printf("  -h, %-18sShow this help\n", "--help");
}

/* One command's flags, in the forms that getopt_long and suggest take. */
struct syntax {
    struct option options[COMMAND_FLAGS_MAX + 2];
    const char *names[COMMAND_FLAGS_MAX + 2];
    char letters[2 * COMMAND_FLAGS_MAX + 4];
};

static void build_syntax(const struct command *command, struct syntax *syntax)
{
    struct text letters = TEXT_ON(syntax->letters);
    text_add(&letters, command->runs_program ? "+:h" : ":h");
    size_t i = 0;
    for (; command->flags[i].flag; i++) {
        enum flag flag = command->flags[i].flag;
        const struct flag_form *form = &forms[flag];
        syntax->names[i] = form->name;
        syntax->options[i] = (struct option){ form->name + 2, form->value != NULL, NULL, flag };
        if (form->letter)
            text_add_bytes(&letters, (char[]){ form->letter, ':' }, form->value ? 2 : 1);
    }
    syntax->names[i] = "--help";
    syntax->options[i] = (struct option){ "help", no_argument, NULL, HELP };
}

/* getopt_long returns the flag itself for a long option, and the letter for a short one. */
static enum flag flag_of(int option)
{
    for (enum flag flag = FLAG_END + 1; flag < ARRAY_LEN(forms); flag++)
        if (option == (int)flag || (option && option == forms[flag].letter))
            return flag;
    return FLAG_END;
}

/* Returns false once it has said what is wrong with the value. */
static bool take_flag(enum flag flag, char *value, struct arguments *arguments)
{
    const char *name = forms[flag].name, *end = value;
    uint64_t *number = &arguments->number[flag];
    bool is_time = flag == FLAG_INTERVAL || flag == FLAG_TIMEOUT, ok = false;
    bool may_repeat = is_time || flag == FLAG_COUNT || flag == FLAG_MOUNT;
    if (flag == FLAG_COUNT && (!text_take_number(&end, number) || *end || *number == 0))
        log_error("%s: \"%s\" is not a number above 0; write one such as 5", name, value);
    else if (is_time && (!parse_duration(value, number) || *number == 0 || *number > INT32_MAX))
        log_error(
            "%s: \"%s\" is not a time between 1ms and 24d; write one such as 500ms, 10s or 2m",
            name, value);
    else if (arguments->text[flag] && !may_repeat)
        log_error("%s is given twice; keep one", name);
    else
        ok = true;
    if (flag == FLAG_MOUNT)
        APPEND(arguments->mounts, arguments->mount_count) = value;
    arguments->has[flag] = true;
    arguments->text[flag] = value;
    return ok;
}

static void explain_bad_flag(const struct command *command, const struct syntax *syntax,
                             bool lacks_value, const char *word)
{
    const struct flag_form *form = &forms[flag_of(optopt)];
    if (lacks_value) {
        log_error("%s needs a value; write %s %s", form->name, form->name, form->value);
    } else if (optopt > 0 && optopt < (int)ARRAY_LEN(forms)) {
        log_error("%s takes no value; write it alone", form->name);
    } else {
        /* The value is left out: it may be a URL with a secret. */
        char *name = optopt ? xformat("-%c", optopt) : xstrndup(word, strcspn(word, "="));
        log_error("%s has no option %s; %s", command->name, name,
                  suggest(name, syntax->names).text);
        free(name);
    }
}

static int parse(const struct command *command, int argc, char **argv, struct arguments *arguments)
{
    struct syntax syntax = { 0 };
    build_syntax(command, &syntax);
    for (int option;
         (option = getopt_long(argc, argv, syntax.letters, syntax.options, NULL)) > 0;) {
        if (option == HELP) {
            print_help(command);
            return EXIT_SUCCESS;
        }
        if (option == '?' || option == ':') {
            explain_bad_flag(command, &syntax, option == ':', argv[optind - 1]);
            return EXIT_USAGE;
        }
        if (!take_flag(flag_of(option), optarg, arguments))
            return EXIT_USAGE;
    }
    arguments->operands = argv + optind;
    arguments->operand_count = (size_t)(argc - optind);

    bool few = arguments->operand_count < command->operands_min && !arguments->text[FLAG_FROM_FILE];
    if (!few && arguments->operand_count <= command->operands_max)
        return RUN_IT;
    log_error("too %s arguments; usage: accel %s %s", few ? "few" : "many", command->name,
              command->usage);
    return EXIT_USAGE;
}

static bool asks_running_daemon(const struct command *command, const struct arguments *arguments)
{
    return !command->needs_no_daemon && !command->runs_program && !arguments->has[FLAG_WAIT] &&
           !arguments->has[FLAG_SOURCE];
}

int command_run(const struct command *command, int argc, char **argv)
{
    struct arguments arguments = { .argv = argv };
    int status = parse(command, argc - 1, argv + 1, &arguments);
    if (status == RUN_IT)
        status = !asks_running_daemon(command, &arguments) || run_dirs_choose()
                     ? command->run(&arguments)
                     : EXIT_FAILURE;
    free(arguments.mounts);
    return status;
}
