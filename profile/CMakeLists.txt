add_library(amptrain_profile
  appender.c arena.c attribution.c breakdown.c comparison.c comparison_output.c differences.c
  fields.c findings.c findings_layers.c findings_phases.c findings_ranks.c findings_surroundings.c
  history.c json.c recorder.c records.c schema.c statistics.c step_row.c steps_file.c summary.c
  summary_json.c summary_load.c summary_tables.c summary_text.c tally.c tensorboard.c trace.c wrap.c)
target_link_libraries(amptrain_profile PUBLIC amptrain_core amptrain::jansson)
