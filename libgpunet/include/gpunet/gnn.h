/*
 * Answers for new nodes of a stored graph, from a GNN whose rows are sharded over a group's ranks.
 *
 * The conventions of gpunet.h hold here too. In addition:
 *  - Every rank opens the model. Rank 0 then answers batches, and the others follow it.
 *  - A bad batch or method fails only its own call. A rank that dies or runs out of memory fails
 *    the group, and with it every later call.
 *  - Buffers are host memory, also when a GPU computes.
 */
#ifndef GPUNET_GNN_H
#define GPUNET_GNN_H

#include <gpunet/coll.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUNET_GNN_LAYERS_MAX 256

struct gpunet_gnn;
struct gpunet_gnn_client;

/*
 * Requests
 *
 * The stored graph never changes: a batch sees the stored nodes and its own.
 */

enum gpunet_gnn_edge_kind {
    GPUNET_GNN_FROM_STORED = 0, /* from the stored node whose id is `other` */
    GPUNET_GNN_TO_STORED = 1,   /* to it */
    GPUNET_GNN_FROM_NEW = 2,    /* from the batch's row `other` */
};

/* In an undirected graph each edge goes both ways. Repeats and self-loops are passed over. */
struct gpunet_gnn_edge {
    uint32_t node; /* a row of the batch */
    uint32_t kind; /* enum gpunet_gnn_edge_kind */
    int64_t other;
};

struct gpunet_gnn_batch {
    size_t size;
    uint64_t count;        /* of new nodes */
    uint64_t width;        /* features of each */
    const float *features; /* `count` rows of `width` */
    uint64_t edge_count;
    const struct gpunet_gnn_edge *edges;
    /* For ids that are strings. If there are any, a stored `other` is an index into them. */
    uint64_t name_count;
    const char *const *names;
};

enum gpunet_gnn_mode {
    GPUNET_GNN_MODE_DEFAULT = 0, /* the method of gpunet_gnn_options */
    GPUNET_GNN_MODE_BUDGET = 1,  /* recompute some of the batch's neighbours, and reuse the rest */
    GPUNET_GNN_MODE_EXACT = 2,
    GPUNET_GNN_MODE_SAMPLE = 3,
};

enum gpunet_gnn_strategy {
    GPUNET_GNN_STRATEGY_AUTO = 0,     /* whichever moves fewer bytes for this batch */
    GPUNET_GNN_STRATEGY_PULL = 1,     /* a node's owner pulls the rows of its neighbours */
    GPUNET_GNN_STRATEGY_PARTIALS = 2, /* their owners aggregate them; only with a budget */
};

struct gpunet_gnn_method {
    size_t size;
    uint32_t mode;         /* enum gpunet_gnn_mode */
    uint32_t strategy;     /* enum gpunet_gnn_strategy */
    double budget_percent; /* of the batch's stored neighbours, from 0 to 100 */
    /* For sampling: neighbours kept in each layer. The last is for the batch's own. */
    const uint32_t *fanouts;
    uint64_t fanout_count;
    uint64_t seed;
};

struct gpunet_gnn_report {
    size_t size;
    uint32_t mode;        /* never DEFAULT */
    uint32_t strategy;    /* never AUTO */
    uint64_t candidates;  /* the batch's stored neighbours */
    uint64_t recomputed;  /* how many of them the budget chose */
    uint64_t edges;       /* aggregated, in all layers */
    uint64_t bytes_moved; /* between the ranks */
    uint64_t queued_ns;   /* behind other batches */
    uint64_t compute_ns;
};

/* The strings live as long as the handle. */
struct gpunet_gnn_info {
    size_t size;
    uint64_t nodes; /* stored */
    uint32_t width; /* of a node's features */
    uint32_t classes;
    uint32_t layers;
    uint32_t ranks;
    uint32_t is_undirected;
    uint32_t reserved;
    const char *model;      /* such as "sage (mean) 767-64-64-10" */
    const char *arithmetic; /* what multiplies matrices, such as "cuBLAS" */
    const char *embeddings; /* "loaded", "computed" and why, or "none" */
};

/*
 * The ranks
 */

enum gpunet_gnn_flags {
    GPUNET_GNN_CUDA = 1, /* compute on this thread's current GPU; ranks may differ */
    /* Neither load nor compute embeddings. A method with a budget is then refused. */
    GPUNET_GNN_NO_EMBEDDINGS = 2,
};

/* A state_dict tells neither the aggregation nor the activation. Ranks must agree on both. */
struct gpunet_gnn_options {
    size_t size;
    uint32_t flags; /* enum gpunet_gnn_flags */
    uint32_t reserved;
    const char *aggregation;                /* of GraphSAGE: "mean" (default), "sum" or "max" */
    const char *activation;                 /* between layers: "relu" (default) or "elu" */
    const struct gpunet_gnn_method *method; /* default: a budget of 10% */
    /* Called now and then while embeddings are computed. `step` lasts until the next call. */
    void (*on_progress)(void *context, const char *step, uint64_t done, uint64_t total);
    void *on_progress_context;
};

/*
 * A collective, which fails on all ranks or on none. `store` is a directory from `gpunet-gnn
 * import`, and `model` a PyG state_dict in safetensors. Embeddings are loaded from the store, or
 * computed and saved there. The group must outlive the handle, and serves nothing else meanwhile.
 * A null group is this process alone.
 */
int gpunet_gnn_open(struct gpunet_group *group, const char *store, const char *model,
                    const struct gpunet_gnn_options *options, struct gpunet_gnn **gnn);

/* Fills in as much of *info as info->size allows. */
int gpunet_gnn_get_info(struct gpunet_gnn *gnn, struct gpunet_gnn_info *info);

/*
 * On rank 0: stores `classes` logits for each node of the batch. `method` and `report` may be null.
 * Calls from several threads run in the order of their arrival. An unknown id gives -ENOENT.
 */
int gpunet_gnn_infer(struct gpunet_gnn *gnn, const struct gpunet_gnn_batch *batch,
                     const struct gpunet_gnn_method *method, float *logits,
                     struct gpunet_gnn_report *report);

/* On every other rank: does its part of each batch, and returns 0 when rank 0 closes. */
int gpunet_gnn_follow(struct gpunet_gnn *gnn);

/*
 * On rank 0: answers the listener's clients. Returns 0 after gpunet_gnn_stop(), once the batches
 * that had arrived are answered, or else the group's failure. The listener stays the caller's.
 */
int gpunet_gnn_serve(struct gpunet_gnn *gnn, struct gpunet_listener *listener);

/* Ends a running or the next gpunet_gnn_serve(). A signal handler may call it. */
void gpunet_gnn_stop(struct gpunet_gnn *gnn);

/* Frees the handle whatever it returns. Another rank than 0 follows first. */
int gpunet_gnn_close(struct gpunet_gnn *gnn);

/*
 * Clients
 */

/* Connects as gpunet_connect() does, and waits for the server's greeting. */
int gpunet_gnn_client_connect(const char *address, const struct gpunet_socket_options *options,
                              struct gpunet_gnn_client **client);

/* The server's gpunet_gnn_get_info(). */
int gpunet_gnn_client_get_info(struct gpunet_gnn_client *client, struct gpunet_gnn_info *info);

/*
 * gpunet_gnn_infer() on the server. A client has one query under way at a time. One that the server
 * refuses leaves the client usable. A timeout does not, since the answer might still come.
 */
int gpunet_gnn_client_query(struct gpunet_gnn_client *client, const struct gpunet_gnn_batch *batch,
                            const struct gpunet_gnn_method *method, int timeout_ms, float *logits,
                            struct gpunet_gnn_report *report);

void gpunet_gnn_client_close(struct gpunet_gnn_client *client);

#ifdef __cplusplus
}
#endif

#endif
