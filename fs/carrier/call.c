#include "fs/carrier/call.h"

Payload *payload_new(GBytes *bytes, bool is_private)
{
    Payload payload = {g_bytes_ref(bytes), is_private};
    return g_memdup2(&payload, sizeof payload);
}

void payload_free(Payload *payload)
{
    g_bytes_unref(payload->bytes);
    g_free(payload->md5);
    g_free(payload->stored_as);
    g_free(payload);
}

const char *payload_md5(Payload *payload)
{
    if (!payload->md5)
        payload->md5 = g_compute_checksum_for_bytes(G_CHECKSUM_MD5, payload->bytes);
    return payload->md5;
}

Call *call_new(const char *operation, CallFlags flags)
{
    Call call = {g_strdup(operation), flags, g_ptr_array_new_with_free_func(g_free)};
    return g_memdup2(&call, sizeof call);
}

void call_free(Call *call)
{
    g_ptr_array_unref(call->arguments);
    g_free(call->operation);
    g_free(call);
}

void call_add(Call *call, const char *argument)
{
    g_ptr_array_add(call->arguments, g_strdup(argument));
}

void call_add_number(Call *call, guint64 number)
{
    g_ptr_array_add(call->arguments, g_strdup_printf("%" G_GUINT64_FORMAT, number));
}

void call_add_all(Call *call, const char *const *arguments)
{
    for (; *arguments; arguments++)
        call_add(call, *arguments);
}

void call_add_optional(Call *call, const char *const *arguments)
{
    call_add_all(call, arguments);
    call->optional += g_strv_length((char **)arguments);
}
