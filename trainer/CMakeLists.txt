add_subdirectory(config)
add_subdirectory(plan)
add_subdirectory(run)

add_executable(amptrain main.c commands/command.c commands/plan.c commands/train.c)
target_sources(amptrain PRIVATE commands/compare.c commands/report.c)
target_link_libraries(amptrain PRIVATE amptrain_run amptrain::jansson)
set_target_properties(amptrain PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

add_library(amptrain_experiments commands/experiment.c commands/explain_probes.c commands/sweep_grid.c)
target_link_libraries(amptrain_experiments PUBLIC amptrain_run)
target_sources(amptrain PRIVATE commands/explain.c commands/sweep.c)
target_link_libraries(amptrain PRIVATE amptrain_experiments)

add_library(amptrain_checkup commands/doctor_output.c commands/doctor_rules.c)
target_link_libraries(amptrain_checkup PUBLIC amptrain_run)
target_sources(amptrain PRIVATE
  commands/doctor.c commands/scale.c commands/scale_options.c commands/scale_runs.c)
target_link_libraries(amptrain PRIVATE amptrain_checkup)
