add_library(amptrain_test_reference
  harness/buffer.c harness/case.c harness/compare.c harness/image.c
  reference/batchnorm.c reference/elementwise.c reference/input.c reference/loss.c
  reference/optimizer.c reference/product.c reference/reference.c reference/spatial.c
  reference/step.c)
target_link_libraries(amptrain_test_reference PUBLIC amptrain_core)
target_compile_options(amptrain_test_reference PRIVATE -fopenmp-simd)

amptrain_test_program(operations
  SOURCES operations.c harness/runner.c harness/suite.c
    cases/batchnorm.c cases/chains.c cases/elementwise.c cases/input.c cases/loss.c
    cases/optimizer.c cases/products.c cases/projections.c cases/spatial.c cases/step.c
  LIBRARIES amptrain_test_reference amptrain_device)
amptrain_test(operations_cpu COMMAND test_operations cpu)
amptrain_test(operations_cuda COMMAND test_operations cuda LABELS gpu)

amptrain_unit_test(device_reference SOURCES reference_checks.c LIBRARIES amptrain_test_reference)
amptrain_unit_test(device_harness SOURCES harness_checks.c LIBRARIES amptrain_test_reference)
