#include "dates.h"

#include "session.h"

#include <string.h>

typedef struct date {
    int year, month, day;
} date;

// Y is the year; N and n the month's name, in full and short; M and D the month and the day in two
// digits, and m and d in as few as they need; t is the day's ending, as in "3rd".
static const char *const styles[] = {
    "N d, Y", "N dt, Y", "d N Y", "dt of N Y", "n d Y", "D-n-Y", "m/d/Y", "D.M.Y", "Y/m/d", "Y n D",
};

static int days_in_month(int year, int month) {
    static const int days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    return days[month - 1] + (month == 2 && leap);
}

static bool is_held_out(date when) {
    uint64_t state = (uint64_t)when.year * 10000 + (uint64_t)when.month * 100 + (uint64_t)when.day;
    return draw(&state, 10) == 0;
}

static phrase write_field(char code, date when) {
    static const char *const months[] = {"January",   "February", "March",    "April",
                                         "May",       "June",     "July",     "August",
                                         "September", "October",  "November", "December"};
    static const char *const endings[] = {"th", "st", "nd", "rd"};
    phrase out = {{code}};
    int last_digit = when.day % 10;
    if (code == 'Y')
        snprintf(out.text, sizeof out.text, "%d", when.year);
    else if (code == 'N' || code == 'n')
        snprintf(out.text, sizeof out.text, code == 'N' ? "%s" : "%.3s", months[when.month - 1]);
    else if (code == 'M' || code == 'm')
        snprintf(out.text, sizeof out.text, code == 'M' ? "%02d" : "%d", when.month);
    else if (code == 'D' || code == 'd')
        snprintf(out.text, sizeof out.text, code == 'D' ? "%02d" : "%d", when.day);
    else if (code == 't')
        snprintf(out.text, sizeof out.text, "%s",
                 endings[last_digit > 3 || when.day / 10 == 1 ? 0 : last_digit]);
    return out;
}

static void write_date(char *text, size_t size, const char *style, date when) {
    for (size_t used = 0; *style && used < size; style++)
        used += (size_t)snprintf(text + used, size - used, "%s", write_field(*style, when).text);
}

date_example draw_date(uint64_t *state, bool held_out) {
    date when;
    do {
        when.year = 1900 + (int)draw(state, 200);
        when.month = 1 + (int)draw(state, 12);
        when.day = 1 + (int)draw(state, (uint32_t)days_in_month(when.year, when.month));
    } while (is_held_out(when) != held_out);
    date_example example;
    write_date(example.written, sizeof example.written, styles[draw(state, COUNT(styles))], when);
    write_date(example.iso, sizeof example.iso, "Y-M-D", when);
    return example;
}
