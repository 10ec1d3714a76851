/* The table of operation cases, a family to a file, and the builders that chains share. */
#ifndef AMPTRAIN_TESTS_DEVICE_CASES_CASES_H
#define AMPTRAIN_TESTS_DEVICE_CASES_CASES_H

#include "tests/device/harness/suite.h"

void cases_run_step(Suite *suite);
void cases_run_input(Suite *suite);
void cases_run_elementwise(Suite *suite);
void cases_run_batchnorm(Suite *suite);
void cases_run_sample_norms(Suite *suite);
void cases_run_spatial(Suite *suite);
void cases_run_loss(Suite *suite);
void cases_run_optimizer(Suite *suite);
void cases_run_convolutions(Suite *suite);
void cases_run_conv3x3(Suite *suite);
void cases_run_conv1x1(Suite *suite);
void cases_run_conv3d(Suite *suite);
void cases_run_depthwise(Suite *suite);
void cases_run_halo(Suite *suite);
void cases_run_head(Suite *suite);
void cases_run_line(Suite *suite);
void cases_run_thin1x1(Suite *suite);

/* Runs a builder that takes a Shape: each form on the small shapes, and the first on all. */
void cases_run_on_shapes(Suite *suite, Builder *build, OperationKind kind, const unsigned *forms,
                         int form_count);

typedef struct Convolution {
    const char *name;
    Shape input;
    int64_t filters;
    int groups;
    Window window;
} Convolution;

/* A direction of a convolution, with its neighbours. */
typedef struct Chain {
    OperationKind kind;
    unsigned with;
} Chain;

enum {
    BOTH_ENDS = WITH_PROLOGUE | WITH_EPILOGUE,
    WITH_RELU6 = WITH_ACTIVATION * ACTIVATION_RELU6,
    WITH_SILU = WITH_ACTIVATION * ACTIVATION_SILU
};

/* The same forms with each activation beyond ReLU, on a scalar and a vector shape. */
void cases_run_on_activations(Suite *suite, Builder *build, OperationKind kind,
                              const unsigned *forms, int form_count);
Activation cases_activation(unsigned with);

/* These add an operation that reads `input`, and return its OUTPUT. */
Tensor cases_add_pointwise(Case *test, Tensor input, unsigned with);
Tensor cases_add_sample_norm(Case *test, OperationKind kind, Tensor input, unsigned with);
Tensor cases_add_batchnorm(Case *test, OperationKind kind, Tensor input, unsigned with);

/* The same for two unequal parts, of whole packs where the channels allow. */
Tensor cases_add_concat(Case *test, Shape whole);
void cases_add_split(Case *test, Tensor whole);

/* The builder of convolutions and linear layers, with the neighbours that `with` asks for.
 * WITH_SKIP stands for a CONCAT before, or a SPLIT after; WITH_NORM for group norm in place of
 * batch norm. */
void cases_build_convolution(Case *test, OperationKind kind, const void *specification,
                             unsigned with);

#endif
