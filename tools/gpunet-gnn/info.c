/* gpunet-gnn info */
#include <inttypes.h>
#include <stdio.h>

#include "commands.h"
#include "common/options.h"
#include "common/report.h"

/* Each edge of an undirected graph is in two lists. */
static void count_edges(const struct store *store, uint64_t *stored, uint64_t *held_out)
{
    *stored = store->offsets[store->nodes] >> store->undirected;
    *held_out = (store->offsets[store_list_count(store)] - store->offsets[store->nodes]) >>
                store->undirected;
}

static void describe_ids(const struct ids *ids)
{
    char shown[2][IDS_SHOWN_MAX];
    uint32_t lowest = 0;
    uint32_t highest = 0;

    for (uint32_t i = 1; i < ids->count; i++) {
        lowest = ids_compare(ids, i, lowest) < 0 ? i : lowest;
        highest = ids_compare(ids, i, highest) > 0 ? i : highest;
    }
    report_set("ids", json_string(ids->numbers ? "numbers" : "strings"));
    if (ids->count)
        report_line("  ids from %s to %s", ids_show(ids, lowest, shown[0]),
                    ids_show(ids, highest, shown[1]));
}

static void describe_labels(const struct store *store)
{
    uint32_t labelled = 0;
    uint32_t classes = 0;

    for (uint32_t i = 0; store->labels && i < store->ids.count; i++) {
        labelled += store->labels[i] >= 0;
        classes = (uint32_t)max_u64(classes, store->labels[i] < 0 ? 0 : store->labels[i] + 1u);
    }
    report_set("labelled", json_integer(labelled));
    report_set("classes", json_integer(classes));
    if (store->labels)
        report_line("  %" PRIu32 " nodes labelled, in %" PRIu32 " classes", labelled, classes);
}

void describe_store(const struct store *store, const char *directory)
{
    uint64_t edges;
    uint64_t held_out_edges;

    count_edges(store, &edges, &held_out_edges);
    report_line("%s: %" PRIu32 " nodes, %" PRIu64 " %s edges, %" PRIu32 " features", directory,
                store->nodes, edges, store->undirected ? "undirected" : "directed", store->width);
    if (store->held_out)
        report_line("  held out: %" PRIu32 " more nodes, with %" PRIu64 " edges", store->held_out,
                    held_out_edges);
    report_set("nodes", json_integer(store->nodes));
    report_set("edges", json_integer((json_int_t)edges));
    report_set("undirected", json_boolean(store->undirected));
    report_set("features", json_integer(store->width));
    report_set("held_out", json_integer(store->held_out));
    report_set("held_out_edges", json_integer((json_int_t)held_out_edges));
    describe_ids(&store->ids);
    describe_labels(store);
}

static void list_held_out(const struct store *store)
{
    const struct ids *ids = &store->ids;

    report_set("held_out_ids", json_array());
    for (uint32_t node = store->nodes; node < ids->count; node++) {
        if (ids->numbers) {
            report_line("%" PRId64, ids->numbers[node]);
            report_append("held_out_ids", json_integer(ids->numbers[node]));
        } else {
            const char *text = ids->text + ids->offsets[node];
            size_t length = ids->offsets[node + 1] - ids->offsets[node];

            report_line("%.*s", (int)length, text);
            report_append("held_out_ids", json_stringn(text, length));
        }
    }
}

int command_info(int argc, char **argv)
{
    const char *directory = NULL;
    bool held_out = false;
    const struct option_spec options[] = {
        {"held-out", 0, OPTION_FLAG, &held_out, .help = "only list the ids of the held-out nodes"},
    };
    const struct usage usage = {
        .description = "Checks a graph store against its checksums, and says what it holds.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
        .operand_name = "DIR",
        .operand = &directory,
    };
    struct store store = {0};
    const float *features;
    char fingerprint[24];
    int result = options_parse(&usage, argc, argv);

    if (result == 0)
        result = store_open(&store, directory);
    if (result == 0 && held_out) {
        list_held_out(&store);
    } else if (result == 0 &&
               (result = store_features(&store, 0, store.ids.count, &features)) == 0) {
        describe_store(&store, directory);
        snprintf(fingerprint, sizeof(fingerprint), "%016" PRIx64, store.fingerprint);
        report_line("  fingerprint %s", fingerprint);
        report_set("fingerprint", json_string(fingerprint));
    }
    store_close(&store);
    return result;
}
