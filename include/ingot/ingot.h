// All of Ingot.
#ifndef INGOT_INGOT_H
#define INGOT_INGOT_H

#include "ingot/answers.h"
#include "ingot/buffer.h"
#include "ingot/cluster.h"
#include "ingot/core.h"
#include "ingot/dataset.h"
#include "ingot/decoding.h"
#include "ingot/device.h"
#include "ingot/generator.h"
#include "ingot/gguf.h"
#include "ingot/graph.h"
#include "ingot/hub.h"
#include "ingot/interop.h"
#include "ingot/layers.h"
#include "ingot/model.h"
#include "ingot/ops.h"
#include "ingot/optimizer.h"
#include "ingot/params.h"
#include "ingot/plan.h"
#include "ingot/predict.h"
#include "ingot/safetensors.h"
#include "ingot/samples.h"
#include "ingot/tokenizer.h"
#include "ingot/trainer.h"

#endif
