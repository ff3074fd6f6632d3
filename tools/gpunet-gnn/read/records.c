#include "read/records.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "progress.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define DOS_END_OF_FILE '\x1a'
#define SAMPLE_RECORDS 64
#define RELEASE_BYTES (16 * MIB)

struct line {
    const char *at;
    const char *end;
    char *unquoted; /* room for twice what is left of the line */
};

static bool is_line_end(char letter)
{
    return letter == '\n' || letter == '\r';
}

static bool is_blank(const struct records *records, char letter)
{
    return letter == ' ' || (letter == '\t' && records->separator != '\t') ||
           letter == DOS_END_OF_FILE;
}

static void skip_blanks(const struct records *records, struct line *line)
{
    while (line->at < line->end && is_blank(records, *line->at))
        line->at++;
}

static bool ends_field(const struct records *records, const struct line *line, const char *at)
{
    return at == line->end || *at == records->separator ||
           (records->separator == ' ' && is_blank(records, *at));
}

/*
 * After a line's fields. Where a field may hold spaces, "Item #3" is not one. The dictionary of
 * attributes that NetworkX writes after an edge counts as one.
 */
static bool starts_comment(const struct records *records, const struct line *line, const char *at)
{
    if (at + 1 < line->end && *at == '{')
        return at[1] == '}' || at[1] == '\'';
    return at < line->end && (*at == '#' || *at == '%') &&
           (records->separator == ' ' || (at + 1 < line->end && at[1] == ' '));
}

/* False unless a closing quote ends the field, so that an apostrophe may start a plain one. */
static bool read_quoted(const struct records *records, struct line *line, struct token *field)
{
    char quote = *line->at;
    struct line rest = *line;

    for (rest.at++; rest.at < rest.end; *rest.unquoted++ = *rest.at++) {
        if (*rest.at != quote)
            continue;
        if (++rest.at < rest.end && *rest.at == quote)
            continue;
        if (records->separator != ' ')
            skip_blanks(records, &rest);
        if (!ends_field(records, &rest, rest.at) && !starts_comment(records, &rest, rest.at))
            return false;
        *field = (struct token){line->unquoted, (size_t)(rest.unquoted - line->unquoted)};
        *line = rest;
        return true;
    }
    return false;
}

static struct token read_plain(const struct records *records, struct line *line)
{
    const char *start = line->at;

    while (!ends_field(records, line, line->at) &&
           !(line->at > start && line->at[-1] == ' ' && starts_comment(records, line, line->at)))
        line->at++;
    return (struct token){start, (size_t)(line->at - start)};
}

static struct token trim(const struct records *records, struct token field)
{
    for (size_t before = SIZE_MAX; field.length && field.length != before;) {
        bool long_enough = field.length >= 2;

        before = field.length;
        if (is_blank(records, field.text[field.length - 1]))
            field.length--;
        else if (is_blank(records, field.text[0]))
            field = (struct token){field.text + 1, field.length - 1};
        else if (long_enough && memcmp(field.text + field.length - 2, NO_BREAK_SPACE, 2) == 0)
            field.length -= 2;
        else if (long_enough && memcmp(field.text, NO_BREAK_SPACE, 2) == 0)
            field = (struct token){field.text + 2, field.length - 2};
    }
    return field;
}

static struct token drop_thousands(char mark, struct line *line, struct token field)
{
    const char *start = line->unquoted;

    if (!mark || !token_has_thousands(field, mark))
        return field;
    for (size_t i = 0; i < field.length; i++) {
        if (field.text[i] != mark)
            *line->unquoted++ = field.text[i];
    }
    return (struct token){start, (size_t)(line->unquoted - start)};
}

static int add_field(struct records *records, struct token field)
{
    if (records->count == records->capacity) {
        size_t capacity = 2 * records->capacity + 16;
        struct token *fields = reallocarray(records->fields, capacity, sizeof(*fields));

        if (!fields)
            return error_set(-ENOMEM, "out of memory for a line of %s", records->content->name);
        records->fields = fields;
        records->capacity = capacity;
    }
    records->fields[records->count++] = field;
    return 0;
}

/* A spreadsheet's failed cell, whose row must not vanish as a comment. */
static bool starts_with_error(const struct line *line)
{
    static const char *const errors[] = {"#N/A",   "#DIV/0!", "#REF!", "#VALUE!",
                                         "#NAME?", "#NUM!",   "#NULL!"};

    for (size_t i = 0; i < ARRAY_LENGTH(errors); i++) {
        size_t length = strlen(errors[i]);

        if ((size_t)(line->end - line->at) >= length && memcmp(line->at, errors[i], length) == 0)
            return true;
    }
    return false;
}

static int split(struct records *records, struct line *line)
{
    int result = 0;

    records->count = 0;
    skip_blanks(records, line);
    if (line->at < line->end && (*line->at == '#' || *line->at == '%') && !starts_with_error(line))
        return 0;
    while (result == 0 && line->at < line->end && !starts_comment(records, line, line->at)) {
        struct token field;

        if ((*line->at != '"' && *line->at != '\'') || !read_quoted(records, line, &field))
            field = read_plain(records, line);
        result = add_field(records, drop_thousands(records->thousands, line, trim(records, field)));
        line->at += line->at < line->end && *line->at == records->separator;
        skip_blanks(records, line);
    }
    while (records->count && records->fields[records->count - 1].length == 0)
        records->count--;
    return result;
}

static struct line line_at(const struct content *content, size_t at)
{
    const char *end = (const char *)content->data + content->bytes;
    struct line line = {.at = (const char *)content->data + at};

    /* Joined files have a mark in the middle too. */
    while (end - line.at >= 3 && memcmp(line.at, BYTE_ORDER_MARK, 3) == 0)
        line.at += 3;
    for (line.end = line.at; line.end < end && !is_line_end(*line.end);)
        line.end++;
    return line;
}

static int take_line(struct records *records, struct line *line)
{
    const struct content *content = records->content;
    const char *data = (const char *)content->data;

    *line = line_at(content, records->next.at);

    size_t length = (size_t)(line->end - line->at);
    size_t end = (size_t)(line->end - data);

    records->place = records->next;
    records->next.at =
        end + (end + 1 < content->bytes && memcmp(line->end, "\r\n", 2) == 0 ? 2 : 1);
    records->next.line++;
    records->unreleased += length + 1;
    if (records->unreleased > RELEASE_BYTES) {
        records->unreleased = 0;
        content_release(content);
        progress_show(end, content->bytes);
    }
    if (2 * length >= records->unquoted_capacity) {
        free(records->unquoted);
        records->unquoted = malloc(4 * length + 1);
        records->unquoted_capacity = records->unquoted ? 4 * length + 1 : 0;
    }
    line->unquoted = records->unquoted;
    return line->unquoted ? 0 : error_set(-ENOMEM, "out of memory for a line of %s", content->name);
}

int records_next(struct records *records)
{
    while (records->next.at < records->content->bytes) {
        struct line line;
        int result = take_line(records, &line);

        if (result == 0)
            result = split(records, &line);
        if (result < 0 || records->count)
            return result < 0 ? result : 1;
    }
    return 0;
}

void records_seek(struct records *records, struct records_place place)
{
    records->next = place;
}

bool records_repeat(const struct records *records, struct records_place earlier)
{
    struct line lines[] = {line_at(records->content, earlier.at),
                           line_at(records->content, records->place.at)};

    return token_equals((struct token){lines[0].at, (size_t)(lines[0].end - lines[0].at)},
                        (struct token){lines[1].at, (size_t)(lines[1].end - lines[1].at)});
}

size_t records_count_numbers(const struct records *records)
{
    size_t numbers = 0;

    for (size_t i = 0; i < records->count; i++)
        numbers += token_is_number(records->fields[i]);
    return numbers;
}

bool records_count_from_zero(const struct records *records, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++) {
        struct token field = records->fields[i];
        int64_t number;

        if (!token_integer(field, &number) || number != (int64_t)(i - first) ||
            memchr(field.text, '.', field.length))
            return false;
    }
    return first < end;
}

struct sample {
    size_t records;
    size_t width;
    size_t separated; /* records in which the separator occurs */
    size_t numeric;   /* records of numbers alone */
};

/* Of widths that are equally common the latest wins, since titles come first. */
static size_t commonest(const size_t *widths, size_t count)
{
    size_t best = 0;
    size_t best_votes = 0;

    for (size_t i = 0; i < count; i++) {
        size_t votes = 0;

        for (size_t j = 0; j < count; j++)
            votes += widths[j] == widths[i];
        if (votes >= best_votes) {
            best = widths[i];
            best_votes = votes;
        }
    }
    return best;
}

static int take_sample(struct records *records, char separator, struct sample *sample)
{
    size_t widths[SAMPLE_RECORDS];
    int result = 0;

    *sample = (struct sample){0};
    records->separator = separator;
    records_seek(records, (struct records_place){0, 1});
    while (sample->records < SAMPLE_RECORDS && (result = records_next(records)) > 0) {
        struct line line = line_at(records->content, records->place.at);
        bool trails = line.end > line.at && line.end[-1] == separator && separator != '\t';

        widths[sample->records++] = records->count;
        sample->separated += records->count > 1 || trails;
        sample->numeric += records_count_numbers(records) == records->count;
    }
    sample->width = records->width = commonest(widths, sample->records);
    records_seek(records, (struct records_place){0, 1});
    return result < 0 ? result : 0;
}

/*
 * Tabs and semicolons come before commas, which may be decimal ones beside them. Numbers that tabs
 * and spaces separate in any mixture are read as with spaces.
 */
int records_open(struct records *records, const struct content *content, bool one_column)
{
    struct sample blanks = {0};
    struct sample sample;
    int result = content_expect_text(content);

    *records = (struct records){.content = content};
    if (result == 0)
        result = take_sample(records, ' ', &blanks);
    if (result < 0)
        return result;

    bool numbers_in_blanks = 2 * blanks.numeric > blanks.records && blanks.width > 1;

    for (const char *separator = numbers_in_blanks ? "\t" : "\t;,|"; *separator; separator++) {
        result = take_sample(records, *separator, &sample);

        bool fits = numbers_in_blanks
                        ? sample.numeric == blanks.numeric && sample.width == blanks.width
                        : sample.separated && 2 * sample.separated >= sample.records;

        if (result < 0 || fits)
            return result;
    }
    return take_sample(records, one_column && !numbers_in_blanks ? '\n' : ' ', &sample);
}

void records_close(struct records *records)
{
    free(records->fields);
    free(records->unquoted);
    *records = (struct records){0};
}
