/*
 * A plan as a sequence of turns, and the words in which algorithms describe one.
 *
 * A turn is one lane's next stage: element-wise steps on what the lane's previous turn received,
 * then sends, and the receives for its next turn. A round's last stage shares a turn with the first
 * stage of the lane's next round, so the wire never drains between rounds. Turns are not stored:
 * describing one has no side effect, so anybody may do it at any time, from any thread.
 *
 * Two ranks send and receive the messages between them in the same order. An empty piece is left
 * out at both ends, so every function here does nothing for one.
 */
#ifndef COLL_TURN_H
#define COLL_TURN_H

#include "coll/plan.h"

struct message {
    uint8_t *data;
    uint64_t bytes;   /* the most */
    uint64_t *length; /* if the size depends on the data: the word that holds it */
};

/* A null function leaves out that part of a turn. */
struct turn_visitor {
    int (*compute)(void *context, const struct codec_step *step);
    int (*send)(void *context, int peer, const struct message *message);
    int (*receive)(void *context, int peer, const struct message *message);
};

struct turn {
    const struct plan *plan;
    uint64_t lane;
    uint64_t tick; /* how many turns the lane has had */
    const struct turn_visitor *visitor;
    void *context;
    int status;
};

/* Shows the visitor turn number `index`, up to the first failure, which it returns. */
int turn_visit(const struct plan *plan, uint64_t index, const struct turn_visitor *visitor,
               void *context);

bool turn_has_steps(const struct plan *plan, uint64_t index);

/* The word that holds the length of a slot's `data`. */
static inline uint64_t *turn_length_word(uint8_t *data)
{
    return (uint64_t *)(void *)(data - PLAN_SLOT_HEADER_BYTES);
}

/* A step on `piece` that has no source yet. Sources are combined in the order they are added. */
struct codec_step turn_step(const struct turn *turn, struct span piece);
void turn_add_input(const struct turn *turn, struct codec_step *step, struct span piece);
void turn_add_received(const struct turn *turn, struct codec_step *step, uint32_t slot);
void turn_add_sent(const struct turn *turn, struct codec_step *step, uint32_t slot);

/* Runs a step that gives a partial result, into a slot. */
struct message turn_encode(struct turn *turn, struct codec_step *step, uint32_t slot);

/* Runs a step that gives a piece of the output, which no other rank needs. */
void turn_finish(struct turn *turn, struct codec_step *step, struct span piece);

/* The same for a piece that others need: the output is what they will decode from the message. */
struct message turn_finish_shared(struct turn *turn, struct codec_step *step, struct span piece);

/* A piece of the input as a message. */
struct message turn_encode_input(struct turn *turn, struct span piece, uint32_t slot);

/* A piece that is already in the output, as a message. Not for a lossy codec. */
struct message turn_encode_output(struct turn *turn, struct span piece, uint32_t slot);

void turn_send(struct turn *turn, int peer, struct message message);

/* Receives a partial result, for the next turn's turn_add_received(). */
void turn_receive(struct turn *turn, int peer, struct span piece, uint32_t slot);

/* Receives a piece of the output, for the next turn's turn_store(). */
void turn_receive_output(struct turn *turn, int peer, struct span piece, uint32_t slot);

/* Puts that piece in place, and gives the message as it came, to be passed on. */
struct message turn_store(struct turn *turn, struct span piece, uint32_t slot);

#endif
