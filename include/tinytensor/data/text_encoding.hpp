// Turns a text file's bytes into UTF-8, with iconv.
#pragma once

#include <iconv.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

#include "tinytensor/data/byte_reader.hpp"

namespace tinytensor::detail {

struct DecodedText {
  /// All up to the first byte that is not in the encoding, and no more than just over the limit.
  std::string text;
  bool complete = false;
};

inline DecodedText decode_text(Bytes bytes, const std::string& encoding) {
  const auto opened = iconv_open("UTF-8", encoding.c_str());
  check(reinterpret_cast<std::intptr_t>(opened) != -1, "the encoding \"", encoding,
        "\" is unknown; iconv -l lists the names");
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> owner(opened,
                                                                                &iconv_close);
  DecodedText decoded;
  decoded.text.reserve(bytes.size());
  char* in = reinterpret_cast<char*>(bytes.data());
  std::size_t in_left = bytes.size();
  while (in_left > 0 && decoded.text.size() <= max_data_bytes) {
    std::array<char, 1U << 14U> chunk{};
    char* out = chunk.data();
    std::size_t room = chunk.size();
    const bool stuck = iconv(opened, &in, &in_left, &out, &room) == SIZE_MAX && errno != E2BIG;
    decoded.text.append(chunk.data(), out);
    if (stuck) break;
  }
  decoded.complete = in_left == 0;
  return decoded;
}

}  // namespace tinytensor::detail
