#include "fs/islo/quote.h"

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
