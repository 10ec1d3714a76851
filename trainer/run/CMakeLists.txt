add_library(amptrain_run
  ballot.c collector.c executor.c executor_prepare.c facts.c feed.c folder.c hardware.c header.c
  job.c job_settings.c model_state.c notes.c pipeline.c plan_facts.c progress.c rehearsal.c run.c
  run_open.c storage.c training.c
  autopsy.c job_notes.c folder_lock.c rerun.c whereabouts.c ../version.c)
target_link_libraries(amptrain_run PUBLIC amptrain_comm amptrain_config amptrain_data amptrain_plan
                                          amptrain_profile)
set_source_files_properties(../version.c PROPERTIES
  COMPILE_DEFINITIONS AMPTRAIN_VERSION="${PROJECT_VERSION}")
