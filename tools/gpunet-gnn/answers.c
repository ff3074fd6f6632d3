#include "answers.h"

#include <inttypes.h>

#include "common/report.h"
#include "files/npy.h"
#include "files/output.h"

int answers_check_output(const char *file)
{
    if (output_is_stdout(output_resolve(file)))
        report_use_stderr();
    return output_check(output_resolve(file));
}

int answers_write(const char *file, const float *logits, uint32_t classes, const uint32_t *rows,
                  size_t count)
{
    char header[NPY_WRITTEN_HEADER_BYTES];
    struct output output = {0};
    int result = output_open(&output, output_resolve(file));

    if (result < 0)
        return result;
    npy_format_header(header, GPUNET_F32, count, classes);
    result = output_write(&output, header, sizeof(header));
    for (size_t first = 0, end = 1; first < count && result == 0; first = end++) {
        while (end < count && (!rows || rows[end] == rows[end - 1] + 1))
            end++;
        result = output_write(&output, logits + (rows ? rows[first] : first) * classes,
                              (end - first) * classes * sizeof(float));
    }
    if (result == 0)
        return output_commit(&output);
    output_discard(&output);
    return result;
}

uint32_t answers_class(const float *logits, uint32_t classes)
{
    uint32_t best = 0;

    for (uint32_t i = 1; i < classes; i++) {
        if (logits[i] > logits[best])
            best = i;
    }
    return best;
}

void answers_describe(const struct gpunet_gnn_report *report, size_t count, uint64_t elapsed_ns)
{
    const char *mode = report->mode == GPUNET_GNN_MODE_BUDGET  ? "budget"
                       : report->mode == GPUNET_GNN_MODE_EXACT ? "exact"
                                                               : "sample";
    bool pulled = report->strategy == GPUNET_GNN_STRATEGY_PULL;
    double milliseconds = (double)elapsed_ns / (double)MILLISECOND;
    char bytes[REPORT_BYTES_TEXT_MAX];

    report_line("answered %zu node%s in %.2f ms, over %" PRIu64 " edges", count,
                count == 1 ? "" : "s", milliseconds, report->edges);
    if (report->mode == GPUNET_GNN_MODE_BUDGET)
        report_line("  recomputed %" PRIu64 " of %" PRIu64 " stored neighbours", report->recomputed,
                    report->candidates);
    if (report->bytes_moved > 0)
        report_line("  moved %s between the ranks, %s", report_bytes(report->bytes_moved, bytes),
                    pulled ? "pulling rows" : "with partial results");
    report_set("nodes", json_integer((json_int_t)count));
    report_set("milliseconds", json_real(milliseconds));
    report_set("mode", json_string(mode));
    report_set("strategy", json_string(pulled ? "pull" : "partials"));
    report_set("candidates", json_integer((json_int_t)report->candidates));
    report_set("recomputed", json_integer((json_int_t)report->recomputed));
    report_set("edges", json_integer((json_int_t)report->edges));
    report_set("bytes_moved", json_integer((json_int_t)report->bytes_moved));
}
