add_library(amptrain_commands
  command.c compare.c doctor.c doctor_output.c doctor_rules.c experiment.c explain.c
  explain_probes.c plan.c report.c scale.c scale_options.c scale_runs.c sweep.c sweep_grid.c train.c)
target_link_libraries(amptrain_commands PUBLIC amptrain_run PRIVATE amptrain::jansson)
