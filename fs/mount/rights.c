#include "fs/mount/rights.h"

#include "cache/backlog/loan.h"

bool rights_allow(const Request *request, const Node *node, guint32 wanted)
{
    bool overrides = fuse_req_ctx(request->req)->uid == 0 && attr_owned(&node->attr);
    return attr_allows(&node->attr, overrides ? wanted & ~W_OK : wanted);
}

int rights_edit(Request *request, Handler edit, Node *moved, Node *swapped)
{
    Cache *cache = request->mount->cache;
    Node *other = request->other == request->node ? NULL : request->other;
    Node *nodes[] = {request->node, other, moved, swapped};
    Loan loans[G_N_ELEMENTS(nodes)] = {0};
    int result = 0;
    for (gsize i = 0; i < G_N_ELEMENTS(nodes) && !result; i++)
        result = loan_begin(cache, nodes[i], &loans[i]);
    if (!result)
        result = edit(request);
    for (gsize i = G_N_ELEMENTS(nodes); i-- > 0;)
        loan_end(cache, &loans[i]);
    return result;
}
