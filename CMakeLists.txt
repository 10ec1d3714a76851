cmake_minimum_required(VERSION 3.22)
project(amptrain VERSION 0.1.0 LANGUAGES C)

option(AMPTRAIN_CUDA "Build the CUDA back end if CUDA and cuDNN are found" ON)
option(AMPTRAIN_CPU "Build the CPU back end if oneDNN is found" ON)
option(AMPTRAIN_TESTS "Build the tests if cmocka is found" ON)
option(AMPTRAIN_WERROR "Treat warnings as errors" OFF)
option(AMPTRAIN_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(AMPTRAIN_FUZZ "Build the libFuzzer targets, with the sanitizers; needs clang" OFF)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(Compiler)
include(Dependencies)

foreach(room core device comm data models profile trainer)
  add_subdirectory(${room})
endforeach()
include(Install)

if(AMPTRAIN_HAS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
