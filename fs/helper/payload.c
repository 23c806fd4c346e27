#include "fs/helper/payload.h"

#include <stdio.h>
#include <stdlib.h>

#define BLOCK 512
#define SIZE_FIELD 124
#define TYPE_FIELD 156

/* Skips members until the regular file called `name`. The result ends in an extra NUL. */
static char *read_member(const char *name, size_t *size)
{
    char header[BLOCK];
    while (fread(header, BLOCK, 1, stdin) == 1 && header[0]) {
        *size = strtoull(header + SIZE_FIELD, NULL, 8);
        size_t padded = (*size + BLOCK - 1) / BLOCK * BLOCK;
        char *bytes = malloc(padded + 1);
        bool is_whole = bytes && fread(bytes, 1, padded, stdin) == padded;
        if (is_whole && header[TYPE_FIELD] == '0' && strcmp(header, name) == 0) {
            bytes[*size] = '\0';
            return bytes;
        }
        free(bytes);
        if (!is_whole)
            break;
    }
    return NULL;
}

bool payload_open(Payload *payload)
{
    static char buffer[1 << 16];
    setvbuf(stdin, buffer, _IOFBF, sizeof buffer);
    size_t size = 0;
    char *text = read_member(MEMBER_STEPS, &size);
    *payload = (Payload){text, text, text ? text + size : NULL};
    return text != NULL;
}

void payload_close(Payload *payload)
{
    free(payload->text);
    free(payload->bytes);
}

static char *take_field(Payload *payload)
{
    char *field = payload->next;
    if (field < payload->end)
        payload->next += strlen(field) + 1;
    return field;
}

/* As touch reads it: -1.25 is a quarter of a second before -1. */
static struct timespec read_time(char **text)
{
    bool is_negative = (*text)[strspn(*text, " ")] == '-';
    struct timespec time = {.tv_sec = strtoll(*text, text, 10)};
    time.tv_nsec = strtol(*text + 1, text, 10);
    return is_negative && time.tv_nsec
               ? (struct timespec){time.tv_sec - 1, 1000000000 - time.tv_nsec}
               : time;
}

bool payload_next_step(Payload *payload, Step *step)
{
    if (payload->next >= payload->end || strcmp(payload->next, STEPS_END) == 0)
        return false;
    char *head = take_field(payload);
    step->index = payload->index++;
    step->operation = strsep(&head, " ");
    step->label = strsep(&head, " ");
    step->flags = strsep(&head, " ");
    if (!head)
        return false;
    step->mode = (mode_t)strtoul(head, &head, 8);
    step->mtime = read_time(&head);
    off_t *numbers[] = {&step->size, &step->keep, &step->length, &step->digest_limit};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        *numbers[i] = strtoll(head, &head, 10);
    const char **fields[] = {&step->path,         &step->guard, &step->source,
                             &step->source_guard, &step->copy,  &step->ranges};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        *fields[i] = take_field(payload);
    return true;
}

const char *payload_read_bytes(Payload *payload, const Step *step)
{
    char name[32];
    size_t size = 0;
    snprintf(name, sizeof name, "%zu", step->index);
    free(payload->bytes);
    payload->bytes = read_member(name, &size);
    return (off_t)size == step->length ? payload->bytes : NULL;
}

bool payload_next_range(const char **ranges, off_t *offset, off_t *length)
{
    char *end = NULL;
    *offset = strtoll(*ranges, &end, 10);
    if (*end != '+')
        return false;
    *length = strtoll(end + 1, &end, 10);
    *ranges = end;
    return true;
}
