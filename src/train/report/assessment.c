// How a classifier or an embedding model does on the held-out data.
#include "train/report/report.h"

#include <math.h>

enum { MOST_COLUMNS = 40 }; // a confusion matrix of more classes cannot be read

static void write_label(ig_writing *page, const ingot_assessment *found, size_t index) {
    ig_put(page, "<tr><th>%zu. ", index + 1);
    ig_html_text(page, ig_slice_of(found->classes[index].label));
    ig_put(page, "</th>");
}

static void write_classes(ig_writing *page, const ingot_assessment *found) {
    ig_put(page, "<div class=\"card scroll\"><table><tr><th>Class</th><th>Examples</th>"
                 "<th>Precision</th><th>Recall</th><th>F1</th></tr>\n");
    for (size_t i = 0; i < found->class_count; i++) {
        const ingot_class_score *class = &found->classes[i];
        write_label(page, found, i);
        ig_put(page, "<td>%s</td><td>%.1f%%</td><td>%.1f%%</td><td>%.1f%%</td></tr>\n",
               ig_count_text(class->examples).text, 100 * class->precision, 100 * class->recall,
               100 * class->f1);
    }
    ig_put(page, "</table></div>\n");
}

// A cell's tint is its share of the row.
static void write_confusion(ig_writing *page, const ingot_assessment *found) {
    size_t count = found->class_count;
    ig_put(page, "<div class=\"card scroll\"><h3>Confusion matrix</h3><p class=note>Each row is a "
                 "label, and each column a prediction.</p><table><tr><th></th>");
    for (size_t i = 0; i < count; i++)
        ig_put(page, "<th>%zu</th>", i + 1);
    ig_put(page, "</tr>\n");
    for (size_t row = 0; row < count; row++) {
        write_label(page, found, row);
        for (size_t column = 0; column < count; column++) {
            uint64_t examples = found->confusion[row * count + column];
            double share = (double)examples / fmax((double)found->classes[row].examples, 1);
            ig_put(page, "<td style=\"background:rgb(%s/%ld%%)\">%s</td>",
                   row == column ? "42 102 201" : "201 100 15", lround(55 * sqrt(share)),
                   ig_count_text(examples).text);
        }
        ig_put(page, "</tr>\n");
    }
    ig_put(page, "</table></div>\n");
}

void ig_assessment_write(ig_writing *page, const ingot_assessment *found) {
    if (!found)
        return;
    if (found->class_count == 0) {
        ig_put(
            page,
            "<h2>Retrieval</h2><p class=note>Where each of the %s held-out anchors ranks its "
            "positive among %s texts.</p>\n<section class=\"card scroll\"><table><tr>"
            "<th>Recall@1</th><th>Recall@5</th><th>Recall@10</th><th>MRR</th></tr>\n<tr>"
            "<td>%.1f%%</td><td>%.1f%%</td><td>%.1f%%</td><td>%.3f</td></tr></table></section>\n",
            ig_count_text(found->examples).text, ig_count_text(found->candidates).text,
            100 * found->accuracy, 100 * found->recall_at_5, 100 * found->recall_at_10, found->mrr);
        return;
    }
    ig_put(page,
           "<h2>Classes</h2><p class=note>On the %s held-out examples, the saved model has an "
           "accuracy of %.1f%% and a macro F1 of %.1f%%.</p>\n<section class=stack>\n",
           ig_count_text(found->examples).text, 100 * found->accuracy, 100 * found->macro_f1);
    write_classes(page, found);
    if (found->class_count <= MOST_COLUMNS)
        write_confusion(page, found);
    ig_put(page, "</section>\n");
}
