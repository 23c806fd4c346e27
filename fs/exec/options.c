#include "fs/exec/options.h"

#include <getopt.h>
#include <string.h>

/* Thirty years: more is a mistake. */
#define MOST_SECONDS 1e9
/* What getopt_long returns for an option without a letter. */
#define NO_SYNC 256

static const char HELP[] =
    "Runs a command in the sandbox behind an islofs mount, as if it were local.\n"
    "\n"
    "  islofs-exec [OPTION]... [--] COMMAND [ARG]...\n"
    "  islofs-exec [OPTION]... -c STRING [NAME [ARG]...]\n"
    "  islofs-exec [OPTION]...          (at a terminal: opens a shell)\n"
    "\n"
    "  -m MOUNT          The mount to use, by its path or its sandbox (default: the one that\n"
    "                    holds DIR or the working directory, else $ISLOFS_MOUNT, else your only "
    "one)\n"
    "  -C DIR            Run there, not in the directory that matches the working directory\n"
    "  -e NAME[=VALUE]   Set a variable; without VALUE, to its local value\n"
    "  -t SECONDS        End the command after this long\n"
    "  -n                Give the command no input, and no terminal\n"
    "  -T                Give the command no terminal\n"
    "  -c STRING         Run STRING with bash\n"
    "  -l                Accepted as by a shell; the login profile is always read\n"
    "  --no-sync         Run at once, also while changes are unsent or held\n"
    "  -h, --help        Show this\n"
    "  -V, --version     Show the version\n"
    "\n"
    "The status is the command's own, 128+N after signal N, 124 after -t, 126 or 127 if the\n"
    "command cannot be run or found, and 125 if islofs-exec itself fails.\n"
    "The command gets a terminal when stdin and stdout are both terminals.\n"
    "Called by another name, as through a symlink, it runs the program of that name.\n";

G_GNUC_PRINTF(2, 3) static bool refuse(GError **error, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    g_autofree char *cause = g_strdup_vprintf(format, values);
    va_end(values);
    g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_FAILED, "%s; see islofs-exec --help", cause);
    return false;
}

static bool add_variable(ExecOptions *options, const char *setting, GError **error)
{
    g_autofree char *name = g_strndup(setting, strcspn(setting, "="));
    if (!*name || g_ascii_isdigit(*name) ||
        name[strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_")])
        return refuse(error, "-e: '%s' is not the name of a variable", name);
    const char *value = strchr(setting, '=') ? setting + strlen(name) + 1 : g_getenv(name);
    if (!value)
        return refuse(error, "-e: %s is not set here", name);
    g_ptr_array_add(options->variables, g_strconcat(name, "=", value, NULL));
    return true;
}

static bool set_time_limit(ExecOptions *options, const char *text, GError **error)
{
    char *end = NULL;
    options->time_limit = g_ascii_strtod(text, &end);
    if ((*end && !g_str_equal(end, "s")) ||
        !(options->time_limit > 0 && options->time_limit <= MOST_SECONDS))
        return refuse(error, "-t: '%s' is not a positive number of seconds", text);
    return true;
}

static bool take_option(ExecOptions *options, int letter, const char *word, GError **error)
{
    switch (letter) {
    case 'm':
        options->mountpoint = optarg;
        return true;
    case 'C':
        options->directory = optarg;
        return true;
    case 'c':
        options->wants_script = true;
        return true;
    case 'l':
        return true;
    case 'n':
        options->no_input = true;
        options->has_terminal = false;
        return true;
    case 'T':
        options->has_terminal = false;
        return true;
    case NO_SYNC:
        options->no_sync = true;
        return true;
    case 'e':
        return add_variable(options, optarg, error);
    case 't':
        return set_time_limit(options, optarg, error);
    case 'h':
        options->notice = HELP;
        return true;
    case 'V':
        options->notice = "islofs-exec " ISLOFS_VERSION "\n";
        return true;
    case ':':
        return refuse(error, "-%c needs a value", optopt);
    default:
        return optopt && optopt != NO_SYNC ? refuse(error, "unknown option -%c", optopt)
                                           : refuse(error, "unknown option %s", word);
    }
}

/* GOption would go on reading options among the command's own arguments, and recode them. */
static bool take_options(ExecOptions *options, int argc, char **argv, GError **error)
{
    static const struct option WORDS[] = {{"help", no_argument, NULL, 'h'},
                                          {"no-sync", no_argument, NULL, NO_SYNC},
                                          {"version", no_argument, NULL, 'V'},
                                          {0}};
    optind = 0;
    for (int letter; (letter = getopt_long(argc, argv, "+:m:C:e:t:nTclhV", WORDS, NULL)) != -1;) {
        if (!take_option(options, letter, argv[optind - 1], error))
            return false;
    }
    options->command = argv + optind;
    return true;
}

/* As for a shell, the string of -c is the first word that is no option. More options may follow. */
static bool parse(ExecOptions *options, int argc, char **argv, GError **error)
{
    if (!take_options(options, argc, argv, error))
        return false;
    if (options->wants_script && !options->notice) {
        options->script = *options->command;
        if (!options->script)
            return refuse(error, "-c needs a value");
        if (!take_options(options, argc - optind, argv + optind, error))
            return false;
    }
    return options->notice || options->script || *options->command || options->has_terminal ||
           refuse(error, "no command is given, and a shell needs a terminal");
}

/* A dash before the name asks for a login shell, and every command gets that environment. */
static char *program_name(char *path)
{
    char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    return name + (*name == '-');
}

ExecOptions *exec_options_parse(int argc, char **argv, bool is_at_terminal, GError **error)
{
    g_autoptr(ExecOptions) options = g_new0(ExecOptions, 1);
    options->has_terminal = is_at_terminal;
    options->variables = g_ptr_array_new_with_free_func(g_free);
    options->environment = g_get_environ();
    argv[0] = program_name(argv[0]);
    options->command = argv;
    if (!g_str_equal(argv[0], "islofs-exec"))
        return g_steal_pointer(&options);
    return parse(options, argc, argv, error) ? g_steal_pointer(&options) : NULL;
}

void exec_options_free(ExecOptions *options)
{
    g_ptr_array_unref(options->variables);
    g_strfreev(options->environment);
    g_free(options);
}
