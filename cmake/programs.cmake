# How the project's own tests, examples and benchmarks are compiled. None of it reaches users.
# A program links tinytensor_optimized or tinytensor_unoptimized for its flags, and is header-only
# unless it links tinytensor::compiled too.
include(CheckCXXCompilerFlag)

option(TINYTENSOR_NATIVE "Tune the examples and benchmarks for this processor" ON)
option(TINYTENSOR_WERROR "Treat warnings as errors" OFF)
set(TINYTENSOR_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(top_level AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# The kernels are vectorised by hand, so -O3 would only take longer to compile.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/bin>)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/bin>)
check_cxx_compiler_flag(-march=native TINYTENSOR_HAS_MARCH_NATIVE)

add_library(tinytensor_flags INTERFACE)
target_link_libraries(tinytensor_flags INTERFACE tinytensor)
target_compile_definitions(tinytensor_flags INTERFACE TINYTENSOR_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
foreach(part data onnx)
  if(TARGET tinytensor::${part})
    target_link_libraries(tinytensor_flags INTERFACE tinytensor::${part})
  endif()
endforeach()

set(checks -Wall -Wextra $<$<BOOL:${TINYTENSOR_WERROR}>:-Werror>)
if(TINYTENSOR_SANITIZE)
  list(APPEND checks
    -fsanitize=${TINYTENSOR_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(tinytensor_flags INTERFACE -fsanitize=${TINYTENSOR_SANITIZE})
endif()
target_compile_options(tinytensor_flags INTERFACE ${checks})

# GCC raises these from its optimiser, so they come and go with the processor, and GCC 12 raises
# them in its own AVX-512 and string headers.
set(optimiser_warnings "")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(optimiser_warnings array-bounds maybe-uninitialized restrict stringop-overflow uninitialized)
  list(TRANSFORM optimiser_warnings PREPEND -Wno-error=)
endif()

# One build of the library serves every program of the tree. It has no -march flag, as for a user.
# With sanitizers, optimising it would take far longer than the tests that it would speed up.
set_target_properties(tinytensor_compiled PROPERTIES CXX_EXTENSIONS OFF)
target_compile_options(tinytensor_compiled PRIVATE ${checks} ${optimiser_warnings} -UNDEBUG)
if(TINYTENSOR_SANITIZE)
  target_compile_options(tinytensor_compiled PRIVATE -O0)
  # Fewer units instrument the templates that they share fewer times.
  set_target_properties(tinytensor_compiled PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10
    UNITY_BUILD_CODE_AFTER_INCLUDE "#undef TINYTENSOR_INSTANTIATE")
endif()

add_library(tinytensor_optimized INTERFACE)
target_link_libraries(tinytensor_optimized INTERFACE tinytensor_flags)
target_compile_options(tinytensor_optimized INTERFACE ${optimiser_warnings})
if(TINYTENSOR_NATIVE AND TINYTENSOR_HAS_MARCH_NATIVE)
  target_compile_options(tinytensor_optimized INTERFACE -march=native)
endif()

# Most tests spend far longer compiling than running.
add_library(tinytensor_unoptimized INTERFACE)
target_link_libraries(tinytensor_unoptimized INTERFACE tinytensor_flags)
target_compile_options(tinytensor_unoptimized INTERFACE -O0 -UNDEBUG)

# Sets `result` to the files that match the patterns; a build notices when the list changes.
macro(tinytensor_glob result)
  file(GLOB ${result} CONFIGURE_DEPENDS ${ARGN})
endmacro()
