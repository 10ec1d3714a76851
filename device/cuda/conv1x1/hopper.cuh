/* The main loop on Hopper's matrix instructions, which read both factors from shared memory and run
 * beside the next step's prologue. The product is taken transposed, channels by rows, so that every
 * warp has a share of every subtile. The filter is streamed with the chunks or, where it fits,
 * stays in shared memory from the block's first tile on. */
#ifndef AMPTRAIN_DEVICE_CUDA_CONV1X1_HOPPER_CUH
#define AMPTRAIN_DEVICE_CUDA_CONV1X1_HOPPER_CUH

#include "device/cuda/conv1x1/chunks.cuh"
#include "device/cuda/kernels/warpgroup.cuh"

/* A tile of 64 channels that starts on a multiple of 1 KiB is in the instructions' layout with the
 * 128-byte swizzle. Both pitches of the descriptor lead to the next eight rows. */
DEVICE_INLINE uint64_t tile_describe(uint32_t address, uint32_t offset_packs) {
    constexpr uint32_t PITCH_PACKS = 64;
    constexpr uint64_t UPPER = PITCH_PACKS | 1U << 30;
    return UPPER << 32 | ((address >> 4 & 0x3FFF) + offset_packs + (PITCH_PACKS << 16));
}

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4((i) + 4), SUMS_4((i) + 8), SUMS_4((i) + 12)
#define PRODUCT(types)                                                                             \
    HOPPER_ASM("{.reg .pred adds; setp.ne.u32 adds, %66, 0;"                                       \
               "wgmma.mma_async.sync.aligned.m64n128k16.f32." types " {"                           \
               "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, "  \
               "%18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, "  \
               "%34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, "  \
               "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"              \
               "}, %64, %65, adds, 1, 1, %67, 0;}"                                                 \
               : SUMS_16(0), SUMS_16(16), SUMS_16(32), SUMS_16(48)                                 \
               : "l"(left), "l"(right), "r"((uint32_t)adds), "n"((int)TRANSPOSED))

/* 64x16 by 16x128. Packs run along the summed axis, but across it in a TRANSPOSED `left`. Warp w
 * has rows from 16 w, and each four sums are eight columns as in matrices_multiply(). */
template <NumberType TYPE, bool TRANSPOSED>
DEVICE_INLINE void tiles_multiply(float (&sums)[64], uint64_t left, uint64_t right, bool adds) {
    if constexpr (TYPE == NUMBER_FP16) {
        PRODUCT("f16.f16");
    } else {
        PRODUCT("bf16.bf16");
    }
}

#undef PRODUCT
#undef SUMS_16
#undef SUMS_4

/* Undoes matrices_load<true>(). */
DEVICE_INLINE void matrices_store_transposed(const uint32_t (&words)[4], uint4 *row) {
    HOPPER_ASM(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(words[0]),
        "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(shared_address(row))
        : "memory");
}

template <typename Direction, int SLICE> struct HopperMainloop : ChunkSteps<Direction, SLICE> {
    using Steps = ChunkSteps<Direction, SLICE>;
    using Steps::CHUNK, Steps::SUBTILES, Steps::SUBTILE_ROWS, Steps::ends;
    using typename Steps::Arguments, typename Steps::Cursor, typename Steps::Result;
    /* The filter of a chunk is in squares, of which each of the two warpgroups takes its half. */
    using Square = Tile<CHUNK, CHUNK>;
    static constexpr int SQUARES = SLICE / CHUNK;
    static constexpr int OWN_SQUARES = SQUARES / 2;
    static constexpr int SIDE = 16;
    static constexpr int SUBTILE_SUMS = SUBTILE_ROWS / 2; /* of a thread, in each square */
    using Subtile = float[OWN_SQUARES][SUBTILE_SUMS];

    float sums[OWN_SQUARES][STREAMED_ROWS / 2] = {};
    Cursor ahead = {blockIdx.y, 0, 0};

    DEVICE_INLINE uint4 *filter_of(const Cursor &cursor) const {
        const Conv1x1Ring &ring = ends.job.ring;
        return shared_packs() + ring.filter +
               (ring.keeps_filter ? cursor.step * SQUARES * Square::PACKS : cursor.stage_start);
    }

    /* Forward, the filter has a row for each result channel; backward, for each source channel. */
    DEVICE_INLINE void fetch_filter(const Arguments &job) const {
        constexpr bool TRANSPOSED = Direction::TRANSPOSED;
        uint32_t pitch = TRANSPOSED ? gridDim.x * Result::COLUMNS : job.source_channels / WIDE;
        uint32_t row = (TRANSPOSED ? ahead.step * CHUNK : blockIdx.x * SLICE) + Square::own_row(0);
        uint32_t column = TRANSPOSED ? blockIdx.x * Result::COLUMNS : ahead.step * Square::COLUMNS;
        const uint4 *first = job.filter + (row * pitch + column + Square::own_column());
        uint4 *squares = filter_of(ahead);
#pragma unroll
        for (int i = 0; i < SQUARES; i++) {
#pragma unroll
            for (int turn = 0; turn < Square::TURNS; turn++) {
                uint32_t down = turn * Square::ROW_STEP + (TRANSPOSED ? 0 : i * CHUNK);
                async_copy_pack(Square::own_pack(squares, turn) + i * Square::PACKS,
                                first + down * pitch + (TRANSPOSED ? i * Square::COLUMNS : 0));
            }
        }
    }

    DEVICE_INLINE void fetch(const Arguments &job) {
        Steps::fetch(ahead, [&] {
            if (!job.ring.keeps_filter || ahead.tile == blockIdx.y) {
                fetch_filter(job);
            }
        });
    }

    DEVICE_INLINE void open(const Arguments &job) {
        kernel_begin();
#pragma unroll 1
        for (uint32_t i = 0; i + 1 < job.ring.stages; i++) {
            fetch(job);
        }
        Steps::prepare_ends();
        __syncthreads();
    }

    DEVICE_INLINE void await_products() {
#pragma unroll
        for (int i = 0; i < OWN_SQUARES; i++) {
            warpgroup_await(sums[i]);
        }
    }

    DEVICE_INLINE void start_products(const Arguments &job, const Cursor &cursor) {
        constexpr uint32_t STEP_PACKS = SIDE / WIDE;
        constexpr uint32_t FILTER_STEP =
            Direction::TRANSPOSED ? SIDE * Square::COLUMNS : STEP_PACKS;
        uint32_t first = warp_uniform(threadIdx.x / WARPGROUP_THREADS) * OWN_SQUARES;
        uint32_t filter = shared_address(filter_of(cursor) + first * Square::PACKS);
        uint32_t source =
            shared_address(shared_packs() + cursor.stage_start + job.ring.source.values);
        warpgroup_begin(sums[0]);
#pragma unroll
        for (int step = 0; step < CHUNK / SIDE; step++) {
#pragma unroll
            for (int i = 0; i < OWN_SQUARES; i++) {
                tiles_multiply<Direction::TYPE, Direction::TRANSPOSED>(
                    sums[i], tile_describe(filter, i * Square::PACKS + step * FILTER_STEP),
                    tile_describe(source, step * STEP_PACKS), step > 0 || cursor.step > 0);
            }
        }
        warpgroup_commit();
    }

    /* A fetch overwrites the stage before this one, so it follows the wait for that stage's
     * products and a barrier. Early, it keeps more loads in flight; late, it leaves the products
     * more time. */
    DEVICE_INLINE void add_chunk(const Arguments &job, const Cursor &cursor) {
        await_stages(job.ring.stages - 2);
        if (job.ring.fetches_early) {
            await_products();
            __syncthreads();
            fetch(job);
        } else if (job.source.mask != nullptr) {
            __syncthreads();
        }
        if (job.has_prologue) {
            Steps::run_prologue(cursor);
        }
        warpgroup_publish();
        await_products();
        __syncthreads();
        start_products(job, cursor);
        if (!job.ring.fetches_early) {
            fetch(job);
        }
    }

    /* Registers cannot be indexed, so each subtile has its own branch. */
    DEVICE_INLINE void take_subtile(int subtile, Subtile &taken) const {
#pragma unroll
        for (int candidate = 0; candidate < SUBTILES; candidate++) {
            if (candidate == 0 || subtile == candidate) {
#pragma unroll
                for (int i = 0; i < OWN_SQUARES * SUBTILE_SUMS; i++) {
                    taken[i / SUBTILE_SUMS][i % SUBTILE_SUMS] =
                        sums[i / SUBTILE_SUMS][candidate * SUBTILE_SUMS + i % SUBTILE_SUMS];
                }
            }
        }
    }

    /* Calls `action(pairs, place)` for each 16 channels by 16 rows that this warp has: four pairs
     * of sums, and the pack of `result` that this lane names. */
    template <typename Action>
    static DEVICE_INLINE void visit_subtile(Subtile &taken, uint4 *result, Action action) {
        uint32_t lane = threadIdx.x % WARP_THREADS;
        uint32_t row = lane % 8 + lane / SIDE * 8;
        uint32_t column = threadIdx.x / WARPGROUP_THREADS * OWN_SQUARES * Square::COLUMNS +
                          threadIdx.x % WARPGROUP_THREADS / WARP_THREADS * 2 + lane / 8 % 2;
#pragma unroll
        for (int i = 0; i < OWN_SQUARES; i++) {
#pragma unroll
            for (int down = 0; down < SUBTILE_ROWS; down += SIDE) {
                action(&taken[i][down / 2],
                       Result::at(result, row, column, down, i * Square::COLUMNS));
            }
        }
    }

    DEVICE_INLINE void store_subtile(const Arguments &job, uint4 *result, int subtile) const {
        Subtile taken;
        take_subtile(subtile, taken);
        if (job.result.values != nullptr) {
            visit_subtile(taken, result, [](float *pairs, uint4 *place) {
                uint32_t words[4] = {};
                matrices_load<true>(words, place);
#pragma unroll
                for (int k = 0; k < 4; k++) {
                    float2 pair = pair_widen<Direction::TYPE>(words[k]);
                    pairs[2 * k] += pair.x;
                    pairs[2 * k + 1] += pair.y;
                }
            });
        }
        visit_subtile(taken, result, [](float *pairs, uint4 *place) {
            uint32_t words[4];
#pragma unroll
            for (int k = 0; k < 4; k++) {
                words[k] = pair_narrow<Direction::TYPE>(pairs[2 * k], pairs[2 * k + 1]);
            }
            matrices_store_transposed(words, place);
        });
    }

    DEVICE_INLINE void finish_subtile(const Arguments &job, const Cursor &cursor, int subtile) {
        uint4 *stage = shared_packs() + cursor.stage_start;
        uint4 *result = stage + job.ring.result.values;
        await_stages(job.ring.stages - 2);
        __syncthreads();
        fetch(job);
        store_subtile(job, result, subtile);
        __syncthreads();
        ends.run_epilogue(result, stage, Steps::subtile_span(cursor));
    }

    DEVICE_INLINE void run(const Arguments &job) {
        for (Cursor cursor = {blockIdx.y, 0, 0}; cursor.tile < ends.tile_count();) {
#pragma unroll 1
            for (; cursor.step < Steps::chunk_count(); Steps::advance(cursor)) {
                add_chunk(job, cursor);
            }
            await_products();
#pragma unroll 1
            for (int subtile = 0; subtile < SUBTILES; subtile++) {
                finish_subtile(job, cursor, subtile);
                Steps::advance(cursor);
            }
        }
    }
};

template <typename Mainloop, typename Operands>
__global__ void HOPPER_BOUNDS(BLOCK_THREADS, 1) conv1x1_hopper(const GemmArguments<Operands> job) {
    if constexpr (HAS_WARPGROUPS) {
        persistent_run<Mainloop>(job);
    }
}

template <typename Direction, typename Operands>
cudaError_t hopper_launch(const LaunchContext *context, const Conv1x1Plan &plan,
                          const GemmArguments<Operands> &job) {
    constexpr int SLICE = STREAMED_SLICE_CHANNELS;
    auto kernel = plan.slice_channels == SLICE
                      ? conv1x1_hopper<HopperMainloop<Direction, SLICE>, Operands>
                      : conv1x1_hopper<HopperMainloop<Direction, SLICE / 2>, Operands>;
    return persistent_launch(context, kernel, plan, job);
}

#endif
