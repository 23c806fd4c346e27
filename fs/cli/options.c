#include "fs/cli/options.h"

#include "fs/base/clock.h"
#include "fs/carrier/cli/sandboxes.h"
#include "fs/cli/targets.h"
#include "fs/control/mounts.h"

#include <string.h>
#include <unistd.h>

#define DEFAULT_DIRECTORY "/workspace"
/* Below these, one read or one modest directory would not fit. */
#define LEAST_CACHE_SIZE (1 << 20)
#define LEAST_ATTR_CACHE_SIZE (256 << 10)
#define MOST_SECONDS 1000000

static const char USAGE[] =
    "Mounts a directory of an islo sandbox (by default " DEFAULT_DIRECTORY ").\n"
    "\n"
    "  islofs [-f] [-o OPTIONS] SANDBOX[:DIR] MOUNTPOINT\n"
    "  islofs [-o OPTIONS] --run SANDBOX[:DIR] [--remote-shell] [-- COMMAND...]\n"
    "  islofs --sync | --unmount | --offline | --online  MOUNT... | --all\n"
    "  islofs --salvage LOCALDIR MOUNT\n"
    "  islofs --fetch PATH...\n"
    "  islofs --list\n"
    "  islofs --status [--json] [MOUNT]\n"
    "  islofs [-o OPTIONS] --check SANDBOX[:DIR]\n"
    "\n"
    "MOUNT is a mount point, or the name of a sandbox that you have mounted.";

static const char MOUNT_OPTIONS[] =
    "Mount options:\n"
    "  cli=PATH               The CLI to run (default: islo on PATH)\n"
    "  carrier=auto|cli|ssh   Use SSH where it works (auto), never, or only that\n"
    "  via=COMMAND            Run `COMMAND bash` in the place of ssh and islo\n"
    "  ttl=SECONDS            How old what the mount shows may be (2)\n"
    "  timeout=SECONDS        Longest wait on a sandbox that makes no progress (30)\n"
    "  watch=SECONDS          How long a quiet watch keeps the sandbox awake (600)\n"
    "  linger=SECONDS         How long after the last use leases and locks last (120)\n"
    "  cache_size=SIZE        Cap on cached file bytes, on disk (1G)\n"
    "  attr_cache_size=SIZE   Cap on cached attributes, in memory (64M)\n"
    "  sync                   Every close, and every change of a name or attribute, waits\n"
    "  offline                While the connection is down, work offline\n"
    "  create                 Let the CLI create the sandbox if it is missing\n"
    "  inline                 Use no `islo cp`; file bytes then show in `islo logs`\n"
    "  nohelper               Apply changes with shell commands, and upload no helper\n"
    "  unsafe_links           Show symlinks that leave the mount\n"
    "  nonempty               Mount although the mount point holds files\n"
    "  uid=N, gid=N           The owner to show for every file (you)\n"
    "  debug                  Log each call and its time\n"
    "  ro, allow_other, and most other options of FUSE and fstab\n";

G_GNUC_PRINTF(2, 3) static bool refuse(GError **error, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    g_propagate_error(error,
                      g_error_new_valist(G_OPTION_ERROR, G_OPTION_ERROR_FAILED, format, values));
    va_end(values);
    return false;
}

static bool parse_amount(const char *text, double *amount, const char **unit)
{
    gsize length = strspn(text, G_CSET_DIGITS ".");
    g_autofree char *digits = g_strndup(text, length);
    char *end = NULL;
    *amount = g_ascii_strtod(digits, &end);
    *unit = text + length;
    return length && !*end;
}

bool options_parse_size(const char *text, guint64 *bytes)
{
    static const char UNITS[] = "kmgt";
    double amount = 0;
    const char *unit = NULL;
    if (!parse_amount(text, &amount, &unit))
        return false;
    const char *letter = *unit ? strchr(UNITS, g_ascii_tolower(*unit)) : NULL;
    if (letter) {
        amount *= (double)(G_GUINT64_CONSTANT(1) << (10 * (letter - UNITS + 1)));
        unit += g_ascii_tolower(unit[1]) == 'i' ? 2 : 1;
    }
    if ((*unit && g_ascii_strcasecmp(unit, "b") != 0) || amount > 1e18)
        return false;
    *bytes = (guint64)amount;
    return true;
}

static bool set_size(const char *option, const char *value, guint64 least, guint64 *size,
                     GError **error)
{
    if (value && options_parse_size(value, size) && *size >= least)
        return true;
    return refuse(
        error, "bad option %s: give a size of at least %" G_GUINT64_FORMAT "K, such as 512M or 2G",
        option, least >> 10);
}

static bool set_time(const char *option, const char *value, gint64 least, gint64 *time,
                     GError **error)
{
    double seconds = 0;
    const char *unit = NULL;
    if (value && parse_amount(value, &seconds, &unit) && (!*unit || g_str_equal(unit, "s")) &&
        seconds <= MOST_SECONDS && seconds * SECOND >= (double)least) {
        *time = (gint64)(seconds * SECOND);
        return true;
    }
    return refuse(error, "bad option %s: give a %snumber of seconds up to %d, such as 2 or 0.5",
                  option, least ? "positive " : "", MOST_SECONDS);
}

static bool set_id(const char *option, const char *value, guint32 *id, GError **error)
{
    guint64 number = 0;
    if (!value || !g_ascii_string_to_unsigned(value, 10, 0, G_MAXUINT32 - 1, &number, NULL))
        return refuse(error, "bad option %s: give a number, as `id` prints it", option);
    *id = (guint32)number;
    return true;
}

static bool set_way(const char *option, const char *value, Way *way, GError **error)
{
    static const char *const NAMES[] = {
        [WAY_ANY] = "auto", [WAY_CLI] = "cli", [WAY_STREAM] = "ssh"};
    for (*way = WAY_ANY; value && *way <= WAY_STREAM; (*way)++) {
        if (g_ascii_strcasecmp(value, NAMES[*way]) == 0)
            return true;
    }
    return refuse(error, "bad option %s: give auto, cli or ssh", option);
}

/* An absolute path, since the daemon leaves the working directory. NULL if there is no such
 * program. The shell expands no tilde after `-o NAME=`. */
static char *find_program(const char *name)
{
    g_autofree char *wanted = g_str_has_prefix(name, "~/")
                                  ? g_build_filename(g_get_home_dir(), name + 2, NULL)
                                  : g_strdup(name);
    g_autofree char *found = g_find_program_in_path(wanted);
    return found ? g_canonicalize_filename(found, NULL) : NULL;
}

static bool set_via(const char *option, const char *value, char **via, GError **error)
{
    g_auto(GStrv) words = NULL;
    if (!value || !g_shell_parse_argv(value, NULL, &words, NULL))
        return refuse(error, "bad option %s: give a command, such as via='ssh HOST'", option);
    g_autofree char *program = find_program(words[0]);
    if (!program)
        return refuse(error, "bad option %s: cannot run %s", option, words[0]);
    for (char **word = words; *word; word++) {
        g_autofree char *plain = *word;
        *word = g_shell_quote(word == words ? program : plain);
    }
    g_free(*via);
    *via = g_strjoinv(" ", words);
    return true;
}

/* Options that mount(8) has acted on already, or that would gain nothing here. dev and suid are
 * never safe for a sandbox's files, nor is io_uring for handlers that share one thread. */
static bool is_ignored(const char *name)
{
    static const char *const IGNORED[] = {
        "",
        "defaults",
        "auto",
        "noauto",
        "user",
        "users",
        "nouser",
        "owner",
        "group",
        "nofail",
        "_netdev",
        "comment",
        "dev",
        "suid",
        "async",
        "relatime",
        "norelatime",
        "strictatime",
        "nodiratime",
        "lazytime",
        "max_read",
        "io_uring",
        "io_uring_q_depth",
        NULL,
    };
    return g_strv_contains(IGNORED, name) || g_str_has_prefix(name, "x-") ||
           g_str_has_prefix(name, "X-");
}

static bool take_option(Options *options, const char *option, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(option, "=", 2);
    const char *name = parts[0] ? parts[0] : "";
    const char *value = parts[0] ? parts[1] : NULL;
    const struct {
        const char *name;
        bool *flag;
    } flags[] = {{"sync", &options->sync},           {"create", &options->create},
                 {"inline", &options->inline_bytes}, {"unsafe_links", &options->unsafe_links},
                 {"nonempty", &options->nonempty},   {"debug", &options->debug},
                 {"offline", &options->offline},     {"nohelper", &options->no_helper}};
    for (gsize i = 0; i < G_N_ELEMENTS(flags); i++) {
        if (g_str_equal(name, flags[i].name)) {
            *flags[i].flag = true;
            return !value || refuse(error, "bad option %s: %s takes no value", option, name);
        }
    }
    if (g_str_equal(name, "ttl"))
        return set_time(option, value, 0, &options->ttl, error);
    if (g_str_equal(name, "linger"))
        return set_time(option, value, 0, &options->linger, error);
    if (g_str_equal(name, "watch"))
        return set_time(option, value, 0, &options->watch, error);
    if (g_str_equal(name, "timeout"))
        return set_time(option, value, 1, &options->timeout, error);
    if (g_str_equal(name, "cache_size"))
        return set_size(option, value, LEAST_CACHE_SIZE, &options->cache_size, error);
    if (g_str_equal(name, "attr_cache_size"))
        return set_size(option, value, LEAST_ATTR_CACHE_SIZE, &options->attr_cache_size, error);
    if (g_str_equal(name, "uid") || g_str_equal(name, "gid"))
        return set_id(option, value, *name == 'u' ? &options->uid : &options->gid, error);
    if (g_str_equal(name, "cli")) {
        g_free(options->cli);
        options->cli = g_strdup(value);
        return (value && *value) || refuse(error, "bad option %s: give the CLI's path", option);
    }
    if (g_str_equal(name, "carrier"))
        return set_way(option, value, &options->way, error);
    if (g_str_equal(name, "via"))
        return set_via(option, value, &options->via, error);
    if (g_str_equal(name, "subtype") || g_str_equal(name, "fsname"))
        return g_strcmp0(value, "islofs") == 0 ||
               refuse(error, "bad option %s: islofs finds its mounts by it; leave it out", option);
    g_autoptr(GString) escaped = g_string_new(option);
    g_string_replace(escaped, "\\", "\\\\", 0);
    g_string_replace(escaped, ",", "\\,", 0);
    if (!is_ignored(name))
        g_string_append_printf(options->fuse, ",%s", escaped->str);
    return true;
}

/* Splits at commas; as in libfuse, a backslash protects one. */
static bool take_option_list(Options *options, const char *list, GError **error)
{
    g_autoptr(GString) option = g_string_new(NULL);
    for (const char *at = list;; at++) {
        if (*at && *at != ',') {
            at += at[0] == '\\' && at[1] == ',';
            g_string_append_c(option, *at);
            continue;
        }
        if (!take_option(options, g_strstrip(option->str), error))
            return false;
        g_ptr_array_add(options->given, g_strdup(option->str));
        if (!*at)
            return true;
        g_string_truncate(option, 0);
    }
}

static bool take_source(Options *options, const char *source, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(source, ":", 2);
    options->sandbox = g_strdup(parts[0] ? parts[0] : "");
    options->directory =
        g_canonicalize_filename(parts[0] && parts[1] ? parts[1] : "", DEFAULT_DIRECTORY);
    if (!sandbox_name_is_valid(options->sandbox))
        return refuse(
            error,
            "invalid sandbox name \"%s\": use letters, digits and hyphens, as `islo ls` shows",
            options->sandbox);
    if (parts[1] && (g_str_equal(parts[1], "~") || g_str_has_prefix(parts[1], "~/")))
        return refuse(error, "~ in DIR is not expanded; give the whole path, such as /home/islo");
    return strlen(options->directory) < PATH_MAX / 4 ||
           refuse(error, "DIR is too long: at most %d bytes", PATH_MAX / 4 - 1);
}

static bool find_cli(Options *options, GError **error)
{
    g_autofree char *given = g_steal_pointer(&options->cli);
    if (options->via) {
        bool is_at_odds = options->way == WAY_CLI;
        options->way = WAY_STREAM;
        return !is_at_odds ||
               refuse(error, "via takes the place of the CLI; leave out carrier=cli");
    }
    options->cli = find_program(given ? given : "islo");
    if (!options->cli && given)
        return refuse(error, "cannot run the CLI %s: no such executable; check -o cli", given);
    return options->cli ||
           refuse(error, "the islo CLI is not on PATH; install it, or pass -o cli=PATH");
}

/* As in `islofs unmount DIR`. A sandbox may have such a name, so it is no mistake where a mount of
 * that sandbox could follow. */
static bool is_flag_without_dashes(char **operands, guint count)
{
    static const char *const FLAGS[] = {"check",   "fetch",  "run",     "list",   "offline",
                                        "online",  "help",   "salvage", "status", "sync",
                                        "unmount", "umount", "version", NULL};
    if (!count || !g_strv_contains(FLAGS, operands[0]))
        return false;
    if (count != 2)
        return true;
    g_autofree char *path = mounts_resolve(operands[1]);
    g_autofree char *source = g_strconcat(operands[0], ":", NULL);
    g_autoptr(GPtrArray) mounts = mounts_list();
    const MountInfo *mount = mounts_holding(mounts, path);
    return mount ? !g_str_has_prefix(mount->source, source)
                 : !g_file_test(path, G_FILE_TEST_IS_DIR);
}

static bool take_place(Options *options, char **operands, GError **error)
{
    guint count = operands ? g_strv_length(operands) : 0;
    bool names_sandbox = options->action == ACTION_MOUNT || options->action == ACTION_CHECK;
    bool takes_none = options->action == ACTION_VERSION || options->action == ACTION_LIST;
    guint wanted = options->action == ACTION_MOUNT ? 2 : !takes_none;
    if (options->action == ACTION_STATUS && !count)
        return true;
    if (options->action == ACTION_MOUNT && is_flag_without_dashes(operands, count))
        return refuse(error, "did you mean `islofs --%s`? Actions are flags; see islofs --help",
                      g_str_equal(operands[0], "umount") ? "unmount" : operands[0]);
    if (count != wanted)
        return refuse(error, "expected %s; see islofs --help",
                      wanted == 2     ? "SANDBOX and MOUNTPOINT"
                      : names_sandbox ? "one SANDBOX"
                      : wanted        ? "one MOUNTPOINT"
                                      : "no more arguments");
    if (count && options->action != ACTION_CHECK &&
        !(options->mountpoint = targets_resolve(operands[count - 1], !names_sandbox, error)))
        return false;
    return !names_sandbox || (take_source(options, operands[0], error) && find_cli(options, error));
}

static bool take_mounts(Options *options, char **operands, bool takes_all, GError **error)
{
    if (takes_all == (operands != NULL))
        return refuse(error,
                      "expected either a MOUNTPOINT or SANDBOX, or --all; see islofs --help");
    options->paths = takes_all ? targets_all() : g_new0(char *, g_strv_length(operands) + 1);
    for (guint i = 0; operands && operands[i]; i++) {
        if (!(options->paths[i] = targets_resolve(operands[i], true, error)))
            return false;
    }
    return true;
}

/* A mount that is there already may serve it, so the CLI need not be found yet. */
static bool take_run(Options *options, char **operands, GError **error)
{
    if (!operands)
        return refuse(error, "expected a SANDBOX after --run; see islofs --help");
    options->command = operands[1] ? g_strdupv(operands + 1) : NULL;
    return take_source(options, operands[0], error);
}

static bool take_operands(Options *options, char **operands, bool takes_all, GError **error)
{
    if (options->action >= ACTION_SYNC && options->action <= ACTION_ONLINE)
        return take_mounts(options, operands, takes_all, error);
    if (takes_all)
        return refuse(error, "--all goes with --sync, --unmount, --offline and --online");
    if (options->action == ACTION_RUN)
        return take_run(options, operands, error);
    if (options->action != ACTION_FETCH)
        return take_place(options, operands, error);
    options->paths = g_strdupv(operands);
    return operands || refuse(error, "expected the files or folders to fetch; see islofs --help");
}

/* People write -oro, as for any FUSE filesystem, which GOption would read as three flags. */
static GStrv split_joined_options(char **argv)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    bool is_command = false;
    for (char **word = argv; *word; word++) {
        is_command |= g_str_equal(*word, "--");
        if (!is_command && g_str_has_prefix(*word, "-o") && (*word)[2])
            g_strv_builder_add_many(words, "-o", *word + 2, NULL);
        else
            g_strv_builder_add(words, *word);
    }
    return g_strv_builder_end(words);
}

bool options_parse(Options *options, char **argv, GError **error)
{
    *options = (Options){
        .ttl = 2 * SECOND,
        .timeout = 30 * SECOND,
        .watch = 600 * SECOND,
        .linger = 120 * SECOND,
        .cache_size = 1 << 30,
        .attr_cache_size = 64 << 20,
        .uid = getuid(),
        .gid = getgid(),
        .fuse = g_string_new(NULL),
        .given = g_ptr_array_new_with_free_func(g_free),
    };
    gboolean asked[ACTION_VERSION + 1] = {FALSE};
    gboolean foreground = FALSE;
    gboolean json = FALSE;
    gboolean takes_all = FALSE;
    gboolean remote_shell = FALSE;
    g_auto(GStrv) lists = NULL;
    g_auto(GStrv) operands = NULL;
    const GOptionEntry entries[] = {
        {"foreground", 'f', 0, G_OPTION_ARG_NONE, &foreground,
         "Stay in the foreground, and log to stderr"},
        {"options", 'o', 0, G_OPTION_ARG_FILENAME_ARRAY, &lists,
         "Mount options, separated by commas", "OPTIONS"},
        {"run", 0, 0, G_OPTION_ARG_NONE, &asked[ACTION_RUN],
         "Run a local program with the mount at the sandbox's own path"},
        {"remote-shell", 0, 0, G_OPTION_ARG_NONE, &remote_shell,
         "With --run: its $SHELL runs commands in the sandbox"},
        {"sync", 0, 0, G_OPTION_ARG_NONE, &asked[ACTION_SYNC],
         "Wait until the sandbox has every change"},
        {"unmount", 'u', 0, G_OPTION_ARG_NONE, &asked[ACTION_UNMOUNT],
         "Send every change, then unmount"},
        {"offline", 0, 0, G_OPTION_ARG_NONE, &asked[ACTION_OFFLINE],
         "Send what can be sent, then work from the cache with no calls"},
        {"online", 0, 0, G_OPTION_ARG_NONE, &asked[ACTION_ONLINE],
         "Connect again, and send every change"},
        {"all", 0, 0, G_OPTION_ARG_NONE, &takes_all, "Do one of those four to all your mounts"},
        {"list", 0, 0, G_OPTION_ARG_NONE, &asked[ACTION_LIST], "Print one line for each mount"},
        {"status", 0, 0, G_OPTION_ARG_NONE, &asked[ACTION_STATUS],
         "Show one mount, or all mounts and unsent journals"},
        {"json", 0, 0, G_OPTION_ARG_NONE, &json, "Print the status as JSON"},
        {"salvage", 0, 0, G_OPTION_ARG_FILENAME, &options->salvage_folder,
         "Move held changes to a local folder", "LOCALDIR"},
        {"fetch", 0, 0, G_OPTION_ARG_NONE, &asked[ACTION_FETCH],
         "Fill the cache with those files and folders"},
        {"check", 0, 0, G_OPTION_ARG_NONE, &asked[ACTION_CHECK],
         "Test what islofs assumes of the CLI and the sandbox"},
        {"version", 'V', 0, G_OPTION_ARG_NONE, &asked[ACTION_VERSION], "Print the version"},
        {G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &operands, NULL, "ARGUMENT..."},
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_summary(context, USAGE);
    g_option_context_set_description(context, MOUNT_OPTIONS);
    g_option_context_add_main_entries(context, entries, NULL);
    g_auto(GStrv) words = split_joined_options(argv);
    g_autoptr(GError) failure = NULL;
    if (!g_option_context_parse_strv(context, &words, &failure))
        return refuse(error, "%s; see islofs --help", failure->message);

    asked[ACTION_SALVAGE] = options->salvage_folder != NULL;
    for (Action action = ACTION_SYNC; action <= ACTION_VERSION; action++) {
        if (asked[action] && options->action)
            return refuse(error, "give one of the actions, such as --sync or --status, at a time");
        options->action = asked[action] ? action : options->action;
    }
    options->foreground = foreground;
    options->json = json;
    if (json && options->action != ACTION_STATUS)
        return refuse(error, "--json goes with --status");
    options->remote_shell = remote_shell;
    if (remote_shell && options->action != ACTION_RUN)
        return refuse(error, "--remote-shell goes with --run");
    for (char **list = lists; list && *list; list++) {
        if (!take_option_list(options, *list, error))
            return false;
    }
    return take_operands(options, operands, takes_all, error);
}

void options_clear(Options *options)
{
    g_free(options->sandbox);
    g_free(options->directory);
    g_free(options->mountpoint);
    g_free(options->salvage_folder);
    g_strfreev(options->paths);
    g_strfreev(options->command);
    g_clear_pointer(&options->given, g_ptr_array_unref);
    g_free(options->cli);
    g_free(options->via);
    if (options->fuse)
        g_string_free(options->fuse, TRUE);
}
