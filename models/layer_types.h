/* What each type of layer is called and which fields it takes. Private to models/. */
#ifndef AMPTRAIN_MODELS_LAYER_TYPES_H
#define AMPTRAIN_MODELS_LAYER_TYPES_H

#include "models/graph.h"

/* Refuses an unknown type, a field that the type does not have, and a wrong number of inputs. */
Status layer_check_fields(const LayerSpec *spec);

/* Convolutions of either direction and linear layers. */
bool layer_has_filter(LayerType type);

#endif
