#include "read/columns.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"

/* Fewer rows than this can differ by chance. */
#define CONVINCING_ROWS 8
#define SAMPLE_ROWS 1000

static struct token stem(struct token name)
{
    while (name.length && isdigit((unsigned char)name.text[name.length - 1]))
        name.length--;
    return name;
}

static bool in_series(struct token name, struct token neighbour)
{
    return stem(name).length < name.length && token_equals(stem(name), stem(neighbour));
}

static void find_elsewhere(const struct columns *columns, const struct records *records,
                           const char *const *words, enum heading *heading, size_t *at)
{
    for (size_t i = 0; *heading != HEADING_SPECIAL && i < records->count; i++) {
        if (token_is_any(records->fields[i], words)) {
            *heading = HEADING_SPECIAL;
            *at = i + columns->count - records->count;
        }
    }
}

/* pandas and R write their row numbers first unless told not to, even beside a column of ids. */
static void find_ids_beside_index(struct columns *columns, const struct records *records,
                                  const char *const *ids)
{
    static const char *const indexes[] = {"", "unnamed0", "index", NULL};
    size_t unheaded = columns->count - records->count;

    if (!unheaded && !token_is_any(records->fields[0], indexes))
        return;
    for (size_t at = 1; at < columns->count; at++) {
        struct token heading = records->fields[at - unheaded];

        if (token_is_any(heading, ids) ||
            (at == 1 && token_names_ids(heading) && !token_names_labels(heading))) {
            columns->has_index = true;
            columns->first_at = at;
            return;
        }
    }
}

/* R leaves out the heading of its row names. Columns that are only numbered could be anything. */
void columns_read_header(struct columns *columns, const struct records *records)
{
    static const char *const ids[] = {"id", "node", "nodeid", NULL};
    static const char *const labels[] = {"label", "labels", "class", NULL};
    static const char *const y[] = {"y", NULL};
    const struct token *first = &records->fields[0];
    const struct token *last = &records->fields[records->count - 1];
    bool several = records->count > 1;

    columns->first_heading = columns->last_heading = HEADING_UNKNOWN;
    columns->first_at = 0;
    columns->has_index = false;
    columns->last_at = columns->count - 1;
    if (records->count < columns->count || token_names_ids(*first))
        columns->first_heading = HEADING_SPECIAL;
    else if (several && stem(*first).length && in_series(first[0], first[1]))
        columns->first_heading = HEADING_FEATURE;
    /* After "x", a "y" is a coordinate. */
    if (token_names_labels(*last) ||
        (token_is_any(*last, y) && several && stem(last[-1]).length < last[-1].length))
        columns->last_heading = HEADING_SPECIAL;
    else if (several && stem(*last).length && in_series(last[0], last[-1]))
        columns->last_heading = HEADING_FEATURE;
    find_ids_beside_index(columns, records, ids);
    find_elsewhere(columns, records, ids, &columns->first_heading, &columns->first_at);
    find_elsewhere(columns, records, labels, &columns->last_heading, &columns->last_at);
    /* One that has moved to the other's end leaves no place for the other. */
    if (columns->first_at == columns->last_at && columns->first_heading != HEADING_SPECIAL)
        columns->first_heading = HEADING_FEATURE;
    if (columns->first_at == columns->last_at && columns->last_heading != HEADING_SPECIAL)
        columns->last_heading = HEADING_FEATURE;
}

int columns_add_row(struct columns *columns, const struct records *records)
{
    int result =
        names_add(&columns->first, records_field(records, columns->first_at), records->place.line);

    if (columns->first.count == 1)
        columns->first_line = records->place.line;
    for (size_t i = 1; columns->first.count <= SAMPLE_ROWS && i + 1 < columns->count; i++) {
        int64_t whole;
        double real;

        if (i == columns->first_at || i == columns->last_at)
            continue;
        if (token_integer(records->fields[i], &whole))
            columns->middle_has_counts |= whole != 0 && whole != 1;
        else if (token_real(records->fields[i], &real))
            columns->middle_has_fractions |= real != 0 && real != 1;
    }
    return result < 0 ? result
                      : names_add(&columns->last, records_field(records, columns->last_at),
                                  records->place.line);
}

struct census {
    uint32_t words;
    uint32_t fractions;
    uint32_t large; /* whole numbers other than 0 and 1 */
    bool varies;
};

static struct census take_census(const struct names *column)
{
    struct census census = {0};

    for (uint32_t i = 0; i < column->count; i++) {
        struct token field = names_at(column, i);
        int64_t whole;
        double real = 0;

        if (token_integer(field, &whole))
            census.large += whole != 0 && whole != 1;
        else if (token_real(field, &real))
            census.fractions += real != 0 && real != 1;
        else
            census.words += field.length > 0;
        census.varies |= !token_equals(field, names_at(column, 0));
    }
    return census;
}

static int by_value(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

/* Of a column of whole numbers. Leaves its `numbers` sorted. */
static uint32_t count_distinct(struct names *column)
{
    uint32_t distinct = 1;

    qsort(column->numbers, column->count, sizeof(*column->numbers), by_value);
    for (uint32_t i = 1; i < column->count; i++)
        distinct += column->numbers[i] != column->numbers[i - 1];
    return distinct;
}

static int ask(const struct columns *columns, const char *question, const char *option)
{
    return error_set(-EINVAL, "%s line %" PRIu64 ": %s: add %s yes, or %s no", columns->first.file,
                     columns->first_line, question, option, option);
}

static bool ends_in_totals(const struct names *column)
{
    static const char *const words[] = {"total", "totals", "grandtotal", NULL};

    if (column->count <= 2)
        return false;

    struct token last = names_at(column, column->count - 1);

    return token_is_any(last, words) || (!token_is_number(last) && take_census(column).words == 1);
}

/* Ids that are nearly all different count as ids, so that a repeated one is reported. */
int columns_has_ids(struct columns *columns, enum choice choice, bool *has_ids)
{
    struct names *first = &columns->first;

    if (choice == CHOICE_AUTO && ends_in_totals(first))
        return names_fail(
            first, first->count - 1,
            "\"%.*s\" ends the table: remove the line if it holds totals, or add --id-column yes",
            TOKEN_SHOWN(names_at(first, first->count - 1)));
    *has_ids = choice == CHOICE_YES ||
               (choice == CHOICE_AUTO && columns->first_heading == HEADING_SPECIAL);
    if (choice != CHOICE_AUTO || columns->first_heading != HEADING_UNKNOWN || columns->count < 2 ||
        first->count == 0)
        return 0;
    *has_ids = 2 * (uint64_t)take_census(first).words >= first->count;

    int result = *has_ids ? 0 : names_as_ids(first);

    if (result < 0 || *has_ids || !first->ids.numbers)
        return result;

    uint64_t distinct = count_distinct(first);
    bool serial = distinct == first->count && (uint64_t)first->numbers[0] <= 1 &&
                  first->numbers[distinct - 1] - first->numbers[0] == (int64_t)distinct - 1;
    bool stands_out = columns->middle_has_fractions || !columns->middle_has_counts;

    *has_ids = 10 * distinct >= 9 * (uint64_t)first->count;
    if (*has_ids && !(serial && first->count > 2) &&
        !(stands_out && first->count >= CONVINCING_ROWS))
        return ask(columns, "the first column could be node ids or a feature", "--id-column");
    return 0;
}

int columns_has_labels(const struct columns *columns, enum choice choice, bool has_ids,
                       bool *has_labels)
{
    *has_labels =
        choice == CHOICE_YES || (choice == CHOICE_AUTO && columns->last_heading == HEADING_SPECIAL);
    if (choice != CHOICE_AUTO || columns->last_heading != HEADING_UNKNOWN ||
        columns->count < 2u + has_ids + columns->has_index)
        return 0;

    struct census last = take_census(&columns->last);
    struct census first = has_ids ? (struct census){0} : take_census(&columns->first);
    bool fractions = columns->middle_has_fractions || first.fractions;
    bool counts = columns->middle_has_counts || first.large;

    *has_labels = last.words > last.fractions && 100 * (uint64_t)last.words > columns->last.count;
    if (!*has_labels && !last.fractions && last.varies && (fractions || (last.large && !counts)))
        return ask(columns, "the last column could be labels or a feature", "--label-column");
    return 0;
}
