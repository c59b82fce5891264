#include "tool/svg.h"

#include "base/size_text.h"
#include "report/output.h"

#include <stdarg.h>
#include <string.h>

enum {
    LONGEST_TEXT = 160,
    SWATCH = 11,
    CHARACTER_WIDTH = 7
};

void svg_begin(FILE *file, int width, int height)
{
    fprintf(file,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" font-size=\"12\" fill=\"" INK "\">\n"
            "<style>rect{shape-rendering:crispEdges} .heading{font-size:15px;font-weight:bold} "
            ".middle{text-anchor:middle} .end{text-anchor:end} "
            ".address{font-family:monospace}</style>\n",
            width, height, width, height);
    svg_box(file, 0, 0, width, height, "white");
}

void svg_end(FILE *file)
{
    fputs("</svg>\n", file);
}

void svg_box(FILE *file, double x, double y, double width, double height, const char *colour)
{
    fprintf(file, "<rect x=\"%.0f\" y=\"%.0f\" width=\"%.0f\" height=\"%.0f\" fill=\"%s\"/>\n", x,
            y, width, height, colour);
}

/* A file's name may contain any bytes, but XML allows only some, so the others are replaced. */
static void print_escaped(FILE *file, const char *text)
{
    while (*text) {
        int length = mtp_utf8_length(text);
        if (length == 0 || (unsigned char)*text < ' ')
            fputc('?', file);
        else if (strchr("<>&", *text))
            fprintf(file, "&#%d;", *text);
        else
            fprintf(file, "%.*s", length, text);
        text += length ? length : 1;
    }
}

void svg_text(FILE *file, double x, double y, const char *style, const char *format, ...)
{
    char text[LONGEST_TEXT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(file, "<text x=\"%.0f\" y=\"%.0f\" class=\"%s\">", x, y, style);
    print_escaped(file, text);
    fputs("</text>\n", file);
}

double svg_key(FILE *file, double x, double y, const char *colour, const char *label, size_t bytes)
{
    struct mtp_size_text size = mtp_size_text(bytes);
    svg_box(file, x, y - (double)SWATCH + 1, SWATCH, SWATCH, colour);
    svg_text(file, x + 1.5 * (double)SWATCH, y, "", "%s %s", label, size.text);
    return x + 3 * SWATCH + (double)(CHARACTER_WIDTH * (strlen(label) + strlen(size.text)));
}
