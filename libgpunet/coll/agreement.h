/*
 * The start of every collective: the ranks merge their terms by recursive doubling.
 *
 * Who sends to whom depends on nothing that they could disagree on, so a disagreement neither
 * hangs nor leaves a message behind. A small collective is done in the same messages, as an
 * AllReduce of a vector to which each rank adds its input, and from which it takes its output.
 * Over many hosts the first levels halve that vector, and its parts are swapped back at the end.
 */
#ifndef COLL_AGREEMENT_H
#define COLL_AGREEMENT_H

#include "coll/group.h"
#include "coll/plan.h"

/* Room for the messages, for free() to release. Null if there is no memory. */
struct agreement *agreement_create(void);

/*
 * `input` and `output` stand for the call's buffers if the plan is inline, and are host memory.
 * A disagreement gives -EINVAL and leaves the output alone. Any other error has failed the group.
 */
int agreement_run(struct gpunet_group *group, const struct plan *plan, const uint8_t *input,
                  uint8_t *output);

#endif
