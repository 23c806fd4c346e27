/* Commands, run by real bash: any bytes arrive as they were given. */
#include "fs/base/quote.h"
#include "fs/carrier/command.h"
#include "fs/carrier/frame.h"

#include <gio/gio.h>
#include <string.h>

#define NONCE "0123456789abcdef"
#define ARGUMENT_CAP (64 << 10)

static const char ECHO_WORDS[] = "echo_words() { printf '%s\\0' \"$@\"; }\n";

static char *random_word(int longest)
{
    static const char SPECIAL[] = "'\"\\$`!*?[]{}()<>|&;#~= \t\n\r%-01237\001\177\377";
    int length = g_test_rand_int_range(0, longest + 1);
    char *word = g_malloc0((gsize)length + 1);
    for (int i = 0; i < length; i++) {
        word[i] = (char)(g_test_rand_bit() ? SPECIAL[g_test_rand_int_range(0, sizeof SPECIAL - 1)]
                                           : g_test_rand_int_range(1, 256));
    }
    return word;
}

static GBytes *run_bash(const char *text, const char *locale)
{
    for (const char *at = text; *at; at++)
        g_assert_true(g_ascii_isprint(*at) || *at == '\n');
    g_assert_cmpuint(strlen(text), <, ARGUMENT_CAP);
    g_autoptr(GError) error = NULL;
    g_autoptr(GSubprocess) bash = g_subprocess_new(G_SUBPROCESS_FLAGS_STDOUT_PIPE, &error, "env",
                                                   locale, "bash", "-c", text, NULL);
    g_assert_no_error(error);
    GBytes *output = NULL;
    g_subprocess_communicate(bash, NULL, NULL, &output, NULL, &error);
    g_assert_no_error(error);
    return output;
}

static void assert_same_bytes(GBytes *bytes, const GString *expected)
{
    g_assert_cmpmem(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), expected->str,
                    expected->len);
}

static void assert_quoted_words_return(const char *const *words)
{
    g_autoptr(GString) text = g_string_new("printf '%s\\0'");
    g_autoptr(GString) expected = g_string_new(NULL);
    for (; *words; words++) {
        quote_append(g_string_append_c(text, ' '), *words);
        g_string_append_c(g_string_append(expected, *words), '\0');
    }
    g_autoptr(GBytes) in_c = run_bash(text->str, "LC_ALL=C");
    g_autoptr(GBytes) in_utf8 = run_bash(text->str, "LC_ALL=C.UTF-8");
    assert_same_bytes(in_c, expected);
    assert_same_bytes(in_utf8, expected);
}

static void test_shell_syntax_is_only_text(void)
{
    assert_quoted_words_return(
        (const char *[]){"",   "-n",    "~",         "~root",    "a:~",   "{a,b}", "*",
                         "#",  "$HOME", "$(echo x)", "`echo x`", "!!",    "a=b",   "'",
                         "\\", "\\'",   "\n",        "a\n\n",    "\0011", "é",     NULL});
}

static void test_every_byte_returns_alone_and_before_a_digit(void)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (int byte = 1; byte < 256; byte++)
        g_strv_builder_add_many(builder, (char[]){(char)byte, 0}, (char[]){(char)byte, '7', 0},
                                NULL);
    g_auto(GStrv) words = g_strv_builder_end(builder);
    assert_quoted_words_return((const char *const *)words);
}

static void add_random_word(Call *call, GString *expected, int longest)
{
    g_autofree char *word = random_word(longest);
    call_add(call, word);
    g_string_append_c(g_string_append(expected, word), '\0');
}

static void assert_command_returns(Call *call, const GString *expected, bool is_packed)
{
    g_autoptr(Command) made = command_new(call, NULL);
    g_autofree char *line = command_line(made, (const char *[]){NONCE, "", "/", "", NULL});
    g_autofree char *text = g_strconcat(command_scripts(made), ECHO_WORDS, line, NULL);
    g_assert_true((strstr(text, " unpacked echo_words ") != NULL) == is_packed);
    g_autoptr(GBytes) output = run_bash(text, "LC_ALL=C.UTF-8");
    g_autoptr(GBytes) reply = NULL;
    g_assert_cmpint(frame_parse(g_bytes_get_data(output, NULL), g_bytes_get_size(output), NONCE,
                                expected->len, &reply),
                    ==, FRAME_OK);
    assert_same_bytes(reply, expected);
}

static void assert_random_words_return(int count, bool is_packed)
{
    for (int round = 0; round < 5; round++) {
        g_autoptr(Call) call = call_new("echo_words", 0);
        g_autoptr(GString) expected = g_string_new(NULL);
        for (int i = 0; i < count; i++)
            add_random_word(call, expected, 16);
        assert_command_returns(call, expected, is_packed);
    }
}

static void test_random_bytes_return_from_a_plain_command(void)
{
    assert_random_words_return(100, false);
}

static void test_random_bytes_return_from_a_packed_command(void)
{
    assert_random_words_return(1500, true);
}

static void test_the_longest_command_that_fits_is_under_the_cap(void)
{
    g_autoptr(Call) longest = call_new("echo_words", 0);
    g_autoptr(Call) too_long = call_new("echo_words", 0);
    g_autoptr(GString) expected = g_string_new(NULL);
    for (;;) {
        g_autofree char *word = random_word(2000);
        call_add(too_long, word);
        g_autoptr(Command) made = command_new(too_long, NULL);
        if (!made)
            break;
        call_add(longest, word);
        g_string_append_c(g_string_append(expected, word), '\0');
    }
    assert_command_returns(longest, expected, true);
}

/* A channel loads them all into one shell. */
static void test_no_two_scripts_define_the_same_function(void)
{
    g_autofree char *scripts = command_all_scripts();
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GRegex) definition = g_regex_new("^\\w+(?=\\(\\) )", G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(definition, scripts, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        char *name = g_match_info_fetch(match, 0);
        g_assert_cmpstr(g_hash_table_lookup(names, name), ==, NULL);
        g_hash_table_add(names, name);
    }
    g_assert_true(g_hash_table_contains(names, "exec_start"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/command/shell-syntax-is-only-text", test_shell_syntax_is_only_text);
    g_test_add_func("/command/every-byte-returns-alone-and-before-a-digit",
                    test_every_byte_returns_alone_and_before_a_digit);
    g_test_add_func("/command/random-bytes-return-from-a-plain-command",
                    test_random_bytes_return_from_a_plain_command);
    g_test_add_func("/command/random-bytes-return-from-a-packed-command",
                    test_random_bytes_return_from_a_packed_command);
    g_test_add_func("/command/the-longest-command-that-fits-is-under-the-cap",
                    test_the_longest_command_that_fits_is_under_the_cap);
    g_test_add_func("/command/no-two-scripts-define-the-same-function",
                    test_no_two_scripts_define_the_same_function);
    return g_test_run();
}
