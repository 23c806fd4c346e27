#include "fs/base/gzip.h"

#include <gio/gio.h>
#include <libdeflate.h>

#define STEP_BYTES (64 << 10)

static GBytes *convert(GConverter *converter, const guint8 *data, gsize length, gsize limit)
{
    g_autoptr(GByteArray) output = g_byte_array_new();
    GConverterResult result = G_CONVERTER_CONVERTED;
    while (result != G_CONVERTER_FINISHED) {
        guint8 step[STEP_BYTES];
        gsize taken = 0;
        gsize made = 0;
        result = g_converter_convert(converter, data, length, step, sizeof step,
                                     G_CONVERTER_INPUT_AT_END, &taken, &made, NULL);
        if (result == G_CONVERTER_ERROR || output->len + made > limit)
            return NULL;
        g_byte_array_append(output, step, (guint)made);
        data += taken;
        length -= taken;
    }
    return length ? NULL : g_byte_array_free_to_bytes(g_steal_pointer(&output));
}

/* The quickest level: on any connection but a slow one, a higher one takes longer than it saves. */
GBytes *gzip_pack(const void *data, gsize length)
{
    struct libdeflate_compressor *packer = libdeflate_alloc_compressor(1);
    gsize size = libdeflate_gzip_compress_bound(packer, length);
    void *packed = g_malloc(size);
    size = libdeflate_gzip_compress(packer, length ? data : "", length, packed, size);
    libdeflate_free_compressor(packer);
    return g_bytes_new_take(g_realloc(packed, size), size);
}

GBytes *gzip_unpack(const void *data, gsize length, gsize limit)
{
    g_autoptr(GZlibDecompressor) unpacker = g_zlib_decompressor_new(G_ZLIB_COMPRESSOR_FORMAT_GZIP);
    return length ? convert(G_CONVERTER(unpacker), data, length, limit) : NULL;
}
