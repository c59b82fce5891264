#include "tool/trace_line.h"

#include "tool/command.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    KNOWN_VERSION = 1,
    LONGEST_QUOTE = 40
};

struct parser {
    char *rest;
    char *problem;
};

static size_t blank_length(const char *text)
{
    if (*text == ' ' || *text == '\t' || *text == '\f')
        return 1;
    return text[0] == '\xC2' && text[1] == '\xA0' ? 2 : 0; /* a no-break space */
}

static char *next_word(struct parser *parser)
{
    char *word = parser->rest;
    while (blank_length(word))
        word += blank_length(word);
    char *end = word;
    while (*end && !blank_length(end))
        end++;
    parser->rest = end + blank_length(end);
    *end = '\0';
    return *word ? word : NULL;
}

/* The word goes to a terminal, so it is cut short and loses its control characters. */
static bool refuse_word(struct parser *parser, const char *wanted, const char *word)
{
    char quote[LONGEST_QUOTE + 1] = "";
    for (size_t i = 0; i < LONGEST_QUOTE && word[i]; i++)
        quote[i] = isprint((unsigned char)word[i]) ? word[i] : (char)'?';
    snprintf(parser->problem, PROBLEM_SIZE, "expected %s, found \"%s%s\"", wanted, quote,
             strlen(word) > LONGEST_QUOTE ? "..." : "");
    return false;
}

static bool take_number(struct parser *parser, const char *word, const char *name, uint64_t *number)
{
    if (word && parse_number(word, number))
        return true;
    if (!word) {
        snprintf(parser->problem, PROBLEM_SIZE, "the %s is missing", name);
        return false;
    }
    char wanted[80];
    snprintf(wanted, sizeof wanted, "the %s, a whole number from 0 to 2^64-1", name);
    return refuse_word(parser, wanted, word);
}

static bool take_field(struct parser *parser, const char *word, struct trace_line *line)
{
    bool is_thread = strncasecmp(word, "t=", 2) == 0;
    if (!is_thread && strncasecmp(word, "s=", 2) != 0)
        return refuse_word(parser, "t=THREAD, s=STREAM or the end of the line", word);
    struct trace_field *field = is_thread ? &line->thread : &line->stream;
    if (field->given)
        return refuse_word(parser, "each of t= and s= only once", word);
    field->given = true;
    return take_number(parser, word + 2, is_thread ? "thread" : "stream", &field->value);
}

static bool check_version(struct parser *parser, const char *comment)
{
    static const char heading[] = "# mtpool trace, version ";

    if (strncasecmp(comment, heading, sizeof heading - 1) != 0)
        return true;
    const char *version = comment + sizeof heading - 1;
    return strtoull(version, NULL, 10) <= KNOWN_VERSION ||
           refuse_word(parser, "version 1 of the trace format", version);
}

bool parse_trace_line(char *text, struct trace_line *line, char problem[PROBLEM_SIZE])
{
    struct parser parser = {text, problem};
    *line = (struct trace_line){.kind = LINE_EMPTY};
    char *comment = strchr(text, '#');
    if (comment) {
        if (!check_version(&parser, comment))
            return false;
        *comment = '\0';
    }

    const char *word = next_word(&parser);
    if (!word)
        return true;
    if (strcasecmp(word, "a") == 0)
        line->kind = LINE_ALLOC;
    else if (strcasecmp(word, "f") == 0)
        line->kind = LINE_FREE;
    else
        return refuse_word(&parser, "\"a ID BYTES\" or \"f ID\"", word);

    line->id_text = next_word(&parser);
    if (!take_number(&parser, line->id_text, "id", &line->id))
        return false;
    if (line->kind == LINE_ALLOC && !take_number(&parser, next_word(&parser), "size", &line->size))
        return false;
    while ((word = next_word(&parser)))
        if (!take_field(&parser, word, line))
            return false;
    return true;
}
