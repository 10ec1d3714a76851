add_library(amptrain_test_reference
  harness/buffer.c harness/case.c harness/compare.c harness/image.c
  reference/batchnorm.c reference/elementwise.c reference/input.c reference/loss.c reference/sample_norms.c
  reference/optimizer.c reference/convolution.c reference/reference.c reference/spatial.c
  reference/step.c)
target_link_libraries(amptrain_test_reference PUBLIC amptrain_core)
target_compile_options(amptrain_test_reference PRIVATE -fopenmp-simd)

amptrain_test_program(operations
  SOURCES operations.c harness/runner.c harness/suite.c
    cases/batchnorm.c cases/conv3x3.c cases/elementwise.c cases/input.c cases/loss.c cases/sample_norms.c
    cases/optimizer.c cases/convolution.c cases/conv1x1.c cases/depthwise.c cases/halo.c
    cases/conv3d.c cases/head.c cases/line.c cases/spatial.c cases/step.c cases/thin1x1.c
  LIBRARIES amptrain_test_reference amptrain_device)
amptrain_test(operations_cpu COMMAND test_operations cpu)
# The table above runs the host's widest instruction set. oneDNN's limit also picks ours.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  function(instruction_set_test name limit)
    amptrain_test(operations_cpu_${name} COMMAND env ONEDNN_MAX_CPU_ISA=${limit}
                  $<TARGET_FILE:test_operations> cpu --quick --engine winograd:${name})
  endfunction()
  instruction_set_test(portable SSE41)
  file(STRINGS /proc/cpuinfo has_avx512 REGEX avx512bw LIMIT_COUNT 1)
  if(has_avx512)
    instruction_set_test(avx2 AVX2)
  endif()
endif()
amptrain_test(operations_cpu_absent_engine COMMAND test_operations cpu zero --engine absent)
set_property(TEST operations_cpu_absent_engine PROPERTY WILL_FAIL TRUE)
# Each of these lets OpenMP grant fewer threads than oneDNN has divided its work for.
foreach(setting DYNAMIC=true MAX_ACTIVE_LEVELS=0 THREAD_LIMIT=1)
  string(REGEX REPLACE "=.*" "" name ${setting})
  string(TOLOWER operations_cpu_omp_${name} name)
  amptrain_test(${name} COMMAND env OMP_${setting}
                $<TARGET_FILE:test_operations> cpu "many positions stride 2" fp32)
endforeach()
# In parts, which have a cost so that they start first.
foreach(part RANGE 1 4)
  amptrain_test(operations_cuda_part_${part} COMMAND test_operations cuda --shard ${part}/4 LABELS gpu)
  set_property(TEST operations_cuda_part_${part} PROPERTY COST 30)
endforeach()

# Tuning reaches only the fastest candidate, so each variant of our own providers is also forced in
# turn, on the cases whose names hold the words.
function(forced_test name variant)
  amptrain_test(operations_cuda_${name} COMMAND test_operations cuda ${ARGN} LABELS gpu)
  set_property(TEST operations_cuda_${name} APPEND PROPERTY ENVIRONMENT AMPTRAIN_PROVIDER=${variant})
endfunction()
function(provider_tests provider last_variant)
  foreach(variant RANGE ${last_variant})
    forced_test(${provider}_${variant} ${provider}:${variant} ${ARGN})
  endforeach()
endfunction()
if(AMPTRAIN_HAS_CUDA)
  provider_tests(conv3x3 5 conv3x3 stride)
  provider_tests(conv1x1 11 conv1x1 default)
  forced_test(conv1x1_12 conv1x1:12 conv1x1 with_weights)
  if("90a-real" IN_LIST CMAKE_CUDA_ARCHITECTURES)
    provider_tests(conv3d 3 conv3d)
    provider_tests(line 1 "on a line")
    forced_test(line_stem line:0 stem7x7)
  endif()
  provider_tests(depthwise 3 strips)
  provider_tests(halo 2 halo)
  provider_tests(head 0 "head ")
  provider_tests(thin1x1 4 thin)
  provider_tests(folded_stem 4 stem)
  provider_tests(stem7x7 4 stem7x7)
  provider_tests(cublaslt_1x1 0 1x1)
  set_property(TEST operations_cuda_cublaslt_1x1_0 PROPERTY COST 30)
endif()

amptrain_unit_test(device_reference SOURCES reference_test.c LIBRARIES amptrain_test_reference)
amptrain_unit_test(device_harness SOURCES harness_test.c LIBRARIES amptrain_test_reference)
