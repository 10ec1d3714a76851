/* Walks the table. A row is a builder with its arguments; it becomes one case for each precision,
 * layout and set of device settings that it covers. */
#ifndef AMPTRAIN_TESTS_DEVICE_HARNESS_SUITE_H
#define AMPTRAIN_TESTS_DEVICE_HARNESS_SUITE_H

#include "tests/device/harness/runner.h"

/* Bit precision + 4 * layout selects a variant. */
enum {
    COVER_FP32 = 1 << PRECISION_FP32,
    COVER_TF32 = 1 << PRECISION_TF32,
    COVER_FP16 = 1 << PRECISION_FP16,
    COVER_BF16 = 1 << PRECISION_BF16,
    COVER_TYPES = COVER_FP32 | COVER_FP16 | COVER_BF16,
    COVER_LAYOUTS = COVER_TYPES | COVER_TYPES << PRECISION_COUNT,
    COVER_ALL = 0xFF,
    COVER_ONE_MORE = 1 << 8, /* one of all eight variants, another from row to row */
    COVER_SETTINGS = 1 << 9, /* also deterministic and, for products, with other engines */
    COVER_TUNED = 1 << 10,   /* also with autotune */
    COVER_SLOW = 1 << 11     /* left out by --quick */
};

/* Choices within a builder. Each adds its word to the case's name. */
enum {
    WITH_ACCUMULATE = 1 << 0,
    WITH_RELU = 1 << 1,
    WITH_BIAS = 1 << 2,
    WITH_SECOND_INPUT = 1 << 3,
    WITH_SECOND_OUTPUT = 1 << 4,
    WITH_MASK = 1 << 5,
    WITH_IN_PLACE = 1 << 6,
    WITH_NO_OUTPUT = 1 << 7,
    WITH_MIXED_TYPES = 1 << 8,
    WITH_NON_FINITE = 1 << 9,
    WITH_EXTREMES = 1 << 10,
    WITH_EVALUATION = 1 << 11,
    WITH_PROLOGUE = 1 << 12,
    WITH_EPILOGUE = 1 << 13,
    WITH_NORM = 1 << 14,
    WITH_SKIP = 1 << 15,
    WITH_NO_WEIGHT = 1 << 16,
    WITH_BY_SAMPLE = 1 << 17,
    WITH_BY_CHANNEL = 1 << 18,
    WITH_WEIGHT_GRADIENT = 1 << 19,
    WITH_COEFFICIENTS = 1 << 20,
    WITH_ACTIVATION = 1 << 21 /* times an ActivationKind */
};

typedef enum Setup {
    SETUP_DEFAULT,
    SETUP_DETERMINISTIC,
    SETUP_NO_TENSOR_CORES,
    SETUP_LIBRARY_ONLY,
    SETUP_AUTOTUNE,
    SETUP_COUNT
} Setup;

enum { SUITE_MAX_FILTERS = 8, SUITE_NAME_SIZE = 256 };

typedef struct SuiteOptions {
    DeviceKind kind;
    const char *filters[SUITE_MAX_FILTERS]; /* a case's name must contain them all */
    int filter_count;
    const char *exclusions[SUITE_MAX_FILTERS]; /* and none of these */
    int exclusion_count;
    const char *engine; /* some case must run one whose name holds this; may be NULL */
    int shard;          /* from 0 */
    int shard_count;
    bool quick;
    bool autotune;
    bool verbose;
} SuiteOptions;

/* Outlives a process that a case brings down, so that another can go on from the next row. */
typedef struct Progress {
    int row;
    int passed;
    int failed;
    int fused;
    int forced; /* ran what AMPTRAIN_PROVIDER or --engine names */
    bool in_case;
    bool finished;
    char name[SUITE_NAME_SIZE];
} Progress;

typedef struct Suite {
    const SuiteOptions *options;
    Progress *progress;
    int first_row;
    int row_count;
    bool stopped;
    Runner runners[SETUP_COUNT];
} Suite;

typedef void Builder(Case *test, OperationKind kind, const void *specification, unsigned with);

typedef struct Row {
    Builder *build;
    OperationKind kind;
    const void *specification;
    unsigned with;
    unsigned cover;
} Row;

/* Runs the row's cases at once. `detail` follows the operation's name in theirs. */
void suite_run_row(Suite *suite, Row row, const char *detail);
void suite_close(Suite *suite);
Label suite_describe_shape(const Shape *shape);

#endif
