// Showing how well a classifier or an embedding model does.
#ifndef CLI_ASSESSMENT_H
#define CLI_ASSESSMENT_H

#include "ingot/predict.h"
#include "output.h"

// One line, which starts with `lead`.
void print_assessment(const char *lead, const ingot_assessment *found);
// A classifier's table of classes, with its confusion matrix if that fits.
void print_classes(const ingot_assessment *found);
// NULL if memory ran out.
json_t *assessment_json(const ingot_assessment *found);

#endif
