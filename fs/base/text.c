#include "fs/base/text.h"

#include <errno.h>
#include <string.h>

/* Enough for a cause and its hint, and still one line in a log. */
#define SUMMARY_BYTES 400

char *text_printable(const char *text)
{
    GString *shown = g_string_new(NULL);
    while (*text) {
        gunichar character = g_utf8_get_char_validated(text, -1);
        if (g_unichar_validate(character) && g_unichar_isprint(character)) {
            g_string_append_unichar(shown, character);
            text = g_utf8_next_char(text);
        } else {
            g_string_append_printf(shown, "\\x%02x", (unsigned char)*text++);
        }
    }
    return g_string_free(shown, FALSE);
}

char *text_summary(const char *output, gsize length)
{
    gsize skipped = length > SUMMARY_BYTES ? length - SUMMARY_BYTES : 0;
    g_autofree char *tail = g_strndup(length ? output + skipped : "", length - skipped);
    g_auto(GStrv) lines = g_strsplit_set(tail, "\r\n", -1);
    g_autoptr(GString) joined = g_string_new(NULL);
    for (char **line = lines; *line; line++) {
        const char *words = g_strstrip(*line);
        /* Whoever shows it says that it is an error. */
        while (g_str_has_prefix(words, "Error: "))
            words += strlen("Error: ");
        if (*words && !g_str_has_prefix(words, "Exit code: "))
            g_string_append_printf(joined, "%s%s", joined->len ? "; " : "", words);
    }
    return text_printable(joined->str);
}

int text_errno(const char *message)
{
    /* Tools written in Rust give the number, or have words of their own. */
    const char *numbered = g_strrstr(message, " (os error ");
    char *end = NULL;
    gint64 given = numbered ? g_ascii_strtoll(numbered + strlen(" (os error "), &end, 10) : 0;
    if (given > 0 && given <= EHWPOISON && g_str_equal(end, ")"))
        return (int)given;
    if (g_str_has_suffix(message, ": Already exists"))
        return EEXIST;
    /* A message may quote a file's name, so only its end is sure to be the tool's own words. */
    const char *ending = strrchr(message, ':');
    ending = ending && ending[1] == ' ' ? ending + 2 : message;
    for (int number = 1; number <= EHWPOISON; number++) {
        if (g_strcmp0(ending, strerrordesc_np(number)) == 0)
            return number;
    }
    if (g_str_has_prefix(message, "mv: cannot overwrite directory"))
        return EISDIR;
    if (g_str_has_prefix(message, "mv: cannot overwrite non-directory"))
        return ENOTDIR;
    return EIO;
}
