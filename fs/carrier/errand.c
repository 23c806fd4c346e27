#include "fs/carrier/errand.h"

#include "fs/base/clock.h"

bool errand_note_moved(Errand *errand, guint64 bytes)
{
    bytes = MIN(bytes, errand->size);
    if (bytes <= errand->moved)
        return false;
    if (errand->call && errand->call->progress) {
        *errand->call->progress = clock_now();
        *errand->call->arrived += bytes - errand->moved;
    }
    errand->moved = bytes;
    return true;
}

void errand_forget_moved(Errand *errand)
{
    if (errand->call && errand->call->progress)
        *errand->call->arrived -= errand->moved;
    errand->moved = 0;
}
