add_subdirectory(config)
add_subdirectory(plan)
add_subdirectory(run)

add_executable(amptrain main.c commands/command.c commands/plan.c commands/train.c)
target_sources(amptrain PRIVATE commands/compare.c commands/report.c)
target_link_libraries(amptrain PRIVATE amptrain_run amptrain::jansson)
set_target_properties(amptrain PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

add_library(amptrain_experiments commands/experiment.c commands/sweep_grid.c)
target_link_libraries(amptrain_experiments PUBLIC amptrain_run)
target_sources(amptrain PRIVATE commands/sweep.c)
target_link_libraries(amptrain PRIVATE amptrain_experiments)
