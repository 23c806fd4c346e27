/* Which changes depend on which: those on one file, those on paths of which one holds the other,
 * and those made under one lock. */
#pragma once

#include "cache/backlog/change.h"

/* The changes seen so far, each with a rank. */
typedef struct Order Order;

Order *order_new(void);
void order_free(Order *order);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Order, order_free)

/* `rank` is above zero. */
void order_add(Order *order, const Change *change, guint rank);

/* The highest rank among the changes that `change` cannot swap places with, or zero. */
guint order_rank(const Order *order, const Change *change);

/* The same, but a directory's attributes pass what is inside it, if they are loose or open it. */
guint order_rank_loosely(const Order *order, const Change *change);
