add_library(amptrain_profile
  appender.c arena.c attribution.c breakdown.c comparison.c comparison_output.c differences.c
  fields.c findings.c findings_layers.c findings_phases.c findings_ranks.c findings_surroundings.c
  history.c json.c recorder.c records.c schema.c statistics.c step_row.c steps_file.c summary.c
  summary_json.c summary_load.c summary_tables.c summary_text.c tally.c tensorboard.c trace.c wrap.c)
target_sources(amptrain_profile PRIVATE csv.c explanation.c explanation_output.c outcome.c)
target_sources(amptrain_profile PRIVATE projection.c scaling.c scaling_json.c scaling_text.c)
target_link_libraries(amptrain_profile PUBLIC amptrain_core amptrain::jansson)

set(page_scripts elements.js charts.js ranks.js run.js studies.js main.js)
list(TRANSFORM page_scripts PREPEND page/ OUTPUT_VARIABLE page_files)
list(JOIN page_scripts "," page_scripts)
add_custom_command(OUTPUT report_page.c
  COMMAND "${CMAKE_COMMAND}" "-DSCRIPTS=${page_scripts}" -DOUTPUT=report_page.c
          -P "${CMAKE_CURRENT_SOURCE_DIR}/page/embed.cmake"
  DEPENDS page/embed.cmake page/page.html page/page.css ${page_files} VERBATIM)
target_sources(amptrain_profile PRIVATE report.c "${CMAKE_CURRENT_BINARY_DIR}/report_page.c")
