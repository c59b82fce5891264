#include "tool/screen.h"

#include "report/output.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#define HOME "\033[H"
#define CLEAR_LINE "\033[2K"
#define CLEAR_BELOW "\033[J"

enum {
    ROWS_IN_A_FILE = 60,
    COLUMNS_IN_A_FILE = 200
};

static struct termios original_mode;
static volatile sig_atomic_t reads_keys;

/* The last frame stays on the screen, so this is all that there is to undo. */
static void restore_terminal(void)
{
    if (reads_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &original_mode);
}

static void on_fatal_signal(int number)
{
    restore_terminal();
    raise(number);
}

static void on_resize(int number)
{
    (void)number;
}

static void take_terminal(void)
{
    sigaction(SIGWINCH, &(struct sigaction){.sa_handler = on_resize, .sa_flags = SA_RESTART}, NULL);
    if (reads_keys || tcgetattr(STDIN_FILENO, &original_mode) != 0)
        return;
    reads_keys = true;
    atexit(restore_terminal);
    const struct sigaction once = {.sa_handler = on_fatal_signal, .sa_flags = (int)SA_RESETHAND};
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
    sigaction(SIGQUIT, &once, NULL);
    struct termios mode = original_mode;
    mode.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    mode.c_cc[VMIN] = 1;
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
}

struct screen screen_begin_frame(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0)
        return (struct screen){.columns = COLUMNS_IN_A_FILE, .rows_left = ROWS_IN_A_FILE};
    take_terminal();
    fputs(HOME, stdout);
    /* The cursor rests on the last row. */
    return (struct screen){.is_terminal = true,
                           .columns = size.ws_col ? size.ws_col : 80,
                           .rows_left = (size.ws_row ? size.ws_row : 24) - 1};
}

void screen_line(struct screen *screen, const char *format, ...)
{
    if (screen->rows_left <= 0)
        return;
    screen->rows_left--;
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    fputs(screen->is_terminal ? CLEAR_LINE : "", stdout);
    const char *next = line;
    for (int column = 0; *next && column < screen->columns; column++) {
        int length = mtp_utf8_length(next);
        unsigned char first = (unsigned char)*next;
        bool is_control =
            first < ' ' || first == 0x7f || (first == 0xc2 && (unsigned char)next[1] < 0xa0);
        printf("%.*s", length && !is_control ? length : 1, length && !is_control ? next : "?");
        next += length ? length : 1;
    }
    putchar('\n');
}

void screen_end_frame(const struct screen *screen)
{
    fputs(screen->is_terminal ? CLEAR_BELOW : "\n", stdout);
    fflush(stdout);
}

int screen_pause(double seconds)
{
    struct pollfd keyboard = {.fd = reads_keys ? STDIN_FILENO : -1, .events = POLLIN};
    if (poll(&keyboard, 1, (int)fmin(seconds * 1000, INT_MAX)) <= 0)
        return 0;
    unsigned char key;
    return read(STDIN_FILENO, &key, 1) == 1 ? tolower(key) : 'q';
}
