/*
 * Times messages of several sizes, with the same loop over gpunet, TCP and MPTCP. The client
 * prints a line of JSON for each size, and the server checks what arrives.
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "common/options.h"
#include "common/report.h"
#include "link.h"
#include "peers/budget.h"

const char program_name[] = "message-perf";

/* `trips` times, `messages` go to the server and a receipt comes back. Size 0 ends the run. */
struct batch {
    uint64_t size;
    uint64_t messages;
    uint64_t trips;
};

static void exchange(const struct link *link, enum direction direction, void *buffer,
                     struct batch batch)
{
    uint64_t receipt = 0;

    for (uint64_t i = 0; i < batch.trips; i++) {
        link->move(direction, buffer, batch.size, batch.messages);
        link->move(direction == SEND ? RECEIVE : SEND, &receipt, sizeof(receipt), 1);
    }
}

static uint8_t *reallocate(uint8_t *buffer, size_t size)
{
    free(buffer);
    buffer = malloc(size);
    if (!buffer)
        err(1, "a message of %zu bytes", size);
    return buffer;
}

static void fill(uint8_t *buffer, size_t size)
{
    for (size_t i = 0; i < min_u64(size, LINK_PERIOD_BYTES); i++)
        buffer[i] = (uint8_t)i;
    for (size_t done = LINK_PERIOD_BYTES; done < size; done *= 2)
        memcpy(buffer + done, buffer, min_u64(done, size - done));
}

static bool is_filled(const uint8_t *buffer, size_t size)
{
    uint8_t period[LINK_PERIOD_BYTES];
    size_t head = min_u64(size, sizeof(period));

    fill(period, head);
    return memcmp(buffer, period, head) == 0 && memcmp(buffer, buffer + head, size - head) == 0;
}

static void serve(const struct link *link)
{
    uint8_t *buffer = NULL;
    uint64_t size = 0;
    struct batch batch;

    for (;;) {
        link->move(RECEIVE, &batch, sizeof(batch), 1);
        if (batch.size == 0)
            break;
        if (batch.size != size)
            buffer = reallocate(buffer, batch.size);
        size = batch.size;
        memset(buffer, 0xff, size);
        link->move(SEND, &batch, sizeof(batch), 1);
        exchange(link, RECEIVE, buffer, batch);
        /* Checking waits until the client has stopped its clock. */
        link->move(RECEIVE, &batch, sizeof(batch), 1);
        if (!is_filled(buffer, size))
            errx(1, "a message of %" PRIu64 " bytes arrived wrong", size);
        link->move(SEND, &batch, sizeof(batch), 1);
    }
    link->move(SEND, &batch, sizeof(batch), 1);
    free(buffer);
}

static void announce(const struct link *link, struct batch batch)
{
    link->move(SEND, &batch, sizeof(batch), 1);
    link->move(RECEIVE, &batch, sizeof(batch), 1);
}

static double time_batch_s(const struct link *link, uint8_t *buffer, struct batch batch)
{
    uint64_t took_ns;

    announce(link, batch);
    took_ns = clock_now_ns();
    exchange(link, SEND, buffer, batch);
    took_ns = clock_now_ns() - took_ns;
    announce(link, batch);
    return report_seconds(took_ns);
}

static void measure(const struct link *link, uint64_t size, bool streams, double budget_s)
{
    uint8_t *buffer = reallocate(NULL, size);
    uint64_t next = 1;
    uint64_t count = 0;
    double took_s = 0;

    fill(buffer, size);
    for (int number = 0; next > 0; number++) {
        count = next;
        took_s = time_batch_s(link, buffer,
                              (struct batch){size, streams ? count : 1, streams ? 1 : count});
        next = budget_next(budget_s, number, count, took_s);
    }
    printf("{\"size\": %" PRIu64 ", \"iterations\": %" PRIu64 ", \"time_us\": %.4f}\n", size, count,
           took_s * 1e6 / (double)count);
    free(buffer);
}

static uint64_t parse_size(const char *word)
{
    char *end;
    uint64_t size = strtoull(word, &end, 10);

    if (*end || size == 0 || size > 64 * GIB)
        errx(2, "a size is from 1 byte to 64 GiB, in digits, not '%s'", word);
    return size;
}

int main(int argc, char **argv)
{
    struct link_options ends = {.streams = 1};
    struct operands words = {0};
    uint64_t budget_ns = 100 * MILLISECOND;
    bool streams = false;
    const struct option_spec options[] = {
        {"tcp", 0, OPTION_TEXT, &ends.control, "CONTROL", "TCP with this congestion control", 0, 0},
        {"parallel", 'P', OPTION_COUNT, &ends.streams, "N", "of TCP (1)", 1, LINK_STREAMS_MAX},
        {"mptcp", 0, OPTION_FLAG, &ends.multipath, NULL, "make that MPTCP", 0, 0},
        {"stream", 0, OPTION_FLAG, &streams, NULL, "one receipt for all, not one for each", 0, 0},
        {"time", 't', OPTION_DURATION, &budget_ns, "S", "for each size (0.1)", MILLISECOND, 0},
    };
    const struct usage usage = {
        .description = "Sends messages of each size to ADDRESS. With no size, it serves there.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
        .operand_name = "ADDRESS [BYTES...]",
        .operands = &words,
    };
    struct link link;

    if (options_parse(&usage, argc, argv) < 0)
        errx(2, "%s", error_text());
    if (words.count == 0)
        errx(2, "the server's address is missing; see --help");
    ends.address = words.words[0];
    ends.serves = words.count == 1;
    link = ends.control ? link_open_tcp(&ends) : link_open_gpunet(&ends);
    for (size_t i = 1; i < words.count; i++)
        measure(&link, parse_size(words.words[i]), streams, report_seconds(budget_ns));
    if (ends.serves)
        serve(&link);
    else
        announce(&link, (struct batch){0});
    link.close();
    return 0;
}
