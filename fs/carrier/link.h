/* The real carrier, as those who set it up see it. */
#pragma once

#include "fs/carrier/standing.h"

typedef struct Link Link;

/* The strings in `config` must outlive the link. */
Link *link_new(const LinkConfig *config);
void link_free(Link *link);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Link, link_free)

Carrier *link_carrier(Link *link);
const LinkConfig *link_config(const Link *link);
LinkIdentity *link_identity(Link *link);

/* For a caller that learns where its scratch directory is only once the link is open. */
void link_set_scratch(Link *link, const char *scratch);

/* Joins a sandbox that another process has opened. A lost work directory is then final. */
void link_adopt(Link *link, const LinkIdentity *identity, bool verified);
/* Whether the sandbox was heard from so lately that no look at the list is due. */
bool link_is_verified(const Link *link);
/* Has the next call look in the list first, however lately the sandbox was heard from. */
void link_doubt(Link *link);

/* Reads the list now, which wakes no sandbox. */
void link_look(Link *link);
bool link_is_looking(const Link *link);
/* See LINK_OFFLINE. */
void link_set_offline(Link *link, bool is_offline);

/* Has the stream opened, if it can be. Returns whether calls go by it now. */
bool link_offer_stream(Link *link);
bool link_is_connecting(const Link *link);
/* "cli", "ssh" or "via". */
const char *link_carrier_name(const Link *link);
