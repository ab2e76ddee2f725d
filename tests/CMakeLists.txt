# The Catch2 suite, the programs that pytest drives, the fault zoo, the oracle and the fuzzers.
find_package(ZLIB REQUIRED)
find_package(Catch2 3 REQUIRED)
include(Catch)
include(${PROJECT_SOURCE_DIR}/cmake/combine.cmake)

# conda-forge's Catch2 needs the libstdc++ beside it, which is often newer than the compiler's.
cmake_path(SET catch_prefix NORMALIZE "${Catch2_DIR}/../../..")
if(EXISTS "${catch_prefix}conda-meta" AND EXISTS "${catch_prefix}lib/libstdc++.so.6")
  target_link_libraries(Catch2::Catch2 INTERFACE "${catch_prefix}lib/libstdc++.so.6")
endif()

# A test program is unoptimised and links the compiled library. A line "// build: optimized" or
# "// build: header-only" in a source changes that.
function(add_test_program name)
  set(flags tinytensor_unoptimized)
  set(library tinytensor::compiled)
  foreach(source IN LISTS ARGN)
    file(STRINGS ${source} marks REGEX "^// build: ")
    if(marks MATCHES "optimized")
      set(flags tinytensor_optimized)
    endif()
    if(marks MATCHES "header-only")
      set(library tinytensor::tinytensor)
    endif()
  endforeach()
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE ${flags} ${library})
endfunction()

tinytensor_glob(sources cpp/*.cpp)
tinytensor_combine(sources tests 16 ${sources})
add_executable(tinytensor_tests ${sources})
target_link_libraries(tinytensor_tests PRIVATE
  tinytensor_unoptimized tinytensor::compiled Catch2::Catch2WithMain)
catch_discover_tests(tinytensor_tests PROPERTIES TIMEOUT 600)

# This one counts the basic blocks that the library runs, so it is header-only, and needs a recent
# compiler.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  add_executable(buffer_cache_work work/buffer_cache.cpp)
  target_link_libraries(buffer_cache_work PRIVATE tinytensor_unoptimized)
  target_compile_options(buffer_cache_work PRIVATE -fsanitize-coverage=trace-pc)
  add_dependencies(tinytensor_tests buffer_cache_work)
  add_test(NAME "The buffer cache's work is linear" COMMAND buffer_cache_work)
endif()

tinytensor_glob(sources programs/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(onnx_driver|onnx_export|op_cases|ranks).cpp$")
list(FILTER sources EXCLUDE REGEX "/image_driver.cpp$")
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_test_program(${name} ${source})
endforeach()

# Scripts that were ported from PyTorch. Each has a twin of its name beside it.
tinytensor_glob(sources ports/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_test_program(port_${name} ${source})
endforeach()

# Every op in both modes. Header-only at -O0, it catches vector code that works only once inlined.
add_executable(op_cases programs/op_cases.cpp)
target_link_libraries(op_cases PRIVATE tinytensor_unoptimized)
add_test_program(op_cases_compiled programs/op_cases.cpp)

if(TARGET tinytensor::onnx)
  add_test_program(onnx_driver programs/onnx_driver.cpp)
  add_test_program(onnx_export programs/onnx_export.cpp)
  target_compile_definitions(op_cases_compiled PRIVATE OP_CASES_ONNX)
else()
  message(STATUS "Not building the ONNX tests: they need protozero (Debian's libprotozero-dev)")
endif()

if(TARGET tinytensor::vision)
  add_test_program(image_driver programs/image_driver.cpp)
  target_link_libraries(image_driver PRIVATE tinytensor::vision)
else()
  message(STATUS "Not building the tests of image files: they need libjpeg-turbo and libpng")
endif()

if(TARGET tinytensor::distributed)
  add_test_program(ranks programs/ranks.cpp)
  target_link_libraries(ranks PRIVATE tinytensor::distributed)
else()
  message(STATUS "Not building the tests of several ranks: they need MPI (Debian's libopenmpi-dev)")
endif()

tinytensor_glob(sources ${PROJECT_SOURCE_DIR}/zoo/*.cpp)
if(sources)
  add_test_program(zoo ${sources})
  add_test_program(zoo_decoder ${PROJECT_SOURCE_DIR}/zoo/decoder/decoder.cpp)
  add_test_program(zoo_held_out ${PROJECT_SOURCE_DIR}/zoo/held_out/held_out.cpp)
  add_test_program(zoo_sweep ${PROJECT_SOURCE_DIR}/zoo/sweep/sweep.cpp)
  add_test_program(zoo_sweep_held_out ${PROJECT_SOURCE_DIR}/zoo/sweep_held_out/sweep_held_out.cpp)
  add_dependencies(zoo zoo_decoder zoo_held_out zoo_sweep zoo_sweep_held_out)  # `zoo` builds every part
endif()

# The module through which PyTorch's own op samples reach the library. It is never installed.
if(TINYTENSOR_PYTHON)
  execute_process(COMMAND ${TINYTENSOR_PYTHON} -m pybind11 --includes
                  OUTPUT_VARIABLE includes OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
tinytensor_glob(sources oracle/*.cpp)
if(sources AND includes)
  separate_arguments(includes UNIX_COMMAND "${includes}")
  list(TRANSFORM includes REPLACE "^-I" "")
  tinytensor_combine(sources oracle 8 ${sources})
  add_library(tinytensor_oracle MODULE ${sources})
  target_include_directories(tinytensor_oracle SYSTEM PRIVATE ${includes})
  target_link_libraries(tinytensor_oracle PRIVATE tinytensor_unoptimized tinytensor::compiled)
  # The interpreter supplies its own symbols when it loads the module.
  target_link_options(tinytensor_oracle PRIVATE $<$<PLATFORM_ID:Darwin>:-undefined dynamic_lookup>)
  set_target_properties(tinytensor_oracle PROPERTIES
    PREFIX "" SUFFIX .so CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
else()
  message(STATUS "Not building the oracle: set TINYTENSOR_PYTHON to a Python that has pybind11")
endif()

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # libFuzzer steers by the branches that it sees, so the library's file readers must report theirs.
  # The sanitizer's own library takes those reports in the other programs.
  if(TINYTENSOR_SANITIZE MATCHES "address")
    tinytensor_glob(readers ${PROJECT_SOURCE_DIR}/src/io*.cpp ${PROJECT_SOURCE_DIR}/src/data*.cpp)
    set_property(SOURCE ${readers} TARGET_DIRECTORY tinytensor_compiled
                 APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  endif()
  tinytensor_glob(sources fuzz/*.cpp)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${source})
    target_link_libraries(fuzz_${name} PRIVATE tinytensor_flags tinytensor::compiled)
    target_compile_options(fuzz_${name} PRIVATE -O1 -g -UNDEBUG -fsanitize=fuzzer)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endforeach()
  target_link_libraries(fuzz_image_files PRIVATE $<TARGET_NAME_IF_EXISTS:tinytensor::vision>)
endif()
