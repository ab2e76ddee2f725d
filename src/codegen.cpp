// The part of tinytensor::compiled that comes from codegen/ and record/.
#include "tinytensor/codegen/generate_test.ipp"
