#include "assessment.h"

#include <inttypes.h>

enum { MOST_COLUMNS = 12 };

void print_assessment(const char *lead, const ingot_assessment *found) {
    if (found->class_count)
        print("%saccuracy %.1f%%, macro F1 %.1f%%, loss %.4f, over %s", lead, 100 * found->accuracy,
              100 * found->macro_f1, found->loss, counted(found->examples, "example").text);
    else
        print("%srecall@1 %.1f%%, @5 %.1f%%, @10 %.1f%%, MRR %.3f, for %s among %s", lead,
              100 * found->accuracy, 100 * found->recall_at_5, 100 * found->recall_at_10,
              found->mrr, counted(found->examples, "anchor").text,
              counted(found->candidates, "text").text);
}

// The names come last, where their width cannot upset the columns.
void print_classes(const ingot_assessment *found) {
    size_t count = found->class_count;
    if (count > 0)
        print("\n     examples  precision  recall      F1  class");
    for (size_t i = 0; i < count; i++) {
        const ingot_class_score *class = &found->classes[i];
        print("%4zu %8zu %9.1f%% %6.1f%% %6.1f%%  %s", i + 1, class->examples,
              100 * class->precision, 100 * class->recall, 100 * class->f1, class->label);
    }
    if (count == 0 || count > MOST_COLUMNS)
        return;
    printf("\nEach row is a label, and each column a prediction:\n    ");
    for (size_t i = 0; i < count; i++)
        printf(" %6zu", i + 1);
    for (size_t i = 0; i < count * count; i++) {
        if (i % count == 0)
            printf("\n%4zu", i / count + 1);
        printf(" %6" PRIu64, found->confusion[i]);
    }
    putchar('\n');
}

json_t *assessment_json(const ingot_assessment *found) {
    size_t count = found->class_count;
    if (count == 0)
        return json_pack("{sf sI sI sf sf sf sf}", "accuracy", found->accuracy, "examples",
                         (json_int_t)found->examples, "candidates", (json_int_t)found->candidates,
                         "recall_at_1", found->accuracy, "recall_at_5", found->recall_at_5,
                         "recall_at_10", found->recall_at_10, "mrr", found->mrr);
    json_t *classes = json_array(), *confusion = json_array();
    int failed = 0;
    for (size_t i = 0; i < count; i++) {
        const ingot_class_score *class = &found->classes[i];
        failed |= json_array_append_new(
            classes, json_pack("{ss sI sf sf sf}", "label", class->label, "examples",
                               (json_int_t) class->examples, "precision", class->precision,
                               "recall", class->recall, "f1", class->f1));
        json_t *row = json_array();
        for (size_t j = 0; j < count; j++)
            failed |= json_array_append_new(
                row, json_integer((json_int_t)found->confusion[i * count + j]));
        failed |= json_array_append_new(confusion, row);
    }
    json_t *all = json_pack("{sf sI sf sf so so}", "accuracy", found->accuracy, "examples",
                            (json_int_t)found->examples, "loss", found->loss, "macro_f1",
                            found->macro_f1, "classes", classes, "confusion", confusion);
    if (failed)
        json_decref(all);
    return failed ? NULL : all;
}
