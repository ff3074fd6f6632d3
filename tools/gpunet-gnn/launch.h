/* What the commands that run a model share: their options, and the ranks' way in and out. */
#ifndef GNN_LAUNCH_H
#define GNN_LAUNCH_H

#include <gpunet/gnn.h>

#include "common/options.h"

struct method_arguments {
    const char *budget;
    const char *fanout;
    const char *strategy;
    uint64_t seed;

    struct gpunet_gnn_method method; /* after method_parse() */
    uint32_t fanouts[GPUNET_GNN_LAYERS_MAX];
};

/* clang-format off */
#define STRATEGY_OPTION(given)                                                                     \
    {"strategy", 0, OPTION_TEXT, &(given)->strategy, "HOW",                                        \
     .help = "pull, partials, or auto for the cheaper in each batch (auto)"}

#define METHOD_OPTIONS(given)                                                                      \
    {"budget", 0, OPTION_TEXT, &(given)->budget, "PERCENT|exact",                                  \
     .help = "share of the neighbours to recompute (10, or the server's)"},                        \
    {"fanout", 0, OPTION_TEXT, &(given)->fanout, "N,N,...",                                        \
     .help = "sample neighbours instead; the last is for the batch's own"},                        \
    {"seed", 0, OPTION_COUNT, &(given)->seed, "NUMBER", .help = "of what is random (0)"},          \
    STRATEGY_OPTION(given)

#define MODEL_OPTIONS(launch)                                                                      \
    {"model", 'm', OPTION_TEXT, &(launch)->model, "FILE",                                          \
     .help = "a PyG state_dict, saved as safetensors"},                                            \
    {"aggr", 0, OPTION_TEXT, &(launch)->aggregation, "mean|sum|max",                               \
     .help = "how GraphSAGE layers aggregate (mean)"},                                             \
    {"activation", 0, OPTION_TEXT, &(launch)->activation, "relu|elu",                              \
     .help = "between the layers (relu)"}
/* clang-format on */

int method_parse(struct method_arguments *given);

/* "10" or "10%". `option` is for the message. */
int parse_percent(const char *option, const char *text, double *percent);

/* Whole numbers from 1, with commas between. Gives how many, or a negative errno. */
int parse_counts(const char *option, const char *text, uint32_t *counts, int most);

struct launch {
    const char *store;
    const char *model;
    const char *aggregation;
    const char *activation;
    enum device device;
    const struct gpunet_gnn_method *method; /* the default */
    bool skips_embeddings;

    /* Both run on rank 0 alone: one before the model is opened, which is slow, and one after. */
    int (*prepare)(struct launch *launch);
    int (*work)(struct launch *launch);

    struct gpunet_gnn *gnn;
    struct gpunet_gnn_info info;
};

/* Joins the launcher's ranks, if there is one. Only rank 0 reports. */
int launch_run(struct launch *launch);

/* Reports the model, as it was opened here or by a server. */
void describe_model(const struct gpunet_gnn_info *info);

#endif
