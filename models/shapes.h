/* Shape inference for one layer, by PyTorch's rules. Private to models/. */
#ifndef AMPTRAIN_MODELS_SHAPES_H
#define AMPTRAIN_MODELS_SHAPES_H

#include "models/graph.h"

/* Fills the output, window, groups and probability of a layer whose inputs index `layers`. */
Status shapes_infer_layer(const LayerSpec *spec, const Layer *layers, Layer *layer);

/* Refuses a shape that is empty or past TENSOR_MAX_ELEMENTS; `what` starts the message. */
Status shapes_check_size(const Shape *shape, const char *what);

#endif
