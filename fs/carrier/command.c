#include "fs/carrier/command.h"

#include "fs/base/gzip.h"
#include "fs/base/quote.h"
#include "fs/remote/scripts.h"

#include <string.h>

/* All of ARGV stays within 64 KiB. The rest is for the CLI's own words and for the context. */
#define COMMAND_BYTES (58 << 10)
/* Up to here arguments stay readable in `islo logs`; longer lists are compressed. */
#define READABLE_BYTES 8192

struct Command {
    const char *function;
    GString *scripts, *arguments;
    char *packed;
};

Command *command_new(const char *function, ...)
{
    Command *command = g_new0(Command, 1);
    command->function = function;
    command->scripts = g_string_new(remote_call);
    command->arguments = g_string_new(NULL);
    va_list scripts;
    va_start(scripts, function);
    for (const char *script; (script = va_arg(scripts, const char *));)
        g_string_append(command->scripts, script);
    va_end(scripts);
    return command;
}

void command_free(Command *command)
{
    g_string_free(command->scripts, TRUE);
    g_string_free(command->arguments, TRUE);
    g_free(command->packed);
    g_free(command);
}

void command_add(Command *command, const char *argument)
{
    g_clear_pointer(&command->packed, g_free);
    g_string_append_c(command->arguments, ' ');
    quote_append(command->arguments, argument);
}

void command_addf(Command *command, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    g_autofree char *argument = g_strdup_vprintf(format, values);
    va_end(values);
    command_add(command, argument);
}

void command_add_all(Command *command, const char *const *arguments)
{
    for (; *arguments; arguments++)
        command_add(command, *arguments);
}

static const char *packed_arguments(Command *command)
{
    if (!command->packed && command->arguments->len > READABLE_BYTES) {
        g_autoptr(GBytes) packed = gzip_pack(command->arguments->str, command->arguments->len);
        command->packed = g_base64_encode(g_bytes_get_data(packed, NULL), g_bytes_get_size(packed));
    }
    return command->packed;
}

bool command_fits(Command *command)
{
    const char *packed = packed_arguments(command);
    return command->scripts->len + (packed ? strlen(packed) : command->arguments->len) <=
           COMMAND_BYTES;
}

const char *command_function(const Command *command)
{
    return command->function;
}

char *command_render(Command *command, const char *const *context)
{
    GString *text = g_string_new(command->scripts->str);
    g_string_append(text, "call");
    for (; *context; context++) {
        g_string_append_c(text, ' ');
        quote_append(text, *context);
    }
    const char *packed = packed_arguments(command);
    if (packed)
        g_string_append_printf(text, " unpacked %s %s", command->function, packed);
    else
        g_string_append_printf(text, " %s%s", command->function, command->arguments->str);
    return g_string_free(text, FALSE);
}

char *command_token(void)
{
    return g_strdup_printf("%08x%08x", g_random_int(), g_random_int());
}
