#include "fs/carrier/link.h"

#include "fs/base/clock.h"
#include "fs/carrier/exchange.h"

struct Link {
    Carrier carrier;
    Standing standing;
    Queue *queue;
    guint exchanges;
};

static void start_call(Carrier *carrier, Call *call, CallDone done, gpointer data)
{
    Link *link = (Link *)carrier;
    exchange_start(link->queue, call, &link->exchanges, done, data);
}

static LinkHealth tell_health(const Carrier *carrier)
{
    return queue_health(((const Link *)carrier)->queue);
}

static void hurry_calls(Carrier *carrier)
{
    queue_hurry(((Link *)carrier)->queue);
}

static void close_calls(Carrier *carrier)
{
    Link *link = (Link *)carrier;
    for (queue_close(link->queue); link->exchanges; queue_close(link->queue))
        g_main_context_iteration(NULL, TRUE);
}

static void discard_files(Carrier *carrier, const char *name)
{
    queue_discard(((Link *)carrier)->queue, name, false);
}

Link *link_new(const LinkConfig *config)
{
    Link *link = g_new(Link, 1);
    *link = (Link){
        .carrier = {start_call, tell_health, hurry_calls, close_calls, config->timeout,
                    discard_files},
        .standing = {*config, .needs_list = true},
    };
    link->queue = queue_new(&link->standing);
    return link;
}

void link_free(Link *link)
{
    carrier_close(&link->carrier);
    queue_free(link->queue);
    standing_clear(&link->standing);
    g_free(link);
}

Carrier *link_carrier(Link *link)
{
    return &link->carrier;
}

const LinkConfig *link_config(const Link *link)
{
    return &link->standing.config;
}

LinkIdentity *link_identity(Link *link)
{
    return &link->standing.identity;
}

void link_set_scratch(Link *link, const char *scratch)
{
    link->standing.config.scratch = scratch;
}

void link_adopt(Link *link, const LinkIdentity *identity, bool verified)
{
    Standing *standing = &link->standing;
    standing->identity = (LinkIdentity){g_strdup(identity->id), g_strdup(identity->fingerprint),
                                        g_strdup(identity->work), g_strdup(identity->root)};
    standing->is_adopted = true;
    standing->needs_list = !verified;
    standing->heard_at = clock_now();
}

bool link_is_verified(const Link *link)
{
    return !queue_needs_list(link->queue);
}

static void ignore_answer(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
}

bool link_offer_stream(Link *link)
{
    Stream *stream = queue_stream(link->queue);
    if (link_is_verified(link) && link->standing.state == LINK_UP)
        stream_want(stream);
    else if (stream_is_resting(stream) && !link->exchanges)
        carrier_call(&link->carrier, call_new("wake", CALL_PATIENT), ignore_answer, NULL);
    return queue_uses_stream(link->queue);
}

bool link_is_connecting(const Link *link)
{
    return stream_is_opening(queue_stream(link->queue));
}

const char *link_carrier_name(const Link *link)
{
    if (link->standing.config.via)
        return "via";
    return queue_uses_stream(link->queue) || stream_is_resting(queue_stream(link->queue)) ? "ssh"
                                                                                          : "cli";
}

void link_doubt(Link *link)
{
    link->standing.needs_list = true;
}

void link_set_offline(Link *link, bool is_offline)
{
    queue_set_offline(link->queue, is_offline);
}

void link_look(Link *link)
{
    queue_look(link->queue);
}

bool link_is_looking(const Link *link)
{
    return queue_is_looking(link->queue);
}
