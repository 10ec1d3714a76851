/* The kernels that keep a step's books: its end, time stamps, and injected delays and overflows.
 * All act only after their predecessor has really ended. */
#include "device/cuda/kernels/families.cuh"
#include "device/cuda/kernels/numbers.cuh"
#include "device/cuda/kernels/stamp.cuh"

namespace {

/* One block, because the state may advance only after every thread has read it. */
constexpr uint32_t FINISH_THREADS = 1024;

struct FinishArguments {
    FinishParameters finish;
    StepState *state;
    float *running;
    float *backup;
    const double *sums;
    const int64_t *stamps;
    char *ring;
    size_t slot_bytes;
    uint32_t running_count;
    uint32_t sum_count;
    uint32_t stamp_count;
};

DEVICE_INLINE void block_copy(float *target, const float *source, uint32_t count) {
    using Quad = Pack<NUMBER_FP32, 4>;
    constexpr uint32_t IN_FLIGHT = 4;
    constexpr uint32_t ROUND = FINISH_THREADS * Quad::WIDTH;
    uint32_t whole = count / Quad::WIDTH * Quad::WIDTH;
    for (uint32_t first = threadIdx.x * Quad::WIDTH; first < whole; first += IN_FLIGHT * ROUND) {
        Quad quads[IN_FLIGHT] = {};
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            if (first + i * ROUND < whole) {
                quads[i].load(source, first + i * ROUND);
            }
        }
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            if (first + i * ROUND < whole) {
                quads[i].store(target, first + i * ROUND);
            }
        }
    }
    if (whole + threadIdx.x < count) {
        target[whole + threadIdx.x] = source[whole + threadIdx.x];
    }
}

/* One past the first sum that is not finite, or 0. The whole block calls it. */
DEVICE_INLINE int32_t bad_sum_find(const FinishArguments &job) {
    __shared__ uint32_t first_bad;
    if (threadIdx.x == 0) {
        first_bad = job.sum_count;
    }
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < job.sum_count; i += FINISH_THREADS) {
        if (!isfinite(job.sums[i])) {
            atomicMin(&first_bad, i);
            break;
        }
    }
    __syncthreads();
    return first_bad < job.sum_count ? (int32_t)first_bad + 1 : 0;
}

__global__ void __launch_bounds__(FINISH_THREADS) step_finish(FinishArguments job) {
    kernel_begin();
    if (job.state->bad_gradient_end == STEP_ABANDONED) {
        return;
    }
    bool is_bad = job.state->bad_gradient_end != 0;
    int64_t slot = job.state->step % job.finish.ring_slots;
    StepResult *result = reinterpret_cast<StepResult *>(job.ring + slot * job.slot_bytes);
    for (uint32_t i = threadIdx.x; i < job.stamp_count; i += FINISH_THREADS) {
        reinterpret_cast<int64_t *>(result + 1)[i] = job.stamps[i];
    }
    block_copy(is_bad ? job.running : job.backup, is_bad ? job.backup : job.running,
               job.running_count);
    bool seeks_bad_sum = is_bad && job.sum_count > 0;
    int32_t bad_sum_end = seeks_bad_sum ? bad_sum_find(job) : 0;
    __syncthreads();
    if (threadIdx.x != 0) {
        return;
    }
    StepState state = *job.state;
    state.bad_sum_end = seeks_bad_sum ? bad_sum_end : state.bad_sum_end;
    result->state = state;
    result->end_ns = clock_read_ns();
    /* Fences are cumulative: after the barrier, this one covers the other threads' stamps too. */
    __threadfence_system();
    *static_cast<volatile int64_t *>(&result->sequence) = state.step + 1;
    step_state_advance(&state, &job.finish.sampling, &job.finish.schedule, &job.finish.scaler);
    *job.state = state;
}

/* Admits its successor first, so that a stamp does not expose that kernel's launch. */
__global__ void step_stamp(Stamp stamp) {
    kernel_admit_successor();
    kernel_await_predecessor();
    stamp.take();
}

/* Admits no successor, which would hold multiprocessors that other streams could use. */
__global__ void step_delay(int64_t delay_ns) {
    kernel_await_predecessor();
    int64_t start = clock_read_ns();
    while (clock_read_ns() - start < delay_ns) {
    }
}

struct PoisonArguments {
    Floats target;
    const StepState *state;
    int64_t step;
};

__global__ void step_poison(PoisonArguments job) {
    kernel_begin();
    if (job.state->step + 1 == job.step) {
        job.target.store(0, INFINITY);
    }
}

uint32_t operand_count(const Operation *operation, OperandRole role) {
    return (uint32_t)shape_elements(&operation->operands[role].shape);
}

} // namespace

cudaError_t finish_launch(const LaunchContext *context, const Operation *operation) {
    FinishArguments job;
    job.finish = operation->finish;
    job.state = operand_data<StepState>(operation, OPERAND_STATE);
    job.running = operand_data<float>(operation, OPERAND_RUNNING);
    job.backup = operand_data<float>(operation, OPERAND_SECOND_OUTPUT);
    job.sums = operand_data<double>(operation, OPERAND_SUMS);
    job.stamps = operand_data<int64_t>(operation, OPERAND_INPUT);
    job.ring = operand_data<char>(operation, OPERAND_OUTPUT);
    job.slot_bytes = tensor_bytes(&operation->operands[OPERAND_OUTPUT]) / job.finish.ring_slots;
    job.running_count = job.backup != nullptr ? operand_count(operation, OPERAND_RUNNING) : 0;
    job.sum_count = operand_count(operation, OPERAND_SUMS);
    job.stamp_count = operand_count(operation, OPERAND_INPUT);
    return launch_kernel(context, step_finish, 1, job, FINISH_THREADS);
}

cudaError_t stamp_launch(const LaunchContext *context, const Operation *operation) {
    return launch_kernel(context, step_stamp, 1, stamp_make(operation), 1);
}

cudaError_t delay_launch(const LaunchContext *context, const Operation *operation) {
    return launch_kernel(context, step_delay, 1, operation->delay_ns, 1);
}

cudaError_t poison_launch(const LaunchContext *context, const Operation *operation) {
    PoisonArguments job = {operand_floats(operation, OPERAND_OUTPUT),
                           operand_data<StepState>(operation, OPERAND_STATE),
                           operation->poison_step};
    return launch_kernel(context, step_poison, 1, job, 1);
}
