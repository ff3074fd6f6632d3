/*
 * gpunet-gnn generate: an undirected Chung-Lu graph. Each end of an edge is the node of popularity
 * rank r with a probability that falls as r^(-1/(exponent - 1)), which gives a power law of
 * degrees.
 */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "adjacency.h"
#include "base/random.h"
#include "commands.h"
#include "common/options.h"
#include "common/report.h"
#include "progress.h"

#define PROGRESS_EVERY 65536
#define EXPONENT_MIN 2.05

struct generator {
    uint64_t nodes;
    uint64_t held_out;
    uint64_t width;
    uint64_t seed;
    double degree;
    double exponent;
    const char *out;

    struct random random;
    struct store store;
    struct adjacency adjacency;
    uint32_t *node_of_rank;
    int64_t *ids;
};

/* Popularity is unrelated to a node's number, so shards and held-out nodes are fair samples. */
static int number_nodes(struct generator *generator)
{
    uint32_t all = (uint32_t)(generator->nodes + generator->held_out);

    generator->node_of_rank = calloc(all, sizeof(uint32_t));
    generator->ids = calloc(all, sizeof(int64_t));
    if (!generator->node_of_rank || !generator->ids)
        return error_set(-ENOMEM, "out of memory for %" PRIu32 " nodes", all);
    for (uint32_t i = 0; i < all; i++) {
        uint32_t other = random_below(&generator->random, i + 1);

        generator->node_of_rank[i] = generator->node_of_rank[other];
        generator->node_of_rank[other] = i;
        generator->ids[i] = i;
    }
    generator->store = (struct store){
        .nodes = (uint32_t)generator->nodes,
        .held_out = (uint32_t)generator->held_out,
        .width = (uint32_t)generator->width,
        .undirected = true,
        .ids = {.count = all, .numbers = generator->ids},
    };
    return 0;
}

static int draw_edges(struct generator *generator)
{
    uint32_t all = generator->store.ids.count;
    uint64_t edges = (uint64_t)(generator->degree * all / 2);
    double power = (generator->exponent - 2) / (generator->exponent - 1);
    double span = pow(all + 1.0, power) - 1;
    int result = 0;

    progress_begin("drawing edges");
    for (uint64_t i = 0; result == 0 && i < edges; i++) {
        uint32_t ranks[2];

        for (int end = 0; end < 2; end++)
            ranks[end] = (uint32_t)min_u64(
                (uint64_t)pow(1 + span * random_fraction(&generator->random), 1 / power) - 1,
                all - 1);
        result = adjacency_add(&generator->adjacency, ranks[0], ranks[1]);
        if (i % PROGRESS_EVERY == 0)
            progress_show(i, edges);
    }
    /* Apart from the drawing, these look-ups overlap. */
    for (size_t i = 0; i < generator->adjacency.count; i++) {
        struct edge *edge = &generator->adjacency.edges[i];

        *edge = (struct edge){generator->node_of_rank[edge->source],
                              generator->node_of_rank[edge->target]};
    }
    return result < 0 ? result : adjacency_build(&generator->adjacency, &generator->store);
}

static int draw_row(void *context, uint32_t node, float *row)
{
    struct generator *generator = context;

    if (node % (PROGRESS_EVERY / 64) == 0) {
        progress_begin("writing features");
        progress_show(node, generator->store.ids.count);
    }
    for (uint64_t i = 0; i < generator->width; i++)
        row[i] = (float)(2 * random_fraction(&generator->random) - 1);
    return 0;
}

static int parse(struct generator *generator, int argc, char **argv)
{
    const struct option_spec options[] = {
        {"nodes", 'n', OPTION_COUNT, &generator->nodes, "COUNT", "stored nodes (100000)", 1,
         STORE_NODES_MAX},
        {"degree", 0, OPTION_REAL, &generator->degree, "MEAN",
         .help = "edges drawn for each node; repeats are dropped (50)"},
        {"features", 0, OPTION_COUNT, &generator->width, "WIDTH", "uniform in [-1, 1) (128)", 1,
         STORE_WIDTH_MAX},
        {"hold-out", 0, OPTION_COUNT, &generator->held_out, "COUNT",
         "further nodes, kept as requests (4096)", 0, STORE_NODES_MAX},
        {"exponent", 0, OPTION_REAL, &generator->exponent, "NUMBER",
         .help = "of the degrees' power law (2.5)"},
        {"seed", 0, OPTION_COUNT, &generator->seed, "NUMBER",
         .help = "the same seed gives the same graph (0)"},
        {"out", 'o', OPTION_TEXT, &generator->out, "DIR", .help = "where to write the store"},
    };
    const struct usage usage = {
        .description =
            "Makes a store of a random undirected graph whose degrees follow a power law.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
    };
    int result = options_parse(&usage, argc, argv);
    uint64_t all = generator->nodes + generator->held_out;

    if (result < 0)
        return result;
    if (!generator->out)
        return error_set(-EINVAL, "--out DIR is missing: see `gpunet-gnn generate --help`");
    if (all > STORE_NODES_MAX)
        return error_set(-EINVAL, "--nodes and --hold-out add up to over %d", STORE_NODES_MAX);
    if (generator->degree >= (double)all)
        return error_set(-EINVAL, "--degree %g needs more nodes than %" PRIu64, generator->degree,
                         all);
    if (generator->exponent < EXPONENT_MIN)
        return error_set(-EINVAL, "--exponent %g is not valid: expected %g or more",
                         generator->exponent, EXPONENT_MIN);
    return 0;
}

int command_generate(int argc, char **argv)
{
    struct generator generator = {
        .nodes = 100000,
        .held_out = 4096,
        .width = 128,
        .degree = 50,
        .exponent = 2.5,
    };
    int result = parse(&generator, argc, argv);

    generator.random.state = generator.seed;
    if (result == 0)
        result = number_nodes(&generator);
    if (result == 0)
        result = draw_edges(&generator);
    if (result == 0)
        result = store_write(&generator.store, generator.out, draw_row, &generator);
    progress_end();
    if (result == 0)
        describe_store(&generator.store, generator.out);
    adjacency_free(&generator.adjacency);
    free(generator.node_of_rank);
    free(generator.ids);
    return result;
}
