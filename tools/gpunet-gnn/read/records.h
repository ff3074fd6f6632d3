/*
 * The lines of a text file as fields. It finds the separator, and passes over a byte order mark,
 * blank lines, lines of empty fields and comments. Lines end in LF, CRLF or CR.
 */
#ifndef GNN_READ_RECORDS_H
#define GNN_READ_RECORDS_H

#include "read/content.h"
#include "read/token.h"

/* Titles and a header are looked for within this many records. */
#define RECORDS_PREAMBLE_MAX 6

struct records_place {
    size_t at;
    uint64_t line;
};

struct records {
    const struct content *content;
    char separator; /* a space stands for any run of blanks */
    char thousands; /* if set, it is dropped from numbers */
    size_t width;   /* the usual number of fields */

    /* The latest record. Empty fields at its end are left out. */
    struct token *fields;
    size_t count;
    struct records_place place;

    struct records_place next;
    size_t capacity;
    char *unquoted;
    size_t unquoted_capacity;
    size_t unreleased;
};

/* `one_column`: a line with spaces is one field, unless they are between numbers. */
int records_open(struct records *records, const struct content *content, bool one_column);
void records_close(struct records *records);

/* 1 for a record, 0 at the end, or a negative errno value. */
int records_next(struct records *records);

/* Empty if the record is too short. */
static inline struct token records_field(const struct records *records, size_t i)
{
    return i < records->count ? records->fields[i] : (struct token){"", 0};
}

/* Makes a place that was seen before the next. */
void records_seek(struct records *records, struct records_place place);

/* Whether the latest record is the one at an earlier place again, as in files that were joined. */
bool records_repeat(const struct records *records, struct records_place earlier);

/* How many of the latest record's fields are numbers. */
size_t records_count_numbers(const struct records *records);

/* Whether its fields from `first` to before `end` are 0, 1, 2 and so on, as pandas heads columns.
 */
bool records_count_from_zero(const struct records *records, size_t first, size_t end);

/* Sets the error text, after the file's name and the latest record's line. Returns -EINVAL. */
#define records_fail(records, format, ...)                                \
    error_set(-EINVAL, "%s line %llu: " format, (records)->content->name, \
              (unsigned long long)(records)->place.line, ##__VA_ARGS__)

#endif
