#include "core/phase.h"

const char *phase_name(Phase phase) {
    static const char *const names[PHASE_COUNT] = {"data",      "forward",   "backward", "syncbn",
                                                   "allreduce", "optimizer", "wait",     "host"};
    return names[phase];
}

const char *pass_name(Pass pass) {
    static const char *const names[PASS_COUNT] = {"forward", "input_gradient", "weight_gradient"};
    return names[pass];
}
