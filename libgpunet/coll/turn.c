#include "coll/turn.h"

static uint8_t *slot_data(const struct turn *turn, uint64_t box, uint32_t slot)
{
    const struct plan *plan = turn->plan;
    uint64_t index = (box * PLAN_LANES + turn->lane) * plan->width + slot;

    return plan->scratch + index * plan->slot_bytes + PLAN_SLOT_HEADER_BYTES;
}

static uint8_t *inbox(const struct turn *turn, uint64_t tick, uint32_t slot)
{
    return slot_data(turn, tick % PLAN_INBOXES, slot);
}

static uint8_t *outbox(const struct turn *turn, uint64_t tick, uint32_t slot)
{
    return slot_data(turn, PLAN_INBOXES + tick % PLAN_OUTBOXES, slot);
}

static struct message slot_message(const struct plan *plan, uint8_t *data, uint64_t count)
{
    struct message message = {data, codec_bound(&plan->codec, plan->call.type, count), NULL};

    if (codec_is_variable(&plan->codec))
        message.length = turn_length_word(data);
    return message;
}

static struct message input_message(const struct plan *plan, struct span piece)
{
    if (piece.count == 0)
        return (struct message){0};
    return (struct message){
        .data =
            (uint8_t *)plan->call.input + (piece.offset - plan->input_origin) * plan->element_bytes,
        .bytes = piece.count * plan->element_bytes,
    };
}

static struct message output_message(const struct plan *plan, struct span piece)
{
    if (piece.count == 0)
        return (struct message){0};
    return (struct message){
        .data = plan->call.output + (piece.offset - plan->output_origin) * plan->element_bytes,
        .bytes = piece.count * plan->element_bytes,
    };
}

int turn_visit(const struct plan *plan, uint64_t index, const struct turn_visitor *visitor,
               void *context)
{
    struct turn turn = {plan, index % PLAN_LANES, index / PLAN_LANES, visitor, context, 0};
    uint64_t delay = plan_lane_delay(plan, turn.lane);
    uint64_t round = (turn.tick - delay) / plan->phases * PLAN_LANES + turn.lane;
    uint32_t stage = (uint32_t)((turn.tick - delay) % plan->phases);

    if (turn.tick < delay)
        return 0;
    if (stage == 0 && round >= PLAN_LANES && round - PLAN_LANES < plan->rounds)
        plan->algorithm->stage(&turn, round - PLAN_LANES, plan->phases);
    if (round < plan->rounds)
        plan->algorithm->stage(&turn, round, stage);
    return turn.status;
}

static int stop_at_step(void *context UNUSED, const struct codec_step *step UNUSED)
{
    return -1;
}

bool turn_has_steps(const struct plan *plan, uint64_t index)
{
    static const struct turn_visitor finder = {.compute = stop_at_step};

    return turn_visit(plan, index, &finder, NULL) != 0;
}

struct codec_step turn_step(const struct turn *turn, struct span piece)
{
    const struct plan *plan = turn->plan;

    return (struct codec_step){
        .spec = plan->codec,
        .type = plan->call.type,
        .reduction = plan->call.reduction,
        .count = piece.count,
        .encodings = plan->encodings,
        .workspace = plan->workspace,
    };
}

void turn_add_input(const struct turn *turn, struct codec_step *step, struct span piece)
{
    const struct plan *plan = turn->plan;

    step->local = input_message(plan, piece).data;
    step->local_position = step->input_count;
    /* Every algorithm encodes a value of the input at most once, so one residual serves it. */
    if (plan->codec.error_feedback && piece.count > 0)
        step->residual = plan->call.feedback + piece.offset;
}

void turn_add_received(const struct turn *turn, struct codec_step *step, uint32_t slot)
{
    step->inputs[step->input_count++] = inbox(turn, turn->tick - 1, slot);
}

void turn_add_sent(const struct turn *turn, struct codec_step *step, uint32_t slot)
{
    step->inputs[step->input_count++] = outbox(turn, turn->tick - 1, slot);
}

static void compute(struct turn *turn, struct codec_step *step)
{
    if (step->spec.kind == CODEC_NONE && step->input_count == 0 && step->result == step->local)
        step->result = NULL;
    if (!step->encoded)
        step->residual = NULL;
    if (turn->visitor->compute && turn->status == 0 && step->count > 0 &&
        (step->encoded || step->result))
        turn->status = turn->visitor->compute(turn->context, step);
}

struct message turn_encode(struct turn *turn, struct codec_step *step, uint32_t slot)
{
    struct message message = slot_message(turn->plan, outbox(turn, turn->tick, slot), step->count);

    step->encoded = message.data;
    step->encoded_bytes = message.length;
    compute(turn, step);
    return message;
}

static void aim_at_output(const struct plan *plan, struct codec_step *step, struct span piece)
{
    step->result = output_message(plan, piece).data;
    if (plan->call.reduction == GPUNET_AVERAGE)
        step->divisor = plan->contributors;
}

void turn_finish(struct turn *turn, struct codec_step *step, struct span piece)
{
    aim_at_output(turn->plan, step, piece);
    compute(turn, step);
}

struct message turn_finish_shared(struct turn *turn, struct codec_step *step, struct span piece)
{
    aim_at_output(turn->plan, step, piece);
    if (!turn->plan->direct)
        return turn_encode(turn, step, 0);
    compute(turn, step);
    return output_message(turn->plan, piece);
}

struct message turn_encode_input(struct turn *turn, struct span piece, uint32_t slot)
{
    struct codec_step step;

    if (turn->plan->direct)
        return input_message(turn->plan, piece);
    step = turn_step(turn, piece);
    turn_add_input(turn, &step, piece);
    return turn_encode(turn, &step, slot);
}

struct message turn_encode_output(struct turn *turn, struct span piece, uint32_t slot)
{
    struct codec_step step = turn_step(turn, piece);

    if (turn->plan->direct)
        return output_message(turn->plan, piece);
    step.local = output_message(turn->plan, piece).data;
    return turn_encode(turn, &step, slot);
}

void turn_send(struct turn *turn, int peer, struct message message)
{
    if (turn->visitor->send && turn->status == 0 && message.bytes > 0)
        turn->status = turn->visitor->send(turn->context, peer, &message);
}

static void receive(struct turn *turn, int peer, struct message message)
{
    if (turn->visitor->receive && turn->status == 0 && message.bytes > 0)
        turn->status = turn->visitor->receive(turn->context, peer, &message);
}

void turn_receive(struct turn *turn, int peer, struct span piece, uint32_t slot)
{
    receive(turn, peer, slot_message(turn->plan, inbox(turn, turn->tick, slot), piece.count));
}

void turn_receive_output(struct turn *turn, int peer, struct span piece, uint32_t slot)
{
    if (turn->plan->direct)
        receive(turn, peer, output_message(turn->plan, piece));
    else
        turn_receive(turn, peer, piece, slot);
}

struct message turn_store(struct turn *turn, struct span piece, uint32_t slot)
{
    struct codec_step step;

    if (turn->plan->direct)
        return output_message(turn->plan, piece);
    step = turn_step(turn, piece);
    turn_add_received(turn, &step, slot);
    step.result = output_message(turn->plan, piece).data;
    compute(turn, &step);
    return slot_message(turn->plan, inbox(turn, turn->tick - 1, slot), piece.count);
}
