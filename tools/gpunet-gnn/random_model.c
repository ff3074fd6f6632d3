/* gpunet-gnn random-model: untrained weights under PyG's names, to go with a generated graph. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "commands.h"
#include "common/report.h"
#include "files/output.h"
#include "gnn/vector.h"
#include "launch.h"

struct maker {
    const char *kind;
    uint64_t heads;
    struct random random;
    json_t *header;
    struct reals values;
};

/* A `shape` ends at its first 0. The spread keeps values of about the same size from layer to
 * layer. */
static int add_tensor(struct maker *maker, int layer, const char *name, const uint32_t shape[3],
                      uint32_t inputs)
{
    json_t *lengths = json_array();
    size_t first = maker->values.count;
    size_t count = 1;
    char key[64];

    for (int i = 0; i < 3 && shape[i]; i++) {
        json_array_append_new(lengths, json_integer(shape[i]));
        count *= shape[i];
    }

    size_t end = first + count;

    snprintf(key, sizeof(key), "convs.%d.%s", layer, name);
    if (json_object_set_new(maker->header, key,
                            json_pack("{s:s, s:o, s:[II]}", "dtype", "F32", "shape", lengths,
                                      "data_offsets", (json_int_t)first * 4,
                                      (json_int_t)end * 4)) ||
        vector_room(&maker->values, count))
        return error_set(-ENOMEM, "out of memory for the model");
    for (size_t i = 0; i < count; i++) {
        double uniform = (double)(random_next(&maker->random) >> 11) * 0x1p-52 - 1;

        vector_push(&maker->values, (float)(uniform * sqrt(3.0 / inputs)));
    }
    return 0;
}

static int add_layer(struct maker *maker, int layer, uint32_t inputs, uint32_t outputs,
                     bool is_last)
{
    bool is_sage = strcmp(maker->kind, "sage") == 0;
    bool is_gat = strcmp(maker->kind, "gat") == 0;
    uint32_t heads = is_gat ? (uint32_t)maker->heads : 1;
    uint32_t per_head = is_last ? outputs : outputs / heads;
    const uint32_t matrix[3] = {heads * per_head, inputs};
    const uint32_t attention[3] = {1, heads, per_head};

    if (!is_last && outputs % heads)
        return error_set(-EINVAL, "the hidden width %" PRIu32 " is no multiple of --heads",
                         outputs);
    if (inputs > STORE_WIDTH_MAX || (uint64_t)heads * per_head > STORE_WIDTH_MAX)
        return error_set(-EINVAL, "a layer is at most %d wide", STORE_WIDTH_MAX);
    if (add_tensor(maker, layer, is_sage ? "lin_l.weight" : "lin.weight", matrix, inputs) ||
        add_tensor(maker, layer, is_sage ? "lin_l.bias" : "bias", (uint32_t[3]){outputs}, inputs) ||
        (is_sage && add_tensor(maker, layer, "lin_r.weight", matrix, inputs)) ||
        (is_gat && (add_tensor(maker, layer, "att_src", attention, per_head) ||
                    add_tensor(maker, layer, "att_dst", attention, per_head))))
        return -ENOMEM;
    return 0;
}

static int write_file(const struct maker *maker, const char *name, const char *header)
{
    size_t padding = -strlen(header) % sizeof(uint64_t);
    uint64_t header_bytes = strlen(header) + padding;
    struct output output = {0};
    int result = output_open(&output, name);

    if (result < 0)
        return result;
    result = output_write(&output, &header_bytes, sizeof(header_bytes));
    if (result == 0)
        result = output_write(&output, header, strlen(header));
    if (result == 0)
        result = output_write(&output, "        ", padding);
    if (result == 0)
        result = output_write(&output, maker->values.at, maker->values.count * sizeof(float));
    if (result == 0)
        return output_commit(&output);
    output_discard(&output);
    return result;
}

static int make(struct maker *maker, const char *width_list, const char *out)
{
    uint32_t widths[GPUNET_GNN_LAYERS_MAX + 1];
    int count = parse_counts("widths", width_list, widths, ARRAY_LENGTH(widths));
    int result = count == 1  ? error_set(-EINVAL, "--widths needs the features' and the classes'")
                 : count < 0 ? count
                             : 0;

    for (int i = 0; i + 1 < count && result == 0; i++)
        result = add_layer(maker, i, widths[i], widths[i + 1], i + 2 == count);
    if (result < 0)
        return result;

    char *header = json_dumps(maker->header, JSON_COMPACT);

    result = header ? write_file(maker, out, header) : error_set(-ENOMEM, "out of memory");
    free(header);
    if (result < 0)
        return result;
    report_line("%s: %s %s, %zu random weights", out, maker->kind, width_list, maker->values.count);
    report_set("weights", json_integer((json_int_t)maker->values.count));
    return 0;
}

int command_random_model(int argc, char **argv)
{
    static const char *const kinds[] = {"gcn", "sage", "gat"};
    struct maker maker = {.kind = "sage", .heads = 4};
    const char *widths = "128,128,128,16";
    const char *out = NULL;
    const struct option_spec options[] = {
        {"kind", 0, OPTION_TEXT, &maker.kind, "gcn|sage|gat", .help = "of its layers (sage)"},
        {"widths", 0, OPTION_TEXT, &widths, "N,N,...",
         .help = "of the features, hidden layers and classes (128,128,128,16)"},
        {"heads", 0, OPTION_COUNT, &maker.heads, "COUNT", "of gat (4)", 1, STORE_WIDTH_MAX},
        {"seed", 0, OPTION_COUNT, &maker.random.state, "NUMBER",
         .help = "the same seed gives the same model (0)"},
        {"out", 'o', OPTION_TEXT, &out, "FILE", .help = "the safetensors file to write"},
    };
    const struct usage usage = {
        .description = "Makes an untrained model, for measuring speed.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
    };
    int result = options_parse(&usage, argc, argv);

    if (result < 0)
        return result;
    if (!out)
        return error_set(-EINVAL, "--out FILE is missing: see `gpunet-gnn random-model --help`");
    result = options_choose("--kind", maker.kind, kinds, ARRAY_LENGTH(kinds));
    if (result < 0)
        return result;
    maker.kind = kinds[result];
    maker.header = json_object();
    result = make(&maker, widths, out);
    json_decref(maker.header);
    free(maker.values.at);
    return result;
}
