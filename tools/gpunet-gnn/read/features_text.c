/* Features as text. One pass finds the rows and the kinds of column; a row is parsed when read. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "progress.h"
#include "read/columns.h"

/* What pandas writes over columns that have no names: 0, 1, 2 and so on, between any that do. */
static bool numbers_the_columns(const struct records *records)
{
    size_t first = !token_is_number(records->fields[0]);
    size_t end = records->count - !token_is_number(records->fields[records->count - 1]);
    bool has_words = end < records->count || (first && records->fields[0].length > 0);

    return records_count_from_zero(records, first, end) && (!has_words || end - first >= 3);
}

static size_t count_fractions(const struct records *records, size_t first, size_t end)
{
    size_t count = 0;

    for (const struct token *field = records->fields + first; field < records->fields + end;
         field++)
        count += memchr(field->text, '.', field->length) || memchr(field->text, ',', field->length);
    return count;
}

/*
 * Whether the latest record, which numbers the columns, is a header. "0" and "0,1" are common rows,
 * so they are in doubt only above a row of fractions alone.
 */
static int judge_numbering(struct records *records, bool *header)
{
    struct records_place place = records->place;

    *header = records->fields[0].length == 0 || records->count < records->width;
    if (*header)
        return 0;

    bool is_narrow = records->count < 3;
    int result = records_next(records);
    size_t middle = records->count / 2;
    bool is_plain =
        is_narrow && (result <= 0 || count_fractions(records, 0, records->count) < records->count);

    *header = !is_narrow && result > 0 && count_fractions(records, middle, middle + 1);
    records_seek(records, place);
    if (result >= 0)
        result = records_next(records);
    if (result >= 0 && !*header && !is_plain)
        return records_fail(records, "this could be a header or the first node: add "
                                     "--feature-header yes, or --feature-header no");
    return result < 0 ? result : 0;
}

/* An id and a label may be words. */
static bool could_be_data(const struct records *records)
{
    size_t numbers = records_count_numbers(records);

    return numbers > 0 &&
           (records->count >= records->width ? numbers + 2 >= records->count
                                             : numbers + 1 >= records->count) &&
           !(token_names_ids(records->fields[0]) && records->count > 1 &&
             token_names_labels(records->fields[records->count - 1]));
}

/* "id,0,1,2" and "0,1,2,label" are headers, though they are mostly numbers. */
static bool names_beside_numbering(const struct records *records)
{
    static const char *const y[] = {"y", NULL};
    struct token last = records->fields[records->count - 1];
    size_t end = records->count - (token_names_labels(last) || token_is_any(last, y));
    size_t first = 0;

    while (first < end && token_names_ids(records->fields[first]))
        first++;
    /* An id of 0 with the label "y" is no header. */
    return (first > 0 || (end < records->count && (end > 2 || token_names_labels(last)))) &&
           records_count_from_zero(records, first, end);
}

static int is_preamble(struct records *records, enum choice header, bool have_header,
                       bool *preamble)
{
    bool full = records->count + 1 >= records->width && !have_header;

    if (header == CHOICE_NO)
        *preamble = records->count < records->width && !could_be_data(records);
    else
        *preamble = !could_be_data(records) ||
                    (full && (header == CHOICE_YES || names_beside_numbering(records)));
    if (!*preamble && header == CHOICE_AUTO && full && numbers_the_columns(records))
        return judge_numbering(records, preamble);
    return 0;
}

/* Passes over titles and the header, whose place it stores; line 0 means that there is none. */
static int read_preamble(struct records *records, enum choice choice, struct columns *columns,
                         struct records_place *header)
{
    bool heads_ids = false;

    for (int i = 0; i < RECORDS_PREAMBLE_MAX; i++) {
        struct records_place start = records->next;
        bool preamble = false;
        int result = records_next(records);

        if (result > 0)
            result = is_preamble(records, choice, header->line, &preamble);
        if (result < 0 || !preamble) {
            records_seek(records, start);
            return result;
        }
        if (records->count != records->width &&
            (records->count + 1 != records->width || records->count == 1))
            continue;
        /* A line of words under the header is a row with a fault, unless a title had that width. */
        if (header->line && records_count_numbers(records) > 0 &&
            !names_beside_numbering(records)) {
            records_seek(records, start);
            return 0;
        }
        /* A line of units has none under the ids. */
        if (heads_ids && records->fields[0].length == 0)
            continue;
        heads_ids = records->fields[0].length > 0 && token_names_ids(records->fields[0]);
        *header = records->place;
        columns_read_header(columns, records);
    }
    return 0;
}

static int add_place(struct features *features, size_t row)
{
    /* The array doubles whenever the count is a power of two. */
    if ((row & (row - 1)) == 0) {
        struct records_place *places = reallocarray(features->places, 2 * row + 1, sizeof(*places));

        if (!places)
            return error_set(-ENOMEM, "out of memory for the rows of %s", features->content.name);
        features->places = places;
    }
    features->places[row] = features->records.place;
    return 0;
}

/* "1,234" is in doubt unless another number, such as "0,5", shows that the mark is decimal. */
struct doubt {
    char mark;     /* 0 once it is settled */
    uint64_t line; /* of the first such number */
    char number[32];
};

static void weigh_marks(struct doubt *doubt, const struct records *records)
{
    for (size_t i = 0; doubt->mark && i < records->count; i++) {
        struct token field = records->fields[i];

        if (field.length < 2 || !memchr(field.text, doubt->mark, field.length))
            continue;
        if (!token_has_thousands(field, doubt->mark)) {
            if (token_is_number(field))
                *doubt = (struct doubt){0};
        } else if (!doubt->line) {
            doubt->line = records->place.line;
            snprintf(doubt->number, sizeof(doubt->number), "%.*s", TOKEN_SHOWN(field));
        }
    }
}

/* Semicolons separate fields where the comma is decimal, and there a point marks thousands. */
static char doubtful_mark(const struct records *records, enum thousands thousands)
{
    if (thousands != THOUSANDS_AUTO)
        return 0;
    return records->separator == ';' ? '.' : ',';
}

static int refuse_doubt(const struct doubt *doubt, const char *file)
{
    const char *mark = doubt->mark == ',' ? "comma" : "point";

    return error_set(-EINVAL,
                     "%s line %" PRIu64 ": the %s in \"%s\" could separate thousands: add "
                     "--thousands %s, or --thousands none",
                     file, doubt->line, mark, doubt->number, mark);
}

/* A row may lack its last field, if that turns out to be a label. */
static int survey_rows(struct features *features, struct columns *columns,
                       struct records_place header, enum thousands thousands)
{
    struct records *records = &features->records;
    struct doubt doubt = {.mark = doubtful_mark(records, thousands)};
    int result;

    while ((result = records_next(records)) > 0) {
        if (header.line && records_repeat(records, header) && !token_is_number(records->fields[0]))
            continue;
        if (records->count > columns->count || records->count + 1 < columns->count)
            return records_fail(records, "expected %zu fields, as on most lines, and found %zu",
                                columns->count, records->count);
        weigh_marks(&doubt, records);
        result = add_place(features, columns->first.count);
        if (result == 0)
            result = columns_add_row(columns, records);
        if (result < 0)
            break;
    }
    return result == 0 && doubt.line ? refuse_doubt(&doubt, features->content.name) : result;
}

static int read_text_row(struct features *features, uint32_t row, float *to)
{
    struct records *records = &features->records;

    records_seek(records, features->places[row]);

    int result = records_next(records);

    for (size_t i = 0; result >= 0 && i < records->width; i++) {
        struct token field = records_field(records, i);
        double value;

        if (i == features->id_at || i == features->label_at || (i == 0 && features->has_index))
            continue;
        if (field.length == 0)
            return records_fail(records, "field %zu is missing", i + 1);
        if (!token_real(field, &value) || !isfinite((float)value))
            return records_fail(records, "field %zu is \"%.*s\", not a finite number", i + 1,
                                TOKEN_SHOWN(field));
        features->has_points = features->has_points || memchr(field.text, '.', field.length);
        features->has_commas = features->has_commas || memchr(field.text, ',', field.length);
        *to++ = (float)value;
    }
    if (features->has_points && features->has_commas)
        return records_fail(records, "numbers have both points and commas: --thousands names the "
                                     "one that separates thousands");
    return result < 0 ? result : 0;
}

static int take_columns(struct features *features, struct columns *columns,
                        const struct features_options *options)
{
    int result = columns_has_ids(columns, options->id_column, &features->has_ids);

    if (result == 0)
        result = columns_has_labels(columns, options->label_column, features->has_ids,
                                    &features->has_labels);
    if (result == 0)
        result =
            features_set_shape(features, columns->first.count,
                               excess_u64(columns->count, features->has_ids + features->has_labels +
                                                              columns->has_index));
    features->has_index = columns->has_index;
    features->id_at = features->has_ids ? columns->first_at : SIZE_MAX;
    features->label_at = features->has_labels ? columns->last_at : SIZE_MAX;
    if (result == 0 && features->has_ids && features->id_at == features->label_at)
        result =
            error_set(-EINVAL, "%s has one column for both ids and labels", features->content.name);
    if (result < 0 || !features->has_ids)
        return result;
    for (uint32_t i = 0; i < columns->first.count; i++) {
        if (names_at(&columns->first, i).length == 0)
            return names_fail(&columns->first, i, "the id is missing");
    }
    return names_index(&columns->first);
}

int features_open_text(struct features *features, const struct features_options *options)
{
    static const char marks[] = {[THOUSANDS_COMMA] = ',', [THOUSANDS_POINT] = '.'};
    struct records_place header = {0};
    struct columns columns = {0};
    int result = records_open(&features->records, &features->content, false);

    progress_begin("reading features");
    features->records.thousands = marks[options->thousands];
    names_begin(&columns.first, features->content.name, "line");
    names_begin(&columns.last, features->content.name, "line");
    columns.count = features->records.width;
    columns.last_at = columns.count - 1;
    if (result == 0)
        result = read_preamble(&features->records, options->header, &columns, &header);
    if (result == 0)
        result = survey_rows(features, &columns, header, options->thousands);
    if (result == 0)
        result = take_columns(features, &columns, options);
    features->ids = columns.first;
    features->labels = columns.last;
    features->read_row = read_text_row;
    return result;
}
