#include "fs/carrier/carrier_request.h"

#include "fs/base/clock.h"

bool carrier_request_note_moved(CarrierRequest *request, guint64 bytes)
{
    bytes = MIN(bytes, request->size);
    if (bytes <= request->moved)
        return false;
    if (request->call && request->call->progress) {
        *request->call->progress = clock_now();
        *request->call->arrived += bytes - request->moved;
    }
    request->moved = bytes;
    return true;
}

void carrier_request_forget_moved(CarrierRequest *request)
{
    if (request->call && request->call->progress)
        *request->call->arrived -= request->moved;
    request->moved = 0;
}
