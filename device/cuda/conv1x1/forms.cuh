/* Tensor-core kernels for 1x1 convolutions of stride 1, with batch norm fused on either side. They
 * multiply rows of `source` channels by a filter, giving rows of `result` channels; in the input
 * gradient the source is the convolution's output side. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV1X1_FORMS_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV1X1_FORMS_CUH

#include "device/cuda/kernels/numbers.cuh"

/* Where one side's tiles start in a stage, counted in packs of 16 bytes. */
struct Conv1x1Places {
    uint32_t values;
    uint32_t companion; /* the addend, or SAVED */
    uint32_t mask;
};

/* A block's shared memory: a ring of stages, each with all that one step reads. */
struct Conv1x1Ring {
    uint32_t stages;
    uint32_t stage_packs;
    Conv1x1Places source;
    Conv1x1Places result;
    uint32_t input; /* the layer's, for the weight gradient */
    /* Of the main loops that go by chunks. */
    uint32_t filter;       /* in a stage, or with `keeps_filter` after the ring */
    uint32_t coefficients; /* after all else */
    bool keeps_filter;
    bool fetches_early;
};

enum Conv1x1Mainloop { MAINLOOP_RESIDENT, MAINLOOP_STREAMED, MAINLOOP_HOPPER };

struct Conv1x1Plan {
    Conv1x1Mainloop mainloop;
    int form;           /* if resident, in CONV1X1_FORMS */
    int slice_channels; /* otherwise */
    int tile_rows;
    int slices; /* blocks that share a tile's result channels; if resident, a power of two */
    int teams;  /* of such blocks */
    bool sums_weights;
    int shared_bytes;
    Conv1x1Ring ring;
};

struct Conv1x1Form {
    int source_channels;
    int slice_channels; /* of the result, in one block */
    int forward_rows;   /* of a tile */
    int backward_rows;

    /* The filter's slice leaves registers for the FP32 sums of its gradient. */
    constexpr bool can_sum_weights() const {
        return source_channels * slice_channels <= 256 * 64;
    }
};

/* A block keeps its slice of the filter in registers, which hold 128 KiB of it at most. A tile
 * takes two microseconds or so of a multiprocessor's share of the bandwidth, which dwarfs its two
 * barriers. Of the forms for one source, the widest comes first. */
constexpr Conv1x1Form CONV1X1_FORMS[] = {{64, 256, 64, 32},  {64, 64, 128, 64},  {128, 512, 32, 16},
                                         {128, 256, 32, 32}, {256, 256, 32, 32}, {256, 128, 32, 32},
                                         {256, 64, 32, 32},  {512, 128, 16, 16}};
constexpr int CONV1X1_FORM_COUNT = sizeof CONV1X1_FORMS / sizeof CONV1X1_FORMS[0];
constexpr int CONV1X1_MAX_STAGES = 6;

/* With a streamed filter, the registers hold 128 KiB of sums instead. */
constexpr int STREAMED_ROWS = 128;
constexpr int STREAMED_SLICE_CHANNELS = 256;
constexpr int STREAMED_CHUNK_CHANNELS = 64;

/* These get a task without the slots that the plan declined. */
cudaError_t conv1x1_forward_launch(const LaunchContext *context, const Task &task,
                                   const Conv1x1Plan &plan);
cudaError_t conv1x1_input_gradient_launch(const LaunchContext *context, const Task &task,
                                          const Conv1x1Plan &plan);

#endif
