# Each NAME.cpp here is a program bench_NAME, built only on request.
tinytensor_glob(sources *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(bench_${name} PRIVATE tinytensor_optimized)
endforeach()

foreach(name llama unet)
  add_executable(bench_${name}_autocast EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(bench_${name}_autocast PRIVATE tinytensor_optimized)
  target_compile_definitions(bench_${name}_autocast PRIVATE BENCH_AUTOCAST)
endforeach()

add_executable(bench_loops EXCLUDE_FROM_ALL ../tests/programs/long_loops.cpp)
add_executable(bench_lora EXCLUDE_FROM_ALL ../examples/smollm2_lora.cpp)
foreach(name loops lora)
  target_link_libraries(bench_${name} PRIVATE tinytensor_optimized)
endforeach()

# The peak belongs to the machine, however the workloads are compiled.
target_compile_options(bench_peak PRIVATE
  -O2 -ffp-contract=fast $<$<BOOL:${TINYTENSOR_HAS_MARCH_NATIVE}>:-march=native>)

if(TARGET tinytensor::onnx)
  add_executable(bench_inference EXCLUDE_FROM_ALL ../tests/programs/onnx_driver.cpp)
  target_link_libraries(bench_inference PRIVATE tinytensor_optimized)
  target_compile_definitions(bench_inference PRIVATE ONNX_DRIVER_FLOAT_ONLY)
endif()

if(TARGET tinytensor::distributed)
  add_executable(bench_ranks EXCLUDE_FROM_ALL resnet20.cpp)
  target_link_libraries(bench_ranks PRIVATE tinytensor_optimized tinytensor::distributed)
  target_compile_definitions(bench_ranks PRIVATE BENCH_ON_RANKS)
endif()
