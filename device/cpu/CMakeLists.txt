add_library(amptrain_cpu control.c cpu.c heap.c host.c input.c library.c library_build.c
            library_run.c loss.c onednn.c parallel.c)
target_link_libraries(amptrain_cpu PUBLIC amptrain_core PRIVATE amptrain::dnnl OpenMP::OpenMP_C m)

# vector/ is compiled once per instruction set; the device picks one at run time.
set(vector_sources batchnorm.c channels.c copy.c layernorm.c matrix.c multiply.c optimizer.c
    pointwise.c pool.c resample.c routines.c vector.c winograd.c winograd_tiles.c)
list(TRANSFORM vector_sources PREPEND vector/)
set_source_files_properties(vector/optimizer.c PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

function(amptrain_add_instruction_set name)
  add_library(amptrain_cpu_${name} OBJECT ${vector_sources})
  set_target_properties(amptrain_cpu_${name} PROPERTIES POSITION_INDEPENDENT_CODE "${BUILD_SHARED_LIBS}")
  target_compile_definitions(amptrain_cpu_${name} PRIVATE INSTRUCTION_SET=${name})
  # Vectors never cross between the sets, so the warning about their calling convention is moot.
  target_compile_options(amptrain_cpu_${name} PRIVATE -ffp-contract=fast -fno-math-errno
                         -fopenmp-simd -Wno-psabi ${ARGN})
  if(AMPTRAIN_SANITIZE)
    # Instrumenting the unrolled loops at -O3 takes minutes.
    target_compile_options(amptrain_cpu_${name} PRIVATE -Og)
  endif()
  target_sources(amptrain_cpu PRIVATE $<TARGET_OBJECTS:amptrain_cpu_${name}>)
endfunction()

amptrain_add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  amptrain_add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  amptrain_add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
endif()
