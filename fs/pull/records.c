#include "fs/pull/records.h"

#include <limits.h>
#include <string.h>

Records records_begin(GBytes *reply)
{
    gsize size = 0;
    const char *data = g_bytes_get_data(reply, &size);
    return size ? (Records){.at = data, .end = data + size} : (Records){0};
}

char records_next(Records *records, const char **rest)
{
    while (records->at != records->end) {
        const char *record = records->at;
        const char *terminator = memchr(record, '\0', (gsize)(records->end - record));
        records->at = terminator ? terminator + 1 : records->end;
        if (!terminator || !record[0] || (record[1] && record[1] != ' '))
            continue;
        *rest = record + (record[1] ? 2 : 1);
        if (record[0] != 'V')
            return record[0];
        record_number(rest, &records->root_device);
    }
    return 0;
}

static bool read_digits(const char **text, guint base, guint64 *number)
{
    const char *start = *text;
    for (*number = 0; g_ascii_isdigit(**text) && (guint)(**text - '0') < base; (*text)++) {
        if (!g_uint64_checked_mul(number, *number, base) ||
            !g_uint64_checked_add(number, *number, (guint64)(**text - '0')))
            return false;
    }
    return *text > start;
}

static bool end_field(const char **text)
{
    if (**text != ' ')
        return !**text;
    (*text)++;
    return true;
}

bool record_number(const char **text, guint64 *number)
{
    return read_digits(text, 10, number) && end_field(text);
}

/* find prints the seconds, a dot, the nanoseconds and a zero, also for a time before 1970. */
bool record_time(const char **text, struct timespec *time)
{
    bool negative = **text == '-';
    *text += negative;
    guint64 seconds = 0;
    if (!read_digits(text, 10, &seconds) || seconds > G_MAXINT64 / 4 || **text != '.')
        return false;
    *time = (struct timespec){.tv_sec = negative ? -(time_t)seconds : (time_t)seconds};
    long unit = 100000000;
    for ((*text)++; g_ascii_isdigit(**text); (*text)++, unit /= 10)
        time->tv_nsec += (**text - '0') * unit;
    return end_field(text);
}

static guint32 read_type(const char **text)
{
    static const char LETTERS[] = "fdlpscb";
    static const guint32 TYPES[] = {S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK};
    const char *letter = **text ? strchr(LETTERS, **text) : NULL;
    if (!letter)
        return 0;
    (*text)++;
    return end_field(text) ? TYPES[letter - LETTERS] : 0;
}

static bool read_access(const char **text, guint32 *access)
{
    static const char LETTERS[] = "rwxosa";
    static const guint32 RIGHTS[] = {R_OK,         W_OK,        X_OK,
                                     ACCESS_OWNER, ACCESS_ROOT, ACCESS_OVERRIDDEN};
    for (const char *letter; **text && (letter = strchr(LETTERS, **text)); (*text)++)
        *access |= RIGHTS[letter - LETTERS];
    if (!g_str_has_prefix(*text, ": "))
        return false;
    *text += 2;
    return true;
}

static guint32 short_device(const Records *records, guint64 device)
{
    return device == records->root_device ? 0 : (guint32)(device % G_MAXINT32) + 1;
}

bool record_attr(const Records *records, const char **text, Attr *attr)
{
    *attr = (Attr){0};
    guint32 type = read_type(text);
    guint64 mode = 0;
    guint64 links = 0;
    guint64 device = 0;
    if (!type || !read_digits(text, 8, &mode) || !end_field(text) || mode > 07777 ||
        !record_number(text, &links) || !record_number(text, &device) ||
        !record_number(text, &attr->inode) || !record_number(text, &attr->size) ||
        attr->size > G_MAXINT64 || !record_time(text, &attr->mtime) ||
        !record_time(text, &attr->ctime) || !read_access(text, &attr->access))
        return false;
    attr->mode = type | (guint32)mode;
    attr->links = (guint32)CLAMP(links, 1, G_MAXINT32);
    attr->device = short_device(records, device);
    /* Zero stands for a file that is not in the sandbox yet. */
    attr->inode = attr->inode ? attr->inode : G_MAXUINT32;
    return true;
}

/* As in "2026-01-31 23:59:59.123456789 +0100". GLib would round the fraction. */
static bool read_date(const char *text, struct timespec *time)
{
    const char *point = strchr(text, '.');
    const char *zone = point ? strchr(point, ' ') : NULL;
    if (!zone || zone - point != sizeof "123456789")
        return false;
    g_autofree char *whole = g_strdup_printf("%.*s%s", (int)(point - text), text, zone + 1);
    g_autoptr(GDateTime) date = g_date_time_new_from_iso8601(whole, NULL);
    const char *digits = point + 1;
    guint64 nanoseconds = 0;
    if (!date || !read_digits(&digits, 10, &nanoseconds) || digits != zone)
        return false;
    *time = (struct timespec){g_date_time_to_unix(date), (long)nanoseconds};
    return true;
}

bool record_birth(const Records *records, const char *text, Attr *file, struct timespec *birth)
{
    *file = (Attr){.mode = S_IFREG};
    guint64 device = 0;
    if (!record_number(&text, &device) || !record_number(&text, &file->inode))
        return false;
    file->device = short_device(records, device);
    return read_date(text, birth);
}

bool record_space(const char *text, struct statvfs *space)
{
    guint64 fields[7];
    for (gsize i = 0; i < G_N_ELEMENTS(fields); i++) {
        if (!record_number(&text, &fields[i]))
            return false;
    }
    if (!fields[0] || fields[0] > G_MAXINT32)
        return false;
    *space = (struct statvfs){
        .f_bsize = fields[0],
        .f_frsize = fields[0],
        .f_blocks = fields[1],
        .f_bfree = fields[2],
        .f_bavail = fields[3],
        .f_files = fields[4],
        .f_ffree = fields[5],
        .f_favail = fields[5],
        .f_namemax = MIN(fields[6], NAME_MAX),
    };
    return true;
}

bool record_is_name(const char *name, gsize length)
{
    bool is_dots = length <= 2 && strspn(name, ".") >= length;
    return length <= NAME_MAX && !is_dots && !memchr(name, '/', length);
}
