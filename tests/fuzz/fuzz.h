/* What the fuzz targets share. A target aborts when a property does not hold. */
#pragma once

#include <glib.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Swaps newlines and NULs, so that a corpus of NUL-terminated records reads as lines. */
static inline GBytes *fuzz_records(const uint8_t *data, size_t size)
{
    uint8_t *records = g_malloc(size);
    for (size_t i = 0; i < size; i++)
        records[i] = data[i] == '\n' ? '\0' : data[i] == '\0' ? '\n' : data[i];
    return g_bytes_new_take(records, size);
}

/* Text that can go to a terminal. */
static inline void fuzz_check_printable(const char *text)
{
    g_assert_true(g_utf8_validate(text, -1, NULL));
    for (; *text; text = g_utf8_next_char(text))
        g_assert_false(g_unichar_iscntrl(g_utf8_get_char(text)));
}
