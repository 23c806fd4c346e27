#include "fs/base/quote.h"
#include "fs/base/text.h"

#include <string.h>

static const char PLAIN[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,";

void quote_append(GString *command, const char *text)
{
    if (*text && !text[strspn(text, PLAIN)]) {
        g_string_append(command, text);
        return;
    }
    g_string_append(command, "$'");
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        if (*byte < ' ' || *byte > '~' || *byte == '\'' || *byte == '\\')
            g_string_append_printf(command, "\\%03o", *byte);
        else
            g_string_append_c(command, (char)*byte);
    }
    g_string_append_c(command, '\'');
}

void quote_assign(GString *command, const char *name, const char *value)
{
    if (!value || !*value)
        return;
    g_string_append_printf(command, "%s=", name);
    quote_append(command, value);
    g_string_append_c(command, ' ');
}

void quote_assign_number(GString *command, const char *name, guint64 value)
{
    g_string_append_printf(command, "%s=%" G_GUINT64_FORMAT " ", name, value);
}

char *quote_for_user(const char *text)
{
    g_autofree char *printable = text_printable(text);
    if (text[strspn(text, PLAIN)] && g_str_equal(printable, text))
        return g_shell_quote(text);
    GString *word = g_string_new(NULL);
    quote_append(word, text);
    return g_string_free(word, FALSE);
}
