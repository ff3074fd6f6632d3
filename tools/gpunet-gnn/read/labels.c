#include "read/labels.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/error.h"
#include "gnn/store.h"
#include "read/records.h"

#define STRAY_WORDS_ONE_IN 10
#define TWINS_CLASSES_MAX 1024

static int from_one_hot(struct names *names, const struct values *values)
{
    int result = values_expect_numbers(values);

    names_begin(names, values->content->name, "row");
    for (uint64_t row = 0; result == 0 && row < values->array.shape[0]; row++) {
        char text[24];
        int length = 0;

        for (uint64_t column = 0; column < values->array.shape[1]; column++) {
            double value = array_real(&values->array, values_at(values, row, column));

            if (value != 0 && (length || value != 1))
                return error_set(-EINVAL, "%s: row %" PRIu64 " is not one class, nor one-hot",
                                 names->file, row);
            if (value != 0)
                length = snprintf(text, sizeof(text), "%" PRIu64, column);
        }
        result = names_add(names, (struct token){text, (size_t)length}, row);
    }
    return result;
}

static int read_array(struct labels *labels, const struct content *content)
{
    static const char *const usual[] = {"labels", "y", "label", "node_label", "node_labels", NULL};
    struct values values = {0};
    struct arrays arrays;
    int result = arrays_open(&arrays, content);

    if (result == 0)
        result = arrays_choose(&arrays, usual, &values);
    if (result == 0)
        result = array_rows(&values.array) > 1 && array_columns(&values.array) > 1
                     ? from_one_hot(&labels->values, &values)
                     : names_from_values(&labels->values, &values);
    values_free(&values);
    arrays_close(&arrays);
    return result;
}

static int count_records(struct records *records, uint64_t *count)
{
    struct records_place start = records->next;
    int result;

    while ((result = records_next(records)) > 0)
        ++*count;
    records_seek(records, start);
    return result;
}

/* Of lines with an id and a label. */
struct layout {
    size_t id_at;
    size_t label_at;
    size_t fields_max;
};

/* `surplus` counts the lines beyond one for each node. pandas heads an unnamed column "0". */
static bool is_header(const struct records *records, const struct ids *known, uint64_t surplus)
{
    struct token first = records->fields[0];
    size_t numbers = records_count_numbers(records);

    if (records->width == 1)
        return (surplus > 0 && numbers < records->count) ||
               (surplus == 1 && records->place.line == 1 && records_count_from_zero(records, 0, 1));
    if (known && ids_find_text(known, first.text, first.length) != IDS_NONE)
        return false;
    return numbers == 0 || token_names_ids(first);
}

/* R leaves out the heading of its row names, and pandas heads its index with nothing. */
static struct layout read_header(const struct records *records)
{
    static const char *const y[] = {"y", NULL};
    size_t unheaded = excess_u64(records->width, records->count);
    size_t last = records->count - 1 + unheaded;
    struct layout layout = {0, 1, 2};

    if (unheaded > 1)
        return layout;
    if (last == 2 && (unheaded || records->fields[0].length == 0) &&
        token_names_ids(records->fields[1 - unheaded]))
        layout = (struct layout){1, 2, 3};
    for (size_t i = 0; i < records->count; i++) {
        if (token_names_labels(records->fields[i]) || token_is_any(records->fields[i], y))
            layout = (struct layout){i + unheaded == 0, i + unheaded, last + 1};
    }
    for (size_t i = records->count; i-- > 0;) {
        if (i + unheaded != layout.label_at && i + unheaded < layout.fields_max &&
            records->fields[i].length && token_names_ids(records->fields[i]) && last > 1)
            layout.id_at = i + unheaded;
    }
    return layout;
}

static int add_line(struct labels *labels, const struct records *records, struct layout layout)
{
    uint64_t line = records->place.line;

    if (records->count > (labels->has_ids ? layout.fields_max : 1))
        return records_fail(records,
                            "there are %zu fields: expected a label, an id and a label, or a "
                            "header with \"id\" and \"label\"",
                            records->count);
    if (!labels->has_ids)
        return names_add(&labels->values, records->fields[0], line);

    int result = names_add(&labels->ids, records_field(records, layout.id_at), line);

    return result < 0 ? result
                      : names_add(&labels->values, records_field(records, layout.label_at), line);
}

static int read_text(struct labels *labels, struct records *records, uint32_t rows,
                     const struct ids *known)
{
    struct layout layout = {0, 1, 2};
    bool is_headed = false; /* so that a line of words is no further title */
    uint64_t lines = 0;
    int result = count_records(records, &lines);
    bool one_line = lines == 1 && records->width == rows && rows != 2;

    labels->has_ids = records->width > 1 && !one_line;
    for (uint64_t line = 0; result >= 0 && (result = records_next(records)) > 0; line++) {
        for (size_t i = 0; one_line && result >= 0 && i < records->count; i++)
            result = names_add(&labels->values, records->fields[i], records->place.line);
        if (one_line)
            continue;
        if (labels->values.count == 0 && line < RECORDS_PREAMBLE_MAX &&
            (!is_headed || token_names_ids(records->fields[0])) &&
            is_header(records, known, excess_u64(lines - line, rows))) {
            layout = is_headed && !records->fields[0].length ? layout : read_header(records);
            is_headed |= labels->has_ids && records->count >= records->width;
        } else {
            result = add_line(labels, records, layout);
        }
    }
    return result == 0 && labels->has_ids ? names_index(&labels->ids) : result;
}

int labels_read(struct labels *labels, const char *file, uint32_t rows, const struct ids *known)
{
    struct records records = {0};
    struct content content;
    int result = content_open(&content, file);

    *labels = (struct labels){0};
    names_begin(&labels->values, content.name, "line");
    names_begin(&labels->ids, content.name, "line");
    if (result == 0 && arrays_recognise(&content)) {
        result = read_array(labels, &content);
    } else if (result == 0) {
        result = records_open(&records, &content, true);
        if (result == 0)
            result = read_text(labels, &records, rows, known);
    }
    if (result == 0 && !labels->has_ids && labels->values.count != rows)
        result = error_set(-EINVAL,
                           "%s has %" PRIu32 " labels for %" PRIu32 " nodes: give each "
                           "node one, or put an id before each label",
                           content.name, labels->values.count, rows);
    records_close(&records);
    content_close(&content);
    return result;
}

void labels_free(struct labels *labels)
{
    names_free(&labels->values);
    names_free(&labels->ids);
}

static bool is_missing(struct token label)
{
    static const char *const words[] = {"", "na", "nan", "null", NULL};

    return token_is_any(label, words) && !(label.length == 1 && *label.text != '?');
}

static int by_name(const void *a, const void *b, void *ids)
{
    return ids_compare(ids, *(const uint32_t *)a, *(const uint32_t *)b);
}

static bool look_alike(struct token a, struct token b)
{
    a.length -= a.text[a.length - 1] == '.';
    b.length -= b.text[b.length - 1] == '.';
    return a.length == b.length && strncasecmp(a.text, b.text, a.length) == 0;
}

bool labels_find_twins(const struct names *values, const int32_t *classes, uint32_t twins[2])
{
    uint32_t firsts[TWINS_CLASSES_MAX];
    bool is_seen[TWINS_CLASSES_MAX] = {0};
    uint32_t count = 0;

    for (uint32_t i = 0; i < values->count; i++) {
        if (classes[i] < 0 || classes[i] >= TWINS_CLASSES_MAX || is_seen[classes[i]])
            continue;
        for (uint32_t j = 0; j < count; j++) {
            twins[0] = firsts[j];
            twins[1] = i;
            if (look_alike(names_at(values, firsts[j]), names_at(values, i)))
                return true;
        }
        is_seen[classes[i]] = true;
        firsts[count++] = i;
    }
    return false;
}

static int classify_words(const struct names *values, int32_t *classes)
{
    struct ids words = {.count = values->count, .offsets = values->offsets, .text = values->text};
    uint32_t *order = calloc(values->count, sizeof(*order));
    uint32_t count = 0;
    int32_t class = 0;

    if (!order)
        return error_set(-ENOMEM, "out of memory for the labels in %s", values->file);
    for (uint32_t i = 0; i < values->count; i++) {
        classes[i] = STORE_NO_LABEL;
        if (!is_missing(names_at(values, i)))
            order[count++] = i;
    }
    qsort_r(order, count, sizeof(*order), by_name, &words);
    for (uint32_t i = 0; i < count; i++) {
        class += i > 0 && ids_compare(&words, order[i - 1], order[i]) != 0;
        classes[order[i]] = class;
    }
    free(order);
    return 0;
}

/* A stray word among numbers would otherwise number every class anew. */
static bool words_are_few(const struct names *values)
{
    uint64_t words = 0;
    uint64_t labelled = 0;

    for (uint32_t i = 0; i < values->count; i++) {
        if (is_missing(names_at(values, i)))
            continue;
        labelled++;
        words += !token_is_number(names_at(values, i));
    }
    return words * STRAY_WORDS_ONE_IN <= labelled;
}

int labels_classify(const struct names *values, int32_t *classes)
{
    for (uint32_t i = 0; i < values->count; i++) {
        struct token label = names_at(values, i);
        double number = STORE_NO_LABEL;

        if (!is_missing(label) && !token_real(label, &number))
            return words_are_few(values)
                       ? names_fail(
                             values, i,
                             "the label \"%.*s\" is a word among numbers: make it a number, or NA",
                             TOKEN_SHOWN(label))
                       : classify_words(values, classes);
        if (!(number >= INT32_MIN && number <= INT32_MAX) || number != (int32_t)number)
            return names_fail(values, i, "the label \"%.*s\" is not a class", TOKEN_SHOWN(label));
        classes[i] = number < 0 ? STORE_NO_LABEL : (int32_t)number;
    }
    return 0;
}
